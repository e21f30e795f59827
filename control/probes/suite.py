"""A task's probes: the cheap ones that every candidate meets, and all of them for a finalist."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, zip_longest

from ...kernels.expr import Expression
from ...kernels.scoring import typical_ms
from ...kernels.target.model import Threshold
from ...kernels.target.resizing import run_time_sizes
from ...records.base import Configuration
from ...records.device import HOST_INITS, Candidate, Case, Measurement
from ...records.probe import ProbeResult
from ...records.protocols import Device
from ...records.rewrite import rewrite_of
from ...records.trial import SizeTiming
from ...system.threads import in_background
from .branches import branch_specs
from .conditions import needs_of, same_cover, without_implied
from .huge import REACHES, huge_specs
from .inputs import require_inputs_to_matter
from .precision import lost_in_a_sum, lost_precision, sums_of
from .residency import fullest_grids
from .runner import KEPT_BYTES, Built, ProbeRunner, case_bytes, with_errors
from .sizes import Axis, SizeSurvey, survey
from .spec import ProbeSpec
from .strides import stride_specs
from .unusual import beyond_specs, filled_specs, raised_specs, unusual_specs
from .values import SCALES, data_specs, inputs_of, mixed_specs, scalar_specs

QUICK_SECONDS = 0.02  # A baseline under this meets every kind of data at full size too.
ENOUGH_TO_DROP = 2  # Probes that break a restriction, and that the candidate passes all the same.
MIXES = 24
BRANCHES = 64
MORE_COMPILES = 16  # In a tile language: the probes of strides and scalars that a finalist meets beyond the core ones.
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
        self._inputs = inputs_of(self._target, runner.listed)
        self._smallest = min(runner.problem.cases, key=case_bytes).sizes
        self._recompiles = runner.builder.recompiles(runner.shipped[0].params)
        self._surveys: dict[tuple[str, ...], SizeSurvey] = {}
        self._cheap: dict[bool, list[ProbeSpec]] = {}
        self._telling: list[ProbeSpec] = []
        self._knows_inputs = False
        self._fatal: list[ProbeSpec] = []
        """Those that a finalist has failed, the latest first."""
        # A rewrite's author may know the task's seed. All finalists share this one, so none gets luckier probes.
        self._secret = random.SystemRandom().getrandbits(32)
        self.listed = [case.sizes for case in runner.problem.cases]
        self.run_time_sizes = run_time_sizes(self._target)
        self.in_domain = set[str]().union(*map(self._target.space.inputs_of, self._target.file.domain))

    def open(self) -> None:
        """Learn what the baseline needs of its sizes. Raises InputError if its data hides an input."""
        if self._recompiles and self._runner.listed.is_captured:
            return  # Such data is never refused, and only a finalist meets the probes that show what it hides.
        self._find_hidden_inputs(self._smallest if self._recompiles else self._survey(()).small)

    def _find_hidden_inputs(self, small: Configuration) -> None:
        self._telling += require_inputs_to_matter(self._runner, self._device, small)
        self._knows_inputs = True

    def cheap_for(self, built: Built) -> list[ProbeSpec]:
        """The probes that every candidate meets, with this one's launches worked out. It needs no device."""
        recompiles = self._recompiles_for(built)
        if recompiles not in self._cheap:
            if self._recompiles:
                in_background(self._build_for_survey)
            self._cheap[recompiles] = list(self._cheap_specs(recompiles))
        telling = [] if recompiles else [spec for spec in self._telling if self._is_small(spec)]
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
            self._survey(())
            self._survey(self._conditions(built.params))
        return recompiles

    def build_for(self, built: Built, listed: Sequence[Configuration] | None = None) -> None:
        """Compiles what `examine` will run, from any thread."""
        conditions, rng = self._conditions(built.params), random.Random(self._runner.seed)
        # Sizes that were not surveyed under these conditions would need the device, which may be timing.
        if self._recompiles_for(built) and tuple(each.text for each in conditions) in self._surveys:
            self._runner.made(list(self._within(conditions, self._specs(conditions, True, rng, listed))), built)

    def examine(self, built: Built, lower_precision: bool, listed: Sequence[Configuration] | None = None) -> Finding:
        """Every probe, and the precision. The device must be prepared for the task's own problem.

        Of the listed shapes, an entry of a table meets other data only on those that it serves.
        """
        if not self._knows_inputs:
            self._find_hidden_inputs(self._survey(()).small)
        conditions, finding = self._conditions(built.params), Finding()
        seed = self._secret if rewrite_of(built.params) else self._runner.seed
        specs = [*self._telling, *self._specs(conditions, self._recompiles_for(built), random.Random(seed), listed)]
        results = self._runner.run(self._device, self._within(conditions, specs), built, seed=seed)
        self._judge(results, finding, lower_precision)
        if finding.failed_on:
            self._telling.insert(0, finding.failed_on)
            self._fatal.insert(0, finding.failed_on)
            return finding
        self._check_precision(built, self._survey(conditions), finding)
        if finding.imprecise and not lower_precision:
            finding.failure = Measurement(status="wrong", detail=finding.imprecise)
        if not finding.failure:
            self._settle(conditions, built, seed, finding)
        if not finding.failure and rewrite_of(built.params):
            self._judge(self._huge(built, conditions, seed), finding, lower_precision=False)
        return finding

    def _huge(self, built: Built, conditions: list[Expression], seed: int) -> list[tuple[ProbeSpec, ProbeResult]]:
        """The result of one probe that needs 64-bit indices, if there is one on which the baseline works."""
        runner, sizes = self._runner, self._survey(conditions)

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
        sizes = self._survey(())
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
        return self._survey(()).around(shapes, trials)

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
        specs = (spec for shape in shapes for spec in data_specs(self._inputs, shape, alone=False))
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
            specs = self._within(kept, self._specs(kept, self._recompiles_for(built), random.Random(seed)))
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
            outside = (sizes for sizes in self._imagined() if runner.meets(kept, sizes) and condition in broken(sizes))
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
                inside = (sizes for sizes in self._imagined() if runner.meets(kept, sizes) and runner.allows(sizes))
                if sizes := next((each for each in inside if not runner.meets([cover], each)), None):
                    found.append(cover)
                    finding.excluded.append(sizes)
        return found

    def _imagined(self) -> Iterator[Configuration]:
        """Sizes at which the baseline may work, whether or not they could be run."""
        free = self._survey(())
        moving = {name for axis in free.axes for name in axis.names}
        stuck = tuple(Axis((name,), int(free.listed[name]), 1) for name in self.run_time_sizes if name not in moving)
        imagined = replace(free, axes=free.axes + stuck)
        yield from (spec.sizes for spec in imagined.specs(random.Random(0)))
        yield from imagined.extremes()

    def _specs(
        self,
        conditions: list[Expression],
        recompiles: bool,
        rng: random.Random,
        listed: Sequence[Configuration] | None = None,
    ) -> Iterator[ProbeSpec]:
        runner, free, own = self._runner, self._survey(()), self._survey(conditions)
        for sizes in (free, own) if own is not free else (free,):
            yield from (spec for spec in sizes.specs(rng) if spec.core or not recompiles)
        yield from fullest_grids(runner, own)
        for shape in (own.small, own.aligned):
            yield from data_specs(self._inputs, shape, alone=True)
            alone = shape == own.small and self._is_small(ProbeSpec(shape))  # Each probe reads the files again.
            yield from beyond_specs(self._inputs, shape, alone)
            yield from unusual_specs(self._target, runner.listed, shape)
            yield from filled_specs(self._target, runner.listed, shape)
            # Below about a thousand elements, the small problem is tiny, and fits one thread block of any size.
            every = shape == own.small or not recompiles
            scalars = list(scalar_specs(self._target, runner.listed, shape, rng, every))
            case = runner.case(ProbeSpec(shape))
            strides = list(stride_specs(self._target, case)) if case else []
            yield from (spec for spec in scalars if spec.core)
            more = [*strides, *_in_turns(spec for spec in scalars if not spec.core)]
            yield from more if not recompiles else more[:MORE_COMPILES] if shape == own.small else ()
        for shape in (*own.long(), *(() if recompiles else own.short())):
            yield from data_specs(self._inputs, shape, alone=False)
            yield from beyond_specs(self._inputs, shape, alone=False)
        yield from raised_specs(self._inputs, own)
        if not recompiles:
            yield from mixed_specs(self._target, runner.listed, own.small, own.mixes(rng, MIXES), rng)
        branches = _in_turns(branch_specs(self._target, runner.listed, own, self._branches))
        yield from branches[: MORE_COMPILES // 2 if recompiles else BRANCHES]
        # Code may serve a listed shape by a path of its own.
        slow = runner.baseline_seconds > QUICK_SECONDS or any(each.init.kind in HOST_INITS for each in self._inputs)
        for case in runner.problem.cases:
            if listed is not None and case.timed and case.sizes not in listed:
                continue
            data = list(data_specs(self._inputs, case.sizes, alone=False))
            yield from data[:2] if slow else data
            yield from (spec for spec in scalar_specs(self._target, case, case.sizes, rng) if spec.core)

    @cached_property
    def _branches(self) -> list[Threshold]:
        return list(dict.fromkeys(self._target.branches()))

    def _cheap_specs(self, recompiles: bool) -> Iterator[ProbeSpec]:
        """In a tile language, another size or scalar would cost each candidate another compile."""
        rng, specs = random.Random(self._runner.seed), list[ProbeSpec]()
        if recompiles:
            specs += data_specs(self._inputs, self._smallest, alone=False)
        else:
            sizes = self._survey(())
            specs += (spec for spec in sizes.specs(rng) if spec.family != "full size")
            specs += fullest_grids(self._runner, sizes)
            specs += data_specs(self._inputs, sizes.small, alone=False)
            specs += list(data_specs(self._inputs, sizes.aligned, alone=False))[1:2]
            specs += scalar_specs(self._target, self._runner.listed, sizes.small, rng)
        return (spec for spec in specs if spec.core and self._is_small(spec))

    def _build_for_survey(self) -> None:
        """Compiles the baseline at the sizes that a survey tries first, so that no finalist waits for that."""
        runner = self._runner
        survey(runner.listed.sizes, self._units(), runner.can_build, self._is_launchable, finest_first=True)

    def _is_launchable(self, sizes: Configuration) -> bool:
        return self._runner.made([ProbeSpec(sizes)], None)[0] is not None

    def _units(self) -> dict[str, int]:
        return {name: math.gcd(*(int(sizes[name]) for sizes in self.listed)) for name in self.run_time_sizes}

    def _survey(self, conditions: Sequence[Expression]) -> SizeSurvey:
        """Of the sizes on which the baseline works, and these conditions hold."""
        if (key := tuple(each.text for each in conditions)) in self._surveys:
            return self._surveys[key]
        runner, units = self._runner, self._units()

        def surveyed(consult: bool) -> SizeSurvey:
            return survey(
                runner.listed.sizes,
                units,
                lambda sizes: runner.meets(conditions, sizes) and runner.can_build(sizes),
                lambda sizes: runner.works(self._device, sizes, consult),
                finest_first=self._recompiles,
            )

        found = surveyed(consult=False)
        if runner.has_reference and not runner.works(self._device, found.small, consult=True):
            # The baseline runs there and is wrong, or the reference has the listed sizes written into it.
            checked = surveyed(consult=True)
            runner.trusts_reference = bool(checked.axes or conditions)
            found = checked if runner.trusts_reference else found
        return self._surveys.setdefault(key, found)

    def _conditions(self, params: Configuration) -> list[Expression]:
        return needs_of(self._runner.builder.target_of(params), params)

    def _within(self, conditions: Sequence[Expression], specs: Iterable[ProbeSpec]) -> Iterator[ProbeSpec]:
        return (spec for spec in specs if self._runner.meets(conditions, spec.sizes))

    def _is_small(self, spec: ProbeSpec) -> bool:
        return (case := self._runner.case(spec)) is not None and case_bytes(case) <= KEPT_BYTES

    def _recompiles_for(self, built: Built) -> bool:
        return self._recompiles or self._runner.builder.recompiles(built.params)


def _in_turns(specs: Iterable[ProbeSpec]) -> list[ProbeSpec]:
    """The first probe of each family, then the second of each, and so on."""
    families: dict[str, list[ProbeSpec]] = {}
    for spec in specs:
        families.setdefault(spec.family, []).append(spec)
    return [spec for turn in zip_longest(*families.values()) for spec in turn if spec]
