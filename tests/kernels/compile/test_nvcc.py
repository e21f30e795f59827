import io
import json
import os
import shutil
import subprocess
from contextlib import closing

import pytest
from elftools.elf.elffile import ELFFile

from mctl.cli.wiring import LocalBackend
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.flags import beyond_compiling
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.languages import toolchain_named
from mctl.kernels.load.target import read_target
from mctl.kernels.user_config import config_file
from mctl.records.errors import InputError
from support.targets import run_task, write_target

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs a host compiler")]

STAGED = "__shared__ float s[V]; s[i % V] = x[i]; __syncthreads(); y[i] = s[n % V];"
FAMILY = """
#define KERNEL(bytes) { __shared__ char s[bytes]; s[threadIdx.x] = 1; __syncthreads(); *y = s[3] + taps[1] + a::z; }
__constant__ float taps[4];
namespace a { __device__ float z; }
extern "C" __global__ void fill(float* y) KERNEL(4)
static __global__ void fill_more(float* y) KERNEL(8)
namespace { __global__ void hidden(float* y) KERNEL(12) }
__global__ void twin(float* y) KERNEL(16)
__global__ void twin(int* y) KERNEL(20)
namespace a {
__global__ void twin(float* y) KERNEL(24)
__global__ void twin(int* y) KERNEL(28)
template <class T, int N> __global__ void tile(T* y) KERNEL(N)
}
"""


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with closing(CompilerPool(CubinCache(tmp_path_factory.mktemp("cubins")), toolchain_named, slots=1)) as shared:
        yield shared


@pytest.fixture
def build(pool, tmp_path_factory):
    def compile_(path, **params):
        target = read_target(path)
        sources = target.snapshot(tmp_path_factory.mktemp("s"))
        return pool.compile(target.job(target.baseline | params, sources, "sm_90"), 120)

    return compile_


@pytest.mark.parametrize(
    ("preamble", "compiler"),
    [
        ("", "nvrtc"),
        ("#include <cuda_bf16.h>\n#include <cuda/std/cstdint>", "nvrtc"),
        ("namespace a { struct B { int c[2] = {1, 2}; __device__ int f() const { if (1) {} return 1; } }; }", "nvrtc"),
        ("// int main() {}\nenum E { A = (1) }; __constant__ int t[] = {1, 2};", "nvrtc"),
        ("#include <stdio.h>", "nvcc"),
        ("int main() { return 0; }", "nvcc"),
        ('extern "C" { namespace a { void run(float* x) { } } }', "nvcc"),
        ("struct B { int f() const { return 1; } };", "nvcc"),
    ],
)
def test_host_code_chooses_nvcc(tmp_path, preamble, compiler):
    assert read_target(write_target(tmp_path, "", preamble=preamble)).compiler == compiler


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_each_way_to_name_a_kernel_finds_exactly_that_one(build, tmp_path, compiler):
    names = ["fill", "fill_more", "hidden", "twin(float*)", "_Z4twinPi", "a::twin(float *)", "_ZN1a4twinEPi"]
    names += ["a::tile<float, V>", "_ZN1a4tileIiLi36EEEvPT_"]
    (tmp_path / "k.cu").write_text(FAMILY)
    (tmp_path / "k.toml").write_text(
        f'source = "k.cu"\ncompiler = "{compiler}"\nparams = {{ V = [32] }}\n'
        'symbols = [{ name = "taps", dtype = "float32", shape = [4] },\n'
        '{ name = "a::z", dtype = "float32", value = 1 }]\n'
        + "".join(f'[[launch]]\nkernel = "{name}"\ngrid = 1\nblock = 1\n' for name in names)
    )
    built = build(tmp_path / "k.toml")
    binaries = (built.binary, *built.others)
    assert [each.resources.shared_bytes for each in binaries] == list(range(4, 40, 4))
    assert [each.signature[0].c_type for each in binaries[3:5]] == ["float*", "int*"]
    assert built.binary.symbols == {"taps": "taps", "a::z": "_ZN1a1zE"}


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_an_overload_without_its_types_is_not_guessed(tmp_path, compiler):
    (tmp_path / "k.cu").write_text(FAMILY)
    (tmp_path / "k.toml").write_text(f'source = "k.cu"\nkernel = "twin"\ncompiler = "{compiler}"')
    error = run_task(LocalBackend(), tmp_path / "k.toml", objective="registers", arch="sm_90").handoff.error
    assert "k.toml: kernel: " in error.problem
    assert "f(float*, int)" in error.fix


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_a_macro_may_have_a_name_that_the_toolkit_uses_and_stand_in_a_pragma(build, tmp_path, compiler):
    body = "T sum = length;\n#pragma unroll U // ours\nfor (int j = 0; j < n; j++) sum += x[j];\ny[i] = sum;"
    top = f"compiler = '{compiler}'\nbind = {{ T = 'macro', length = 'macro' }}"
    path = write_target(tmp_path, body, 'U = [1, 8]\nT = ["float"]\nlength = [3]', top=top)
    assert build(path, U=1).binary.digest != build(path, U=8).binary.digest


