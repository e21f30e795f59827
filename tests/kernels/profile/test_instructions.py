"""Counts by instruction, other forms of a report, and what the profiler is asked for."""

from itertools import pairwise
from unittest.mock import Mock

import pytest

from mctl.control.project.profiler_reports import read_profiles
from mctl.control.reports.diagnosis import profile_markdown
from mctl.kernels.gpu.tools import Tools
from mctl.kernels.profile.ncu import ALL_METRICS, fewer_metrics, ncu_arguments
from mctl.kernels.profile.report import longest, parse_report
from mctl.records.diagnosis import Counters
from mctl.records.errors import InfrastructureError, InputError
from mctl.records.listing import Executed
from support.profiled import STALLED, raw_page

TURNED = """\ufeffID,0,1
Function Name,copy_rows,add_rows
Demangled Name,"copy_rows(const float *, float *, int)","add_rows(float *)"
Grid Size," 8192,    1,    1"," 8192,    1,    1"
Block Size [block],"  256,    1,    1","  256,    1,    1"
gpu__time_duration.sum [us],512.25,3.50
sm__throughput.avg.pct_of_peak_sustained_elapsed [%],12.50,1.00
gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed [%],91.20,2.00
dram__bytes.sum.per_second [Tbyte/s],3.05,0.07
launch__grid_size,8192,8192
"""
SHORT = [
    ("small", "Duration", "us", "12.00"),
    ("small", "DRAM Throughput", "%", "10.00"),
    ("small", "SM Busy", "%", "35.00"),
    ("small", "Issue Slots Busy", "%", "30.00"),
    ("small", "Grid Size", "", "100"),
    ("small", "# SMs", "SM", "132"),
    ("stream", "Duration", "us", "10.00"),
    ("stream", "DRAM Throughput", "%", "40.00"),
    ("stream", "SM Busy", "%", "20.00"),
]


@pytest.mark.parametrize("number", [str, "{:,}".format, lambda count: f"{count:,}".replace(",", ".")])
def test_counts_by_instruction_in_any_locale_and_of_a_long_kernel(number):
    counts = {
        "inst_executed": dict.fromkeys(range(0, 16 * 9000, 16), 1234),
        "memory_l1_wavefronts_shared": {32: 16_777_216},
        f"{STALLED}barrier": {16: 0, 32: 7},
        f"{STALLED}barrier_not_issued": {32: 5},
    }
    (found,) = parse_report(raw_page({}, counts, number), "a page")
    assert (found.shared_wavefronts, len(found.instructions)) == (16_777_216, 9000)
    expected = Executed(offset=32, warps=1234, wavefronts=16_777_216, stalls={"barrier": 7})
    assert found.instructions[1:3] == (Executed(offset=16, warps=1234), expected)


def test_offsets_count_from_the_kernels_entry_and_not_from_a_function_below_it():
    (found,) = parse_report(raw_page({"launch__grid_size": 1}, {"inst_executed": {-4096: 1, 0: 2, 16: 3}}), "a page")
    assert [(each.offset, each.warps) for each in found.instructions] == [(0, 2), (16, 3)]


def test_an_export_with_a_metric_on_each_row(tmp_path):
    (path := tmp_path / "turned.csv").write_text(TURNED)
    copy, add = read_profiles(path)
    assert (copy.kernel[:9], copy.bottleneck, add.bottleneck) == (
        "copy_rows",
        "memory-bound plateau",
        "launch overhead",
    )
    assert (copy.time_ms, copy.roofline.gb_s) == pytest.approx((0.51225, 3050))


def test_idle_sms_are_named_and_dram_has_one_figure(tmp_path):
    rows = [("Kernel Name", "Metric Name", "Metric Unit", "Metric Value"), *SHORT]
    (path := tmp_path / "details.csv").write_text("".join(",".join(row) + "\n" for row in rows))
    small, stream = read_profiles(path)
    assert "one of the SM's pipelines, at 35%. Its 100 blocks leave 32 of the 132 SMs idle." in small.root_cause
    assert "DRAM, at 40%" in stream.root_cause and "53" not in profile_markdown([stream])
    assert stream.evidence["busiest_unit_percent"] == stream.evidence["dram_percent"] == 40


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("The application returned an error code (11).", r"the application returned an error code \(11\)"),
        ("'./ap' does not exist or is not an executable. Please make sure", "'./ap' does not exist"),
    ],
)
def test_the_log_of_a_run_that_failed_says_why(line, why):
    with pytest.raises(InputError, match=f"a run that failed.*{why}"):
        parse_report(f"==PROF== Connected to process 7\n==ERROR== {line}\n==WARNING== No kernels were profiled.", "log")


@pytest.mark.parametrize(
    ("error", "dropped"),
    [
        ("Failed to find metric regex:^dram__bytes\\.(sum|min)$", 2),
        ("Failed to find metric launch__function_pcs", 1),
        ("UnknownError", 15),
        ("ERR_NVGPUCTRPERM - The user does not have permission", None),
    ],
)
def test_after_a_refusal_less_is_asked_for_where_that_may_help(error, dropped):
    fewer = fewer_metrics(f"==ERROR== {error}", ALL_METRICS)
    assert (fewer and len(ALL_METRICS) - len(fewer)) == dropped
    assert fewer is None or fewer_metrics(f"==ERROR== {error}", fewer) != fewer


def test_a_card_with_no_dram_counters_is_profiled_without_them(tmp_path, monkeypatch):
    asked = []

    def exercise(tools, command, *_):
        asked.append(metrics := dict(pairwise(command))["--metrics"])
        page = raw_page({"gpu__time_duration.sum": 2000}, {"inst_executed": {0: 1}})
        tools.report.write_text("==ERROR== Failed to find metric dram__bytes.sum" if "dram" in metrics else page)
        return "", True

    monkeypatch.setattr(Tools, "_exercise", exercise)
    monkeypatch.setattr("mctl.kernels.gpu.tools.find_ncu", lambda: "ncu")
    candidate = Mock(launches=[Mock(steps=[Mock(kernel=0)])], binaries=[Mock(entry="k")])
    candidate.replace.return_value = candidate
    tools = Tools([], None, b"", Mock(cases=[0]), 0, tmp_path / "report", Mock(), list(ALL_METRICS))
    assert all(tools.profile(candidate, 0, 60).instructions for _ in range(2))
    assert ["dram" in each for each in asked] == [True, False, False]
    monkeypatch.setattr(Tools, "_exercise", lambda *_: ("==ERROR== UnknownError", False))
    with pytest.raises(InfrastructureError, match="UnknownError"):
        tools.profile(candidate, 0, 60)


def test_of_a_sequence_every_launch_is_profiled_and_the_longest_kernel_is_kept():
    value = dict(pairwise(ncu_arguments("ncu", ["count", "move", "count"], "log")))
    assert (value["--kernel-name"], value["--launch-count"]) == ("regex:^(count|move)$", "3")
    found = longest([Counters(kernel="count", duration_ms=1, launches=2), Counters(kernel="move", duration_ms=3)])
    assert (found.kernel, found.sequence_ms) == ("move", {"count": 2, "move": 3})
