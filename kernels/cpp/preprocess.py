"""Enough of the C preprocessor to see the code that is compiled.

A real one would replace `TILE` by 16, and the names of the numbers are what a draft is after. So this one follows
includes and conditions and expands macros, but leaves a macro that stands for a number as its name. Lines keep their
numbers.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from .arithmetic import value_of_text
from .directives import DEFINITION, Expander, Macro, on_one_line
from .names import IDENTIFIER
from .source import SourceTree, absolute
from .source_file import SourceFile

_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
_ARITHMETIC = re.compile(r"[\w\s()+\-*/%<>.?:!&|=]+")
_PREDEFINED = {
    "__CUDACC__": "1",
    "__NVCC__": "1",
    "__CUDA_ARCH__": "900",
    "__CUDACC_VER_MAJOR__": "13",
    "CUDART_VERSION": "13000",
    "CUDA_VERSION": "13000",
    "__cplusplus": "201703",
    "__linux__": "1",
}


class Preprocessed:
    """A source and its headers, as a compiler would see them with these macros from the build."""

    def __init__(self, tree: SourceTree, defines: Mapping[str, str]) -> None:
        self._tree = tree
        self.texts: dict[Path, str] = {}
        """Of the files that are really included, without their directives."""
        self.macros: dict[str, Macro] = {}
        self.numbers: set[str] = set()
        """The macros that stand for a number."""
        self.steering: list[tuple[Path, int, str]] = []
        """Each name in an `#if` or a `#pragma unroll`, with its file and its line from 0."""
        self.missing: list[str] = []
        """The headers that were not found, as written: in quotes or angle brackets."""
        self._expanded = Expander(lambda name: None if name in self.numbers else self.macros.get(name)).expanded
        self._with_numbers = Expander(self.macros.get).expanded
        for name, body in (_PREDEFINED | dict(defines)).items():
            self._define(f"{name} {body}")
        for path in (*tree.first, tree.main, *tree.linked):
            self._read(absolute(path))

    def _read(self, path: Path) -> None:
        self.texts[path] = ""
        source = SourceFile(path, self._tree.texts[path])
        code, pieces, start, line = source.uncommented, [], 0, 0
        branches: list[bool | None] = []  # For each open #if: this branch is taken, or one may yet be, or None will.

        def keep(text: str) -> str:
            return self._expanded(text) if all(branches) else "\n" * text.count("\n")

        for directive in source.directives:
            span, word, rest = directive.span, directive.word, on_one_line(directive.rest.text)
            pieces += (keep(code[start : span.start]), "\n" * span.text.count("\n"))
            line += code.count("\n", start, span.end)
            start = span.end
            if all(branches) and (word == "if" or (word == "pragma" and rest.startswith("unroll"))):
                names = IDENTIFIER.findall(_DEFINED.sub("", rest.removeprefix("unroll")))
                self.steering += ((path, line, name) for name in names)
            if word in ("if", "ifdef", "ifndef"):
                test = {"if": rest, "ifdef": f"defined {rest}", "ifndef": f"!defined {rest}"}[word]
                branches.append(self._holds(test) if all(branches) else None)
            elif word in ("elif", "else") and branches:
                branches[-1] = (word == "else" or self._holds(rest)) if branches[-1] is False else None
            elif word == "endif" and branches:
                branches.pop()
            elif all(branches):
                self._obey(word, rest, path)
        self.texts[path] = "".join((*pieces, keep(code[start:])))

    def _obey(self, word: str, rest: str, path: Path) -> None:
        if word == "define":
            self._define(rest)
        elif word == "undef":
            self.macros.pop(rest, None)
            self.numbers.discard(rest)
        elif word == "include" and (named := re.match(r'"[^"]+"|<[^>]+>', self._expanded(rest))):
            folders = (path.parent, self._tree.main.parent, *self._tree.include)
            places = (absolute(folder / named[0][1:-1]) for folder in folders)
            if (found := next((each for each in places if each in self._tree.texts), None)) is None:
                self.missing.append(named[0])
            elif found not in self.texts:
                self._read(found)

    def _define(self, text: str) -> None:
        if not (definition := DEFINITION.match(text)):
            return
        name, macro = definition["name"], Macro.of(definition)
        if macro.parameters is None and self._is_number(plain := self._expanded(macro.body)):
            self.macros[name] = Macro(plain)
            self.numbers.add(name)
        else:
            self.macros[name] = macro
            self.numbers.discard(name)

    def _is_number(self, body: str) -> bool:
        if not _ARITHMETIC.fullmatch(body) or re.search(r"\w\s*\(|::|<\s*\w+\s*>", body):
            return False
        return bool(re.search(r"\b(\d|true\b|false\b)", body) or self.numbers.intersection(IDENTIFIER.findall(body)))

    def _holds(self, condition: str) -> bool:
        text = self._with_numbers(_DEFINED.sub(lambda name: str(int((name[1] or name[2]) in self.macros)), condition))
        return bool(value_of_text(IDENTIFIER.sub(lambda name: str(int(name[0] == "true")), text)))
