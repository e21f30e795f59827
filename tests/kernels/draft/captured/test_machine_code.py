"""The flags of a target that is written from a run, and the comparison of its baseline with the program's code."""

import subprocess
import tomllib
from contextlib import closing

import numpy as np
import pytest

from mctl.kernels.compile.nvcc import identify
from mctl.kernels.draft.captured.machine_code import architecture_of, closest_draft, compare_code
from support.backends import LocalBackend
from support.seen_launches import seen

CODE = "__global__ void f(float* x) { x[threadIdx.x] = 1 / x[0]; }\n"


@pytest.fixture
def launch(memory):
    return seen("_Z1fPf", 1, 32, memory(np.zeros(32, "f4"), np.ones(32, "f4")))


@pytest.fixture
def cubin(tmp_path_factory):
    def build(*flags):
        folder = tmp_path_factory.mktemp("cubin")
        (folder / "k.cu").write_text(CODE)
        subprocess.run([identify().program, "-cubin", *flags, "k.cu", "-o", "k.cubin"], cwd=folder, check=True)
        return folder / "k.cubin"

    return build


@pytest.mark.slow
def test_the_machine_code_tells_a_flag_that_the_build_hides(write, launch, cubin, tmp_path):
    (tmp_path / "Makefile").write_text("k: k.cu\n\tnvcc $(shell ./flags.sh) k.cu -o k\n")
    launch = launch.replace(code=cubin("-arch=sm_90a", "--use_fast_math"))
    written = write(CODE, [launch])
    assert written.tables["flags"] == ["-arch=sm_90a"]
    with closing(LocalBackend().compiler(1)) as compiler:

        def build(target):
            return compiler.compile(target.job(target.baseline, target.snapshot(tmp_path / ".copy"), target.arch), 60)

        draft, comparison = closest_draft(written.draft, written.target.path, launch, build)
    assert comparison.is_same
    assert tomllib.loads(draft.text)["flags"] == ["--use_fast_math", "-arch=sm_90a"]


@pytest.mark.slow
def test_code_from_older_ptx_is_named(launch, cubin):
    theirs, ours = cubin("-gencode=arch=compute_75,code=sm_90", "--use_fast_math"), cubin("-arch=sm_90").read_bytes()
    comparison = compare_code(ours, "_Z1fPf", launch.replace(code=theirs))
    assert (comparison.is_same, comparison.has_same_origin, architecture_of(ours)) == (False, False, "sm_90")
    assert all(word in comparison.sentence for word in ("compute_75", "registers", "instructions"))
    theirs.write_bytes(b"not a cubin")
    assert compare_code(ours, "_Z1fPf", launch.replace(code=theirs)).is_same is None


@pytest.mark.parametrize("has_ninja", [False, True])
def test_pytorchs_headers_are_read_where_they_lie(write, launch, tmp_path, tmp_path_factory, monkeypatch, has_ninja):
    environment = tmp_path_factory.mktemp("environment")
    (headers := environment / "lib/python3.12/site-packages/torch/include").joinpath("ATen").mkdir(parents=True)
    (headers / "ATen/ATen.h").write_text("")
    (tmp_path / "setup.py").write_text("")
    if has_ninja:
        (folder := tmp_path / "build/temp").mkdir(parents=True)
        flags = f"cuda_cflags = -I{headers}\ncuda_post_cflags = -DOWN=3 --compiler-options ''\"'\"'-fPIC'\"'\"''\n"
        (folder / "build.ninja").write_text(f"{flags}build k.o: cuda_compile {tmp_path}/k.cu\n")
    else:
        monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    target = write(f"#include <ATen/ATen.h>\n{CODE}", [launch]).target
    assert (target.tree.system, list(target.tree.texts)) == ((headers,), [tmp_path / "k.cu"])
    assert ("-DOWN=3" if has_ninja else "-D__CUDA_NO_HALF_OPERATORS__") in target.flags
