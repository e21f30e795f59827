"""The diagnosis of a PyTorch pass: which kernels the time goes to, and how far that is from the card's ceiling."""

from collections.abc import Sequence

from ...records.diagnosis import Attempt, Category, Diagnosis
from ...records.pytorch import Floor, KernelShare, PyTorchReport
from ..task.formatting import interval_text, score_text

AT_THE_FLOOR = 0.9
NOTABLE_SHARE = 0.1
HOST_BOUND = 0.5  # With its kernels under this part of a call's time, the rest is launches and Python.
_FAILED = {
    "wrong": "Do what the original does, on any data and weights, within the call and on the current stream.",
    "launch_failed": "Use less memory.",
    "timeout": "Look for a loop that does not end, or raise the limit under [budget].",
}


def diagnose_pytorch(
    found: Diagnosis, attempt: Attempt, report: PyTorchReport, of_loser: Sequence[KernelShare], is_one_shape: bool
) -> Diagnosis:
    """`found` brings the trends. `report` holds the kernels of the champion as the pass leaves it."""
    candidate, found = attempt.candidate, found.replace(new_constraints=(), failure=None)
    if candidate and candidate.status != "ok":
        cause = f"Trial {candidate.id} failed ({candidate.status.replace('_', ' ')}): {candidate.detail.rstrip('.')}."
        return found.replace(root_cause=cause, recommendation=_FAILED.get(candidate.status, "Correct the error."))
    champion_ms = (candidate if candidate and attempt.promoted else attempt.champion).score or 0.0
    category, advice = _limit(champion_ms, report, is_one_shape)
    said = [f"In the champion, {kernels_text(report.kernels)}." if report.kernels else ""]
    said.append(f"It takes {floor_text(champion_ms, report.floor)}." if report.floor else "")
    if candidate:
        times = " against ".join(score_text(each.score, "time") for each in (candidate, attempt.champion))
        result = interval_text(attempt.speedup) if attempt.speedup else f"{times} (unconfirmed)"
        own = f" In it, {kernels_text(of_loser)}." if of_loser else ""
        said.insert(0, f"Trial {candidate.id} {'won' if attempt.promoted else 'did not win'}: {result}.{own}")
    cause = " ".join(filter(None, said)) or "Its kernels could not be listed."
    category = "positive pattern" if attempt.promoted else category
    return found.replace(
        diagnosis=category, root_cause=cause, recommendation=advice, is_of_champion=not attempt.promoted
    )


def _limit(time_ms: float, report: PyTorchReport, is_one_shape: bool) -> tuple[Category, str]:
    floor, kernels_ms = report.floor, sum(each.time_ms for each in report.kernels)
    if floor and floor.time_ms >= AT_THE_FLOOR * time_ms:
        category = "memory-bound plateau" if floor.bound_by == "memory" else "compute-bound plateau"
        return category, f"Only algebra that needs less {floor.bound_by} can gain much more."
    if is_one_shape and 0 < kernels_ms < HOST_BOUND * time_ms:
        return "launch overhead", "Launch fewer kernels, and do less in Python on each call."
    if sum(each.time_ms >= NOTABLE_SHARE * kernels_ms for each in report.kernels) > 1:
        return (
            "undetermined",
            "Fuse neighbouring kernels, so that what one writes and the next reads stays on the chip.",
        )
    return "undetermined", "Replace the longest kernel, unless it is a library's product, or spare it work by algebra."


def kernels_text(kernels: Sequence[KernelShare]) -> str:
    total = sum(each.time_ms for each in kernels) or 1.0
    notable = [each for each in kernels if each.time_ms >= NOTABLE_SHARE * total] or kernels[:1]
    return ", ".join(f"`{each.name}` takes {score_text(each.time_ms, 'time')}" for each in notable)


def floor_text(time_ms: float, floor: Floor) -> str:
    work = "moving its inputs, weights and outputs once" if floor.bound_by == "memory" else "the original's products"
    return (
        f"{time_ms / floor.time_ms:.2f} times the {score_text(floor.time_ms, 'time')} of {work} at the card's ceiling"
    )
