import itertools
import random

from mctl.records.trial import Trial
from mctl.tui.state.effects import Effects


def shares(score, count=None):
    effects = Effects("time")
    points = list(itertools.product((1, 2, 4), (1, 2), range(30)))
    random.Random(0).shuffle(points)
    for number, (big, small, many) in enumerate(points[:count], 1):
        params = {"fixed": 1, "many": many, "small": small, "big": big}
        effects.add(Trial(id=number, pass_id=1, params=params, status="ok", score=score(big, small)))
    return {each.name: each.share for each in effects.ranked()}


def test_parameters_rank_by_what_they_explain():
    found = shares(lambda big, small: big * small**0.5)
    assert list(found) == ["big", "small", "many", "fixed"]
    assert found["big"] > 0.85 and found["many"] == 0 and found["fixed"] is None


def test_a_parameter_does_not_matter_just_for_having_many_values():
    assert shares(lambda big, small: big, count=45)["many"] < 0.25


def test_equal_scores_and_few_trials_claim_nothing():
    assert not any(shares(lambda big, small: 0.1).values())
    assert shares(lambda big, small: big, count=5) == {}
