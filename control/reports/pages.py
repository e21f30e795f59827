"""Plans, statuses, handoffs, the validation summary and the decision ledger, as Markdown."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from ...records.approval import Question
from ...records.base import describe
from ...records.diagnosis import category_text
from ...records.handoff import Descendant, Handoff, ShapeResult, Validation
from ...records.plan import EvidenceItem, Plan
from ...records.task import Decision, Environment, Status
from ...records.trial import Pass, Scored, SizeTiming
from ..task import markdown as md
from ..task.formatting import (
    BOUND,
    SUBJECTS,
    brief_score,
    counts_text,
    evidence_text,
    goal_text,
    interval_text,
    score_text,
    values_text,
    with_fix,
)
from .pytorch import pytorch_markdown
from .table import table_markdown

_MARKS = {"pending": "to check", "passed": "passed", "failed": "failed", "not_run": "not run"}


def _evidence(items: Iterable[EvidenceItem]) -> str:
    return "\n".join(
        f"- **{_MARKS[item.status]}** {item.level}: {md.text(item.description)}"
        + (item.detail and f" ({md.text(item.detail)})")
        for item in items
    )


def question_markdown(question: Question) -> str:
    actions = (
        md.document(
            f"**{action.kind}**: {md.text(action.why)}; {md.text(action.bound)}.",
            md.fenced([shlex.join(action.command)]),
        ).rstrip()
        for action in question.actions
    )
    return md.document(*actions, question.check and f"Check: {md.text(question.check)}.").rstrip()


def terms(plan: Plan) -> str:
    """What a task is for, and its bounds."""
    budget, replayed = plan.budget, plan.evidence == "replayed"
    goal = goal_text(plan.objective, plan.metric) if plan.metric else plan.objective.replace("_", " ")
    building, running = {"command": ("build", "run"), "pytorch": ("load", "call")}.get(plan.kind, ("compile", "launch"))
    valid = f"{'about ' if plan.valid_is_estimate else ''}{plan.valid:,} valid of {plan.configurations:,}"
    facts = [
        f"{SUBJECTS[plan.kind]}: {plan.kernel if replayed else md.code(plan.kernel)}",
        *([f"Compiler: {plan.compiler}"] if plan.compiler else []),
        f"Objective: {goal}, {evidence_text(plan.evidence, plan.objective)}",
        f"Budget: {budget.trials} trials and {budget.minutes:g} minutes; "
        f"{budget.compile_seconds:g} s a {building}, {budget.launch_seconds:g} s a {running}",
        f"Configurations: {valid}",
        f"Passes: {'; '.join(f'{each.approach} up to trial {each.trials}' for each in plan.passes)}",
    ]
    return md.document(md.bullets(facts), md.section("Warnings", md.bullets(plan.warnings))).rstrip()


def plan_markdown(plan: Plan) -> str:
    unbound = "recorded" if plan.evidence == "replayed" else "none of its own"
    parameters = (
        (each.name, values_text(each.values), values_text([plan.baseline[each.name]]), each.binding or unbound)
        for each in plan.parameters
    )
    launched = plan.shapes if plan.evidence == "measured" else ()
    shapes = ((shape.label, "checked and timed" if shape.timed else "checked", shape.launch) for shape in launched)
    asked = question_markdown(plan.question) if plan.question else "Nothing: no command runs."
    return md.document(
        f"# Plan: {md.text(plan.target)}",
        terms(plan),
        md.section("Notes", md.bullets(plan.notes)),
        md.section("Parameters", md.table(("Name", "Values", "Baseline", "Binding"), parameters)),
        md.section("Shapes", md.table(("Shape", "Use", "The baseline's launch"), shapes)),
        md.section("Expected evidence", _evidence(plan.expected_evidence)),
        md.section("What needs approval", asked),
    )


def status_rows(now: Status) -> list[tuple[str, str]]:
    trials, seconds = now.budget.trials, now.budget.seconds
    return [
        ("Task", f"{now.task_id}, {now.target} (project {now.project_id})"),
        ("State", f"{now.state.replace('_', ' ')}: {now.stop_reason or now.activity}"),
        ("Bound", BOUND[now.bound]),
        *(("In the way", with_fix(each)) for each in now.obstacles),
        ("Evidence", evidence_text(now.evidence, now.objective) if now.baseline else "none yet"),
        ("Trials", f"{trials.used} of {trials.limit} ({counts_text(now.counts)})"),
        ("Time", f"{seconds.used:.1f} of {seconds.limit:g} s"),
        *(
            (name, f"{score_text(each.score, now.objective, now.metric)}  {describe(each.params)}")
            for name, each in (("Baseline", now.baseline), ("Best seen", now.best))
            if each
        ),
        ("Verdict", now.verdict or "none yet"),
    ]


def lineage_table(rewrites: Iterable[Descendant]) -> str:
    def parent(rewrite: Descendant) -> str:
        text = rewrite.parent_name
        return f"{text}, repairing #{rewrite.repairs}" if rewrite.repairs else text

    rows = ((f"#{each.id}", each.name, parent(each), each.pass_id, each.standing, each.reason) for each in rewrites)
    return md.table(("", "Approach", "Parent", "Pass", "Result", "Why"), rows)


def _facts(handoff: Handoff) -> Iterator[str]:
    budget = handoff.budget
    yield f"Verdict: {handoff.verdict}; {BOUND[handoff.bound]}"
    scoring = handoff.baseline is not None or handoff.evidence != "measured"
    evidence = evidence_text(handoff.evidence, handoff.objective) if scoring else "nothing was measured"
    yield f"Evidence: {evidence}, {handoff.l2} L2" if handoff.l2 else f"Evidence: {evidence}"
    trials = f"{budget.trials.used} of {budget.trials.limit} trials ({counts_text(handoff.counts)})"
    yield f"Spent: {trials}, {budget.seconds.used:.1f} of {budget.seconds.limit:g} s"
    if rewrites := budget.rewrites:
        yield f"Rewrites: {rewrites.used} of {rewrites.limit}"
    if (calls := budget.model_calls) and (tokens := budget.tokens):
        yield f"Model: {calls.used} of {calls.limit} calls, {tokens.used:,} of {tokens.limit:,} tokens"
    yield f"Ended: {handoff.stop_reason}"
    rates = [(handoff.gflops, "GFLOP/s"), (handoff.gigabytes_per_second, "GB/s")]
    if rate := ", ".join(f"{value:,.0f} {unit}" for value, unit in rates if value):
        yield f"Champion's rate: {rate}"


def handoff_markdown(handoff: Handoff) -> str:
    objective = handoff.objective

    def row(role: str, each: Scored) -> tuple[object, ...]:
        usage = each.resources and f"{each.resources.registers} / {each.resources.spill_bytes} B"
        score = brief_score(each.score, objective, handoff.metric)
        return (
            role,
            each.trial,
            score,
            *([] if handoff.metric or handoff.pytorch else [usage or "not run"]),
            describe(each.params),
        )

    role = "champion" if handoff.verdict == "improved" else "finalist" if handoff.confirmed else "best seen"
    contenders = [row(name, each) for name, each in (("baseline", handoff.baseline), (role, handoff.finalist)) if each]
    columns = ("Trial", objective.replace("_", " ").capitalize(), "Registers / spills", "Parameters")
    if metric := handoff.metric:
        columns = ("Trial", f"Metric ({'lower' if metric.goal == 'min' else 'higher'} is better)", "Parameters")
    elif handoff.pytorch:
        columns = ("Trial", "Time", "Parameters")
    several = handoff.shapes if len(handoff.shapes) > 1 else ()
    shapes = ((*_times(shape), interval_text(shape.speedup), shape.verdict) for shape in several)
    other_sizes = ((*_times(size), f"{size.baseline_ms / size.finalist_ms:.2f}x") for size in handoff.other_sizes)
    failures = (
        f"{each.count} {each.status.replace('_', ' ')}, first trial {each.trial}: {each.detail}. "
        f"Reproduce: {md.code(each.reproduce)}"
        for each in handoff.failures
    )
    checked = f"Shapes checked: {md.text('; '.join(handoff.shapes_checked))}." if handoff.shapes_checked else ""
    return md.document(
        f"# Handoff: {md.text(handoff.target)}",
        f"**{md.text(handoff.headline)}**",
        md.bullets(_facts(handoff)),
        md.table(("", *columns), contenders),
        pytorch_markdown(handoff.pytorch, handoff.champion and handoff.champion.score) if handoff.pytorch else "",
        md.section("By shape", md.table(("Shape", "Baseline", "Finalist", "Speed-up", "Verdict"), shapes)),
        md.section(
            "At other sizes (a few samples each)", md.table(("Shape", "Baseline", "Champion", "Speed-up"), other_sizes)
        ),
        table_markdown(handoff.dispatch) if handoff.dispatch else "",
        md.section(
            f"The front against {str(handoff.front_objective).replace('_', ' ')} (search samples, unconfirmed)",
            md.table(columns, (row("", each)[1:] for each in handoff.front)),
        ),
        md.section("Rewrites", lineage_table(handoff.rewrites)),
        md.section("In the way", md.bullets(each.problem for each in handoff.obstacles)),
        md.section("Evidence", *_evidence_by_pass(handoff.passes), checked),
        md.section("Diagnosis", _diagnosis(handoff)),
        md.section("Not run", md.bullets(handoff.not_run)),
        md.section("Failures", md.bullets(failures)),
        md.section("Notes", md.bullets(handoff.notes)),
        md.section("Reproduce", md.fenced(handoff.reproduce), md.text(_environment(handoff.environment))),
        md.section("Next", md.bullets(handoff.next_steps)),
        f"Task {md.text(handoff.task_id)}, project {md.text(handoff.project_id)}.",
    )


def _times(shape: ShapeResult | SizeTiming) -> tuple[str, str, str]:
    return shape.label, score_text(shape.baseline_ms, "time"), score_text(shape.finalist_ms, "time")


def _evidence_by_pass(passes: Sequence[Pass]) -> Iterator[str]:
    for done in passes:
        if len(passes) > 1:
            against = f" against trial {done.baseline.trial}" if done.baseline else ""
            speedup = f", {interval_text(done.speedup)}" if done.speedup else ""
            yield f"### Pass {done.id}: {md.text(f'{done.approach}, {done.verdict}{against}{speedup}')}"
        yield _evidence(item for item in done.expected_evidence if item.status != "not_run")


def _diagnosis(handoff: Handoff) -> str:
    """A build failure is told once, among the failures."""
    if handoff.evidence != "measured" or not (found := handoff.diagnosis) or found.diagnosis == "build failure":
        return ""
    category = category_text(found.diagnosis)
    return f"**{category}**: {md.text(found.root_cause)}" if found.summary and found.summary.trial else ""


def _environment(environment: Environment | None) -> str:
    if environment is None:
        return ""
    device = environment.device
    cards = ", ".join(f"{name} ({card.name})" for name, card in environment.cards.items())
    nodes = ", ".join(f"{name} ({_cores(cores)})" for name, cores in environment.nodes.items())
    parts = [device and f"{device.name}, driver {device.driver}", environment.compiler, environment.arch]
    parts += [cards and f"cards {cards}", nodes and f"nodes {nodes}", environment.origin]
    parts += ["" if nodes else _cores(environment.cores), f"mctl {environment.mctl}"]
    return "; ".join(str(part) for part in parts if part) + "."


def _cores(count: int) -> str:
    return "1 core" if count == 1 else f"{count} cores"


def validation_markdown(summary: Sequence[Validation]) -> str:
    tasks = (
        md.section(
            md.text(f"{each.target} (task {each.task_id})"),
            f"{each.state.replace('_', ' ').capitalize()}; verdict: {each.verdict or 'none yet'}; "
            f"{BOUND[each.bound]}; kind of evidence: {each.evidence.replace('_', '-')}.",
            _evidence(each.items),
        )
        for each in summary
    )
    return md.document("# Validation summary", *tasks, "" if summary else "No task has run yet.")


def decisions_markdown(decisions: Sequence[Decision]) -> str:
    rows = ((f"{each.at:%Y-%m-%d %H:%M:%S}", each.task_id or "", each.what, each.why, each.by) for each in decisions)
    return md.document("# Decision ledger", md.table(("When (UTC)", "Task", "What", "Why", "By"), rows) or "None yet.")
