"""The target, how much of its budget is spent, and the evidence that is expected of it."""

from collections import Counter

from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.layout import Layout
from textual.layouts.grid import GridLayout

from ...agent.events import Usage
from ...control.task.formatting import SUBJECTS, counts_text, evidence_text, goal_text, interval_text, score_text
from ...records.base import changes, describe
from ...records.diagnosis import category_text
from ...records.plan import EvidenceItem, Plan
from ..state.view_models import TaskView
from ..widgets.rows import Row, RowList
from ..widgets.text import BAD, GOOD, KIND, MUTED, WARN, duration, evidence_label, state_style

_LISTED_PASSES = 4
_MARKS = {
    "pending": ("○ to check", WARN),
    "passed": ("✓ passed", GOOD),
    "failed": ("✗ failed", BAD),
    "not_run": ("- not run", MUTED),
}
_PLANNED = {**KIND, "measured": "to be measured"}


def _target(plan: Plan, profile: bool) -> list[Row]:
    valid = f"{'about ' if plan.valid_is_estimate else ''}{plan.valid:,} valid of {plan.configurations:,}"
    rows = [
        Row("Target", plan.target, "bold"),
        Row(SUBJECTS[plan.kind], plan.kernel),
        Row("Goal", f"{goal_text(plan.objective, plan.metric)}; {evidence_text(plan.evidence, plan.objective)}"),
        Row("Space", valid),
    ]
    return [*rows[:2], Row("Goal", "profile the baseline")] if profile else rows


def _meter(label: str, used: float, limit: float, text: str) -> Row:
    return Row(label, text, share=used / limit if limit else 0.0)


def _count(label: str, used: int, limit: int, unit: str = "") -> Row:
    return _meter(label, used, limit, f"{used:,} of {limit:,} {unit}".rstrip())


def _planned(plan: Plan) -> list[Row]:
    budget = plan.budget
    return [
        Row("State", "a plan: nothing has run. /tune starts it", WARN),
        _count("Trials", 0, budget.trials),
        _meter("Time", 0, budget.minutes, f"0:00 of {duration(budget.minutes * 60)}"),
    ]


def _progress(task: TaskView) -> list[Row]:
    status = task.status
    trials, seconds = status.budget.trials, status.budget.seconds
    doing = status.activity if status.live else f"{status.state}: {status.stop_reason}"
    time = f"{duration(seconds.used)} of {duration(seconds.limit)}"
    meters = [_count("Trials", trials.used, trials.limit), _meter("Time", seconds.used, seconds.limit, time)]
    return [
        Row("State", doing, state_style(status)),
        *(Row("Problem", each.problem, BAD) for each in status.obstacles if each.problem != status.stop_reason),
        *(meters if status.live else [Row("Spent", f"{trials.used:,} of {trials.limit:,} trials, {time}")]),
        *_passes(task),
        *_rewriter(task),
    ]


def _passes(task: TaskView) -> list[Row]:
    """A pass's interval is against the champion as that pass began."""
    begun, planned = task.passes, max(1, len(task.plan.passes))  # A plan from an older ledger lists none.
    planned = max([planned, *(each.pass_id for each in task.lineage)])
    rewrites = {each.pass_id: each for each in task.lineage}
    rows = [_meter("Passes", len(begun), planned, f"{len(begun)} of {planned}")] if task.status.live else []
    for each in begun[-_LISTED_PASSES:] if planned > 1 else ():
        gain = f", {each.speedup.estimate:.3f}x" if each.speedup else ""
        outcome = f"{each.verdict}{gain}" if each.verdict else "under way"
        name = each.approach
        if rewrite := rewrites.get(each.id):
            name, outcome = f"rewrite #{rewrite.id}, {rewrite.name}", rewrite.standing + gain
        rows.append(Row("" if rows else "Passes", f"{each.id} {name}: {outcome}", GOOD if each.promoted else MUTED))
    return rows


def _rewriter(task: TaskView) -> list[Row]:
    """The task's own model calls, which are not the chat's."""
    budget = task.status.budget
    meters = (
        ("Rewrites", budget.rewrites, ""),
        ("Rewriter", budget.model_calls, "calls"),
        ("", budget.tokens, "tokens"),
    )
    return [_count(label, meter.used, meter.limit, unit) for label, meter, unit in meters if meter]


