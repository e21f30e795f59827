"""The `mctl` command, which also notes how long each call to one of its workers takes, in the file MCTL_CALLS."""

import json
import os
import time
from operator import methodcaller
from pathlib import Path

from mctl.cli import main
from mctl.system.worker import Worker

_call = Worker.call


def call(worker: Worker, request: object, timeout_s: float | None) -> object:
    started = time.time()
    try:
        return _call(worker, request, timeout_s)
    finally:
        if request is not None:  # That one only greets a compile worker.
            name = request.__reduce__()[1][0] if isinstance(request, methodcaller) else "compile"
            with Path(os.environ["MCTL_CALLS"]).open("a") as file:
                file.write(json.dumps([str(name), started, time.time()]) + "\n")


if __name__ == "__main__":
    Worker.call = call
    main()
