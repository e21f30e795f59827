"""A table by shape, in a handoff's headline and on its page."""

from collections.abc import Iterator

from ...records.base import describe
from ...records.table import Dispatch
from ..task import markdown as md
from ..task.formatting import score_text
from ..task.tables import gain_text, when_text


def table_headline(table: Dispatch, beats_a_champion: bool, slower_between: list[str]) -> Iterator[str]:
    """Sentences, which follow those about the champion."""
    gain = f"A table of {len(table.configurations)} configurations by shape is {gain_text(table, table.speedup)} faster"
    overall = f", and {gain_text(table, table.over_baseline)} faster than the baseline" if beats_a_champion else ""
    yield f"{gain} than that{overall}."
    for each in table.configurations:
        if each.condition:
            yield f"Its trial {each.trial} runs only where `{' and '.join(each.condition)}`."
    if any(each.lower_precision for each in table.configurations):
        yield "It has lower precision, by your consent."
    if slower_between:
        yield f"It is slower than the baseline on {' and on '.join(slower_between)}."


def table_markdown(table: Dispatch) -> str:
    def ms(time_ms: float) -> str:
        return score_text(time_ms, "time")

    entries = (
        (
            describe(each.shape),
            each.trial,
            ms(each.score),
            f"{each.speedup.estimate:.2f}x",
            f"{each.over_baseline.estimate:.2f}x",
        )
        for each in table.entries
    )
    rule = (
        (when_text(branch), each.trial, describe(each.params), " and ".join(each.condition) or "none")
        for branch in table.rule
        for each in [table.configuration(branch.trial)]
    )
    between = (
        (each.label, ms(each.baseline_ms), ms(each.finalist_ms), f"{each.baseline_ms / each.finalist_ms:.2f}x")
        for each in table.other_sizes
    )
    checks = (
        f"Trial {each.trial}: "
        + "; ".join(f"{item.key} {item.status.replace('_', ' ')} ({item.detail})" for item in each.evidence)
        for each in table.configurations
        if each.evidence
    )
    columns = ("Where", "Trial", "Parameters", "Condition")
    if not (has_conditions := any(table.configuration(branch.trial).condition for branch in table.rule)):
        columns = columns[:-1]
    return md.section(
        "Table by shape",
        md.table(("Shape", "Trial", "Time", "Against the champion", "Against the baseline"), entries),
        "Any other size gets what the nearest shape got."
        + (" Where a condition fails, the baseline runs." if has_conditions else ""),
        md.table(columns, (row[: len(columns)] for row in rule)),
        md.table(("Not tuned (a few samples each)", "Baseline", "Table", "Speed-up"), between),
        md.bullets(checks),
    )
