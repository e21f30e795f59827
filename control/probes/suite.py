"""A task's probes: the cheap ones that every candidate meets, and all of them for a finalist."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from ...kernels.expr import Expression
from ...kernels.scoring import typical_ms
from ...records.base import Configuration
from ...records.device import Candidate, Case, Measurement
from ...records.probe import ProbeResult
from ...records.protocols import Device
from ...records.rewrite import rewrite_of
from ...records.trial import SizeTiming
from ...system.threads import in_background
from .choice import ProbeChoice
from .conditions import needs_of, same_cover, without_implied
from .huge import REACHES, huge_specs
from .inputs import require_inputs_to_matter
from .precision import lost_in_a_sum, lost_precision, sums_of
from .runner import Built, ProbeRunner, with_errors
from .sizes import SizeSurvey
from .spec import ProbeSpec
from .values import SCALES, data_specs

ENOUGH_TO_DROP = 2  # Probes that break a restriction, and that the candidate passes all the same.
SMALLER, LARGER = 1 / 16, 2


@dataclass
class Finding:
    """A finding is what the probes show of one candidate."""

    failure: Measurement | None = None
    failed_on: ProbeSpec | None = None
    passed: list[ProbeSpec] = field(default_factory=list)
    condition: tuple[str, ...] = ()
    excluded: list[Configuration] = field(default_factory=list)
    """Sizes that the condition rules out, and on which the baseline works."""
    imprecise: str | None = None
    """How it has less precision than the baseline. Without the user's consent, that is its `failure` too."""
    errors: tuple[float, float] | None = None
    """The baseline's largest on the listed shapes, and the candidate's."""
    sums: list[str] = field(default_factory=list)
    """The outputs whose precision was checked on constant data."""