def test_a_value_keeps_the_type_of_the_sources_own_literal(build, tmp_path):
    preamble = "#define V 0.5f\n#define W 4u\nstatic_assert(sizeof(V) == 4 && W - 9 > 0);"
    path = write_target(tmp_path, "", "V = [0.5, 2, 1e-7]\nW = [4, 8]", preamble=preamble)
    assert [build(path, V=each, W=8).status for each in (0.5, 2, 1e-7)] == ["ok"] * 3


def test_a_kernels_digest_follows_its_own_code_and_data_alone(build, tmp_path):
    def digest(text):
        (tmp_path / "t.cu").write_text(f"__device__ int a[2] = {{1, 2}}, b[2] = {{3, 4}};\n{text}")
        (tmp_path / "t.toml").write_text('source = "t.cu"\nkernel = "k"\ncompiler = "nvcc"')
        return build(tmp_path / "t.toml").binary.digest

    own, other = "__global__ void k(int* y) { *y = a[*y]; }", "__global__ void other(int* y) { *y = 7; }"
    assert digest(own) == digest(other + own) != digest(own.replace("a[", "b["))


def test_a_folder_whose_name_a_shell_would_read_is_only_a_folder(build, tmp_path):
    folder = tmp_path / "caf\u00e9, $(touch ran) `touch ran`"
    (folder / "inc").mkdir(parents=True)
    (folder / "inc/sizes.h").write_text("#include <vector>\n#define V 5\n#if V == 6\n#error six\n#endif")
    path = write_target(folder, STAGED, "V = [5, 64]", preamble="#include <sizes.h>", top='include = ["inc"]')
    assert build(path, V=64).binary.resources.shared_bytes == 256
    assert f"\n{folder}/inc/sizes.h:4:2: error" in build(path, V=6).log


def test_a_macro_that_a_shell_would_read_counts_as_running_a_program():
    flags = ["-DA=$(id)", "-DB=`id`", '-DC="text"', "-std=$(id)", "--expt-relaxed-constexpr", "-Xcompiler=-fplugin=a"]
    assert beyond_compiling(flags) == ["-DA=$(id)", "-DB=`id`", "-std=$(id)", "-Xcompiler=-fplugin=a"]


def test_without_nvcc_the_machine_is_in_the_way(tmp_path, monkeypatch):
    monkeypatch.setenv("MCTL_NVCC", str(tmp_path / "nvcc"))
    path = write_target(tmp_path, "", preamble="#include <stdio.h>")
    handoff = run_task(LocalBackend(), path, objective="registers", arch="sm_90").handoff
    assert (handoff.state, handoff.bound) == ("blocked", "infrastructure")
    assert "cuda-toolkit[nvcc]" in handoff.error.fix


def test_headers_of_this_machine_come_from_the_users_settings(build, tmp_path):
    (library := tmp_path / "library").mkdir()
    (library / "lib.h").write_text("constexpr int V = 3;")
    (tmp_path / "project").mkdir()
    path = write_target(tmp_path / "project", STAGED, "", preamble="#include <lib.h>")
    failed = run_task(LocalBackend(), path, objective="registers", arch="sm_90").handoff
    assert "lib.h: No such file" in failed.error.problem
    assert "`compiler.include`" in failed.error.problem

    config_file().parent.mkdir(parents=True, exist_ok=True)
    config_file().write_text(f'[compiler]\ninclude = ["{library}"]')
    assert build(path).binary.resources.shared_bytes == 12
    (library / "lib.h").write_text("constexpr int V = 10;")
    assert build(path).binary.resources.shared_bytes == 40


