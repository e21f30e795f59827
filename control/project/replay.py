"""Whether a target's baseline does what the program's own launch did, on the memory that was copied from it."""

from collections.abc import Sequence
from concurrent.futures import wait
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ...kernels.builder import Builder
from ...kernels.dtypes import DTYPES
from ...kernels.expr import ExpressionError
from ...kernels.limits import runs_on
from ...kernels.load.target import read_target
from ...kernels.target.captured import region_bytes
from ...kernels.target.data import size_bytes
from ...kernels.target.model import Target
from ...kernels.target.resizing import case_on
from ...kernels.target.space import Shape
from ...records.build import Build
from ...records.capture import CapturedShape, Region
from ...records.device import (
    HOST_INITS,
    Buffer,
    Candidate,
    Case,
    DeviceInfo,
    Init,
    Measurement,
    Problem,
    Replay,
    Scalar,
)
from ...records.errors import KernelError
from ...records.plan import Budget, TaskRequest
from ...system.scratch import Scratch
from ...system.threads import in_background
from ..task.budget import budget_for

if TYPE_CHECKING:
    from .project import Project


class Replayer:
    """A replayer holds one compiler and one GPU worker, for any number of targets. Close it after the last.

    Calls run one at a time. It runs the user's kernels, so the caller must have the approval.
    """

    def __init__(self, project: "Project") -> None:
        self._project = project
        self._compiler = project.backend.compiler()
        self._device = project.backend.device()
        self._info: DeviceInfo | None = None

    def card(self) -> DeviceInfo:
        """Raises InfrastructureError without a GPU."""
        self._info = self._info or self._device.probe()
        return self._info

    def copy_gb_s(self) -> float | None:
        return self._device.ceilings().copy_gb_s

    def baseline_of(self, target: Target) -> Build:
        """The compiler's own result, for the card's architecture unless the target names one that runs on it."""
        self._compiler.probe(target.compiler, target.python)
        scratch = Scratch()
        try:
            job = target.job(target.baseline, target.snapshot(scratch.path), _arch_of(target, self.card()))
            return self._compiler.compile(job, self._budget_of(target).compile_seconds)
        finally:
            scratch.remove()

    def replay(self, target: Target, shapes: Sequence[CapturedShape], find_outputs: bool = False) -> Replay:
        """The result is `ok` only if every shape is faithful. The shapes need not be the target's own.

        With `find_outputs`, it also names the buffers that the target calls inputs and the kernel writes, even where
        the captured launch wrote what they already held. Give those to `with_outputs`.
        Raises InputError if the target does not fit its kernel, and InfrastructureError without a GPU.
        """
        info = self.card()
        warming = in_background(self._device.warm_up)
        if target.space.sm_count != info.limits.sm_count and target.uses_sm_count():
            target = read_target(target.path, info.limits.sm_count, dict(target.tables))
        budget = self._budget_of(target)
        try:
            sized = [_on_shape(target, shape) for shape in shapes]
            cases = [_with_regions(each.cases[0], shape) for each, shape in zip(sized, shapes, strict=True)]
        except ExpressionError as error:
            return Replay(measurement=Measurement(status="wrong", detail=error.args[0]))
        # A size may be compiled in, so each shape has its own build. Equal ones come from the cache.
        builds = [in_background(self._built, each, info, budget) for each in sized]
        wait(builds)
        warming.result()
        written: list[str] = []
        for (case, after), build in zip(cases, builds, strict=True):
            if isinstance(candidate := build.result(), Measurement):
                return Replay(measurement=candidate)
            problem = Problem(
                file=target.path,
                cases=(case,),
                reference=None,
                scripts={},
                rtol=target.file.check.rtol,
                atol=target.file.check.atol,
                l2="warm",
                launch_seconds=budget.launch_seconds,
                may_alter="anything" if find_outputs else "nothing",
            )
            found = self._device.replay(problem, candidate, after)
            if found.measurement.status != "ok":
                return found
            written += found.written
        inputs = (buffer.name for buffer in target.cases[0].buffers if buffer.role == "in")
        return Replay(measurement=Measurement(status="ok"), written=tuple(name for name in inputs if name in written))

    def close(self) -> None:
        self._device.close()
        self._compiler.close()

    def _budget_of(self, target: Target) -> Budget:
        return budget_for(TaskRequest(target=str(target.path)), target.file.budget, self._project.settings.budget)

    def _built(self, target: Target, info: DeviceInfo, budget: Budget) -> Candidate | Measurement:
        """Of the configurations that the user ships, the first that the card can run."""
        limits = info.limits.replace(arch=_arch_of(target, info))
        builder = Builder(target, limits, self._compiler, budget.compile_seconds)
        failures: list[str] = []
        try:
            for params in (target.baseline, *target.also_shipped):
                outcome, candidate = builder.build(params, is_baseline=params is target.baseline)
                if candidate:
                    return candidate
                failures.append(f"{outcome.status.replace('_', ' ')}: {outcome.detail}")
        finally:
            builder.remove_sources()
        return Measurement(status="launch_failed", detail=f"the baseline cannot be built ({failures[0]})")


