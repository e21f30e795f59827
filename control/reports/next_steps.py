"""What the user can do after a task."""

import json
import shlex
from collections.abc import Iterator
from pathlib import Path

from ...kernels.examples import is_bundled
from ...records.base import changes, describe
from ...records.handoff import Handoff
from ...records.plan import CONTROLS, TaskRequest
from ...records.task import Task
from ...records.trial import BUDGET_CAUSES, Scored
from ..task.formatting import compare_command, tried_text, tune_command
from .pytorch import pytorch_steps


def next_steps(task: Task, handoff: Handoff) -> Iterator[str]:
    plan, request, target = task.plan, task.request, shlex.quote(task.plan.target)
    fixes = (obstacle.fix for obstacle in (*handoff.obstacles, handoff.error) if obstacle and obstacle.fix)
    yield from map(_sentence, dict.fromkeys(fixes))
    if handoff.state == "blocked" and plan.evidence == "measured" and plan.has_kernel and handoff.baseline is None:
        yield f"Without a GPU, tune what the compiler reports: `mctl tune {target} --objective spill_bytes`."
        yield "Or replay a recorded search: `mctl examples` lists one."
    if handoff.state in ("stopped", "interrupted"):
        yield f"Carry on with what is left of the budget: `mctl resume {task.id}`."
    found = handoff.diagnosis
    if handoff.state == "failed" and found and any(each.restrictions for each in found.new_constraints):
        yield found.recommendation
    if handoff.state != "finished" and not (handoff.rewrites and handoff.verdict == "improved"):
        return
    yield from {"command": _command_steps, "pytorch": pytorch_steps}.get(plan.kind, _kernel_steps)(task, handoff)
    searched = request.compare is None and not request.profile and len(plan.modes) < 2
    if searched and not handoff.rewrites and handoff.passes[-1].approach != CONTROLS:
        yield from _further_search(task, handoff)


def _sentence(fix: str) -> str:
    if fix.startswith("pip ") and ", " not in fix:  # A command takes no capital.
        return f"Run `{fix}`."
    return fix[0].upper() + fix[1:] + ("" if fix.endswith((".", "?")) else ".")


def _command_steps(task: Task, handoff: Handoff) -> Iterator[str]:
    if (finalist := handoff.finalist) and handoff.verdict == "improved":
        change = describe(changes(finalist.params, task.plan.baseline))
        yield f"The champion is `{change}`. `mctl apply {task.id}` shows what to change."
    elif finalist and handoff.verdict == "inconclusive":
        command = compare_command(task, finalist.params)
        yield f"Settle it on an idle machine, or with a benchmark that runs for longer: `{command}`."


def _kernel_steps(task: Task, handoff: Handoff) -> Iterator[str]:
    finalist, baseline = handoff.finalist, handoff.baseline
    if finalist and baseline and finalist.params == baseline.params:
        finalist = None  # It was compared with itself: there is nothing to apply or to settle.
    if handoff.dispatch:
        if handoff.dispatch.confirmed and not is_bundled(Path(task.plan.file)):
            yield f"Put the table into your source with `mctl apply --table {task.id}`, then run your own tests."
        yield f"Save the table as a .py, .h or .json file: `mctl export table FILE {task.id}`."
    if finalist and baseline and handoff.verdict == "improved":
        yield _use_champion(task, handoff, finalist, f"`{describe(changes(finalist.params, baseline.params))}`")
    elif finalist and handoff.verdict == "inconclusive" and not finalist.variant.rewrite:
        yield f"Settle it, on an idle GPU and with time to spare: `{compare_command(task, finalist.params)}`."
    for shape in handoff.shapes:
        if shape.verdict == "regressed" and handoff.verdict == "improved" and not handoff.dispatch:
            yield f"{shape.label} got slower. If that matters, raise its `weight` or tune it alone."
    if (found := handoff.diagnosis) and handoff.evidence == "measured":
        profile = found.of_champion
        if found.diagnosis != "positive pattern":
            yield profile.advice if task.request.profile and profile else found.recommendation
        elif profile and profile.basis == "counters":
            yield f"For more from the champion: {profile.root_cause} {profile.advice}"
    for learned in (each for each in (found.new_constraints if found else ()) if each.restrictions):
        line = f"`restrictions = {json.dumps(learned.restrictions)}`"
        yield f"To spare later searches these failures, add {line} to {task.plan.target}. That is {learned.evidence}."
    if handoff.brief:
        yield f"For a rewrite, `mctl brief {task.id}` says what its author needs, and `mctl submit` tries it."


def _use_champion(task: Task, handoff: Handoff, champion: Scored, change: str) -> str:
    plan = task.plan
    if number := champion.variant.rewrite:
        how = f"Put it in place with `mctl apply {task.id}`" if handoff.checked else "It is unchecked and untimed"
        return f"The champion is rewrite #{number}, {handoff.rewrites[number - 1].name}. {how}."
    if champion.variant.acf:
        unchecked = "" if handoff.checked else " It is unchecked: controls can change results."
        return f"The champion is {change}. Take its controls with `mctl export acf FOLDER {task.id}`.{unchecked}"
    if plan.evidence == "replayed":
        return "A replay says nothing about your GPU: tune the kernel's target file there."
    if plan.evidence == "compile_only":
        timed = task.replace(request=TaskRequest(target=plan.target), environment=None)
        command = compare_command(timed, champion.params)
        return f"Fewer {plan.objective.replace('_', ' ')} need not be faster. Check and time it: `{command}`."
    if is_bundled(Path(plan.file)):
        return f"Set {change} in your build and launch, then run your own tests and benchmark."
    how = f"`mctl apply {task.id}` (`--dry-run` shows the patch)"
    return f"Put {change} into your source with {how}, then run your own tests."


def _further_search(task: Task, handoff: Handoff) -> Iterator[str]:
    plan = task.plan
    if task.stop_cause == "no_more_gain":
        controls = f"`mctl tune {shlex.quote(plan.target)} --controls`"
        yield f"More trials are unlikely to help. Try {controls}, or change the kernel."
    elif task.stop_cause == "time_spent":
        yield tried_text(task, handoff.counts, tune_command(task, minutes=2 * plan.budget.minutes))
    elif task.stop_cause in BUDGET_CAUSES:
        yield tried_text(task, handoff.counts, tune_command(task, trials=2 * plan.budget.trials))
    elif handoff.counts.get("interrupted"):
        yield tried_text(task, handoff.counts, tune_command(task))
    elif plan.evidence != "replayed":
        what = "kernel" if plan.has_kernel else "code"
        yield f"The space is exhausted: further gains need more values in [params], or a change to the {what}."
