"""What the GPU benchmarks share: running the real command from a cold start, and holding a figure to its target."""

import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

COMMAND = [sys.executable, "-P", str(Path(__file__).with_name("traced.py"))]
_CALLS = "calls.jsonl"
TUNING = ["execute", "compile", "benchmark"]  # As for a campaign. Approving `profile` too adds a run of Nsight Compute.


@dataclass(frozen=True)
class Tuned:
    """This is a task that has ended. Its times count from the interpreter's start, or from the request in an app."""

    handoff: dict
    trials: list[dict]
    decisions: list[tuple[float, str]]
    calls: list[tuple[str, float, float]]
    """What a worker was asked to do, from when and until when."""
    wall_s: float

    @property
    def handoff_s(self) -> float:
        """The last decision is stored with the handoff, when the task's own clock is read for the last time."""
        return self.decisions[-1][0]

    def finished_at(self, trial: dict) -> float:
        return self.handoff_s - self.handoff["budget"]["seconds"]["used"] + trial["at_seconds"]

    @property
    def checked_s(self) -> list[float]:
        """A trial that the confirmation rejects is stored again then, and is no longer `ok`."""
        return sorted(self.finished_at(trial) for trial in self.trials if trial["status"] == "ok")

    def show(self, name: str) -> None:
        """Prints where the time went."""
        compiles, cores = [trial["compile_seconds"] or 0 for trial in self.trials], self.handoff["environment"]["cores"]
        print(f"{name}: {len(self.checked_s)} of {len(self.trials)} trials work, verdict {self.handoff['verdict']}")
        print(f"  compiles: {sum(compiles) / cores:.1f} s of each of {cores} cores, the longest {max(compiles):.1f} s")
        first, last = self.checked_s[0], self.checked_s[-1]
        own = [(first, "(first checked result)"), (last, "(last trial)"), (self.wall_s, "(end)")]
        for (since_s, _), (at_s, what) in pairwise(sorted([(0, ""), *self.decisions, *own])):
            if busy := self._busy(since_s, at_s):
                print(f"{'':14}{busy}")
            print(f"  {at_s:6.2f} s  {what[:100]}", flush=True)

    def _busy(self, since_s: float, until_s: float) -> str:
        """The seconds that the GPU worker and the compile workers spent in between, by the kind of call."""
        spent: defaultdict[str, list[float]] = defaultdict(list)
        for name, start_s, end_s in self.calls:
            spent[name].append(min(end_s, until_s) - max(start_s, since_s))
        within = {name: [each for each in times if each > 0] for name, times in spent.items()}
        return ", ".join(f"{len(each)} x {name} {sum(each):.2f}" for name, each in within.items() if sum(each) > 0.005)


def cold_environment(folder: Path) -> dict[str, str]:
    """Empty caches: ours, Triton's, Inductor's, and the driver's, which NVRTC uses too."""
    caches = {"XDG_CACHE_HOME": "cache", "TRITON_CACHE_DIR": "triton-cache", "CUDA_CACHE_PATH": "cuda-cache"}
    caches["TORCHINDUCTOR_CACHE_DIR"] = "inductor-cache"
    return {**os.environ, **{name: str(folder / own) for name, own in (caches | {"MCTL_CALLS": _CALLS}).items()}}


@cache
def write_bytecode(package: Path) -> None:
    """As an installation does."""
    for folder in (package, *(each.parent for each in package.glob("*/__init__.py"))):
        compileall.compile_dir(folder, maxlevels=0 if folder == package else 9, rx=re.compile("/tests/"), quiet=2)


def package_folder() -> Path:
    spec = find_spec("mctl")
    assert spec and spec.origin
    return Path(spec.origin).parent


def mctl(folder: Path, *words: object) -> dict | list:
    command = [*COMMAND, *map(str, words), "--project", str(folder), "--json"]
    done = subprocess.run(command, env=cold_environment(folder), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout)


def read_task(folder: Path, handoff: dict, started: float, wall_s: float) -> Tuned:
    with ThreadPoolExecutor() as readers:
        made, trials = readers.map(lambda command: mctl(folder, command, handoff["task_id"]), ("decisions", "trials"))
    decisions = sorted((datetime.fromisoformat(each["at"]).timestamp() - started, each["what"]) for each in made)
    lines = (folder / _CALLS).read_text().splitlines() if (folder / _CALLS).exists() else []
    calls = [(name, start - started, end - started) for name, start, end in map(json.loads, lines)]
    return Tuned(handoff, list(trials), decisions, calls, wall_s)


def tune_cold(target: object, *flags: object, project: Path | None = None) -> Tuned:
    """In a new project, so with no hints from a ledger either. It is thrown away, unless `project` names it."""
    write_bytecode(package_folder())
    with tempfile.TemporaryDirectory() as name:
        folder, started = project or Path(name), time.time()
        handoff = mctl(folder, "tune", target, *flags, "--approve", ",".join(TUNING))
        assert isinstance(handoff, dict)
        return read_task(folder, handoff, started, time.time() - started)


def machine(handoff: dict) -> str:
    found = handoff["environment"]
    device, compiler = found["device"], found["compiler"]
    return (
        f"{device['name']}, driver {device['driver']}, {compiler['name']} {compiler['version']}, {found['cores']} cores"
    )


def report(name: str, figure: str, target: str, met: bool) -> bool:
    print(f"{'met   ' if met else 'MISSED'}  {name}: {figure} (target: {target})", flush=True)
    return met
