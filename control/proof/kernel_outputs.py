"""Whether the patched program's kernels give what the original's do."""

from collections.abc import Callable, Iterator, Sequence

from ...kernels.draft.captured import regions as cuda
from ...kernels.draft.triton import regions as triton
from ...kernels.dtypes import DTYPES
from ...kernels.target.space import Shape
from ...records.capture import Observation, SeenLaunch
from ...records.errors import InputError, KernelError
from ...records.proof import Finding
from ..project.project import Project
from ..project.replay import replay
from .buffers import agree, float_types, written_memory
from .launches import KernelLaunches, PatchedKernel, name_of

_MOST_WATCHED = 4
_KEEP = "keep your files as they are, and tune again with this program's sizes"
Twins = tuple[SeenLaunch, SeenLaunch]
"""One launch in the original program, and in the patched one."""


def tolerance_of(kernels: Sequence[PatchedKernel]) -> float:
    """What the champions' outputs may differ by, which later kernels inherit."""
    outputs = (each for kernel in kernels for each in kernel.target.cases[0].buffers if each.role in ("out", "inout"))
    own = [DTYPES[each.dtype].tolerance for each in outputs]
    return max([0.0, *own, *(kernel.target.file.check.rtol or 0.0 for kernel in kernels)])


def replayed(project: Project, kernel: PatchedKernel, captured: dict[int, SeenLaunch]) -> Iterator[Finding]:
    """The original code gets the inputs that the champion got in the patched program, and must give its outputs."""
    target, name, shapes, regions = kernel.target, f"`{kernel.name}`", kernel.target.space.shapes, []

    def doubt(why: str) -> Finding:
        detail = f"the outputs of {name} were not compared {why}"
        return Finding(claim="kernel_outputs", outcome="not_shown", detail=detail, task_id=kernel.task_id)

    is_summed = any(each.reduce for each in target.cases[0].buffers)
    if is_summed or any(each.then for each in (*kernel.expected, *target.launches(target.baseline))):
        yield doubt("with the original's, since one launch does not give them")
        return
    for shape, launch in captured.items():
        try:
            if launch.obstacle:
                raise InputError(launch.obstacle.problem)
            found = (
                triton.regions_of(target, launch)
                if launch.call
                else cuda.regions_of(target, launch, kernel.params_on(shape))
            )
        except InputError as error:
            yield doubt(f"at {shapes[shape].label}: {error.within(target.path)}")
            continue
        regions.append((Shape(found.sizes).label, found.replace(scalars=kernel.scalars(launch))))
    if not regions:
        return
    try:
        result = replay(project, target, [found for _, found in regions])
    except (InputError, KernelError) as error:
        yield doubt(
            f"with the original's: {error.within(target.path) if isinstance(error, InputError) else error.problem}"
        )
        return
    if result.status == "ok":
        detail = f"{name} gives the original code's outputs at {'; '.join(label for label, _ in regions)}"
        yield Finding(claim="kernel_outputs", outcome="shown", detail=detail, task_id=kernel.task_id)
    elif result.status == "wrong":
        detail = f"in the patched program, {name} does not give what the original code does: {result.detail}"
        yield Finding(claim="kernel_outputs", outcome="failed", detail=detail, fix=_KEEP, task_id=kernel.task_id)
    else:
        yield doubt(f"with the original's, which did not run: {result.detail}")


def late_twins(before: Observation, after: Observation, kernels: Sequence[KernelLaunches]) -> list[Twins]:
    """The last launch of each of the project's hottest kernels, where it is the same launch in both programs."""
    own = {each.symbol for each in before.profile.kernels if each.sources}
    twins: list[Twins] = []
    for kernel in (each for each in kernels if not each.kernel.is_rewrite):
        twins += _last_of(kernel.before, kernel.after, kernel.kernel.scalars)
    patched = {name_of(each) for kernel in kernels for each in kernel.before}
    hot = dict.fromkeys(name_of(each) for each in before.launches if each.symbol in own or each.call)
    for name in [each for each in hot if each not in patched][:_MOST_WATCHED]:
        old, new = ([each for each in run.launches if name_of(each) == name] for run in (before, after))
        twins += _last_of(old, new, lambda each: (each.grid, each.block))
    return twins


def _last_of(
    old: Sequence[SeenLaunch], new: Sequence[SeenLaunch], facts: Callable[[SeenLaunch], object]
) -> list[Twins]:
    if not old or not new:
        return []
    one, other = (max(launches, key=lambda each: each.position) for launches in (old, new))
    is_same = (one.count, one.position, facts(one)) == (other.count, other.position, facts(other))
    last = [sum(each.count for each in launches) - 1 for launches in (old, new)]
    if not is_same or last[0] != last[1] or one.obstacle or other.obstacle:
        return []
    return [(_at(one, last[0]), _at(other, last[0]))]


def _at(launch: SeenLaunch, position: int) -> SeenLaunch:
    """A capture takes the first Triton call that has the key, and goes by the position only where none has."""
    return launch.replace(position=position, key=f"{launch.key}-last" if launch.call else launch.key)


def later_outputs(
    original: Sequence[SeenLaunch],
    patched: Sequence[SeenLaunch],
    again: Callable[[], Sequence[SeenLaunch]],
    kernels: Sequence[PatchedKernel],
) -> Iterator[Finding]:
    """Of the captured twins. `again` captures the original once more, which only a difference makes necessary."""
    tolerance = tolerance_of(kernels)
    known = {each.dtype for kernel in kernels for each in kernel.target.cases[0].buffers}
    same: list[str] = []
    unsteady: list[str] = []
    for index, (one, other) in enumerate(zip(original, patched, strict=True)):
        is_same_launch = not one.obstacle and not other.obstacle and one.position == other.position
        stretches = list(written_memory(one, other)) if is_same_launch else []
        name = f"`{name_of(one).partition('(')[0]}`"
        differing = [old for old, new in stretches if not agree(old, new, float_types(one, old, known), tolerance)]
        if not differing:
            same += [name] if stretches else []
            continue
        second = again()[index]
        is_repeated = not second.obstacle and second.position == one.position
        repeated = [pair for pair in written_memory(one, second) if pair[0] in differing] if is_repeated else []
        # Exactly: an original that drifts by itself could carry the patched run past any tolerance.
        if any(agree(old, new, (), 0.0) for old, new in repeated):
            detail = f"late in the run, {name} writes other values with the patch, where two runs of the original agree"
            yield Finding(claim="later_outputs", outcome="failed", detail=detail, fix=_KEEP)
            return
        unsteady.append(name)
    if same:
        yield Finding(
            claim="later_outputs", outcome="shown", detail=f"late in the run, {', '.join(same)} wrote the same"
        )
    if unsteady:
        detail = f"what {', '.join(unsteady)} wrote late in the run differs between two runs of the original too"
        yield Finding(claim="later_outputs", outcome="not_shown", detail=detail)
    if not same and not unsteady:
        detail = "no launch late in the run could be compared between the two programs"
        yield Finding(claim="later_outputs", outcome="not_shown", detail=detail)
