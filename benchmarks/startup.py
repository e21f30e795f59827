"""How long `mctl tune` takes before its first checked result, and after its last trial. Needs a GPU.

The command runs once in a new project with empty caches, and once more for its baseline alone with the caches that it
left. Times count from the interpreter's start. Then this process starts tasks as the app does, and their times count
from the request. The tasks' decisions are listed with their times, to show where time goes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import (
    COMMAND,
    Tuned,
    cold_environment,
    machine,
    mctl,
    read_task,
    report,
    tune_cold,
    write_bytecode,
)

from mctl.cli.options import approved_classes
from mctl.cli.wiring import LocalBackend, open_project
from mctl.records.plan import TaskRequest
from mctl.records.task import LIVE_STATES

FIRST_RESULT_SECONDS = 1.5
FURTHER_RESULT_SECONDS = 0.5
FURTHER_TRIALS = 20
IDLE_SECONDS = 3  # A person's, between two tasks.
MOST_ADDED_SECONDS = 2.0
OPEN_A_CONTEXT = "from cuda.bindings import driver as d; d.cuInit(0); d.cuDevicePrimaryCtxRetain(d.cuDeviceGet(0)[1])"


def descendants(pid: int) -> list[int]:
    children = (int(each) for path in Path(f"/proc/{pid}/task").glob("*/children") for each in path.read_text().split())
    return [each for child in children for each in (child, *descendants(child))]


def judge_idleness() -> bool:
    idle = descendants(os.getpid())
    opened = (os.path.realpath(path) for pid in idle for path in Path(f"/proc/{pid}/fd").glob("*"))
    held = sorted({name for name in opened if name.startswith("/dev/nvidia")})
    figure = f"{len(idle)} processes hold {', '.join(held) or 'no file of the driver'}"
    return report("between tasks", figure, "a spare that holds none", bool(idle) and not held)


def as_the_app_does(folder: Path, targets: list[str]) -> list[Tuned]:
    """One task after another, each approved beforehand."""
    os.environ.update(cold_environment(folder))
    LocalBackend.mctl_command = tuple(COMMAND)
    project, ended = open_project(folder, approved=approved_classes(["all"]), keeps_spare=True), []
    for target in targets:
        time.sleep(IDLE_SECONDS)
        started = time.time()
        task_id = project.start(TaskRequest(target=target, trials=FURTHER_TRIALS), "the benchmark")
        while project.task(task_id).state in LIVE_STATES:
            time.sleep(0.2)
        ended.append((task_id, started, time.time() - started))
    handoffs = [mctl(folder, "handoff", task_id) for task_id, *_ in ended]
    return [read_task(folder, dict(handoff), *times) for handoff, (_, *times) in zip(handoffs, ended, strict=True)]


def judge_first_result(name: str, tuned: Tuned, most_s: float) -> bool:
    first_s = tuned.checked_s[0]
    return report(f"first checked result, {name}", f"{first_s:.2f} s", f"{most_s} s", first_s <= most_s)


def main(target: str, second: str, against: Path | None) -> bool:
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as app:
        mctl(Path(own), "plan", target)  # It writes nothing, and brings the libraries from the disk into memory.
        started = time.time()
        subprocess.run([sys.executable, "-c", OPEN_A_CONTEXT], check=False, capture_output=True)
        driver_s = time.time() - started
        cold = tune_cold(target, project=Path(own))
        print(f"{machine(cold.handoff)}; a Python that only opens a context takes {driver_s:.2f} s")
        cold.show("Cold")
        warm = tune_cold(target, "--trials", 1, project=Path(own))
        print(f"With the cubins cached, the first checked result comes after {warm.checked_s[0]:.2f} s")
        print(f"From the last trial to the handoff, cold: {cold.handoff_s - cold.checked_s[-1]:.2f} s")
        met = judge_first_result("cold", cold, FIRST_RESULT_SECONDS)
        _, *further = as_the_app_does(Path(app), [target, target, second])
        for kernel, tuned in zip(("the same kernel", "another kernel"), further, strict=True):
            tuned.show(f"A further task in the app, on {kernel}")
            met &= judge_first_result(f"a further task on {kernel}", tuned, FURTHER_RESULT_SECONDS)
        time.sleep(IDLE_SECONDS)
        met &= judge_idleness()
        if against:
            write_bytecode(against / "mctl")
            os.environ["PYTHONPATH"] = str(against.resolve())
            COMMAND[:] = [sys.executable, "-P", "-m", "mctl"]  # Its workers may be called in another way.
            (before := tune_cold(target)).show(f"Cold, from {against}")
            added_s = cold.wall_s - before.wall_s
            figure, most = f"{added_s:+.2f} s", f"{MOST_ADDED_SECONDS:+} s"
            met &= report("the whole command, against that version", figure, most, added_s <= MOST_ADDED_SECONDS)
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", nargs="?", default="rmsnorm", help="an example's name, or a target's absolute path")
    parser.add_argument("second", nargs="?", default="softmax", help="the same, for the app's last task")
    parser.add_argument("--against", type=Path, help="a folder that holds another version of the package, as mctl/")
    arguments = parser.parse_args()
    if arguments.against and not (arguments.against / "mctl" / "__init__.py").is_file():
        parser.error(f"{arguments.against} has no mctl/; make it with `git archive --prefix=mctl/ COMMIT | tar -x`")
    sys.exit(not main(arguments.target, arguments.second, arguments.against))
