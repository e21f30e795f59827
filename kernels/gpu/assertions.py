"""What the driver prints for a device `assert` that fails."""

import re

_THREAD = re.compile(r"block: \[[\d, ]+\], thread: \[[\d, ]+\] Assertion `(.*)` failed")
_PLACE = re.compile(r"([^/]{1,255}?:\d+): ")
_MOST_CHARACTERS = 500


def assertion_in(output: str) -> str | None:
    """The first one's file, line and text. Before the thread, a line has the file's path, the line and the function."""
    if not (failed := _THREAD.search(output)):
        return None
    head = output[: failed.start()].rpartition("\n")[2]
    place = _PLACE.search(head[-8 * _MOST_CHARACTERS :])
    return (f"{place[1]}: " if place else "") + failed[1][:_MOST_CHARACTERS]
