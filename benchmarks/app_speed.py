"""How quickly the real app answers, seen from the other side of a pseudo-terminal.

    python benchmarks/app_speed.py [--size 160x48] [--runs 5]

The trials are made up and written straight to a scratch ledger: only the app is being timed.
"""

import argparse
import itertools
import os
import pty
import random
import select
import statistics
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Process
from pathlib import Path

from mctl.cli.wiring import open_project
from mctl.control.manager.ending import close_task
from mctl.ledger import Ledger
from mctl.records.base import STATE_FOLDER
from mctl.records.plan import TaskRequest
from mctl.records.trial import Trial

TRIALS_PER_SECOND = 200
LONG_TASK = 10_000
KEYS = 300
# None of these is on the screen otherwise, so its arrival in the output is the answer to its key.
LETTERS = [chr(code) for code in range(0x3B1, 0x3C9)]
NAMES = [f"param_{index}" for index in range(8)]


class Terminal:
    def __init__(self, master: int) -> None:
        self._master = master

    def seconds_until(self, text: str, keys: str = "") -> float:
        self.idle(0)
        began, output = time.perf_counter(), b""
        os.write(self._master, keys.encode())
        while text.encode() not in output:
            if not select.select([self._master], [], [], 20)[0]:
                raise SystemExit(f"the app never showed {text!r}")
            output += os.read(self._master, 1 << 16)
        return time.perf_counter() - began

    def idle(self, seconds: float, keys: str = "") -> None:
        os.write(self._master, keys.encode())
        deadline = time.perf_counter() + seconds
        while select.select([self._master], [], [], max(0, deadline - time.perf_counter()))[0]:
            os.read(self._master, 1 << 16)


@contextmanager
def app_on(folder: Path, columns: int, lines: int) -> Iterator[Terminal]:
    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (lines, columns))
    command = [sys.executable, "-m", "mctl", str(folder)]
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, start_new_session=True) as process:
        try:
            yield Terminal(master)
        finally:
            process.kill()
            os.close(master)
            os.close(slave)


def made_up_trials() -> Iterator[Trial]:
    rng = random.Random(0)
    for number in itertools.count(1):
        params = {name: rng.choice((1, 2, 4, 8)) for name in NAMES}
        samples = {"shape": tuple(rng.uniform(1, 2) for _ in range(10))}
        yield Trial(id=number, pass_id=1, params=dict(params), status="ok", score=rng.uniform(1, 2), samples_ms=samples)


def new_task(folder: Path) -> tuple[Ledger, str]:
    """Its lock stays open, so it counts as having a runner."""
    rows = [[*NAMES, "time_ms", "status"], *([str(value)] * len(NAMES) + ["1", "ok"] for value in (1, 2, 4, 8))]
    (folder / "space.csv").write_text("\n".join(map(",".join, rows)))
    task_id, _ = open_project(folder).create(TaskRequest(target="space.csv", trials=LONG_TASK), "the benchmark")
    return Ledger(folder / STATE_FOLDER / "ledger.db"), task_id


def finished_task(folder: Path, trials: int) -> str:
    ledger, task_id = new_task(folder)
    with ledger.together():
        for trial in itertools.islice(made_up_trials(), trials):
            ledger.save_trial(task_id, trial)
    task = ledger.task(task_id)
    assert task is not None
    close_task(ledger, task.model_copy(update={"state": "stopped", "stop_reason": "made up"}))
    return task_id


def pour_trials(folder: Path) -> None:
    ledger, task_id = new_task(folder)
    task = ledger.task(task_id)
    assert task is not None
    ledger.save_task(task.model_copy(update={"state": "running", "activity": "searching"}))
    began = time.perf_counter()
    for trial in made_up_trials():
        time.sleep(max(0, began + trial.id / TRIALS_PER_SECOND - time.perf_counter()))
        ledger.save_trial(task_id, trial)


def first_frame(folder: Path, size: tuple[int, int], text: str) -> float:
    began = time.perf_counter()
    with app_on(folder, *size) as terminal:
        terminal.seconds_until(text)
        return time.perf_counter() - began


def open_from_inside(folder: Path, size: tuple[int, int], task_id: str) -> float:
    with app_on(folder, *size) as terminal:
        terminal.seconds_until("for a tuning")
        terminal.idle(2, f"/trials {task_id}")
        return terminal.seconds_until(f"trials 1 to {LONG_TASK:,}", "\r")


def key_delays(folder: Path, size: tuple[int, int]) -> tuple[list[float], float]:
    """With the plot and the table in view. Also returns the rate at which trials really arrived."""
    rng, delays, writer = random.Random(0), [], Process(target=pour_trials, args=(folder,), daemon=True)
    with app_on(folder, *size) as terminal:
        terminal.seconds_until("for a tuning")
        terminal.idle(2)
        writer.start()
        terminal.seconds_until("trials 1 to")
        project = open_project(folder)
        began, before = time.perf_counter(), project.status().budget.trials.used
        for letter in itertools.islice(itertools.cycle(LETTERS), KEYS):
            if letter == LETTERS[0]:
                terminal.idle(0.5, "\x15")
            delays.append(terminal.seconds_until(letter, letter))
            terminal.idle(rng.uniform(0.03, 0.12))
        rate = (project.status().budget.trials.used - before) / (time.perf_counter() - began)
    writer.kill()
    return delays, rate


def report(name: str, seconds: list[float], target: float) -> None:
    ranked = sorted(each * 1000 for each in seconds)
    tail = f", 95th {ranked[len(ranked) * 95 // 100]:.0f}, 99th {ranked[len(ranked) * 99 // 100]:.0f}"
    figures = f"median {statistics.median(ranked):.0f} ms{tail if len(ranked) >= 100 else ''}, worst {ranked[-1]:.0f}"
    print(f"{name:<44}{figures} (of {len(ranked)}; target {target * 1000:.0f})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Time the terminal app.")
    parser.add_argument("--size", default="160x48")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    columns, lines = map(int, options.size.split("x"))
    size, runs = (columns, lines), range(options.runs)
    print(f"{options.size}, {len(os.sched_getaffinity(0))} cores, load average {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.pop("OPENAI_API_KEY", None)
        os.environ.update(XDG_STATE_HOME=scratch, XDG_CONFIG_HOME=scratch, TERM="xterm-256color")
        empty, busy, long = (Path(tempfile.mkdtemp(dir=scratch)) for _ in range(3))
        report("First frame, from starting the process", [first_frame(empty, size, "for a tuning") for _ in runs], 1)
        delays, rate = key_delays(busy, size)
        report(f"A key, at {rate:.0f} trials a second", delays, 0.05)
        task_id = finished_task(long, LONG_TASK)
        finished_task(long, 1)  # The latest task, which the app opens on.
        report(f"Opening a task of {LONG_TASK:,} trials", [open_from_inside(long, size, task_id) for _ in runs], 1)


if __name__ == "__main__":
    main()
