"""Restrictions on many shapes: what they rule out, and how much work counting them takes."""

from pathlib import Path

import pytest

from mctl.kernels.expr import Expression
from mctl.kernels.target.space import Shape, Space
from mctl.records.errors import InputError


def space(restrictions, sizes, values=200):
    shapes = [Shape({"n": n}) for n in sizes]
    params = dict.fromkeys("VW", tuple(range(1, values + 1)))
    return Space(
        Path("k.toml"), params, {"tiles": Expression("n // V")}, list(map(Expression, restrictions)), shapes, 1
    )


@pytest.mark.parametrize(
    "restriction",
    [
        "n % V == 0",
        "V * W <= n - 20",
        "40 / n < V",
        "n < 60 or V == 2",
        "not tiles > 20 + W",
        "V < min(n, 30) < 10 * W",
        "next_power_of_2(n) > 16 * V",
        "(V if n > 50 else W) ** 2 != -(-n // 9)",
        "n - 36 * V",
    ],
)
def test_many_shapes_at_once_allow_what_each_alone_allows(restriction):
    sizes = range(120, 23, -4)
    whole = space(["V != 3", restriction], sizes, 6)
    alone = [space(["V != 3", restriction], [n], 6) for n in sizes]
    every = list(space([], sizes, 6).allowed({}))
    expected = [next(filter(None, (each.violation(params) for each in alone)), None) for params in every]
    assert list(map(whole.violation, every)) == expected and len(set(expected)) > 2
    assert whole.count() == (expected.count(None), False)


def test_a_restriction_guards_the_next_on_every_shape_and_an_unguarded_one_is_named():
    assert space(["n != 40", "V / (n - 40)"], range(20, 60), 3).count() == (0, False)
    with pytest.raises(InputError, match=r"restrictions\[0\].*divides by zero"):
        space(["V / (n - 40)"], range(20, 60), 3).count()


@pytest.mark.parametrize(("shapes", "restrictions"), [(100, 1), (1000, 1), (1, 1000), (1000, 1000)])
def test_a_count_at_the_limits_is_estimated_with_bounded_work(monkeypatch, shapes, restrictions):
    calls, evaluate = [], Expression.__call__
    monkeypatch.setattr(Expression, "__call__", lambda *given: calls.append(0) or evaluate(*given))
    rules = [f"V * W <= n * 10 + {more}" for more in range(restrictions)]
    valid, is_estimate = space(rules, range(1000 + shapes, 1000, -1)).count()
    assert is_estimate and valid == pytest.approx(sum(min(200, 10010 // v) for v in range(1, 201)), rel=0.2)
    assert len(calls) < 400_000
