"""Noise never wins."""

from types import SimpleNamespace

import pytest

from mctl.control.confirm.finalist import Confirmation
from mctl.control.confirm.kernel import KernelComparison
from mctl.control.probes.suite import Finding
from mctl.control.task.run import OpenPass, Run
from mctl.control.task.verdict import BLOCKS, paired_interval, verdict_of
from mctl.kernels.scoring import score_ms
from mctl.ledger import Ledger
from mctl.records.device import Measurement
from mctl.records.probe import ProbeResult
from mctl.records.trial import Interval
from support.simulated import Simulated
from support.targets import run_task


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.011, 1.2, "improved"),
        (1.009, 1.2, "inconclusive"),
        (0.991, 1.009, "same"),
        (0.98, 1.0, "inconclusive"),
        (0.9, 0.989, "regressed"),
    ],
)
def test_the_interval_decides(low, high, verdict):
    assert verdict_of(Interval(estimate=(low + high) / 2, low=low, high=high)) == verdict


def test_the_interval_is_students_on_the_log_ratios():
    found = paired_interval([(1.1, 1.0), (1.3, 1.0)] * (BLOCKS // 2))
    assert (found.estimate, found.low, found.high) == pytest.approx((1.19583, 1.13135, 1.26398), abs=1e-4)


@pytest.mark.slow
def test_equal_candidates_under_correlated_noise_leave_the_baseline(target, tmp_path):
    """One whole task, and then its search and confirmation again under 200 seeds of noise."""
    world = Simulated(noise=0.03)
    result = run_task(world, target(201), trials=201)
    assert (result.handoff.confirmed, result.handoff.champion.trial) == (True, 1)
    ledger, task = Ledger(tmp_path / ".mctl/ledger.db"), result.project.task()
    candidate = world.baseline
    no_probes = SimpleNamespace(examine=lambda *_: Finding(), at_other_sizes=lambda *_: ())
    no_probes.run_time_sizes = no_probes.listed = no_probes.in_domain = ()
    plain = {"rivals": [candidate], "shipped": frozenset(), "rebuild": lambda _: candidate, "probes": no_probes}
    plain |= {"allows_lower_precision": lambda _: False, "suspicion": pytest.fail, "rejected": pytest.fail}
    plain |= {"as_really_built": lambda trial, _: trial, "rebuild_seconds": 0.0}
    verdicts = []
    for seed in range(200):
        world.random.seed(seed)
        times = (score_ms(world.problem.cases, world.evaluate(candidate, None).samples_ms) for _ in result.trials)
        baseline, *others = (
            trial.model_copy(update={"score": ms}) for trial, ms in zip(result.trials, times, strict=True)
        )
        run = Run(ledger, task)
        current = OpenPass(run, 1, task.plan.passes[0])
        comparison = KernelComparison(run, current, world, world.problem, candidate, **plain)
        Confirmation(run, current, comparison, sorted(others, key=lambda trial: trial.score)).conclude(baseline)
        verdicts.append(current.record.verdict)
    assert verdicts.count("improved") <= 2


def test_the_reported_gain_is_not_the_searchs_lucky_one(target):
    world = Simulated(time_ms=lambda v: 0.8 if v else 1.0, noise=0.03)
    result = run_task(world, target(100), trials=100)
    luckiest = min(trial.score for trial in result.trials)
    assert result.handoff.verdict == "improved"
    assert result.handoff.speedup.low < 1.25 < result.handoff.speedup.high
    assert luckiest < 0.97 * result.handoff.champion.score


@pytest.mark.parametrize(("paired_ms", "status", "unseen"), [(1.0, "ok", "not_run"), (0.8, "wrong", "failed")])
def test_a_finalist_that_did_not_lead_the_search_is_probed_only_once_it_is_faster(target, paired_ms, status, unseen):
    class WrongOnAFinalistsProbes(Simulated):
        def time_block(self, candidates):
            self.time_ms = lambda v: paired_ms if v else 1.0
            return super().time_block(candidates)

        def run_probes(self, problem, runs):
            probe, candidate = runs[0]
            if candidate and not probe.kept:
                return [ProbeResult(counts=True, measurement=Measurement(status="wrong"))]
            return super().run_probes(problem, runs)

    result = run_task(WrongOnAFinalistsProbes(), target(2))
    evidence = {each.key: each.status for each in result.project.passes(result.handoff.task_id)[0].expected_evidence}
    assert (result.handoff.champion.trial, result.trial(V=1).status, evidence["unseen"]) == (1, status, unseen)
