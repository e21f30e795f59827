"""What a Triton kernel's text says: which pointers it loads and stores, and which constants size its tiles."""

import ast
from collections.abc import Collection, Iterator
from functools import cached_property

from ...languages.tiles.modules import Module, Modules
from ...languages.tiles.syntax import arguments_of, bound_names, names_read, parameters_of

_SAME_POINTER = ("make_block_ptr", "advance", "make_tensor_descriptor", "multiple_of", "max_contiguous", "cast")
_LOOPS = ("range", "static_range")
_MOST_DEPTH = 6


def last_name(call: ast.Call) -> str:
    """`load` for `tl.load(...)`."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)


class Body:
    """This is the body of a `@triton.jit` function, with those of the functions that it calls."""

    def __init__(self, modules: Modules, module: Module, function: ast.FunctionDef, depth: int = 0) -> None:
        self._modules, self.module, self.function, self._depth = modules, module, function, depth
        self._nodes = [node for statement in function.body for node in ast.walk(statement)]
        self._calls = [node for node in self._nodes if isinstance(node, ast.Call)]

    @cached_property
    def _callees(self) -> dict[ast.Call, "Body"]:
        found: dict[ast.Call, Body] = {}
        for call in self._calls if self._depth < _MOST_DEPTH else ():
            module, name = self._modules.resolve(self.module, call.func) or (self.module, "")
            if name in module.functions:
                found[call] = Body(self._modules, module, module.functions[name], self._depth + 1)
        return found

    @cached_property
    def _assignments(self) -> list[tuple[set[str], ast.expr]]:
        found: list[tuple[set[str], ast.expr]] = []
        for node in self._nodes:
            if isinstance(node, ast.Assign):
                found.append((set[str]().union(*map(bound_names, node.targets)), node.value))
            elif isinstance(node, ast.AnnAssign | ast.AugAssign) and node.value:
                found.append((bound_names(node.target), node.value))
        return found

    def calls(self, *names: str) -> bool:
        own = any(last_name(call) in names for call in self._calls)
        return own or any(each.calls(*names) for each in self._callees.values())

    def accesses(self, tensors: Collection[str] | None = None) -> tuple[set[str], set[str]]:
        """The parameters that it loads through, and those that it stores through.

        Unless `tensors` names the pointers, the first term of a sum is taken to be its pointer.
        """
        held = {name: {name} for name in (parameters_of(self.function) if tensors is None else tensors)}

        def bases(node: ast.expr) -> set[str]:
            match node:
                case ast.Name(id=name):
                    return held.get(name, set())
                case ast.BinOp(left=left, op=ast.Add() | ast.Sub(), right=right):
                    return bases(left) if tensors is None else bases(left) | bases(right)
                case ast.Subscript(value=inner) | ast.Call(func=ast.Attribute(value=inner, attr="to")):
                    return bases(inner)
                case ast.IfExp(body=first, orelse=second):
                    return bases(first) | bases(second)
                case ast.Call() if last_name(node) in _SAME_POINTER:
                    return set[str]().union(*map(bases, _pointer_of(node)))
                case ast.Call(args=parts) | ast.Tuple(elts=parts) if tensors is not None and not _is_access(node):
                    return set[str]().union(*map(bases, parts))
            return set()

        advances = {node.value for node in self._nodes if isinstance(node, ast.AugAssign) and tensors is None}
        for _ in range(3):  # A loop may assign a pointer below its use.
            for names, value in self._assignments:
                if value not in advances:
                    held |= {name: held.get(name, set()) | bases(value) for name in names}
        loaded, stored = set[str](), set[str]()
        for call in self._calls:
            if callee := self._callees.get(call):
                given = {name: bases(node) for name, node in arguments_of(call, callee.function).items()}
                inner = callee.accesses(None if tensors is None else [name for name in given if given[name]])
                for own, names in zip((loaded, stored), inner, strict=True):
                    own.update(*(given.get(name, ()) for name in names))
            elif _is_access(call):
                owner = bases(call.func.value) if isinstance(call.func, ast.Attribute) else set[str]()
                pointers = owner or set[str]().union(*map(bases, _pointer_of(call)))
                loaded |= pointers if last_name(call) != "store" else set()
                stored |= pointers if last_name(call) != "load" else set()
        return loaded, stored

    @cached_property
    def tiles(self) -> set[str]:
        """The parameters that are the length of a range of indices, or of a block pointer's block."""
        nodes: list[ast.expr] = []
        for call in self._calls:
            if last_name(call) == "arange":
                nodes += call.args[1:]
            elif last_name(call) in ("make_block_ptr", "make_tensor_descriptor"):
                place = 4 if last_name(call) == "make_block_ptr" else 3
                nodes += (*call.args[place : place + 1], *(k.value for k in call.keywords if k.arg == "block_shape"))
        return {name for node in nodes for name in names_read(node)} | set(self._passed_as("tiles"))

    @cached_property
    def steps(self) -> set[str]:
        """The parameters by which a loop advances: `range(0, n, STEP)` or `range(tl.cdiv(n, STEP))`."""
        found = set(self._passed_as("steps"))
        for call in (each for each in self._calls if last_name(each) in _LOOPS):
            found.update(each.id for each in call.args[2:3] if isinstance(each, ast.Name))
            read = {name for each in call.args[:2] for name in names_read(each)}
            for bound in (*call.args[:2], *(value for names, value in self._assignments if names & read)):
                found |= divisors(bound)
        return found

    @cached_property
    def orders(self) -> set[str]:
        """The parameters that only group the tiles, to change the order in which they run."""
        calls = (each for each in self._calls if last_name(each) in ("min", "minimum", "swizzle2d"))
        names = {each.id for call in calls for each in call.args[-1:] if isinstance(each, ast.Name)}
        return {name for name in names if "GROUP" in name.upper()} - self.tiles | set(self._passed_as("orders"))

    def _passed_as(self, kind: str) -> Iterator[str]:
        for call, callee in self._callees.items():
            for name, node in arguments_of(call, callee.function).items():
                if isinstance(node, ast.Name) and name in getattr(callee, kind):
                    yield node.id

    @property
    def has_loop(self) -> bool:
        return self.calls(*_LOOPS) or any(isinstance(node, ast.While) for node in self._nodes)


def divisors(node: ast.AST) -> set[str]:
    """The names by which something is divided in it."""
    found: list[ast.expr] = []
    for each in ast.walk(node):
        if isinstance(each, ast.BinOp) and isinstance(each.op, ast.FloorDiv):
            found.append(each.right)
        elif isinstance(each, ast.Call) and last_name(each) in ("cdiv", "ceil_div"):
            found += each.args[1:]
    return {name for each in found for name in names_read(each)}


def _is_access(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and (last_name(node) in ("load", "store") or "atomic_" in last_name(node))


def _pointer_of(call: ast.Call) -> list[ast.expr]:
    return call.args[:1] or [each.value for each in call.keywords if each.arg in ("pointer", "base")]
