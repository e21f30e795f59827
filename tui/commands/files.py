"""The commands that work on the user's own files: /submit, /apply, /undo and /init. The card asks for them."""

import asyncio
import shlex
from asyncio import to_thread
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from ...control.apply.flow import ApplyFlow, IncompleteError, notes_of
from ...control.apply.undo import Undo
from ...control.approaches.rewrites.intake import read_submission
from ...control.project.answers import BackgroundWork
from ...control.project.init import Draft, TargetDrafter
from ...control.reports.proof import proof_headline, proof_lines
from ...control.task import markdown as md
from ...control.task.formatting import score_text, with_fix
from ...records.delivery import Application, Recheck
from ...records.errors import InputError
from ...system.threads import in_background
from ..chat.controller import ChatController
from ..state.controller import POLL_SECONDS, Controller
from ..widgets.layout import View
from .table import read_submit

T = TypeVar("T")
_OFFERED_LINES = 40
_TAKEN_BACK = "**The patched files did not hold, and are as they were before:**"
_RECHECKS = {
    "same": "**Checked again:** your files hold the champion, and it passes its check.",
    "differs": "**Your files were changed, but do NOT hold the champion:**",
    "failed": "**Your files were changed, and FAIL their check:**",
    "not_run": "**Your files were changed, but not checked again** (`/apply` does that):",
}


def _applied(result: Application, recheck_ids: Sequence[str]) -> str:
    wrote = f"Wrote {md.codes(result.files)}." if result.written else "Your files already hold the champion."
    proven = [proof_headline(result.proof), *proof_lines(result.proof)] if result.proof else []
    listed = "".join(f"\n- {md.text(each)}" for each in proven)
    who = "Task {} checks and times" if len(recheck_ids) == 1 else "Tasks {} check and time"
    return f"{wrote} {who.format(md.codes(recheck_ids))} the result again.\n{listed}".rstrip()


def _incomplete(result: Application) -> str:
    missing = "".join(f"\n- {md.text(each)}" for each in result.to_do)
    diff = md.fenced([result.diff.rstrip()], "diff") if result.diff else ""
    return f"**Nothing was written:** the patch cannot be completed. Missing:\n{missing}\n\n{diff}".rstrip()


def _figures(found: Recheck, is_one_of_several: bool) -> list[str]:
    then, now = (score_text(each, found.objective, found.metric) for each in (found.champion_score, found.score))
    task = f"Task {md.code(found.task_id)}. " if is_one_of_several else ""
    figures = f"{task}The {'table' if found.is_table else 'champion'}: {then}. The new baseline: {now}."
    return [figures, *(f"Note: {md.text(each)}." for each in found.notes)]


def _rechecked(result: Application) -> str:
    found = result.recheck
    assert found is not None
    lines = [
        *(line for each in (found, *result.other_rechecks) for line in _figures(each, bool(result.other_rechecks))),
        *map(md.text, notes_of(result)),
        *(["`/undo` takes the patch back."] if result.undo else []),
    ]
    head = _TAKEN_BACK if result.taken_back else _RECHECKS[found.outcome]
    if found.is_table and found.outcome == "same":
        head = "**Checked again:** the table's configurations are now shipped, and the baseline passes its check."
    head += f" {md.text(with_fix(found.problem))}" if found.problem else ""
    return "\n".join([head, "", *(f"- {each}" for each in lines)])


def _drafted(draft: Draft, folder: Path) -> str:
    name = str(draft.path.relative_to(folder))
    check = {
        "passed": "The baseline compiles, and the arguments agree with its cubin.",
        "failed": f"**It fails its check:** {md.text(draft.detail)}.",
        "not_run": f"It is unchecked: {md.text(draft.detail)}.",
    }[draft.check]
    blanks = f' Fill in the "?" at {md.codes(draft.blanks, 30)}.' if draft.blanks else ""
    then = f"Read it over, then: {md.code(f'/plan {shlex.quote(name)}')}"
    text = md.fenced([draft.text.rstrip()], "toml")
    return f"Wrote {md.code(name)}. {check}{blanks} {then}\n\n{text}"


async def _result_of(future: Future[T]) -> T:
    """For work that asks the user. In the loop's own threads it would keep the app from closing until the answer."""
    while not future.done():
        await asyncio.sleep(POLL_SECONDS)
    return future.result()


