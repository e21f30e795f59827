"""The tools that plan, start and steer tasks."""

from typing import Annotated, Literal

from pydantic import Field

from ...control.task.budget import MAX_REWRITES
from ...control.task.formatting import parse_changes, values_text
from ...kernels.languages import LANGUAGES
from ...records.base import Configuration
from ...records.device import CacheState
from ...records.objectives import Metric, Objective
from ...records.plan import Budget, Evidence, Plan, TaskRequest
from ...records.rewrite import Author
from .base import Arguments, OneTask, Result, tool
from .campaigns import CampaignBrief, campaign_brief
from .context import Call, ToolContext
from .status import StatusBrief, evidence_lines, once_started, status_brief


class _Work(Arguments):
    target: Annotated[str, Field(min_length=1, description="A target file or recording, or an example's name.")]
    minutes: Annotated[float | None, Field(gt=0, description="The most wall time.")] = None
    objective: Annotated[Objective, Field(description="What to lower. Only time needs a GPU.")] = "time"
    arch: Annotated[str | None, Field(description="Such as sm_90. Default: the GPU's.")] = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    l2: Annotated[CacheState, Field(description="The L2 cache before each timed launch.")] = "cold"


class Tuning(_Work):
    """These arguments describe a search."""

    trials: Annotated[int | None, Field(gt=0, lt=2**63, description="The most trials, the baseline included.")] = None
    controls: Annotated[
        bool | None, Field(description="Add a pass over compiler controls. Default: if the target has [controls].")
    ] = None
    rewrites: Annotated[
        int, Field(ge=0, le=MAX_REWRITES, description="Then try up to this many rewrites, all under the one approval.")
    ] = 0
    languages: Annotated[
        tuple[Literal[*LANGUAGES], ...],  # pyright: ignore[reportInvalidTypeForm] - the table is not static
        Field(description="Those that the rewrites may be in. Default: the target's own."),
    ] = ()
    tokens: Annotated[int | None, Field(gt=0, lt=2**63, description="The most for writing the rewrites.")] = None


class Profiling(Arguments):
    """These arguments describe a profile of the baseline."""

    target: Annotated[str, Field(min_length=1, description="A target file, or an example's name.")]
    minutes: Annotated[float | None, Field(gt=0, description="The most wall time.")] = None


class _Comparison(_Work):
    changes: Annotated[list[str], Field(description="Changes to the baseline, each NAME=VALUE.")] = []


def request_of(
    context: ToolContext, arguments: Tuning | _Comparison | Profiling, author: Author | None = None
) -> TaskRequest:
    given = arguments.model_dump(exclude={"changes"}) | {"target": context.target(arguments.target)}
    if isinstance(arguments, Tuning) and arguments.rewrites:
        # With no model to write them, the search keeps the whole budget.
        given |= {"author": author} if author else {"rewrites": 0, "languages": (), "tokens": None}
    if isinstance(arguments, _Comparison):
        given["compare"] = parse_changes(arguments.changes, "cannot read the change")
    return TaskRequest.model_validate(given | {"profile": isinstance(arguments, Profiling)})


class PlanBrief(Result):
    """This is a plan, with its passes and its evidence as lines of text."""

    target: str
    kernel: str
    objective: Objective
    metric: Metric | None = None
    evidence: Evidence
    budget: Budget
    parameters: dict[str, str]
    valid_configurations: int
    baseline: Configuration
    shapes: list[str]
    passes: list[str]
    expected_evidence: list[str]
    needs_approval: list[str]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, plan: Plan) -> "PlanBrief":
        own = {
            "parameters": {each.name: values_text(each.values) for each in plan.parameters},
            "valid_configurations": plan.valid,
            "shapes": [each.label + ("" if each.timed else " (checked only)") for each in plan.shapes],
            "passes": [f"{each.approach}, up to trial {each.trials}" for each in plan.passes],
            "expected_evidence": evidence_lines(plan.expected_evidence),
            "needs_approval": [f"{act.kind}: {act.bound}" for act in (plan.question.actions if plan.question else ())],
        }
        return cls.model_validate(dict(plan) | own)


@tool("reads")
def plan_task(context: ToolContext, arguments: Tuning, call: Call) -> PlanBrief:
    """What a task would do: its space, budget and expected evidence. Runs nothing."""
    return PlanBrief.of(context.project.plan(request_of(context, arguments, call.author)))


def _start(context: ToolContext, arguments: Tuning | _Comparison | Profiling, call: Call) -> StatusBrief:
    request = request_of(context, arguments, call.author)
    return once_started(context, context.allowance.start(request, call.by, context.attended))


@tool("starts")
def start_task(context: ToolContext, arguments: Tuning, call: Call) -> StatusBrief:
    """Start a bounded tuning task. Returns at once; nothing runs until the user approves. Leave out any limit that
    the user did not give."""
    return _start(context, arguments, call)


@tool("starts")
def start_comparison(context: ToolContext, arguments: _Comparison, call: Call) -> StatusBrief:
    """Start a task that checks and times one configuration against the baseline. With no changes it measures the
    baseline and the noise. Needs the user's approval."""
    return _start(context, arguments, call)


@tool("starts")
def start_profile(context: ToolContext, arguments: Profiling, call: Call) -> StatusBrief:
    """Start a task that checks, times and profiles a target's baseline, with no search. Needs a GPU and the user's
    approval. Its finding is the task's diagnosis."""
    return _start(context, arguments, call)


@tool("steers")
def pause_task(context: ToolContext, arguments: OneTask, call: Call) -> StatusBrief:
    """Pause a task after its trials in flight."""
    task_id = context.project.pause(arguments.task_id, call.by)
    return status_brief(context, context.project.wait_while(task_id, lambda status: status.state == "running"))


@tool("starts")
def resume_task(context: ToolContext, arguments: OneTask, call: Call) -> StatusBrief:
    """Carry on with a paused, stopped or interrupted task, within what is left of its budget."""
    task_id = context.allowance.resume(arguments.task_id, call.by, context.attended, call.author)
    context.project.wait_while(task_id, lambda status: status.state == "paused")
    return once_started(context, task_id)


@tool("steers")
def stop_task(context: ToolContext, arguments: OneTask, call: Call) -> StatusBrief | CampaignBrief:
    """Stop a task or a campaign now, with an unconfirmed handoff."""
    if (campaign := context.project.campaign_meant(arguments.task_id)) and (arguments.task_id or campaign.live):
        context.project.stop_campaign(campaign.id, call.by)
        return campaign_brief(context, context.project.wait_while_campaign(campaign.id, lambda now: now.live))
    task_id = context.project.stop(arguments.task_id, call.by)
    return status_brief(context, context.project.wait_while(task_id, lambda status: status.live))
