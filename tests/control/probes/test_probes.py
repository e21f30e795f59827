"""A champion does what the baseline does, wherever the baseline works."""

import numpy as np
import pytest

from mctl.control.probes.conditions import without_implied
from mctl.control.reports.pages import handoff_markdown
from support.targets import VECTORS, run_task, write_target

SLOW = "SPIN(V ? 0 : 300);"  # V=1 is the quick one, and wins unless a probe stops it.
OUT = '{ name = "y", dtype = "float32", shape = ["n"], role = "out" },'


def tune(backend, folder, body, params="V = [0, 1]", request=None, **parts):
    parts.setdefault("shapes", "[{ n = 1024 }]")
    return run_task(backend, write_target(folder, f"{SLOW} {body}", params, **parts), **request or {})


def vector(name, init):
    return f'{{ name = "{name}", dtype = "float32", shape = ["n"], init = {init} }},'


def test_values_that_lose_a_tail_are_wrong_and_the_best_of_the_rest_wins(backend, tmp_path):
    body = "SPIN(V == 1 ? 100 : 0); if (V != 2 || i < n / 8 * 8) y[i] = 2 * x[i];"
    result = tune(backend, tmp_path, body, "V = [0, 1, 2]")
    lost = result.trial(V=2)
    assert (lost.status, lost.failed_probe) == ("wrong", True)
    assert lost.detail.startswith("it fails on n=1003, where the baseline works: 3 of 1003 elements")
    assert (result.handoff.champion.params, result.handoff.condition) == ({"V": 1}, ())
    assert "`n` from 1 to " in result.evidence("unseen").detail
    assert [each.label for each in result.handoff.other_sizes] == ["n=64", "n=2048"]
    assert "At other sizes" in handoff_markdown(result.handoff)


def test_a_finalist_that_fails_while_it_is_timed_at_a_smaller_size_is_not_promoted(backend, tmp_path):
    result = tune(backend, tmp_path, "y[i] = x[i] + V * !(n ^ 445);", shapes="[{ n = 7120 }]")
    assert result.trial(V=1).detail.startswith("at confirmation: it fails on n=445,")
    assert result.handoff.champion.params == {"V": 0}


def test_a_restriction_makes_a_winner_conditional_and_the_headline_gives_the_best_without_one(backend, tmp_path):
    body = "SPIN(V == 1 ? 100 : 0); if (i < n / W * W) y[i] = 2 * x[i];"
    parts = {"top": 'restrictions = ["n % W == 0 and V <= n"]', "tables": '[derived]\nW = "8 if V == 2 else 1"'}
    handoff = tune(backend, tmp_path, body, "V = [0, 1, 2]", **parts).handoff
    assert (handoff.champion.params, handoff.condition) == ({"V": 2}, ("n % 8 == 0",))
    assert handoff.unconditional.candidate.params == {"V": 1}
    assert "It is only for sizes where `n % 8 == 0`" in handoff.headline
    assert "The best with no condition is `V=1`, at " in handoff.headline


def test_a_restriction_that_the_winner_does_not_need_is_no_condition(backend, tmp_path):
    handoff = tune(backend, tmp_path, "y[i] = x[i];", top='restrictions = ["n % (1 + 7 * V) == 0"]').handoff
    assert (handoff.verdict, handoff.condition) == ("improved", ())


def test_a_restriction_is_kept_if_only_other_data_shows_the_need_for_it(backend, tmp_path):
    body = "y[i] = V && n % 4 ? fminf(x[i], 20) : x[i];"
    handoff = tune(backend, tmp_path, body, top='restrictions = ["V == 0 or n % 4 == 0 and n >= 2"]').handoff
    assert handoff.condition == ("n % 4 == 0",)


def test_a_restriction_that_no_probe_can_break_is_kept(backend, tmp_path):
    handoff = tune(backend, tmp_path, "y[i] = x[i];", top='restrictions = ["V == 0 or n < 2**30"]').handoff
    assert handoff.condition == ("n < 1073741824",)


