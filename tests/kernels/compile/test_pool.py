import sys
from contextlib import closing
from pathlib import Path

import pytest

from mctl.cli.wiring import LocalBackend
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.examples import examples
from mctl.kernels.languages import toolchain_named
from mctl.kernels.load.target import read_target
from mctl.records.build import Build
from support.targets import run_task, write_target
from support.waiting import is_gone, until


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with closing(CompilerPool(CubinCache(tmp_path_factory.mktemp("cubins")), toolchain_named, slots=1)) as shared:
        yield shared


@pytest.fixture
def build(pool, tmp_path_factory):
    def compile_(path, arch="sm_90", **params):
        target = read_target(path)
        return pool.compile(
            target.job(target.baseline | params, target.snapshot(tmp_path_factory.mktemp("s")), arch), 60
        )

    return compile_


@pytest.mark.parametrize(
    ("preamble", "tables"),
    [
        ("", ""),
        ("#define V 5", ""),
        ("constexpr int V = 5;", ""),
        ("", '[bind]\nV = "constant"'),
    ],
)
@pytest.mark.versions
def test_every_binding_reaches_the_code_and_leaves_the_users_file_alone(build, tmp_path, preamble, tables):
    body = "__shared__ float s[V]; s[i % V] = x[i]; __syncthreads(); y[i] = s[n % V];"
    path = write_target(tmp_path, body, "V = [5, 64]", preamble=preamble, tables=tables)
    before = (tmp_path / "k.cu").read_bytes()
    assert [build(path, V=each).binary.resources.shared_bytes for each in (5, 64)] == [20, 256]
    assert (tmp_path / "k.cu").read_bytes() == before


def test_a_template_in_a_namespace_gets_its_own_figures_beside_a_kernel_with_a_longer_name(build, tmp_path):
    (tmp_path / "t.cu").write_text(
        'extern "C" __global__ void fill2(float* y) {\n'
        "__shared__ float s[99]; s[threadIdx.x] = 1; __syncthreads(); *y = s[3]; }\n"
        "namespace a { template <class T, int N> __global__ void __launch_bounds__(N)\n"
        "fill(T* y, long n) { y[n] = {}; } }"
    )
    (tmp_path / "t.toml").write_text('source = "t.cu"\nkernel = "a::fill<T, N>"\nparams = { T = ["float4"], N = [96] }')
    binary = build(tmp_path / "t.toml").binary
    assert (binary.resources.shared_bytes, binary.max_threads) == (0, 96)
    assert [(each.c_type, each.size_bytes) for each in binary.signature] == [("float4*", 8), ("long", 8)]


def test_the_cache_knows_headers_flags_and_the_architecture(build, tmp_path):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc/outer.h").write_text('#include "../inner.h"')
    (tmp_path / "inner.h").write_text("#define SCALE 2")
    options = '[options]\nmath = ["", "--use_fast_math -O3"]'
    path = write_target(
        tmp_path, "y[i] = SCALE / x[i] + V;", preamble="#include <outer.h>", top='include = ["inc"]', tables=options
    )
    first, again = build(path), build(path)
    assert (first.cached, again.cached, again.cubin) == (False, True, first.cubin)
    others = [build(path, math="--use_fast_math -O3"), build(path, arch="sm_80")]
    (tmp_path / "inner.h").write_text("#define SCALE 3")
    others.append(build(path))
    assert len({each.binary.digest for each in (first, *others)}) == 4


def test_an_absolute_include_is_read_from_the_snapshot(build, tmp_path):
    (tmp_path / "sizes.h").write_text("#define V 5")
    body = "__shared__ float s[V]; s[i % V] = x[i]; __syncthreads(); y[i] = s[n % V];"
    path = write_target(tmp_path, body, "V = [5, 64]", preamble=f'#include "{tmp_path}/sizes.h"')
    assert build(path, V=64).binary.resources.shared_bytes == 256


def test_a_damaged_cache_entry_is_a_miss_and_the_oldest_go_first(tmp_path):
    cache = CubinCache(tmp_path, max_bytes=1500)
    for key in "abc":
        cache.put(key, Build(status="ok", cubin=b"x" * 1000))
    (tmp_path / "a").write_bytes((tmp_path / "a").read_bytes()[:-1])
    assert (cache.get("a"), cache.get("b").cubin) == (None, b"x" * 1000)
    cache.trim()
    assert len(list(tmp_path.iterdir())) == 1


def test_an_error_names_the_users_own_file_and_line(build, tmp_path):
    failed = build(write_target(tmp_path, "y[i] = nothing + V;", preamble="#define V 0"))
    assert (failed.status, failed.fault) == ("compile_failed", None)
    assert failed.log.startswith(f'{tmp_path}/k.cu(6): error: identifier "nothing" is undefined')


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"signature": "const float* x"}, "args: lists 3 arguments, and the kernel takes 2: (float const*, int)"),
        ({"signature": "const double* x, float* y"}, "args[0]: `x` is a float32 buffer, and the kernel takes `double"),
        ({"signature": "const float* x, long y"}, "args[1]: `y` is a float32 buffer, and the kernel takes `long`"),
        ({"preamble": "template <int A>"}, "kernel: "),
        ({"top": 'flags = ["--no-such-flag"]'}, "flags: unrecognized option --no-such-flag"),
        ({"top": 'symbols = [{ name = "taps", dtype = "float32", shape = [1] }]'}, 'symbols: identifier "taps"'),
    ],
)
def test_a_target_that_disagrees_with_the_cubin_is_bad_input(tmp_path, parts, message):
    path = write_target(tmp_path, "", **parts)
    handoff = run_task(LocalBackend(), path, objective="registers", arch="sm_90", trials=1).handoff
    assert handoff.state == "refused"
    assert f"k.toml: {message}" in handoff.error.problem


@pytest.mark.parametrize("example", [each for each in examples() if each.kind == "kernel"], ids=lambda each: each.name)
@pytest.mark.slow
def test_each_example_compiles_and_agrees_with_its_target(example, tmp_path):
    handoff = run_task(LocalBackend(), example.path, tmp_path, objective="spill_bytes", arch="sm_90", trials=1).handoff
    assert (handoff.state, handoff.notes) == ("finished", ())
    assert (handoff.baseline.score > 0) == (example.name == "spills")


@pytest.mark.slow
def test_a_compiler_that_starts_a_child_and_sleeps_is_a_timeout_that_leaves_no_orphan(tmp_path):
    class Hanging(LocalBackend):
        def compiler(self, slots=None):
            command = [sys.executable, str(Path(__file__).with_name("hanging_compiler.py")), str(tmp_path / "pids")]
            return CompilerPool(CubinCache(tmp_path / "cubins"), toolchain_named, 1, command)

    path = write_target(tmp_path, "y[i] = V;", "V = [0, 1, 2, 3]", tables="[budget]\ncompile_seconds = 3")
    result = run_task(Hanging(), path, objective="registers", arch="sm_90")
    assert [result.trial(V=each).status for each in range(4)] == ["ok", "timeout", "ok", "ok"]
    worker, child = (tmp_path / "pids").read_text().split()
    assert until(lambda: is_gone(worker) and is_gone(child))
