"""The tools for a rewrite: the brief that a model may read, and the code that it submits."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ...kernels.examples import is_bundled
from ...kernels.languages import DEFAULT_LANGUAGE, LANGUAGES
from ...kernels.load.rewrite import require_source
from ...kernels.load.target import rewrite_language
from ...records.errors import InputError
from ...records.rewrite import Submission
from ...records.task import Task
from .base import OneTask, Result, tool, whole_lines
from .context import Call, ToolContext
from .status import StatusBrief, once_started
from .workspace import Workspace


class _BriefQuery(OneTask):
    first_line: Annotated[int, Field(ge=1)] = 1


class _RewriteBrief(Result):
    task_id: str
    next_line: int | None
    next: str
    markdown: str


@tool("reads")
def get_rewrite_brief(context: ToolContext, arguments: _BriefQuery, call: Call) -> _RewriteBrief:
    """Read before a rewrite: an ended task's champion, its diagnosis, the rules and what was tried."""
    task = context.project.task(context.project.task_meant(arguments.task_id))
    brief = context.project.brief(task.id)
    _require_readable(context.workspace, task)
    text, following = whole_lines("the brief", brief.split("\n"), arguments.first_line, call.room)
    step = "Read on from next_line." if following else "Submit the name as `approach`, and the source as `code`."
    return _RewriteBrief(task_id=task.id, next_line=following, next=step, markdown=text)


def _require_readable(workspace: Workspace, task: Task) -> None:
    """A brief quotes the kernel and its headers, and the user may have tuned files that are off limits to a model."""
    for path in (task.plan.file, *(task.environment.sources if task.environment else ())):
        try:
            if not (is_bundled(Path(path)) or workspace.is_campaigns_target(path)):
                workspace.resolve(path)
        except InputError as error:
            fix = f"the user can read it with `mctl brief {task.id}`, and pass on what they choose"
            raise InputError(f"the brief quotes the task's files, and {error.problem}", fix) from None


class _Rewrite(OneTask):
    approach: Annotated[str, Field(description="A short name for the idea.")]
    code: Annotated[str | None, Field(description="The whole source.")] = None
    path: Annotated[str | None, Field(description="Or a file that holds it.")] = None
    language: Literal[*LANGUAGES] | None = None  # pyright: ignore[reportInvalidTypeForm] - the table is not static
    trials: Annotated[int | None, Field(gt=0, lt=2**31)] = None
    minutes: Annotated[float | None, Field(gt=0)] = None


@tool("starts")
def submit_rewrite(context: ToolContext, arguments: _Rewrite, call: Call) -> StatusBrief:
    """Try new device code against an ended task's champion. Returns at once; nothing runs until the user approves."""
    if bool(arguments.code) == bool(arguments.path):
        raise InputError("a rewrite needs either `code` or `path`", "give just one of them")
    if path := arguments.path:
        require_source(Path(path), "; keys go in its mctl block")
    text = context.workspace.read(path) if path else arguments.code or ""
    # Whoever wrote a file, it is a model that offers it. Only the user may consent to lower precision.
    submission = Submission(
        name=arguments.approach,
        language=arguments.language or (rewrite_language(Path(path), text).name if path else DEFAULT_LANGUAGE),
        text=text,
        by=call.by,
        model_written=True,
        trials=arguments.trials,
        minutes=arguments.minutes,
    )
    task_id = context.project.task_meant(arguments.task_id)
    return once_started(context, context.allowance.submit(task_id, submission, context.attended))
