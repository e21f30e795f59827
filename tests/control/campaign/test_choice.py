"""What a campaign works on, how it shares its budget, and what its headline claims."""

import pytest

from mctl.control.campaign.choice import (
    LEAST_HEADROOM,
    allotment,
    headroom,
    hot_kernels,
    launches_to_capture,
    seconds_for_tasks,
)
from mctl.control.reports.campaign import campaign_markdown, headline_of
from mctl.kernels.capture.obstacles import obstacle
from mctl.kernels.capture.origins import readable
from mctl.records.base import now
from mctl.records.campaign import Campaign, CampaignRequest, HotKernel
from mctl.records.capture import Memory, SeenLaunch
from mctl.records.errors import InputError
from mctl.records.program import KernelShare, ProgramProfile
from mctl.records.proof import Finding, KernelGain, Proof, UserProgram
from mctl.records.task import Obstacle
from mctl.records.trial import Interval


def kernel(name, time_ms, library=None):
    sources = () if library or name == "lost" else ("a.cu:1",)
    return KernelShare(
        name=f"{name}(float*)", symbol=f"_Z{name}", share=0.1, time_ms=time_ms, launches=1, graph_launches=0, sizes=1,
        sources=sources, library=library,
    )  # fmt: skip


PROFILE = ProgramProfile(
    command=("./app",), ending="exited", exit_status=0, seconds=2, active_seconds=1, kernel_seconds=1, copy_seconds=0,
    most_speedup=2, mostly="host", processes=1, unwatched_processes=0, copies=0, gaps=(),
    kernels=(
        kernel("gemm", 9000, "cuBLAS"), kernel("ops::scale<float, 4>", 70), kernel("ops::scale<half, 4>", 29),
        kernel("lost", 20), kernel("rescale", 1),
    ),
)  # fmt: skip


@pytest.mark.parametrize(
    ("names", "chosen"),
    [
        ((), [1, 2]),
        (["scale"], [1, 2]),
        (["ops::scale<half,4>"], [2]),
        (["rescale"], [4]),
        (["_Zrescale", "gemm", "lost"], [4]),
    ],
)
def test_only_the_projects_own_hot_or_named_kernels_are_chosen(names, chosen):
    found = hot_kernels(PROFILE, names, ())
    assert [place for place, each in enumerate(found) if each.state == "chosen"] == chosen
    assert all(bool(each.obstacle) == (each.state == "left_out") for each in found)


def test_a_name_that_never_ran_is_an_error():
    with pytest.raises(InputError, match="did you mean `rescale`"):
        hot_kernels(PROFILE, ["rescal"], ())


def test_a_kernel_that_is_known_not_to_replay_leaves_its_place_to_the_next():
    seen = SeenLaunch(symbol="", key="", count=1, time_ms=1, grid=(1, 1, 1), block=(1, 1, 1), shared_bytes=0)
    in_graph, given = seen.replace(obstacle=obstacle("graph")), seen.replace(parameters=(b"\1", b"\1"))
    launches = {
        "_Z5graphPf": [in_graph],
        "_Z6storedILi1ELi2EEviPK14CUtensorMap_st": [given],
        "_Z7mutatedP14CUtensorMap_sti": [given],
        "_Z4nulliPK14CUtensorMap_st": [seen.replace(parameters=(b"\1", bytes(8)))],
        "_Z5value14CUtensorMap_stPf": [given],
        "_Z6warmedPf": [in_graph, seen],
    } | {name: [given] for name in "abcd"}
    kernels = tuple(kernel("", 10).replace(name=readable(symbol), symbol=symbol) for symbol in launches)
    surveyed = [each.replace(symbol=symbol) for symbol in launches for each in launches[symbol]]
    found = hot_kernels(PROFILE.replace(kernels=kernels), (), surveyed)
    assert [each.state for each in found] == 3 * ["left_out"] + 6 * ["chosen"] + ["left_out"]
    assert [each.obstacle for each in found[:3]] == [obstacle("graph"), *2 * [obstacle("stored_map")]]
    assert hot_kernels(PROFILE.replace(kernels=kernels), ["stored"], surveyed)[1].state == "chosen"


def launch(key, time_ms, blocks, size_bytes=10, **more):
    memory = (Memory(address=1, size_bytes=size_bytes),)
    sizes = {"grid": (blocks, 1, 1), "block": (1, 1, 1), "shared_bytes": 0}
    return SeenLaunch(symbol="k", key=key, count=1, time_ms=time_ms, memory=memory, **sizes, **more)


