"""The compile commands in the folders that CMake has configured, for Ninja or for make."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...records.errors import InputError
from ...system.text import read_bytes
from ..cpp.source import absolute
from . import search
from .compile_commands import MAX_DATABASE_BYTES, Entry, InheritedFlags, flags_for

_STAMP = "CMakeFiles/TargetDirectories.txt"
_NINJA_COMPILE = re.compile(r"(?m)^build .*: CUDA_COMPILER\S* ((?:\$.|\S)+).*((?:\n  .*)*)")
_MAKE_COMPILE = re.compile(r"(?m)^\t(?:cd (.*?) && )?(.*\$\(CUDA_FLAGS\).* -d?c .*)")
_ASSIGNMENT = re.compile(r"(?m)^ *(\w+) = *(.*)$")


def inherited(source: Path, may_be_stale: bool = False) -> InheritedFlags | None:
    """From the folder that was configured last. One that is older than the project's CMake files is stale."""
    lists = [each for each in search.find(source) if each.name == "CMakeLists.txt" or each.suffix == ".cmake"]
    stamps = (each for folder in search.folders(source) for each in (folder / _STAMP, *folder.glob(f"*/{_STAMP}")))
    with suppress(OSError, ValueError, InputError):
        builds = [each.parents[1] for each in stamps if each.is_file()] if lists else []
        for build in sorted(builds, key=_configured, reverse=True):
            if not may_be_stale and any(each.stat().st_mtime > _configured(build) for each in lists):
                return None
            if found := flags_for(source, [*_ninja_compiles(build)] or [*_make_compiles(build)]):
                return found
    return None


def _configured(build: Path) -> float:
    """CMake writes one of these files anew each time."""
    written = (build / name for name in ("build.ninja", "CMakeFiles/Makefile.cmake"))
    return max((each.stat().st_mtime for each in written if each.is_file()), default=0)


def _text(path: Path) -> str:
    return os.fsdecode(read_bytes(path, most_bytes=MAX_DATABASE_BYTES)) if path.is_file() else ""


def _ninja_compiles(build: Path) -> Iterator[Entry]:
    def plain(text: str) -> str:
        return re.sub(r"\$([$ :])", r"\1", text)

    for source, block in _NINJA_COMPILE.findall(_text(ninja := build / "build.ninja")):
        values = dict(_ASSIGNMENT.findall(block))
        flags = " ".join(values.get(name, "") for name in ("DEFINES", "INCLUDES", "FLAGS"))
        yield Entry(ninja, absolute(build / plain(source)), build, ["nvcc", *shlex.split(plain(flags))])


def _make_compiles(build: Path) -> Iterator[Entry]:
    for target in map(Path, _text(build / _STAMP).splitlines()):
        values = dict(_ASSIGNMENT.findall(_text(flags := target / "flags.make")))
        for folder, command in _MAKE_COMPILE.findall(_text(target / "build.make") if "CUDA_FLAGS" in values else ""):
            words = shlex.split(re.sub(r"\$\((\w+)\)", lambda name: values.get(name[1], ""), command))  # noqa: B023
            source = words[words.index("-c" if "-c" in words else "-dc") + 1]
            working = Path(shlex.split(folder)[0]) if folder else build
            yield Entry(flags, absolute(working / source), working, words)
