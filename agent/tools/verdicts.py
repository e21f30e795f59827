"""The tools that say what became of rewrites: of one in full, and of all those on a target."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...control.task.formatting import score_text
from ...kernels.examples import is_bundled
from ...records.base import Configuration, Record, describe
from ...records.build import Resources
from ...records.diagnosis import Category, Figures
from ...records.errors import InputError
from ...records.handoff import Standing
from ...records.rewrite import Rewrite, without_mark
from ...records.task import Status, Task
from ...records.trial import Interval, Verdict
from .base import Data, OneTask, tool, whole_lines
from .context import Call, ToolContext
from .status import StatusBrief, status_brief, wait_for_status

MAX_WAIT_SECONDS = 600
_LISTED = 60
_FAILURES = 3
_NOTES = 3

Wait = Annotated[
    float | None,
    Field(ge=0, le=MAX_WAIT_SECONDS, description="The longest to wait for its verdict. 0 goes on at once."),
]
_Part = Literal["log", "source"]


class _Report(Record):
    name: str
    approach: str
    language: str
    parent: str
    standing: Standing
    reason: str
    verdict: Verdict | None
    speedup: Interval | None
    """Over the champion that it met."""
    score_text: str | None
    params: Configuration | None
    resources: Resources | None
    diagnosis: Category | None
    root_cause: str
    recommendation: str
    evidence: Figures
    failures: list[str]
    log: str | None = None
    source: str | None = None
    next_line: int | None = None
    """Of the log or the source, where it did not fit."""


class RewriteResult(StatusBrief):
    """This is what became of one rewrite, beside its task's status."""

    rewrite: _Report
    champion: str
    newest_notes: list[str]


def require_readable(context: ToolContext, task: Task, call: Call) -> None:
    """The user may have tuned files that are off limits to a model, unless a card has named it as their reader."""
    if task.takes_rewrites and task.request.author == call.author:
        return
    workspace = context.workspace
    for path in (task.plan.file, *(task.environment.sources if task.environment else ())):
        try:
            if not (is_bundled(Path(path)) or workspace.is_campaigns_target(path)):
                workspace.resolve(path)
        except InputError as error:
            fix = f"the user can read it with `mctl brief {task.id}`, and pass on what they choose"
            raise InputError(f"the answer would quote the task's files, and {error.problem}", fix) from None


def await_verdict(context: ToolContext, task_id: str, rewrite: Rewrite, seconds: float | None, call: Call) -> None:
    """Also until the task has ended, if that verdict ends it."""
    project = context.project

    def is_pending(status: Status) -> bool:
        if status.approval:
            return False
        if project.diagnosis_of(task_id, rewrite.pass_id) is None or not rewrite.from_rewriter:
            return True
        state = project.loop_state(task_id)
        return bool(state.stop and not state.in_flight)

    wait_for_status(context, task_id, is_pending, call.patience if seconds is None else seconds, call)


def rewrite_result(
    context: ToolContext, task: Task, owner: Task, rewrite: Rewrite, call: Call, part: _Part | None, first_line: int = 1
) -> RewriteResult:
    """`task` is the one that is asked about, and `owner` the one that tried the rewrite."""
    project = context.project
    brief = status_brief(context, project.status(task.id))
    report, log = _report(context, task, owner, rewrite)
    if part and (whole := log if part == "log" else rewrite.text):
        text, following = whole_lines(f"the {part}", whole.split("\n"), first_line, call.room)
        report = (report.replace(log=text) if part == "log" else report.replace(source=text)).replace(
            next_line=following
        )
    if brief.state == "running" and report.standing in ("waiting", "running"):
        brief = brief.replace(next=f"It is in flight. Get rewrite {report.name} for its verdict, or submit another.")
    elif not brief.approval:  # The status's own verdict is the whole task's.
        brief = brief.replace(next=f"Rewrite {report.name}: {report.standing}. {brief.next}")
    if rewrite.from_rewriter:  # A loop reads many of these, so it gets only what has changed.
        brief = brief.replace(expected_evidence=[], rewrites=brief.rewrites[-_FAILURES - 1 :])
    notes = [f"{each.by}: {each.note}" for each in project.notes(task) if each.by != call.by][-_NOTES:]
    return RewriteResult(**dict(brief), rewrite=report, champion=_champion(context, task), newest_notes=notes)


