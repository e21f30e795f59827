"""Which files of a repository a command target's copies hold: all that a command would find there by hand."""

import os
import re
import stat
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from ...system.run import capture
from ...system.text import decode
from ..target.captured import MANIFEST

# Every build pays for a copy, so a data set must stay outside.
MAX_BYTES = 512 * 2**20
MAX_SHARED_BYTES = 8 * 2**30  # Files that git ignores and that do not fit are copied once, for all builds.
MAX_ENTRIES = 50_000
_DATA_BYTES = 8 * 2**20  # Among a program's files, a larger one is taken for data, whatever git says.
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
SCRIPTS = (".sh", ".bash", ".py")

_NEVER = frozenset({".git", ".hg", ".svn", ".mctl", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
_OF_CMAKE = frozenset({"CMakeCache.txt", "CMakeFiles", "cmake_install.cmake", "Makefile", "build.ninja"})
_OBJECTS = (".o", ".obj", ".cubin", ".fatbin", ".gch")
_LIBRARY = re.compile(r"\.(a|so(\.\d+)*)$")
_RULE = re.compile(r"^([\w./+ -]+):(?!=)", re.MULTILINE)
_WRITTEN = re.compile(r"""(?:>|\s-o|\btouch)\s*["']?([\w./+-]+)""")
_OF_A_BUILD = re.compile(r"(^|/)[._]?(\w*[-_])?(build|cache|objs?|out|gen|generated)([-_.][^/]*)?/|\.(ptx|d|stamp)$")
_BUILD_FILE = re.compile(r"(^|/)(GNUmakefile|[Mm]akefile[^/]*|CMakeLists\.txt)$|\.(mk|cmake|ninja)$")


class TooLargeError(ValueError):
    """The folder cannot be copied. The arguments are the problem and the fix."""


@dataclass
class RepositoryFiles:
    """These are the files that each working copy starts with, by their paths relative to `root`."""

    root: Path
    folders: list[str] = field(default_factory=list)
    files: dict[str, Path] = field(default_factory=dict)
    """Where each is read from. For what a link leads to outside `root`, that is there."""
    links: dict[str, str] = field(default_factory=dict)
    """Those that stay inside, each with a relative destination."""
    built: set[str] = field(default_factory=set)
    """Files that may be an earlier build's, or may be needed as they are."""
    ignored: set[str] = field(default_factory=set)
    """The files and folders that git ignores."""
    shared: set[str] = field(default_factory=set)
    """Those of them that are too large to copy for each build."""
    excluded: set[str] = field(default_factory=set)
    environments: set[str] = field(default_factory=set)
    """Python's and conda's, which work only where they are."""
    programs: list[str] = field(default_factory=list)
    """Untracked ones, which are left out since the build is to make them."""
    cmake_folders: list[str] = field(default_factory=list)
    """A program's CMake build folders, which are copied with their cache, and without what CMake makes of it."""
    size_bytes: int = 0


def is_build_file(name: str) -> bool:
    return bool(_BUILD_FILE.search(name))


def is_compiled(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith((b"\x7fELF", b"!<arch>\n"))


def read_repository(
    root: Path, include: Sequence[str], exclude: Sequence[str], rebuilt: bool, of_program: bool = False
) -> RepositoryFiles:
    """With `rebuilt`, untracked programs are left out. Raises ValueError, with the problem and the fix.

    `of_program`: the commands are the user's everyday ones, which expect their build folder and their data.
    """
    walk = _Walk(root, include, exclude, rebuilt, of_program)
    try:
        walk.enter(root, "", (root,))
    except OSError as error:
        raise ValueError(f"cannot read {error.filename}: {error.strerror}", "list it under `exclude`") from None
    return walk.result()


class _Walk:
    def __init__(
        self, root: Path, include: Sequence[str], exclude: Sequence[str], rebuilt: bool, of_program: bool
    ) -> None:
        self.root, self.rebuilt, self.of_program = root, rebuilt, of_program
        self.include, self.exclude = ([os.path.normpath(each) for each in given] for given in (include, exclude))
        self.found = RepositoryFiles(root)
        self.sizes: dict[str, int] = {}
        self.tracked: set[str] = set()
        self.made: set[str] = set()
        self.own_bytes = self.ignored_bytes = 0

    def result(self) -> RepositoryFiles:
        found = self.found
        found.built |= (self.made & found.files.keys()) - self.tracked
        found.ignored &= {*found.files, *found.folders}
        found.size_bytes = copied_bytes = self.own_bytes + self.ignored_bytes
        for name in sorted(found.ignored & found.files.keys(), key=lambda name: (-self.sizes[name], name)):
            if copied_bytes > MAX_BYTES:
                found.shared.add(name)
                copied_bytes -= self.sizes[name]
        return found

    def enter(self, folder: Path, prefix: str, above: tuple[Path, ...], on_request: bool = False) -> None:
        """`on_request`: take only what `include` names."""
        names = sorted(os.listdir(folder))  # noqa: PTH208 - names, not paths
        if not prefix or ".git" in names:
            self.tracked.update(prefix + each for each in _git_files(folder, "--cached"))
            ignored = _git_files(folder, "--others", "--ignored", "--exclude-standard", "--directory")
            self.found.ignored.update(prefix + each.rstrip("/") for each in ignored)
        for makefile in (folder / name for name in MAKEFILES if name in names and (folder / name).is_file()):
            rules = _RULE.findall(decode(makefile.read_bytes()))
            self.made.update(os.path.normpath(prefix + word) for rule in rules for word in rule.split())
        for name in names:
            path, relative = folder / name, prefix + name
            if prefix[:-1] in self.found.ignored:
                self.found.ignored.add(relative)
            if _matches(relative, self.exclude):
                self.found.excluded.add(relative)
                continue
            is_ignored, wanted = relative in self.found.ignored, _matches(relative, self.include)
            # CMake's files hold the original's absolute paths, and would send the build there.
            is_cmakes = "CMakeCache.txt" in names or (self.of_program and "cmake_install.cmake" in names)
            if self.of_program and name == "CMakeCache.txt":
                self.found.cmake_folders.append(prefix[:-1])
            elif ((self.rebuilt or is_ignored) and is_cmakes and name in _OF_CMAKE) or _holds(path, MANIFEST):
                continue
            if is_ignored and not os.access(path, os.R_OK):
                continue
            if is_environment := not wanted and (_holds(path, "pyvenv.cfg") or _holds(path, "conda-meta")):
                self.found.environments.add(relative)
            of_cmake = self.rebuilt and _holds(path, "CMakeCache.txt") and not _holds(path, "CMakeLists.txt")
            if wanted or not (on_request or name in _NEVER or is_environment or (of_cmake and not self.of_program)):
                self._take(path, relative, above, wanted)
            elif path.is_dir() and any(each.startswith(f"{relative}/") for each in self.include):
                self._take(path, relative, above, wanted, on_request=True)

    def _take(self, path: Path, relative: str, above: tuple[Path, ...], wanted: bool, on_request: bool = False) -> None:
        if path.is_symlink():
            path = Path(os.path.realpath(path))
            if path.is_relative_to(self.root):
                self.found.links[relative] = os.path.relpath(path, (self.root / relative).parent)
                return
            # A link that leaves the folder is replaced by its contents, so that no write can follow it.
            if not path.exists() or any(each.is_relative_to(path) for each in above):
                return
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            self.found.folders.append(relative)
            self.enter(path, f"{relative}/", (*above, path), on_request)
        elif stat.S_ISREG(status.st_mode):
            self._take_file(path, relative, status.st_size, wanted)
        if self.own_bytes > MAX_BYTES:
            self._refuse(f"{MAX_BYTES // 2**20} MiB", by_size=True)
        if self.ignored_bytes > MAX_SHARED_BYTES:
            self._refuse(f"{MAX_SHARED_BYTES // 2**30} GiB that git ignores", by_size=True)
        if len(self.found.files) + len(self.found.folders) > MAX_ENTRIES:
            self._refuse(f"{MAX_ENTRIES:,} files", by_size=False)

    def _take_file(self, path: Path, relative: str, size: int, wanted: bool) -> None:
        if self.of_program and size > _DATA_BYTES:
            self.found.ignored.add(relative)
        is_ignored = relative in self.found.ignored
        if relative.endswith(_OBJECTS) or is_compiled(path):
            if self.rebuilt and not (wanted or relative in self.tracked or _LIBRARY.search(relative)):
                if not relative.endswith(_OBJECTS):
                    self.found.programs.append(relative)
                return
            if self.rebuilt or not wanted:
                self.found.built.add(relative)
        elif is_ignored and not wanted and _OF_A_BUILD.search(relative):
            self.found.built.add(relative)
        elif relative.endswith(SCRIPTS) or path.name in MAKEFILES:
            written = _WRITTEN.findall(decode(path.read_bytes()))
            self.made.update(os.path.normpath(Path(relative).parent / name) for name in written)
        self.found.files[relative], self.sizes[relative] = path, size
        if is_ignored:
            self.ignored_bytes += size
        else:
            self.own_bytes += size

    def _refuse(self, limit: str, by_size: bool) -> None:
        shares = Counter[str]()
        for relative, size in self.sizes.items():
            shares[relative.partition("/")[0]] += size if by_size else 1
        most = f", most of it in `{shares.most_common(1)[0][0]}`" if shares else ""
        fix = "list what the build does not need under `exclude`, and give large data by its absolute path"
        raise TooLargeError(f"{self.root} is copied for each build, and holds over {limit}{most}", fix)


def _holds(folder: Path, name: str) -> bool:
    return os.path.lexists(folder / name)


def _matches(relative: str, patterns: Sequence[str]) -> bool:
    """A pattern that names a folder takes in all that it holds."""
    return any(fnmatchcase(relative, each) or fnmatchcase(relative, f"{each}/*") for each in patterns)


def _git_files(folder: Path, *options: str) -> list[str]:
    """None outside a repository, or without git."""
    # A repository's own settings can name a monitor program, and nothing has been approved yet.
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", *options]
    # They can also name a program that fetches a missing object. No protocol is allowed, so none is fetched.
    try:
        done = capture(command, 60, folder=folder, variables={"GIT_ALLOW_PROTOCOL": ""})
    except (OSError, subprocess.TimeoutExpired):
        return []
    return os.fsdecode(done.stdout).split("\0")[:-1] if done.returncode == 0 else []
