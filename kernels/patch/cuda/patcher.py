"""The patcher of CUDA."""

import os
from dataclasses import replace

from ....records.base import STATE_FOLDER, spell
from ...cpp.project_files import read_project
from ...languages import language_named
from ...languages.cuda.hints import definitions, hint_edits, once_written
from ...target.model import Target
from ..changes import Patch
from ..expected_launch import kernel_names
from ..patcher import Patcher
from ..table import GuardedTable, TableEdits
from .champion import Champion
from .parameters import held_patch, kernel_patch
from .program import UserProgram
from .rewrite import holds_rewrite, rewrite_patch, rewrite_target
from .table import table_patch


class CudaPatcher(Patcher[Target]):
    """Puts a champion into a C++ program."""

    checks_by_compiling = True

    def edits(self) -> Patch:
        folder, target, rewrite = self.folder, self.target, self.rewrite
        if rewrite is None:
            return kernel_patch(folder, self.old, self._champion(target))
        if rewrite.language != target.language:
            source, language = os.path.relpath(target.tree.main, folder), language_named(rewrite.language)
            written_in = "Python" if language.runs_user_python else language.label
            problem = f"{source}: rewrite #{rewrite.id} is in {written_in}, and C++ cannot call it"
            return Patch(folder, (), (f"{problem}. Its code is in {STATE_FOLDER}/rewrites.",))
        return rewrite_patch(folder, target, self.old, rewrite, self._champion(rewrite_target(target, rewrite)))

    def table_edits(self, table: GuardedTable) -> TableEdits:
        own = self._champion(self.target)
        champions = [
            replace(own, params=each.params, condition=each.condition, static_shared_bytes=each.static_shared_bytes)
            for each in table.choices
        ]
        return table_patch(self.folder, self.old, table, champions)

    def runs_the_baseline(self) -> bool:
        if super().runs_the_baseline():
            return True
        files, old = read_project(self.folder, self.target.tree), Champion(self.target, self.old)
        return UserProgram(self.folder, files, self.target, self.old, old).runs_the_baseline()

    def held(self) -> Patch | None:
        target, rewrite, new = self.target, self.rewrite, once_written(self.target, self.new)
        if hint_edits(target, definitions(target.tree.texts, kernel_names(target)[0]), self.new):
            return None
        # A name may have changed, where the tuned kernel got its own.
        wanted = [value for name, value in new.items() if name not in target.file.options]
        values = [target.baseline[name] for name in target.file.params]
        if sorted(map(spell, wanted)) != sorted(map(spell, values)) or (rewrite and not holds_rewrite(target, rewrite)):
            return None
        is_other = any(new.get(name, target.baseline[name]) != target.baseline[name] for name in target.file.params)
        return None if is_other else held_patch(self.folder, target)

    def _champion(self, target: Target) -> Champion:
        champion = Champion(target, self.new, self.condition, self.static_shared_bytes, arch=self.arch)
        limits = self.limits
        return replace(champion, most_shared_bytes=limits.shared_bytes, card_arch=limits.arch) if limits else champion
