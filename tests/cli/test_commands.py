import shlex

import pytest

from support.backends import require_gpu
from support.targets import write_target

pytestmark = pytest.mark.slow

CONTRACT = {"task_id", "project_id", "target", "stop_reason", "passes", "verdict", "bound", "evidence", "budget"}
CONTRACT |= {"baseline", "champion", "speedup"}


def test_a_compile_only_task_and_every_report_on_it(mctl):
    flags = ("--objective", "spill_bytes", "--arch", "sm_90", "--trials", 8)
    handoff = mctl("tune", "spills", *flags, "--approve", "compile", "--json")
    assert set(handoff) >= CONTRACT
    assert (handoff["verdict"], handoff["evidence"], handoff["bound"]) == ("improved", "compile_only", "code")
    assert (handoff["speedup"], handoff["budget"]["trials"]) == (None, {"limit": 8, "used": 8})
    assert set(handoff["passes"][0]) >= {"approach", "verdict", "expected_evidence"}
    assert mctl("handoff", handoff["task_id"][:5], "--json") == handoff
    trials = mctl("trials", "--json")
    assert [trial["id"] for trial in trials] == list(range(1, 9))
    assert set(trials[0]) >= {"id", "params", "status", "score", "detail"}
    assert (trials[0]["params"], trials[0]["score"]) == (handoff["baseline"]["params"], handoff["baseline"]["score"])
    assert min(trial["score"] for trial in trials) == handoff["champion"]["score"] < handoff["baseline"]["score"]
    assert mctl("status", "--json")["project_id"] == handoff["project_id"]
    for command, words in [
        ("handoff", "## Not run"),
        ("status", "code-bound"),
        ("trials", "compile-only"),
        ("decisions", "Approved: compile"),
        ("validation", "**not run** L2"),
    ]:
        assert words in mctl(command)
    again = mctl(*shlex.split(handoff["reproduce"][1])[1:], "--approve", "all", "--json")
    assert (again["champion"]["params"], again["champion"]["score"]) == (
        handoff["champion"]["params"],
        handoff["champion"]["score"],
    )
    mctl("record", "r.csv", status=2)


def test_with_no_gpu_a_timed_task_is_blocked_and_invents_no_time(mctl, no_gpu):
    handoff = mctl("tune", "rmsnorm", "--objective", "time", "--approve", "all", "--json", status=4)
    assert (handoff["bound"], handoff["verdict"]) == ("infrastructure", "inconclusive")
    assert [handoff[key] for key in ("baseline", "champion", "speedup")] == [None] * 3
    assert any("--objective spill_bytes" in step for step in handoff["next_steps"])
    assert mctl("trials", "--json") == []
    assert mctl("doctor", "--json")["evidence"] == {"measured": False, "compile_only": True, "replayed": True}


def test_the_bundled_recording_replays_the_same_way_twice_and_is_labelled(mctl):
    (name,) = (each["name"] for each in mctl("examples", "--json") if each["kind"] == "recording")
    first = mctl("tune", name, "--trials", 30, "--seed", 3, "--json")
    tried = [trial["params"] for trial in mctl("trials", "--json")]
    assert (first["evidence"], first["verdict"], first["speedup"]) == ("replayed", "improved", None)
    assert "replayed from a recording" in mctl("tune", name, "--trials", 30, "--seed", 3)
    assert [trial["params"] for trial in mctl("trials", "--json")] == tried


def test_plan_runs_and_writes_nothing(mctl, tmp_path):
    plan = mctl("plan", "rmsnorm", "--trials", 60, "--minutes", 2, "--json")
    assert (plan["valid"], plan["configurations"], plan["budget"]["trials"]) == (432, 576, 60)
    assert [action["kind"] for action in plan["question"]["actions"]] == ["compile", "benchmark"]
    assert list(tmp_path.iterdir()) == []


def test_a_copied_example_is_the_users_own_code(mctl):
    mctl("examples", "--copy", "rmsnorm")
    assert "**execute**" in mctl("plan", "rmsnorm/rmsnorm.toml")
    mctl("examples", "--copy", "rmsnorm", status=2)


