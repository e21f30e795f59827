"""The search for a project's C++ files."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

from ...records.errors import InputError
from ...system.text import decode, read_bytes
from .directives import included
from .source import SourceTree
from .syntax import LAUNCH_MARKS

SOURCE_SUFFIXES = frozenset({".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc"})
_PREPROCESSED_SUFFIXES = SOURCE_SUFFIXES | {".F", ".F90", ".CUF", ".mm", ".hip"}
_CALLING_SUFFIXES = frozenset({".py", ".pyx", ".rs", ".jl", ".go", ".java", ".cs", ".m"})
_NOT_THE_USERS = ("site-packages", "CompilerIdCUDA")  # CMake leaves a megabyte of preprocessed C++ in the second.
_MAX_NEIGHBOUR_BYTES = 2**21


def _entries(top: Path, skipped: Sequence[str] = ()) -> Iterator[tuple[str, str]]:
    """Each folder with no name, then with the name of each of its files. None is hidden or an installed package."""
    for folder, below, names in os.walk(top):
        below[:] = sorted(each for each in below if each[0] != "." and each not in (*_NOT_THE_USERS, *skipped))
        yield from ((folder, name) for name in ("", *sorted(names)))


@dataclass(frozen=True)
class ProjectFiles:
    """All that a project holds, for a patch, which must miss nothing."""

    texts: dict[Path, str]
    """Of every C++ file, each read once."""
    callers: list[Path]
    """The files in other languages, which may launch a kernel by its name."""
    folders: list[Path]
    unread: list[str]
    """Why each C++ file that could not be read was not."""


def read_project(folder: Path, tree: SourceTree) -> ProjectFiles:
    found = ProjectFiles(dict(tree.texts), [], [], [])
    waiting: list[Path] = []
    by_name: dict[str, list[Path]] = defaultdict(list)  # A file of any name is C++ if one includes it.
    for parent, name in _entries(folder):
        path = Path(parent, name)
        if not name:
            found.folders.append(path)
        elif path.suffix in _PREPROCESSED_SUFFIXES:
            waiting.append(path)
        else:
            (found.callers if path.suffix in _CALLING_SUFFIXES else by_name[name]).append(path)
    seen = set(map(os.path.realpath, found.texts))
    for path in waiting:
        if path.is_file() and (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            try:
                found.texts[path] = written = decode(read_bytes(path))
            except InputError as error:
                found.unread.append(f"{error.problem}.")
                continue
            waiting += (each for name in included(written) for each in by_name.pop(Path(name).name, ()))
    return found


class Neighbours:
    """The C++ files under some folders, for a quick look. A home folder among them must not make it endless."""

    def __init__(self, folders: Sequence[Path], most_entries: int, suffixes: Iterable[str] = SOURCE_SUFFIXES) -> None:
        self._folders, self._most_entries, self._suffixes = folders, most_entries, tuple(suffixes)
        self.mentioning = cache(self._mentioning)

    @cached_property
    def files(self) -> list[Path]:
        walks = (islice(_entries(top, ("node_modules", "__pycache__")), self._most_entries) for top in self._folders)
        paths = (Path(folder, name) for walk in walks for folder, name in walk if name.endswith(self._suffixes))
        return [path for path in dict.fromkeys(paths) if path.is_file()]

    def _mentioning(self, name: str) -> list[Path]:
        return [path for path in self.files if _has_any(path, [name])]

    def launching(self, kernel: str) -> list[Path]:
        return [path for path in self.mentioning(kernel) if _has_any(path, LAUNCH_MARKS)]


def _has_any(path: Path, words: Sequence[str]) -> bool:
    try:
        data = read_bytes(path, most_bytes=_MAX_NEIGHBOUR_BYTES)
    except InputError:
        return False
    return any(word.encode() in data for word in words)
