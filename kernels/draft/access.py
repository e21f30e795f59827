"""What a kernel does with the memory behind a pointer: followed through copies, casts and the functions it calls."""

import re
from dataclasses import dataclass, field

from tree_sitter import Node

from ..cpp.declarations import Function, declared_in, variables
from ..cpp.syntax import (
    CASTS,
    ancestors,
    bare,
    callee_name,
    child,
    operator,
    parse_expression,
    parts,
    text,
    walk,
)
from ..cpp.translation_unit import TranslationUnit

_LOADS = re.compile(r"__ld\w+|load\w*|\w*prefetch\w*|printf|assert|__builtin_assume\w*|__isGlobal")
_STORES = re.compile(r"__st\w+|store\w*|memset")
_COPIES = re.compile(r"\w*memcpy\w*")
_ATOMICS = re.compile(r"(unsafe)?atomic\w*", re.IGNORECASE)
_ONE_ELEMENT = re.compile(r"atomic\w+|__(ld|st)\w+")
_PLAIN = re.compile(r"__\w+|atomic\w+|u?min|u?max|abs|\w+_cast|float|double|int|make_\w+|shfl\w*|printf")
_MAX_CALL_DEPTH = 8

Index = tuple[Node, ...]
"""`i` for `x[i]`; and `start, i` for `row[i]`, where `row = x + start`."""


@dataclass
class Access:
    """What a kernel does with one buffer."""

    reads: bool = False
    writes: bool = False
    atomic: bool = False
    unknown: str = ""
    """A function that gets the pointer, and whose code is not at hand."""
    as_index: bool = False
    """Its values choose other addresses, or bound a loop."""
    indices: list[Index | None] = field(default_factory=list)
    """Of each access in the kernel's own body. None stands for one that cannot be told."""
    cast_to: str = ""


def access_to(path: str, kernel: Function, unit: TranslationUnit, is_pointer: bool = True) -> Access:
    """`path` is a variable's name, or `parameter.field`."""
    tracker = _Tracker(unit)
    tracker.follow(path, kernel, is_pointer, depth=0)
    return tracker.access


def _uses(path: str, function: Function) -> list[Node]:
    kind = "field_expression" if "." in path else "identifier"
    return [each for each in walk(function.body, kind) if text(each).replace(" ", "") == path]


def _indices(use: Node, function: Function, unit: TranslationUnit) -> list[Index | None]:
    offset = use.parent
    address, step = None, None
    if offset and operator(offset) == "+" and parts(offset)[0] == use:
        address, step = offset, parts(offset)[1]
    elif offset and offset.parent and offset.parent.type == "pointer_expression" and operator(offset.parent) == "&":
        address, step = offset.parent, next(iter(parts(child(offset, "indices"))), None)
    if address and step and _reaches_one(address, unit, _is_a_multiple(step, function)):
        return [(step,)]
    if offset and operator(offset) == "+" and offset.parent and offset.parent.type == "init_declarator":
        inner = (_index(each) for each in _uses(_declared(offset.parent), function) if each.start_byte > use.start_byte)
        return [each and (parts(offset)[1], each) for each in inner]
    return [(index,) if (index := _index(use)) else None]


def _is_a_multiple(index: Node, function: Function) -> bool:
    """Whether the index is scaled, as that of a vector's first element is."""
    values = (each.value for each in declared_in(function.body) if each.name == text(index) and each.value)
    return operator(bare(next(values, index))) in ("*", "<<")


def _reaches_one(address: Node, unit: TranslationUnit, may_widen: bool, depth: int = 0) -> bool:
    """Whether only the element or the vector at this address is used, here or in the functions that get it."""
    parent = address.parent
    call = parent.parent if parent and parent.type == "argument_list" else None
    if parent is None or depth > _MAX_CALL_DEPTH:
        return False
    if parent.type in ("parenthesized_expression", "cast_expression") or callee_name(call) in CASTS:
        is_plain = parent.type == "parenthesized_expression"
        return (is_plain or may_widen) and _reaches_one(call or parent, unit, may_widen, depth)
    if parent.type == "subscript_expression":
        return text(child(parent, "indices")).replace(" ", "") == "[0]"
    if call is None:
        return parent.type == "pointer_expression" and operator(parent) == "*"
    position = parts(parent).index(address)
    uses = [use for each in unit.callees(call, position) for use in _uses(each.parameters[position].name, each)]
    is_built_in = bool(_ONE_ELEMENT.fullmatch(callee_name(call)))
    return all(_reaches_one(use, unit, may_widen, depth + 1) for use in uses) if uses else is_built_in


