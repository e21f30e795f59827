"""The tools that say how things stand: the ledger's facts, short enough for a context window."""

import shlex
import time
from collections.abc import Callable, Sequence
from typing import Annotated

from pydantic import Field

from ...control.project.allowance import Remaining
from ...control.project.project import Project
from ...control.task.formatting import evidence_text, score_text
from ...control.task.run import POLL_SECONDS
from ...control.task.tables import rule_lines
from ...records.approval import Approval
from ...records.base import Configuration, Record
from ...records.build import Resources
from ...records.campaign import Campaign
from ...records.diagnosis import category_text
from ...records.errors import InputError
from ...records.handoff import Descendant, FailureGroup, Handoff
from ...records.objectives import Metric, Objective
from ...records.plan import Evidence, EvidenceItem
from ...records.task import Bound, Obstacle, Spending, Status, TaskState
from ...records.trial import Interval, Scored, TrialStatus, Verdict
from .base import Arguments, Data, OneTask, Result, cut, tool
from .campaigns import CampaignBrief, campaign_brief
from .context import MAX_WAIT_SECONDS, Call, OpenQuestion, ToolContext
from .sources import kernels_in

_LISTED_KERNELS = 20
_LISTED_REWRITES = 10
_REASON_CHARACTERS = 400


class _TaskLine(Record):
    task_id: str
    target: str
    state: TaskState
    evidence: Evidence
    headline: str | None


class Overview(Result):
    """An overview describes the machine and the project."""

    project_id: str
    gpu: str | None
    compiler: str | None
    obstacles: tuple[Obstacle, ...]
    target_files: list[str]
    kernels: list[str]
    examples: dict[str, str]
    recordings: dict[str, str]
    latest_tasks: list[_TaskLine]
    latest_campaigns: dict[str, str]
    allowance_left: Remaining


@tool("reads")
def get_overview(context: ToolContext, arguments: Arguments, _call: Call) -> Overview:
    """Start here: the GPU and compiler, target files, examples, earlier tasks, and what this chat may still spend."""
    project, machine = context.project, context.project.machine()
    return Overview(
        project_id=project.id,
        gpu=machine.device and machine.device.name,
        compiler=machine.compiler and str(machine.compiler),
        obstacles=machine.obstacles,
        target_files=[target.name for target in context.workspace.targets()],
        kernels=[f"{each.name} in {each.source}" for each in kernels_in(context.workspace)[:_LISTED_KERNELS]],
        examples={each.name: each.summary for each in project.examples() if each.kind == "kernel"},
        recordings={each.name: each.summary for each in project.examples() if each.kind == "recording"},
        latest_tasks=[_task_line(project, task_id) for task_id in project.task_ids()[:10]],
        latest_campaigns={each: _campaign_line(project.campaign(each)) for each in project.campaign_ids()[:3]},
        allowance_left=context.allowance.remaining(),
    )


def _campaign_line(campaign: Campaign) -> str:
    return f"{shlex.join(campaign.request.command)}: {campaign.headline or campaign.activity}"


def _task_line(project: Project, task_id: str) -> _TaskLine:
    task, handoff = project.task(task_id), project.handoff(task_id)
    plan, headline = task.plan, handoff and handoff.headline
    return _TaskLine(task_id=task.id, target=plan.target, state=task.state, evidence=plan.evidence, headline=headline)


class _Score(Record):
    params: Configuration
    score: float
    score_text: str


def _score(scored: Scored | None, task: Status | Handoff) -> _Score | None:
    if scored is None:
        return None
    text = score_text(scored.score, task.objective, task.metric)
    return _Score(params=scored.params, score=scored.score, score_text=text)


def evidence_lines(items: tuple[EvidenceItem, ...]) -> list[str]:
    return [f"{each.level} {each.status}: {each.description}" + (each.detail and f" ({each.detail})") for each in items]


def _rewrite_lines(lineage: Sequence[Descendant]) -> list[str]:
    """The newest, without their diffs."""
    return [
        f"#{each.id} {each.name}, from {each.parent_name}"
        + (f", repairing #{each.repairs}" if each.repairs else "")
        + f": {each.standing} ({cut(each.reason, _REASON_CHARACTERS)})"
        for each in lineage[-_LISTED_REWRITES:]
    ]


class _StatusQuery(OneTask):
    wait_seconds: Annotated[
        float,
        Field(
            ge=0,
            le=MAX_WAIT_SECONDS,
            description="Wait up to this long for its end, a new question, or its turn for a rewrite.",
        ),
    ] = 0


