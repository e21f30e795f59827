"""The parameters that a draft adds to the source's own: hints to the compiler, and a grid-stride loop's grid."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from ...records.base import Value
from ..cpp.arithmetic import value_of
from ..cpp.declarations import Declaration, declared_in
from ..cpp.names import IDENTIFIER
from ..cpp.syntax import LOOPS, ancestors, attribute, bare, child, operator, parts, text, walk
from ..languages.cuda import hints
from ..languages.cuda.hints import ANY_BLOCK_REGISTERS
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import FunctionScope

# Each is the most with which an SM holds a round number of threads. Tiles in registers need the larger ones.
_CAPS, _CAPS_WITH_ARRAYS = (0, 32, 40, 64, 128), (0, 64, 96, 128, 168, 255)
_UNROLLS = (0, 1, 2, 4, 8)
_MIN_BLOCKS = (0, 1, 2, 3, 4, 6, 8)
_SHORT_LOOP = 32  # The compiler unrolls a loop with a constant bound up to about this by itself.
_MAX_LOOPS = 4
_SCALING = (">>=", "<<=", "/=", "*=")
_ACCESSES = ("subscript_expression", "pointer_expression")
_HEAD = ("initializer", "condition")
BLOCKS_PER_SM = (0, 2, 4, 8, 16, 32)


@dataclass(frozen=True)
class Proposal:
    """A proposal is a parameter that the source does not have. Its baseline is 0, which changes nothing."""

    name: str
    values: tuple[int, ...]
    about: str
    binding: str = ""
    """As `[bind]` has it. Empty for one that only the launch uses."""


def proposed_hints(
    reach: Reach, scope: FunctionScope, baseline: Mapping[str, Value], is_block_known: bool
) -> Iterator[Proposal]:
    """Unless `is_block_known`, the kernel has to stay fit for a block of any size."""
    kernel = reach.kernel
    written = hints.definitions({kernel.path: reach.unit.tree.texts[kernel.path]}, kernel.names[0])
    own = next((each for each in written if each.span.line <= kernel.line <= _last_line(each)), None)
    bounds = parts(attribute(kernel.head, "__launch_bounds__"))
    if own is None or bool(bounds) != hints.has_bounds(own):  # A macro writes the kernel, or its bounds.
        return
    if not bounds and not hints.is_declared_with_bounds(reach.unit.tree.texts, kernel.names[0]):
        arrays = (each for each in declared_in(kernel.body) if each.extents and "__shared__" not in each.words)
        caps = _CAPS_WITH_ARRAYS if any(arrays) else _CAPS
        caps = caps if is_block_known else tuple(each for each in _CAPS if each <= ANY_BLOCK_REGISTERS)
        yield Proposal("MAX_REGISTERS", caps, "__maxnreg__, for this kernel alone", hints.MAX_REGISTERS)
    elif bounds and baseline.keys().isdisjoint(IDENTIFIER.findall(" ".join(map(text, bounds[1:])))):
        yield Proposal("MIN_BLOCKS", _MIN_BLOCKS, "the second of its __launch_bounds__", hints.MIN_BLOCKS)
    if loops := _hot_loops(reach, own, scope, baseline):
        lines = ", ".join(str(loop.start_point[0] + 1) for loop in loops.values())
        about = f"#pragma unroll, at {kernel.path.name}:{lines}"
        yield Proposal("UNROLL", _UNROLLS, about, " ".join((hints.UNROLL, *map(str, loops))))


def _last_line(kernel: Declaration) -> int:
    return kernel.span.line + kernel.span.text.count("\n")


def _hot_loops(reach: Reach, own: Declaration, scope: FunctionScope, baseline: Mapping[str, Value]) -> dict[int, Node]:
    """The innermost of the long loops, by their numbers in `own`, which is the kernel as it is written."""
    long = [each for each in hints.loops_of(reach.kernel) if _is_long(each, scope, baseline)]
    inner = [loop for loop in long if not any(loop in ancestors(other, *LOOPS) for other in long)]
    inner.sort(key=lambda loop: -len(list(ancestors(loop, *LOOPS))))
    on_line: dict[int, list[tuple[int, Node]]] = {}
    for number, loop in enumerate(hints.loops_of(own), start=1):
        on_line.setdefault(loop.start_point[0], []).append((number, loop))
    found: dict[int, Node] = {}
    for loop in inner:
        row = loop.start_point[0]
        expanded = [each for each in hints.loops_of(reach.kernel) if each.start_point[0] == row]
        if len(expanded) == len(on_line.get(row, ())):  # Otherwise a macro writes one of them.
            number, same = on_line[row][expanded.index(loop)]
            # A bare pragma unrolls the loop fully, as a rule to keep an array in registers.
            if (place := hints.unroll_place(own.source, same)) and not place.span.text.endswith("unroll"):
                found[number] = same
    return dict(sorted(list(found.items())[:_MAX_LOOPS]))


def _is_long(loop: Node, scope: FunctionScope, baseline: Mapping[str, Value]) -> bool:
    condition = child(loop, "condition")
    if loop.type != "for_statement" or condition is None or _scales(loop):
        return False
    bound = value_of(scope.expression(child(bare(condition), "right")), baseline)
    return not isinstance(bound, int) or not 0 < bound <= _SHORT_LOOP


def _scales(loop: Node) -> bool:
    """Whether its counter is halved or doubled, as in a tree of partial sums."""
    steps = child(loop, "update") or child(loop, "body")
    counters = set(IDENTIFIER.findall(text(child(loop, "condition"))))
    for step in (each for each in walk(steps, "assignment_expression") if text(child(each, "left")) in counters):
        value = child(step, "right")
        if operator(step) in _SCALING or (operator(step) == "=" and value and f"{operator(value)}=" in _SCALING):
            return True
    return False


def needs_powers_of_two(reach: Reach, name: str, is_in_block: bool) -> bool:
    """Whether the code halves that number until it is 1, or takes it less 1 for a mask."""
    sources = {name, "blockDim"} if is_in_block else {name}
    for function in reach.functions:
        names = set(sources)
        for variable in declared_in(function.body):
            if variable.name and not names.isdisjoint(IDENTIFIER.findall(text(variable.value))):
                is_an_index = re.search(r"\b(threadIdx|blockIdx)\b", text(variable.value))
                names |= set() if is_an_index else {variable.name}
        halved = (child(loop, part) for loop in walk(function.body, *LOOPS) if _scales(loop) for part in _HEAD)
        masks = (each for each in walk(function.body, "binary_expression") if operator(each) == "&")
        if any(not names.isdisjoint(IDENTIFIER.findall(text(each))) for each in (*halved, *masks)):
            return True
    return False


def strides_into_partial_results(reach: Reach) -> bool:
    """Whether it would stride by its grid, but for results that it stores at the block's number."""
    stores = (child(each, "left") for each in walk(reach.kernel.body, "assignment_expression"))
    own = [each for each in stores if each and text(each).replace(" ", "").endswith("[blockIdx.x]")]
    return bool(own) and strides_by_its_grid(reach, own)


