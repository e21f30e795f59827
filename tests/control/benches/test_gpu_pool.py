"""Several cards in one machine."""

import threading

import pytest

from mctl.cli.options import placement
from mctl.cli.wiring import LocalBackend
from mctl.kernels.gpu import client, monitor
from mctl.kernels.gpu.monitor import chosen_cards
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.device import Conditions, Measurement
from mctl.records.errors import InfrastructureError, InputError
from mctl.records.placement import Placement
from support.replayed_cards import SLOWNESS, OneMachine, ReplayedCard, recorded, recorded_target, replaying
from support.targets import Result, run_task

ROWS = 24
BEST = min((row for row in range(ROWS) if recorded()[row].score), key=lambda row: recorded()[row].score)


@pytest.fixture(autouse=True)
def relabelled():
    with replaying():
        yield


@pytest.fixture
def tune(tmp_path, monkeypatch):
    def tune(*cards, gpus="all"):
        target = recorded_target(tmp_path, ROWS)
        return run_task(OneMachine(monkeypatch, *cards), target, placement=Placement(gpus=gpus), trials=ROWS)

    return tune


def failing(call, number):
    def before(card, name):
        if name == call and card.calls.count(call) >= number:
            raise InfrastructureError("the GPU failed (CUDA_ERROR_ECC_UNCORRECTABLE)", "check it")

    return before


def assert_as_recorded(result):
    assert result.handoff.state == "finished", result.handoff.stop_reason
    scores = {trial.params["V"]: trial.score for trial in result.trials}
    assert scores == pytest.approx({row: recorded()[row].score for row in range(ROWS)})
    assert (result.handoff.verdict, result.handoff.champion.params) == ("improved", {"V": BEST})


def slowness_in_blocks(result):
    blocks = result.project.passes()[-1].blocks
    return {round(block.baseline_ms / recorded()[0].score, 6) for block in blocks}


def test_cards_of_different_speeds_give_the_scores_of_one(tune):
    together = threading.Barrier(4, timeout=60)  # Each card's first trial waits for the others', so all take part.
    cards = [ReplayedCard(name, before=lambda card, _: len(card.calls) == 4 and together.wait()) for name in SLOWNESS]
    result = tune(*cards)

    assert_as_recorded(result)
    assert result.handoff.evidence == "replayed"
    slowness = {f"GPU {number}": factor for number, factor in enumerate(SLOWNESS.values())}
    assert {trial.card for trial in result.trials} == set(slowness) == set(result.project.task().environment.cards)
    for trial in (trial for trial in result.trials if trial.score):
        (samples,) = trial.samples_ms.values()
        assert samples[0] == pytest.approx(recorded()[trial.params["V"]].score * slowness[trial.card])
        assert trial.card_baseline_ms == pytest.approx(recorded()[0].score * slowness[trial.card])
    assert ["time_block" in card.calls for card in cards] == [True, False, False, False]


def test_only_the_chosen_cards_are_used_and_the_approval_names_them(tune):
    cards = [ReplayedCard(name) for name in SLOWNESS]
    result = tune(*cards, gpus=(0, 2))
    assert [bool(card.calls) for card in cards] == [True, False, True, False]
    (launch,) = (each for each in result.project.task().plan.question.actions if each.kind == "benchmark")
    assert launch.why.endswith("each candidate, on GPU 0 (Simulated), GPU 2 (Simulated)")


def test_a_card_of_another_kind_is_left_out_by_name(tune):
    odd = ReplayedCard("b 0")
    info = odd.probe()
    odd.probe = lambda: info.model_copy(update={"limits": info.limits.model_copy(update={"sm_count": 114})})
    result = tune(odd, ReplayedCard("a 0"), ReplayedCard("a 1"))
    assert_as_recorded(result)
    assert not odd.calls
    (warning,) = result.project.task().plan.warnings
    assert warning.startswith("GPU 0 is left out: it is Simulated (sm_90, 114 SMs), and the task runs on")


def test_a_card_that_others_keep_busy_is_left_out_unless_all_are(tune):
    taken = ReplayedCard("a 1")
    taken.state = Conditions(utilization_percent=97, other_processes=1)
    warnings = tune(taken, ReplayedCard("a 0")).project.task().plan.warnings
    assert (warnings, taken.calls) == (("GPU 0 is left out: the GPU was already 97% busy",), [])
    assert "already 97% busy" in tune(taken).project.task().obstacles[0].problem


