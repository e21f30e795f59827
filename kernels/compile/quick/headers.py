"""The headers that are not the user's: preprocessed and indexed once for a source, and shared by all workers.

Each header that the user's files include gets a stand-in, which holds only its macros. So a configuration preprocesses
only the user's own files.
"""

import hashlib
import json
import os
import pickle
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from ....system.locks import in_turn
from ....system.scratch import write_atomically
from ...cpp.directives import DEFINITION, DIRECTIVE, code_only, included
from ..flags import AFTER_THE_HEADERS
from ..messages import Request
from ..nvcc import WRAPPER, nvcc_for
from .needs import Index

ENCODING = "latin-1"  # Any bytes, one character each.
_FIRST = "cuda_runtime.h"  # nvcc includes it before the source.
_OUTPUT = "mctl.ii"
_READY, _OWN = "inputs", "folders"
_LIBRARY_BYTES = 2**20  # Less than this is read anew for each configuration in about the time of a quick build.
_LINK = re.compile(r"(?:\./)?mctl-include-(\d+)/(.*)")
_INPUT = re.compile(r"\bmctl_header\b.*?\bmctl_end\b", re.DOTALL)
_MARKER = re.compile(r"(?m)^# \d.*$")
_DIRECTIVE = re.compile(
    r'\n#(?: \d+ "(?P<file>.*)"(?: (?P<flag>[12]))?.*|include\w* [<"](?P<header>.*)[">].*'
    r"|(?P<macro>(?:define|undef) .*)|pragma (?:GCC|nv_diag).*)"
)
_SPACES = bytes(byte if chr(byte).isalnum() or chr(byte) == "_" else ord(" ") for byte in range(256))


class PreprocessError(Exception):
    """The preprocessor has failed. The argument is its log."""


@dataclass(frozen=True)
class Headers:
    """These are the prepared headers of one source, in a folder of its private copy."""

    folder: Path

    def index(self) -> Index:
        return pickle.loads((self.folder / "index").read_bytes())  # A worker of this task wrote it.

    def preprocess(self, request: Request) -> tuple[str, str]:
        """The user's own text, and all that the headers could see of the configuration."""
        own = json.loads((self.folder / _OWN).read_bytes())
        text = _preprocessed(request._replace(include=(*own, str(self.folder / "include"))))
        inputs = " ".join(_MARKER.sub("", "\n".join(_INPUT.findall(text))).split())
        return _INPUT.sub(lambda match: re.sub(r"(?m)^(?!# \d).+", "", match[0]), text), inputs


def usual_headers(request: Request) -> Headers:
    """Those of the first configuration that was built with these flags."""
    return _prepared(request, None)


def own_text(request: Request, headers: Headers) -> tuple[Headers, str]:
    """A configuration that includes other headers, or changes a macro that they read, gets headers of its own."""
    text, inputs = headers.preprocess(request)
    if inputs != (headers.folder / _READY).read_text(ENCODING):
        headers = _prepared(request, inputs)
        text, _ = headers.preprocess(request)
    return headers, text


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:24]


def _prepared(request: Request, inputs: str | None) -> Headers:
    options = (each for each in request.options if not each.startswith(AFTER_THE_HEADERS))
    flags = [option.partition("=")[0] if option.startswith("-D") else option for option in options]
    headers = Headers(Path(request.scratch, f"mctl-headers-{digest(repr((flags, inputs)))}"))
    with in_turn(headers.folder / "lock"):
        if not (headers.folder / _READY).exists():
            _prepare(request, headers.folder)
            write_atomically(headers.folder / _READY, headers.preprocess(request)[1].encode(ENCODING))
    return headers


def _preprocessed(request: Request, *options: str) -> str:
    with nvcc_for(request) as nvcc:
        status, log = nvcc.run("-E", "-w", *options, WRAPPER, "-o", _OUTPUT)
        if status != 0:
            raise PreprocessError(log or f"error: nvcc ended with status {status}")
        return (nvcc.folder / _OUTPUT).read_text(ENCODING)


def _prepare(request: Request, folder: Path) -> None:
    whole = _preprocessed(request, "-Xcompiler=-dD,-dI")
    own = [each for each in request.include if _is_own(Path(each), request)]
    write_atomically(folder / _OWN, json.dumps(own).encode())
    library: list[str] = []
    macros: dict[str, list[str]] = defaultdict(list, {_FIRST: []})
    files: dict[bool, set[Path]] = {True: set(), False: set()}
    is_own, header, at = [True], _FIRST, 0
    for line in _DIRECTIVE.finditer(whole):
        if not is_own[-1]:
            library.append(whole[at : line.start()])
        at = line.end()
        if line["flag"] == "1":
            path, found_in = _path_of(line["file"], request)
            is_own.append(is_own[-1] and (found_in in own if found_in else path.is_relative_to(request.scratch)))
            files[is_own[-1]].add(path)
        elif line["flag"] == "2":
            is_own.pop()
        elif line["header"] and is_own[-1] and files[True]:
            header = line["header"]
        elif line["macro"] and not is_own[-1]:
            macros[header].append(f"#{line['macro']}\n")
    texts = [path.read_text(ENCODING) for path in files[True] if path.is_file()]
    defined = {name for text in texts for name in re.findall(r"#\s*(?:define|undef)\s+(\w+)", text)}
    defined |= {option[2:].partition("=")[0] for option in request.options if option.startswith("-D")}
    read = " ".join(sorted(_mentioned(defined, files[False])))
    for name in {*macros, *(name for text in texts for name in included(text))}:
        if not name.startswith("/") and ".." not in name:
            lines = ["#pragma once\n", f'mctl_header "{name}" {read} mctl_end\n', *macros[name]]
            write_atomically(folder / "include" / name, "".join(lines).encode(ENCODING))
    index = Index()
    index.extend(re.sub(r"\n\s+", "\n", "".join(library)) + "\n")
    write_atomically(folder / "index", pickle.dumps(index))


def _is_own(folder: Path, request: Request) -> bool:
    """A large library that the user keeps beside their code, such as CUTLASS, is not theirs unless it is tuned."""
    if not folder.is_relative_to(request.scratch):
        return False
    if Path(request.path).is_relative_to(folder):
        return True
    files = list(filter(Path.is_file, folder.rglob("*")))
    is_small = sum(each.stat().st_size for each in files) < _LIBRARY_BYTES
    return is_small or bool(_mentioned(set(request.tuned_macros), files))


def _path_of(written: str, request: Request) -> tuple[Path, str | None]:
    """The file that a line of the preprocessor names, and the request's header folder in which it was found."""
    name = os.fsdecode(re.sub(r"\\(.)", r"\1", written).encode(ENCODING))
    if link := _LINK.match(name):
        return Path(request.include[int(link[1])], link[2]), request.include[int(link[1])]
    return Path(name), None


def _mentioned(names: set[str], files: Iterable[Path]) -> set[str]:
    """Outside comments, and other than as a macro's parameter."""

    def without_parameters(line: re.Match[str]) -> str:
        definition = DEFINITION.match(line["rest"]) if line["word"] == "define" else None
        if definition is None or not definition["parameters"]:
            return line[0]
        return " ".join(_words(definition["body"]) - _words(definition["parameters"]))

    found: set[str] = set()
    for path in filter(Path.is_file, files):
        if (names - found) & _words(text := path.read_text(ENCODING)):
            found |= names & _words(DIRECTIVE.sub(without_parameters, code_only(text)))
    return found


def _words(text: str) -> set[str]:
    return set(text.encode(ENCODING).translate(_SPACES).decode(ENCODING).split())
