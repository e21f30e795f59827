import random
import shlex

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.approaches.proposers import Listed, SlowestFirst
from mctl.control.benches.measured import MeasuredBench
from mctl.control.project.project import Project
from mctl.control.reports.pages import handoff_markdown
from mctl.control.task.settings import Settings
from mctl.records.device import Conditions
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from support.simulated import Simulated
from support.targets import run_task, write_target
from support.waiting import until

CLASSES = ("compile", "benchmark")


def start(world, path, **request):
    project = Project(path.parent, Settings(), world, target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(path), **request), "a test")
    return project, in_background(lambda: project.run(task_id, lock, CLASSES))


def resume(project):
    project.run(*project.reopen(None, "a test"), CLASSES)
    return project.handoff()


@pytest.mark.parametrize("trials", [1, 2, 7, 30])
def test_the_trial_budget_is_never_overrun(target, trials):
    world = Simulated(slots=16)
    result = run_task(world, target(50), trials=trials)
    assert result.handoff.budget.trials.model_dump() == {"limit": trials, "used": trials}
    assert len(set(world.compiled)) == len(result.trials) == trials
    assert result.handoff.stop_reason == "the trial budget was spent"


def test_when_time_runs_out_compiles_are_cut_short_and_the_finalist_is_still_confirmed(target):
    world = Simulated(time_ms=lambda v: 0.5 if v else 1.0, compile_seconds=lambda v: 0 if v % 3 == 0 else 600, slots=8)
    result = run_task(world, target(60), minutes=0.1, strategy="exhaustive")
    handoff = result.handoff
    assert (handoff.stop_reason, handoff.verdict, handoff.confirmed) == ("the time budget was spent", "improved", True)
    assert handoff.budget.seconds.used <= handoff.budget.seconds.limit == 6
    assert set(handoff.counts) == {"ok", "interrupted"}


def test_no_time_is_kept_while_there_is_nothing_to_confirm(target, monkeypatch):
    monkeypatch.setattr(MeasuredBench, "reserve_seconds", lambda *_: 600)
    world = Simulated(time_ms=lambda v: {0: 1.0, 5: 0.5}.get(v, 2.0), compile_seconds=lambda v: 0.05 * v, slots=1)
    first = run_task(world, target(6), strategy="exhaustive").handoff.passes[0]
    assert (first.verdict, first.finalist.params) == ("improved", {"V": 5})


def slow_at_first(monkeypatch):
    """V=2 is the fastest, and its first compile outlasts the first pass, for whose confirmation all time is kept."""
    monkeypatch.setattr(MeasuredBench, "reserve_seconds", lambda *_: 600)
    waits = [600]
    return Simulated(time_ms=lambda v: 1 / (1 + v), compile_seconds=lambda v: waits.pop() if v == 2 and waits else 0.2)


def test_time_that_the_confirmation_did_not_need_goes_to_more_search(target, monkeypatch):
    handoff = run_task(slow_at_first(monkeypatch), target(3), strategy="exhaustive").handoff
    assert [(each.stop_cause, each.verdict) for each in handoff.passes] == [
        ("time_spent", "improved"),
        ("space_spent", "improved"),
    ]
    assert (handoff.champion.params, handoff.counts, handoff.budget.trials.used) == ({"V": 2}, {"ok": 3}, 3)
    assert handoff.speedup.estimate == pytest.approx(3)


def test_a_further_pass_is_resumed_like_any_other(target, monkeypatch):
    world = slow_at_first(monkeypatch)
    world.compile_seconds = lambda v: 600 if v == 2 else 0.2
    project, running = start(world, target(3), strategy="exhaustive")
    until(lambda: project.status().budget.passes.used == 2)
    project.stop(None, "a test")
    running.result()
    assert (project.handoff().verdict, project.handoff().champion.params) == ("improved", {"V": 1})
    world.compile_seconds = lambda v: 0
    assert resume(project).champion.params == {"V": 2}


