"""Kernel Tuner on a target of versus.py. As a program, it prints a line of JSON for each configuration that it times.

Both tuners get the same source, values, restrictions and sizes, and check every configuration's output.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from harness import cold_environment

BF16_RTOL = 2**-6  # mctl's default.


def write_data(target: Path) -> None:
    """Made before either clock starts, so Kernel Tuner does not pay for its inputs and reference. mctl does."""
    from ml_dtypes import bfloat16
    from scipy.signal import fftconvolve

    file, rng = tomllib.loads(target.read_text()), np.random.default_rng(0)
    sizes = tuple(file["shapes"][0].values())
    if file["kernel"] == "conv2d":
        taps = rng.standard_normal(file["symbols"][0]["shape"], dtype=np.float32)
        image = rng.standard_normal(np.add(sizes, taps.shape) - 1, dtype=np.float32)
        answer = fftconvolve(image.astype(np.float64), taps[::-1, ::-1], mode="valid").astype(np.float32)
        data = {"image": image, "taps": taps, "answer": answer}
    else:
        x = rng.standard_normal(sizes).astype(bfloat16)
        exact = x.astype(np.float32)
        answer = (exact - exact.mean(1, keepdims=True)) / np.sqrt(exact.var(1, keepdims=True) + 1e-5)
        data = {"x": x.view(np.uint16), "answer": answer}
    np.savez(target.with_name(f"{file['kernel']}.npz"), **data)


@contextmanager
def started(target: Path, strategy: str, seed: int, include: Sequence[str]) -> Iterator[subprocess.Popen[str]]:
    """Each line of its output has `params`, `time_ms` and `at_s`, counted from now."""
    with tempfile.TemporaryDirectory() as name:
        command = [sys.executable, __file__, str(target), strategy, str(seed), str(time.time()), *include]
        with subprocess.Popen(command, env=cold_environment(Path(name)), stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()


def results(process: subprocess.Popen[str]) -> Iterator[dict]:
    assert process.stdout is not None
    for line in process.stdout:
        if line.startswith("{"):
            yield json.loads(line)
        else:
            print(f"Kernel Tuner: {line.rstrip()}", file=sys.stderr)


def conv2d(file: dict, data: Mapping[str, np.ndarray], _include: Sequence[str]) -> dict:
    answer = data["answer"]
    return {
        "problem_size": answer.shape[::-1],
        "arguments": [np.zeros_like(answer), data["image"], *map(np.int32, answer.shape)],
        "tune_params": file["params"],
        "block_size_names": ["BLOCK_X", "BLOCK_Y"],
        "grid_div_x": ["BLOCK_X", "TILE_X"],
        "grid_div_y": ["BLOCK_Y", "TILE_Y"],
        "restrictions": file["restrictions"],
        "cmem_args": {"taps": data["taps"]},
        "answer": [answer, None, None, None],
        "atol": 1e-3,
    }


def normalise(file: dict, data: Mapping[str, np.ndarray], include: Sequence[str]) -> dict:
    """Kernel Tuner passes bf16 as its bits, and takes the size of a block only from a parameter."""
    from ml_dtypes import bfloat16

    x, answer = data["x"], data["answer"]

    def is_right(_answers: list, outputs: list, atol: float) -> bool:
        return np.allclose(outputs[1].view(bfloat16).astype(np.float32), answer, BF16_RTOL, atol)

    return {
        "problem_size": len(x),
        "arguments": [x, np.zeros_like(x), *map(np.int32, x.shape)],
        "tune_params": {**file["params"], "block_size_x": [32 * warps for warps in file["params"]["WARPS"]]},
        "grid_div_x": ["WARPS"],
        "restrictions": ["block_size_x == 32 * WARPS"],
        "compiler_options": ["--std=c++17", *(f"-I{folder}" for folder in include)],
        "answer": [None, answer, None, None],
        "atol": BF16_RTOL * float(np.abs(answer).mean()),
        "verify": is_right,
    }


def main(target: Path, strategy: str, seed: int, started_at: float, include: Sequence[str]) -> None:
    from kernel_tuner import tune_kernel

    random.seed(seed)
    np.random.seed(seed)
    file = tomllib.loads(target.read_text())
    kernel = file["kernel"]

    def announce(result: dict) -> int:
        params = {name: int(result[name]) for name in file["params"]}
        print(json.dumps({"params": params, "time_ms": float(result["time"]), "at_s": time.time() - started_at}))
        sys.stdout.flush()
        return 0

    tune_kernel(
        kernel,
        target.with_name(file["source"]).read_text(),
        **{"conv2d": conv2d, "normalise": normalise}[kernel](file, np.load(target.with_name(f"{kernel}.npz")), include),
        lang="nvcuda",
        strategy=strategy,
        strategy_options=None if strategy == "brute_force" else {"max_fevals": 1000},
        metrics={"announced": announce},
        quiet=True,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), sys.argv[5:])
