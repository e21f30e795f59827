"""Text for the screen. What comes from a file, a compiler or a model is never read as markup or as escape codes."""

import re
from collections.abc import Mapping

from textual.content import Content

from ...control.task.markdown import printable
from ...records.campaign import Campaign
from ...records.plan import Evidence, Plan
from ...records.task import Status

MUTED = "$foreground 68%"
GOOD = "$text-success"
WARN = "$text-warning"
BAD = "$text-error"
ACCENT = "$text-primary"

KIND: Mapping[Evidence, str] = {"measured": "measured", "replayed": "replayed", "compile_only": "compile-only"}
_SURROGATES = re.compile("[\ud800-\udfff]")  # From a file name that is not UTF-8. No terminal can be sent one.


def clean(text: str) -> str:
    return _SURROGATES.sub("\ufffd", printable(text.replace("\r\n", "\n")))


def plain(text: str, style: str = "") -> Content:
    text = clean(text).expandtabs(4)
    return Content.styled(text, style) if style else Content(text)


def spoken(name: str) -> str:
    return name.replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes}:{rest:02d}"


def score_title(plan: Plan) -> str:
    return (plan.metric and plan.metric.unit) or spoken(plan.objective)


def evidence_label(status: Status) -> str:
    """A task is not called measured until something has been."""
    if status.evidence != "measured" or status.baseline:
        return KIND[status.evidence]
    return "to be measured" if status.live else "nothing measured"


def state_style(status: Status | Campaign) -> str:
    if status.live:
        return WARN if status.state in ("awaiting_approval", "paused") else ACCENT
    return GOOD if status.state == "finished" else WARN if status.state in ("stopped", "denied") else BAD
