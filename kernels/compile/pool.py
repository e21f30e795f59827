"""The Compiler: a killable process for each core, behind the cubin cache."""

import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ...records.base import Record
from ...records.build import Build, CompileJob, CompilerInfo, TileLaunch, TileStep
from ...records.errors import AbortedError, InfrastructureError
from ...system.worker import Worker, WorkerDiedError, WorkerGroup, python_command, start_ahead, surviving_kills
from .cache import CubinCache, cache_key
from .cubin import as_declared, first_error, read_binaries, with_closures
from .flags import for_arch
from .messages import Compiled, Identity, Request, Toolchain

START_SECONDS = 60.0  # Loading NVRTC from a cold network disk can be slow, and is no compile's fault.
MAX_LOG_CHARACTERS = 20_000
# A compile allocates and frees tens of megabytes. Keeping them saves thousands of page faults on each.
_HEAP = {"trim_threshold": 2**29, "mmap_threshold": 2**25, "top_pad": 2**24, "hugetlb": 1}
_ENVIRONMENT = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{name}={value}" for name, value in _HEAP.items())}
_COMMAND = python_command(f"{__package__}.worker")
_INSTALL = "pip install 'cuda-toolkit[nvrtc,cccl,cudart,crt]>=13,<13.4', or set CUDA_HOME to a CUDA 13 toolkit"


def usable_cores() -> int:
    """A container's quota counts, as well as the affinity mask."""
    cores = len(os.sched_getaffinity(0))
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def start_workers_ahead(count: int) -> None:
    """For the first pools of this process. A shortage is reported by the compile that needs a worker."""
    with suppress(OSError):
        for _ in range(count):
            start_ahead(_COMMAND, _ENVIRONMENT)


class CompilerPool:
    """A Compiler that runs each job's toolchain in one of its worker processes."""

    def __init__(
        self,
        cache: CubinCache,
        toolchain_named: Callable[[str], Toolchain],
        slots: int | None = None,
        command: Sequence[str] | None = None,
    ) -> None:
        self.slots = slots or usable_cores()
        self._cache = cache
        self._toolchain_named = toolchain_named
        self._command = command or _COMMAND
        self._workers = WorkerGroup(_ENVIRONMENT)
        self._nvrtc: Identity | None = None
        self._identities: dict[tuple[str, str], Identity] = {}
        # None is a slot whose worker has not started. Last in, first out, so that running workers are used first.
        self._idle: queue.LifoQueue[Worker | None] = queue.LifoQueue()
        for _ in range(self.slots):
            self._idle.put(None)

    def probe(self, front: str = "nvrtc", python: str = "") -> CompilerInfo:
        found, toolchain = self._identify(front, python), self._toolchain_named(front)
        name = toolchain.full_label.format(release=found.release) or toolchain.label
        version = ".".join(map(str, found.version))
        return CompilerInfo(name=name, version=version, path=found.library, architectures=found.architectures)

    def warm_up(self, slots: int) -> None:
        def start_one() -> None:
            with suppress(AbortedError, InfrastructureError), self._worker():
                pass  # A failure is reported by `probe`, or by the compile that needs the worker.

        for _ in range(min(slots, self.slots)):
            threading.Thread(target=start_one, daemon=True).start()

    def compile(self, job: CompileJob, timeout_s: float) -> Build:
        key = cache_key(job, self._identify(job.front, job.python))
        return self._cache.get_or_build(key, lambda: self._build(job, timeout_s))

    def close(self) -> None:
        self._workers.close()
        self._cache.trim()

    @surviving_kills
    def _identify(self, front: str, python: str) -> Identity:
        if identify := self._toolchain_named(front).identify:
            if (front, python) not in self._identities:
                self._identities[front, python] = identify(python)
            return self._identities[front, python]
        if self._nvrtc is None:
            with self._worker():
                pass
        assert self._nvrtc is not None
        return self._nvrtc

    @contextmanager
    def _worker(self) -> Iterator[Worker]:
        worker = self._idle.get()
        try:
            worker = worker or self._start()
            yield worker
        except BaseException:
            worker = None
            if self._workers.closed:
                raise AbortedError from None
            raise
        finally:
            self._idle.put(worker)

    def _start(self) -> Worker:
        worker = self._workers.start(self._command)
        try:
            reply = worker.call(None, START_SECONDS)
        except (TimeoutError, WorkerDiedError) as error:
            reply = f"its process {str(error) or 'did not answer'}"
        if isinstance(reply, str):
            worker.kill()
            raise InfrastructureError(f"NVRTC cannot be loaded: {reply}", _INSTALL)
        self._nvrtc = reply
        return worker

    @surviving_kills
    def _build(self, job: CompileJob, timeout_s: float) -> Build:
        sources, toolchain = job.sources, self._toolchain_named(job.front)
        identity = self._identify(job.front, job.python)
        request = Request(
            compile=toolchain.compile,
            path=str(sources.copy_of(sources.main)),
            kernels=job.kernels,
            symbols=job.symbols,
            options=for_arch(job.options, job.arch),
            include=tuple(map(str, sources.header_folders)),
            keep_ptx=job.keep_ptx,
            program=identity.program,
            library=identity.library,
            python=job.python,
            scratch=str(sources.root),
            calls=_plain(job.calls),
            arch=job.arch,
            headers=sources.foreign,
            linked=tuple(str(sources.copy_of(each)) for each in sources.linked),
            tuned_macros=job.tuned_macros,
            cache=str(self._cache.folder),
            source_key=cache_key(job.replace(calls=()), identity),
        )
        try:
            with self._worker() as worker:
                started = time.monotonic()
                compiled = worker.call(request, timeout_s)
                seconds = time.monotonic() - started
        except TimeoutError:
            return Build(status="timeout", log=f"the compile ran past its limit of {timeout_s:g} s", seconds=timeout_s)
        except WorkerDiedError as error:
            return Build(status="compile_failed", log=f"error: the compiler {error}", crashed=True)
        if isinstance(compiled, str):
            raise InfrastructureError(f"{toolchain.label} cannot be used: {compiled}", "mend that, or install it again")
        return interpret(compiled, job, seconds)


