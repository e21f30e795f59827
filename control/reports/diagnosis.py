"""Profiles, diagnoses and constraints, as Markdown."""

from collections.abc import Sequence

from ...records.diagnosis import (
    Ceilings,
    Constraint,
    Diagnosis,
    Figures,
    Finding,
    Profile,
    Remembered,
    Roofline,
    category_text,
)
from ...records.listing import LineProfile
from ..diagnosis.signals import figures
from ..task import markdown as md
from ..task.formatting import score_text

_UNITS = {"_percent": "%", "_gb_s": " GB/s", "_gflop_s": " GFLOP/s", "_ms": " ms", "_us": " us", "_bytes": " bytes"}


def figure_rows(evidence: Figures) -> list[tuple[str, str]]:
    """Each figure's name in words, and its value with its unit."""
    rows: list[tuple[str, str]] = []
    for name, value in evidence.items():
        suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
        number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        rows.append((name.removesuffix(suffix).replace("_", " "), number + _UNITS.get(suffix, "")))
    return rows


def _evidence(evidence: Figures) -> str:
    return md.table(("Evidence", "Value"), figure_rows(evidence))


def ceilings_table(found: Ceilings) -> str:
    rates = {"copy_gb_s": found.copy_gb_s, "fp32_gflop_s": found.fp32_gflop_s}
    rates[f"tensor cores by {found.tensor_instruction}_gflop_s"] = found.tensor_gflop_s
    return md.table(("Ceiling", "Measured"), figure_rows(figures(**rates)))


def distances(roofline: Roofline) -> list[str]:
    ceilings, lines = roofline.ceilings, list[str]()
    if roofline.gb_s is not None or roofline.bandwidth_percent is not None:
        rate = [] if roofline.gb_s is None else [f"{roofline.gb_s:,.0f} GB/s"]
        limit = f"the measured copy, {ceilings.copy_gb_s:,.0f} GB/s" if ceilings.copy_gb_s else "the card's peak"
        share = [] if roofline.bandwidth_percent is None else [f"{roofline.bandwidth_percent:.0f}% of {limit}"]
        lines.append(f"Memory: {', '.join(rate + share)}")
    if roofline.gflop_s is not None:
        line = f"Compute: {roofline.gflop_s:,.0f} GFLOP/s"
        if roofline.compute_percent is not None:
            line += f", {roofline.compute_percent:.0f}% of the measured fp32 rate, {ceilings.fp32_gflop_s:,.0f} GFLOP/s"
        if ceilings.tensor_gflop_s:
            line += f", and {roofline.gflop_s / ceilings.tensor_gflop_s:.0%} of the tensor cores' "
            line += f"{ceilings.tensor_gflop_s:,.0f} GFLOP/s with {ceilings.tensor_instruction}"
        lines.append(line)
    if roofline.flops_per_byte is not None:
        lines.append(f"Intensity: {roofline.flops_per_byte:.3g} FLOP a byte")
    if roofline.floor_ms is not None:
        floor = score_text(roofline.floor_ms, "time")
        uncounted = f"Moving its bytes takes {floor} at best. Its arithmetic may take longer: the target has no `flops`"
        lines.append(uncounted if roofline.gflop_s is None else f"The card's ceilings allow {floor} at best")
    return lines


def lines_markdown(lines: Sequence[LineProfile]) -> str:
    def waste(line: LineProfile) -> str:
        ratios = {"sectors": line.sector_ratio, "wavefronts": line.wavefront_ratio}
        return ", ".join(f"{ratio:.1f}x {what}" for what, ratio in ratios.items() if ratio and ratio >= 1.05)

    rows = (
        (
            each.place,
            f"{each.time_percent:.0f}%",
            each.waits_for,
            f"{each.instructions_percent:.0f}%",
            f"{each.threads_per_instruction:g}",
            ", ".join(each.arrays),
            waste(each),
        )
        for each in lines
    )
    return md.table(("Line", "Time", "Waits most for", "Instructions", "Threads", "Arrays", "Waste"), rows)


def _standing(profile: Profile) -> str:
    time = [] if profile.time_ms is None else [f"Time: {score_text(profile.time_ms, 'time')}"]
    return md.bullets([*time, *distances(profile.roofline), f"Rests on {profile.basis}", *profile.notes])


def _secondary(findings: Sequence[Finding]) -> str:
    return "\n".join(f"- **{each.bottleneck}**: {md.text(each.root_cause)} {md.text(each.advice)}" for each in findings)


def profile_markdown(profiles: Sequence[Profile]) -> str:
    return "\n".join(
        md.document(
            f"# {md.text(md.code(profile.kernel))}: {profile.bottleneck}",
            md.text(profile.root_cause),
            f"**Next:** {md.text(profile.advice)}",
            _evidence(profile.evidence),
            _standing(profile),
            md.section("Also found", _secondary(profile.secondary)),
            md.section("The lines that take the most time", lines_markdown(profile.lines)),
        )
        for profile in profiles
    )


def _constraints(constraints: Sequence[Constraint]) -> str:
    return "\n".join(
        f"- **{each.type}** {md.text(each.rule)}. Task {md.text(each.task_id)}, {md.text(each.evidence)} "
        f"({md.code(each.key)}{f', shown by {each.strength} passes' if each.strength > 1 else ''})"
        for each in constraints
    )


def constraints_markdown(constraints: Sequence[Remembered]) -> str:
    rows = []
    for each in constraints:
        kind = f"{each.type} (retired)" if each.retired else each.type
        rows.append((each.id, kind, each.target, each.rule, f"task {each.task_id}, {each.evidence}", each.strength))
    table = md.table(("ID", "Type", "Target", "Rule", "Evidence", "Seen"), rows)
    return md.document("# Constraints", table or "None. Each diagnosis adds what it learned.")


def diagnosis_markdown(diagnosis: Diagnosis) -> str:
    step = "Freeze" if diagnosis.freeze_recommendation else "Move to the next approach"
    is_champions = diagnosis.is_of_champion or diagnosis.diagnosis == "positive pattern"
    profile = diagnosis.leading_profile if is_champions else diagnosis.profile
    parts = (_standing(profile), _secondary(profile.secondary), lines_markdown(profile.lines)) if profile else ()
    return md.document(
        f"# Diagnosis: {category_text(diagnosis.diagnosis)}",
        md.text(diagnosis.root_cause),
        f"**Next:** {md.text(diagnosis.recommendation)}",
        diagnosis.why and f"**{step}:** {md.text(diagnosis.why)}.",
        _evidence(diagnosis.evidence),
        md.section(f"The {'champion' if is_champions else 'candidate'}'s profile", *parts),
        md.section("Trends", md.bullets(f"{trend.rule}: {trend.why}" for trend in diagnosis.trends)),
        md.section("New constraints", _constraints(diagnosis.new_constraints)),
    )
