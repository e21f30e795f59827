"""What the GPU worker does: prepare a problem, then check and time candidates on it."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from ...records.device import Buffer, Candidate, DeviceInfo, Measurement, Mismatch, Preparation, Problem, Replay
from ...records.diagnosis import Ceilings
from ...records.errors import InputError
from ...records.probe import Probe, ProbeResult
from ..scoring import score_ms
from .ceilings import measure_ceilings, measure_tensor_gflop_s
from .check import Check, wrong
from .device_kernels import DeviceKernels
from .driver import Driver
from .failures import attempt
from .kernel import Runnable, loaded
from .probing import Prober
from .stale import Launcher, displace_stale
from .timer import Timer
from .workspace import BAND_BYTES, Workspace, bytes_needed, lazy_host_data

if TYPE_CHECKING:
    from .partials import Need

SCREEN_SAMPLES = 3
CLEAR_LOSER = 1.1  # Three samples spread about 1%, so one this far behind cannot be the best.
SEARCH_SAMPLES = (2, 20)  # More samples for a contender: the fewest and the most.
BLOCK_SAMPLES = (5, 25)
SAMPLING_MS = 10.0  # Between those limits, sample for about this long.
LONG_KERNEL_MS = 100.0  # Its samples agree closely, so one screens it.
REPLAYS = 8  # Of a replay that fails, to see whether its outputs vary.
SLOW_REFERENCE_SECONDS = 1.0  # A slower one is kept on disk for the worker that follows a crash.

Samples = dict[str, list[float]]


class _WrongError(Exception):
    def __init__(self, measurement: Measurement) -> None:
        self.measurement = measurement


class Harness:
    """The harness checks and times candidates, inside the GPU worker.

    Call `probe`, `open`, `load_kernels` and `prepare`, then the others in any order; or else `exercise` alone.
    After any result other than `ok` or `wrong`, the process is not to be used again.
    """

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._workspaces: list[Workspace] = []
        self._checks: dict[Workspace, Check] = {}

    def probe(self) -> DeviceInfo:
        self._device = self._driver.probe()
        return self._device

    def open(self) -> None:
        self._driver.open()

    def load_kernels(self, cubin: bytes) -> None:
        self._kernels = DeviceKernels(self._driver, self._device, cubin)
        self._timer = Timer(self._kernels)
        self._prober = Prober(self._kernels, self._timer)

    def prepare(self, problem: Problem, baseline: Candidate, seed: int, scratch: Path) -> Preparation:
        self._baseline = baseline
        self._timer.calibrate()
        self._make_data(problem, seed, BAND_BYTES)
        for workspace in self._workspaces:
            workspace.allocate_references()
        if (tried := self._displace_stale(baseline)).status != "ok":
            return Preparation(baseline=tried)
        for number, workspace in enumerate(self._workspaces):
            if problem.reference:
                self._upload_reference(workspace, scratch / f"{seed}-{number}")
        if baseline.reference:
            made = self._attempt(baseline.replace(launches=baseline.reference), self._keep_outputs)
            if made.status != "ok":
                problem_text = f"the reference kernel failed ({made.status}): {made.detail}"
                raise InputError.at(problem.file, "check.kernel", problem_text, "correct its launch or its arguments")
        elif not problem.reference and (first := self._attempt(baseline, self._keep_outputs)).status != "ok":
            return Preparation(baseline=first)
        is_own = not (problem.reference or baseline.reference)
        self._checks = {each: Check(self._kernels, problem, each, is_own=is_own) for each in self._workspaces}
        # Without a reference of its own this compares the baseline with itself, which still finds a race, an
        # element that is never written, a changed input and a stray write.
        measurement = self._attempt(baseline, lambda runnable: self._screen(runnable, None))
        if measurement.status != "ok":
            return Preparation(baseline=measurement)
        if (strayed := self._without_nan_bands(baseline)).status != "ok":
            return Preparation(baseline=strayed)
        if (needed := self._attempt(baseline, self._learn_needs)).status != "ok":
            return Preparation(baseline=needed)
        for check in self._checks.values():
            check.prove_it_can_fail()
        tolerances = (each for check in self._checks.values() for each in check.tolerances.values())
        return Preparation(baseline=measurement, tolerances=tuple(tolerances), redrawn=problem.redrawn)

    def evaluate(self, candidate: Candidate, rival_ms: float | None) -> Measurement:
        def work(runnable: Runnable) -> Samples:
            samples = self._screen(runnable, rival_ms)
            for label, name, need in self._needs(runnable, candidate):
                if (label, name, need) not in self._baseline_needs:
                    raise _WrongError(wrong(Mismatch(what=need.value.format(name), shape=label)))
            return samples

        found = self._attempt(candidate, work)
        if found.status != "ok" or not candidate.measure_error:
            return found
        return found.replace(errors=dict(each for c in self._checks.values() for each in c.errors()))

    def run_probes(self, problem: Problem, runs: Sequence[tuple[Probe, Candidate | None]]) -> list[ProbeResult]:
        if any(probe.timed for probe, _ in runs):
            self._timer.calibrate()
        return self._prober.run(problem, runs)

    def replay(self, problem: Problem, baseline: Candidate, after: Sequence[Buffer]) -> Replay:
        """The prepared problem is gone afterwards."""
        self._make_data(problem, 0, BAND_BYTES)
        (workspace,), written = self._workspaces, list[str]()
        workspace.allocate_references()

        def work(runnable: Runnable) -> None:
            self._keep_outputs(runnable)  # The tolerances follow what the baseline writes, as in a task.
            self._checks = {workspace: Check(self._kernels, problem, workspace)}
            for output in after:
                workspace.expect(output)
            self._check_all(runnable)
            written.extend(slot.buffer.name for slot in workspace.outputs if workspace.has_changed(slot))
            inputs = [slot for slot in workspace.slots.values() if slot.buffer.role == "in"]
            launcher = self._launcher(runnable, workspace)
            written.extend(displace_stale(self._kernels, problem, workspace, launcher, inputs))

        found = Replay(measurement=self._attempt(baseline, work), written=tuple(written))
        return self._explained(found, baseline, workspace) if found.measurement.status == "wrong" else found

    def _explained(self, failed: Replay, baseline: Candidate, workspace: Workspace) -> Replay:
        """Launches it on the same data again, and then between other guard bands."""
        digests: list[int] = []

        def work(runnable: Runnable) -> None:
            for prepare in (*[workspace.repair] * REPLAYS, workspace.change_bands):
                prepare()
                self._timer.once(self._problem, workspace, runnable.on(workspace))
                digests.append(self._kernels.digest([(slot.live, slot.size) for slot in workspace.outputs]))

        if (again := self._attempt(baseline, work)).status != "ok":
            return failed.replace(measurement=again)
        if len(set(digests[:-1])) > 1:
            return failed.replace(depends_on="timing")
        return failed.replace(depends_on="other memory") if digests[-1] != digests[0] else failed

    def recover(self) -> bool:
        """After a wrong kernel: does the baseline still pass? A wild write may have hit the references."""
        for workspace in self._workspaces:
            workspace.repair()
        return self._checked(self._baseline).status == "ok"

    def passing_shapes(self, candidate: Candidate) -> tuple[str, ...] | None:
        """None if a launch took the process down with it."""
        passing: list[str] = []

        def work(runnable: Runnable) -> None:
            for workspace in self._workspaces:
                self._timer.once(self._problem, workspace, runnable.on(workspace))
                if self._fault(runnable, workspace) is None:
                    passing.append(workspace.case.label)
                workspace.repair()

        return tuple(passing) if self._attempt(candidate, work).status == "ok" else None

    def ceilings(self) -> Ceilings:
        return measure_ceilings(self._kernels, self._timer, self._device)

    def tensor_gflop_s(self, cubin: bytes) -> float:
        return measure_tensor_gflop_s(self._kernels, self._timer, self._device, cubin)

    def reallocate(self) -> None:
        for workspace in self._timed():
            workspace.reallocate()

    def time(self, candidate: Candidate) -> Measurement:
        def work(runnable: Runnable) -> Samples:
            samples: Samples = {}
            for workspace in self._timed():
                launch = runnable.on(workspace)
                self._timer.once(self._problem, workspace, launch, workspace.scramble)
                workspace.repair()
                first = self._sample(runnable, workspace, 1)  # The only one for which this data is new.
                if workspace.lists:  # The host sorts those, so each launch is checked before the next is queued.
                    rest = (self._sample(runnable, workspace, 1, lambda: None) for _ in range(BLOCK_SAMPLES[0] - 1))
                    samples[workspace.case.label] = sum(rest, first)
                    continue
                count = _count(first[0], BLOCK_SAMPLES)
                # These are the times that are reported, so each launch behind them is checked.
                self._kernels.tally()
                rest = self._sample(runnable, workspace, count - 1, self._checks[workspace].tally_outputs)
                samples[workspace.case.label] = first + rest
                if elements := self._kernels.tallied():
                    what = f"{elements} elements were wrong in some of {count} timed launches"
                    raise _WrongError(wrong(Mismatch(what=what, shape=workspace.case.label)))
            return samples

        return self._attempt(candidate, work)

    def exercise(self, device_kernels: bytes, problem: Problem, candidate: Candidate, seed: int) -> Measurement:
        """One launch a shape, for a sanitizer to watch. Guard bands would hide a small overrun from it."""
        self.probe()
        self.open()
        self.load_kernels(device_kernels)
        self._make_data(problem, seed, band=0)

        def work(runnable: Runnable) -> None:
            for workspace in self._workspaces:
                self._timer.once(problem, workspace, runnable.on(workspace))

        # A table's rule gives each of its parts other sizes too, so each is watched on every shape.
        results = (self._attempt(each, work) for each in candidate.parts or [candidate])
        return next((each for each in results if each.status != "ok"), Measurement(status="ok"))

    def _make_data(self, problem: Problem, seed: int, band: int) -> None:
        needed, have = sum(map(bytes_needed, problem.cases)), self._device.memory_bytes
        if needed > have:
            sizes = f"{needed / 2**30:.1f} GiB with their copies for the check, and the GPU has {have / 2**30:.1f}"
            raise InputError.at(problem.file, "shapes", f"the buffers need {sizes}", "use smaller or fewer shapes")
        while self._workspaces:  # Making the next may fail, and these must not be released twice.
            self._workspaces.pop().release()
        self._problem = problem
        host = lazy_host_data(problem)
        self._workspaces = [Workspace(self._kernels, case, seed, host, band) for case in problem.cases]
        for workspace in self._workspaces:
            workspace.make()

    def _displace_stale(self, baseline: Candidate) -> Measurement:
        def work(runnable: Runnable) -> None:
            for workspace in self._workspaces:
                inputs = [slot for slot in workspace.float_inputs if slot.buffer.role == "in"]
                launcher = self._launcher(runnable, workspace)
                for name in displace_stale(self._kernels, self._problem, workspace, launcher, inputs):
                    if workspace.slots[name].buffer.role == "in":
                        problem = f"the kernel writes `{name}`, which is marked as an input"
                        raise InputError.at(self._problem.file, "args", problem, 'give it role = "inout"')

        return self._attempt(baseline, work) if self._problem.is_captured else Measurement(status="ok")

    def _without_nan_bands(self, baseline: Candidate) -> Measurement:
        """Where NaN may be meant, a read of a guard band would pass for it."""
        if not any(slot.buffer.equal_nan for slot in self._workspaces[0].outputs):
            return Measurement(status="ok")
        for workspace in self._workspaces:
            workspace.change_bands()
        if (found := self._checked(baseline)).status == "ok":
            for workspace in self._workspaces:
                workspace.change_bands()
        return found.replace(fix="some NaN comes from a read outside a buffer: correct the inputs' `shape`")

    def _learn_needs(self, baseline: Runnable) -> None:
        self._baseline_needs = set(self._needs(baseline, self._baseline))

    def _needs(self, runnable: Runnable, candidate: Candidate) -> "Iterator[tuple[str, str, Need]]":
        """Of each shape's partial results and scratch buffers. The outputs end as a usual launch leaves them."""
        for index, workspace in enumerate(self._workspaces):
            own = candidate.parts[candidate.served_by[index]] if candidate.parts else candidate
            lengths = dict(each for step in own.launches[index].steps for each in step.lengths)
            if not (lengths or any(slot.buffer.reduce for slot in workspace.outputs)):
                continue
            from .partials import needs, overruns  # NumPy takes a while to import.

            launch, passes = self._launcher(runnable, workspace), self._checks[workspace].outputs_pass
            found = list(needs(self._driver, workspace, lengths, launch, passes))
            found += overruns(self._kernels, workspace, lengths, launch)
            launch(lambda: None)
            yield from ((workspace.case.label, name, need) for name, need in found)

    def _launcher(self, runnable: Runnable, workspace: Workspace) -> Launcher:
        launch = runnable.on(workspace)
        return lambda first: self._timer.once(self._problem, workspace, launch, first)

    def _upload_reference(self, workspace: Workspace, kept: Path) -> None:
        files = {slot.buffer.name: kept.with_suffix(f".{index}") for index, slot in enumerate(workspace.outputs)}
        if kept.exists():
            for slot in workspace.outputs:
                self._kernels.write(slot.reference, files[slot.buffer.name].read_bytes())
            workspace.await_baseline()
            return
        started = time.monotonic()
        arrays = workspace.upload_references()
        if time.monotonic() - started > SLOW_REFERENCE_SECONDS:
            with suppress(OSError):  # With no room on disk, the next worker computes it again.
                for name, path in files.items():
                    arrays[name].tofile(path)
                kept.touch()

    def _keep_outputs(self, runnable: Runnable) -> None:
        for workspace in self._workspaces:
            self._timer.once(self._problem, workspace, runnable.on(workspace))
            workspace.keep_outputs()
            workspace.repair()  # A reference kernel may have used its inputs as it liked.
        self._kernels.wait(self._problem.launch_seconds + 1)

    def _attempt(self, candidate: Candidate, work: Callable[[Runnable], Samples | None]) -> Measurement:
        def measure() -> Measurement:
            with loaded(self._kernels, self._problem, candidate) as runnable:
                try:
                    samples = {label: tuple(times) for label, times in (work(runnable) or {}).items()}
                except _WrongError as fault:
                    return fault.measurement
            timer = self._timer
            return Measurement(status="ok", samples_ms=samples, overhead_ms=timer.overhead_ms, tick_ms=timer.tick_ms)

        return attempt(measure, self._problem.launch_seconds)

    def _checked(self, candidate: Candidate) -> Measurement:
        def work(runnable: Runnable) -> None:
            self._check_all(runnable)

        return self._attempt(candidate, work)

    def _timed(self) -> list[Workspace]:
        return [workspace for workspace in self._workspaces if workspace.case.timed]

    def _fault(self, runnable: Runnable, workspace: Workspace) -> Measurement | None:
        return runnable.changed_symbol(workspace) or self._checks[workspace].fault()

    def _check_all(self, runnable: Runnable) -> dict[Workspace, float]:
        """Returns each launch's rough time. The smallest shape goes first: it is the quickest, and often ragged."""
        rough_ms: dict[Workspace, float] = {}
        for workspace in sorted(self._workspaces, key=lambda each: bytes_needed(each.case)):
            rough_ms[workspace] = self._timer.once(self._problem, workspace, runnable.on(workspace))
            if fault := self._fault(runnable, workspace):
                raise _WrongError(fault)
        return rough_ms

    def _sample(
        self, runnable: Runnable, workspace: Workspace, count: int, after: Callable[[], None] | None = None
    ) -> list[float]:
        samples = self._timer.sample(self._problem, workspace, runnable.on(workspace), count, after)
        if fault := self._fault(runnable, workspace):
            raise _WrongError(fault.replace(detail=f"after its timed launches, {fault.detail}", stage="timing"))
        return samples

    def _screen(self, runnable: Runnable, rival_ms: float | None) -> Samples:
        rough_ms = self._check_all(runnable)
        samples = {
            each.case.label: self._sample(runnable, each, 1 if rough_ms[each] > LONG_KERNEL_MS else SCREEN_SAMPLES)
            for each in self._timed()
        }
        tick_ms = self._timer.tick_ms
        if rival_ms is None or score_ms(self._problem.cases, samples, tick_ms) < CLEAR_LOSER * rival_ms + tick_ms:
            for each in self._timed():
                times = samples[each.case.label]
                times += self._sample(runnable, each, _count(statistics.median(times), SEARCH_SAMPLES))
        return samples


def _count(launch_ms: float, limits: tuple[int, int]) -> int:
    fewest, most = limits
    return max(fewest, min(most, int(SAMPLING_MS / max(launch_ms, 1e-3))))
