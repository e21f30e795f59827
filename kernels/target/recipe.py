"""How a target's source is built: with which compiler, headers and flags."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...records.errors import InputError, suggest
from ..buildfiles.compile_commands import InheritedFlags
from ..cpp.source import SourceTree
from .schema import TargetFile


@dataclass(frozen=True)
class Recipe:
    """A source with its headers, and what it is compiled with."""

    tree: SourceTree
    compiler: str
    """The name of one of its language's toolchains."""
    flags: tuple[str, ...] = ()
    arch: str | None = None
    defined: Mapping[str, str] = field(default_factory=dict)
    """The parameters that a flag gives a value, which is then the baseline's."""
    notes: tuple[str, ...] = ()
    """What was decided for the user."""
    built: InheritedFlags = field(default_factory=InheritedFlags)
    """What the user's own build passes."""
    specific_to: tuple[str, ...] = ()
    """The architectures on which the source needs the suffix `a`."""


def source_of(path: Path, file: TargetFile, pattern: str) -> Path:
    """If it does not exist, the error suggests a file that matches `pattern`."""
    source = path.parent / file.source
    if not source.is_file():
        near = [each.name for each in path.parent.glob(pattern)]
        fix = "give its path relative to the target file" + (f"; {suggest(source.name, near)}" if near else "")
        raise InputError.at(path, "source", f"{source} does not exist", fix)
    return source


def include_folders(path: Path, folders: Mapping[str, str]) -> list[Path]:
    """Each is given under its key in the target file."""
    for key, folder in folders.items():
        if not (path.parent / folder).is_dir():
            problem = f"{path.parent / folder} is not a folder"
            raise InputError.at(path, key, problem, "give it relative to the target file")
    return [path.parent / folder for folder in folders.values()]
