"""A search learns the rules that a kernel does not state, from the configurations that fail."""

import json
import math
import random
import re
from collections import deque

import pytest

from mctl.control.approaches.steering import Steered
from mctl.control.benches.base import search_space
from mctl.control.diagnosis.rules import Outcomes, Variables
from mctl.kernels.expr import Expression
from mctl.kernels.load.target import read_target
from mctl.records.device import Measurement
from mctl.records.trial import Trial
from mctl.search import make_strategy
from support.simulated import Simulated
from support.targets import run_task, write_target

TILES = """source = "k.cu"
kernel = "k"
restrictions = ["64 <= ROWS * COLUMNS // (DOWN * ACROSS) <= 1024"]
baseline = { ROWS = 128, COLUMNS = 128, DEPTH = 8, DOWN = 8, ACROSS = 8 }
bind = { CAP = "max_registers" }
args = [{ name = "y", dtype = "float32", shape = [64], role = "out" }]
launch = { grid = [1], block = ["ROWS * COLUMNS // (DOWN * ACROSS)"] }
[params]
ROWS = [64, 128, 256]
COLUMNS = [64, 128, 256]
DEPTH = [4, 8, 16]
DOWN = [4, 8, 16]
ACROSS = [4, 8, 16]
CAP = [0, 64, 96, 128, 168, 255]
"""


