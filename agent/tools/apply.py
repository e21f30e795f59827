"""The tool that offers to apply a champion. It raises the questions, and each repeat of it says how things stand."""

import math
from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from ...control.project.answers import BackgroundWork
from ...records.delivery import Application, Recheck
from ...records.plan import TaskRequest
from ...records.proof import Proof
from ...records.task import Status
from .base import OneTask, Result, tool
from .context import ASK_AGAIN, AWAITING_ANSWER, Call, OpenQuestion, ToolContext, denial_text

_INCOMPLETE = "Refused: nothing was written. Show the user `diff_so_far`, and what `to_do` says is missing."
_DISPROVED = "Refused: nothing was written, since the patch failed in the user's program. Tell them what `proof` says."
_TAKEN_BACK = "The files failed their check, and are as they were before. Tell the user why."
_FOUND = {
    "same": "The files hold the champion, and it passed its check. Pass on `notes`, `undo` and any `proof`.",
    "differs": "The files were written, but do NOT hold the champion. Tell the user why, and give them `undo`.",
    "failed": "The files were written, but FAIL their check. Tell the user why, and give them `undo`.",
    "not_run": "The files were written, but not checked again. `mctl apply` does that.",
}


class ApplyResult(Result):
    """An apply result says how far a champion has come, and what the caller should do next."""

    task_id: str
    state: Literal["written", "awaiting_approval", "denied", "incomplete", "disproved", "taken_back"]
    files: tuple[str, ...]
    to_do: tuple[str, ...]
    notes: tuple[str, ...]
    diff_so_far: str | None = None
    launches: tuple[str, ...]
    undo: str | None
    check_task_id: str | None = None
    recheck: Recheck | None
    proof: Proof | None = None
    approval: OpenQuestion | None = None
    next: str


class _Apply(OneTask):
    table: bool = Field(default=False, description="Put in the handoff's `dispatch`, and not its champion.")


@tool("writes")
def apply_champion(context: ToolContext, arguments: _Apply, call: Call) -> ApplyResult:
    """Show the user the patch of a confirmed champion, or of a campaign. If they approve, it is written and checked
    again."""
    # The patchers are slow to import, and most chats never need them.
    from ...control.apply.champion import delivered_task, tasks_meant
    from ...control.apply.flow import ApplyFlow, DisprovedError, IncompleteError

    project = context.project

    def launch(task_id: str, lock: int) -> None:
        context.allowance.charge(task_id)
        project.spawn(task_id, lock, context.attended)

    tasks = [delivered_task(project, each) for each in tasks_meant(project, [arguments.task_id])]
    # A rewrite may leave a task another champion. Once a campaign's files are checked, the default is one of its tasks.
    what = "table" if arguments.table else "champion"
    meant = frozenset(f"the {what} of {task.id} after pass {len(project.passes(task.id))}" for task in tasks)
    key = next((each for each in context.applies if meant <= each), meant)
    if key not in context.applies:
        new = ApplyFlow(project, *(task.id for task in tasks), table=arguments.table)
        context.allowance.require_room(*(TaskRequest(target=task.plan.file, compare={}) for task in tasks))
        context.applies[key] = new, BackgroundWork(project, lambda ask: new.run(ask, launch), context.approved)
    flow, work = context.applies[key]
    if question := context.wait_for(work, call):
        return _result(flow.outcome, "awaiting_approval", AWAITING_ANSWER).replace(approval=question)
    if isinstance(error := work.future.exception(), IncompleteError):
        del context.applies[key]
        return _result(error.application, "incomplete", _INCOMPLETE).replace(diff_so_far=error.application.diff)
    if isinstance(error, DisprovedError):
        del context.applies[key]
        return _result(error.application, "disproved", _DISPROVED)
    if flow.recheck_id is None:
        del context.applies[key]
        refusal = work.future.result()  # Raises whatever else ended it.
        assert refusal is not None
        return _result(flow.outcome, "denied", denial_text(refusal))
    question = context.question(project.wait_until_started(flow.recheck_id).approval)
    if (outcome := flow.conclude()).recheck is None:
        once = ", once the user approves" if question else ""
        step = f"Task {flow.recheck_id} checks the files again{once}. {ASK_AGAIN}"
    else:
        del context.applies[key]  # The end is told, and another call begins again.
        step = _TAKEN_BACK if outcome.taken_back else _FOUND[outcome.recheck.outcome]
    state = "taken_back" if outcome.taken_back else "written"
    return _result(outcome, state, step).replace(check_task_id=flow.recheck_id, approval=question)


def conclude_applies(context: ToolContext) -> Iterator[Application]:
    """Waits for the checks of the patches that were written, since files that fail theirs must be taken back."""
    for flow, _ in context.applies.values():
        for task_id in flow.recheck_ids:
            context.project.wait_while(task_id, _is_working, math.inf)
        if flow.recheck_ids:
            yield flow.conclude()


def _is_working(status: Status) -> bool:
    return status.live and status.state not in ("awaiting_approval", "paused")


def _result(outcome: Application, state: str, step: str) -> ApplyResult:
    return ApplyResult.model_validate(dict(outcome) | {"state": state, "next": step})
