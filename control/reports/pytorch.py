"""The words of a PyTorch task's handoff."""

from collections.abc import Iterator

from ...records.handoff import Handoff
from ...records.pytorch import PyTorchReport
from ...records.task import Task
from ..diagnosis.pytorch import floor_text
from ..task import markdown as md
from ..task.formatting import score_text

_LABELS = {"eager": "eager", "compile": "torch.compile", "max-autotune": "max-autotune"}


def modes_headline(report: PyTorchReport) -> Iterator[str]:
    """A mode that gave no result might have been the fastest, so it is named beside any gain."""
    if len(report.modes) == 1:
        return
    times = {each.mode: each.time_ms for each in report.modes if each.time_ms}
    fastest = min(times, key=times.__getitem__)
    over_eager = "" if fastest == "eager" else f", about {times['eager'] / times[fastest]:.2f}x eager"
    yield f"The baseline is {_LABELS[fastest]}, the fastest of torch's modes{over_eager}."
    if missing := [_LABELS[each.mode] for each in report.modes if not each.time_ms]:
        yield f"It was not compared with {' or '.join(missing)}, which gave no result."


def pytorch_markdown(report: PyTorchReport, champion_ms: float | None) -> str:
    def seconds(value: float | None) -> str:
        return "" if value is None else f"{value:.1f} s"

    modes = (
        (
            _LABELS[each.mode],
            score_text(each.time_ms, "time") if each.time_ms else each.why_not,
            seconds(each.load_seconds),
        )
        for each in report.modes
    )
    total = sum(each.time_ms for each in report.kernels) or 1.0
    kernels = (
        (each.name, each.launches, score_text(each.time_ms, "time"), f"{each.time_ms / total:.0%}")
        for each in report.kernels
    )
    floor = f"The champion takes {floor_text(champion_ms, report.floor)}." if champion_ms and report.floor else ""
    return md.document(
        md.section(
            "Under PyTorch", md.table(("Mode", "Time", "To load"), modes), md.text(f"{report.settings}. {floor}")
        ),
        md.section(
            f"The champion's kernels, on {md.text(report.shape)}",
            md.table(("Kernel", "Launches", "Time", "Share"), kernels),
        ),
    ).rstrip()


def pytorch_steps(task: Task, handoff: Handoff) -> Iterator[str]:
    export = f"`mctl export torch FILE.py {task.id}`"
    if handoff.verdict == "improved" or handoff.dispatch:
        yield f"Save it as a module that takes the place of yours, with its test: {export}."
    elif handoff.baseline and handoff.baseline.params != (task.plan.stated_baseline or handoff.baseline.params):
        yield f"To run your code in the fastest mode, save it as a module that takes the place of yours: {export}."
    if handoff.dispatch:
        yield f"For the table alone, keyed by batch size: `mctl export table FILE.json {task.id}`."
    if any(not each.time_ms for each in (handoff.pytorch.modes if handoff.pytorch else ())):
        yield "If a mode ran out of time, tune again with more `--minutes`: torch keeps what it has compiled."
    if handoff.diagnosis:
        yield handoff.diagnosis.recommendation
    if handoff.brief:
        yield f"For a rewrite, `mctl brief {task.id}` says what its author needs, and `mctl submit` tries it."
