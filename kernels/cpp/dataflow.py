"""What may change a variable of the code as it is written, and which value the variable surely has at a place."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from .codebase import Codebase, closure
from .declarations import Declaration
from .spans import Span
from .syntax import (
    CASTS,
    LOOPS,
    NUMBER_TYPE,
    ancestors,
    arguments_of,
    child,
    last_name,
    operator,
    parse,
    parts,
    text,
    walk,
)

MAX_DEPTH = 24
_MAX_CALLS = 4
_AXIS = re.compile(r"(threadIdx|blockIdx|blockDim|gridDim)\.[xyz]$")
GETTERS = frozenset({"size", "numel", "length", "stride", "dim", "rows", "cols", "width", "height", "extent", "data"})
GETTERS |= {"data_ptr", "get", "raw_pointer_cast", "min", "max", "ceil", "ceilf", "count", "sizes"}
_PURE = GETTERS | CASTS | {"dim3", "ceil_div"}
_QUALIFIERS = ("const", "volatile", "static", "constexpr")


def callees(code: Codebase, name: str, function: Span) -> list[Declaration]:
    """What a call may mean by its function, of which `name` is the last word."""
    return [each for use in function.mentions(name)[-1:] for each in code.meanings(use)]


def result_of(callee: Declaration) -> Span | None:
    """A macro's body, or all that a function returns."""
    if callee.kind == "function":
        return callee.result and callee.source.span(callee.result)
    return callee.value if callee.macro else None


def is_pure(code: Codebase, span: Span, depth: int = 0) -> bool:
    """Whether it may be evaluated twice, or not at all."""
    if (root := span.expression) is None:
        return span.items is not None and all(is_pure(code, each, depth) for each in span.items)
    if next(walk(root, "update_expression", "assignment_expression", "new_expression", "lambda_expression"), None):
        return False
    for call in walk(root, "call_expression"):
        name = last_name(function := child(call, "function"))
        if function is None or name in _PURE or NUMBER_TYPE.fullmatch(name):
            continue
        bodies = [result_of(each) for each in callees(code, name, span.part(function))] if depth < MAX_DEPTH else []
        if not bodies or not all(each and is_pure(code, each, depth + 1) for each in bodies):
            return False
    return True


def type_name(code: Codebase, span: Span, depth: int = 0) -> str:
    """Without `const`, and past aliases and macros."""
    words = [each for each in span.words if each.text not in _QUALIFIERS]
    found = code.meanings(words[0]) if len(words) == 1 and depth < MAX_DEPTH and "*" not in span.text else []
    if len(found) == 1 and found[0].kind in ("type", "macro") and found[0].value:
        return type_name(code, found[0].value, depth + 1)
    return " ".join(re.sub(rf"\b({'|'.join(_QUALIFIERS)})\b|^\(|\)$", "", span.text).split())


def is_tested(code: Codebase, holder: Declaration, name: str, depth: int = 0) -> bool:
    """Whether this code may ask if the pointer of that name is null: itself, through a copy, a macro or a callee.

    A name that begins with a dot is a field's.
    """
    root = parse(f"void f() {{ {holder.macro.body}; }}") if holder.macro else holder.node
    if depth > _MAX_CALLS or not (name and root):
        return depth > _MAX_CALLS
    macros = {each for word in holder.span.words for each in code.meanings(word) if each.macro}
    # A macro sees the variables of the place where it is used.
    inner = closure(macros, lambda macro: (m for word in macro.span.words for m in code.meanings(word) if m.macro))
    seeing = (each for each in inner if not holder.macro and name not in each.parameter_names)
    if any(is_tested(code, each, name, depth + 1) for each in seeing if name.lstrip(".") in each.span.text):
        return True
    kinds = ("identifier", "field_identifier") if name.startswith(".") else ("identifier",)
    uses = (
        each for each in walk(root, *kinds) if text(each) == name.lstrip(".") and not _AXIS.match(text(each.parent))
    )
    return any(_is_test(code, holder, each, depth) for each in uses)


