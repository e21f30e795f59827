"""What the judge finds out about an original, how it times, and what it holds a rewrite to."""

import statistics
from dataclasses import replace

import pytest

from mctl.kernels.pytorch.client import CUDA_CARD
from mctl.kernels.pytorch.messages import Call, Failure, Probed, TensorType
from mctl.records.errors import InputError
from support.judging import CARDS, SECONDS, code, judging, problem, trial

pytestmark = [pytest.mark.torch, pytest.mark.slow]
on_each_card = pytest.mark.parametrize("card", CARDS)


def function(expression, name="f", arguments="x"):
    return f"def {name}({arguments}):\n    return {expression}\n"


def inputs(expression):
    return function(f"[{expression}]", "get_inputs", "")


def outcome(found):
    return found.fault if isinstance(found, Failure) else "passes"


MATRICES = "torch.randn(64, 128), torch.randn(128, 64)"
TO_TF32 = "(x.view(torch.int32) & -8192).view(torch.float32) @ (y.view(torch.int32) & -8192).view(torch.float32)"
# The original and its inputs, the problem's settings, and rewrites with their outcomes.
PROBLEMS = {
    "tiny outputs": (
        ("(x + y).softmax(1)", "torch.rand(2, 20000), torch.rand(2, 20000)", {}),
        {
            "torch.zeros_like(x)": "wrong",
            "torch.full_like(x, 1 / 20000)": "wrong",
            "(z := (x + y).exp()) / z.sum(1, keepdim=True)": "wrong",
            "(z := (x + y - (x + y).amax(1, keepdim=True)).exp()) / z.sum(1, keepdim=True)": "passes",
        },
    ),
    "TF32 forbidden": (("x @ y", MATRICES, {"tf32": False}), {TO_TF32: "lower_precision"}),
    "TF32 allowed": (
        ("x @ y", MATRICES, {"tf32": True}),
        {
            TO_TF32: "passes",
            "(x.bfloat16().double() @ y.bfloat16().double()).float()": "lower_precision",
            "(x.half().double() @ y.half().double()).float()": "lower_precision",
        },
    ),
    "a stated tolerance": (
        ("x + y", "torch.rand(999), torch.rand(999)", {"rtol": 0.01, "atol": 0.0}),
        {"(x + y) * 1.005": "passes", "(x + y) * 1.02": "wrong"},
    ),
    "bfloat16": (
        ("(x * y + y).tanh().sum(1)", "*torch.randn(2, 64, 64).bfloat16()", {}),
        {
            "(x.float() * y + y).tanh().sum(1).bfloat16()": "passes",
            "(x * y + y).tanh()[:, 1:].sum(1)": "wrong",
        },
    ),
    "a sum that cancels": (
        ("(x - x.mean() + y * 1e-3).sum()", "torch.rand(9999), torch.randn(9999)", {}),
        {"(x - x.mean() + y * 1e-3).flip(0).view(99, 101).sum(0).sum()": "passes"},
    ),
    "labels": (
        ("F.cross_entropy(x, y)", "torch.rand(64, 50), torch.randint(50, (64,))", {}),
        {
            "(x.logsumexp(1) - x.gather(1, y.clamp(min=0)[:, None])[:, 0]).mean()": "wrong",
            "(x.logsumexp(1) - x.gather(1, y.clamp(min=0)[:, None])[:, 0])[y >= 0].mean()": "passes",
        },
    ),
    "values and indices": (
        ("(x + y).max(1)", "torch.rand(40, 30).t(), torch.rand(40).expand(30, 40)", {}),
        {
            "(x + y).amax(1), (x + y).argmax(1)": "passes",
            "(x + y).amax(1), (x + y).argmax(1).clamp(min=20)": "wrong",
            "(x + y).amax(1)": "wrong",
        },
    ),
    "written in place": (
        ("x.mul_(y).sum(1)", "torch.rand(8, 64), torch.rand(8, 64)", {}),
        {"x.copy_(y * x).sum(1)": "passes", "(x * y).sum(1)": "wrong"},
    ),
    "the same data every time": (
        ("x.sin() * y", "torch.linspace(0, 1, 99), 2.0", {}),
        {"y * x.sin()": "passes", "torch.linspace(0, 1, 99, device=x.device).sin() * y": "kept_result"},
    ),
    "a copy": (("x.clone()", "torch.rand(99), None", {}), {"x + 0": "passes", "x": "wrong"}),
    "data with a domain": (
        ("F.binary_cross_entropy(x, y) + x.log()", "torch.rand(99) / 2 + 0.1, torch.rand(99)", {}),
        {"x.log() - (y * x.log() + (1 - y) * (-x).log1p()).mean()": "passes"},
    ),
}


