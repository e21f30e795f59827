"""A table by shape: its choice, its rule, a replay, and its confirmation."""

import itertools
import math
import time
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mctl.cli.wiring import target_kinds
from mctl.control.confirm.table_choice import choose, rule_of
from mctl.control.probes.sizes import Axis, SizeSurvey
from mctl.control.project.project import Project
from mctl.control.reports.pages import handoff_markdown
from mctl.control.task.settings import Settings
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.device import Measurement, SanitizerReport
from mctl.records.plan import TaskRequest
from mctl.records.table import trial_for
from support.simulated import Simulated
from support.tables import SHAPES, ByShape, value_of
from support.targets import run_task, write_target


@pytest.mark.parametrize(
    ("times", "weights", "expected"),
    [
        ({1: (2, 2), 2: (1, 9), 3: (9, 1)}, (1, 1), [2, 3]),  # The best single one has no place.
        ({1: (2, 2), 2: (1.999, 9)}, (1, 1), [1, 1]),
        ({1: (2, 2), 2: (1, 9)}, (1, 1), [2, 1]),
        ({1: (2, 2), 2: (1, 9)}, (1, 1000), [1, 1]),
    ],
)
def test_a_configuration_must_earn_its_place(times, weights, expected):
    assert choose(times, weights, 0.004) == expected


def test_a_table_has_at_most_eight_configurations_and_they_are_those_that_gain_most():
    times = {at: [1 / (at + 2) if shape == at else 1 for shape in range(12)] for at in range(12)}
    assert set(choose(times, [1] * 12, 0.001)) == set(range(4, 12))


@given(st.dictionaries(st.integers(1, 200), st.integers(0, 3), min_size=1), st.integers(0, 250))
def test_with_one_size_the_rule_takes_the_nearest_shape(served, size):
    rule = rule_of([{"M": m, "K": 8} for m in served], list(served.values()))
    assert trial_for(rule, {"M": size, "K": 1}) == served[min(sorted(served), key=lambda m: abs(m - size))]
    assert len(rule) == len(list(itertools.groupby(sorted(served), served.get)))


SIZES = st.tuples(st.integers(1, 5), st.booleans(), st.sampled_from(["a", "b", "c"]))


@given(st.dictionaries(SIZES, st.integers(0, 3), min_size=1), SIZES)
def test_the_rule_serves_every_shape_and_has_one_branch_for_any_other(served, other):
    *shapes, other = (dict(zip("nmk", each, strict=True)) for each in (*served, other))
    rule = rule_of(shapes, list(served.values()))
    assert [trial_for(rule, each) for each in shapes] == list(served.values())
    assert sum(all(test.holds(other) for test in branch.when) for branch in rule) == 1


@pytest.mark.parametrize(("need", "expected"), [(1, [96, 97, 16, 192]), (32, [96, 192])])
def test_the_rule_is_tried_beside_each_threshold_and_beyond_the_ends(need, expected):
    survey = SizeSurvey({"M": 128}, (Axis(("M",), 128, need),), {"M": 32})
    assert [each["M"] for each in survey.around([{"M": 32}, {"M": 64}, {"M": 128}], [1, 1, 2])] == expected


def test_a_replay_finds_each_shapes_best_with_a_part_of_the_space(tmp_path):
    def time_ms(a, b, m):
        return 1 + (a - m) ** 2 / 20 + (b - (9 - m)) ** 2 / 20

    rows = (f"{a},{b},{m},{time_ms(a, b, m)}\n" for a in range(12) for b in range(12) for m in (1, 4, 9))
    (path := tmp_path / "r.csv").write_text("# shapes: M\nA,B,M,time_ms\n" + "".join(rows))
    handoff = run_task(Simulated(), path, trials=45).handoff
    table = handoff.model_dump(mode="json")["dispatch"]
    found = [(each["shape"], each["params"], each["score"]) for each in table["entries"]]
    assert found == [({"M": m}, {"A": m, "B": 9 - m}, 1) for m in (1, 4, 9)]
    assert table["speedup"]["estimate"] == pytest.approx(handoff.champion.score)
    assert "A table of 3 configurations" in handoff.headline
    assert "| M \\> 2 and M \\<= 6 |" in handoff_markdown(handoff)
    assert run_task(Simulated(), path, trials=9, table=False).handoff.dispatch is None


