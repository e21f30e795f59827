import sys

import pytest

from mctl.records.errors import AbortedError
from mctl.system.worker import (
    ATTEMPTS,
    MAX_OUTPUT_BYTES,
    Worker,
    WorkerDiedError,
    WorkerGroup,
    WorkerKilledError,
    start_ahead,
    surviving_kills,
)

OBEDIENT = [sys.executable, "-P", "-c", "import os; from mctl.system.worker import serve; serve(eval)"]


@pytest.mark.parametrize(
    ("last_words", "error", "said"),
    [
        ("__import__('os').kill(__import__('os').getpid(), 9)", WorkerKilledError, "SIGKILL from outside"),
        ("__import__('os').kill(__import__('os').getpid(), 11)", WorkerDiedError, "SIGSEGV"),
        ("1 / 0", WorkerDiedError, "(?s)exited with status 1.*ZeroDivisionError"),
    ],
)
def test_a_kill_from_outside_is_told_from_a_crash(last_words, error, said):
    worker = Worker(OBEDIENT)
    for request in (last_words, "1"):
        with pytest.raises(error, match=said):
            worker.call(request, 60)


def test_our_own_kill_is_not_from_outside():
    worker = Worker(OBEDIENT)
    worker.kill()
    with pytest.raises(WorkerDiedError):
        worker.call("1", 60)


def test_a_closed_group_has_killed_its_workers_and_starts_no_more():
    group = WorkerGroup({"COLOUR": "red"})
    workers = [group.start(OBEDIENT), group.start(OBEDIENT)]
    assert workers[0].call("__import__('os').environ['COLOUR']", 60) == "red"
    group.close()
    assert [worker.status for worker in workers] == [-9, -9]
    with pytest.raises(AbortedError):
        group.start(OBEDIENT)


def test_work_that_is_killed_every_time_is_given_up():
    attempts = []

    @surviving_kills
    def work():
        attempts.append(1)
        raise WorkerKilledError("killed")

    with pytest.raises(WorkerKilledError):
        work()
    assert len(attempts) == ATTEMPTS


def test_only_the_end_of_endless_output_is_kept():
    worker = Worker(OBEDIENT)
    worker.call(f"print('x' * {5 * MAX_OUTPUT_BYTES}, 'the end', flush=True)", 60)
    worker.kill()
    kept = worker.output(10 * MAX_OUTPUT_BYTES)
    assert (len(kept) <= MAX_OUTPUT_BYTES, kept.endswith("x the end")) == (True, True)


def test_a_worker_that_was_started_ahead_serves_one_group_that_would_start_the_same(monkeypatch):
    started = []
    monkeypatch.setattr("mctl.system.worker.Worker", lambda *how: started.append(Worker(*how)) or started[-1])
    start_ahead(OBEDIENT, {"CARD": "0"})
    other, same = WorkerGroup({"CARD": "1"}), WorkerGroup({"CARD": "0"})
    assert other.start(OBEDIENT) is not started[0]
    with monkeypatch.context() as changed:
        changed.setenv("CUDA_VISIBLE_DEVICES", "7")
        assert same.start(OBEDIENT) is not started[0]
    assert same.start(OBEDIENT) is started[0] and started[0].call("1 + 1", 60) == 2
    assert same.start(OBEDIENT) is not started[0]
    other.close(), same.close()
    assert [each.status for each in started] == [-9] * 4


def test_a_worker_that_died_while_it_waited_is_passed_over(monkeypatch):
    started = []
    monkeypatch.setattr("mctl.system.worker.Worker", lambda *how: started.append(Worker(*how)) or started[-1])
    for _ in range(2):
        start_ahead(OBEDIENT, {"CARD": "2"})
    started[1].kill()
    group = WorkerGroup({"CARD": "2"})
    assert group.start(OBEDIENT) is started[0]
    group.close()
