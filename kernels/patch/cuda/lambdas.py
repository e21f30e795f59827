"""Which launch gets the lambda that a kernel was tuned with.

No guard can name a lambda's type, so the lambda is followed from where it is written.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from tree_sitter import Node

from ...cpp.codebase import Codebase
from ...cpp.dataflow import is_tested
from ...cpp.declarations import Declaration
from ...cpp.names import last_brackets
from ...cpp.spans import Span
from ...cpp.syntax import ancestors, arguments_of, callee_name, child, text, walk
from .cpp_expressions import StaysError

_CLOSURE = re.compile(r"([^{}<>]+|[^{}<>(]+\([^{}]*\))::\{lambda\(.*\)#(\d+)\}")
_UNKNOWN = "the champion was checked with one lambda, and its symbol does not show which"


@dataclass(frozen=True)
class TunedLambda:
    """The lambda of a kernel's template argument, as the user wrote it."""

    function: Declaration
    number: int
    span: Span

    def is_given_as(self, code: Codebase, argument: Span) -> bool:
        """It is written there, or a variable holds it. Such a variable can take no other."""
        named = code.meanings_of(_unforwarded(argument))
        is_held = len(named) == 1 and "auto" in named[0].type_text and named[0].value == self.span
        return is_held or argument == self.span


def tuned_lambda(code: Codebase, written: str, main: Path) -> TunedLambda:
    """`written` is such as `f(int)::{lambda(int)#2}`, where nvcc counts the function's device lambdas of any signature.

    Raises StaysError.
    """
    if not (match := _CLOSURE.fullmatch(written)):  # It is in a template, a member function or another lambda.
        raise StaysError(_UNKNOWN)
    *scope, name = last_brackets(match[1], "(", ")")[0].split("::")
    found = [each for each in code.declared(name, code.visible(main)) if each.body and [*each.scope] == scope]
    if len(found) != 1:
        raise StaysError(_UNKNOWN)
    (function,), number = found, int(match[2])
    lambdas = [each for each in walk(function.body, "lambda_expression") if _is_on_device(function, each)][:number]
    if len(lambdas) < number or any(any(ancestors(each, "lambda_expression")) for each in lambdas):
        raise StaysError(_UNKNOWN)
    own = TunedLambda(function, number, function.source.span(lambdas[-1]))
    earlier, hiding = (
        function.source.between(function.span.start, own.span.start),
        code.with_their_macros(["__device__"]),
    )
    is_conditional = any(earlier.holds(each.span) for each in function.source.directives if each.word.startswith("if"))
    if is_conditional or any(word.text in hiding - {"__device__"} for word in earlier.words):
        raise StaysError(_UNKNOWN)
    _require_no_null_test(code, own)
    return own


def callers_with(code: Codebase, own: TunedLambda, argument: Span) -> set[Span] | None:
    """None if a launch with this argument always gets the lambda. Otherwise the calls of its function that pass it.

    Raises StaysError if there are none.
    """
    if own.is_given_as(code, argument):
        return None
    function, named = argument.outermost, code.meanings_of(_unforwarded(argument))
    calls: set[Span] = set()
    if function and function.kind == "function" and "::" not in text(child(function.declarator, "declarator")):
        name = function.names[0]
        places = [at for at, each in enumerate(function.parameters) if [each.node] == [one.node for one in named]]
        if places and len(function.span.mentions(name)) == 1:
            uses = [use for use in code.mentions(name) if not function.span.holds(use)]
            passed = ((use, _argument(use, places[0])) for use in uses if code.meanings(use) == [function])
            calls = {use for use, given in passed if given and own.is_given_as(code, given)}
            if calls and len(calls) == len(uses) and not code.pasted(name):
                return None
    if not calls:
        raise StaysError("the champion was checked with one lambda, and it is not seen to get that one")
    return calls


def _is_on_device(function: Declaration, node: Node) -> bool:
    head = function.source.between(node.start_byte, (child(node, "body") or node).start_byte)
    return bool(head.mentions("__device__"))


def _require_no_null_test(code: Codebase, own: TunedLambda) -> None:
    """A champion was checked with each pointer in one state only."""
    for word in own.span.words:
        is_pointer = any(
            "*" in each.span.text.partition("=")[0] for each in word.local if not own.span.holds(each.span)
        )
        if is_pointer and is_tested(code, own.function, word.text):
            raise StaysError(f"its lambda's `{word.text}` may be null, which no guard can test")


def _unforwarded(argument: Span) -> Span:
    node = argument.expression
    is_forwarded = callee_name(node) in ("forward", "move") and len(arguments_of(node)) == 1
    return list(argument.words)[-1] if is_forwarded else argument


def _argument(callee: Span, position: int) -> Span | None:
    node = callee.node
    while node.parent and node.parent.type in ("template_function", "qualified_identifier"):
        node = node.parent
    given = arguments_of(node.parent) if child(node.parent, "function") == node else []
    return callee.source.span(given[position]) if position < len(given) else None
