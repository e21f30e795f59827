"""The spare runner of the app and the MCP server, with real processes."""

import os
import signal
import subprocess
import sys

import pytest

from mctl.cli import runners, wiring
from mctl.records.plan import TaskRequest
from support.targets import write_target
from support.waiting import children, is_gone, until

pytestmark = pytest.mark.real_processes


@pytest.fixture
def front_end(tmp_path, monkeypatch):
    """A project that keeps a spare, and the function that waits for that spare's process."""
    monkeypatch.setattr(runners, "FIRST_SPARE_SECONDS", 0)
    write_target(tmp_path, "y[i] = x[i];", "V = [1, 2]", preamble="#ifndef V\n#define V 1\n#endif")
    project = wiring.open_project(tmp_path, keeps_spare=True)
    own = project.backend.runners(project.folder)
    yield project, lambda: until(lambda: own._spare).process
    own._keeps_spare = False
    if own._spare:
        own._spare.lifeline.close()


def ended(project):
    task_id = project.start(TaskRequest(target="k.toml", objective="registers", arch="sm_90"), "a test")
    return until(lambda: project.handoff(task_id))


@pytest.mark.slow
def test_the_spare_runs_the_next_task_under_the_settings_of_that_moment(front_end, tmp_path):
    project, spare = front_end
    first = spare()
    until(lambda: len(children(first.pid)) > 1)
    assert not (tmp_path / ".mctl").exists()
    (tmp_path / "mctl.toml").write_text('[policy]\ncompile = "deny"\n')
    assert ended(project).state == "denied"
    assert until(lambda: first.poll() is not None) and first.returncode == 0
    assert spare() is not first


ECHO = """import os, sys
from mctl.cli.runners import await_assignment
if assignment := await_assignment():
    print(os.getpid(), os.environ.get("CARD"), assignment.task_id, os.read(assignment.lock, 9).decode())
"""


@pytest.mark.parametrize("change", [None, "killed", "environment"])
def test_a_spare_serves_only_while_it_lives_and_its_environment_holds(tmp_path, monkeypatch, change):
    own, log = runners.Runners([sys.executable, "-P", "-c", ECHO]), tmp_path / "log"
    own._spare = own._launch(subprocess.DEVNULL)
    spare = own._spare.process
    if change == "killed":
        spare.kill()
        spare.wait()
    if change == "environment":
        monkeypatch.setenv("CARD", "7")
    (tmp_path / "lock").write_text("held")
    with (tmp_path / "lock").open() as lock:
        own.start(runners.Assignment("a1", True, lock.fileno()), log)
    pid, card, *rest = until(lambda: log.read_text().endswith("\n") and log.read_text()).split()
    assert (int(pid) == spare.pid, card == "7", rest) == (change is None, change == "environment", ["a1", "held"])
    until(lambda: spare.poll() is not None)


@pytest.mark.slow
def test_a_spare_and_its_workers_end_when_the_server_is_killed(tmp_path):
    command = [sys.executable, "-P", "-m", "mctl", "mcp", "--project", str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as server:
        (spare,) = until(lambda: children(server.pid))
        workers = until(lambda: len(found := children(spare)) > 1 and found)
        os.kill(server.pid, signal.SIGKILL)
    until(lambda: all(map(is_gone, (spare, *workers))))