def two_regions(v, sizes):
    """1 suits small sizes and 2 large ones, 3 and 4 come second there, and 5 is the best for all."""
    is_small = sizes["n"] <= 2560
    return {1: 1 if is_small else 4, 2: 4 if is_small else 1, 3: 1.2 if is_small else 4, 4: 4 if is_small else 1.2}.get(
        v, 1.5 if v == 5 else 3
    )


def served(handoff):
    return [each.params["V"] for each in handoff.dispatch.entries]


def test_a_table_is_confirmed_against_the_champion_and_tried_between_its_shapes(target):
    handoff = run_task(ByShape(two_regions, noise=0.01), target(6, shapes=SHAPES)).handoff
    table = handoff.dispatch
    assert (handoff.champion.params, served(handoff), table.confirmed) == ({"V": 5}, [1, 1, 2, 2], True)
    assert table.speedup.low < table.speedup.estimate == pytest.approx(1.5, rel=0.02)
    assert table.over_baseline.estimate == pytest.approx(3, rel=0.02)
    assert [each.label for each in table.other_sizes] == ["n=2560", "n=2561", "n=128", "n=24576"]
    assert all(each.finalist_ms < 1.1 for each in table.other_sizes)
    for each in table.configurations:
        assert {item.key for item in each.evidence if item.status == "passed"} >= {"check", "unseen"}


@pytest.mark.parametrize("size", [2561, 2 * 16384], ids=["beside a threshold", "on a finalist's probe"])
def test_an_entry_that_is_wrong_at_another_size_gives_way_to_the_next_best(target, size):
    world = ByShape(two_regions, is_wrong=lambda v, sizes: v == 2 and sizes["n"] == size)
    result = run_task(world, target(6, shapes=SHAPES))
    assert served(result.handoff) == [1, 1, 4, 4]
    assert (result.trial(V=2).status, result.trial(V=2).stage) == ("wrong", "confirmation")


def test_an_entry_that_the_sanitizer_faults_gives_way_too(target):
    class Watched(ByShape):
        def probe(self):
            return super().probe().replace(sanitizer=("a sanitizer",))

        def sanitize(self, candidate, timeout_s):
            return SanitizerReport(clean=1 not in map(value_of, candidate.parts or [candidate]), detail="a stray read")

    result = run_task(Watched(two_regions), target(6, shapes=SHAPES))
    assert served(result.handoff) == [3, 3, 2, 2]
    assert "a stray read" in result.trial(V=1).detail


def test_a_champion_that_fails_beside_the_table_loses_its_place(target):
    class Flaky(ByShape):
        def time_block(self, candidates):
            fails = any(each.parts for each in candidates)
            wrong = Measurement(status="wrong", detail="a race")
            return [wrong if fails and not c.parts and value_of(c) == 5 else self.evaluate(c, None) for c in candidates]

    handoff = run_task(Flaky(two_regions), target(6, shapes=SHAPES)).handoff
    assert (handoff.champion.params, served(handoff)) == ({"V": 0}, [1, 1, 2, 2])
    assert handoff.dispatch.speedup.estimate == pytest.approx(3)


def test_an_entry_keeps_its_condition(target):
    world = ByShape(two_regions, is_wrong=lambda v, sizes: v == 2 and sizes["n"] % 8)
    handoff = run_task(world, target(6, shapes=SHAPES, top='restrictions = ["V != 2 or n % 8 == 0"]')).handoff
    assert [each.condition for each in handoff.dispatch.configurations] == [(), ("n % 8 == 0",)]
    assert "runs only where `n % 8 == 0`" in handoff.headline


@pytest.mark.parametrize("strategy", ["model", "exhaustive"])
def test_what_the_user_ships_for_one_shape_can_be_in_the_table(target, strategy):
    def time_ms(v, sizes):
        return {(90, True): 1, (0, False): 2, (1, False): 1}.get((v, sizes["n"] < 1000), 3 if v == 0 else 9)

    path = target(3, shapes=SHAPES, top="also_shipped = [{ V = 90 }]")
    assert served(run_task(ByShape(time_ms), path, strategy=strategy).handoff) == [90, 1, 1, 1]


