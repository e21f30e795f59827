"""A project on a network file system, which two machines reach, and one on a disk that cannot be written."""

import errno
import fcntl
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from mctl.cli.wiring import open_project
from mctl.ledger import Ledger, Place, machines, working_copy
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.errors import InfrastructureError, InputError
from mctl.records.plan import TaskRequest
from mctl.system import filesystems
from mctl.system.locks import in_turn, release

RELEASE = Path(__file__).with_name("release_78a7824.sql")


class Cluster:
    """Each machine has a kernel and a local disk of its own. In the shared folder, a lock or SQLite fails the test."""

    def __init__(self, folder, monkeypatch):
        self.project, self._monkeypatch = folder / "shared home", monkeypatch
        self.file = self.project / ".mctl/ledger.db"
        self.file.parent.mkdir(parents=True)
        (self.project / "k.csv").write_text("V,time_ms\n1,2\n2,1\n")
        (table := folder / "mounts").write_text(f"2 1 0:9 / {folder}/shared\\040home rw shared:1 - lustre mds:/h rw\n")
        monkeypatch.setattr(filesystems, "_MOUNTS", table)
        self.connect, flock = sqlite3.connect, fcntl.flock

        def locked(file, how):
            assert "shared home" not in str(Path(f"/proc/self/fd/{getattr(file, 'fileno', lambda: file)()}").readlink())
            flock(file, how)

        def connected(name, **options):
            assert "shared home" not in str(name).replace("%20", " ")
            return self.connect(name, **options)

        monkeypatch.setattr(fcntl, "flock", locked)
        monkeypatch.setattr(sqlite3, "connect", connected)

    def go_to(self, name):
        self._monkeypatch.setattr(machines, "this_machine", lambda: (name, name))
        self._monkeypatch.setenv("MCTL_STATE_DIR", str(self.project.parent / name))

    def on(self, name):
        self.go_to(name)
        return Ledger(self.file)

    def note(self, name, what):
        with closing(self.on(name)) as ledger:
            ledger.add_decision(None, what, "", "")

    def outlive_leases(self):
        for lease in self.file.parent.glob("leases/*"):
            os.utime(lease, (0, 0))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    return Cluster(tmp_path, monkeypatch)


def notes(ledger):
    with closing(ledger):
        return [each.what for each in ledger.decisions()]


@pytest.mark.parametrize(
    ("kind", "is_network"),
    [("nfs4", True), ("lustre", True), ("fuse.sshfs", True), ("fuse.fuse-overlayfs", False), ("ext4", False)],
)
def test_the_innermost_and_latest_mount_decides(tmp_path, monkeypatch, kind, is_network):
    rows = [("/", "nfs"), (f"{tmp_path}/home", "autofs"), (f"{tmp_path}/home", kind), (f"{tmp_path}/homes", "gpfs")]
    (tmp_path / "mounts").write_text("".join(f"2 1 0:9 / {at} rw - {name} source rw\n" for at, name in rows))
    monkeypatch.setattr(filesystems, "_MOUNTS", tmp_path / "mounts")
    (tmp_path / "link").symlink_to("home")
    assert filesystems.network_file_system(tmp_path / "link/new") == (kind if is_network else None)


def test_the_work_follows_the_project_from_machine_to_machine_though_their_disks_are_wiped(cluster, tmp_path):
    for name, what in (("one", "a"), ("two", "b"), ("one", "c")):
        cluster.note(name, what)
    shutil.rmtree(tmp_path / "one")
    assert notes(cluster.on("one")) == notes(cluster.on("two")) == ["a", "b", "c"]
    shutil.copytree(cluster.project, tmp_path / "local")
    assert notes(Ledger(tmp_path / "local/.mctl/ledger.db")) == ["a", "b", "c"]
    shutil.rmtree(cluster.file.parent)
    assert notes(cluster.on("two")) == []


