"""What the tile languages share: their row in the table, and how a target is read. Runs none of its Python."""

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from ....records.base import Configuration
from ....records.errors import InputError, suggest
from ....records.plan import Binding
from ...cpp.source import SourceTree
from ...target.argument_schema import Argument
from ...target.reader import Reader
from ...target.recipe import Recipe, include_folders, source_of
from .. import Language
from .environments import Package, chosen_python
from .excerpt import Excerpt
from .model import TileTarget, Wiring
from .modules import Modules, project_folders
from .shipped import Shipped
from .syntax import parameters_of
from .uses import KernelUses


class TileReader(Reader[TileTarget], ABC):
    """Reads a target whose source is in a tile language, and the values that the user's program ships."""

    label: ClassVar[str]
    uses: ClassVar[type[KernelUses]]
    where_options_go: ClassVar[str]

    @abstractmethod
    def is_kernel(self, function: ast.FunctionDef) -> bool: ...

    @abstractmethod
    def wiring(self, function: ast.FunctionDef, arguments: Sequence[Argument], known: Collection[str]) -> Wiring:
        """`known` holds every name of the target. Raises ValueError."""

    def completed(self, tables: dict[str, object]) -> dict[str, object]:
        """[baseline] may state a value that the program sets and [params] does not list. That waits for the source."""
        stated, params = tables.get("baseline"), tables.get("params", {})
        self._unlisted: dict[str, object] = {}
        if not isinstance(stated, dict) or not isinstance(params, dict):
            return tables
        self._unlisted = {name: raw for name, raw in stated.items() if name not in params}
        return tables | {"baseline": {name: raw for name, raw in stated.items() if name in params}}

    def read(self) -> TileTarget:
        self._others: list[Configuration] = []
        self._callers: dict[Path, str] = {}
        self._notes: list[str] = []
        self._unverified: tuple[str, ...] = ()
        target = replace(super().read(), unverified=self._unverified, python=self._python())
        others = self.with_stated(target.baseline, self._others)
        return replace(target, also_shipped=others, wirings=self._wirings, kept=self._kept, callers=self._callers)

    def _python(self) -> str:
        return chosen_python(self.model.language, self.path.parent, self.file.python)

    def read_source(self) -> tuple[Recipe, dict[str, Binding], Configuration]:
        file = self.file
        self.refuse_what_does_not_apply()
        folders = {f"include[{index}]": folder for index, folder in enumerate(file.include)}
        excerpt = Excerpt(source_of(self.path, file, "*.py"), include_folders(self.path, folders))
        found = {name: each for name, each in excerpt.main.functions.items() if self.is_kernel(each)}
        for key, kernel in zip(self.program.keys, self.program.kernels, strict=True):
            if kernel not in found:
                fix = f"name a source with a @{self.model.language}.jit function at its top level"
                problem = f"{Path(file.source).name} has no kernel `{kernel}`"
                self.fail(key, problem, suggest(kernel, found) if found else fix)
        self._functions = [found[kernel] for kernel in self.program.kernels]
        try:
            tree, self._kept = excerpt.take(self.program.kernels)
            self._wirings, baseline = self._first_values() if self.is_rewrite else self._shipped_values(tree)
        except RecursionError:
            self.fail("source", "its expressions are nested too deeply", "split the longest one")
        named = {name for each in self._wirings for name in each.named}
        tuned = (*self.file.params, *self.file.derived)
        bindings: dict[str, Binding] = {name: "argument" if name in named else "launch" for name in tuned}
        return Recipe(tree, self.model.language, notes=tuple(self._notes)), bindings, baseline

    def _first_values(self) -> tuple[tuple[Wiring, ...], Configuration]:
        """For a rewrite, whose search only starts there: the defaults of the kernel, or else of the language."""
        self._refuse_unlisted()
        params, options = self.file.params, self.uses.options
        known = {name: each for name, values in params.items() for each in values if each == options.get(name)}
        for name, default in parameters_of(self._functions[0]).items():
            if name in params and isinstance(default, ast.Constant) and isinstance(default.value, int | float):
                known[name] = default.value
        return self._wire(), self.first_allowed(known | self.stated_values(self.file.baseline))

    def _shipped_values(self, tree: SourceTree) -> tuple[tuple[Wiring, ...], Configuration]:
        """Whatever else the program sets becomes a parameter, so that the baseline is built as it is shipped."""
        modules = Modules(project_folders(self.path, tree.main, tree.include))
        every_name = {name for each in self._functions for name in parameters_of(each)}
        known = {*self.file.params, *self.file.derived, *self.space.shapes[0].sizes}
        assumed = (replace(each, named=tuple(n for n in each.named if n in known)) for each in self._wire(every_name))
        if self.file.capture and self.file.baseline.keys() >= self.space.values.keys():
            return self._seen_values(modules, tree.main)
        shipped = self._shipped(modules, tree.main, list(assumed))
        if added := shipped.unlisted(self.stated_values(self._unlisted)):
            params = {name: list(values) for name, values in self.file.params.items()} | added
            self.load(self.tables | {"params": params}, self.space.sm_count)
            self.check_names()
            self._notes += (f"`{name}` is not under [params], and takes the values that you ship" for name in added)
        self._refuse_unlisted()
        self.refuse_what_does_not_apply()
        wirings = self._wire()
        shipped = self._shipped(modules, tree.main, wirings) if added else shipped
        baseline, *self._others = shipped.configurations(self.stated_values(self.file.baseline), self.file.also_shipped)
        self._notes += shipped.left_out()
        self._unverified = shipped.unverified()
        self._callers = shipped.callers
        return wirings, self.first_allowed(baseline)

    def _seen_values(self, modules: Modules, source: Path) -> tuple[tuple[Wiring, ...], Configuration]:
        """A captured target states what the program was seen to run, which no reading of its text overrules."""
        self._refuse_unlisted()
        wirings, baseline = self._wire(), self.stated_values(self.file.baseline)
        shipped = self._shipped(modules, source, wirings)
        self._others, self._callers = shipped.autotuned_beside(baseline), shipped.callers
        return wirings, self.first_allowed(baseline)

    def _shipped(self, modules: Modules, source: Path, wirings: Sequence[Wiring]) -> Shipped:
        steps = self.program.steps
        kernels = [self.uses(modules, source, each, self.space) for each in wirings[: max(1, len(steps))]]
        return Shipped(self.path, kernels, [step.table.grid for step in steps] or [()], self.space)

    def _refuse_unlisted(self) -> None:
        for name in self._unlisted:
            self.fail(f"baseline.{name}", "unknown name", suggest(name, self.space.values))

    def refuse_what_does_not_apply(self) -> None:
        file, language = self.file, self.label
        fixes = {
            "flags": f"remove it: {self.where_options_go}",
            "options": f"remove it: {self.where_options_go}",
            "symbols": "pass the data in `args`",
            "workspace": "remove it",
            "link": "remove it",
            "controls": f"remove it: {language} runs its own ptxas",
        }
        for key, fix in fixes.items():
            if getattr(file, key):
                self.fail(key, f"does not apply to {language}", fix)
        for step in (step for step in self.program.every_step if step.cooperative):
            self.fail(f"{step.key}.cooperative", f"does not apply to {language}", "remove it")
        if file.compiler != "auto":
            self.fail("compiler", f"does not apply to {language}", "remove it")
        for name in (name for name, binding in file.bind.items() if binding != "launch"):
            self.fail(f"bind.{name}", f"does not apply to {language}", "remove it: the kernel takes the value by name")
        if file.args is None:
            self.fail("args", f"missing, and {language} compiles for the arguments' types", "add `args`")

    def _wire(self, assumed: Collection[str] = ()) -> tuple[Wiring, ...]:
        file, program = self.file, self.program
        known = {*file.params, *file.derived, *self.space.shapes[0].sizes, *assumed}
        wanted = [
            ("args" if step.table.args is None else f"{step.key}.args", step.kernel, step.arguments)
            for step in program.every_step
        ]
        wirings: list[Wiring] = []
        for key, kernel, arguments in wanted if program.steps else [("args", 0, file.passed_args), *wanted]:
            for name in (each.name for each in arguments if each.fields or isinstance(each.value, tuple)):
                self.fail(key, f"`{name}` is a struct or a vector", f"{self.label} takes buffers and single numbers")
            for each in (each for each in arguments if each.tensor_map or each.texels):
                kind = each.pointer_key.replace("_", " ")
                self.fail(key, f"`{each.name}` is a {kind}", f"{self.label} takes buffers and single numbers")
            with self.at(key):
                wirings.append(self.wiring(self._functions[kernel], arguments, known))
        return tuple(wirings)


