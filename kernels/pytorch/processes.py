"""mctl's hold on the processes in the user's Python: the server, what it forks, and whose turn it is on the card."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import platformdirs

from ...records.errors import AbortedError, InfrastructureError
from ...system.environment import child_environment
from ...system.quotes import quoted
from ...system.worker import keep_tail
from .guest.channel import LOG_CHARACTERS, Channel

Role = Literal["judge", "candidate"]
POLL_SECONDS = 0.05
_EXIT_SECONDS = 5.0
_CACHES = {"TORCHINDUCTOR_CACHE_DIR": "inductor", "TRITON_CACHE_DIR": "triton", "TORCH_EXTENSIONS_DIR": "extensions"}


class _Output:
    """This keeps the end of what is written to a pipe."""

    def __init__(self) -> None:
        reading, self.descriptor = os.pipe()
        self._tail = bytearray()
        arguments = [os.fdopen(reading, "rb"), self._tail, LOG_CHARACTERS]
        self._reader = threading.Thread(target=keep_tail, args=arguments, daemon=True)
        self._reader.start()

    def text(self) -> str:
        """For when the writers have ended."""
        self._reader.join(1)
        return self._tail.decode(errors="replace").strip()


def _environment(python: str, cache: Path) -> dict[str, str]:
    inherited = child_environment()
    return {
        **{name: str(cache / folder) for name, folder in _CACHES.items()},
        **inherited,
        "PATH": os.pathsep.join([str(Path(python).parent), inherited.get("PATH", os.defpath)]),  # For its ninja.
        "PYTHONUNBUFFERED": "1",
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",  # Or asking whether there is a GPU would spoil it for every fork.
    }


class Server:
    """The server is the process of the user's Python that has imported torch. All that it forks ends with it."""

    def __init__(self, python: str, card: str) -> None:
        self._python, self._guard, self._ready = python, threading.Lock(), False
        ours, theirs = socket.socketpair()
        self._channel, self._output = Channel(ours), _Output()
        script = Path(__file__).with_name("guest") / "server.py"
        cache = platformdirs.user_cache_path("mctl") / "torch"
        try:
            self._process = subprocess.Popen(
                [python, str(script), str(theirs.fileno()), card, str(cache / "bytecode")],
                stdin=subprocess.DEVNULL,
                stdout=self._output.descriptor,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env=_environment(python, cache),
                start_new_session=True,
            )
        except OSError as error:
            ours.close()
            raise InfrastructureError(
                f"cannot run {python}: {error.strerror}", "set MCTL_PYTHON to your Python"
            ) from None
        finally:
            theirs.close()
            os.close(self._output.descriptor)

    def wait_until_ready(self, check: Callable[[], None]) -> None:
        """`check` raises to end the wait."""
        while not self._ready:
            check()
            with self._talking():
                if not self._ready and self._channel.poll(POLL_SECONDS):
                    self._ready = self._channel.receive() == "ready"

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        with self._guard:
            if self._channel.socket.fileno() < 0:
                raise AbortedError
            try:
                yield
            except (EOFError, OSError):
                what = "ended" if self._ready else "could not import torch"
                fix = "it needs Python 3.10 or later and a torch that imports; MCTL_PYTHON names another Python"
                raise InfrastructureError(f"{self._python} {what}\n{quoted(self._output.text())}", fix) from None

    def fork(self, role: Role, scratch: Path) -> "Process":
        ours, theirs = socket.socketpair()
        output = _Output()
        try:
            with self._talking():
                self._channel.send(("fork", role, str(scratch.absolute())), [theirs.fileno(), output.descriptor])
                return Process(self, self._channel.receive(), Channel(ours), output)
        except BaseException:
            ours.close()
            raise
        finally:
            theirs.close()
            os.close(output.descriptor)

    def end(self, pid: int) -> int:
        with contextlib.suppress(AbortedError, InfrastructureError), self._talking():
            self._channel.send(("end", pid, None))
            return self._channel.receive()
        return -signal.SIGKILL

    def close(self) -> None:
        with self._guard:
            self._channel.socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS if self._ready else 0)
        self._process.kill()
        self._process.wait()


class Process:
    """This is a fork of the server. `end` may come from any thread."""

    def __init__(self, server: Server, pid: int, channel: Channel, output: _Output) -> None:
        self.pid, self.channel, self.output = pid, channel, output
        self._server, self._guard = server, threading.Lock()
        self.status: int | None = None

    def signal(self, number: signal.Signals) -> None:
        with self._guard, contextlib.suppress(ProcessLookupError):
            if self.status is None:
                os.killpg(self.pid, number)

    def end(self) -> str:
        """Kill it with all that it started, and say how it ended."""
        with self._guard:
            if self.status is None:
                self.status = self._server.end(self.pid)
                with contextlib.suppress(OSError):  # Closing could give its number away while a thread reads it.
                    self.channel.socket.shutdown(socket.SHUT_RDWR)
        if self.status >= 0:
            return f"exited with status {self.status}"
        return f"was ended by signal {-self.status} ({signal.strsignal(-self.status)})"

    def __del__(self) -> None:
        self.channel.socket.close()


class Turns:
    """Up to `slots` loads share the card, and a timing has it alone. Turns are given in the order of asking."""

    def __init__(self) -> None:
        self.slots = 1
        self._changed = threading.Condition()
        self._waiting: list[object] = []
        self._sharing, self._taken = 0, False

    @contextlib.contextmanager
    def take(self, alone: bool, check: Callable[[], None]) -> Iterator[None]:
        """`check` raises to end the wait."""
        ticket = object()
        with self._changed:
            self._waiting.append(ticket)
            try:
                check()
                while self._waiting[0] is not ticket or self._taken or self._sharing >= (1 if alone else self.slots):
                    self._changed.wait(POLL_SECONDS)
                    check()
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            self._sharing, self._taken = self._sharing + 1, alone
        try:
            yield
        finally:
            with self._changed:
                self._sharing, self._taken = self._sharing - 1, False
                self._changed.notify_all()
