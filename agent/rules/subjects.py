"""What a name stands for: a target, a whole program, or a kernel that has no target yet."""

import os
import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from ...records.base import Record
from ..tools.context import ToolContext
from ..tools.sources import KernelEntry, kernels_in, kernels_of
from .parse import SOURCES, WORD, unquoted


class Subject(Record):
    """A subject is what a request is about."""

    kind: Literal["target", "program", "kernel"]
    name: str
    """A target, a command, or the source of a kernel."""
    kernel: str | None = None


class Subjects:
    """These are the subjects of a project, as its files stand for one message."""

    def __init__(self, context: ToolContext) -> None:
        self._workspace = context.workspace
        self._targets, self._kernels = context.workspace.targets(), kernels_in(context.workspace)
        self._examples = {x.name: x.kind for x in context.project.examples() if x.kind in ("kernel", "recording")}

    def of_file(self, name: str, kernel: str | None = None, alone: bool = False) -> list[Subject]:
        """This alone judges what a file is. With `alone`, only that kernel of a whole program is meant."""
        path = self._workspace.folder / name
        if path.suffix not in SOURCES:
            return [Subject(kind="target", name=name)]
        if own := [each for each in self._targets if each.covers(path, kernel)]:
            return [Subject(kind="target", name=each.name) for each in own]
        defined, chosen = kernels_of(self._workspace, path), kernel if alone else None
        if path.suffix == ".py":
            return [Subject(kind="program", name=shlex.join(["python", name]), kernel=chosen)]
        if any(each.has_main for each in defined):
            return [Subject(kind="program", name=shlex.quote(f"./{name.removesuffix('.cu')}"), kernel=chosen)]
        kernels = [kernel] if kernel or not defined else [each.name for each in defined]
        return [Subject(kind="kernel", name=name, kernel=each) for each in kernels]

    def names(self) -> set[str]:
        """The bare words that stand for one."""
        stems = (Path(name).stem for name in (*(x.name for x in self._targets), *(x.source for x in self._kernels)))
        return {*stems, *(each.name for each in self._kernels), *self._examples}

    def own(self, folder: str = ".") -> list[Subject]:
        """The project's targets, and whatever has none."""
        targets = [Subject(kind="target", name=x.name) for x in self._targets if Path(x.name).is_relative_to(folder)]
        kernels = self._of_kernels(each for each in self._kernels if Path(each.source).is_relative_to(folder))
        return list(dict.fromkeys([*targets, *kernels]))

    def examples(self, kind: str) -> list[Subject]:
        return [Subject(kind="target", name=name) for name, own in self._examples.items() if own == kind]

    def named(self, name: str, is_example: bool = False) -> list[Subject]:
        """The project's own come before an example of the same name, unless the user said "example"."""
        path = self._workspace.resolve(name)
        if os.path.isfile(path):  # noqa: PTH113
            return self.of_file(self._workspace.name(path))
        if os.path.isdir(path) and name not in self._examples:  # noqa: PTH112
            return self.own(self._workspace.name(path))
        found = [Subject(kind="target", name=each.name) for each in self._targets if Path(each.name).stem == name]
        found = found or self._of_kernels(self._kernels_named(name), name)
        return found if found and not (is_example and name in self._examples) else [Subject(kind="target", name=name)]

    def source_of(self, name: str) -> tuple[str, str | None]:
        """The file that a name stands for, and the kernel if it names one. What is not known is left as it is."""
        if os.path.isfile(self._workspace.folder / name) or not (found := self._kernels_named(name)):  # noqa: PTH113
            return name, None
        return found[0].source, name if found[0].name == name else None

    def file_of(self, subject: Subject) -> str | None:
        """For a program, the one source that holds it whole, if there is one."""
        if subject.kind != "program":
            return subject.name
        source = f"{os.path.normpath(unquoted(re.findall(WORD, subject.name)[0]))}.cu"
        return source if any(each.has_main and each.source == source for each in self._kernels) else None

    def _kernels_named(self, name: str) -> list[KernelEntry]:
        """By their own name, or else by their file's, or by one word of their own."""
        words = ((x, (Path(x.source).stem, Path(x.source).name, *x.name.split("_"))) for x in self._kernels)
        alike = [kernel for kernel, own in words if name.lower() in map(str.lower, own)]
        return [each for each in self._kernels if each.name == name] or alike

    def _of_kernels(self, kernels: Iterable[KernelEntry], chosen: str | None = None) -> list[Subject]:
        return list(dict.fromkeys(x for one in kernels for x in self.of_file(one.source, one.name, one.name == chosen)))
