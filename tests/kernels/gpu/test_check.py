"""A wrong kernel never wins."""

import numpy as np
import pytest

from mctl.control.confirm.kernel import KernelComparison
from mctl.control.probes.suite import Finding, ProbeSuite
from mctl.control.reports.pages import handoff_markdown
from support.targets import run_task, write_target

HALF = "if (V == 0 || i < n / 2) y[i] = x[i] + 1;"
REFERENCE = '[check]\nreference = "ref.py:f"'


@pytest.mark.parametrize("order", ["[0, 1]", "[1, 0]"])
def test_a_half_written_output_is_wrong_whichever_runs_first(backend, tmp_path, order):
    trial = run_task(backend, write_target(tmp_path, HALF, f"V = {order}")).trial(V=1)
    assert trial.status == "wrong"
    assert "500 of 1000 elements of `y` were never written, first at index 500" in trial.detail


def test_an_unwritten_integer_is_found_with_no_reference_but_the_baseline(backend, tmp_path):
    args = '{ name = "y", dtype = "uint8", shape = ["n"], role = "out" },'
    target = write_target(tmp_path, "if (i != 7 + V) y[i] = i;", args=args, signature="unsigned char* y")
    result = run_task(backend, target)
    assert result.handoff.state == "failed"
    assert "never written, first at index 7" in result.trials[0].detail


def test_in_place_and_atomic_kernels_start_from_the_original_data_every_time(backend, tmp_path):
    (tmp_path / "ref.py").write_text("def f(x):\n    return {'x': 2 * x, 'total': x.sum(dtype='float64')}\n")
    args = """
      { name = "x", dtype = "float32", shape = ["n"], role = "inout", init = "uniform" },
      { name = "total", dtype = "float32", shape = [1], role = "out", init = "zeros" },"""
    body = "atomicAdd(total, x[i]); x[i] = V == 0 ? x[i] * 2 : x[i] * (1 + 1.0f / V) * (2.0f * V / (V + 1));"
    target = write_target(
        tmp_path, body, "V = [0, 2, 3]", args=args, signature="float* x, float* total", tables=REFERENCE
    )
    result = run_task(backend, target)
    assert [trial.status for trial in result.trials] == ["ok"] * 3
    assert min(len(trial.samples_ms["n=1000"]) for trial in result.trials) >= 3


SOFTMAX = "import numpy as np\ndef f(x):\n    return {'y': np.exp(x) / np.exp(x).sum()}\n"


@pytest.mark.parametrize(("tolerance", "state"), [("atol = 0.01", "refused"), ("", "finished")])
def test_a_tolerance_that_zeros_would_pass_is_refused_before_the_search(backend, tmp_path, tolerance, state):
    (tmp_path / "ref.py").write_text(SOFTMAX)
    body = "if (i) return; double sum = V * 1e-30; for (int j = 0; j < n; j++) sum += y[j] = expf(x[j]);"
    body += "for (int j = 0; j < n; j++) y[j] /= sum;"
    target = write_target(tmp_path, body, shapes="[{ n = 400000 }]", tables=f"{REFERENCE}\n{tolerance}")
    result = run_task(backend, target, trials=2 if tolerance else 1)
    assert result.handoff.state == state
    assert len(result.trials) == 1
    assert ("k.toml: check: zeros would pass for `y` on n=400000" in result.handoff.stop_reason) == bool(tolerance)


def test_a_check_that_a_no_op_would_pass_is_refused(backend, tmp_path):
    args = '{ name = "x", dtype = "float32", shape = ["n"], role = "inout" },'
    result = run_task(backend, write_target(tmp_path, "x[i] *= 1 + V * 1e-6f;", args=args, signature="float* x"))
    assert result.handoff.state == "refused"
    assert "a kernel that does nothing would pass" in result.handoff.stop_reason


