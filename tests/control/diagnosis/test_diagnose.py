import json

import pytest

from mctl.control.diagnosis.classify import classify
from mctl.control.diagnosis.constraints import applies, strengthened
from mctl.control.diagnosis.diagnose import candidate_of, diagnose, no_candidate
from mctl.control.reports.diagnosis import diagnosis_markdown
from mctl.control.task.trial_summaries import TrialStatistics
from mctl.records.build import Resources
from mctl.records.diagnosis import Attempt, Ceilings, Diagnosis, FailureReport, Observation
from mctl.records.trial import Interval, Trial

STRAY = "it wrote outside `y`, first at index 1000 of 1000, on n=1000"
TYPED = {
    STRAY: {"cause": "stray_access", "mismatch": {"what": "it wrote outside `y`", "shape": "n=1000"}},
    "k.cu(3): error: no `x`": {"cause": "invalid_code"},
}
SPILLING = classify(
    Observation(kernel="k", resources=Resources(registers=32, spill_bytes=900, stack_bytes=200, shared_bytes=0))
)
AT_PEAK = classify(Observation(kernel="k", time_ms=1, flops=58e9, ceilings=Ceilings(fp32_gflop_s=60_000)))


def trial(number, score=None, status="ok", detail="", **params):
    params = {"TILE": 64, "UNROLL": 1} | params
    return Trial(
        id=number, pass_id=1, params=params, status=status, score=score, detail=detail, **TYPED.get(detail, {})
    )


def around(estimate):
    return Interval(estimate=estimate, low=estimate - 0.004, high=estimate + 0.004)


CHAMPION = trial(1, 1.0)
WIN = {"candidate": trial(2, 0.8, TILE=128), "verdict": "improved", "speedup": around(1.25)}
TIE = {"candidate": trial(2, 1.0, TILE=128), "verdict": "same", "speedup": around(1.001)}
LOSS = {"candidate": trial(2, 1.25, TILE=128), "verdict": "regressed", "speedup": around(0.8)}
WRONG = {"candidate": trial(2, status="wrong", detail=STRAY, TILE=128)}


def diagnosed(candidate=None, trials=None, history=(), **facts):
    known = {"task_id": "t1", "id": 1, "approach": "sweep", "expected_evidence": (), "champion": CHAMPION}
    stats = TrialStatistics(trials or [CHAMPION, *filter(None, [candidate])])
    return diagnose(Attempt(candidate=candidate, **known | facts), history, stats)


def last_of(*passes):
    diagnoses = []
    for number, facts in enumerate(passes, 1):
        diagnoses.append(diagnosed(id=number, history=[each.summary for each in diagnoses], **facts))
    return diagnoses[-1]


def of_type(diagnosis, kind):
    return [each for each in diagnosis.new_constraints if each.type == kind]


@pytest.mark.parametrize(
    ("facts", "category", "types", "words"),
    [
        ({}, "no candidate yet", [], "mctl profile"),
        (WIN, "positive pattern", ["positive"], "TILE=128"),
        (LOSS | {"profile": SPILLING}, "register spills", ["soft"], "timings and compiler figures"),
        (TIE, "undetermined", ["soft"], "not profiled"),
        (WRONG, "correctness failure", ["correctness"], "fails on n=1000 (bounds error)"),
        (
            TIE | {"failure": FailureReport(runs=(WRONG["candidate"],)), "verdict": None},
            "correctness failure",
            ["correctness"],
            "",
        ),
        (
            WIN | {"verdict": "regressed", "end_to_end": around(0.9), "end_to_end_verdict": "regressed"},
            "silent regression",
            ["architectural"],
            "CUDA graph",
        ),
        (
            WIN | {"end_to_end": around(1.0), "end_to_end_verdict": "same"},
            "positive pattern",
            ["architectural", "positive"],
            "does not reach the application",
        ),
        (
            {"candidate": trial(2, status="compile_failed", detail="k.cu(3): error: no `x`")},
            "build failure",
            ["hard"],
            "k.cu(3)",
        ),
        ({"candidate": trial(2, status="timeout", detail="past its limit")}, "undetermined", [], "never timed"),
    ],
)
def test_each_ending_of_a_pass(facts, category, types, words):
    found = diagnosed(**facts)
    assert found.diagnosis == category
    assert [each.type for each in found.new_constraints] == types
    assert all(each.trials == (2,) and each.evidence.startswith("trial 2") for each in found.new_constraints)
    assert not found.freeze_recommendation and not found.state_vector_advance
    assert words in diagnosis_markdown(found)
    assert Diagnosis.model_validate_json(found.stored_json()) == found


