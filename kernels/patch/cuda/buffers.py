"""What host code must know about a champion's buffers: sizes that follow the launch, and alignment."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from tree_sitter import Node

from ...cpp.codebase import Codebase
from ...cpp.dataflow import is_tested
from ...cpp.declarations import Declaration, function_declarator, variables
from ...cpp.formulas import Formula
from ...cpp.spans import Span
from ...cpp.syntax import ancestors, arguments_of, child, last_name, operator, parts, walk
from ...dtypes import DTYPES
from ...expr import Expression
from ...target.argument_schema import Argument
from ...target.model import Target
from .champion import Champion
from .constants import DeviceCode
from .cpp_expressions import StaysError
from .launch_match import Changes, Match, constants_of
from .partial_sums import require_only_summed

_WIDE_ACCESS = re.compile(
    r"reinterpret_cast|\(\s*(const\s+)?[\w:]+(<[^()]*>)?\s*(const\s*)?[*&]\s*\)\s*[\w(&]|async|wmma|\basm\b"
)
_MAX_CALLERS = 4
NULL = ("nullptr", "NULL", "0")


@dataclass(frozen=True)
class Length:
    """A place where host code works out the length of a buffer that depends on the launch."""

    span: Span
    formula: Formula
    written: str
    """The champion's, as a target file would say it."""

    def follows(self, match: Match, champion: Champion, changes: Changes) -> bool:
        wanted = match.expression(self.written, champion.target)
        return match.gives(self.formula, wanted, constants_of(champion.target, champion.params), changes)


def lengths(match: Match, champion: Champion, launches: Sequence[Span]) -> Iterator[Length]:
    """All of them must come to the champion's. Raises StaysError where the buffer is sized somewhere else."""
    base, values = match.shipped.target, constants_of(champion.target, champion.params)
    for argument in (each for each in base.file.args or () if each.name in match.passed and each.shape):
        if not (written := _length(base, argument, match)):
            continue
        is_grid = not base.space.tuned_in(argument.shape or ())
        own = champion.target.program.steps[-1].table.grid if is_grid and champion.is_rewrite else None
        after = _product(own) if own else written
        old, new = match.expression(written), match.expression(after, champion.target)
        found = [(match.wanted(old, match.values, at, {}), match.wanted(new, values, at, {})) for at in match.probes]
        pairs = [(a, b) for a, b in found if isinstance(a, int) and isinstance(b, int)]
        grows = not pairs or any(b > a for a, b in pairs)
        if grows or not match.is_exact or (argument.role != "scratch" and any(a != b for a, b in pairs)):
            yield from _places(match, argument, (written, after), launches, grows)
        if argument.reduce and (buffer := _variable(match, argument)):
            require_only_summed(match.shipped.code, buffer, match.site.span)


def _variable(match: Match, argument: Argument) -> Declaration | None:
    """The launching function's own variable that is passed for this argument."""
    named = next((each for word in match.passed[argument.name].words for each in word.local), None)
    return named if named and named.kind == "variable" else None


def _product(sizes: Sequence[Expression]) -> str:
    return " * ".join(f"({each.text})" for each in sizes)


def _length(target: Target, argument: Argument, match: Match) -> str | None:
    """The target may give a fixed length that is enough for every grid, where the program allocates by the grid."""
    if argument.role != "scratch" and not argument.reduce:
        return None
    own, grid = _product(argument.shape or ()), _product(match.call.grid)
    if target.space.tuned_in(argument.shape or ()):
        return own
    data = (_product(each.shape or ()) for each in target.file.args or () if each.role != "scratch" and not each.reduce)
    scope = target.space.scope(match.values, target.space.shapes[0])
    is_per_block = Expression(own).number(scope) >= max(2, Expression(grid).number(scope))
    return grid if is_per_block and (argument.reduce or own not in data) else None


def _places(
    match: Match, argument: Argument, written: tuple[str, str], launches: Sequence[Span], grows: bool
) -> Iterator[Length]:
    site, source = match.site, match.site.span.source
    buffer, outer = _variable(match, argument), site.span.outermost
    problem = f"the length of `{argument.name}` changes with the launch, from `{written[0]}` with the baseline's values"
    if buffer is None or outer is None or not match.is_exact:
        raise StaysError(f"{problem}, and it is allocated outside this function")

    def counted(node: Node) -> Iterator[Length]:
        if node.parent and operator(node.parent) in ("/", "/=") and child(node.parent, "right") == node:
            return  # A mean of the partial results changes with their number.
        if node.type in ("identifier", "binary_expression", "call_expression"):
            formula = match.reader.formula(source.span(node))
            for size in (1, DTYPES[argument.dtype].size):
                if formula.leaves and match.gives(formula, match.expression(f"{written[0]} * {size}"), match.values):
                    yield Length(source.span(node), formula, f"{written[1]} * {size}")
                    return
        if node.type != "kernel_call_syntax":
            yield from (each for inner in parts(node) for each in counted(inner))

    def names(node: Node) -> set[Declaration]:
        found = (each for word in source.span(node).words for each in word.local)
        return {each for each in found if not _is_number(each)}

    block = next(ancestors(buffer.span.node, "compound_statement"))
    statements = [(each, names(each)) for each in parts(block)]
    related, is_allocated = {buffer}, False
    for node, used in statements:
        text, span = source.span(node).text, source.span(node)
        is_ours = any(span.holds(each) for each in launches)
        is_declared = span.holds(buffer.span) and not re.search(r"[(\[{]", buffer.span.text)
        is_freed = re.search(r"\b(cudaFree\w*|free|delete)\b", text) and node.type == "expression_statement"
        if buffer in used and not is_ours and not is_declared and not is_freed:
            if not any(counted(node)) or (grows and "<<<" in text):
                raise StaysError(f"{problem}, and line {span.line} uses it with a length that would not follow")
            sums = (each for each in walk(node, "assignment_expression") if operator(each) == "+=")
            totals = {name for each in sums for name in names(parts(each)[0])}
            related |= {each for each in used - totals if each.kind == "variable"}
            is_allocated |= span.end <= site.span.start
    if not is_allocated:
        raise StaysError(f"{problem}, and its allocation was not found")
    for node, used in statements:
        if used & related:
            yield from counted(node)


