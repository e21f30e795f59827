"""The files that a bridge may read: those inside the project folder that are neither hidden nor likely secrets."""

import fnmatch
import os
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from ...kernels.pytorch import makes_its_inputs
from ...kernels.target.captured import is_captured_data
from ...records.base import CAMPAIGNS_FOLDER
from ...records.errors import InputError, suggest
from ...system.private_names import is_private
from ...system.text import decode

MAX_FILE_BYTES = 8 * 2**20
MAX_VISITED = 20_000  # A home folder as the workspace must not make a listing endless.
_MAX_TARGET_BYTES = 2**16
_MOST_PYTHON_FILES = 500
_NOT_THE_USERS = frozenset({"node_modules", "__pycache__", "site-packages"})


@dataclass(frozen=True)
class TargetEntry:
    """A target entry is a target file of the project, and the source that it names."""

    name: str
    source: Path
    kernel: str = ""
    is_pytorch: bool = False

    def covers(self, source: Path, kernel: str | None) -> bool:
        """A PyTorch target is timed whole, with every kernel of its source."""
        return self.source == source and (self.is_pytorch or (kernel or "") in self.kernel)


class Workspace:
    """A workspace checks every path that a model gives, and reads the files that it may see."""

    def __init__(self, folder: Path) -> None:
        self.folder = Path(os.path.realpath(folder))

    def resolve(self, given: str) -> Path:
        """The real path, which need not exist. Raises InputError for one that is out of bounds."""
        if not given.isprintable() or len(given) > 1000:
            raise InputError("that is not a file's name", "give a path relative to the project folder")
        named = self.folder / os.path.expanduser(given)  # noqa: PTH111 - Path's raises on an unknown user
        if given.startswith("@") and not os.path.lexists(named):
            return self.resolve(given[1:])
        real = Path(os.path.realpath(named))
        if not real.is_relative_to(self.folder):
            fix = "name a file inside it, or open mctl in a folder that holds this one"
            raise InputError(f"{given} is outside the project folder, {self.folder}", fix)
        secret_link = named.name != ".." and named != real and is_private(named.name)
        if secret_link or is_private(real.relative_to(self.folder)):
            raise InputError(f"{given} is hidden or may hold secrets, so it is off limits", "name another file")
        if is_captured_data(real):
            raise InputError(f"{given} was copied from a program, so it is off limits", "name another file")
        return real

    def is_campaigns_target(self, path: str) -> bool:
        """Its folder is hidden, but it holds none of the program's data."""
        real = Path(os.path.realpath(path))
        return real.suffix == ".toml" and real.parent.parent == self.folder / CAMPAIGNS_FOLDER

    def name(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def read(self, given: str) -> str:
        if not os.path.isfile(path := self.resolve(given)):  # noqa: PTH113 - Path's raises on a name that is too long
            near = [self.name(each) for each in islice(self._walk(path.parent), 30)]
            raise InputError(f"{given} is not a file", suggest(self.name(path), near) if near else "list the files")
        return _text_of(path, given)

    def files(self, given: str, pattern: str) -> Iterator[Path]:
        """Those nearest the top first."""
        if os.path.isfile(path := self.resolve(given)):  # noqa: PTH113
            return iter([path])
        if not os.path.isdir(path):  # noqa: PTH112
            raise InputError(f"{given} is not a folder", "give a path relative to the project folder")
        by_name = pattern.removeprefix("**/")
        return (
            each
            for each in self._walk(path)
            if fnmatch.fnmatch(each.name, by_name) or fnmatch.fnmatch(str(each.relative_to(path)), pattern)
        )

    def search(self, text: str, given: str, pattern: str) -> Iterator[tuple[Path, int, str]]:
        wanted = text.lower()
        for path in self.files(given, pattern):
            try:
                lines = _text_of(path, path.name).split("\n")
            except InputError:
                continue
            yield from ((path, number, line) for number, line in enumerate(lines, 1) if wanted in line.lower())

    def targets(self) -> list[TargetEntry]:
        """The files that name a kernel, commands or PyTorch code, whether or not the rest of them is right."""
        found = []
        for path in self.files(".", "*.toml"):
            try:
                table = tomllib.loads(_text_of(path, path.name, _MAX_TARGET_BYTES))
                if isinstance(source := table.get("source"), str) and "kernel" in table:
                    real = Path(os.path.realpath(path.parent / source))
                    found.append(TargetEntry(self.name(path), real, str(table["kernel"])))
                elif isinstance(commands := table.get("command"), dict) and "run" in commands:
                    found.append(TargetEntry(self.name(path), path))
                elif isinstance(code := table.get("pytorch"), dict) and isinstance(source := code.get("source"), str):
                    real = Path(os.path.realpath(path.parent / source))
                    found.append(TargetEntry(self.name(path), real, is_pytorch=True))
            except (InputError, ValueError, RecursionError):
                continue
        return [*found, *self._pytorch_files({each.source for each in found})]

    def _pytorch_files(self, named: set[Path]) -> Iterator[TargetEntry]:
        """Those that are targets by themselves, unless a target file names them."""
        for path in islice(self.files(".", "*.py"), _MOST_PYTHON_FILES):
            with suppress(InputError):
                if path not in named and makes_its_inputs(_text_of(path, path.name, _MAX_TARGET_BYTES)):
                    yield TargetEntry(self.name(path), path, is_pytorch=True)

    def _walk(self, top: Path) -> Iterator[Path]:
        folders, visited = [top] if top.is_relative_to(self.folder) else [], 0
        for folder in (each for each in folders if not is_captured_data(each)):
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError:
                continue
            for entry in entries:
                if (visited := visited + 1) > MAX_VISITED:
                    return
                if is_private(entry.name) or entry.name in _NOT_THE_USERS or not entry.name.isprintable():
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(Path(entry.path))
                elif os.path.isfile(entry.path) and (not entry.is_symlink() or self._allowed(entry.path)):  # noqa: PTH113
                    yield Path(entry.path)

    def _allowed(self, given: str) -> bool:
        try:
            self.resolve(given)
        except InputError:
            return False
        return True


def _text_of(path: Path, given: str, limit: int = MAX_FILE_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {given}: {error.strerror}", "check its permissions") from None
    if len(data) > limit:
        raise InputError(f"{given} is larger than {limit / 2**20:g} MiB", "save the part that matters in its own file")
    if "\0" in (text := decode(data)):
        raise InputError(f"{given} is not text", "name a source, a log or a target file")
    return text
