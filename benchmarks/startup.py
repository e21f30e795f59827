"""How long `mctl tune` takes before its first checked result, and after its last trial. Needs a GPU.

The command runs once in a new project with empty caches, and once more for its baseline alone with the caches that it
left. Times count from the interpreter's start. The task's decisions are listed with theirs, to show where time goes.
"""

import argparse
import compileall
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

from harness import machine, mctl, report

FIRST_RESULT_SECONDS = 1.5
MOST_ADDED_SECONDS = 2.0
OPEN_A_CONTEXT = "from cuda.bindings import driver as d; d.cuInit(0); d.cuDevicePrimaryCtxRetain(d.cuDeviceGet(0)[1])"


@dataclass(frozen=True)
class Timeline:
    handoff: dict
    first_result_s: float
    last_trial_s: float
    handoff_s: float
    exit_s: float
    decisions: list[tuple[float, str]]


def timeline(folder: Path, target: str, *flags: object) -> Timeline:
    started = time.time()
    handoff = mctl(folder, "tune", target, *flags, "--approve", "all")
    exit_s = time.time() - started
    assert isinstance(handoff, dict)
    made, trials = (mctl(folder, command, handoff["task_id"]) for command in ("decisions", "trials"))
    decisions = sorted((datetime.fromisoformat(each["at"]).timestamp() - started, each["what"]) for each in made)
    # The last decision is stored with the handoff, when the task's own clock is read for the last time.
    handoff_s = decisions[-1][0]
    task_started_s = handoff_s - handoff["budget"]["seconds"]["used"]
    # A trial that the confirmation rejects is stored again then, and is no longer `ok`.
    checked = [task_started_s + each["at_seconds"] for each in trials if each["status"] == "ok"]
    return Timeline(handoff, min(checked), max(checked), handoff_s, exit_s, decisions)


def show(name: str, found: Timeline) -> None:
    print(f"{name}: {found.handoff['budget']['trials']['used']} trials, verdict {found.handoff['verdict']}")
    own = [(found.first_result_s, "(first checked result)"), (found.last_trial_s, "(last trial)")]
    for at_s, what in sorted([*found.decisions, *own, (found.exit_s, "(exit)")]):
        print(f"  {at_s:6.2f} s  {what[:100]}", flush=True)


def write_bytecode(package: Path) -> None:
    """As an installation does."""
    for folder in (package, *(each.parent for each in package.glob("*/__init__.py"))):
        compileall.compile_dir(folder, maxlevels=0 if folder == package else 9, rx=re.compile("/tests/"), quiet=2)


def main(target: str, against: Path | None) -> bool:
    spec = find_spec("mctl")
    assert spec and spec.origin
    write_bytecode(Path(spec.origin).parent)
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as other:
        mctl(Path(own), "plan", target)  # It writes nothing, and brings the libraries from the disk into memory.
        started = time.time()
        subprocess.run([sys.executable, "-c", OPEN_A_CONTEXT], check=False, capture_output=True)
        driver_s = time.time() - started
        cold = timeline(Path(own), target)
        print(f"{machine(cold.handoff)}; a Python that only opens a context takes {driver_s:.2f} s")
        show("Cold", cold)
        warm = timeline(Path(own), target, "--trials", 1)
        print(f"With the cubins cached, the first checked result comes after {warm.first_result_s:.2f} s")
        print(f"From the last trial to the handoff, cold: {cold.handoff_s - cold.last_trial_s:.2f} s")
        is_soon = cold.first_result_s <= FIRST_RESULT_SECONDS
        met = report("first checked result, cold", f"{cold.first_result_s:.2f} s", f"{FIRST_RESULT_SECONDS} s", is_soon)
        if against:
            write_bytecode(against / "mctl")
            os.environ["PYTHONPATH"] = str(against.resolve())
            show(f"Cold, from {against}", before := timeline(Path(other), target))
            added_s = cold.exit_s - before.exit_s
            figure, most = f"{added_s:+.2f} s", f"{MOST_ADDED_SECONDS:+} s"
            met &= report("the whole command, against that version", figure, most, added_s <= MOST_ADDED_SECONDS)
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("target", nargs="?", default="rmsnorm", help="an example's name, or a target's absolute path")
    parser.add_argument("--against", type=Path, help="a folder that holds another version of the package, as mctl/")
    arguments = parser.parse_args()
    if arguments.against and not (arguments.against / "mctl" / "__init__.py").is_file():
        parser.error(f"{arguments.against} has no mctl/; make it with `git archive --prefix=mctl/ COMMIT | tar -x`")
    sys.exit(not main(arguments.target, arguments.against))