@pytest.mark.parametrize(("domain", "wins"), [('"n % 8 == 0"', True), ('["n % 4 == 0"]', False), ('"n == 1024"', True)])
def test_probes_stay_inside_the_domain(backend, tmp_path, domain, wins):
    handoff = tune(backend, tmp_path, "if (!V || i < n / 8 * 8) y[i] = x[i];", top=f"domain = {domain}").handoff
    assert (handoff.verdict == "improved", handoff.condition) == (wins, ())
    assert "checked on no other" not in handoff.headline


@pytest.mark.parametrize(("own", "wins"), [(12, True), (4, True), (24, False), (36, False)])
def test_sizes_are_odd_multiples_of_what_the_baseline_needs(backend, tmp_path, own, wins):
    body = f"const int w = V ? {own} : 12; if (i < n / w * w) y[i] = x[i];"
    result = tune(backend, tmp_path, body, shapes="[{ n = 1152 }]")
    assert (result.handoff.verdict == "improved") == wins, result.trial(V=1).detail


def test_a_baseline_that_crashes_on_odd_sizes_costs_no_winner(backend, tmp_path):
    result = tune(backend, tmp_path, "if (n % 4) *(volatile int*)8 = 0; y[i] = x[i];")
    assert result.handoff.verdict == "improved"
    assert "`n` from 4 to " in result.evidence("unseen").detail


def test_a_small_size_varies_too(backend, tmp_path):
    args = VECTORS.replace('["n"]', '["batch", "n"]') + '{ name = "batch", dtype = "int32", value = "batch" },'
    body = "for (int b = 0; b < (V ? batch / 4 * 4 : batch); b++) y[b * n + i] = 2 * x[b * n + i];"
    parts = {"args": args, "signature": "const float* x, float* y, int batch", "shapes": "[{ batch = 8, n = 256 }]"}
    assert tune(backend, tmp_path, body, **parts).trial(V=1).detail.startswith("it fails on batch=1 n=1,")


@pytest.mark.parametrize("reference", ["", '[check]\nreference = "ref.py:f"'])
def test_scalars_vary_and_the_message_gives_them(backend, tmp_path, reference):
    (tmp_path / "ref.py").write_text("def f(x):\n    return {'y': x + 1}\n")  # It has the scalars written into it.
    scalars = "".join(f'{{ name = "{name}", dtype = "float32", value = 1.0 }},' for name in ("alpha", "beta"))
    parts = {"args": VECTORS + scalars, "signature": "const float* x, float* y, float alpha, float beta"}
    body = "y[i] = V ? alpha * (x[i] + beta) : alpha * x[i] + beta;"
    detail = tune(backend, tmp_path, body, tables=reference, **parts).trial(V=1).detail
    assert (" with alpha=" in detail, " beta=" in detail) == (True, True)


def scalar(name, value, dtype="int32"):
    return f'{{ name = "{name}", dtype = "{dtype}", value = {value} }},'


def integers(init):
    return VECTORS + vector("k", init).replace("float32", "int32")


