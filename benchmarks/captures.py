"""The share of a folder's Triton programs whose kernels are all captured, drafted and replayed. Needs a GPU and g++.

Each .py file of the folder is a program, and runs in a project of its own. One that fails unwatched is not counted.
"""

import argparse
import atexit
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from harness import report

from mctl.cli.wiring import open_project
from mctl.control.project.replay import Replayer, error_of_replay
from mctl.kernels.capture.library import built_library, find_toolchain
from mctl.kernels.capture.observer import Observer, Program
from mctl.kernels.compile.pool import usable_cores
from mctl.kernels.draft.triton.captured import draft_captured
from mctl.kernels.load.target import read_target
from mctl.kernels.target.captured import store
from mctl.records.capture import SeenLaunch
from mctl.records.errors import MctlError

LEAST_SHARE = 0.9
MOST_BYTES = 2**30
MOST_SHAPES = 3
State = Literal["faithful", "faithful on some sizes", "failed", "does not run", "no kernel", "out of time"]


@dataclass(frozen=True)
class Run:
    python: str
    scratch: Path
    limit_s: float
    deadline: float


@cache
def replayer(scratch: Path) -> Replayer:
    """One for each process of the pool."""
    made = Replayer(open_project(Path(tempfile.mkdtemp(dir=scratch))))
    atexit.register(made.close)
    return made


def outcome(file: Path, run: Run) -> tuple[State, list[str], float]:
    started = time.time()
    if started > run.deadline:
        return "out of time", [], 0.0
    with tempfile.TemporaryDirectory(dir=run.scratch) as name:
        try:
            state, reasons = tried(file, Path(name), run)
        except Exception as error:  # A fault of mctl's counts against it, and the other programs go on.
            state, reasons = "failed", [f"{type(error).__name__}: {error}"]
    return state, reasons, time.time() - started


def tried(file: Path, folder: Path, run: Run) -> tuple[State, list[str]]:
    (project := folder / "project").mkdir()
    (project / ".mctl").mkdir()
    shutil.copy(file, project)

    def program() -> Program:
        limit_s = max(0.1, min(run.limit_s, run.deadline - time.time()))
        return Program([run.python, file.name], project, limit_s, {"OMP_NUM_THREADS": "1"}, quiet=True)

    observer = Observer(folder / "runs")
    survey = observer.survey(program(), project)
    if survey.profile.ending != "exited":
        return "out of time", []
    if survey.profile.exit_status:
        last = survey.output.strip().splitlines()[-1:]
        plain = subprocess.run([run.python, file.name], cwd=project, capture_output=True, timeout=run.limit_s)
        return ("does not run", last) if plain.returncode else ("failed", ["it fails only when it is watched", *last])
    kernels: dict[str, list[SeenLaunch]] = defaultdict(list)
    for launch in survey.launches:
        if launch.call and launch.call.file.is_relative_to(project):
            kernels[launch.call.function].append(launch)
    if not kernels:
        return "no kernel", []
    wanted = [launch for launches in kernels.values() for launch in launches[:MOST_SHAPES]]
    capture = observer.capture(program(), project, wanted, MOST_BYTES)
    if capture.profile.ending != "exited":
        return "out of time", []
    state, reasons = "faithful", []
    for name, surveyed in kernels.items():
        captured = [each for each in capture.launches if each.call and each.call.function == name]
        if reason := fault(captured, surveyed, project, run):
            reasons.append(f"{name}: {reason}")
            alone = len(captured) > 1 and any(not fault([each], surveyed, project, run) for each in captured)
            state = "faithful on some sizes" if alone and state != "failed" else "failed"
    return state, reasons


def fault(captured: list[SeenLaunch], surveyed: list[SeenLaunch], project: Path, run: Run) -> str | None:
    call = surveyed[0].call
    assert call
    path = project / f"{call.function}.toml"
    if not sum(launch.time_ms for launch in surveyed):
        return "its launches have no time"
    try:
        draft = draft_captured(captured, surveyed, call.file, project, path, None)
        path.write_text(draft.text)
        store(path.with_suffix(".data"), draft.shapes)
        found = replayer(run.scratch).replay(read_target(path), draft.shapes)
    except MctlError as error:
        return error.problem
    return None if found.measurement.status == "ok" else error_of_replay(found).problem.partition(": ")[2]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these programs, without .py")
    parser.add_argument("--python", default=sys.executable, help="the programs' own Python")
    parser.add_argument("--jobs", type=int, default=usable_cores(), help="programs at a time")
    parser.add_argument("--seconds", type=float, default=240, help="no run of a program goes on after this")
    parser.add_argument("--program-seconds", type=float, default=60, help="the limit of one run")
    asked = parser.parse_args()
    files = [each for each in sorted(asked.folder.glob("*.py")) if not asked.names or each.stem in asked.names]
    files.sort(key=lambda each: -each.read_text(errors="replace").count("Config("))  # The slowest start first.
    states, started = Counter[State](), time.time()
    with tempfile.TemporaryDirectory() as name:
        run = Run(asked.python, Path(os.path.realpath(name)), asked.program_seconds, started + asked.seconds)
        built_library(find_toolchain(), run.scratch)
        with ProcessPoolExecutor(asked.jobs, multiprocessing.get_context("spawn")) as pool:
            waiting = {pool.submit(outcome, file, run): file for file in files}
            for done in as_completed(waiting):
                state, reasons, seconds = done.result()
                states[state] += 1
                if state != "faithful":
                    why = " | ".join(" ".join(each.split())[:260] for each in reasons[:3])
                    print(f"{waiting[done].stem}: {state} ({seconds:.0f} s) {why}", flush=True)
    print(", ".join(f"{count} {state}" for state, count in states.most_common()), f"in {time.time() - started:.0f} s")
    ran = max(1, states.total() - states["does not run"] - states["no kernel"])
    whole, good = states["faithful"], states["faithful"] + states["faithful on some sizes"]
    figure = f"{good} of {ran} ({good / ran:.1%}), and {whole} ({whole / ran:.1%}) on every size that was tried"
    return report("each kernel captured and replayed", figure, f"{LEAST_SHARE:.0%}", good / ran >= LEAST_SHARE)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
