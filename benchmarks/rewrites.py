"""From naive kernels, by one rewrite after another, to their peers, in one run. Needs a GPU, ncu and PyTorch.

The bf16 problems need Triton and TileLang. It prints the diagnosis that each rewrite answers. Arguments keep only
those problems. `--compile-only` goes through the same door with no GPU, and reports no time.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tomlkit
from ceilings import COPY_BYTES, SIZE
from harness import machine, mctl, report

from mctl.kernels.examples import FOLDER as EXAMPLES

FILES = Path(__file__).with_suffix("")
ROWS, COLUMNS = 16384, 4096  # The softmax example's timed shape.
STEPS = {  # Each rewrite, with its trials.
    "fp32-gemm": {"patches.cu": 6, "gemm.toml": 150},
    "softmax": {"coalesced.cu": 4, "registers.cu": 16},
    "bf16-gemm": {"pointers.py": 8, "persistent.py": 24},
    "bf16-gemm-tilelang": {"pipelined.py": 16},
}
TORCH_MODES = ("default", "max-autotune-no-cudagraphs")  # The faster counts.
HOLD_CYCLES = 50_000_000  # Long enough for the host to queue every sample of a peer.


def lay_out(name: str, folder: Path) -> None:
    shutil.copytree(EXAMPLES / name if name == "softmax" else FILES, folder, dirs_exist_ok=True)
    if name == "bf16-gemm-tilelang":
        shutil.copy(folder / "bf16-gemm.toml", folder / f"{name}.toml")
    if name == "fp32-gemm":  # The problem is the gemm example's, whose kernel is the last rewrite.
        shutil.copytree(EXAMPLES / "gemm", folder, dirs_exist_ok=True)
        problem, naive = (tomlkit.loads((folder / each).read_text()) for each in ("gemm.toml", "bf16-gemm.toml"))
        own = {key: problem.unwrap()[key] for key in ("args", "shapes", "bytes", "check")}
        (folder / f"{name}.toml").write_text(tomlkit.dumps(naive.unwrap() | own | {"kernel": "naive_gemm<float>"}))


def show(step: str, profile: dict | None) -> None:
    if profile and profile["time_ms"]:
        found = f"{profile['bottleneck']}. {profile['root_cause']} {profile['advice']}"
        print(f"  {step}, {profile['time_ms']:.4f} ms: {found}", flush=True)


def climb(name: str, flags: list[str]) -> dict:
    print(name)
    with tempfile.TemporaryDirectory() as scratch:
        lay_out(name, folder := Path(scratch))
        first = mctl(folder, "tune" if flags else "profile", folder / f"{name}.toml", *flags, "--approve", "all")
        show("naive", first[0] if isinstance(first, list) else None)
        for file, trials in STEPS[name].items():
            handoff = mctl(folder, "submit", folder / file, "--trials", 3 if flags else trials, "--approve", "all")
            assert isinstance(handoff, dict)
            print(f"  {file}: {handoff['rewrites'][-1]['standing']}. {handoff['headline']}")
            show(file, handoff["diagnosis"]["profile"])
    return handoff


def cold_ms(work: Callable[[], object]) -> float:
    """A peer's time, taken as ours are: behind a holding kernel, with L2 flushed, less what the events cost."""
    import torch

    flush = torch.ones(torch.cuda.get_device_properties(0).L2_cache_size // 2, device="cuda")

    def median(timed: Callable[[], object]) -> float:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(16)]
        timed(), flush.sum(), torch.cuda._sleep(HOLD_CYCLES)
        for start, end in events:
            flush.sum()
            start.record()
            timed()
            end.record()
        torch.cuda.synchronize()
        return statistics.median(start.elapsed_time(end) for start, end in events)

    return statistics.median(median(work) for _ in range(5)) - median(lambda: None)


def product(name: str, ours_ms: float) -> bool:
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    dtype, share = (torch.float32, 0.9) if name == "fp32-gemm" else (torch.bfloat16, 0.85)
    a, b, c = (torch.randn(SIZE, SIZE, device="cuda", dtype=dtype) for _ in range(3))
    peer_ms = cold_ms(lambda: torch.mm(a, b, out=c))
    figure = f"{ours_ms:.4f} ms against {peer_ms:.4f} ms, {peer_ms / ours_ms:.1%}"
    return report(f"{name} against cuBLAS", figure, f"{share:.0%}", peer_ms >= share * ours_ms)


def softmax(name: str, ours_ms: float) -> bool:
    import torch

    def copy_rate(size: int) -> float:
        source, target = (torch.randn(size // 4, device="cuda") for _ in range(2))
        return 2 * size / cold_ms(lambda: target.copy_(source)) / 1e6

    x = torch.randn(ROWS, COLUMNS, device="cuda", dtype=torch.bfloat16)
    # The faster of a large copy and one of the same size, which also leaves its last writes in L2.
    rate, ceiling = 2 * x.nbytes / ours_ms / 1e6, max(copy_rate(COPY_BYTES), copy_rate(x.nbytes))
    compiled = [torch.compile(lambda x: torch.softmax(x, dim=1), mode=mode) for mode in TORCH_MODES]
    torch_ms = min(cold_ms(partial(each, x)) for each in compiled)
    bandwidth = f"{rate:.0f} of {ceiling:.0f} GB/s, {rate / ceiling:.1%}"
    near = report(f"{name} against a copy", bandwidth, "92%", rate >= 0.92 * ceiling)
    return report(name, f"{ours_ms:.4f} ms", f"torch.compile's {torch_ms:.4f} ms", ours_ms <= torch_ms) and near


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", metavar="|".join(STEPS))
    parser.add_argument("--compile-only", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.problems) - set(STEPS):
        parser.error(f"there is no problem called {unknown.pop()}")
    flags = ["--objective", "spill_bytes", "--arch", "sm_90"] * options.compile_only
    handoffs = {name: climb(name, flags) for name in options.problems or STEPS}
    if flags:
        return True
    print(machine(next(iter(handoffs.values()))))
    # Only now is PyTorch imported, so that its context is not on the card while the rewrites are timed.
    met = [
        (softmax if name == "softmax" else product)(name, each["champion"]["score"]) for name, each in handoffs.items()
    ]
    return all(met)


if __name__ == "__main__":
    sys.exit(not main())
