"""The commands that say why a kernel is slow or wrong."""

from pathlib import Path
from typing import Annotated

import typer

from ..records.errors import InputError, MctlError
from ..records.plan import TaskRequest
from . import options as o
from .output import raise_reported, show
from .tasks import error_of, run_here
from .watch import require_here
from .wiring import open_project


def profile(
    context: typer.Context,
    target: Annotated[
        str | None, typer.Argument(metavar="[TARGET]", help="A target file or an example's name.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option("--from", metavar="REPORT", help="Read this Nsight Compute CSV or .ncu-rep instead.")
    ] = None,
    minutes: o.Minutes = None,
    arch: o.Arch = None,
    gpus: o.Gpus = None,
    ray: o.Ray = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """A first look at what limits a target's baseline, or each kernel of a report that you have.

    `mctl profile -- COMMAND` runs your own program once instead, and lists its kernels by their share of GPU time.
    """
    from ..control.reports.diagnosis import profile_markdown
    from ..control.reports.pages import handoff_markdown

    if (command := context.obj) is not None:
        if not command or target or report or arch or gpus or ray:
            problem = "`--` takes a command after it, and no TARGET, --from, --arch, --gpus or --ray before it"
            raise InputError(problem, "write `mctl profile -- ./app ARGUMENTS`")
        _profile_program(command, minutes, approve, as_json, folder)
        return
    if report and not target:
        from ..control.project.profiler_reports import read_profiles

        profiles = read_profiles(report, longest_first=False)
    elif target and not report:
        project = open_project(folder, o.placement(gpus, ray))
        request = TaskRequest(target=target, minutes=minutes, arch=arch, profile=True)
        handoff = run_here(project, *project.create(request, o.person()), approve)
        if handoff.pytorch and not error_of(handoff):  # Its profile is the times of torch's modes, and their kernels.
            show(handoff, as_json, handoff_markdown)
            return
        if not (found := handoff.diagnosis and handoff.diagnosis.champion_profile):
            raise error_of(handoff) or MctlError(f"no profile was taken: {handoff.stop_reason}", "run it again")
        profiles = [found]
    else:
        raise InputError("profile takes a TARGET, --from REPORT or -- COMMAND", "give one of the three")
    show(profiles, as_json, profile_markdown)


def _profile_program(
    command: list[str], minutes: float | None, approve: list[str] | None, as_json: bool, folder: Path | None
) -> None:
    from ..control.project.program_profile import error_of_run, profile_program
    from ..control.reports.program import program_markdown

    project = open_project(folder)
    found = profile_program(project, command, minutes, lambda action: require_here(project, action, approve))
    show(found, as_json, program_markdown)
    raise_reported(error_of_run(found))


def guide(
    path: Annotated[
        str | None,
        typer.Argument(metavar="[PATH]", help="A .cu file, a target or an example. Default: the latest, or the first."),
    ] = None,
    kernel: Annotated[str | None, typer.Option(help="Which kernel, if there are several.")] = None,
    report: Annotated[
        Path | None, typer.Option("--from", metavar="REPORT", help="Also read this Nsight Compute report of it.")
    ] = None,
    trials: o.Trials = None,
    minutes: o.Minutes = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Propose the parameters, values and compiler flags worth trying, with a budget. Runs nothing."""
    from ..control.guidance.guide import guide as guidance_for
    from ..control.reports.guidance import guidance_markdown

    show(guidance_for(open_project(folder), path, kernel, report, trials, minutes), as_json, guidance_markdown)


def diagnose(task: o.TaskId = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Say why a task's last pass won, lost or failed, and what to do next."""
    from ..control.reports.diagnosis import diagnosis_markdown

    show(open_project(folder).diagnosis(task).first_look(), as_json, diagnosis_markdown)


def constraints(
    retire: Annotated[list[str] | None, typer.Option(metavar="ID", help="Take this one out of force.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="List the retired ones too.")] = False,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """List what the project's diagnoses have learned. Hard constraints prune later trials."""
    from ..control.reports.diagnosis import constraints_markdown

    project = open_project(folder)
    for constraint_id in retire or ():
        project.retire(constraint_id, o.person())
    show(project.constraints(retired=everything), as_json, constraints_markdown)
