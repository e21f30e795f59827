"""The short form of benchmarks/mutants.py, on the emulated driver."""

import itertools
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="the emulated driver needs g++")]


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)


def test_a_seed_fixes_the_mutants_and_every_operator_has_a_site():
    from mutation.operators import OPERATORS, mutated
    from mutation.subjects import EXAMPLE_BY_NAME, PARENTS

    def first(parent, seed):
        sizes = EXAMPLE_BY_NAME[parent.example].timed
        texts = mutated(parent.source.read_text(), sizes, {"eps": 1e-6}, random.Random(seed))
        return list(itertools.islice(texts, 30))

    rmsnorm = PARENTS[0]
    assert first(rmsnorm, 1) == first(rmsnorm, 1) != first(rmsnorm, 2)
    used = {operator for parent in PARENTS[:4] for operator, _ in first(parent, 1)}
    assert used == {each.__name__ for each in OPERATORS}


def test_the_oracle_tells_right_from_wrong_and_outlives_a_crash(tmp_path):
    import mutants

    from mctl.records.device import Limits
    from support.backends import EmulatedBackend

    parent = next(each for each in mutants.PARENTS if each.name == "softmax")
    tables = mutants.lay_out("softmax", tmp_path, short=True)
    mutants.write_problems(mutants.EXAMPLE_BY_NAME["softmax"], tables, True, tmp_path / "softmax/problems")
    base = mutants.read_target(tmp_path / "softmax/all.toml")
    limits = Limits(arch="sm_90", sm_count=1, shared_bytes=48 * 1024)
    builder = mutants.Builder(base, limits, EmulatedBackend().compiler(), 60)
    oracles, numbers = mutants.Oracles(1, emulated=True), itertools.count(1)

    def failures(old, new, **how):
        assert old in parent.source.read_text()
        source = tmp_path / f"{(number := next(numbers))}.cu"
        source.write_text(parent.source.read_text().replace(old, new))
        target, params = mutants.as_rewrite(builder, number, parent, source)
        found = oracles.failures(target, parent.params, builder.build(params)[1], set(), **how)
        return found if isinstance(found, str) else list(found.values())

    with mutants.closing(oracles), mutants.closing(builder):
        crash = failures("x += row", "if (columns == 17) x = nullptr; x += row", stepwise=True)
        assert "columns=17," in crash and "SIGSEGV" in crash
        assert failures("top) / sum", "top) * (1 / sum)") == []
        unshifted = failures(" - top", "")
        assert unshifted and not any("data: normal" in each for each in unshifted)
        (stray,) = failures("float top", "if (rows == 1 && columns == 1) y[1] = 0; float top")
        assert stray == "rows=1, columns=1, data: normal: a guard band or an input was written"


def test_the_short_run_rejects_wrong_mutants_and_no_parent(tmp_path):
    out, parents = tmp_path / "findings.json", ("softmax", "spills")
    flags = ("--short", "--emulated", "--each", "5", "--jobs", "1", "--out", out)
    done = subprocess.run([sys.executable, BENCHMARKS / "mutants.py", *parents, *flags], capture_output=True, text=True)
    assert "wrong mutants rejected" in done.stdout, done.stdout + done.stderr
    findings = json.loads(out.read_text())
    assert [each["verdict"] for each in findings if each["operator"] == "unmutated"] == ["accepted"] * len(parents)
    wrong = [each for each in findings if each["wrong"]]
    missed = {each["name"] for each in wrong if each["verdict"] not in ("score", "examine")}
    assert len(wrong) >= 8 and not missed, done.stdout
    assert done.returncode == 0
