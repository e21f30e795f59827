"""A task that is killed, stopped, resumed, starved of disk or robbed of its card."""

import gc
import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from mctl.system.worker import WorkerKilledError
from support.backends import EmulatedBackend, NoSanitizer
from support.simulated import Simulated
from support.targets import run_task, write_target
from support.waiting import until

pytestmark = pytest.mark.slow

CLASSES = ("compile", "benchmark")
MCTL = (sys.executable, "-P", "-m", "mctl")
# The real command on the simulated machine, whose compiler stalls once STALL_AFTER compiles have begun.
STALLING = """
import itertools, os, sys
sys.path.insert(0, sys.argv.pop(1))
from mctl.cli import main, wiring
from support.simulated import Simulated
begun = itertools.count()
stall = lambda v: 600 * (next(begun) >= int(os.environ["STALL_AFTER"]))
wiring.LocalBackend = lambda *_, **__: Simulated(time_ms=lambda v: 2 - v / 100, compile_seconds=stall)
main()
"""


def world(**changes):
    return Simulated(time_ms=lambda v: 2 - v / 100, **changes)


def at_trial_20_of_50(target, project):
    command = [sys.executable, "-P", "-c", STALLING, Path(__file__).parent.parent, "tune", target(100), "--json"]
    process = subprocess.Popen(
        [*command, "--trials", "50", "--approve", "all", "--project", project.folder],
        env={**os.environ, "STALL_AFTER": "20"},
        stdout=subprocess.PIPE,
    )
    until(lambda: project.task_ids() and project.status().counts.get("ok") == 20)
    return process


def resume(folder, machine):
    project = Project(folder, Settings(), machine, target_kinds)
    project.run(*project.reopen(None, "a test"), CLASSES)
    return project.handoff()


def test_case_12_after_sigkill_at_trial_20_of_50_resume_keeps_20_and_repeats_none(target, project):
    process = at_trial_20_of_50(target, project)
    spent = until(lambda: project.status().budget.seconds.used)
    process.kill()
    process.communicate()
    kept = [trial for trial in project.trials() if trial.status == "ok"]
    assert (project.status().state, len(kept)) == ("interrupted", 20)
    handoff = resume(project.folder, machine := world())
    assert (handoff.state, handoff.counts, handoff.budget.trials.used) == ("finished", {"ok": 50}, 50)
    assert [trial for trial in project.trials() if trial in kept] == kept
    assert min(trial.at_seconds for trial in project.trials() if trial not in kept) > spent
    # The baseline is the reference of every check, and the finalist is built again for its confirmation.
    assert set(machine.compiled) & {trial.params["V"] for trial in kept} <= {0, handoff.finalist.params["V"]}


def test_case_13_ctrl_c_in_mid_search_leaves_a_partial_handoff_marked_unconfirmed(target, project):
    process = at_trial_20_of_50(target, project)
    process.send_signal(signal.SIGINT)
    handoff = json.loads(process.communicate(timeout=60)[0])  # It does not wait for the compiles, which take 600 s.
    assert (handoff["state"], handoff["confirmed"], handoff["speedup"]) == ("stopped", False, None)
    assert (handoff["headline"].startswith("Unconfirmed"), handoff["counts"]["ok"]) == (True, 20)


def stopped(path):
    machine = world(compile_seconds=lambda v: 600 * (v != 0 and len(machine.compiled) >= 4))
    project = Project(path.parent, Settings(), machine, target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(path), trials=12, strategy="random"), "a test")
    runner = in_background(lambda: project.run(task_id, lock, CLASSES))
    until(lambda: project.status().counts.get("ok", 0) >= 4)
    project.stop(None, "a test")
    return project, runner


