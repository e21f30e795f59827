"""The build files that bear on a source, the compiles that they ask for, and the macros that they define."""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from ...records.errors import InputError
from ...system.text import read_bytes
from ..cpp.source import absolute
from .cmake import read_cmake
from .make import read_makefile
from .python import read_python
from .shell import read_script
from .text import MAX_BUILD_FILE_BYTES, CompileCommand, Invocation, ParsedBuild, TooComplexError, TracedText, matching

_READERS: dict[str, Callable[[Invocation], ParsedBuild] | None] = {
    r"GNUmakefile|[Mm]akefile": read_makefile,
    r"CMakeLists\.txt": read_cmake,
    r".+\.py": read_python,
    r".+\.(sh|bash)": read_script,
    # These are only searched for definitions, unless one of the above includes them.
    r".+\.(mk|cmake|bat|cmd|ps1|vcxproj|bazel)|Makefile\..+|meson\.build|BUILD|SConstruct|xmake\.lua|[Jj]ustfile": None,
}
_PROJECT_MARKS = (".git", "mctl.toml")
_MAX_FILES_IN_FOLDER = 200
_MAX_INVOCATIONS = 50


@dataclass(frozen=True)
class Definition:
    """A definition is a place where a build file gives a macro a value."""

    name: str
    value: str | None
    """None where only running the build would tell. A bare `-DNAME` gives "1"."""
    path: Path
    line: int
    span: tuple[int, int] | None
    """Of the value, in bytes of `path`; through variables, of the text that the variable was given. None where the
    value is not written in one piece, so that it cannot be patched."""
    sources: tuple[Path, ...] = ()
    """The files that are compiled with it. Empty where no compile was found to use it, as in a branch not taken."""
    shared_with: tuple[str, ...] = ()
    """Other macros that take their value from the same text."""


def find(source: Path, project: Path | None = None) -> list[Path]:
    """In the source's folder and above, the outermost first. With no project, as far as the top of the repository."""
    found = ((*in_folder(each), *matching(each, "scripts/*.sh")) for each in reversed([*folders(source, project)]))
    return list(dict.fromkeys(path for paths in found for path in paths))


def folders(source: Path, project: Path | None = None) -> Iterator[Path]:
    """Those that `find` looks in, the source's own first."""
    top = project and absolute(project)
    for depth, folder in enumerate(absolute(source).parents):
        if depth and (_is_public(folder) or (top and not folder.is_relative_to(top))):
            return
        yield folder
        if not top and (folder == Path.home() or any(os.path.lexists(folder / mark) for mark in _PROJECT_MARKS)):
            return


def in_folder(folder: Path) -> list[Path]:
    try:
        names = sorted(filter(re.compile("|".join(_READERS)).fullmatch, os.listdir(folder)))  # noqa: PTH208
    except OSError:
        return []
    # A Makefile beside a CMakeLists.txt says how CMake is run, and so is read first.
    names.sort(key=lambda name: (name.endswith((".py", ".sh")) and name != "setup.py", name == "CMakeLists.txt"))
    paths = (folder / name for name in names[:_MAX_FILES_IN_FOLDER])
    return [path for path in paths if path.is_file() and _is_written_to_build(path)]


def content(path: Path) -> bytes:
    """Empty for a file that cannot be read."""
    try:
        return read_bytes(path, most_bytes=MAX_BUILD_FILE_BYTES)
    except InputError:
        return b""


def read(files: Iterable[Path]) -> ParsedBuild:
    """A file that cannot be followed is among `files`, and adds no compile."""
    whole = ParsedBuild()
    for path in files:
        if path in whole.files:
            continue
        waiting = [Invocation(path)]
        for asked in islice(waiting, _MAX_INVOCATIONS):
            parsed = _run(asked, is_named=asked is not waiting[0])
            whole.files += (each for each in dict.fromkeys((asked.file, *parsed.files)) if each not in whole.files)
            whole.compiles += (run if asked.is_default else replace(run, is_default=False) for run in parsed.compiles)
            # A rule that runs its own Makefile again is one more variant of the build, which nobody asked for.
            waiting += (each for each in parsed.invocations if each.file != asked.file and each not in waiting)
    return whole


