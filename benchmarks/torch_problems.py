"""What mctl makes of PyTorch problems, first with no model and then with a rewrite, as timed outside it. Needs a GPU.

python benchmarks/torch_problems.py FOLDER [NAME ...]     in a Python that has torch, Triton and mctl

FOLDER holds each problem as NAME.py, in KernelBench's form. It may also hold a rewrite as rewrites/NAME.py, and hidden
inputs as hidden/NAME.py. Each problem starts from empty caches, and TF32 is allowed.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

from harness import COMMAND, TUNING, cold_environment, mctl, report, tune_cold

MOST_SECONDS = 180
LEAST_GAIN = 0.98  # Two timings of one mode differ by this much.
TARGET_GAIN = 1.25


def gain_outside(problem: Path, project: Path, handoff: dict, name: str) -> float | None:
    """None if the exported module fails a hidden input. Where the original itself is the fastest, none is exported."""
    modes = handoff["pytorch"]["modes"]
    if handoff["verdict"] != "improved" and handoff["baseline"]["params"]["mode"] == "eager":
        return 1.0
    exported, gain, hidden = project / f"{name}.py", project / f"{name}.gain", problem.parent / "hidden" / problem.name
    environment = cold_environment(project)
    subprocess.run([*COMMAND, "export", "torch", exported, "--project", project], env=environment, check=True)
    command = [sys.executable, Path(__file__).with_name("drop_in.py"), problem, exported, "--gain", gain]
    command += [f"--without={each['mode']}" for each in modes if not each["time_ms"]]
    command += ["--hidden", hidden] if hidden.exists() else []
    return None if subprocess.run(command, env=environment, check=False).returncode else float(gain.read_text())


def measure(problem: Path) -> tuple[bool, float | None]:
    """Whether it met the targets that hold with no model, and its gain in the end."""
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        tuned = tune_cold(shutil.copy(problem, project), project=project)
        print(f"{problem.stem}: {tuned.handoff['headline']}")
        gain = gain_outside(problem, project, tuned.handoff, "plain")
        met = report("with no model", f"{tuned.wall_s:.0f} s", f"{MOST_SECONDS} s", tuned.wall_s <= MOST_SECONDS)
        met &= report("over the best mode", f"{gain or 0:.3f}x", "never slower", (gain or 0) >= LEAST_GAIN)
        if (rewrite := problem.parent / "rewrites" / problem.name).exists():
            command = [*COMMAND, "submit", rewrite, "--approve", ",".join(TUNING), "--project", project]
            done = subprocess.run(command, env=cold_environment(project), capture_output=True, text=True, check=False)
            print(done.stdout.partition("\n")[0] or done.stderr)
            if (handoff := dict(mctl(project, "handoff")))["champion"] != tuned.handoff["champion"]:
                gain = gain_outside(problem, project, handoff, "rewritten")
    return met, gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these")
    given = parser.parse_args()
    os.environ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"] = "1"
    problems = [
        each for each in sorted(given.folder.resolve().glob("*.py")) if each.stem in given.names or not given.names
    ]
    if not problems:
        parser.error(f"{given.folder} holds no such problem")
    results = {problem.stem: measure(problem) for problem in problems}
    if failed := [name for name, (_, gain) in results.items() if gain is None]:
        sys.exit(f"These exported modules failed: {', '.join(failed)}")
    mean = geometric_mean(gain or 0 for _, gain in results.values())
    is_met = report(f"geometric mean of {len(results)}", f"{mean:.3f}x", f"{TARGET_GAIN}x", mean >= TARGET_GAIN)
    sys.exit(not (is_met and all(met for met, _ in results.values())))


if __name__ == "__main__":
    main()
