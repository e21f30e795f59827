"""A trial as text: the columns of the table, how they sort, and all that the ledger holds about one trial."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import itemgetter

from ...control.task.formatting import evidence_text, score_text
from ...records.base import Value, describe, spell
from ...records.handoff import Descendant
from ...records.objectives import OBJECTIVES
from ...records.plan import CONTROLS, Plan, PlannedParameter
from ...records.rewrite import REWRITE_PARAMETER, without_mark
from ...records.trial import ACF_PARAMETER, Trial
from ..widgets.rows import Row
from ..widgets.text import BAD, GOOD, MUTED, clean, counted, score_title, spoken

_WIDEST_VALUE = 24
_ACF_WIDTH = 16


@dataclass
class Column:
    """A column says how one field of a trial is shown and sorted."""

    title: str
    width: int
    value: Callable[[Trial], Value | None]
    wording: Callable[[Trial], str] | None = None
    left: bool = False

    def __post_init__(self) -> None:
        self.width = max(self.width, len(self.title) + 1)  # One more, for the arrow of the sorted column.
        self.title = clean(self.title)

    def text(self, trial: Trial) -> str:
        if self.wording:
            return self.wording(trial)
        return "" if (found := self.value(trial)) is None else " ".join(clean(spell(found)).split())

    def pad(self, text: str) -> str:
        text = text if len(text) <= self.width else text[: self.width - 1] + "…"
        return text.ljust(self.width) if self.left else text.rjust(self.width)


def _parameter(name: str, values: Sequence[Value]) -> Column:
    width = min(_WIDEST_VALUE, max((len(spell(value)) for value in values), default=0))
    return Column(name, width, lambda trial: trial.params.get(name))


def _rewrite_number(trial: Trial) -> str:
    return f"#{number}" if (number := trial.variant.rewrite) else ""


def columns_for(
    plan: Plan, baseline: float | None, rewritten: Sequence[PlannedParameter] | None = None
) -> list[Column]:
    """`rewritten` holds the parameters of the task's rewrites, if it has any. A name that they share has one column."""

    def score(trial: Trial) -> str:
        if trial.score is None:
            return "" if trial.status == "running" else "not run"
        return OBJECTIVES[plan.objective].text(trial.score)

    def change(trial: Trial) -> str:
        if trial.id == 1:
            return "baseline"
        return f"{trial.score / baseline - 1:+.1%}" if baseline and trial.score is not None else ""

    resources = {
        "registers": Column("regs", 3, lambda trial: trial.resources and trial.resources.registers),
        "spill_bytes": Column("spills", 5, lambda trial: trial.resources and trial.resources.spill_bytes),
    }
    acf = Column(ACF_PARAMETER, _ACF_WIDTH, lambda trial: trial.variant.acf, left=True)
    rewrite = Column(REWRITE_PARAMETER, 1, lambda trial: trial.variant.rewrite or 0, _rewrite_number, left=True)
    parameters: dict[str, list[Value]] = {}
    for parameter in (*(rewritten or ()), *plan.parameters):
        parameters.setdefault(parameter.name, []).extend(parameter.values)
    return [
        Column("#", max(3, len(str(plan.budget.trials))), lambda trial: trial.id),
        *([Column("pass", 1, lambda trial: trial.pass_id, left=True)] if len(plan.passes) > 1 else []),
        *([] if rewritten is None else [rewrite]),
        Column("status", 14, lambda trial: trial.status, lambda trial: spoken(trial.status), left=True),
        Column(score_title(plan), 9, lambda trial: trial.score, score),
        Column("change", 8, lambda trial: trial.score, change),
        *(each for name, each in resources.items() if name != plan.objective and plan.has_kernel),
        # Before the parameters, because in its pass it is all that differs.
        *([acf] if any(each.approach == CONTROLS for each in plan.passes) else []),
        *(_parameter(name, values) for name, values in parameters.items()),
    ]


def ordered(trials: Sequence[Trial], column: Column, descending: bool) -> list[Trial]:
    """Numbers, then words, then the trials that have no value, whichever way it sorts."""
    valued = [(value, trial) for trial in trials if (value := column.value(trial)) is not None]
    numbers = [pair for pair in valued if not isinstance(pair[0], str)]
    words = [pair for pair in valued if isinstance(pair[0], str)]
    groups = (sorted(group, key=itemgetter(0), reverse=descending) for group in (numbers, words))
    return [trial for group in groups for _, trial in group] + [each for each in trials if column.value(each) is None]


def trial_rows(trial: Trial, plan: Plan, lineage: Sequence[Descendant] = ()) -> list[Row]:
    own = [each for each in lineage if each.id == trial.variant.rewrite]
    score = score_text(trial.score, plan.objective, plan.metric)
    rows = [
        Row("Status", spoken(trial.status), GOOD if trial.status == "ok" else BAD),
        *([Row("Mismatch" if trial.status == "wrong" else "Detail", trial.detail)] if trial.detail else []),
        Row("Score", score if trial.score is None else f"{score}; {evidence_text(plan.evidence, plan.objective)}"),
        *(Row("Rewrite", f"#{each.id} {each.name}: {each.standing} (F10)") for each in own),
        Row("Parameters", describe(without_mark(trial.params)) or "none"),
        *([Row("Pass", str(trial.pass_id))] if len(plan.passes) > 1 or lineage else []),
    ]
    if used := trial.resources:
        memory = f"{used.spill_bytes} B spilled, {used.stack_bytes} B stack, {used.shared_bytes} B shared"
        rows.append(Row("Resources", f"{used.registers} registers, {memory}"))
    if trial.compile_seconds is not None:
        rows.append(Row("Compile", f"{trial.compile_seconds:.2f} s"))
    for shape, samples in trial.samples_ms.items():
        if samples:
            low, middle, high = (score_text(pick(samples), "time") for pick in (min, statistics.median, max))
            rows.append(Row("Samples", f"{shape}: median {middle}, {low} to {high}, {counted(len(samples), 'sample')}"))
    if trial.card:
        own_baseline = score_text(trial.card_baseline_ms, "time")
        scaled = f"; the score is scaled by its own baseline, {own_baseline}"
        rows.append(Row("Card", trial.card if trial.card_baseline_ms is None else trial.card + scaled))
    if (card := trial.conditions) and card.sm_clock_mhz:
        heat = "" if card.temperature_c is None else f", {card.temperature_c} °C"
        rows.append(Row("GPU", f"{card.sm_clock_mhz} MHz{heat}" + "".join(f", {each}" for each in card.throttling)))
    log = trial.log.strip()
    heading = "Output" if plan.kind == "command" else "Compiler log"
    return [*rows, Row(), Row(heading, log or "none", "" if log else MUTED)]
