"""Preprocessed C++, split into the declarations of its namespaces.

PyTorch's headers come to 18 MB, which is too much for a parser. No macro is left in such a text, so its brackets tell
where a declaration ends, and what stands outside them tells its name. A declaration that is misread can only make a
quick build fail or differ, and the real build is the judge of both.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

Scope = tuple[str, ...]
Kind = Literal[
    "open", "close", "directive", "namespace_alias", "using", "class", "alias", "variable", "function", "assertion",
    "other",
]  # fmt: skip
OPERATOR = "operator"
"""The name of every operator."""

_NOT_CODE = re.compile(
    r"""\#[^\n]*|"(?<=R")([^(\s"]{0,16})\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?<![\da-fA-F]')(?:\\.|[^'\\\n])+'""", re.DOTALL
)
_MARK = re.compile(r"[{};]")
_BRACE = re.compile(r"[{}]")
_GOES_ON = re.compile(r"\s*+(?:[,{)>.&|]|catch\b)")
_BLOCK = re.compile(r"\s*+(?:(?P<inline>inline\s+)?namespace\b(?P<name>[\w\s:]*)|extern\s*+)")
_ON_DEVICE = re.compile(r"__attribute__\s*+\(\((?:device|global|constant|shared|managed)\)\)|\bconst(?:expr|eval)\b")
_ACCESS = re.compile(r"\b(?:public|private|protected)\s*+:(?!:)")
_IMPLICIT = (OPERATOR, "begin", "end", "get")  # A loop over a range and a structured binding call the last three.
_VIRTUAL = re.compile(r"\b(?:virtual|override|final)\b")
_OPERATOR = re.compile(r"\boperator\b\s*+(?:\(\s*+\))?[^();]*")
_POINTER_NAME = re.compile(r"\([*&]\s*+(\w++)(?:\s*+\)\s*+(?=[(\[])|(?=\())")  # As in `(*f)(int)` and `(&f(int))[2]`.
_LITERAL_OPERATOR = re.compile(r"\boperator {2,}\w")  # Its quotes are masked. None is kept.
_GROUPS = (re.compile(r"\([^()]*\)"), re.compile(r"\{[^{}]*\}"), re.compile(r"\[[^\[\]]*\]"))
_ANGLES = re.compile(r"<[^<>]*>")
_NO_BRACKET = re.compile(r"->|<<=?|[<>=!]=")
# In an outline, each of these characters opens what stood in one kind of bracket.
ROUND, CURLY, SQUARE, ANGLE = "@", "`", "?", "\\"
_FILL = "\t"
_NOISE = re.compile(
    r"\b(?:__attribute__|__attribute|alignas|__declspec|asm|__asm__|__asm|noexcept|throw|explicit)\s*+@|\?"
    r"|\b(?:__extension__|final)\b|\btemplate\s*+\\"
)
_COMPUTED = re.compile(
    r"(?:\brequires|&&|\|\|)\s*+requires\s*+(?:@\s*+)?`"
    r"|\b(?:decltype|__decltype|__typeof__|__typeof|typeof|requires|sizeof)\s*+@"
)
_NAMED = r"((?:\w++\s*+(?:\\\s*+)?::[\s~]*+)*)(\w++)\s*+(\\)?\s*+"
_CALLED = re.compile(rf"\b{_NAMED}@")
_TAG = re.compile(rf"\b(struct|class|union|enum)\s+(?:(?:class|struct)\s+)?(?:{_NAMED})?(?=[`;]|:(?!:))")
_LAST = re.compile(rf"\b{_NAMED}(?:[`@]\s*+)?$")
_WORD = re.compile(r"\b[A-Za-z_]\w*+")


class Piece(NamedTuple):
    """A piece is one declaration, or the opening or closing of a namespace. The pieces of a text cover all of it."""

    kind: Kind
    start: int
    end: int
    scope: Scope
    """Without the namespaces that are inline or have no name."""
    names: tuple[str, ...] = ()
    qualifier: Scope = ()
    """The class or namespace that is written before its name."""
    on_device: bool = False
    """Whether device code can use it as it can use a `constexpr` or `__device__` function."""
    is_specialization: bool = False
    is_template: bool = False
    brackets: int = 0
    """From its start to its parameters, or to the arguments for which it is specialized."""


