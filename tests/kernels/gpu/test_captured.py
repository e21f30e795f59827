"""The check and the replay on a program's own data, and arguments that point into other buffers."""

import ctypes
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.approaches.rewrites.brief import write_brief
from mctl.control.project.project import Project
from mctl.control.project.replay import Replayer, error_of_replay, replay
from mctl.control.task.settings import Settings
from mctl.kernels.gpu import resampling
from mctl.kernels.gpu.client import _crash
from mctl.kernels.gpu.probe_data import ProbeWorkspace
from mctl.kernels.gpu.resampling import may_repeat, period_of
from mctl.kernels.gpu.workspace import Slot, lazy_host_data
from mctl.kernels.limits import capability
from mctl.kernels.load.target import read_target
from mctl.kernels.target.captured import store
from mctl.kernels.target.resizing import case_on
from mctl.kernels.target.space import Shape
from mctl.records.device import Problem
from mctl.system.worker import WorkerDiedError
from support.backends import GpuBackend, require_gpu
from support.captures import buffer, captured_shape
from support.targets import VECTORS, run_task, write_target

pytestmark = pytest.mark.slow

N = 1000
X = np.random.default_rng(0).uniform(1, 2, N).astype(np.float32)
X_AND_Y = buffer("x") + buffer("y", "inout")


def captured_target(folder, body, before, params="V = [0, 1, 2]", args=X_AND_Y, top="", **parts):
    store(folder / "k.data", [captured_shape(folder, {"n": N}, before)])
    return write_target(folder, body, params, args=args, top=f'capture = "k.data"\n{top}', **parts)


def statuses(result):
    assert result.trials[0].status == "ok", result.handoff.stop_reason
    return [trial.status for trial in sorted(result.trials, key=lambda trial: trial.params["V"])]


def test_garbage_beside_an_output_passes_and_loosens_nothing_and_no_value_is_told(backend, tmp_path):
    x, y = X * 7391, np.where(np.arange(N) % 4 == 1, np.nan, 3e37).astype(np.float32)
    x[[8, 16]] = np.nan, np.inf
    body = """
      if (i % 8 == 0) y[i] = V == 1 ? x[i] * 1.01f : V == 4 && i == 8 ? 0 : V == 3 ? x[i] * 1.000001f : x[i];
      if (V == 2 && i == 1) y[i] = 0;"""
    path = captured_target(tmp_path, body, {"x": x, "y": y}, "V = [0, 1, 2, 3, 4]")
    result = run_task(backend, path)
    assert statuses(result) == ["ok", "wrong", "wrong", "ok", "wrong"]
    assert "123 of 1000 elements of `y` differ, first at index 0" in result.trial(V=1).detail
    assert result.trial(V=1).mismatch.first_values == (1.01, 1.0)
    ledger = result.project._ledger
    told = write_brief(ledger, ledger.task(result.handoff.task_id), read_target(path)).encode()
    told += b"".join(each.read_bytes() for each in (tmp_path / ".mctl").glob("ledger.db*"))
    assert [value for value in (x[0], x[0] * np.float32(1.01)) if str(value)[:8].encode() in told] == []


@pytest.mark.parametrize(("dtype", "kind"), [("float32", "float"), ("int32", "int")])
def test_an_output_that_holds_the_last_iterations_answer_hides_nothing(backend, tmp_path, dtype, kind):
    x = (100 * X).astype(dtype)
    # The second skips one element, and the third a remainder that only a probe has.
    body = "if (V == 0 || (V == 1 && i != 700) || (V == 2 && i < n / 8 * 8)) y[i] = x[i];"
    args, signature = buffer("x", dtype=dtype) + buffer("y", "inout", dtype), f"const {kind}* x, {kind}* y"
    result = run_task(backend, captured_target(tmp_path, body, {"x": x, "y": x}, args=args, signature=signature))
    assert statuses(result) == ["ok", "wrong", "wrong"]
    assert "1 of 1000 elements of `y` differ, first at index 700" in result.trial(V=1).detail


@pytest.mark.parametrize(
    ("shape", "size", "period"),
    [((2**16,), 4, None), ((2**23,), 4, (32749,)), ((8, 99, 64, 64), 2, (1021, 64)), ((99, 2**16), 4, (7, 2**16))],
)
def test_only_a_large_buffer_has_a_period_which_is_a_prime_number_of_rows(shape, size, period):
    assert period_of(shape, size) == period


@pytest.mark.parametrize(
    ("start", "may"),
    [([0.5, 0.1, 0.7], True), ([3, 1, 3], True), ([7, 7, 7], True), ([3, 1, 2], False), ([1, 1, 2], False)],
)
def test_sorted_data_and_distinct_indices_are_not_repeated(start, may):
    assert may_repeat(np.array(start)) is may


