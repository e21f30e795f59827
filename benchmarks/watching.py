"""What a profile and a survey of a program add to a launch. Needs a GPU, nvcc and g++."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import report

from mctl.kernels.capture.launches import survey_variables, surveyed
from mctl.kernels.capture.library import built_library, find_toolchain
from mctl.kernels.capture.running import watching_variables
from mctl.kernels.capture.trace import Trace

ROUNDS = 2
MOST_ADDED = 0.10


def figures(program: Path, variables: dict[str, str]) -> dict[str, float]:
    printed = subprocess.check_output([program], env=os.environ | variables, text=True, timeout=20)
    return {name: float(value) for name, value in (line.split("=") for line in printed.splitlines())}


def main(folder: Path) -> bool:
    program, toolchain = folder / "launches", find_toolchain()
    with subprocess.Popen(["nvcc", "-O2", "-arch=native", Path(__file__).with_suffix(".cu"), "-o", program]) as nvcc:
        library = built_library(toolchain, folder)
    if nvcc.returncode:
        return False
    print(f"CUPTI: {toolchain.cupti}")
    plain = [figures(program, {}) for _ in range(ROUNDS)]
    met = []
    for job, more in (("profile", {}), ("survey", survey_variables())):
        (traces := folder / job).mkdir()
        watched = [figures(program, watching_variables(library, toolchain.cupti, traces) | more) for _ in range(ROUNDS)]
        trace = Trace(traces.glob("trace-*"))
        seen = sum(totals.launches for totals in trace.kernels.values())
        if job == "survey":
            seen = sum(launch.count for launch in surveyed(trace) if launch.parameters)
        made = sum(int(run.pop("launches")) for run in watched)
        recorded = " ".join([f"{seen:,}", *trace.refusals])
        met.append(report(f"{job}: launches recorded", recorded, f"{made:,}", seen == made))
        for name in watched[0]:
            plain_us, watched_us = (min(run[name] for run in runs) for runs in (plain, watched))
            added = watched_us / plain_us - 1
            figure = f"{plain_us:.2f} us, and {watched_us:.2f} us when watched, {added:+.1%}"
            met.append(report(f"{job}: {name}", figure, f"under {MOST_ADDED:+.0%}", added < MOST_ADDED))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        sys.exit(0 if main(Path(name)) else 1)
