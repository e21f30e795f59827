"""A recording's plan."""

from pathlib import Path

from ...kernels.formats.recording import read_recording
from ...kernels.target.schema import BudgetTable
from ...records.base import describe
from ...records.errors import InputError
from ...records.objectives import OBJECTIVES
from ...records.plan import Budget, Plan, PlannedParameter, PlannedShape, TaskRequest
from ..task.budget import budget_for
from .passes import replayed_evidence, schedule, seeks_table


def plan_recording(request: TaskRequest, path: Path, name: str, defaults: Budget) -> Plan:
    recording, budget = read_recording(path), budget_for(request, BudgetTable(), defaults)
    if not OBJECTIVES[request.objective].needs_gpu or request.front or request.controls or request.profile:
        raise InputError(f"{name} is a recording, which holds only times", "name a target file instead")
    passes = schedule(request, budget, replayed_evidence(), len(recording.rows), measured=False, controls=False)
    left_out = f"configurations that lack a row for some shape are left out: {recording.incomplete}"
    return Plan(
        target=name,
        file=str(recording.path),
        kernel=recording.origin or "a recording",
        objective=request.objective,
        evidence="replayed",
        budget=budget,
        parameters=tuple(PlannedParameter(name=n, values=recording.values(n), binding=None) for n in recording.names),
        configurations=len(recording.rows),
        valid=len(recording.rows),
        baseline=recording.baseline,
        shapes=tuple(
            PlannedShape(label=describe(sizes), timed=True, launch="", sizes=sizes) for sizes in recording.shapes
        ),
        expected_evidence=replayed_evidence(),
        passes=passes,
        warnings=(left_out,) if recording.incomplete else (),
        seeks_table=seeks_table(request, passes, len(recording.shapes), len(recording.rows)),
    )
