"""The table of languages: a new one takes a file and a row, and a task loads only those that it uses."""

import os
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from mctl.cli.wiring import LocalBackend
from mctl.control.approaches.rewrites.intake import read_submission
from mctl.kernels.languages import LANGUAGES, language_named
from mctl.kernels.load.target import read_target, rewrite_language
from mctl.kernels.patch.patcher import Patcher, patcher_for
from mctl.records.plan import TaskRequest
from support.targets import run_task, write_target

TARGET = """source = "k.toy"
kernel = "k"
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
]
shapes = [{ n = 1024 }]
params = { WAY = [0, 1, 2] }
baseline = { WAY = 0 }
launch = { grid = "n // 256", block = 256 }
"""


@pytest.fixture
def toy(tmp_path, monkeypatch, no_gpu):
    monkeypatch.setitem(LANGUAGES, "toy", "toy_language:Toy")
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)  # For the compile workers.
    (tmp_path / "k.toy").write_text("WAY == 1 ? x[i] : pow((double)x[i], 1.5 + WAY)")
    (tmp_path / "k.toml").write_text(TARGET)
    return tmp_path / "k.toml"


def test_a_toy_language_is_planned_and_tuned_through_one_file_and_one_row(toy, project):
    request = {"objective": "registers", "arch": "sm_90"}
    plan = project.plan(TaskRequest(target=str(toy), **request))
    assert (plan.compiler, plan.question.actions[0].command[0]) == ("toyc", "toyc")
    result = run_task(LocalBackend(), toy, **request)
    assert result.handoff.champion.params == {"WAY": 1}
    worker = re.match(r"toyc ran in process (\d+)", result.trial(WAY=1).log)
    assert int(worker[1]) != os.getpid()
    assert result.project.task(result.handoff.task_id).environment.compiler.name == "The toy compiler"
    assert read_submission(toy.with_suffix(".toy"), "idea", "a test").language == "toy"


@pytest.mark.parametrize("name", LANGUAGES)
def test_each_row_is_whole(name):
    language = language_named(name)
    assert language.name == name and language.rewrite_prompt()
    assert issubclass(resolve_name(language.patcher), Patcher)
    assert rewrite_language(Path(f"k{language.suffixes[0]}"), f"import triton\nimport {name}\n") is language


def test_a_cuda_task_loads_no_other_language(tmp_path, no_gpu):
    target = write_target(tmp_path, "y[i] = V;", "V = [0, 1]")
    code = (
        "import sys, pathlib; from mctl.cli.wiring import LocalBackend; from support.targets import run_task;"
        "run_task(LocalBackend(), pathlib.Path(sys.argv[1]), objective='registers', arch='sm_90');"
        "print(*(name for name in sys.modules if name.startswith('mctl.kernels.languages.t')))"
    )
    tests = Path(__file__).parents[2]
    assert not subprocess.check_output([sys.executable, "-c", code, target], cwd=tests, text=True).strip()


def test_a_language_with_no_patcher_leaves_the_edit_to_the_user(toy):
    target = read_target(toy)
    given = {"condition": (), "rewrite": None, "arch": None, "static_shared_bytes": 0, "limits": None}
    patch = patcher_for(target)(toy.parent, target, target.space.values, target.baseline, {"WAY": 1}, **given).edits()
    assert not patch.changes and "WAY=1" in patch.to_do[0]
