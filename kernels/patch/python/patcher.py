"""The patcher of Triton and TileLang."""

import ast
import re

from ...languages.tiles.model import TileTarget
from ...load.rewrite import code_of
from ..changes import Patch
from ..patcher import Patcher
from ..table import GuardedTable, TableEdits
from .edits import PythonEdits
from .launch import kernels_of, launches_of
from .parameters import python_patch
from .rewrite import python_rewrite_patch
from .table import python_table_patch


class PythonPatcher(Patcher[TileTarget]):
    """Puts a champion into a Python program."""

    def edits(self) -> Patch:
        if self.rewrite:
            return python_rewrite_patch(self.folder, self.target, self.rewrite, self.new, self.condition, self.old)
        return python_patch(self.folder, self.target, self.new, self.condition, self.old)

    def table_edits(self, table: GuardedTable) -> TableEdits:
        return TableEdits(python_table_patch(self.folder, self.target, table, self.old))

    def runs_the_baseline(self) -> bool:
        """An autotuner that has it among its configurations picks it wherever it is the fastest."""
        edits, target, old = PythonEdits(self.folder), self.target, self.target.baseline | self.old
        return super().runs_the_baseline() or all(
            any(launch.may_hold(old) for launch in launches_of(edits, target, kernel, step, old))
            for step, kernel in enumerate(kernels_of(self.folder, target))
        )

    def held(self) -> Patch | None:
        if self.rewrite is None:
            return super().held()
        target = self.target
        own = _outlines(target.tree.texts[target.tree.main])[target.program.kernels[0]]
        is_held = self.rewrite.language == target.language and own in _outlines(code_of(self.rewrite)).values()
        return Patch(self.folder, (), ()) if is_held and self.new.items() <= target.baseline.items() else None


def _outlines(text: str) -> dict[str, str]:
    """Of each function, without the names that a splice may change."""
    functions = (each for each in ast.parse(text).body if isinstance(each, ast.FunctionDef))
    return {each.name: re.sub(r"id='\w+'", "", "".join(map(ast.dump, each.body))) for each in functions}