class StatusBrief(Result):
    """This is a task's status, and what the caller should do next."""

    task_id: str
    project_id: str
    target: str
    state: TaskState
    activity: str
    objective: Objective
    metric: Metric | None = None
    evidence: Evidence
    bound: Bound
    obstacles: tuple[Obstacle, ...]
    budget: Spending
    counts: dict[TrialStatus, int]
    baseline: _Score | None
    best_unconfirmed: _Score | None
    expected_evidence: list[str]
    verdict: Verdict | None
    stop_reason: str
    error: Obstacle | None
    rewrites: list[str] = []
    approval: OpenQuestion | None
    next: str


@tool("reads")
def get_status(context: ToolContext, arguments: _StatusQuery, call: Call) -> StatusBrief | CampaignBrief:
    """A task's state, spending and evidence so far, and whether code or infrastructure is in the way. For a
    campaign, its kernels."""
    if campaign := context.project.campaign_meant(arguments.task_id):

        def is_quiet(now: Campaign) -> bool:
            return now.live and not _is_new(context, context.project.campaign_question(now.id))

        deadline = time.monotonic() + arguments.wait_seconds
        while is_quiet(campaign) and time.monotonic() < deadline and not call.cancel.wait(4 * POLL_SECONDS):
            campaign = context.project.campaign(campaign.id)
            call.report(campaign.activity)
        return campaign_brief(context, campaign)
    task_id = context.project.status(arguments.task_id).task_id
    status = wait_for_status(context, task_id, lambda now: not has_news(context, now), arguments.wait_seconds, call)
    return status_brief(context, status)


def wait_for_status(
    context: ToolContext, task_id: str, is_pending: Callable[[Status], bool], seconds: float, call: Call
) -> Status:
    """The status once the task has ended or is no longer pending, or once the time is up or the call is cancelled."""
    deadline, pause = time.monotonic() + seconds, POLL_SECONDS / 4
    while (status := context.project.status(task_id)).live and is_pending(status) and time.monotonic() < deadline:
        call.report(f"{status.activity}; {status.budget.trials.used} of {status.budget.trials.limit} trials")
        if call.cancel.wait(pause := min(2 * pause, 4 * POLL_SECONDS)):
            break
    return status


def has_news(context: ToolContext, status: Status) -> bool:
    """Whether a live task needs something of the caller."""
    if status.awaits_rewrite:  # Its runner may have yet to see the last one.
        return not context.project.loop_state(status.task_id).in_flight
    return _is_new(context, _for_the_user(context, status).approval)


def _is_new(context: ToolContext, approval: Approval | None) -> bool:
    """A question that the caller has not heard of is news: it would wait unseen."""
    return approval is not None and approval.id not in context.reported_questions


def _for_the_user(context: ToolContext, status: Status) -> Status:
    """A campaign answers the questions of its own tasks."""
    is_answered = status.approval and context.project.campaign_tuning(status.task_id)
    return status.replace(approval=None, state="running") if is_answered else status


def once_started(context: ToolContext, task_id: str) -> StatusBrief:
    return status_brief(context, context.project.wait_until_started(task_id))


def _loop_step(context: ToolContext, task_id: str) -> str | None:
    if not context.project.task(task_id).takes_rewrites:
        return None
    state = context.project.loop_state(task_id)
    flying = "".join(f" #{each.id}" for each in state.in_flight)
    flying = flying and f" In flight:{flying}."
    if state.stop:
        return f"It takes no more rewrites: {state.stop.reason}.{flying} Wait for its end."
    more = f"up to {state.rewrites_left} more, in {' or '.join(state.languages)}"
    left = context.project.losses_left(task_id)
    ending = f" Losses left before a dead end: {left}." if left else ""
    return f"Submit the next rewrite ({more}), or finish the rewrites. Its minutes run meanwhile.{ending}{flying}"


def status_brief(context: ToolContext, status: Status) -> StatusBrief:
    if status.just_denied:
        status = context.project.wait_while(status.task_id, lambda now: now.just_denied)
    status = _for_the_user(context, status)
    if status.approval:
        context.reported_questions.add(status.approval.id)
        step = context.step_for_question("task")
        if status.approval.question.is_optional:
            step += " After a no it goes on, with a coarser diagnosis."
    elif status.live:
        step = _loop_step(context, status.task_id) or "The task goes on by itself. Only its handoff may claim a gain."
    elif status.state == "denied" and (earlier := context.project.result_meant(None)) not in (None, status.task_id):
        step = f"The task was not approved. With no id, the tools for results now mean {earlier}."
    elif checked := context.project.task(status.task_id).rechecks:
        step = f"This task only checked the files that hold the champion of task {checked}, whose handoff has the gain."
    elif status.budget.rewrites and status.state != "denied":
        step = "The task has ended, and takes no more rewrites: read its handoff, and offer to apply any gain."
    else:
        step = "The task has ended: read its handoff."
    own = {
        "rewrites": _rewrite_lines(context.project.lineage(status.task_id)),
        "baseline": _score(status.baseline, status),
        "best_unconfirmed": _score(status.best, status),
        "expected_evidence": evidence_lines(status.expected_evidence),
        "approval": context.question(status.approval),
        "next": step,
    }
    return StatusBrief.model_validate(dict(status) | own)