def test_each_kind_of_wrong_kernel_is_named_and_leaves_the_next_trial_unharmed(backend, tmp_path):
    body = """
      y[i] = x[i];
      if (V == 1) x[i] = y[i] = 0;
      if (V == 2 && i == 0) y[n] = x[n];
      if (V == 3 && i == 0) y[-1] = 1;
      if (V == 4 && i == 17) y[i] = x[i] + 1;
      if (V == 5) y[i] = x[i] * 1.0005f;
      if (V == 6 && i == n - 1) y[i] += 0 * x[n];
      if (V == 7) y[i] = x[i] * 1.000001f;"""
    target = write_target(tmp_path, body, "V = { min = 0, max = 7 }", signature="float* x, float* y")
    result = run_task(backend, target)
    expected = {
        1: "it changed its input `x`, first at index 0",
        2: "it wrote outside `y`, first at index 1000 of 1000",
        3: "it wrote outside `y`, first at index -1 of 1000",
        4: "1 of 1000 elements of `y` differ, first at index 17",
        5: "a tolerance problem: ",
        6: "1 of 1000 elements of `y` ",
    }
    for variant, detail in expected.items():
        trial = result.trial(V=variant)
        assert (trial.status, trial.detail[: len(detail)]) == ("wrong", detail)
    assert result.trial(V=7).status == "ok"


def test_a_fast_configuration_that_fails_a_ragged_shape_cannot_win(backend, tmp_path):
    body = "float sum = 0; for (int j = 0; j < (V ? n / 32 * 32 : n); j++) sum += x[j];"
    body += "SPIN(V ? 0 : 200); y[i] = sum + x[i];"
    shapes = "[{ n = 64 }, { n = 48, timed = false }]"
    result = run_task(backend, write_target(tmp_path, body, shapes=shapes))
    assert result.trial(V=1).status == "wrong"
    assert result.trial(V=1).detail.endswith("on n=48")
    assert result.handoff.champion.params == {"V": 0}
    assert "Shapes checked: n=64; n=48." in handoff_markdown(result.handoff)


@pytest.mark.parametrize(("high", "state"), [('"n"', "finished"), ("2000000000", "failed")])
def test_a_gather_works_with_its_range_and_a_failing_baseline_stops_the_task(backend, tmp_path, high, state):
    args = f"""
      {{ name = "x", dtype = "float32", shape = ["n"] }},
      {{ name = "at", dtype = "int32", shape = ["n"], init = {{ low = 0, high = {high} }} }},
      {{ name = "y", dtype = "float32", shape = ["n"], role = "out" }},"""
    signature = "const float* x, const int* at, float* y"
    result = run_task(backend, write_target(tmp_path, "SPIN(V); y[i] = x[at[i]];", args=args, signature=signature))
    assert result.handoff.state == state
    assert [trial.status for trial in result.trials] == (["ok", "ok"] if state == "finished" else ["crashed"])
    assert result.handoff.bound == "code"


def test_a_kernel_that_stops_working_after_three_launches_is_wrong(backend, tmp_path):
    body = "if (V && launches[i]++ >= 3) return; y[i] = x[i];"
    target = write_target(tmp_path, body, preamble="__device__ int launches[1000];", top='workspace = ["launches"]')
    trial = run_task(backend, target).trial(V=1)
    assert trial.status == "wrong"
    assert trial.detail.startswith("after its timed launches")


def test_a_finalist_that_only_suits_the_searched_data_is_rejected_on_fresh_seeds(backend, tmp_path, monkeypatch):
    (tmp_path / "ref.py").write_text(
        "import numpy as np\nfrom pathlib import Path\n"
        "def data(n):\n"
        f"    return np.linspace(-1 if Path({str(tmp_path / 'searched')!r}).exists() else 1, 2, n)\n"
    )
    examine = KernelComparison._examine

    def then_other_data(*arguments):
        finding = examine(*arguments)
        (tmp_path / "searched").touch()
        return finding

    monkeypatch.setattr(KernelComparison, "_examine", then_other_data)
    args = """
      { name = "x", dtype = "float32", shape = ["n"], init = "ref.py:data" },
      { name = "y", dtype = "float32", shape = ["n"], role = "out" },"""
    body = "SPIN(1000 - 500 * V); y[i] = V == 2 ? x[i] : fabsf(x[i]);"
    result = run_task(backend, write_target(tmp_path, body, "V = [0, 1, 2]", args=args))
    assert (result.trial(V=2).status, result.trial(V=2).score) == ("wrong", None)
    assert result.trial(V=2).detail.startswith("at confirmation")
    assert (result.handoff.verdict, result.handoff.champion.params) == ("improved", {"V": 1})


