"""A ledger that cannot be trusted is named, and no command changes a byte of it."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from mctl.cli.wiring import open_project
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from support.simulated import Simulated
from support.targets import run_task, write_target

PAGE_BYTES = 4096


@pytest.fixture
def ledger(tmp_path):
    """As a killed runner leaves it: the task is live, and the last writes are still in the write-ahead log."""
    (first := tmp_path / "first").mkdir()
    run_task(Simulated(), write_target(first, "y[i] = V;", "V = { min = 0, max = 59 }"), strategy="random")
    with closing(sqlite3.connect(first / ".mctl/ledger.db", isolation_level=None)) as db:
        db.execute("pragma wal_checkpoint(truncate)")
        db.execute("update tasks set record = json_set(record, '$.state', 'running')")
        shutil.copytree(first, tmp_path / "copy", ignore=shutil.ignore_patterns("*-shm"))
    return tmp_path / "copy/.mctl/ledger.db"


def overwrite(path, at, data):
    with path.open("r+b") as file:
        file.seek(at)
        file.write(data)


def in_a_trial(path):
    return path.read_bytes().index(b'"id":30,"pass_id"')


def execute(path, sql):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(sql)


def alone(path, data):
    path.with_name("ledger.db-wal").unlink()
    path.write_bytes(data)


HARMS = {
    "cut in half": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "cut to one byte": lambda path: alone(path, b"S"),
    "garbage": lambda path: alone(path, b"not a database, " * 1000),
    "another database": lambda path: (alone(path, b""), execute(path, "create table recipes (name)")),
    "a zeroed page": lambda path: overwrite(path, in_a_trial(path) // PAGE_BYTES * PAGE_BYTES, bytes(PAGE_BYTES)),
    "a record that is not JSON": lambda path: overwrite(path, in_a_trial(path), b"}}}}"),
    "a record that is not text": lambda path: overwrite(path, in_a_trial(path), b"\xff\xfe"),
    "a record of another shape": lambda path: execute(path, "update tasks set record = '{}'"),
    "a newer schema": lambda path: execute(path, "insert into _sqlite_migrations values (99, 'mctl', 'm999', '')"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_it_is_named_and_left_untouched(ledger, harm):
    def contents():
        return [path.read_bytes() if path.exists() else b"" for path in (ledger, ledger.with_name("ledger.db-wal"))]

    HARMS[harm](ledger)
    before = contents()
    acts = [
        lambda project: project.status(),
        lambda project: project.trials(),
        lambda project: project.reopen(None, "a test"),
        lambda project: project.create(TaskRequest(target="k.toml"), "a test"),
    ]
    # A new task never reads the earlier one, and only reading finds a record whose JSON is sound.
    for act in acts[:3] if harm == "a record of another shape" else acts:
        project = open_project(ledger.parent.parent)
        with pytest.raises(InputError, match="newer mctl" if harm == "a newer schema" else "is damaged") as raised:
            act(project)
        assert str(ledger) in raised.value.problem
        if project._opened:
            project._opened.close()
        assert contents() == before


def test_the_same_ledger_unharmed_is_used(ledger):
    status = open_project(ledger.parent.parent).status()
    assert (status.state, status.counts) == ("interrupted", {"ok": 60})
