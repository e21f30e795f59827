"""The tutorial's commands, as it gives them. Its first part is in control/campaign/test_commands.py."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from mctl.cli import wiring
from mctl.cli.app import run
from support.backends import EmulatedBackend, require_gpu

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parent.parent / "docs/tutorial.md").read_text().partition("## From a plain")[2]


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs a host compiler")
@pytest.mark.parametrize("device", ["emulated", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_the_tutorial_leads_from_a_plain_source_to_a_patch(tmp_path, monkeypatch, capsys, device):
    if device == "gpu":
        require_gpu()
    else:
        monkeypatch.setattr(wiring, "LocalBackend", EmulatedBackend)
    monkeypatch.chdir(tmp_path)
    source, target = Path("axpy.cu"), Path("axpy.toml")
    for kind, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if kind == "cuda":
            source.write_text(original := text)
        elif kind == "toml":
            shapes = text.strip() if device == "gpu" else text.strip().replace("33554432", "16384")
            target.write_text(target.read_text().replace('shapes = [{ n = "?" }]', shapes))
        for line in text.splitlines() if kind == "sh" else ():
            monkeypatch.setattr(sys, "argv", shlex.split(line))
            with pytest.raises(SystemExit) as ending:
                run()
            assert not ending.value.code, f"{line}\n{capsys.readouterr()}"
    changed = set(source.read_text().splitlines()) - set(original.splitlines())
    assert changed
    assert all(re.match(r"#define (ITEMS_PER_THREAD|BLOCK_SIZE) \d+$|__global__ void __maxnreg__", x) for x in changed)
    assert "Improved" in Path("pr.md").read_text()