@pytest.mark.parametrize(
    ("args", "more", "body", "said"),
    [
        (VECTORS + scalar("mode", 0), ", int mode", "y[i] = mode == 3 && !V ? -x[i] : x[i];", "mode=3"),
        (
            VECTORS + scalar("seed", 7, "uint64"),
            ", unsigned long long seed",
            "y[i] = x[i] + (V ? (unsigned)seed : seed) % 5;",
            f"seed={2**40 + 7}",
        ),
        (VECTORS + scalar("r", 2), ", int r", "y[i] = x[i] * (V && r > 8 ? 8 : r);", "r=33"),
        (
            VECTORS + scalar("a", "false", "bool") + scalar("b", 0),
            ", bool a, int b",
            "y[i] = V ? (x[i] + a) * (1 + b) : x[i] * (1 + b) + a;",
            " b=1",
        ),
        (
            VECTORS + "".join(scalar(name, 7) for name in "abcdefg"),
            "".join(f", int {name}" for name in "abcdefg"),
            "y[i] = x[i] + (V ? 7 : g);",
            "g=6",
        ),
        (VECTORS + scalar("ldx", '"n"'), ", int ldx", "y[i] = x[(V ? n : ldx) ? i : 0];", "ldx=0"),
        (integers('"ones"'), ", const int* k", "y[i] = V || k[i] ? x[i] : 0;", "`k`"),
        (integers("{ low = -1, high = 2000000000 }"), ", const int* k", "y[i] = V || k[i] >= 0 ? x[i] : 0;", "lowest"),
        (
            VECTORS.replace('"out"', '"out", init = "zeros"'),
            "",
            "if (i % 4) y[i] = x[i] + 1; else if (V) y[i] = 0;",
            "`y`",
        ),
    ],
    ids=[
        "a mode",
        "a wide seed",
        "a radius",
        "two switches",
        "a seventh scalar",
        "a stride",
        "a mask",
        "a marker",
        "a border",
    ],
)
def test_what_the_listed_values_hide_is_found(backend, tmp_path, args, more, body, said):
    signature, top = f"const float* x, float* y{more}", 'domain = "n == 1024"'
    trial = tune(backend, tmp_path, body, args=args, signature=signature, top=top).trial(V=1)
    assert (trial.status, trial.failed_probe, said in trial.detail) == ("wrong", True, True), trial.detail


def test_a_stride_of_rows_that_change_in_place_stays(backend, tmp_path):
    parts = {"args": VECTORS.replace('"out"', '"inout"') + scalar("ldy", '"n"'), "top": 'domain = "n == 1024"'}
    body = "y[ldy ? i : V] += x[i];"
    result = tune(backend, tmp_path, body, signature="const float* x, float* y, int ldy", **parts)
    assert result.handoff.verdict == "improved", result.trial(V=1).detail


ROW = "float m = 0, v = 0; for (int j = 0; j < w; j++) m += x[j] / w; "
NORMALIZED = "for (int j = 0; j < w; j++) v += (x[j] - m) * (x[j] - m) / w; y[i] = (x[i] - m) / sqrtf(v + {});"


@pytest.mark.parametrize(
    ("body", "data"),
    [
        ("y[i] = V && x[i] > 20 ? 20 : x[i];", "`x` large"),
        ("y[i] = x[i] / (fabsf(x[i]) + (V ? 0 : 1e-12f));", "rows of zeros in `x`"),
        ("y[i] = x[i] / sqrtf(x[i] * x[i] + x[0] * x[0] + x[n / 2] * x[n / 2] + (V ? 1e-11f : 1e-12f));", "tiny"),
        ("y[i] = V && x[0] < -100 && x[n / 2] < -100 && x[n - 1] < -100 && n > 2 ? 0 : x[i];", "far below zero"),
        ("y[i] = V ? (x[i] + fabsf(x[i])) / 2 : fmaxf(x[i], 0);", "a mask of -inf in `x`"),
    ],
    ids=["a clamp", "a dropped epsilon", "another epsilon", "far below zero", "a mask"],
)
def test_other_data_shows_what_normal_data_hides(backend, tmp_path, body, data):
    trial = tune(backend, tmp_path, body).trial(V=1)
    assert (trial.status, trial.failed_probe, data in trial.detail) == ("wrong", True, True), trial.detail


def test_a_normalization_that_never_subtracts_the_mean_is_wrong(backend, tmp_path):
    body = "const int w = n < 64 ? n : 64; " + ROW + "if (V) m = 0; " + NORMALIZED.format("1e-5f")
    parts = {"tables": "[check]\nrtol = 0.3\natol = 0.6", "top": 'domain = "n >= 64"'}
    assert "the mean of `x` shifted up" in tune(backend, tmp_path, body, **parts).trial(V=1).detail


def test_two_right_kernels_that_differ_on_ill_conditioned_data_are_both_right(backend, tmp_path):
    """On a constant row the outputs are rounding errors, blown up by the small variance."""
    mean = "float m = 0, v = 0; for (int j = 0; j < w; j++) m += V ? x[j] : x[j] / w; if (V) m /= w; "
    result = tune(backend, tmp_path, "const int w = n < 48 ? n : 48; " + mean + NORMALIZED.format("1e-8f"))
    assert result.handoff.verdict == "improved", result.trial(V=1).detail