class FileCommands:
    """Each public method carries out the slash command of its name."""

    def __init__(self, controller: Controller, chat: ChatController, open_view: Callable[[View], None]) -> None:
        self._controller, self._chat, self._open = controller, chat, open_view
        self._project = controller.project

    async def submit(self, *words: str) -> None:
        given, controller = read_submit(words), self._controller
        path = controller.path(given.file)

        def submit_and_spawn() -> str:
            new = read_submission(path, given.approach or path.stem, controller.by)
            new = new.replace(trials=given.trials, minutes=given.minutes, lower_precision=given.lower_precision)
            task_id, lock = self._project.submit(given.task or controller.task_id, new)
            self._project.spawn(task_id, lock)
            return task_id

        if not given.task:
            await controller.leave_denied()
        controller.attend(await to_thread(submit_and_spawn))

    async def apply(self, *words: str) -> None:
        task = next((word for word in words if word != "--table"), None)
        project, task_id = self._project, task or self._controller.task_id
        # The task in view may be the one that checked an applied champion. Giving no id sees through that.
        latest = task is None and (await to_thread(project.task_meant, None)) == task_id
        campaign = None if task else self._controller.campaign_in_view
        meant = campaign.id if campaign else None if latest else task_id
        flow = await to_thread(ApplyFlow, project, meant, table="--table" in words)
        work = BackgroundWork(project, lambda ask: flow.run(ask, project.spawn))
        try:
            refusal = await _result_of(work.future)
        except IncompleteError as error:
            self._say(_incomplete(error.application))
            return
        if flow.recheck_id is None:
            note = refusal and work.approval is None and refusal.note
            self._say(f"Nothing was written{f' ({note})' if note else ''}.")
            return
        self._say(_applied(flow.outcome, flow.recheck_ids))
        for recheck_id in reversed(flow.recheck_ids):
            self._controller.attend(recheck_id)
        for recheck_id in flow.recheck_ids:
            self._controller.follow(recheck_id)
            await self._controller.ended(recheck_id)
        self._say(_rechecked(await to_thread(flow.conclude)))
        await self._controller.read_campaign_again()

    async def offer(self, task_id: str) -> None:
        """Shows the patch of a task that has just won. If it has none, its handoff says what to do."""
        try:
            flow = await to_thread(ApplyFlow, self._project, task_id)
        except InputError:
            return
        diff = flow.outcome.diff.splitlines()
        rest = [f"… and {len(diff) - _OFFERED_LINES} more lines"] if len(diff) > _OFFERED_LINES else []
        shown = md.fenced([*diff[:_OFFERED_LINES], *rest], "diff") if diff else ""
        if flow.patch.to_do:
            gaps = "**mctl cannot write this win for you.** This is as far as its patch goes, and what is missing:"
            self._chat.show_page(md.document(gaps, md.bullets(flow.patch.to_do), shown))
        elif diff:
            self._controller.offered.add(task_id)
            self._chat.show_page(
                md.document("Your files have not changed. `/apply` writes this patch if you approve.", shown)
            )

    async def undo(self, task: str | None = None) -> None:
        write = await to_thread(Undo, self._project, task)
        answer = await _result_of(BackgroundWork(self._project, lambda ask: ask(write)).future)
        if answer.approved:
            self._say(f"Took the patch of task {md.codes(write.task_ids)} out of {md.codes(write.files)}.")
            self._controller.offered.update(write.task_ids)
            self._controller.follow(write.task_ids[0])
            await self._controller.read_campaign_again()
        else:
            self._say(f"Nothing was written{f' ({answer.note})' if answer.by == 'policy' else ''}.")

    async def init(self, source: str, kernel: str | None = None) -> None:
        drafter = await to_thread(TargetDrafter, self._project, self._controller.path(source), kernel, None)
        draft = await _result_of(in_background(lambda: drafter.create(self._controller.by, lambda _: None)))
        self._say(_drafted(draft, self._project.folder))

    def _say(self, markdown: str) -> None:
        self._chat.show_page(markdown)
        self._chat.observe(markdown.partition("\n\n```")[0])
        self._open("chat")