class TileLanguage(Language):
    """A language that is embedded in Python, and that compiles a kernel by running its definition."""

    suffixes = (".py",)
    comment = "#"
    fence = "python"
    rewrite_approach = "tile-language rewrite"
    runs_user_python = True
    patcher = "mctl.kernels.patch.python.patcher:PythonPatcher"
    newest_tested: str

    def require_installed(self, folder: Path, stated: str | None = None) -> None:
        self.package(chosen_python(self.name, folder, stated))

    @abstractmethod
    def package(self, python: str) -> Package:
        """Raises InfrastructureError."""

    def claims(self, source: Path, kernel: str) -> bool:
        """A file may hold kernels of both languages, so the kernel decides: by its decorators, or its imports."""
        if source.suffix not in self.suffixes:
            return False
        with suppress(InputError, OSError, ValueError, RecursionError):  # Either reader says what is wrong.
            excerpt = Excerpt(source, ())
            function = excerpt.main.functions.get(kernel)
            if function and any(self.name in ast.unparse(each) for each in function.decorator_list):
                return True
            tree, kept = excerpt.take([kernel])
            return self.recognises("\n".join(kept.values()) if function else tree.texts[tree.main])
        return False


def imports(code: str, package: str) -> bool:
    return bool(re.search(rf"^\s*(import|from)\s+{package}\b", code, re.MULTILINE))
