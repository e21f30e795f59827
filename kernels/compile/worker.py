"""The compile worker, which runs the toolchain that each request names, one program at a time.

A hung NVRTC call can only be ended by killing its process, and threads in one process share a lock. A worker starts
on every core at once, so it imports little and speaks in plain tuples.
"""

import os
from pkgutil import resolve_name

from ...system.worker import attach_to_parent, serve
from . import nvrtc
from .messages import Compiled, Identity, Request


def handle(request: Request | None) -> Compiled | Identity | str:
    """None, the first message, asks which NVRTC it has. Text in reply says why a compiler cannot be loaded."""
    return nvrtc.identify() if request is None else resolve_name(request.compile)(request)


if __name__ == "__main__":
    os.nice(5)  # The GPU worker and the Manager need little time, and need it at once.
    attach_to_parent()
    nvrtc.identify()  # A worker that was started ahead loads it while it waits.
    serve(handle)