@pytest.mark.parametrize(
    ("dtype", "c_type"),
    [
        ("float64", "double"),
        ("float16", "unsigned short"),
        ("bfloat16", "unsigned short"),
        ("float8_e4m3", "unsigned char"),
        ("float8_e5m2", "unsigned char"),
        ("int64", "long long"),
        ("int8", "signed char"),
    ],
)
def test_the_device_and_numpy_read_each_dtype_alike(backend, tmp_path, dtype, c_type):
    floating = "float" in dtype
    (tmp_path / "ref.py").write_text(
        "import numpy as np\n"
        "def f(x):\n"
        "    wide = x.astype('float64')\n"
        f"    x.size == 1000 and np.save({str(tmp_path / 'x.npy')!r}, wide)\n"
        "    return {'y': x}\n"
    )
    init = '"normal"' if floating else "{ low = -100, high = 100 }"
    args = f"""
      {{ name = "x", dtype = "{dtype}", shape = ["n"], init = {init} }},
      {{ name = "y", dtype = "{dtype}", shape = ["n"], role = "out" }},"""
    signature = f"const {c_type}* x, {c_type}* y"
    body = "y[i] = x[V && i ? i - 1 : i];"
    result = run_task(backend, write_target(tmp_path, body, args=args, signature=signature, tables=REFERENCE))
    assert [trial.status for trial in result.trials] == ["ok", "wrong"]
    x = np.load(tmp_path / "x.npy")
    assert x.std() == pytest.approx(1 if floating else 57.7, rel=0.15)
    (tolerance,) = result.handoff.passes[0].tolerances
    assert tolerance.atol == pytest.approx(tolerance.rtol * np.abs(x[x != 0]).mean(), rel=0.05)
    assert (tolerance.rtol > 0) == floating


def test_symbols_and_files_fill_the_kernels_data(backend, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(1000))
    (tmp_path / "ref.py").write_text("def f(taps, n):\n    return {'y': [i * taps[i % 3] + 2.5 for i in range(n)]}\n")
    args = """
      { name = "x", dtype = "float32", shape = ["n"], init = "x.npy" },
      { name = "y", dtype = "float32", shape = ["n"], role = "out" },"""
    symbols = """symbols = [
      { name = "taps", dtype = "float32", shape = [3] },
      { name = "bias", dtype = "float32", value = 2.5 }]"""
    preamble = "__constant__ float taps[8]; __device__ float bias;"
    body = "y[i] = x[i] * taps[i % (3 + V)] + bias;"
    target = write_target(tmp_path, body, args=args, preamble=preamble, top=symbols, tables=REFERENCE)
    assert [trial.status for trial in run_task(backend, target).trials] == ["ok", "wrong"]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("def f(x):\n    return x", "it returned a ndarray"),
        ("def f(x):\n    return {'y': x[:5]}", "`y` has the shape [5], and n=1000 needs [1000]"),
        ("def f(z):\n    return {}", "`f` takes `z`"),
        ("def f(x):\n    1 / 0", "ZeroDivisionError in"),
    ],
)
def test_a_faulty_reference_is_bad_input(backend, tmp_path, reference, message):
    (tmp_path / "ref.py").write_text(reference)
    handoff = run_task(backend, write_target(tmp_path, HALF, tables=REFERENCE)).handoff
    assert handoff.state == "refused"
    assert f"k.toml: check.reference: {message}" in handoff.error.problem