def error_of_replay(failed: Replay) -> KernelError:
    found = failed.measurement
    fix = "check that the program was built from these sources, as they are now"
    why = ""
    if failed.depends_on == "timing":
        why, fix = ". Its outputs vary between launches", "look for a race, such as two threads that store to one place"
    elif failed.depends_on == "other memory" or found.cause == "stray_access":
        why = ". Its outputs change with the memory around its buffers" if failed.depends_on else ""
        fix = "the kernel goes outside the buffers that it is given, so check its masks, strides and indices"
    return KernelError(f"replaying it does not give the program's own output: {found.detail}{why}", fix)


def replay(project: "Project", target: Target, shapes: Sequence[CapturedShape]) -> Measurement:
    """For one target. A `Replayer` serves many."""
    with closing(Replayer(project)) as replayer:
        return replayer.replay(target, shapes).measurement


def _arch_of(target: Target, info: DeviceInfo) -> str:
    return arch if runs_on(arch := target.arch_on(info.limits.arch), info.limits.arch) else info.limits.arch


def _on_shape(target: Target, shape: CapturedShape) -> Target:
    """The program has launched it there, whatever the restrictions say. Raises ExpressionError."""
    listed = target.space.shapes[0].sizes
    for name in listed.keys() - shape.sizes.keys():
        raise ExpressionError(f"the program's launch has no size `{name}`", "")
    own = Shape({name: shape.sizes[name] for name in listed}, timed=True, scalars=shape.scalars)
    return replace(target, space=replace(target.space, shapes=[own], restrictions=[]), cases=(case_on(target, own),))


def _with_regions(case: Case, shape: CapturedShape) -> tuple[Case, tuple[Buffer, ...]]:
    """The case that starts as the program's launch did, and its outputs as that launch left them."""
    after: list[Buffer] = []

    def started(each: Buffer | Scalar, is_symbol: bool) -> Buffer | Scalar:
        if isinstance(each, Scalar):
            return each
        region = shape.regions.get(each.name)
        if region is None or region.memory.before is None:
            if each.role != "scratch":
                raise ExpressionError(f"`{each.name}` was not copied from the program, on {case.label}", "")
            return each.replace(init=Init(kind="poison")) if each.init.kind in HOST_INITS else each
        fits = region_bytes(region) == size_bytes(each)
        if not fits and each.role != "scratch" and not each.reduce:
            sizes = f"{size_bytes(each)} bytes in the target, and {region_bytes(region)} in the program"
            raise ExpressionError(f"`{each.name}` has {sizes}, on {case.label}", "")
        # The program may have changed what the target calls an input, and then the baseline must change it alike.
        role = "inout" if each.role == "in" and region.memory.after and not is_symbol else each.role
        if role in ("out", "inout"):
            elements = region_bytes(region) // DTYPES[each.dtype].size
            ended = _init(region, region.memory.after or region.memory.before)
            after.append(each.replace(init=ended, shape=each.shape if fits else (elements,)))
        start = _init(region, region.memory.before) if fits else Init(kind="constant")
        return each.replace(role=role, init=start)

    arguments = tuple(started(each, is_symbol=False) for each in case.arguments)
    symbols = tuple(started(each, is_symbol=True) for each in case.symbols)
    return case.replace(arguments=arguments, symbols=symbols), tuple(after)


def _init(region: Region, file: Path) -> Init:
    return Init(kind="region", path=file, offset_bytes=region.offset_bytes)
