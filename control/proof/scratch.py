"""Copies of the user's project, in which files are replaced and the program is built and run."""

import os
import re
import shlex
import shutil
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...kernels.capture.observer import Observer, Program
from ...kernels.command.builds import disk_errors
from ...kernels.command.relocation import Relocation
from ...kernels.command.scheduler import CommandResult, Scheduler
from ...kernels.command.snapshot import Snapshot, WorkingCopy
from ...kernels.command.source_files import SCRIPTS, RepositoryFiles, is_build_file, read_repository
from ...kernels.command.surroundings import mirrored, paths_above, surround
from ...records.capture import SeenLaunch
from ...records.errors import InputError, KernelError
from ...records.proof import UserProgram
from ...system.quotes import quoted
from ...system.scratch import PREFIX, Scratch
from ...system.text import decode
from ..reports.program import ending_text
from .build_line import GIVE_BUILD, compiled_program
from .python_paths import import_paths, site_folders

_CMAKE = re.compile(r"^CMAKE_COMMAND:INTERNAL=(.+)$", re.MULTILINE)


class BuildError(KernelError):
    """The program's build failed in a scratch copy."""


@dataclass(frozen=True)
class _Folder:
    path: Path
    repository: RepositoryFiles
    relocation: Relocation
    workdir: Path = Path()


@dataclass(frozen=True)
class BuiltProgram:
    """A built program is one scratch copy, ready to be run."""

    copy: WorkingCopy
    program: Program
    seconds: float
    """Of its build."""

    def tidy(self, text: str) -> str:
        """With the user's own paths in place of the copy's, so that two copies print the same."""
        return text.replace(str(self.copy.top), "").replace(str(self.copy.top.parent), "")


