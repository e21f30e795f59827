"""SIGKILLs at random moments lose no finished trial, repeat none, overrun no budget and leave nothing behind.

Real tasks run through the command, from cold caches. A killed runner is resumed; a killed compiler or GPU worker must
cost its task nothing. `--prove` does each kind of harm on purpose, to show that the checks can fail.
"""

import argparse
import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from family import COMPILER, EMULATED_MCTL, GPU_WORKER, MCTL, Family
from harness import report

from mctl.cli.wiring import open_project
from mctl.ledger import Ledger
from mctl.records.task import Task
from mctl.records.trial import Trial
from mctl.system.worker import ATTEMPTS

UNFINISHED = ("running", "interrupted")
FAULTS = ("lost", "repeated", "overrun", "budget reset", "blamed", "unfinished", "process left", "scratch left")
LEAVE_SECONDS = 10.0  # For the workers of a killed runner. They take milliseconds, on a machine that is not busy.
PATIENCE_SECONDS = 300.0
KILLS_A_TASK = 12  # Then it may end. A confirmation starts afresh after each, and would take all the rest.
START_UP_SECONDS = 1.5  # A moment by the clock alone falls within this long, which covers a runner's start.

# Every configuration compiles and is right, so any failure is one that a kill was allowed to cause.
SOURCE = """
__global__ void k(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) for (long long t = clock64(); clock64() - t < 400000 - 500 * V;) {}
  if (i < n) y[i] = 2 * x[i];
}
"""
TARGET = """
source = "k.cu"
kernel = "k"
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
  { name = "n", dtype = "int32", value = "n" },
]
shapes = [{ n = 1000 }]
params = { V = { min = 0, max = 599 } }
launch = { grid = ["ceil_div(n, 128)"], block = [128] }
"""


@dataclass(frozen=True)
class Kind:
    words: tuple[str, ...]
    trials: int
    victims: tuple[str, ...]


KINDS = {
    "replayed": Kind(("space.csv",), 400, ("runner",)),
    "compile-only": Kind(("k.toml", "--objective", "registers", "--arch", "sm_90"), 150, ("runner", "compiler")),
    "measured": Kind(("k.toml",), 40, ("runner", "compiler", "GPU worker")),
}


@dataclass
class Tally:
    kills: Counter[tuple[str, str]] = field(default_factory=Counter)
    states: Counter[str] = field(default_factory=Counter)
    """What the tasks were doing when they were hit."""
    faults: dict[str, list[str]] = field(default_factory=lambda: {name: [] for name in FAULTS})
    tasks: int = 0
    trials: int = 0


