"""The handoff as Markdown for a pull request, with an SVG plot of each trial, the best so far and the baseline."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from urllib.parse import quote
from xml.sax.saxutils import escape

from ...records.handoff import Handoff
from ...records.objectives import OBJECTIVES
from ...records.trial import Trial
from ..reports.pages import handoff_markdown
from ..task.formatting import brief_score
from ..task.markdown import printable
from .base import Export, TaskResult, without_paths

WIDTH, HEIGHT = 720, 380
LEFT, RIGHT, TOP, BOTTOM = 70, 696, 84, 332
HEADROOM = 1.6  # Scores this many times worse than the baseline sit on the edge, so that they do not flatten the rest.
_INK, _MUTED, _GRID, _BEST, _BASELINE = "#1f2328", "#8c959f", "#e6e9ec", "#0969da", "#bc4c00"


def page(result: TaskResult, picture: str | None) -> Export:
    """`picture` names the plot's file. The next steps are left out: they are the author's, not the reviewer's."""
    public = without_paths(result.project.folder, result.task)
    handoff = Handoff.model_validate(_each_text(result.handoff.model_dump(), public))
    text = handoff_markdown(handoff.replace(next_steps=()))
    if not (picture and result.trials and result.trials[0].status == "ok"):
        return Export(text.encode())
    fresh = " The verdict is from fresh samples, taken afterwards." if handoff.confirmed and handoff.speedup else ""
    label = f"{result.evidence[0].upper()}{result.evidence[1:]}.{fresh}"
    svg = plot(handoff, result.trials, f"{result.name}: the search", label)
    image = f"![The best score so far, by trial, against the baseline]({quote(picture)})\n\n"
    at = found.start() if (found := re.search(r"^## ", text, re.MULTILINE)) else len(text)
    note = f"For a pull request, attach {picture} in the place of the link to it."
    return Export((text[:at] + image + text[at:]).encode(), (note,), {picture: svg.encode()})


def _each_text(data: object, change: Callable[[str], str]) -> object:
    if isinstance(data, dict):
        return {key: _each_text(value, change) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_each_text(each, change) for each in data]
    return change(data) if isinstance(data, str) else data


def plot(handoff: Handoff, trials: Sequence[Trial], title: str, label: str) -> str:
    """The first of `trials` is the baseline, and has a score."""
    scores = {trial.id: trial.score for trial in trials if trial.status == "ok" and trial.score is not None}
    baseline, last = scores[trials[0].id], max(trials[-1].id, 2)
    rising = bool(handoff.metric and handoff.metric.goal == "max")
    top = max(scores.values()) if rising else min(max(scores.values()), HEADROOM * baseline) or max(scores.values())
    scale, unit = _unit(handoff, top)
    ticks = _ticks(top * scale or 1, whole=bool(OBJECTIVES[handoff.objective].count))

    def x(number: float) -> float:
        return round(LEFT + 10 + (RIGHT - LEFT - 20) * (number - 1) / (last - 1), 1)

    def y(score: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * min(score * scale / ticks[-1], 1), 1)

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#fff"/>']  # A dark page must not hide the dark text.
    parts += [_text(16, 26, title, size=15, more='font-weight="600"'), _text(16, 45, label)]
    for tick in ticks:
        parts += [_line(y(tick / scale), _GRID), _text(LEFT - 8, y(tick / scale) + 4, f"{tick:g}", "end")]
    numbers = sorted({1, *(int(tick) for tick in _ticks(last, whole=True) if 1 < tick <= last)})
    parts += (_text(x(number), BOTTOM + 18, str(number), "middle") for number in numbers)
    parts.append(_text((LEFT + RIGHT) / 2, HEIGHT - 10, "trial", "middle"))
    axis = f"{unit}, {'higher' if rising else 'lower'} is better"
    parts.append(_text(-(TOP + BOTTOM) / 2, 22, axis, "middle", more='transform="rotate(-90)"'))
    parts += (_mark(x(number), y(score), score * scale > ticks[-1]) for number, score in scores.items())
    parts.append(_line(y(baseline), _BASELINE, 'stroke-width="1.5" stroke-dasharray="6 4"'))
    best, path = baseline, f"M{x(1)} {y(baseline)}"
    for number, score in scores.items():
        if score > best if rising else score < best:
            best, path = score, f"{path}H{x(number)}V{y(score)}"
    parts.append(f'<path id="best" d="{path}H{x(last)}" fill="none" stroke="{_BEST}" stroke-width="2"/>')
    if (champion := handoff.champion) and handoff.verdict == "improved" and champion.trial in scores:
        parts.append(_ring(x(champion.trial), y(scores[champion.trial])))
    off_scale = any(score * scale > ticks[-1] for score in scores.values())
    parts += _legend(handoff, baseline, best, off_scale)
    size = f'width="{WIDTH}" height="{HEIGHT}" viewBox="0 0 {WIDTH} {HEIGHT}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="Helvetica, Arial, sans-serif" role="img">'
    return "\n".join([head, f"<title>{_safe(title)}</title>", *parts, "</svg>"]) + "\n"


