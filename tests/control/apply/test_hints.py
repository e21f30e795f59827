"""What a draft adds to a source's own parameters reaches the compiler, and a patch writes the very same code."""

import shutil
import tomllib
from contextlib import closing
from types import SimpleNamespace

import pytest
import tomlkit

from mctl.cli.wiring import LocalBackend
from mctl.control.apply.compile_check import unaided
from mctl.kernels.builder import Builder
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.draft.compose import compose, survey
from mctl.kernels.languages import toolchain_named
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.rewrite import inherit
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.cuda.champion import Champion
from mctl.kernels.patch.cuda.parameters import kernel_patch
from mctl.kernels.patch.cuda.patcher import CudaPatcher
from mctl.kernels.patch.cuda.rewrite import rewrite_patch, rewrite_target
from mctl.records.errors import InputError
from support.backends import GpuBackend, require_gpu
from support.host_program import run_on_host
from support.simulated import Simulated
from support.targets import run_task, write_target

KERNEL = """__global__ void %sk(const float* x, float* y, int n) {
  %sfor (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += blockDim.x * gridDim.x) {
    y[i] += 2 * x[i];
  }
}
"""
PLAIN = KERNEL % ("", "")
LAUNCH = "k<<<(n + 255) / 256, 256>>>(x, y, n);"
MAIN = """static float x[300000], y[300000];
const int sizes[] = {1, 1003, 299999};
for (int n : sizes) {
  for (int i = 0; i < 300000; i++) x[i] = i % 7 + 1, y[i] = 0;
  run(x, y, n);
  double sum = 0;
  for (int i = 0; i < 300000; i++) sum += y[i] * (i % 13 + 1);
  printf("%.1f\\n", sum);
}"""


def drafted(folder, device=PLAIN, host=LAUNCH, **keys):
    (folder / "k.cu").write_text(f"{device}void run(const float* x, float* y, int n) {{\n  {host}\n}}\n")
    tables = tomllib.loads(compose(survey(folder / "k.cu", "k", folder), folder / "k.toml"))
    (folder / "k.toml").write_text(tomlkit.dumps(tables | {"shapes": [{"n": 2**20}]} | keys))
    return read_target(folder / "k.toml")


def patch_for(target, **new):
    return kernel_patch(target.path.parent, target.baseline, Champion(target, target.baseline | new))


def applied(target, **new):
    patch = patch_for(target, **new)
    assert not patch.to_do
    for change in patch.changes:
        change.path.write_bytes(change.after)
    return read_target(target.path), patch, target.tree.main.read_text()


def is_held(target, params):
    return CudaPatcher(target.path.parent, target, {}, {}, params, (), None, None, 0, None).held() is not None


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    with closing(CompilerPool(CubinCache(tmp_path_factory.mktemp("cubins")), toolchain_named, slots=1)) as pool:

        def build(target, **new):
            outcome, _ = Builder(target, nominal_limits("sm_90"), pool, 60).build(target.baseline | new)
            assert outcome.status == "ok", outcome.log
            return outcome

        yield build


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "new", "shows", "compiler"),
    [
        (PLAIN, {"MAX_REGISTERS": 32, "UNROLL": 8}, ["void __maxnreg__(32) k(", "  #pragma unroll 8\n  for"], "nvcc"),
        (KERNEL % ("__maxnreg__(24) ", "#pragma unroll 2 // Why.\n  "), {"UNROLL": 8}, ["8 // Why."], "nvrtc"),
        (KERNEL % ("__launch_bounds__(256)\n", "n++; "), {"MIN_BLOCKS": 8, "UNROLL": 8}, ["(256, 8)"], "nvrtc"),
    ],
)
def test_a_patch_gives_the_code_that_was_tuned_and_zero_gives_the_sources(
    tmp_path, built, device, new, shows, compiler
):
    if compiler == "nvcc" and not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    host = "\n#ifndef __CUDACC_RTC__\n"
    target = drafted(tmp_path, device + host, LAUNCH + "\n}\n#endif\n__device__ void after() {", compiler=compiler)
    baseline, champion = built(target), built(target, **new)
    assert baseline.fingerprint != champion.fingerprint
    after, patch, source = applied(target, **new)
    assert all(each in source for each in shows)
    assert "k_tuned" not in source
    assert after.baseline == target.baseline
    assert built(unaided(after, patch)).fingerprint == champion.fingerprint
    assert is_held(after, target.baseline | new)
    assert not is_held(target, target.baseline | new)


