"""Whether a source needs nvcc. The approval shows the compiler, so this is read from the text, before any compile."""

import re
from collections.abc import Iterator, Sequence

from .source import SourceTree
from .source_file import SourceFile
from .syntax import child, last_name, parse, walk, without_attributes

_NVRTC_HEADERS = re.compile(
    r"cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h|(mma|cooperative_groups|vector_types|math_constants)\.h|"
    r"(cuda|cooperative_groups|nv)/.+"
)
# nvcc includes the C library's math.h and limits.h by itself, and NVRTC has neither.
_C_MACROS = re.compile(
    r"\b(?:INFINITY|NAN|HUGE_VALF?|M_(?:E|PI(?:_[24])?|[12]_PI|2_SQRTPI|SQRT(?:2|1_2)|LN(?:2|10)|LOG(?:2|10)E)|"
    r"U?(?:INT|LONG|LLONG|SHRT|CHAR)_M(?:AX|IN)|CHAR_BIT)\b"
)
_SCOPE = re.compile(r"\b(namespace|extern|struct|class|union)\b")


def host_code(tree: SourceTree) -> str | None:
    """What NVRTC could not build, if anything."""
    if header := next((name for name in tree.foreign if not _NVRTC_HEADERS.fullmatch(name)), None):
        return f"it includes {header}"
    for path, written in tree.texts.items():
        if name := next(_host_functions(SourceFile(path, written).statements), None):
            return f"{path.name} defines the host function `{name}`"
    return None


def c_library_macro(tree: SourceTree, flags: Sequence[str]) -> str | None:
    """One that the source uses, and that neither it, its flags nor libcu++ can be seen to define."""
    if any(name.startswith("cuda/std/") for name in tree.foreign):
        return None
    naming = (SourceFile(path, written).code for path, written in tree.texts.items() if _C_MACROS.search(written))
    code = "\n".join([*naming, *flags])
    used = dict.fromkeys(_C_MACROS.findall(code))
    return next((name for name in used if not re.search(rf"(define\s+|-D){name}\b|\b{name}\s*=(?!=)", code)), None)


def _host_functions(code: str) -> Iterator[str]:
    """Only what stands before a brace is parsed, each by itself, and none of it inside a function."""
    depth = start = 0  # Namespaces and classes add no depth: a function may stand in them.
    for mark in re.finditer(r"[{};]", code):
        head, start = code[start : mark.start()], mark.end()
        if mark[0] == "}":
            depth = max(0, depth - 1)
        elif mark[0] == "{" and (depth or not _SCOPE.search(without_attributes(head).rpartition(")")[2])):
            if not depth and not re.search("__(device|global)__", head) and (name := _function_name(head)):
                yield name
            depth += 1


def _function_name(head: str) -> str | None:
    if ")" not in head:
        return None
    if not (root := parse(head + "{};")).has_error:
        found = next(walk(root, "function_declarator", "operator_cast"), None)
        return last_name(child(found, "type") or child(found, "declarator"))
    # A macro hides what it is, so anything that ends as a function's head does counts as one.
    named = re.search(r"(\w+)\s*\(.*\)[\w\s]*$", without_attributes(head)[-500:], re.DOTALL)
    return named[1] if named else None
