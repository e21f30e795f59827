"""One runner owns a task. It holds a file lock, which the system frees however the runner ends."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..records.errors import InfrastructureError

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)  # As on Lustre that is mounted without `flock`.


def try_lock(path: Path) -> int | None:
    """A descriptor that holds the lock until it, and every copy that a child inherits, is closed."""
    descriptor = _open(path)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_locked(path: Path) -> bool:
    """For a lock in a folder that cannot be written."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """One process or thread at a time; the others wait. In a cache on a disk that has no locks, none waits."""
    descriptor = _open(path)
    try:
        _where_possible(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        release(descriptor)


def _where_possible(descriptor: int, operation: int) -> None:
    try:
        fcntl.flock(descriptor, operation)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise


def _open(path: Path) -> int:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        fix = "check its permissions and the free disk space"
        raise InfrastructureError(f"cannot make a lock in {path.parent}: {error.strerror}", fix) from None


def release(descriptor: int) -> None:
    """Closing alone is not enough: a child that another thread has just forked holds a copy until its exec."""
    _where_possible(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)
