"""The socket between two of the processes that judge a PyTorch target. mctl imports this too, so it needs no torch."""

import array
import contextlib
import json
import os
import pickle
import select
import signal
import socket
import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..messages import Failure, Fault

_HEADER = struct.Struct("!Q")
_MOST_REPLY_BYTES = 2**26
_MOST_DESCRIPTORS = 2
LOG_CHARACTERS = 6000

REASONS: dict[str, tuple[Fault, str]] = {
    "raised": ("raised", "it raised an exception"),
    "memory": ("out_of_memory", "it ran out of memory"),
    "outputs": ("wrong", "its outputs differ from the original's in number, shape, dtype or device"),
    "strides": ("wrong", "an output has neither the original's strides nor contiguous ones"),
    "alias": ("wrong", "an output shares memory with an input or a weight, and the original's does not"),
    "copy": ("wrong", "an output is a copy, where the original's shares memory with an input or a weight"),
    "reshaped": ("changed_input", "it changed the shape, the strides or the storage of an input"),
    "replaced": ("changed_weight", "it replaced a weight by one of another shape or dtype"),
    "reused": ("kept_result", "it uses the memory of an output that an earlier call returned"),
    "lazy": ("lazy_result", "an output is not a plain torch.Tensor"),
    "late": ("other_stream", "an output was still being written after the call's work on the current stream had ended"),
    "thread": ("other_thread", "a thread of its own outlived the call"),
    "patched": ("patched", "it changed a part of torch, of the timer or of the global settings"),
}
"""What a candidate's process may say against its candidate. It names a key, so none of its text reaches a `detail`."""


class RejectedError(Exception):
    """A candidate lost its trial."""

    def __init__(self, fault: Fault, detail: str, log: str = "") -> None:
        super().__init__(detail)
        self.failure = Failure(fault, detail, log)


class BrokenRuleError(Exception):
    """This is raised in a candidate's process, with a key of `REASONS`."""

    def __init__(self, reason: str, log: str = "") -> None:
        super().__init__(reason)
        self.reason, self.log = reason, log


@dataclass(frozen=True)
class Subject:
    """The subject is the candidate's process that the judge is asked about. Its socket travels with the request."""

    pid: int
    number: int
    """No two loads have the same."""
    loaded_shapes: frozenset[int]
    load_seconds: float
    """The limit of a call that may have to compile."""


@dataclass(frozen=True)
class Trying:
    """The judge sends this before it runs the original on a probe, which may end its process, and None after."""

    probe: str | None


class Channel:
    """Requests are pickled. A candidate's process is not trusted, so it replies in JSON."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.descriptors: list[int] = []
        """Those that came with the last message."""

    @classmethod
    def of(cls, descriptor: int) -> "Channel":
        os.set_inheritable(descriptor, False)
        return cls(socket.socket(fileno=descriptor))

    def send(self, message: object, descriptors: Sequence[int] = (), timeout_s: float | None = None) -> None:
        self.send_bytes(pickle.dumps(message), descriptors, timeout_s)

    def send_bytes(self, body: bytes, descriptors: Sequence[int] = (), timeout_s: float | None = None) -> None:
        self.socket.settimeout(timeout_s)
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))] if descriptors else []
        data = _HEADER.pack(len(body)) + body
        sent = self.socket.sendmsg([data], rights, socket.MSG_NOSIGNAL)
        if sent < len(data):
            self.socket.sendall(data[sent:], socket.MSG_NOSIGNAL)

    def receive(self) -> Any:  # noqa: ANN401 - whatever was sent
        return pickle.loads(self._read(_HEADER.unpack(self._read_header(None))[0], None))

    def poll(self, timeout_s: float, events: int = select.POLLIN) -> bool:
        poller = select.poll()
        poller.register(self.socket, events)
        return bool(poller.poll(timeout_s * 1000))

    def has_hung_up(self, timeout_s: float = 0) -> bool:
        return self.poll(timeout_s, select.POLLHUP)

    def ask_candidate(self, request: object, timeout_s: float) -> Any:  # noqa: ANN401 - any JSON
        """Raises RejectedError. After `crashed` and `hung`, the process must be killed."""
        deadline = time.monotonic() + timeout_s
        try:
            self.send(request, timeout_s=max(timeout_s, 1e-3))
            (size,) = _HEADER.unpack(self._read_header(deadline))
            if size > _MOST_REPLY_BYTES:
                raise ValueError(size)
            reply = json.loads(self._read(size, deadline))
            if "reason" in reply:
                raise RejectedError(*REASONS[reply["reason"]], str(reply["log"])[-LOG_CHARACTERS:])
            return reply["value"]
        except TimeoutError:
            raise RejectedError("hung", f"it did not answer within {timeout_s:.3g} s") from None
        except (EOFError, OSError):
            raise RejectedError("crashed", "its process ended") from None
        except (ValueError, TypeError, KeyError, RecursionError):
            raise RejectedError("crashed", "its process sent something that is no reply") from None

    def _read_header(self, deadline: float | None) -> bytes:
        if deadline is not None:  # A candidate's process gets no descriptor accepted.
            return self._read(_HEADER.size, deadline)
        self.socket.settimeout(None)
        first, self.descriptors, _, _ = socket.recv_fds(self.socket, _HEADER.size, _MOST_DESCRIPTORS)
        return first + self._read(_HEADER.size - len(first), None)

    def _read(self, size: int, deadline: float | None) -> bytes:
        data = bytearray()
        while len(data) < size:
            self.socket.settimeout(None if deadline is None else min(max(deadline - time.monotonic(), 1e-3), 2e6))
            if not (chunk := self.socket.recv(min(size - len(data), 2**20))):
                raise EOFError
            data += chunk
        return bytes(data)


def kill_session(leader: int) -> None:
    """Kill a process and all that it started. Its group is not enough, since ninja gives each compiler its own."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(leader, signal.SIGKILL)
    for entry in Path("/proc").iterdir():
        with contextlib.suppress(OSError, ValueError):
            if os.getsid(member := int(entry.name)) == leader:
                os.kill(member, signal.SIGKILL)