def strides_by_its_grid(reach: Reach, but_for: Sequence[Node] = ()) -> bool:
    """Whether loops step by the grid's size, and the block's number only says where they begin."""
    body = reach.kernel.body
    if "this_grid" in reach.code or reach.code.count("blockIdx.x") != text(body).count("blockIdx.x"):
        return False
    declared = list(declared_in(body))
    strides = {"gridDim"} | {each.name for each in declared if "gridDim.x" in text(each.value)}
    counters = {counter for loop in walk(body, *LOOPS) for counter in _stepped(loop, strides)}
    starts = {"blockIdx"}
    for variable in declared:
        if not starts.isdisjoint(IDENTIFIER.findall(text(variable.value))) and variable.name not in counters:
            starts.add(variable.name)
    # Any other use, as in `sums[block] = total`, would give results that depend on the grid.
    uses = (each for each in walk(body, "identifier") if text(each) in starts)
    uses = (each for each in uses if not any(outer in but_for for outer in ancestors(each, *_ACCESSES)))
    is_plain = all(any(ancestors(each, "declaration")) and not any(ancestors(each, *_ACCESSES)) for each in uses)
    return bool(counters) and is_plain and "gridDim.x" in reach.code


def _stepped(loop: Node, strides: set[str]) -> Iterator[str]:
    """The variables to which it adds one of these strides."""
    for step in walk(child(loop, "update") or child(loop, "body"), "assignment_expression"):
        if operator(step) == "+=" and not strides.isdisjoint(IDENTIFIER.findall(text(child(step, "right")))):
            yield text(child(step, "left"))
