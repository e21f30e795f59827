"""From a subject and its history to guidance: the evidence, the suggestions and the passes, within one budget."""

import math
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...kernels.cpp.names import kernel_parts
from ...kernels.draft import document
from ...kernels.examples import is_bundled
from ...kernels.target.schema import BudgetTable
from ...records.base import describe
from ...records.guidance import Guidance, GuidedPass, Omission, Suggestion
from ...records.plan import TaskRequest
from ..diagnosis.trends import SMALL_GAIN_PERCENT
from ..planning.passes import measured_evidence
from ..project.profiler_reports import read_profiles
from ..project.project import Project
from ..task.budget import budget_for
from ..task.verdict import BAND
from .flags import beyond_the_compiler, suggest_flags
from .history import History, read_history
from .parameters import hint_binding, suggest_parameters
from .subject import Subject, find_subject

_PROFILE_MINUTES = 1.0
_LEAST_MINUTES = 0.5  # A search also starts its workers, and confirms its finalist.
_SLACK = 2.0  # Over the time that earlier trials took: the new ones are not in the cache.
_CONTROLS_TRIALS = 30  # Five pools of the least size.
_LISTED = 6


def guide(
    project: Project,
    path: str | None = None,
    kernel: str | None = None,
    report: Path | None = None,
    trials: int | None = None,
    minutes: float | None = None,
) -> Guidance:
    """Runs nothing and writes nothing. `trials` and `minutes` bound all the passes together. Raises InputError."""
    subject = find_subject(project, path, kernel)
    history = read_history(project, subject)
    if report:
        history.profile = read_profiles(report, kernel_parts(subject.plan.kernel)[1])[0]
    parameters, unfruitful = suggest_parameters(subject, history)
    flags, needless = suggest_flags(subject, history)
    if why := beyond_the_compiler(history):
        unfruitful += (Omission(name=each.name, why=why) for each in parameters if hint_binding(subject, each.name))
        parameters = [each for each in parameters if not hint_binding(subject, each.name)]
    added = [each for each in (*parameters, *flags) if each.is_new and not each.caution]
    request = TaskRequest(target=subject.plan.target, trials=trials, minutes=minutes)
    passes = _passes(subject, history, added, request)
    return Guidance(
        path=subject.source or subject.plan.target,
        kernel=subject.plan.kernel,
        summary=_summary(subject, history, passes),
        evidence=tuple(_evidence(subject, history, report)),
        missing=tuple(_missing(subject, history)),
        parameters=tuple(parameters),
        flags=tuple(flags),
        left_out=(*unfruitful, *needless),
        additions=_additions(subject, [each for each in added if each in parameters], [e for e in added if e in flags]),
        passes=passes,
        trials=sum(each.trials for each in passes),
        minutes=round(sum(each.minutes for each in passes), 2),
        other_kernels=subject.others[:_LISTED],
    )


def _summary(subject: Subject, history: History, passes: Sequence[GuidedPass]) -> str:
    if (profile := history.profile) and profile.bottleneck != "undetermined":
        known = f"Its limit is {profile.bottleneck}."
    elif history.is_timed:
        known = "It has been timed, and nothing shows yet what limits it."
    elif subject.plan.kind == "recording":
        known = "Its times were recorded earlier."
    else:
        known = "There is no benchmark or profile of it yet, so the values below come from reading alone."
    return f"Nothing was run. {known} First: {passes[0].what[0].lower()}{passes[0].what[1:]}"


def _evidence(subject: Subject, history: History, report: Path | None) -> Iterator[str]:
    plan, target = subject.plan, subject.target
    if target:
        flags = shlex.join(target.flags) or "no flags"
        yield f"The source is {target.tree.main.name}, which {plan.compiler} builds with {flags}."
    if not subject.source:
        timed = plan.timed_shapes
        shapes = f"{len(timed)} shapes" if len(timed) > 3 else "; ".join(each.label for each in timed)
        yield f"{plan.target} has {plan.valid} valid configurations" + (f", timed on {shapes}." if shapes else ".")
    if plan.baseline and not any(each.startswith("baseline") for each in subject.blanks):
        yield f"The baseline is {describe(plan.baseline)}."
    if subject.traits and (literal := subject.traits.double_literal):
        yield f"The literal {literal} is a double, so its arithmetic is too. If that is not meant, end it in `f`."
    yield from history.lines[:_LISTED]
    if used := history.champion and history.champion.resources:
        yield (
            f"On {history.arch} it takes {used.registers} registers and {used.shared_bytes} bytes of static shared "
            f"memory, and spills {used.spill_bytes} bytes."
        )
    if profile := history.profile:
        yield f"By {report.name if report else profile.basis}: {profile.root_cause} {profile.advice}"
    lasting = (each for each in history.constraints if each.type in ("hard", "correctness", "architectural"))
    yield from (f"Constraint ({each.type}): {each.rule}." for _, each in zip(range(_LISTED), lasting, strict=False))


