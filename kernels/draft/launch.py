"""The launch size: translated from a `<<<...>>>`, or else read from how the kernel numbers its threads."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from tree_sitter import Node

from ...records.base import Value
from ..cpp.arithmetic import names_in, value_of
from ..cpp.declarations import declared_in
from ..cpp.names import AXES, IDENTIFIER
from ..cpp.syntax import LOOPS, attribute, operator, parts, text, walk
from ..languages.cuda.features import waits_for_its_grid
from ..languages.cuda.launch_sites import LaunchSite
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import FunctionScope, key_of
from ..languages.cuda.tunable_names import Knob, axis_of, counts_threads, is_fixed, is_schedule, words_of
from ..limits import MAX_THREADS
from .compiled import CompiledIn
from .coverage import Coverage
from .extents import Extents
from .proposals import strides_into_partial_results
from .scalars import Sizes

_DEFAULT_BLOCKS = ((256,), (32, 8), (32, 4, 2))
_DEFAULT_GRID = 512  # The middle of the values that are tried, where the source does not give one.
_BLOCK = "the block's size"
_FROM_BOUNDS = "a guess from the kernel's bounds checks"
_BLOCKS_PER_SM = 8  # For a kernel that strides by its grid, where any grid is right.


@dataclass(frozen=True)
class Size:
    """A grid's, a block's or the shared memory's size, as expressions of a target file."""

    axes: tuple[str | None, ...]
    """None for one that the user must give."""
    comment: str = ""


def block_knobs(
    site: LaunchSite, caller: FunctionScope, reach: Reach, compiled: CompiledIn, sizes: Sizes
) -> tuple[list[Knob], FunctionScope]:
    """A number becomes a parameter if the kernel asks for its block's size, and so can live with another."""
    nodes = caller.axes(site.sizes[1])
    while len(nodes) > 1 and text(nodes[-1]) == "1":
        nodes.pop()
    if nodes == [None] and all(site.values(site.sizes[1], axis) == [1] for axis in (1, 2)):
        nodes[0] = site.sizes[1]  # A dim3 that the callers pass.
    knobs, caller = _callers_choice(site, caller, nodes, compiled, sizes)
    passed = {key_of(value): each.name for value, each in zip(site.arguments, reach.kernel.parameters, strict=False)}
    # A block that the caller computes from a number of the problem is part of the problem.
    fixed = caller.knowing({name: name for name in compiled.left})
    own = FunctionScope(reach.unit, reach.kernel)
    shared = (each for each in declared_in(reach.kernel.body) if "__shared__" in each.words)
    sized_for = {value_of(own.expression(extent)) for each in shared for extent in each.extents} - {None, 32}
    for index, (axis, node) in enumerate(zip(AXES, nodes, strict=False)):
        expression, value = caller.expression(node), site.value(site.sizes[1], index)
        if node is None or (expression and names_in(expression)) or value_of(expression) == 1:
            continue
        is_named = bool(IDENTIFIER.fullmatch(key_of(node)))
        adapts = f"blockDim.{axis}" in reach.code or "this_thread_block" in reach.code
        if is_named and key_of(node) in passed:
            adapts = is_schedule(passed[key_of(node)])
        is_a_warp = value == 32 and axis == "x" and len(nodes) > 1 and re.search("shfl|warp", reach.code, re.IGNORECASE)
        adapts = adapts and not is_a_warp and not is_fixed(key_of(node)) and not names_in(fixed.expression(node) or "")
        meaning = _compiled_in(value, axis, len(nodes), compiled)
        if meaning is None and adapts and value not in sized_for and (is_named or value is not None):
            meaning = sizes.reserve(key_of(node) if is_named else _thread_name(axis, len(nodes)))
            baseline = _DEFAULT_BLOCKS[min(len(nodes), 3) - 1][AXES.index(axis)] if value is None else value
            knobs.append(Knob(meaning, baseline, "launch", _BLOCK, is_shipped=value is not None))
        if meaning is None and expression is None and len(site.values(site.sizes[1], index)) == 1:
            meaning = None if value is None else str(value)
        if meaning:
            caller = caller.knowing({key_of(node) if is_named else node.id: meaning})
    return knobs, caller


def grid_knob(site: LaunchSite, caller: FunctionScope, reach: Reach, sizes: Sizes) -> Knob | None:
    """A launcher that takes the number of blocks for a kernel that strides by its grid leaves that number free."""
    name = key_of(site.sizes[0])
    is_given = any(each.name == name and "dim3" not in text(each.base) for each in site.caller.parameters)
    is_passed = any(text(each) == name for node in site.arguments for each in walk(node, "identifier"))
    if not is_given or is_passed or name in caller.known or not strides_into_partial_results(reach):
        return None
    given = site.value(site.sizes[0])
    return Knob(sizes.reserve(name), given or _DEFAULT_GRID, "launch", "the number of blocks", is_shipped=bool(given))