def test_a_second_champion_replaces_the_first_ones_hints(tmp_path):
    target, _, _ = applied(drafted(tmp_path), MAX_REGISTERS=32, UNROLL=8)
    _, _, source = applied(target, MAX_REGISTERS=64, UNROLL=2)
    fallback, _, rest = source.partition("#endif\n")
    assert fallback.startswith("#ifndef __maxnreg__")
    assert rest.startswith(KERNEL % ("__maxnreg__(64) ", "#pragma unroll 2\n  "))


@pytest.mark.slow
def test_a_cap_builds_with_a_toolkit_that_has_none(tmp_path):
    _, _, source = applied(drafted(tmp_path), MAX_REGISTERS=32)
    (tmp_path / "k.cu").write_text(f"#undef __maxnreg__\n{source}")
    assert run_on_host(tmp_path, ["k.cu"], MAIN)[1] == "2.0"


@pytest.mark.parametrize(
    ("launch", "new", "follows"),
    [
        ("k<<<1, 256>>>(y, y, 256);", {"THREADS": 128}, False),
        ("k<<<1, 256>>>(&y[1], (float*)y, 200);", {"THREADS": 128}, False),
        ("k<<<1, 256>>>(y, y, 256);", {"THREADS": 512}, False),
        ("k<<<1, 256>>>(x, y, 256);", {"THREADS": 128}, True),
        ("k<<<(n + 255) / 256, 256>>>(y, y, n);", {"THREADS": 128}, True),
    ],
)
def test_one_block_that_works_in_place_keeps_its_launch(tmp_path, launch, new, follows):
    sizes = {"grid": ["ceil_div(n, THREADS)"], "block": ["THREADS"]}
    _, patch, source = applied(drafted(tmp_path, host=f"{LAUNCH}\n  {launch}", launch=sizes), **new)
    assert (launch not in source) == follows
    assert any("in place on `y`" in each for each in patch.notes) != follows


def test_another_launch_keeps_the_kernel_without_the_hints(tmp_path):
    host = f"{LAUNCH}\n}}\nvoid wide(const float* x, float* y, int n) {{\n  k<<<1, 1024>>>(x, y, n);"
    target = drafted(tmp_path, host=host, launch={"grid": ["ceil_div(n, THREADS)"], "block": ["THREADS"]})
    after, _, source = applied(target, MAX_REGISTERS=128)
    assert PLAIN in source
    assert all(each in source for each in ("__maxnreg__(128) k_tuned(", "k_tuned<<<(n + 255)", " k<<<1, 1024>>>"))
    assert is_held(after, target.baseline | {"MAX_REGISTERS": 128})


def test_a_launch_that_cannot_be_seen_gets_only_hints_that_fit_any_block(tmp_path):
    launch = {"grid": [64], "block": [256]}
    target = drafted(
        tmp_path, host="keep((void*)k);", launch=launch, params={"MAX_REGISTERS": [0], "UNROLL": [0]}, baseline={}
    )
    assert target.space.violation(target.baseline | {"UNROLL": 4})
    assert "cannot be edited" in patch_for(target, MAX_REGISTERS=128).to_do[0]
    assert "__maxnreg__(64) k(" in applied(target, MAX_REGISTERS=64, UNROLL=4)[2]


@pytest.mark.slow
def test_a_tuned_grid_asks_the_card_for_its_size(tmp_path):
    target = drafted(tmp_path)
    before = run_on_host(tmp_path, ["k.cu"], MAIN)
    target, _, source = applied(target, THREADS=192)
    assert "sm_count" not in source
    for blocks in (2, 4):
        target, _, source = applied(target, BLOCKS_PER_SM=blocks)
        after = run_on_host(tmp_path, ["k.cu"], MAIN)
        assert after[1::2] == before[1::2]
        assert after[::2] == ["launch 1 192 0 0", "launch 6 192 0 0", f"launch {blocks * 132} 192 0 0"]
        assert "cudaDevAttrMultiProcessorCount" in source
        assert (target.baseline["BLOCKS_PER_SM"], target.also_shipped) == (blocks, ())


