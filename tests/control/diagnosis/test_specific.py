"""A diagnosis names the line and the array, says what a fix could gain, and advises only what can apply."""

import re
from contextlib import closing
from pathlib import Path
from typing import get_args

import pytest

from mctl.cli.wiring import LocalBackend
from mctl.control.diagnosis.classify import classify
from mctl.control.diagnosis.playbook import playbook, plays_for
from mctl.control.reports.listing import listing_rows
from mctl.control.reports.pages import handoff_markdown
from mctl.kernels.builder import Builder
from mctl.kernels.cpp.source import SourceTree
from mctl.kernels.gpu.tensor_rate import build_tensor_rate
from mctl.kernels.limits import nominal_limits
from mctl.kernels.listing.lines import ptx_listing, sass_listing, with_lines
from mctl.kernels.load.target import read_target
from mctl.records.build import CompileJob
from mctl.records.device import Measurement
from mctl.records.diagnosis import Ceilings, Counters, Observation, Remedy
from mctl.records.errors import InputError
from mctl.records.listing import Executed
from support.backends import GpuBackend, require_gpu
from support.profiled import Profiled
from support.simulated import Simulated
from support.targets import VECTORS, run_task, write_target

H200 = Ceilings(copy_gb_s=4265, fp32_gflop_s=66_900)
SOURCE = """\
__device__ float at(const float* from, int i) { return from[i]; }
struct Pair { const float* b; int n; };
__global__ void k(const float* a, Pair pair, const int* order, float* y) {
  __shared__ float tile[32][32];
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x % 32][threadIdx.x / 32] = at(a, i * 32) * at(pair.b, i);
  __syncthreads();
  const float gathered = a[order[i]];
  y[i] = tile[threadIdx.x / 32][threadIdx.x % 32] + gathered;
}
"""
TARGET = """\
source = "k.cu"
kernel = "k"
args = [
  { name = "a", dtype = "float32", shape = [32768] },
  { name = "pair", fields = [
    { name = "b", dtype = "float32", shape = [1024] }, { name = "n", dtype = "int32", value = 1 },
  ] },
  { name = "order", dtype = "int32", shape = [1024], init = { low = 0, high = 9 } },
  { name = "y", dtype = "float32", shape = [1024], role = "out" },
]
[launch]
grid = [1]
block = [1024]
"""
# Each element is read once and written once: 25.2 MB, whose writes are still in L2 when the counters stop.
ELEMENTWISE = Observation(
    kernel="triple",
    time_ms=0.0084,
    ceilings=H200,
    input_bytes={"x": 786432 * 16},
    output_bytes={"y": 786432 * 16},
    counters=Counters(
        kernel="triple",
        duration_ms=0.00755,
        dram_gb_s=1667,
        dram_percent=34.6,
        l2_percent=56,
        memory_percent=45,
        sm_percent=9,
        threads_per_instruction=32,
        load_sectors=393216,
        store_sectors=393216,
    ),
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listing")
    (folder / "k.cu").write_text(SOURCE)
    (folder / "k.toml").write_text(TARGET)
    target = read_target(folder / "k.toml")
    with closing(Builder(target, nominal_limits("sm_90"), Profiled().compiler(), 60)) as builder:
        lined = builder.compiler.compile(with_lines(builder.job({})), 60)
        candidate = builder.assess({}, lined)[1]
    return target, candidate, lined, sass_listing(target, candidate, 0, lined)


def diagnosed(listing, did, sizes=None, **counters):
    """`did` gives the counts of an instruction beyond those that all have."""
    each = (Executed(**{"offset": one.offset, "warps": 32, "threads": 1024} | did(one)) for one in listing.instructions)
    found = Counters(kernel="k", duration_ms=1, threads_per_instruction=32, instructions=tuple(each), **counters)
    return classify(Observation(kernel="k", counters=found, listing=listing, **sizes or {}))


def test_each_access_gets_its_line_and_its_array_through_helpers_and_structs(built):
    accesses = {
        (each.line, each.operation, each.array, each.is_indirect) for each in built[3].instructions if each.space
    }
    assert accesses == {
        *((1, "load", "a", False), (1, "load", "b", False), (6, "store", "tile", False), (8, "load", "order", False)),
        *((8, "load", "a", True), (9, "load", "tile", False), (9, "store", "y", False)),
    }


def test_a_listing_can_be_asked_for_by_lines_and_by_hot_spot(built):
    target, _, lined, listing = built
    text = "\n".join(listing_rows(listing, lines=range(6, 7)))
    assert text.count("LDG") == 2 and "STS" in text and "STG" not in text and "// k.cu:6  tile[" in text
    assert "st.shared" in "\n".join(listing_rows(ptx_listing(target, 0, lined), lines=range(6, 7)))
    store = next(each for each in listing.instructions if each.array == "y")
    rows = listing_rows(listing, [Executed(offset=store.offset, stalls={"drain": 9})], hot_spots=1)
    assert (
        any(row.endswith("; y, 100.0% of the time (drain)") for row in rows)
        and len(rows) < len(listing_rows(listing)) / 2
    )
    for wrong in ({"lines": range(50, 60)}, {"hot_spots": 1}):
        with pytest.raises(InputError):
            listing_rows(listing, **wrong)


def test_code_that_differs_from_its_build_with_lines_still_gets_them(built):
    target, candidate, lined, listing = built
    other = candidate.replace(binary=candidate.binary.replace(digest="another"))
    assert sass_listing(target, other, 0, lined) == listing
    assert "No machine code" in sass_listing(target, other.replace(cubin=b"no ELF"), 0, lined).note


def test_of_two_loads_on_one_line_the_strided_one_is_named(built):
    def did(each):
        return (
            {"sectors": 1024 if (each.array, each.line) == ("a", 1) else 128, "ideal_sectors": 128}
            if each.array
            else {}
        )

    found = diagnosed(built[3], did, global_sectors=1536, ideal_global_sectors=640, memory_percent=90)
    assert (found.bottleneck, found.places, found.arrays) == ("uncoalesced access", ("k.cu:1",), ("a",))
    assert "the loads of `a` touch 8.0 times" in found.root_cause and "up to about 2.1 times" in found.advice


def test_a_bank_conflict_is_named_by_its_array_and_direction(built):
    def did(each):
        return (
            {"wavefronts": 1024 if each.operation == "store" else 32, "ideal_wavefronts": 32}
            if each.space == "shared"
            else {}
        )

    found = diagnosed(built[3], did, shared_wavefronts=1056, ideal_shared_wavefronts=64, shared_percent=90)
    assert "At k.cu:6, the stores to `tile` conflict 32 ways." in found.root_cause
    assert [each.title for each in plays_for(found, "sm_90")] == ["Turn a tile in shared memory"]


def test_a_wait_is_named_by_its_array_and_atomics_are_advised_only_where_there_are_some(built):
    waiting = {"cycles_per_instruction": 10, "memory_wait_cycles": 9, "memory_percent": 5, "sm_percent": 5}
    found = diagnosed(built[3], lambda each: {"stalls": {"long_scoreboard": 500 * (each.awaits == "order")}}, **waiting)
    assert found.bottleneck == "latency-bound" and "At k.cu:8, warps spend 100% of their time" in found.root_cause
    assert found.arrays[0] == "order" and found.lines[0].waits_for == "`order` from global memory"
    assert "atomics" not in found.advice and "tile" not in found.advice


def test_what_is_read_many_times_is_named_and_tiled(built):
    sizes = {"input_bytes": {"a": 2**17, "b": 2**12}, "output_bytes": {"y": 2**12}}

    def did(each):
        return dict.fromkeys(("sectors", "ideal_sectors"), 2**18 if (each.array, each.line) == ("a", 1) else 0)

    found = diagnosed(
        built[3], did, sizes, l2_percent=75, memory_percent=70, sm_percent=9, load_sectors=2**18, store_sectors=128
    )
    assert "`a` is loaded 64 times over, at k.cu:1." in found.root_cause and found.remedies[0] == "shared tile"


def test_a_short_copy_is_near_its_limit_and_is_told_to_fuse():
    found = classify(ELEMENTWISE)
    assert (found.bottleneck, found.remedies) == ("memory-bound plateau", ("fusion",))
    assert found.roofline.gb_s == pytest.approx(2996, abs=1) and "near the limit at this size" in found.root_cause
    assert found.most_speedup < 1.1


@pytest.mark.parametrize("time_ms", [0.009, 0.011, 0.02, 0.2])
@pytest.mark.parametrize("busy", [{}, {"memory_percent": 70}, {"issue_percent": 70}, {"l2_percent": 9}])
def test_tiles_are_never_advised_where_nothing_is_read_twice(time_ms, busy):
    counters = ELEMENTWISE.counters.replace(cycles_per_instruction=9, memory_wait_cycles=8, **busy)
    for seen in (ELEMENTWISE.replace(time_ms=time_ms, counters=counters), Observation(kernel="k", counters=counters)):
        assert not re.search("tile|read again|several results", classify(seen).advice)


def test_doubles_in_a_kernel_of_floats_are_no_ceiling():
    counters = Counters(kernel="k", fp64_percent=88, memory_percent=9, threads_per_instruction=32)
    for has_doubles in (False, True):
        found = classify(Observation(kernel="k", counters=counters, has_doubles=has_doubles))
        assert ("single precision" in found.remedies) != has_doubles


def test_an_sm_of_sm_110_holds_48_warps():
    facts = {"resources": {"registers": 16, "spill_bytes": 0, "stack_bytes": 0, "shared_bytes": 0}}
    facts["launch"] = {"grid": (9999, 1, 1), "block": (32, 1, 1), "shared_bytes": 70_000, "scalars": ()}
    found = classify(Observation(kernel="k", limits=nominal_limits("sm_110"), **facts))
    assert (found.evidence["blocks_by_other_limits"], found.evidence["theoretical_occupancy_percent"]) == (24, 6.25)


def test_where_only_the_baseline_works_the_handoff_proposes_a_restriction(tmp_path):
    params = "V = [128, 256, 512, 1024, 2048]\nTHREADS = [64, 128, 256, 512, 1024]"
    path = write_target(tmp_path, "y[i] = V;", params, tables="[baseline]\nV = 512\nTHREADS = 128")
    path.write_text(path.read_text().replace("block = [128]", 'block = ["THREADS"]'))
    world = Simulated()
    works = world.evaluate

    def evaluate(candidate, rival_ms):
        is_baseline = (int(candidate.cubin), candidate.launches[0].block[0]) == (512, 128)
        return works(candidate, rival_ms) if is_baseline else Measurement(status="crashed", cause="stray_access")

    world.evaluate = evaluate
    text = handoff_markdown(run_task(world, path, trials=12).handoff)
    assert "probably lacks a restriction" in text and '`restrictions = ["V == 4 * THREADS"]`' in text
    assert "Guard every index" not in text


def test_plays_are_picked_by_remedy_and_architecture():
    assert {remedy for play in playbook() for remedy in play.remedies} <= set(get_args(Remedy))
    product = classify(ELEMENTWISE).replace(remedies=("tensor cores",))
    picked = {arch: [play.title for play in plays_for(product, arch)] for arch in ("sm_75", "sm_86", "sm_90a")}
    assert picked["sm_75"] == [] and "warpgroup" in picked["sm_90a"][1] and "warpgroup" not in str(picked["sm_86"])


def snippets(arch=90):
    return "\n".join(
        re.findall("```cuda\n(.*?)```", play.body, re.DOTALL)[0] for play in playbook() if arch in play.architectures
    )


USES = Path(__file__).with_name("playbook_uses.cu")


def test_every_snippet_of_the_playbook_compiles_and_so_does_the_tensor_cores_kernel(tmp_path):
    (tmp_path / "plays.cu").write_text(snippets() + USES.read_text())
    sources, compiler = SourceTree.read(tmp_path / "plays.cu", ()).write(tmp_path / "copy", {}), Profiled().compiler()
    build = compiler.compile(CompileJob(sources=sources, kernel="plays", arch="sm_90a"), 60)
    assert build.status == "ok" and not re.search("warning|Loss", build.log), build.log
    assert build_tensor_rate(compiler, "sm_90")


@pytest.mark.gpu
def test_the_plays_with_tensor_cores_and_lanes_give_right_results(tmp_path):
    require_gpu()
    with closing(LocalBackend().device()) as device:
        if device.probe().limits.arch != "sm_90":
            pytest.skip("one play needs sm_90")
    (tmp_path / "k.cu").write_text(snippets() + USES.read_text())
    (tmp_path / "k.toml").write_text(
        'source = "k.cu"\nkernel = "plays"\nflags = ["-arch=sm_90a"]\n'
        'args = [{ name = "x", dtype = "float32", shape = [8192] }, '
        '{ name = "y", dtype = "float32", shape = [1280], role = "out" }]\n'
        "[launch]\ngrid = [1]\nblock = [128]\n"
        '[check]\nkernel = "plainly"\ngrid = [1]\nblock = [128]\nrtol = 1e-3\natol = 1e-3\n'
    )
    handoff = run_task(GpuBackend(), tmp_path / "k.toml", profile=True).handoff
    assert handoff.state == "finished", handoff.error


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "words"),
    [("uncoalesced-access-stores", "the stores to `y`"), ("bank-conflicts-loads", "the loads of `tile`")],
)
def test_the_real_profiler_names_the_line_and_the_array(name, words, tmp_path):
    require_gpu()
    target = Path(__file__).parents[3] / "benchmarks/faults" / f"{name}.toml"
    project = run_task(LocalBackend(), target, tmp_path, profile=True).project
    profile = project.diagnosis().champion_profile
    if profile.basis != "counters":
        pytest.skip(profile.notes[0])
    assert words in profile.root_cause and profile.places and profile.lines, profile
    ceilings = project.inspector(None, None).ceilings()
    assert ceilings.fp32_gflop_s < ceilings.tensor_gflop_s < 40 * ceilings.fp32_gflop_s