class ScratchProgram:
    """A scratch program builds and runs the user's program with other contents in some files, and only reads theirs.

    The caller holds the approval for `program.build` and `program.command`. The project is copied by the first build,
    and `close` removes every copy.
    """

    def __init__(self, project: Path, program: UserProgram, limit_s: float) -> None:
        """`program` has been through `with_build`. `limit_s` bounds each build and each run."""
        self.project, self.program, self._limit_s = project, program, limit_s
        self._scratch, self._scheduler, self._guard = Scratch(), Scheduler(), threading.Lock()
        self._snapshot: Snapshot | None = None
        self._named_above: set[Path] = set()
        self.folder = self._scratch.path
        """For files that should go when the copies do."""

    def close(self) -> None:
        self._scheduler.cancel(for_good=True)
        self._scratch.remove()

    def rebuild(self, texts: Mapping[Path, bytes]) -> Sequence[SeenLaunch]:
        """The launches of the program with these contents. Raises MctlError if the build or the run fails."""
        built = self.built(texts)
        try:
            seen = Observer(self.folder / "runs").survey(built.program, built.copy.root)
        finally:
            built.copy.close()
        if seen.profile.ending == "interrupted":
            raise KeyboardInterrupt
        if seen.profile.ending != "exited" or seen.profile.exit_status:
            raise KernelError(f"in a scratch copy, {ending_text(seen.profile.replace(command=self.program.command))}")
        return seen.launches

    def built(self, texts: Mapping[Path, bytes]) -> BuiltProgram:
        """Any thread may call it. Raises BuildError, or InputError if the project cannot be copied."""
        with disk_errors():
            snapshot = self._taken()
            repository = snapshot.target.repository
            texts = {Path(os.path.realpath(self.project / path)): data for path, data in texts.items()}
            if outside := [path for path in texts if not path.is_relative_to(self.project)]:
                raise InputError(f"{outside[0]} is outside the project", "run mctl from a folder that holds it")
            # What an earlier build may have left is put in only if this one does not make it, or cannot do without.
            withheld = repository.built if self.program.build else set[str]()
            copy, failure, seconds = self._build(snapshot, texts, withheld)
            if failure and withheld:
                copy.close()
                copy, failure, more = self._build(snapshot, texts, ())
                seconds += more
            if failure:
                copy.close()
                line = self.program.build if failure.command[0] == "sh" else shlex.join(failure.command)
                ending = "ran past its limit" if failure.status is None else "failed"
                raise BuildError(f"`{line}` {ending} in a scratch copy: {quoted(failure.gist)}", GIVE_BUILD)
            self._complete(copy, repository, withheld)
        program = Program(self._command(copy), copy.workdir, self._limit_s, copy.environment(), quiet=True)
        return BuiltProgram(copy, program, seconds)

    def _taken(self) -> Snapshot:
        with self._guard:
            if self._snapshot is None:
                program, root = self.program, self.project
                repository = files_of(root, program)
                relocation = Relocation(repository, {root, *_as_typed(root)})
                self._named_above = _named_above(root, program, repository)
                self._snapshot = Snapshot(_Folder(root, repository, relocation), self.folder / "snapshot")
            return self._snapshot

    def _build(
        self, snapshot: Snapshot, texts: Mapping[Path, bytes], without: Collection[str]
    ) -> tuple[WorkingCopy, CommandResult | None, float]:
        """The copy, the command that failed in it, and the time taken."""
        repository, root, seconds = snapshot.target.repository, self.project, 0.0
        copy = WorkingCopy(snapshot, texts, bool(self.program.build), without, str(root.relative_to(root.anchor)))
        surround(copy.top, root, self._named_above)
        for name in repository.excluded | repository.environments:
            (copy.root / name).symlink_to(root / name)
        copy.workdir = mirrored(copy.top, self.program.folder)
        self._set_variables(copy)
        if not self.program.build:
            return copy, None, seconds
        for command in (*self._configuring(copy, repository), ["sh", "-c", self.program.build]):
            done = self._scheduler.execute(command, copy, self._limit_s, self._scheduler.generation)
            seconds += done.seconds
            if done.status != 0:
                return copy, done, seconds
        self._set_variables(copy)  # The build may have installed a package.
        return copy, None, seconds

    def _configuring(self, copy: WorkingCopy, repository: RepositoryFiles) -> list[list[str]]:
        """CMake writes its build files afresh from the cache, whose paths now lead to the copy."""
        folders = [Path(name) for name in repository.cmake_folders]
        outermost = [each for each in folders if not set(each.parents).intersection(folders)]
        words = re.findall(r"[^\s'\";&|=]+", " ".join([*self.program.command, self.program.build or "", "."]))
        named = [Path(os.path.normpath(self.program.folder / word)) for word in words]
        used = [each for each in outermost if any(path.is_relative_to(self.project / each) for path in named)]
        for folder in (each for each in folders if each not in outermost):
            (copy.root / folder / "CMakeCache.txt").unlink(missing_ok=True)
        if not used and len(outermost) == 1 and not re.match(r"\S*(nvcc|clang|g\+\+)", self.program.build or ""):
            used = outermost
        commands = []
        for folder in used:
            cache = self.project / folder / "CMakeCache.txt"
            for found in (self.project / folder).glob("CMakeFiles/[0-9]*/CMake*.cmake"):  # What it knows of compilers.
                kept = copy.root / found.relative_to(self.project)
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(found, kept)
            own = _CMAKE.search(decode(cache.read_bytes()))
            cmake = own[1] if own and os.access(own[1], os.X_OK) else "cmake"
            commands.append([cmake, "-DFETCHCONTENT_FULLY_DISCONNECTED=ON", str(copy.root / folder)])
        return commands

    def _set_variables(self, copy: WorkingCopy) -> None:
        """Whatever a build installs or caches by name stays with the copy, and Python imports from there."""
        own = copy.top.parent
        copy.variables = {}
        given = copy.environment().get("PYTHONPATH", "").split(os.pathsep)
        given = [str(mirrored(copy.top, Path(each))) if Path(each) in self.project.parents else each for each in given]
        sites = [own / "site", *site_folders(self.program.command, self.program.folder)]
        editable = import_paths(sites, self.project, copy.top, own / "packages")
        copy.variables = {
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, [*given, own / "site", *editable]))),
            "TORCH_EXTENSIONS_DIR": str(own / "torch_extensions"),
            "PIP_TARGET": str(own / "site"),
            "PIP_NO_DEPS": "1",
            "UV_NO_SYNC": "1",
            "DESTDIR": str(own / "installed"),
        }

    def _complete(self, copy: WorkingCopy, repository: RepositoryFiles, withheld: Collection[str]) -> None:
        binary = compiled_program(self.project, self.program)
        if self.program.build and binary and not mirrored(copy.top, binary).exists():
            name = os.path.relpath(binary, self.program.folder)
            raise BuildError(f"`{self.program.build}` does not make {name} in a scratch copy", GIVE_BUILD)
        for name in (name for name in withheld if not os.path.lexists(copy.root / name)):
            copy.restore(name)
        for name in (name for name in repository.programs if not os.path.lexists(copy.root / name)):
            (copy.root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.project / name, copy.root / name)

    def _command(self, copy: WorkingCopy) -> list[str]:
        """A link from elsewhere to one of the project's files would lead to the original."""
        first, *rest = self.program.command
        real = os.path.realpath(shutil.which(self.program.folder / first if "/" in first else first) or first)
        is_own = Path(real) == compiled_program(self.project, self.program)
        is_relative = "/" in first and not os.path.isabs(first)  # noqa: PTH117
        return copy.arguments([real if is_own and not is_relative else first, *rest])


def files_of(project: Path, program: UserProgram) -> RepositoryFiles:
    """What a scratch copy starts with. Raises InputError if that is too much."""
    try:
        return read_repository(project, (), [*program.exclude, f"*{PREFIX}*"], bool(program.build), of_program=True)
    except ValueError as error:
        fix = "list what the program only reads under `exclude` in the target file's [program] table"
        raise InputError(error.args[0], fix) from None


def _as_typed(root: Path) -> list[Path]:
    """The project's path through the links by which the user's shell reached it."""
    here = Path(os.environ.get("PWD", "/"))
    return [each for each in (here, *here.parents) if each.is_absolute() and Path(os.path.realpath(each)) == root]


def _named_above(root: Path, program: UserProgram, repository: RepositoryFiles) -> set[Path]:
    named = paths_above(root, program.folder, " ".join([*program.command, program.build or ""]))
    for name, path in repository.files.items():
        if is_build_file(name) or name.endswith(SCRIPTS):
            named |= paths_above(root, (root / name).parent, decode(path.read_bytes()))
    is_outside = not program.folder.is_relative_to(root) and not root.is_relative_to(program.folder)
    return named | {program.folder} if is_outside else named
