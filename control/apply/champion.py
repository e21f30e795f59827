"""Which task's champion is meant, whether it may go into the user's files, and what a rewrite changes about that."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...kernels.compile.flags import split_flags
from ...kernels.examples import is_bundled
from ...kernels.limits import runs_on
from ...kernels.patch.changes import may_write
from ...kernels.target.model import Target
from ...kernels.target.steps import leaves
from ...records.base import Configuration
from ...records.errors import InputError
from ...records.handoff import Handoff
from ...records.rewrite import Rewrite, rewrite_of
from ...records.task import RECHECK, Task
from ...records.trial import ACF_PARAMETER, Trial
from ..project.project import Project
from ..task.formatting import compare_command


@dataclass(frozen=True)
class ConfirmedChampion:
    """A confirmed champion is what a task leaves for the user's files."""

    task: Task
    trial: Trial
    """The champion, less any compiler controls, which no source can hold."""
    score: float
    """From its confirmation."""
    has_controls: bool
    condition: tuple[str, ...]
    """It is right only at sizes where all of these hold."""
    is_table: bool = False
    """It is one of a table's configurations, and `score` is the whole table's."""


def recheck_mark(task: Task) -> str:
    """Who starts the task that checks an applied champion."""
    return RECHECK + task.id


def delivered_task(project: Project, task_id: str | None) -> Task:
    """By default the latest task that could have a champion. If that only checked one, the task that found it."""
    task = project.task(project.task_meant(task_id, _could_win))
    return project.task(task.rechecks) if task_id is None and task.rechecks else task


def _could_win(task: Task) -> bool:
    return not task.request.profile


def tasks_meant(project: Project, given: Sequence[str | None]) -> list[str | None]:
    """A campaign stands for the tasks in its patch."""
    tasks: list[str | None] = []
    for name in given or [None]:
        meant = project.result_meant(name, _could_win)
        if not meant or (campaign := project.campaign_meant(meant)) is None:
            tasks.append(name)
        elif campaign.live:
            raise InputError(f"campaign {campaign.id} has not ended", "wait for it, or end it with `mctl stop`")
        elif won := campaign.patched_tasks or [each.task_id for each in campaign.kernels if each.speedup]:
            tasks += won
        else:
            problem = f"campaign {campaign.id} has no confirmed gain to apply. {campaign.headline}"
            raise InputError(problem, "keep your files as they are, or name a task")
    return tasks


def handoff_of(project: Project, task: Task) -> Handoff:
    if (handoff := project.handoff(task.id)) is None:
        raise InputError(f"task {task.id} has not ended", "wait for it, or end it with `mctl stop`")
    return handoff


def confirmed_champion(project: Project, task_id: str | None) -> ConfirmedChampion:
    """Raises InputError, with what to do, unless the champion was measured and confirmed as an improvement."""
    task = delivered_task(project, task_id)
    _require_a_gain(task, handoff_of(project, task))
    require_own_target(project, task)
    passes = project.passes(task.id)
    finalists = [each.finalist for each in passes if each.promoted and each.finalist]
    plain = [each for each in finalists if not each.variant.acf]
    if not plain:
        problem = f"task {task.id} gained only by compiler controls (`{ACF_PARAMETER}`), which no source can hold"
        raise InputError(problem, f"take them with `mctl export acf FOLDER {task.id}`")
    trial = next(each for each in project.trials(task.id) if each.id == plain[-1].trial)
    won = next(each for each in reversed(passes) if each.finalist is plain[-1])
    if task.plan.has_kernel and won.probes is None:
        problem = f"task {task.id} is from an earlier mctl, which did not try its champion on other sizes and data"
        raise InputError(problem, f"tune again: `{shlex.join(['mctl', 'tune', task.plan.target])}`")
    return ConfirmedChampion(task, trial, plain[-1].score, plain[-1] is not finalists[-1], won.condition)


