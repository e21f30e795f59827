"""Every planted fault through the real commands: is it given its category, and how long does that take?

Needs a GPU, ncu, nvcc and compute-sanitizer. Arguments keep only the targets whose names contain one of them.
`--jobs 1` runs one at a time, for seconds that include no waiting for the GPU.
"""

import argparse
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from harness import mctl, report

from mctl.records.diagnosis import Bottleneck

FAULTS = Path(__file__).with_name("faults")
NO_FAULT = ("memory-bound plateau", "compute-bound plateau", "undetermined")
SILENT = "silent regression"
FAILURES = {"race": "race", "missing-sync": "missing sync", "bounds": "bounds error", "precision": "lost precision"}


@dataclass(frozen=True)
class Result:
    name: str
    expected: str
    found: str
    seconds: float
    right: bool


def expected(name: str) -> str:
    """A target is named after its fault."""
    if name.startswith("healthy-"):
        return "no fault"
    prefixes = {f"correctness-{prefix}": kind for prefix, kind in FAILURES.items()}
    prefixes |= {category.replace(" ", "-"): category for category in (*get_args(Bottleneck), SILENT)}
    return next(category for prefix, category in prefixes.items() if name.startswith(f"{prefix}-"))


def profiled(folder: Path, target: Path) -> str:
    (profile,) = mctl(folder, "profile", target, "--approve", "all")
    found = profile["bottleneck"]
    if expected(target.stem) == "no fault" and profile["secondary"]:
        found += "".join(f" and {each['bottleneck']}" for each in profile["secondary"])
    return found if profile["basis"] == "counters" else f"{found}, with no counters"


def diagnosed(folder: Path, target: Path) -> str:
    shutil.copytree(FAULTS, folder, dirs_exist_ok=True)  # An end-to-end benchmark builds beside its target.
    try:
        mctl(folder, "tune", folder / target.name, "--approve", "all")
    except SystemExit as error:
        if "ended with status 1:" not in str(error):  # That status says that every candidate failed, as planned.
            raise
    diagnosis = mctl(folder, "diagnose")
    assert isinstance(diagnosis, dict)
    return diagnosis["failure"]["kind"] if diagnosis["diagnosis"] == "correctness failure" else diagnosis["diagnosis"]


def run(target: Path) -> Result:
    started, wanted = time.monotonic(), expected(target.stem)
    with tempfile.TemporaryDirectory() as name:
        try:
            found = (diagnosed if wanted in (*FAILURES.values(), SILENT) else profiled)(Path(name), target)
        except SystemExit as error:
            print(error, file=sys.stderr)
            found = "the command failed"
    right = found in NO_FAULT if wanted == "no fault" else found == wanted
    return Result(target.stem, wanted, found, time.monotonic() - started, right)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--jobs", type=int, default=4)
    arguments = parser.parse_args()
    targets = [path for path in sorted(FAULTS.glob("*.toml")) if any(w in path.stem for w in arguments.words or [""])]
    if not targets:
        parser.error(f"no target under {FAULTS} has such a name")
    print(f"{'target':36} {'expected':23} {'found':23} {'seconds':>7}")
    results: list[Result] = []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for each in pool.map(run, targets):
            results.append(each)
            mark = "" if each.right else "  WRONG"
            print(f"{each.name:36} {each.expected:23} {each.found:23} {each.seconds:7.1f}{mark}", flush=True)
    right = sum(each.right for each in results)
    return report("planted faults", f"{right} of {len(results)} named", "all", right == len(results))


if __name__ == "__main__":
    sys.exit(not main())