def _results(task: TaskView) -> list[Row]:
    status, handoff = task.status, task.handoff
    baseline = handoff.baseline if handoff else status.baseline
    best = handoff.finalist if handoff else status.best
    baseline_text = score_text(baseline and baseline.score, status.objective, status.metric)
    rows = [
        Row("Results", counts_text(status.counts), "" if status.counts else MUTED),
        Row("Baseline", baseline_text, "" if baseline else MUTED),
    ]
    if best and best.trial != 1:
        score = f"{score_text(best.score, status.objective, status.metric)}, trial {best.trial}"
        if handoff and handoff.verdict == "improved":
            rows.append(Row("Champion", score + ("" if handoff.checked else ", unchecked"), f"bold {GOOD}"))
        elif handoff and handoff.confirmed:
            rows.append(Row("Finalist", score))
        else:
            rows.append(Row("Best seen", f"{score}, unconfirmed"))
        params = best.params if best.variant.rewrite else changes(best.params, task.plan.baseline)
        rows.append(Row("", describe(params), MUTED))
    if (found := task.diagnosis.first_look().diagnosis) != "no candidate yet" and task.plan.evidence == "measured":
        of = f", of pass {summary.pass_id}" if task.lineage and (summary := task.diagnosis.summary) else ""
        rows.append(Row("Diagnosis", f"{category_text(found)}{of} (F9)"))
    if handoff and not task.is_profile:
        speedup = f", {interval_text(handoff.speedup)}" if handoff.speedup else ""
        rows.append(Row("Verdict", handoff.verdict + speedup, "bold"))
    if not status.live:
        rows += _folded(status.expected_evidence)
    if task.is_applied:
        rows.append(Row("Patch", "applied to your files; /undo takes it back", GOOD))
    return rows


def _folded(items: tuple[EvidenceItem, ...]) -> list[Row]:
    """One line of counts. Only a check that failed keeps its own, and the verdict says if there was no gain."""
    items = tuple(item for item in items if (item.key, item.status) != ("confirm", "failed"))
    counts = Counter(item.status for item in items)
    words = {"passed": "passed", "failed": "failed", "not_run": "not run", "pending": "not reached"}
    line = ", ".join(f"{counts[status]} {word}" for status, word in words.items() if counts[status])
    mark, style = ("✗", BAD) if counts["failed"] else ("✓", GOOD) if counts["passed"] else ("-", MUTED)
    failed = (_row(item) for item in items if item.status == "failed")
    return [Row("Checks", f"{mark} {line} (/validation)", style), *failed]


def _model(usage: Usage) -> list[Row]:
    return [_count("Model", usage.calls, usage.call_limit, "calls"), _count("Tokens", usage.tokens, usage.token_limit)]


class BudgetPane(RowList):
    """This pane shows the target, the budget and the best result so far."""

    BORDER_TITLE = "Target and budget"

    def show(self, subject: TaskView | Plan | None, usage: Usage | None) -> None:
        spent = _model(usage) if usage else []
        if isinstance(subject, TaskView):
            self.draw([*_target(subject.plan, subject.is_profile), *_progress(subject), *spent, *_results(subject)])
        elif subject:
            self.draw([*_target(subject, subject.is_profile), *_planned(subject), *spent])
        else:
            self.draw([Row("Target", "none yet: ask for one, or see /examples", MUTED), *spent])


def _row(item: EvidenceItem) -> Row:
    mark, style = _MARKS[item.status]
    # How an item passed is in the handoff. Here it would push the other views off the screen.
    why = f" ({item.detail})" if item.detail and item.status != "passed" else ""
    text = f"{item.level} {item.description}{why}"
    return Row(mark, text, MUTED if item.status == "not_run" else "", style)


def has_ended(subject: TaskView | Plan | None) -> bool:
    return isinstance(subject, TaskView) and not subject.status.live


class EvidencePane(RowList):
    """This pane is the checklist of a task's evidence. It fills in as the task runs."""

    def show(self, subject: TaskView | Plan | None) -> None:
        source = subject.status if isinstance(subject, TaskView) else subject
        title = "Expected evidence"
        if source:
            title += f": {_PLANNED[source.evidence] if isinstance(source, Plan) else evidence_label(source)}"
        if isinstance(subject, TaskView) and (len(subject.plan.passes) > 1 or subject.lineage) and subject.passes:
            title += f", pass {subject.passes[-1].id}"
        if title != self.border_title:
            self.border_title = title
        nothing = Row(text="A task says what it will prove before it runs.", style=MUTED)
        self.draw([_row(item) for item in source.expected_evidence] if source else [nothing])


class TaskPane(VerticalScroll):
    """This pane holds the budget and the evidence: side by side where there is room, and then of one height.

    Once the task has ended, its evidence is one row of the budget's pane.
    """

    def compose(self) -> ComposeResult:
        yield BudgetPane()
        yield EvidencePane()

    def pre_layout(self, layout: Layout) -> None:
        if isinstance(layout, GridLayout):
            layout.stretch_height = True

    def show(self, subject: TaskView | Plan | None, usage: Usage | None) -> None:
        self.query_one(EvidencePane).display = not has_ended(subject)
        self.query_one(BudgetPane).show(subject, usage)
        self.query_one(EvidencePane).show(subject)
