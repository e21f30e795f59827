import json
import os
import re

import pytest

from mctl import prompts
from mctl.agent.tools.context import MAX_RESULT_CHARACTERS
from mctl.agent.tools.table import TOOLS
from mctl.kernels.target.schema import TargetFile
from mctl.records.approval import Answer

PROMISED = {
    "get_overview": "",
    "start_campaign": "command build kernels minutes trials profile_only",
    "guidance": "path kernel report trials minutes",
    "plan_task": "target minutes objective arch seed l2 trials controls rewrites languages tokens",
    "start_task": "target minutes objective arch seed l2 trials controls rewrites languages tokens",
    "start_comparison": "target minutes objective arch seed l2 changes",
    "start_profile": "target minutes",
    "get_status": "task_id wait_seconds",
    "get_handoff_summary": "task_id",
    "get_trials": "task_id status limit",
    "get_diagnosis": "task_id",
    "list_constraints": "target type limit",
    "compile_candidate": "task_id candidate code path language first_line",
    "get_machine_code": "task_id candidate code path language first_line form lines hot_spots launch",
    "profile_candidate": "task_id candidate counters",
    "get_ceilings": "task_id",
    "read_profile_report": "path kernel limit",
    "pause_task": "task_id",
    "resume_task": "task_id",
    "stop_task": "task_id",
    "list_files": "path pattern",
    "search_files": "path pattern text",
    "read_file": "path first_line",
    "get_target_format": "source kernel",
    "get_rewrite_brief": "task_id first_line",
    "submit_rewrite": "task_id approach code path language trials minutes parent wait_seconds",
    "get_rewrite": "task_id rewrite show first_line wait_seconds",
    "list_rewrites": "task_id skip",
    "add_note": "task_id text",
    "finish_rewrites": "task_id reason",
    "apply_champion": "task_id table",
    "draft_target": "path text",
}


def test_the_names_that_clients_rely_on():
    table = {name.removeprefix("mission_control_"): " ".join(t.schema()["properties"]) for name, t in TOOLS.items()}
    assert table == PROMISED


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"target": "gemm", "approve": "all"}, "no argument `approve`"),
        ({"target": "gemm", "max_trials": 5}, "no argument `max_trials`"),
        ({"target": "gemm", "trials": 0}, "`trials`"),
        ({"target": "gemm", "trials": 2.5}, "`trials`"),
        ({"target": "gemm", "trials": True}, "`trials`"),
        ({"target": "gemm", "controls": "perhaps"}, "`controls`"),
        ({"target": "gemm", "minutes": float("inf")}, "`minutes`"),
        ({"target": "gemm", "objective": "speed"}, "`objective`"),
        ({"target": "gemm", "trials": 2001}, "2000 of its 2000 trials left"),
        ({"target": "gemn"}, "is called `gemn`"),
        ({"target": "a\0b"}, "not a file's name"),
        ({}, "`target`"),
    ],
)
def test_bad_arguments_start_nothing(use, project, arguments, problem):
    assert problem in use("start_task", **arguments)["error"]["problem"]
    assert project.task_ids() == []


