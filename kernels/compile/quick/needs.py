"""Which declarations a kernel needs. It goes by names, so it keeps some that a compiler would not."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .pieces import OPERATOR, Piece, Scope, inside, masked, optional_members, outline, split, without_host_bodies

_KEYWORD = (
    r"(?:using|return|typename|const|constexpr|static|inline|typedef|case|else|new|public|private|struct|class)\b"
)
_MENTION = re.compile(
    rf"(?:(\.(?<!\.\.)|->|[>)]::|::)\s*+(?:template\s+)?)?\b(?!{_KEYWORD})"
    r"([A-Za-z_]\w*+(?:\s*+::\s*+[A-Za-z_]\w*+)*)(\s*+[(<])?"
)
_TRAILING_TYPE = re.compile(r"[)}][\s\w]*+->")
_LOCAL_DIRECTIVE = re.compile(r"\b(?:using\s+namespace|namespace\s+(\w++)\s*+=)([\w\s:]+);")
_TYPE_PARAMETER = re.compile(r"\b(?:class|typename)[\s.]+(\w++)\s*+[,>=]")
_BEFORE_A_TYPE = r"(?:\b(?:const|volatile|struct|class|enum|union|typedef|__extension__)\b|\s)*(?:::)?"
_LEADING_TYPE = re.compile(rf"{_BEFORE_A_TYPE}((?:\w++\s*+::\s*+)*\w++)\b(?!\s*+(?:\\\s*+)?::)")
_WORD = re.compile(r"\w++")
_MAX_ALIASES = 8
_ALWAYS = ("open", "close", "directive", "namespace_alias")


@dataclass
class Index:
    """An index holds the pieces of a text, by the names that they declare."""

    text: str = ""
    code: str = ""
    pieces: list[Piece] = field(default_factory=list)
    named: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    namespaces: dict[Scope, Scope] = field(default_factory=lambda: {(): ()})
    """Each way to write one, with the namespace that it means."""
    used: dict[Scope, set[Scope]] = field(default_factory=lambda: defaultdict(set))
    """By `using namespace`."""

    def extend(self, text: str) -> range:
        """Returns the numbers of the new pieces."""
        first, start = len(self.pieces), len(self.text)
        self.text, self.code = self.text + text, self.code + masked(text)
        for number, piece in enumerate(split(self.code, start), first):
            scope, names = piece.scope, piece.names
            if piece.kind == "open":
                self.namespaces |= {scope[:depth]: scope[:depth] for depth in range(len(scope) + 1)}
                self.namespaces |= {(*scope, name): scope for name in names}
            elif piece.kind in ("directive", "namespace_alias"):
                self.link(scope, names[0] if names else None, piece.qualifier)
            elif piece.qualifier and piece.kind != "using":
                home, rest = self.resolve(scope, piece.qualifier)
                piece = piece._replace(scope=scope if rest[:1] == piece.qualifier[:1] else home, qualifier=rest)
                names = rest[:1] or names  # A member that is defined outside its class goes with the class.
            for name in names if piece.kind not in _ALWAYS else ():
                self.named[name].append(number)
            self.pieces.append(piece)
        return range(first, len(self.pieces))

    def link(self, scope: Scope, alias: str | None, path: Scope) -> None:
        target, rest = self.resolve(scope, path)
        if not rest and alias:
            self.namespaces[*scope, alias] = target
        elif not rest:
            self.used[scope].add(target)

    def seen_in(self, scopes: Iterable[Scope]) -> list[Scope]:
        """With those that they use."""
        found = list(scopes)
        for scope in found:
            found += (each for each in self.used.get(scope, ()) if each not in found)
        return found

    def around(self, scope: Scope) -> list[Scope]:
        """Where a name without a qualifier is looked for, the nearest first."""
        return self.seen_in(scope[:depth] for depth in range(len(scope), -1, -1))

    def resolve(self, scope: Scope, path: Scope) -> tuple[Scope, Scope]:
        """The namespace that the start of the path names, and the rest of the path."""
        home, places = scope, self.around(scope)
        for depth, name in enumerate(path):
            inner = next((self.namespaces[key] for each in places if (key := (*each, name)) in self.namespaces), None)
            if inner is None:
                return home, path[depth:]
            home, places = inner, self.seen_in([inner])
        return home, ()

    def meanings(self, scope: Scope, path: Scope) -> list[int]:
        """The pieces that declare the first name of the path that is no namespace's."""
        found: list[int] = []
        # `std` may be the library's or `cuda::std`, so each enclosing namespace is tried.
        for depth in range(len(scope) + 1) if len(path) > 1 else [len(scope)]:
            home, rest = self.resolve(scope[:depth], path[:-1])
            rest += path[-1:]
            places = self.around(scope) if len(rest) == len(path) else self.seen_in([home])
            found += (each for each in self.named.get(rest[0], ()) if self.pieces[each].scope in places)
        return list(dict.fromkeys(found))


