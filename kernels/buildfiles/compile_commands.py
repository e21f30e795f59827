"""The flags with which the user's own build compiles a source, from a compile_commands.json."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ...records.errors import InputError
from ...system.text import decode, read_bytes
from ..compile.flags import RELOCATABLE, beyond_compiling, split_flags
from ..cpp.source import SourceTree, absolute

NAME = "compile_commands.json"
MAX_SCANNED = 200  # Files that are read in search of one that includes a header.
MAX_DATABASE_BYTES = 2**30
_FIX = "generate it again, or set compile_commands = false"
# Options that take a value, and what is made of it. Those that lead to None say nothing about device code.
_VALUED = {
    **dict.fromkeys(("-I", "--include-path"), "include"),
    **dict.fromkeys(("-isystem", "--system-include"), "system"),
    **dict.fromkeys(("-include", "--pre-include"), "first"),
    **dict.fromkeys(("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "--gpu-code"), "arch"),
    **dict.fromkeys(("-optf", "--options-file"), "file"),
    **dict.fromkeys(("-o", "-x", "-MF", "-MT", "-ccbin", "--compiler-bindir", "-L", "-l", "-t", "--threads"), None),
    **dict.fromkeys(("-Xcompiler", "--compiler-options"), "host"),
    **dict.fromkeys(("-Xlinker", "-Xfatbin", "-Werror", "-cudart"), None),
}
_SHORT = {"--define-macro": "-D", "--undefine-macro": "-U"}
_HOST_ONLY = re.compile(r"-(c|g|MD|MMD|m64|f(?!mad\b|tz\b).+|W.+|pthread)|--?forward-unknown-.*")
# Alone, one of these would take the next flag for its value.
_TAKES_A_WORD = re.compile(
    r"--?(fmad|ftz|prec-div|prec-sqrt|dopt|diag-(suppress|warn|error)|split-compile|Ofast-compile|Ofc|"
    r"jump-table-density|Xcudafe|rdc|relocatable-device-code)"
)
_DEBUG = ("-G", "--device-debug")


@dataclass
class InheritedFlags:
    """These are the flags and folders that the user's own build, in `file`, gives a source."""

    file: Path | None = None
    flags: list[str] = field(default_factory=list)
    include: list[Path] = field(default_factory=list)
    system: list[Path] = field(default_factory=list)
    first: list[Path] = field(default_factory=list)
    """Headers that are included before the source."""
    architectures: set[str] = field(default_factory=set)
    left_out: list[str] = field(default_factory=list)
    variants: list[list[str]] = field(default_factory=list)
    """The flags of the build's other compiles of the source."""
    open_values: frozenset[str] = frozenset()
    """The macros that it may define, with a value or under a condition that cannot be read."""
    unread: str | None = None
    """Why `flags` may not be all."""
    doubtful: tuple[str, ...] = ()
    """The flags that it passes under a condition that cannot be read."""


class Entry(NamedTuple):
    """An entry is one compile that a build has written down in `file`."""

    file: Path
    source: Path
    folder: Path
    words: list[str]

    def flags(self) -> InheritedFlags:
        return read_command(self.file, self.folder, self.words)


def find(source: Path) -> Iterator[Path]:
    """Beside the source or above it, or in a build folder there, as far as the top of the repository."""
    for folder in source.parents:
        yield from (path for path in (folder / NAME, *sorted(folder.glob(f"*build*/{NAME}"))) if path.is_file())
        if (folder / ".git").exists() or folder == Path.home():
            return


def inherited(database: Path, source: Path) -> InheritedFlags | None:
    return flags_for(source, list(_entries(database, source)))


def flags_for(source: Path, entries: Sequence[Entry]) -> InheritedFlags | None:
    """From the source's own entry. A header has none, so it takes that of a CUDA file that includes it."""
    if own := [each.flags() for each in entries if is_same_file(each.source, source)]:
        return replace(own[0], variants=[each.flags for each in own[1:] if each.flags != own[0].flags])
    for entry in entries[:MAX_SCANNED]:
        found = entry.flags()
        included = SourceTree.read(entry.source, found.include).texts if entry.source.is_file() else ()
        if any(is_same_file(path, source) for path in included):
            return found
    return None


def is_same_file(one: Path, other: Path) -> bool:
    return one.name == other.name and os.path.realpath(one) == os.path.realpath(other)


def _entries(database: Path, source: Path) -> Iterator[Entry]:
    """Those that may concern the source. Splitting every command of a large project would take minutes."""
    try:
        for entry in json.loads(decode(read_bytes(database, _FIX, MAX_DATABASE_BYTES))):
            if not str(entry["file"]).endswith((".cu", source.name)):
                continue
            folder = database.parent / entry["directory"]
            words = list(map(str, entry["arguments"])) if "arguments" in entry else shlex.split(str(entry["command"]))
            if any("\0" in text for text in (str(folder / entry["file"]), *words)):
                raise ValueError("a NUL in an entry")
            yield Entry(database, absolute(folder / entry["file"]), folder, words)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError.at(database, "", f"not a list of compile commands ({error!r})", _FIX) from None


def read_command(database: Path, folder: Path, words: list[str]) -> InheritedFlags:
    found, plain, opened = InheritedFlags(database), list[str](), set[Path]()
    waiting, first = words[:0:-1], list[str]()
    while waiting:
        word = waiting.pop()
        attached = re.fullmatch(r"(-I|-isystem)([^=].*)", word)
        name, joined, value = (attached[1], "=", attached[2]) if attached else word.partition("=")
        if name not in _VALUED:
            if waiting and _TAKES_A_WORD.fullmatch(word):
                word += f"={waiting.pop()}"
            plain.append(_SHORT[name] + value if name in _SHORT else word)
            continue
        value = value if joined or not waiting else waiting.pop()
        path, kind = absolute(folder / value), _VALUED[name]
        if kind == "arch":
            found.architectures.update(re.findall(r"(?:sm|compute)_(\d+[af]?)", value))
        elif kind == "file" and path not in opened:
            opened.add(path)
            try:
                waiting += reversed(shlex.split(decode(read_bytes(path, _FIX))))
            except ValueError as error:
                raise InputError.at(path, "", f"cannot read its options: {error}", _FIX) from None
        elif kind == "host":  # The host compiler preprocesses the device code too.
            plain += (each for each in re.split(r"[,\s]+", value.strip("\"'")) if re.match(r"-[DU].", each))
        elif kind == "first":
            first.append(value)
        elif kind in ("include", "system") and path.is_dir() and not _is_the_toolkits(path):
            (found.include if kind == "include" else found.system).append(path)
    for name in first:
        places = (absolute(each / name) for each in (folder, *found.include, *found.system))
        if header := next(filter(os.path.isfile, places), None):
            found.first.append(header)
        else:
            found.left_out.append(f"-include {name}")
    for flag in split_flags(shlex.join(plain)):
        if flag.startswith("-") and not _HOST_ONLY.fullmatch(flag):
            is_left_out = flag in _DEBUG or RELOCATABLE.fullmatch(flag) or beyond_compiling([flag])
            (found.left_out if is_left_out else found.flags).append(flag)
    return found


def _is_the_toolkits(folder: Path) -> bool:
    """Each compiler brings its own, and another version's may not compile."""
    return any((each / "cuda_runtime.h").is_file() for each in (folder, folder.parent))