def _plain(value: object) -> Any:  # noqa: ANN401 - as it came, with a namespace for each record
    if isinstance(value, Record):
        return SimpleNamespace(**_plain(dict(value)))
    if isinstance(value, dict):
        return {name: _plain(each) for name, each in value.items()}
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


def interpret(compiled: Compiled, job: CompileJob, seconds: float) -> Build:
    log = compiled.log.replace(str(job.sources.root), "")
    if "Failed to preprocess host compiler properties" in log or "unsupported GNU version" in log:
        raise InfrastructureError(f"nvcc has no host compiler: {first_error(log)}", "install g++, or set NVCC_CCBIN")
    if compiled.cubin is None:
        return Build.model_validate(
            {"status": "compile_failed", "log": log[:MAX_LOG_CHARACTERS], "fault": compiled.fault, "seconds": seconds}
        )
    if not compiled.cubin:
        log = "error: these options produce no cubin"
        return Build(status="compile_failed", log=log, fault="flags", seconds=seconds)
    binaries = read_binaries(with_closures(compiled, job.kernels), job.symbols)
    if compiled.launches:
        binaries[:] = map(as_declared, list(binaries), compiled.entries)
    if None in binaries:
        log = f"error: `{job.kernels[binaries.index(None)]}` is not a __global__ function with a body"
        return Build(status="compile_failed", log=log, fault="kernel", seconds=seconds)
    binary, *others = filter(None, binaries)
    return Build(
        status="ok",
        cubin=compiled.cubin,
        binary=binary,
        others=tuple(others),
        ptx=compiled.ptx,
        launches=tuple(map(TileLaunch.model_validate, compiled.launches)),
        programs=tuple(tuple(map(TileStep.model_validate, steps)) for steps in compiled.programs),
        reusable=compiled.reusable,
        log=log[:MAX_LOG_CHARACTERS],
        seconds=seconds,
        processor_seconds=compiled.processor_seconds,
    )
