"""Checking and timing PyTorch code, from mctl's own process, which has no torch.

The judge's process holds the original and gives the verdicts. Each candidate has a process of its own, which is
stopped whenever it is not that candidate's turn.
"""

import contextlib
import itertools
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...records.errors import AbortedError, InfrastructureError, InputError, MctlError
from ...system.quotes import quoted
from .guest.channel import RejectedError, Subject, Trying
from .messages import Code, Facts, Failure, KernelTime, Probed, Problem, Timed
from .processes import POLL_SECONDS, Process, Role, Server, Turns

CUDA_CARD = f"{Path(__file__).with_name('guest') / 'card.py'}:CudaCard"
_GRACE_SECONDS = 2.0  # For an interrupted judge to finish its step, which spares it a new start.
_DECIMAL = r"[-+]?\d+\.\d*(?:e[-+]?\d+)?"
_ELEMENTS = re.compile(
    r"(?:(?<=(?<!\.)tensor\()|(?<=(?<!\.)array\())(?:[-+\d\s.,\[\]]|e[-+]|nan|inf|True|False)+"
    rf"|{_DECIMAL}(?:[\s,\[\]]+{_DECIMAL}){{2,}}"
    r"|(?<![\w.])-?\d+(?:[ ,\[\]]+-?\d+(?![\w.])){8,}"  # Fewer integers may be a shape, which the author needs.
)

Check = Callable[[], None]
"""Raises AbortedError once the call that it belongs to has been interrupted."""


@dataclass(eq=False)
class Loaded:
    """This is a candidate in its own process."""

    code: Code
    process: Process
    subject: Subject
    seconds: float = 0.0
    """Of its import, its build and its first calls."""
    in_use: threading.Lock = field(default_factory=threading.Lock)

    @property
    def is_alive(self) -> bool:
        return self.process.status is None


def without_elements(log: str) -> str:
    """A log reaches the author of a rewrite, and a tensor that was printed there may hold the user's data."""
    return _ELEMENTS.sub("...", log)


class _JudgeLostError(Exception):
    def __init__(self, how: str, probe: str | None, timed_out: bool) -> None:
        super().__init__(how)
        self.probe, self.timed_out = probe, timed_out