def test_a_login_node_reads_a_running_task_and_neither_closes_it_nor_writes(cluster, monkeypatch):
    monkeypatch.setattr(working_copy, "SAVE_SECONDS", 0.01)
    cluster.go_to("node-1")
    node = open_project(cluster.project)
    task_id, lock = node.create(TaskRequest(target="k.csv"), "a test")
    cluster.go_to("login")
    login = open_project(cluster.project)
    assert login.task().state == "starting"
    with pytest.raises(InfrastructureError, match="is in use on node-1"):
        login.create(TaskRequest(target="k.csv"), "a test")
    node.run(task_id, lock, APPROVAL_CLASSES)
    while not (seen := cluster.on("other")).handoff(task_id):  # It is saved while the process lives.
        seen.close()
        time.sleep(0.01)
    node._ledger.close()
    assert (login.task().state, login.handoff().champion.params) == ("finished", {"V": 2})


def test_a_task_whose_machine_died_is_closed_once_its_lease_has_run_out(cluster):
    cluster.go_to("node-1")
    node = open_project(cluster.project)
    release(node.create(TaskRequest(target="k.csv"), "a test")[1])
    cluster.outlive_leases()
    cluster.go_to("login")
    assert open_project(cluster.project).task().state == "interrupted"


@pytest.mark.parametrize("wakes_up", [True, False])
def test_where_two_machines_have_both_written_neither_loses_anything(cluster, capsys, wakes_up):
    cluster.note("one", "shared")
    (silent := cluster.on("one")).add_decision(None, "first", "", "")
    cluster.outlive_leases()
    cluster.note("two", "second")
    if wakes_up:
        silent.close()
    kept = notes(cluster.on("one"))
    (aside,) = cluster.file.parent.glob("set-aside/*")
    assert f"--project {aside}" in capsys.readouterr().err
    assert sorted([kept, notes(Ledger(aside / ".mctl/ledger.db"))]) == [["shared", "first"], ["shared", "second"]]


def stored_by_the_release(file, connect=sqlite3.connect):
    """With all of it in the write-ahead log, as a kill leaves it."""
    with closing(connect(first := file.with_name("first"), isolation_level=None)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0; {RELEASE.read_text()}")
        for suffix in ("", "-wal"):
            shutil.copy(f"{first}{suffix}", f"{file}{suffix}")
        return [each for (each,) in db.execute("select id from tasks order by rowid desc")]


def test_a_ledger_that_the_release_left_there_opens_whole_and_is_not_changed_by_reading(cluster):
    tasks = stored_by_the_release(cluster.file, cluster.connect)
    before = cluster.file.read_bytes()
    with closing(cluster.on("reader")) as ledger:
        assert ledger.task_ids() == tasks and cluster.file.read_bytes() == before
    cluster.note("writer", "new")
    assert [each.name for each in cluster.file.parent.glob("ledger*")] == ["ledger.db"]
    assert (ledger := cluster.on("reader")).task_ids() == tasks and notes(ledger)[-1] == "new"
    assert not list(cluster.file.parent.glob("set-aside"))


def test_a_damaged_ledger_there_is_left_untouched(cluster):
    cluster.note("one", "a")
    cluster.file.write_bytes(damaged := b"x" * 5000)
    with pytest.raises(InputError, match=r"shared home/\.mctl/ledger\.db is damaged"):
        cluster.on("one")
    assert cluster.file.read_bytes() == damaged


def test_the_state_cannot_be_put_on_the_network(cluster, monkeypatch):
    monkeypatch.setenv("MCTL_STATE_DIR", str(cluster.project / "state"))
    with pytest.raises(InfrastructureError, match="is no full path on a local disk"):
        Ledger(cluster.file)


def test_a_project_that_cannot_be_written_is_read_and_left_as_it_is(tmp_path, monkeypatch):
    (state := tmp_path / ".mctl").mkdir()
    tasks = stored_by_the_release(state / "ledger.db")
    (state / ".gitignore").write_text("*\n")
    before = {each: each.read_bytes() for each in state.iterdir()}
    monkeypatch.setattr(Place, "is_read_only", True)  # A folder's mode would not stop root.
    project = open_project(tmp_path)
    assert project.task_ids() == tasks and all(project.status(each) and project.trials(each) for each in tasks[-1:])
    assert {each: each.read_bytes() for each in state.iterdir()} == before


def test_a_cache_on_a_disk_with_no_locks_can_be_used(tmp_path, monkeypatch):
    def refused(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refused)
    with in_turn(tmp_path / "lock"):
        assert (tmp_path / "lock").exists()
