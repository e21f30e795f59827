import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from mctl.ledger import Ledger, machines
from mctl.records.errors import InfrastructureError, InputError
from support.simulated import Simulated
from support.targets import run_task, write_target

WRITER = """
import sys
from pathlib import Path
from mctl.ledger import Ledger
from mctl.records.base import now
from mctl.records.task import Decision
import sqlite_utils
print(flush=True)
input()
ledger = Ledger(Path(sys.argv[1]))
for _ in range(30):
    with ledger.together():
        ledger.add_decision(None, str(len(ledger.decisions())), "", "")
"""


def test_processes_can_create_and_write_one_ledger_at_once(tmp_path):
    command = [sys.executable, "-P", "-c", WRITER, tmp_path / "ledger.db"]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.close()
    assert [writer.wait() for writer in writers] == [0] * 3
    assert [each.what for each in Ledger(tmp_path / "ledger.db").decisions()] == [str(n) for n in range(90)]
    assert sqlite3.connect(tmp_path / "ledger.db").execute("pragma journal_mode").fetchone() == ("wal",)


def test_raw_samples_and_the_fingerprint_are_kept(tmp_path):
    result = run_task(Simulated(time_ms=lambda v: 2 - v, noise=0.01), write_target(tmp_path, "y[i] = V;"))
    ledger, task_id = Ledger(tmp_path / ".mctl/ledger.db"), result.handoff.task_id
    assert [len(trial.samples_ms["n=1000"]) for trial in ledger.trials(task_id)] == [5, 5]
    assert [len(block.finalist_samples_ms["n=1000"]) for block in ledger.passes(task_id)[0].blocks] == [5] * 12
    environment = ledger.task(task_id).environment
    assert (environment.device.name, str(tmp_path / "k.cu") in environment.sources) == ("Simulated", True)
    newest = max(ledger.trials(task_id), key=lambda trial: trial.revision)
    assert ledger.trials(task_id, after_revision=newest.revision - 1) == [newest]


@pytest.mark.parametrize("fault", ["damaged", "newer mctl"])
def test_a_ledger_that_cannot_be_read_is_named_and_left_untouched(tmp_path, fault):
    path = tmp_path / "ledger.db"
    if fault == "damaged":
        path.write_text("not a database, " * 100)
    else:
        Ledger(path).close()
        raw = sqlite3.connect(path, isolation_level=None)
        raw.execute("insert into _sqlite_migrations (migration_set, name, applied_at) values ('mctl', 'm999', '')")
        raw.close()
    before = path.read_bytes()
    with pytest.raises(InputError, match=fault):
        Ledger(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("dump", sorted(Path(__file__).with_name("schemas").glob("*.sql")), ids=lambda path: path.stem)
def test_a_ledger_of_each_schema_opens_whole(tmp_path, dump):
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as raw:
        raw.executescript(dump.read_text())
    ledger = Ledger(tmp_path / "ledger.db")
    (task_id,) = ledger.task_ids()
    assert (ledger.task(task_id).state, ledger.handoff(task_id).champion.params) == ("finished", {"V": 1})
    assert sorted(trial.status for trial in ledger.trials(task_id)) == ["compile_failed", "ok", "ok"]
    assert [trial.cause for trial in ledger.trials(task_id)] == [None, None, "invalid_code"]
    assert ledger.counts(task_id) == {"compile_failed": 1, "ok": 2}
    assert (len(ledger.passes(task_id)[0].blocks), ledger.approvals(task_id)[0].answer.approved) == (12, True)
    assert ledger.diagnoses(task_id)[0].diagnosis == "positive pattern"
    assert {each.type for each in ledger.constraints()} == {"hard", "positive"}
    assert (ledger.messages(task_id)[0].signal, ledger.artifact(task_id, "note")) == ("pause", b"kept")
    assert ledger.decisions(task_id)[-1].what == "End the task: finished"
    assert [each.tables for each in ledger.rewrites(task_id)] == [{"params": {"V": [1, 2]}}] * (dump.stem >= "m004")
    assert [ledger.campaign(each).state for each in ledger.campaign_ids()] == ["stopped"] * (dump.stem >= "m006")


@pytest.mark.parametrize(
    ("reason", "cause"),
    [
        ("every valid configuration was tried", "space_spent"),
        ("the trial budget was spent", "trials_spent"),
        ("the time budget was spent", "time_spent"),
        ("the token budget was spent", "model_budget_spent"),
        ("a dead end: three passes gained nothing", "no_more_gain"),
        ("not approved: you said no", "not_approved"),
        ("a run takes 9 s, and the whole budget is 60 s", None),
    ],
)
def test_an_old_pass_and_an_old_task_get_the_cause_that_their_words_gave(tmp_path, reason, cause):
    dump = (Path(__file__).with_name("schemas") / "m004.sql").read_text()
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as raw:
        raw.executescript(dump.replace("every valid configuration was tried", reason))
    ledger = Ledger(tmp_path / "ledger.db")
    (task_id,) = ledger.task_ids()
    for record in (ledger.task(task_id), ledger.passes(task_id)[0]):
        assert (record.stop_reason, record.stop_cause) == (reason, cause)


def test_a_second_machine_is_kept_out_while_the_first_has_the_ledger_open(tmp_path, monkeypatch):
    monkeypatch.setattr(machines, "this_machine", lambda: ("one kernel", "node-1"))
    opened = [Ledger(tmp_path / "ledger.db") for _ in range(2)]
    monkeypatch.setattr(machines, "this_machine", lambda: ("another kernel", "login"))
    for ledger in opened:
        with pytest.raises(InfrastructureError, match="is open on node-1"):
            Ledger(tmp_path / "ledger.db")
        ledger.close()
    assert Ledger(tmp_path / "ledger.db").project_id == opened[0].project_id


def test_the_log_of_an_emptied_ledger_is_kept(tmp_path):
    (tmp_path / "ledger.db").touch()
    (log := tmp_path / "ledger.db-wal").write_bytes(b"the last trials")
    with pytest.raises(InputError, match="it is empty"):
        Ledger(tmp_path / "ledger.db")
    assert log.read_bytes() == b"the last trials"
