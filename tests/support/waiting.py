import time
from contextlib import suppress
from pathlib import Path


def until(condition, seconds=60):
    """The condition's first true value. The limit is only there to end a test that has already failed."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def children(pid):
    """Each thread lists its own, and a thread may end while they are read."""
    with suppress(FileNotFoundError, ProcessLookupError):
        threads = [each.name for each in Path(f"/proc/{pid}/task").iterdir()]
        return [int(child) for each in threads for child in proc_file(pid, f"task/{each}/children").split()]
    return []


def proc_file(pid, name):
    """Empty if the process has ended, as those that earlier tests left may do at any moment."""
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except (FileNotFoundError, ProcessLookupError):
        return b""


def is_gone(pid):
    """A zombie counts: a container's first process may never reap it."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True
