"""The two lines that are always in view: the status bar at the top, and the key hints at the bottom."""

import shlex
from collections.abc import Sequence

from textual.content import Content
from textual.reactive import reactive
from textual.widget import Widget

from ...control.reports.program import short_name
from ...control.task.formatting import BOUND
from ...records.campaign import Campaign
from ...records.machine import Machine
from ...records.task import Status
from .text import ACCENT, BAD, GOOD, MUTED, WARN, evidence_label, plain, spoken, state_style

_BOUND_STYLES = {"code": GOOD, "infrastructure": BAD, "mixed": WARN, "unknown": MUTED}
Hints = Sequence[tuple[str, str]]


def _badge(text: str, style: str) -> Content:
    return plain(f" {text} ", style if style == MUTED else f"bold reverse {style}")


def _machine_badge(machine: Machine | None) -> Content:
    if machine is None:
        return _badge("probing the machine", MUTED)
    if machine.compiler is None or machine.device is None:
        return _badge(f"{BOUND['infrastructure']}: no {'GPU' if machine.compiler else 'compiler'}", BAD)
    if machine.obstacles:
        return _badge("disturbed by infrastructure: the GPU is busy", WARN)
    return _badge(f"ready: {machine.device.name}", GOOD)


class StatusBar(Widget):
    """The status bar shows the campaign, or else the task, its kind of evidence and what bounds it."""

    status = reactive[Status | None](None)
    campaign = reactive[Campaign | None](None)
    machine = reactive[Machine | None](None)

    def render(self) -> Content:
        status, machine = self.status, self.machine
        left = plain(" mctl  ", f"bold {ACCENT}")
        if campaign := self.campaign:
            right = _machine_badge(machine)
            state = plain(f"  {spoken(campaign.state)}", state_style(campaign))
            for hot in campaign.kernels:
                if status and status.live and hot.task_id == status.task_id:
                    name, trials = plain(short_name(hot.kernel), MUTED), status.budget.trials
                    state += Content("  ") + name.truncate(self.size.width // 5, ellipsis=True)
                    state += plain(f" {trials.used}/{trials.limit} trials", MUTED)
            room = max(8, self.size.width - left.cell_length - state.cell_length - right.cell_length - 1)
            left += plain(shlex.join(campaign.request.command), "bold").truncate(room, ellipsis=True)
            return self._spread(left + state, right)
        if status is None:
            return self._spread(left + plain("Mission Control", MUTED), _machine_badge(machine))
        bound = "bound: unknown" if status.bound == "unknown" else BOUND[status.bound]
        right = plain(f"{evidence_label(status)} ", "bold" if status.evidence == "measured" else f"bold {WARN}")
        right += _badge(bound, _BOUND_STYLES[status.bound])
        trials = status.budget.trials
        state = plain(f"  {spoken(status.state)}", state_style(status))
        state += plain(f"  {trials.used}/{trials.limit} trials" if trials.used else "", MUTED)
        room = max(8, self.size.width - left.cell_length - state.cell_length - right.cell_length - 1)
        left += plain(status.target.rpartition("/")[2], "bold").truncate(room, ellipsis=True) + state
        if machine:
            fuller = plain(f"{machine.device.name if machine.device else 'no GPU here'}  ·  ", MUTED) + right
            right = fuller if left.cell_length + fuller.cell_length + 1 < self.size.width else right
        return self._spread(left, right)

    def _spread(self, left: Content, right: Content) -> Content:
        room = max(0, self.size.width - right.cell_length - 1)
        return left.truncate(room, ellipsis=True, pad=True) + " " + right


class KeyHints(Widget):
    """The key hints show the keys that matter now, and who answers the chat."""

    hints = reactive[Hints](())
    bridge = reactive("")

    def render(self) -> Content:
        right = plain(self.bridge, MUTED).truncate(self.size.width // 2, ellipsis=True)
        room, left = self.size.width - right.cell_length, Content()
        for key, what in self.hints:
            if (longer := left + plain(key, f"bold {ACCENT}") + plain(f" {what}  ", MUTED)).cell_length <= room:
                left = longer
        return left.truncate(room, pad=True) + right
