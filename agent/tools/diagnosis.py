"""The tools that diagnose: diagnoses, constraints and profiles, without what only the Manager needs."""

import os
from typing import Annotated

from pydantic import Field

from ...control.project.profiler_reports import read_profiles
from ...records.base import Record
from ...records.diagnosis import Basis, Bottleneck, Category, ConstraintType, Figures, Finding, Roofline
from ...records.errors import InputError
from ...records.plan import Evidence
from .base import Arguments, Data, OneTask, tool
from .context import Call, ToolContext


class ProfileBrief(Record):
    kernel: str
    bottleneck: Bottleneck
    basis: Basis
    time_ms: float | None
    evidence: Figures
    root_cause: str
    advice: str
    most_speedup: float | None
    places: tuple[str, ...]
    arrays: tuple[str, ...]
    secondary: tuple[Finding, ...]
    roofline: Roofline
    notes: tuple[str, ...]


class _ConstraintBrief(Record):
    type: ConstraintType
    rule: str
    evidence: str
    task_id: str
    strength: int


class DiagnosisBrief(Data):
    """This is the diagnosis of a task's last pass."""

    task_id: str | None
    pass_id: int | None
    kind_of_evidence: Evidence | None
    diagnosis: Category
    basis: Basis | None
    evidence: Figures
    root_cause: str
    recommendation: str
    new_constraints: list[_ConstraintBrief]
    freeze_recommendation: bool
    state_vector_advance: bool
    why: str
    trends: list[str]
    profile: ProfileBrief | None
    champion_profile: ProfileBrief | None


@tool("reads")
def get_diagnosis(context: ToolContext, arguments: OneTask, _call: Call) -> DiagnosisBrief:
    """Why a task's last pass won, lost or failed: the category, its evidence and advice, and whether to freeze."""
    project = context.project
    task = project.task(arguments.task_id) if arguments.task_id or project.task_ids() else None
    diagnosis = project.diagnosis(task and task.id)
    profile = diagnosis.leading_profile
    own = {
        "task_id": task and task.id,
        "pass_id": diagnosis.summary and diagnosis.summary.pass_id,
        "kind_of_evidence": task and task.plan.evidence,
        "basis": profile and profile.basis,
        "new_constraints": diagnosis.new_constraints,
        "trends": [f"{trend.rule}: {trend.why}" for trend in diagnosis.trends],
        "profile": diagnosis.profile,
        "champion_profile": diagnosis.champion_profile,
    }
    return DiagnosisBrief.model_validate(dict(diagnosis.first_look()) | own, from_attributes=True)


class _ConstraintQuery(Arguments):
    target: Annotated[str | None, Field(description="Default: every target's.")] = None
    type: ConstraintType | None = None
    limit: Annotated[int, Field(ge=1, le=50)] = 20


class _KeptConstraint(_ConstraintBrief):
    id: str
    target: str


class ConstraintList(Data):
    """These are the newest constraints that match a query."""

    matching: int
    constraints: list[_KeptConstraint]


@tool("reads")
def list_constraints(context: ToolContext, arguments: _ConstraintQuery, _call: Call) -> ConstraintList:
    """What earlier diagnoses learned, newest first. Hard constraints prune trials; the others advise."""
    kept, target = context.project.constraints()[::-1], arguments.target
    # A target file that is gone still has its constraints.
    if target is not None and all(constraint.target != target for constraint in kept):
        target = context.target(target)
    kept = [each for each in kept if target in (None, each.target) and arguments.type in (None, each.type)]
    listed = [_KeptConstraint.model_validate(dict(constraint)) for constraint in kept[: arguments.limit]]
    return ConstraintList(matching=len(kept), constraints=listed)


class _ReportQuery(Arguments):
    path: Annotated[str, Field(description="A raw or details CSV, or a .ncu-rep.")]
    kernel: Annotated[str, Field(description="Part of a kernel's name.")] = ""
    limit: Annotated[int, Field(ge=1, le=10)] = 5


class ReportBrief(Data):
    """These are the profiles of a report's longest kernels."""

    path: str
    matching: int
    profiles: list[ProfileBrief]


@tool("reads")
def read_profile_report(context: ToolContext, arguments: _ReportQuery, _call: Call) -> ReportBrief:
    """What limits each kernel of a Nsight Compute report in the project, the longest first. Needs no GPU."""
    path = context.workspace.resolve(arguments.path)
    if not os.path.isfile(path):  # noqa: PTH113 - Path's raises on a name that is too long
        raise InputError(f"{arguments.path} is not a file", "name a .csv or .ncu-rep of Nsight Compute in the project")
    found = read_profiles(path, arguments.kernel)
    briefs = [ProfileBrief.model_validate(dict(profile)) for profile in found[: arguments.limit]]
    return ReportBrief(path=arguments.path, matching=len(found), profiles=briefs)
