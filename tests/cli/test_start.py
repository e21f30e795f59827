"""What a command sets going, and what it loads, before a task is approved."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.real_processes

WATCHED = """
import atexit, json, sys
import mctl.cli
mctl.cli.DRIVER_FILES = (sys.argv.pop(1),)
started = []
def note(event, arguments):
    if event == "subprocess.Popen" and "mctl.kernels.gpu.worker" in arguments[1]:
        started.append("pydantic" in sys.modules)
sys.addaudithook(note)
def report():
    from mctl.system.worker import _started_ahead
    print(json.dumps({"after_imports": started, "unused": sum(map(len, _started_ahead.values()))}))
atexit.register(report)
mctl.cli.main()
"""


def watched(folder, driver_file, *words):
    command = [sys.executable, "-P", "-c", WATCHED, driver_file, *words]
    done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def test_a_task_takes_the_gpu_worker_that_started_before_the_imports(tmp_path):
    found = watched(tmp_path, os.devnull, "tune", "rmsnorm")
    assert (found["after_imports"][0], found["unused"]) == (False, 0)


def test_no_worker_starts_ahead_without_a_driver_or_for_a_command_that_only_reads(tmp_path):
    assert watched(tmp_path, str(tmp_path / "absent"), "tune", "--help")["after_imports"] == []
    assert watched(tmp_path, os.devnull, "status", "--help")["after_imports"] == []
