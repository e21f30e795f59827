"""The worker survives what kernels do to it, and a good kernel is found and confirmed."""

import shutil
from contextlib import closing
from unittest.mock import Mock, call

import pytest

from mctl.cli.wiring import LocalBackend
from mctl.kernels.builder import Builder
from mctl.kernels.gpu.assertions import assertion_in
from mctl.kernels.gpu.client import WorkerDevice
from mctl.kernels.gpu.lock import gpu_lock
from mctl.kernels.gpu.sanitizer import find_sanitizer, read_report
from mctl.kernels.gpu.workspace import ReusedMemory
from mctl.kernels.load.target import read_target
from mctl.records.device import Problem
from mctl.records.errors import AbortedError
from mctl.system.threads import in_background
from support.backends import EmulatedBackend, require_gpu
from support.targets import run_task, write_target
from support.waiting import until

SLOWED = "SPIN(V); y[i] = x[i];"


def test_a_faster_kernel_is_confirmed_on_fresh_samples(backend, tmp_path):
    shapes = "[{ n = 1000 }, { n = 300, weight = 2 }, { n = 7, timed = false }]"
    result = run_task(backend, write_target(tmp_path, SLOWED, "V = [600, 300, 900]", shapes=shapes))
    handoff, (finished,) = result.handoff, result.project.passes()
    assert (handoff.verdict, handoff.evidence, handoff.bound) == ("improved", "measured", "code")
    assert handoff.champion.params == {"V": 300}
    assert 1.01 < handoff.speedup.low <= handoff.speedup.estimate <= handoff.speedup.high
    assert handoff.speedup.estimate == pytest.approx(handoff.baseline.score / handoff.champion.score)
    assert [block.baseline_first for block in finished.blocks].count(True) == 6
    assert [shape.label for shape in handoff.shapes] == ["n=1000", "n=300"]


def test_an_illegal_address_costs_only_its_own_trial(backend, tmp_path):
    body = "SPIN(V); y[V == 2 ? i + (1ll << 44) : i] = x[i];"
    result = run_task(backend, write_target(tmp_path, body, "V = { min = 0, max = 7 }"))
    assert result.trial(V=2).status == "crashed"
    assert [trial.score > 0 for trial in result.trials if trial.status == "ok"] == [True] * 7
    assert result.handoff.bound == "code"


def test_a_launch_past_its_limit_is_a_timeout_and_the_search_goes_on(backend, tmp_path):
    body = "SPIN(V == 1 ? 6000000 : V); y[i] = x[i];"
    target = write_target(tmp_path, body, "V = [0, 1, 2]", tables="[budget]\nlaunch_seconds = 1")
    result = run_task(backend, target)
    assert [result.trial(V=each).status for each in (0, 1, 2)] == ["ok", "timeout", "ok"]


def test_identical_code_with_an_identical_launch_is_timed_once(backend, tmp_path):
    result = run_task(backend, write_target(tmp_path, "y[i] = x[i] + 0 * V;"))
    assert result.trials[0].samples_ms == result.trials[1].samples_ms
    assert (result.handoff.verdict, result.handoff.finalist) == ("same", None)
    assert any("`V` changed neither the cubin nor the launch" in note for note in result.handoff.notes)


def test_buffers_larger_than_the_card_are_bad_input(backend, tmp_path):
    args = '{ name = "y", dtype = "float32", shape = ["n", "n", "n", "n"], role = "out" },'
    handoff = run_task(backend, write_target(tmp_path, "y[i] = V;", args=args, signature="float* y")).handoff
    assert handoff.state == "refused"
    assert "k.toml: shapes: the buffers need" in handoff.error.problem


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulated driver needs g++")
def test_a_card_that_fails_midway_is_not_blamed_on_the_candidate(tmp_path, monkeypatch):
    monkeypatch.setenv("EMULATED_GPU_BROKEN_IF", str(tmp_path / "broken"))

    class Breaking(EmulatedBackend):
        def device(self):
            device = super().device()
            evaluate = device.evaluate
            device.evaluate = lambda *arguments: (tmp_path / "broken").touch() or evaluate(*arguments)
            return device

    result = run_task(Breaking(), write_target(tmp_path, SLOWED))
    assert (result.handoff.state, result.handoff.bound) == ("blocked", "mixed")
    assert [trial.status for trial in result.trials] == ["ok", "interrupted"]


@pytest.mark.gpu
def test_shared_memory_above_48_kib_needs_no_opt_in_and_too_much_is_pruned(tmp_path):
    require_gpu()
    body = "extern __shared__ float s[]; s[KIB * 256 - 1 - threadIdx.x] = x[i]; y[i] = s[KIB * 256 - 1 - threadIdx.x];"
    target = write_target(tmp_path, body, "KIB = [4, 60, 4000]", tables='shared_bytes = "KIB * 1024"')
    result = run_task(LocalBackend(), target)
    assert [result.trial(KIB=each).status for each in (4, 60, 4000)] == ["ok", "ok", "pruned"]