def _index(use: Node) -> Node | None:
    parent = use.parent
    if parent is None:
        return None
    is_atomic = parent.type == "argument_list" and _ATOMICS.fullmatch(callee_name(parent.parent))
    if is_atomic or (parent.type == "pointer_expression" and operator(parent) == "*"):
        return parse_expression("0")
    # `&x[i]` may be the start of any number of elements.
    if parent.parent and operator(parent.parent) == "&" and parent.parent.type == "pointer_expression":
        call = parent.parent.parent and parent.parent.parent.parent
        if not _ONE_ELEMENT.fullmatch(callee_name(call)):
            return None
    return next(iter(parts(child(parent, "indices"))), None)


class _Tracker:
    """Follows one pointer, and notes each access through it."""

    def __init__(self, unit: TranslationUnit) -> None:
        self.unit = unit
        self.access = Access()
        self.seen: set[tuple[str, int]] = set()

    def follow(self, path: str, function: Function, is_pointer: bool, depth: int) -> None:
        if (path, function.node.id) in self.seen or not path:
            return
        is_own = not self.seen
        self.seen.add((path, function.node.id))
        uses = _uses(path, function)
        for use in uses:
            if is_own:
                self.access.indices += _indices(use, function, self.unit)
            self.climb(use, function, is_pointer, depth)
        if "." in path and is_own:
            self.follow_struct(path, function, depth)

    def follow_struct(self, path: str, function: Function, depth: int) -> None:
        """Into the functions that get the whole struct, and its own methods."""
        whole, _, rest = path.partition(".")
        for use in _uses(whole, function) if depth < _MAX_CALL_DEPTH else ():
            if use.parent and use.parent.type == "argument_list" and (call := use.parent.parent):
                position = parts(use.parent).index(use)
                for callee in self.unit.callees(call, position):
                    inner = f"{callee.parameters[position].name}.{rest}"
                    self.access.indices.append(None)
                    if (inner, callee.node.id) not in self.seen:
                        self.follow(inner, callee, True, depth + 1)
                        self.follow_struct(inner, callee, depth + 1)

    def climb(self, node: Node, function: Function, is_pointer: bool, depth: int) -> None:
        """Outwards from one use, as long as the expression is an address in the buffer or an element of it."""
        for parent in ancestors(node):
            kind, is_first = parent.type, node == parts(parent)[0]
            if kind in ("subscript_expression", "field_expression") and is_first:
                is_pointer = False
            elif kind == "pointer_expression":
                is_pointer = operator(parent) == "&"
            elif kind == "cast_expression" and (is_pointer or "&" in text(child(parent, "type"))):
                self.access.cast_to = self.access.cast_to or text(child(parent, "type"))
            elif kind == "argument_list" and callee_name(parent.parent) in CASTS:
                cast = child(child(parent.parent, "function"), "arguments")
                self.access.cast_to = self.access.cast_to or text(cast)[1:-1]
            elif not (
                kind in ("parenthesized_expression", "qualified_identifier")
                or (kind == "call_expression" and node.type == "argument_list")
                or (kind == "conditional_expression" and not is_first)
                or (is_pointer and kind == "update_expression")
                or (is_pointer and kind == "binary_expression" and operator(parent) in "+-")
            ):
                (self.use_address if is_pointer else self.use_element)(node, parent, function, depth)
                return
            node = parent

    def use_address(self, node: Node, parent: Node, function: Function, depth: int) -> None:
        if parent.type == "argument_list" and parent.parent:
            self.pass_address(parent.parent, parts(parent).index(node), function, depth)
        elif parent.type == "init_declarator" and node == child(parent, "value"):
            self.follow(_declared(parent), function, True, depth)
        elif parent.type == "assignment_expression" and node == child(parent, "right"):
            self.follow(text(next(walk(child(parent, "left"), "identifier"), None)), function, True, depth)
        elif parent.type.startswith("gnu_asm"):
            code = text(next(ancestors(node, "gnu_asm_expression")))
            self.access.atomic |= bool(re.search(r"\b(atom|red)\.", code))
            self.access.writes |= bool(re.search(r"\b(st|atom|red)\.|\.global\.shared", code))
            self.access.reads |= not re.search(r"\bst\.|\.global\.shared", code)
        elif parent.type in ("initializer_list", "return_statement"):
            self.access.unknown = function.short_name if depth else "an initializer"

    def pass_address(self, call: Node, position: int, function: Function, depth: int) -> None:
        name, access = callee_name(call) or text(child(call, "declarator")), self.access
        if _ATOMICS.fullmatch(name):
            access.reads = access.writes = access.atomic = True
        elif (callees := self.unit.callees(call, position)) and depth < _MAX_CALL_DEPTH:
            for callee in callees:
                parameter = callee.parameters[position]
                if "const" in parameter.words and parameter.pointers:
                    access.reads = True
                else:
                    self.follow(parameter.name, callee, True, depth + 1)
        elif _COPIES.fullmatch(name):
            # The group comes first in the cooperative form.
            is_target = position == (1 if name == "memcpy_async" and len(parts(child(call, "arguments"))) > 3 else 0)
            access.writes, access.reads = access.writes or is_target, access.reads or not is_target
        elif _STORES.fullmatch(name.lower()):
            access.writes = True
        elif _LOADS.fullmatch(name) or _LOADS.fullmatch(name.lower()):
            access.reads = True
            access.as_index |= _steers(call, function, self.unit, set())
        else:
            access.unknown = name

    def use_element(self, node: Node, parent: Node, function: Function, depth: int) -> None:
        if any(ancestors(node, "sizeof_expression", "decltype")):
            return
        if parent.type == "update_expression" or (parent.type == "assignment_expression" and node == parts(parent)[0]):
            self.access.writes = True
            self.access.reads |= operator(parent) != "="
            return
        if parent.type == "init_declarator" and text(child(parent, "declarator")).startswith("&"):
            if node == child(parent, "value"):
                self.follow(_declared(parent), function, False, depth)
            return
        if parent.type == "reference_declarator":
            return
        if parent.type == "argument_list" and parent.parent and depth < _MAX_CALL_DEPTH:
            position = parts(parent).index(node)
            for callee in self.unit.callees(parent.parent, position):
                if (parameter := callee.parameters[position]).is_reference and not parameter.is_constant:
                    self.follow(parameter.name, callee, False, depth + 1)
                    return
        self.access.reads = True
        self.access.as_index |= _steers(node, function, self.unit, set())


