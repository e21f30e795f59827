"""One task's table by shape as a patch of the user's files."""

from dataclasses import replace
from functools import cached_property

from ...kernels.patch.changes import Patch
from ...kernels.patch.table import Choice, GuardedTable, TableEdits
from ...kernels.target.model import Target
from ...records.errors import InputError
from ...records.handoff import Handoff
from ...records.table import Dispatch, TableConfiguration
from ...records.task import Task
from ..project.project import Project
from ..proof.launches import PatchedKernel
from .champion import ConfirmedChampion, delivered_task, handoff_of, require_measured, require_own_target
from .champion_patch import ChampionPatch
from .compile_check import problems


def dispatch_of(task: Task, handoff: Handoff) -> Dispatch:
    if handoff.dispatch:
        return handoff.dispatch
    if task.plan.seeks_table:
        fix = f"take its champion, and see the notes of `mctl handoff {task.id}`"
        raise InputError(f"task {task.id} has no table by shape that beats its champion", fix)
    fix = "tune a kernel or a recording with several timed shapes, and with no [end_to_end]"
    raise InputError(f"task {task.id} sought no table by shape", fix)


class TablePatch(ChampionPatch):
    """A table patch puts each configuration behind a guard on its sizes and the card, and keeps the old code."""

    def _confirmed(self, project: Project, task_id: str | None) -> ConfirmedChampion:
        task = delivered_task(project, task_id)
        handoff = handoff_of(project, task)
        self._table = table = dispatch_of(task, handoff)
        require_measured(task, handoff, "`mctl export table` gives the table")
        require_own_target(project, task)
        trials = {each.id: each for each in project.trials(task.id)}
        self._champions = [
            ConfirmedChampion(task, trials[each.trial], table.score, False, self._where(each), is_table=True)
            for each in sorted(table.configurations, key=lambda each: each.trial == 1)
        ]
        return self._champions[0]

    def _where(self, own: TableConfiguration) -> tuple[str, ...]:
        if own.trial == 1:  # The baseline has met no probes, so it replaces other code only where it was checked.
            shapes = (each.shape.items() for each in self._table.entries if each.trial == 1)
            return (" or ".join(" and ".join(f"{name} == {size!r}" for name, size in each) for each in shapes),)
        regions = [[*map(str, each.when)] for each in self._table.rule if each.trial == own.trial]
        either = " or ".join(" and ".join(each) for each in regions)
        return *(regions[0] if len(regions) == 1 else [either]), *own.condition

    @cached_property
    def _table_edits(self) -> TableEdits:
        environment = self.task.environment
        assert environment and environment.device
        choices = tuple(
            Choice(each.trial.params, each.condition, each.trial.resources.shared_bytes if each.trial.resources else 0)
            for each in self._champions
            if each.trial.id != 1 or not self._patcher.runs_the_baseline()
        )
        return self._patcher.table_edits(GuardedTable(choices, environment.device.name, str(environment.compiler)))

    def _edits(self, is_changed: bool) -> Patch | None:
        return None if is_changed else self._table_edits.patch

    @property
    def summary(self) -> str:
        return f"a table of {len(self._table.configurations)} configurations by {', '.join(self._table.sizes)}"

    def _compiles(self) -> int:
        return super()._compiles() + 2 * (len(self._champions) - 1)

    def problems_in(self, whole: Patch) -> tuple[str, ...]:
        found: list[str] = []
        for champion, check in zip(self._champions, self._table_edits.checks, strict=False):
            named = tuple(each for each in check.changes if each.path == self.target.path)
            sources = tuple(each for each in whole.changes if each.path != self.target.path)
            found += problems(self._project, champion, self._patcher.target, replace(check, changes=sources + named))
            if found:
                break
        return tuple(found)

    def as_kernel(self) -> PatchedKernel:
        assert isinstance(self.target, Target)
        chosen = {repr(each.shape): each.params for each in self._table.entries}
        by_shape = tuple(chosen.get(repr(case.sizes), self.task.plan.baseline) for case in self.target.cases)
        return replace(super().as_kernel(), champion=None, by_shape=by_shape)