def test_steps_of_one_size_count_together_and_every_kernel_gets_a_size_before_any_gets_two():
    steps = [launch(f"step {number}", 1, 8) for number in range(20)]
    first = [
        *steps,
        launch("large", 10, 99),
        launch("tiny", 0.1, 1),
        launch("graph", 50, 5, obstacle=Obstacle(problem="")),
    ]
    second = [launch("only", 1, 1)]
    chosen = launches_to_capture([first, second, []], most_bytes=30)
    assert [(each.key, each.count, each.time_ms) for each in chosen] == [
        ("step 0", 20, 20),
        ("only", 1, 1),
        ("large", 1, 10),
    ]
    assert [each.key for each in launches_to_capture([first, second], most_bytes=29)] == ["step 0", "only"]


def test_a_kernel_at_the_copy_rate_has_little_headroom():
    assert [headroom(time_ms, 10**9, 1000) for time_ms in (1, 4, 0)] == [LEAST_HEADROOM, 0.75, None]


def waiting(time_ms, **more):
    return HotKernel(kernel=kernel("k", time_ms), state="captured", **more)


@pytest.mark.parametrize(
    ("kernels", "trials", "seconds", "expected"),
    [
        ([waiting(5)], 400, 90, (400, 90)),
        ([waiting(3), waiting(1)], 404, 80, (302, 50)),
        ([waiting(4, headroom=0.25), waiting(1)], 404, 80, (202, 40)),
        ([waiting(1, compile_seconds=25)] * 3, 100, 90, (100, 90)),
        ([waiting(1)] * 3, 100, 5, (100, 5)),
        ([waiting(1)], 1, 90, None),
    ],
    ids=["alone", "by time", "by headroom", "slow compiles", "short", "no trials"],
)
def test_the_budget_goes_by_time_and_headroom(kernels, trials, seconds, expected):
    assert allotment(kernels, trials, seconds) == expected


@pytest.mark.parametrize(("seconds", "program_seconds", "left"), [(70, 60, 80), (500, 60, 45)])
def test_writing_the_targets_takes_up_to_half_of_the_budget(seconds, program_seconds, left):
    request = CampaignRequest(command=("./app",), folder="/", minutes=1.5)
    campaign = Campaign(id="p1", created_at=now(), started_by="", request=request)
    assert seconds_for_tasks(campaign.replace(seconds=seconds, program_seconds=program_seconds)) == left


def proof(low, outcome="shown"):
    gain = KernelGain(task_id="a", kernel="k", before_ms=2, after_ms=1, speedup=Interval(estimate=2, low=low, high=3))
    finding = Finding(claim="speed", outcome=outcome, detail="it differs")
    return Proof(program=UserProgram(command=("./app",), folder="/"), findings=(finding,), kernels=(gain,))


WINNER = waiting(1, task_id="a", verdict="improved", speedup=Interval(estimate=2, low=1.9, high=2.1), in_patch=True)


@pytest.mark.parametrize(
    ("hot", "more", "words", "offers_apply"),
    [
        (WINNER, {"proof": proof(1.5)}, "Faster, and proven", True),
        (WINNER, {"proof": proof(0.5)}, "no gain showed inside the program", True),
        (WINNER, {"proof": proof(1.5, "failed")}, "failed its proof: it differs", False),
        (WINNER, {"unproven": Obstacle(problem="no build")}, "not proven on the program: no build", True),
        (WINNER.replace(in_patch=False), {}, "no complete patch", False),
        (WINNER.replace(in_patch=False), {"state": "stopped"}, "was stopped", False),
        (waiting(1, verdict="same"), {}, "No real gain", False),
        (waiting(1, verdict="inconclusive"), {}, "inconclusive", False),
        (waiting(1, target="k.toml", obstacle=Obstacle(problem="time ran out")), {}, "time ran out", False),
        (waiting(1), {}, "No kernel reached a verdict", False),
    ],
)
def test_the_headline_claims_only_what_was_shown(hot, more, words, offers_apply):
    request = CampaignRequest(command=("./app",), folder="/")
    ended = Campaign(
        id="p1", created_at=now(), started_by="", request=request, kernels=(hot,), **{"state": "finished"} | more
    )
    assert words in headline_of(ended)
    assert ("Faster" in headline_of(ended)) == words.startswith("Faster")
    assert ("mctl apply p1" in campaign_markdown(ended)) == offers_apply
