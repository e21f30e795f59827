"""The patcher of Triton and TileLang."""

import ast
import re

from ...languages.tiles.model import TileTarget
from ...load.rewrite import code_of
from ..changes import Patch
from ..patcher import Patcher
from ..table import Table, TableEdits
from .parameters import python_patch
from .rewrite import python_rewrite_patch
from .table import python_table_patch


class PythonPatcher(Patcher[TileTarget]):
    """Puts a champion into a Python program."""

    def edits(self) -> Patch:
        if self.rewrite:
            return python_rewrite_patch(self.folder, self.target, self.rewrite, self.new, self.condition, self.old)
        return python_patch(self.folder, self.target, self.new, self.condition, self.old)

    def table_edits(self, table: Table) -> TableEdits:
        return TableEdits(python_table_patch(self.folder, self.target, table, self.old))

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
