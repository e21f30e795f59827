"""Arguments and results that are more than flat lists, from the judge to the drop-in."""

import os
import subprocess
from dataclasses import replace

import pytest

from mctl.kernels.pytorch.drop_in.module import Served, drop_in, drop_in_test
from mctl.kernels.pytorch.forms import filled, flatten, form_text, leaves_in
from mctl.kernels.pytorch.messages import Probed
from mctl.records.errors import InputError
from support.judging import CARDS, SECONDS, code, judging, problem, trial
from support.pytorch import HOST_CARD, torch_python

NESTED = """
import dataclasses
from typing import NamedTuple

class State(NamedTuple):
    h: torch.Tensor
    c: torch.Tensor

@dataclasses.dataclass
class Step:
    state: State
    best: tuple
    extras: dict

def f(x, state, unused=None, *, gains, dims):
    h, c = x * gains["h"] + state[0], x.tanh() * gains["c"] - state[1]
    return Step(State(h, c), h.max(1), {"weights": None, "sums": [c.sum(dims)]})

def get_inputs():
    state = torch.rand(4, 8), torch.rand(4, 8)
    return {"dims": [0], "x": torch.rand(4, 8), "state": state, "gains": {"h": torch.rand(8), "c": 2.0}}
"""
PLAIN = """
def f(x, state, gains, dims):
    h, c = state[0] + gains.pop("h") * x, gains["c"] * x.tanh() - state[1]
    return {{"extras": {{"sums": (c.sum(0),), "weights": None}}, "best": tuple(h.max(1)), "state": {state}}}
"""
AS_A_USER = """
import torch
from fast import f, fallback_reason, get_inputs, original_module

x, state, gains = (get_inputs()[name] for name in ("x", "state", "gains"))
assert fallback_reason(f, x, state, gains=gains, dims=[0]) is None
assert fallback_reason(f, x, dims=[0], gains=gains, state=state) is None
for other in ({"dims": [1]}, {"dims": (0,)}, {"gains": gains | {"c": 3.0}}, {"gains": dict(reversed(gains.items()))},
              {"state": (*state, x)}, {"unused": x}):
    assert fallback_reason(f, **{"x": x, "state": state, "gains": gains, "dims": [0]} | other), other
ours, theirs = (each(x, state, gains=gains, dims=[0]) for each in (f, original_module.f))
assert "h" in gains and ours.extras["weights"] is None and type(ours.extras["sums"]) is list
torch.testing.assert_close((ours.state.c, ours.best.indices), (theirs.state.c, theirs.best.indices))
"""


def test_a_form_gives_back_what_was_taken_apart():
    value = ("a", [None, {"k": "b", 2: ("c",)}])
    form, leaves, classes = flatten(value, is_result=True)
    assert (form, leaves, classes) == ((0, [None, {"k": 1, 2: (2,)}]), ["a", "b", "c"], {})
    assert filled(form, leaves) == value
    assert form_text(form, leaves) == "(a, [None, {'k': b, 2: (c,)}])"
    assert flatten(value, is_result=False)[1] == ["a", None, "b", "c"]
    assert leaves_in(["a", (None, {2: ["c"], "k": "b"})], form) == leaves


@pytest.mark.parametrize(
    "other", [("a",), ("a", {"k": "b"}, "c"), (["a"], {"k": "b"}), ("a", {"j": "b"}), ("a", ["b"])]
)
def test_another_form_has_no_leaves(other):
    assert leaves_in(other, (0, {"k": 1})) is None


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize("card", CARDS)
def test_keywords_and_nested_values_reach_the_drop_in(tmp_path, card):
    target, winner = problem(tmp_path, NESTED, "f"), code(tmp_path, PLAIN.format(state="[h, c]"), "f")
    with judging(target, tmp_path, card) as judge:
        facts = judge.start(SECONDS)
        probed = trial(judge, winner)
        assert isinstance(probed, Probed), probed
        assert isinstance(trial(judge, replace(target.original, mode="compile")), Probed)
        swapped, short = (trial(judge, code(tmp_path, PLAIN.format(state=state), "f")) for state in ("(c, h)", "(h,)"))
    assert (swapped.fault, short.fault) == ("wrong", "wrong")
    assert "'state': (a tensor, a tensor)" in short.log
    run_drop_in(tmp_path, card, target, facts, Served(winner, (0,), probed), AS_A_USER)