def _is_test(code: Codebase, holder: Declaration, node: Node, depth: int) -> bool:
    while parent := node.parent:
        if parent.type == "argument_list" and last_name(child(parent.parent, "function")) in CASTS:
            node = parent.parent or parent
        elif parent.type in ("parenthesized_expression", "cast_expression") or child(parent, "field") == node:
            node = parent
        else:
            break
    if parent is None or node in (child(parent, "declarator"), child(parent, "function")):
        return False
    is_condition = parent.type == "condition_clause" or child(parent, "condition") == node
    if is_condition or operator(parent) in ("!", "not", "==", "!=", "&&", "and", "||", "or"):
        return True
    if parent.type == "init_declarator" or (operator(parent) == "=" and child(parent, "right") == node):
        copy = child(parent, "declarator") or child(parent, "left")
        is_flag = "bool" in text(child(parent.parent, "type"))
        names = [text(each) for each in walk(copy, "identifier", "field_identifier")]
        return is_flag or len(names) != 1 or is_tested(code, holder, names[0], depth + 1)
    if parent.type != "argument_list":  # Where it goes on from these is not followed.
        return parent.type in ("return_statement", "initializer_list", "conditional_expression")
    called = child(parent.parent, "function")
    if called is None or called.type == "field_expression" or last_name(called) == "bool":
        return True
    position, paths = parts(parent).index(node), code.audience(holder.path)
    for callee in (*code.declared(last_name(called), paths), *code.macros(last_name(called), paths)):
        taken = callee.parameter_names[position : position + 1]
        if callee.kind == "type" or any(is_tested(code, callee, each, depth + 1) for each in taken):
            return True
    return False


def changes(code: Codebase, name: str, within: Span) -> Iterator[Node]:
    """The expressions that may give this name, or a part of it, another value."""
    for use in within.mentions(name):
        node = use.node
        while node.parent and node.parent.type in ("field_expression", "subscript_expression"):
            if parts(node.parent)[0] != node:
                break
            node = node.parent
        if (parent := node.parent) is None:
            continue
        kind, sign, outer = parent.type, operator(parent), parent.parent.type if parent.parent else ""
        if (
            kind == "update_expression"
            or (kind == "assignment_expression" and child(parent, "left") == node)
            # A list of addresses holds the arguments of a launch.
            or (kind == "pointer_expression" and sign == "&" and outer != "initializer_list")
            or (sign == ">>" and child(parent, "right") == node and "statement" in outer)
            or (kind == "call_expression" and node.type == "field_expression" and outer == "expression_statement")
            or (kind == "argument_list" and _takes_a_reference(code, parent, node, within))
            or (kind == "init_declarator" and parts(parent)[0].type == "reference_declarator")
        ):
            yield parent


def _takes_a_reference(code: Codebase, arguments: Node, argument: Node, within: Span) -> bool:
    function, position = child(arguments.parent, "function"), parts(arguments).index(argument)
    named = callees(code, last_name(function), within.source.span(function)) if function else []
    taken = (text(each.node) for callee in named for each in callee.parameters[position : position + 1])
    return last_name(function) in ("swap", "tie") or any("&" in each and "const" not in each for each in taken)


def may_differ(code: Codebase, word: Span, since: Span) -> bool:
    """Whether it may change in that stretch: by its name, through an alias or a lambda, or in a callee."""
    if any(changes(code, word.text, since)):
        return True
    if own := [each for each in word.local if not each.is_member]:
        return _changes_elsewhere(code, word.text, own[0].extent)
    parents = (each.node.parent for each in since.words)
    is_left = any(parent and parent.type in ("call_expression", "field_expression") for parent in parents)
    return is_left and _changes_elsewhere(code, word.text, None)


