"""A Triton target, and the launches that Triton's launcher would make."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....records.build import Build, TileLaunch
from ....records.device import Buffer, Init, Launch, Passed, Scalar
from ...dtypes import DTYPES
from ...expr import Names
from ...target.model import in_sequence
from ...target.pointers import check_descriptor
from ...target.steps import Step
from ..tiles.model import TileTarget, Wiring, passed_by_name
from .descriptors import expanded

WARP = 32
_NULL = Scalar(name="null pointer", dtype="uint64", value=0)


@dataclass(frozen=True)
class TritonTarget(TileTarget):
    """A target whose source is Triton. Its file gives each grid, and the compile the rest of a launch."""

    language = "triton"
    takes_descriptors = True

    def _launch(self, step: Step, names: Names) -> Launch:
        for each in (each for each in step.arguments if each.descriptor):
            check_descriptor(each, names)
        return super()._launch(step, names)

    def launch_words(self, step: Step) -> tuple[str, ...]:
        return *super().launch_words(step)[:-1], "shared_bytes={from Triton}"

    def entries(self, build: Build, timed_only: bool = False) -> Iterator[TileLaunch]:
        for wiring in range(max(1, len(self.program.steps))):
            pairs = zip(self.by_shape(build.launches, wiring), self.cases, strict=True)
            yield from (each for each, case in pairs if case.timed or not timed_only)

    def as_built(self, launches: Sequence[Launch], build: Build, reference: bool = False) -> tuple[Launch, ...]:
        first = len(self.wirings) - 1 if reference else 0
        scopes = [self.space.scope({}, shape) for shape in self.space.shapes]
        sequences = (
            [
                _completed(step, self.wirings[at], self.by_shape(build.launches, at)[case], at, scopes[case])
                for at, step in enumerate(launch.steps, first)
            ]
            for case, launch in enumerate(launches)
        )
        return tuple(map(in_sequence, sequences))


def _completed(step: Launch, wiring: Wiring, built: TileLaunch, number: int, sizes: Names) -> Launch:
    """As `CudaLauncher` does it: constants are dropped, and the global and the profiler's scratch come last."""
    entries, own = dict(wiring.passed), {each.name: each for each in step.scalars}
    scalars, passed = [_NULL], list[Passed]()
    for parameter, dtype in built.parameters:
        name = entries[parameter].name
        if descriptor := built.descriptors.get(parameter):
            for each in expanded(entries[parameter], descriptor, sizes):
                scalars += [each] if isinstance(each, Scalar) else []
                passed.append(passed_by_name(each.name, DTYPES[each.dtype].size) if isinstance(each, Scalar) else each)
            continue
        if dtype:  # Triton chooses a number's width, by its annotation or else by its value.
            scalars.append(Scalar(name=f"{name} as {dtype}", dtype=dtype, value=own[name].value))
        passed.append(passed_by_name(scalars[-1].name, DTYPES[dtype].size) if dtype else passed_by_name(name))
    scratch: list[Buffer] = []
    if size := built.scratch_bytes * math.prod(step.grid):
        name = f"Triton's scratch ({size} bytes, launch {number + 1})"
        scratch = [Buffer(name=name, dtype="uint8", shape=(size,), role="scratch", init=Init(kind="poison"))]
    return Launch(
        grid=step.grid,
        block=(WARP * built.warps, 1, 1),
        shared_bytes=built.shared_bytes,
        scalars=tuple(scalars),
        arguments=(*passed, passed_by_name((scratch[0] if scratch else _NULL).name), passed_by_name(_NULL.name)),
        kernel=built.entry,
        scratch=(*step.scratch, *scratch),
        pointers=step.pointers,
    )
