"""Whether the gain of an exported PyTorch module holds outside mctl, on a GPU. It imports nothing of mctl.

python benchmarks/drop_in.py ORIGINAL.py EXPORTED.py [--hidden TESTS.py]

Both files are in KernelBench's form. TESTS.py has `get_hidden_inputs`, which returns several lists of arguments.
They are drawn on the GPU, which must hold them all at once.
Set TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1 here if the task had it.
"""

import argparse
import runpy
import sys
from functools import partial
from pathlib import Path
from statistics import median

import torch
from triton.testing import do_bench

MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
HIDDEN_TOLERANCE = 1e-3
ROUNDS = 5


def model_of(path: str) -> tuple[torch.nn.Module, dict]:
    names = runpy.run_path(path, run_name="problem")
    return names["Model"](*names["get_init_inputs"]()).cuda(), names


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("original")
    parser.add_argument("exported")
    parser.add_argument("--hidden")
    parser.add_argument("--without", action="append", choices=MODES, default=[], help="a mode that gives no result")
    parser.add_argument("--gain", type=Path, help="a file to which the gain is written too")
    given = parser.parse_args()
    (original, names), (exported, own) = model_of(given.original), model_of(given.exported)
    exported.load_state_dict(original.state_dict())
    with torch.device("cuda"):
        inputs = names["get_inputs"]()
    modes = {name: mode for name, mode in MODES.items() if name not in given.without}
    rivals = {"eager": original} | {name: torch.compile(original, mode=mode) for name, mode in modes.items()}
    calls = {name: partial(each, *inputs) for name, each in (rivals | {"exported": exported}).items()}
    rounds = [{name: do_bench(call, return_mode="median") for name, call in calls.items()} for _ in range(ROUNDS)]
    times = {name: median(each[name] for each in rounds) for name in calls}
    print(", ".join(f"{name} {ms:.4g} ms" for name, ms in times.items()))
    gain = min(times[name] for name in rivals) / times["exported"]
    print(f"The exported module is {gain:.3f}x the best mode.")
    if given.gain:
        given.gain.write_text(str(gain))
    if given.hidden:
        del calls, inputs
        torch.cuda.empty_cache()
        with torch.device("cuda"):
            cases = runpy.run_path(given.hidden, run_name="tests")["get_hidden_inputs"]()
        is_close = partial(torch.allclose, rtol=HIDDEN_TOLERANCE, atol=HIDDEN_TOLERANCE)
        passed = [  # On a call that fell back, the original would be compared with itself.
            own["fallback_reason"](exported, *each) is None and is_close(exported(*each), original(*each))
            for each in cases
        ]
        print(f"It passes {sum(passed)} of {len(passed)} hidden inputs.")
        sys.exit(not all(passed))


if __name__ == "__main__":
    main()
