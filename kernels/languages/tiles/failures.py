"""A failed compile in a tile language as a compiler's log, whose first line names the user's file and line."""

import re
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

from ...compile.messages import Request

_PRINTED_LINES = 20
_HOST_DESCRIPTOR = re.compile(r"tensor' object has no attribute '(load|store|block_shape|block_type)'")


def explain(error: BaseException, request: Request, printed: str) -> str:
    """`printed` is what its passes wrote before they failed."""
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    said = (getattr(each, "error_message", None) for each in chain if hasattr(each, "node"))
    message = next(filter(None, reversed(list(said))), None) or f"{type(chain[-1]).__name__}: {chain[-1]}"
    places = [place for each in chain for place in _places(each, request)]
    if reported := re.search(r"^(/.+?):(\d+):\d+: error: (.*)", printed, re.MULTILINE):
        places += [(Path(reported[1]), int(reported[2]))] if reported[1].startswith(request.scratch) else []
        message = reported[3]
    if _HOST_DESCRIPTOR.search(message):
        message += ". If it takes a host-side tensor descriptor, add `descriptor = { block = [...] }` to that buffer"
    if isinstance(error, ImportError):
        message += ". The kernel needs it: install it, or add its folder to `include`"
    if ptxas := re.search(r"^ptxas.*\b(error|fatal) *: *(.*)", message, re.MULTILINE):
        message = f"ptxas: {ptxas[2]}\n{message}"
    lines = [f"{request.path}: error: {message}"]
    if places:
        path, line = places[-1]
        quoted = path.read_text(encoding="utf-8").split("\n")[line - 1 : line]
        lines = [f"{path}({line}): error: {message}", *quoted]
        lines += (f"  called from {path}({line})" for path, line in reversed(list(dict.fromkeys(places))[:-1]))
    return "\n".join([*lines, *(line[:300] for line in printed.splitlines()[:_PRINTED_LINES])])


def _places(error: BaseException, request: Request) -> Iterator[tuple[Path, int]]:
    """In the user's files, from the outermost call inwards."""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_filename.startswith(request.scratch):
            yield Path(frame.f_code.co_filename), line
    # Triton gives the text of the function from its `def` on, and a line within that.
    source, line = getattr(error, "src", None), getattr(getattr(error, "node", None), "lineno", None)
    if isinstance(source, str) and line:
        files = (str(getattr(module, "__file__", "")) for module in list(sys.modules.values()))
        for path in (Path(each) for each in (request.path, *files) if each.startswith(request.scratch)):
            text = path.read_text(encoding="utf-8")
            if (start := text.find(source)) >= 0:
                yield path, text.count("\n", 0, start) + line
                return