def _changes_elsewhere(code: Codebase, name: str, extent: Span | None) -> bool:
    """A local does so through an alias or a lambda. With no extent, it is a global or a member."""

    def is_hidden(change: Node, start: int) -> bool:
        is_passed = change.parent and change.parent.type in ("argument_list", "cast_expression")
        is_alias = change.type == "init_declarator" or (change.type == "pointer_expression" and not is_passed)
        return is_alias or any(each.start_byte > start for each in ancestors(change, "lambda_expression"))

    if (name, extent) not in code.changed_elsewhere:
        if extent:
            found = any(is_hidden(each, extent.start) for each in changes(code, name, extent))
        else:
            shared = (use for use in code.mentions(name) if all(each.is_member for each in use.local))
            found = any(any(changes(code, name, use)) for use in shared)
        code.changed_elsewhere[name, extent] = found
    return code.changed_elsewhere[name, extent]


def assigned(code: Codebase, variable: Declaration, use: Span, axis: str = "") -> tuple[Span | None, bool] | None:
    """The value that it surely has at this use, and whether that is of all its axes."""
    kind, extent = variable.type_text, variable.extent
    if variable.kind != "variable" or "extern" in kind:
        return None
    found: tuple[Span | None, bool] = variable.value, True
    is_static = "static" in kind and "constexpr" not in kind and not variable.is_member
    if is_static and variable.value and any(word.local for word in variable.value.words):
        return None  # It keeps the value from the first call.
    if "const" in kind and (not variable.is_member or "static" in kind):  # A constructor may set a member.
        return found
    if extent is None:
        return None if _changes_elsewhere(code, variable.names[0], None) else found
    if not extent.holds(use) or "static" in kind or variable.is_member:
        return None
    around = {each.id for each in ancestors(use.node, "compound_statement")}
    for change in changes(code, variable.names[0], stretch(variable.span, use)):
        left, right, block = child(change, "left"), child(change, "right"), change.parent and change.parent.parent
        if axis and left and left.type == "field_expression" and last_name(left) != axis:
            continue
        is_sure = block and block.id in around and change.end_byte <= use.start
        is_sure = is_sure and all(each.span.holds(use) for each in use.source.span(change).conditionals)
        if not (is_sure and left and right and operator(change) == "=" and (axis or left.type == "identifier")):
            return None
        found = use.source.span(right), left.type == "identifier"
    return found


def only_argument(code: Codebase, parameter: Declaration) -> Span | None:
    """What it always holds, where its function has one call, and that in the same file as `main`."""
    function, name = parameter.span.outermost, parameter.names[0]
    if parameter.kind != "parameter" or not function or function.kind != "function" or not function.body:
        return None
    own = next((each for each in function.parameters if each.node == parameter.node), None)
    if own is None or own.is_reference or own.pointers or any(changes(code, name, function.span)):
        return None
    # By its name alone, so that an overload, a prototype or a pointer to it is a doubt.
    others = [use for use in code.mentions(function.names[0]) if not function.span.holds(use)]
    if len(others) != 1 or len(function.span.mentions(function.names[0])) != 1 or code.pasted(function.names[0]):
        return None
    use, call = others[0], others[0].node.parent
    if use.directive or use.path != function.path or not code.declared("main", [use.path]):
        return None
    given = arguments_of(call) if child(call, "function") == use.node else []
    return use.source.span(given[function.parameters.index(own)]) if len(given) == len(function.parameters) else None


def stretch(origin: Span, place: Span) -> Span:
    """All that may run between the two.

    What comes later in a loop comes before its next round, unless that round begins again at `origin`. A lambda that
    is kept may be called anywhere in the rest of its block.
    """
    loops = ancestors(place.node, *LOOPS)
    later = [each.end_byte for each in loops if (child(each, "body") or each).start_byte > origin.start]
    for each in ancestors(place.node, "declaration"):
        if each.start_byte > origin.start and any(walk(each, "lambda_expression")):
            later.append((each.parent or each).end_byte)
    return place.source.between(origin.end, max(later, default=place.start))
