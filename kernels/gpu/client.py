"""The Device: one killable worker process, replaced whenever a kernel takes it down."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ...records.build import CompileJob
from ...records.device import (
    Buffer,
    Candidate,
    Conditions,
    DeviceInfo,
    Measurement,
    Preparation,
    Problem,
    Replay,
    SanitizerReport,
)
from ...records.diagnosis import Ceilings, Counters, FailureReport
from ...records.errors import AbortedError, InfrastructureError, InputError, MctlError
from ...records.probe import Probe, ProbeResult
from ...records.protocols import Compiler
from ...system.proxy import Proxy
from ...system.quotes import quoted
from ...system.scratch import Scratch
from ...system.worker import (
    MAX_OUTPUT_BYTES,
    Worker,
    WorkerDiedError,
    WorkerGroup,
    WorkerKilledError,
    python_command,
    surviving_kills,
)
from ..compile.cubin import first_error
from ..cpp.source import SourceTree
from ..profile.ncu import ALL_METRICS, find_ncu
from . import ENVIRONMENT, WORKER_MODULE, monitor
from .assertions import assertion_in
from .lock import gpu_lock
from .sanitizer import find_sanitizer
from .tools import Tools

if TYPE_CHECKING:
    from .harness import Harness  # Only the worker loads it, and with it the driver's bindings.

START_SECONDS = 120.0  # The driver can take this long to start on a machine with many cards.
KERNELS_SOURCE = Path(__file__).with_name("device_kernels.cu")
RERUNS = 6  # Enough for a race to show two different results.
# With a cold cache, the first result waits for these two dozen kernels. Eight threads make the same code as one.
_KERNELS_OPTIONS = ("--split-compile=8",)


class WorkerDevice:
    """This device runs one card through a worker process, in which the harness does the work."""

    def __init__(self, compiler: Compiler, command: Sequence[str] | None = None, card: str | None = None) -> None:
        """`compiler` builds the worker's own kernels, and is closed with the device.

        `card` is an entry of CUDA_VISIBLE_DEVICES. Default: the first card that is visible.
        """
        self._workers = WorkerGroup(ENVIRONMENT | ({} if card is None else {"CUDA_VISIBLE_DEVICES": card}))
        self._compiler = compiler
        self._command = command or python_command(WORKER_MODULE)
        self._turn = threading.RLock()
        self._worker: Worker | None = None
        self._harness = cast("Harness", Proxy(self._call))
        self._own_work = cast("Harness", Proxy(self._call_own_work))
        self._ceilings: Ceilings | None = None
        self._metrics = list(ALL_METRICS)
        self._warm = self._probed_card = False
        self._cubin: bytes | None = None
        self._scratch = Scratch()
        self._prepared = False
        self._altered: dict[Path, Problem] = {}
        """By its file, each problem on captured data as it was last prepared."""
        self._maybe_damaged = False
        self._interrupted: Worker | None = None
        self._waited = 0.0
        self._waiting_since: float | None = None

    @surviving_kills
    def probe(self) -> DeviceInfo:
        """A later call gives the same answer, for as long as the worker that gave it lives."""
        with self._turn:
            if self._probed_card and self._worker:
                return self._info
            if self._cubin is None:
                self._compiler.warm_up(1)
            with ThreadPoolExecutor(2) as aside:
                aside.submit(monitor.start)
                finding, profiler = aside.submit(find_sanitizer), aside.submit(find_ncu)
                info = self._start()
            self._monitor, sanitizer = monitor.Monitor(info.uuid), finding.result()
            driver = f"{self._monitor.driver} ({info.driver})" if self._monitor.driver else info.driver
            info = info.replace(has_profiler=profiler.exception() is None)
            self._info = info.replace(driver=driver, sanitizer=sanitizer and (*sanitizer, *self._command))
            self._probed_card = True
            return self._info

    def conditions(self) -> Conditions:
        return self._monitor.conditions(own_processes=int(self._warm))

    @surviving_kills
    def warm_up(self) -> None:
        with self._turn:
            if self._warm:
                return
            with ThreadPoolExecutor(1) as aside:
                building = aside.submit(self._kernels_cubin)
                if self._worker is None:
                    self._start()
                self._own_work.open()
            self._own_work.load_kernels(building.result())
            self._warm = True

    @surviving_kills
    def prepare(self, problem: Problem, baseline: Candidate, seed: int) -> Preparation:
        self._problem, self._baseline, self._seed = problem, baseline, seed
        with self._using(prepared=False):
            return self._prepare_captured() if problem.is_captured else self._prepare()

    def _prepare_captured(self) -> Preparation:
        """The data is altered as far as the baseline bears it, and is drawn anew if it still cannot show a fault."""
        try:
            found = self._prepare()
        except InputError as error:
            self._problem = self._problem.replace(redrawn=True)
            if (found := self._prepare()).baseline.status != "ok":
                raise error from None
        if found.baseline.status != "ok" and (narrower := _less_altered(self._problem)):
            self._problem = narrower
            return self._prepare_captured()
        self._altered[self._problem.file] = self._problem
        return found

    @surviving_kills
    def replay(self, problem: Problem, baseline: Candidate, after: Sequence[Buffer]) -> Replay:
        with self._using(prepared=False):
            self._prepared = False
            return self._replayed(problem, baseline, after)

    def _replayed(self, problem: Problem, baseline: Candidate, after: Sequence[Buffer]) -> Replay:
        self.warm_up()
        try:
            found = self._harness.replay(problem, baseline, after)
        except WorkerDiedError as error:
            found = Replay(measurement=_crash(error, problem))
        if found.measurement.status in ("ok", "wrong"):
            return found
        found = found.replace(measurement=self._with_assertion(found.measurement))
        self._discard()
        return self._replayed(narrower, baseline, after) if (narrower := _less_altered(problem)) else found

    @surviving_kills
    def evaluate(self, candidate: Candidate, rival_ms: float | None) -> Measurement:
        with self._using():
            return self._measure(lambda: self._harness.evaluate(candidate, rival_ms))

    @surviving_kills
    def run_probes(self, problem: Problem, runs: Sequence[tuple[Probe, Candidate | None]]) -> list[ProbeResult]:
        if prepared := self._altered.get(problem.file):
            problem = problem.replace(may_alter=prepared.may_alter, redrawn=prepared.redrawn)
        with self._using(prepared=False):
            return self._probed(problem, runs)

    def _probed(self, problem: Problem, runs: Sequence[tuple[Probe, Candidate | None]]) -> list[ProbeResult]:
        self.warm_up()
        try:
            results = self._harness.run_probes(problem, runs)
        except WorkerDiedError as error:
            if len(runs) > 1:  # Nothing says which of them it was.
                return self._probed(problem, runs[:1])
            results = [ProbeResult(counts=runs[0][1] is not None, measurement=_crash(error, problem))]
        last = results[-1]
        self._maybe_damaged |= last.measurement.status != "ok"
        if last.measurement.status not in ("ok", "wrong"):
            results[-1] = last.replace(measurement=self._with_assertion(last.measurement))
            self._discard()
            if last.counts and not (alone := self._probed(problem, [(runs[len(results) - 1][0], None)])[0]).counts:
                results[-1] = alone
        return results

    @surviving_kills
    def time_block(self, candidates: Sequence[Candidate]) -> tuple[Measurement, ...]:
        results: list[Measurement] = []
        with self._using():
            self._own_work.reallocate()
            for candidate in candidates:
                results.append(self._measure(partial(self._harness.time, candidate)))
                if results[-1].status != "ok":
                    break
        return tuple(results)

    @surviving_kills
    def sanitize(self, candidate: Candidate, timeout_s: float) -> SanitizerReport:
        with self._using():
            return self._tools().sanitize("memcheck", candidate, timeout_s)

    @surviving_kills
    def investigate(self, candidate: Candidate, timeout_s: float) -> FailureReport:
        with self._using():
            rerun = partial(self._harness.evaluate, candidate, 0.0)
            reruns = [self._measure(rerun)]
            passing = None
            if reruns[0].status in ("ok", "wrong"):  # A crash comes again, and each costs a new worker.
                reruns += (self._measure(rerun) for _ in range(RERUNS - 1))
                with suppress(WorkerDiedError):
                    passing = self._harness.passing_shapes(candidate)
                if passing is None or not self._recovers():
                    self._replace_worker()
            reports = self._tools().sanitize_all(candidate, timeout_s) if self._info.sanitizer else {}
        failing = () if passing is None else tuple(c.label for c in self._problem.cases if c.label not in passing)
        return FailureReport(runs=tuple(reruns), failing_shapes=failing, passing_shapes=passing or (), **reports)

    @surviving_kills
    def ceilings(self) -> Ceilings:
        if self._ceilings is None:
            with self._using(prepared=False):
                self.warm_up()
                self._ceilings = self._own_work.ceilings()
        return self._ceilings

    @surviving_kills
    def tensor_gflop_s(self, cubin: bytes) -> float:
        with self._using(prepared=False):
            return self._own_work.tensor_gflop_s(cubin)

    def profiler_command(self, candidate: Candidate) -> tuple[str, ...]:
        return self._tools().profiler_command(candidate)

    @surviving_kills
    def profile(self, candidate: Candidate, case: int, timeout_s: float) -> Counters:
        with self._using():
            return self._tools().profile(candidate, case, timeout_s)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        self._waiting_since = time.monotonic()
        with gpu_lock(self._info.uuid):
            self._waited, self._waiting_since = self.waited_seconds(), None
            yield

    def waited_seconds(self) -> float:
        since = self._waiting_since
        return self._waited + (0.0 if since is None else time.monotonic() - since)

    def interrupt(self) -> None:
        if worker := self._worker:
            self._interrupted = worker
            worker.kill()

    def _tools(self) -> Tools:
        assert self._cubin is not None
        sanitizer, report = self._info.sanitizer, self._scratch.path / "profile.csv"
        return Tools(
            self._command, sanitizer, self._cubin, self._problem, self._seed, report, self._workers, self._metrics
        )

    def close(self) -> None:
        self._workers.close()
        self._compiler.close()
        self._scratch.remove()

    @contextmanager
    def _using(self, prepared: bool = True) -> Iterator[None]:
        # Checks hold the lock too: one task's check would disturb another's timing.
        with self._turn:
            if self._worker is self._interrupted:
                self._discard()
            self.warm_up()
            with self.exclusive():
                if prepared and self._prepared and self._maybe_damaged and not self._recovers():
                    self._discard()
                if prepared and not self._prepared:
                    self._prepare_again()
                yield

    def _start(self) -> DeviceInfo:
        self._discard()  # One that could not start the driver is still there.
        self._worker = self._workers.start(self._command)
        return self._own_work.probe()

    def _kernels_cubin(self) -> bytes:
        if self._cubin is None:
            sources = SourceTree.read(KERNELS_SOURCE, ()).write(self._scratch.path, {})
            job = CompileJob(sources=sources, kernel="mctl_hold", options=_KERNELS_OPTIONS, arch=self._info.limits.arch)
            build = self._compiler.compile(job, START_SECONDS)
            if build.status != "ok":
                problem = f"the check's own kernels do not compile for {job.arch}: {first_error(build.log)}"
                raise InfrastructureError(problem, "see `mctl doctor` for the compiler in use")
            self._cubin = build.cubin
            self._compiler.close()
        return self._cubin

    def _call(self, call: Callable[["Harness"], object], timeout_s: float | None = None) -> object:
        """The worker limits each launch itself, and the Manager limits the rest by closing the device."""
        worker = self._worker
        if self._workers.closed or worker is None:
            self._discard()
            raise AbortedError
        try:
            reply = worker.call(call, timeout_s)
        except (WorkerDiedError, WorkerKilledError, TimeoutError):
            self._discard()
            if self._workers.closed or worker is self._interrupted:
                raise AbortedError from None
            raise
        if isinstance(reply, MctlError):
            raise reply
        return reply

    def _call_own_work(self, call: Callable[["Harness"], object]) -> object:
        """No kernel of the user's runs in this call, so a failure is the machine's."""
        try:
            return self._call(call, START_SECONDS)
        except (WorkerDiedError, TimeoutError) as error:
            problem = f"the GPU worker {str(error) or 'did not answer'}"
            raise InfrastructureError(problem, "check the GPU with nvidia-smi and `mctl doctor`") from None

    def _discard(self) -> None:
        worker, self._worker, self._warm, self._prepared = self._worker, None, False, False
        if worker:
            worker.kill()

    def _prepare(self) -> Preparation:
        self.warm_up()
        try:
            found = self._harness.prepare(self._problem, self._baseline, self._seed, self._scratch.path)
        except WorkerDiedError as error:
            found = Preparation(baseline=_crash(error, self._problem))
        found = found.replace(baseline=self._with_assertion(found.baseline))
        self._prepared, self._maybe_damaged = found.baseline.status == "ok", False
        if not self._prepared:
            self._discard()
        return found.replace(baseline=self._with_conditions(found.baseline))

    def _measure(self, work: Callable[[], Measurement]) -> Measurement:
        try:
            measurement = self._with_conditions(self._with_assertion(work()))
            if measurement.status == "ok" or (measurement.status == "wrong" and self._recovers()):
                return measurement
        except WorkerDiedError as error:
            measurement = _crash(error, self._problem)
        self._replace_worker()
        return measurement

    def _replace_worker(self) -> None:
        """A failure counts against a candidate only if the baseline still works in a new worker."""
        self._discard()
        self._prepare_again()

    def _prepare_again(self) -> None:
        if (again := self._prepare().baseline).status != "ok":
            problem = f"the baseline worked before and now fails too ({again.status}: {again.detail})"
            raise InfrastructureError(problem, "check the GPU with nvidia-smi; if it is well, look for a race")

    def _recovers(self) -> bool:
        self._maybe_damaged = False
        try:
            return self._harness.recover()
        except WorkerDiedError:
            return False

    def _with_assertion(self, measurement: Measurement) -> Measurement:
        """An assertion ends the worker, and all that it printed has arrived only then."""
        if measurement.cause != "assertion" or (worker := self._worker) is None:
            return measurement
        self._discard()
        if not (text := assertion_in(worker.output(MAX_OUTPUT_BYTES))):
            return measurement
        return measurement.replace(detail=f"a device assertion failed ({measurement.detail}): {quoted(text)}")

    def _with_conditions(self, measurement: Measurement) -> Measurement:
        return measurement.replace(conditions=self.conditions())


def _less_altered(problem: Problem) -> Problem | None:
    """A value that stands for an index or ends a loop can take a right kernel down when it is altered."""
    if problem.may_alter == "nothing":
        return None
    return problem.replace(may_alter="floats" if problem.may_alter == "anything" else "nothing")


def _crash(error: WorkerDiedError, problem: Problem) -> Measurement:
    """What the worker last printed may come from a kernel's `printf`, and so hold captured data."""
    return Measurement(status="crashed", detail=f"the GPU worker {error.how if problem.is_captured else error}")
