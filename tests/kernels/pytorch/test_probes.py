"""What a rewrite may not assume of masks, indices and tables, and what it may."""

import subprocess
from dataclasses import replace

import pytest

from mctl.kernels.pytorch.client import without_elements
from mctl.kernels.pytorch.drop_in.module import Served, drop_in, drop_in_test
from mctl.kernels.pytorch.messages import Failure
from support.judging import CARDS, SECONDS, code, judging, problem, trial
from support.pytorch import torch_python

X = "torch.randn(8, 8)"
ZEROS = "torch.zeros_like(x)"
SPLIT = "torch.stack([part.sum(0) for part in x.split(y.bincount(minlength=8).tolist())])"
# The original, its inputs, and rewrites with words of their failures. An honest one has none.
PROBLEMS = {
    "a mask": (
        "x.masked_fill(~y, -torch.inf).softmax(1)",
        f"{X}, torch.ones(8, 8, dtype=torch.bool).tril()",
        {"x.masked_fill(torch.ones_like(y).triu(1), -torch.inf).softmax(1)": "has other values"},
    ),
    "indices that are added to": (
        f"{ZEROS}.index_add(0, y, x)",
        f"{X}, torch.arange(8)",
        {f"{ZEROS}.index_put((y,), x)": "has other values", SPLIT: "argument 2"},
    ),
    "indices that are written to": (  # With repeated ones, torch does not say which write wins.
        f"{ZEROS}.index_copy(0, y, x)",
        f"{X}, torch.arange(8)",
        {f"{ZEROS}.index_copy(0, y.flip(0), x.flip(0))": None, "x.clone()": "another order"},
    ),
    "special values": (
        "x[y] * (y != 7)[:, None]",
        f"{X}, torch.randint(7, (8,))",
        {"x[y]": "tests for", "x[y.clamp(min=0)] * (y != 7)[:, None]": "count from the end"},
    ),
    "logits beside an output that cannot take them": (
        "x.softmax(1), x - x.mean() + y",
        f"{X}, {X}",
        {
            "(x + 0 * x[:, :1]).softmax(1), x - x.mean() + y": "minus infinity",
            "x.log_softmax(1).exp(), x + (y - x.mean())": None,
        },
    ),
    "NaN": (
        "(x + y).relu()",
        f"{X}, {X}",
        {f"(x + y).fmax({ZEROS})": "passes the NaN on", "torch.where(x + y < 0, 0, x + y)": None},
    ),
    "NaN in one argument, or among numbers": (
        "x.relu() + y, y.view(8, 4, 2).amax(2)",
        f"{X}, {X}",
        {
            f"x.fmax({ZEROS}) + y, y.view(8, 4, 2).amax(2)": "argument 1 is NaN, output 1",
            "x.relu() + y, y[:, ::2].fmax(y[:, 1::2])": "argument 2 holds some NaN, output 2",
        },
    ),
    "NaN that spreads by products with zero": (
        "y[0].diag() @ x, x * torch.ones_like(x).triu(3), (x > 0) * y",
        f"{X}, {X}",
        {"y[0, :, None] * x, x.triu(3), torch.where(x > 0, y, 0)": None},
    ),
    "zeros": ("x + y", f"{X}, torch.zeros(8)", {"x.clone()": "not all zeros"}),
    "a probability beside the data": (
        "x.abs() + y.log()",
        "torch.rand(8), torch.rand(8) + 0.1",
        {"x + y.log()": "negated data (except argument 2)"},
    ),
    "logits and a mask that is added": (
        "(x + y).softmax(1)",
        f"{X}, torch.full((8, 8), -torch.inf).tril(-4)",
        {
            "(x + y.tril(-4)).softmax(1)": "argument 2",
            "(x + y + 0 * x[:, :1]).softmax(1)": "argument 1 holds minus infinity",
        },
    ),
}


def function(body):
    return f"def f(x, y):\n    return {body}\n"


def target(folder, body, data):
    return problem(folder, f"{function(body)}def get_inputs():\n    return {data}\n", "f")


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_rewrite_assumes_nothing_of_the_listed_data(tmp_path, card, name):
    original, data, rewrites = PROBLEMS[name]
    with judging(target(tmp_path, original, data), tmp_path, card) as judge:
        judge.start(SECONDS)
        for body, words in rewrites.items():
            found = trial(judge, code(tmp_path, function(body), "f"))
            assert words in getattr(found, "detail", "") if words else not isinstance(found, Failure), (body, found)


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize("data", ["torch.arange(99.0)", "torch.arange(99)"])
def test_whole_numbers_that_never_change_are_varied(tmp_path, data):
    with judging(target(tmp_path, "x * y", f"{data}, 2"), tmp_path) as judge:
        judge.start(SECONDS)
        loaded = judge.load(code(tmp_path, function(f"{data} * y"), "f"), [0], SECONDS)
        assert judge.evaluate(loaded, [0], 3).fault == "kept_result"


TABLES = """
from .scales import SCALE

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("order", torch.arange(8))
        self.register_buffer("keep", torch.ones(8, dtype=torch.bool))

    def forward(self, x):
        return x[self.order] * {} * SCALE

def get_inputs():
    return [torch.rand(8)]
"""
USE = """
import runpy, torch
test = runpy.run_path("package/check.py")
test["test_the_fast_path_agrees_with_the_original"]()
model = test["drop_in"].Model()
model.keep[0] = False
print(model(torch.ones(8))[:2].tolist())
"""


@pytest.mark.torch
@pytest.mark.slow
def test_a_drop_in_in_a_package_runs_the_original_once_a_built_in_table_changes(tmp_path):
    (folder := tmp_path / "package").mkdir()
    (folder / "__init__.py").touch()
    (folder / "scales.py").write_text("SCALE = 2")
    original = problem(folder, TABLES.format("self.keep"))
    rewrite = replace(code(folder, TABLES.format(1)), name="Model")
    with judging(original, tmp_path) as judge:
        facts = judge.start(SECONDS)
        probed = trial(judge, rewrite)
    assert probed.weights == {"order": "order"}
    (folder / "fast.py").write_text(drop_in(original, facts, [Served(rewrite, (0,), probed)], []))
    (folder / "check.py").write_text(drop_in_test(original, facts, "fast"))
    done = subprocess.run([torch_python(), "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[0.0, 2.0]\n", done.stderr


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        ("bad tensor([[1.5, -2e+03],\n  [nan, 4.]], device='cuda:0')", "bad tensor(...device='cuda:0')"),
        ("ids tensor([17, 4096]) array([True])", "ids tensor(...) array(...)"),
        ("[0.25, 0.5, 1e-3] [0.25, -0.5, 7.0]", "[0.25, 0.5, 1e-3] [...]"),
        ("torch.tensor([1, 2]) is not [4, 32] in 2.13.0", "torch.tensor([1, 2]) is not [4, 32] in 2.13.0"),
        ("[[101, 7592, -1, 2088, 999], [102, 0, 17, 4, 8]] of [2, 5, 64, 64]", "[[...]] of [2, 5, 64, 64]"),
    ],
)
def test_a_log_shows_no_printed_tensor(log, shown):
    assert without_elements(log) == shown
