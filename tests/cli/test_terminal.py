"""A task started from a terminal, and what people and terminals do to it."""

import fcntl
import json
import os
import pty
import signal
import termios

import pytest

from mctl.records.plan import TaskRequest
from support.targets import write_target
from support.waiting import children, is_gone, until

pytestmark = pytest.mark.slow

TUNE = ("tune", "spills", "--objective", "registers", "--arch", "sm_90")


def at_the_prompt(mctl, typed_early=b""):
    ours, theirs = pty.openpty()
    os.write(ours, typed_early)
    process = mctl.start(
        *TUNE,
        "--trials",
        2,
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    os.close(theirs)
    shown = b""
    while b"Run this?" not in shown:
        shown += os.read(ours, 4096)
    assert b"nvrtc --gpu-architecture=sm_90" in shown
    return process, ours


def drain(terminal):
    try:
        while os.read(terminal, 4096):
            pass
    except OSError:
        os.close(terminal)


@pytest.mark.parametrize(
    ("early", "typed", "status"), [(b"", b"y\n", 0), (b"y\n", b"\n", 3), (b"", b"yes, and also\n", 3)]
)
def test_only_a_plain_yes_after_the_question_approves(mctl, project, early, typed, status):
    process, terminal = at_the_prompt(mctl, early)
    os.write(terminal, typed)
    drain(terminal)
    assert (process.wait(), len(project.trials())) == (status, 0 if status else 2)


def test_a_terminal_that_closes_on_an_open_question_is_a_no(mctl, project):
    process, terminal = at_the_prompt(mctl)
    os.close(terminal)
    process.wait()
    assert (project.status().state, project.trials()) == ("denied", [])
    assert ("Not approved: compile", "the terminal closed") in [(each.what, each.why) for each in project.decisions()]


@pytest.mark.real_processes
def test_a_runner_killed_on_an_open_question_leaves_it_not_approved(mctl, project):
    process, terminal = at_the_prompt(mctl)
    process.kill()
    process.wait()
    os.close(terminal)
    assert (project.questions(), project.status().state) == ([], "interrupted")
    assert "Not approved: compile" in [each.what for each in project.decisions()]


def test_another_process_can_answer(mctl, project):
    task_id = project.start(TaskRequest(target="spills", objective="registers", trials=2), "a test", attended=False)
    mctl("approve", task_id, status=3)
    mctl("approve", task_id, "--approve", "compile")
    assert until(project.handoff).counts == {"ok": 2}


def searching(mctl, project, tmp_path):
    """No machine ends this search before the test has acted."""
    endless = write_target(tmp_path, "y[i] = V;", "V = { min = 1, max = 9000 }")
    process = mctl.start("tune", endless, *TUNE[2:], "--trials", 9000, "--approve", "all", "--json")
    until(lambda: project.task_ids() and project.status().counts.get("ok", 0) >= 4)
    return process, children(process.pid)


@pytest.mark.real_processes
def test_ctrl_c_leaves_a_partial_handoff(mctl, project, tmp_path):
    process, workers = searching(mctl, project, tmp_path)
    process.send_signal(signal.SIGINT)
    handoff = json.loads(process.communicate()[0])
    assert (handoff["state"], handoff["verdict"], handoff["confirmed"]) == ("stopped", "inconclusive", False)
    assert all(map(is_gone, workers))


@pytest.mark.real_processes
def test_after_sigkill_resume_keeps_what_was_finished(mctl, project, monkeypatch, tmp_path):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    process, workers = searching(mctl, project, tmp_path)
    process.kill()
    process.communicate()
    assert until(lambda: all(map(is_gone, workers)))
    kept = [trial for trial in project.trials() if trial.status == "ok"]
    assert project.status().state == "interrupted"
    process = mctl.start("resume", "--approve", "compile", "--json")
    until(lambda: project.status().counts["ok"] >= len(kept) + 4)
    project.stop(None, "a test")
    assert json.loads(process.communicate()[0])["state"] == "stopped"
    trials = project.trials()
    assert all(trial in trials for trial in kept)
    assert len({repr(trial.params) for trial in trials}) == len(trials)
    assert list((tmp_path / "tmp").iterdir()) == []
