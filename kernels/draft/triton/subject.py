"""The kernel that a draft is for, and the head of its target file."""

import ast
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...languages.tiles.excerpt import Excerpt
from ...languages.tiles.modules import NEVER_THE_USERS, Module, Modules, project_folders
from .. import document as d
from .body import Body


class Source:
    """A source is a Python file with Triton kernels. Making one raises InputError if it cannot be read."""

    def __init__(self, path: Path, project: Path) -> None:
        self.path, self.project = path, project
        unread = Excerpt(path, ()).main
        self.modules = Modules([*project_folders(project / "target.toml", path, ()), project])
        self.module = self.modules.at(path) or unread

    @cached_property
    def kernels(self) -> dict[str, ast.FunctionDef]:
        functions = self.module.functions.items()
        return {name: each for name, each in functions if any("jit" in ast.unparse(d) for d in each.decorator_list)}

    def include(self, others: Sequence[Path] = ()) -> list[Path]:
        """The project's folders, besides its own, from which it imports."""
        folders = [*self.path.parents[1:], self.project, self.project / "src", *others]
        folders = [each for each in dict.fromkeys(folders) if each.is_relative_to(self.project)]
        found: list[Path] = []
        for name in _imported(self.module):
            homes = (each for each in (self.path.parent, *folders) if _holds(each, name))
            found += [home] if (home := next(homes, self.path.parent)) != self.path.parent else []
        return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Subject:
    """A subject is one kernel of a source."""

    source: Source
    function: ast.FunctionDef

    @cached_property
    def body(self) -> Body:
        return Body(self.source.modules, self.source.module, self.function)

    def head(self, path: Path, importers: Sequence[Path] = ()) -> list[d.Line]:
        """The first keys of a target file at `path`."""
        include = [os.path.relpath(each, path.parent) for each in self.source.include(importers)]
        rows = [d.Line("source", os.path.relpath(self.source.path, path.parent)), d.Line("kernel", self.function.name)]
        return [*rows, d.Line("include", include)] if include else rows


def _imported(module: Module) -> list[str]:
    names = [each.name for node in module.imports if isinstance(node, ast.Import) for each in node.names]
    names += (node.module or "" for node in module.imports if isinstance(node, ast.ImportFrom) and not node.level)
    return [top for name in names if (top := name.partition(".")[0]) not in NEVER_THE_USERS]


def _holds(folder: Path, name: str) -> bool:
    return (folder / f"{name}.py").is_file() or any((folder / name).glob("*.py"))
