"""What a trial's compile costs with quick builds, beside `nvcc -cubin` on the same file. It needs no GPU.

    python benchmarks/compiles.py [program] [extension] [groups]

`extension` needs PyTorch's headers, for which a CPU wheel will do: set VIRTUAL_ENV to an environment that has it. Times
are processor seconds, of this process and of all that it starts. Caches are cold, and one worker compiles.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from harness import report

from mctl.kernels.builder import Builder
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.cubin import first_error
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.compile.quick.comparison import difference
from mctl.kernels.languages import toolchain_named
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.target import read_target
from mctl.records.base import Configuration, describe
from mctl.records.build import Build

ARCH = "sm_90"
LIMIT_SECONDS = 900
CASES = {
    "program": ("host code and heavy headers", 6),
    "extension": ("under torch/extension.h", 100),
    "groups": ("cooperative groups and bf16, no host code", None),
}
T = TypeVar("T")


def processor_seconds() -> float:
    """The worker is still running, so its time and its children's come from /proc."""
    ticks = 0
    for listed in Path("/proc/self/task").glob("*/children"):
        for child in listed.read_text().split():
            ticks += sum(map(int, Path(f"/proc/{child}/stat").read_text().rpartition(")")[2].split()[11:15]))
    times = os.times()
    return time.process_time() + times.children_user + times.children_system + ticks / os.sysconf("SC_CLK_TCK")


def timed(times: list[float], work: Callable[[Configuration], T], params: Configuration) -> T:
    started = processor_seconds()
    result = work(params)
    times.append(processor_seconds() - started)
    return result


def measure(name: str, samples: int, folder: Path) -> bool:
    (label, goal), target = CASES[name], read_target(Path(__file__).with_suffix("") / f"{name}.toml")
    pool = CompilerPool(CubinCache(folder / name), toolchain_named, slots=1)
    nvcc, real_compiler = pool.probe("nvcc"), pool.probe(target.compiler)
    pool.probe("nvrtc")  # It starts the worker.
    front = toolchain_named(target.compiler).quick_for(target.tree.foreign)

    def working(build: Build) -> Build:
        if build.status != "ok":
            sys.exit(f"{name}.cu does not compile: {first_error(build.log)}")
        return build

    def quickly(params: Configuration) -> Build:
        return working(pool.compile(builder.job(params).replace(front=front), LIMIT_SECONDS))

    def by_hand(params: Configuration) -> None:
        flags = [*target.flags, *(f"-I{each}" for each in target.tree.system)]
        flags += (f"-D{macro}={value}" for macro, value in params.items())
        command = [nvcc.path, "-cubin", f"-arch={ARCH}", "-w", *flags, target.tree.main, "-o", folder / "peer.cubin"]
        subprocess.run(command, check=True)

    values = target.space.values
    every = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
    others = [params for params in every if params != target.baseline]
    sampled = others[:: len(others) // samples][:samples]
    first, quick, real, peer, differences = [], [], [], [], []
    with closing(Builder(target, nominal_limits(ARCH), pool, LIMIT_SECONDS)) as builder:
        timed(first, quickly, target.baseline)
        for params in others:
            build = timed(quick, quickly, params)
            if params in sampled:
                timed(peer, by_hand, params)
                if why := difference(build, working(timed(real, builder.compile, params))):
                    differences.append(f"{describe(params)}: {why}")
    quick_s, real_s, peer_s = map(statistics.fmean, (quick, real, peer))
    print(f"{name}.cu: {nvcc} -cubin {peer_s:.2f} s; real build by {real_compiler} {real_s:.2f} s")
    print(f"  quick build {quick_s:.3f} s, the mean of {len(quick)}; the first, with its preparation, {first[0]:.2f} s")
    same = report(label, "; ".join(differences) or f"{samples} of {samples} match", "all match", not differences)
    figure = f"{peer_s / quick_s:.1f}x against nvcc -cubin, {real_s / quick_s:.1f}x against the real build"
    return report(label, figure, f"{goal}x" if goal else "none", peer_s / quick_s >= (goal or 0)) and same


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--samples", type=int, default=3, help="how many configurations are also built the slow ways")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as folder:
        met = [measure(name, arguments.samples, Path(folder)) for name in arguments.cases or CASES]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
