"""The commands that only read."""

from pathlib import Path
from typing import Annotated

import typer

from ..control.reports.campaign import campaign_markdown
from ..control.reports.pages import (
    decisions_markdown,
    handoff_markdown,
    plan_markdown,
    status_rows,
    validation_markdown,
)
from ..control.task.formatting import evidence_text, score_text
from ..control.task.markdown import printable
from ..kernels.formats.recording import is_recording, write_recording
from ..records.base import describe
from ..records.errors import InputError
from ..records.plan import TaskRequest
from . import options as o
from .output import print_json, show
from .wiring import open_project

AnyTask = Annotated[str | None, typer.Argument(metavar="[TASK]", help="A task's id. Default: the whole project.")]


def plan(
    target: o.Target,
    trials: o.Trials = None,
    minutes: o.Minutes = None,
    objective: o.ObjectiveOption = "time",
    arch: o.Arch = None,
    l2: o.L2 = "cold",
    controls: o.Controls = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Show what would run: bindings, valid configurations, budget and evidence. Runs nothing."""
    request = TaskRequest(
        target=target, trials=trials, minutes=minutes, objective=objective, arch=arch, l2=l2, controls=controls
    )
    show(open_project(folder).plan(request), as_json, plan_markdown)


def schema() -> None:
    """Print the JSON Schema of target files, for an editor."""
    from ..kernels.load.json_schema import target_schema

    print_json(target_schema())


def status(task: o.TaskId = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Show a task's state, budget and evidence so far."""
    project = open_project(folder)
    if (campaign := project.campaign_meant(task)) and (task or not any(e.state == "tuning" for e in campaign.kernels)):
        show(campaign, as_json, campaign_markdown)
        return
    now = project.status(task)
    if as_json:
        print_json(now)
        return
    earlier = project.result_meant(None) if now.state == "denied" else None
    rows = [
        *status_rows(now),
        *((item.status.replace("_", " "), f"{item.level}: {item.description}") for item in now.expected_evidence),
        *([("Waiting", f"for an answer: mctl approve {now.task_id}")] if now.approval else []),
        *([("Earlier", f"the last result: mctl handoff {earlier}")] if earlier not in (None, now.task_id) else []),
    ]
    print(printable("\n".join(f"{name:<11}{text}" for name, text in rows)))


def handoff(task: o.TaskId = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Print a task's handoff, or a campaign's."""
    project = open_project(folder)
    if campaign := project.campaign_meant(task := project.result_meant(task)):
        show(campaign, as_json, campaign_markdown)
        return
    if (found := project.handoff(task)) is None:
        raise InputError(f"task {project.task(task).id} has not ended, so it has no handoff yet", "see `mctl status`")
    show(found, as_json, handoff_markdown)


def trials(task: o.TaskId = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """List a task's trials. With --json: raw samples and compiler logs too."""
    project = open_project(folder)
    found = project.task(task)
    ended = [trial for trial in project.trials(found.id) if trial.status != "running"]
    if as_json:
        print_json(ended)
        return
    kind = evidence_text(found.plan.evidence, found.plan.objective) if ended else "no trials"
    print(printable(f"Task {found.id}, {found.plan.target}: {kind}"))
    for trial in ended:
        score = score_text(trial.score, found.plan.objective, found.plan.metric)
        detail = f"  ({trial.detail.splitlines()[0]})" if trial.detail else ""
        print(printable(f"{trial.id:>5}  {trial.status:<14} {score:>16}  {describe(trial.params)}{detail}"))


def decisions(task: AnyTask = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Print the decision ledger: what was decided, why, and by whom."""
    show(open_project(folder).decisions(task), as_json, decisions_markdown)


def validation(task: AnyTask = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Print the validation summary: what each task had to check, and what it found."""
    show(open_project(folder).validation(task), as_json, validation_markdown)


def record(
    output: Annotated[Path, typer.Argument(metavar="FILE", help="A new .csv or .csv.gz file.")],
    task: o.TaskId = None,
    folder: o.Folder = None,
) -> None:
    """Save a measured task's trials as a recording, which `mctl tune FILE` replays without a GPU."""
    if not is_recording(output):
        raise InputError(f"{output} would not be read as a recording", "end its name with .csv or .csv.gz")
    project = open_project(folder)
    found = project.task(task)
    if found.plan.kind == "command":
        raise InputError(f"task {found.id} ran commands, and a recording holds a kernel's times", "use `mctl export`")
    environment = found.environment
    tried = [trial for trial in project.trials(found.id) if trial.params.keys() == found.plan.baseline.keys()]
    if not (environment and environment.device and tried and tried[0].status == "ok" and tried[0].params):
        raise InputError(f"task {found.id} measured no parameters", "record a task that was tuned for time on a GPU")
    shapes = "; ".join(shape.label for shape in found.plan.shapes if shape.timed)
    origin = [
        f"{Path(found.plan.target).stem} at {shapes}, recorded on {environment.device.name}",
        f"{environment.compiler}, driver {environment.device.driver}, {found.request.l2} L2",
    ]
    timed = found.plan.timed_shapes
    # A recording has no weights, and an older task's plan has no sizes.
    by_shape = timed if len(timed) > 1 and timed[0].sizes and len({each.weight for each in timed}) == 1 else ()
    print(printable(f"Wrote {write_recording(output, tried, origin, by_shape)} configurations to {output}."))