def _declared(declarator: Node) -> str:
    found = variables(declarator.parent) if declarator.parent else ()
    return next((each.name for each in found if each.value == child(declarator, "value")), "")


def _steers(value: Node, function: Function, unit: TranslationUnit, seen: set[tuple[str, int]]) -> bool:
    """Whether this value reaches an index, an address, a loop's bound, or a function that may use it so."""

    def through(name: str, inside: Function) -> bool:
        if (name, inside.node.id) in seen:
            return False
        seen.add((name, inside.node.id))
        return any(_steers(each, inside, unit, seen) for each in _uses(name, inside))

    pointers = {each.name for each in declared_in(function.node) if each.pointers}
    for parent in ancestors(value):
        if parent.type in ("subscript_argument_list", "for_statement", "while_statement"):
            return True
        if parent.type == "binary_expression" and text(child(parent, "left")) in pointers:
            return True
        if parent.type == "argument_list":
            name, position = callee_name(parent.parent), parts(parent).index(value)
            callees = unit.callees(parent.parent, position)
            if not (callees or _PLAIN.fullmatch(name)) or any(through(c.parameters[position].name, c) for c in callees):
                return True
        if parent.type in ("init_declarator", "assignment_expression"):
            name = _declared(parent) if parent.type == "init_declarator" else text(child(parent, "left"))
            return name in pointers or through(name, function)
        if parent.type.endswith("_statement"):
            return False
        value = parent
    return False