def with_another_compiler():
    machine = world()
    compiler = machine.compiler()
    probe = compiler.probe
    compiler.probe = lambda *front: probe(*front).model_copy(update={"version": "2"})
    machine.compiler = lambda: compiler
    return machine


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("header", "tile.cuh changed"),
        ("compiler", "the compiler was simulated 1 and is simulated 2"),
        ("GPU", "the GPU was Simulated 0 and is Another 0"),
    ],
)
def test_case_14_resume_after_a_change_names_it_and_reuses_no_timing(target, tmp_path, change, named):
    (header := tmp_path / "tile.cuh").write_text("#define TILE 4\n")
    project, runner = stopped(target(30, preamble='#include "tile.cuh"'))
    runner.result()
    before, machine = project.trials(), with_another_compiler() if change == "compiler" else world()
    header.write_text(f"#define TILE {8 if change == 'header' else 4}\n")
    machine.card = "Another" if change == "GPU" else machine.card
    handoff = resume(tmp_path, machine)
    assert (handoff.state, handoff.speedup, named in handoff.stop_reason) == ("refused", None, True)
    assert (project.trials(), machine.compiled, machine.launched) == (before, [], [])
    header.write_text("#define TILE 4\n")
    assert resume(tmp_path, world()).counts == {"ok": 12}


def test_of_many_resumes_at_once_exactly_one_becomes_the_runner(target, tmp_path):
    """They begin while the stopped runner is still on its way out, and while others look at the task."""
    _, runner = stopped(target(30))
    together = threading.Barrier(8)

    def act(number):
        project = Project(tmp_path, Settings(), world(), target_kinds)
        together.wait()
        return project.reopen(None, "a test") if number % 2 else (project.status().task_id, None)

    with ThreadPoolExecutor(8) as threads:
        ((task_id, lock),) = [each for each in threads.map(act, range(8)) if each[1] is not None]
    runner.result()
    (project := Project(tmp_path, Settings(), world(), target_kinds)).run(task_id, lock, CLASSES)
    assert project.handoff().counts == {"ok": 12}
    with pytest.raises(InputError, match="has finished"):
        project.reopen(None, "a test")


def test_a_reader_that_finds_the_runner_dead_is_not_taken_for_a_runner(target, tmp_path, monkeypatch):
    project = Project(tmp_path, Settings(), world(), target_kinds)
    os.close(project.create(TaskRequest(target=str(target(3))), "a test")[1])
    burying = threading.Event()
    monkeypatch.setattr("mctl.control.project.queries.remove_abandoned", lambda: (burying.set(), time.sleep(0.2)))
    reader = in_background(Project(tmp_path, Settings(), world(), target_kinds).status)
    burying.wait()
    task_id, lock = project.reopen(None, "a test")
    reader.result()
    assert lock is not None
    project.run(task_id, lock, CLASSES)


REPLAY = ("tune", "space.csv", "--trials", "600", "--strategy", "random")


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "space.csv").write_text("A,time_ms\n" + "".join(f"{a},{1000 - a}\n" for a in range(700)))


@pytest.mark.real_processes
def test_an_approved_task_outlives_its_terminal(recording, tmp_path, project):
    ours, theirs = pty.openpty()
    process = subprocess.Popen([*MCTL, *REPLAY], cwd=tmp_path, preexec_fn=lambda: os.login_tty(theirs))
    os.close(theirs)
    shown = b""
    while b"at most 600 trials" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    assert (process.wait(), project.handoff().state, project.handoff().counts) == (0, "finished", {"ok": 600})


@pytest.mark.real_processes
def test_a_ledger_that_cannot_grow_ends_the_task_and_resume_carries_on(recording, tmp_path, project):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    full = subprocess.run([*MCTL, *REPLAY], cwd=tmp_path, preexec_fn=limit_files, capture_output=True, text=True)
    assert (full.returncode, "Traceback" in full.stderr) == (4, False), full.stderr
    assert ("cannot use the ledger" in full.stderr, "disk space" in full.stderr) == (True, True)
    kept = [trial for trial in project.trials() if trial.status == "ok"]
    assert 0 < len(kept) < 600
    assert resume(tmp_path, project.backend).counts == {"ok": 600}
    assert project.trials()[: len(kept)] == kept