class ProbeSuite:
    """The suite is one procedure for every candidate, whether it comes from parameters, controls or a rewrite."""

    def __init__(self, runner: ProbeRunner, device: Device, baseline: Candidate) -> None:
        """`baseline` is what the device was prepared with."""
        self._baseline = baseline
        self._runner, self._device, self._target = runner, device, runner.target
        self._choice = choice = ProbeChoice(runner, device)
        self.listed, self.run_time_sizes = choice.listed, choice.run_time_sizes
        self._cheap: dict[bool, list[ProbeSpec]] = {}
        self._telling: list[ProbeSpec] = []
        self._knows_inputs = False
        self._fatal: list[ProbeSpec] = []
        """Those that a finalist has failed, the latest first."""
        # A rewrite's author may know the task's seed. All finalists share this one, so none gets luckier probes.
        self._secret = random.SystemRandom().getrandbits(32)
        self.in_domain = set[str]().union(*map(self._target.space.inputs_of, self._target.file.domain))

    def open(self) -> None:
        """Learn what the baseline needs of its sizes. Raises InputError if its data hides an input."""
        if self._choice.recompiles and self._runner.listed.is_captured:
            return  # Such data is never refused, and only a finalist meets the probes that show what it hides.
        self._find_hidden_inputs(self._choice.smallest if self._choice.recompiles else self._choice.survey(()).small)

    def _find_hidden_inputs(self, small: Configuration) -> None:
        self._telling += require_inputs_to_matter(self._runner, self._device, small)
        self._knows_inputs = True

    def cheap_for(self, built: Built) -> list[ProbeSpec]:
        """The probes that every candidate meets, with this one's launches worked out. It needs no device."""
        recompiles = self._recompiles_for(built)
        if recompiles not in self._cheap:
            if self._choice.recompiles:
                in_background(self._choice.build_for_survey)
            self._cheap[recompiles] = list(self._choice.cheap_specs(recompiles))
        telling = [] if recompiles else [spec for spec in self._telling if self._choice.is_small(spec)]
        specs = list(self._within(self._conditions(built.params), (*telling, *self._cheap[recompiles])))
        self._runner.made(specs, built)
        return specs

    def screen(self, device: Device, specs: Sequence[ProbeSpec], built: Built, lower_precision: bool) -> Finding:
        """The cheap probes keep the search out of regions where every finalist would fail."""
        self._judge(self._runner.run(device, specs, built, kept=True), finding := Finding(), lower_precision)
        return finding

    def retry(self, built: Built, lower_precision: bool) -> Finding:
        """Only the probes that earlier finalists failed. A launch that cannot be worked out needs no device."""
        specs, finding = list(self._within(self._conditions(built.params), self._fatal)), Finding()
        for spec, _, launch in filter(None, self._runner.made(specs, built)):
            if isinstance(launch, Measurement):
                detail = f"it fails on {spec.label}, where the baseline works: {launch.detail}"
                return Finding(launch.replace(detail=detail), spec)
        seed = self._secret if rewrite_of(built.params) else self._runner.seed
        self._judge(self._runner.run(self._device, specs, built, seed=seed), finding, lower_precision)
        return finding

    def will_compile(self, built: Built) -> bool:
        """Whether `examine` has compiles to wait for. `build_for` can make them once this has been asked."""
        if recompiles := self._recompiles_for(built):
            self._choice.survey(())
            self._choice.survey(self._conditions(built.params))
        return recompiles

    def build_for(self, built: Built, listed: Sequence[Configuration] | None = None) -> None:
        """Compiles what `examine` will run, from any thread."""
        conditions, rng = self._conditions(built.params), random.Random(self._runner.seed)
        # Sizes that were not surveyed under these conditions would need the device, which may be timing.
        if self._recompiles_for(built) and self._choice.has_surveyed(conditions):
            self._runner.made(list(self._within(conditions, self._choice.specs(conditions, True, rng, listed))), built)

    def examine(self, built: Built, lower_precision: bool, listed: Sequence[Configuration] | None = None) -> Finding:
        """Every probe, and the precision. The device must be prepared for the task's own problem.

        Of the listed shapes, an entry of a table meets other data only on those that it serves.
        """
        if not self._knows_inputs:
            self._find_hidden_inputs(self._choice.survey(()).small)
        conditions, finding = self._conditions(built.params), Finding()
        seed = self._secret if rewrite_of(built.params) else self._runner.seed
        specs = [
            *self._telling,
            *self._choice.specs(conditions, self._recompiles_for(built), random.Random(seed), listed),
        ]
        results = self._runner.run(self._device, self._within(conditions, specs), built, seed=seed)
        self._judge(results, finding, lower_precision)
        if finding.failed_on:
            self._telling.insert(0, finding.failed_on)
            self._fatal.insert(0, finding.failed_on)
            return finding
        self._check_precision(built, self._choice.survey(conditions), finding)
        if finding.imprecise and not lower_precision:
            finding.failure = Measurement(status="wrong", detail=finding.imprecise)
        if not finding.failure:
            self._settle(conditions, built, seed, finding)
        if not finding.failure and rewrite_of(built.params):
            self._judge(self._huge(built, conditions, seed), finding, lower_precision=False)
        return finding

    def _huge(self, built: Built, conditions: list[Expression], seed: int) -> list[tuple[ProbeSpec, ProbeResult]]:
        """The result of one probe that needs 64-bit indices, if there is one on which the baseline works."""
        runner, sizes = self._runner, self._choice.survey(conditions)

        def case_of(sizes: Configuration) -> Case | None:
            return runner.case_of_any_size(ProbeSpec(sizes))

        for reach in REACHES:
            specs = huge_specs(sizes, case_of, reach, runner.baseline_seconds, runner.room_bytes)
            launchable = (spec for spec in self._within(conditions, specs) if runner.made([spec], None)[0])
            if results := list(runner.run(self._device, islice(launchable, 1), built, seed=seed)):
                # The memory that is free may not hold a rewrite's scratch buffers too.
                return [(spec, result) for spec, result in results if result.measurement.cause != "driver_refusal"]
        return []

    def allows(self, params: Configuration, shapes: Iterable[Configuration]) -> bool:
        """Whether this configuration's restrictions admit all of these sizes."""
        conditions = self._conditions(params)
        return all(self._runner.meets(conditions, sizes) for sizes in shapes)

    def at_other_sizes(self, built: Built, condition: Sequence[str]) -> Iterator[SizeTiming | Measurement]:
        """The baseline's time and the candidate's on a smaller problem and a larger one, or how the candidate fails."""
        sizes = self._choice.survey(())
        listed = [case.sizes for case in self._runner.problem.cases if case.timed]
        for factors in ((SMALLER, 1 / 4, 1 / 2), (LARGER,)):
            shapes = (sizes.scaled(factor) for factor in factors)
            results = (
                self.at_size(built, each) for each in shapes if each not in listed and self.meets(condition, each)
            )
            if found := next(filter(None, results), None):
                yield found

    def at_size(self, built: Built, sizes: Configuration) -> SizeTiming | Measurement | None:
        """The baseline's time there and the candidate's, or how the candidate fails. None where the baseline does."""
        for spec, result in self._runner.run(self._device, [ProbeSpec(sizes, timed=True)], built):
            self._judge([(spec, result)], finding := Finding(), lower_precision=False)
            if finding.failure:
                self._fatal.insert(0, ProbeSpec(sizes))
                return finding.failure
            tick_ms, samples = result.measurement.tick_ms, result.measurement.samples_ms[spec.label]
            old, new = (typical_ms(each, tick_ms) for each in (result.baseline_samples_ms, samples))
            return SizeTiming(label=spec.label, baseline_ms=old, finalist_ms=new)
        return None

    def build_at(self, built: Built, sizes: Configuration) -> None:
        """Compiles what `at_size` will run, from any thread."""
        self._runner.made([ProbeSpec(sizes, timed=True)], built)

    def meets(self, condition: Sequence[str], sizes: Configuration) -> bool:
        return self._runner.meets(map(Expression, condition), sizes)

    def around(self, shapes: Sequence[Configuration], trials: Sequence[int]) -> list[Configuration]:
        """Sizes that were not tuned, for a table that gives these shapes these trials."""
        return self._choice.survey(()).around(shapes, trials)

    def _judge(self, results: Iterable[tuple[ProbeSpec, ProbeResult]], finding: Finding, lower_precision: bool) -> None:
        for spec, result in results:
            if not result.failed:
                finding.passed.append(spec)
                continue
            found = result.measurement
            mismatch = found.mismatch and found.mismatch.replace(shape="")
            detail = f"it fails on {spec.label}, where the baseline works: {mismatch or found.detail}"
            if lower_precision and found.status == "wrong" and spec.data and set(spec.data.values()) <= SCALES:
                finding.imprecise = finding.imprecise or detail
                continue
            finding.failure, finding.failed_on = found.replace(detail=detail, mismatch=mismatch), spec
            return

    def _check_precision(self, built: Built, sizes: SizeSurvey, finding: Finding) -> None:
        runner, device, gauged = self._runner, self._device, with_errors(built)
        baseline, why = with_errors(runner.shipped[0]).candidate, None
        for again in (False, True):  # With few outputs, one that nearly cancels can look imprecise by chance.
            if again and device.prepare(runner.problem, self._baseline, self._secret).baseline.status != "ok":
                return  # The checks that follow report a baseline that fails.
            old, new = (device.evaluate(each, 0.0) for each in (baseline, gauged.candidate))
            if new.status != "ok":
                finding.failure = new
            if new.status != "ok" or old.status != "ok":
                return
            if new.errors:
                finding.errors = max(old.errors.values()), max(new.errors.values())
            lost = (lost_precision(case, old.errors, new.errors) for case in runner.problem.cases)
            if not (why := next(filter(None, lost), None)):
                break
        shapes = (sizes.small, sizes.aligned) if sums_of(runner.listed) else ()
        specs = (spec for shape in shapes for spec in data_specs(self._choice.inputs, shape, alone=False))
        constant = (spec for spec in specs if "constant" in spec.data.values())
        for spec, result in runner.run(device, self._within(self._conditions(built.params), constant), gauged):
            if not result.failed and (case := runner.case(spec)):
                why = why or lost_in_a_sum(case, result.measurement.errors)
                finding.sums = [each.name for each in sums_of(case)] or finding.sums
        finding.imprecise = finding.imprecise or why

    def _settle(self, conditions: list[Expression], built: Built, seed: int, finding: Finding) -> None:
        """A restriction is the candidate's condition, unless it works without it or the baseline needs it too."""
        runner = self._runner

        def broken(sizes: Configuration) -> list[Expression]:
            return [each for each in conditions if not runner.meets([each], sizes)]

        kept: list[Expression] = []
        while len(kept) < len(conditions):
            known, tried = {spec.label for spec in finding.passed}, Finding()
            specs = self._within(kept, self._choice.specs(kept, self._recompiles_for(built), random.Random(seed)))
            specs = [spec for spec in specs if broken(spec.sizes) and spec.label not in known]
            # One that breaks a single term goes first, so that a failure is put down to that term alone.
            specs.sort(key=lambda spec: len(broken(spec.sizes)))
            self._judge(runner.run(self._device, specs, built, seed=seed), tried, lower_precision=False)
            finding.passed += tried.passed
            if tried.failed_on is None:
                break
            kept = [each for each in conditions if each in kept or each in broken(tried.failed_on.sizes)]
            finding.excluded.append(tried.failed_on.sizes)
        for condition in (each for each in conditions if each not in kept):
            shown = {repr(spec.sizes) for spec in finding.passed if condition in broken(spec.sizes)}
            outside = (
                sizes for sizes in self._choice.imagined() if runner.meets(kept, sizes) and condition in broken(sizes)
            )
            if len(shown) < ENOUGH_TO_DROP and (sizes := next(filter(runner.allows, outside), None)):
                kept.append(condition)
                finding.excluded.append(sizes)
        kept = [each for each in conditions if each in kept]
        kept += self._untried_covers(built, kept, finding)
        finding.condition = without_implied([each.text for each in kept])

    def _untried_covers(self, built: Built, kept: list[Expression], finding: Finding) -> list[Expression]:
        """Buffers of a fixed length leave no probe on which the grid ends elsewhere than the baseline's does."""
        runner, found = self._runner, list[Expression]()
        passed = [*self.listed, *(spec.sizes for spec in finding.passed)]
        new = runner.builder.target_of(built.params)
        for cover in same_cover(self._target, runner.shipped[0].params, new, built.params):
            if all(runner.meets([cover], sizes) for sizes in passed):
                inside = (
                    sizes for sizes in self._choice.imagined() if runner.meets(kept, sizes) and runner.allows(sizes)
                )
                if sizes := next((each for each in inside if not runner.meets([cover], each)), None):
                    found.append(cover)
                    finding.excluded.append(sizes)
        return found

    def _conditions(self, params: Configuration) -> list[Expression]:
        return needs_of(self._runner.builder.target_of(params), params)

    def _within(self, conditions: Sequence[Expression], specs: Iterable[ProbeSpec]) -> Iterator[ProbeSpec]:
        return (spec for spec in specs if self._runner.meets(conditions, spec.sizes))

    def _recompiles_for(self, built: Built) -> bool:
        return self._choice.recompiles or self._runner.builder.recompiles(built.params)
