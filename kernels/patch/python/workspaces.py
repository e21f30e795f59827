"""Whether the buffers that a program allocates for partial results and scratch are what the champion needs."""

import ast
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from ....records.base import Configuration
from ...expr import Expression, ExpressionError, Names
from ...languages.tiles.evaluation import Evaluation
from ...languages.tiles.values import Object
from ...target.argument_schema import Argument
from ...target.space import Shape
from .edits import UnfinishedError
from .launch import Launch

_MAKERS = ("empty", "zeros", "ones", "full")
_OTHER_SIZES = (1, 3, 3 << 5, 3 << 10, (3 << 10) + 1, 3 << 15, (3 << 20) + 1)


def is_workspace(argument: Argument) -> bool:
    return argument.shape is not None and (argument.role == "scratch" or bool(argument.reduce))


def resized(launch: Launch, new: Configuration) -> dict[str, Sequence[Expression]]:
    """The buffers whose length the champion changes, each with the axes that it must then have.

    The target may give a fixed length that is enough for every grid, where the program allocates by the grid.
    """
    found: dict[str, Sequence[Expression]] = {}
    for name, argument in launch.kernel.wiring.passed:
        shape = argument.shape or ()
        if launch.moved(shape, new):
            found[name] = shape
        elif launch.moved(launch.grid, new) and _may_be_per_program(launch, argument):
            lengths = [(length(launch, name, each, {}), _product(shape, each)) for each in _scopes(launch, launch.old)]
            if not all(given is not None and given >= wanted for given, wanted in lengths):
                found[name] = launch.grid
    return found


def _may_be_per_program(launch: Launch, argument: Argument) -> bool:
    if not is_workspace(argument):
        return False
    data = (each.shape for _, each in launch.kernel.wiring.passed if each.shape and not is_workspace(each))
    own, scope = [each.text for each in argument.shape or ()], next(_scopes(launch, launch.old))
    is_like_the_data = not argument.reduce and own in ([axis.text for axis in shape] for shape in data)
    return not is_like_the_data and _product(argument.shape or (), scope) >= max(2, _product(launch.grid, scope))


def require_length(
    launch: Launch, name: str, axes: Sequence[Expression], new: Configuration, replaced: Mapping[ast.AST, Object]
) -> None:
    """Wherever the program's own formula gives the baseline enough, it must give the champion what that needs."""
    argument = dict(launch.kernel.wiring.passed)[name]
    may_be_longer = argument.role == "scratch" or _maker(launch, name).endswith("zeros")
    own = axes if axes is not launch.grid else argument.shape or ()
    pairs = zip(_scopes(launch, launch.old), _scopes(launch, new), strict=True)
    for number, (old_scope, new_scope) in enumerate(pairs):
        with suppress(ExpressionError):
            before, after = length(launch, name, old_scope, {}), length(launch, name, new_scope, replaced)
            needed, wanted = _product(axes, old_scope), _product(axes, new_scope)
            if before is not None and before < needed and number >= len(launch.target.space.timed_shapes):
                continue
            # How much each program writes is known only if the program allocates one item for each.
            is_known = own is axes or before == needed or (may_be_longer and before == needed + 1)
            if after is None or not is_known or after < wanted or (after > wanted and not may_be_longer):
                formula = ", ".join(each.text for each in axes)
                raise UnfinishedError(f"the size that your program gives `{name}` is not seen to be ({formula})")


def length(launch: Launch, name: str, scope: Names, replaced: Mapping[ast.AST, Object]) -> int | None:
    """Of the tensor that the launching function makes for this parameter. None if that cannot be read."""
    if (call := _allocation(launch, name)) is None:
        return None
    maker, evaluation = _maker(launch, name), Evaluation(launch.kernel.modules, replaced=replaced)
    sizes = [*call.args, *(each.value for each in call.keywords if each.arg == "size")]
    facts = launch.kernel.facts(launch.site, scope)

    def read() -> int | None:
        frame = evaluation.frame_at(launch.module, call, sizes, facts)
        if maker.endswith("_like"):
            axes = [frame.value(ast.Call(ast.Attribute(each, "numel"), [], [])) for each in sizes[:1]]
        else:
            axes = [frame.value(each) for each in (sizes[:1] if maker.endswith("full") else sizes)]
        axes = axes[0] if len(axes) == 1 and isinstance(axes[0], list | tuple) else axes
        return math.prod(axes) if axes and all(isinstance(each, int) for each in axes) else None

    found = evaluation.outcomes(read) if maker.removesuffix("_like").endswith(_MAKERS) else None
    return found[0] if found and len(set(found)) == 1 else None


def _allocation(launch: Launch, name: str) -> ast.Call | None:
    node = launch.given.get(name)
    made = launch.module.assignment(node) if node else None
    return value if isinstance(value := made.value if made else node, ast.Call) else None


def _maker(launch: Launch, name: str) -> str:
    return ast.unparse(call.func) if (call := _allocation(launch, name)) else ""


def _product(axes: Sequence[Expression], scope: Names) -> int:
    return math.prod(each.whole(scope) for each in axes)


def _scopes(launch: Launch, params: Configuration) -> Iterator[Names]:
    """The timed shapes first, and then those of the other sizes that are in the domain and reach this launch."""
    space = launch.target.space
    yield from (space.scope(params, shape) for shape in space.timed_shapes)
    timed = space.timed_shapes[0].sizes
    for shape in (Shape({**timed, name: size}) for name in timed for size in _OTHER_SIZES):
        old = space.scope(launch.old, shape)
        with suppress(ExpressionError):
            if all(each(old) for each in launch.target.file.domain) and launch.kernel.settings(launch.site, old):
                yield space.scope(params, shape)
