"""What only unusual data, other strides or huge buffers show, and the right kernels that must pass all the same.

Each test compiles one kernel. `v` is a run-time parameter: 0 is the baseline, and each other value changes one line.
"""

from contextlib import closing, contextmanager
from datetime import UTC, datetime

import numpy as np
import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.benches.measured import MeasuredBench
from mctl.control.probes import huge, runner, suite
from mctl.control.probes.huge import huge_specs
from mctl.control.probes.sizes import Axis, SizeSurvey
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.kernels.builder import Builder
from mctl.kernels.gpu.resampling import is_sorted, other_integers
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.device import Buffer, Case, Init
from mctl.records.plan import TaskRequest
from mctl.records.rewrite import Submission
from mctl.records.task import Task
from support.backends import EmulatedBackend, GpuBackend, require_gpu
from support.targets import SPIN, run_task, write_target

C_TYPES = {"float32": "float", "int32": "int"}


def buffer(name, dtype="float32", role="in", init=None, shape='"n"'):
    given = f", init = {init}" if init else ""
    entry = f'{{ name = "{name}", dtype = "{dtype}", shape = [{shape}], role = "{role}"{given} }},'
    return entry, f"{C_TYPES[dtype]}* {name}"


def scalar(name, value, dtype="int32"):
    return f'{{ name = "{name}", dtype = "{dtype}", value = {value} }},', f"{C_TYPES[dtype]} {name}"


def outputs(names, dtype="float32"):
    return [buffer(name, dtype, "out") for name in names]


@contextmanager
def failures(backend, folder, arguments, body, n=256, **given):
    """A function from `v` to the reason why that finalist fails, which is empty if it passes."""
    entries, declarations = zip(*arguments, scalar("v", '"V"'), strict=True)
    parts = {"shapes": f"[{{ n = {n} }}]", "top": f'domain = "n == {n}"', "signature": ", ".join(declarations)}
    path = write_target(folder, body, f"V = {list(range(12))}", args="".join(entries), **parts | given)
    request = TaskRequest(target=str(path))
    plan = Project(folder, Settings(), backend, target_kinds).plan(request)
    task = Task(id="test", created_at=datetime.now(UTC), started_by="a test", request=request, plan=plan)
    with closing(MeasuredBench(task, backend, lambda _: None)) as bench:
        bench.preflight()
        assert bench.score_baseline().outcome.status == "ok"
        yield lambda v: failure.detail if (failure := bench.examine({"V": v}).failure) else ""


@pytest.mark.slow
def test_nan_must_be_treated_alike_only_where_the_baseline_means_it(backend, tmp_path):
    body = """
      float sum = 0, count = 0, top = -3e38f, spread = -3e38f, first = x[i * 32], total = 0;
      int at = 0;
      for (int k = 0; k < 32; k++) {
        const float own = x[i * 32 + k], back = x[i * 32 + 31 - k], other = v == 6 ? back : own;
        if (other == other || v == 2) sum += other;
        count += own == own || v == 3, total += own == own ? own : 0;
        top = v == 7 ? (own > top ? own : top) : v == 5 ? (top > own ? top : own) : fmaxf(top, own);
        spread = v == 4 ? fmaxf(spread, own) : spread != spread || spread > other ? spread : other;
        const float next = v == 8 ? back : own;
        first = first > next ? first : next;
        if (v == 9 ? own > x[i * 32 + at] || x[i * 32 + at] != x[i * 32 + at] : own > x[i * 32 + at]) at = k;
      }
      const float own = x[i];
      a[i] = own != own && v != 1 ? 7 : own;
      b[i] = sum, c[i] = total / count, d[i] = top, e[i] = spread, f[i] = first, g[i] = at;
      const float padding = x[i ^ (v == 10 ? 2 : 1)];
      h[i] = own + (padding != padding ? padding : 0);"""
    arguments = [buffer("x", shape='"n", 32'), *outputs("abcdefh"), buffer("g", "int32", "out")]
    with failures(backend, tmp_path, arguments, body, n=64) as why:
        for v, output in {1: "a", 2: "b", 3: "c", 4: "e", 5: "d"}.items():
            assert "NaN in" in (said := why(v)), (v, said)
            assert f"of `{output}`" in said
        assert [why(v) for v in range(6, 11)] == [""] * 5


