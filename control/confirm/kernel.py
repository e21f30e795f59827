"""Comparing a kernel's finalist: probes, fresh seeds, paired blocks on the GPU, the sanitizer and L4."""

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ...records.base import Configuration
from ...records.device import Candidate, Measurement, Problem, SanitizerReport
from ...records.plan import EvidenceStatus
from ...records.protocols import Device
from ...records.trial import Alternative, Block, SizeTiming, Trial, Verdict
from ...system.threads import in_background
from ..probes.evidence import record_finding
from ..probes.runner import Built
from ..probes.suite import Finding, ProbeSuite
from ..task.formatting import interval_text
from ..task.run import OpenPass, Run
from ..task.verdict import BAND, BLOCKS, FRESH_SEEDS, throttled, verdict_of
from .end_to_end import BenchmarkError, EndToEnd
from .finalist import (
    MAX_FINALISTS,
    WITHIN_REACH,
    Confirmation,
    RejectedError,
    RivalRejectedError,
    SuspectError,
    Timing,
    Wording,
    baseline_failed,
)
from .rounds import Round, timing_of

SANITIZER_SECONDS = 10.0  # What a run usually takes; most of it is the tool's start.
MAX_SANITIZER_SECONDS = 30.0
AMPLE_SECONDS = 4 * MAX_SANITIZER_SECONDS
_WORDING = Wording(
    difference="other code or another launch",
    score="time",
    pair="paired block",
    pairs="paired blocks",
    recheck=f"on {FRESH_SEEDS} fresh seeds",
    all_failed="every finalist proved wrong",
)


def confirmation_seconds(prepare_seconds: float, baseline: Measurement, sanitizer: bool) -> float:
    """A generous guess at the time to keep back, from what the baseline took."""
    launch_seconds = sum(map(statistics.median, baseline.samples_ms.values())) / 1000
    block_seconds = 0.1 * len(baseline.samples_ms) + 2 * 8 * launch_seconds
    return 1 + 1.5 * (FRESH_SEEDS * prepare_seconds + BLOCKS * block_seconds) + (SANITIZER_SECONDS if sanitizer else 0)