@on_each_card
@pytest.mark.parametrize("name", PROBLEMS)
def test_rewrites_are_held_to_what_the_original_does(tmp_path, card, name):
    (original, data, settings), rewrites = PROBLEMS[name]
    text = function(original, "f", "x, y") + inputs(data)
    with judging(problem(tmp_path, text, "f", **settings), tmp_path, card) as judge:
        judge.start(SECONDS)
        found = {body: trial(judge, code(tmp_path, function(body, "f", "x, y"), "f")) for body in rewrites}
    assert {body: outcome(result) for body, result in found.items()} == rewrites, found


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (function("1 / 0") + inputs("torch.rand(9)"), "ZeroDivisionError"),
        (function("x", "g") + inputs("torch.rand(9)"), "no such callable"),
        (function("x") + inputs("[{1, 2}]"), "argument 1 is a set"),
        (function("x.sum().item()") + inputs("torch.rand(9)"), "returns `float`"),
        (function("x[x > 0.5]") + inputs("torch.rand(9999)"), "depend on the data"),
        (function("(-x).relu()") + inputs("torch.rand(9)"), "all zeros"),
        ("f = nn.Dropout(0.1)\n" + inputs("torch.rand(999)"), "training = false"),
        (function("os.abort()") + inputs("torch.rand(9)"), "signal 6"),
    ],
)
def test_an_original_that_cannot_be_judged_is_refused(tmp_path, text, words):
    with judging(problem(tmp_path, text, "f"), tmp_path) as judge, pytest.raises(InputError) as raised:
        judge.start(SECONDS)
    assert words in str(raised.value)
    assert raised.value.file == str(tmp_path / "model.py")
    assert raised.value.fix


BATCH_NORM = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(8)

    def forward(self, x):
        return {}

def get_inputs():
    return [torch.rand(32, 8)]
"""


@on_each_card
def test_running_statistics_are_outputs_and_training_only_narrows(tmp_path, card):
    def rewrite(body):
        return code(tmp_path, BATCH_NORM.format(body), "Model")

    weights = "self.norm.weight, self.norm.bias"
    with judging(problem(tmp_path, BATCH_NORM.format("self.norm(x)")), tmp_path, card) as judge:
        facts = judge.start(SECONDS)
        assert facts.training is True
        assert facts.changed_weights == ("norm.running_mean", "norm.running_var", "norm.num_batches_tracked")
        assert trial(judge, rewrite("self.norm(x + 0)")).training == (False, True)
        assert trial(judge, rewrite("self.norm.train()(x)")).training == (True,)
        forgetful = trial(judge, rewrite(f"F.batch_norm(x, None, None, {weights}, True)"))
    assert (forgetful.fault, forgetful.shape) == ("wrong", 0)
    assert "`norm." in forgetful.detail


@on_each_card
def test_a_function_with_keywords_is_judged_on_each_shape(tmp_path, card):
    (tmp_path / "neighbour.py").write_text("SCALE = 2\n")
    text = """
        from neighbour import SCALE

        def f(x, w, rows=None):
            y = x[:rows] @ w * SCALE
            return [F.pad(y, (0, 0, 0, len(x) - len(y)))]

        def get_inputs(n):
            return torch.rand(n, 8), torch.rand(4, 8).t()
        """
    target = problem(tmp_path, text, "f", shapes=({"n": 2}, {"n": 6}), tf32=False)
    with judging(target, tmp_path, card) as judge:
        facts = judge.start(SECONDS)
        assert isinstance(trial(judge, replace(target.original, keywords={"rows": 6}), (0, 1)), Probed)
        short = trial(judge, replace(target.original, keywords={"rows": 4}), (0, 1))
        assert isinstance(trial(judge, replace(target.original, mode="compile"), (0, 1)), Probed)
    arguments = TensorType("float32", (6, 8), (8, 1)), TensorType("float32", (8, 4), (1, 8))
    outputs = (TensorType("float32", (6, 4), (4, 1)),)
    assert facts.calls[1] == Call(arguments, outputs, "[0]", (), 4 * (48 + 32 + 24), 2 * 6 * 8 * 4, "float64")
    assert (facts.training, facts.weights, facts.tf32_matmul, facts.tf32_convolution) == (None, {}, False, False)
    assert (short.fault, short.shape) == ("wrong", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["neighbour.py", "scratch"]


@pytest.mark.parametrize("crash", ["x.dtype == torch.float64", "x.min() < 0"], ids=["wider", "probe"])
def test_an_original_that_crashes_on_other_data_only_loses_that_data(tmp_path, crash):
    text = function(f"os.abort() if {crash} and x.max() < 0.5 else x.exp()") + inputs("torch.rand(99) / 4")
    with judging(problem(tmp_path, text, "f"), tmp_path) as judge:
        assert judge.start(SECONDS).calls[0].reference == ("float32" if "dtype" in crash else "float64")
        assert isinstance(trial(judge, code(tmp_path, function("x.double().exp().float()"), "f")), Probed)


TIMED = """
def f(x, device_ms=2.0, host_ms=0.0, waits=False, cold_ms=0.0):
    spend(device_ms)
    if ON_GPU:
        time.sleep(host_ms / 1000)
        return (x * x.max().item() if waits else x * x.max()).exp()
    sys.modules["host_card"].spend(host_ms, host=True)
    sys.modules["host_card"].warm_up(cold_ms)
    if waits:
        sys.modules["host_card"].wait()
    return (x * x.max()).exp()