@pytest.mark.slow
def test_a_tie_must_fall_as_in_the_baseline_unless_rounding_or_order_decides_it(backend, tmp_path):
    body = """
      const float own = x[i];
      a[i] = v == 1 ? own >= t : v == 4 ? !(own < t || own == t || own != own) : own > t;
      b[i] = v == 2 ? roundf(own * 16) : rintf(own * 16);
      c[i] = v == 3 ? own >= 0.5f : own > 0.5f;
      d[i] = v == 5 ? own * (1 / t) : own / t;
      const float next = x[(i + 1) % n];
      e[i] = v == 6 && own != 0 && own > -1e30f ? own >= next : own > next;"""
    arguments = [buffer("x"), *outputs("abcde"), scalar("t", 0.3, "float32")]
    with failures(backend, tmp_path, arguments, body, n=1024) as why:
        for v, output in {1: "a", 2: "b", 3: "c"}.items():
            assert "exact ties in `x`" in (said := why(v)), (v, said)
            assert f"of `{output}`" in said
        assert [why(v) for v in (4, 5, 6)] == [""] * 3


@pytest.mark.slow
def test_floats_from_a_file_promise_no_range_but_stay_sorted(backend, tmp_path):
    rng = np.random.default_rng(0)
    for name, data in {"x": rng.random(256), "w": np.ones(256), "edges": np.sort(rng.random(256))}.items():
        np.save(tmp_path / f"{name}.npy", data)
    body = """
      a[i] = (v == 1 ? fabsf(x[i]) : v == 2 && x[i] > 20 ? 20 : x[i]) * (v == 3 ? 1 : w[i]);
      int low = 0, high = n;
      while (low < high) {
        const int middle = v == 4 ? (low + high) / 2 : low;
        if (edges[middle] < x[i]) low = middle + 1; else high = middle;
      }
      b[i] = low;"""
    arguments = [*(buffer(name, init=f'"{name}.npy"') for name in ("x", "w", "edges")), *outputs("ab")]
    with failures(backend, tmp_path, arguments, body) as why:
        assert ["normal data in" in why(v) for v in (1, 2, 3)] == [True] * 3
        assert why(4) == ""


@pytest.mark.slow
def test_integers_take_values_that_their_sample_lacks_where_the_baseline_provides_for_them(backend, tmp_path):
    np.save(tmp_path / "lens.npy", np.full(256, 4))
    np.save(tmp_path / "label.npy", np.random.default_rng(0).integers(256, size=256))
    body = """
      float sum = 0;
      for (int k = 0; k < (v == 1 || (v == 4 && lens[i] < 0) ? 4 : lens[i]); k++) sum += x[(i + k) % n];
      a[i] = sum;
      b[i] = label[i] < 0 && v != 2 ? 0 : x[(label[i] + n) % n];
      c[i] = wide[i] < 0 && v != 3 ? 0 : wide[i] * 0.5f;"""
    arguments = [buffer("x"), *(buffer(name, "int32", init=f'"{name}.npy"') for name in ("lens", "label"))]
    arguments += [buffer("wide", "int32", init="{ low = -1, high = 50000000 }"), *outputs("abc")]
    with failures(backend, tmp_path, arguments, body) as why:
        assert "values down to 1 in `lens`" in why(1)
        assert "markers of -1 in `label`" in why(2)
        assert "lowest values of `wide`" in why(3)
        assert why(4) == ""  # A length of -1 is only a length of 0 to the baseline, and no marker.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "said"),
    [
        (
            "if (!v) atomicAdd(y + to[i], x[i]);"
            "else for (int k = 0; k < n; k++) if (to[k] == i) { y[i] += x[k]; break; }",
            "repeated values in `to`",
        ),
        ("if (i == 0) for (int k = 0; k < n; k++) y[to[v ? n - 1 - k : k]] = x[v ? n - 1 - k : k];", ""),
    ],
    ids=["added", "stored in any order"],
)
def test_an_index_may_repeat_if_the_baseline_combines_its_items(backend, tmp_path, body, said):
    (tmp_path / "inputs.py").write_text("def shuffled(rng, n):\n    return rng.permutation(n)\n")
    arguments = [buffer("x"), buffer("to", "int32", init='"inputs.py:shuffled"')]
    with failures(backend, tmp_path, [*arguments, buffer("y", role="out", init='"zeros"')], body) as why:
        found = why(1)
    assert (bool(found), said in found) == (bool(said), True), found


