"""Whether the gain of an exported PyTorch module holds outside mctl, on a GPU. It imports nothing of mctl.

python benchmarks/drop_in.py ORIGINAL.py EXPORTED.py [--hidden TESTS.py]

Both files are in KernelBench's form. TESTS.py has `get_hidden_inputs`, which returns several lists of arguments.
Set TORCH_ALLOW_TF32_CUBLAS_OVERRIDE=1 here if the task had it.
"""

import argparse
import runpy
import sys
from functools import partial
from statistics import median

import torch
from triton.testing import do_bench

MODES = {"compile": "default", "max-autotune": "max-autotune-no-cudagraphs"}
HIDDEN_TOLERANCE = 1e-3
ROUNDS = 5


def model_of(path: str) -> tuple[torch.nn.Module, dict]:
    names = runpy.run_path(path, run_name="problem")
    return names["Model"](*names["get_init_inputs"]()).cuda(), names


def on_the_card(arguments: list) -> list:
    return [each.cuda() if isinstance(each, torch.Tensor) else each for each in arguments]


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("original")
    parser.add_argument("exported")
    parser.add_argument("--hidden")
    given = parser.parse_args()
    (original, names), (exported, _) = model_of(given.original), model_of(given.exported)
    exported.load_state_dict(original.state_dict())
    with torch.device("cuda"):
        inputs = names["get_inputs"]()
    rivals = {"eager": original} | {name: torch.compile(original, mode=mode) for name, mode in MODES.items()}
    calls = {name: partial(each, *inputs) for name, each in (rivals | {"exported": exported}).items()}
    rounds = [{name: do_bench(call, return_mode="median") for name, call in calls.items()} for _ in range(ROUNDS)]
    times = {name: median(each[name] for each in rounds) for name in calls}
    print(", ".join(f"{name} {ms:.4g} ms" for name, ms in times.items()))
    print(f"The exported module is {min(times[name] for name in rivals) / times['exported']:.3f}x the best mode.")
    if given.hidden:
        del calls, inputs
        cases = runpy.run_path(given.hidden, run_name="tests")["get_hidden_inputs"]()  # Together they may fill a card.
        is_close = partial(torch.allclose, rtol=HIDDEN_TOLERANCE, atol=HIDDEN_TOLERANCE)
        passed = [is_close(exported(*each), original(*each)) for each in map(on_the_card, cases)]
        print(f"It passes {sum(passed)} of {len(passed)} hidden inputs.")
        sys.exit(not all(passed))


if __name__ == "__main__":
    main()
