"""The compiler controls that won, as a folder or as a booster pack."""

import shlex
from pathlib import Path
from typing import Literal

from ...records.base import describe
from ...records.errors import InputError
from ...records.plan import CONTROLS
from ...records.task import Task
from ...system.scratch import creating
from ..apply.champion import delivered_task
from ..project.project import Project
from ..task.formatting import EVIDENCE


def save_controls(
    project: Project, task_id: str | None, kind: Literal["acf", "pack"], path: Path, name: str | None
) -> list[str]:
    """Returns what to tell the user. `name` is that of a trial's ACF, in place of the winner's."""
    from ...search import ACF, write_booster_pack
    from ...search.controls.compilers import ACF_NAME, PTX_NAME

    found = delivered_task(project, task_id)
    name, standing = (name, "not a confirmed winner") if name else _winning_acf(project, found)
    data = project.artifact(found.id, name)
    trial = next((each for each in project.trials(found.id) if each.variant.acf == name), None)
    if not (data and trial and found.environment and (compiler := found.environment.compiler)):
        raise InputError(f"task {found.id} tried no ACF called `{name}`", "`mctl trials` lists them")
    if path.exists():
        raise InputError(f"{path} exists", "name a new one")
    acf = ACF(data, compiler.version)
    about = f"{found.plan.target} at {describe(trial.params)} on {found.environment.arch}: {standing}"
    if kind == "pack":
        device = found.environment.device
        with creating(path, "choose another path"):
            write_booster_pack(
                path,
                {f"{name}.acf": acf},
                description=about,
                controls_stage="nvcc" if compiler.name.endswith("nvcc") else "ptxas",
                supported_gpus=[device.name] if device else [],
                caveats=[f"Found for one kernel; {EVIDENCE[found.plan.evidence]}. Check any other use of it."],
            )
        return [f"Wrote {path}: {about}."]
    kept = {each: project.artifact(found.id, f"{name}.{each}") for each in ("ptx", "cubin", "command")}
    with creating(path, "name a new folder in one that exists"):
        path.mkdir()
        acf.write(path / ACF_NAME)
        for file, content in ((PTX_NAME, kept["ptx"]), ("expected.cubin", kept["cubin"])):
            if content:
                (path / file).write_bytes(content)
    told = [f"Wrote {path / ACF_NAME}: {about}."]
    if kept["ptx"] and kept["command"]:
        command = shlex.join(kept["command"].decode().split("\0"))
        told.append(f"In {path}, this rebuilds expected.cubin byte for byte:\n  {command}")
    return told


def _winning_acf(project: Project, task: Task) -> tuple[str, str]:
    done = next((each for each in project.passes(task.id) if each.approach == CONTROLS), None)
    if done is None:
        raise InputError(f"task {task.id} searched no compiler controls", "tune with --controls first")
    if not (done.finalist and done.promoted):
        fix = f"for its finalist anyway, add --acf {done.finalist.variant.acf}" if done.finalist else ""
        raise InputError(
            f"no controls won task {task.id} ({done.verdict or 'it has not ended'})", fix or "keep the plain build"
        )
    return str(done.finalist.variant.acf), f"the winner, {EVIDENCE[task.plan.evidence]}"
