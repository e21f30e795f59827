"""A command target's plan: the evidence that it owes, and its one question."""

import math
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...kernels.command.reader import read_command_target
from ...kernels.command.snapshot import digest_of, hashes_of
from ...kernels.command.target import CommandTarget
from ...records.approval import Action, Question
from ...records.base import describe, spell
from ...records.errors import InputError
from ...records.objectives import OBJECTIVES
from ...records.plan import Budget, EvidenceItem, Plan, TaskRequest
from ...system.environment import withheld_names
from ..task.budget import budget_for
from ..task.formatting import values_text, verb
from ..task.verdict import BAND, BLOCKS
from .passes import schedule
from .request import planned_parameters, require_allowed

SAMPLES = 3  # Runs of the baseline, and of a candidate that may be the best.
# A whole build and a whole benchmark take longer than one kernel's compile and launch.
BUILD_SECONDS = 300.0
RUN_SECONDS = 60.0


def plan_command_file(request: TaskRequest, path: Path, name: str, defaults: Budget) -> Plan:
    target, usual = read_command_target(path), Budget()
    if defaults.compile_seconds == usual.compile_seconds:
        defaults = defaults.replace(compile_seconds=BUILD_SECONDS)
    if defaults.launch_seconds == usual.launch_seconds:
        defaults = defaults.replace(launch_seconds=RUN_SECONDS)
    plan = plan_command(request, target, name, budget_for(request, target.file.budget, defaults))
    require_allowed(request, plan, target.space)
    return plan


def plan_command(
    request: TaskRequest, target: CommandTarget, name: str, budget: Budget, hashes: Mapping[str, str] | None = None
) -> Plan:
    """The runner plans again, with the hashes of its snapshot."""
    _require_a_plain_request(request, name)
    valid, estimated = target.space.count()
    owed = _owed(target)
    return Plan(
        target=name,
        file=str(target.path),
        kernel=shlex.join(target.file.command.run),
        objective="metric",
        metric=target.metric,
        evidence="measured",
        budget=budget,
        parameters=planned_parameters(target.space, target.bindings),
        configurations=target.space.size,
        valid=valid,
        valid_is_estimate=estimated,
        baseline=target.baseline,
        expected_evidence=owed,
        # One pass: a confirmation is 28 whole runs, which is too dear to pay several times.
        passes=schedule(request, budget, owed, valid, measured=False, controls=False),
        question=_question(request, target, name, budget, hashes or hashes_of(target)),
        warnings=tuple(_warnings(target)),
        notes=tuple(_notes(target)),
    )


def _require_a_plain_request(request: TaskRequest, name: str) -> None:
    if request.profile:
        fix = "profile the benchmark with ncu yourself, and read the report with `mctl profile --from REPORT`"
        raise InputError(f"{name} runs commands, and has no kernel to profile", fix)
    given = {
        "--objective": OBJECTIVES[request.objective].count,
        "--front": request.front,
        "--controls": request.controls,
        "--arch": request.arch,
        "--l2": request.l2 != "cold",
    }
    for option in (option for option, value in given.items() if value):
        raise InputError(f"{option} is for a kernel, and {name} tunes its own commands by their metric", "leave it out")


def _owed(target: CommandTarget) -> tuple[EvidenceItem, ...]:
    build = EvidenceItem(key="compile", level="L1", description="the build succeeds in a clean copy")
    effect = "each parameter of the build changes the files that it writes"
    timing = "your benchmark's metric, one run at a time, with builds paused"
    confirm = f"the finalist beats the baseline by over {BAND:.0%} in {BLOCKS} fresh pairs of runs"
    return (
        EvidenceItem(key="static", level="L0", description="restrictions hold"),
        build if target.file.command.build else build.replace(status="not_run", detail="the target has no build"),
        *([EvidenceItem(key="effect", level="L1", description=effect)] if target.varies_build else []),
        EvidenceItem(key="proof", level="L2", description="the check can fail"),
        EvidenceItem(key="check", level="L2", description=_check_text(target)),
        EvidenceItem(key="time", level="L3", description=timing),
        EvidenceItem(key="confirm", level="L3", description=confirm),
    )


def _check_text(target: CommandTarget) -> str:
    check = target.file.command.check
    parts = [f"the output matches `{check.pattern}`"] if check.pattern else []
    parts += [f"the output never matches `{check.failure}`"] if check.failure else []
    return " and ".join([*parts, *([f"`{shlex.join(check.command)}` succeeds"] if check.command else [])])


def _question(
    request: TaskRequest, target: CommandTarget, name: str, budget: Budget, hashes: Mapping[str, str]
) -> Question:
    table, folder = target.file.command, target.repository
    edits = ", ".join(
        f"{each} in {' and '.join(dict.fromkeys(os.path.relpath(site.path, folder.root) for site in sites))}"
        for each, sites in target.sites.items()
    )
    copy = f"a copy of {folder.root} ({len(folder.files):,} files, {math.ceil(folder.size_bytes / 2**10):,} KiB)"
    each = f"each of up to {budget.trials} trials"
    steps = (
        (table.build, "build each configuration", f"once for {each}, {budget.compile_seconds:g} s a build"),
        (
            table.run,
            f"read the metric `{table.metric}`",
            f"up to {SAMPLES + 1} times for {each}, {budget.launch_seconds:g} s a run",
        ),
        (table.check.command, "check the results", f"once for {each}, {budget.launch_seconds:g} s a check"),
    )
    actions = (
        Action(
            kind="execute",
            command=tuple(words),
            why=why
            + (f", with {edits} overridden in the copy" if edits and words is (table.build or table.run) else ""),
            risk=f"runs with your user's rights in {copy}; the copy is no sandbox",
            bound=f"{bound}, and for the check's proof and the confirmation; {budget.minutes:g} min in all",
        )
        for words, why, bound in steps
        if words
    )
    if request.compare is not None:
        changes = " ".join(map("=".join, request.compare.items()))
        space = f"the baseline ({describe(target.baseline)}), and the baseline with {changes or 'no change'}"
    else:
        space = "; ".join([*_values(target), f"the baseline is {describe(target.baseline)}"])
    rejects = f"; it must reject {describe(table.check.rejects)}" if table.check.rejects else ""
    return Question(
        title=f"{verb(request)} {name} (its own build and benchmark)",
        actions=tuple(actions),
        space=space,
        check=_check_text(target) + rejects,
        sources={f"{folder.root}/": digest_of(sorted(hashes.items()))},
    )


def _values(target: CommandTarget) -> Iterator[str]:
    for name, values in target.space.values.items():
        # Text lands in a command, so all of it is shown.
        has_text = any(isinstance(value, str) for value in values)
        yield f"{name} = {', '.join(shlex.quote(spell(v)) for v in values) if has_text else values_text(values)}"
    yield from (f"{name} = {expression.text}" for name, expression in target.file.derived.items())


def _notes(target: CommandTarget) -> Iterator[str]:
    folder = target.repository
    for params in target.also_shipped:
        yield f"your files hold {describe(params)}: that is measured too, and the faster is the baseline"
    if left_out := [*sorted(folder.environments), *folder.programs]:
        names = ", ".join(left_out[:5]) + (" and others" if len(left_out) > 5 else "")
        yield f"the copy lacks these environments and untracked programs, unless the build makes them: {names}"


def _warnings(target: CommandTarget) -> Iterator[str]:
    for name in target.unreached:
        yield f"`{name}` reaches nothing: no {{{name}}} in `build` or `run`, and no #define or constant of that name"
    if secrets := withheld_names():
        yield f"your commands run without these variables, which hold secrets: {', '.join(secrets)}"
