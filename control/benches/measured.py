"""Scores measured on a GPU: every core compiles while one worker checks and times."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from ...kernels.draft.written import require_listed
from ...kernels.expr import ExpressionError
from ...kernels.limits import capability, runs_on
from ...kernels.scoring import score_ms, typical_ms
from ...records.base import Configuration, describe
from ...records.device import Candidate, Measurement, Preparation, Problem
from ...records.errors import AbortedError, InfrastructureError, InputError
from ...records.plan import Plan
from ...records.protocols import Backend, Device
from ...records.rewrite import rewrite_of
from ...records.table import MAX_CONFIGURATIONS
from ...records.task import Environment, Obstacle, Task
from ...records.trial import Block, Outcome, Trial
from ...system.threads import in_background
from ..confirm.end_to_end import EndToEnd
from ..confirm.finalist import WITHIN_REACH
from ..confirm.kernel import KernelComparison, confirmation_seconds
from ..confirm.plausibility import suspicion
from ..probes.runner import Built, ProbeRunner
from ..probes.spec import ProbeSpec
from ..probes.suite import Finding, ProbeSuite
from ..task.run import Mark, OpenPass, Run
from .base import Baseline, contention_on
from .compiled import CompiledBench

QUEUED_FOR_GPU = 3  # Trials in flight beyond the cores, so that no core rests while its last cubin waits its turn.
GRACE_SECONDS = 0.5  # An ordinary trial ends sooner than a new worker could start.
PROBE_SECONDS = 2.0
PROBE_LAUNCHES = 60  # Of the listed shapes. Most probes are far smaller.
PROBE_COMPILES = 50  # In a tile language.
NEARLY = 1.05  # A few samples cannot tell configurations this close apart.
MAX_RIVALS = 6
TWIN = "the same code and launch as an earlier trial, so timed once"


@dataclass(frozen=True)
class Shipped:
    """This is a configuration that the user's files hold, and how it did."""

    params: Configuration
    outcome: Outcome
    candidate: Candidate


@dataclass(frozen=True)
class Timed:
    """This is what the GPU made of one code and launch. Twins share it."""

    measurement: Measurement
    score: float | None
    card: str | None = None
    card_baseline_ms: float | None = None


