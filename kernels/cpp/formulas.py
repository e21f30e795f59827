"""An expression of the user's host code as arithmetic that can be evaluated, with its literals left open."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tree_sitter import Node

from ...records.base import Value
from ..dtypes import DTYPES
from .arithmetic import BINARY, Operator, conversion, operation
from .codebase import Codebase
from .dataflow import (
    GETTERS,
    MAX_DEPTH,
    assigned,
    callees,
    changes,
    is_pure,
    may_differ,
    only_argument,
    result_of,
    stretch,
    type_name,
)
from .declarations import Declaration
from .literals import literal_of
from .names import AXES
from .spans import Span
from .syntax import NUMBER_TYPE, ancestors, arguments_of, callee_name, child, last_name, parts, text, walk

_SIZES = {name: dtype.size for dtype in DTYPES.values() for name in dtype.c_types} | {"half": 2, "size_t": 8}
_LIBRARY: Mapping[str, Callable[..., float]] = {
    "min": min,
    "max": max,
    "ceil": lambda a: float(math.ceil(a)),
    "ceilf": lambda a: float(math.ceil(a)),
    "ceil_div": lambda a, b: -(-a // b),
}

Leaf = Span | str
"""The place of a literal, or the name of a value that only the running program or its build knows."""


@dataclass(frozen=True)
class Formula:
    """A value that follows from leaves."""

    evaluate: Callable[[Callable[[Leaf], Value]], Value]
    leaves: frozenset[Leaf] = frozenset()
    loose: int | None = None
    """The level of its operator, where a macro puts it in without brackets."""

    def value(self, leaf: Callable[[Leaf], Value]) -> Value | None:
        try:
            return self.evaluate(leaf)
        except (ArithmeticError, TypeError, ValueError):
            return None

    @property
    def symbols(self) -> set[str]:
        return {each for each in self.leaves if isinstance(each, str)}


def constant(value: Value) -> Formula:
    return Formula(lambda _: value)


def of_leaf(key: Leaf) -> Formula:
    return Formula(lambda leaf: leaf(key), frozenset([key]))


def _applied(function: Callable[..., Value], *operands: Formula) -> Formula:
    leaves = frozenset[Leaf]().union(*(each.leaves for each in operands))
    return Formula(lambda leaf: function(*[each.evaluate(leaf) for each in operands]), leaves)


def _in_range(value: float) -> float:
    if not 0 <= value < 2**31:
        raise OverflowError
    return value


def _converted(kind: str, formula: Formula) -> Formula:
    if re.search(r"\b(float|double)\b", kind):
        return _applied(float, formula)
    if re.search(r"\b(char|u?int8_t)\b", kind):
        return _applied(lambda value: int(value) % 256, formula)
    return _applied(int, formula) if NUMBER_TYPE.search(kind) else replace(formula, loose=None)


def _loose(span: Span, formula: Formula) -> Formula:
    node = span.expression
    if node is None or node.type not in ("binary_expression", "conditional_expression"):
        return formula
    return replace(formula, loose=found[0].level if (found := operation(node)) else 0)


def _outline(callee: Declaration) -> tuple[str | int, ...]:
    """Its words, whatever its parameters are called."""
    names = callee.parameter_names
    return tuple(names.index(word) if word in names else word for word in re.findall(r"\w+|\S", callee.span.text))


def _is_dim3(declaration: Declaration) -> bool:
    kind, value = declaration.type_text, declaration.value
    return "dim3" in kind or ("auto" in kind and value is not None and value.text.startswith("dim3"))


@dataclass(frozen=True)
class _Context:
    whole: Span
    arguments: Mapping[str, Formula] = field(default_factory=dict)
    depth: int = 0


class FormulaReader:
    """Reads expressions as they stand at one place in a function."""

    def __init__(self, code: Codebase, at: Span, defined: Mapping[str, Value | None], is_strict: bool = False) -> None:
        """`defined` holds the macros that the build gives. Each is a leaf by the name `-DNAME`.

        With `is_strict`, a step that an `int` or an `unsigned` could not hold has no value.
        """
        self._is_strict = is_strict
        self._code, self._at, self._defined = code, at, defined
        self._calls = 0
        self.opaque: set[Declaration] = set()
        """Variables that stand for themselves, whatever their value."""
        self.spellings: dict[str, str] = {}
        """How each unknown value is written at the place."""
        self.passed: dict[Span, Declaration] | None = None
        """Set it to have a parameter read as its only caller gives it. It gathers the parameter of each argument."""
        self._caller: FormulaReader | None = None

    def formula(self, span: Span) -> Formula:
        return self._read(span, _Context(span))

    def axis(self, span: Span, axis: int, depth: int = 0) -> Formula:
        """Of a dim3, or of a number that stands for one."""
        written, context = span.text, _Context(span, depth=depth)
        head = re.match(r"(dim3|make_uint3)?\s*(?=[({])", written)
        listed = head and replace(span, start=span.start + head.end()).items
        if listed and depth < MAX_DEPTH:
            if len(listed) == 1:
                return self.axis(listed[0], axis, depth + 1)
            return _applied(int, self._read(listed[axis], context)) if axis < len(listed) else constant(1)
        found = self._code.meanings_of(span) if depth < MAX_DEPTH else []
        if len(found) == 1 and found[0].kind == "macro" and found[0].value and written not in self._defined:
            return self.axis(found[0].value, axis, depth + 1)
        if found and _is_dim3(found[0]):
            is_followed = len(found) == 1 and found[0] not in self.opaque
            if not is_followed or (value := assigned(self._code, found[0], span, AXES[axis])) is None:
                return self.symbol(span, f"{written}.{AXES[axis]}")
            given, is_whole = value
            return constant(1) if given is None else self.axis(given, axis if is_whole else 0, depth + 1)
        if not self._is_number(span, found):
            return self.symbol(span, f"dim3({written}).{AXES[axis]}")
        return _applied(int, self._read(span, context)) if axis == 0 else constant(1)

    def is_dim3(self, span: Span) -> bool:
        """Surely a variable of that type."""
        found = self._code.meanings_of(span)
        return bool(found) and all(each.kind != "macro" and _is_dim3(each) for each in found)

    def is_number(self, span: Span) -> bool:
        """Surely no dim3."""
        found = self._code.meanings_of(span)
        is_dim3 = span.text.startswith(("dim3", "{")) or any(map(_is_dim3, found))
        return not is_dim3 and self._is_number(span, found)

    def _is_number(self, span: Span, found: Sequence[Declaration]) -> bool:
        """A member, or the result of a function that cannot be read, may be a dim3."""
        node = span.expression
        if found and "auto" in found[0].type_text:
            return (value := found[0].value) is not None and (value.holds(span) or self._is_number(value, ()))
        if node is None or node.type not in ("call_expression", "field_expression", "subscript_expression"):
            return node is not None
        if node.type == "field_expression" or callee_name(node) in GETTERS:
            return node.type == "call_expression" or not self._may_be_a_dim3(last_name(node), span)
        if meant := self._code.meanings(next(span.words, span)):
            return not any("dim3" in each.span.text for each in meant)
        return not any(each.endswith(f"|{text(node)}") for each in self.formula(span).symbols)

    def _may_be_a_dim3(self, member: str, at: Span) -> bool:
        """CUDA's own launch records have such members too."""
        uses = self._code.mentions(member, self._code.audience(at.path))
        return member.endswith("Dim") or any(re.search(r"\bdim3\b[^;()]*$", use.before) for use in uses)

    def _locals_here(self, name: str) -> list[Declaration]:
        named = outer.locals[name] if (outer := self._at.outermost) else []
        return [each for each in named if each.extent and each.extent.holds(self._at)]

    def _meanings(self, use: Span) -> tuple[list[Declaration], Span]:
        """With the place where it is read: a macro sees the variables of the function that uses it."""
        if use.macro and (outer := self._at.outermost) and (found := self._locals_here(use.text)):
            is_fixed = len(found) == 1 and not any(changes(self._code, use.text, outer.span))
            return found if is_fixed else [*found, outer], self._at
        return self._code.meanings(use), use

    def _read(self, span: Span, context: _Context) -> Formula:
        if literal_of(span.text) is not None:
            return of_leaf(span)  # Also `(128u)` and `1 << 7`, which an edit replaces whole.
        node = span.expression if context.depth < MAX_DEPTH else None
        return self._node(node, replace(context, whole=span, depth=context.depth + 1)) if node else of_leaf(f"{span}")

    def symbol(self, span: Span, written: str) -> Formula:
        """An unknown value. The same text gives the same leaf, unless a name in it may have changed on the way here."""
        at, known = self._at, list[str]()
        is_current = is_pure(self._code, span)
        for word in span.words:
            found, place = self._meanings(word)
            is_current &= place == word or len(found) == 1
            known += (f"{each.span.start}" for each in found if each.extent)
            if span.path == at.path and not at.holds(span) and (outer := at.outermost):
                since = stretch(span, at)
                is_current = is_current and not (outer.span.holds(span) and may_differ(self._code, word, since))
                # Another declaration of the name may hide this one there.
                is_current &= not any(since.holds(each.span) for each in self._locals_here(word.text))
            is_current &= all(not each.extent or each.extent.holds(at) for each in found)
        key = f"{','.join(known) if is_current else span}|{' '.join(written.split())}"
        if is_current:
            self.spellings[key] = " ".join(written.split())
        return of_leaf(key)

    def _node(self, node: Node, context: _Context) -> Formula:
        span = context.whole.part(node)
        found = self._understood(node, span, context)
        if found is None and any(word.text in context.arguments for word in span.words):
            self._calls += 1
            return of_leaf(f"call {self._calls}")
        return found or self.symbol(span, span.text)

    def _understood(self, node: Node, span: Span, context: _Context) -> Formula | None:
        if found := operation(node):
            return self._operated(found[0], [self._node(operand, context) for operand in found[1]])
        if cast := conversion(node):
            return _converted(cast[0], self._node(cast[1], context))
        match node.type:
            case "number_literal" | "true" | "false" if literal_of(text(node)) is not None:
                return of_leaf(span)
            case "parenthesized_expression":
                return replace(self._node(parts(node)[0], context), loose=None)
            case "sizeof_expression":
                size = _SIZES.get(type_name(self._code, context.whole.part(parts(node)[0])))
                return constant(size) if size else None
            case "field_expression" if last_name(node) in AXES:
                if any(map(_is_dim3, self._code.meanings_of(owner := context.whole.part(parts(node)[0])))):
                    return self.axis(owner, AXES.index(last_name(node)), context.depth)
            case "identifier" | "qualified_identifier":
                return self._named(replace(span, start=span.end - len(last_name(node))), context)
            case "call_expression":
                return self._called(node, context)
        return None

    def _operated(self, sign: Operator, operands: list[Formula]) -> Formula | None:
        """None where a macro's lack of brackets makes the compiler group the operands in another way."""
        found = _applied(sign.apply, *operands)
        if len(operands) != 2:
            return found
        left, right = (math.inf if each.loose is None else each.loose for each in operands)
        if left < sign.level or right < sign.level or (right == sign.level and sign is not BINARY["+"]):
            return None
        return _applied(_in_range, found) if self._is_strict else found

    def _named(self, use: Span, context: _Context) -> Formula | None:
        if (name := use.text) in context.arguments:
            return context.arguments[name]
        found, place = self._meanings(use)
        is_macro = all(each.kind == "macro" for each in found) and not use.local
        if name in self._defined and is_macro and (len(found) != 1 or found[0].is_default):
            return of_leaf(f"-D{name}")
        if len(found) != 1 or (meant := found[0]) in self.opaque:
            return None
        outside = _Context(context.whole, depth=context.depth)
        if meant.kind == "macro":
            return meant.value and _loose(meant.value, self._read(meant.value, outside))
        if meant.kind == "type":
            named = (each for each in walk(meant.node, "enumerator") if last_name(each) == name)
            value = child(next(named, None), "value")
            return value and self._read(meant.source.span(value).unbracketed, outside)
        if self.passed is not None and (argument := only_argument(self._code, meant)):
            return _converted(meant.type_text, self._in_caller(meant, argument))
        if not (given := assigned(self._code, meant, place)) or not given[0]:
            return None
        return _converted(meant.type_text, self._read(given[0].unbracketed, outside))

    def _in_caller(self, parameter: Declaration, argument: Span) -> Formula:
        assert self.passed is not None
        self.passed[argument] = parameter
        if self._caller is None:
            call = argument.source.span(next(ancestors(argument.node, "argument_list")))
            self._caller = FormulaReader(self._code, call, self._defined, self._is_strict)
        found = self._caller.formula(argument)
        # A name of the caller's may have another meaning here.
        own: dict[Leaf, Leaf] = {each: f"caller {each}" for each in found.symbols if not each.startswith("-D")}
        leaves = frozenset(own.get(each, each) for each in found.leaves)
        return Formula(lambda leaf: found.evaluate(lambda key: leaf(own.get(key, key))), leaves)

    def _called(self, node: Node, context: _Context) -> Formula | None:
        function, given = child(node, "function"), arguments_of(node)
        if function is None or function.type == "field_expression":
            return None
        name, operands = last_name(function), [self._node(each, context) for each in given]
        if not (meant := callees(self._code, name, context.whole.part(function))):
            return _applied(_LIBRARY[name], *operands) if name in _LIBRARY else None
        callee, result = meant[0], result_of(meant[0])
        # Projects define one helper in header after header. That is no doubt, if all of them say the same.
        if len(set(map(_outline, meant))) > 1 or not result or len(callee.parameter_names) != len(given):
            return None
        if callee.macro:
            operands = [_loose(context.whole.part(a), b) for a, b in zip(given, operands, strict=True)]
        else:
            operands = [_converted(text(a.base), b) for a, b in zip(callee.parameters, operands, strict=True)]
        arguments = dict(zip(callee.parameter_names, operands, strict=True))
        found = self._read(result, _Context(result, arguments, context.depth))
        return _loose(result, found) if callee.macro else _converted(text(child(callee.node, "type")), found)
