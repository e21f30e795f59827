"""The snapshot that is approved, and the copies of it in which commands run. The user's folder is only ever read."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from ...records.errors import InputError
from ...system.environment import child_environment
from .relocation import Relocation
from .source_files import RepositoryFiles, is_compiled
from .target import CommandTarget

MAX_LISTED = 400  # The task's record holds the list and is saved twice a second, so a longer one goes by folders.
_LONG_AGO = 631152000  # 1990, before any source: make builds such a file again if it knows how.
# Like the copy's own name, these differ between two builds of the same code: the names of nvcc's temporary files, and
# the linker's build id, which is a hash of the rest.
_INCIDENTAL = re.compile(rb"tmpxft_[0-9a-f]{8}_[0-9a-f]{8}|\x14\0\0\0\x03\0\0\0GNU\0.{20}", re.DOTALL)
_LOGS = (".log", ".out", ".err", ".tmp", ".swp", ".ncu-rep", ".nsys-rep")

Stamps = dict[Path, tuple[int, int]]
"""Each file's size and time of change."""
_FOLDER = (-1, 0)


def hashes_of(target: CommandTarget, snapshot: Path | None = None) -> dict[str, str]:
    """The SHA-256 of all that a result depends on, by the user's own paths. Read from `snapshot` if there is one."""
    repository = target.repository
    # What a run by hand leaves behind is no change to the sources.
    incidental = {name for name in repository.ignored if name in repository.built or name.endswith(_LOGS)}
    found: dict[str, str] = {}
    try:
        for name in (name for name in repository.files if name not in incidental):
            path = snapshot / name if snapshot else repository.files[name]
            found[name] = digest_of(_stamp(path)) if name in repository.shared else _digest(path)
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}", "list it under `exclude`") from None
    found |= {name: digest_of(destination) for name, destination in repository.links.items()}
    depth = max((name.count("/") for name in found), default=0)
    while len(found) > MAX_LISTED and depth >= 0:
        groups: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
        for name, digest in found.items():
            parts = name.split("/")
            groups["/".join([*parts[:depth], ""]) if len(parts) > depth else name].append((name, digest))
        found = {name: each[0][1] if each[0][0] == name else digest_of(each) for name, each in groups.items()}
        depth -= 1
    listed = {f"{repository.root}/{name}".encode(errors="replace").decode(): digest for name, digest in found.items()}
    listed |= {str(path): hashlib.sha256(data).hexdigest() for path, data in target.sources.items()}
    return listed | {str(target.path): target.digest}


def digest_of(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode(errors="backslashreplace")).hexdigest()


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _stamp(path: Path) -> tuple[int, int]:
    found = path.stat()
    return found.st_size, found.st_mtime_ns


class Copied(Protocol):
    """This is a folder of the user's in whose copies commands run: a command target's, or a program's."""

    @property
    def path(self) -> Path:
        """The file that an error names."""
        ...

    @property
    def repository(self) -> RepositoryFiles: ...

    @property
    def workdir(self) -> Path: ...

    @property
    def relocation(self) -> Relocation: ...


class Snapshot:
    """A snapshot holds the user's files as they were approved. Copies are made from it."""

    def __init__(self, target: Copied, path: Path) -> None:
        repository = target.repository
        _lay_out(target, path, repository.files)
        for name in repository.built:
            os.utime(path / name, (_LONG_AGO, _LONG_AGO))
        self.target, self.path = target, path
        self.to_relocate = [name for name in repository.files if target.relocation.applies_to(path / name)]
        """The files that name the user's folder by its absolute path."""
        self.shared: Stamps = {path / name: _stamp(path / name) for name in repository.shared}


def _lay_out(target: Copied, destination: Path, files: Mapping[str, Path], without: Collection[str] = ()) -> None:
    needed = {Path(name).parent for name in (*files, *target.repository.links)}
    for name in (target.workdir, *needed, *(name for name in target.repository.folders if name not in without)):
        (destination / name).mkdir(parents=True, exist_ok=True)
    for name, source in files.items():
        shutil.copy2(source, destination / name)
    for name, link in target.repository.links.items():
        (destination / name).symlink_to(link)


