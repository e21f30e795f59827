"""Worker processes that can always be killed, and that never outlive their parent.

This module is imported by every worker, so it loads no library but the standard one.
"""

import contextlib
import functools
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import IO, Any, ParamSpec, TypeVar

from ..records.errors import AbortedError, InfrastructureError
from .environment import child_environment
from .run import kill_group

_LONGEST_WAIT_SECONDS = 2e6  # What poll(2) can count in milliseconds.
_OUTPUT_TAIL_BYTES = 2000
MAX_OUTPUT_BYTES = 2**20  # Of what a worker prints, the end is kept: a kernel may call printf without end.
_EXIT_SECONDS = 2.0  # For a worker that has hung up to end by itself, so that its own status is the one reported.
# No fault of a program's own raises these. They come from a person, a scheduler or the out-of-memory killer.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)
ATTEMPTS = 3  # What is killed this often in a row would be killed again.

P = ParamSpec("P")
T = TypeVar("T")


def python_command(module: str) -> tuple[str, ...]:
    # -P keeps the current folder off the import path: it may be a repository that the user has not read.
    return sys.executable, "-P", "-m", module


class WorkerDiedError(Exception):
    """A worker ended by its own fault, or by our kill. The message says how, and what it last printed."""

    @property
    def how(self) -> str:
        return str(self).partition("\n")[0]


class WorkerKilledError(InfrastructureError):
    """A worker was killed from outside. Unlike WorkerDiedError, that says nothing about what it was given."""


def surviving_kills(work: Callable[P, T]) -> Callable[P, T]:
    """Begin `work` again when its worker is killed from outside. It must start a new one."""

    @functools.wraps(work)
    def attempt(*arguments: P.args, **named: P.kwargs) -> T:
        for _ in range(ATTEMPTS - 1):
            with contextlib.suppress(WorkerKilledError):
                return work(*arguments, **named)
        return work(*arguments, **named)

    return attempt


class Worker:
    """A worker is a process that answers one request at a time with `serve`. `kill` may come from any thread."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        self._guard = threading.Lock()
        self._signalled = False
        self._by_us: bool | None = None
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                stdin=subprocess.PIPE,  # The lifeline: nothing is written to it, and it closes when we end.
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={**child_environment(), **(environment or {})},
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        self._printed = bytearray()
        self._reader = threading.Thread(target=keep_tail, args=[self._process.stdout, self._printed], daemon=True)
        self._reader.start()

    def call(self, request: object, timeout_s: float | None) -> Any:  # noqa: ANN401 - whatever the worker returns
        """On TimeoutError, WorkerDiedError and WorkerKilledError, the worker and all that it started are gone."""
        try:
            if not self.has_hung_up():  # Writing would raise SIGPIPE.
                self._connection.send(request)
            if self._connection.poll(timeout_s and min(max(0.0, timeout_s), _LONGEST_WAIT_SECONDS)):
                return self._connection.recv()
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        self.kill()
        raise TimeoutError

    def has_hung_up(self) -> bool:
        """Between calls, when it has nothing to say."""
        return self._connection.poll()

    def _cause_of_death(self) -> Exception:
        if self._by_us is None:  # A second call to a dead worker gets the same answer as the first.
            self._by_us = self._signalled
        deadline = time.monotonic() + _EXIT_SECONDS
        with contextlib.suppress(ChildProcessError):
            # It is not reaped yet: until then its id still names its group, whose other members must go too.
            while not os.waitid(os.P_PID, self._process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if time.monotonic() > deadline:
                    break
                time.sleep(0.002)
        self.kill()
        status = self.status
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        if -status in _FROM_OUTSIDE and not self._by_us:
            fix = "if the machine ran out of memory (see dmesg), free some or use fewer cores; `mctl resume` carries on"
            return WorkerKilledError(f"a compiler or GPU worker {how} from outside", fix)
        return WorkerDiedError(f"{how}\n{self.output()}".strip())

    @property
    def status(self) -> int:
        """Once the worker is gone: its exit status, or the negative of the signal that ended it."""
        return self._process.returncode

    def finish(self, timeout_s: float) -> None:
        """Let the worker end by itself, so that a tool wrapped round it prints its summary."""
        self._connection.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout_s)

    def output(self, most_bytes: int = _OUTPUT_TAIL_BYTES) -> str:
        """The end of what the worker printed."""
        if self._process.returncode is not None:
            self._reader.join(_EXIT_SECONDS)
        return self._printed[-most_bytes:].decode(errors="replace").strip()

    def signal_kill(self) -> None:
        """Kill without waiting, so that many workers can die at once."""
        with self._guard:
            self._signalled = True
            if self._process.returncode is None:
                kill_group(self._process.pid)

    def kill(self) -> None:
        self.signal_kill()
        with self._guard:
            self._process.wait()
            if self._process.stdin:
                self._process.stdin.close()


_started_ahead: defaultdict[object, list[Worker]] = defaultdict(list)


def start_ahead(command: Sequence[str], environment: Mapping[str, str]) -> None:
    """Start a worker now, for the first group that would start the very same. If none does, it ends with us."""
    _started_ahead[_sameness(command, environment)].append(Worker(command, environment))


def _take_ahead(command: Sequence[str], environment: Mapping[str, str]) -> Worker | None:
    """One that has ended while it waited says nothing about any task, and is passed over."""
    with contextlib.suppress(IndexError):
        while (worker := _started_ahead[_sameness(command, environment)].pop()).has_hung_up():
            worker.kill()
        return worker


def _sameness(command: Sequence[str], environment: Mapping[str, str]) -> object:
    return tuple(command), frozenset({**child_environment(), **environment}.items())


class WorkerGroup:
    """A group starts workers until `close`, which kills them all and may come from any thread."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._guard = threading.Lock()
        self._workers: weakref.WeakSet[Worker] = weakref.WeakSet()  # One that its owner drops is forgotten here too.
        self.closed = False

    def start(self, command: Sequence[str]) -> Worker:
        """Raises AbortedError once the group is closed."""
        if not self.closed:
            worker = _take_ahead(command, self._environment)
            worker = worker or Worker(command, self._environment)  # Outside the lock, so that many can start at once.
            with self._guard:
                self._workers.add(worker)
                if not self.closed:
                    return worker
            worker.kill()
        raise AbortedError

    def close(self) -> None:
        with self._guard:
            self.closed = True
            workers = list(self._workers)
        for worker in workers:
            worker.signal_kill()
        for worker in workers:
            worker.kill()


def keep_tail(pipe: IO[bytes], tail: bytearray, most_bytes: int = MAX_OUTPUT_BYTES) -> None:
    with pipe:
        while chunk := os.read(pipe.fileno(), 2**16):
            tail += chunk
            del tail[:-most_bytes]


@functools.cache
def attach_to_parent() -> Connection:
    """From now on, the worker ends when its parent does. One that is slow to start calls this before `serve`."""
    connection = Connection(int(sys.argv[-1]))
    os.set_inheritable(connection.fileno(), False)
    threading.Thread(target=_die_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return connection


def serve(handle: Callable[[Any], object]) -> None:
    """The worker's end: answer requests until the parent goes."""
    with attach_to_parent() as connection, contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(handle(connection.recv()))


def _die_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)
