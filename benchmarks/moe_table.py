"""How long the table of a fused mixture of experts takes on a GPU, and how near it comes to a plain sweep's best.

python benchmarks/moe_table.py     in a Python that has torch, Triton and mctl

The sweep tries one configuration at a time in this process, from an empty cache, with Triton's own timer.
"""

import itertools
import os
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path
from statistics import median

from harness import machine, report, tune_cold

TARGET = Path(__file__).parent / "moe" / "moe.toml"
SWEPT_SIZES = (1, 128, 4096)
TARGET_SECONDS = 300
TARGET_RATIO = 1.02
REPEATS = 5


def sweep(chosen: dict[int, dict]) -> float:
    """The worst ratio of the table's time to that of the sweep's best, which are timed again side by side."""
    import torch
    from moe.moe import fused_moe, get_inputs
    from triton.runtime.errors import OutOfResources
    from triton.testing import do_bench

    with torch.device("cuda"):
        inputs = {size: get_inputs(size) for size in SWEPT_SIZES}

    def time_ms(size: int, params: dict) -> float:
        try:
            return do_bench(partial(fused_moe, *inputs[size], **params), return_mode="median")
        except OutOfResources:
            return float("inf")

    values = tomllib.loads(TARGET.read_text())["params"]
    space = [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]
    started, ratios = time.monotonic(), []
    best = {size: min(space, key=partial(time_ms, size)) for size in SWEPT_SIZES}
    print(f"The plain sweep: {len(space)} configurations on {len(best)} sizes in {time.monotonic() - started:.0f} s")
    for size in SWEPT_SIZES:
        pairs = [(time_ms(size, chosen[size]), time_ms(size, best[size])) for _ in range(REPEATS)]
        own, swept = map(median, zip(*pairs, strict=True))
        print(f"  M={size}: the table {own:.4f} ms with {chosen[size]}, the sweep {swept:.4f} ms with {best[size]}")
        ratios.append(own / swept)
    return max(ratios)


def main() -> None:
    tuned = tune_cold(TARGET)
    print(machine(tuned.handoff), tuned.handoff["headline"], sep="\n")
    tuned.show("From the interpreter's start")
    if (table := tuned.handoff["dispatch"]) is None:
        sys.exit("\n".join(["There is no table.", *tuned.handoff["notes"]]))
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRITON_CACHE_DIR"] = cache
        ratio = sweep({each["shape"]["M"]: each["params"] for each in table["entries"]})
    met = (
        report("a checked table", f"{tuned.wall_s:.0f} s", f"{TARGET_SECONDS} s", tuned.wall_s <= TARGET_SECONDS),
        report("against the sweep's best", f"{ratio:.3f}", f"{TARGET_RATIO}", ratio <= TARGET_RATIO),
    )
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
