"""Which array of shared or local memory an access touches, from the subscripts on its line of CUDA C++."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from tree_sitter import Node

from ...records.listing import Instruction, Space
from ..cpp.declarations import declared_in
from ..cpp.syntax import ancestors, child, operator, parse, text, walk


def with_arrays(instructions: Sequence[Instruction], texts: Mapping[str, str]) -> list[Instruction]:
    """`texts` are by the names that the instructions give. A line that fits several arrays names none."""
    wanted = {each.file for each in instructions if each.space in ("shared", "local")}
    indexed = {name: _indexed(parse(texts[name])) for name in wanted & texts.keys()}

    def named(instruction: Instruction) -> Instruction:
        key = instruction.line, instruction.space, instruction.operation != "load"
        names = indexed.get(instruction.file, {}).get(key, ())
        return instruction.replace(array=next(iter(names))) if len(names) == 1 else instruction

    return list(map(named, instructions))


def _indexed(root: Node) -> Mapping[tuple[int, Space | None, bool], set[str]]:
    """By line, memory, and whether they are written."""
    found: defaultdict[tuple[int, Space | None, bool], set[str]] = defaultdict(set)
    shared = {each.name for each in declared_in(root) if "__shared__" in each.words}
    for function in walk(root, "function_definition"):
        body = child(function, "body")
        spaces: dict[str, Space] = dict.fromkeys(shared, "shared")
        for each in declared_in(body):
            if each.extents and "__shared__" not in each.words:
                spaces[each.name] = "local"
            elif each.pointers and any(spaces.get(text(name)) == "shared" for name in walk(each.value, "identifier")):
                spaces[each.name] = "shared"
        for access in walk(body, "subscript_expression"):
            names = (text(each) for each in walk(child(access, "argument"), "identifier"))  # It may be cast.
            if space := spaces.get(name := next(names, "")):
                for is_written in _directions(access):
                    found[access.start_point[0] + 1, space, is_written].add(name)
    return found


def _directions(access: Node) -> tuple[bool, ...]:
    for parent in ancestors(access):
        if parent.type in ("subscript_argument_list", "declaration", "expression_statement"):
            break
        if parent.type == "assignment_expression":
            left = child(parent, "left")
            is_target = left is not None and access.end_byte <= left.end_byte
            return ((True,) if operator(parent) == "=" else (True, False)) if is_target else (False,)
        if parent.type == "update_expression" or (parent.type == "pointer_expression" and operator(parent) == "&"):
            return True, False
    return (False,)