@pytest.fixture
def repository(tmp_path):
    for name, text in {
        "include/sizes.h": "#ifndef V\n#define V 2\n#endif",
        "include/first.h": "#define FACTOR 3",
        "src/k.cuh": "#include <sizes.h>\n__global__ void k(float* y) { __shared__ float s[V * SCALE * FACTOR];\n"
        "s[threadIdx.x] = 1; __syncthreads(); *y = s[1]; }",
        "src/main.cu": '#include "k.cuh"\nint main() { k<<<1, 1>>>(0); }',
        "k.toml": 'source = "src/k.cuh"\nkernel = "k"\nparams = { V = [2, 4, 8] }',
        "build/includes.rsp": '-I"../include" -isystem /usr/local/cuda/include',
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_header_takes_the_flags_of_the_file_that_includes_it(build, repository):
    command = (
        "/usr/bin/nvcc -forward-unknown-to-host-compiler -DV=4 -D SCALE=5 --options-file includes.rsp -O3 -g -G -fPIC "
        '-include ../include/first.h "--generate-code=arch=compute_90a,code=[sm_90a]" -Xcompiler -Wall --use_fast_math '
        "--run -x cu -c ../src/main.cu -o main.o"
    )
    entries = [{"directory": str(repository / "build"), "file": "../src/main.cu", "command": command}]
    (repository / "build/compile_commands.json").write_text(json.dumps(entries))
    target = read_target(repository / "k.toml")
    assert (target.baseline, target.flags, target.arch) == ({"V": 4}, ("-DSCALE=5", "--use_fast_math"), "sm_90a")
    assert target.notes[-1].endswith("compile_commands.json; left out: -G --run")
    assert build(repository / "k.toml").binary.resources.shared_bytes == 4 * 4 * 5 * 3


@pytest.mark.parametrize("text", ["{", '{"a": 1}', "[1]", '[{"file": "a.cu"}]'])
def test_a_broken_database_is_named_and_can_be_turned_off(repository, text):
    (repository / "compile_commands.json").write_text(text)
    with pytest.raises(InputError, match=r"compile_commands\.json: not a list of compile commands"):
        read_target(repository / "k.toml")
    (repository / "k.toml").write_text("compile_commands = false\n" + (repository / "k.toml").read_text())
    assert read_target(repository / "k.toml").flags == ()


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("nvcc")), reason="needs CMake and a CUDA toolkit")
def test_the_database_that_cmake_writes(build, repository):
    (repository / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nset(CMAKE_CUDA_COMPILER_WORKS 1)\nset(CMAKE_CUDA_ARCHITECTURES 80)\n"
        "project(k LANGUAGES CUDA)\nadd_executable(k src/main.cu)\ntarget_include_directories(k PRIVATE include)\n"
        "target_compile_definitions(k PRIVATE SCALE=2 FACTOR=7)"
    )
    configure = ["cmake", "-B", "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=1", "-DCMAKE_BUILD_TYPE=Release"]
    subprocess.run(configure, cwd=repository, check=True, capture_output=True, env={**os.environ, "CUDAFLAGS": ""})
    assert build(repository / "k.toml").binary.resources.shared_bytes == 4 * 2 * 2 * 7


def test_a_child_and_another_file_are_linked_and_count_in_the_code_and_its_resources(tmp_path, build):
    (tmp_path / "other.cu").write_text(
        "__device__ float far(float v) { __shared__ float s[64]; s[threadIdx.x] = v; __syncthreads(); return s[1]; }"
    )
    preamble = "__device__ float far(float);\n__global__ void child(float* y) { *y = V; }"
    path = write_target(tmp_path, "y[i] = far(x[i]); child<<<1, 1>>>(y);", preamble=preamble, top='link = ["other.cu"]')
    one, other = (build(path, V=value) for value in (0, 1))
    assert ELFFile(io.BytesIO(one.cubin))["e_type"] == "ET_EXEC", one.log
    assert one.binary.resources.shared_bytes == 256 and one.binary.digest != other.binary.digest
