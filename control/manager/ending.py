"""Ending a task: what an error makes of it, and closing it so that nothing is left open."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ...ledger import Ledger
from ...records.approval import Answer
from ...records.errors import InfrastructureError, InputError, KernelError, MctlError, NotApprovedError
from ...records.task import Obstacle, Task, TaskState
from ...records.trial import TIME_SPENT, Stop
from ...system.error_log import explained
from ..reports.handoff import write_handoff
from ..task.approvals import record_answer
from ..task.run import OutOfTimeError, StoppedError, open_pass

_DISK = "free some disk space, or point TMPDIR at a folder that has it"
_SHORTAGE_FIXES = {
    errno.ENOSPC: _DISK,
    errno.EDQUOT: _DISK,
    errno.EFBIG: "raise `ulimit -f`",
    errno.ENOMEM: "free some memory",
    errno.EAGAIN: "end some processes, or raise `ulimit -u`",
    errno.EMFILE: "raise `ulimit -n`",
    errno.ENFILE: "end some processes",
}
_STATES: dict[type[MctlError], TaskState] = {
    KernelError: "failed",
    InputError: "refused",
    NotApprovedError: "denied",
    InfrastructureError: "blocked",
}


class Ending(NamedTuple):
    """An ending is a task's final state, with the reason for it."""

    state: TaskState
    stop: Stop
    error: Obstacle | None = None


def ending_of(error: Exception) -> Ending:
    if isinstance(error, StoppedError):
        return Ending("stopped", Stop(f"stopped by {error}"))
    if isinstance(error, OutOfTimeError):
        return Ending("finished", TIME_SPENT)
    for kind, state in _STATES.items():
        if isinstance(error, kind):
            return Ending(state, Stop(error.problem.partition("\n")[0]), Obstacle(problem=error.problem, fix=error.fix))
    failure = explained(error)
    obstacle = Obstacle(problem=failure.problem, fix=f"{failure.fix}; `mctl resume` carries on")
    return Ending("interrupted", Stop(failure.problem), obstacle)


@contextmanager
def naming_shortages() -> Iterator[None]:
    """A machine that has run out of something is infrastructure, wherever that comes to light."""
    try:
        yield
    except OSError as error:
        if (fix := _SHORTAGE_FIXES.get(error.errno or 0)) is None:
            raise
        # A failed write names no file, and a task writes outside its ledger only to its scratch folders.
        where = error.filename or (tempfile.tempdir if error.errno in (errno.ENOSPC, errno.EDQUOT) else None)
        problem = f"{error.strerror}: {where}" if where else str(error.strerror)
        raise InfrastructureError(problem, f"{fix}; `mctl resume` carries on") from error


def close_task(ledger: Ledger, task: Task) -> None:
    """`task` holds its final state and the reason. They land together with the handoff."""
    task = task.replace(activity=task.state, takes_rewrites=False)
    with ledger.together():
        for approval in ledger.approvals(task.id):
            if approval.answer is None:
                record_answer(ledger, approval, Answer(approved=False, by="nobody", note=task.stop_reason))
        for trial in ledger.each_trial(task.id, "running"):
            ledger.save_trial(task.id, trial.replace(status="interrupted", detail=task.stop_reason))
        last = (ledger.passes(task.id) or [open_pass(1, task.plan.passes[0])])[-1]
        ended = {"finished": "ended", "failed": "failed"}.get(task.state, f"was {task.state}")
        ledger.save_pass(task.id, last.settled(f"the task {ended} first"))
        ledger.save_task(task)
        ledger.add_decision(task.id, f"End the task: {task.state}", task.stop_reason, "manager")
        ledger.save_handoff(task.id, write_handoff(ledger, task))