def test_the_search_leaves_the_spare_minutes_alone(target):
    world = Simulated(time_ms=lambda v: 0.5 if v else 1.0, compile_seconds=lambda v: 0 if v % 3 == 0 else 600, slots=8)
    handoff = run_task(world, target(60), minutes=2.1, spare_minutes=2, strategy="exhaustive").handoff
    assert (handoff.stop_reason, handoff.verdict, handoff.confirmed) == ("the time budget was spent", "improved", True)
    assert handoff.budget.seconds.used < 60


def test_pruned_trials_cost_no_budget(tmp_path):
    path = write_target(tmp_path, "y[i] = V;", "V = { min = 0, max = 39 }", tables='shared_bytes = "V % 2 * 10**6"')
    world = Simulated()
    result = run_task(world, path, trials=20, strategy="exhaustive")
    assert result.handoff.counts["ok"] == result.handoff.budget.trials.used == 20
    assert result.handoff.counts["pruned"] > 0
    assert not [value for value in world.compiled if value % 2]


def test_one_error_in_every_candidate_stops_the_task_early_and_is_shown_once(target):
    world = Simulated(error=lambda v: v and f"k.cu(3): error: tile {v} is not supported")
    result = run_task(world, target(200), trials=200)
    (failure,) = result.handoff.failures
    assert (result.handoff.state, result.handoff.budget.trials.used, failure.count) == ("failed", 17, 16)
    assert handoff_markdown(result.handoff).count("is not supported") == 1
    assert shlex.split(failure.reproduce) == ["mctl", "compare", "k.toml", "--set", f"V={result.trials[1].params['V']}"]


def test_failures_do_not_stop_a_task_in_which_something_works(target):
    world = Simulated(error=lambda v: v % 3 and "error: no")
    assert run_task(world, target(60), trials=60).handoff.counts == {"ok": 20, "compile_failed": 40}


def test_a_failing_baseline_ends_the_task_before_any_candidate_counts(target):
    world = Simulated(error=lambda v: v == 0 and "error: broken")
    result = run_task(world, target(30))
    assert (result.handoff.state, result.handoff.baseline, world.launched) == ("failed", None, [])
    assert [trial.status for trial in result.trials] == ["compile_failed"]
    assert result.evidence("compile").status == "failed"


def test_a_compile_only_task_repeats_exactly_whatever_the_cores(target):
    def tried(slots):
        jitter = random.Random(slots)
        world = Simulated(slots=slots, compile_seconds=lambda v: jitter.random() / 100)
        return [(t.params, t.score) for t in run_task(world, target(300), objective="registers", trials=50).trials]

    assert tried(1) == tried(3) == tried(32)


def test_a_compile_only_winner_claims_no_speed_up(target):
    world = Simulated()
    result = run_task(world, target(30, tables="[baseline]\nV = 5"), objective="registers")
    handoff = result.handoff
    assert (handoff.verdict, handoff.evidence, handoff.champion.score) == ("improved", "compile_only", 20)
    assert (handoff.speedup, handoff.checked, world.launched) == (None, False, [])
    assert "unchecked" in handoff.headline


def test_the_front_holds_only_what_nothing_beats_on_both_counts(target):
    result = run_task(Simulated(time_ms=lambda v: 2 - v / 10), target(7), front="registers")
    assert [(each.params["V"], each.resources.registers) for each in result.handoff.front] == [
        (6, 40),
        (3, 30),
        (0, 20),
    ]


def test_the_best_of_an_earlier_task_is_tried_first_and_measured_again(target):
    first = run_task(Simulated(time_ms=lambda v: 1 + abs(v - 77)), target(100), trials=100)
    second = run_task(Simulated(time_ms=lambda v: 5 + abs(v - 77)), target(100, shapes="[{ n = 5 }]"), trials=10)
    assert first.handoff.champion.params == second.trials[1].params == {"V": 77}
    assert second.trials[1].score == 5


@pytest.mark.parametrize(
    "state", [Conditions(utilization_percent=90, other_processes=1), Conditions(throttling=("temperature",))]
)
def test_a_busy_or_throttled_card_is_named_as_infrastructure(target, state):
    world = Simulated(time_ms=lambda v: 1 / (1 + v))
    world.state = state
    handoff = run_task(world, target(3)).handoff
    assert (handoff.bound, len(handoff.obstacles)) == ("mixed", 1)


