"""The lock that gives a GPU to one task at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...records.errors import InfrastructureError

LOCK_FOLDER = Path("/tmp")  # Not TMPDIR, which differs between users and jobs that share the card.


@contextmanager
def gpu_lock(uuid: str) -> Iterator[None]:
    """Two tasks never use one GPU at once, whichever project or user they belong to."""
    path = LOCK_FOLDER / f"mctl-{uuid}.lock"
    try:
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)  # It may be another user's file.
        except FileNotFoundError:
            descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW)
            os.fchmod(descriptor, 0o644)
    except OSError as error:
        raise InfrastructureError(f"cannot open the GPU's lock {path}: {error.strerror}", "make it readable") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