@pytest.mark.gpu
def test_the_sanitizer_rejects_a_stray_read_that_changes_no_output(tmp_path):
    require_gpu()
    if not find_sanitizer():
        pytest.skip("compute-sanitizer is not installed")
    body = "SPIN(V); y[i] = x[i]; if (V == 0 && x[i + 1] == 12345) y[i] = 0;"
    result = run_task(LocalBackend(), write_target(tmp_path, body, "V = [300, 100, 0]"))
    assert result.trial(V=0).status == "wrong"
    assert "compute-sanitizer: Invalid __global__ read" in result.trial(V=0).detail
    assert result.handoff.champion.params == {"V": 100}
    assert result.evidence("sanitizer").status == "passed"


@pytest.mark.parametrize(
    ("output", "completed", "clean"),
    [
        ("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors", True, True),
        ("========= ERROR SUMMARY: 0 errors", False, None),
        ("========= Invalid __global__ read of size 4 bytes\n========= ERROR SUMMARY: 1 error", False, False),
        ("========= Error: Device not supported\n========= ERROR SUMMARY: 1 error", False, None),
        ("", True, None),
    ],
)
def test_only_a_finished_run_with_no_errors_is_clean(output, completed, clean):
    assert read_report(output, completed).clean is clean


def test_one_slow_launch_among_quick_ones_is_a_timeout(backend, tmp_path):
    body = "if (V && i == 0 && ++launches == 3) { SPIN(5000000); } y[i] = x[i];"
    parts = {"top": 'workspace = ["launches"]', "tables": "[budget]\nlaunch_seconds = 1"}
    target = write_target(tmp_path, body, preamble="__device__ int launches;", **parts)
    assert run_task(backend, target).trial(V=1).status == "timeout"


def test_a_warm_cache_is_labelled(backend, tmp_path):
    handoff = run_task(backend, write_target(tmp_path, SLOWED, "V = [600, 300]"), l2="warm").handoff
    assert (handoff.verdict, handoff.l2) == ("improved", "warm")


@pytest.mark.skipif(not shutil.which("g++"), reason="the emulated driver needs g++")
def test_an_interrupted_call_leaves_the_device_usable_and_a_wait_for_the_card_is_counted(tmp_path):
    backend, target = EmulatedBackend(), read_target(write_target(tmp_path, SLOWED, "V = [1, 60000000]"))
    with (
        closing(backend.device()) as device,
        closing(Builder(target, (info := device.probe()).limits, backend.compiler(), 60)) as builder,
    ):
        quick, slow = (builder.build({"V": each})[1] for each in (1, 60000000))
        unchecked = {"reference": None, "scripts": {}, "rtol": None, "atol": None}
        device.prepare(
            Problem(file=target.path, cases=target.cases, l2="cold", launch_seconds=100, **unchecked), quick, 0
        )
        with gpu_lock(info.uuid):
            hanging = in_background(lambda: device.evaluate(slow, None))
            until(lambda: WorkerDevice.waited_seconds(device) > 0.2)
        device.interrupt()
        assert isinstance(hanging.exception(60), AbortedError)
        assert device.evaluate(quick, None).status == "ok"


def test_a_profile_task_measures_the_ceilings_and_a_wrong_pass_names_its_shapes(backend, tmp_path):
    shapes = "[{ n = 1024 }, { n = 1000, timed = false }]"
    target = write_target(
        tmp_path,
        "y[i] = x[i]; if (V && i == 0) y[(n + 127) / 128 * 128 - 1] = x[n - 1];",
        top='bytes = "8 * n"',
        shapes=shapes,
    )
    profile = run_task(backend, target, profile=True).handoff.diagnosis.champion_profile
    assert profile.roofline.ceilings.copy_gb_s > 0 and profile.roofline.ceilings.fp32_gflop_s > 0
    failure = run_task(backend, target).handoff.diagnosis.failure
    assert (failure.kind, failure.failing_shapes, failure.passing_shapes) == ("bounds error", ("n=1000",), ("n=1024",))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="the emulated driver needs g++")
def test_a_worker_under_a_tool_sets_itself_up_and_runs_every_shape(tmp_path, monkeypatch):
    tool = ("sh", "-c", '"$@"; echo "========= ERROR SUMMARY: 0 errors"', "sh")
    monkeypatch.setattr("mctl.kernels.gpu.client.find_sanitizer", lambda: tool)
    monkeypatch.setattr("support.backends.NoSanitizer.probe", WorkerDevice.probe)
    result = run_task(EmulatedBackend(), write_target(tmp_path, "SPIN(V ? 0 : 2000); y[i] = x[i];"))
    assert result.evidence("sanitizer").status == "passed"


def test_memory_that_a_probe_frees_serves_the_next_and_is_all_given_back():
    driver = Mock(allocate=Mock(side_effect=range(1, 9)))
    memory = ReusedMemory(driver)
    small, large = memory.allocate(64), memory.allocate(2**30)
    memory.free(small)
    assert (memory.allocate(64), memory.allocate(64)) == (small, 3)
    memory.free(large)
    other = memory.allocate(2**29)
    assert driver.free.call_args_list == [call(large)]
    memory.free(other)
    memory.release()
    assert driver.free.call_args_list == [call(large), call(other)]


def test_an_assertion_is_found_among_all_that_the_worker_printed():
    printed = "x" * 100_000 + "\n/tmp/copy/src/k.cu:6: void k<4>(float *): block: [0,0,0], thread: [3,0,0] "
    printed += 'Assertion `n < 4 && "a/b"` failed.\nmore\n'
    assert assertion_in(printed) == 'k.cu:6: n < 4 && "a/b"' and assertion_in("Assertion `") is None
