"""Running the user's command once, with the injected library in each of its processes."""

import os
import select
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from ...records.errors import InputError
from ...records.program import Ending
from ...system import supervisor
from ...system.environment import child_environment

INJECTION = "CUDA_INJECTION64_PATH"
TAIL_BYTES = 2**16
_LAST_FLUSH_SECONDS = 0.5  # The library looks for the stop file twenty times a second.
_LONGEST_WAIT_SECONDS = 1e8  # select() refuses much more.


@dataclass(frozen=True)
class Program:
    """A program is the user's command, with where and how it is run."""

    command: Sequence[str]
    folder: Path
    """Its working folder."""
    limit_s: float
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables that it gets on top of ours."""
    quiet: bool = False
    """Unless it is quiet, all that it prints goes to our standard error."""


@dataclass(frozen=True)
class Ended:
    """This says how and when the command ended."""

    how: Ending
    status: int | None
    seconds: float
    output: str = ""
    """The end of what it printed, if that was kept."""


def watching_variables(library: Path, cupti: Path, traces: Path) -> dict[str, str]:
    return {INJECTION: str(library), "MCTL_CAPTURE_CUPTI": str(cupti), "MCTL_CAPTURE_FOLDER": str(traces)}


def run_watched(program: Program, variables: Mapping[str, str], traces: Path, keeps_output: bool) -> Ended:
    """Nothing that it starts is left. Output that is neither kept nor hidden goes straight to the user's terminal."""
    if not program.folder.is_dir():
        raise InputError(f"the program's working folder, {program.folder}, does not exist", "name one that does")
    ours, theirs = socket.socketpair()
    started = time.monotonic()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, *program.command],
            stdin=theirs.fileno(),
            stdout=subprocess.PIPE if keeps_output or program.quiet else sys.__stderr__ or subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            cwd=program.folder,
            env=child_environment() | {"PWD": str(program.folder.absolute()), **program.environment, **variables},
            start_new_session=True,
        )
    output = _Output(process.stdout, program.quiet)
    with process, ours:  # Once our end closes, the supervisor kills whatever still runs.
        try:
            how = "exited" if output.read_until_end(ours, program.limit_s) else "timeout"
        except KeyboardInterrupt:
            how = "interrupted"
        seconds = time.monotonic() - started
        if how == "exited":
            return Ended(how, process.wait(), seconds, output.text)
        with suppress(OSError, KeyboardInterrupt):
            (traces / "stop").touch()
            output.read_until_end(ours, _LAST_FLUSH_SECONDS)
    return Ended(how, None, seconds, output.text)


class _Output:
    def __init__(self, pipe: IO[bytes] | None, quiet: bool) -> None:
        self._pipes = [pipe] if pipe else []
        self._echo = None if quiet else sys.__stderr__
        self._tail = bytearray()

    @property
    def text(self) -> str:
        return self._tail.decode(errors="replace")

    def read_until_end(self, channel: socket.socket, seconds: float) -> bool:
        """Whether the command ended in that time."""
        deadline = time.monotonic() + min(seconds, _LONGEST_WAIT_SECONDS)
        while (left := deadline - time.monotonic()) > 0:
            ready = select.select([channel, *self._pipes], [], [], left)[0]
            if self._pipes and self._pipes[0] in ready:
                self._read()
            elif ready:
                return True
        return False

    def _read(self) -> None:
        if not (data := os.read(self._pipes[0].fileno(), TAIL_BYTES)):
            self._pipes.clear()
        self._tail += data
        del self._tail[:-TAIL_BYTES]
        if self._echo:
            with suppress(OSError):
                self._echo.buffer.write(data)
                self._echo.flush()
