import os
import subprocess
import sys

import pytest

from mctl.control.diagnosis.constraints import HardConstraints, compile_inputs, scope_of
from mctl.control.diagnosis.learn_constraints import learn_constraints
from mctl.control.task.trial_summaries import TrialStatistics
from mctl.kernels.compile.cubin import blames_the_code
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.target import read_target
from mctl.records.build import CompilerInfo, Resources
from mctl.records.diagnosis import Attempt
from mctl.records.trial import Trial

BUILT = Resources(registers=200, spill_bytes=0, stack_bytes=0, shared_bytes=0)
PARAMS = {"TILE": 256, "BLOCKS": 4}
ASSERTION = 'k.cu(4): error: static assertion failed with "too wide"'
CAUSES = {
    "CUDA_ERROR_OUT_OF_MEMORY": "driver_refusal",
    "the restriction `TILE < 256` is false for n=64": "restriction",
    "ruled out by task t0: trial 2: an error": "ruled_out",
}
SOURCE = "template <int WORDS> __global__ void k(float* y) { y[0] = WORDS; }"
TARGET = """
source = "k.cu"
kernel = "k<WORDS>"
flags = ["-DX=1"]
args = [{ name = "y", dtype = "float32", shape = ["n"], role = "out" }]
shapes = [{ n = 64 }]
params = { TILE = [64, 256], ROWS = [1, 2], BLOCKS = [1, 4] }
derived = { AREA = "TILE * ROWS", WORDS = "AREA + 1" }
launch = { grid = ["BLOCKS"], block = [32] }
"""


def learned(status, detail, params=PARAMS, resources=None, inputs=None):
    cause = "invalid_code" if blames_the_code(detail) else CAUSES.get(detail)
    trial = Trial(id=5, pass_id=1, params=params, status=status, detail=detail, cause=cause, resources=resources)
    champion = Trial(id=1, pass_id=1, params={}, status="ok")
    attempt = Attempt(
        task_id="t1", id=1, approach="sweep", expected_evidence=(), champion=champion, compile_inputs=inputs
    )
    return HardConstraints(learn_constraints(attempt, None, (), TrialStatistics([trial])))


@pytest.mark.parametrize(
    ("status", "detail", "resources"),
    [
        ("compile_failed", ASSERTION, None),
        ("compile_failed", "k.cu(2): catastrophic error: #error directive: no such tile", None),
        ("compile_failed", "ptxas error   : Entry function 'k' uses too much shared data (0x10000 bytes)", None),
        ("pruned", "2048 threads in a block; the limit is 1024", None),
        ("launch_failed", "1024 threads of 200 registers each do not fit the register file", BUILT),
        ("launch_failed", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", BUILT),
    ],
)
def test_a_certain_failure_rules_out_that_configuration_alone(status, detail, resources):
    hard = learned(status, detail, resources=resources)
    assert hard.ruling_out(PARAMS) == f"ruled out by task t1: trial 5: {detail}"
    assert hard.ruling_out(PARAMS | {"BLOCKS": 1}) is None
    assert hard.ruling_out(PARAMS | {"TILE": 512}) is None
    assert hard.ruling_out({"TILE": 256}) is None


@pytest.mark.parametrize(
    ("status", "detail", "resources"),
    [
        ("timeout", "the compile ran past its limit of 60 s", None),
        ("compile_failed", "error: the compiler was killed by SIGKILL", None),
        ("compile_failed", "ptxas fatal   : Memory allocation failure", None),
        ("compile_failed", "k.cu(9): internal error: assertion failed", None),
        ("compile_failed", 'k.cu(1): catastrophic error: cannot open source file "cub/cub.cuh"', None),
        ("compile_failed", "NVRTC_ERROR_OUT_OF_MEMORY", None),
        ("launch_failed", "CUDA_ERROR_OUT_OF_MEMORY", BUILT),
        ("pruned", "the restriction `TILE < 256` is false for n=64", None),
        ("pruned", "ruled out by task t0: trial 2: an error", None),
        ("wrong", "3 of 64 elements of `y` differ", BUILT),
        ("crashed", "CUDA_ERROR_ILLEGAL_ADDRESS", BUILT),
        ("interrupted", "", None),
    ],
)
def test_a_failure_that_might_not_come_again_rules_out_nothing(status, detail, resources):
    assert learned(status, detail, resources=resources).ruling_out(PARAMS) is None


def test_only_a_compile_error_spreads_over_what_the_compiler_never_sees():
    other = PARAMS | {"BLOCKS": 1}
    assert learned("compile_failed", ASSERTION, inputs=["TILE"]).ruling_out(other)
    assert not learned("launch_failed", "too many registers", resources=BUILT, inputs=["TILE"]).ruling_out(other)


def test_values_that_only_python_calls_equal_are_kept_apart():
    hard = learned("compile_failed", ASSERTION, {"X": 1.0})
    assert [bool(hard.ruling_out({"X": value})) for value in (1.0, 1, True)] == [True, False, False]


def written(folder, target=TARGET, source=SOURCE):
    (folder / "k.cu").write_text(source)
    (folder / "k.toml").write_text(target)
    return read_target(folder / "k.toml")


def scope(target, arch="sm_90", version="13.3"):
    return scope_of(
        target, nominal_limits(arch), CompilerInfo(name="NVRTC", version=version, path="", architectures=())
    )


def test_a_parameter_reaches_the_compiler_through_derived_values(tmp_path):
    assert compile_inputs(written(tmp_path)) == ("TILE", "ROWS")


def test_the_scope_outlasts_a_wider_search_and_nothing_that_could_mend_a_failure(tmp_path):
    target = written(tmp_path)
    assert scope(written(tmp_path, TARGET.replace("[64, 256]", "[32, 256]") + "budget.trials = 5")) == scope(target)
    edits = [
        ("-DX=1", "-DX=2"),
        ("AREA + 1", "AREA"),
        ("n = 64", "n = 32"),
        ("[32]", "[64]"),
        ("ROWS = [", "Z=1,ROWS=["),
    ]
    scopes = [scope(written(tmp_path, TARGET.replace(*edit))) for edit in edits]
    scopes += [scope(written(tmp_path, source=f"{SOURCE};")), scope(target, "sm_80"), scope(target, version="13.0")]
    assert len({scope(target), *scopes}) == 1 + len(scopes)


def test_the_scope_is_the_same_in_another_process(tmp_path):
    target = written(tmp_path)
    script = "import runpy, sys, pathlib; m = runpy.run_path(sys.argv[1])\n"
    script += "print(m['scope'](m['read_target'](pathlib.Path(sys.argv[2]))))"
    command = [sys.executable, "-P", "-c", script, __file__, str(target.path)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert printed.strip() == scope(target)
