"""A kernel's source and the user's headers that it includes, held in memory from the moment they are read."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...records.build import Sources
from ...records.errors import InputError
from ...system.private_names import is_private
from ...system.text import decode, read_bytes
from .directives import INCLUDE, code_only

MAX_FILES = 10_000
MAX_TREE_BYTES = 256 * 2**20
_CODE_SUFFIXES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".c", ".cc", ".cpp", ".py", ".ptx")
_HEADER_SUFFIXES = frozenset({".h", ".hh", ".hpp", ".cuh", ".inl", ".inc"})


def absolute(path: Path) -> Path:
    """Without following links, so that paths stay as the user and their #include lines write them."""
    return Path(os.path.normpath(path.absolute()))


def is_open_code(path: Path) -> bool:
    """Whether the text of an included file may go to a model. A source can include any file, even through a link."""
    real = path.resolve()
    return real.suffix in _CODE_SUFFIXES and not is_private(path.name) and not is_private(real.name)


@dataclass(frozen=True)
class SourceTree:
    """The text of a source, and of each of the user's headers that it may include."""

    main: Path
    include: tuple[Path, ...]
    texts: Mapping[Path, str]
    hashes: Mapping[Path, str]
    foreign: tuple[str, ...] = ()
    """The names of included headers that are not the user's."""
    system: tuple[Path, ...] = ()
    """This machine's header folders that hold one of those. They are neither copied nor searched for parameters."""
    first: tuple[Path, ...] = ()
    """Headers that a flag includes before the source."""
    linked: tuple[Path, ...] = ()
    """Further sources, which are compiled by themselves and linked with it."""

    @classmethod
    def read(
        cls,
        main: Path,
        include: Sequence[Path],
        system: Sequence[Path] = (),
        first: Sequence[Path] = (),
        linked: Sequence[Path] = (),
    ) -> "SourceTree":
        texts: dict[Path, str] = {}
        hashes: dict[Path, str] = {}
        foreign: list[str] = []
        waiting: list[Path | str] = [*linked, *first, main]
        size = 0
        while waiting:
            if isinstance(found := waiting.pop(), str):
                foreign.append(found)
            elif (path := absolute(found)) not in texts:
                data = read_bytes(found)
                if (size := size + len(data)) > MAX_TREE_BYTES or len(texts) >= MAX_FILES:
                    limit = f"{MAX_FILES:,} files or {MAX_TREE_BYTES // 2**20} MiB"
                    fix = "move large libraries to [compiler] include in your own config.toml"
                    raise InputError.at(main, "", f"its includes reach over {limit}, at {found}", fix)
                texts[path], hashes[path] = decode(data), hashlib.sha256(data).hexdigest()
                waiting.extend(reversed(list(_included(texts[path], found.parent, [main.parent, *include]))))
        # Their headers may include each other, so all are needed once one is.
        needed = any(os.path.isfile(folder / name) for folder in system for name in foreign)  # noqa: PTH113
        system = tuple(map(absolute, system)) if needed else ()
        hashes |= {folder: _folder_digest(folder) for folder in system}
        include = tuple(map(absolute, include))
        return cls(absolute(main), include, texts, hashes, tuple(foreign), system, tuple(first), tuple(linked))

    def write(self, root: Path, edited: Mapping[Path, str]) -> Sources:
        """Copy the files under `root`, with `edited` in place of the user's text."""
        texts = {**self.texts, **edited}
        layout = [(os.path.relpath(path, self.main.parent), texts.get(path)) for path in (*self.include, *texts)]
        layout += ((os.path.relpath(path, self.main.parent), "linked") for path in self.linked)
        sources = Sources(
            root=root,
            main=self.main,
            include=self.include,
            hashes={str(path): digest for path, digest in self.hashes.items()},
            digest=hashlib.sha256(repr((layout, [self.hashes[each] for each in self.system])).encode()).hexdigest(),
            system_include=self.system,
            foreign=tuple(dict.fromkeys(self.foreign)),
            linked=self.linked,
        )

        def to_the_copy(line: re.Match[str]) -> str:
            """An absolute #include would reach the user's file, past the snapshot."""
            named = Path(line["name"] or "")
            copied = named.is_absolute() and absolute(named) in texts
            return f'#include "{sources.copy_of(absolute(named))}"' if copied else line[0]

        for folder in (*self.include, *(path.parent for path in texts)):
            sources.copy_of(folder).mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            sources.copy_of(path).write_text(INCLUDE.sub(to_the_copy, text), encoding="utf-8")
        return sources


def _included(text: str, folder: Path, search: Sequence[Path]) -> Iterator[Path | str]:
    """Every header that the text may include, whatever its conditions. For one that is not the user's, its name."""
    for quote, name in INCLUDE.findall(code_only(text, keep_literals=True)):
        if not name:
            # A macro names the header, so any header in reach may be the one.
            for each in (folder, *search):
                yield from sorted(path for path in each.iterdir() if path.suffix in _HEADER_SUFFIXES and path.is_file())
        else:
            places = (each / name for each in ([folder, *search] if quote == '"' else search))
            yield next(filter(os.path.isfile, places), name)


def _folder_digest(folder: Path) -> str:
    """By sizes and dates: reading a whole library would take seconds."""
    digest = hashlib.sha256()
    for parent, folders, files in os.walk(folder):
        folders.sort()
        for name in sorted(files):
            with suppress(OSError):
                stat = Path(parent, name).stat()
                digest.update(repr((parent, name, stat.st_size, stat.st_mtime_ns)).encode())
    return digest.hexdigest()