def test_the_output_has_the_promised_keys():
    keys = "diagnosis evidence root_cause recommendation new_constraints freeze_recommendation state_vector_advance"
    assert set(keys.split()) <= json.loads(no_candidate().model_dump_json()).keys()


def test_a_loss_carries_its_measured_delta():
    (soft,) = diagnosed(**LOSS).new_constraints
    assert soft.delta_percent == 25
    assert applies(soft, {"TILE": 128, "UNROLL": 1}) and not applies(soft, CHAMPION.params)


def test_a_compile_only_result_claims_no_time():
    found = diagnosed(trial(2, 0, TILE=128), objective="spill_bytes", evidence="compile_only", verdict="improved")
    assert "compile-only" in found.root_cause and "compile-only" in found.new_constraints[0].evidence
    assert "candidate_ms" not in found.evidence


def test_a_value_that_loses_at_its_best_is_named_and_no_other():
    scores = {(32, 1): 2.0, (32, 2): 1.5, (32, 4): 1.8, (64, 1): 1.0, (64, 2): 1.02, (64, 4): 3.0, (16, 1): 9.0}
    trials = [trial(n, score, TILE=t, UNROLL=u) for n, ((t, u), score) in enumerate(scores.items(), 1)]
    (soft,) = diagnosed(trials=trials).new_constraints
    assert (soft.matches, soft.delta_percent, soft.trials) == (({"TILE": 32},), 50, (2, 3, 1))


def test_wrong_results_are_traced_to_the_value_that_they_share():
    wrong = [trial(2 + n, status="wrong", detail=STRAY, TILE=128, UNROLL=2**n) for n in range(3)]
    (found,) = diagnosed(wrong[0], trials=[CHAMPION, *wrong]).new_constraints
    assert found.matches == ({"TILE": 128},)
    assert found.rule == "Avoid TILE=128: wrong results (bounds error)"


def test_three_small_gains_freeze_and_do_not_also_advance():
    found = last_of(TIE, TIE, TIE)
    assert found.freeze_recommendation and not found.state_vector_advance
    assert "under 2%" in found.why
    assert not last_of(TIE, WIN, TIE).freeze_recommendation


def test_three_failures_advance_and_strengthen():
    found = last_of(WRONG, WRONG, WRONG)
    assert found.state_vector_advance and not found.freeze_recommendation
    assert "sweep failed 3 times" in found.why
    assert [each.strength for each in of_type(found, "correctness")] == [3]
    assert "Rule out bounds error" in diagnosis_markdown(found)


def test_flipping_adds_do_not_revisit():
    (meta,) = of_type(last_of(*[LOSS | {"approach": name} for name in ("sweep", "rewrite") * 2]), "meta")
    assert (meta.rule, meta.approaches) == ("Do not revisit rewrite or sweep", ("rewrite", "sweep"))


def test_a_champion_at_the_compute_ceiling_freezes_unless_it_was_just_beaten():
    assert diagnosed(**TIE, champion_profile=AT_PEAK).freeze_recommendation
    idle_tensor_cores = AT_PEAK.model_copy(update={"evidence": {"tensor_percent": 0}})
    assert not diagnosed(**TIE, champion_profile=idle_tensor_cores).freeze_recommendation
    assert not diagnosed(**WIN, champion_profile=AT_PEAK).freeze_recommendation


def test_a_constraint_grows_with_each_pass_but_not_when_one_is_diagnosed_again():
    (known,) = diagnosed(**WRONG).new_constraints
    other = trial(7, status="wrong", detail=STRAY.replace("1000", "77"), TILE=256)
    (again,) = diagnosed(other, task_id="t2").new_constraints
    both = strengthened(known, again)
    assert known.key == again.key
    assert (both.strength, len(both.matches)) == (2, 2)
    assert strengthened(both, again) == both


def test_the_candidate_is_the_best_challenger_else_a_wrong_one():
    broken = [trial(n, status="compile_failed", detail="error") for n in (2, 3)]
    wrong, slow, fast = trial(4, status="wrong"), trial(5, 3.0), trial(6, 2.0)
    assert candidate_of(TrialStatistics([CHAMPION, *broken, wrong, slow, fast]), CHAMPION) == fast
    assert candidate_of(TrialStatistics([CHAMPION, *broken, wrong]), CHAMPION) == wrong
    assert candidate_of(TrialStatistics([CHAMPION, *broken]), CHAMPION) == broken[0]
    assert candidate_of(TrialStatistics([CHAMPION, trial(2, status="interrupted")]), CHAMPION) is None