def _callers_choice(
    site: LaunchSite, caller: FunctionScope, nodes: list[Node | None], compiled: CompiledIn, sizes: Sizes
) -> tuple[list[Knob], FunctionScope]:
    """A launcher that takes the block's size as an argument shows that it may vary."""
    for name in (each.name for each in site.caller.parameters if counts_threads(each.name)):
        axes = [caller.knowing({name: name}).expression(each) for each in nodes]
        if name in caller.known or not any(name in names_in(each or "") for each in axes):
            continue
        if axes == [name] and (same := [each for each in compiled.knobs if counts_threads(each)]):
            return [], caller.knowing({name: same[0]})
        product = " * ".join(f"({each})" for each in axes if each)
        fits = (value_of(f"{product} <= {MAX_THREADS}", {name: 256})) is not False
        given = site.value(next(each for each in walk(site.caller.declarator, "identifier") if text(each) == name))
        knob = Knob(sizes.reserve(name), given or (256 if fits else 16), "launch", _BLOCK, is_shipped=bool(given))
        return [knob], caller.knowing({name: knob.name})
    return [], caller


def _compiled_in(value: Value | None, axis: str, count: int, compiled: CompiledIn) -> str | None:
    """The parameter that the caller repeats as a number, as in `kernel<256><<<blocks, 256>>>`."""
    for name, knob in compiled.knobs.items():
        copies = (str(key).rpartition(":")[2] for key, meaning in compiled.in_kernel.items() if meaning == name)
        is_side = any(map(counts_threads, (name, *copies))) or words_of(name) in (
            ["tile"],
            ["tile", "size"],
            ["tile", "dim"],
        )
        if value == knob.baseline and (axis_of(name) == axis or is_side):
            return name
        if is_side and count == 1 and isinstance(knob.baseline, int) and value == knob.baseline**2:
            return f"{name} * {name}"
    return None


def launched_grid(
    site: LaunchSite, caller: FunctionScope, block: Size, knobs: Mapping[str, Knob], reach: Reach, extents: Extents
) -> Size:
    """It must follow the parameters that set how much a block covers, also where the caller repeats their values."""
    size = translated(site.sizes[0], caller)
    is_tuned = any(each in knobs for each in block.axes)
    if size.axes == ("1",) and is_tuned and "blockIdx" in reach.code and not _takes_any_grid("x", reach):
        return inferred_grid(reach, block, knobs, extents)
    pairs = zip(AXES, size.axes, strict=False)
    found = [_following(blocks, Coverage(axis, reach, extents, block.axes, knobs)) for axis, blocks in pairs]
    axes, notes = tuple(blocks for blocks, _ in found), [note for _, note in found if note]
    if None in axes:
        notes.insert(0, f"the source has {_shown(site.sizes[0], caller)}")
    return Size(axes, "; ".join(dict.fromkeys(notes)))


def _following(blocks: str | None, coverage: Coverage) -> tuple[str | None, str]:
    """One axis, which is the source's own or else is seen to cover as much for every value, and a comment."""
    any_grid = _takes_any_grid(coverage.axis, coverage.reach)
    if blocks and not any_grid and (repeated := coverage.unexplained(blocks)):
        return None, f"it may have to follow {', '.join(repeated)}"
    if blocks and (coverage.is_followed_by(blocks) or coverage.holds(blocks)):
        return blocks, ""
    if respelled := blocks and next(filter(coverage.holds, coverage.respelled(blocks)), None):
        return respelled, ""
    reads_grid = blocks and f"gridDim.{coverage.axis}" in coverage.reach.code
    if reads_grid and any_grid:
        return blocks, ""
    # Where a loop strides, the kernel cannot tell which grid is shipped, and a guess would be a false baseline.
    bounded = None if any_grid or reads_grid else coverage.from_bounds()
    if bounded and coverage.holds(bounded):
        is_comparable = blocks and names_in(blocks) and names_in(blocks) <= names_in(bounded)
        if not (blocks and is_comparable) or coverage.agree(blocks, bounded):
            return bounded, _FROM_BOUNDS
    if (scaled := blocks and coverage.scaled(blocks)) and coverage.holds(scaled):
        return scaled, f"the source has {blocks}, scaled to cover as much for every value"
    tuned = sorted({name for step in coverage.steps for name in names_in(step) & coverage.knobs.keys()})
    return None, f"it must follow {', '.join(tuned)}" if tuned else ""


