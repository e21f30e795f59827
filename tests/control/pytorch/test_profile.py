from types import SimpleNamespace

import pytest

from mctl.cli import diagnose
from support.backends import EmulatedBackend
from support.pytorch import shared_server, torch_python

SOURCE = """
import torch

def f(x, BLOCK=4):
    return x.exp()

def get_inputs():
    return [torch.rand(8)]
"""


@pytest.mark.torch
@pytest.mark.slow
def test_the_profile_of_pytorch_code_lists_its_kernels(project, tmp_path, monkeypatch, capsys):
    (tmp_path / "f.py").write_text(SOURCE)
    (tmp_path / "f.toml").write_text("params = { BLOCK = [4, 8] }\npytorch = { source = 'f.py' }")
    monkeypatch.setenv("MCTL_PYTHON", torch_python())
    monkeypatch.setattr(diagnose, "open_project", lambda *_: project)
    project.backend = EmulatedBackend()
    with shared_server():
        diagnose.profile(SimpleNamespace(obj=None), "f.toml", approve=["all"])
    assert "aten::exp" in capsys.readouterr().out