@pytest.fixture
def tiles(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(float* y) { y[0] = ROWS + COLUMNS + DEPTH + DOWN + ACROSS; }")
    (tmp_path / "k.toml").write_text(TILES)
    return read_target(tmp_path / "k.toml")


def threads(p):
    return p["ROWS"] * p["COLUMNS"] // (p["DOWN"] * p["ACROSS"])


def loads_each_tile_once(p):
    return p["ROWS"] * p["DEPTH"] == p["COLUMNS"] * p["DEPTH"] == 4 * threads(p)


def bowl(target, works, seed):
    """Times that rise with the distance from one working configuration, which is returned too."""
    rng, values = random.Random(seed), target.space.values
    best, slopes = rng.choice(list(filter(works, target.space.allowed({})))), [rng.uniform(0.03, 0.2) for _ in values]

    def time_ms(p):
        steps = (abs(listed.index(p[name]) - listed.index(best[name])) for name, listed in values.items())
        return 1 + math.fsum(slope * step for slope, step in zip(slopes, steps, strict=True))

    return time_ms, best


def proposer_for(target, seed, steered=True, trials=100):
    def search(space):
        return make_strategy(space, trials=trials, seed=seed, hints=[target.baseline])

    return Steered(search, target, seed) if steered else search(search_space(target.space))


def tell(proposer, trial):
    if isinstance(proposer, Steered):
        proposer.observe(trial)
    proposer.tell(trial.params, trial.score)


def sweep(proposer, works, time_ms, trials=100, width=8):
    """As a task does it, with `width` trials in flight."""
    done, flying = [], deque()
    while len(done) < trials:
        has_room = len(flying) < (width if done else 1) and len(done) + len(flying) < trials
        if has_room and getattr(proposer, "ready", True) and (params := proposer.ask()) is not None:
            flying.append(dict(params))
        elif flying:
            status, score = ("ok", time_ms(params)) if works(params := flying.popleft()) else ("crashed", None)
            done.append(Trial(id=len(done) + 1, pass_id=1, params=params, status=status, score=score))
            tell(proposer, done[-1])
        else:
            break
    return done


def figures(target, works, steered, seeds, **limits):
    """The share of trials that failed, and how many searches found the best configuration."""
    wasted = found = spent = 0
    for seed in seeds:
        time_ms, best = bowl(target, works, seed)
        done = sweep(proposer_for(target, seed, steered), works, time_ms, **limits)
        wasted, spent = wasted + sum(each.status != "ok" for each in done), spent + len(done)
        found += any(each.params == best for each in done)
    return wasted / spent, found


@pytest.mark.slow
def test_a_search_that_learns_the_rules_wastes_fewer_trials_and_finds_the_best(tiles):
    blind, steered = (figures(tiles, loads_each_tile_once, each, range(3)) for each in (False, True))
    assert steered[0] < 0.4 < blind[0]
    assert steered[1] == 3


@pytest.mark.parametrize(
    "works",
    [
        loads_each_tile_once,
        lambda p: p["ROWS"] * p["DEPTH"] <= 1024,
        lambda p: p["COLUMNS"] * p["DEPTH"] % (4 * threads(p)) == 0,
    ],
)
def test_the_rules_read_as_restrictions_that_allow_just_what_works(tiles, works):
    every = list(tiles.space.allowed({"CAP": 0}))
    tried = random.Random(0).sample(every, 100)
    trials = (Trial(id=1, pass_id=1, params=each, status="ok" if works(each) else "wrong") for each in tried)
    outcomes = Outcomes(Variables(tiles), trials)
    rules = [Expression(rule.text(outcomes.variables)) for rule in outcomes.infer(0).rules]
    assert [all(rule(each) for rule in rules) for each in every] == list(map(works, every))


def test_a_search_with_no_failure_is_left_as_it_is(tiles):
    time_ms, _ = bowl(tiles, bool, 0)
    blind, steered = (sweep(proposer_for(tiles, 0, each), bool, time_ms, trials=25) for each in (False, True))
    assert blind == steered


def test_a_search_repeats_for_a_seed_and_keeps_its_rules_after_a_resume(tiles):
    time_ms, _ = bowl(tiles, loads_each_tile_once, 1)
    first, again = (sweep(proposer_for(tiles, 1), loads_each_tile_once, time_ms, trials=40) for _ in range(2))
    assert first == again
    resumed = proposer_for(tiles, 1)
    for trial in first:
        tell(resumed, trial)
    later = sweep(resumed, loads_each_tile_once, time_ms, trials=16)
    assert not any(each.params == old.params for each in later for old in first)
    assert sum(each.status == "ok" for each in later) > 8


def test_a_rule_that_the_first_failures_only_suggest_does_not_hide_the_best(tiles):
    def works(p):
        return p["ROWS"] * p["DEPTH"] <= 2048

    proposer = proposer_for(tiles, 0)
    misleading = list(tiles.space.allowed({"CAP": 0, "ROWS": 256, "DEPTH": 16}))[:6]
    for params in (tiles.baseline, *misleading):
        status, score = ("ok", 2.0) if works(params) else ("crashed", None)
        tell(proposer, Trial(id=1, pass_id=1, params=params, status=status, score=score))
    assert proposer.has_rules
    done = sweep(proposer, works, lambda p: 2 - p["ROWS"] / 256 - p["DEPTH"] / 100, trials=40)
    best = min(done, key=lambda each: each.cost).params
    assert (best["ROWS"], best["DEPTH"]) == (256, 8)


class WholeWarps(Simulated):
    def evaluate(self, candidate, rival_ms):
        if int(candidate.cubin) % 32:
            return Measurement(status="wrong", detail="y differs")
        return super().evaluate(candidate, rival_ms)


@pytest.mark.slow
def test_a_task_gives_up_what_breaks_a_rule_and_proposes_the_rule(tmp_path):
    path = write_target(tmp_path, "y[i] = V;", f"V = {[32, *range(8, 32, 8), *range(40, 641, 8)]}")
    result = run_task(WholeWarps(lambda v: 1 + abs(v - 416) / 100, slots=1), path)
    handoff = result.handoff
    assert (handoff.champion.params, handoff.counts["ok"]) == ({"V": 416}, 20)
    assert handoff.counts["wrong"] < 30
    assert "breaks a rule" in handoff.stop_reason
    (line,) = re.findall(r"`restrictions = (.*?)`", " ".join(handoff.next_steps))
    assert json.loads(line) == ["V % 32 == 0"]
    assert run_task(WholeWarps(), path, strategy="exhaustive").handoff.counts["wrong"] == 60
