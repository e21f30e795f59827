"""On real counters from an H200. `timings.json` holds our own time and the compiler's figures for the same kernels."""

import json
import math
from pathlib import Path
from typing import get_args

import pytest

from mctl.control.diagnosis.classify import classify
from mctl.control.diagnosis.limits import could_change_its_arithmetic
from mctl.control.reports.diagnosis import profile_markdown
from mctl.kernels.dtypes import DTYPES
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.target import read_target
from mctl.kernels.profile.report import read_report
from mctl.records.diagnosis import Bottleneck, Ceilings, Counters, Observation, Profile

TESTS = Path(__file__).parents[2]
REPORTS = TESTS / "kernels/profile/reports"
TARGETS = sorted((TESTS.parent / "benchmarks/faults").glob("*.toml"))
CATEGORIES = [name for name in get_args(Bottleneck) if name != "undetermined"]
PLANTED = {t.stem: name for name in CATEGORIES for t in TARGETS if t.stem.startswith(name.replace(" ", "-"))}
NO_FAULT = ("memory-bound plateau", "compute-bound plateau", "undetermined")
H200 = Ceilings(copy_gb_s=4265, fp32_gflop_s=66_900)  # A measured copy; 132 SMs of 128 lanes at 1.98 GHz.


def observations():
    timings = json.loads(Path(__file__).with_name("timings.json").read_text())
    for counters in read_report(REPORTS / "raw.csv"):
        facts = timings[counters.kernel.partition("(")[0]]
        name, limits = facts.pop("name"), nominal_limits("sm_90")
        yield name, Observation(kernel=counters.kernel, counters=counters, limits=limits, ceilings=H200, **facts)


SEEN = dict(observations())


def changed(name, **counters):
    return SEEN[name].model_copy(update={"counters": SEEN[name].counters.model_copy(update=counters)})


def report_alone(counters):
    return classify(Observation(kernel=counters.kernel, counters=counters))


def test_every_category_is_planted_in_two_forms_and_every_target_reads():
    assert sorted(PLANTED.values()) == sorted(2 * CATEGORIES)
    assert all(read_target(path).cases for path in TARGETS)


@pytest.mark.parametrize(("name", "category"), PLANTED.items())
def test_a_planted_fault_gets_its_category_and_no_other(name, category):
    profile = classify(SEEN[name])
    assert (profile.bottleneck, profile.secondary, profile.basis, profile.notes) == (category, (), "counters", ())
    assert len(profile.evidence) >= 3
    assert Profile.model_validate_json(profile.stored_json()) == profile
    assert category in profile_markdown([profile])


def test_knowing_a_targets_buffers_changes_no_category():
    for path in (each for each in TARGETS if each.stem in SEEN):
        buffers = read_target(path).cases[0].buffers
        sizes = {each.name: math.prod(each.shape) * DTYPES[each.dtype].size for each in buffers}
        inputs = {each.name: sizes[each.name] for each in buffers if each.role != "out"}
        outputs = {each.name: sizes[each.name] for each in buffers if each.role != "in"}
        found = classify(SEEN[path.stem].replace(input_bytes=inputs, output_bytes=outputs, has_doubles=False))
        assert found.bottleneck in (PLANTED.get(path.stem) or NO_FAULT) and not found.secondary, path.stem


@pytest.mark.parametrize("name", [name for name in PLANTED if name != "memory-bound-plateau-stream"])
def test_the_report_alone_is_enough(name):
    assert report_alone(SEEN[name].counters).bottleneck == PLANTED[name]


@pytest.mark.parametrize(
    "name",
    [
        *("healthy-gemm", "healthy-normalize", "healthy-transpose", "scalar_add", "scalar_copy", "stencil"),
        "naive_gemm",  # Its broadcast loads use 4 bytes of a sector, and waste nothing.
        "tiled_gemm",
        "reduce_tree",  # A third of its lanes are switched off.
    ],
)
def test_a_sound_kernel_gets_no_fault(name):
    timed_only = SEEN[name].model_copy(update={"counters": None})
    for profile in (classify(SEEN[name]), report_alone(SEEN[name].counters), classify(timed_only)):
        assert profile.bottleneck in NO_FAULT and not profile.secondary


@pytest.mark.parametrize(
    ("name", "category"),
    [
        ("atomics", "latency-bound"),  # Two million additions to 16 addresses.
        ("chase", "latency-bound"),  # Each lane follows its own pointers: scattered, but the memory is idle.
        ("chase_one", "latency-bound"),  # One thread: 131 SMs idle, and 31 lanes.
        ("thin_stream", "latency-bound"),  # A copy by four warps an SM.
        ("fp64", "compute-bound plateau"),
        ("sfu", "compute-bound plateau"),
        ("mma", "compute-bound plateau"),
        ("gather", "uncoalesced access"),
        ("row_per_thread", "uncoalesced access"),  # L1 saves DRAM from it, and is itself the limit.
        ("swapped_gemm", "uncoalesced access"),
        ("stride_two", "uncoalesced access"),
        ("local_array", "register spills"),  # Indexed at run time, so the compiler reports no spill.
        ("smem_compute", "shared memory pressure"),
        ("tail", "load imbalance"),  # 133 blocks on 132 SMs.
        ("triangle", "load imbalance"),
        ("transpose_unpadded", "bank conflicts"),
        ("two_way", "warp divergence"),
    ],
)
def test_other_and_milder_forms(name, category):
    assert classify(SEEN[name]).bottleneck == category