class _PassBrief(Record):
    approach: str
    verdict: Verdict | None
    expected_evidence: list[str]


class HandoffBrief(Result):
    """This is a task's handoff, without its diffs and logs."""

    task_id: str
    project_id: str
    target: str
    headline: str
    state: TaskState
    stop_reason: str
    verdict: Verdict
    bound: Bound
    evidence: Evidence
    evidence_means: str
    objective: Objective
    metric: Metric | None = None
    budget: Spending
    baseline: _Score | None
    champion: _Score | None
    speedup: Interval | None
    table: list[str]
    """The rule of a table by shape that beats the champion. The headline gives its gain."""
    applied: bool
    """Whether the user's files hold its patch now."""
    confirmed: bool
    checked: bool
    passes: list[_PassBrief]
    rewrites: list[str]
    diagnosis: str | None
    """The category and the root cause. The rest is the diagnosis tool's."""
    counts: dict[TrialStatus, int]
    failures: tuple[FailureGroup, ...]
    not_run: tuple[str, ...]
    obstacles: tuple[Obstacle, ...]
    error: Obstacle | None
    notes: tuple[str, ...]
    reproduce: tuple[str, ...]
    next_steps: tuple[str, ...]


@tool("reads")
def get_handoff_summary(context: ToolContext, arguments: OneTask, _call: Call) -> HandoffBrief | CampaignBrief:
    """An ended task's verdict, champion, what was not run and what to do next, or a campaign's result. The only
    source of a speed-up."""
    meant = context.project.result_meant(arguments.task_id, lambda task: not task.rechecks)
    if campaign := context.project.campaign_meant(meant):
        return campaign_brief(context, campaign)
    task = context.project.task(meant)
    if (handoff := context.project.handoff(task.id)) is None:
        problem = f"task {task.id} has not ended ({task.state.replace('_', ' ')}), so it has no handoff yet"
        raise InputError(problem, "ask for its status")
    found = handoff.diagnosis and handoff.diagnosis.first_look()
    means = evidence_text(handoff.evidence, handoff.objective)
    own = {
        "rewrites": _rewrite_lines(handoff.rewrites),
        "table": rule_lines(handoff.dispatch) if handoff.dispatch else [],
        "diagnosis": found and f"{category_text(found.diagnosis)}: {found.root_cause}",
        "applied": task.id in context.project.applied_tasks(),
        "evidence_means": means if handoff.baseline else "nothing was scored",
        "baseline": _score(handoff.baseline, handoff),
        "champion": _score(handoff.champion, handoff),
        "passes": [
            dict(each) | {"expected_evidence": evidence_lines(each.expected_evidence)} for each in handoff.passes
        ],
    }
    return HandoffBrief.model_validate(dict(handoff) | own)


class _TrialQuery(OneTask):
    status: Annotated[TrialStatus, Field(description="Those that are ok come best first.")] = "ok"
    limit: Annotated[int, Field(ge=1, le=50)] = 10


class _TrialBrief(Record):
    id: int
    params: Configuration
    score: float | None
    score_text: str
    resources: Resources | None
    detail: str


class _TrialList(Data):
    task_id: str
    evidence: Evidence
    matching: int
    trials: list[_TrialBrief]


@tool("reads")
def get_trials(context: ToolContext, arguments: _TrialQuery, _call: Call) -> _TrialList:
    """A task's best trials, or those that failed in one way. Their scores are unconfirmed."""
    task = context.project.task(context.project.task_meant(arguments.task_id, lambda task: not task.rechecks))
    plan, trials = task.plan, [trial for trial in context.project.trials(task.id) if trial.status == arguments.status]
    briefs = [
        _TrialBrief.model_validate(dict(trial) | {"score_text": score_text(trial.score, plan.objective, plan.metric)})
        for trial in sorted(trials, key=lambda trial: trial.cost)[: arguments.limit]
    ]
    return _TrialList(task_id=task.id, evidence=plan.evidence, matching=len(trials), trials=briefs)
