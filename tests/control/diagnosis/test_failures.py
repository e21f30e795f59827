import pytest

from mctl.control.diagnosis.failures import classify_failure
from mctl.kernels.gpu.check import wrong
from mctl.kernels.gpu.sanitizer import read_hazards
from mctl.records.device import Measurement, Mismatch, SanitizerReport
from mctl.records.diagnosis import FailureReport
from support.targets import run_task, write_target

PASSED = Measurement(status="ok")
CLEAN = SanitizerReport(clean=True, detail="")
ALL_CLEAN = {"memcheck": CLEAN, "racecheck": CLEAN, "synccheck": CLEAN}
NOT_RUN = SanitizerReport(clean=None, detail="compute-sanitizer could not run")
STRAY_READ = SanitizerReport(clean=False, detail="Invalid __global__ read of size 4 bytes")


def differ(count, got, expected, cause=None):
    found = {"wrong_elements": count, "first_values": (got, expected), "is_integer": isinstance(expected, int)}
    return wrong(Mismatch(what=f"{count} differ: {got} for {expected}", shape="n=4096", elements=4096, **found), cause)


def narrow(count):
    return differ(count, 1.0003, 1.0, "narrow_miss")


def hazards(*lines):
    return read_hazards("\n".join(f"========= {line}" for line in lines), completed=True)


def race(first, *others):
    lines = [f"Error: Race reported between {first}", *(f"    and {other} [8 hazards]" for other in others)]
    return {"racecheck": hazards(*lines)}


WRITE, LATER_WRITE = (f"Write access at void k<(int)1>(float *, int)+{at}" for at in ("0x10", "0x100"))
READ = "Read access at void k<(int)1>(float *, int)+0xf0"
VARYING = [differ(900, 3.0, 7.0), differ(912, 3.0, 7.0)]
STEADY = [differ(900, 3.0, 7.0)] * 3


@pytest.mark.parametrize(
    ("kind", "runs", "more"),
    [
        ("race", VARYING, {}),
        ("race", VARYING, ALL_CLEAN),
        ("race", [STEADY[0], PASSED, PASSED], ALL_CLEAN),
        ("race", STEADY, race(WRITE, READ, WRITE)),
        ("missing sync", VARYING, race(WRITE, READ)),
        ("missing sync", VARYING, race(WRITE, LATER_WRITE)),
        ("missing sync", STEADY, {"synccheck": hazards("Barrier error detected. Divergent thread(s) in block.")}),
        ("bounds error", VARYING, race(WRITE, WRITE) | {"memcheck": STRAY_READ}),
        (
            "bounds error",
            [Measurement(status="crashed", detail="CUDA_ERROR_ILLEGAL_ADDRESS", cause="stray_access")],
            {},
        ),
        ("bounds error", [wrong(Mismatch(what="it changed its input `x`", shape="n=8"), "stray_access")], {}),
        ("bounds error", [wrong(Mismatch(what="96 were left", shape="n=4096", wrong_elements=96), "unwritten")], {}),
        ("bounds error", [differ(1, "nan", 0.5)], {"memcheck": NOT_RUN}),
        ("bounds error", [differ(4096, 3.0, 7.0)], {"passing_shapes": ["n=8192"]}),
        ("lost precision", [narrow(40), narrow(43), PASSED], {}),
        ("lost precision", [differ(4000, 251.5, 252.31)] * 2, {"passing_shapes": ["n=16"]}),
        ("lost precision", [differ(12, "inf", 70000.0)], ALL_CLEAN),
        ("undetermined", STEADY, ALL_CLEAN),
        ("undetermined", [STEADY[0], STEADY[0].replace(detail="later, the same", stage="timing")], {}),
        ("undetermined", [differ(4000, 99, 100)], {}),
        ("undetermined", [differ(1, "nan", 0.5)], ALL_CLEAN),
        ("undetermined", [PASSED, PASSED], {}),
        ("undetermined", [], {}),
    ],
)
def test_kinds(kind, runs, more):
    assert classify_failure(FailureReport(runs=runs, **more)).kind == kind


def test_a_bfloat16_that_prints_as_a_whole_number_has_still_lost_precision(backend, tmp_path):
    args = '{ name = "y", dtype = "bfloat16", shape = ["n"], role = "out" },'
    body, check = "y[i] = V ? 0x437a : 0x437c;", "[check]\nrtol = 1e-5\natol = 0"  # The bits of 250 and 252.
    target = write_target(tmp_path, body, args=args, signature="unsigned short* y", tables=check)
    trial = run_task(backend, target).trial(V=1)
    assert "250 for 252" in trial.detail and trial.cause is None
    assert classify_failure(FailureReport(runs=[trial])).kind == "lost precision"


def test_the_evidence_is_in_numbers_and_names_the_shapes():
    failure = classify_failure(FailureReport(runs=[*VARYING, PASSED]))
    assert failure.failing_shapes == ("n=4096",)
    assert failure.evidence.items() >= {"runs": 3, "failed_runs": 2, "wrong_elements": 900, "elements": 4096}.items()
    assert "missing barrier is possible" in failure.root_cause


def test_a_tool_that_did_not_finish_is_not_called_clean():
    summary = "========= RACECHECK SUMMARY: 0 hazards displayed (0 errors, 0 warnings)"
    assert [read_hazards(summary, completed).clean for completed in (True, False)] == [True, None]
    assert "Device not supported" in hazards("Error: Device not supported").detail


def test_a_crash_is_not_answered_with_advice_about_wrong_elements():
    crashed = classify_failure(FailureReport(runs=(Measurement(status="crashed", detail="a trap"),)))
    assert crashed.kind == "undetermined" and "no output to compare" in crashed.advice
