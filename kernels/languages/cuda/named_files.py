"""The files that a model's CUDA may name. A compiler's errors quote what it reads, and they go back to the model.

Compilers differ on where a comment or a raw string ends, so whatever could be a directive is taken for one.

A header may say `#include MACRO`, and any word of such a name may be a macro, as in Thrust. So no macro of the model's
that could spell a part of a path may be in force while a header is read.
"""

import ast
import os
import re
from collections.abc import Iterator

from ....records.errors import InputError
from ....records.rewrite import Rewrite
from ....system.private_names import is_private
from ...compile.flags import split_flags
from ...cpp.source import SourceTree, absolute, is_open_code
from ...expr import Expression, parse
from ...target.model import Target
from .. import rewrite_suffixes

# Trigraphs, control characters and a blank after a line's backslash start or join lines for only some compilers.
_AMBIGUOUS = re.compile(r"\?\?[=/]|\\[ \t]+\n|[\x00-\x08\x0b-\x1f\ufeff]")
_COMMENT = r"/\*(?:[^*]|\*(?!/))*+\*/"
_GAP = rf"(?:[^\S\n]|{_COMMENT})*+"
_OPENING_COMMENTS = re.compile(rf"(?:\s|//.*|{_COMMENT})*+")  # The mctl block, whose own comments begin with #.
_DIRECTIVE = re.compile(
    rf"(?:^|(?<=\*/))(?=[^\S\n]*+(?:#|%:){_GAP}(?P<word>(?:include\w*|import|embed|line|define)\b|\d){_GAP}(?P<rest>.*))",
    re.MULTILINE,
)
_PLAIN_NAME = re.compile(r'["<](?P<name>[\w+-][\w./+-]*)[">]')
_NUMBER = r"(?:0x[\da-f]+|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)[ful]{0,3}"
_TYPE = r"(?:un)?signed|u?(?:char|short|int|long|float|double)[1-4]?|u?int\d+_t|(?:__)?(?:half|nv_bfloat16)2?"
_SPELLS_NO_PATH = re.compile(rf"(?:(?>{_NUMBER}|{_TYPE}|true|false)(?![\w.])|[\s()*+-])*+", re.IGNORECASE)
_VALUES = "a number or a built-in type"
_FIX = "include the toolkit's headers, or those in the target's folders, by a plain relative name"


def require_harmless_names(rewrite: Rewrite, base: SourceTree) -> None:
    """Raises InputError unless each file that it names is a header that the model could have read."""
    text = rewrite.text.removeprefix("\ufeff").replace("\r\n", "\n")
    if found := _AMBIGUOUS.search(text):
        place = f"line {text.count(chr(10), 0, found.start()) + 1}"
        raise InputError.at(rewrite.name, place, f"a model's code cannot hold {found[0]!r}", "remove it")
    text = text.replace("\\\n", "")
    opening = _OPENING_COMMENTS.match(text)
    macros: list[str] = []
    for directive in _DIRECTIVE.finditer(text[opening.end() if opening else 0 :]):
        if directive["word"] == "define":
            macros.append(directive["rest"])
            continue
        if directive["word"] == "line" or directive["word"].isdecimal():
            problem = "a model's code cannot set its line or its file, as `#line` and `# 1` do"
            raise InputError.at(rewrite.name, "", problem, "remove that line")
        named = _PLAIN_NAME.match(directive["rest"])
        if not named or not _may_include(named["name"], base):
            problem = f"a model's code cannot include {directive['rest'].strip()[:80]}"
            raise InputError.at(rewrite.name, "", problem, _FIX)
        while macros:
            if not _is_harmless(macro := macros.pop(), base):
                problem = f"a model's code cannot `#define {macro.strip()[:80]}` before it includes {named[0]}"
                raise InputError.at(rewrite.name, "", problem, f"define it after the last #include, or as {_VALUES}")


def require_harmless_macros(rewrite: Rewrite, base: Target, target: Target) -> None:
    """As `require_harmless_names`, for the macros that its flags and parameters define."""
    for key, setting, value in sorted(set(_given_macros(target)) - set(_given_macros(base))):
        if not _SPELLS_NO_PATH.fullmatch(value):
            fix = f"make it {_VALUES}, or a template's argument"
            raise InputError.at(rewrite.name, key, f"a model's code cannot set the macro `{setting}`", fix)


def _given_macros(target: Target) -> Iterator[tuple[str, str, str]]:
    """The key, the whole setting and the value of each, whatever the configuration."""
    optional = (flag for sets in target.file.options.values() for one in sets for flag in split_flags(one))
    for flag in (*target.flags, *optional):
        if defined := re.fullmatch(r"(?:-D|--?define-macro)=?[^=]*=(.*)", flag, re.DOTALL):
            yield "flags", flag, defined[1]
    for macro in target.bound("macro", "override"):
        for name in {macro, *target.space.inputs_of(Expression(macro))}:
            nodes = ast.walk(parse(target.file.derived[name].text)) if name in target.file.derived else ()
            values = (*target.file.params.get(name, ()), target.baseline.get(name))
            values += tuple(node.value for node in nodes if isinstance(node, ast.Constant))
            yield from (("params", f"{macro} = {each}", each) for each in values if isinstance(each, str))


def _is_harmless(definition: str, base: SourceTree) -> bool:
    """The user's own definitions are, since a rewrite often begins as a copy of the source."""
    words = _words(definition)
    if not words or "/*" in definition.rpartition("*/")[2]:  # Such a comment carries it on to another line.
        return False
    if words[0].isidentifier() and _SPELLS_NO_PATH.fullmatch(" ".join(words[1:])):
        return True
    own = (found for text in base.texts.values() for found in _DIRECTIVE.finditer(text.replace("\\\n", "")))
    return any(found["word"] == "define" and _words(found["rest"]) == words for found in own)


def _words(definition: str) -> list[str]:
    """Two slashes inside quotes or angle brackets may be a part of a path."""
    return re.sub(rf'(["<].*)|//.*|{_COMMENT}', lambda found: found[1] or " ", definition).split()


def _may_include(name: str, base: SourceTree) -> bool:
    if any(part.startswith(".") for part in name.split("/")):
        return False
    places = (absolute(folder / name) for folder in (base.main.parent, *base.include))
    found = [path for path in places if os.path.isfile(path)]  # noqa: PTH113 - Path's raises on a name that is too long
    if not found and name.endswith(tuple(rewrite_suffixes())) and not name.endswith(".cuh"):
        return False  # Other rewrites lie beside this one, and would bring their macros.
    return all(not is_private(name) and (is_open_code(path) or path in base.texts) for path in found)
