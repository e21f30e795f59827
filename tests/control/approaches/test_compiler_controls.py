"""Compiler controls in a task, with a stand-in optimizer and a real ptxas that takes an ACF as a register limit."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from mctl.cli.wiring import LocalBackend, target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.records.approval import Answer
from mctl.records.errors import InfrastructureError, InputError
from mctl.records.plan import TaskRequest
from mctl.search import ACF, read_booster_pack, write_booster_pack
from mctl.search.controls.toolchain import find_tool
from mctl.system.threads import in_background
from support.targets import run_task, write_target
from support.waiting import until

pytestmark = pytest.mark.slow

STAND_IN = Path(__file__).parents[2] / "search/controls/stand_in"
HUNGRY = 'float a[48]; _Pragma("unroll") for (int j = 0; j < 48; j++) a[j] = ((volatile float*)x)[j + V];'
HUNGRY += '_Pragma("unroll") for (int j = 0; j < 48; j++) ((volatile float*)y)[j] = a[47 - j];'
COMPILE_ONLY = {"objective": "registers", "arch": "sm_90"}
PTXAS = """#!/bin/bash
for word; do case $word in
  --apply-controls) ;;
  controls.acf) words+=(--maxrregcount $((24 + $(cksum < controls.acf | cut -d' ' -f1) % 24))) ;;
  *) words+=("$word") ;;
esac; done
exec {real} "${{words[@]}}"
"""


@pytest.fixture
def target(monkeypatch, tmp_path):
    try:
        real = find_tool("ptxas", version="13.3").path
    except InfrastructureError as error:
        pytest.skip(error.problem)
    (tmp_path / "ptxas").write_text(PTXAS.format(real=real))
    (tmp_path / "ptxas").chmod(0o755)
    (tmp_path / "space.bin").write_bytes(b"space:")
    monkeypatch.setenv("MCTL_PTXAS", str(tmp_path / "ptxas"))
    monkeypatch.syspath_prepend(STAND_IN)
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=":")
    monkeypatch.setenv("STAND_IN_JOURNAL", str(tmp_path / "journal"))
    return lambda keys='file = "space.bin"': write_target(tmp_path, HUNGRY, tables=f"[controls]\n{keys}")


def export(folder, *words):
    command = [sys.executable, "-P", "-m", "mctl", "export", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_controls_are_searched_on_the_champion_and_the_export_rebuilds_the_winner(target, tmp_path):
    result = run_task(LocalBackend(), target(), trials=14, **COMPILE_ONLY)
    handoff = result.handoff
    assert [(each.approach, each.verdict) for each in handoff.passes] == [
        ("parameter sweep", "same"),
        ("compiler controls", "improved"),
    ]
    assert (handoff.counts, handoff.baseline.trial, result.evidence("effect").status) == ({"ok": 14}, 1, "passed")
    assert "with ptxas 13.3" in str(handoff.environment.compiler)
    assert handoff.champion.score < handoff.baseline.score

    command = export(tmp_path, "acf", "out").stdout.splitlines()[-1]
    subprocess.run(shlex.split(command), cwd=tmp_path / "out", check=True, capture_output=True)
    assert (tmp_path / "out/kernel.cubin").read_bytes() == (tmp_path / "out/expected.cubin").read_bytes()
    assert export(tmp_path, "acf", "out").returncode == 2
    export(tmp_path, "pack", "won.zip")
    assert list(read_booster_pack(tmp_path / "won.zip").acfs.values()) == [ACF.read(tmp_path / "out/controls.acf")]

    entry = (tmp_path / "out/kernel.ptx").read_text().partition(".entry ")[2].partition("(")[0]
    controls = 'controls = { file = "space.bin", packs = ["won.zip"] }'
    (tmp_path / "p.toml").write_text(f'source = "out/kernel.ptx"\nkernel = "{entry}"\n{controls}')
    again = run_task(LocalBackend(), tmp_path / "p.toml", trials=3, **COMPILE_ONLY).trials
    assert [trial.score for trial in again[:2]] == [handoff.baseline.score, handoff.champion.score]
    assert again[1].params == {"acf": handoff.champion.params["acf"]}


def test_resume_restarts_the_optimizer_and_says_so(target, tmp_path):
    project = Project(tmp_path, Settings(), LocalBackend(), target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(target()), trials=60, **COMPILE_ONLY), "a test")
    runner = in_background(lambda: project.run(task_id, lock, ["compile"]))
    until(lambda: project.status().counts.get("ok", 0) > 4)
    project.stop(None, "a test")
    runner.result()
    project.run(*project.reopen(None, "a test"), ["compile"])
    assert project.handoff().counts == {"ok": 60}
    assert len({repr(trial.params) for trial in project.trials()}) == 60
    assert "Restart the optimizer" in [each.what for each in project.decisions()]


@pytest.mark.parametrize(("approved", "state"), [(False, "denied"), (True, "blocked")])
def test_a_download_is_asked_first_and_no_network_is_infrastructure(target, tmp_path, monkeypatch, approved, state):
    monkeypatch.delenv("CIQ_SEARCH_SPACES_DIR", raising=False)
    monkeypatch.setenv("no_proxy", "*")
    project = Project(tmp_path, Settings(), LocalBackend(), target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(target("")), **COMPILE_ONLY), "a test")
    runner = in_background(lambda: project.run(task_id, lock, ["compile"]))
    (approval,) = until(project.questions)
    (action,) = approval.question.actions
    assert (action.kind, "NVIDIA" in action.risk) == ("download", True)
    assert action.command[1].startswith("http://127.0.0.1:9")
    project.answer(approval, Answer(approved=approved, by="a person"))
    runner.result()
    assert (project.handoff().state, project.trials()) == (state, [])


def test_a_pack_for_another_toolkit_is_refused_naming_both(target, tmp_path):
    write_booster_pack(tmp_path / "old.zip", {"a.acf": ACF(b"controls", "13.4")})
    with pytest.raises(InputError, match=r"made for CUDA 13\.4, but this task is for CUDA 13\.3"):
        run_task(LocalBackend(), target('file = "space.bin"\npacks = ["old.zip"]'), **COMPILE_ONLY)


def test_a_ptxas_that_is_too_old_is_infrastructure(target, tmp_path):
    (tmp_path / "ptxas").write_text('#!/bin/sh\necho "ptxas: release 13.0, V13.0.88"')
    handoff = run_task(LocalBackend(), target(), **COMPILE_ONLY).handoff
    assert (handoff.state, handoff.bound) == ("blocked", "infrastructure")
    assert "too old" in handoff.error.problem and "13.3" in handoff.error.fix