def _missing(subject: Subject, history: History) -> Iterator[str]:
    if subject.source:
        left = f" The source does not give {', '.join(subject.blanks[:_LISTED])}." if subject.blanks else ""
        yield f"A target file, which says how the kernel is launched and checked.{left}"
    elif subject.plan.evidence == "compile_only":
        yield "`args` and `[launch]` in the target file, without which nothing can be timed."
    if not history.is_timed and subject.plan.kind != "recording":
        yield "A benchmark: the baseline's time on your GPU, and the noise in it."
    if subject.plan.has_kernel and not history.has_counters:
        yield "A profile: the hardware counters that say what limits the kernel."


def _additions(subject: Subject, parameters: Sequence[Suggestion], flags: Sequence[Suggestion]) -> str:
    bound = (document.Line(each.name, how) for each in parameters if (how := hint_binding(subject, each.name)))
    tables = {
        "params": [document.Line(each.name, each.values) for each in parameters],
        "bind": list(bound),
        "options": [document.Line(each.name, each.values) for each in flags],
    }
    return "\n".join(document.table(name, rows) for name, rows in tables.items() if rows)


def _passes(
    subject: Subject, history: History, added: Sequence[Suggestion], request: TaskRequest
) -> tuple[GuidedPass, ...]:
    plan = subject.plan
    budget = budget_for(request, subject.target.file.budget if subject.target else BudgetTable(), plan.budget)
    trials, minutes = budget.trials, budget.minutes
    passes = list(_first_look(subject, history, minutes if len(plan.modes) > 1 else min(_PROFILE_MINUTES, minutes / 4)))
    trials, minutes = trials - sum(each.trials for each in passes), minutes - sum(each.minutes for each in passes)
    wanted = _search_trials(subject, history, added)
    with_controls = subject.traits is not None and not beyond_the_compiler(history) and trials >= 3 * _CONTROLS_TRIALS
    reserved = _CONTROLS_TRIALS if with_controls else 0
    if (searched := min(wanted, trials - reserved)) > 1:
        share = minutes * searched / (searched + reserved)
        if history.seconds_a_trial:
            share = min(share, max(_LEAST_MINUTES, _SLACK * searched * history.seconds_a_trial / 60))
        passes.append(_search(subject, searched, _tenths(share), wanted, bool(added)))
    if with_controls:
        passes.append(_controls(subject, _tenths(minutes * reserved / max(searched + reserved, reserved))))
    return (*passes, *_rewrite(subject, history, is_only=not passes))


def _tenths(minutes: float) -> float:
    return math.floor(minutes * 10) / 10 or minutes


def _search_trials(subject: Subject, history: History, added: Sequence[Suggestion]) -> int:
    """How many configurations there are, or none where all of them have been timed."""
    plan = subject.plan
    listed = {each.name: len(each.values) for each in plan.parameters}
    whole = math.ceil(plan.valid * math.prod(len(each.values) / listed.get(each.name, 1) for each in added))
    tried = {describe(each.params) for each in history.trials if each.status not in ("interrupted", "pruned")}
    return 0 if not added and len(tried) >= plan.valid else whole


