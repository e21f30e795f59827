"""What a name stands for: a target, a whole program, or a kernel that has no target yet."""

import os
import re
import shlex
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

from ...control.proof.build_line import line_for_source
from ...records.base import Record
from ...records.errors import InputError
from ..tools.context import ToolContext
from ..tools.sources import KernelEntry, kernels_in, kernels_of
from .parse import SOURCES
from .programs import QUOTED, unquoted


class Subject(Record):
    """A subject is what a request is about."""

    kind: Literal["target", "program", "kernel"]
    name: str
    """A target, a command, or the source of a kernel."""
    kernel: str | None = None

    @property
    def label(self) -> str:
        return self.kernel if self.kind == "kernel" and self.kernel else self.name


class Subjects:
    """These are the subjects of a project, as its files stand for one message."""

    def __init__(self, context: ToolContext) -> None:
        self._workspace = context.workspace
        self._targets = context.workspace.targets()
        self._examples = [each for each in context.project.examples() if each.kind in ("kernel", "recording")]

    @cached_property
    def _kernels(self) -> list[KernelEntry]:
        return kernels_in(self._workspace)

    def names(self) -> set[str]:
        """The bare words that stand for one."""
        stems = (Path(name).stem for name in (*(x.name for x in self._targets), *(x.source for x in self._kernels)))
        return {*stems, *(each.name for each in (*self._kernels, *self._examples))}

    def own(self, folder: Path | None = None) -> list[Subject]:
        """The project's targets, and whatever has none."""
        top, root = folder or self._workspace.folder, self._workspace.folder
        targets = [Subject(kind="target", name=x.name) for x in self._targets if (root / x.name).is_relative_to(top)]
        kernels = (each for each in self._kernels if (root / each.source).is_relative_to(top))
        return list(dict.fromkeys([*targets, *(subject for each in kernels for subject in self._of_kernel(each))]))

    def examples(self, kind: str) -> list[Subject]:
        return [Subject(kind="target", name=each.name) for each in self._examples if each.kind == kind]

    def named(self, name: str, is_example: bool = False) -> list[Subject]:
        """The project's own come before an example of the same name, unless the user said "example"."""
        path, example = self._workspace.resolve(name), [x for x in self._examples if x.name == name]
        if os.path.isdir(path) and not example:  # noqa: PTH112
            return self.own(path)
        if os.path.isfile(path) and path.suffix in SOURCES:  # noqa: PTH113
            own = [Subject(kind="target", name=each.name) for each in self._targets if each.source == path]
            found = [x for each in kernels_of(self._workspace, path) for x in self._of_kernel(each)]
            script = [self._script(self._workspace.name(path))] if path.suffix == ".py" else []
            return (
                own or list(dict.fromkeys(found)) or script or [Subject(kind="kernel", name=self._workspace.name(path))]
            )
        if os.path.isfile(path):  # noqa: PTH113
            return [Subject(kind="target", name=self._workspace.name(path))]
        found = [Subject(kind="target", name=each.name) for each in self._targets if Path(each.name).stem == name]
        found = found or [x for each in self._kernels if each.name == name for x in self._of_kernel(each, alone=True)]
        alike = (
            x
            for x in self._kernels
            if name.lower() in (Path(x.source).stem.lower(), Path(x.source).name, *x.name.lower().split("_"))
        )
        found = found or [x for each in alike for x in self._of_kernel(each)]
        return (
            list(dict.fromkeys(found))
            if found and not (example and is_example)
            else [Subject(kind="target", name=name)]
        )

    def source_of(self, name: str) -> tuple[str, str | None]:
        """The file that a name stands for, and the kernel if it names one. What is not known is left as it is."""
        for each in self._kernels:
            if name in (each.name, Path(each.source).stem, Path(each.source).name):
                with suppress(InputError):
                    if not self._workspace.resolve(name).is_file():
                        return each.source, each.name if name == each.name else None
        return name, None

    def file_of(self, subject: Subject) -> tuple[str | None, str | None]:
        """Its target or its source, where that is known, and its kernel."""
        if subject.kind != "program":
            return subject.name, subject.kernel
        return self._main_source(subject.name), subject.kernel

    def build_line(self, command: str) -> str | None:
        """For a program that is not built yet, or that no build file knows, and that one source holds whole."""
        source = self._main_source(command)
        return line_for_source(self._workspace.folder, Path(source)) if source else None

    def _main_source(self, command: str) -> str | None:
        source = f"{os.path.normpath(unquoted(re.findall(rf'{QUOTED}|[^ ]+', command)[0]))}.cu"
        return source if any(each.has_main and each.source == source for each in self._kernels) else None

    def _of_kernel(self, kernel: KernelEntry, alone: bool = False) -> list[Subject]:
        source = self._workspace.folder / kernel.source
        if own := [each for each in self._targets if each.source == source and kernel.name in each.kernel]:
            return [Subject(kind="target", name=each.name) for each in own]
        chosen = kernel.name if alone else None
        if kernel.has_main:
            return [Subject(kind="program", name=shlex.quote(f"./{kernel.source.removesuffix('.cu')}"), kernel=chosen)]
        if source.suffix == ".py":
            return [self._script(kernel.source).replace(kernel=chosen)]
        return [Subject(kind="kernel", name=kernel.source, kernel=kernel.name)]

    def _script(self, name: str) -> Subject:
        return Subject(kind="program", name=shlex.join(["python", name]))