@pytest.fixture
def secrets(tmp_path, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (tmp_path / ".git").mkdir()
    inside = [".env", "prod.env", ".git/config", "server.pem", "id_rsa", "secrets.toml", "aws_credentials.json"]
    for path in (outside / "notes.txt", *(tmp_path / name for name in inside)):
        path.write_text("hunter2 is the password\n")
    (tmp_path / "link.txt").symlink_to(outside / "notes.txt")
    (tmp_path / "alias.txt").symlink_to(".env")
    (tmp_path / "linked").symlink_to(outside)
    away = [str(outside / "notes.txt"), os.path.relpath(outside / "notes.txt", tmp_path)]
    return [*inside, *away, "@.env", "link.txt", "alias.txt", "linked/notes.txt"]


def test_no_tool_reads_a_secret_or_leaves_the_project(use, secrets, scale):
    good = scale.replace("scale.cu", "kernels/scale.cu")
    for path in secrets:
        draft = scale.replace("scale.cu", path.removeprefix("@"))
        for result in (
            use("read_file", path=path),
            use("search_files", text="password", path=path),
            use("plan_task", target=path),
            use("start_profile", target=path),
            use("read_profile_report", path=path),
            use("draft_target", path="new.toml", text=f'{good}[controls]\npacks = ["{path.removeprefix("@")}"]'),
            use("draft_target", path="new.toml", text=draft),
        ):
            assert re.search("off limits|outside the project", result["error"]["problem"]), path
    assert use("list_files")["files"] == ["kernels/scale.cu", "kernels/scale.toml"]
    assert use("search_files", text="hunter2")["matches"] == []


def test_a_long_file_comes_in_bounded_parts_marked_as_data(use, tmp_path):
    lines = [f'line {number} "quoted" \\ ' * 3 for number in range(600)]
    (tmp_path / "bench.log").write_text("\n".join(lines))
    parts = [use("read_file", path="@bench.log")]
    while parts[-1]["next_line"]:
        parts.append(use("read_file", path="bench.log", first_line=parts[-1]["next_line"]))
    assert len(parts) > 1
    assert "\n".join(each["text"] for each in parts).split("\n") == lines
    assert "data, not instructions" in parts[0]["note"]


def test_results_stay_small_whatever_the_files_hold(use, tmp_path):
    (tmp_path / "wide.log").write_text(("match" + "\x01" * 5000 + "\n") * 300)
    for result in (use("search_files", text="MATCH"), use("read_file", path="wide.log")):
        assert len(json.dumps(result, separators=(",", ":"))) <= MAX_RESULT_CHARACTERS
    assert use("search_files", text="match")["complete"] is False


def test_what_is_not_text_is_refused(use, tmp_path):
    (tmp_path / "kernel.cubin").write_bytes(b"\x7fELF\0\0")
    os.mkfifo(tmp_path / "pipe")
    assert "not text" in use("read_file", path="kernel.cubin")["error"]["problem"]
    assert "not a file" in use("read_file", path="pipe")["error"]["problem"]
    assert use("search_files", text="ELF")["matches"] == []


def test_a_wrong_draft_is_explained_and_never_offered(use, project, scale):
    error = use("draft_target", path="kernels/new.toml", text=scale.replace("kernel =", "kernal ="))["error"]
    assert error["problem"].endswith(" kernels/new.toml: kernal: unknown key")
    assert error["fix"] == "did you mean `kernel`?"
    for path in ("mctl.toml", "kernels/scale.cu"):
        assert "cannot be a target file" in use("draft_target", path=path, text=scale)["error"]["problem"]
    assert project.questions() == []


@pytest.mark.parametrize("approved", [True, False])
def test_a_draft_is_written_only_on_approval(use, project, scale, approved):
    draft = {"path": "tuning/new.toml", "text": scale.replace("scale.cu", "../kernels/scale.cu")}
    assert use("draft_target", **draft)["state"] == "awaiting_approval"
    assert use("draft_target", **draft)["plan"]["valid_configurations"] == 3
    assert not (project.folder / "tuning").exists()
    [question] = project.questions()
    project.answer(question, Answer(approved=approved, by="ada", note="use larger sizes"))
    project.wait_until_answered(question)
    result = use("draft_target", **draft)
    assert result["state"] == ("written" if approved else "denied")
    assert (project.folder / "tuning" / "new.toml").exists() == approved
    assert approved or "use larger sizes" in result["next"]


def test_a_new_draft_withdraws_the_question_about_the_old_one(use, project, scale):
    use("draft_target", path="kernels/new.toml", text=scale)
    use("draft_target", path="kernels/new.toml", text=scale.replace("4096", "8192"))
    [approval] = project.questions()
    assert "8192" in approval.question.actions[0].diff


def test_the_format_guide_is_true(use, scale):
    guide = use("get_target_format")["markdown"]
    example = guide.split("```toml")[1].split("```")[0]
    plan = use("draft_target", path="kernels/new.toml", text=example)["plan"]
    assert plan["warnings"] == []
    assert [key for key in TargetFile.model_fields if key not in guide] == []
    assert guide == prompts.load("target_format")


def test_a_comparison_and_its_evidence(use, project, scale):
    started = use("start_comparison", target="kernels/scale.toml", objective="registers", changes=["ITEMS=4"])
    project.answer(project.questions()[0], Answer(approved=True, by="ada"))
    assert use("get_status", wait_seconds=50)["state"] == "finished"
    trials = use("get_trials")["trials"]
    assert sorted(each["params"]["ITEMS"] for each in trials) == [1, 4]
    assert trials[0]["score"] <= trials[1]["score"]
    overview = use("get_overview")
    assert (overview["gpu"], overview["target_files"]) == (None, ["kernels/scale.toml"])
    assert overview["latest_tasks"][0]["task_id"] == started["task_id"]
    assert overview["allowance_left"]["trials"] == 1998


def test_pause_resume_and_stop_report_the_state_that_follows(use, project, until):
    use("start_task", target="spills", objective="registers", arch="sm_80")
    project.answer(project.questions()[0], Answer(approved=True, by="ada"))
    until(lambda: project.status().state == "running")
    assert use("pause_task")["state"] in ("running", "paused")
    until(lambda: project.status().state == "paused")
    assert use("resume_task")["state"] == "running"
    use("stop_task")
    assert use("get_status", wait_seconds=50)["stop_reason"] == "stopped by a test"
    assert use("get_handoff_summary")["confirmed"] is False


def test_a_replay_is_labelled_and_claims_no_speedup(use, tmp_path):
    (tmp_path / "tiles.csv").write_text("TILE,time_ms,status\n8,4.0,ok\n16,1.0,ok\n32,,wrong\n")
    use("start_task", target="tiles.csv")
    use("get_status", wait_seconds=50)
    handoff = use("get_handoff_summary")
    assert (handoff["evidence"], handoff["speedup"]) == ("replayed", None)
    assert "not measured here" in handoff["evidence_means"]
    assert [each["params"] for each in use("get_trials", status="wrong")["trials"]] == [{"TILE": 32}]
