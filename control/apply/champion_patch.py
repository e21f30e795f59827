"""One task's champion as a patch of the user's files."""

import shlex
from dataclasses import replace
from typing import Any, cast

from ...kernels.command.target import CommandTarget
from ...kernels.patch.changes import Patch
from ...kernels.patch.patcher import Patcher, patcher_for
from ...kernels.target.model import Target
from ...records.approval import Action
from ...records.base import changes, describe
from ...records.errors import InputError
from ...records.plan import TaskRequest
from ...records.rewrite import without_mark
from ..benches.tuned_kernel import kept_name, read_kept
from ..project.project import Project
from ..project.reread import changed_files, hashes_of, hashes_then, read_again
from ..proof.build_line import program_of
from ..proof.launches import PatchedKernel
from .champion import ConfirmedChampion, confirmed_champion, own_arch, rewrite_behind
from .command_patch import CommandPatcher
from .compile_check import problems, rebuild


class ChampionPatch:
    """A champion patch holds the edits for one task. Making it reads the user's files, and writes nothing."""

    def __init__(self, project: Project, task_id: str | None) -> None:
        self._project = project
        self.champion = self._confirmed(project, task_id)
        self.task = task = self.champion.task
        self._rewrite = rewrite_behind(project, task, self.champion.trial.params)
        self._arch = own_arch(task, self._rewrite)
        self.target = read_again(task)
        self.hashes = hashes_of(self.target)
        self.program = program_of(self.target) if isinstance(self.target, Target) else None
        changed = changed_files(project.folder, hashes_then(task), self.hashes)
        self._patcher = self._make_patcher()
        patch = self._edits(bool(changed))
        # Files that differ only by this patch have nothing left to change, and the recheck shows if that is all.
        if patch is None or (changed and patch.changes):
            fix = f"undo the change, or tune again: `{shlex.join(['mctl', 'tune', task.plan.target])}`"
            raise InputError(f"{changed} changed since task {task.id}, so its result may no longer hold", fix)
        self.patch = patch

    def _confirmed(self, project: Project, task_id: str | None) -> ConfirmedChampion:
        return confirmed_champion(project, task_id)

    def _edits(self, is_changed: bool) -> Patch | None:
        return self._patcher.held() if is_changed else self._patcher.edits()

    def _make_patcher(self) -> Patcher[Any]:
        task, trial, target = self.task, self.champion.trial, self.target
        device = task.environment and task.environment.device
        patcher = CommandPatcher if isinstance(target, CommandTarget) else patcher_for(target)
        return patcher(
            folder=self._project.folder,
            target=cast(Any, target),  # Each patcher takes its own kind.
            tuned={each.name: each.values for each in task.plan.parameters},
            old=task.plan.baseline,
            new=without_mark(trial.params),
            condition=self.champion.condition,
            rewrite=self._rewrite,
            arch=self._arch,
            static_shared_bytes=trial.resources.shared_bytes if trial.resources else 0,
            limits=device.limits if device else None,
        )

    @property
    def summary(self) -> str:
        if rewrite := self._rewrite:
            return f"rewrite #{rewrite.id}, {rewrite.name}, at {describe(without_mark(self.champion.trial.params))}"
        return describe(changes(self.champion.trial.params, self.task.plan.baseline))

    @property
    def notes(self) -> tuple[str, ...]:
        if not self.champion.has_controls:
            return self.patch.notes
        export = f"`mctl export acf FOLDER {self.task.id}`"
        rest = f"The rest of the gain is from compiler controls, which no source can hold: use {export}."
        return *self.patch.notes, rest

    def compiles(self) -> list[Action]:
        """What `problems_in` needs approved."""
        if not self._patcher.checks_by_compiling or not self.task.environment:
            return []
        target = self._patcher.target
        action = Action(
            kind="compile",
            command=target.command(self._arch or self.task.environment.arch or ""),
            why="build the patched files first, and write them only if they give the champion",
            risk="writes only to the cubin cache",
            bound=f"up to {self._compiles()} compiles, {self.task.plan.budget.compile_seconds:g} s each",
        )
        return [action]

    def _compiles(self) -> int:
        return 2 + 2 * len({*self.patch.units} - {self._patcher.target.tree.main})

    def problems_in(self, whole: Patch) -> tuple[str, ...]:
        """Why a patch that holds these edits, and perhaps others, does not compile to the champion."""
        if not self._patcher.checks_by_compiling:
            return ()
        patch = replace(self.patch, changes=whole.changes, headers=whole.headers)
        return tuple(problems(self._project, self.champion, self._patcher.target, patch))

    def changed_files(self) -> str:
        """Since the patch was made."""
        return changed_files(self._project.folder, self.hashes, hashes_of(read_again(self.task)))

    def as_kernel(self) -> PatchedKernel:
        project, task, target, trial = self._project, self.task, self.target, self.champion.trial
        assert isinstance(target, Target)
        kept = project.artifact(task.id, kept_name(trial))
        return PatchedKernel(
            task_id=task.id,
            target=target,
            params=without_mark(trial.params),
            champion=read_kept(kept) if kept else None,
            baseline=lambda: rebuild(project, task, target, task.plan.baseline)[1],
            is_rewrite=self._rewrite is not None,
        )

    def recheck_request(self) -> TaskRequest:
        """The baseline against itself: checked on every shape, and timed as the champion was, in blocks."""
        tuned = self.task.request
        request = TaskRequest(target=self.task.plan.file, compare={}, arch=self._arch or tuned.arch)
        return request.replace(seed=tuned.seed, l2=tuned.l2, placement=tuned.placement)
