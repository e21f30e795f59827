import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.apply.flow import ApplyFlow
from mctl.control.export.base import TaskResult
from mctl.control.project.project import Project
from mctl.control.project.reread import hashes_of, hashes_then, read_again
from mctl.control.task.run import StoppedError
from mctl.control.task.settings import Settings
from mctl.kernels.load.target import read_target
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.records.rewrite import Submission
from support.simulated import Simulated
from support.targets import run_task, write_target

REFERENCE = '[check]\nreference = "../expected.py:expected"'


def opened(folder):
    return Project(folder, Settings(), Simulated(time_ms=lambda v: 2 - v), target_kinds)


def written(folder):
    """Its target is in a subfolder and names a script, whose full path is part of the target's hash."""
    (folder / "src").mkdir(parents=True)
    (folder / "expected.py").write_text("def expected(x, y, n):\n    return {'y': x}\n")
    return write_target(
        folder / "src", "y[i] = x[i] + 0 * V;", preamble="#ifndef V\n#define V 0\n#endif", tables=REFERENCE
    )


def stopped(folder):
    class Stopping(Simulated):
        def evaluate(self, candidate, rival_ms):
            if int(candidate.cubin):
                raise StoppedError("a test")
            return super().evaluate(candidate, rival_ms)

    assert run_task(Stopping(time_ms=lambda v: 2 - v), written(folder), folder).handoff.state == "stopped"


def resume(folder):
    project = opened(folder)
    project.run(*project.reopen(None, "a test"), APPROVAL_CLASSES)
    return project.task()


def test_a_copy_resumes_on_its_own_files(tmp_path):
    stopped(tmp_path / "first")
    copy = shutil.copytree(tmp_path / "first", tmp_path / "it's a copy é")
    for name, edit in (("k.cu", "// edited"), ("k.toml", "rtol = 0.5")):
        text = (path := copy / "src" / name).read_text()
        path.write_text(text + edit)
        refused = resume(copy)
        assert (refused.state, refused.error.problem.rpartition(": ")[2]) == ("refused", f"{path} changed")
        path.write_text(text)
        with closing(sqlite3.connect(copy / ".mctl/ledger.db")) as ledger:
            assert str(copy) in ledger.execute("select record from tasks").fetchone()[0]
    task = resume(copy)
    assert (task.state, task.plan.file) == ("finished", str(copy / "src/k.toml"))
    assert str(tmp_path / "first") not in task.model_dump_json()
    assert opened(tmp_path / "first").task().state == "stopped"


def test_a_moved_project_applies_exports_and_takes_a_rewrite(tmp_path):
    run_task(Simulated(time_ms=lambda v: 2 - v), written(tmp_path / "first"), tmp_path / "first")
    project = opened(moved := (tmp_path / "first").rename(tmp_path / "moved"))
    assert {change.path for change in ApplyFlow(project, None).patch.changes} >= {moved / "src/k.cu"}
    assert TaskResult(project, None).target().path == moved / "src/k.toml"
    assert str(tmp_path / "first") not in project.task().plan.model_dump_json()
    rewrite = Submission(name="again", text=(moved / "src/k.cu").read_text(), by="a test")
    project.run(*project.submit(None, rewrite), APPROVAL_CLASSES)
    assert (project.task().state, len(project.lineage())) == ("finished", 1)

    project = opened(again := moved.rename(tmp_path / "moved again"))
    (again / "expected.py").write_text("def expected(x, y, n):\n    return {'y': -x}\n")
    with pytest.raises(InputError, match=r"^expected\.py changed since task"):
        ApplyFlow(project, None)


def test_files_beside_the_project_follow_when_they_move_with_it(tmp_path):
    path = written(tmp_path / "repository")
    run_task(Simulated(), path)
    task = opened((tmp_path / "repository").rename(tmp_path / "renamed") / "src").task()
    assert str(tmp_path / "renamed/expected.py") in hashes_then(task)
    assert hashes_then(task) == hashes_of(read_again(task))


def test_a_target_named_through_a_link_belongs_to_the_project(tmp_path):
    written(tmp_path / "real")
    (tmp_path / "alias").symlink_to("real")
    os.close(opened(tmp_path / "real").create(TaskRequest(target=str(tmp_path / "alias/src/k.toml")), "a test")[1])
    copy = shutil.copytree(tmp_path / "real", tmp_path / "copy")
    assert opened(copy).task().plan.file == str(copy / "src/k.toml")


def test_a_task_stored_by_the_first_release_resumes_where_its_files_are_now(tmp_path):
    """The dump was made in another folder from these very files, and stopped after the baseline."""
    written(tmp_path)
    (tmp_path / ".mctl").mkdir()
    with closing(sqlite3.connect(tmp_path / ".mctl/ledger.db")) as ledger:
        ledger.executescript(Path(__file__).with_name("stopped_m004.sql").read_text())
    task = resume(tmp_path)
    assert (task.state, task.error) == ("finished", None)
    assert task.environment.sources == read_target(tmp_path / "src/k.toml").hashes
