"""Applying champions, for the command, the app and the tool alike.

Making an ApplyFlow builds the patch. `run` asks once, proves the patch on the user's program if the target names one,
writes, and starts the tasks that check the files again. Once those have ended, `conclude` reads their results, and
takes back a patch that failed. A campaign calls `prove` alone, and a later `run` finds that proof.
"""

import os
import shlex
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, reduce
from pathlib import Path

from ...kernels.patch.changes import Patch
from ...kernels.patch.merging import ClashError, merged
from ...kernels.target.model import Target
from ...records.approval import Action, Answer, Question
from ...records.base import STATE_FOLDER, now
from ...records.delivery import Application
from ...records.errors import InputError, KernelError
from ...records.proof import Proof, UserProgram
from ...system.text import read_bytes
from ...system.threads import in_background
from ..project.applied import AppliedPatch
from ..project.file_writes import Ask, JointWrite, PendingAction
from ..project.journal import Entry, Journal
from ..project.project import Project
from ..proof.build_line import with_build
from ..proof.kept import KeptProof
from ..proof.prove import PAIR_SECONDS, Say, proof_actions, prove
from ..proof.scratch import ScratchProgram
from .champion import recheck_mark, tasks_meant
from .champion_patch import ChampionPatch
from .recheck import recheck_of
from .recheck_terms import is_covered, recheck_actions
from .table_patch import TablePatch


class IncompleteError(InputError):
    """The champion cannot be put into the files whole, so nothing is written."""

    def __init__(self, application: Application) -> None:
        missing = "".join(f"\n- {each}" for each in application.to_do)
        problem = (
            f"the patch for task {application.task_id} cannot be completed, so nothing was written. Missing:{missing}"
        )
        super().__init__(problem, "change those places and tune again, or finish the diff by hand")
        self.application = application


class DisprovedError(KernelError):
    """The user's program does not do with the patch what it must, so nothing is written."""

    def __init__(self, application: Application) -> None:
        failure = application.proof and application.proof.failure
        assert failure is not None
        super().__init__(f"the patch failed its proof, so nothing was written: {failure.problem}", failure.fix)
        self.application = application


class _ProvenWrite(JointWrite):
    """The proof comes first, since it is long, and the files are compared again only as they are written."""

    first: Callable[[], object]

    def carry_out(self) -> None:
        self.first()
        super().carry_out()


