"""Commands and wiring. Nothing else knows which compiler, device or model is in use."""

import gc
import os
import sys
from contextlib import suppress

DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")  # The second is WSL's.
_MEASURING = {"tune", "compare", "resume", "submit", "runner"}


def main() -> None:
    gc.disable()  # Until the imports are done. Searching them for garbage is a fifth of a `mctl status`.
    _drop_relative_path_entries()
    if _MEASURING.intersection(sys.argv[1:2]) and any(map(os.path.exists, DRIVER_FILES)):
        _start_gpu_worker()
    from .app import run

    run()


def _drop_relative_path_entries() -> None:
    """With `.` or an empty entry on the PATH, a repository's own `git` or `ncu` would be taken for the real one."""
    if "PATH" in os.environ:
        os.environ["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path())) or os.defpath


def _start_gpu_worker() -> None:
    """Its imports take as long as the command's own. It leaves the driver alone until a task asks it something."""
    from ..kernels.gpu import ENVIRONMENT, WORKER_MODULE
    from ..system.worker import python_command, start_ahead

    with suppress(OSError):  # A shortage is reported by the task that needs the worker.
        start_ahead(python_command(WORKER_MODULE), ENVIRONMENT)