REPEATED = """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru = nn.GRU(8, 8)

    def forward(self, q, k, v):
        return self.gru(q)[0] + {}

def get_inputs():
    x = torch.rand(4, 8)
    return [x, x, torch.rand(4, 8)]
"""
WITH_OTHER_REPEATS = """
torch._dynamo.config.allow_rnn = True
x, y, z = torch.rand(3, 4, 8)
with checked_settings():
    fast, original = make_pair()
    for given in ((x, x, y), (x, y, z), (x, x, x), (x, x, z)):
        for each in (fast, torch.compile(fast, fullgraph=True, backend="eager")):
            torch.testing.assert_close(each(*given), original(*given))
"""


@pytest.mark.torch
@pytest.mark.slow
def test_a_tensor_that_is_given_twice_stays_one(tmp_path):
    target = problem(tmp_path, REPEATED.format("(k if q is k else -k) + (v if q is v else -v)"))
    winner = code(tmp_path, REPEATED.format("q - v"), "Model")
    with judging(target, tmp_path) as judge:
        facts = judge.start(SECONDS)
        probed = trial(judge, winner)
    assert isinstance(probed, Probed), probed
    run_drop_in(tmp_path, HOST_CARD, target, facts, Served(winner, (0,), probed), WITH_OTHER_REPEATS)


def run_drop_in(tmp_path, card, target, facts, served, use):
    (tmp_path / "fast.py").write_text(drop_in(target, facts, [served], []))
    test = drop_in_test(target, facts, "fast")
    if card == HOST_CARD:
        test = test.replace('backend="inductor"', 'backend="aot_eager"')
    (tmp_path / "check.py").write_text(test + (use if card == HOST_CARD else ""))
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run([torch_python(), tmp_path / "check.py"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0 and "passed  test_torch_compile" in done.stdout, done.stdout + done.stderr


@pytest.mark.torch
@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("xs.append(xs[0] * 2); return xs[1]", "it changes a list or a dict that it is given"),
        ("return {'y': xs[0].exp(), 'count': 3}", "it returns `int` in place of a dense tensor"),
        ("return collections.namedtuple('Local', 'y')(xs[0].exp())", r"could not make its result \(Local\)"),
        ("out = Out(xs[0].exp()); out.more = xs[0] * 2; return out", r"could not make its result \(Out\)"),
        ("return Doubled(xs[0].exp())", r"could not make its result \(Doubled\)"),
        ("return {str(xs[0].sum().item()): xs[0].exp()}", "the form of its result depends on the data"),
    ],
)
def test_what_a_drop_in_could_not_repeat_is_refused(tmp_path, body, words):
    text = f"""
        import collections, dataclasses

        @dataclasses.dataclass
        class Out:
            y: torch.Tensor

        class Doubled(Out):
            def __init__(self, y):
                self.y = 2 * y

        def f(xs):
            {body}

        def get_inputs():
            return [[torch.rand(9)]]
        """
    with judging(problem(tmp_path, text, "f"), tmp_path) as judge, pytest.raises(InputError, match=words):
        judge.start(SECONDS)


WRITING_THROUGH = """
import torch
from fast import f, fallback_reason

for each in (f, torch.compile(f, fullgraph=True, backend="aot_eager")):
    x = torch.ones(4, 8)
    assert fallback_reason(f, x) is None
    each(x).zero_()
    assert x.sum() == 2 * 3 * 8
"""


@pytest.mark.torch
@pytest.mark.slow
def test_a_view_of_an_argument_stays_one(tmp_path):
    text = "def f(x):\n    return {}\n\ndef get_inputs():\n    return [torch.rand(4, 8)]"
    target = problem(tmp_path, text.format("x.mul_(2)[0]"), "f")
    winner, copying = (code(tmp_path, text.format(f"x.add_(x)[0]{end}"), "f") for end in ("", ".clone()"))
    with judging(target, tmp_path) as judge:
        facts = judge.start(SECONDS)
        assert "an output is a copy" in trial(judge, copying).detail
        served = Served(winner, (0,), trial(judge, winner))
    (tmp_path / "fast.py").write_text(drop_in(target, facts, [served], []))
    done = subprocess.run([torch_python(), "-c", WRITING_THROUGH], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
