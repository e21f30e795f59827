import pytest

from mctl.control.benches.tuned_kernel import kept_name, read_kept
from mctl.kernels.compile.quick import comparison
from mctl.records.build import Build
from mctl.records.device import Measurement
from support.simulated import Simulated
from support.tables import SHAPES, ByShape
from support.targets import run_task, write_target

HEAVY = "#include <cuda/std/cstdint>\n#ifndef V\n#define V 0\n#endif"
VALUES = list(range(8))
FAILS = Build(status="compile_failed", log="k.cu(3): error: no")


class TwoWays(Simulated):
    """A quick build's cubin begins with a space. `quick` and `real` change the builds of some values."""

    def __init__(self, quick=None, real=None, wrong=(), quick_seconds=0.1):
        super().__init__(time_ms=lambda v: 10.0 - v)
        self.changes, self.wrong, self.quick_seconds = {True: quick or {}, False: real or {}}, wrong, quick_seconds
        self.built, self.paired = {True: set(), False: set()}, set()

    def compiler(self):
        compiler = super().compiler()
        plainly = compiler.compile

        def compile_(job, timeout_s):
            build, is_quick = plainly(job, timeout_s), job.front == "nvrtc-quick"
            self.built[is_quick].add(value := int(build.cubin))
            if is_quick:
                build = build.replace(cubin=b" " + build.cubin, binary=build.binary.replace(digest=f"quick {value}"))
            build = build.replace(processor_seconds=self.quick_seconds if is_quick else 5.0)
            return self.changes[is_quick].get(value, lambda same: same)(build)

        compiler.compile = compile_
        return compiler

    def evaluate(self, candidate, rival_ms):
        if candidate.cubin in self.wrong:
            return Measurement(status="wrong", detail="y differs")
        return super().evaluate(candidate, rival_ms)

    def time_block(self, candidates):
        self.paired |= {each.cubin for each in candidates}
        return super().time_block(candidates)


def with_registers(count):
    def change(build):
        return build.replace(binary=build.binary.replace(resources=build.binary.resources.replace(registers=count)))

    return change


@pytest.fixture(autouse=True)
def simulated_instructions(monkeypatch):
    monkeypatch.setattr(comparison, "_instructions", lambda cubin, entry: int(cubin))


def tune(folder, world, preamble=HEAVY, values=VALUES, **request):
    return run_task(world, write_target(folder, "y[i] = V;", f"V = {values}", preamble=preamble), **request)


def champion(result):
    return result.project._ledger.champion(result.handoff.task_id)


def test_the_search_is_quick_and_only_real_builds_are_confirmed_and_kept(tmp_path):
    result = tune(tmp_path, world := TwoWays())
    best = champion(result)
    assert (best.params, best.quick, result.trial(V=3).quick) == ({"V": 7}, False, True)
    assert world.built[True] == set(VALUES) and world.built[False] <= {0, 6, 7}
    assert world.paired == {b"0", b"7"}
    assert read_kept(result.project._ledger.artifact(result.handoff.task_id, kept_name(best))).cubin == b"7"
    (plain := tmp_path / "plain").mkdir()
    assert best.fingerprint == champion(tune(plain, Simulated(time_ms=world.time_ms), values=[0, 7])).fingerprint


@pytest.mark.parametrize(
    "world",
    [
        {"quick": {0: with_registers(99)}},
        {"quick": {0: lambda _: FAILS}},
        {"quick_seconds": 4.0},
        {"real": {0: lambda build: build.replace(seconds=500.0)}},
    ],
    ids=["differs", "fails", "saves little", "no time for the finalist"],
)
def test_the_baseline_can_rule_quick_builds_out(tmp_path, world):
    result = tune(tmp_path, world := TwoWays(**world))
    assert champion(result).params == {"V": 7}
    assert world.built[False] == set(VALUES) and not any(trial.quick for trial in result.trials)


@pytest.mark.parametrize(
    "changes", [{"preamble": HEAVY.replace("cuda/std/cstdint", "cuda_bf16.h")}, {"values": [0, 7]}]
)
def test_a_light_source_or_a_short_search_never_starts_a_quick_build(tmp_path, changes):
    assert champion(tune(tmp_path, world := TwoWays(), **changes)).params == {"V": 7}
    assert not world.built[True]


def test_only_the_real_compiler_can_fail_a_candidate(tmp_path):
    failing = dict.fromkeys((2, 3, 7), lambda _: FAILS)
    result = tune(tmp_path, TwoWays(quick=failing, real={2: failing[2]}))
    assert [result.trial(V=value).status for value in (2, 3, 7)] == ["compile_failed", "ok", "ok"]
    assert champion(result).params == {"V": 7}


def test_a_wrong_result_of_other_code_than_the_real_one_is_not_held_against_the_candidate(tmp_path):
    result = tune(tmp_path, TwoWays(quick={7: with_registers(99)}, wrong=[b" 7"]))
    assert champion(result).params == {"V": 7}


@pytest.mark.parametrize("world", [{"real": {7: lambda _: FAILS}}, {"wrong": [b"7"]}], ids=["no build", "wrong"])
def test_a_finalist_whose_real_build_fails_gives_way_to_the_next(tmp_path, world):
    result = tune(tmp_path, TwoWays(**world))
    assert result.trial(V=7).status in ("compile_failed", "wrong")
    assert (champion(result).params, champion(result).quick) == ({"V": 6}, False)


def test_the_entries_of_a_table_are_real_builds(tmp_path):
    def time_ms(v, sizes):
        return ({1: 1, 3: 1.2} if sizes["n"] <= 2560 else {2: 1}).get(v, 1.5 if v == 5 else 4)

    world = ByShape(time_ms)
    world.compiler = TwoWays(real={1: lambda _: FAILS}).compiler
    result = run_task(world, write_target(tmp_path, "y[i] = V;", f"V = {VALUES}", preamble=HEAVY, shapes=SHAPES))
    assert [each.params["V"] for each in result.handoff.dispatch.entries] == [3, 3, 2, 2]
    assert [result.trial(V=value).quick for value in (2, 3, 4)] == [False, False, True]


def test_a_compile_only_champion_has_the_score_of_its_real_build(tmp_path):
    quick = {value: with_registers(value) for value in (1, 2, 3)}
    real = {1: lambda _: FAILS, 2: with_registers(200), 3: with_registers(9)}
    best = champion(result := tune(tmp_path, TwoWays(quick, real), objective="registers", arch="sm_90"))
    assert "1 failed to compile" in result.handoff.model_dump_json()
    assert (best.params, best.score, best.quick) == ({"V": 3}, 9, False)