class WorkingCopy:
    """A working copy holds one configuration's own files. Methods raise OSError when the disk is full."""

    def __init__(
        self,
        snapshot: Snapshot,
        texts: Mapping[Path, bytes],
        has_build: bool,
        without: Collection[str] = (),
        below: str = "",
    ) -> None:
        """`texts` replace the user's files. The root lies at `below` in the copy's `top` folder."""
        target = snapshot.target
        self._home = Path(tempfile.mkdtemp(prefix="copy-", dir=snapshot.path.parent))
        self._target, self._snapshot = target, snapshot
        self._spare = self._home.with_name(f"{self._home.name}-spare")
        self.top = self._home / "tree"
        self.root = root = self.top / below
        self.variables: dict[str, str] = {}
        """What its commands get on top of the environment."""
        self.workdir = root / target.workdir
        self._scratch = self._home / "tmp"
        self._scratch.mkdir()
        repository = target.repository
        files = {name: snapshot.path / name for name in repository.files if name not in without}
        _lay_out(target, root, {name: path for name, path in files.items() if name not in repository.shared}, without)
        self._spares: dict[Path, Path] = {}
        for name in repository.shared & files.keys():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).symlink_to(files[name])
            self._keep(root / name)
        for name in (name for name in snapshot.to_relocate if name in files and name not in repository.shared):
            self._write(name, files[name].read_bytes(), dated_as=files[name])
        for path, data in texts.items():
            self._write(str(path.relative_to(repository.root)), data)
        self._stamps = self._survey()
        self._own = set(self._spares) - {root / name for name in snapshot.to_relocate}
        self._programs: list[Path] = []
        self._is_built = not has_build

    def _write(self, name: str, data: bytes, dated_as: Path | None = None) -> None:
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
        path.write_bytes(self._target.relocation.of_file(name, data, self.root))
        if dated_as:
            shutil.copystat(dated_as, path)
        self._keep(path)

    def restore(self, name: str) -> None:
        """Put in one of the snapshot's files that the copy was made without."""
        source, path = self._snapshot.path / name, self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if name in self._snapshot.to_relocate:
            self._write(name, source.read_bytes(), dated_as=source)
        else:
            shutil.copy2(source, path)

    def arguments(self, command: Sequence[str]) -> list[str]:
        """The command as it runs here."""
        return [self._target.relocation.of_word(word, self.root, for_code=not self._is_built) for word in command]

    def environment(self) -> dict[str, str]:
        # A Makefile's $(PWD) comes from here, and would otherwise be the user's own folder.
        own = {"PWD": str(self.workdir), "TMPDIR": str(self._scratch)}
        return self._target.relocation.of_environment(child_environment(), self.root) | own | self.variables

    def note_build(self) -> str | None:
        """A digest of what the build wrote, and None if that is nothing."""
        before, self._stamps = self._stamps, self._survey()
        outputs = sorted(path for path, stamp in self._stamps.items() if stamp not in (before.get(path), _FOLDER))
        self._programs, self._is_built = self._compiled(outputs), True
        self._own.update(outputs)
        digests = []
        for path in outputs:
            self._keep(path)
            data = os.fsencode(path.readlink()) if path.is_symlink() else path.read_bytes()
            data = _INCIDENTAL.sub(b"", data.replace(self._home.name.encode(), b""))
            digests.append((self._name(path), hashlib.sha256(data).digest()))
        return digest_of(digests) if digests else None

    def rebuilt(self) -> list[str]:
        """The build's compiled files that have been written again since."""
        now = self._survey()
        return [self._name(path) for path in self._programs if path in now and now[path] != self._stamps[path]]

    def overwritten(self) -> list[str]:
        """The user's own files that have been written since the build."""
        now = self._survey()
        changed = (path for path, stamp in self._stamps.items() if now.get(path, stamp) != stamp)
        return [self._name(path) for path in changed if path not in self._own and now[path] != _FOLDER]

    def newly_compiled(self) -> list[str]:
        return [self._name(path) for path in self._compiled(self._survey().keys() - self._stamps.keys())]

    def reset(self, without: Iterable[str] = ()) -> None:
        """Undo what commands wrote since the build, so that no run can pass on an earlier one's results."""
        now = self._survey()
        for path in sorted((path for path, stamp in now.items() if self._stamps.get(path) != stamp), reverse=True):
            if now[path] == _FOLDER:
                shutil.rmtree(path)
            else:
                path.unlink()
        for path in sorted(path for path, stamp in self._stamps.items() if now.get(path) != stamp):
            if self._stamps[path] == _FOLDER:
                path.mkdir()
            else:
                original = self._spares.get(path) or self._snapshot.path / path.relative_to(self.root)
                shutil.copy2(original, path, follow_symlinks=False)
        for name in without:
            (self.workdir / name).unlink(missing_ok=True)

    def strip(self, kept: Iterable[str]) -> None:
        """Remove every file but these, which are named as from the commands' folder."""
        names = {os.path.normpath(self.workdir / name) for name in kept}
        for path in self._survey():
            if str(path) not in names and path.is_file() and not path.is_symlink():
                path.unlink()

    def tidy(self, text: str) -> str:
        """Output without the copy's own path, which would make equal failures look different."""
        return text.replace(f"{self.workdir}/", "").replace(str(self.root), ".").replace(str(self._home), "..")

    def close(self) -> None:
        for folder in (self._home, self._spare):
            shutil.rmtree(folder, ignore_errors=True)

    def _keep(self, path: Path) -> None:
        spare = self._spares[path] = self._spare / path.relative_to(self._home)
        spare.parent.mkdir(parents=True, exist_ok=True)
        spare.unlink(missing_ok=True)
        shutil.copy2(path, spare, follow_symlinks=False)

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self.workdir)

    def _compiled(self, paths: Iterable[Path]) -> list[Path]:
        return sorted(path for path in paths if path.is_file() and not path.is_symlink() and is_compiled(path))

    def _survey(self) -> Stamps:
        for path in (path for path, stamp in self._snapshot.shared.items() if _stamp(path) != stamp):
            problem = f"a command writes {path.relative_to(self._snapshot.path)}, which is too large to copy for each"
            raise InputError.at(self._target.path, "command", problem, "list it under `exclude`")
        stamps: Stamps = {}
        for parent, folders, files in os.walk(self._home):
            for path in (Path(parent, name) for name in (*folders, *files)):
                found = path.lstat()
                if stat.S_ISDIR(found.st_mode):
                    stamps[path] = _FOLDER
                elif stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode):
                    stamps[path] = (found.st_size, found.st_mtime_ns)
        return stamps
