"""CUDA C++ as a tree, from tree-sitter, and the few ways in which the tree is read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

from .directives import blanked

# What the grammar does not know, or knows only in some places. None of it changes a type or a name.
_ATTRIBUTE = re.compile(
    r"\b(?:__launch_bounds__|__cluster_dims__|__maxnreg__|__block_size__|__attribute__|__align__|__declspec|alignas|"
    r"_Pragma)\s*(\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\))"
    r"|\b(?:__restrict__|__restrict|__grid_constant__|__forceinline__|__noinline__|__inline__)\b|\[\[[^\[\]]*\]\]"
)
# `thread_block_tile<32> warp = ...` would read as two comparisons.
_NUMBERED_TYPE = re.compile(r"(?<=\w)< *\d+ *>(?=\s+\w+\s*=[^=])")
# `[=] __device__(int i) { ... }` would not read as a lambda.
_LAMBDA_SPACE = re.compile(r"(?<=\])(?:\s*\b__(?:host|device)__\b)+(?=\s*[({])")
_SPACED_LAUNCH = re.compile(r"<< <|>> >(?=\s*\()")
# `(n) - 1` would read as a cast.
_NO_CAST = re.compile(r"(?<![\w>])\(\s*(\w+)\s*\)(?=\s*[-+*&])")
NUMBER_TYPE = re.compile(r"\b(unsigned|signed|int|uint|long|short|char|size_t|u?int\d+_t|float|double)\b")
EXPRESSION_LEAD = "auto x = "
LAUNCH_MARKS = ("<<<", "<< <", "LaunchKernel", "LaunchCooperativeKernel")
COOPERATIVE_LAUNCH = "cudaLaunchCooperativeKernel"
LOOPS = ("for_statement", "for_range_loop", "while_statement", "do_statement")
CASTS = frozenset({"reinterpret_cast", "static_cast", "const_cast"})


@cache
def _language() -> Language:
    return Language(tree_sitter_cuda.language())


def without_attributes(code: str) -> str:
    return _ATTRIBUTE.sub(lambda match: blanked(match[0]), code)


def parse(code: str) -> Node:
    """Every offset stays as it is in `code`."""
    code = _NUMBERED_TYPE.sub(lambda match: blanked(match[0]), without_attributes(code))
    code = _LAMBDA_SPACE.sub(lambda match: blanked(match[0]), code)
    code = _SPACED_LAUNCH.sub(lambda match: match[0].replace(" ", "") + " ", code)
    # A parser serves one thread at a time, and making one costs next to nothing.
    return Parser(_language()).parse(code.encode("ascii", errors="replace")).root_node


@lru_cache(maxsize=4096)
def parse_expression(code: str) -> Node | None:
    """Its offsets lie beyond those of `code` by the length of `EXPRESSION_LEAD`."""
    code = _NO_CAST.sub(lambda match: match[0] if NUMBER_TYPE.fullmatch(match[1]) else f" {match[0][1:-1]} ", code)
    root = parse(EXPRESSION_LEAD + code.replace("\\\n", "  ") + ";")
    found = next(walk(root, "init_declarator"), None)
    return None if root.has_error else child(found, "value")


def attribute(code: str, name: str) -> Node | None:
    """The arguments of such an attribute in this text."""
    found = next((match[1] for match in _ATTRIBUTE.finditer(code) if match[0].startswith(name)), None)
    return child(parse_expression(f"f{found}"), "arguments") if found else None


def text(node: Node | None) -> str:
    return " ".join((node.text or b"").decode().split()) if node else ""


def child(node: Node | None, field: str) -> Node | None:
    return node.child_by_field_name(field) if node else None


def parts(node: Node | None) -> list[Node]:
    return node.named_children if node else []


def walk(node: Node | None, *kinds: str) -> Iterator[Node]:
    """In the order of the text."""
    waiting = [node] if node else []
    while waiting:
        if (each := waiting.pop()).type in kinds:
            yield each
        waiting += reversed(each.named_children)


def ancestors(node: Node, *kinds: str) -> Iterator[Node]:
    """The nearest first. With no kinds, all."""
    while node.parent:
        node = node.parent
        if not kinds or node.type in kinds:
            yield node


def bare(node: Node) -> Node:
    """Without the parentheses round it."""
    while node.type == "parenthesized_expression" and node.named_children:
        node = node.named_children[0]
    return node


def operator(node: Node) -> str:
    return text(child(node, "operator"))


def last_name(node: Node | None) -> str:
    """`f` of `a::f<int>` and of `a.f`."""
    while inner := child(node, "name") or child(node, "field"):
        node = inner
    return text(node)


def template_arguments(node: Node | None) -> list[Node]:
    while node and node.type == "qualified_identifier":
        node = child(node, "name")
    return parts(child(node, "arguments"))


def callee_name(call: Node | None) -> str:
    return last_name(child(call, "function"))


def arguments_of(call: Node | None) -> list[Node]:
    return parts(child(call, "arguments"))


def asserted(node: Node) -> Node | None:
    """The condition, if this is a `static_assert` or an `assert`."""
    if node.type == "static_assert_declaration":
        return child(node, "condition")
    is_assert = node.type == "call_expression" and callee_name(node) == "assert"
    return next(iter(arguments_of(node)), None) if is_assert else None


@dataclass(frozen=True)
class LaunchCall:
    """A launch, taken apart: one with <<< >>>, or one by a function of the runtime such as cudaLaunchKernel."""

    node: Node
    callee: Node
    """What is launched: the kernel's name, or a pointer."""
    sizes: list[Node]
    """The grid and the block, then the shared bytes and the stream as far as they are given."""
    array: Node | None = None
    """The runtime's functions take the kernel's arguments as an array of addresses."""


def launch_call(call: Node | None) -> LaunchCall | None:
    callee, given = child(call, "function"), arguments_of(call)
    sizes = parts(next((each for each in parts(call) if each.type == "kernel_call_syntax"), None))
    if call and callee and len(sizes) >= 2:
        return LaunchCall(call, callee, sizes)
    if call and last_name(callee) in ("cudaLaunchKernel", COOPERATIVE_LAUNCH) and len(given) >= 4:
        return LaunchCall(call, given[0], [*given[1:3], *given[4:]], array=given[3])
    return None