class Ordeal:
    """One task, from its start to its handoff."""

    def __init__(self, folder: Path, kind: str, trials: int, command: tuple[str, ...], tally: Tally) -> None:
        self.folder, self.family = folder, Family(folder)
        self._kind, self._trials, self._command, self._tally = kind, trials, command, tally
        self._finished: dict[int, Trial] = {}
        self._seconds_used = 0.0
        self._worker_kills = 0
        self.leave_seconds = LEAVE_SECONDS
        (folder / "k.cu").write_text(SOURCE)
        (folder / "k.toml").write_text(TARGET)
        rows = (f"{a},{b},{1 + (a - 20) ** 2 + (b - 9) ** 2}\n" for a in range(50) for b in range(40))
        (folder / "space.csv").write_text("A,B,time_ms\n" + "".join(rows))

    def _read(self) -> tuple[Task | None, list[Trial]]:
        """Only the runner may make the ledger, or no kill would ever fall within that."""
        if not (self.folder / ".mctl/.gitignore").exists():
            return None, []
        with closing(Ledger(self.folder / ".mctl/ledger.db")) as ledger, ledger.snapshot():
            ids = ledger.task_ids()
            return (ledger.task(ids[0]), ledger.trials(ids[0])) if ids else (None, [])

    def start(self) -> None:
        words = ("resume",) if self._read()[0] else ("tune", *KINDS[self._kind].words, "--trials", str(self._trials))
        with (self.folder / "output").open("w") as output:
            self._runner = subprocess.Popen(
                [*self._command, *words, "--approve", "compile,benchmark"],
                cwd=self.folder,
                env=self.family.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def wait_for_a_moment(self, rng: random.Random) -> None:
        """By the clock, or shortly after some more trials: the clock alone would hit little but start-ups."""
        if rng.random() < 0.3:
            time.sleep(rng.uniform(0, START_UP_SECONDS))
        else:
            self.wait_for_trials(len(self._finished) + rng.randint(1, max(2, self._trials // 6)))
            time.sleep(rng.uniform(0, 0.1))

    def wait_for_trials(self, count: int) -> None:
        began_at = self._seconds_used

        def reached() -> bool:
            task = self.audit()
            # With no trial left to wait for, a resumed task must at least get past its start.
            past_the_search = task is not None and task.state == "confirming" and task.seconds_used > began_at
            return len(self._finished) >= count or past_the_search or self._runner.poll() is not None

        _until(reached, PATIENCE_SECONDS)

    def kill(self, victim: str, rng: random.Random) -> bool:
        task = self.audit()
        pattern = {"compiler": COMPILER, "GPU worker": GPU_WORKER}.get(victim)
        pids = self.family.members(pattern) if pattern else [self._runner.pid]
        if not pids or not self.family.kill(rng.choice(pids)):
            return False
        self._tally.kills[self._kind, victim] += 1
        self._tally.states[task.state if task else "no task yet"] += 1
        if victim == "runner":
            self._runner.wait()
        else:
            self._worker_kills += 1
        return True

    def carry_on(self) -> bool:
        """Resume if there is need. False once the task has ended by itself."""
        if (status := self._runner.poll()) is None:
            return True
        self._require_no_process()
        task = self.audit()
        # Three kills of one step in a row block a task, which is then for the user to resume.
        worn_out = task and task.state == "blocked" and "from outside" in task.stop_reason
        worn_out = worn_out and self._worker_kills >= ATTEMPTS
        if (status >= 0 and not worn_out) or (task and task.state == "finished"):
            return False
        self.start()
        return True

    def finish(self) -> None:
        while self.carry_on():
            self._runner.wait(PATIENCE_SECONDS)
        task, trials = self._read()
        # A trial whose worker was killed three times in a row is given up, and the handoff says so.
        given_up = [each for each in trials if each.status == "interrupted" and "from outside" in each.detail]
        done = len(self._finished) + min(len(given_up), self._worker_kills // ATTEMPTS)
        if task is None or task.state != "finished" or done != self._trials:
            self._fault("unfinished", f"{done} of {self._trials}: {(self.folder / 'output').read_text()[-400:]}")
        for constraint in open_project(self.folder).constraints():
            if constraint.type in ("hard", "correctness"):
                self._fault("blamed", f"the constraint `{constraint.rule}`")
        for path in self.family.temporary.glob("mctl*"):
            self._fault("scratch left", path.name)
        self._tally.tasks += 1
        self._tally.trials += len(self._finished)

    def audit(self) -> Task | None:
        task, trials = self._read()
        now = {trial.id: trial for trial in trials}
        for old in self._finished.values():
            if (new := now.get(old.id)) is None or new.params != old.params:
                self._fault("lost", f"trial {old.id} is gone")
            elif new != old:  # Any write gives a trial a new revision, so a second run shows even with one result.
                self._fault("repeated", f"trial {old.id} was {old.status}, and was written again as {new.status}")
        self._finished = {trial.id: trial for trial in trials if trial.status not in UNFINISHED}
        for params, count in Counter(repr(trial.params) for trial in trials).items():
            if count > 1:
                self._fault("repeated", f"{params} has {count} trials")
        for trial in self._finished.values():
            if trial.status != "ok":
                self._fault("blamed", f"trial {trial.id} is {trial.status}: {trial.detail}")
        if len(trials) > self._trials:
            self._fault("overrun", f"more than {self._trials} trials")
        if task:
            if task.seconds_used > task.plan.budget.minutes * 60:
                self._fault("overrun", "more time than allowed")
            if task.seconds_used < self._seconds_used:
                self._fault("budget reset", f"{self._seconds_used:.2f} s used became {task.seconds_used:.2f}")
            self._seconds_used = task.seconds_used
        return task

    def _require_no_process(self) -> None:
        if not _until(lambda: not self.family.members(), self.leave_seconds):
            self._fault("process left", str(self.family.members()))
            self.family.kill_all()

    def _fault(self, name: str, what: str) -> None:
        if (text := f"{self._kind}: {what}") not in self._tally.faults[name]:
            self._tally.faults[name].append(text)


def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return met


def torment(kind: str, kills: int, trials: int, command: tuple[str, ...], rng: random.Random, tally: Tally) -> None:
    victims = KINDS[kind].victims
    while kills:
        with tempfile.TemporaryDirectory() as name:
            ordeal = Ordeal(Path(name), kind, trials, command, tally)
            try:
                ordeal.start()
                before = kills
                while kills > max(0, before - KILLS_A_TASK) and ordeal.carry_on():
                    ordeal.wait_for_a_moment(rng)
                    kills -= ordeal.kill(victims[kills % len(victims)], rng)
                ordeal.finish()
            finally:
                ordeal.family.kill_all()
        if kills == before and tally.faults["unfinished"]:
            return


def sabotage() -> Tally:
    """Between a kill and its resume, do what a faulty mctl might."""
    with tempfile.TemporaryDirectory() as name:
        ordeal = Ordeal(folder := Path(name), "replayed", 200, MCTL, tally := Tally())
        ordeal.leave_seconds = 0.2
        ordeal.start()
        ordeal.wait_for_trials(20)
        ordeal.kill("runner", random.Random(0))
        ordeal.audit()
        with closing(sqlite3.connect(folder / ".mctl/ledger.db")) as db, db:
            db.execute("delete from trials where id = 5")
            for trial, status in ((6, "interrupted"), (7, "crashed")):
                change = "status = ?1, record = json_set(record, '$.status', ?1)"
                db.execute(f"update trials set {change} where id = ?2", (status, trial))
            more = "'$.plan.budget.trials', 210, '$.plan.passes[0].trials', 210"
            db.execute(f"update tasks set record = json_set(record, '$.seconds_used', 0, '$.state', 'stopped', {more})")
        stray = subprocess.Popen(["sleep", "60"], env=ordeal.family.environment)
        (ordeal.family.temporary / "mctl-stray").mkdir()
        try:
            ordeal.finish()
        finally:
            ordeal.family.kill_all()
            stray.wait()
    return tally


def has_gpu() -> bool:
    doctor = subprocess.run([*MCTL, "doctor", "--json"], capture_output=True, check=False)
    return bool(json.loads(doctor.stdout).get("device"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, help="default: measured too, if there is a GPU")
    parser.add_argument("--trials", type=int, help="of each task")
    parser.add_argument("--emulated", action="store_true", help="measure on the tests' emulated driver; needs g++")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--prove", action="store_true")
    options = parser.parse_args()
    if options.prove:
        found = sabotage().faults
        sys.exit(not all([report(name, f"{len(found[name])} found", "some", bool(found[name])) for name in FAULTS]))  # noqa: C419
    kinds = options.kinds or [kind for kind in KINDS if kind != "measured" or options.emulated or has_gpu()]
    tally, rng = Tally(), random.Random(options.seed)
    for place, kind in enumerate(kinds):
        command = EMULATED_MCTL if options.emulated and kind == "measured" else MCTL
        kills = len(range(place, options.kills, len(kinds)))
        torment(kind, kills, options.trials or KINDS[kind].trials, command, rng, tally)
    print(f"{tally.kills.total()} kills in {tally.tasks} tasks, with {tally.trials} finished trials")
    for (kind, victim), count in sorted(tally.kills.items()):
        print(f"{count:5}  {kind}: {victim}")
    print("Hit while:", ", ".join(f"{state} {count}" for state, count in tally.states.most_common()))
    met = [report(name, "; ".join([str(len(each)), *each[:3]]), "0", not each) for name, each in tally.faults.items()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
