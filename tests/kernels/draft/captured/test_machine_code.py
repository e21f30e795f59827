"""The flags of a target that is written from a run, and the comparison of its baseline with the program's code."""

import re
import subprocess
import tomllib
from contextlib import closing

import numpy as np
import pytest

from mctl.kernels.compile.flags import beyond_compiling, for_arch
from mctl.kernels.compile.nvcc import identify
from mctl.kernels.draft.captured.machine_code import closest_draft, compare_code, flags_behind
from mctl.kernels.patch.patcher import patcher_for
from support.backends import LocalBackend
from support.seen_launches import seen

CODE = "__global__ void f(float* x) { x[threadIdx.x] = 1 / x[0]; }\n"


@pytest.fixture
def launch(memory):
    return seen("_Z1fPf", 1, 32, memory(np.zeros(32, "f4"), np.ones(32, "f4")))


@pytest.fixture
def cubin(tmp_path_factory):
    def build(*flags, code=CODE):
        folder = tmp_path_factory.mktemp("cubin")
        (folder / "k.cu").write_text(code)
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
    assert (comparison.is_same, comparison.has_same_origin, flags_behind(ours)) == (False, False, [])
    assert all(word in comparison.sentence for word in ("compute_75", "registers", "instructions"))
    theirs.write_bytes(b"not a cubin")
    assert compare_code(ours, "_Z1fPf", launch.replace(code=theirs)).is_same is None


def built(target, folder, **params):
    with closing(LocalBackend().compiler(1)) as compiler:
        return compiler.compile(target.job(target.baseline | params, target.snapshot(folder), "sm_90"), 60)


@pytest.mark.slow
def test_the_baseline_takes_the_branches_of_the_programs_older_ptx(write, launch, cubin, tmp_path):
    code = "__global__ void f(float* x) {\n#if __CUDA_ARCH__ >= 800\n  x[1] = 2;\n#endif\n  x[threadIdx.x] = 1; }\n"
    launch = launch.replace(code=cubin("-gencode=arch=compute_75,code=sm_90", code=code))
    written = write(code, [launch])
    assert (written.tables["flags"], written.target.arch) == (["-arch=compute_75"], None)
    assert not beyond_compiling(written.target.flags)
    assert compare_code(built(written.target, tmp_path / ".copy").cubin, "_Z1fPf", launch).is_same


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", "sm_90a"])
def test_older_ptx_is_not_used_for_a_card_that_is_no_newer_or_for_special_instructions(arch):
    assert for_arch(["-w", "-arch=compute_80"], arch) == (f"--gpu-architecture={arch}", "-w")


@pytest.mark.slow
def test_separable_compilation_is_named(launch, cubin):
    theirs = cubin("-arch=sm_90", "-rdc=true", "-dlink", "--use_fast_math")
    assert "-rdc" in compare_code(cubin("-arch=sm_90").read_bytes(), "_Z1fPf", launch.replace(code=theirs)).sentence


LAMBDAS = """
#define BLOCK 128
template <class F> __global__ void each(int n, F f) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) f(i);
}
template <class F> void run(int n, F f) { each<<<(n + BLOCK - 1) / BLOCK, BLOCK>>>(n, f); }
void fill(int n, double* x) { run(n, [=] __device__(int i) { x[i] = 1; }); }
void twice(int n, double* x) { run(n, [=] __device__(int i) { x[i] *= 2; }); }
"""
TWICE = "_Z4eachIZ5twiceiPdEUliE_EviT_"


@pytest.fixture
def for_a_lambda(write, memory, tmp_path):
    (tmp_path / "Makefile").write_text("k: k.cu\n\tnvcc --extended-lambda k.cu -o k\n")
    return write(LAMBDAS, [seen(TWICE, 8, 128, 1000, [memory(np.ones(1000), np.full(1000, 2.0))])])


@pytest.mark.slow
def test_a_kernel_for_a_lambda_is_found_among_the_sources_instances(for_a_lambda, tmp_path):
    assert (for_a_lambda.args["f_at0"]["shape"], for_a_lambda.grid(BLOCK=256)) == (["n", 8], (4, 1, 1))
    binary = built(for_a_lambda.target, tmp_path / ".copy", BLOCK=256, MAX_REGISTERS=32).binary
    assert (binary.entry, for_a_lambda.target.disagreements([binary])) == (TWICE, [])


@pytest.mark.parametrize("champion", [{"BLOCK": 256}, {"MAX_REGISTERS": 32}])
def test_a_champion_for_one_lambda_is_not_written_for_all(for_a_lambda, tmp_path, champion):
    target = for_a_lambda.target
    old = target.baseline
    patch = patcher_for(target)(tmp_path, target, target.space.values, old, old | champion, (), None, None, 0, None)
    edits = patch.edits()
    after = edits.changes[0].after.decode()
    assert not edits.to_do
    assert all(line in after for line in LAMBDAS.splitlines()[:-1])
    assert "void twice(int n, double* x) { run_twice_tuned(n, " in after


@pytest.mark.slow
def test_nvcc_numbers_a_functions_device_lambdas_in_order_whatever_their_signatures(cubin):
    lambdas = "".join(f"each<<<1, 1>>>([] __device__({kind}) {{}}); " for kind in ("long", "int"))
    code = f"template <class F> __global__ void each(F f) {{ f(1); }} void go() {{ [](int) {{}}(1); {lambdas}}}"
    names = re.findall(rb"_Z4eachIZ2govEUl(\w+?)_EvT_", cubin("--extended-lambda", code=code).read_bytes())
    assert set(names) == {b"lE", b"iE0"}  # {lambda(long)#1} and {lambda(int)#2}


@pytest.mark.slow
def test_an_infinite_scalar_is_passed_as_its_bits(write, memory, tmp_path):
    code = "__global__ void f(float* x, float least) { x[threadIdx.x] = fmaxf(least, x[threadIdx.x] + 1); }\n"
    code += "void g(float* x) { f<<<1, 32>>>(x, -INFINITY); }\n"
    written = write(code, [seen("_Z1fPff", 1, 32, memory(np.zeros(32, "f4"), np.ones(32, "f4")), -np.inf)])
    assert written.args["least_bits"] == {"dtype": "uint32", "value": 0xFF800000}
    assert written.target.disagreements([built(written.target, tmp_path / ".copy").binary]) == []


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