def require_measured(task: Task, handoff: Handoff, instead: str) -> None:
    tune = f"`{shlex.join(['mctl', 'tune', task.plan.target])}`"
    if task.plan.kind == "pytorch":
        problem = f"task {task.id} tuned PyTorch code, whose result is a new module and no patch"
        raise InputError(problem, f"save it with `mctl export torch FILE.py {task.id}`")
    if task.plan.kind == "recording":
        problem = f"task {task.id} replayed a recording, and only a result measured here may change your files"
        raise InputError(problem, f"tune the kernel's target file on your GPU; {instead}")
    if handoff.evidence == "compile_only":
        problem = f"task {task.id} only compiled, so its winner is neither checked nor timed"
        raise InputError(problem, f"measure on a GPU with {tune}; {instead}")


def _require_a_gain(task: Task, handoff: Handoff) -> None:
    require_measured(task, handoff, "`mctl export header` gives these values")
    if handoff.verdict == "improved" and handoff.confirmed:
        return
    if (
        handoff.finalist
        and handoff.baseline
        and handoff.finalist.params == handoff.baseline.params
        and not handoff.dispatch
    ):
        problem = f"task {task.id} compared the baseline with itself, so there is nothing to apply"
        raise InputError(problem, f"look for a gain with `{shlex.join(['mctl', 'tune', task.plan.target])}`")
    if handoff.dispatch:
        fix = f"put its table in with `mctl apply --table {task.id}`"
    elif handoff.state in ("stopped", "interrupted"):
        fix = f"let it finish with `mctl resume {task.id}`"
    elif handoff.state != "finished":
        fix = f"see `mctl handoff {task.id}`"
    elif handoff.finalist and handoff.verdict == "inconclusive" and not handoff.finalist.variant.rewrite:
        fix = f"settle it on an idle GPU with `{compare_command(task, handoff.finalist.params)}`, and apply that task"
    else:
        fix = "keep your files as they are, or name another task"
    raise InputError(f"task {task.id} has no confirmed gain to apply. {handoff.headline}", fix)


def require_own_target(project: Project, task: Task) -> None:
    path, export = Path(task.plan.file), f"take the values with `mctl export header PATH {task.id}`"
    if is_bundled(path):
        fix = f"tune your own copy (`mctl examples --copy {path.stem}`), or {export}"
        raise InputError(f"{task.plan.target} is a bundled example, which is never written to", fix)
    if not may_write(project.folder, path):
        raise InputError(f"{path} is outside the project, or hidden", f"tune from a folder that holds it, or {export}")
    if path.suffix == ".json":
        raise InputError(f"{task.plan.target} is a T1 file, which has no [baseline] to hold a champion", export)


def rewrite_behind(project: Project, task: Task, params: Configuration) -> Rewrite | None:
    number = rewrite_of(params)
    return next(each for each in project.rewrites(task.id) if each.id == number) if number else None


def own_arch(task: Task, rewrite: Rewrite | None) -> str | None:
    """What the rewrite's flags had it built for, where that is not the task's architecture."""
    if rewrite is None or task.environment is None or task.environment.arch is None:
        return None
    arch, device, listed = task.environment.arch, task.environment.device, rewrite.tables.get("flags")
    words = split_flags(" ".join(map(str, listed if isinstance(listed, list) else ())))
    flags = (word.partition("=") for word in words)
    own = [arch, *(value for name, _, value in flags if name in ("-arch", "--gpu-architecture"))][-1]
    return own if own != arch and runs_on(own, device.limits.arch if device else arch.rstrip("af")) else None


def as_a_rewrite(applied: Target, rewrite: Rewrite | None) -> Target:
    """As the task saw the rewrite, whose fingerprint counted its own buffers and no reference kernel.

    The same object, where that makes no difference.
    """
    extra, program = rewrite.tables.get("extra_args") if rewrite else None, applied.program
    added = (applied.file.args or [])[-len(extra) :] if isinstance(extra, list) and extra else []
    borrowed = frozenset(each.name for _, each in leaves("", added) if not each.values)
    if not (borrowed or (rewrite and program.reference)):
        return applied
    used = 1 + max(step.kernel for step in program.steps)
    program = replace(program, kernels=program.kernels[:used], keys=program.keys[:used], reference=None)
    return replace(applied, program=program, borrowed=borrowed)
