"""The Python that launches a kernel, read as a target's formulas."""

import ast
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property

from ...languages.tiles.modules import Module
from ...languages.tiles.syntax import arguments_of, bound_names, keyword_values, names_read, parameters_of
from .body import last_name

Leaf = Callable[[ast.expr], str | None]
"""The formula for something that the text does not work out, such as `x.shape[0]`."""
_FUNCTIONS = {"cdiv": "ceil_div", "ceil_div": "ceil_div", "min": "min", "max": "max"}
_FUNCTIONS |= {"next_power_of_2": "next_power_of_2", "next_power_of_two": "next_power_of_2"}
_ALLOCATIONS = ("empty", "zeros", "ones", "full", "rand", "randn", "new_empty", "new_zeros", "new_ones", "new_full")
_SAME_SHAPE = ("contiguous", "clone", "to", "float", "half", "detach")
_MOST_DEPTH = 12


class _UnreadableError(Exception):
    """An expression has no form in a target file."""


class Site:
    """A site is one launch in the user's Python. Where branches assign a variable, the last one is read."""

    def __init__(self, module: Module, call: ast.Call, grid: ast.expr | None, kernel: ast.FunctionDef) -> None:
        self.module, self.call, self._grid = module, call, grid
        self.given = arguments_of(call, kernel)
        self._scope = module.scope_of(call)

    @classmethod
    def at(cls, module: Module, line: int, kernel: ast.FunctionDef) -> "Site | None":
        """The launch that covers a line."""
        for call in (each for each in module.parents if isinstance(each, ast.Call)):
            if call.lineno <= line <= (call.end_lineno or 0):
                if isinstance(call.func, ast.Subscript):
                    return cls(module, call, call.func.slice, kernel)
                if last_name(call) == "run" and (grids := keyword_values(call, "grid")):
                    return cls(module, call, grids[0], kernel)
        return None

    @cached_property
    def _statements(self) -> list[ast.Assign | ast.AnnAssign | ast.FunctionDef]:
        """Those that give a name its value before the launch, the latest first, and then the module's."""
        module, scopes = self.module, (self._scope, self.module.tree)
        found = [each for each in module.parents if isinstance(each, ast.Assign | ast.AnnAssign | ast.FunctionDef)]
        own = [each for each in found if module.scope_of(each) is scopes[0] and each.lineno < self.call.lineno]
        hidden = module.locals_of(scopes[0])
        outer = [each for each in found if module.scope_of(each) is scopes[1] and not bound_names(each) & hidden]
        return [*sorted(own, key=lambda each: -each.lineno), *outer]

    @cached_property
    def _pairs(self) -> list[tuple[ast.expr, ast.expr]]:
        """Each target with its value. `a, b = x.shape` gives `a` the value `x.shape[0]`."""
        found: list[tuple[ast.expr, ast.expr]] = []
        for statement in self._statements:
            if isinstance(statement, ast.FunctionDef) or statement.value is None:
                continue
            value = statement.value
            for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                found += _unpacked(target, value) if isinstance(target, ast.Tuple) else [(target, value)]
        return found

    def values_of(self, name: str) -> list[ast.expr]:
        return [value for target, value in self._pairs if isinstance(target, ast.Name) and target.id == name]

    def assigned(self) -> list[tuple[str, str]]:
        """Each variable that has a name worth keeping, with the text of its value."""
        names = ((target.id, value) for target, value in self._pairs if isinstance(target, ast.Name))
        return [(name, spelled(value)) for name, value in names if name.strip("_")]

    def resolved(self, node: ast.expr) -> ast.expr:
        """Through plain variables."""
        for _ in range(_MOST_DEPTH):
            if isinstance(node, ast.Name) and (values := self.values_of(node.id)):
                node = values[0]
        return node

    def spellings(self, node: ast.expr) -> list[str]:
        """The expression, and for a variable whatever it is assigned."""
        nodes = (node, *self.values_of(spelled(node)))
        return [spelled(each) for each in nodes if names_read(each)]

    @cached_property
    def _asserted(self) -> list[list[str]]:
        """The expressions that the launching function asserts to be equal."""
        tests = (part for each in ast.walk(self._scope) if isinstance(each, ast.Assert) for part in ast.walk(each.test))
        equal = (e for e in tests if isinstance(e, ast.Compare) and all(isinstance(op, ast.Eq) for op in e.ops))
        return [[text for side in (each.left, *each.comparators) for text in self.spellings(side)] for each in equal]

    def axis_names(self, tensor: ast.expr, axis: int, rank: int, depth: int = 0) -> list[str]:
        """The expressions that the text shows to be the length of that axis."""
        texts = [f"{ast.unparse(tensor)}.shape[{each}]" for each in (axis, axis - rank)]
        found = [*(name for name, value in self.assigned() if value in texts), *texts]
        if len(axes := self.allocated(tensor)) == rank:
            found.insert(0, spelled(axes[axis]))
        for equal in self._asserted * 2:  # One assertion may lead to an earlier one.
            found += [] if set(equal).isdisjoint(found) else [each for each in equal if each not in found]
        if depth < _MOST_DEPTH and (origin := self.shaped_like(tensor)):
            found += self.axis_names(origin, axis, rank, depth + 1)
        return found

    def allocated(self, tensor: ast.expr) -> list[ast.expr]:
        """The sizes that the tensor was made with."""
        made = self.resolved(tensor)
        if not isinstance(made, ast.Call) or last_name(made) not in _ALLOCATIONS or not made.args:
            return []
        first = self.resolved(made.args[0])
        return first.elts if isinstance(first, ast.Tuple | ast.List) else made.args

    def shaped_like(self, tensor: ast.expr) -> ast.expr | None:
        match self.resolved(tensor):
            case ast.Call(args=[origin, *_]) as call if last_name(call).endswith("_like"):
                return origin
            case ast.Call(func=ast.Attribute(value=origin, attr=how)) if how in _SAME_SHAPE:
                return origin if ast.unparse(origin) != ast.unparse(tensor) else None
        return None

    def rank(self, tensor: ast.expr) -> int | None:
        """If the text shows it."""
        texts = [f"{ast.unparse(tensor)}.{each}" for each in ("shape", "size()")]
        for each in self._statements:
            match each:
                case ast.Assign(targets=[ast.Tuple(elts=names)], value=value) if ast.unparse(value) in texts:
                    return len(names)
        return len(self.allocated(tensor)) or None

    def is_shared(self, parameter: str, descriptors: Collection[str] = ()) -> bool:
        """Whether its value also decides the size of an allocation, or another argument of this or another launch."""
        node = self.given.get(parameter)
        if not isinstance(node, ast.Name):
            return False
        reached = {node.id}
        for target, value in reversed(self._pairs):
            if isinstance(target, ast.Name) and not isinstance(value, ast.Lambda) and reached & {*names_read(value)}:
                reached.add(target.id)
        calls = (each for each in ast.walk(self._scope) if isinstance(each, ast.Call))
        users = [argument for each in calls if last_name(each) in _ALLOCATIONS for argument in each.args]
        others = (name for name in self.given if name not in (parameter, *descriptors))
        users += (self.given[name] for name in others if not name.startswith("num_wa"))
        return any(reached & {*names_read(each)} for each in users)

    def formula(self, node: ast.expr, known: Mapping[str, str], leaf: Leaf, meta: str = "") -> str | None:
        """`known` holds the formulas of some of the kernel's parameters, which `meta` names in a grid function."""
        given = [(name, each) for name, each in reversed(self.given.items()) if name in known and names_read(each)]
        passed = {text: known[name] for name, each in given for text in self.spellings(each)}
        passed |= {spelled(each): known[name] for name, each in given}
        passed |= {f"{meta}[{name!r}]": text for name, text in known.items()}

        def translated(node: ast.expr, seen: frozenset[str]) -> ast.expr:
            if (text := spelled(node)) in passed:
                return _parsed(passed[text])
            try:
                return worked_out(node, seen)
            except _UnreadableError:
                if (text := leaf(node)) is None:
                    raise
                return _parsed(text)

        def worked_out(node: ast.expr, seen: frozenset[str]) -> ast.expr:
            def inner(part: ast.expr) -> ast.expr:
                return translated(part, seen)

            match node:
                case ast.Constant(value=int()):
                    return node
                case ast.Name(id=name) if name not in seen and len(values := self.values_of(name)) == 1:
                    return translated(values[0], seen | {name})
                case ast.BinOp(left=left, op=ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv() | ast.Pow() as op):
                    return ast.BinOp(inner(left), op, inner(node.right))
                case ast.IfExp(test=test, body=body, orelse=orelse):
                    return ast.IfExp(inner(test), inner(body), inner(orelse))
                case ast.Compare(left=left, ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE() | ast.Eq()] as ops):
                    return ast.Compare(inner(left), ops, [inner(node.comparators[0])])
                case ast.Call(args=[ast.BinOp(left=size, op=ast.Div(), right=by)]) if last_name(node) == "ceil":
                    return ast.Call(ast.Name("ceil_div"), [inner(size), inner(by)], [])
                case ast.Call(func=ast.Name(id="int"), args=[whole]):
                    return inner(whole)
                case ast.Call(args=given, keywords=[]) if last_name(node) in _FUNCTIONS:
                    return ast.Call(ast.Name(_FUNCTIONS[last_name(node)]), list(map(inner, given)), [])
            raise _UnreadableError

        try:
            return ast.unparse(translated(node, frozenset()))
        except _UnreadableError:
            return None

    def grid(self, known: Mapping[str, str], leaf: Leaf) -> list[str | None]:
        """A formula for each axis that can be read. It is empty if the axes cannot be told apart."""
        node: ast.AST | None = self._grid and self.resolved(self._grid)
        if isinstance(node, ast.Name):
            node = next((e for e in self._statements if isinstance(e, ast.FunctionDef) and e.name == node.id), None)
        meta = ""
        if isinstance(node, ast.Lambda | ast.FunctionDef):
            meta = next(iter(parameters_of(node)), "")
            node = node.body if isinstance(node, ast.Lambda) else getattr(node.body[-1], "value", None)
        axes = node.elts[:3] if isinstance(node, ast.Tuple | ast.List) else []
        return [self.formula(each, known, leaf, meta) for each in axes]


