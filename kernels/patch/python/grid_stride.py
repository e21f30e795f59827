"""On which axes a Triton kernel does the same work whatever its grid."""

import ast
from collections.abc import Iterator

from ...languages.tiles.modules import Module

_PLACE, _COUNT = "program_id", "num_programs"


def reads_its_grid(module: Module, kernel: ast.FunctionDef) -> bool:
    """Itself, or in a function of its file that it calls."""
    return any(_asked(node, _COUNT) is not None for function in _reached(module, kernel) for node in ast.walk(function))


def strided_axes(module: Module, kernel: ast.FunctionDef) -> set[int]:
    """Those on which a program's place only starts a loop that steps by the number of programs."""
    loops = [(axis, parts) for node in ast.walk(kernel) for axis, parts in _loop(module, node)]
    inside = {node for _, parts in loops for part in parts for node in ast.walk(part)}
    counters = {each.id for _, parts in loops for each in parts if isinstance(each, ast.Name) and _is_stored(each)}

    def is_only_for_loops(node: ast.expr) -> bool:
        if node in inside:
            return True
        statement = next(each for each in module.around(node) if isinstance(each, ast.stmt))
        name = statement.targets[0] if isinstance(statement, ast.Assign) else None
        if not isinstance(name, ast.Name) or name.id in counters or module.assignment(name) is not statement:
            return False
        return all(is_only_for_loops(each) for each in module.uses(name) if each is not name)

    calls = (node for function in _reached(module, kernel) for node in ast.walk(function) if isinstance(node, ast.Call))
    asking = ((each, _asked(each, name)) for each in calls for name in (_PLACE, _COUNT))
    others = {axis for each, axis in asking if axis is not None and not is_only_for_loops(each)}
    return set() if -1 in others else {axis for axis, _ in loops} - others


def _reached(module: Module, kernel: ast.FunctionDef) -> list[ast.FunctionDef]:
    found = [kernel]
    for function in found:  # It grows by what each one names.
        named = (module.functions.get(each.id) for each in ast.walk(function) if isinstance(each, ast.Name))
        found += dict.fromkeys(each for each in named if each and each not in found)
    return found


def _asked(node: ast.AST, function: str) -> int | None:
    """The axis, if this is a call of that function. It is -1 where it is computed."""
    if not isinstance(node, ast.Call) or ast.unparse(node.func).rpartition(".")[2] != function:
        return None
    axis = next(iter([*node.args, *(each.value for each in node.keywords if each.arg == "axis")]), None)
    return axis.value if isinstance(axis, ast.Constant) and isinstance(axis.value, int) else -1


def _is_stored(name: ast.Name) -> bool:
    return isinstance(name.ctx, ast.Store)


def _loop(module: Module, node: ast.AST) -> Iterator[tuple[int, list[ast.expr]]]:
    """If it is a grid-stride loop: its axis, and the expressions that start it and step it."""
    match node:
        case ast.For(iter=ast.Call(func=function, args=[start, _, step, *_])) if ast.unparse(function).endswith(
            "range"
        ):
            parts = [start, step]
        case ast.While(test=ast.Compare(left=ast.Name() as counter, ops=[ast.Lt()]), body=body):
            match [module.parents[each] for each in module.uses(counter) if _is_stored(each)]:
                case [ast.Assign(value=start, targets=[stored]), ast.AugAssign(op=ast.Add(), value=step) as last] if (
                    last is body[-1]
                ):
                    parts = [start, step, stored]
                case _:
                    return
        case _:
            return
    first, further = _factors(module, start), _factors(module, step)
    for axis in range(3):
        place, count = f"{_PLACE} {axis}", f"{_COUNT} {axis}"
        if first.count(place) == 1 and sorted(count if each == place else each for each in first) == sorted(further):
            yield axis, parts


def _factors(module: Module, node: ast.expr) -> list[str]:
    """Of a product, through the variables that hold its parts."""
    match node:
        case ast.BinOp(op=ast.Mult(), left=left, right=right):
            return [*_factors(module, left), *_factors(module, right)]
        case ast.Call(func=ast.Attribute(value=value, attr="to")):
            return _factors(module, value)
        case ast.Name() if (made := module.assignment(node)) and made.value and node not in ast.walk(made):
            return _factors(module, made.value)
    asked = (f"{name} {axis}" for name in (_PLACE, _COUNT) if (axis := _asked(node, name)) is not None)
    return [next(asked, ast.unparse(node))]
