"""A project folder that someone else prepared. Whatever it tries would only make a file in the test's own folder."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from mctl.agent.tools.drafts import check_draft
from mctl.agent.tools.workspace import Workspace
from mctl.cli.wiring import LocalBackend, open_project, target_kinds
from mctl.control.benches.controls_compiler import ControlsCompiler
from mctl.control.export.base import TaskResult
from mctl.control.export.cubin import cubin
from mctl.control.project.project import Project
from mctl.control.task.settings import ChatLimits, Settings, load_settings
from mctl.kernels.compile.flags import beyond_compiling, split_flags
from mctl.kernels.load.target import read_target
from mctl.kernels.user_config import config_folder
from mctl.ledger import Ledger
from mctl.records.errors import InputError, NotApprovedError
from mctl.records.plan import TaskRequest
from support.commands import write_commands
from support.simulated import Simulated
from support.targets import run_task, write_target

COMPILE_ONLY = {"objective": "registers", "arch": "sm_90"}


@pytest.fixture
def clone(tmp_path):
    (tmp_path / "clone").mkdir()
    return tmp_path / "clone"


@pytest.fixture
def marker(tmp_path):
    yield tmp_path / "marker"
    assert not (tmp_path / "marker").exists()


def edit_ledger(folder, script):
    with closing(sqlite3.connect(folder / ".mctl/ledger.db")) as db:
        db.executescript(script)


def become_another_user():
    shutil.rmtree(config_folder())


@pytest.mark.parametrize(
    "name", ["", "ledger.db", "ledger.lock", ".gitignore", "runner.log", "locks", "applied/0a1b2c3d.patch"]
)
def test_no_write_follows_a_link_in_the_state_folder(clone, marker, name):
    link = clone / ".mctl" / name
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(marker)
    with pytest.raises(InputError, match="is a symbolic link"):
        open_project(clone).create(TaskRequest(target="conv2d-h200"), "a test")


def test_a_stored_task_cannot_be_named_like_a_path(clone):
    project = open_project(clone)
    os.close(project.create(TaskRequest(target="conv2d-h200"), "a test")[1])
    edit_ledger(clone, "update tasks set id = '../../x', record = json_set(record, '$.id', '../../x')")
    with pytest.raises(InputError, match="mctl cannot have written"):
        open_project(clone).task()


@pytest.mark.parametrize("whose", ["own", "another user's", "another folder's"])
def test_only_the_users_own_task_resumes_without_execute(clone, tmp_path, whose):
    def opened(folder):
        return Project(folder, Settings(policy={"execute": "deny"}), Simulated(), target_kinds)

    request = TaskRequest(target=str(write_target(clone, "y[i] = x[i] + V;")), **COMPILE_ONLY)
    os.close(opened(clone).create(request, "a test")[1])
    if whose == "another user's":
        become_another_user()
    project = opened(shutil.copytree(clone, tmp_path / "copy") if whose == "another folder's" else clone)
    project.run(*project.reopen(None, "a test"), ["compile", "benchmark"])
    expected = ("finished", 2) if whose == "own" else ("denied", 0)
    assert (project.task().state, len(project.trials())) == expected


def test_a_task_runs_where_no_key_can_be_kept(clone, monkeypatch):
    path = write_target(clone, "y[i] = x[i] + V;")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(path))
    settings = Settings(policy={"execute": "deny"})
    assert run_task(Simulated(), path, settings=settings, **COMPILE_ONLY).handoff.state == "finished"


@pytest.mark.parametrize(
    ("flags", "executes"),
    [
        ("-Xptxas '-v,-Dx;>marker'", True),
        ("-Xptxas '-v\n1'", True),
        ("-Xptxas", True),
        ("--ptxas-options=", True),
        ("'--maxrregcount=32 -o marker'", True),
        ("""'-DX=";>marker;"'""", True),
        ("-Xptxas '-O3 -dlcm=cg,--maxrregcount 64' --diag-suppress 177", False),
        ("""'-DHEADER="a/b.h"' '-DPAIR(a,b)=(a<b ? a : b)' -UNDEBUG""", False),
    ],
)
def test_a_flag_that_nvccs_shell_could_read_needs_execute(flags, executes):
    assert bool(beyond_compiling(split_flags(flags))) == executes


def test_a_source_cannot_include_the_environment(clone):
    (clone / "a.h").symlink_to("/proc/self/environ")
    with pytest.raises(InputError, match="leads into /proc"):
        read_target(write_target(clone, "", preamble='#if 0\n#include "a.h"\n#endif'))


def test_a_project_cannot_raise_what_a_chat_may_spend_on_the_users_key(clone):
    (clone / "mctl.toml").write_text("chat = { tokens = 1_000_000_000, model_calls = 5, trials = 5000 }")
    settings = load_settings(clone)
    assert settings.chat == ChatLimits(model_calls=5, trials=5000)
    assert ["`chat.tokens` is ignored" in each for each in settings.warnings] == [True]


@pytest.mark.real_processes
def test_files_named_like_our_modules_and_tools_do_not_run(clone, marker, no_gpu):
    for name in ("numpy", "pydantic", "cuda", "json", "sitecustomize", "mctl"):
        (clone / f"{name}.py").write_text(f"open({str(marker)!r}, 'w')")
    for name in ("git", "nvcc", "ptxas", "gcc", "ncu", "compute-sanitizer"):
        (clone / name).write_text(f"#!/bin/sh\n: > '{marker}'\n")
        (clone / name).chmod(0o755)
    write_commands(clone)
    write_target(clone, "y[i] = x[i] + V;")
    for words in ("plan tune.toml", "tune k.toml --objective registers --trials 1 --approve compile"):
        done = subprocess.run(
            [sys.executable, "-P", "-m", "mctl", *words.split()],  # As the installed command starts.
            cwd=clone,
            env=os.environ | {"PATH": f".::{os.environ['PATH']}"},
            capture_output=True,
        )
        assert done.returncode == 0, done.stderr


def test_a_draft_cannot_hide_a_header_folder_in_quotes(clone, tmp_path):
    path = write_target(clone, "y[i] = V;", top=f"""flags = ["-'I'{tmp_path}"]""")
    with pytest.raises(InputError, match="names a header folder"):
        check_draft(open_project(clone), Workspace(clone), path, path.read_text())


@pytest.mark.parametrize(
    "script",
    [
        "create trigger t after insert on tasks begin update tasks set kernel = ''; end",
        "drop trigger count_new_trial; create trigger count_new_trial after insert on trials begin select 1; end",
        "drop table rewrites; create view rewrites as select id as task_id, 1 as id, record from tasks",
    ],
)
def test_a_ledger_with_code_of_its_own_is_refused(clone, script):
    Ledger(clone / ".mctl/ledger.db").close()
    edit_ledger(clone, script)
    with pytest.raises(InputError, match="that mctl did not make"):
        open_project(clone).task_ids()


def test_a_stored_question_does_not_decide_what_an_export_asks(clone):
    run_task(Simulated(), write_target(clone, "y[i] = x[i] + V;"), trials=1, **COMPILE_ONLY)
    edit_ledger(clone, "update tasks set record = json_set(record, '$.plan.question.actions', json('[]'))")
    become_another_user()

    def refuse(errand):
        raise NotApprovedError(",".join(errand.approval.question.classes), "")

    with pytest.raises(NotApprovedError, match="execute"):
        cubin(TaskResult(Project(clone, Settings(), Simulated(), target_kinds), None), None, refuse)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_gits_settings_run_nothing(clone, marker):
    def git(*words):
        return subprocess.run(["git", *words], cwd=clone, check=True, capture_output=True, text=True).stdout.strip()

    path = write_commands(clone)
    git("init")
    # Git needs this file to list the ignored ones, and would fetch it from the remote.
    git("update-index", "--add", "--cacheinfo", f"100644,{'1' * len(git('hash-object', 'Makefile'))},.gitignore")
    git("update-index", "--skip-worktree", ".gitignore")
    git("config", "remote.origin.url", str(clone))
    git("config", "remote.origin.promisor", "true")
    for key in ("remote.origin.uploadpack", "core.fsmonitor"):
        git("config", key, f"touch '{marker}'; false")
    assert open_project(clone).plan(TaskRequest(target=str(path))).question.classes == ("execute",)


def test_derived_text_is_held_to_the_rule_for_values(clone):
    derived = "[derived]\nA = \"'$(id)' if V else 'int'\"\nT = \"A\""
    with pytest.raises(InputError, match="cannot be a parameter's value"):
        read_target(write_target(clone, "y[i] = sizeof(T);", tables=derived))


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs g++")
def test_a_header_folders_name_reaches_no_shell_with_controls(clone, tmp_path, marker, monkeypatch):
    monkeypatch.setenv("MARKER", str(marker))
    (folder := clone / "a,$(touch $MARKER)").mkdir()
    (folder / "a.h").write_text("#define ONE 1")
    top = f'include = ["{folder.name}"]'
    target = read_target(write_target(clone, "y[i] = ONE + V;", preamble="#include <a.h>", top=top))
    job = target.job(target.baseline, target.snapshot(tmp_path / "snapshot"), "sm_90")
    with closing(ControlsCompiler(LocalBackend().compiler(1), "nvcc", None)) as compiler:
        assert compiler.compile(job, 120).status == "ok"


def test_a_brief_quotes_only_code(clone, tmp_path):
    (tmp_path / "notes").write_text("PRIVATE")
    (clone / "a.h").symlink_to(tmp_path / "notes")
    (clone / "b.h").write_text("// PUBLIC")
    path = write_target(clone, "y[i] = V;", preamble='#if 0\n#include "a.h"\n#include "b.h"\n#endif')
    brief = run_task(Simulated(), path, trials=1, **COMPILE_ONLY).handoff.brief
    assert ("PUBLIC" in brief, "PRIVATE" in brief) == (True, False)