@pytest.mark.slow
def test_integers_in_place_must_be_added_to_and_locks_and_counters_keep_their_start(backend, tmp_path):
    body = """
      while (*(volatile int*)(lock + i)) {}
      total[i] = (v == 1 ? 0 : total[i]) + x[i];
      if (i == 0) {
        const int start = atomicAdd(next, n);
        for (int j = 0; j < n; j++) y[j] = j < start * (v == 2 ? 2 : 1) ? 0 : x[j];
      }"""
    arguments = [buffer("x", "int32", init="{ low = 0, high = 9 }"), *outputs("y")]
    arguments += [buffer(name, "int32", "inout", '"zeros"') for name in ("lock", "total", "next")]
    with failures(backend, tmp_path, arguments, body) as why:
        assert "earlier contents in `total`" in why(1)
        assert why(2) == ""


@pytest.mark.slow
def test_each_stride_grows_alone_even_in_place_and_where_it_costs_a_compile(backend, tmp_path, monkeypatch):
    monkeypatch.setattr(Builder, "recompiles", lambda *_: True)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(32, 32)))
    body = """
      const int in = v == 1 && ldx > n ? n : ldx, out = v == 2 ? n : v == 3 ? (ldx ? ldx : n) : ldc;
      for (int k = 0; k < n; k++) c[i * out + (v == 4 ? n - 1 - k : k)] += x[i * in + (v == 4 ? n - 1 - k : k)];"""
    arguments = [buffer("x", init='"x.npy"', shape='"n", "n"'), buffer("c", role="inout", shape='"n", "n"')]
    with failures(backend, tmp_path, [*arguments, scalar("ldx", '"n"'), scalar("ldc", '"n"')], body, n=32) as why:
        assert ("ldx=64" in why(1), "ldc=64" in why(2), "=64" in why(3), why(4)) == (True, True, True, "")


def test_rows_that_rise_or_fall_are_sorted_and_constant_ones_are_not():
    rows = np.arange(12).reshape(3, 4)
    assert [is_sorted(each) for each in (rows, -rows, rows * 0, rows % 3)] == [True, True, False, False]


def test_lower_integers_stay_distinct_and_keep_their_markers():
    assert other_integers(np.array([9, -1, 5, 7]), "down to 1", 0).tolist() == [5, -1, 1, 3]
    assert set(other_integers(np.ones(64, bool), "down to 0", 0).tolist()) == {False, True}


def product(sizes, init="normal", dtype="bfloat16"):
    shapes = {"A": ("M", "K"), "B": ("K", "N"), "C": ("M", "N")}
    buffers = tuple(
        Buffer(name=name, dtype=dtype, shape=(sizes[rows], sizes[columns]), role="in", init=Init(kind=init))
        for name, (rows, columns) in shapes.items()
    )
    result = buffers[2].replace(role="out", init=Init(kind="poison"))
    return Case(label="", sizes=sizes, timed=True, weight=1, arguments=(*buffers[:2], result), symbols=())


def test_the_huge_probe_is_just_beyond_the_reach_and_fits_the_memory_and_the_time():
    listed = dict.fromkeys("MNK", 4096)
    sizes = SizeSurvey(listed, tuple(Axis((name,), 4096, 1) for name in listed), listed)
    first = huge_specs(sizes, product, 2**32, 0.001, 70e9)[0].sizes
    assert (2**32 < first["M"] * 4096 < 1.1 * 2**32, first["M"] % 256, first["N"], first["K"]) == (True, 0, 4096, 4096)
    assert huge_specs(sizes, product, 2**31, 0.025, 64e9)[0].sizes["K"] == 768  # At 4096 it would take 3 s.
    assert huge_specs(sizes, product, 2**31, 0.001, 8e9) == []
    assert huge_specs(sizes, lambda each: product(each, "file"), 2**31, 0.001, 64e9)[0].unbounded == ("A",)
    assert huge_specs(sizes, lambda each: product(each, "file", "int8"), 2**31, 0.001, 64e9) == []


