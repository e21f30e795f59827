"""The wrappers round Triton's own methods. Whatever goes wrong in them, the method runs once, as it was called."""

from __future__ import annotations

import atexit
import functools
import os
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FrameType

from . import copies
from .arguments import Object
from .call import Call
from .journal import Journal

Method = Callable[..., Object]
_LAUNCHERS = ("triton.", "_mctl_hook.", "torch._higher_order_ops.", "torch._ops")


class _Thread(threading.local):
    call: Call | None = None
    is_benchmarking = False


class Hook:
    """The hook follows each call from the outermost `run` to that of the JITFunction, which launches it."""

    def __init__(self, folder: Path, jit_function: type) -> None:
        self.journal, self._jit_function, self._thread = Journal(folder), jit_function, _Thread()
        self._warmed: weakref.WeakKeyDictionary[Object, tuple[Object, dict[str, Object]]] = weakref.WeakKeyDictionary()

    def _call(self, layer: Object, args: tuple[Object, ...], kwargs: dict[str, Object]) -> Call | None:
        """The call that is under way, or a new one. None for what is not the program's own work."""
        with suppress(Exception):
            if self._thread.is_benchmarking or kwargs.get("warmup"):
                return None
            while not isinstance(layer, self._jit_function):
                layer = layer.fn
            if self._thread.call and self._thread.call.kernel is layer:
                return self._thread.call
            return Call(self.journal, layer, _by_name(layer, args, kwargs), _program_frame())
        return None

    def decorator_run(self, run: Method) -> Method:
        """For Autotuner and Heuristics."""

        def wrapped(layer: Object, /, *args: Object, **kwargs: Object) -> Object:
            call, outer = self._call(layer, args, kwargs), self._thread.call
            with suppress(Exception):
                if call and hasattr(layer, "configs"):
                    call.tuners.append(layer)
                elif call:
                    call.computed += layer.values
            self._thread.call = call
            try:
                return run(layer, *args, **kwargs)
            finally:
                self._thread.call = outer

        return wrapped

    def bench(self, bench: Method) -> Method:
        def wrapped(*args: Object, **kwargs: Object) -> Object:
            with suppress(Exception):
                if self._thread.call:
                    self._thread.call.before_benchmark()
            outer, self._thread.is_benchmarking = self._thread.is_benchmarking, True
            try:
                return bench(*args, **kwargs)
            finally:
                self._thread.is_benchmarking = outer

        return wrapped

    def jit_run(self, run: Method) -> Method:
        def wrapped(kernel: Object, /, *args: Object, **kwargs: Object) -> Object:
            call = self._call(kernel, args, kwargs)
            with suppress(Exception):
                if call:
                    kwargs["grid"] = call.before_launch(_by_name(kernel, args, kwargs))
            compiled = run(kernel, *args, **kwargs)
            with suppress(Exception):
                if call:
                    call.after_launch(compiled)
                elif kwargs.get("warmup"):
                    given = _by_name(kernel, args, kwargs)
                    plain = {name: each for name, each in given.items() if not hasattr(each, "data_ptr")}
                    self._warmed[compiled] = kernel, plain
            return compiled

        return wrapped

    def compiled_with_grid(self, with_grid: Method) -> Method:
        """For `compiled = kernel.warmup(...)` and then `compiled[grid](...)`, which goes past every `run`."""

        def wrapped(compiled: Object, grid: Object) -> Object:
            launch = with_grid(compiled, grid)

            def watched(*args: Object, **kwargs: Object) -> Object:
                call = None
                with suppress(Exception):
                    kernel, warmed = self._warmed[compiled]
                    given = {**warmed, **_by_name(kernel, args, {}), "grid": grid, "warmup": False}
                    if call := self._call(kernel, (), given):
                        call.before_launch(given)
                result = launch(*args, **kwargs)
                with suppress(Exception):
                    if call:
                        call.after_launch(compiled)
                return result

            return watched

        return wrapped


def _by_name(kernel: Object, args: tuple[Object, ...], kwargs: dict[str, Object]) -> dict[str, Object]:
    return dict(zip(kernel.arg_names, args), **kwargs)


def _program_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_LAUNCHERS):
        frame = frame.f_back
    return frame


def _clocked(folder: Path, bench: Method) -> Method:
    """Notes when the autotuner has the GPU, by the clock that CUPTI uses. Its benchmark waits for its own work."""

    def wrapped(*args: Object, **kwargs: Object) -> Object:
        with suppress(Exception):
            copies.wait_for_gpu()
        start_ns = time.time_ns()
        try:
            return bench(*args, **kwargs)
        finally:
            with suppress(OSError), (folder / f"autotuning-{os.getpid()}").open("ab") as file:
                file.write(struct.pack("=qq", start_ns, time.time_ns()))

    return wrapped


def install(folder: str) -> None:
    """Triton has just been imported. The reports go to that folder."""
    jit, autotuner = sys.modules["triton.runtime.jit"], sys.modules["triton.runtime.autotuner"]
    bench = autotuner.Autotuner._bench
    autotuner.Autotuner._bench = functools.wraps(bench)(_clocked(Path(folder), bench))
    if not Path(folder, "triton-wanted").exists():  # A profile needs no more.
        return
    hook = Hook(Path(folder), jit.JITFunction)
    wrappers = (
        (autotuner.Autotuner, "_bench", hook.bench),
        (autotuner.Autotuner, "run", hook.decorator_run),
        (autotuner.Heuristics, "run", hook.decorator_run),
        (jit.JITFunction, "run", hook.jit_run),
        (sys.modules["triton.compiler.compiler"].CompiledKernel, "__getitem__", hook.compiled_with_grid),
    )
    for owner, name, wrap in wrappers:
        method = getattr(owner, name)
        setattr(owner, name, functools.wraps(method)(wrap(method)))
    atexit.register(hook.journal.flush)
    os.register_at_fork(after_in_child=hook.journal.forget)
