"""What a source needs of its build and of its launches, where its own text shows that."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from ...cpp.declarations import Function, declared_in
from ...cpp.directives import code_only
from ...cpp.source import SourceTree
from ...cpp.source_file import SourceFile
from ...cpp.syntax import arguments_of, callee_name, child, launch_call, text, walk

_HOPPER, _BLACKWELL = ("sm_90",), ("sm_100", "sm_103", "sm_110")
_SPECIFIC = {
    "wgmma.": _HOPPER,
    "tcgen05.": _BLACKWELL,
    "setmaxnreg.": (*_HOPPER, *_BLACKWELL, "sm_120", "sm_121"),
    "tensormap.replace.": (*_HOPPER, *_BLACKWELL, "sm_120", "sm_121"),
    ".kind::mxf": (*_BLACKWELL, "sm_120", "sm_121"),
}
"""PTX that only a build with the suffix `a` takes, with the architectures that have it."""
_ASKS_FOR_THE_SUFFIX = re.compile(r"\b__CUDA_ARCH_(FEAT_\w+|(FAMILY_)?SPECIFIC__)")


def specific_to(tree: SourceTree) -> tuple[str, ...]:
    """None for a source that asks how it is built: it has code for both builds, and only the user knows theirs."""
    texts = tree.texts.values()
    codes = [code_only(each, keep_literals=True) for each in texts if any(word in each for word in _SPECIFIC)]
    if not codes or any(map(_ASKS_FOR_THE_SUFFIX.search, texts)):
        return ()
    needed = (cards for word, cards in _SPECIFIC.items() if any(word in code for code in codes))
    return tuple(dict.fromkeys(card for cards in needed for card in cards))


def launching_function(tree: SourceTree) -> str | None:
    """One that launches a kernel from device code, which only separable compilation builds."""
    for path, written in tree.texts.items():
        for each in SourceFile(path, written).declarations if "<<<" in written else ():
            if not isinstance(each, Function) or "<<<" not in each.span.text or "__host__" in each.head:
                continue
            if re.search("__(global|device)__", each.head) and any(
                map(launch_call, walk(each.body, "call_expression"))
            ):
                return each.short_name
    return None


def waits_for_its_grid(function: Function) -> bool:
    """Whether it calls `sync` on the group of `this_grid()`, which only a cooperative launch allows."""
    variables = declared_in(function.node)
    grids = {each.name for each in variables if "grid_group" in text(each.base) or _is_the_grid(each.value)}
    return any(_is_the_grid(group) or text(group) in grids for group in _synchronised(function))


def _synchronised(function: Function) -> Iterator[Node]:
    for call in walk(function.body, "call_expression"):
        if callee_name(call) in ("sync", "barrier_arrive"):
            yield from filter(None, (child(child(call, "function"), "argument"), *arguments_of(call)))


def _is_the_grid(value: Node | None) -> bool:
    return value is not None and callee_name(value) == "this_grid"