def masked(text: str) -> str:
    """With spaces for its literals and directives, so that every offset stays."""
    return _NOT_CODE.sub(lambda match: " " * len(match[0]), text)


def outline(code: str) -> str:
    """What stands outside all brackets, at the same offsets, with one character to mark each outermost pair."""
    code = code.replace(_FILL, " ").replace(SQUARE, " ")
    if OPERATOR in code:
        code = _OPERATOR.sub(lambda match: OPERATOR.ljust(len(match[0])), code)
    for group, mark in zip(_GROUPS, (ROUND, CURLY, SQUARE), strict=True):
        code = _collapsed(code, group, mark)
    code = _NO_BRACKET.sub(lambda match: "%" * len(match[0]), code)
    if code.count("<") > code.count(">"):  # Some are comparisons, which are written with spaces.
        code = re.sub(r"(?<!template)\s<\s", " % ", code)
    return _collapsed(code, _ANGLES, ANGLE)


def inside(code: str, shape: str, at: int) -> str:
    """What stands in the brackets that the outline `shape` marks at this offset."""
    rest = shape[at + 1 :]
    return code[at + 1 : at + len(rest) - len(rest.lstrip(_FILL))]


def _collapsed(code: str, group: re.Pattern[str], mark: str) -> str:
    count = 1
    while count:
        code, count = group.subn(lambda match: mark.ljust(len(match[0]), _FILL), code)
    return code


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _plain(code: str) -> str:
    """The outline, without attributes and the like, which could pass for a function's name and parameters."""
    code = (
        _POINTER_NAME.sub(lambda match: match[1].rjust(len(match[0])), code) if "(*" in code or "(&" in code else code
    )
    return _COMPUTED.sub(lambda match: "int".ljust(len(match[0])), _NOISE.sub(_blank, outline(code)))


def _function(shape: str) -> re.Match[str] | None:
    first = shape.find(ROUND)
    if first < 0 or "=" in shape[:first] or CURLY in shape[:first]:
        return None
    return _CALLED.search(shape, 0, first + 1)


def _closing(code: str, opening: int) -> int:
    depth = 0
    for brace in _BRACE.finditer(code, opening):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.end()
    return len(code)


def split(code: str, start: int = 0, end: int | None = None) -> Iterator[Piece]:
    """`code` is masked. The same goes for the members of a class."""
    scopes: list[Scope] = [()]
    inline: set[Scope] = set()
    at, head = start, ""  # The head has `{}` and spaces for what stood in braces.
    end = len(code) if end is None else end
    while mark := _MARK.search(code, at, end):
        head, at = head + code[at : mark.start()], mark.end()
        piece = None
        if mark[0] == "}":
            piece = Piece("close", start, at, scopes.pop() if len(scopes) > 1 else ())
        elif mark[0] == ";":
            piece = _declaration(head, _plain(head), Piece("other", start, at, scopes[-1]), code)
        elif block := _BLOCK.fullmatch(shape := _plain(head)):
            names = tuple(_WORD.findall(block["name"] or ""))
            if is_inline := bool(block["inline"]) or (*scopes[-1], *names) in inline:
                inline.add((*scopes[-1], *names))  # It stays so when it is opened again without the word.
            scopes.append(scopes[-1] if is_inline else (*scopes[-1], *names))
            piece = Piece("open", start, at, scopes[-1], names if is_inline else ())
        else:
            at = _closing(code, mark.start())
            if head.count("(") == head.count(")") and not _GOES_ON.match(code, at, end) and _function(shape):
                piece = _declaration(head, shape, Piece("other", start, at, scopes[-1]), code)
            # Only the offsets before a function's parameters matter, and a class may be long.
            head += "{}" if piece or code[at : at + 1] == ";" else "{".ljust(at - mark.start() - 1) + "}"
        if piece:
            yield piece
            start, head = at, ""