def _champion(context: ToolContext, task: Task) -> str:
    won = context.project.finalists_promoted(task.id)
    if (best := won[-1] if won else context.project.status(task.id).baseline) is None:
        return "none yet"
    name = f"#{best.variant.rewrite}" if best.variant.rewrite else "the source"
    return f"{name}, at {score_text(best.score, task.plan.objective)}"


def _report(context: ToolContext, task: Task, owner: Task, rewrite: Rewrite) -> tuple[_Report, str]:
    """Beside it comes the compiler's log: of the first configuration that did not compile, or else of the best."""
    project, prefix = context.project, "" if owner.id == task.id else owner.id
    result, found = project.lineage(owner.id)[rewrite.id - 1], project.diagnosis_of(owner.id, rewrite.pass_id)
    best, failures = result.best, project.failures_of(owner.id, rewrite.pass_id)
    built = [each for each in failures if each.status == "compile_failed"]
    built += filter(None, [best and project.trial(owner.id, best.trial), *failures[:1]])
    distinct = list({each.detail: each for each in failures}.values())[:_FAILURES]
    report = _Report(
        name=f"{prefix}#{rewrite.id}",
        approach=rewrite.name,
        language=rewrite.language,
        parent=f"{prefix}#{rewrite.parent}" if rewrite.parent else rewrite.start_from or "source",
        standing=result.standing,
        reason=result.reason,
        # The pass of a rewrite that was far behind says `same`, which is true only of the champion.
        verdict=None if result.standing == "lost" and not result.speedup else result.verdict,
        speedup=result.speedup,
        score_text=best and score_text(best.score, owner.plan.objective),
        params=best and without_mark(best.params),
        resources=best and best.resources,
        diagnosis=found and found.diagnosis,
        root_cause=found.root_cause if found else "",
        recommendation=found.recommendation if found else "",
        evidence=(found.profile.evidence if found.profile else {}) | found.evidence if found else {},
        failures=[f"{describe(each.params)}: {each.status}: {each.detail}" for each in distinct],
    )
    return report, built[0].log if built else ""


class _OneRewrite(OneTask):
    rewrite: Annotated[
        str, Field(description="Such as #3, or TASK#3 for an earlier task's.", coerce_numbers_to_str=True)
    ]
    show: Annotated[_Part, Field(description="The compiler's log, or the code.")] = "log"
    first_line: Annotated[int, Field(ge=1)] = 1
    wait_seconds: Wait = None


@tool("reads")
def get_rewrite(context: ToolContext, arguments: _OneRewrite, call: Call) -> RewriteResult:
    """Any rewrite's verdict and diagnosis, with its compiler log or its source. Waits for one that is in flight."""
    task = context.project.task(arguments.task_id)
    require_readable(context, task, call)
    owner, rewrite = context.project.rewrite_named(task, arguments.rewrite)
    if owner.id == task.id and context.project.diagnosis_of(task.id, rewrite.pass_id) is None:
        await_verdict(context, task.id, rewrite, arguments.wait_seconds, call)
    return rewrite_result(context, task, owner, rewrite, call, arguments.show, arguments.first_line)


class _Page(OneTask):
    skip: Annotated[int, Field(ge=0, description="Leave out this many of the newest of each.")] = 0


class _History(Data):
    task_id: str
    rewrites: list[str]
    notes: list[str]
    left_out: int


@tool("reads")
def list_rewrites(context: ToolContext, arguments: _Page, call: Call) -> _History:
    """Every rewrite and note on a task's target, those of earlier tasks too, the newest first."""
    task = context.project.task(arguments.task_id)
    require_readable(context, task, call)
    lines = [each.line(task) for each in reversed(context.project.attempts(task))][arguments.skip :]
    notes = [f"{each.by}: {each.note}" for each in reversed(context.project.notes(task))][arguments.skip :]
    left_out = max(0, len(lines) - _LISTED, len(notes) - _LISTED)
    return _History(task_id=task.id, rewrites=lines[:_LISTED], notes=notes[:_LISTED], left_out=left_out)
