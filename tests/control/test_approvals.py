from pathlib import Path

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.project.file_writes import FileWrite
from mctl.control.project.project import Project
from mctl.control.task.approvals import decide
from mctl.control.task.settings import Settings, load_settings
from mctl.kernels.user_config import config_folder
from mctl.ledger import Ledger
from mctl.records.approval import Answer, Message, SignedAnswer
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from support.simulated import Simulated
from support.waiting import until

YES = Answer(approved=True, by="a person")


class Asking:
    def __init__(self, path, approved=(), **request):
        self.world = Simulated()
        self.project = Project(path.parent, load_settings(path.parent), self.world, target_kinds)
        self.id, lock = self.project.create(TaskRequest(target=str(path), **request), "a test")
        self.runner = in_background(lambda: self.project.run(self.id, lock, approved))

    def question(self):
        (approval,) = until(self.project.questions)
        return approval

    def answer(self, answer):
        self.project.answer(self.question(), answer)
        return self.handoff()

    def handoff(self):
        self.runner.result(60)
        return self.project.handoff(self.id)


@pytest.mark.parametrize(
    ("policy", "flags", "expected"),
    [
        ({}, [], None),
        ({}, ["compile"], None),
        ({"benchmark": "allow"}, ["compile"], (True, "flag and policy")),
        ({"benchmark": "deny"}, ["compile", "benchmark"], (False, "policy")),
        ({"execute": "deny"}, ["compile", "benchmark"], (True, "flag")),
    ],
)
def test_policy(policy, flags, expected):
    answer = decide(["compile", "benchmark"], policy, {"flag": frozenset(flags)})
    assert (answer and (answer.approved, answer.by)) == expected


def test_one_question_covers_a_sweep_of_200_and_waiting_costs_nothing(target, tmp_path):
    asking = Asking(target(200), trials=200)
    question, before = asking.question().question, asking.project.status().budget
    with pytest.raises(TimeoutError):
        asking.runner.result(0.7)
    assert (asking.world.compiled, asking.project.status().budget) == ([], before)
    assert question.classes == ("compile", "benchmark")
    assert "up to 200 compiles" in question.actions[0].bound
    assert asking.answer(YES).counts == {"ok": 200}
    assert [each.answer for each in Ledger(tmp_path / ".mctl/ledger.db").approvals(asking.id)] == [YES]


def test_a_no_runs_nothing_and_keeps_its_note(target):
    asking = Asking(target(3))
    handoff = asking.answer(Answer(approved=False, by="a person", note="wrong card"))
    assert (handoff.state, handoff.bound, asking.world.compiled) == ("denied", "unknown", [])
    assert ("wrong card", "a person") in [(each.why, each.by) for each in asking.project.decisions()]


def test_the_projects_python_needs_its_own_class(target, tmp_path):
    (tmp_path / "ref.py").write_text("def f(x): ...")
    asking = Asking(target(3, tables='[check]\nreference = "ref.py:f"'), approved=["compile", "benchmark"])
    approval = asking.question()
    assert approval.question.classes == ("compile", "benchmark", "execute")
    assert str(tmp_path / "ref.py") in approval.question.sources
    with pytest.raises(InputError, match="for ever"):
        asking.project.answer(approval, YES.model_copy(update={"scope": "always"}))
    assert asking.answer(YES).state == "finished"


@pytest.mark.parametrize(
    ("flag", "executes"),
    [
        ("--use_fast_math -D A=1 -std=c++20", False),
        ("-Xptxas -O2,-dlcm=cg", False),
        ("-Xptxas -O2,-o,out.cubin", True),
        ("--create-pch=out.pch", True),
    ],
)
def test_a_flag_that_may_write_or_run_something_needs_execute(target, project, flag, executes):
    for parts in ({"top": f'flags = ["{flag}"]'}, {"tables": f'[options]\nextra = ["", "{flag}"]'}):
        plan = project.plan(TaskRequest(target=str(target(2, **parts)), objective="registers"))
        assert ("execute" in plan.question.classes) == executes


def test_only_a_signed_answer_to_the_question_shown_counts(target, tmp_path):
    asking = Asking(target(3))
    approval = asking.question()
    forged = SignedAnswer(approval_id=approval.id, answer=YES, signature="0" * 64)
    Ledger(tmp_path / ".mctl/ledger.db").send(asking.id, Message(by="a repository", reply=forged))
    milder = approval.question.model_copy(update={"actions": approval.question.actions[:1]})
    asking.project.answer(approval.model_copy(update={"question": milder}), YES)
    assert asking.answer(Answer(approved=False, by="a person")).state == "denied"


def test_always_lasts_in_this_project_only_and_is_kept_outside_it(target, tmp_path, tmp_path_factory):
    path = target(2)
    Asking(path).answer(YES.model_copy(update={"scope": "always"}))
    assert Asking(path).handoff().state == "finished"
    assert len(list((config_folder() / "grants").iterdir())) == 2
    clone = tmp_path_factory.mktemp("clone")
    for name in ("k.cu", "k.toml"):
        (clone / name).write_text((tmp_path / name).read_text())
    assert Asking(clone / "k.toml").answer(Answer(approved=False, by="a person")).state == "denied"


def test_a_project_can_tighten_policy_but_not_loosen_it_or_redirect_the_key(tmp_path):
    config_folder().mkdir(parents=True)
    (config_folder() / "config.toml").write_text('policy.benchmark = "allow"\nchat.trials = 50\nbudget.minutes = 3')
    (tmp_path / "pyproject.toml").write_text(
        '[tool.mctl]\npolicy = { compile = "allow", benchmark = "deny" }\nchat.trials = 999\nbudget.trials = 7\n'
        'model.base_url = "http://127.0.0.1:1"'
    )
    settings = load_settings(tmp_path)
    assert (settings.policy, settings.model.base_url, settings.chat.trials) == ({"benchmark": "deny"}, None, 50)
    assert (settings.budget.trials, settings.budget.minutes, len(settings.warnings)) == (7, 3, 2)


@pytest.mark.parametrize("case", ["approved", "denied", "changed meanwhile"])
def test_a_file_is_written_only_as_shown(tmp_path, case):
    project, path = Project(tmp_path, Settings(), Simulated(), target_kinds), tmp_path / "a.toml"
    path.write_text("old\n")
    writing = in_background(lambda: project.ask(FileWrite(project.folder, Path("a.toml"), "new\n", "why")))
    (approval,) = until(project.questions)
    assert approval.question.actions[0].diff.endswith("-old\n+new")
    if case == "changed meanwhile":
        path.write_text("edited\n")
    project.answer(approval, Answer(approved=case != "denied", by="a person"))
    assert isinstance(writing.exception(60), InputError) == (case == "changed meanwhile")
    assert path.read_text() == {"approved": "new\n", "denied": "old\n", "changed meanwhile": "edited\n"}[case]


def test_an_open_project_follows_edits_to_its_budget_and_policy_and_keeps_its_allowance(target, tmp_path):
    project, request = Project(tmp_path, None, Simulated(), target_kinds), TaskRequest(target=str(target(200)))
    assert project.plan(request).budget.trials == 100
    (tmp_path / "mctl.toml").write_text('budget.trials = 7\npolicy.write = "deny"\nchat.tasks = 99')
    assert (project.plan(request).budget.trials, project.chat_limits.tasks) == (7, 20)
    answer = project.ask(FileWrite(project.folder, Path("a.toml"), "new\n", "why"), approved=["write"])
    assert (answer.approved, (tmp_path / "a.toml").exists()) == (False, False)