def test_with_nobody_to_ask_nothing_runs(mctl):
    handoff = mctl("tune", "spills", "--objective", "registers", "--json", status=3)
    assert (handoff["state"], handoff["budget"]["trials"]["used"]) == ("denied", 0)
    assert "--approve compile" in mctl.errors


def test_a_denied_task_hides_no_result_and_is_still_the_one_to_resume(mctl, tmp_path):
    (tmp_path / "r.csv").write_text("K,time_ms\n1,9\n2,1\n")
    won = mctl("tune", "r.csv", "--json")["task_id"]
    denied = mctl("tune", "spills", "--objective", "registers", "--json", status=3)["task_id"]
    assert mctl("handoff", "--json")["task_id"] == won
    assert len(mctl("trials", "--json")) == 2
    assert mctl("diagnose", "--json") == mctl("diagnose", won, "--json")
    assert mctl("note", "try K=3", "--json")["task_id"] == won
    assert f"mctl handoff {won}" in mctl("status")
    assert mctl("status", "--json")["task_id"] == mctl("resume", "--json", status=3)["task_id"] == denied


def test_a_baseline_that_does_not_compile_is_status_1(mctl, tmp_path):
    mctl("tune", write_target(tmp_path, "y[i] = V + ;"), "--objective", "registers", "--approve", "all", status=1)
    assert "k.cu(6): error: expected an expression" in mctl.errors


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tune rmsnrom", "did you mean `rmsnorm`?"),
        ("tune rmsnorm --trials 0", "trials cannot be 0"),
        ("tune rmsnorm --minutes nan", "minutes cannot be nan"),
        ("tune rmsnorm --approve compiler", "did you mean `compile`?"),
        ("tune rmsnorm --arch hopper", "write it like sm_90"),
        ("tune rmsnorm --objective registers --arch sm_20", "cannot build for sm_20"),
        ("tune rmsnorm --project nowhere", "does not exist"),
        ("compare rmsnorm --set width=8", "did you mean `WIDTH`?"),
        ("compare rmsnorm --set THREADS=2048", "the restriction `THREADS * ROWS <= 1024` is false"),
        ("plan rmsnorm --arch sm_80a", "not a GPU architecture"),
        ("status", "has no task yet"),
        ("tnue", "tune"),
    ],
)
def test_bad_input_is_status_2_with_a_fix(mctl, words, message):
    mctl(*words.split(), status=2)
    assert message in mctl.errors


def test_with_json_an_error_is_a_document_too(mctl):
    assert "nothing.toml" in mctl("plan", "nothing.toml", "--json", status=2)["error"]["problem"]


@pytest.mark.gpu
@pytest.mark.parametrize("example", ["gemm", "rmsnorm", "conv2d", "spills", "softmax"])
def test_each_example_tunes_on_a_gpu_and_its_recording_replays(mctl, example):
    require_gpu()
    trials = 4 if example == "softmax" else 12
    handoff = mctl("tune", example, "--trials", trials, "--approve", "compile,benchmark", "--json")
    assert (handoff["evidence"], handoff["checked"], handoff["counts"]) == ("measured", True, {"ok": trials})
    mctl("record", "r.csv.gz")
    assert mctl("tune", "r.csv.gz", "--json")["baseline"]["params"] == handoff["baseline"]["params"]


def test_the_worked_examples_rewrites_are_taken_and_compile(mctl):
    mctl("examples", "--copy", "softmax")
    mctl("tune", "softmax/softmax.toml", "--objective", "registers", "--trials", 1, "--approve", "compile")
    for name in ("coalesced", "registers"):
        handoff = mctl("submit", f"softmax/{name}.cu", "--trials", 1, "--approve", "compile", "--json")
    assert [each["name"] for each in handoff["rewrites"]] == ["coalesced", "registers"]
    assert handoff["counts"] == {"ok": 3}