@pytest.mark.gpu
def test_on_a_gpu_a_short_elementwise_kernel_is_told_to_fuse(tmp_path):
    require_gpu()
    body = "const float4 v = ((const float4*)x)[i]; ((float4*)y)[i] = {-v.x, -v.y, -v.z, -v.w};"
    args = VECTORS.replace('["n"]', '["n", 4]')
    path = write_target(tmp_path, body, args=args, shapes="[{ n = 786432 }]")
    profile = run_task(LocalBackend(), path, profile=True).project.diagnosis().champion_profile
    assert (profile.bottleneck, profile.remedies) == ("memory-bound plateau", ("fusion",)), profile


def test_a_kernel_with_an_unstated_rule_gets_it_proposed(backend, tmp_path):
    (tmp_path / "k.cu").write_text("""
        template <int TILE> __global__ void mirror(const float* x, float* y, int n) {
          const int start = blockIdx.x * TILE;
          for (int j = 4 * threadIdx.x; j < 4 * threadIdx.x + 4; j++) y[start + TILE - 1 - j] = x[start + j];
        }""")
    (tmp_path / "k.toml").write_text(
        f'source = "k.cu"\nkernel = "mirror<TILE>"\nargs = [{VECTORS} {{ name = "n", dtype = "int32", value = "n" }}]\n'
        "shapes = [{ n = 1024 }]\n[params]\nTILE = [128, 256, 512]\nTHREADS = [32, 64, 128]\n"
        '[baseline]\nTILE = 256\nTHREADS = 64\n[launch]\ngrid = ["n // TILE"]\nblock = ["THREADS"]\n'
    )
    text = handoff_markdown(run_task(backend, tmp_path / "k.toml").handoff)
    assert "probably lacks a restriction" in text and "TILE == 4 * THREADS" in text, text