def test_a_rewrite_inherits_the_hints_that_it_has_a_place_for(tmp_path):
    target = drafted(tmp_path)
    params = target.baseline | {"MAX_REGISTERS": 40, "UNROLL": 4}
    code = "__global__ void k(const float* x, float* y, int n) { if (threadIdx.x < n) y[0] = x[0]; }"
    tables = inherit(target.tables, params, {})
    rewrite = SimpleNamespace(id=1, name="new", text=code, language="cuda", tables=tables, model_written=False)
    patch = rewrite_patch(tmp_path, target, target.baseline, rewrite, Champion(rewrite_target(target, rewrite), params))
    for change in patch.changes:
        change.path.write_bytes(change.after)
    assert (patch.to_do, read_target(target.path).baseline) == ((), target.baseline)
    assert code.replace(" k(", " __maxnreg__(40) k(") in target.tree.main.read_text()


@pytest.mark.gpu
def test_every_drafted_configuration_that_is_tried_is_right(tmp_path):
    require_gpu()
    target = drafted(tmp_path, shapes=[{"n": 5_000_011}])
    trials = run_task(GpuBackend(), target.path, trials=16).trials
    assert [each.status for each in trials] == ["ok"] * 16
    assert all(any(each.params[name] for each in trials) for name in ("MAX_REGISTERS", "UNROLL", "BLOCKS_PER_SM"))


def test_a_stated_hint_is_measured_against_the_source_as_it_is(tmp_path):
    target = drafted(tmp_path, baseline={"UNROLL": 4, "BLOCKS_PER_SM": 0})
    assert target.also_shipped == (target.baseline | {"UNROLL": 0},)


def test_a_hint_with_no_place_is_named(tmp_path):
    target = drafted(tmp_path, bind={"MAX_REGISTERS": "min_blocks", "UNROLL": "unroll 2"})
    assert [each.split("`")[1] for each in target.notes if "no effect" in each] == ["MAX_REGISTERS", "UNROLL"]


@pytest.mark.parametrize(
    ("keys", "key"),
    [
        ({"bind": {"UNROLL": "unroll"}}, "bind.UNROLL"),
        ({"bind": {"n": "max_registers"}}, "bind.n"),
        ({"bind": {"UNROLL": "unroll 1", "MAX_REGISTERS": "unroll 1 2"}}, "bind.UNROLL"),
        ({"baseline": {"UNROLL": "4); oops("}}, ".UNROLL"),
    ],
)
def test_a_mistaken_hint_is_refused_at_its_key(tmp_path, keys, key):
    with pytest.raises(InputError) as error:
        drafted(tmp_path, **keys)
    assert error.value.key.endswith(key)


@pytest.mark.slow
def test_a_cap_that_changes_no_instruction_gives_the_same_candidate(tmp_path):
    target = drafted(tmp_path)
    compiler = LocalBackend().compiler(1)
    with closing(compiler), closing(Builder(target, nominal_limits("sm_90"), compiler, 60)) as builder:
        built = [builder.build(target.baseline | own)[0] for own in ({}, {"MAX_REGISTERS": 128}, {"UNROLL": 8})]
    assert built[0].fingerprint == built[1].fingerprint != built[2].fingerprint


@pytest.mark.parametrize("seed", range(3))
def test_a_champion_keeps_no_hint_that_gains_nothing_though_the_trials_are_few(tmp_path, seed):
    params = f"V = {list(range(12))}\nCAP = {list(range(0, 256, 8))}"
    target = write_target(tmp_path, "y[i] = V;", params, tables='[bind]\nCAP = "max_registers"')
    handoff = run_task(Simulated(lambda v: 1 - v / 20), target, trials=5, seed=seed, strategy="random").handoff
    assert (handoff.verdict, handoff.champion.params["CAP"]) == ("improved", 0)
