"""How the user's program is built, where its files leave no doubt. Nothing is run to find out."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...kernels.buildfiles.make import goal_for
from ...kernels.buildfiles.text import TooComplexError
from ...kernels.command.defaults import calls_of
from ...kernels.command.source_files import MAKEFILES, is_compiled
from ...kernels.cpp.source import absolute
from ...kernels.target.model import Target
from ...records.errors import InputError
from ...records.proof import UserProgram
from ...system.cuda_tools import find_cuda_tool, in_nvcc_wheel, in_toolkits

_PYTHON = re.compile(r"python[\d.]*")
_INSTALLS = re.compile(r"\bsetup\.py\b[^;&|]*\s(?:install|develop)\b|\buv\s+(?:pip\s+install|sync)\b")
GIVE_BUILD = "give the line that builds it, as in --build 'make app'"


def program_of(target: Target) -> UserProgram | None:
    """What the target file's [program] table says."""
    if (table := target.file.program) is None:
        return None
    folder = Path(os.path.realpath(target.path.parent / table.folder))
    if not folder.is_dir():
        raise InputError.at(target.path, "program.folder", f"{folder} is not a folder", "name where the command runs")
    return UserProgram(command=tuple(table.run), folder=folder, build=table.build, exclude=tuple(table.exclude))


def with_build(project: Path, program: UserProgram, sources: Sequence[Path] = ()) -> UserProgram:
    """The program with a build line, unless it needs none. Raises InputError if it needs one that cannot be told.

    `sources` are the files of the kernels that will be patched, where those are known.
    """
    if program.build and (install := _INSTALLS.search(program.build)):
        problem = f"the build line has `{install[0]}`, which would install a scratch copy into your Python"
        raise InputError(problem, "use `pip install`, which mctl can redirect, or `setup.py build_ext --inplace`")
    if program.build:
        return program
    if (binary := compiled_program(project, program)) is None:
        return program.replace(build=_of_extension(project, program, sources))
    if line := _of_cmake(project, program.folder, binary) or _of_make(project, program.folder, binary):
        return program.replace(build=line)
    name = os.path.relpath(binary, program.folder)
    raise InputError(f"no Makefile or CMake build folder shows how {name} is built", GIVE_BUILD)


def line_for_source(project: Path, source: Path) -> str:
    """For the program of a source's own name: the project's line, or else one for nvcc, which the user must approve."""
    program = source.with_suffix("")
    if line := _of_make(project, project, project / program):
        return line
    found = find_cuda_tool("nvcc", [in_toolkits, in_nvcc_wheel])
    nvcc = "nvcc" if shutil.which("nvcc") else str(next(found, "nvcc"))
    return shlex.join([nvcc, "-O3", "-arch=native", str(source), "-o", str(program)])


def compiled_program(project: Path, program: UserProgram) -> Path | None:
    """The first of the project's own executables that the command names."""
    for call in calls_of(program.command, program.folder):
        for index, word in enumerate(call.words):
            found = shutil.which(call.folder / word if "/" in word or index > call.start else word)
            path = Path(os.path.realpath(found)) if found else None
            if path and path.is_relative_to(project) and not _is_installed(path) and is_compiled(path):
                return path
    return None


def _is_installed(path: Path) -> bool:
    return any((folder / mark).exists() for folder in path.parents for mark in ("pyvenv.cfg", "conda-meta"))


def _upward(project: Path, *starts: Path) -> Iterator[Path]:
    folders = (folder for start in starts for folder in (start, *start.parents))
    return iter(dict.fromkeys(folder for folder in folders if folder.is_relative_to(project)))


def _of_cmake(project: Path, folder: Path, binary: Path) -> str | None:
    top = next((each for each in _upward(project, binary.parent) if (each / "CMakeCache.txt").is_file()), None)
    if top is None:
        return None
    is_target = any(top.glob(f"**/CMakeFiles/{binary.name}.dir"))
    goal = ["--target", binary.name] if is_target else []
    jobs = str(len(os.sched_getaffinity(0)))
    return shlex.join(["cmake", "--build", os.path.relpath(top, folder), *goal, "-j", jobs])


def _of_make(project: Path, folder: Path, binary: Path) -> str | None:
    for place in _upward(project, binary.parent, folder):
        makefile = next((place / name for name in MAKEFILES if (place / name).is_file()), None)
        with suppress(InputError, TooComplexError, RecursionError):
            if makefile and (goal := goal_for(makefile, binary)) is not None:
                elsewhere = [] if place == folder else ["-C", os.path.relpath(place, folder)]
                return shlex.join(["make", *elsewhere, *filter(None, [goal])])
    return None


def _of_extension(project: Path, program: UserProgram, sources: Sequence[Path]) -> str | None:
    """A CUDA extension that `setup.py` builds. One that the program builds as it runs needs no line."""
    compiled = [each.parent for each in sources if each.suffix != ".py"]
    for place in _upward(project, *(compiled if sources else [program.folder])):
        if (script := place / "setup.py").is_file() and b"CUDAExtension" in script.read_bytes():
            python = _python_of(program)
            libraries = (path.relative_to(place) for path in place.glob("**/*.so") if not _is_installed(path))
            if any(path.parts[0] != "build" for path in libraries):
                line = shlex.join([python, "setup.py", "build_ext", "--inplace"])
            else:
                line = shlex.join([python, "-m", "pip", "install", "--no-build-isolation", "."])
            there = os.path.relpath(place, program.folder)
            return line if place == program.folder else f"cd {shlex.quote(there)} && {line}"
    return None


def _python_of(program: UserProgram) -> str:
    for word in program.command:
        if _PYTHON.fullmatch(Path(word).name):
            return str(absolute(program.folder / word)) if "/" in word else word
    tool = shutil.which(program.folder / first if "/" in (first := program.command[0]) else first)
    return str(beside) if tool and (beside := absolute(Path(tool)).with_name("python")).exists() else "python3"
