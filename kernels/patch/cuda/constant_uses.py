"""Whether a value can change where it stands: that is so if all that reads it is meant to change with it."""

import bisect
import re
from collections.abc import Collection, Iterable, Mapping

from ...cpp.codebase import Codebase
from ...cpp.dataflow import is_pure, result_of
from ...cpp.declarations import Declaration
from ...cpp.spans import Span
from ...cpp.syntax import ancestors, asserted, callee_name, child, operator, parts
from ..changes import OF_A_LAUNCH

_ASKS_IF_DEFINED = re.compile(r"\b(ifn?def|undef|defined)[\s(]+$")


class UseTracker:
    """Follows each use of a declaration, through other constants, macros and one-line functions."""

    def __init__(
        self,
        code: Codebase,
        followed: Iterable[Span],
        broken: Collection[Span],
        sizes: Iterable[Declaration],
        passed: Mapping[Span, Declaration],
    ) -> None:
        """`followed` is the host code that will be right whatever changes, `broken` the assertions that would fail,
        and `sizes` the variables that hold the problem's sizes. A launch was read through the arguments in `passed`."""
        self._code, self._broken, self._passed = code, broken, passed
        self._followed: list[Span] = []
        for each in sorted(followed, key=lambda span: (span.path, span.start, -span.end)):
            if not self._followed or not self._followed[-1].holds(each):
                self._followed.append(each)
        self._private = dict.fromkeys(sizes, False)
        self.assertions: set[Span] = set()
        """The conditions that were met on the way. They have to hold afterwards."""

    def is_followed(self, use: Span) -> bool:
        at = bisect.bisect_right(self._followed, (use.path, use.start), key=lambda span: (span.path, span.start)) - 1
        return at >= 0 and self._followed[at].holds(use)

    def may_change(self, use: Span) -> bool:
        """Whether the text here may come to mean another value."""
        if self.is_followed(use):
            return True
        if (directive := use.directive) and not use.macro:
            return bool(_ASKS_IF_DEFINED.search(use.source.code, directive.span.start, use.start))
        if node := None if use.macro else next(filter(None, map(asserted, ancestors(use.node))), None):
            self.assertions.add(condition := use.source.span(node))
            return condition not in self._broken
        if parameter := next((each for argument, each in self._passed.items() if argument.holds(use)), None):
            return self.is_private(parameter)
        if _is_printed(use):
            return True
        if assigned := assignment_round(self._code, use):
            return use == assigned[1] or self.is_private(assigned[0])
        holder = use.innermost
        if holder and holder.kind == "macro" and holder.value and not holder.value.holds(use):
            return True
        return holder is not None and self.is_private(holder)

    def is_private(self, declaration: Declaration) -> bool:
        if declaration not in self._private:
            self._private[declaration] = False
            if self._is_a_value(declaration):
                uses = self._code.uses(declaration)
                # What is worked out only to be printed is a result, and no report of the launch.
                is_a_result = bool(uses) and all(map(_is_printed, uses))
                self._private[declaration] = not is_a_result and all(map(self.may_change, uses))
        return self._private[declaration]

    def _is_a_value(self, declaration: Declaration) -> bool:
        code = self._code
        if declaration in self._passed.values():
            return True
        if declaration.kind == "function":
            return bool(result_of(declaration) and code.uses(declaration)) and "<<<" not in declaration.span.text
        if declaration.kind == "variable" and declaration.value is None:
            return bool(declaration.extent and declaration.node and declaration.node.type == "declaration")
        if declaration.kind == "variable" and declaration.value:
            is_seen = declaration.extent is not None or not code.constant_words.isdisjoint(
                declaration.type_text.split()
            )
            is_array = "[" in declaration.span.text[: declaration.value.start - declaration.span.start]
            return is_seen and not declaration.is_member and not is_array and is_pure(code, declaration.value)
        is_enumerator = len(declaration.names) == 1 and bool(declaration.node and "enum" in declaration.node.type)
        return declaration.kind == "macro" or is_enumerator


def _is_printed(use: Span) -> bool:
    """Whether this name by itself is an argument of a `printf` that reports a launch's sizes."""
    listed, outer = use.node.parent, use.outermost
    if not (listed and outer) or use.directive or use.node.type != "identifier" or outer.kind == "kernel":
        return False
    if listed.type != "argument_list" or callee_name(listed.parent) != "printf":
        return False
    return bool(OF_A_LAUNCH.search(use.source.span(parts(listed)[0]).text))


def assignment_round(code: Codebase, use: Span) -> tuple[Declaration, Span, Span] | None:
    """Of a statement such as `grid.x = 8;` that stands in a block: its local variable, that name, and the statement."""
    source = use.source
    statement = next((each for each in ancestors(use.node) if each.type.endswith("statement")), None)
    node = next(iter(parts(statement)), None)
    left, right = child(node, "left"), child(node, "right")
    if not (statement and statement.parent and node and left and right) or node.type != "assignment_expression":
        return None
    name = re.fullmatch(r"(\w+)(\.[xyz])?", source.span(left).text)
    if not name or operator(node) != "=" or statement.parent.type != "compound_statement":
        return None
    found = (word := source.between(left.start_byte, left.start_byte + name.end(1))).local
    is_own = len(found) == 1 and found[0].kind == "variable" and "&" not in found[0].span.text.partition("=")[0]
    return (found[0], word, source.span(statement)) if is_own and is_pure(code, source.span(right)) else None
