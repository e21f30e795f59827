"""What a target needs beyond buffers and a plain launch: as it is read, and as it is compiled."""

from contextlib import closing

import pytest

from mctl.kernels.builder import Builder
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.languages import toolchain_named
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.target import read_target
from mctl.records.errors import InputError
from support.targets import VECTORS, write_target

SYNC = "auto all = cg::this_grid(); all.sync();"
LAUNCH = "void go(float* y, int n) { %s }"
FENCE = 'asm volatile("wgmma.fence.sync.aligned;");'


@pytest.mark.parametrize(
    ("body", "launch", "tables", "is_cooperative"),
    [
        (SYNC, "", "", True),
        ("cg::sync(cg::this_grid());", "", "", True),
        ("y[cg::this_grid().thread_rank()] = 1; cg::this_thread_block().sync();", "", "", False),
        (f"\n#if V\n{SYNC}\n#endif\n", "", "", False),
        (f"if (V) {{ {SYNC} }}", "k<<<8, 128>>>(y, y, n);", "[baseline]\nV = 0", False),
        (SYNC, "", "cooperative = false", False),
        ("", "void* all[] = {&y, &y, &n}; cudaLaunchCooperativeKernel((void*)k, 8, 128, all);", "", True),
    ],
)
def test_the_baseline_and_its_program_settle_whether_a_launch_is_cooperative(
    tmp_path, body, launch, tables, is_cooperative
):
    path = write_target(tmp_path, body, tables=tables)
    with (tmp_path / "k.cu").open("a") as source:
        source.write(LAUNCH % launch)
    assert read_target(path).launches({"V": 1})[0].cooperative == is_cooperative


@pytest.mark.parametrize(
    ("body", "makefile", "card", "arch"),
    [
        (FENCE, "", "sm_90", "sm_90a"),
        (FENCE, "", "sm_80", "sm_80"),
        (f"// {FENCE}", "", "sm_90", "sm_90"),
        (f"\n#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n{FENCE}\n#endif", "", "sm_90", "sm_90"),
        (f"if constexpr (V) {FENCE}", "k: k.cu\n\tnvcc -arch=sm_90 k.cu\n", "sm_90", "sm_90"),
        ('asm("tcgen05.fence::after_thread_sync;");', "", "sm_103", "sm_103a"),
    ],
)
def test_the_suffix_a_is_chosen_only_where_the_users_build_must_have_it(tmp_path, body, makefile, card, arch):
    (tmp_path / "Makefile").write_text(makefile)
    assert read_target(write_target(tmp_path, body)).arch_on(card) == arch


@pytest.fixture(scope="module")
def baseline_of(tmp_path_factory):
    def built(path, arch="sm_90"):
        builder = Builder(target := read_target(path), nominal_limits(arch), pool, 60)
        try:
            return builder.build(target.baseline, is_baseline=True)[0]
        finally:
            builder.remove_sources()

    with closing(CompilerPool(CubinCache(tmp_path_factory.mktemp("cubins")), toolchain_named, slots=1)) as pool:
        yield built


def test_an_instruction_that_the_architecture_lacks_names_the_flag(tmp_path, baseline_of):
    path = write_target(tmp_path, FENCE)
    assert '"-arch=sm_90a"' in baseline_of(path).fix
    assert baseline_of(path, "sm_90a").status == "ok"


def test_device_code_of_another_file_names_the_key(tmp_path, baseline_of):
    path = write_target(tmp_path, "y[i] = far(x[i]);", preamble="__device__ float far(float);")
    assert "`link`" in baseline_of(path).fix


def test_arguments_over_4_kb_are_compared_with_the_cubin(tmp_path, baseline_of):
    args = f'{{ name = "big", fields = [{{ name = "v", dtype = "float32", value = {[1] * 1100} }}] }}, {VECTORS}'
    keys = {
        "args": args,
        "signature": "Big big, const float* x, float* y",
        "preamble": "struct Big { float v[1200]; };",
    }
    with pytest.raises(InputError, match="expects 4800 bytes there, not 4400"):
        baseline_of(write_target(tmp_path, "y[i] = big.v[i];", **keys))


DATA = '{ name = "data", dtype = "%s", shape = %s, passed = false%s },'
OUT = '{ name = "%s", dtype = "float32", shape = %s, role = "out", %s },'


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ('{ name = "t", texture = { buffer = "nothing" } },', "is no buffer"),
        ('{ name = "t", texture = { buffer = "data" } },' + DATA % ("float64", '["n"]', ""), "no texel holds"),
        (
            '{ name = "t", texture = { buffer = "data", channels = 4 } },' + DATA % ("float32", '["n", 3]', ""),
            "last size",
        ),
        ('{ name = "t", texture = { buffer = "data" } },' + DATA % ("float32", "[70000, 4]", ""), "the limit is"),
        ('{ name = "t", texture = { buffer = "data", filter = "linear" } },' + DATA % ("float32", "[4]", ""), "whole"),
        ('{ name = "t", texture = { buffer = "data" } },' + DATA % ("float32", "[4, 4]", ', role = "out"'), "not see"),
        ('{ name = "s", surface = { buffer = "y" } },' + VECTORS, "no pointer can reach"),
        (OUT % ("a", '["n"]', 'any_order = true, reduce = "sum"'), "both `reduce`"),
        (OUT % ("a", '["n"]', "any_order = true, axis = 1"), "no axis 1"),
        (OUT % ("a", '["n"]', "any_order = true") + OUT % ("b", "[7]", "any_order = true"), "parts of one list"),
        ('{ name = "a", dtype = "float32", shape = [1], equal_nan = true },', "is no output"),
    ],
)
def test_what_cannot_be_described_is_refused(tmp_path, args, problem):
    with pytest.raises(InputError, match=problem):
        read_target(write_target(tmp_path, "", args=args))
