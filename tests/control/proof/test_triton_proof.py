"""An autotuned Triton program, patched in a scratch copy and watched by the real hook, with no GPU."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from mctl.control.proof.kernel_outputs import late_twins, later_outputs
from mctl.control.proof.launches import KernelLaunches, PatchedKernel
from mctl.control.proof.scratch import ScratchProgram
from mctl.kernels.capture.triton.watcher import captured_call, hook_variables, surveyed_calls
from mctl.kernels.draft.triton.regions import regions_of
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.python.parameters import python_patch
from mctl.records.capture import Observation
from mctl.records.program import ProgramProfile
from mctl.records.proof import UserProgram

pytest.importorskip("triton")
PROGRAM = """import cpu_triton
import torch
import triton
import triton.language as tl

@triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 1024})], key=["n"])
@triton.jit
def inc(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)

def run(x, y, n):
    inc[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n)

cpu_triton.EFFECTS.update({"inc": lambda x, y, *_: y.__setitem__(..., x + 1)})
x, y = torch.rand(4096), torch.empty(4096)
for _ in range(5):
    run(x, y, 4096)
    x, y = y, x
"""
TARGET = """source = "k.py"
kernel = "inc"
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
  { name = "n", dtype = "int32", value = "n" },
]
shapes = [{ n = 4096 }]
params = { BLOCK = [64, 256, 1024], num_warps = [4, 8] }
launch = { grid = ["ceil_div(n, BLOCK)"] }
program = { run = ["python", "k.py"] }
"""
WHOLE_RUN = ProgramProfile.model_construct(ending="exited", exit_status=0, kernels=())


def watched(built, wanted=()):
    program, folder = built.program, Path(tempfile.mkdtemp(dir=built.copy.top.parent))
    variables = {**program.environment, **hook_variables(folder, program.environment, wanted, 10**6)}
    subprocess.run(program.command, cwd=program.folder, env=variables, check=True)
    copied = [captured_call(folder, built.copy.root, each, 10**6, WHOLE_RUN) for each in wanted]
    launches = copied or [each.launch for each in surveyed_calls(folder, built.copy.root)]
    return Observation.model_construct(profile=WHOLE_RUN, launches=launches)


@pytest.mark.slow
def test_the_patched_program_calls_the_champion_with_no_autotuning_and_ends_with_the_same_data(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "kernels/capture/programs/cpu_triton.py", tmp_path)
    (tmp_path / "k.py").write_text(PROGRAM)
    (tmp_path / "k.toml").write_text(TARGET)
    target, champion = read_target(tmp_path / "k.toml"), {"BLOCK": 256, "num_warps": 8}
    texts = {each.path: each.after for each in python_patch(tmp_path, target, champion, (), {}).changes}
    kernel = PatchedKernel("task", target, champion, None, pytest.fail)
    with closing(
        ScratchProgram(tmp_path, UserProgram(command=(sys.executable, "k.py"), folder=tmp_path), 60)
    ) as scratch:
        original, patched = scratch.built({}), scratch.built(texts)
        before, after = watched(original), watched(patched)
        (unpatched,) = KernelLaunches(kernel, before.launches, before.launches).findings
        assert unpatched.outcome == "failed"
        assert "BLOCK 1024 in place of 256" in unpatched.detail
        found = KernelLaunches(kernel, before.launches, after.launches)
        assert [each.outcome for each in found.findings] == ["shown"]

        ((old, new),) = late_twins(before, after, [found])
        first, last = watched(patched, [found.chosen[0], new]).launches
        assert (first.position, last.position, list(regions_of(target, first).regions)) == (0, 4, ["x", "y"])
        (late,) = later_outputs(watched(original, [old]).launches, [last], pytest.fail, [kernel])
        assert late.outcome == "shown"