def test_a_full_scratch_disk_is_infrastructure_and_resume_carries_on(target, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    project = Project(tmp_path, Settings(), world(), target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(target(3))), "a test")
    opened = Path.open

    def on_a_full_disk(path, *arguments, **named):
        return opened(Path("/dev/full") if scratch in path.parents else path, *arguments, **named)

    with monkeypatch.context() as full:
        full.setattr(Path, "open", on_a_full_disk)
        project.run(task_id, lock, CLASSES)
    handoff = project.handoff()
    assert (handoff.state, handoff.bound) == ("blocked", "infrastructure")
    assert handoff.stop_reason == f"No space left on device: {scratch}"
    assert resume(tmp_path, world()).counts == {"ok": 3}
    gc.collect()
    assert list(scratch.iterdir()) == []


class Failing(EmulatedBackend):
    """Once `armed` names a call of the driver and an error, that call fails with it in every worker."""

    def __init__(self, armed):
        self.armed, self.midway = armed, None

    def device(self):
        script = Path(__file__).parents[1] / "support/failing_driver.py"
        device = NoSanitizer(self.compiler(1), [sys.executable, str(script), str(self.armed)])
        evaluate = device.evaluate
        device.evaluate = lambda *given: (self.midway and self.armed.write_text(self.midway), evaluate(*given))[1]
        return device


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulated driver needs g++")
def test_a_card_that_is_taken_full_or_gone_blocks_the_task_and_blames_no_candidate(tmp_path):
    card = Failing(armed := tmp_path / "armed")
    armed.write_text("open CUDA_ERROR_DEVICE_UNAVAILABLE")
    project = run_task(card, write_target(tmp_path, "SPIN(100 + 900 * V); y[i] = x[i];")).project
    assert (project.handoff().state, "DEVICE_UNAVAILABLE" in project.handoff().stop_reason) == ("blocked", True)
    for card.midway, named in (("load CUDA_ERROR_OUT_OF_MEMORY", "memory"), ("launch CUDA_ERROR_UNKNOWN", "UNKNOWN")):
        armed.write_text("")
        handoff = resume(tmp_path, card)
        assert (handoff.state, handoff.counts) == ("blocked", {"ok": 1, "interrupted": 1}), handoff.stop_reason
        assert named in handoff.stop_reason
    armed.write_text("")
    card.midway = None
    assert resume(tmp_path, card).counts == {"ok": 2}
    assert [each for each in project.constraints() if each.type in ("hard", "correctness")] == []


def test_a_compile_that_is_always_killed_is_given_up_and_rules_nothing_out(target):
    def killed(value):
        if value == 2:
            raise WorkerKilledError("a compiler was ended by SIGKILL from outside", "free some memory")

    result = run_task(world(error=killed), target(4))
    assert (result.handoff.state, result.handoff.bound, result.trial(V=2).status) == (
        "finished",
        "mixed",
        "interrupted",
    )
    assert [each for each in result.project.constraints() if each.type in ("hard", "correctness")] == []


BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


def kills(*words):
    done = subprocess.run([sys.executable, BENCHMARKS / "kills.py", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("kind", "count", "trials"), [("replayed", 2, 200), ("compile-only", 2, 20), ("measured", 3, 10)]
)
@pytest.mark.real_processes
def test_sigkills_at_random_moments_lose_nothing(kind, count, trials):
    if kind == "measured" and not shutil.which("g++"):
        pytest.skip("the emulated driver needs g++")
    assert f"{count} kills in" in kills("--kinds", kind, "--kills", str(count), "--trials", str(trials), "--emulated")


@pytest.mark.real_processes
def test_each_check_of_the_kills_can_fail():
    assert kills("--prove").count("met ") == 8