def test_a_plateau_is_of_the_measured_copy_else_of_the_peak():
    stream = SEEN["memory-bound-plateau-stream"]
    profile = classify(stream)
    assert profile.evidence["dram_percent"] < 85 and profile.roofline.bandwidth_percent == pytest.approx(100, abs=1)
    assert "just short of a memory plateau" in report_alone(stream.counters).root_cause
    assert report_alone(stream.counters.model_copy(update={"dram_percent": 85.5})).bottleneck == "memory-bound plateau"


def test_waste_in_an_idle_unit_is_not_the_bottleneck():
    conflicted = changed("memory-bound-plateau-reduction", shared_wavefronts=32e3, ideal_shared_wavefronts=1e3)
    assert classify(conflicted).bottleneck == "memory-bound plateau"
    one_lane = changed("latency-bound-memory", threads_per_instruction=1)
    assert classify(one_lane).bottleneck == "latency-bound"


def test_case_17_a_busy_sm_is_not_called_a_plateau_while_its_lanes_are_unknown():
    unknown = {"threads_per_instruction": None, "unpredicated_threads_per_instruction": None}
    profile = classify(changed("warp-divergence-loop", **unknown))
    assert (profile.bottleneck, profile.notes) == ("undetermined", ("The report cannot rule out: warp divergence",))


def test_the_default_sections_show_what_they_can():
    found = [report_alone(each).bottleneck for each in read_report(REPORTS / "details-default.csv")]
    assert found == ["launch overhead", "load imbalance", "undetermined", "shared memory pressure"]


@pytest.mark.parametrize("value", [None, 0])
def test_no_missing_or_zero_counter_breaks_it(value):
    fields = set(Counters.model_fields) - {"kernel", "launches", "instructions", "sequence_ms"}
    for name in PLANTED:
        for gone in [*([field] for field in fields), fields]:
            profile = report_alone(SEEN[name].counters.model_copy(update=dict.fromkeys(gone, value)))
            assert "None" not in profile_markdown([profile])


@pytest.mark.parametrize(("name", "category"), PLANTED.items())
def test_case_16_without_counters_it_is_right_or_undetermined_and_says_so(name, category):
    profile = classify(SEEN[name].model_copy(update={"counters": None, "no_counters": "ERR_NVGPUCTRPERM"}))
    shown = name.startswith(("launch", "memory", "register", "shared")) or name.endswith(("-grid", "-float"))
    assert profile.bottleneck == (category if shown else "undetermined")
    assert profile.basis == "timings and compiler figures"
    assert profile.notes[0] == "No counters: ERR_NVGPUCTRPERM"


def test_with_nothing_known_it_is_undetermined():
    profile = classify(Observation(kernel="k"))
    assert (profile.bottleneck, profile.evidence, profile.time_ms) == ("undetermined", {}, None)


# From an H100: the steps of benchmarks/rewrites.py.
NAIVE, PATCHES, TUNED_GEMM, SCALAR_SOFTMAX, NAIVE_BF16, TILES = read_report(REPORTS / "rewrites.csv")


def test_a_scheduler_that_is_full_of_loads_and_stores_is_no_plateau():
    profile = report_alone(SCALAR_SOFTMAX)  # Wider loads made it 1.5 times as fast.
    assert SCALAR_SOFTMAX.issue_percent > TUNED_GEMM.issue_percent > 80
    assert profile.bottleneck == "undetermined" and "16 bytes at a time" in profile.advice
    assert report_alone(TUNED_GEMM).bottleneck == "compute-bound plateau"
    mixed_arithmetic = SCALAR_SOFTMAX.model_copy(update={"memory_percent": 3, "dram_percent": 1})
    assert report_alone(mixed_arithmetic).bottleneck == "compute-bound plateau"
    assert "left to win" not in report_alone(mixed_arithmetic).advice


@pytest.mark.parametrize(("tensor_percent", "category"), [(1, "compute-bound plateau"), (4, "undetermined")])
def test_the_fp32_rate_is_a_ceiling_while_the_tensor_cores_are_idle(tensor_percent, category):
    counters = Counters(kernel="k", tensor_percent=tensor_percent)
    seen = Observation(kernel="k", counters=counters, ceilings=H200, time_ms=1, flops=60e9)
    assert classify(seen).bottleneck == category


def test_a_kernel_with_no_fault_is_told_how_to_relieve_its_busiest_unit_or_how_little_is_left():
    assert "several results" in report_alone(NAIVE).advice
    assert "fewer instructions" in report_alone(PATCHES).advice
    assert "up to about 1.2 times" in report_alone(TILES).advice


@pytest.mark.parametrize(
    ("counters", "facts", "told"),
    [
        (NAIVE_BF16, {}, True),
        (TUNED_GEMM, {}, True),
        (SCALAR_SOFTMAX, {}, True),  # 1%, with no matrix instruction.
        (TILES, {}, False),
        (TILES.model_copy(update={"tensor_percent": 4}), {}, False),
        (NAIVE_BF16, {"narrow_inputs": False}, False),
        (NAIVE_BF16, {"flops": 2e8}, False),
    ],
)
def test_idle_tensor_cores_come_first_for_a_product_of_narrow_floats(counters, facts, told):
    facts = {"flops": 2 * 4096**3, "bytes": 6 * 4096**2, "narrow_inputs": True} | facts
    profile = classify(Observation(kernel="k", counters=counters, **facts))
    assert profile.advice.startswith("The tensor cores are idle") == could_change_its_arithmetic(profile) == told