class Judge:
    """`start` comes first. Every method may be called from any thread, and any Failure ends its candidate's process."""

    def __init__(
        self, python: str, problem: Problem, scratch: Path, card: str = CUDA_CARD, call_seconds: float = 10.0
    ) -> None:
        self._python, self._problem, self._scratch = python or sys.executable, problem, scratch
        self._card, self._call_seconds = card, call_seconds
        self._guard, self._turns, self._numbers = threading.Lock(), Turns(), itertools.count()
        self._server: Server | None = None
        self._judge: Process | None = None
        self._processes: set[Process] = set()
        self._busy: set[Process] = set()
        self._interruptions, self._closed = 0, False
        self._start_seconds, self._widen = 0.0, True
        self._fatal_probes: set[str] = set()

    def start(self, timeout_s: float) -> Facts:
        """Run the original on every shape. Raises InputError or InfrastructureError if nothing can be judged."""
        check, self._start_seconds = self._new_check(), timeout_s
        with self._turns.take(True, check):
            facts = self._start_judge(check)
        self._turns.slots = facts.slots
        return facts

    def load(self, code: Code, shapes: Sequence[int], timeout_s: float) -> Loaded | Failure:
        """Import and build a candidate in a new process, and call it once on each of those shapes."""
        check = self._new_check()
        alone = code.mode == "max-autotune"  # It times kernels, and a poor choice would weaken the baseline.
        loaded = self._load(code, shapes, timeout_s, alone, check)
        if isinstance(loaded, Failure) and loaded.fault == "out_of_memory" and not alone and self._turns.slots > 1:
            return self._load(code, shapes, timeout_s, True, check)  # Other loads may have taken the memory.
        return loaded

    def evaluate(
        self,
        loaded: Loaded,
        shapes: Sequence[int],
        samples: int,
        rival_ms: Mapping[int, float] | None = None,
        lower_precision: bool = False,
    ) -> Timed | Failure:
        """Check and time it. A shape gets fewer samples if its calls are slow, or if it is well behind the rival."""
        return self._ask_judge(loaded, "evaluate", tuple(shapes), samples, dict(rival_ms or {}), lower_precision)

    def probe(self, loaded: Loaded, shapes: Sequence[int], lower_precision: bool) -> Probed | Failure:
        """Check it on other data, with other weights, and with the other value of `training`."""
        return self._ask_judge(loaded, "probe", tuple(shapes), lower_precision, self._fatal_probes)

    def kernels(self, code: Code, shape: int, timeout_s: float) -> tuple[KernelTime, ...]:
        """Longest first. It gets a process of its own, since a profiler may slow a process's launches for good."""
        check = self._new_check()
        if isinstance(loaded := self._load(code, [shape], timeout_s, False, check), Failure):
            return ()
        try:
            rows = self._ask_candidate(loaded, ("kernels", shape), timeout_s, True, check)
            kernels = [KernelTime(str(name), int(launches), float(time_ms)) for name, launches, time_ms in rows]
        except (TypeError, ValueError):  # A Failure has no rows.
            return ()
        finally:
            self.unload(loaded)
        return tuple(sorted(kernels, key=lambda kernel: -kernel.time_ms))

    def ask(self, loaded: Loaded, function: str, shape: int, timeout_s: float) -> object | Failure:
        """Call "module:function" of `guest/` in its process, on its uncompiled callable and that shape's arguments."""
        return self._ask_candidate(loaded, ("ask", function, shape), timeout_s, False, self._new_check())

    def unload(self, loaded: Loaded) -> None:
        self._end(loaded.process)

    def interrupt(self) -> None:
        """Calls in flight raise AbortedError, and their candidates end. Idle candidates and later calls work."""
        with self._guard:
            self._interruptions += 1
            busy = list(self._busy)
        for process in busy:
            self._end(process)

    def close(self) -> None:
        with self._guard:
            self._closed = True
        if self._server:
            self._server.close()
        for process in list(self._processes):
            self._end(process)

    def _new_check(self) -> Check:
        interruptions = self._interruptions

        def check() -> None:
            if self._closed or self._interruptions != interruptions:
                raise AbortedError

        return check

    def _fork(self, role: Role, check: Check) -> Process:
        with self._guard:
            check()
            server = self._server = self._server or Server(self._python, self._card)
        deadline = time.monotonic() + self._start_seconds

        def check_time() -> None:
            check()
            if time.monotonic() > deadline:
                problem = f"{self._python} did not import torch within {self._start_seconds:.3g} s"
                raise InfrastructureError(problem, "try again, or allow more time")

        server.wait_until_ready(check_time)
        self._scratch.mkdir(parents=True, exist_ok=True)
        process = server.fork(role, self._scratch)
        self._processes.add(process)
        return process

    def _end(self, process: Process) -> str:
        self._processes.discard(process)
        return process.end()

    @contextlib.contextmanager
    def _running(self, process: Process, check: Check) -> Iterator[None]:
        with self._guard:
            check()
            self._busy.add(process)
        process.signal(signal.SIGCONT)
        try:
            yield
        except BaseException:
            self._end(process)
            raise
        finally:
            with self._guard:
                self._busy.discard(process)
            process.signal(signal.SIGSTOP)
            check()

    def _failed(self, process: Process, failure: Failure) -> Failure:
        how = self._end(process)
        if failure.fault == "crashed" and process.status != -signal.SIGKILL:
            failure = replace(failure, detail=f"its process {how}")
        printed = process.output.text() if failure.fault in ("raised", "crashed", "hung") else ""
        return replace(failure, log=without_elements(f"{printed}\n{failure.log}".strip()))

    def _load(self, code: Code, shapes: Sequence[int], timeout_s: float, alone: bool, check: Check) -> Loaded | Failure:
        with self._turns.take(alone, check):
            process, began = self._fork("candidate", check), time.monotonic()
            try:
                with self._running(process, check):
                    process.channel.ask_candidate(("load", self._problem, code, tuple(shapes)), timeout_s)
            except RejectedError as error:
                return self._failed(process, error.failure)
            except BaseException:
                self._end(process)
                raise
        subject = Subject(process.pid, next(self._numbers), frozenset(shapes), timeout_s)
        return Loaded(code, process, subject, time.monotonic() - began)

    def _ask_candidate(self, loaded: Loaded, request: object, timeout_s: float, alone: bool, check: Check) -> Any:  # noqa: ANN401
        with self._turns.take(alone, check), loaded.in_use:
            try:
                with self._running(loaded.process, check):
                    return loaded.process.channel.ask_candidate(request, timeout_s)
            except RejectedError as error:
                return self._failed(loaded.process, error.failure)

    def _start_judge(self, check: Check) -> Facts:
        path = self._problem.original.path
        if self._judge:
            self._end(self._judge)
        self._judge = self._fork("judge", check)
        try:
            return self._exchange((self._problem, self._call_seconds, self._widen), (), self._start_seconds, check)
        except _JudgeLostError as lost:
            if lost.timed_out:
                what = f"it did not run on every shape within {self._start_seconds:.3g} s"
                raise InputError.at(path, "", what, "use fewer or smaller shapes, or allow more time") from None
            if not self._widen:
                raise InputError.at(path, "", f"its process {lost}", "make it run on its own inputs") from None
        except MctlError:
            self._end(self._judge)
            raise
        self._widen = False  # A kernel of the user's own may crash on a wider type.
        return self._start_judge(check)

    def _ask_judge(self, loaded: Loaded, verb: str, *arguments: object) -> Any:  # noqa: ANN401 - what the verb gives
        check, process = self._new_check(), loaded.process
        with self._turns.take(True, check):
            while loaded.is_alive:
                if not self._judge or self._judge.status is not None or self._judge.channel.poll(0):
                    self._start_judge(check)
                with self._running(process, check):
                    try:
                        request = (verb, loaded.subject, *arguments)
                        reply = self._exchange(request, [process.channel.socket.fileno()], None, check)
                    except _JudgeLostError as lost:
                        if not lost.probe:
                            fix = "see that nothing else takes the GPU's or the host's memory, and try again"
                            raise InfrastructureError(f"the process that checks results {lost}", fix) from None
                        self._fatal_probes.add(lost.probe)
                        continue
                    if process.channel.poll(0) and not isinstance(reply, Failure):
                        self._end(process)  # It died on something that narrows its result and is no fault.
                return self._failed(process, reply) if isinstance(reply, Failure) else reply
        return Failure("crashed", "its process had ended")

    def _exchange(self, request: object, descriptors: Sequence[int], timeout_s: float | None, check: Check) -> Any:  # noqa: ANN401
        """The judge limits a candidate's time itself. Only its runs of the original on new data are limited here."""
        judge, probe, timed_out = self._judge, None, False
        assert judge
        deadline = timeout_s and time.monotonic() + timeout_s
        with contextlib.suppress(EOFError, OSError):
            judge.channel.send(request, descriptors)
            while not timed_out:
                if not judge.channel.poll(POLL_SECONDS):
                    try:
                        check()
                    except AbortedError:
                        if timeout_s or not judge.channel.poll(_GRACE_SECONDS):
                            break
                    timed_out = deadline is not None and time.monotonic() > deadline
                elif isinstance(reply := judge.channel.receive(), Trying):
                    probe, deadline = reply.probe, (time.monotonic() + self._start_seconds if reply.probe else None)
                elif isinstance(reply, MctlError):
                    raise reply
                else:
                    return reply
        how = self._end(judge)
        check()
        raise _JudgeLostError(f"{how}\n{quoted(judge.output.text())}", probe, timed_out)
