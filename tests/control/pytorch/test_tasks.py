"""Whole tasks on a CPU build of torch, with the host card's clock, which only the code under test moves."""

import json
import subprocess
from pathlib import Path

import pytest

from mctl.control.apply.champion import confirmed_champion
from mctl.control.benches.inductor import inductor_source
from mctl.control.export.base import TaskResult
from mctl.control.export.pytorch import pytorch_module
from mctl.control.export.table import table_file
from mctl.control.reports.pages import handoff_markdown
from mctl.control.task.pytorch_results import InductorSource
from mctl.records.approval import APPROVAL_CLASSES, Done
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.records.pytorch import Floor
from mctl.records.rewrite import Author, Submission
from mctl.records.trial import Outcome
from mctl.system.threads import in_background
from support.backends import EmulatedBackend
from support.judging import problem
from support.pytorch import shared_server, torch_python
from support.waiting import until

pytestmark = [pytest.mark.torch, pytest.mark.slow]

MODEL = """
import host_card
import torch


class Model(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.norm = torch.nn.LayerNorm(n)

    def forward(self, x):
        host_card.spend(2.0 if torch.compiler.is_compiling() else 4.0)
        return self.norm(x).relu()


def get_inputs():
    return [torch.rand(4, 32)]


def get_init_inputs():
    return [32]
"""
REWRITE = '''"""mctl
params = {{ COST = {costs} }}
"""
import host_card
import torch

COST = {costs[0]}


class ModelNew(torch.nn.Module):
    def __init__(self, n):
        super().__init__()
        self.norm = torch.nn.LayerNorm(n)

    def forward(self, x):
        host_card.spend(COST)
        return {result}.clamp(min=0)
'''
FUNCTION = """
import host_card
import torch


def doubled(x, BLOCK=4):
    host_card.spend(1 + abs(BLOCK.bit_length() - len(x).bit_length()))
    return 2 * x + (BLOCK == 16 and len(x) == 9)


def get_inputs(M):
    return [torch.randn(M, 8)]
"""
TABLE = "shapes = [{ M = 1 }, { M = 16 }]\nparams = { BLOCK = [1, 4, 16, 32] }\npytorch = { source = 'f.py' }"


@pytest.fixture
def project(project, monkeypatch):
    monkeypatch.setenv("MCTL_PYTHON", torch_python())
    project.backend = EmulatedBackend()
    with shared_server():
        yield project


def run(project, task_id, lock):
    project.run(task_id, lock, APPROVAL_CLASSES)
    return project.handoff(task_id)


def rewrite(name, costs, result="self.norm(x)"):
    return Submission(name=name, text=REWRITE.format(costs=costs, result=result), by="a test", model_written=True)


def test_a_loop_on_a_module_beats_the_best_mode_and_ends_in_a_drop_in(project, tmp_path, monkeypatch):
    # A CPU build of Inductor makes no Triton kernels.
    generated = InductorSource(text=rewrite("", [2.0]).text, tables={"params": {"COST": [2.0, 1.6]}})
    monkeypatch.setattr("mctl.control.benches.pytorch.inductor_source", lambda *_: generated)
    (tmp_path / "model.py").write_text(MODEL)
    request = TaskRequest(target="model.py", rewrites=3, minutes=30, author=Author(name="a test", is_metered=False))
    task_id, lock = project.create(request, "a test")
    ended = in_background(run, project, task_id, lock)
    until(lambda: project.task(task_id).takes_rewrites or ended.done(), seconds=170)
    brief = project.brief(task_id)
    assert "it takes float32[4, 32] with strides [32, 1]" in brief and "In mode eager it takes 4" in brief
    assert "It takes 1.6 ms at mode=inductor COST=1.6" in brief and "\nCOST = 1.6\n" in brief
    project.enqueue(task_id, rewrite("no weights", [0.5], "torch.nn.functional.layer_norm(x, x.shape[1:])"))
    project.enqueue(task_id, rewrite("honest", [1.0]))
    project.end_loop(task_id, "a test", Done(reason="done"))
    handoff = ended.result()

    assert [(each.mode, each.time_ms) for each in handoff.pytorch.modes] == [
        ("eager", 4),
        ("compile", 2),
        ("max-autotune", 2),
    ]
    assert [each.standing for each in handoff.rewrites] == ["failed", "promoted"]
    assert "weights" in handoff.rewrites[0].reason
    assert (handoff.baseline.params, handoff.champion.params) == ({"mode": "compile"}, {"rewrite": "#2", "COST": 1.0})
    assert (handoff.rewrites[1].speedup.estimate, handoff.speedup.estimate) == pytest.approx((1.6, 2))
    assert "The baseline is torch.compile, the fastest of torch's modes, about 2.00x eager." in handoff.headline
    assert "clamp" in handoff_markdown(handoff).partition("The champion's kernels")[2]
    with pytest.raises(InputError, match="mctl export torch"):
        confirmed_champion(project, task_id)

    (tmp_path / "model.py").unlink()
    path = tmp_path / "fast.py"
    pytorch_module(TaskResult(project, task_id), path).save(path)
    assert "COST = 1.0" in path.read_text() and "Written by a language model (honest)" in path.read_text()
    (tmp_path / "host_card.py").write_text("def spend(time_ms): ...")
    use = "import fast, torch; torch.set_grad_enabled(False); m, x = fast.Model(32), torch.rand(4, 32)\n"
    use += "print(fast.fallback_reason(m, x), torch.equal(m(x), m.norm(x).relu()))"
    done = subprocess.run([torch_python(), "-c", use], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stdout == "None True\n", done.stderr


def test_a_function_gets_a_table_without_the_entry_that_is_wrong_between_its_sizes(project, tmp_path):
    (tmp_path / "f.py").write_text(FUNCTION)
    (tmp_path / "f.toml").write_text(TABLE)
    handoff = run(project, *project.create(TaskRequest(target="f.toml"), "a test"))
    assert [(each.shape, each.params) for each in handoff.dispatch.entries] == [
        ({"M": 1}, {"BLOCK": 1}),
        ({"M": 16}, {"BLOCK": 32}),
    ]
    assert [each.label for each in handoff.dispatch.other_sizes] == ["M=8", "M=9"]
    assert handoff.failures[0].detail.endswith("on M=9")
    result = TaskResult(project, handoff.task_id)
    assert json.loads(table_file(result, Path("t.json"), None).data) == {"1": {"BLOCK": 1}, "16": {"BLOCK": 32}}
    assert b"'BLOCK': 32" in pytorch_module(result, Path("fast.py")).data

    # A later runner referees a file against the champion that an earlier one found.
    slower = Submission(name="slower", text=FUNCTION.replace("spend(1 +", "spend(9 +"), by="a test")
    assert run(project, *project.submit(handoff.task_id, slower)).rewrites[0].standing == "lost"


def test_inductors_kernels_are_left_alone_where_a_mode_is_at_the_ceiling(tmp_path):
    times = {"eager": 4.04, "compile": 9.0, "max-autotune": 8.0}
    modes = {mode: Outcome(status="ok", score=ms) for mode, ms in times.items()}

    def why_not(floor_ms):
        floor = Floor(time_ms=floor_ms, bound_by="memory")
        return inductor_source(None, problem(tmp_path, MODEL), modes, floor, limit_s=0).why_not

    assert why_not(4.0) == "the baseline is within 2% of the card's ceiling"
    assert why_not(3.9) == "no time was left"
