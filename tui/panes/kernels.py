"""A campaign's hot kernels, under its activity or its headline, and over the details of the one that is chosen."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from textual.app import ComposeResult
from textual.containers import Vertical
from textual.content import Content
from textual.message import Message
from textual.widgets import OptionList, Static
from textual.widgets.option_list import Option

from ...control.reports.campaign import listed_kernels, result_text
from ...control.reports.program import findings, short_name
from ...records.base import describe
from ...records.campaign import Campaign, HotKernel
from ..widgets.markdown import unmarked
from ..widgets.rows import Row, RowList, ScrollingRows, bar
from ..widgets.text import ACCENT, BAD, GOOD, MUTED, WARN, counted, plain

_NONE = "No campaign yet. Type `make ./app ARGUMENTS faster`, or /tune -- COMMAND."
_BAR_CELLS = 8
_LEAST_CELLS = 12
_GAP = "  "


def _heading_rows(campaign: Campaign) -> list[Row]:
    if campaign.live:
        activity = campaign.activity[:1].upper() + campaign.activity[1:].removesuffix(".")
        return [Row(text=f"{activity}…", style=WARN if campaign.state == "awaiting_approval" else ACCENT)]
    style = BAD if campaign.error else GOOD if campaign.has_patch and campaign.proof else ""
    rows = [Row(text=unmarked(campaign.headline), style=style if campaign.request.profile_only else f"bold {style}")]
    if campaign.is_applied:
        return [*rows, Row(text="The patch has been applied to your files. /undo takes it back.")]
    return rows + ([Row(text="/apply shows the patch, and asks before it writes.")] if campaign.has_patch else [])


def _source(hot: HotKernel) -> str:
    return next(iter(hot.kernel.sources), hot.kernel.library or "not found")


def _result(campaign: Campaign, hot: HotKernel) -> Content:
    if campaign.request.profile_only:
        return plain(f"{hot.kernel.time_ms:,.3f} ms")
    if not campaign.live and hot.state in ("chosen", "tuning"):
        return plain("not reached", MUTED)
    style = f"bold {GOOD}" if hot.speedup else f"bold {ACCENT}" if hot.state == "tuning" else ""
    return plain(result_text(hot), MUTED if hot.state == "left_out" else style)


def _lines(campaign: Campaign, kernels: Sequence[HotKernel], width: int) -> list[Content]:
    """The header, and a line for each kernel. Where room is short, a source loses its start, and a name its end."""
    results = [_result(campaign, each) for each in kernels]
    names = max(len("Kernel"), *(len(short_name(each.kernel)) for each in kernels))
    sources = max(len("Source"), *(len(_source(each)) for each in kernels))
    room = width - len("100.0% ") - _BAR_CELLS - 3 * len(_GAP) - min(24, max(each.cell_length for each in results))
    while names + sources > max(room, 2 * _LEAST_CELLS):
        names, sources = (names - 1, sources) if names > sources else (names, sources - 1)

    def line(share: Content, name: str, source: str, result: Content) -> Content:
        source = source if len(source) <= sources else f"…{source[1 - sources :]}"
        cells = (
            share,
            plain(name).truncate(names, ellipsis=True, pad=True),
            plain(source.ljust(sources), MUTED),
            result,
        )
        return Content(_GAP).join(cells)

    last = Content("Time" if campaign.request.profile_only else "Result")
    lines = [line(Content(" Share ".ljust(7 + _BAR_CELLS)), "Kernel", "Source", last).stylize(f"bold {MUTED}")]
    for hot, result in zip(kernels, results, strict=True):
        share = Content(f"{hot.kernel.share:6.1%} ") + bar(hot.kernel.share, _BAR_CELLS)
        lines.append(line(share, short_name(hot.kernel), _source(hot), result))
    return lines


def _detail_rows(campaign: Campaign, hot: HotKernel) -> list[Row]:
    kernel, obstacle = hot.kernel, hot.obstacle
    launches = f"{kernel.launches:,} {'launch' if kernel.launches == 1 else 'launches'}"
    rows = [
        Row("Result", unmarked(hot.headline)),
        Row("Champion", describe(hot.champion) if hot.speedup else ""),
        Row("Why not", obstacle.problem if obstacle and not campaign.request.profile_only else "", WARN),
        Row("Fix", obstacle.fix if obstacle and not campaign.request.profile_only else ""),
        Row("Ran", f"{kernel.time_ms:,.3f} ms in {launches} of {counted(kernel.sizes, 'size')}"),
        Row("Source", ", ".join(kernel.sources)),
        Row("Captured", "; ".join(map(describe, hot.shapes))),
        *(Row("Note", each) for each in hot.notes),
        Row("Task", hot.task_id or ""),
    ]
    if campaign.profile and not campaign.request.profile_only:
        rows.append(Row("Program", unmarked(" ".join(findings(campaign.profile)).replace("**", "")), MUTED))
    return [each for each in rows if each.text]


def _first_gain(kernels: Sequence[HotKernel]) -> int:
    return next((place for place, each in enumerate(kernels) if each.in_patch), 0)


class KernelList(OptionList):
    """The list has a line for each hot kernel, for the user to choose one."""

    HINTS = (("↑↓", "choose"), ("enter", "open its task"), ("^t", "next view"), ("esc", "back"))


class KernelsPane(Vertical):
    """This pane shows a campaign."""

    @dataclass
    class Opened(Message):
        """The user has asked for this kernel's task."""

        kernel: HotKernel

    _campaign: Campaign | None = None
    _kernels: Sequence[HotKernel] = ()
    _drawn: object = ()

    def compose(self) -> ComposeResult:
        yield RowList(id="heading")
        yield Static(id="columns")
        yield KernelList(compact=True)
        self.body = ScrollingRows()
        yield self.body

    def on_resize(self) -> None:
        self.show(self._campaign)

    def show(self, campaign: Campaign | None) -> None:
        if (drawn := (campaign, self.size.width)) == self._drawn:
            return
        before, self._campaign, self._drawn = self._campaign, campaign, drawn
        self._kernels = kernels = listed_kernels(campaign) if campaign else []
        self.border_title = plain(
            f"Hot kernels of {shlex.join(campaign.request.command)}" if campaign else "Hot kernels"
        )
        self.query_one("#heading", RowList).draw(
            _heading_rows(campaign) if campaign else [Row(text=_NONE, style=MUTED)]
        )
        listed, columns = self.query_one(KernelList), self.query_one("#columns", Static)
        listed.display = columns.display = self.body.display = bool(kernels)
        if campaign is None or not kernels:
            self.border_subtitle = None
            return
        header, *lines = _lines(campaign, kernels, self.size.width)
        columns.update(header)
        # The choice moves on with the kernel that is tuned, unless the user is choosing.
        chosen = (listed.highlighted or 0) if before and before.id == campaign.id else _first_gain(kernels)
        if not listed.has_focus and campaign.tuning and campaign.tuning != (before and before.tuning):
            chosen = next(place for place, each in enumerate(kernels) if each.task_id == campaign.tuning)
        listed.set_options(Option(each) for each in lines)
        listed.highlighted = min(chosen, len(lines) - 1)
        self.on_option_list_option_highlighted()

    def on_option_list_option_highlighted(self) -> None:
        if self._campaign and self._kernels:
            hot = self._kernels[self.query_one(KernelList).highlighted or 0]
            self.body.border_title = plain(short_name(hot.kernel))
            self.body.query_one(RowList).draw(_detail_rows(self._campaign, hot))

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.post_message(self.Opened(self._kernels[event.option_index]))