@dataclass
class KernelComparison:
    """This is the `Comparison` of a kernel that mctl builds and times itself."""

    run: Run
    current: OpenPass
    device: Device
    problem: Problem
    baseline: Candidate
    rivals: Sequence[Candidate]
    """Of the configurations that the user ships, those that may be the fastest."""
    shipped: frozenset[str | None]
    """The fingerprints of them all."""
    rebuild: Callable[[Trial], Candidate]
    as_really_built: Callable[[Trial, Sequence[Trial]], Trial | None]
    rebuild_seconds: float
    """What that takes for a trial with a quick build."""
    probes: ProbeSuite
    allows_lower_precision: Callable[[Configuration], bool]
    suspicion: Callable[[Sequence[Block]], str | None]
    """Why a rewrite's time cannot be believed."""
    rejected: Callable[[Trial, Measurement], None]
    can_sanitize: bool = False
    end_to_end: EndToEnd | None = None
    card: str | None = None
    lost_card: Callable[[], bool] = lambda: False
    wording: Wording = _WORDING
    reach: float = WITHIN_REACH
    _early_report: tuple[Candidate, SanitizerReport] | None = None
    """It is judged in its turn, after the paired blocks."""

    def is_shipped(self, trial: Trial) -> bool:
        return trial.fingerprint in self.shipped

    def known_failure(self, trial: Trial) -> Measurement | None:
        built = Built(trial.params, self.run.call(self.rebuild, trial))
        return self.run.call(self.probes.retry, built, self.allows_lower_precision(trial.params)).failure

    @contextmanager
    def recheck(self, champion: Trial, finalist: Trial, seeds: random.Random) -> Iterator[None]:
        run = self.run
        candidate = run.call(self.rebuild, finalist)
        if champion.id != 1:
            run.call(self.rebuild, champion)
        # One that did not lead the search will hardly win, and its probes may take longer than all the rest.
        is_asked_for = finalist.variant.rewrite or run.task.request.compare is not None
        self._is_probed = bool(is_asked_for or finalist.cost < champion.cost * (1 - BAND))
        if self._is_probed:
            self._probe_finalist(finalist)
        run.update(state="confirming", activity=f"checking trial {finalist.id} on fresh seeds")
        # A rewrite's author may know the task's seed.
        for _ in self.fresh_data(random.SystemRandom() if finalist.variant.rewrite else seeds):
            _require_finalist(run.call(self.device.evaluate, candidate, None))
        yield

    def _probe_finalist(self, trial: Trial) -> None:
        """While probes compile, the idle card runs the sanitizer, unless a slow run of that could use up the time."""
        run, built = self.run, Built(trial.params, self.rebuild(trial))
        if self.can_sanitize and run.meter.seconds_left > AMPLE_SECONDS and run.call(self.probes.will_compile, built):
            building = in_background(self.probes.build_for, built)
            self._early_report = built.candidate, self._run_sanitizer(built.candidate)
            run.wait_for(building)
        self._finding = self.probe(trial, built)

    def fresh_data(self, seeds: random.Random) -> Iterator[None]:
        """Yields each time that the device has been prepared with another seed."""
        for _ in range(FRESH_SEEDS):
            prepared = self.run.call(self.device.prepare, self.problem, self.baseline, seeds.getrandbits(32))
            _require_baseline(prepared.baseline)
            yield

    def probe(self, trial: Trial, built: Built, listed: Sequence[Configuration] | None = None) -> Finding:
        """Every probe, as the pass's evidence. `listed` holds the shapes that it is to serve, if not all."""
        finding = self._examine(trial, built, listed)
        record_finding(self.current, finding, self.probes)
        _require_probes(finding)
        return finding

    def _examine(self, trial: Trial, built: Built, listed: Sequence[Configuration] | None = None) -> Finding:
        self.run.update(state="confirming", activity=f"checking trial {trial.id} on other sizes and data")
        return self.run.call(self.probes.examine, built, self.allows_lower_precision(trial.params), listed)

    def pair(self, rival: Trial | None, finalist: Trial, rival_first: bool) -> Round:
        return self.round(rival, self.rebuild(finalist), rival_first)

    def round(self, rival: Trial | None, finalist: Candidate, rival_first: bool) -> Round:
        order = [self.rebuild(rival)] if rival else list(self.rivals)
        order.insert(place := len(order) if rival_first else 0, finalist)
        results = list(self.run.call(self.device.time_block, tuple(order)))
        # The results end at the first failure.
        for index, result in enumerate(results):
            if index != place and rival and result.status != "ok":
                raise RivalRejectedError(result)
            (_require_finalist if index == place else _require_baseline)(result)
        self.run.meet(throttled(results[-1].conditions))
        own = results.pop(place)
        return Round(rival_first, results, own)

    def timing(self, pairs: Sequence[Round]) -> Timing:
        return timing_of(self.problem.cases, pairs)

    def final_checks(self, finalist: Trial, verdict: Verdict, overall: Timing) -> None:
        if not self._is_probed and verdict != "improved":
            for key in ("unseen", "precision", "sanitizer"):
                self.current.mark(key, "not_run", "the finalist is no faster")
            return
        if not self._is_probed:
            self._probe_finalist(finalist)
        if verdict == "improved" and finalist.variant.rewrite:
            why = self.run.call(self.suspicion, overall.blocks)
            self.current.mark("ceiling", "failed" if why else "passed", why or "")
            if why:
                raise SuspectError(why)
        if verdict == "improved":
            self._other_sizes = self._at_other_sizes(finalist)
        self.current.mark("sanitizer", *self.sanitize(self.rebuild(finalist)))

    def _at_other_sizes(self, trial: Trial) -> tuple[SizeTiming, ...]:
        self.run.update(activity=f"timing trial {trial.id} at other sizes")
        built = Built(trial.params, self.rebuild(trial))
        found = self.run.call(lambda: list(self.probes.at_other_sizes(built, self._finding.condition)))
        for failure in (each for each in found if isinstance(each, Measurement)):
            raise RejectedError(failure, by_probe=True)
        return tuple(each for each in found if isinstance(each, SizeTiming))

    def _sanitizer_seconds(self) -> float:
        return min(MAX_SANITIZER_SECONDS, self.run.meter.seconds_left - 1)

    def _run_sanitizer(self, candidate: Candidate) -> SanitizerReport:
        self.run.update(state="confirming", activity="running compute-sanitizer")
        return self.run.call(self.device.sanitize, candidate, self._sanitizer_seconds())

    def sanitize(self, finalist: Candidate) -> tuple[EvidenceStatus, str]:
        if not self.can_sanitize:
            return "not_run", "compute-sanitizer is not installed"
        if self._early_report and self._early_report[0] is finalist:
            report = self._early_report[1]
        elif self._sanitizer_seconds() < 1:
            return "not_run", "no time was left"
        else:
            report = self._run_sanitizer(finalist)
        if report.clean is not False:
            return "passed" if report.clean else "not_run", report.detail
        # A fault that the user ships today is theirs to know of, and no reason to withhold a faster kernel.
        if self._run_sanitizer(self.baseline).clean is not False:
            raise RejectedError(Measurement(status="wrong", detail=f"compute-sanitizer: {report.detail}"))
        return "failed", f"in the baseline too: {report.detail}"

    def veto(self, champion: Trial, finalist: Trial) -> str | None:
        """L4. A rewrite is not in the user's build until it is applied."""
        current, benchmark = self.current, self.end_to_end
        if benchmark is None or finalist.variant.rewrite:
            return None
        if not benchmark.tells_apart(champion.params, finalist.params):
            current.mark("end_to_end", "not_run", "what the finalist changes reaches none of the benchmark's commands")
            return None
        try:
            speedup, pairs = benchmark.compare(self.run, champion.params, finalist.params)
        except BenchmarkError as error:
            current.mark("end_to_end", "failed", str(error))
            return f"your benchmark fails with it: {error}"
        verdict, figures = verdict_of(speedup), interval_text(speedup)
        current.update(end_to_end=speedup, end_to_end_samples=tuple(pairs))
        current.mark("end_to_end", "failed" if verdict == "regressed" else "passed", f"{verdict}: {figures}")
        return f"your benchmark regressed: {figures}" if verdict == "regressed" else None

    def after_promotion(self, confirmation: Confirmation, winner: Trial, champion: Trial) -> None:
        """Its time at other sizes, and the best candidate with no condition."""
        run, probes, finding = self.run, self.probes, self._finding
        self.current.update(other_sizes=self._other_sizes)
        if not finding.condition:
            return
        wider = [trial for trial in confirmation.ranked if probes.allows(trial.params, finding.excluded)]
        wider = [trial for trial in wider if (now := run.ledger.trial(run.task.id, trial.id)) and now.status == "ok"]
        others = confirmation.finalists(champion, wider)[:MAX_FINALISTS]
        in_time = [trial for trial in others if not trial.quick or run.meter.seconds_left > 2 * self.rebuild_seconds]
        for trial in confirmation.really_built(champion, in_time):
            try:
                _require_probes(found := self._examine(trial, Built(trial.params, run.call(self.rebuild, trial))))
                if found.condition:
                    continue
                timing = confirmation.time(None, trial)
            except RejectedError as rejection:
                if trial.fingerprint != winner.fingerprint:
                    confirmation.reject(trial, rejection)
                continue
            if verdict_of(timing.speedup) == "improved":
                candidate = trial.scored(timing.finalist_score)
                self.current.update(unconditional=Alternative(candidate=candidate, speedup=timing.speedup))
            return


def _require_probes(finding: Finding) -> None:
    if finding.failure:
        raise RejectedError(finding.failure, by_probe=bool(finding.failed_on or finding.imprecise))


def _require_baseline(measurement: Measurement) -> None:
    if measurement.status != "ok":
        raise baseline_failed(measurement, "look for a race or a tolerance that is too tight")


def _require_finalist(measurement: Measurement) -> None:
    if measurement.status != "ok":
        raise RejectedError(measurement)
