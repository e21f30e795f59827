"""The real Triton, as far as the cubin and its launch."""

import io
import os
import re
import subprocess
from contextlib import closing

import pytest
from elftools.elf.elffile import ELFFile

from mctl.kernels.builder import Builder
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.cubin import as_declared
from mctl.kernels.compile.messages import Entry
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.languages import toolchain_named
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.target import read_target
from mctl.records.errors import InfrastructureError

triton = pytest.importorskip("triton")


def built(builder, **changes):
    outcome, candidate = builder.build(builder.target.baseline | changes, is_baseline=not changes)
    assert candidate, outcome.log or outcome.detail
    for launch in (*candidate.launches, *candidate.reference):
        for step in launch.steps:
            sizes = [each.size_bytes for each in candidate.binaries[step.kernel].signature]
            assert [each.size_bytes for each in step.arguments] == sizes
    return outcome, candidate


def passed(launch):
    return [each.members[0].name for each in launch.arguments]


def code(cubin, entry):
    return ELFFile(io.BytesIO(cubin)).get_section_by_name(f".text.{entry}").data()


@pytest.mark.versions
def test_each_shape_runs_the_code_that_triton_builds_for_it(builder, gemm, monkeypatch):
    from triton.backends.compiler import GPUTarget

    made = builder(gemm)
    outcome, candidate = built(made)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(gemm.parent / "cache"))
    monkeypatch.syspath_prepend(gemm.parent / "own")
    (gemm.parent / "own").mkdir()
    for path, text in made.target.kept.items():
        (gemm.parent / "own" / path.name).write_text(text)
    function = __import__("gemm").gemm.fn
    for launch, aligned, whole in zip(candidate.launches, (3, 6), (False, True), strict=True):
        constants = {"step": 1, "BM": 32, "BN": 32, "BK": 32, "WHOLE": whole}
        types = dict.fromkeys("abc", "*bf16") | dict.fromkeys("MNK", "i32") | dict.fromkeys(constants, "constexpr")
        hints = {(index,): [["tt.divisibility", 16]] for index in range(aligned)}
        own = triton.compile(triton.compiler.ASTSource(function, types, constants, hints), GPUTarget("cuda", 90, 32))
        assert code(candidate.cubin, candidate.binaries[launch.kernel].entry) == code(own.asm["cubin"], "gemm")
        assert (launch.block, launch.shared_bytes) == ((128, 1, 1), own.metadata.shared)
        assert passed(launch) == ["A", "B", "C", "M as int32", "N as int32", "K as int32", *["null pointer"] * 2]
    assert [each.kernel for each in candidate.launches] == [1, 0]  # The profiler looks for the first entry.
    assert outcome.resources.shared_bytes == candidate.launches[1].shared_bytes > 0
    assert made.compile(made.target.baseline).cached


def test_descriptors_get_their_scratch_for_every_block(builder, gemm):
    text = gemm.read_text().replace('"gemm"', '"gemm_by_descriptors"')
    gemm.write_text(text.replace("{ M = 100, N = 72, K = 40, timed = false }, ", ""))
    (launch,) = built(builder(gemm))[1].launches
    (scratch,) = launch.scratch
    assert scratch.shape == (3 * 128 * 32 * 32,)  # A tensor map takes 128 bytes.
    assert passed(launch)[-2:] == [scratch.name, "null pointer"]


def test_registers_and_spills_are_those_in_the_cubin(builder, small, tmp_path):
    params = (
        "BLOCK = [512]",
        "BLOCK = [4096], num_warps = [2], maxnreg = [32] }\nbaseline = { num_warps = 2, maxnreg = 32",
    )
    outcome, candidate = built(builder(small("v = tl.load(x + i); tl.store(y + i, v / tl.sum(v))", edits=[params])))
    (tmp_path / "k.cubin").write_bytes(candidate.cubin)
    listed = subprocess.check_output(
        [triton.knobs.nvidia.cuobjdump.path, "-res-usage", tmp_path / "k.cubin"], text=True
    )
    used = outcome.resources
    assert f"REG:{used.registers} STACK:{used.stack_bytes} " in listed
    assert (used.registers, used.spill_bytes > 0, candidate.launches[0].block) == (32, True, (64, 1, 1))


