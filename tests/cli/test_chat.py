"""`mctl chat`, with the command and its runners in this process."""

import json
import os
import threading

import pytest

from mctl.cli import chat, wiring
from mctl.cli.app import command_line
from mctl.cli.campaign_runner import _ThroughLedger
from mctl.control.project.file_writes import FileWrite
from mctl.kernels.user_config import config_folder
from mctl.records.approval import Answer
from mctl.records.errors import MctlError, NotApprovedError
from support.model_server import ModelServer, Refusal, Reply, call
from support.simulated import Simulated
from support.targets import write_target


@pytest.fixture
def say(monkeypatch, tmp_path, capsys, project, no_gpu):
    runners = []

    def spawn(backend, folder, task_id, lock, attended):
        runner = wiring.open_project(folder).run
        runners.append(threading.Thread(target=runner, args=(task_id, os.dup(lock), backend.approved)))
        runners[-1].start()

    def run(*words, status=0):
        words, ended = ["chat", *words, "--json", "--project", str(tmp_path)], 0
        try:
            command_line(words)(words, standalone_mode=False)
        except MctlError as error:
            ended = error.exit_status
        out = capsys.readouterr().out
        assert ended == status
        return out and json.loads(out)

    monkeypatch.setattr(wiring.LocalBackend, "spawn_runner", spawn)
    monkeypatch.setattr(chat, "wait_for_threads", lambda: None)
    world = Simulated(time_ms=lambda v: 1 / v)
    monkeypatch.setattr(wiring.LocalBackend, "compiler", lambda *_: world.compiler())
    monkeypatch.setattr(wiring.LocalBackend, "device", lambda _: world)
    write_target(tmp_path, "y[i] = x[i];", "V = [1, 3]", preamble="#ifndef V\n#define V 1\n#endif")
    yield run
    for task_id in project.task_ids():
        if project.status(task_id).live:
            project.stop(task_id, "the test")
    for runner in runners:
        runner.join()


@pytest.fixture
def model(monkeypatch):
    with ModelServer() as server:
        server.configure(monkeypatch)
        yield server


def test_a_task_waits_for_what_was_not_approved(say, project):
    turn = say("tune k.toml", "--approve", "compile")
    assert (turn["tools"], turn["tasks"]) == (["mission_control_start_task"], project.task_ids())
    assert turn["tasks"][0] in turn["reply"]
    assert turn["questions"][0]["command"].startswith(f"mctl approve {turn['tasks'][0]}")
    assert project.status().state == "awaiting_approval"


def test_the_answer_to_a_question_comes_with_continue(say, project, tmp_path):
    (tmp_path / "wide.toml").write_text((tmp_path / "k.toml").read_text())
    assert "Which one?" in say("make it faster, 7 trials")["reply"]
    assert say("the second", "--continue")["tasks"] == project.task_ids()
    assert (project.task().plan.target, project.task().request.trials) == ("wide.toml", 7)


def test_an_approved_task_runs_and_a_model_s_patch_is_checked(say, project, tmp_path, request):
    [task_id] = say("tune k.toml", "--approve", "compile,benchmark")["tasks"]
    assert project.wait_while(task_id, lambda now: now.live, 60).state == "finished"
    assert "--approve" in [each.by for each in project.decisions()]
    before = (tmp_path / "k.cu").read_text()
    assert "not approved" in say("apply it")["notices"][0]["text"]
    assert (tmp_path / "k.cu").read_text() == before

    request.getfixturevalue("model").add(Reply(calls=[call("apply_champion")]), Reply("Applied."))
    assert "passed its check" in say("apply it", "--approve", "all")["notices"][-1]["text"]
    assert "#define V 3" in (tmp_path / "k.cu").read_text()


def test_a_draft_is_written_only_when_approved_and_the_chat_continues(say, model, project, tmp_path):
    text = (tmp_path / "k.toml").read_text()
    model.add(*[Reply("Drafting.", [call("draft_target", path="new.toml", text=text)]), Reply("Done.")] * 2)
    turn = say("draft one")
    assert (turn["reply"], turn["tools"]) == ("Drafting.\n\nDone.", ["mission_control_draft_target"])
    assert "--approve write" in turn["notices"][0]["text"]
    assert ((tmp_path / "new.toml").exists(), project.questions()) == (False, [])
    assert say("again", "--continue", "--approve", "write")["notices"] == []
    assert (tmp_path / "new.toml").read_text().strip() == text.strip()
    assert model.requests[-1].user_messages[0] == "draft one"

    model.add(Refusal(401))
    assert "refused the key" in say("hello", status=4)["notices"][0]["text"]
    assert model.requests[-1].user_messages == ["hello"]


def test_a_campaign_starts_by_the_option_and_never_by_policy(tmp_path):
    (home := config_folder()).mkdir(parents=True, exist_ok=True)
    (home / "config.toml").write_text('policy.write = "allow"')
    project = wiring.open_project(tmp_path)
    action = FileWrite(tmp_path, tmp_path / "a.txt", "a", "a test")
    assert _ThroughLedger(project, False, frozenset({"write"})).require(action) == "--approve"
    front = _ThroughLedger(project, False, frozenset({"compile"}))
    front._asked = lambda approval: project.answer(approval, Answer(approved=False, by="ada"))
    with pytest.raises(NotApprovedError, match="ada"):
        front.require(FileWrite(tmp_path, tmp_path / "b.txt", "b", "a test"))


@pytest.mark.parametrize("text", [" ", "/apply"])
def test_what_is_no_message_is_bad_input(say, text):
    say(text, status=2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("/init k.cu scale", "init k.cu --kernel scale"),
        ("/submit k.cu tiled --task 7f --trials 3", "submit k.cu --approach tiled 7f --trials 3"),
        ("/submit k.cu --task 7f", "submit k.cu 7f"),
    ],
)
def test_a_slash_command_has_its_command_line(line, words):
    assert chat.command_words(line) == words.split()