def test_outputs_that_a_mask_makes_infinite_are_not_judged(backend, tmp_path):
    result = tune(backend, tmp_path, "y[i] = V ? 3 * x[i] - x[i] : 2 * x[i];")
    assert result.handoff.verdict == "improved", result.trial(V=1).detail


def test_a_stated_range_is_respected(backend, tmp_path):
    args = vector("x", "{ low = 0.5, high = 2 }") + OUT
    result = tune(backend, tmp_path, "y[i] = V ? fminf(fabsf(x[i]), 2) : x[i];", args=args)
    assert result.handoff.verdict == "improved"


def test_a_weight_of_ones_cannot_be_left_out(backend, tmp_path):
    (tmp_path / "ref.py").write_text("def f(x):\n    return {'y': x}\n")
    parts = {"args": VECTORS + vector("w", '"ones"'), "signature": "const float* x, float* y, const float* w"}
    result = tune(
        backend, tmp_path, "y[i] = V ? x[i] : x[i] * w[i];", tables='[check]\nreference = "ref.py:f"', **parts
    )
    assert (result.trial(V=1).status, result.trial(V=1).failed_probe) == ("wrong", True)


@pytest.mark.parametrize("init", ["x.npy", "inputs.py:fixed", "inputs.py:drawn"])
@pytest.mark.parametrize(
    "reference", ["", '[check]\nreference = "inputs.py:stored"'], ids=["baseline", "stored answer"]
)
def test_a_kept_result_is_wrong_whatever_the_inputs_come_from(backend, tmp_path, init, reference):
    np.save(tmp_path / "x.npy", np.cos(np.arange(1024)))
    (tmp_path / "inputs.py").write_text(
        "import numpy as np\nfixed = lambda: np.cos(np.arange(1024))\ndrawn = lambda rng, n: rng.normal(size=n)\n"
        + ("stored = lambda x: {'y': 2 * x}" if init.endswith("drawn") else "stored = lambda: {'y': 2 * fixed()}")
    )
    body = "if (!V || !known[i]) kept[i] = 2 * x[i], known[i] = 1; y[i] = kept[i];"
    top = 'domain = "n == 1024"\nworkspace = ["kept", "known"]'
    parts = {"preamble": "__device__ float kept[1024]; __device__ int known[1024];", "top": top}
    trial = tune(backend, tmp_path, body, args=vector("x", f'"{init}"') + OUT, tables=reference, **parts).trial(V=1)
    assert (trial.status, trial.failed_probe) == ("wrong", True)


def test_indices_from_a_file_stay_valid_at_other_sizes(backend, tmp_path):
    np.save(tmp_path / "at.npy", np.random.default_rng(0).permutation(1024))
    args = VECTORS + '{ name = "at", dtype = "int32", shape = ["n"], init = "at.npy" },'
    parts = {"args": args, "signature": "const float* x, float* y, const int* at"}
    result = tune(backend, tmp_path, "if (V != 2 || i < n / 4 * 4) y[at[i]] = x[i];", "V = [0, 1, 2]", **parts)
    assert [trial.status for trial in result.trials if trial.params["V"]] in (["ok", "wrong"], ["wrong", "ok"])
    assert result.handoff.champion.params == {"V": 1}


def test_a_probe_on_which_the_reference_rejects_the_baseline_does_not_count(backend, tmp_path):
    (tmp_path / "ref.py").write_text("def f(x):\n    return {'y': x + x[-1]}\n")
    body = "y[i] = x[i] + x[n < 8 ? 0 : V ? n / 4 * 4 - 1 : n / 8 * 8 - 1];"
    result = tune(backend, tmp_path, body, tables='[check]\nreference = "ref.py:f"')
    assert result.handoff.verdict == "improved", result.trial(V=1).detail


