"""Where a project's ledger is opened, and where its locks are taken: never on a network file system."""

import hashlib
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import platformdirs

from ..records.errors import InfrastructureError
from ..system.filesystems import network_file_system
from ..system.locks import is_locked
from ..system.scratch import Scratch
from .working_copy import Leases, WorkingCopy

VARIABLE = "MCTL_STATE_DIR"
_FIX = f"set {VARIABLE} to a folder of yours on a local disk"


class Place:
    """This is a project's state folder as this machine can use it.

    On a local disk that can be written, the ledger is opened where it lies. Elsewhere a working copy of it is.
    """

    def __init__(self, state: Path) -> None:
        self.state = state

    @cached_property
    def network(self) -> str | None:
        """The type of the network file system that holds the folder."""
        return network_file_system(self.state)

    @cached_property
    def is_read_only(self) -> bool:
        return self.state.is_dir() and not os.access(self.state, os.W_OK)

    @cached_property
    def local(self) -> Path:
        """The folder for the open ledger and the locks. Raises InfrastructureError."""
        if self.is_read_only:
            self._scratch = Scratch()
            return self._scratch.path
        if not self.network:
            return self.state
        name = hashlib.sha256(os.fsencode(os.path.realpath(self.state))).hexdigest()[:16]
        return _local_root() / name

    def describe(self) -> str:
        """Raises InfrastructureError."""
        if self.is_read_only:
            return f"{self.state} cannot be written, so its tasks can only be read"
        if not self.network:
            return f"{self.state}, on a local disk"
        text = f"{self.state} is on {self.network}, so the ledger is opened in {self.local} and saved back"
        if other := Leases(self.state, self.local).other_machine():
            text += f"; {other} is writing it, so here it can only be read"
        return text + "".join(f"; other tasks are in --project {each}" for each in self.state.glob("set-aside/*"))

    def working_copy(self, ledger: Path) -> WorkingCopy | None:
        return None if self.local == self.state else WorkingCopy(ledger, self.local / ledger.name)

    def is_held_elsewhere(self, lock: Path) -> bool:
        """Whether a process that takes its locks in another folder may hold this one, which is relative."""
        if self.network:
            return Leases(self.state, self.local).other_machine() is not None
        return self.is_read_only and is_locked(self.state / lock)


def _local_root() -> Path:
    """Every process of a user must find the same one, so TMPDIR has no say."""
    own = f"mctl-{os.getuid()}"
    named = os.environ.get(VARIABLE)
    shared = (Path(each, own) for each in ([named] if named else ("/var/tmp", "/tmp", "/dev/shm")))
    for root in (*(() if named else (platformdirs.user_state_path("mctl") / "ledgers",)), *shared):
        if root.is_absolute() and not network_file_system(root):
            with suppress(OSError):
                root.mkdir(0o700, parents=True, exist_ok=True)
                if not root.is_symlink() and root.stat().st_uid == os.getuid():
                    return root
    why = (
        f"{VARIABLE}={named} is no full path on a local disk that you can write" if named else "no local disk was found"
    )
    raise InfrastructureError(f"the ledger cannot be opened on a network file system, and {why}", _FIX)