@pytest.mark.versions
def test_a_sequence_and_its_reference_share_a_cubin_whatever_their_symbols(builder, small):
    helpers = """
@triton.jit(noinline=True)
def twice(v):
    return 2 * v

@triton.jit
def sin(x, y, by, wide: tl.int64, flag, bias=None):
    tl.device_print("by", twice(by))
    tl.store(y, tl.sin(tl.load(x).to(tl.float64)) + wide + flag)
"""
    launch = """[[launch]]
args = ["x", "y", "n"]
grid = 1
[[launch]]
kernel = "sin"
args = ["y", "y", "by", "n", "flag"]
grid = 1
[check]
kernel = "sin"
args = ["x", "y", "by", "n", "n"]
grid = 1
"""
    more = '{ name = "by", dtype = "float64", value = 0.5 }, { name = "flag", dtype = "bool", value = 1 }]\nshapes'
    edits = [('launch = { grid = ["ceil_div(n, BLOCK)"] }', launch), ("]\nshapes", more), ("4096 }", "16 }, { n = 1 }")]
    _, candidate = built(builder(small(before=helpers, edits=edits)))
    first, second = candidate.launches[1].steps
    assert passed(first)[:-2] == ["x", "y"]  # A 1 is compiled in, unless an annotation gives it a type.
    assert passed(second)[:-2] == ["y", "y", "by as float32", "n as int64", "flag as bool"]
    steps = [step for each in (*candidate.launches, *candidate.reference) for step in each.steps]
    assert sorted(step.kernel for step in steps) == list(range(6))


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"body": "tl.store(y + i, nothing)"}, r"k.py\(6\): error: .*nothing is not defined"),
        (
            {"body": "odd()", "before": "@triton.jit\ndef odd():\n    tl.arange(0, 3)\n"},
            r"k.py\(5\): error: .*power of 2",
        ),
        ({"body": "x.load([0])"}, r"k.py\(6\): error: .*host-side tensor descriptor"),
        ({"body": "absent.f()", "before": "import absent\n"}, r"k.py\(3\): error: .*No module named 'absent'"),
        ({"before": "@triton.heuristics({'num_ctas': lambda _: 2})\n"}, "num_ctas above 1 cannot be launched"),
        ({"body": "N", "before": "import os\nN = os.abort()\n"}, "Triton was ended by SIGABRT"),
    ],
)
def test_a_failure_names_the_users_line(builder, small, parts, said):
    made = builder(small(**parts))
    outcome, _ = made.build(made.target.baseline)
    assert outcome.status == "compile_failed"
    assert re.search(said, outcome.detail), outcome.log
    assert "mctl-scratch" not in outcome.log


def test_the_snapshot_is_what_runs_and_a_changed_neighbour_is_built_anew(builder, small, tmp_path):
    path, made = small("tl.store(y + i, VALUE)", before="from near import VALUE\n"), []
    for value in (1, 2):
        (tmp_path / "near.py").write_text(f"import triton.language as tl\nVALUE = tl.constexpr({value})\n")
        made.append(builder(path))
    (tmp_path / "near.py").write_text("raise SystemExit")
    assert len({built(each)[0].fingerprint for each in made}) == 2


def test_a_table_is_compiled_as_the_file_fills_it_in(builder, small):
    """The kernel must be the one that the user's program runs, or no gain over it means anything."""
    table = 'SIZES = {"a": 1}\nif True:\n    SIZES["a"] = 2\nSIZES["a"] += 1\nN = tl.constexpr(SIZES["a"])\n'
    built(builder(small("tl.static_assert(N == 3)", before=table)))


