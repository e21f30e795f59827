"""Progress on standard error: each new best as a line, and under them a live bar where there is a terminal."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ..control.project.project import Project
from ..control.task.formatting import counts_text, score_text
from ..control.task.markdown import printable
from ..records.base import describe
from ..records.task import Status

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

LOG_SECONDS = 10.0  # Between summary lines, where standard error is a log.


class Progress:
    """Progress draws one task's status as it changes."""

    def __init__(self, project: Project, task_id: str) -> None:
        self._live: Live | None = None
        self._best = 0
        self._logged_at = time.monotonic()
        task = project.task(task_id)
        plan, budget = task.plan, task.plan.budget
        kind = plan.evidence.replace("_", "-")
        most = f"{budget.trials} trial{'' if budget.trials == 1 else 's'} and {round(budget.minutes, 2):g} min"
        self._line(f"Task {task_id}: {plan.target}, {kind}; at most {most}")
        for warning in (each for each in plan.warnings if each not in plan.provisional_warnings):
            self._line(f"Warning: {warning}")

    def show(self, status: Status) -> None:
        if (best := status.best) and best.trial != self._best:
            self._best = best.trial
            score = score_text(best.score, status.objective, status.metric)
            role = "baseline" if best.trial == 1 else "best"
            self._line(f"  trial {best.trial:<4} {role:<8} {score:>10}  {describe(best.params)}")
        if sys.stderr.isatty():
            with suppress(OSError):
                self._draw(status)
        elif time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            self._line(f"  {status.budget.seconds.used:.0f} s, {status.activity}: {counts_text(status.counts)}")

    def close(self) -> None:
        """Takes the bars away, until the next `show`."""
        if self._live:
            with suppress(OSError):
                self._live.stop()
            self._live = None

    def _line(self, text: str) -> None:
        with suppress(OSError):
            if self._live:
                self._live.console.print(printable(text), markup=False, highlight=False)
            else:
                print(printable(text), file=sys.stderr, flush=True)

    def _draw(self, status: Status) -> None:
        from rich.console import Console
        from rich.live import Live

        if self._live is None:
            self._live = Live(console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._live.update(_bars(status), refresh=True)


def _bars(status: Status) -> "RenderableType":
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    trials, seconds = status.budget.trials, status.budget.seconds
    grid = Table.grid(padding=(0, 1))
    tried = f"{trials.used}/{trials.limit}  {counts_text(status.counts)}"
    spent = f"{seconds.used:.0f}/{seconds.limit:g} s  {status.activity}"
    grid.add_row("  trials", ProgressBar(trials.limit, trials.used, width=20), Text(tried))
    grid.add_row("  time", ProgressBar(seconds.limit, seconds.used, width=20), Text(spent))
    return grid
