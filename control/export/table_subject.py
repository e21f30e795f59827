"""What every export of a table starts from."""

import re
import textwrap
from collections.abc import Iterable

from ...records.errors import InputError
from ..apply.table_patch import dispatch_of
from ..task.markdown import printable
from ..task.tables import gain_text
from .base import TaskResult

_CARD = re.compile(r"\bNVIDIA( [A-Z0-9][\w-]*)+")
_WIDTH = 116


class TableSubject:
    """The subject of an export is a task's table, with the card and the compiler for which it holds."""

    def __init__(self, result: TaskResult, card: str | None) -> None:
        self.result, task = result, result.task
        self.table, self.baseline = dispatch_of(task, result.handoff), task.plan.baseline
        assert task.environment is not None
        device, compiler, origin = task.environment.device, task.environment.compiler, task.environment.origin
        if device and card:
            raise InputError(f"--card: task {task.id} was measured on {device.name}", "leave it out")
        written = _CARD.search(origin)
        if not (name := device.name if device else card or (written and written[0])):
            raise InputError(f"{result.name} does not say on which card it was recorded", "name it with --card")
        self.card: str = name
        self.compiler = str(compiler) if compiler else f"as recorded: {origin or 'not stated'}"
        gain = gain_text(self.table, self.table.over_baseline)
        self.standing = f"{result.name}: the table of task {task.id}, {gain} over its baseline; {result.evidence}."
        self.notes = (f"It holds for {self.card}, and any other card gets the baseline.",)
        if not self.table.confirmed:
            self.notes += ("A recording's times were not checked here: run your own tests with it.",)


def comment(sign: str, remarks: Iterable[str]) -> list[str]:
    """A backslash would join the next line to a comment of C++."""
    return [f"{sign} {line}" for each in remarks for line in textwrap.wrap(printable(each).replace("\\", "/"), _WIDTH)]
