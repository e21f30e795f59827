"""The real command, in a real pseudo-terminal."""

import os
import pty
import select
import subprocess
import sys
import termios
import time
from contextlib import suppress

import pytest

from mctl.records.errors import InputError

pytestmark = pytest.mark.slow

TUNE = "/tune fill.toml --objective registers --trials 9000 --strategy random\r"


class Terminal:
    def __init__(self, *arguments):
        self.master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (24, 80))
        self.output = b""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "mctl", *arguments],
            preexec_fn=lambda: os.login_tty(slave),
            env=os.environ | {"TERM": "xterm-256color"},
        )
        os.close(slave)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.output[-2000:]
            try:
                if select.select([] if self.master is None else [self.master], [], [], 0.05)[0]:
                    self.output += os.read(self.master, 1 << 16)
            except OSError:  # The app has ended.
                self.close()

    def sees(self, text):
        self.until(lambda: text.encode() in self.output)

    def type(self, text):
        os.write(self.master, text.encode())

    def close(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None


@pytest.fixture
def terminal(project, no_gpu, endless):
    opened = Terminal(str(project.folder))
    opened.sees("for a tuning")
    yield opened
    opened.close()
    opened.process.kill()
    opened.process.wait()
    with suppress(InputError):
        project.stop(None, "the test")


def test_case_19_a_terminal_that_closes_on_an_open_question_approves_nothing(terminal, project):
    terminal.type(TUNE)
    terminal.sees("Approval needed")
    terminal.close()

    terminal.until(lambda: terminal.process.poll() is not None and not project.status().live)
    assert project.status().state == "denied"
    assert project.trials() == []
    assert any(each.what.startswith("Not approved") and each.by == "nobody" for each in project.decisions())


@pytest.mark.real_processes
def test_an_approved_task_outlives_the_app_which_says_so(terminal, project):
    terminal.type(TUNE)
    terminal.sees("Approval needed")
    terminal.type("\x07")
    terminal.sees("Approve once")
    terminal.type("\r")
    terminal.until(lambda: project.status().state == "running")
    terminal.type("\x11")

    terminal.sees(f"Task {project.task().id} (fill.toml) goes on")
    assert terminal.process.wait(30) == 0
    so_far = len(project.trials())
    terminal.until(lambda: len(project.trials()) > so_far)


def test_without_a_terminal_it_says_what_to_use(tmp_path):
    done = subprocess.run([sys.executable, "-m", "mctl", str(tmp_path)], capture_output=True, text=True, input="")
    assert done.returncode == 2
    assert "needs a terminal" in done.stderr and "mctl tune" in done.stderr