def test_a_failing_card_costs_no_result_and_is_never_blamed_on_a_candidate(tune):
    failed = threading.Event()

    def fail(card, call):
        if len(card.calls) > 3:
            failed.set()
            raise InfrastructureError("the GPU failed", "check it")

    sound = ReplayedCard("a 0", before=lambda card, _: len(card.calls) > 3 and failed.wait(60))
    result = tune(sound, bad := ReplayedCard("b 0", before=fail))
    assert_as_recorded(result)
    assert (len(bad.calls), result.handoff.budget.trials.used) == (4, ROWS)
    assert "GPU 1 was lost: the GPU failed" in result.project.task().plan.warnings
    assert not result.project.task().obstacles


def test_a_confirmation_that_loses_its_card_keeps_none_of_its_blocks(tune):
    first, second = ReplayedCard("a 0", before=failing("time_block", 7)), ReplayedCard("b 1")
    result = tune(first, second)
    assert_as_recorded(result)
    assert (first.calls.count("time_block"), second.calls.count("time_block")) == (7, 12)
    assert slowness_in_blocks(result) == {SLOWNESS["b 1"]}


def test_a_baseline_that_is_wrong_on_one_card_is_not_hidden_by_the_others(tune):
    racy = ReplayedCard("a 1")
    racy.evaluate = lambda candidate, rival_ms: Measurement(status="wrong", detail="y[3] differs")
    handoff = tune(ReplayedCard("a 0"), racy).handoff
    assert (handoff.state, handoff.stop_reason) == ("failed", "the baseline failed (wrong): GPU 1: y[3] differs")


def test_losing_every_card_blocks_the_task_and_it_resumes_on_others_in_the_same_scale(tune, monkeypatch):
    blocked = tune(*(ReplayedCard(name, before=failing("evaluate", 7)) for name in ("a 0", "a 1")))
    assert blocked.handoff.state == "blocked"
    assert "no card is left" in blocked.handoff.error.problem
    assert {trial.status for trial in blocked.trials} <= {"ok", "interrupted"}

    project = blocked.project
    project.backend = OneMachine(monkeypatch, ReplayedCard("b 1"))
    project.run(*project.reopen(None, "a test"), APPROVAL_CLASSES)
    assert_as_recorded(Result(project, project.handoff(), project.trials()))


def test_cards_of_another_model_do_not_resume_a_task(tune, monkeypatch):
    project = tune(ReplayedCard("a 0", before=failing("evaluate", 5))).project
    other = ReplayedCard("b 0")
    other.card = "Other"
    project.backend = OneMachine(monkeypatch, other)
    project.run(*project.reopen(None, "a test"), APPROVAL_CLASSES)
    assert "the GPU was Simulated a 0 and is Other b 0" in project.handoff().error.problem


def test_numbers_count_the_visible_cards(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, GPU-abc,7")
    assert chosen_cards("all") == {0: "4", 1: "GPU-abc", 2: "7"}
    assert chosen_cards((2, 0)) == {2: "7", 0: "4"}
    with pytest.raises(InfrastructureError, match="there is no GPU 4"):
        chosen_cards((4,))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.setattr(monitor, "uuids", lambda: {0: "GPU-a", 2: "GPU-c"})
    assert chosen_cards((2,)) == {2: "GPU-c"}


@pytest.mark.parametrize(("card", "extra"), [(None, {}), ("GPU-c", {"CUDA_VISIBLE_DEVICES": "GPU-c"})])
def test_a_worker_and_its_tools_see_their_own_card_and_the_default_changes_nothing(monkeypatch, card, extra):
    seen = []

    def worker(command, environment):
        if "mctl.kernels.compile.worker" not in command:
            seen.append(environment)
        raise InfrastructureError("far enough")

    monkeypatch.setattr("mctl.system.worker.Worker", worker)
    device = LocalBackend().card(card)
    for start in (device.probe, lambda: device._workers.start(["ncu"])):
        with pytest.raises(InfrastructureError):
            start()
    device.close()
    assert seen == [client.ENVIRONMENT | extra] * 2


@pytest.mark.parametrize(
    ("gpus", "ray"),
    [("", None), ("0,", None), ("-1", None), ("٢", None), ("all", "auto"), (None, "local"), (None, ""), (None, "a:0")],
)
def test_a_place_that_cannot_be_read_is_bad_input(gpus, ray):
    with pytest.raises(InputError):
        placement(gpus, ray)
