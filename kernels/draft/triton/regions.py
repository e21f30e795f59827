"""Where the buffers of a Triton target lie in the files of a captured launch."""

from collections.abc import Iterator

from ....records.capture import CapturedShape, Region, SeenLaunch, Tensor
from ....records.errors import InputError
from ...dtypes import DTYPES
from ...expr import Expression
from ...languages.tiles.model import TileTarget
from ...target.data import size_bytes
from ...target.model import Target
from .tensors import memory_of, span


def regions_of(target: Target, launch: SeenLaunch) -> CapturedShape:
    """Raises InputError unless the launch has the sizes of one of the target's shapes."""
    fitting = [index for index in range(len(target.cases)) if _fits(target, launch, index)]
    if not fitting:
        raise InputError(f"a launch of {launch.symbol} has none of the sizes in {target.path.name}", "capture it again")
    return regions_on(target, launch, max(fitting, key=lambda index: sum(_agreements(target, launch, index))))


def regions_on(target: Target, launch: SeenLaunch, shape: int) -> CapturedShape:
    """For a launch that is known to be of that shape."""
    case, regions = target.cases[shape], dict[str, Region]()
    addresses = dict(_addresses(target, launch, shape))
    for buffer in (each for each in case.buffers if each.name in addresses):
        address, inside = addresses[buffer.name]
        if memory := memory_of(launch, inside):
            if buffer.role == "out" and memory.untuned:  # The autotuner had left the results there.
                memory = memory.replace(before=memory.untuned, after=memory.after or memory.before, untuned=None)
            offset = address - memory.address
            regions[buffer.name] = Region(memory=memory, offset_bytes=offset, dtype=buffer.dtype, shape=buffer.shape)
    return CapturedShape(sizes=case.sizes, regions=regions)


def _addresses(target: Target, launch: SeenLaunch, shape: int) -> Iterator[tuple[str, tuple[int, int]]]:
    """Each buffer's address, and that of a tensor inside it."""
    assert launch.call and isinstance(target, TileTarget)
    scope = target.space.scope(target.baseline, target.space.shapes[shape])
    for parameter, argument in target.wirings[0].passed:
        if isinstance(tensor := launch.call.arguments.get(parameter), Tensor) and span(tensor):
            start = argument.start.whole(scope) * DTYPES[tensor.dtype].size
            yield argument.view or argument.name, (tensor.address - start, tensor.address)


def _fits(target: Target, launch: SeenLaunch, shape: int) -> bool:
    """Whether the launch's memory is exactly the shape's buffers. A seed or a float may differ from run to run."""
    if not launch.call:
        return False
    case, regions = target.cases[shape], regions_on(target, launch, shape).regions
    buffers = [each for each in case.buffers if each.role != "scratch"]
    is_whole = all(
        (region := regions.get(each.name))
        and not region.offset_bytes
        and 0 <= region.memory.size_bytes - size_bytes(each) < DTYPES[each.dtype].size
        for each in buffers
    )
    extents = target.space.inputs_of(*(size for each in target.file.args or () for size in each.shape or ()))
    return is_whole and all(
        launch.call.arguments.get(n, size) == size for n, size in case.sizes.items() if n in extents
    )


def _agreements(target: Target, launch: SeenLaunch, shape: int) -> Iterator[bool]:
    assert launch.call and isinstance(target, TileTarget)
    given, scope = launch.call.arguments, target.space.scope(target.baseline, target.space.shapes[shape])
    yield from (given.get(name) == size for name, size in target.cases[shape].sizes.items())
    for parameter, argument in target.wirings[0].passed:
        yield isinstance(argument.value, Expression) and argument.value(scope) == given.get(parameter)