def _declaration(head: str, shape: str, piece: Piece, code: str) -> Piece:
    words = _WORD.findall(shape)
    is_template = bool(re.match(r"\s*+template\s*+<", head))
    piece = piece._replace(on_device=bool(_ON_DEVICE.search(head)), is_template=is_template)
    if not words or "template" in words[:2]:  # An explicit instantiation.
        return piece
    if words[0] in ("static_assert", "_Static_assert"):
        return piece._replace(kind="assertion")
    if words[:2] == ["using", "namespace"]:
        return piece._replace(kind="directive", qualifier=tuple(words[2:]))
    if words[0] == "namespace":
        return piece._replace(kind="namespace_alias", names=tuple(words[1:2]), qualifier=tuple(words[2:]))
    if words[0] == "using" and "=" in shape:
        return piece._replace(kind="alias", names=tuple(words[1:2]))
    if words[0] == "using":
        return piece._replace(kind="using", names=(words[-1],), qualifier=tuple(words[1:-1]))
    if "typedef" not in words and (function := _function(shape)):
        is_for_literals = function[2] == OPERATOR and _LITERAL_OPERATOR.search(head)
        return piece if is_for_literals else _named(piece, "function", function, function.end() - 1)
    names: list[str] = []
    if tag := _TAG.search(shape + ";"):
        body, piece = shape.find(CURLY), piece._replace(kind="class")
        if tag[3]:
            piece = _named(piece, "class", tag, tag.start(4), first=2)
        if tag[1] == "enum" and body >= 0 and not {"class", "struct"} & set(words):
            listed = outline(code[piece.start + body + 1 : _closing(code, piece.start + body) - 1]).split(",")
            names += (name for each in listed for name in _WORD.findall(each)[:1])
        shape = shape[body + 1 :] if body >= 0 else ""
    for declarator in shape.split(","):
        if last := _LAST.search(declarator.partition("=")[0]):
            if piece.kind == "other":
                piece = _named(piece, "alias" if "typedef" in words else "variable", last, last.start(3))
            else:
                names.append(last[2])
    return piece._replace(names=(*piece.names, *names))


def _named(piece: Piece, kind: Kind, match: re.Match[str], brackets: int, first: int = 1) -> Piece:
    qualifier, name, arguments = match.group(first, first + 1, first + 2)
    return piece._replace(
        kind=kind,
        names=(name,),
        qualifier=tuple(_WORD.findall(qualifier)),
        is_specialization=bool(arguments),
        brackets=brackets,
    )


def without_host_bodies(text: str, code: str, piece: Piece) -> tuple[str, str]:
    """Its text and its code, in which a host function, alone or in a class, is only declared. Lines stay."""
    pieces, at = [], piece.start
    for start, end in _host_bodies(code, piece):
        pieces += (text[at:start], ";", only_lines(text[start:end]))
        at = end
    whole = "".join((*pieces, text[at : piece.end]))
    return whole, masked(whole) if pieces else code[piece.start : piece.end]


def only_lines(text: str) -> str:
    """Its line ends, and the marks that say which file and line come next."""
    return re.sub(r"(?m)^(?!# \d|#pragma pack).+", "", text)


def _host_bodies(code: str, piece: Piece) -> Iterator[tuple[int, int]]:
    own = code[piece.start : piece.end]
    if piece.kind == "function" and not piece.on_device and own.endswith("}"):
        shape = _plain(own)
        body = re.compile(r"(?<!:):(?!:)|`|\btry\b").search(shape, piece.brackets)
        if body and not re.search(r"\bauto\b", own[: piece.brackets]):
            yield piece.start + body.start(), piece.end
    elif piece.kind == "class":
        offset, members = _inside_class(code, piece)
        for member in split(members):
            yield from ((offset + start, offset + end) for start, end in _host_bodies(members, member))


def _inside_class(code: str, piece: Piece) -> tuple[int, str]:
    """Where its members begin, and their code without labels such as `public:`."""
    if (body := outline(code[piece.start : piece.end]).find(CURLY)) < 0:
        return piece.end, ""
    opening = piece.start + body
    return opening + 1, _ACCESS.sub(_blank, code[opening + 1 : _closing(code, opening) - 1])


def optional_members(code: str, piece: Piece) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each function of a class that nothing can call without naming it."""
    offset, members = _inside_class(code, piece)
    for member in split(members):
        own = members[member.start : member.end]
        if member.kind == "function" and member.names[0] not in (*piece.names, *_IMPLICIT) and not _VIRTUAL.search(own):
            # A label before it stays, and a pragma goes with it.
            start, end = offset + member.start, offset + member.end
            labels = _ACCESS.finditer(code, start, end - len(own.lstrip()))
            yield member.names[0], max((label.end() for label in labels), default=start), end