class Needs:
    """These are the pieces that some first ones need, each with the text that stands for it.

    A name brings every type and variable that it may mean. A function, an operator or a specialization comes along
    once all the classes that it takes are there. Of a library's class, a function comes along once it is named.
    """

    def __init__(self, index: Index, first: Iterable[int], library_end: int) -> None:
        self._index = index
        self._library_end = library_end
        self._words: set[str] = set()
        self._classes_read: dict[int, tuple[str, str, list[tuple[str, int, int]]]] = {}
        self._left_out: dict[int, set[str]] = {}
        self.kept: dict[int, str] = {}
        self._waiting = list(first)
        self._looked_up: set[tuple[Scope, str, bool]] = set()
        self._optional: dict[int, list[list[int]]] = {}
        self._by_arguments = {each for each in index.named.get(OPERATOR, ()) if index.pieces[each].on_device}
        self._called: list[list[int]] = []
        self._homes: set[Scope] = {()}
        while self._waiting:
            while self._waiting:
                self._keep(self._waiting.pop())
            self._waiting = self._now_possible() or self._now_named() or self._lacking()

    def _keep(self, number: int) -> None:
        if number in self.kept:
            return
        index, piece = self._index, self._index.pieces[number]
        whole = piece._replace(on_device=True) if self._is_also_for_device(piece) else piece
        if piece.kind == "class" and number < self._library_end:
            self.kept[number], code = self._with_named_members(number)
        else:
            self.kept[number], code = without_host_bodies(index.text, index.code, whole)
        self._words.update(_WORD.findall(code))
        if piece.kind == "class":
            self._homes.add(piece.scope)
        for alias, path in _LOCAL_DIRECTIVE.findall(code):
            index.link(piece.scope, alias or None, tuple(_WORD.findall(path)))
        for before, written, call in set(_MENTION.findall(_TRAILING_TYPE.sub(") ", code))):
            key = () if before == "::" else piece.scope, written, bool(call) or piece.kind == "using"
            if (before in ("", "::") or "::" in written) and key not in self._looked_up:
                self._looked_up.add(key)
                self._look_up(*key)

    def _with_named_members(self, number: int) -> tuple[str, str]:
        """The text and the code of a class."""
        if number not in self._classes_read:
            text, code = without_host_bodies(self._index.text, self._index.code, piece := self._index.pieces[number])
            members = optional_members(code, piece._replace(start=0, end=len(code)))
            self._classes_read[number] = text, code, list(members)
        text, code, members = self._classes_read[number]
        unnamed = [member for member in members if member[0] not in self._words]
        self._left_out[number] = {name for name, _, _ in unnamed}
        for _, start, end in reversed(unnamed):
            text, code = f"{text[:start]}\n{text[end:]}", f"{code[:start]}\n{code[end:]}"
        return text, code

    def _now_named(self) -> list[int]:
        """The classes that have to be written again, with more members."""
        again = [number for number, names in self._left_out.items() if not names.isdisjoint(self._words)]
        for number in again:
            del self.kept[number]
        return again

    def _is_also_for_device(self, piece: Piece) -> bool:
        """The toolkit declares `std::abs` and its like for the device, and the host's library defines them."""
        index = self._index
        others = (index.pieces[each] for name in piece.names for each in index.named.get(name, ()))
        declared = (each for each in others if each.on_device and index.code[each.end - 1] == ";")
        return piece.kind == "function" and any(each.scope == piece.scope for each in declared)

    def _look_up(self, scope: Scope, written: str, is_call: bool) -> None:
        index, path = self._index, tuple(_WORD.findall(written))
        if path[-1] == OPERATOR and len(path) == 1:
            return
        found = index.meanings(scope, path)
        for number in found:
            piece = index.pieces[number]
            if piece.kind == "function" and not piece.on_device and (piece.qualifier or piece.is_specialization):
                continue
            if piece.is_specialization or (piece.kind == "function" and not piece.qualifier):
                self._offer(number)
            else:
                self._waiting.append(number)
        functions = [each for each in found if each in self._optional and not index.pieces[each].is_specialization]
        self._called.append([each for each in functions if is_call or index.pieces[each].on_device])
        if is_call and len(path) == 1:
            others = ((each, index.pieces[each]) for each in index.named.get(path[0], ()))
            self._by_arguments |= {each for each, piece in others if piece.kind == "function" and piece.on_device}

    def _offer(self, number: int) -> None:
        if number not in self._optional:
            piece = self._index.pieces[number]
            code = self._index.code[piece.start : piece.end]
            listed = inside(code, outline(code), piece.brackets) if piece.kind != "using" else ""
            own = _TYPE_PARAMETER.findall(code[: piece.brackets])
            taken = (self._classes(piece.scope, each, own) for each in outline(listed).split(",") if "=" not in each)
            self._optional[number] = [classes for classes in taken if classes]

    def _classes(self, scope: Scope, shape: str, own: list[str], depth: int = 0) -> list[int]:
        """Those that this outline of a parameter may be of. Empty if it may be of any other type."""
        index, leading = self._index, _LEADING_TYPE.match(shape)
        if not leading or leading[1] in own or depth > _MAX_ALIASES:
            return []
        found: list[int] = []
        for number in index.meanings(scope, tuple(_WORD.findall(leading[1]))):
            piece = index.pieces[number]
            if piece.kind == "class":
                found.append(number)
            elif piece.kind in ("alias", "using"):
                meant = outline(index.code[piece.start : piece.end]).rpartition("=")[2].replace("using", "", 1)
                if piece.is_template or not (classes := self._classes(piece.scope, meant, [], depth + 1)):
                    return []
                found += classes
        return found

    def _now_possible(self) -> list[int]:
        pieces = self._index.pieces
        for number in self._by_arguments:
            if pieces[number].scope in self._homes and not pieces[number].qualifier:
                self._offer(number)
        waiting = ((number, taken) for number, taken in self._optional.items() if number not in self.kept)
        return [number for number, taken in waiting if all(not self.kept.keys().isdisjoint(each) for each in taken)]

    def _lacking(self) -> list[int]:
        """A name that is called must mean something, even in a template that is never used."""
        called, self._called = self._called, []
        return [found[0] for found in called if found and self.kept.keys().isdisjoint(found)]


def library_text(index: Index, kept: dict[int, str], end: int) -> Iterator[str]:
    """Of the pieces before `end`. A namespace with nothing in it is opened only once."""
    unopened: list[str] = []
    opened: set[tuple[Scope, str]] = set()
    for number, piece in enumerate(index.pieces[:end]):
        text = index.text[piece.start : piece.end] if piece.kind in _ALWAYS else kept.get(number, "")
        if piece.kind == "close" and unopened:
            unopened.pop()
        elif piece.kind == "open" and (piece.scope, text.strip()) in opened:
            unopened.append(text)
        elif text:
            opened.add((piece.scope, text.strip() if piece.kind == "open" else ""))
            yield from (*unopened, text, "\n")
            unopened.clear()
