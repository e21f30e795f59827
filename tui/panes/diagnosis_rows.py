"""A diagnosis, a profile and constraints, as rows."""

from collections.abc import Sequence

from ...control.reports.diagnosis import figure_rows
from ...control.task.formatting import interval_text, score_text
from ...records.diagnosis import Diagnosis, Figures, Profile, Remembered, category_text
from ...records.plan import Plan
from ...records.trial import Interval
from ..widgets.rows import Row
from ..widgets.text import BAD, GOOD, MUTED, WARN, spoken

_FAILURES = ("correctness failure", "silent regression", "build failure")
_TYPE_STYLES = {"hard": BAD, "correctness": BAD, "positive": GOOD}
_CHAMPION = "champion_"


def _basis(diagnosis: Diagnosis, plan: Plan) -> Row:
    if plan.kind == "command":
        return Row("Based on", "your own benchmark and check alone", WARN)
    profile = diagnosis.leading_profile
    if profile and profile.basis == "counters":
        return Row("Based on", "Nsight Compute's counters")
    if diagnosis.failure:
        return Row("Based on", "the check, and what reruns of the kernel showed")
    without = {
        "measured": "timings and compiler figures alone",
        "replayed": "a recording's times alone",
        "compile_only": "compiler figures alone",
    }
    return Row("Based on", without[plan.evidence], WARN)


def _step(diagnosis: Diagnosis) -> Row:
    if diagnosis.freeze_recommendation:
        return Row("Search", f"freeze: {diagnosis.why}", f"bold {WARN}")
    if diagnosis.state_vector_advance:
        return Row("Search", f"advance to the next approach: {diagnosis.why}", f"bold {WARN}")
    return Row("Search", "no reason yet to stop or to change the approach", MUTED)


def finding_rows(diagnosis: Diagnosis, plan: Plan, searched: bool) -> list[Row]:
    category, profile = diagnosis.diagnosis, diagnosis.leading_profile
    style = BAD if category in _FAILURES else GOOD if category == "positive pattern" else WARN
    return [
        Row("Category", category_text(category), f"bold {style}"),
        Row("Cause", diagnosis.root_cause),
        Row("Advice", diagnosis.recommendation, "bold"),
        _basis(diagnosis, plan),
        *(Row("", note, MUTED) for note in (profile.notes if profile else ())),
        *([_step(diagnosis)] if searched else []),
        *(Row("Trend", f"{each.rule}: {each.why}") for each in diagnosis.trends if each.why != diagnosis.why),
        *(Row("Also", f"{x.bottleneck}: {x.root_cause} {x.advice}") for x in (profile.secondary if profile else ())),
    ]


def distance_rows(profile: Profile) -> list[Row]:
    """How much of each ceiling the kernel uses."""
    roofline, rows = profile.roofline, list[Row]()
    ceilings = roofline.ceilings
    if (percent := roofline.bandwidth_percent) is not None:
        limit = f"{ceilings.copy_gb_s:,.0f} GB/s, measured" if ceilings.copy_gb_s else "the card's peak"
        rows.append(Row("Memory", f"{percent:.0f}% of {limit}", share=percent / 100))
    if (percent := roofline.compute_percent) is not None:
        limit = f"{ceilings.fp32_gflop_s:,.0f} fp32 GFLOP/s"
        rows.append(Row("Compute", f"{percent:.0f}% of {limit}", share=percent / 100))
    if profile.time_ms is not None:
        rates = [(roofline.gb_s, "GB/s"), (roofline.gflop_s, "GFLOP/s")]
        figures = [score_text(profile.time_ms, "time"), *(f"{rate:,.0f} {unit}" for rate, unit in rates if rate)]
        rows.append(Row("Runs at", ", ".join(figures)))
    if profile.time_ms is not None and (roofline.gb_s is None or roofline.gflop_s is None):
        rows.append(Row("", "The roofline needs `flops` and `bytes` in the target file.", MUTED))
    return rows


def _figure(name: str, value: float) -> tuple[str, str]:
    return ("time", score_text(value, "time")) if name == "ms" else figure_rows({name: value})[0]


def evidence_rows(evidence: Figures) -> list[Row]:
    """The champion's figure stands beside the candidate's, and an interval beside its estimate."""
    own = {name.removeprefix("candidate_"): value for name, value in evidence.items()}
    rows = []
    for name, value in own.items():
        if name.startswith(_CHAMPION) and name.removeprefix(_CHAMPION) in own:
            continue
        if name.endswith(("_low", "_high")) and name.rpartition("_")[0] in own:
            continue
        if (low := own.get(f"{name}_low")) is not None and (high := own.get(f"{name}_high")) is not None:
            rows.append(Row(spoken(name), interval_text(Interval(estimate=value, low=low, high=high))))
            continue
        label, text = _figure(name, value)
        if (other := own.get(_CHAMPION + name)) is not None:
            text += f", against {_figure(name, other)[1]}"
        rows.append(Row(label, text))
    return rows


def constraint_rows(constraints: Sequence[Remembered], targets: bool = False) -> list[Row]:
    rows = []
    for each in constraints:
        seen = f"; shown by {each.strength} passes" if each.strength > 1 else ""
        origin = (f"{each.target}, " if targets else "") + f"task {each.task_id}, {each.evidence}{seen}"
        if each.retired:
            rows.append(Row(each.id, f"retired, {each.type}: {each.rule}", MUTED))
        else:
            rows.append(Row(each.id, f"{each.type}: {each.rule}", _TYPE_STYLES.get(each.type, "")))
        rows.append(Row("", origin, MUTED))
    return rows
