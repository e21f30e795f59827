"""Diagnosis, constraints, trends and L4, as a task meets them."""

import shutil
import sys
import threading

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.reports.pages import handoff_markdown
from mctl.control.task.settings import Settings
from mctl.kernels.profile.ncu import refusal
from mctl.records.device import Measurement
from mctl.records.diagnosis import Counters
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from support.simulated import Simulated
from support.targets import run_task, write_target
from support.waiting import until

pytestmark = pytest.mark.slow

STREAMING = Counters(kernel="k", duration_ms=1.0, dram_gb_s=3900, dram_percent=88, sm_percent=10)
PASSES = "[budget]\npasses = 10"


def slower(v):
    return 1.0 + (v > 0) * 0.001


@pytest.mark.parametrize("approved", [True, False])
def test_a_sweep_of_200_and_its_profile_are_one_question(target, tmp_path, approved):
    world = Simulated(time_ms=slower)
    world.profiler = lambda v: STREAMING
    project = Project(tmp_path, Settings(), world, target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(target(200)), trials=200), "a test")
    runner, asked = in_background(lambda: project.run(task_id, lock)), []
    while until(lambda: runner.done() or project.questions()) is not True:
        (approval,) = project.questions()
        asked.append(approval.question.classes)
        allowed = frozenset({"compile", "benchmark", "profile"} if approved else {"compile", "benchmark"})
        project.answer(approval, approval.question.answer_within(allowed, "a person"))
        project.wait_until_answered(approval)
    assert asked == [("compile", "benchmark", "profile")]
    assert (project.handoff().state, len(world.compiled) >= 200) == ("finished", True)
    diagnosis = project.diagnosis()
    assert diagnosis.champion_profile.basis == ("counters" if approved else "timings and compiler figures")
    assert (diagnosis.diagnosis == "memory-bound plateau") == approved


def test_a_denied_profiler_is_explained_once_and_tuning_goes_on(target):
    def deny(v):
        raise refusal("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")

    world = Simulated(time_ms=slower)
    world.profiler = deny
    result = run_task(world, target(1000), trials=200, strategy="random")
    assert (result.handoff.state, len(result.handoff.passes), result.handoff.budget.trials.used) == ("finished", 2, 200)
    (told,) = [each.why for each in result.project.decisions() if "ERR_NVGPUCTRPERM" in each.why]
    assert told.startswith("infrastructure")
    assert result.project.diagnosis().profile.basis == "timings and compiler figures"


@pytest.mark.parametrize(("time_ms", "ending"), [(slower, "frozen"), (lambda v: 1 + (v > 0), "a dead end")])
def test_a_trend_really_ends_the_task(target, time_ms, ending):
    result = run_task(Simulated(time_ms=time_ms), target(5000, tables=PASSES), trials=1000, strategy="random")
    assert (result.handoff.budget.trials.used, result.handoff.budget.passes.used) == (300, 3)
    assert result.handoff.stop_reason.startswith(ending)
    assert any(each.why in result.handoff.stop_reason and "sweep" in each.what for each in result.project.decisions())


