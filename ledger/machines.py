"""One machine at a time has a ledger open. SQLite's write-ahead log needs shared memory, which no network carries.

This guards a shared disk that is not known as one, such as a folder that a virtual machine shares with its host.
"""

import fcntl
import os
import platform
from contextlib import suppress
from pathlib import Path

from ..records.errors import InfrastructureError

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def this_machine() -> tuple[str, str]:
    """What tells its kernel from any other, and its name. Containers on one kernel do share memory."""
    try:
        return _BOOT_ID.read_text(encoding="ascii").strip(), platform.node()
    except OSError:
        return platform.node(), platform.node()


def claim(ledger: Path) -> int:
    """A descriptor that keeps other machines out until it is closed. Callers must take turns."""
    kernel, name = this_machine()
    descriptor = os.open(ledger.with_suffix(".machine"), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    try:
        with suppress(BlockingIOError):  # It is in use, and the file says where.
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            _record(descriptor, f"{kernel}\n{name}".encode())
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        holder, _, its_name = os.pread(descriptor, 512, 0).decode(errors="replace").partition("\n")
        if its_name and holder != kernel:
            problem = f"{ledger} is open on {its_name}, and using it from two machines at once would damage it"
            raise InfrastructureError(problem, f"run this command on {its_name}, or wait until mctl has ended there")
    except BaseException:
        os.close(descriptor)
        raise
    return descriptor


def _record(descriptor: int, identity: bytes) -> None:
    """On a full disk the file stays empty, and the ledger can still be read."""
    if os.pread(descriptor, 512, 0) != identity:
        os.ftruncate(descriptor, 0)
        with suppress(OSError):
            os.pwrite(descriptor, identity, 0)