def test_a_large_probe_is_filled_from_all_over_the_data_and_has_no_period(tmp_path, monkeypatch):
    monkeypatch.setattr(resampling, "_PERIOD_BYTES", 48)
    target = read_target(captured_target(tmp_path, "", {"x": X, "y": X}))
    case, memory = case_on(target, Shape({"n": 777}, timed=True)), np.zeros(777, np.float32)
    driver = SimpleNamespace(upload=ctypes.memmove, copy=ctypes.memmove)
    unchecked = {"reference": None, "scripts": {}, "rtol": None, "atol": None}
    problem = Problem(file=target.path, cases=target.cases, l2="warm", launch_seconds=1, **unchecked)
    probe = SimpleNamespace(case=case, seed=0, listed={"n": N}, variations={}, padded=False, beyond=(), smoothed=False)
    allocator = SimpleNamespace(allocate=lambda size: memory.ctypes.data)
    workspace = ProbeWorkspace(SimpleNamespace(driver=driver), probe, lazy_host_data(problem), allocator)
    workspace._make_original(Slot(case.buffers[0], 0, 0))
    assert set(memory) == set(X[np.arange(11) * 999 // 10])
    assert not any(np.array_equal(memory[shift:], memory[:-shift]) for shift in range(1, 700))


def test_an_output_that_is_called_an_input_is_refused_though_it_keeps_its_bytes(backend, tmp_path):
    before, args = {"x": X, "y": 0 * X, "z": X}, X_AND_Y + buffer("z")
    path = captured_target(tmp_path, "y[i] = z[i] = x[i];", before, args=args, signature="float* x, float* y, float* z")
    assert "the kernel writes `z`, which is marked as an input" in run_task(backend, path).handoff.stop_reason


@pytest.mark.parametrize(
    ("body", "before"),
    [
        ("y[i] = 2 * x[V ? 0 : i];", {"x": 0 * X, "y": 0 * X}),
        ("y[i] = x[i] * y[V ? i / 2 * 2 : i];", {"x": 0 * X + 1, "y": 0 * X + 1}),
        ("if (!V && y[i] < 0) y[i] = 0 * x[i];", {"x": X, "y": X}),
    ],
    ids=["zeros", "ones", "settled"],
)
def test_data_on_which_any_kernel_would_pass_gives_way_to_data_that_shows_a_fault(backend, tmp_path, body, before):
    assert statuses(run_task(backend, captured_target(tmp_path, body, before, "V = [0, 1]"))) == ["ok", "wrong"]


def test_an_input_that_the_programs_mask_hides_is_probed_under_another_mask(backend, tmp_path):
    before = {"x": X, "y": X, "mask": np.zeros(N, np.int32)}
    args, signature = X_AND_Y + buffer("mask", dtype="int32"), "float* x, float* y, int* mask"
    body = "y[i] += mask[i] ? x[i] * (1 + V) : 1;"
    path = captured_target(tmp_path, body, before, "V = [0, 1]", args=args, signature=signature)
    assert statuses(run_task(backend, path)) == ["ok", "wrong"]


def test_a_poisoned_output_may_be_nan_where_the_baselines_is_and_must_still_be_written(backend, tmp_path):
    args, x = buffer("x") + VECTORS.splitlines()[2], np.where(np.arange(N) == 3, np.float32("nan"), X)
    path = captured_target(tmp_path, "if (V == 0 || i != 3) y[i] = x[i];", {"x": x}, "V = [0, 1]", args=args)
    result = run_task(backend, path)
    assert statuses(result) == ["ok", "wrong"]
    assert "never written, first at index 3" in result.trial(V=1).detail


def test_a_baseline_that_does_not_bear_other_integers_keeps_the_programs_own(backend, tmp_path):
    before = {"x": X, "y": X, "step": np.array([8], np.int32)}
    args = X_AND_Y + buffer("step", "inout", "int32", "[1]")
    body = "if (*step != 8) *(volatile int*)8 = 0; if (V == 0 || i != 5) y[i] = x[i];"
    path = captured_target(tmp_path, body, before, "V = [0, 1]", args=args, signature="float* x, float* y, int* step")
    assert statuses(run_task(backend, path)) == ["ok", "wrong"]


def test_views_null_pointers_and_symbols_reach_the_kernel_as_the_program_passed_them(backend, tmp_path):
    args = buffer("store", "inout", shape='["2 * n + 1"]', more=", passed = false")
    args += """
      { name = "x", dtype = "float32", view = "store", start = 1 },
      { name = "p", fields = [
        { name = "bias", null = true }, { name = "y", dtype = "float32", view = "store", start = "n + 1" }] },"""
    symbols = f'symbols = [{{ name = "first", dtype = "float32", view = "store" }}, {buffer("w", shape="[2]")}]'
    preamble = "struct P { float* bias; float* y; }; __device__ float* first; __constant__ float w[2];"
    body = """
      if ((unsigned long long)x % 16 != 4 || p.bias || p.y != x + n || first != x - 1) return;
      p.y[i] = x[i] * w[i % 2];
      if (V == 1 && i == 0) *first = 0;
      if (V == 2 && i == 0) p.y[n] = 0;"""
    before = {"store": np.concatenate([X[:1], X, X]), "w": X[:2]}
    parts = {"signature": "const float* x, P p", "preamble": preamble}
    result = run_task(backend, captured_target(tmp_path, body, before, args=args, top=symbols, **parts))
    assert statuses(result) == ["ok", "wrong", "wrong"]
    assert "1 of 2001 elements of `store` differ, first at index 0" in result.trial(V=1).detail
    assert "it wrote outside `store`, first at index 2001" in result.trial(V=2).detail


def test_a_buffer_that_is_viewed_as_another_type_has_no_tolerance(backend, tmp_path):
    args = buffer("y", "inout", shape='["2 * n"]') + '{ name = "counts", dtype = "int32", view = "y", start = "n" },'
    body, before = "y[i] += 1; counts[i] = i + V;", {"y": np.concatenate([X, 0 * X])}
    path = captured_target(tmp_path, body, before, "V = [0, 1]", args=args, signature="float* y, int* counts")
    assert statuses(run_task(backend, path)) == ["ok", "wrong"]


def test_one_replayer_tells_of_each_launch_whether_the_baseline_is_faithful(backend, tmp_path):
    body = "if (i % 2) y[i] = 2 * x[i]; if (n == 7) y[n] = 0; if (n == 9) *(volatile int*)8 = 0;"
    body += "if (n == 12 && i == 1) y[i] += 0 * x[n]; if (n == 13 && i == 1) { static int calls; y[i] = calls++; }"
    target = read_target(
        write_target(tmp_path, body, args=X_AND_Y, top='capture = "k.data"\nrestrictions = ["n > 99"]')
    )
    project = Project(tmp_path, Settings(), backend, target_kinds)

    def shape(n, factor=2.0):
        x, odd = X[:n], np.arange(n) % 2
        before, after = np.where(odd, 5, np.nan).astype(np.float32), np.where(odd, factor * x, np.nan)
        return captured_shape(tmp_path, {"n": n}, {"x": x, "y": before}, {"y": after})

    with closing(Replayer(project)) as replayer:

        def outcome(*shapes):
            found = replayer.replay(target, shapes).measurement
            return f"{found.status}: {found.detail}"

        assert outcome(shape(N), shape(33, 2.000001)) == "ok: "
        assert outcome(shape(N), shape(34, 2.1)) == "wrong: 17 of 34 elements of `y` differ, first at index 1, on n=34"
        assert outcome(shape(7)) == "wrong: it wrote outside `y`, first at index 7 of 7, on n=7"
        assert outcome(shape(9)).startswith("crashed")
        for n, factor, fix in ((34, 2.1, "these sources"), (7, 2, "outside"), (12, 2, "outside"), (13, 2, "a race")):
            assert fix in error_of_replay(replayer.replay(target, [shape(n, factor)])).fix
        assert "`x` has 44 bytes in the target, and 40 in the" in outcome(shape(10).replace(sizes={"n": 11}))
        changed_input = captured_shape(tmp_path, {"n": N}, {"x": X, "y": 2 * X}, {"x": -X})
        assert "elements of `x` differ" in outcome(changed_input)


def test_a_crash_on_captured_data_does_not_repeat_what_the_worker_printed(tmp_path):
    unchecked = {"reference": None, "scripts": {}, "rtol": None, "atol": None, "l2": "cold", "launch_seconds": 1}
    error, details = WorkerDiedError("exited with status 1\nx[0] = 7391"), []
    for args in (VECTORS, X_AND_Y):
        target = read_target(write_target(tmp_path, "", args=args, top='capture = "k.data"'))
        details.append(_crash(error, Problem(file=target.path, cases=target.cases, **unchecked)).detail)
    assert details == [f"the GPU worker {error}", "the GPU worker exited with status 1"]


def test_a_replay_finds_the_outputs_that_the_launch_left_as_they_were(backend, tmp_path):
    args = buffer("x") + buffer("y") + buffer("order", dtype="int32") + buffer("rank", dtype="int32")
    body, signature = "y[i] = x[order[i]]; rank[order[i]] = i;", "float* x, float* y, int* order, int* rank"
    target = read_target(write_target(tmp_path, body, args=args, signature=signature, top='capture = "k.data"'))
    order = np.arange(N, dtype=np.int32)[::-1]
    shapes = [captured_shape(tmp_path, {"n": N}, {"x": X, "y": X[order], "order": order, "rank": order})]
    project = Project(tmp_path, Settings(), backend, target_kinds)
    with closing(Replayer(project)) as replayer:
        found = replayer.replay(target, shapes, find_outputs=True)
    assert (found.measurement.status, found.written) == ("ok", ("y", "rank"))


MAP_ARGS = buffer("x", shape='["n + 4"]', more=", passed = false") + buffer("y", "inout")
MAP = 'tensor_map = { buffer = "x", start = 4, data_type = 7, sizes = ["n"], box = [128] }'
MAP_ARGS += (
    f'{{ name = "p", fields = [{{ name = "factor", dtype = "float32", value = 2 }}, {{ name = "map", {MAP} }}] }},'
)
MAP_TYPES = "struct alignas(64) Map { unsigned long long words[16]; }; struct P { float factor; Map map; };"


def replay_with_a_map(backend, folder, body, qualifier):
    parts = {"preamble": MAP_TYPES, "signature": f"float* y, {qualifier} P p", "top": 'capture = "k.data"'}
    target = read_target(write_target(folder, body, args=MAP_ARGS, shapes="[{ n = 996 }]", **parts))
    shape = captured_shape(folder, {"n": 996}, {"x": X, "y": 0 * X[4:]}, {"y": 2 * X[4:]})
    found = replay(Project(folder, Settings(), backend, target_kinds), target, [shape])
    return found.status, found.detail


def test_a_tensor_map_in_a_struct_holds_its_buffers_address(backend, tmp_path):
    if isinstance(backend, GpuBackend):
        pytest.skip("only the emulated driver's descriptor can be read")
    body = "if (p.map.words[1] == n) y[i] = p.factor * ((float*)p.map.words[0])[i];"
    assert replay_with_a_map(backend, tmp_path, body, "const") == ("ok", "")


COPY_ENGINE = r"""
  __shared__ __align__(128) float tile[128];
  __shared__ __align__(8) unsigned long long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier);
  if (threadIdx.x) return;
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(at) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 512;" ::"r"(at) : "memory");
  asm volatile("cp.async.bulk.tensor.1d.shared::cluster.global.tile.mbarrier::complete_tx::bytes"
               " [%0], [%1, {%2}], [%3];"
               ::"r"(to), "l"(&p.map), "r"(i), "r"(at) : "memory");
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(at) : "memory");
  for (int j = 0; j < 128 && i + j < n; j++) y[i + j] = p.factor * tile[j];"""


@pytest.mark.gpu
def test_the_copy_engine_loads_through_a_tensor_map_in_a_struct(tmp_path):
    require_gpu()
    with closing(GpuBackend().device()) as device:
        if capability(device.probe().limits.arch) < 90:
            pytest.skip("this GPU has no copy engine for tensors")
    assert replay_with_a_map(GpuBackend(), tmp_path, COPY_ENGINE, "const __grid_constant__") == ("ok", "")


@pytest.mark.parametrize(
    ("term", "lost", "status"),
    [
        ("x[j]", "false", "ok"),
        ("x[j]", "j >= 65536 && j % 1024 == 0", "wrong"),  # No more than rounding might lose.
        ("x[j] + 0 * sqrtf(fabsf(x[j] - 1.6f) - (n > 9999 && *x < 2.2f ? 0.4f : 0))", "false", "wrong"),
    ],
    ids=["more exact", "a few lost terms", "NaN on smooth data"],
)
def test_a_long_sum_of_repeated_data_is_judged_on_smooth_data(backend, tmp_path, term, lost, status):
    body = f"""
      if (i) return;
      float one_by_one = 0;
      double exact = 0;
      for (int j = 0; j < n; j++) one_by_one += {term}, exact += {lost} ? 0 : {term};
      y[0] = V ? exact : one_by_one;"""
    args = buffer("x") + '{ name = "y", dtype = "float32", shape = [1], role = "out" },'
    path = captured_target(tmp_path, body, {"x": np.where(X < 1.5, 1.1, 2.1).astype("f4")}, "V = [0, 1]", args=args)
    trial = run_task(backend, path, compare={"V": "1"}).trial(V=1)
    assert trial.status == status, trial.detail


def test_an_index_that_is_kept_in_16_bits_fails_though_the_programs_own_fit(backend, tmp_path):
    before = {"x": X, "at": np.random.default_rng(0).permutation(N).astype(np.int32)}
    args = buffer("x") + buffer("at", dtype="int32") + VECTORS.splitlines()[2]
    body, signature = "y[V ? (unsigned short)at[i] : at[i]] = x[i];", "float* x, int* at, float* y"
    path = captured_target(tmp_path, body, before, "V = [0, 1]", args=args, signature=signature)
    assert "indices up to that size in `at`" in run_task(backend, path, compare={"V": "1"}).trial(V=1).detail
