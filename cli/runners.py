"""The runner processes behind the tasks that an app or an agent starts, and the spare that waits for the next one.

A runner's standard input is a socket. It brings the task with its lock, and closes when the front end ends.
"""

import json
import os
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from ..system.environment import child_environment

FIRST_SPARE_SECONDS = 1.0  # The front end's own start comes first.
_MESSAGE_BYTES = 4096


class Assignment(NamedTuple):
    """An assignment is what a runner is told to run."""

    task_id: str
    """Or a campaign's."""
    attended: bool
    lock: int


class _Runner(NamedTuple):
    process: "subprocess.Popen[bytes]"
    lifeline: socket.socket
    environment: dict[str, str]


class Runners:
    """These are the runners that one front end starts. Any thread may call."""

    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._guard = threading.Lock()
        self._keeps_spare = False
        self._spare: _Runner | None = None

    def keep_spare(self) -> None:
        """From now on, one runner waits with its imports done and its workers started. It holds no card."""
        self._keeps_spare = True
        timer = threading.Timer(FIRST_SPARE_SECONDS, self._start_spare)
        timer.daemon = True
        timer.start()

    def start(self, assignment: Assignment, log_path: Path) -> None:
        """The runner outlives this process, and holds a copy of the lock."""
        with self._guard:
            spare, self._spare = self._spare, None
        with log_path.open("ab") as log:
            if spare and spare.environment == _environment():
                with suppress(ConnectionError):  # It was killed while it waited.
                    self._assign(spare, assignment, log)
                    return
            if spare:
                spare.lifeline.close()
            with suppress(ConnectionError):  # As with any runner that is killed, its task is found interrupted.
                self._assign(self._launch(log), assignment, log)

    def _launch(self, output: IO[bytes] | int) -> _Runner:
        (ours, theirs), environment = socket.socketpair(), _environment()
        with theirs:
            process = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=output,
                stderr=output,
                env=environment,
                start_new_session=True,
            )
        threading.Thread(target=process.wait, daemon=True).start()
        return _Runner(process, ours, environment)

    def _assign(self, runner: _Runner, assignment: Assignment, log: IO[bytes]) -> None:
        message = json.dumps([assignment.task_id, assignment.attended]).encode()
        socket.send_fds(runner.lifeline, [message], [assignment.lock, log.fileno()])
        threading.Thread(target=self._see_out, args=[runner], daemon=True).start()

    def _see_out(self, runner: _Runner) -> None:
        """The next spare starts only afterwards, so that its imports disturb none of this task's timings."""
        with runner.lifeline:
            runner.process.wait()
        self._start_spare()

    def _start_spare(self) -> None:
        with self._guard, suppress(OSError):  # A shortage is reported by the task that needs a runner.
            if self._keeps_spare and self._spare is None:
                self._spare = self._launch(subprocess.DEVNULL)


def _environment() -> dict[str, str]:
    from ..kernels.cluster.link import ray_credentials

    return child_environment() | ray_credentials()


def has_news() -> bool:
    """In a runner: whether its assignment has come, or the front end has ended."""
    return bool(select.select([sys.stdin], [], [], 0)[0])


def await_assignment() -> Assignment | None:
    """In a runner, which prints to the project's log from then on. None if the front end has ended first."""
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as lifeline:
        message, descriptors, _, _ = socket.recv_fds(lifeline, _MESSAGE_BYTES, 2)
    if not message:
        return None
    (task_id, attended), (lock, log) = json.loads(message), descriptors
    for stream in (1, 2):
        os.dup2(log, stream)
    os.close(log)
    return Assignment(task_id, attended, lock)
