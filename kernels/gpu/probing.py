"""Comparing a candidate with the baseline on probes, in the GPU worker."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from ...records.device import FILE_INITS, Candidate, Init, Measurement, Problem, Tolerance
from ...records.errors import InputError
from ...records.probe import NANS, TIES, TINY, Probe, ProbeResult
from .check import Check
from .device_kernels import DeviceKernels, NanMatch
from .driver import Handle
from .failures import attempt
from .kernel import Kernel, Runnable
from .probe_data import ProbeWorkspace
from .stale import displace_stale
from .timer import Timer
from .workspace import ReusedMemory, Slot, lazy_host_data

JITTERS = 4
OUTWARD_JITTERS = 24  # A tie between two inputs must be seen to fall both ways.
COARSE_RTOL = 0.25  # An index that wraps is off by more, and a sum of billions of terms in another order by less.
FEWEST_TINY = 64  # Among fewer inputs, the baseline's cancellation may go unseen.
TIMED_ROUNDS, TIMED_SAMPLES = 2, 5
SMOOTHED_LAUNCHES = 8  # A candidate has just failed, and a race must not get off by luck.
_OK = Measurement(status="ok")
_NOTHING_TO_VARY = Measurement(status="wrong", detail="the variation does not apply to this data")
_UNDEFINED = Measurement(status="wrong", detail="the baseline's result is not well defined here")


class ProbeCheck:
    """This holds one probe's data, and the outputs that a candidate must match: at first, the baseline's."""

    def __init__(self, prober: "Prober", problem: Problem, probe: Probe) -> None:
        self._prober, self._probe = prober, probe
        self._kernels, self._driver = prober.kernels, prober.kernels.driver
        self._problem = problem.replace(cases=(probe.case,))
        if probe.reach:
            self._problem = self._problem.replace(rtol=COARSE_RTOL, atol=None)
        self._workspace = ProbeWorkspace(self._kernels, probe, prober.host, prober.memory)
        self._has_noise = self.has_reference = False
        self._clean = False
        self._is_defined = True
        self._least = probe.least
        self._has_ties = not set(TIES).isdisjoint(probe.variations.values())
        self._listed_start = b""
        """The one value that a `filled` buffer has in the target."""
        self.baseline = probe.baseline
        self.baseline_works = False
        self.may_be_rounding = False
        self.digest = 0
        self.samples_ms: tuple[float, ...] = ()
        """The baseline's, where the probe is timed."""

    def establish(self) -> Measurement:
        """The baseline works here if it writes every output and nothing else, and gives one result twice."""
        workspace, baseline = self._workspace, self.baseline
        try:
            workspace.make()
            workspace.allocate_references()
            if workspace.is_unvaried or not all(map(self._fill, workspace.varied("filled"))):
                return _NOTHING_TO_VARY
            if self._probe.smoothed and not workspace.is_smoothed:
                return _NOTHING_TO_VARY
            if not self._probe.variations:  # The start of captured data still gives the start of its outputs.
                displace_stale(self._kernels, self._problem, workspace, partial(self._launch, baseline))
            changed = self._launch(baseline)
        except InputError as error:  # A file, a function or a symbol does not fit these sizes.
            return Measurement(status="wrong", detail=error.problem)
        workspace.keep_outputs()
        self.digest = self._kernels.digest([(slot.reference, slot.expected_size) for slot in workspace.outputs])
        self._check = self._new_check()
        fault = changed or self._check.damage() or self._fault(baseline)
        if not fault and self._probe.finest and sum(slot.count for slot in self._tiny_inputs()) >= FEWEST_TINY:
            self._least = self._probe.finest
            self._check = self._new_check()
        return self._of_baseline(fault)

    def _tiny_inputs(self) -> list[Slot]:
        return [slot for slot in self._workspace.varied(*TINY) if slot in self._workspace.float_inputs]

    def _allow_cancellation(self) -> None:
        """Raises each `atol` from the probe's finest to the baseline's own noise, and at most to its `least`."""
        if self._least is not self._probe.finest or not self._least:
            return
        from .cancellation import noise_of

        self.baseline_works = False
        noise = noise_of(self._kernels, self._workspace, self._tiny_inputs(), partial(self._launch, self.baseline))
        pairs = zip(self._probe.least, self._probe.finest, strict=True)
        self._least = tuple(low.replace(atol=min(max(noise[low.output], low.atol), high.atol)) for high, low in pairs)
        self._check = self._new_check()

    def _new_check(self, least: Sequence[Tolerance] = ()) -> Check:
        """Smooth data acquits no candidate where it only leads to NaN."""
        nans = NanMatch.NONE if self._probe.smoothed else NanMatch.ANY if self._workspace.varied(*NANS) else None
        return Check(self._kernels, self._problem, self._workspace, least or self._least, nans, is_probe=True)

    def _fails_only_in_sums(self) -> bool:
        """Whether the last launch is off by no more than the rounding of a sum of repeated data can be."""
        inputs, usual = self._workspace.float_inputs, self._check.tolerances
        if self._probe.smoothed or not any(slot.buffer.init.kind in FILE_INITS for slot in inputs):
            return False
        wide = {
            name: usual[name].replace(rtol=rtol, atol=usual[name].atol * rtol / usual[name].rtol)
            for name, error in self._probe.sum_errors.items()
            if 0 < usual[name].rtol < (rtol := min(error, COARSE_RTOL))
        }
        return bool(wide) and self._new_check([*(usual | wide).values()]).fault() is None

    def _fill(self, slot: Slot) -> bool:
        """Gives other contents to integers that all start equal. A lock ends as it starts, and so is left alone."""
        start = self._kernels.read(slot.original, slot.size)
        self._listed_start = start[: slot.dtype.size]
        if start != self._listed_start * slot.count:
            return False
        self._launch(self.baseline)
        if self._kernels.read(slot.live, slot.size) == start:
            return False
        init = Init(kind="range", low=0, high=min(100, slot.dtype.bounds[1] + 1))
        self._kernels.fill(slot.original, slot.count, slot.dtype, init, self._probe.seed)
        return True

    def compare(self, probe: Probe, candidate: Candidate) -> Measurement:
        for _ in range(SMOOTHED_LAUNCHES if probe.smoothed else 1 if probe.kept else 2):
            fault = self._fault(candidate, other_bands=not probe.kept)
            self.may_be_rounding = bool(fault) and self._fails_only_in_sums()
            if fault and not self._excuses(probe):
                return fault
        if not probe.timed:
            return Measurement(
                status="ok", errors=dict(self._check.errors(sums=True)) if candidate.measure_error else {}
            )
        old, new = list[float](), list[float]()
        for samples, each in [(old, self.baseline), (new, candidate)] * TIMED_ROUNDS:
            self._workspace.give_back()
            launch = self._kernel(each).on(self._workspace)
            samples += self._prober.timer.sample(self._problem, self._workspace, launch, TIMED_SAMPLES)
        self.samples_ms = tuple(old)
        return Measurement(status="ok", samples_ms={probe.case.label: tuple(new)}, tick_ms=self._prober.timer.tick_ms)

    def review(self, probe: Probe) -> Measurement:
        """Learn how far rounding moves the outputs here, and let the target's reference judge the baseline.

        Both cost launches or NumPy's time, so they wait for the first candidate that disagrees.
        """
        if not self._has_noise:
            self._measure_noise()
            self._has_noise = True
            self.baseline_works = False  # If it crashes on the other data that follows, no candidate is to blame.
            self._is_defined = self._reaches_the_ends() if probe.reach else self._limit_to_defined()
        if not self._is_defined:
            return self._of_baseline(_UNDEFINED)
        if probe.consult and not self.has_reference and self._take_reference():
            self.has_reference = True
            self._check = self._new_check()
            self._allow_noise()
        if (fault := self._fault(self.baseline)) and self._least != self._probe.least:
            self._least = self._probe.least  # The reference shows that the baseline has lost digits after all.
            self._check = self._new_check()
            self._allow_noise()
            fault = self._fault(self.baseline)
        return self._of_baseline(fault)

    def release(self) -> None:
        self._workspace.release()

    def _of_baseline(self, fault: Measurement | None) -> Measurement:
        self.baseline_works = fault is None
        return fault or _OK

    def _fault(self, candidate: Candidate, other_bands: bool = True) -> Measurement | None:
        """Guard bands of NaN and of a large number take turns, since `fmaxf` would hide a stray read of NaN."""
        if other_bands or not self._clean:
            self._workspace.change_bands()
        fault = self._launch(candidate) or self._check.fault()
        self._clean = fault is None
        return fault

    def _excuses(self, probe: Probe) -> bool:
        """Whether the outputs that just failed pass on a closer look. They are kept, so a race gets no second try."""
        outputs, damaged = self._workspace.outputs, self._check.damage()
        saved = [self._driver.allocate(slot.size) for slot in outputs]
        for slot, copy in zip(outputs, saved, strict=True):
            self._driver.copy(copy, slot.live, slot.size)
        self._allow_cancellation()
        if self._of_baseline(self._fault(self.baseline)).status == "ok":
            self.review(probe)
        for slot, copy in zip(outputs, saved, strict=True):
            self._driver.copy(slot.live, copy, slot.size)
        passes = self._check.fault() is None
        for copy in saved:
            self._driver.free(copy)
        return passes and self.baseline_works and not damaged

    def _kernel(self, candidate: Candidate) -> Runnable:
        return Kernel(self._kernels, self._problem, candidate, self._prober.module(candidate.cubin))

    def _launch(self, candidate: Candidate, prepare: Callable[[], None] = lambda: None) -> Measurement | None:
        """Returns what it did to a symbol. A scratch buffer of its own stays, for the check, until the next launch."""
        self._workspace.give_back()
        kernel = self._kernel(candidate)
        launch = kernel.on(self._workspace)
        # Outside what it was written for, the baseline may hang, and that is not worth the whole limit.
        limit = self._probe.launch_seconds if candidate is self.baseline else self._problem.launch_seconds
        self._prober.timer.once(self._problem.replace(launch_seconds=limit), self._workspace, launch, prepare)
        return kernel.changed_symbol(self._workspace)

    def _measure_noise(self) -> None:
        """Other data can be ill-conditioned, as a constant row is for a LayerNorm, and two right kernels then differ.

        By how much shows when the baseline runs on inputs that are a few units in the last place away.
        Data with ties lies on the baseline's steps by design, so there these runs all keep to one side of each step,
        and are compared only with each other.
        """
        workspace, varied = self._workspace, bool(self._probe.variations)
        for slot in workspace.outputs:
            slot.noise = self._prober.memory.allocate(4 * slot.expected_count)
            self._driver.set_bytes(slot.noise, 0, 4 * slot.expected_count)
        for seed in range(OUTWARD_JITTERS if self._has_ties else JITTERS):
            workspace.repair()
            self._launch(self.baseline, lambda seed=seed: workspace.jitter(seed, outward=self._has_ties))
            if self._has_ties and seed == 0:
                workspace.keep_outputs()
            self._check.gather_noise(excuse_overflow=varied)
        workspace.repair()
        if self._has_ties:
            self._launch(self.baseline)
            workspace.keep_outputs()
            self._check.gather_noise(excuse_overflow=True)
        self._allow_noise()

    def _allow_noise(self) -> None:
        """With ties, the reference and the candidate may lie on opposite sides of the run that the noise is from."""
        self._check.allow_noise(least_weight=2.0 if self._has_ties else 1.0)

    def _limit_to_defined(self) -> bool:
        """Outputs that the baseline gives by accident get infinite noise. False if that is all of them."""
        if not self._workspace.varied(*NANS, "repeated", "markers", "filled"):
            return True
        from .well_defined import Experiments

        def launch() -> bool:
            self._workspace.change_bands()
            return not (self._launch(self.baseline) or self._check.damage())

        return Experiments(self._kernels, self._workspace, self._check.tolerances, launch).limit(self._listed_start)

    def _reaches_the_ends(self) -> bool:
        """Whether the baseline uses what lies beyond `reach`. Its own index may wrap, and give one result twice."""
        workspace, reach = self._workspace, self._probe.reach
        for slot in (each for each in workspace.slots.values() if each.count > reach and each.original):
            start, count = reach * slot.dtype.size, slot.count - reach
            if slot.buffer.role == "in":
                other = Init(kind="constant", low=64 if slot.dtype.kind == "float" else slot.buffer.init.low)
                self._kernels.fill(slot.live + start, count, slot.dtype, other, 0)
                self._launch(self.baseline)
                is_used = not self._check.outputs_pass()
                workspace.repair()
            else:
                self._launch(self.baseline)
                search = self._kernels.changed_bytes(slot.live + start, slot.original + start, slot.size - start)
                is_used = self._kernels.find([search])[0].count > 0
            if not is_used:
                return False
        return True

    def _take_reference(self) -> bool:
        """False if the target's reference has no answer for this probe."""
        baseline, workspace = self.baseline, self._workspace
        if baseline.reference:
            self._launch(baseline.replace(launches=baseline.reference))
            workspace.keep_outputs()
            return True
        with suppress(InputError):
            workspace.upload_references()
            return True
        return False