def get_inputs():
    return [torch.rand(99)]
"""


def test_a_sample_is_the_longer_of_the_cards_time_and_the_hosts(tmp_path):
    target = problem(tmp_path, TIMED, "f")
    with judging(target, tmp_path) as judge:
        judge.start(SECONDS)

        def timed(rival_ms=None, **keywords):
            loaded = judge.load(replace(target.original, keywords=keywords), [0], SECONDS)
            return judge.evaluate(loaded, [0], 6, rival_ms)

        assert timed(host_ms=1.0).samples_ms == {0: (2.0,) * 6}
        host_bound = timed(host_ms=5.0, rival_ms={0: 2.0})
        assert (host_bound.samples_ms, host_bound.synchronises) == ({0: (5.0,) * 3}, False)
        assert timed(host_ms=1.0, cold_ms=4.0).samples_ms == {0: (2.0,) * 6}
        assert timed(device_ms=300.0).samples_ms == {0: (300.0,)}
        waiting = timed(waits=True, cold_ms=4.0)
        assert (waiting.synchronises, waiting.samples_ms) == (True, {0: (2.0,) * 6})


STATEFUL = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("position", torch.zeros(1, dtype=torch.long))
        self.register_buffer("cache", torch.zeros(4, 9))
        self.calls, self.last = 0, None

    def forward(self, x, total, cold_ms=0.0, quick=""):
        card = sys.modules["host_card"]
        self.calls += 1
        is_quick = quick == "at times" and self.calls % 4 == 0
        if quick == "on old data":
            card.wait()
            is_quick, self.last = x.tolist() == self.last, x.tolist()
        card.spend(0.125)
        card.spend(0.375 if is_quick else 0.5, host=True)
        card.warm_up(cold_ms)
        self.cache.index_copy_(0, self.position, x)
        self.position += 1
        return self.cache + ({total})

def get_inputs():
    return [torch.rand(1, 9), torch.rand(9)]
"""


@pytest.mark.parametrize("total", ["total", "total.add_(x[0])"])
def test_calls_back_to_back_keep_the_state_in_range_and_flatter_nobody(tmp_path, total):
    target = problem(tmp_path, STATEFUL.format(total=total))
    with judging(target, tmp_path) as judge:
        judge.start(SECONDS)
        for keywords in ({"cold_ms": 0.25}, {"quick": "at times"}, {"quick": "on old data"}):
            loaded = judge.load(replace(target.original, keywords=keywords), [0], SECONDS)
            assert statistics.median(judge.evaluate(loaded, [0], 7).samples_ms[0]) == pytest.approx(0.5), keywords
            judge.unload(loaded)


@pytest.mark.gpu
def test_the_gpus_timer_counts_the_card_the_host_and_a_wait(tmp_path):
    target = problem(tmp_path, TIMED, "f")
    with judging(target, tmp_path, CUDA_CARD) as judge:
        judge.start(SECONDS)
        plain, host_bound, waiting = (
            judge.load(replace(target.original, keywords=keywords), [0], SECONDS)
            for keywords in ({}, {"host_ms": 30.0}, {"waits": True})
        )
        timings = [judge.evaluate(loaded, [0], 5) for loaded in (plain, host_bound, waiting)]
        kernels = judge.kernels(plain.code, 0, SECONDS)
    assert [timed.synchronises for timed in timings] == [False, False, True]
    assert min(timings[0].samples_ms[0]) > 1  # No card spins 4 million cycles in less.
    assert min(timings[1].samples_ms[0]) >= 30
    assert min(timings[2].samples_ms[0]) > 1
    assert "spin" in kernels[0].name