def test_luck_in_the_search_makes_no_table(target):
    world = ByShape(lambda v, sizes: 1, noise=0.03)
    handoff = run_task(world, target(30, shapes=SHAPES)).handoff
    assert world.tables_timed and handoff.dispatch is None
    assert any(note.startswith("there is no table by shape") for note in handoff.notes)


def test_an_entry_that_was_only_lucky_is_left_out_of_a_real_table(target):
    def time_ms(v, sizes):
        if sizes["n"] == 16384:
            return 0.5 if v == 3 and not world.tables_timed else 1.5 if v in (3, 5) else 4
        return 4 if v == 3 else two_regions(v, sizes)

    world = ByShape(time_ms)
    assert served(run_task(world, target(6, shapes=SHAPES)).handoff) == [1, 1, 2, 5]


def test_a_table_that_is_slower_between_its_shapes_says_so(target):
    world = ByShape(lambda v, sizes: 6 if v and sizes["n"] == 2561 else two_regions(v, sizes))
    headline = run_task(world, target(6, shapes=SHAPES)).handoff.headline
    assert "slower than the baseline on n=2561 (about 0.50x)" in headline


def test_a_task_that_is_stopped_at_its_table_confirms_it_when_it_is_resumed(target, tmp_path):
    def time_ms(v, sizes):
        if world.tables_timed == 3 and not stopped:
            stopped.append(project.stop(task_id, "a test"))
            time.sleep(0.1)
        return two_regions(v, sizes)

    project, stopped = Project(tmp_path, Settings(), world := ByShape(time_ms), target_kinds), []
    task_id, lock = project.create(TaskRequest(target=str(target(6, shapes=SHAPES))), "a test")
    project.run(task_id, lock, APPROVAL_CLASSES)
    first = project.handoff(task_id)
    assert (first.state, first.verdict, first.dispatch) == ("stopped", "improved", None)
    project.run(*project.reopen(task_id, "a test"), APPROVAL_CLASSES)
    again = project.handoff(task_id)
    assert (served(again), again.speedup, again.budget.trials.used) == ([1, 1, 2, 2], first.speedup, 6)


@pytest.fixture
def spend(monkeypatch):
    """The budget's clock moves only by the seconds that this is given."""
    spent = []
    monkeypatch.setattr("mctl.control.task.budget.time", SimpleNamespace(monotonic=lambda: sum(spent)))
    return spent.append


def test_a_table_that_outlasts_the_budget_leaves_the_champion(target, spend):
    def time_ms(v, sizes):
        spend(0.05 * bool(world.tables_timed))
        return two_regions(v, sizes)

    world = ByShape(time_ms)
    handoff = run_task(world, target(6, shapes=SHAPES), minutes=3 / 60).handoff
    assert (handoff.state, handoff.verdict, handoff.dispatch) == ("finished", "improved", None)
    assert world.tables_timed and handoff.budget.seconds.used < 3


def test_a_search_that_the_clock_ends_leaves_time_for_the_table(target, spend):
    world = ByShape(lambda v, sizes: two_regions(v % 6, sizes), compile_seconds=lambda v: spend(0.05) or 0)
    handoff = run_task(world, target(999, shapes=SHAPES), minutes=6 / 60, trials=900, strategy="random").handoff
    assert handoff.stop_reason == "the time budget was spent" and handoff.budget.seconds.used < 6
    assert [each % 6 for each in served(handoff)] == [1, 1, 2, 2]


def test_a_table_on_a_device(tmp_path, backend):
    """3 would be the best for large sizes, and loses the tail at the first size that the rule would give it."""
    body = """SPIN(V == 0 ? 900 : (V == 1) != (n <= 1000) ? 1200 : V == 3 ? 60 : 200);
  if (V != 3 || n != 1001 || i < 1000) y[i] = 2 * x[i];"""
    shapes = "[{ n = 500 }, { n = 1500 }, { n = 77, timed = false }]"
    result = run_task(
        backend, write_target(tmp_path, body, "V = [0, 1, 2, 3]", shapes=shapes, tables="[baseline]\nV = 0")
    )
    assert served(result.handoff) == [1, 2]
    assert "n=1001" in result.trial(V=3).detail
    assert result.handoff.dispatch.over_baseline.low > 2
    assert math.isclose(*(each.score for each in result.handoff.dispatch.entries), rel_tol=0.5)
