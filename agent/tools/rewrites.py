"""The tools of a rewrite's author: the brief that it reads, the code that it submits, its notes and its last word."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...kernels.languages import DEFAULT_LANGUAGE, LANGUAGES
from ...kernels.load.rewrite import require_source
from ...kernels.load.target import rewrite_language
from ...records.approval import Done
from ...records.errors import InputError
from ...records.rewrite import Submission
from ...records.task import Task
from .base import OneTask, Result, tool, whole_lines
from .context import Call, ToolContext
from .status import StatusBrief, status_brief, wait_for_status
from .verdicts import RewriteResult, Wait, await_verdict, require_readable, rewrite_result


class _BriefQuery(OneTask):
    first_line: Annotated[int, Field(ge=1)] = 1


class _RewriteBrief(Result):
    task_id: str
    next_line: int | None
    next: str
    markdown: str


@tool("reads")
def get_rewrite_brief(context: ToolContext, arguments: _BriefQuery, call: Call) -> _RewriteBrief:
    """Read before a rewrite: the task's champion, its diagnosis, the rules, what was tried and the notes."""
    task = _once_open(context, arguments.task_id, call)
    brief = context.project.brief(task.id)
    require_readable(context, task, call)
    text, following = whole_lines("the brief", brief.split("\n"), arguments.first_line, call.room)
    step = "Read on from next_line." if following else "Submit the name as `approach`, and the source as `code`."
    return _RewriteBrief(task_id=task.id, next_line=following, next=step, markdown=text)


def _once_open(context: ToolContext, task_id: str | None, call: Call) -> Task:
    """A loop that has been approved takes rewrites once its search has ended."""
    project = context.project
    if (task := project.task(task_id)).request.is_loop and not task.takes_rewrites:
        wait_for_status(
            context,
            task.id,
            lambda now: not (now.approval or project.task(task.id).takes_rewrites),
            call.patience,
            call,
        )
    return project.task(task.id)


class _Rewrite(OneTask):
    approach: Annotated[str, Field(description="A short name for the idea.")]
    code: Annotated[str | None, Field(description="The whole source.")] = None
    path: Annotated[str | None, Field(description="Or a file that holds it.")] = None
    language: Literal[*LANGUAGES] | None = None  # pyright: ignore[reportInvalidTypeForm] - the table is not static
    trials: Annotated[int | None, Field(gt=0, lt=2**31)] = None
    minutes: Annotated[float | None, Field(gt=0)] = None
    parent: Annotated[
        str | None,
        Field(
            description="Whose keys it inherits: #3, TASK#3 or `source`. Default: the champion. With no code, that "
            "rewrite is tried again.",
            coerce_numbers_to_str=True,
        ),
    ] = None
    wait_seconds: Wait = None


@tool("starts")
def submit_rewrite(context: ToolContext, arguments: _Rewrite, call: Call) -> RewriteResult:
    """Try new device code against a task's champion, and return its verdict, diagnosis and compiler log. A task that
    was started with `rewrites` takes it at once. For any other, once it has ended, the user must approve the code."""
    project, task = context.project, _once_open(context, arguments.task_id, call)
    submission = _submission(context, arguments, task, call)
    if task.request.is_loop:
        _require_author(task, call)
        rewrite = project.enqueue(task.id, submission)
    else:
        project.wait_until_started(context.allowance.submit(task.id, submission, context.attended))
        rewrite = project.rewrites(task.id)[-1]
    await_verdict(context, task.id, rewrite, arguments.wait_seconds, call)
    try:
        require_readable(context, task, call)
    except InputError:  # The log may quote any of its files.
        return rewrite_result(context, task, task, rewrite, call, None)
    return rewrite_result(context, task, task, rewrite, call, "log")


def _submission(context: ToolContext, arguments: _Rewrite, task: Task, call: Call) -> Submission:
    if bool(arguments.code) == bool(arguments.path) and (arguments.code or not arguments.parent):
        raise InputError("a rewrite needs either `code` or `path`", "give just one of them")
    if path := arguments.path:
        require_source(Path(path), "; keys go in its mctl block")
    text = context.workspace.read(path) if path else arguments.code or ""
    language = arguments.language or (path and rewrite_language(Path(path), text).name)
    if not language and task.request.is_loop and task.takes_rewrites:
        language = next(iter(context.project.loop_state(task.id).languages), None)
    # Whoever wrote a file, it is a model that offers it. Only the user may consent to lower precision.
    return Submission(
        name=arguments.approach,
        language=language or next(iter(task.plan.languages), DEFAULT_LANGUAGE),
        text=text,
        start_from=arguments.parent,
        by=call.by,
        model_written=True,
        trials=arguments.trials,
        minutes=arguments.minutes,
    )


def _require_author(task: Task, call: Call) -> None:
    if (author := task.request.author) and author != call.author:
        problem = f"the user let {author.name} write the rewrites of task {task.id}"
        raise InputError(problem, "leave it a note, or start a task of your own")


class _Note(OneTask):
    text: str


class _Noted(Result):
    task_id: str
    next: str = "Every later brief on this target holds it."


@tool("steers")
def add_note(context: ToolContext, arguments: _Note, call: Call) -> _Noted:
    """Keep a lesson or a plan for whoever next rewrites this target. It also steers a model that is doing so now."""
    return _Noted(task_id=context.project.add_note(arguments.task_id, arguments.text, call.by).id)


class _Finish(OneTask):
    reason: Annotated[str, Field(min_length=1, max_length=300, description="Why no more are worth trying.")]


@tool("steers")
def finish_rewrites(context: ToolContext, arguments: _Finish, call: Call) -> StatusBrief:
    """Submit no more. The task ends with its handoff, once those in flight have their verdicts."""
    task = context.project.task(arguments.task_id)
    if not task.request.is_loop:
        raise InputError(f"task {task.id} was started without `rewrites`", "it ends by itself")
    if context.project.status(task.id).live:
        reason = f"the model finished: {' '.join(arguments.reason.split())}"
        context.project.end_loop(task.id, call.by, Done(reason=reason))
    return status_brief(context, wait_for_status(context, task.id, lambda now: not now.approval, call.patience, call))
