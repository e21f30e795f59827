"""Reading text files as people save them, and changing their text so that every other byte stays."""

import difflib
import gzip
import io
import logging
import os
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..records.errors import InputError

MAX_FILE_BYTES = 64 * 2**20
_CHECK_PATH = "check the path and its permissions"
_CHUNK_BYTES = 2**20
_LOOKALIKES = ("Zs", "Cf", "Pi", "Pf", "Pd")  # Unicode's spaces, invisible marks, curly quotes and dashes.
_GZIP_MAGIC = b"\x1f\x8b"
# They are tried in order, after the one that a byte-order mark names. Latin-1 reads the five bytes that Windows-1252
# lacks, and any others, so the library never gets as far as asking a statistical guesser that happens to be installed.
_ENCODINGS = ("utf-8", "windows-1252", "latin-1")
_ENDING = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")

logging.getLogger("bs4.dammit").disabled = True  # It warns of every empty file.


@dataclass(frozen=True)
class SavedText:
    """A saved text is a file's bytes taken apart: they are `mark + raw.encode(encoding)`."""

    mark: bytes
    """The byte-order mark, or nothing."""
    raw: str
    """With the file's own line endings."""
    encoding: str

    @classmethod
    def of(cls, data: bytes) -> "SavedText":
        from bs4.dammit import UnicodeDammit  # Here, because a command that reads no file need not wait for it.

        read = UnicodeDammit(data, user_encodings=_ENCODINGS)
        assert read.unicode_markup is not None and read.original_encoding is not None
        return cls(data[: len(data) - len(read.markup)], read.unicode_markup, read.original_encoding)


def read_bytes(path: Path, fix: str = _CHECK_PATH, most_bytes: int = MAX_FILE_BYTES) -> bytes:
    with _opened(path, fix) as file:
        return _at_most(file, most_bytes, f"{path} is larger than")


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES, may_be_cut: bool = False) -> str:
    """The file may be packed with gzip. The limit then holds for what it unpacks to.

    With `may_be_cut`, a packed file that ends early gives what it holds.
    """
    with _unpacked(path, may_be_cut) as file:
        verb = "unpacks to over" if isinstance(file, gzip.GzipFile) else "is larger than"
        return decode(_at_most(file, most_bytes, f"{path} {verb}"))


def read_start(path: Path, count_bytes: int) -> str:
    with _unpacked(path, may_be_cut=True) as file:
        return decode(file.read(count_bytes))


def decode(data: bytes) -> str:
    """The text of a file's bytes, with every line ending as a newline."""
    return with_newlines(SavedText.of(data).raw)


def with_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def byte_characters(data: bytes) -> str:
    """One character for each byte, so that a match's span is a span of the file. A byte-order mark becomes spaces."""
    start = len(SavedText.of(data).mark)
    return " " * start + data[start:].decode("latin-1")


def resaved(path: Path, data: bytes, text: str) -> bytes:
    """`data`, changed so that `decode` reads it as `text`."""
    saved = SavedText.of(data)
    with suppress(UnicodeEncodeError):
        after = saved.mark + "".join(_with_own_endings(saved.raw, text)).encode(saved.encoding)
        if decode(after) == text:
            return after
    raise InputError(f"{path} cannot be edited in the encoding that it has", "save it as UTF-8, and tune again")


def _with_own_endings(raw: str, new: str) -> Iterator[str]:
    """The pieces of `new`. A line ending that `raw` has too is written as there, and any other in its usual way."""
    endings = _ENDING.findall(raw) or ["\n"]
    usual = max(dict.fromkeys(endings), key=endings.count)
    if len(set(endings)) == 1:  # Comparing texts is slow where many lines are alike.
        yield new.replace("\n", usual)
        return
    raw_lines, old_lines, new_lines = map(_LINE.findall, (raw, with_newlines(raw), new))
    for tag, start, end, new_start, new_end in difflib.SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        before, after = raw_lines[start:end], new_lines[new_start:new_end]
        if tag == "equal":
            yield from before
        elif len(before) == len(after):
            yield from (_changed_lines(*pair, usual) for pair in zip(before, after, strict=True))
        else:
            yield _changed_lines("".join(before), "".join(after), usual)


def _changed_lines(raw: str, new: str, usual: str) -> str:
    if set(_ENDING.findall(raw)) <= {usual}:
        return new.replace("\n", usual)
    characters = re.findall(r"\r\n|.", raw, re.DOTALL)
    changes = difflib.SequenceMatcher(None, with_newlines(raw), new, autojunk=False).get_opcodes()
    return "".join(
        "".join(characters[start:end]) if tag == "equal" else new[new_start:new_end].replace("\n", usual)
        for tag, start, end, new_start, new_end in changes
    )


def syntax_fix(line: str) -> str:
    """The fix for a line that does not parse. Text from a web page or a word processor looks right and is not."""
    if line.lstrip().startswith("```"):
        return "remove the lines with ``` round the text"
    for character in line:
        if not character.isascii() and unicodedata.category(character) in _LOOKALIKES:
            name = unicodedata.name(character, "character").lower()
            return f"the line holds a {name} (U+{ord(character):04X}): type it again, with plain spaces and quotes"
    return "correct the syntax there"


@contextmanager
def _opened(path: Path, fix: str) -> Iterator[io.BufferedReader]:
    if "\0" in str(path):
        raise InputError(f"{str(path)!r} cannot be the name of a file", fix)
    try:
        with path.open("rb") as file:
            if _is_of_a_process(file):
                raise InputError(f"{path} leads into /proc, which mctl does not read", "name an ordinary file")
            yield file
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError.at(path, "", f"damaged gzip file: {error}", "copy or record it again") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", fix) from None


def _is_of_a_process(file: io.BufferedReader) -> bool:
    """/proc/self/environ holds the API key, and what a source includes is copied to the ledger and to a cluster."""
    try:
        return os.fstat(file.fileno()).st_dev == Path("/proc/self").stat().st_dev
    except OSError:
        return False


class _CutGzipFile(gzip.GzipFile):
    def read(self, size: int | None = -1) -> bytes:
        """`size` must be given. The library's own `read` drops what it has unpacked when it meets an early end."""
        data = bytearray()
        with suppress(EOFError):
            while chunk := self.read1((size or 0) - len(data)):
                data += chunk
        return bytes(data)


@contextmanager
def _unpacked(path: Path, may_be_cut: bool) -> Iterator[io.BufferedIOBase]:
    unpacking = _CutGzipFile if may_be_cut else gzip.GzipFile
    with _opened(path, _CHECK_PATH) as file:
        yield unpacking(fileobj=file) if file.peek(2).startswith(_GZIP_MAGIC) else file


def _at_most(file: io.BufferedIOBase, most_bytes: int, too_large: str) -> bytes:
    data = io.BytesIO()
    size = os.fstat(file.fileno()).st_size  # Too small for a pipe or a packed file, whose bytes are counted.
    while size <= most_bytes and (chunk := file.read(_CHUNK_BYTES)):
        data.write(chunk)
        size = max(size, data.tell())
    if size > most_bytes:
        raise InputError(f"{too_large} {most_bytes / 2**20:,.0f} MiB", "check that it is the right file")
    return data.getvalue()
