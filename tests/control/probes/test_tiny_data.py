"""On tiny data a candidate keeps the digits that the baseline has, and no others."""

import pytest

from support.targets import VECTORS, run_task, write_target

SLOW = "SPIN(V ? 0 : 300); float a = x[i];"
FROM_ZERO = VECTORS.replace('["n"] }', '["n"], init = { low = 0, high = 10 } }')


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "args", "wins"),
    [
        ("expm1f(a)", "expf(a) - 1", VECTORS, False),
        ("log1pf(a)", "logf(1 + a)", FROM_ZERO, False),
        ("(expf(a) - 1) * x[n - 1 - i]", "expm1f(a) * x[n - 1 - i]", VECTORS, True),
    ],
    ids=["expm1", "log1p", "noise"],
)
def test_cancellation_is_wrong_unless_the_baseline_has_it_too(backend, tmp_path, old, new, args, wins):
    result = run_task(backend, write_target(tmp_path, f"{SLOW} y[i] = V ? {new} : {old};", args=args))
    trial = result.trial(V=1)
    assert (result.handoff.verdict == "improved") == wins, trial.detail
    assert wins or "tiny" in trial.detail