def test_a_kernel_that_depends_on_an_installed_package_is_not_cached(builder, small):
    made = builder(small("tl.store(y + i, N)", before="import tomlkit\nN = tl.constexpr(len(tomlkit.__version__))\n"))
    builds = [made.compile(made.target.baseline) for _ in range(2)]
    assert [(each.status, each.cached) for each in builds] == [("ok", False)] * 2


@pytest.mark.parametrize("read", ["open({!r}).read()", "pathlib.Path({!r}).read_text()"])
def test_a_constant_from_outside_the_source_is_read_again(builder, small, tmp_path, read):
    before = f"import pathlib\nN = tl.constexpr(int({read.format(str(tmp_path / 'n'))}))\n"
    made = builder(small("tl.static_assert(N == 1)", before=before))
    for text, status in (("1", "ok"), ("2", "compile_failed")):
        (tmp_path / "n").write_text(text)
        assert made.compile(made.target.baseline).status == status


def test_shapes_that_specialise_alike_share_their_code_across_targets(builder, small, tmp_path):
    marker = tmp_path / "compiled"
    log = f"logging.FileHandler({str(marker)!r}).stream.write('x' * 9999)"
    before = f"import logging\nimport os\n@triton.constexpr_function\ndef note():\n    return {log}\n"

    def build(n):
        made = builder(small("tl.store(y + i, n + note())", before=before, edits=[("n = 4096", f"n = {n}")]))
        return made.compile(made.target.baseline), len(marker.read_text())

    (first, compiles), (alike, after_alike), (odd, after_odd) = map(build, (4096, 8192, 4097))
    assert (alike.cubin, alike.binary, alike.launches) == (first.cubin, first.binary, first.launches)
    assert compiles == after_alike < after_odd and odd.status == "ok"


def test_an_installed_torch_is_not_imported_unless_the_kernel_asks_for_it(small, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "torch.py").write_text(
        f"open({str(site / 'imported')!r}, 'w')\nclass Tensor: ...\nfloat32 = 'torch.float32'"
    )
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    with closing(CompilerPool(CubinCache(tmp_path / "cubins"), toolchain_named, slots=1)) as pool:
        made = Builder(read_target(small()), nominal_limits("sm_90"), pool, 120)
        assert [made.compile(made.target.baseline).cached for _ in range(2)] == [False, True]
        assert not (site / "imported").exists()
        path = small("tl.store(y + i, N)", before="import torch\nN = tl.constexpr(len(torch.float32))\n")
        made = Builder(read_target(path), nominal_limits("sm_90"), pool, 120)
        assert made.compile(made.target.baseline).status == "ok" and (site / "imported").exists()


def test_a_cubin_that_takes_other_parameters_is_never_launched(builder, small):
    binary = built(builder(small()))[1].binary
    with pytest.raises(InfrastructureError, match=r"\[8, 8, 4, 8, 8\] bytes, where \[8, 8, 4, 8\]"):
        as_declared(binary, Entry("add", parameters=(("x", 8), ("y", 8), ("n", 4), ("scratch", 8))))


@pytest.mark.slow
def test_triton_is_given_none_for_a_null_pointer_and_the_alignment_of_a_view(small, builder):
    body = "tl.store(y + i, tl.load(x + i) if bias is None else tl.load(bias + i))"
    args = """{ name = "store", dtype = "float32", shape = ["n + 4"], passed = false },
      { name = "x", dtype = "float32", view = "store", start = START },"""

    def built(start):
        edits = [('{ name = "x", dtype = "float32", shape = ["n"] },', args.replace("START", str(start)))]
        edits += [('value = "n" },', 'value = "n" }, { name = "bias", null = true },')]
        own = builder(small(body, more=", bias", edits=edits))
        return own.build(own.target.baseline, is_baseline=True)[1]

    aligned, misaligned = built(4), built(1)
    (launch,) = misaligned.launches
    assert [each.members[0].name for each in launch.arguments[:-2]] == ["x", "y", "n as int32"]
    assert (launch.pointers[0].buffer, launch.pointers[0].offset_bytes) == ("store", 4)
    assert aligned.binary.digest != misaligned.binary.digest  # Only one can load vectors.