class ApplyFlow:
    """An apply flow takes champions into the user's files, all or none. Making it reads them, and writes nothing.

    Of several tasks, one whose patch is incomplete, or clashes with an earlier one's, is left out with a note.
    """

    def __init__(self, project: Project, *task_ids: str | None, build: str | None = None, table: bool = False) -> None:
        """`build` stands in for the build line of the targets' program. `table` takes each task's table by shape."""
        self._project, self._build = project, build
        named = [
            (TablePatch if table else ChampionPatch)(project, task_id) for task_id in tasks_meant(project, task_ids)
        ]
        self._parts: list[ChampionPatch] = []
        self.left_out: dict[str, str] = {}
        """Why, by the task's id."""
        self._take(list({each.task.id: each for each in named}.values()), compiling=False)
        if build is not None and self._parts[0].program is None:
            raise InputError(f"--build: {self._parts[0].task.plan.target} has no [program] to build", "leave it out")
        self.files_hold_champion = False
        self.recheck_ids: list[str] = []

    def _take(self, offered: Sequence[ChampionPatch], compiling: bool) -> None:
        taken: list[ChampionPatch] = []
        for part in offered:
            if len(offered) > 1 and (why := self._objection(taken, part, compiling)):
                self.left_out[part.task.id] = why
            else:
                taken.append(part)
        self._parts = taken or [offered[0]]
        first, *others = self._parts
        self.left_out.pop(first.task.id, None)
        self.patch = _together(self._parts)
        self._undo = self._project.folder / STATE_FOLDER / "applied" / f"{first.task.id}.patch"
        notes = dict.fromkeys(note for part in self._parts for note in part.notes)
        left_out = (f"Task {task_id} is left out: {why.removesuffix('.')}." for task_id, why in self.left_out.items())
        self.outcome = Application(
            task_id=first.task.id,
            other_task_ids=tuple(part.task.id for part in others),
            params={} if first.champion.is_table else first.champion.trial.params,
            files=self.patch.names,
            diff=self.patch.readable,
            to_do=self.patch.to_do,
            launches=self.patch.launches,
            notes=(*notes, *left_out),
        )
        """How things stand, from the proposal to the results of the rechecks."""

    def _objection(self, taken: Sequence[ChampionPatch], part: ChampionPatch, compiling: bool) -> str | None:
        if part.patch.to_do:
            return f"its patch cannot be completed. {' '.join(part.patch.to_do)}"
        if taken and part.program != taken[0].program:
            return f"its target names another program than that of task {taken[0].task.id}, so apply it by itself"
        again = "Once the others are applied, tune it again"
        if same := [each for each in taken if each.task.plan.file == part.task.plan.file]:
            return f"task {same[0].task.id} has a champion for the same target"
        try:
            whole = _together([*taken, part])
        except ClashError as clash:
            name = os.path.relpath(clash.args[0], self._project.folder)
            return f"its patch and an earlier task's change the same text of {name}. {again}"
        if compiling and (found := _problems([part, *taken], whole)):
            return f"with its patch, {found[0].removesuffix('.')}" + (f". {again}" if taken else "")
        return None

    @property
    def task_ids(self) -> tuple[str, ...]:
        """Of the champions that the patch holds."""
        return tuple(part.task.id for part in self._parts)

    @property
    def recheck_id(self) -> str | None:
        """The first of the rechecks that has not ended, or else the last."""
        live = (each for each in self.recheck_ids[:-1] if self._project.status(each).live)
        return next(live, self.recheck_ids[-1]) if self.recheck_ids else None

    @property
    def summary(self) -> str:
        return "; ".join(part.summary for part in self._parts)

    @cached_property
    def program(self) -> UserProgram | None:
        """What the patch is proven on. Raises InputError if it needs a build line, and none can be told."""
        return self._with_build([part.target.tree.main for part in self._parts if isinstance(part.target, Target)])

    def _with_build(self, sources: Sequence[Path]) -> UserProgram | None:
        if (program := self._parts[0].program) is None:
            return None
        return with_build(self._project.folder, program.replace(build=self._build or program.build), sources)

    def require_complete(self) -> None:
        if self.patch.to_do:
            raise IncompleteError(self.outcome)

    def prove(self, say: Say = lambda _: None, pair_seconds: float = PAIR_SECONDS) -> Proof:
        """For a caller who holds the approval to compile, build and run. A proof that holds is kept for `run`.

        A task with whose patch the files do not compile to the champions is left out. Raises IncompleteError if that
        leaves none.
        """
        self.require_complete()
        self.program = self._with_build(())  # The line that could be shown before any kernel was known.
        if len(self._parts) > 1 and _problems(self._parts, self.patch):
            self._take(self._parts, compiling=True)
        if len(self._parts) == 1:
            self._require_champions()
        return self._prove(self._kept(), say, pair_seconds)

    def run(self, ask: Ask, launch: Callable[[str, int], object], say: Say = lambda _: None) -> Answer | None:
        """Returns the user's no, if that ends it. `launch` gives each new task, and its lock, to a runner.

        Raises IncompleteError if the patch has gaps or does not compile to the champions, and DisprovedError.
        """
        self.require_complete()
        shown = self._recheck_actions()
        asked = self._write(say, shown) if self.patch.changes else self._check_alone(shown)
        if (answer := asked and ask(asked)) and not answer.approved:
            return answer
        self.files_hold_champion = True
        self.outcome = self.outcome.replace(written=bool(self.patch.changes), undo=self._undo_command())
        for part in self._parts:
            task_id, lock = self._project.create(part.recheck_request(), recheck_mark(part.task))
            if answer and is_covered(self._project.task(task_id).plan, shown):
                self._project.permit(task_id, f"{answer.by}, with the patch", {each.kind for each in shown})
            launch(task_id, lock)
            self.recheck_ids.append(task_id)
        return None

    def conclude(self) -> Application:
        """The outcome, with a `recheck` if those tasks have ended. Files that fail one get their old contents back."""
        project, is_started = self._project, len(self.recheck_ids) == len(self._parts)
        if is_started and not self.outcome.recheck and not any(project.status(each).live for each in self.recheck_ids):
            pairs = zip(self._parts, self.recheck_ids, strict=True)
            rechecks = [recheck_of(project, part.champion, part.patch, project.task(each)) for part, each in pairs]
            worst, *others = sorted(rechecks, key=lambda each: (each.outcome == "same", each.outcome == "not_run"))
            if worst.outcome in ("differs", "failed") and self._take_back():
                self.outcome = self.outcome.replace(written=False, undo=None, taken_back=True)
            self.outcome = self.outcome.replace(recheck=worst, other_rechecks=tuple(others))
        return self.outcome

    def _recheck_actions(self) -> list[Action]:
        """Empty if the settings deny one, since that is no reason to refuse the write."""
        actions = recheck_actions([self._project.plan(part.recheck_request()) for part in self._parts])
        return [] if any(self._project.settings.policy.get(each.kind) == "deny" for each in actions) else actions

    def _check_alone(self, rechecks: Sequence[Action]) -> PendingAction | None:
        title = f"Check the files again, which already hold {self.summary}"
        return PendingAction(Question(title=title, actions=tuple(rechecks))) if rechecks else None

    def _write(self, say: Say, rechecks: Sequence[Action]) -> JointWrite:
        what = "table" if self._parts[0].champion.is_table else "champion"
        why = f"make the {what} of task {', '.join(self.task_ids)} ({self.summary}) the one that you ship"
        notes = [each.removesuffix(".") for each in self.outcome.notes]
        actions = [action for part in self._parts for action in part.compiles()]
        kept = self._kept() if self.program else None
        if proof := kept and kept.read():
            self.outcome, actions = self.outcome.replace(proof=proof), []
        elif self.program:
            actions += proof_actions(self.program, self._limit_s)
        actions += rechecks

        def first() -> None:
            if proof:  # It was compiled before it was proven.
                return
            self._require_champions()
            if kept and not self._prove(kept, say, PAIR_SECONDS).holds:
                raise DisprovedError(self.outcome)

        # A campaign's target files would push the user's own out of the title.
        own = [name for name in self.patch.names if Path(name).parts[0] != STATE_FOLDER] or self.patch.names
        targets = " and the campaign's targets" if len(own) < len(self.patch.names) else ""
        title = f"Write {', '.join(own)}{targets}{', then check again' if rechecks else ''}"
        folder, changes = self._project.folder, self.patch.changes
        write = _ProvenWrite(folder, changes, why, notes, lambda: self._guard(kept), actions, title)
        write.first = first
        return write

    @property
    def _limit_s(self) -> float:
        return 60 * self._project.settings.budget.minutes

    def _kept(self) -> KeptProof:
        if self.program is None:
            raise InputError(f"{self._parts[0].task.plan.target} names no program", "add a [program] table")
        hashes = {part.task.id: part.hashes for part in self._parts}
        return KeptProof(self._project.folder, self.program, self.patch.changes, hashes)

    def _prove(self, kept: KeptProof, say: Say, pair_seconds: float) -> Proof:
        assert self.program is not None
        self._require_unchanged(kept)
        texts = {change.path: change.after for change in self.patch.changes}
        with closing(ScratchProgram(self._project.folder, self.program, self._limit_s)) as scratch:
            proof = prove(self._project, scratch, texts, [part.as_kernel() for part in self._parts], pair_seconds, say)
        self.outcome = self.outcome.replace(proof=proof)
        kept.write(proof)
        return proof

    def _require_champions(self) -> None:
        if found := _problems(self._parts, self.patch):
            raise IncompleteError(self.outcome.replace(to_do=found))

    def _require_unchanged(self, kept: KeptProof | None) -> None:
        changed = next(filter(None, (part.changed_files() for part in self._parts)), None)
        if changed := changed or (kept and kept.changed_files()):
            raise InputError(f"{changed} changed after the question was asked, so nothing was written", "ask again")

    def _guard(self, kept: KeptProof | None) -> None:
        self._require_unchanged(kept)
        try:
            self._undo.parent.mkdir(exist_ok=True)
            self._undo.write_bytes(self.patch.exact)
            AppliedPatch(task_ids=self.task_ids, at=now(), entries=self._entries()).keep(self._project.folder)
        except OSError as error:
            problem = f"cannot keep the patch in {self._undo}: {error.strerror}, so nothing was written"
            raise InputError(problem, "check its folder and the free space") from None

    def _undo_command(self) -> str | None:
        if not self._undo.exists():
            return None
        elsewhere = [] if Path.cwd() == self._project.folder else ["-C", str(self._project.folder)]
        patch = str(self._undo.relative_to(self._project.folder))
        return shlex.join(["git", *elsewhere, "apply", "-R", "--whitespace=nowarn", patch])

    def _entries(self) -> tuple[Entry, ...]:
        changes = zip(self.patch.changes, self.patch.names, strict=True)
        return tuple(Entry(name=os.fsencode(name), before=each.before, after=each.after) for each, name in changes)

    def _take_back(self) -> bool:
        """Unless somebody has edited one of them since."""
        entries = [entry.inverse() for entry in self._entries()]
        journal = Journal(self._project.folder)
        with journal.turn():
            if not entries or not all(
                each.path.is_file() and read_bytes(each.path) == each.after for each in self.patch.changes
            ):
                return False
            journal.write(entries)
        self._undo.unlink(missing_ok=True)
        return True


def _together(parts: Sequence[ChampionPatch]) -> Patch:
    return reduce(merged, (part.patch for part in parts))


def _problems(parts: Sequence[ChampionPatch], whole: Patch) -> tuple[str, ...]:
    """Each part's kernel is compiled from the files as `whole` leaves them."""
    compiling = [in_background(part.problems_in, whole) for part in parts]
    return tuple(problem for each in compiling for problem in each.result())


def notes_of(outcome: Application) -> list[str]:
    return [*outcome.notes, *(f"If another project launches it, make that {launch}." for launch in outcome.launches)]