def spelled(node: ast.expr) -> str:
    """With one spelling for the length of an axis."""
    match node:
        case ast.Call(func=ast.Name(id="int"), args=[ast.Name() | ast.Subscript() as whole]):
            return spelled(whole)
        case ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[axis]):
            return f"{ast.unparse(tensor)}.shape[{ast.unparse(axis)}]"
        case ast.Subscript(value=ast.Call(func=ast.Attribute(value=tensor, attr="size"), args=[]), slice=axis):
            return f"{ast.unparse(tensor)}.shape[{ast.unparse(axis)}]"
        case ast.Call(func=ast.Name(id="len"), args=[ast.Name(id=tensor)]):
            return f"{tensor}.shape[0]"
    return ast.unparse(node)


def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _unpacked(target: ast.Tuple, value: ast.expr) -> Iterator[tuple[ast.expr, ast.expr]]:
    parts = value.elts if isinstance(value, ast.Tuple) else [ast.Starred(value)]
    stars = [at for at, each in enumerate(parts) if isinstance(each, ast.Starred)]
    items = list(parts)
    if len(stars) == 1 and isinstance(spread := parts[stars[0]], ast.Starred):
        count = len(target.elts) - len(parts) + 1
        items[stars[0] : stars[0] + 1] = (_item(spread.value, at) for at in range(count))
    if len(stars) < 2 and not any(isinstance(each, ast.Starred) for each in target.elts):
        yield from zip(target.elts, items, strict=False)


def _item(whole: ast.expr, index: int) -> ast.expr:
    """Item 1 of `x.shape[-2:]` is `x.shape[-1]`."""
    match whole:
        case ast.Subscript(value=inner, slice=ast.Slice(lower=lower, step=None)):
            start = ast.unparse(lower) if lower else "0"
            if start.lstrip("-").isdigit():
                return ast.Subscript(inner, ast.Constant(int(start) + index))
    return ast.Subscript(whole, ast.Constant(index))
