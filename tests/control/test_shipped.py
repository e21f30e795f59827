"""A gain is claimed only over the fastest of what the user ships."""

import dataclasses

import pytest

from mctl.control.benches import compiled
from mctl.records.errors import InputError
from support.simulated import Simulated
from support.targets import run_task, write_target


@pytest.mark.parametrize("params", ["V = [0, 1, 2]", "V = [0, 2]"])
def test_a_stale_baseline_is_no_gain_and_the_source_is_trial_one(tmp_path, params):
    target = write_target(
        tmp_path, "y[i] = V;", params, preamble="#ifndef V\n#define V 2\n#endif", tables="[baseline]\nV = 0"
    )
    result = run_task(Simulated(time_ms=lambda v: 3.0 - v), target)
    assert (result.handoff.verdict, result.trials[0].params, result.handoff.baseline.score) == ("same", {"V": 2}, 1.0)
    assert result.project.task().plan.baseline == {"V": 2}
    assert "the fastest of the 2 configurations that you ship" in result.evidence("time").detail


def test_the_headline_says_where_only_the_target_file_speaks_for_the_baseline(tmp_path):
    preamble = "#ifndef V\n#define V (SIZE / 8)\n#endif"
    target = write_target(tmp_path, "y[i] = V;", "V = [0, 2]", preamble=preamble, tables="[baseline]\nV = 0")
    headline = run_task(Simulated(time_ms=lambda v: 3.0 - v), target).handoff.headline
    assert "The gain holds only if your program runs `V=0`" in headline


class ByShape(Simulated):
    """V=0 suits the small shape and V=1 the large one. V=2 beats each of them on average, and neither on its own."""

    TIMES = ({"n=100": 1.0, "n=900": 4.0}, {"n=100": 4.0, "n=900": 1.0}, {"n=100": 1.5, "n=900": 1.5})

    def evaluate(self, candidate, rival_ms):
        samples = {label: (ms,) * 5 for label, ms in self.TIMES[int(candidate.cubin)].items()}
        return super().evaluate(candidate, rival_ms).model_copy(update={"samples_ms": samples})


@pytest.fixture
def ships_both(monkeypatch, tmp_path):
    read = compiled.read_target
    monkeypatch.setattr(compiled, "read_target", lambda *a: dataclasses.replace(read(*a), also_shipped=({"V": 1},)))
    return write_target(tmp_path, "y[i] = V;", "V = [0, 1, 2]", shapes="[{ n = 100 }, { n = 900 }]")


def test_on_each_shape_the_rival_is_the_fastest_that_is_shipped(ships_both):
    handoff = run_task(ByShape(), ships_both).handoff
    assert (handoff.verdict, handoff.speedup.estimate) == ("regressed", pytest.approx(1 / 1.5))


def test_a_shipped_configuration_that_cannot_be_built_gives_way_to_the_next(ships_both):
    result = run_task(Simulated(time_ms=lambda v: 3.0 - v, error=lambda v: v == 0 and "error: too large"), ships_both)
    assert (result.handoff.baseline.params, result.handoff.champion.params) == ({"V": 1}, {"V": 2})
    assert result.handoff.reproduce[-1] == "mctl compare k.toml --set V=2"
    assert "you also ship V=0 (compile failed" in result.evidence("time").detail


def test_a_fixed_block_that_the_program_does_not_launch_is_refused(tmp_path):
    target = write_target(tmp_path, "y[i] = x[i];", "")
    launcher = "void run(const float* x, float* y, int n) { k<<<(n + 255) / 256, 256>>>(x, y, n); }\n"
    (tmp_path / "k.cu").write_text((tmp_path / "k.cu").read_text() + launcher)
    with pytest.raises(InputError, match=r"launch.block: k.cu:\d+ launches with a block of 256 threads"):
        compiled.read_target(target)