def stopped_midway(target):
    world = Simulated(time_ms=lambda v: 2 - v / 100, compile_seconds=lambda v: 600 * (len(world.compiled) >= 20))
    project, runner = start(world, target(100), trials=50)
    until(lambda: project.status().counts.get("ok", 0) >= 20 and project.status().counts.get("running"))
    project.stop(None, "a test")
    runner.result()
    world.compile_seconds = lambda v: 0
    return world, project


def test_a_stop_leaves_an_unconfirmed_handoff_and_resume_repeats_nothing(target):
    world, project = stopped_midway(target)
    partial, kept = project.handoff(), [trial for trial in project.trials() if trial.status == "ok"]
    assert (partial.state, partial.verdict, partial.speedup, partial.champion.trial) == (
        "stopped",
        "inconclusive",
        None,
        1,
    )
    assert partial.headline.startswith("Unconfirmed")
    world.launched.clear()
    final = resume(project)
    assert (final.verdict, final.counts) == ("improved", {"ok": 50})
    assert final.budget.seconds.used > partial.budget.seconds.used
    assert all(trial in project.trials() for trial in kept)
    assert len({trial.params["V"] for trial in project.trials()}) == 50
    assert set(world.launched) & {trial.params["V"] for trial in kept} <= {0, final.champion.params["V"]}


@pytest.mark.parametrize("change", ["source", "card"])
def test_resume_names_a_change_and_reuses_no_timing(target, tmp_path, change):
    world, project = stopped_midway(target)
    before = project.trials()
    if change == "card":
        world.card = "Another"
    else:
        (tmp_path / "k.cu").write_text((tmp_path / "k.cu").read_text() + "\n")
    handoff = resume(project)
    assert handoff.state == "refused"
    assert ("the GPU was Simulated" if change == "card" else "k.cu changed") in handoff.stop_reason
    assert project.trials() == before


def test_a_pause_stops_the_clock_and_the_dispatch(target):
    world = Simulated(compile_seconds=lambda v: 0.2)
    project, runner = start(world, target(5000), trials=5000, strategy="random")
    until(lambda: project.status().counts.get("ok", 0) > 1)
    project.pause(None, "a test")
    paused = until(lambda: (status := project.status()).state == "paused" and status)
    with pytest.raises(TimeoutError):
        runner.result(0.7)
    assert "running" not in paused.counts
    assert project.status() == paused
    assert project.reopen(None, "a test")[1] is None
    until(lambda: project.status().budget.trials.used > paused.budget.trials.used)
    project.stop(None, "a test")
    runner.result()


def test_a_finished_task_cannot_be_resumed_or_stopped(target):
    project = run_task(Simulated(), target(2)).project
    for act in (project.reopen, project.stop):
        with pytest.raises(InputError, match="finished"):
            act(None, "a test")


def test_every_owed_item_is_settled_and_every_decision_has_its_author(target):
    result = run_task(Simulated(time_ms=lambda v: 1 / (1 + v)), target(3))
    (summary,) = result.project.validation()
    assert {item.key for item in summary.items if item.status != "passed"} == {"precision", "sanitizer", "end_to_end"}
    made = [(each.what, each.by) for each in result.project.decisions()]
    assert made[:2] == [("Tune k.toml for time", "a test"), ("Approved: compile, benchmark", "--approve")]
    assert ("Promote trial " + str(result.handoff.champion.trial), "manager") in made


def test_an_exhaustive_search_leaves_its_quick_compiles_for_last():
    listed = [{"unroll": unroll, "tile": tile} for tile in range(6) for unroll in (1, 17)]
    proposer, order = SlowestFirst(Listed(listed), cores=2), []
    while params := proposer.ask():
        order.append(params)
        proposer.tell(params, 1.0, cost=params["unroll"])
    assert order[:4] == listed[:4]
    assert [params["unroll"] for params in order[4:]] == [17] * 4 + [1] * 4
    assert sorted(map(repr, order)) == sorted(map(repr, listed))
