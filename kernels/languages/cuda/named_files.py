"""The files that a model's CUDA may name. A compiler's errors quote what it reads, and they go back to the model.

Compilers differ on where a comment or a raw string ends, so whatever could be a directive is taken for one.
"""

import os
import re

from ....records.errors import InputError
from ....records.rewrite import Rewrite
from ....system.private_names import is_private
from ...cpp.source import SourceTree, absolute, is_open_code

# Trigraphs, control characters and a blank after a line's backslash start or join lines for only some compilers.
_AMBIGUOUS = re.compile(r"\?\?[=/]|\\[ \t]+\n|[\x00-\x08\x0b-\x1f\ufeff]")
_COMMENT = r"/\*(?:[^*]|\*(?!/))*+\*/"
_GAP = rf"(?:[^\S\n]|{_COMMENT})*+"
_OPENING_COMMENTS = re.compile(rf"(?:\s|//.*|{_COMMENT})*+")  # The mctl block, whose own comments begin with #.
_DIRECTIVE = re.compile(
    rf"(?:^|(?<=\*/))(?=[^\S\n]*+(?:#|%:){_GAP}(?P<word>(?:include\w*|import|embed|line)\b|\d){_GAP}(?P<rest>.*))",
    re.MULTILINE,
)
_PLAIN_NAME = re.compile(r'["<](?P<name>[\w+-][\w./+-]*)[">]')
_FIX = "include the toolkit's headers, or those in the target's folders, by a plain relative name"


def require_harmless_names(rewrite: Rewrite, base: SourceTree) -> None:
    """Raises InputError unless each file that it names is a header that the model could have read."""
    text = rewrite.text.removeprefix("\ufeff").replace("\r\n", "\n")
    if found := _AMBIGUOUS.search(text):
        place = f"line {text.count(chr(10), 0, found.start()) + 1}"
        raise InputError.at(rewrite.name, place, f"a model's code cannot hold {found[0]!r}", "remove it")
    text = text.replace("\\\n", "")
    opening = _OPENING_COMMENTS.match(text)
    for directive in _DIRECTIVE.finditer(text[opening.end() if opening else 0 :]):
        if directive["word"] == "line" or directive["word"].isdecimal():
            problem = "a model's code cannot set its line or its file, as `#line` and `# 1` do"
            raise InputError.at(rewrite.name, "", problem, "remove that line")
        named = _PLAIN_NAME.match(directive["rest"])
        if not named or not _may_include(named["name"], base):
            problem = f"a model's code cannot include {directive['rest'].strip()[:80]}"
            raise InputError.at(rewrite.name, "", problem, _FIX)


def _may_include(name: str, base: SourceTree) -> bool:
    if any(part.startswith(".") for part in name.split("/")):
        return False
    places = (absolute(folder / name) for folder in (base.main.parent, *base.include))
    found = (path for path in places if os.path.isfile(path))  # noqa: PTH113 - Path's raises on a name that is too long
    return all(not is_private(name) and (is_open_code(path) or path in base.texts) for path in found)