def _run(asked: Invocation, is_named: bool) -> ParsedBuild:
    """A file that another names to make or CMake may have any name."""
    reader = next((each for pattern, each in _READERS.items() if re.fullmatch(pattern, asked.file.name)), None)
    try:
        return (reader or read_makefile)(asked) if reader or is_named else ParsedBuild()
    except (InputError, TooComplexError, RecursionError, SyntaxError, ValueError, OSError):
        return ParsedBuild()


def definitions(files: Iterable[Path], names: Iterable[str]) -> list[Definition]:
    """Every place in these build files, and in those that they include, that defines one of the macros."""
    parsed, wanted = read(files), set(names)
    found: dict[tuple[str, Path, object], Definition] = {}
    followed: set[tuple[Path | None, int]] = set()
    for run in parsed.compiles:
        for name, value in _macros(run):
            followed.add(name.origins[0][:2])
            new = _definition(name, value, run.file)
            old = found.setdefault(key := (new.name, new.path, new.span or new.line), new)
            found[key] = replace(old, sources=tuple(dict.fromkeys((*old.sources, *run.sources))))
    for path in parsed.files:
        for name, value in _written(path, wanted):
            if name.origins[0][:2] not in followed:
                new = _definition(name, value, path)
                found.setdefault((new.name, new.path, new.span or new.line), new)

    def sharers(one: Definition) -> tuple[str, ...]:
        return tuple(name for name, *place in found if name != one.name and place == [one.path, one.span])

    return [replace(each, shared_with=sharers(each)) for each in found.values() if each.name in wanted]


def _macros(run: CompileCommand) -> Iterator[tuple[TracedText, TracedText | None]]:
    for before, word in zip((TracedText(), *run.words), run.words, strict=False):
        start = "" if before.plain in ("-D", "--define-macro") else r"(?:^|[,=\s])(?:-D|--define-macro=)"
        for match in re.finditer(rf"{start or '^'}(\w+)(?:=((?:(?![,\s]-D).)*))?", word.plain):
            yield word.group(match, 1), None if match[2] is None else word.group(match, 2)


def _written(path: Path, names: set[str]) -> Iterator[tuple[TracedText, TracedText | None]]:
    """Definitions as the text shows them, whether or not a compile uses them."""
    data = content(path)
    if not any(name.encode() in data for name in names):
        return
    text = TracedText.read(path).replace(r"(?m)(?:^|(?<=\s))#.*", "")
    name, value = "|".join(map(re.escape, names)), r"""((?:\$[({][^)}\n]*[)}]|[^\s"',;)>])*)"""
    patterns = [rf"(?<![\w-])(?:[-/]D\s*|--define-macro[= ])({name})\b(?:={value})?"]
    if path.suffix in (".txt", ".cmake"):
        patterns.append(rf"(?i:compile_definitions)\b[^()]*?(?<![\w{{])({name})\b(?:={value})?")
    for pattern in patterns:
        for match in re.finditer(pattern, text.plain):
            yield text.group(match, 1), None if match[2] is None else text.group(match, 2).replace(r"[$`{%].*|^$", "\0")


def _definition(name: TracedText, value: TracedText | None, file: Path) -> Definition:
    path, start, _ = next((origin for origin in (*(value or name).origins, *name.origins) if origin[0]), (file, 0, 0))
    data, span = content(path or file), None
    if value and value.origins[0][0] and value.origins[-1][0] == path:
        written = os.fsencode(value.plain)
        is_one_piece = data.startswith(written, start) and 0 <= value.origins[-1][1] - start < len(written)
        span = (start, start + len(written)) if is_one_piece else None
    plain = "1" if value is None else None if "\0" in value.plain else value.plain
    return Definition(name.plain, plain, path or file, data.count(b"\n", 0, start) + 1, span)


def _is_public(folder: Path) -> bool:
    """Anybody's files lie in a folder such as /tmp."""
    try:
        return folder == folder.parent or bool(folder.stat().st_mode & stat.S_ISVTX)
    except OSError:
        return True


def _is_written_to_build(path: Path) -> bool:
    if path.suffix == ".py":
        return path.name == "setup.py" or b"cpp_extension" in content(path)
    return not content(path).startswith(b"# CMAKE generated file")