def test_a_stray_read_that_a_maximum_hides_is_wrong(backend, tmp_path):
    body = "y[i] = fmaxf(x[i], V && n % 2 ? x[i + 1] : i + 1 < n ? x[i + 1] : x[i]);"
    assert tune(backend, tmp_path, body).trial(V=1).status == "wrong"


@pytest.mark.parametrize("consent", [False, True])
def test_a_sum_may_not_round_its_inputs_without_consent(backend, tmp_path, consent):
    args = VECTORS.replace('["n"], role = "out"', '["ceil_div(n, 128)"], role = "out", reduce = "sum"')
    body = "float v = V ? __uint_as_float((__float_as_uint(x[i]) + 0x8000) & 0xffff0000) : x[i];"
    parts = {"args": args, "tables": "[check]\nrtol = 2e-2", "request": {"lower_precision": consent}}
    result = tune(backend, tmp_path, body + "atomicAdd(y + blockIdx.x, v * v);", **parts)
    assert (result.handoff.verdict == "improved", "It has lower precision" in result.handoff.headline) == (consent,) * 2
    assert "the sum in `y` is off by" in result.evidence("precision").detail


@pytest.mark.parametrize(
    ("other", "said"),
    [
        (vector("w", '"zeros"'), "ignores `x`, because `w` is all zeros"),
        (vector("w", '"w.npy"'), "ignores `x`, because `w` has the data that it has"),
        (vector("w", "{ low = -2, high = -1 }"), "ignores `x`, because `w` only runs from -2 to -1"),
    ],
    ids=["zeros", "a file of zeros", "a dead range"],
)
def test_data_that_hides_an_input_is_refused_before_the_search(backend, tmp_path, other, said):
    np.save(tmp_path / "w.npy", np.zeros(1024))
    parts = {"args": VECTORS + other, "signature": "const float* x, float* y, const float* w"}
    result = tune(backend, tmp_path, "y[i] = x[i] * fmaxf(w[i], 0) + 1;", **parts)
    assert (result.handoff.state, len(result.trials)) == ("refused", 1)
    assert (said in result.handoff.error.problem, 'init = "normal"' in result.handoff.error.fix) == (True, True)


def test_a_scalar_that_hides_an_input_is_refused_and_an_unused_input_is_not(backend, tmp_path):
    args = VECTORS + '{ name = "alpha", dtype = "float32", value = 0.0 },'
    parts = {"args": args, "signature": "const float* x, float* y, float alpha"}
    assert "because `alpha` is 0" in tune(backend, tmp_path, "y[i] = alpha * x[i] + 1;", **parts).handoff.error.problem
    assert tune(backend, tmp_path, "y[i] = alpha + i;", **parts).handoff.verdict == "improved"


def test_a_champion_that_is_slower_on_a_timed_shape_or_another_size_says_so(backend, tmp_path):
    body = "SPIN(V ? (n < 500 ? 900 : 0) : (n < 500 ? 0 : 3000)); y[i] = x[i];"
    headline = tune(backend, tmp_path, body, shapes="[{ n = 1024 }, { n = 300 }]").handoff.headline
    assert ("It is slower on n=300 (0." in headline, " and on n=64 (about 0." in headline) == (True, True)


def test_a_probe_that_one_finalist_fails_rules_out_the_next_before_it_is_named(backend, tmp_path):
    body = "SPIN(V == 3 ? 150 : 0); y[i] = V % 3 && n > 60000 ? V : x[i];"
    result = tune(backend, tmp_path, body, "V = [0, 1, 2, 3]")
    decisions = result.project.decisions()
    assert sum(each.what.startswith("Finalist") for each in decisions) == 2
    assert [result.trial(V=v).failed_probe for v in (1, 2, 3)] == [True, True, False]
    assert result.handoff.champion.params == {"V": 3}


def test_a_term_that_another_implies_is_no_part_of_a_condition():
    terms = ["n % 64 == 0", "n % 32 == 0", "m % 32 == 0", "n % 48 == 0", "n > 3"]
    assert without_implied(terms) == ("n % 64 == 0", "m % 32 == 0", "n % 48 == 0", "n > 3")
