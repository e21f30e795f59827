"""What the user's program or its build printed, inside a message. The user reads it, and no model does."""

import re

_OPEN, _CLOSE = "\u27e6", "\u27e7"
_QUOTED = re.compile(f"{_OPEN}[^{_CLOSE}]*{_CLOSE}?")  # A message may have been cut short.


def quoted(output: str) -> str:
    return f"{_OPEN}{output.replace(_CLOSE, ']')}{_CLOSE}"


def without_output(text: str) -> str:
    return _QUOTED.sub("(what it printed is shown to the user alone)", text)