def _legend(handoff: Handoff, baseline: float, best: float, off_scale: bool) -> Iterator[str]:
    old, new = (brief_score(score, handoff.objective, handoff.metric) for score in (baseline, best))
    at, level = LEFT, TOP - 18
    yield f'<path d="M{at} {level}h20" stroke="{_BASELINE}" stroke-width="1.5" stroke-dasharray="6 4"/>'
    yield _text(at + 26, level + 4, f"baseline, {old}")
    yield f'<path d="M{at + 175} {level}h20" stroke="{_BEST}" stroke-width="2"/>'
    yield _text(at + 201, level + 4, f"best so far, {new}")
    yield _mark(at + 380, level, False) + _text(at + 388, level + 4, "trial")
    if handoff.verdict == "improved":
        yield _ring(at + 440, level) + _text(at + 451, level + 4, "champion")
    if off_scale:
        yield _mark(at + 535, level, True) + _text(at + 544, level + 4, "off the scale")


def _unit(handoff: Handoff, top: float) -> tuple[float, str]:
    if OBJECTIVES[handoff.objective].needs_gpu:
        return (1000, "time in us") if top < 1 else (1, "time in ms")
    return 1, (handoff.metric and handoff.metric.unit) or OBJECTIVES[handoff.objective].label


def _ticks(top: float, whole: bool) -> list[float]:
    """From 0, in round steps, to the first that reaches `top`."""
    power = 10 ** math.floor(math.log10(top / 6))
    step = max(next(each * power for each in (1, 2, 5, 10) if each * power >= top / 6), int(whole))
    return [index * step for index in range(math.ceil(top / step) + 1)]


def _safe(text: str) -> str:
    return escape(re.sub("[\ufffe\uffff]", "\ufffd", printable(text)))  # XML has no place for those two.


def _text(x: float, y: float, text: str, anchor: str = "start", size: int = 12, more: str = "") -> str:
    return (
        f'<text x="{x:g}" y="{y:g}" font-size="{size}" text-anchor="{anchor}" fill="{_INK}" {more}>{_safe(text)}</text>'
    )


def _line(y: float, colour: str, more: str = "") -> str:
    return f'<path d="M{LEFT} {y}H{RIGHT}" stroke="{colour}" {more}/>'


def _mark(x: float, y: float, off_scale: bool) -> str:
    if off_scale:
        return f'<path d="M{x} {y - 3:g}l3.5 6h-7z" fill="{_MUTED}"/>'
    return f'<circle cx="{x}" cy="{y}" r="2.5" fill="{_MUTED}"/>'


def _ring(x: float, y: float) -> str:
    return f'<circle cx="{x}" cy="{y}" r="6" fill="none" stroke="{_BEST}" stroke-width="2"/>'