def test_gains_keep_a_task_going_and_the_last_champion_is_measured_against_the_baseline(target):
    firsts = {}
    world = Simulated(time_ms=lambda v: 0.9 ** ((firsts.setdefault(v, len(firsts)) + 99) // 100))
    result = run_task(world, target(5000, tables=PASSES), trials=400, strategy="random")
    handoff = result.handoff
    assert [each.verdict for each in handoff.passes] == ["improved"] * 4
    assert handoff.passes[-1].baseline.trial == handoff.passes[-2].finalist.trial
    assert (handoff.baseline.trial, handoff.champion.trial) == (1, handoff.passes[-1].finalist.trial)
    assert handoff.speedup.estimate == pytest.approx(handoff.baseline.score / handoff.champion.score)
    assert handoff.speedup.estimate > 1.3 > handoff.passes[-1].speedup.estimate
    assert handoff.diagnosis.diagnosis == "positive pattern"


def test_a_second_task_compiles_nothing_that_a_hard_constraint_rules_out(target):
    def tune():
        world = Simulated(error=lambda v: v % 3 == 1 and "k.cu(3): error: static assertion failed")
        return run_task(world, path), {value for value in world.compiled if value % 3 == 1}

    path = target(30)
    (first, failed), (second, again) = tune(), tune()
    assert (len(failed), again, second.handoff.counts) == (10, set(), {"ok": 20, "pruned": 10})
    (hard,) = [each for each in second.project.constraints() if each.type == "hard"]
    assert set(hard.trials) == {trial.id for trial in first.trials if trial.status == "compile_failed"}
    second.project.retire(hard.id, "a person")
    assert tune()[1] == failed
    source = path.with_suffix(".cu")
    source.write_text(source.read_text() + "// changed\n")
    assert tune()[1] == failed


def with_benchmark(target, tmp_path, metric, goal="min"):
    unit = "ms" if goal == "min" else "items/s"
    (tmp_path / "bench.py").write_text(f"v = int(open('built').read())\nprint('step took', {metric}, '{unit}')")
    build = [sys.executable, "-c", "import sys; open('built', 'w').write(sys.argv[1])", "{V}"]
    table = f"[end_to_end]\nbuild = {build!r}\nrun = {[sys.executable, 'bench.py']!r}"
    table += f"\nmetric = 'took (\\S+)'\ngoal = '{goal}'"
    return run_task(Simulated(time_ms=lambda v: 2 - v), target(2, tables=table))


@pytest.mark.parametrize(
    ("metric", "goal", "verdict", "evidence"),
    [
        ("10 - v", "min", "improved", "passed"),
        ("10", "min", "improved", "passed"),
        ("10 + v", "min", "regressed", "failed"),
        ("10 - v", "max", "regressed", "failed"),
        ("10 / (1 - v)", "min", "regressed", "failed"),
    ],
)
def test_the_users_benchmark_can_block_a_promotion(target, tmp_path, metric, goal, verdict, evidence):
    result = with_benchmark(target, tmp_path, metric, goal)
    handoff = result.handoff
    assert (handoff.verdict, result.evidence("end_to_end").status) == (verdict, evidence)
    assert handoff.champion.params == {"V": int(verdict == "improved")}
    assert (tmp_path / "built").read_text() == "0"
    assert "execute" in result.project.task().plan.question.classes
    assert (handoff.diagnosis.diagnosis == "silent regression") == (verdict == "regressed")
    assert "soft" not in {each.type for each in result.project.constraints()}
    if metric == "10 + v":
        assert handoff.diagnosis.diagnosis == "silent regression"
        assert "architectural" in {each.type for each in result.project.constraints()}
        assert "your own benchmark is worse" in handoff_markdown(handoff)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_builds_each_side_of_the_users_benchmark(target, tmp_path):
    (tmp_path / "Makefile").write_text("out:\n\techo took 1.0e+$(V) > out\n")
    table = "[end_to_end]\nbuild = ['make', 'V={V}']\nrun = ['cat', 'out']\nmetric = 'took ([\\d.]+)'"
    handoff = run_task(Simulated(time_ms=lambda v: 2 - v), target(2, tables=table)).handoff
    assert (handoff.verdict, handoff.champion.params) == ("regressed", {"V": 0})


def test_a_benchmark_with_no_metric_is_bad_input_and_promotes_nothing(target, tmp_path):
    handoff = with_benchmark(target, tmp_path, "'long'").handoff
    assert (handoff.state, handoff.champion.trial) == ("refused", 1)
    assert "end_to_end: at V=0, `metric` finds no number" in handoff.error.problem


class Flaky(Simulated):
    """V=1 is the fastest, and fails once, in the paired block of that number."""

    def __init__(self, fails_in):
        super().__init__(time_ms=lambda v: {0: 1.0, 1: 0.5}.get(v, 0.52 if len(self.compiled) > 110 else 0.9))
        self.fails_in, self.blocks = fails_in, 0

    def time_block(self, candidates):
        self.blocks += 1
        if self.blocks == self.fails_in and b"1" in (codes := [each.cubin for each in candidates]):
            return (*super().time_block(candidates[: codes.index(b"1")]), Measurement(status="wrong", detail="a race"))
        return super().time_block(candidates)


def test_a_lack_of_memory_at_confirmation_rules_nothing_out(target):
    world = Simulated(time_ms=lambda v: 1 - v / 2)
    refused = Measurement(status="launch_failed", detail="CUDA_ERROR_OUT_OF_MEMORY", cause="driver_refusal")
    world.time_block = lambda pair: tuple(refused if c.cubin == b"1" else world.evaluate(c, None) for c in pair)
    result = run_task(world, target(2))
    assert (result.trial(V=1).stage, result.trial(V=1).cause) == ("confirmation", "driver_refusal")
    assert "hard" not in [constraint.type for constraint in result.project.constraints()]


def test_a_champion_that_fails_later_loses_its_promotion(target):
    run_task(Simulated(time_ms=lambda v: 1 - v / 2), target(2))  # This makes V=1 the next task's first hint.
    result = run_task(Flaky(fails_in=13), target(5000), trials=200, strategy="random")
    handoff = result.handoff
    assert (handoff.state, result.trial(V=1).status) == ("finished", "wrong")
    assert [each.verdict for each in handoff.passes] == ["inconclusive", "improved"]
    assert (handoff.baseline.trial, handoff.champion.score) == (1, pytest.approx(0.52))
    won = [each for each in result.project.constraints() if each.type == "positive"]
    assert {"V": 1} not in [match for each in won for match in each.matches]


def test_a_stop_during_the_diagnosis_keeps_the_verdict_through_resume(target, tmp_path):
    world = Simulated(time_ms=slower)
    project = Project(tmp_path, Settings(), world, target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(target(3))), "a test")
    has_ended = threading.Event()
    world.profiler = lambda v: (project.stop(None, "a test"), has_ended.wait(10), STREAMING)[-1]
    world.interrupt = has_ended.set
    project.run(task_id, lock, ["compile", "benchmark", "profile"])
    assert project.handoff().state == "stopped"
    before = project.passes()
    world.time_ms = lambda v: 0.5 if v else 1.0
    project.run(*project.reopen(None, "a test"), ["compile", "benchmark"])
    assert (project.passes(), project.handoff().verdict, project.handoff().state) == (before, "same", "finished")


@pytest.mark.parametrize("has_profiler", [True, False])
def test_a_search_without_the_profiler_asks_nothing_and_advises_only_what_can_be_done(tmp_path, has_profiler):
    world = Simulated(time_ms=slower)
    world.profiler = (lambda v: STREAMING) if has_profiler else None
    project = Project(tmp_path, Settings(), world, target_kinds)
    path = write_target(tmp_path, "y[i] = V;", shapes="[{ n = 1048576 }]")
    task_id, lock = project.create(TaskRequest(target=str(path)), "a test")
    runner = in_background(lambda: project.run(task_id, lock, ["compile", "benchmark"]))
    assert until(lambda: runner.done() or project.questions()) is True
    profile = project.diagnosis().champion_profile
    assert ("mctl profile" in profile.advice, "mctl inspect" in profile.notes[0]) == (has_profiler, has_profiler)