def _is_number(declaration: Declaration) -> bool:
    kind = declaration.type_text
    return not re.search(r"[*\[<]|auto", kind + declaration.span.text.partition("=")[0].partition("(")[0])


@dataclass(frozen=True)
class Pointer:
    """A pointer that a launch passes, by itself or in a struct, and that was checked in one state only."""

    name: str
    span: Span
    """The launch's argument."""
    field: str
    """Such as `.bias`, or empty."""
    is_null: bool


def null_tests(match: Match, is_rewrite: bool) -> Iterator[Pointer]:
    """Those that the old code may test for null. A rewrite may also have dropped one that the target leaves null."""
    code, kernel = match.shipped.code, match.site.kernel
    listed = {each.name: each for step in match.shipped.target.program.steps for each in step.arguments}

    def in_struct(span: Span, argument: Argument, base: Node | None, path: str) -> Iterator[Pointer]:
        types = (each for each in code.declared(last_name(base), code.audience(kernel.path)) if each.kind == "type")
        body = next((body for each in types for body in walk(each.node, "field_declaration_list")), None)
        fields = (each for node in parts(body) if node.type == "field_declaration" for each in variables(node))
        members = [each for each in fields if "static" not in each.words and not function_declarator(each.node)]
        given = argument.fields or ()
        named = {each.name: each for each in given}
        for position, member in enumerate(members):
            own = named.get(member.name) or (given[position] if len(given) == len(members) else None)
            if own and own.fields:
                yield from in_struct(span, own, member.base, f"{path}.{member.name}")
            elif member.pointers and not member.extents:
                device = DeviceCode(code, [kernel], ()).users
                is_asked = any(is_tested(code, each, f".{member.name}") for each in device if not each.macro)
                if own is None and is_asked:
                    raise StaysError(f"its kernel tests `{member.name}` for null, and the target has no such field")
                if own and (is_asked or (is_rewrite and not own.is_address)):
                    yield Pointer(argument.name, span, f"{path}.{member.name}", is_null=not own.is_address)

    for parameter, span, name in zip(kernel.parameters, match.site.arguments, match.call.arguments, strict=False):
        argument = listed[name]
        if argument.fields:
            yield from in_struct(span, argument, parameter.base, "")
        elif argument.is_address or parameter.pointers:
            is_doubtful = is_rewrite and (span.text in NULL or not argument.is_address)
            if is_doubtful or is_tested(code, kernel, parameter.name):
                yield Pointer(name, span, "", is_null=not argument.is_address)


def loads_wide(declarations: Collection[Declaration]) -> bool:
    """Whether the code may read a pointer as one to a wider type, which a misaligned one would make fail."""
    return any(_WIDE_ACCESS.search(each.span.text) for each in declarations)


def is_offset(code: Codebase, pointer: Span, depth: int = 0) -> bool | None:
    """Whether it may point into the middle of an allocation. None where the project does not show."""
    written = pointer.text
    if re.search(r"\+|-(?!>)|&[^&]*\[", written):
        return True
    found = code.meanings_of(pointer) if depth < _MAX_CALLERS else []
    if len(found) != 1 or not (outer := pointer.outermost):
        return None
    if any(re.match(r"\+\+|\+=|=[^=;]*\+", each.after) for each in code.uses(found[0])):
        return True
    if found[0].kind == "variable":
        value = found[0].value
        return is_offset(code, value, depth + 1) if value and "NULL" not in value.text.upper() else False
    answers: list[bool | None] = []
    position = next((at for at, each in enumerate(outer.parameters) if each.node == found[0].node), None)
    for use in code.uses(outer) if position is not None else ():
        call = next((ancestors(use.node, "call_expression")), None)
        given = arguments_of(call)[position:][:1]
        answers += (is_offset(code, use.source.span(each), depth + 1) for each in given)
    return True if True in answers else False if answers and None not in answers else None