class MeasuredBench(CompiledBench):
    """This bench checks each candidate on a GPU, and scores it by its time there."""

    def __init__(self, task: Task, backend: Backend, artifact: Callable[[str], bytes | None]) -> None:
        super().__init__(task, backend, artifact)
        self._device = self._open_device()
        self._turn = threading.Lock()
        self._cancellations = 0
        self._timed: dict[str | None, Timed] = {}
        self._best_ms: float | None = None
        self._preparation: Preparation | None = None
        self._prepare_seconds = 0.0
        self._end_to_end: EndToEnd | None = None
        self._shipped: list[Shipped] = []
        """Those that work, the fastest first."""
        self._unusable: list[str] = []

    def _open_device(self) -> Device:
        return self._backend.device()

    @property
    def width(self) -> int:
        return self._compiler.slots + QUEUED_FOR_GPU

    def preflight(self) -> tuple[Plan, Environment]:
        probing = in_background(self._device.probe)
        target = self._read()
        self._info = device = probing.result()
        arch = self._request.arch or target.arch_on(device.limits.arch)
        if not runs_on(arch, device.limits.arch):
            raise InputError(f"a cubin for {arch} cannot run on {device.name}", f"use --arch {device.limits.arch}")
        if capability(arch) not in (compiler := self._compiler.probe(target.compiler, target.python)).architectures:
            problem = f"{compiler} cannot build for {device.name} ({arch})"
            raise InfrastructureError(problem, "use a GPU that it supports")
        limits = device.limits.replace(arch=arch)
        plan, environment = self._plan_again(target, limits, compiler, self._device, device)
        target = self.target
        self._problem = Problem(
            file=target.path,
            cases=target.cases,
            reference=target.reference,
            scripts=dict(target.scripts),
            rtol=target.file.check.rtol,
            atol=target.file.check.atol,
            l2=self._request.l2,
            launch_seconds=plan.budget.launch_seconds,
        )
        self._end_to_end = EndToEnd(target, self._device.exclusive) if target.file.end_to_end else None
        return plan, environment.replace(conditions=self._device.conditions())

    def score_baseline(self) -> Baseline:
        warming = in_background(self._device.warm_up)
        self._quick.begin()
        outcome, candidate = self.builder.build(self._plan.baseline, is_baseline=True)
        while candidate is None and self.target.also_shipped:  # An autotuner skips what the card cannot run, too.
            self._unusable.append(_unusable(self._plan.baseline, outcome))
            first, *others = self.target.also_shipped
            self.builder.rebase(first, tuple(others))
            self._plan = self._plan.replace(baseline=first)
            outcome, candidate = self.builder.build(first, is_baseline=True)
        if candidate is None:
            return Baseline(self._plan.baseline, outcome)
        require_listed(self.target)
        warming.result()
        started = time.monotonic()
        self._preparation = self._prepare(candidate)
        outcome = self._outcome_of(outcome, self._scored(self._preparation.baseline))
        self._prepare_seconds = time.monotonic() - started
        self._baseline = candidate
        if outcome.status != "ok":
            return Baseline(self._plan.baseline, outcome)
        working = [Shipped(self._plan.baseline, outcome, candidate), *self._also_shipped()]
        self._shipped = sorted(working, key=lambda shipped: shipped.outcome.cost)
        self._probes = self._open_probes()
        fastest, found = self._shipped[0], self._preparation.tolerances
        leaders = (min(working, key=partial(_time_ms, label=label)).params for label in outcome.samples_ms)
        return Baseline(fastest.params, fastest.outcome, found, tuple(leaders))

    def _also_shipped(self) -> Iterator[Shipped]:
        others = [params for params in self.target.also_shipped if params != self._plan.baseline]
        for params in others:
            if why := self.target.outgrown(params):
                problem = f"your files hold {describe(params)}, which cannot be measured: {why}"
                raise InputError.at(self.target.path, "params", problem, "a gain is claimed only over what you ship")
        for params, building in [(each, in_background(self._build_shipped, each)) for each in others]:
            outcome, candidate = building.result()
            if candidate:
                outcome = self._outcome_of(outcome, self._scored(self._device.evaluate(candidate, None)))
            if candidate and outcome.status == "ok":
                reference = () if self.builder.recompiles(params) else self._baseline.reference
                yield Shipped(params, outcome, candidate.replace(reference=reference))
            else:
                self._unusable.append(_unusable(params, outcome))

    def _build_shipped(self, params: Configuration) -> tuple[Outcome, Candidate | None]:
        """The restrictions bound the search. What the user ships is measured whatever they say."""
        try:
            return self.builder.build(params)
        except ExpressionError as error:
            return Outcome(status="launch_failed", detail=error.args[0]), None

    def _open_probes(self) -> ProbeSuite:
        assert self._preparation is not None
        shipped, found = [Built(each.params, each.candidate) for each in self._shipped], self._preparation
        seconds, memory, seed = self._launch_seconds(), self._info.memory_bytes, self._request.seed
        runner = ProbeRunner(self.builder, self._problem, shipped, found.tolerances, seconds, memory, seed)
        suite = ProbeSuite(runner, self._device, self._baseline)
        suite.open()
        return suite

    def _launch_seconds(self) -> float:
        assert self._preparation is not None
        return sum(map(max, self._preparation.baseline.samples_ms.values())) / 1000

    def _allows_lower_precision(self, params: Configuration) -> bool:
        """A rewrite comes with a consent of its own."""
        rewrite = self.kernel and self.kernel.rewrites.get(rewrite_of(params) or 0)
        return (rewrite or self._request).lower_precision

    def _prepare(self, baseline: Candidate) -> Preparation:
        return self._device.prepare(self._problem, baseline, self._request.seed)

    def baseline_evidence(self, outcome: Outcome) -> Iterator[Mark]:
        yield from super().baseline_evidence(outcome)
        if outcome.status == "ok":
            yield "proof", "passed", "on every shape"
            yield "check", "passed", "each trial, before and after its timed launches"
            yield "time", "passed", self._how_timed()
        elif self._preparation:
            yield "check", "failed", f"the baseline: {outcome.detail}"

    def _how_timed(self) -> str:
        detail = f"on {self._info.name}"
        if len(self._shipped) > 1:
            detail += f"; the baseline is the fastest of the {len(self._shipped)} configurations that you ship"
        if self._preparation and self._preparation.redrawn:
            detail += "; with random data, since the program's own could not show a fault"
        if self._unusable:
            detail += f"; you also ship {', '.join(self._unusable)}"
        return detail

    def score(self, params: Configuration) -> Outcome:
        cancellations = self._cancellations

        def judge(outcome: Outcome, candidate: Candidate | None) -> Outcome:
            if candidate is None:
                return outcome
            built = Built(params, candidate)
            # The probes' launches are worked out now, so that the device need not wait for that.
            return self._measure(outcome, built, self._probes.cheap_for(built), cancellations)

        return self._quick.score(params, judge)

    def _measure(self, outcome: Outcome, built: Built, probes: Sequence[ProbeSpec], cancellations: int) -> Outcome:
        with self._turn:
            if self._cancellations != cancellations:
                raise AbortedError
            timed = self._twin(outcome) or self._scored(self._device.evaluate(built.candidate, self._best_ms))
            failed = timed.score is not None and self._screen(self._device, outcome, built, probes)
            return failed or self._outcome_of(outcome, timed)

    def _twin(self, outcome: Outcome) -> Timed | None:
        twin = self._timed.get(outcome.fingerprint)
        return twin and replace(twin, measurement=twin.measurement.replace(detail=twin.measurement.detail or TWIN))

    def _screen(self, device: Device, outcome: Outcome, built: Built, probes: Sequence[ProbeSpec]) -> Outcome | None:
        """Its outcome, if it fails one of the cheap probes. A twin's launches may differ there."""
        failure = self._probes.screen(device, probes, built, self._allows_lower_precision(built.params)).failure
        return failure and outcome.with_result(failure).replace(failed_probe=True)

    def examine(self, params: Configuration) -> Finding:
        """Every probe of a finalist, with no timing."""
        _, candidate = self.builder.build(params)
        assert candidate is not None
        return self._probes.examine(Built(params, candidate), self._allows_lower_precision(params))

    def _scored(self, measurement: Measurement) -> Timed:
        if measurement.status != "ok":
            return Timed(measurement, None)
        return Timed(measurement, score_ms(self._problem.cases, measurement.samples_ms, measurement.tick_ms))

    def _outcome_of(self, outcome: Outcome, timed: Timed) -> Outcome:
        """Also remembers it, for its twins and as a time to beat."""
        self._timed.setdefault(outcome.fingerprint, timed)
        if timed.score is not None:
            self._best_ms = min(timed.score, self._best_ms or timed.score)
        outcome = outcome.with_result(timed.measurement)
        return outcome.replace(score=timed.score, card=timed.card, card_baseline_ms=timed.card_baseline_ms)

    def reserve_seconds(self, params: Configuration) -> float:
        assert self._preparation is not None
        needed = confirmation_seconds(self._prepare_seconds, self._preparation.baseline, bool(self._info.sanitizer))
        needed += PROBE_SECONDS + PROBE_LAUNCHES * self._launch_seconds()
        if self.builder.recompiles(params):
            compile_seconds = self._shipped[0].outcome.compile_seconds or 0.0
            needed += max(2.0, compile_seconds) * (3 + PROBE_COMPILES / self._compiler.slots)
        if rewrite_of(params):  # It is timed against the champion, and then against the baseline.
            return 2 * needed
        if self._plan.seeks_table:  # Its entries share their paired blocks and the sanitizer, but not their probes.
            needed *= 2 + min(len(self._plan.timed_shapes), MAX_CONFIGURATIONS) / MAX_CONFIGURATIONS
        shares = len({each.approach for each in self._plan.passes}) * self._request.shares
        most = (self._plan.budget.minutes - self._request.spare_minutes) * 60 / 2 / shares
        # Nothing says how long the user's benchmark takes, so it gets all that may be kept back.
        return self._quick.with_rebuild(params, most if self._end_to_end else min(needed, most))

    def may_be_finalist(self, trial: Trial, champion: Trial) -> bool:
        is_close = trial.cost < champion.cost * WITHIN_REACH or len(trial.samples_ms) > 1  # It may lead on one shape.
        return is_close and trial.fingerprint != champion.fingerprint

    def cancel(self) -> None:
        self._cancellations += 1
        super().cancel()
        in_background(self._interrupt_a_slow_trial)

    def _interrupt_a_slow_trial(self) -> None:
        """A kernel that hangs must not use up the time that was kept for the confirmation."""
        if self._turn.acquire(timeout=GRACE_SECONDS):
            self._turn.release()
        else:
            self._device.interrupt()

    def contention(self) -> Obstacle | None:
        return contention_on(self._device)

    def comparison(self, run: Run, current: OpenPass) -> KernelComparison:
        assert self.kernel is not None
        return KernelComparison(
            run,
            current,
            self._device,
            self._problem,
            self._baseline,
            rivals=_rivals(self._shipped),
            shipped=frozenset(shipped.outcome.fingerprint for shipped in self._shipped),
            rebuild=self.kernel.rebuild,
            as_really_built=partial(self.kernel.from_whole_file, run),
            rebuild_seconds=self._quick.rebuild_seconds,
            probes=self._probes,
            allows_lower_precision=self._allows_lower_precision,
            suspicion=self._suspicion,
            rejected=self._rejected,
            can_sanitize=bool(self._info.sanitizer),
            end_to_end=self._end_to_end,
        )

    def _suspicion(self, blocks: Sequence[Block]) -> str | None:
        return suspicion(self.builder, blocks, self._device.ceilings(), self._problem.l2, self._info.l2_bytes)

    def _rejected(self, trial: Trial, failure: Measurement) -> None:
        """Later twins fail with it, and its time is no longer the one to beat."""
        self._timed[trial.fingerprint] = self._scored(failure)
        self._best_ms = min((timed.score for timed in self._timed.values() if timed.score), default=None)

    def close(self) -> None:
        if self._end_to_end:
            self._end_to_end.close()
        self._device.close()
        super().close()


def _unusable(params: Configuration, outcome: Outcome) -> str:
    return f"{describe(params)} ({outcome.status.replace('_', ' ')}: {outcome.detail})"


def _time_ms(shipped: Shipped, label: str) -> float:
    return typical_ms(shipped.outcome.samples_ms[label], shipped.outcome.tick_ms)


def _rivals(working: Sequence[Shipped]) -> list[Candidate]:
    """Those that may be the fastest on some timed shape. `@triton.autotune` gives each shape its own fastest."""

    def behind(shipped: Shipped) -> float:
        return min(_time_ms(shipped, label) / fastest for label, fastest in best.items())

    best = {label: min(_time_ms(each, label) for each in working) for label in working[0].outcome.samples_ms}
    distinct = {each.outcome.fingerprint: each for each in working if behind(each) < NEARLY}
    return [each.candidate for each in sorted(distinct.values(), key=behind)[: max(MAX_RIVALS, len(best))]]
