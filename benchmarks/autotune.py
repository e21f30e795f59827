"""The whole of `mctl tune` beside a program with `@triton.autotune`. Needs a GPU, PyTorch and Triton.

Both get the same bf16 matmul, one shape and 72 configurations, and run one after the other from cold caches. Clocks run
from the interpreter's start to its exit. Then Triton builds both winners, and its own timer measures them in turns.
"""

import argparse
import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import cold_environment, machine, report, tune_cold

MATMUL = Path(__file__).parent / "by_shape" / "matmul.toml"
SIZE = 4096
VALUES = {"BM": [32, 64, 128], "BN": [64, 128, 256], "BK": [32, 64], "num_warps": [4, 8], "num_stages": [3, 4]}
CONFIGURATIONS = [dict(zip(VALUES, each, strict=True)) for each in itertools.product(*VALUES.values())]
TARGET_RATIO = 8
ROUNDS = 8
AS_FAST = 1.01  # Two kernels within this are equal, as in mctl's own verdicts.


def write_target(folder: Path) -> Path:
    """It has no restrictions, since the autotuner has none."""
    import tomlkit

    file = tomlkit.parse(MATMUL.read_text()).unwrap()
    file |= {"shapes": [dict.fromkeys("MNK", SIZE)], "params": VALUES, "restrictions": []}
    shutil.copy(MATMUL.with_suffix(".py"), folder)
    (folder / MATMUL.name).write_text(tomlkit.dumps(file))
    return folder / MATMUL.name


def launcher(kernel: object) -> Callable[..., object]:
    import torch

    a, b, c = (torch.randn((SIZE, SIZE), device="cuda", dtype=torch.bfloat16) for _ in range(3))
    launch = kernel[lambda meta: (-(-SIZE // meta["BM"]) * -(-SIZE // meta["BN"]),)]  # pyright: ignore[reportIndexIssue]
    return partial(launch, a, b, c, SIZE, SIZE, SIZE)


def autotuned() -> dict:
    """The peer's whole program."""
    import torch
    import triton
    from by_shape.matmul import product

    configs = [
        triton.Config(
            {name: each[name] for name in ("BM", "BN", "BK")},
            num_warps=each["num_warps"],
            num_stages=each["num_stages"],
        )
        for each in CONFIGURATIONS
    ]
    kernel = triton.autotune(configs, key=["M", "N", "K"])(product)
    launch = launcher(kernel)
    began_at = time.time()
    launch()
    torch.cuda.synchronize()
    return {"began_at": began_at, "params": {name: kernel.best_config.all_kwargs()[name] for name in VALUES}}


def timed_again(*winners: dict) -> list[float]:
    from by_shape.matmul import product
    from triton.testing import do_bench

    launch, times = launcher(product), [[] for _ in winners]
    for number in range(ROUNDS):
        for params, found in list(zip(winners, times, strict=True))[:: -1 if number % 2 else 1]:
            found.append(do_bench(partial(launch, **params), return_mode="median"))
    return list(map(statistics.median, times))


def in_new_python(folder: Path, step: str, *arguments: object) -> dict:
    command = [sys.executable, __file__, "--step", step, *map(json.dumps, arguments)]
    done = subprocess.run(command, env=cold_environment(folder), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> bool:
    with tempfile.TemporaryDirectory() as own, tempfile.TemporaryDirectory() as other:
        # Neither tuner pays for bringing its libraries from the disk into memory.
        subprocess.run([sys.executable, "-c", "import torch, triton, mctl.cli.tasks"], check=True)
        tuned = tune_cold(write_target(Path(own)), "--trials", len(CONFIGURATIONS))
        print(machine(tuned.handoff))
        tuned.show("mctl")
        started = time.time()
        peer = in_new_python(Path(other), "autotuned")
        peer_s, ours, theirs = time.time() - started, tuned.handoff["champion"]["params"], peer["params"]
        print(
            f"@triton.autotune: {peer_s:.1f} s, of which {peer['began_at'] - started:.1f} came before its first compile"
        )
        ratio = peer_s / tuned.wall_s
        figure = f"{ratio:.1f} times, {tuned.wall_s:.1f} s against {peer_s:.1f} s"
        met = report("the whole command", figure, f"{TARGET_RATIO} times", ratio >= TARGET_RATIO)
        our_ms, their_ms = in_new_python(Path(other), "timed_again", ours, theirs)
    print(f"mctl's winner takes {our_ms:.4f} ms: {ours}\nThe autotuner's takes {their_ms:.4f} ms: {theirs}")
    figure = "the same configuration" if ours == theirs else f"{our_ms / their_ms:.3f} of the autotuner's time"
    return report("the winner", figure, f"{AS_FAST} at most", ours == theirs or our_ms <= AS_FAST * their_ms) and met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--step", nargs="+", help=argparse.SUPPRESS)
    if not (step := parser.parse_args().step):
        sys.exit(not main())
    print(json.dumps({"autotuned": autotuned, "timed_again": timed_again}[step[0]](*map(json.loads, step[1:]))))
