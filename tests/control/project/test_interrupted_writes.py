"""Real signals, sent to a real process between two of its renames."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from mctl.cli.wiring import open_project

pytestmark = pytest.mark.slow

OLD, NEW = b"// caf\xe9\r\nint width = 64;\r\n", b"// caf\xe9\r\nint width = 256;\r\n"
BEFORE, AFTER = {"a.cu": OLD, "b.toml": OLD}, {"a.cu": NEW, "made.h": NEW, "b.toml": NEW}
WRITER = f"""# Forked
import os, sys, threading, time
from pathlib import Path
from mctl.cli.wiring import open_project
from mctl.system.signals import wait_for_threads
from mctl.control.project.file_writes import JointWrite
from mctl.kernels.patch.changes import Change

number, after_renames, where = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
rename, renames = Path.replace, []

def replace(source, target):
    if not after_renames:
        os.kill(os.getpid(), number)
    renames.append(rename(source, target))
    if len(renames) == after_renames:
        os.kill(os.getpid(), number)
        time.sleep(0.2 if where == "thread" else 0)

Path.replace = replace
project = open_project()
changes = [Change(project.folder / name, {BEFORE}.get(name), text) for name, text in {AFTER}.items()]
arguments = JointWrite(project.folder, changes, "why"), print, threading.Event(), ["write"]
if where == "thread":
    wait_for_threads()
    threading.Thread(target=project.ask, args=arguments, daemon=True).start()
    time.sleep(60)
else:
    project.ask(*arguments)
"""


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name, text in BEFORE.items():
        (folder / name).write_bytes(text)
        (folder / name).chmod(0o640)
    return folder


def interrupt(folder, number=signal.SIGKILL, after_renames=2, where="main"):
    command = [sys.executable, "-P", "-c", WRITER, str(int(number)), str(after_renames), where]
    ended = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    assert ended.returncode == -number, ended.stderr.decode()


def files(folder):
    """A draft folder that is left over shows as None."""
    return {p.name: p.read_bytes() if p.is_file() else None for p in folder.iterdir() if p.name != ".mctl"}


@pytest.mark.parametrize("where", ["main", "thread"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name)
def test_a_signal_takes_effect_once_every_file_is_written(folder, number, where):
    interrupt(folder, number, 1, where)
    assert files(folder) == AFTER
    assert open_project(folder).decisions()[-1].what == "Approved: write"


@pytest.mark.parametrize(
    ("after_renames", "left", "outcome"), [(0, BEFORE, "undone"), (2, BEFORE, "undone"), (3, AFTER, "complete")]
)
def test_the_next_command_settles_a_killed_write_once(folder, capsys, after_renames, left, outcome):
    interrupt(folder, after_renames=after_renames)
    assert None in files(folder).values()
    project = open_project(moved := folder.rename(folder.with_name("moved")))
    assert files(moved) == left
    assert (moved / "a.cu").stat().st_mode & 0o777 == 0o640
    said = f"An interrupted write of a.cu, made.h, b.toml was {outcome}."
    assert (capsys.readouterr().err.strip(), project.decisions()[-1].why) == (said, said)
    assert project.recover() is None


@pytest.mark.parametrize(
    ("edits", "others", "outcome"),
    [
        ({"a.cu": NEW + b"// mine\n"}, AFTER, "finished"),
        ({"a.cu": OLD + b"// saved from an editor that still held the old text\n"}, BEFORE, "undone"),
        ({"b.toml": b"all mine\n"}, BEFORE, "undone"),
        ({"a.cu": NEW + b"// mine\n", "b.toml": OLD + b"# mine\n"}, AFTER, "may be missing from b.toml"),
    ],
)
def test_an_edit_since_the_kill_is_kept(folder, capsys, edits, others, outcome):
    interrupt(folder)
    for name, text in edits.items():
        (folder / name).write_bytes(text)
    open_project(folder)
    assert files(folder) == others | edits
    assert outcome in capsys.readouterr().err


@pytest.mark.parametrize("whose", ["a copy's", "another user's"])
def test_a_journal_from_elsewhere_writes_nothing(folder, tmp_path, capsys, whose):
    interrupt(folder)
    if whose == "a copy's":
        folder = shutil.copytree(folder, tmp_path / "copy")
    else:
        shutil.rmtree(os.environ["XDG_CONFIG_HOME"])
    found = files(folder)
    assert open_project(folder).recover() is None
    assert files(folder) == found
    assert "that you did not approve in this folder" in capsys.readouterr().err
