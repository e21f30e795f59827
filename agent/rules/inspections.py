"""The actions that look closely at a task's champion: which tool each is, and the words for its result."""

from typing import Any

from ...control.reports.diagnosis import figure_rows
from ...control.task import markdown as md
from ..tools.base import Result
from ..tools.inspection import Awaiting

INSPECTIONS = {
    "compile": "compile_candidate",
    "code": "get_machine_code",
    "lines": "profile_candidate",
    "counters": "profile_candidate",
    "ceilings": "get_ceilings",
}


def inspection_text(tool: str, result: Result) -> str:
    if isinstance(result, Awaiting):
        classes = ",".join(result.approval.classes)
        return f"That needs your approval: {md.text(result.approval.title)}. Ask again with `--approve {classes}`."
    found: Any = result  # Each tool has its own kind.
    if tool == "get_ceilings":
        rates = {name: value for name, value in dict(found.ceilings).items() if isinstance(value, float)}
        return md.document(f"The ceilings of {md.text(found.card)}:", md.table(("Rate", "Value"), figure_rows(rates)))
    title = md.text(f"Task `{found.task_id}`, {found.candidate}:")
    if tool == "compile_candidate":
        used = ", ".join(f"{name} {value}" for name, value in figure_rows(dict(found.resources or {})))
        outcome = md.text(f"it compiles, with {used}." if used else found.detail)
        return md.document(f"{title} {outcome}", md.fenced([found.log]) if found.log.strip() else "")
    if tool == "get_machine_code":
        rest = (
            "The listing goes on. Ask for some lines of the source, as in `SASS of lines 12-30`."
            if found.next_line
            else ""
        )
        return md.document(f"{title} {found.instructions} instructions.", md.fenced([found.listing]), rest)
    lines = ((each.place, f"{each.time_percent:.0f}%", each.waits_for, each.source) for each in found.lines)
    return md.document(
        f"{title} **{found.profile.bottleneck}**. {md.text(found.profile.root_cause)}",
        md.table(("Counter", "Value"), figure_rows(found.counters))
        if found.counters
        else md.table(("Line", "Time", "Waits for", "Source"), lines),
    )
