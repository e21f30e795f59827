"""nvcc's quick build: of the source and its headers, only the declarations that the kernel needs are compiled."""

import json
import re

from ....system.locks import in_turn
from ....system.scratch import write_atomically
from ..messages import Compiled, Request
from ..nvcc import nvcc_for, processor_seconds
from .headers import ENCODING, Headers, PreprocessError, digest, own_text, usual_headers
from .needs import Needs, library_text
from .pieces import Piece, masked, only_lines, split, without_host_bodies

_REDUCED = "mctl.cup"  # nvcc takes such a file as preprocessed.
_NUMBER = re.compile(r"\b(?:\d[\w.']*|true\b|false\b)")
_DEVICE_DATA = re.compile(r"__attribute__\s*\(\((?:device|constant|managed)\)\)")
_PROBES = re.compile(r"\bmctl_(?:probe|kept_\d+)\b")


def compile_reduced(request: Request) -> Compiled:
    """Its processor seconds leave out what is done once. The user's own lines keep their numbers."""
    try:
        headers = usual_headers(request)
        started = processor_seconds()
        headers, text = own_text(request, headers)
    except PreprocessError as error:
        return Compiled(str(error))
    code = masked(text)
    started -= processor_seconds()
    library, kept = _selection(headers, text, code)
    started += processor_seconds()
    own = (_written(text, code, piece, is_kept) for piece, is_kept in zip(split(code), kept, strict=True))
    with nvcc_for(request) as nvcc:
        (nvcc.folder / _REDUCED).write_text("".join(('# 1 "headers" 3\n', library, *own, "\n")), ENCODING)
        return nvcc.compile(_REDUCED, "-w")._replace(processor_seconds=processor_seconds() - started)


def _selection(headers: Headers, text: str, code: str) -> tuple[str, list[bool]]:
    """As `_needed`. That depends on names alone, so most trials share it."""
    stored = headers.folder / digest(" ".join(_NUMBER.sub("0", code).split()))
    with in_turn(stored.with_suffix(".lock")):
        if not stored.exists():
            write_atomically(stored, json.dumps(_needed(headers, text)).encode())
    library, kept = json.loads(stored.read_bytes())
    return library, kept


def _written(text: str, code: str, piece: Piece, is_kept: bool) -> str:
    if is_kept or piece.kind in ("open", "close", "directive", "namespace_alias"):
        return without_host_bodies(text, code, piece)[0]
    return only_lines(text[piece.start : piece.end])


def _needed(headers: Headers, text: str) -> tuple[str, list[bool]]:
    """The text of what is needed of the headers, and for each piece of the user's text whether it is needed."""
    index = headers.index()
    own = index.extend(text)
    kept = Needs(index, (number for number in own if _is_root(index.pieces[number], index.code)), own.start).kept
    return "".join(library_text(index, kept, own.start)), [number in kept for number in own]


def _is_root(piece: Piece, code: str) -> bool:
    """All of the user's device variables stay, so that each keeps its place, and so do the assertions."""
    own = code[piece.start : piece.end]
    is_data = piece.kind in ("variable", "class") and _DEVICE_DATA.search(own.partition("{")[0])
    return bool(is_data or piece.kind == "assertion" or _PROBES.search(own))
