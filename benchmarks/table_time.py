"""How long a confirmed table by shape takes on a GPU from a cold start, beside a sweep of the whole space.

python benchmarks/table_time.py               the table, then the sweep, which also gives each shape's best
python benchmarks/table_time.py --no-sweep
"""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean, median

from harness import machine, report, tune_cold

TARGET = Path(__file__).parent / "by_shape" / "matmul.toml"
TRIALS = 100
TARGET_SECONDS = 20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--no-sweep", action="store_true")
    arguments = parser.parse_args()
    tuned = tune_cold(TARGET, "--trials", TRIALS)
    print(machine(tuned.handoff), tuned.handoff["headline"], sep="\n")
    tuned.show("From the interpreter's start")
    if (table := tuned.handoff["dispatch"]) is None:
        sys.exit("\n".join(["There is no table.", *tuned.handoff["notes"]]))
    if not arguments.no_sweep:
        swept = tune_cold(TARGET, "--trials", 1000, "--strategy", "exhaustive", "--no-table")
        working = [each for each in swept.trials if each["status"] == "ok"]
        print(f"The sweep alone: {len(swept.trials)} trials by {max(map(swept.finished_at, swept.trials)):.1f} s")

        def behind(params: dict, shape: dict) -> float:
            """Both times are the sweep's, so that they have one method."""
            label = " ".join(f"{name}={size}" for name, size in shape.items())
            times = [(median(each["samples_ms"][label]), each["params"]) for each in working]
            return next(ms for ms, own in times if own == params) / min(ms for ms, _ in times)

        own = geometric_mean(behind(each["params"], each["shape"]) for each in table["entries"])
        one = geometric_mean(behind(tuned.handoff["champion"]["params"], each["shape"]) for each in table["entries"])
        print(f"Against each shape's best in the sweep: the table {own:.3f}, the champion {one:.3f}")
    figure = f"{tuned.wall_s:.1f} s for {len(table['configurations'])} configurations"
    sys.exit(not report("a confirmed table, cold", figure, f"{TARGET_SECONDS} s", tuned.wall_s <= TARGET_SECONDS))


if __name__ == "__main__":
    main()