def standings(backend, folder, width, indices):
    """Of rewrites of a sum over rows, with these types of index. The first type is the baseline's."""
    body = "float sum = 0; for (int k = 0; k < {0}; k++) sum += x[({1})((size_t)i * {0} + k)]; y[i] = sum;"
    args = buffer("x", shape=f'"n", {width}')[0] + buffer("y", role="out")[0]
    path = write_target(folder, "SPIN(500); " + body.format(width, indices[0]), "", args=args, shapes="[{ n = 256 }]")
    project, found = run_task(backend, path).project, []
    for number, index in enumerate(indices[1:]):
        start = "const int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return;"
        text = f"{SPIN}\n__global__ void k(const float* x, float* y, int n) {{ {start} {body.format(width, index)} }}"
        task_id, lock = project.submit(None, Submission(name=f"new{number}", text=text, by="a test"))
        project.run(task_id, lock, APPROVAL_CLASSES)
        found.append(project.handoff().rewrites[-1])
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "rewrite", "wins"), [("size_t", "unsigned short", False), ("unsigned short", "size_t", True)]
)
def test_the_huge_probe_counts_only_if_the_baseline_reaches_its_end(tmp_path, monkeypatch, baseline, rewrite, wins):
    """With 16 bits in place of 32, and no other probe of that size."""
    monkeypatch.setattr(suite, "REACHES", [2**16])
    monkeypatch.setattr(runner, "SPARE_BYTES", 2**16)
    (found,) = standings(EmulatedBackend(), tmp_path, 16, [baseline, rewrite])
    assert (found.standing == "promoted", "it fails on n=4" in found.reason) == (wins, not wins), found.reason


@pytest.mark.gpu
@pytest.mark.parametrize(("baseline", "narrow"), [("size_t", "unsigned"), ("unsigned", "int")])
def test_a_rewrite_may_not_narrow_the_baselines_index(tmp_path, monkeypatch, baseline, narrow):
    require_gpu()
    monkeypatch.setattr(huge, "MAX_SECONDS", 1000)  # The baseline's delay does not grow with its sizes.
    wrong, right = standings(GpuBackend(), tmp_path, 1024, [baseline, narrow, "size_t"])
    assert (wrong.standing, "where the baseline works" in wrong.reason) == ("failed", True), wrong.reason
    assert right.standing == "promoted", right.reason


@pytest.mark.slow
def test_nan_in_a_narrow_type_and_in_a_single_result(backend, tmp_path):
    body = """
      const float own = __uint_as_float(((unsigned short*)x)[i] << 16);
      atomicAdd(total, own == own || v == 1 ? own * own : 0);
      if (i == 0) {
        float best = own;
        for (int k = 0; k < n; k++) {
          const float next = __uint_as_float(((unsigned short*)x)[v == 2 ? n - 1 - k : k] << 16);
          best = k && best > next ? best : next;
        }
        top[0] = best;
      }"""
    narrow = '{ name = "x", dtype = "bfloat16", shape = ["n"] },', "void* x"
    total = '{ name = "total", dtype = "float32", shape = [1], role = "out", reduce = "sum" },', "float* total"
    with failures(backend, tmp_path, [narrow, total, buffer("top", role="out", shape="1")], body) as why:
        assert "NaN in one half of `x`" in why(1)
        assert why(2) == ""


@pytest.mark.slow
def test_a_branch_that_the_listed_problem_does_not_take(backend, tmp_path):
    body = "y[i] = i > 500 && (v == 1 ? mode == 42 : v == 2 ? kind == 7 : v == 3 && n == 777) ? 0 : x[i];"
    symbols = 'symbols = [{ name = "kind", dtype = "int32", shape = [1], init = "zeros" }]'
    arguments = [buffer("x"), *outputs("y"), scalar("mode", 0)]
    with failures(backend, tmp_path, arguments, body, 1000, top=symbols, preamble="__constant__ int kind;") as why:
        assert ["mode=42" in why(1), "kind=7" in why(2), "n=777" in why(3), why(4)] == [True, True, True, ""]