class Prober:
    """The prober runs probes, and keeps the data of those that every candidate meets."""

    def __init__(self, kernels: DeviceKernels, timer: Timer) -> None:
        self.kernels, self.timer = kernels, timer
        self.memory = ReusedMemory(kernels.driver)
        self._kept: dict[tuple[int, str], ProbeCheck] = {}
        self._problem: Problem | None = None
        self._modules: dict[bytes, Handle] = {}

    def module(self, cubin: bytes) -> Handle:
        """It stays loaded from one probe to the next, so that a kernel that remembers a result gives a wrong one."""
        if cubin not in self._modules:
            self._modules[cubin] = self.kernels.driver.load(cubin)
        return self._modules[cubin]

    def run(self, problem: Problem, runs: Sequence[tuple[Probe, Candidate | None]]) -> list[ProbeResult]:
        """The results end at the first that is not `ok`."""
        if problem != self._problem:
            while self._kept:
                self._kept.popitem()[1].release()
            self._problem, self.host = problem, lazy_host_data(problem)
        results: list[ProbeResult] = []
        for probe, candidate in runs:
            results.append(self._run(problem, probe, candidate))
            if results[-1].measurement.status != "ok":
                break
        if all(result.measurement.status in ("ok", "wrong") for result in results):
            self.memory.release()
            while self._modules:
                self.kernels.driver.unload(self._modules.popitem()[1])
        return results

    def _run(self, problem: Problem, probe: Probe, candidate: Candidate | None) -> ProbeResult:
        key = probe.seed, probe.case.label
        if (kept := self._kept.pop(key, None)) and kept.baseline != probe.baseline:
            kept = kept.release()
        check = kept or ProbeCheck(self, problem, probe)
        found = _OK if kept else attempt(check.establish, probe.launch_seconds)
        if found.status == "ok" and candidate is not None:
            found = attempt(lambda: check.compare(probe, candidate), problem.launch_seconds)
        elif found.status == "ok" and probe.consult:
            found = attempt(lambda: check.review(probe), probe.launch_seconds)
        counts = check.baseline_works and (candidate is not None or found.status == "ok")
        result = ProbeResult(
            counts=counts,
            measurement=found,
            consulted=check.has_reference,
            digest=check.digest,
            baseline_samples_ms=check.samples_ms,
            may_be_rounding=check.may_be_rounding and found.status == "wrong",
        )
        if found.status not in ("ok", "wrong"):
            return result
        if probe.kept and counts:
            self._kept[key] = check
            return result
        check.release()
        # A wild write may have hit data that was kept, so it is made again before the baseline is blamed.
        return self._run(problem, probe, candidate) if kept and not counts else result
