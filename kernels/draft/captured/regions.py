"""Where a target's buffers lie in a launch that was captured from the program, also with other parameters' values."""

from collections.abc import Iterator, Mapping

from ....records.base import Configuration
from ....records.capture import CapturedShape, Memory, Region, SeenLaunch
from ....records.device import Buffer
from ....records.errors import InputError
from ...cpp.names import plain_name
from ...cpp.types import CType
from ...dtypes import DTYPES
from ...expr import Expression
from ...target.argument_schema import Argument
from ...target.captured import region_bytes
from ...target.model import Target, scalar
from ...target.space import Scope
from ...target.steps import leaves, members
from .slots import Slot, address_at, memory_at

_CAPTURE_AGAIN = "write the target again with `mctl init -- COMMAND`"


def regions_of(target: Target, launch: SeenLaunch, params: Configuration | None = None) -> CapturedShape:
    """For the listed shape that the launch has. `params` are the program's, by default the baseline.

    Raises InputError if the launch is of none of the target's shapes.
    """
    step, params = target.program.steps[0], target.baseline | (params or {})
    places = {each.name: (index, each.offset) for index, one in enumerate(step.passed) for each in one.members}
    arguments = [each for _, each in members("", step.arguments)]
    declared = {each.name: each for _, each in leaves("", target.file.args or ())}
    lengths = target.space.inputs_of(*(size for each in declared.values() for size in each.shape or ()))
    found: list[tuple[int, CapturedShape]] = []
    sizes = [each.size_bytes for each in step.passed]
    is_alike = len(sizes) == len(launch.parameters) and all(map(int.__le__, sizes, map(len, launch.parameters)))
    for shape, case in zip(target.space.shapes, target.cases, strict=True) if is_alike else ():
        scope = target.space.scope(params, shape)
        numbers = [each for each in arguments if isinstance(each.value, Expression)]
        wrong = [each for each in numbers if not _is_passed(each, scope, launch, places)]
        # A float or a counter may differ from one launch of a size to the next, and a size of a buffer may not.
        if any(each.values[0].text in lengths for each in wrong):
            continue
        starts = dict(_starts(arguments, declared, scope, launch, places))
        regions = {
            each.name: _region(each, declared[each.name], scope, launch, starts.get(each.name))
            for each in case.arguments
            if isinstance(each, Buffer)
        }
        for symbol in (each for each in case.symbols if isinstance(each, Buffer)):
            memory = variable_named(launch, symbol.name)
            regions[symbol.name] = memory and Region(
                memory=memory, offset_bytes=0, dtype=symbol.dtype, shape=symbol.shape
            )
        if None not in regions.values():
            table = step.table
            launched = (
                (table.grid, launch.grid),
                (table.block, launch.block),
                ([table.shared_bytes], [launch.shared_bytes]),
            )
            pairs = (pair for stated, seen in launched for pair in zip(stated, seen, strict=False))
            misses = len(wrong) + sum(own.whole(scope) != seen for own, seen in pairs)
            whole = {name: region for name, region in regions.items() if region}
            found.append((misses, CapturedShape(sizes=shape.sizes, regions=whole)))
    if not found:
        raise InputError.at(target.path, "shapes", "the program's launch has none of these shapes", _CAPTURE_AGAIN)
    return min(found, key=lambda pair: (pair[0], _spare_bytes(pair[1])))[1]


def variable_named(launch: SeenLaunch, name: str) -> Memory | None:
    return next((memory for symbol, memory in launch.variables.items() if plain_name(symbol) == name), None)


def _is_passed(argument: Argument, scope: Scope, launch: SeenLaunch, places: Mapping[str, tuple[int, int]]) -> bool:
    slot = Slot(argument.name, *places[argument.name], "number", CType(argument.dtype, argument.dtype))
    return slot.value(launch) == scalar(argument, scope).value


def _starts(
    arguments: list[Argument],
    declared: Mapping[str, Argument],
    scope: Scope,
    launch: SeenLaunch,
    places: Mapping[str, tuple[int, int]],
) -> Iterator[tuple[str, int]]:
    """The address of each buffer. One that is passed itself comes after its views."""
    for argument in sorted(arguments, key=lambda each: each.shape is not None):
        address = address_at(launch, *places[argument.name])
        if argument.shape is not None:
            yield argument.name, address
        elif argument.view:
            yield argument.view, address - argument.start.whole(scope) * DTYPES[argument.dtype].size
        elif table := argument.tensor_map:
            yield table.buffer, address - table.start.whole(scope) * DTYPES[declared[table.buffer].dtype].size


def _region(buffer: Buffer, argument: Argument, scope: Scope, launch: SeenLaunch, address: int | None) -> Region | None:
    memory = memory_at(launch, address or 0)
    if memory is None or address is None:
        return None
    shape = tuple(each.whole(scope) for each in argument.shape or ())
    region = Region(memory=memory, offset_bytes=address - memory.address, dtype=buffer.dtype, shape=shape)
    return region if region.offset_bytes + region_bytes(region) <= memory.size_bytes else None


def _spare_bytes(shape: CapturedShape) -> int:
    return sum(each.memory.size_bytes - region_bytes(each) for each in shape.regions.values())
