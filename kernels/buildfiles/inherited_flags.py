"""The flags with which a Makefile, CMake, a setup.py or a script compiles a source."""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from ...records.errors import InputError
from ..compile.flags import macros_of
from ..cpp.binding import Usage
from ..cpp.source import SourceTree
from . import search
from .compile_commands import MAX_SCANNED, InheritedFlags, is_same_file, read_command
from .text import UNKNOWN_MARK, CompileCommand, ParsedBuild, TracedText

_PASSES_FLAGS = re.compile(rb"(?i:definitions|define_macros|defines)|[\s\"'=]-D|fast.math|maxrregcount|fmad|ftz|prec-")
_BUILDS_CUDA = re.compile(rb"nvcc|cuda", re.IGNORECASE)
_COMPILES_CUDA = re.compile(rb"\.cu\b|CUDAExtension|(?i:project|enable_language)\s*\([^)]*\bCUDA\b")
_LEAVES_THE_CODE = re.compile(r"--?(std=.*|lineinfo|generate-line-info|w|diag-.*|expt-.*|(Xptxas|ptxas-options)=-v)")
_BESIDE_THE_CODE = re.compile(r"-([ILlo]|isystem|arch|gencode|code|ccbin|M[FT]|Xlinker|-gpu-[\w-]+|-generate-code)")
_SEEN_BY_SYSTEM_HEADERS = re.compile(r"NDEBUG|_\w+")


class BuildFileCache:
    """This cache keeps the build files that have been read, for the other sources of the same project."""

    def __init__(self) -> None:
        self.parsed: Callable[[tuple[Path, ...]], ParsedBuild] = cache(search.read)
        self.tree: Callable[[Path, tuple[Path, ...]], SourceTree] = cache(SourceTree.read)


def inherited(source: Path, parameters: Collection[str], builds: BuildFileCache) -> InheritedFlags | None:
    """None where no build file compiles the source. The values of `parameters` may differ between its compiles."""
    parsed = builds.parsed(tuple(path for path in search.find(source) if _may_build_cuda(path)))
    runs = _compiles_of(source, parsed.compiles, builds)
    if not runs:
        for path in parsed.files:
            if _may_hide_flags(path, source, parsed):
                return InheritedFlags(path, unread=f"{path.name} passes flags, and cannot be followed to this source")
        return None
    runs = [run for run in runs if run.file.suffix not in (".sh", ".bash")] or runs
    runs = [run for run in runs if run.is_default] or runs
    try:
        sure = [_read(run, is_sure=True) for run in runs]
    except InputError as error:  # The build may write a file of options as it runs.
        return InheritedFlags(runs[0].file, unread=error.problem)
    usage = Usage(builds.tree(source, tuple(sure[0].include)))

    def matters(flag: str) -> bool:
        if macro := re.match(r"-[DU](\w+)(=|$)", flag):
            is_seen = usage.uses(macro[1]) or _SEEN_BY_SYSTEM_HEADERS.fullmatch(macro[1])
            return macro[1] not in parameters and bool(is_seen)
        return not _LEAVES_THE_CODE.fullmatch(flag)

    common = [flag for flag in sure[0].flags if all(flag in each.flags for each in sure)]
    possible = [flag for run in runs for flag in _read(run, is_sure=False).flags]
    possible += (word.plain for run in runs for word in _unknown_flags(run))
    certain = {flag for each in sure for flag in each.flags}
    possible += (word.plain for run in runs for word in run.words if word.plain.startswith("@"))
    doubtful = [flag for flag in dict.fromkeys(possible) if flag not in common and matters(flag)]
    shown = " ".join(flag.replace(UNKNOWN_MARK, "...") for flag in doubtful if flag.strip(UNKNOWN_MARK))
    names = " and ".join(dict.fromkeys(run.file.name for run in runs))
    unread = f"whether {names} passes {shown} cannot be told" if shown else f"{names} computes flags as it runs"
    return replace(
        sure[0],
        flags=[flag for flag in sure[0].flags if flag in common or not matters(flag)],
        include=list(dict.fromkeys(folder for run in runs for folder in _read(run, is_sure=False).include)),
        variants=[each.flags for each in sure[1:]],
        open_values=frozenset(macros_of(flag for flag in possible if flag not in certain)),
        unread=unread if doubtful else None,
        doubtful=tuple(flag for flag in doubtful if flag.startswith("-") and UNKNOWN_MARK not in flag),
    )


def _may_build_cuda(path: Path) -> bool:
    pattern = rb"nvcc|NVCC|clang|\bc?make\b" if path.suffix in (".sh", ".bash") else rb""
    return bool(re.search(pattern, search.content(path)))


def _compiles_of(source: Path, compiles: Sequence[CompileCommand], builds: BuildFileCache) -> list[CompileCommand]:
    """A header has none of its own, so it takes those of the CUDA files that include it."""
    if own := [run for run in compiles if any(is_same_file(path, source) for path in run.sources)]:
        return own
    found: list[CompileCommand] = []
    others = [(run, path) for run in compiles for path in run.sources if path.suffix == ".cu" and path.is_file()]
    if source.suffix == ".cu":  # Such a file is seldom included, and reading every other would take long.
        others = [(run, path) for run, path in others[:MAX_SCANNED] if source.name.encode() in search.content(path)]
    for run, path in others[:MAX_SCANNED]:
        with suppress(InputError):
            if any(is_same_file(each, source) for each in builds.tree(path, tuple(_read(run, False).include)).texts):
                found.append(run)
    return found


def _may_hide_flags(path: Path, source: Path, parsed: ParsedBuild) -> bool:
    data = re.sub(rb"(?m)^\s*#.*", b"", search.content(path))
    if not (_PASSES_FLAGS.search(data) and _BUILDS_CUDA.search(data)):
        return False
    runs = [run for run in parsed.compiles if run.file == path]
    if path.suffix in (".sh", ".bash"):
        return any(not run.sources and _unknown_flags(run) for run in runs)
    is_named = re.search(rb"(?<![\w.-])%b\b" % re.escape(source.name.encode(errors="replace")), data)
    everything = parsed.compiles if path.suffix in (".mk", ".cmake") or path.name == "CMakeLists.txt" else runs
    is_followed = any(each.suffix == ".cu" and each.is_file() for run in everything for each in run.sources)
    return not is_followed and bool(is_named or _COMPILES_CUDA.search(data))


def _read(run: CompileCommand, is_sure: bool) -> InheritedFlags:
    """With only the arguments that the build is sure to pass, or with all that it may."""
    words = ["compiler"]
    for word in run.words:
        if UNKNOWN_MARK in word.plain or (is_sure and (not word.is_known or re.fullmatch(r"-D\w+=", word.plain))):
            # It keeps its place, since it may be the value of the option before it.
            words += [] if word.plain.startswith("-") else ["unknown"]
        else:
            words.append(word.plain)
    found = read_command(run.file, run.folder, words)
    return replace(found, flags=[flag for flag in dict.fromkeys(found.flags) if not flag.endswith("unknown")])


def _unknown_flags(run: CompileCommand) -> list[TracedText]:
    """The arguments that only running the build would tell, and that could change the code."""
    return [
        word
        for before, word in zip(("", *(word.plain for word in run.words)), run.words, strict=False)
        if UNKNOWN_MARK in word.plain
        and not _BESIDE_THE_CODE.fullmatch(before)
        and not _BESIDE_THE_CODE.match(word.plain)
        and (before == "-D" or word.plain.startswith("-") or not word.plain.strip(UNKNOWN_MARK))
    ]
