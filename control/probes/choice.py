"""Which probes a task has: the sizes on which its baseline works, and the scalars and data that go with them."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest

from ...kernels.expr import Expression
from ...kernels.target.model import Threshold
from ...kernels.target.resizing import run_time_sizes
from ...records.base import Configuration
from ...records.device import HOST_INITS
from ...records.protocols import Device
from .branches import branch_specs
from .residency import fullest_grids
from .runner import KEPT_BYTES, ProbeRunner, case_bytes
from .sizes import Axis, SizeSurvey, survey
from .spec import ProbeSpec
from .strides import stride_specs
from .unusual import beyond_specs, filled_specs, raised_specs, unusual_specs
from .values import data_specs, inputs_of, mixed_specs, scalar_specs

QUICK_SECONDS = 0.02  # A baseline under this meets every kind of data at full size too.
MIXES = 24
BRANCHES = 64
MORE_COMPILES = 16  # In a tile language: the probes of strides and scalars that a finalist meets beyond the core ones.


class ProbeChoice:
    """The choice surveys the baseline's sizes once for each set of conditions, and lists probes on them."""

    def __init__(self, runner: ProbeRunner, device: Device) -> None:
        self._runner, self._device, self._target = runner, device, runner.target
        self.inputs = inputs_of(self._target, runner.listed)
        self.smallest = min(runner.problem.cases, key=case_bytes).sizes
        self.recompiles = runner.builder.recompiles(runner.shipped[0].params)
        self._surveys: dict[tuple[str, ...], SizeSurvey] = {}
        self.listed = [case.sizes for case in runner.problem.cases]
        self.run_time_sizes = run_time_sizes(self._target)

    def has_surveyed(self, conditions: Sequence[Expression]) -> bool:
        return tuple(each.text for each in conditions) in self._surveys

    def survey(self, conditions: Sequence[Expression]) -> SizeSurvey:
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
                finest_first=self.recompiles,
            )

        found = surveyed(consult=False)
        if runner.has_reference and not runner.works(self._device, found.small, consult=True):
            # The baseline runs there and is wrong, or the reference has the listed sizes written into it.
            checked = surveyed(consult=True)
            runner.trusts_reference = bool(checked.axes or conditions)
            found = checked if runner.trusts_reference else found
        return self._surveys.setdefault(key, found)

    def specs(
        self,
        conditions: list[Expression],
        recompiles: bool,
        rng: random.Random,
        listed: Sequence[Configuration] | None = None,
    ) -> Iterator[ProbeSpec]:
        runner, free, own = self._runner, self.survey(()), self.survey(conditions)
        for sizes in (free, own) if own is not free else (free,):
            yield from (spec for spec in sizes.specs(rng) if spec.core or not recompiles)
        yield from fullest_grids(runner, own)
        for shape in (own.small, own.aligned):
            yield from data_specs(self.inputs, shape, alone=True)
            alone = shape == own.small and self.is_small(ProbeSpec(shape))  # Each probe reads the files again.
            yield from beyond_specs(self.inputs, shape, alone)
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
            yield from data_specs(self.inputs, shape, alone=False)
            yield from beyond_specs(self.inputs, shape, alone=False)
        yield from raised_specs(self.inputs, own)
        if not recompiles:
            yield from mixed_specs(self._target, runner.listed, own.small, own.mixes(rng, MIXES), rng)
        branches = _in_turns(branch_specs(self._target, runner.listed, own, self._branches))
        yield from branches[: MORE_COMPILES // 2 if recompiles else BRANCHES]
        # Code may serve a listed shape by a path of its own.
        slow = runner.baseline_seconds > QUICK_SECONDS or any(each.init.kind in HOST_INITS for each in self.inputs)
        for case in runner.problem.cases:
            if listed is not None and case.timed and case.sizes not in listed:
                continue
            data = list(data_specs(self.inputs, case.sizes, alone=False))
            yield from data[:2] if slow else data
            yield from (spec for spec in scalar_specs(self._target, case, case.sizes, rng) if spec.core)

    def cheap_specs(self, recompiles: bool) -> Iterator[ProbeSpec]:
        """In a tile language, another size or scalar would cost each candidate another compile."""
        rng, specs = random.Random(self._runner.seed), list[ProbeSpec]()
        if recompiles:
            specs += data_specs(self.inputs, self.smallest, alone=False)
        else:
            sizes = self.survey(())
            specs += (spec for spec in sizes.specs(rng) if spec.family != "full size")
            specs += fullest_grids(self._runner, sizes)
            specs += data_specs(self.inputs, sizes.small, alone=False)
            specs += list(data_specs(self.inputs, sizes.aligned, alone=False))[1:2]
            specs += scalar_specs(self._target, self._runner.listed, sizes.small, rng)
        return (spec for spec in specs if spec.core and self.is_small(spec))

    def imagined(self) -> Iterator[Configuration]:
        """Sizes at which the baseline may work, whether or not they could be run."""
        free = self.survey(())
        moving = {name for axis in free.axes for name in axis.names}
        stuck = tuple(Axis((name,), int(free.listed[name]), 1) for name in self.run_time_sizes if name not in moving)
        imagined = replace(free, axes=free.axes + stuck)
        yield from (spec.sizes for spec in imagined.specs(random.Random(0)))
        yield from imagined.extremes()

    def build_for_survey(self) -> None:
        """Compiles the baseline at the sizes that a survey tries first, so that no finalist waits for that."""
        runner = self._runner
        survey(runner.listed.sizes, self._units(), runner.can_build, self._is_launchable, finest_first=True)

    def is_small(self, spec: ProbeSpec) -> bool:
        return (case := self._runner.case(spec)) is not None and case_bytes(case) <= KEPT_BYTES

    @cached_property
    def _branches(self) -> list[Threshold]:
        return list(dict.fromkeys(self._target.branches()))

    def _is_launchable(self, sizes: Configuration) -> bool:
        return self._runner.made([ProbeSpec(sizes)], None)[0] is not None

    def _units(self) -> dict[str, int]:
        return {name: math.gcd(*(int(sizes[name]) for sizes in self.listed)) for name in self.run_time_sizes}


def _in_turns(specs: Iterable[ProbeSpec]) -> list[ProbeSpec]:
    """The first probe of each family, then the second of each, and so on."""
    families: dict[str, list[ProbeSpec]] = {}
    for spec in specs:
        families.setdefault(spec.family, []).append(spec)
    return [spec for turn in zip_longest(*families.values()) for spec in turn if spec]