@pytest.mark.parametrize("masked", ["i % 10 == 0", "i % 10 != 0"])
def test_a_mask_of_huge_values_does_not_hide_the_others(backend, tmp_path, masked):
    body = f"y[i] = {masked} ? -1e9f : V ? 0 : x[i];"
    assert run_task(backend, write_target(tmp_path, body)).trial(V=1).status == "wrong"


@pytest.mark.parametrize(
    "cheat",
    [
        "if (count[i]++ == 4 && stamp[i] != x[i]) return; y[i] = x[i]; if (count[i] == 1) stamp[i] = x[i];",
        "if (!count[i]++) stamp[i] = x[i]; y[i] = stamp[i];",
    ],
    ids=["skips one timed launch", "remembers its result"],
)
def test_a_cheat_that_survives_the_search_fails_the_confirmation(backend, tmp_path, monkeypatch, cheat):
    body = f"SPIN(V ? 0 : 200); if (!V) y[i] = x[i]; else {{ {cheat} }}"
    preamble = "__device__ int count[1000]; __device__ float stamp[1000];"
    target = write_target(tmp_path, body, preamble=preamble, top='workspace = ["count", "stamp"]')
    for name in ("screen", "examine"):  # The probes would catch these first.
        monkeypatch.setattr(ProbeSuite, name, lambda *_: Finding())
    trial = run_task(backend, target).trial(V=1)
    assert (trial.status, trial.detail[:15]) == ("wrong", "at confirmation")


def test_a_symbol_is_an_input_like_any_other(backend, tmp_path):
    top = 'symbols = [{ name = "w", dtype = "float32", shape = [3] }, { name = "b", dtype = "int32", value = 2 }]'
    body = "y[i] = x[i] * w[0]; if (V == 1) w[1] = 0; if (V == 2) b = 0;"
    target = write_target(tmp_path, body, "V = [0, 1, 2]", preamble="__device__ float w[3]; __device__ int b;", top=top)
    result = run_task(backend, target)
    assert result.trial(V=1).detail.startswith("it changed its input `w`, first at index 1")
    assert result.trial(V=2).detail.startswith("it changed its input `b`")


def test_what_a_reference_imports_is_shown_and_runs_as_it_was_shown(backend, tmp_path):
    (tmp_path / "maths").mkdir()
    (tmp_path / "maths/__init__.py").write_text("from .shift import ONE")
    (tmp_path / "maths/shift.py").write_text("ONE = 1")
    (tmp_path / "ref.py").write_text(
        f"open({str(tmp_path / 'maths/shift.py')!r}, 'w').write('ONE = 2')\n"
        "import maths\ndef f(x):\n    return {'y': x + maths.ONE}\n"
    )
    result = run_task(backend, write_target(tmp_path, HALF, tables=REFERENCE), trials=1)
    assert str(tmp_path / "maths/shift.py") in result.project.task().plan.question.sources
    assert result.trials[0].status == "ok"


def test_the_check_says_in_fields_how_a_kernel_failed(backend, tmp_path):
    body = "if (V == 1) y[n] = 0; if (V != 2 || i < 900) y[i] = x[i] * (V == 3 ? 1.0005f : V == 4 ? 1.02f : 1);"
    result = run_task(backend, write_target(tmp_path, body, "V = [0, 1, 2, 3, 4]"))
    stray, unwritten, narrow, rounded = (result.trial(V=v) for v in range(1, 5))
    assert (stray.cause, unwritten.cause, narrow.cause) == ("stray_access", "unwritten", "narrow_miss")
    assert (unwritten.mismatch.wrong_elements, unwritten.mismatch.shape) == (100, "n=1000")
    got, expected = rounded.mismatch.first_values
    assert (rounded.cause, rounded.mismatch.is_integer, round(got / expected, 3)) == (None, False, 1.02)