def launched_shared(site: LaunchSite | None, caller: FunctionScope | None, reach: Reach) -> Size | None:
    if site and caller and len(site.sizes) > 2 and key_of(site.sizes[2]) != "0":
        return translated(site.sizes[2], caller)
    declared = (each for function in reach.functions for each in declared_in(function.body))
    used = (each for name, each in reach.unit.globals.items() if name in reach.names)
    dynamic = next((each for each in (*declared, *used) if {"extern", "__shared__"} <= each.words), None)
    if dynamic is None or site:
        return None
    return Size((None,), f"for extern __shared__ {text(dynamic.base)} {dynamic.name}[]")


def cluster_of(reach: Reach, scope: FunctionScope) -> tuple[str | None, ...]:
    """Empty for a kernel that states none."""
    return tuple(map(scope.expression, parts(attribute(reach.kernel.head, "__cluster_dims__"))))


def inferred_block(reach: Reach, compiled: CompiledIn, sizes: Sizes) -> tuple[list[Knob], Size]:
    count = max((index + 1 for index, axis in enumerate(AXES) if f"threadIdx.{axis}" in reach.code), default=1)
    axes: list[str | None] = []
    knobs: list[Knob] = []
    for axis, default in zip(AXES, _DEFAULT_BLOCKS[count - 1], strict=False):
        named = [name for name in compiled.knobs if axis_of(name) == axis or (count == 1 and counts_threads(name))]
        if not named and len(compiled.knobs) == 1:  # With more, a thread may cover several rows of the tile.
            named = [name for name in compiled.knobs if f"blockIdx.{axis}*{name}+threadIdx.{axis}" in reach.code]
        if not named and f"blockDim.{axis}" in reach.code:
            name = sizes.reserve(_thread_name(axis, count))
            knobs.append(Knob(name, default, "launch", _BLOCK, is_shipped=False))
            named = [name]
        axes.append(named[0] if len(named) == 1 else None)
    return knobs, Size(tuple(axes), "threads in a block" if None in axes else "" if knobs else "a guess")


def inferred_grid(reach: Reach, block: Size, knobs: Mapping[str, Knob], extents: Extents) -> Size:
    count = max((index + 1 for index, axis in enumerate(AXES) if f"blockIdx.{axis}" in reach.code), default=1)
    axes = tuple(_covering(Coverage(axis, reach, extents, block.axes, knobs)) for axis in AXES[:count])
    about = "a guess, since any grid is right" if _takes_any_grid("x", reach) else _FROM_BOUNDS
    return Size(axes, "blocks, such as ceil_div(n, 256)" if None in axes else about)


def _thread_name(axis: str, count: int) -> str:
    return "THREADS" if count == 1 else f"THREADS_{axis.upper()}"


def translated(node: Node, caller: FunctionScope) -> Size:
    axes = [caller.expression(each) for each in caller.axes(node)[:3]]
    while len(axes) > 1 and axes[-1] == "1":
        axes.pop()
    return Size(tuple(axes), f"the source has {_shown(node, caller)}" if None in axes else "")


def _shown(node: Node, caller: FunctionScope) -> str:
    axes = [each or node for each in caller.axes(node)]
    return ", ".join(text(caller.definition(each) or each) for each in axes)[:100]


def _takes_any_grid(axis: str, reach: Reach) -> bool:
    """Whether a loop steps by the grid's size, or steps an index that starts at the block's number."""
    body = reach.kernel.body
    starts = {each.name for each in declared_in(body) if f"blockIdx.{axis}" in text(each.value)}
    loops = [loop for function in reach.functions for loop in walk(function.body, *LOOPS)]
    steps = (each for loop in loops for each in walk(loop, "assignment_expression") if operator(each) == "+=")
    return bool(loops) and (f"gridDim.{axis}" in reach.code or any(text(parts(each)[0]) in starts for each in steps))


def _covering(coverage: Coverage) -> str | None:
    axis, code = coverage.axis, coverage.reach.code
    strides = f"gridDim.{axis}*blockDim.{axis}" in code or f"blockDim.{axis}*gridDim.{axis}" in code
    strides = strides and axis == "x" and "for(" in code
    if strides and waits_for_its_grid(coverage.reach.kernel):  # All of its blocks must be resident at once.
        return "sm_count"
    if (blocks := coverage.from_bounds()) and coverage.holds(blocks):
        return blocks
    return f"{_BLOCKS_PER_SM} * sm_count" if strides else None
