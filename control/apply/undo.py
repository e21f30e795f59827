"""Taking an applied patch out of the user's files again, and keeping whatever they have edited since."""

import os
from pathlib import Path

from ...kernels.patch.changes import Change, may_write
from ...records.approval import Action, Question
from ...records.campaign import is_campaign_id
from ...records.errors import InputError
from ..project.applied import AppliedPatch, applied_patches, contents
from ..project.file_writes import PendingAction
from ..project.journal import Entry, Journal
from ..project.project import Project


class Undo(PendingAction):
    """An undo takes one patch back, from all its files or from none. Making it reads them, and writes nothing."""

    def __init__(self, project: Project, given: str | None) -> None:
        """`given` is a task or a campaign. By default it is the newest patch that was not taken back."""
        self._project = project
        self._patch = _patch_meant(project, given)
        self.task_ids = self._patch.task_ids
        self._steps = self._patch.steps_back(project.folder)
        self.files = tuple(os.fsdecode(step.name) for step in self._steps)
        if outside := [name for name in self.files if not may_write(project.folder, Path(name))]:
            raise InputError(f"{outside[0]} is outside the project, or hidden", "take the patch back by hand")
        why = f"take back the patch of task {', '.join(self.task_ids)}"
        actions = tuple(
            Action(
                kind="write",
                command=("write", str(project.folder / name)),
                why=why,
                risk="deletes the file, which the patch created" if step.after is None else "your other edits stay",
                bound="this one change",
                diff=Change(Path(name), step.before, step.after or b"").diff(name),
            )
            for step, name in zip(self._steps, self.files, strict=True)
        )
        super().__init__(Question(title=f"Undo the patch of task {', '.join(self.task_ids)}", actions=actions))

    def carry_out(self) -> None:
        journal = Journal(self._project.folder)
        with journal.turn():
            if changed := next((step for step in self._steps if not self._is_unchanged(step)), None):
                problem = f"{os.fsdecode(changed.name)} changed after the question was asked, so nothing was written"
                raise InputError(problem, "ask again")
            journal.write(self._steps)

    def _is_unchanged(self, step: Entry) -> bool:
        return contents(self._project.folder, step) == step.before


def _patch_meant(project: Project, given: str | None) -> AppliedPatch:
    patches = applied_patches(project.folder)
    if given:
        named = project.campaign(given).task_ids if is_campaign_id(given) else [project.task(given).id]
        patches = [patch for patch in patches if set(named) & set(patch.task_ids)]
    if patch := next((patch for patch in patches if not patch.is_undone(project.folder)), None):
        return patch
    if patches:
        raise InputError(
            f"the patch of task {patches[0].task_ids[0]} is no longer in your files", "nothing is left to undo"
        )
    fix = "a patch from an earlier mctl is undone with `git apply -R .mctl/applied/TASK.patch`"
    raise InputError(
        f"no patch{f' of {given}' if given else ''} has been applied here, so there is nothing to undo", fix
    )
