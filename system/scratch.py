"""Temporary files: scratch folders that do not pile up even when their owner is killed, and a new file's draft."""

import contextlib
import errno
import fcntl
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

from ..records.errors import InfrastructureError, InputError

PREFIX = "mctl-scratch-"


class Scratch:
    """A scratch folder is locked for as long as its owner lives. One that nobody has locked is abandoned."""

    def __init__(self) -> None:
        remove_abandoned()
        try:
            while not self._make():
                pass
        except OSError as error:
            fix = "free some disk space, or point TMPDIR at a folder that has it"
            raise InfrastructureError(f"cannot make a scratch folder: {error}", fix) from None
        # Also when its owner fails before it can arrange for that.
        self.remove = weakref.finalize(self, _remove, self.path, self._lock, os.getpid())

    def _make(self) -> bool:
        """False if another process took the new folder for abandoned before it was locked."""
        self.path = Path(tempfile.mkdtemp(prefix=PREFIX))
        try:
            self._lock = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        with contextlib.suppress(OSError):  # Where a folder cannot be locked, nobody can take it either.
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        if not (exists := self.path.exists()):
            os.close(self._lock)
        return exists


def _remove(folder: Path, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # Otherwise a fork of the owner is exiting.
        shutil.rmtree(folder, ignore_errors=True)
    os.close(lock)


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Another process finds the whole file or none of it. Raises OSError."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"draft-{os.urandom(8).hex()}")
    try:
        draft.touch(mode, exist_ok=False)
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def creating(path: Path, fix: str) -> Iterator[None]:
    """For a block that makes this file or folder for the user. If it fails, no part is left to block the next try."""
    existed = os.path.lexists(path)
    try:
        yield
    except BaseException as error:
        if not existed and not isinstance(error, FileExistsError):
            shutil.rmtree(path, ignore_errors=True)
            with contextlib.suppress(OSError):
                path.unlink()
        if not isinstance(error, OSError):
            raise
        fix = "free some disk space, or name another place" if error.errno in (errno.ENOSPC, errno.EDQUOT) else fix
        raise InputError(f"cannot write {path}: {error.strerror}", fix) from None


def remove_abandoned() -> None:
    with contextlib.suppress(OSError):  # On a full disk, Python finds no temporary folder at all.
        for folder in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
            with contextlib.suppress(OSError):
                _remove_unless_locked(folder)


def _remove_unless_locked(folder: Path) -> None:
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        if os.fstat(lock).st_uid == os.getuid():
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
    finally:
        os.close(lock)