def _first_look(subject: Subject, history: History, minutes: float) -> Iterator[GuidedPass]:
    plan, name = subject.plan, shlex.quote(subject.plan.target)
    if subject.source:
        then = "Fill in each `?` with what your program runs. " if subject.blanks else ""
        yield GuidedPass(
            what="Draft its target file.",
            command=shlex.join(["mctl", "init", subject.source, "--kernel", plan.kernel.partition("<")[0]]),
            trials=0,
            minutes=0,
            expected_evidence=("L1: the baseline compiles, and the arguments agree with its cubin",),
            then=f"{then}If a program launches the kernel, `mctl init -- COMMAND` takes the real sizes and data.",
        )
    if plan.has_kernel and not (history.has_counters and history.is_timed):
        owed = (each for each in _owed(subject) if each[0] in ("compile", "proof", "check"))
        yield GuidedPass(
            what="Benchmark and profile the baseline.",
            command=f"mctl profile {name} --minutes {minutes:g}",
            trials=1,
            minutes=minutes,
            expected_evidence=(
                *(line for _, line in owed),
                "L3: its time, what limits it, and the lines that cost most",
            ),
            then="Ask for guidance again. On a memory plateau or under launch overhead, no compiler flag can gain.",
        )
    elif plan.kind == "pytorch" and not history.is_timed:
        yield GuidedPass(
            what="Time your code under PyTorch, and list its kernels.",
            command=f"mctl profile {name} --minutes {minutes:g}",
            trials=1,
            minutes=minutes,
            expected_evidence=("L3: its time, the kernels that it goes to, and the distance to the card's ceiling",),
            then="Near the ceiling, only algebra can gain.",
        )
    elif plan.kind == "command" and not history.is_timed:
        yield GuidedPass(
            what="Benchmark the baseline against itself.",
            command=f"mctl compare {name} --minutes {minutes:g}",
            trials=2,
            minutes=minutes,
            expected_evidence=("L4: your benchmark's metric, and the noise in it",),
            then="A gain smaller than that noise cannot be confirmed.",
        )


def _owed(subject: Subject) -> list[tuple[str, str]]:
    items = subject.plan.expected_evidence
    if subject.plan.evidence == "compile_only":  # Once the target is complete.
        items = measured_evidence("the reference", len(subject.plan.shapes), "cold", end_to_end=False)
    return [(each.key, f"{each.level}: {each.description}") for each in items if each.status == "pending"]


def _search(subject: Subject, trials: int, minutes: float, whole: int, has_additions: bool) -> GuidedPass:
    how = f"all {whole} configurations" if trials >= whole else f"{trials} of about {whole} configurations"
    file = "a copy from `mctl examples --copy`" if is_bundled(Path(subject.plan.file)) else "the target file"
    return GuidedPass(
        what=f"Merge the additions into {file}, and search {how}." if has_additions else f"Search {how}.",
        command=f"mctl tune {shlex.quote(subject.plan.target)} --trials {trials} --minutes {minutes:g}",
        trials=trials,
        minutes=minutes,
        expected_evidence=tuple(line for _, line in _owed(subject)),
        then=f"Keep a finalist only if it is `improved`. Under a gain of {SMALL_GAIN_PERCENT:g}%, stop searching.",
    )


def _controls(subject: Subject, minutes: float) -> GuidedPass:
    name = shlex.quote(subject.plan.target)
    return GuidedPass(
        what="Optionally, search NVIDIA's compiler controls on the champion. This needs the `controls` extra.",
        command=f"mctl tune {name} --controls --trials {_CONTROLS_TRIALS} --minutes {minutes:g}",
        trials=_CONTROLS_TRIALS,
        minutes=minutes,
        expected_evidence=(
            "L1: the controls took effect, so that the cubin's code changed",
            f"L2 and L3: as for the search, with a gain of over {BAND:.0%} in paired blocks",
        ),
        then="Expect a few percent at most. Without a gain, the compiler has no more to give.",
    )


def _rewrite(subject: Subject, history: History, is_only: bool) -> Iterator[GuidedPass]:
    """It has a budget of its own, which the user gives when they submit."""
    if not (history.task_id and subject.plan.can_be_rewritten):
        if is_only:
            command, then = "mctl handoff", "List further values in the target to search again."
            yield GuidedPass(what="Stop.", command=command, trials=0, minutes=0, expected_evidence=(), then=then)
        return
    advice = history.profile.advice if history.has_counters and history.profile else "The profile says how."
    yield GuidedPass(
        what=f"What remains needs a change to the code. {advice}",
        command=f"mctl brief {history.task_id}",
        trials=0,
        minutes=0,
        expected_evidence=("A rewrite is checked and timed like any candidate, under a budget of its own",),
        then="Submit it with `mctl submit`.",
    )
