import shutil
import subprocess
from contextlib import contextmanager

import pytest

from mctl.control.reports.pages import handoff_markdown
from mctl.records.approval import APPROVAL_CLASSES, Answer
from mctl.records.errors import InfrastructureError
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from support.commands import FASTER_WITH_V, contents, write_commands
from support.simulated import Simulated
from support.targets import run_task
from support.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("make"), reason="needs make")]
SHIPS_1 = "[baseline]\nV = 1"
MISSPELT = {"failure": "Mismach", "rejects": {"V": 7}}


class NoGpu(Simulated):
    def probe(self):
        raise InfrastructureError("no GPU")

    def exclusive(self):
        raise AssertionError("there is no lock without a card")


def tune(target, backend=None, **request):
    return run_task(backend or NoGpu(), target, **request)


def test_it_tunes_past_a_stale_binary_and_a_wrong_fast_candidate(tmp_path):
    folder = tmp_path / "my répo (2)"
    target = write_commands(folder, f'[ $V = 9 ] && echo "FAIL time: 1 ms" && exit\n{FASTER_WITH_V}', "V = [3, 1, 9]")
    subprocess.run(["make", "-s", f"PWD={folder}"], cwd=folder, check=True)
    before = contents(folder)
    result = tune(target)
    handoff = result.handoff
    assert (handoff.verdict, handoff.baseline.params, handoff.champion.params) == ("improved", {"V": 1}, {"V": 3})
    assert (handoff.baseline.score, handoff.champion.score) == (900, 700)
    assert handoff.speedup.estimate == pytest.approx(9 / 7)
    assert len(handoff.passes[0].end_to_end_samples) == 12
    assert result.trial(V=9).status == "wrong"
    assert "it rejected 1 candidate" in result.evidence("proof").detail
    assert contents(folder) == before
    text = handoff_markdown(handoff)
    assert "no GPU was found" in text
    assert "on a GPU" not in text
    assert handoff.l2 is None


def test_a_higher_rate_wins_and_keeps_its_unit(tmp_path):
    body = 'echo PASS; echo "rate $((V * 20)) GB/s"'
    locks = []

    class Card(Simulated):
        @contextmanager
        def exclusive(self):
            locks.append(len(locks))
            yield

    result = tune(write_commands(tmp_path, body, metric=r"rate (\d+) GB/s", goal="max"), Card())
    assert (result.handoff.champion.params, result.handoff.champion.score) == ({"V": 3}, 60)
    assert result.handoff.headline == "Improved: 3.000x (95% interval 3.000 to 3.000), 20 GB/s to 60 GB/s."
    assert result.project.status().best.params == {"V": 3}
    assert len(locks) >= 3 + 12
    assert "steps of 5%" in result.evidence("time").detail


def test_a_lucky_candidate_does_not_win(tmp_path):
    """All are equal but for noise, and V=2 is lucky in each run of the search."""
    counts = tmp_path / "counts"
    counts.mkdir()
    body = f"""echo >> '{counts}'/$V; n=$(wc -l < '{counts}'/$V); t=$((950 + (n * 37 + V * 11) % 100))
[ $V = 2 ] && [ $n -le 3 ] && t=600
echo PASS; echo "time: $t ms" """
    result = tune(write_commands(tmp_path / "repo", body))
    assert result.trial(V=2).score == 600
    assert (result.handoff.finalist.params, result.handoff.champion.params) == ({"V": 2}, {"V": 1})
    assert result.handoff.verdict == "inconclusive"


def test_a_lucky_baseline_does_not_hide_a_gain(tmp_path):
    count = tmp_path / "count"
    body = f"""[ $V = 1 ] && echo >> '{count}' && n=$(wc -l < '{count}') && t=$((n < 3 ? 700 : 1000)) || t=800
echo PASS; echo "time: $t ms" """
    result = tune(write_commands(tmp_path / "repo", body, "V = [1, 2]"))
    assert (result.trial(V=1).score, result.handoff.verdict) == (700, "improved")


def test_a_finalist_that_goes_wrong_later_gives_way(tmp_path):
    count = tmp_path / "count"
    body = f"[ $V = 3 ] && echo >> '{count}' && [ $(wc -l < '{count}') -gt 8 ] && exit\n{FASTER_WITH_V}"
    result = tune(write_commands(tmp_path / "repo", body))
    assert result.trial(V=3).detail.startswith("at confirmation")
    assert result.handoff.champion.params == {"V": 2}


def test_no_run_passes_on_the_results_of_another(tmp_path):
    """One build serves every trial here, the user's last result is still there, and N=2 writes none."""
    builds = tmp_path / "builds"
    body = '[ $1 = 2 ] || echo right > out; echo "time: $((100 + 50 * ($1 % 2) * $1)) ms"'
    build = ["sh", "-c", f"echo >> '{builds}'; make"]
    keys = {"build": build, "run": ["./bench", "{N}"], "check": ["grep", "right", "out"]}
    target = write_commands(tmp_path / "repo", body, "N = [1, 2, 3]", "[baseline]\nN = 1", **keys)
    target.with_name("out").write_text("right\n")
    result = tune(target)
    assert [result.trial(N=n).status for n in (1, 2, 3)] == ["ok", "wrong", "ok"]
    assert builds.read_text() == "\n"


def test_a_check_that_cannot_see_the_parameters_is_refused(tmp_path):
    keys = {"build": ["make"], "run": ["./bench", "{V}"], "check": ["./bench"]}
    assert "only `run` gets `V`" in tune(write_commands(tmp_path, tables=SHIPS_1, **keys)).handoff.error.problem


def test_a_check_must_see_each_parameter_of_the_run(tmp_path):
    keys = {"run": ["./bench", "{N}"], "check": ["./bench"], "tables": "[baseline]\nN = 1"}
    handoff = tune(write_commands(tmp_path, params="V = [1, 2]\nN = [1, 2]", **keys)).handoff
    assert "only `run` gets `N`" in handoff.error.problem


def test_a_hang_and_a_crash_cost_one_trial_each(tmp_path):
    body = "[ $V = 2 ] && sleep 100; [ $V = 3 ] && kill -SEGV $$; echo PASS; echo time: ${V}00 ms"
    result = tune(write_commands(tmp_path, body, "V = [1, 2, 3, 4]", "[budget]\nlaunch_seconds = 3"))
    assert [result.trial(V=v).status for v in (2, 3, 4)] == ["timeout", "crashed", "ok"]
    assert "SIGSEGV" in result.trial(V=3).detail
    assert result.handoff.verdict == "same"
    assert "not proved: that it rejects wrong results" in result.evidence("proof").detail


@pytest.mark.parametrize(
    ("body", "keys", "state", "cause"),
    [
        ("echo PASS", {}, "refused", "matches nothing in the output of `./bench`: PASS"),
        ("echo PASS time: nan ms", {}, "refused", "`nan` is not a number above 0"),
        ("echo PASS time: 5 ms", {}, "refused", "it is 5 in every run of 3 configurations"),
        ("echo no CUDA-capable device is detected; exit 100", {}, "blocked", "needs a GPU, and none was found"),
        ("echo libcuda.so.1: cannot open shared object file; exit 127", {}, "blocked", "needs a GPU"),
        ("echo loaded libcuda.so.1; echo FAIL time: 5 ms", {}, "failed", "the baseline failed (wrong)"),
        (FASTER_WITH_V, {"build": ["make", "nothing", "V={V}"]}, "failed", "No rule to make target"),
        (FASTER_WITH_V, {"build": ["make", "Makefile", "V={V}"]}, "refused", "it wrote no file in the copy"),
        (FASTER_WITH_V, {"build": ["make", "W={V}"]}, "refused", "so `V` reaches nothing"),
        (FASTER_WITH_V, {"build": ["no-such-make", "{V}"]}, "blocked", "`no-such-make` is not on the PATH"),
        (FASTER_WITH_V, {"check": MISSPELT}, "refused", "passes V=7"),
        (f"[ $V = 7 ] && seq 1000000; {FASTER_WITH_V}", {"check": MISSPELT}, "refused", "too long to search"),
        (f"[ $V = 7 ] && exit; {FASTER_WITH_V}", {"check": MISSPELT | {"pattern": "PASS"}}, "refused", "not seen to"),
        (FASTER_WITH_V, {"check": ["true"]}, "refused", "so it cannot fail"),
        (FASTER_WITH_V, {"check": {"pattern": "PASS", "rejects": {"V": 7}}}, "refused", "passes V=7"),
    ],
)
def test_it_does_not_tune_without_a_usable_metric_and_check(tmp_path, body, keys, state, cause):
    handoff = tune(write_commands(tmp_path, body, tables=SHIPS_1, **keys)).handoff
    assert (handoff.state, handoff.speedup) == (state, None)
    assert cause in handoff.error.problem


def test_a_known_wrong_configuration_proves_the_check(tmp_path):
    body = "[ $V = 0 ] || echo PASS; echo time: ${V}00 ms"
    result = tune(write_commands(tmp_path, body, check={"pattern": "PASS", "rejects": {"V": 0}}))
    assert result.evidence("proof").detail == "the pattern rejects empty output; it rejects V=0"


def test_a_benchmark_that_speaks_only_of_failure_is_a_check(tmp_path):
    body = r"""[ $V = 0 -o $V = 9 ] && printf 'checking\rMismatch at 3\n' >&2
[ $V = 8 ] && seq 1000000; echo time: $((10 - V))00 ms"""
    check = {"failure": "^Mismatch", "rejects": {"V": 0}}
    result = tune(write_commands(tmp_path, body, "V = [1, 3, 8, 9]", check=check))
    assert (result.handoff.verdict, result.handoff.champion.params) == ("improved", {"V": 3})
    assert result.trial(V=9).detail == "the output reports a failure: Mismatch at 3"
    assert "too long to search" in result.trial(V=8).detail


@pytest.mark.parametrize(
    ("wrong", "check"),
    [
        ("echo Mismatch && exit", {"pattern": "PASS"}),
        ("echo Mismatch && exit 1", {"command": ["./bench"]}),
        ('[ "$1" ] && echo Mismatch', {"command": ["./bench", "verify"]}),
        ('[ "$1" ] && echo Mismatch && exit 1', {"command": ["./bench", "verify"]}),
    ],
)
def test_a_failure_is_seen_beside_another_check_and_in_its_output(tmp_path, wrong, check):
    check = check | {"failure": "Mismatch", "rejects": {"V": 2}}
    result = tune(write_commands(tmp_path, f"[ $V = 2 ] && {wrong}\n{FASTER_WITH_V}", "V = [1, 2]", check=check))
    assert result.trial(V=2).detail == "the output reports a failure: Mismatch"


def test_a_machine_that_breaks_is_not_blamed_on_a_candidate(tmp_path):
    broken = tmp_path / "broken"
    body = f"[ $V = 2 ] && touch '{broken}'; [ -e '{broken}' ] && exit 1\n{FASTER_WITH_V}"
    result = tune(write_commands(tmp_path / "repo", body, "V = [1, 2]"))
    assert (result.handoff.state, result.trial(V=2).status) == ("blocked", "interrupted")


PROGRAM = '#include <stdio.h>\n#define V 1\nint main(void) { printf("PASS time: %d ms\\n", 1000 - 100 * V); }\n'


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_a_check_may_not_build_the_default_in_the_candidates_place(tmp_path):
    target = write_commands(tmp_path, check=["make", "test"])
    (tmp_path / "bench.c").write_text(PROGRAM.replace("#define V 1\n", ""))
    (tmp_path / "Makefile").write_text("V = 1\nall:\n\tcc -DV=$(V) -o bench bench.c\ntest: all\n\t./bench\n")
    assert "it builds bench again without {V}" in tune(target).handoff.error.problem


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_equal_programs_are_noticed_though_they_hold_their_own_paths(tmp_path):
    build = ["sh", "-c", 'cc -w -Wl,--build-id -DV={V} -o bench "$PWD/bench.c"']
    target = write_commands(tmp_path, params="V = [1, 6]", tables=SHIPS_1, build=build)
    (tmp_path / "bench.c").write_text(f"{PROGRAM}const char* here = __FILE__;\n")
    assert "so `V` reaches nothing" in tune(target).handoff.error.problem


def test_builds_that_never_repeat_prove_no_effect(tmp_path):
    build = ["sh", "-c", "make V={V} && echo $$ > stamp"]
    result = tune(write_commands(tmp_path, params="V = [1, 2]", build=build))
    assert (result.handoff.verdict, result.evidence("effect").status) == ("improved", "not_run")


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("cc")), reason="needs CMake and a C compiler")
def test_cmake_builds_an_overridden_source_in_the_copy(tmp_path):
    script = "cmake -S . -B build && cmake --build build"
    target = write_commands(tmp_path, params="V = [1, 4]", build=["sh", "-c", script], run=["build/bench"])
    (tmp_path / "Makefile").unlink()
    (tmp_path / "bench.c").write_text(PROGRAM)
    head = "cmake_minimum_required(VERSION 3.10)\nset(CMAKE_C_COMPILER_FORCED ON)\n"
    (tmp_path / "CMakeLists.txt").write_text(f"{head}project(p C)\nadd_executable(bench bench.c)\n")
    subprocess.run(["sh", "-c", script], cwd=tmp_path, check=True, capture_output=True)
    before = contents(tmp_path)
    handoff = tune(target, compare={"V": "4"}).handoff
    assert (handoff.verdict, handoff.baseline.score, handoff.champion.score) == ("improved", 900, 600)
    assert contents(tmp_path) == before


def test_what_runs_is_what_was_approved_and_resume_names_a_change(tmp_path, project, no_gpu):
    waiting = tmp_path.with_name(f"{tmp_path.name}-waiting")
    target = write_commands(tmp_path, f"[ $V = 2 ] && touch '{waiting}' && sleep 100\n{FASTER_WITH_V}", "V = [1, 2]")
    task_id, lock = project.create(TaskRequest(target=str(target)), "a test")
    running = in_background(lambda: project.run(task_id, lock))
    approval = until(lambda: project.status().approval)
    assert approval.question.classes == ("execute",)
    assert [action.command for action in approval.question.actions] == [("make", "V={V}"), ("./bench",)]
    assert approval.question == project.plan(TaskRequest(target=str(target))).question
    (tmp_path / "bench.in").write_text("#!/bin/sh\nexit 1\n")
    assert approval.question != project.plan(TaskRequest(target=str(target))).question
    project.answer(approval, Answer(approved=True, by="a test"))
    until(waiting.exists)
    project.stop(task_id, "a test")
    running.result(30)
    assert project.handoff().baseline.score == 900
    project.run(*project.reopen(task_id, "a test"), APPROVAL_CLASSES)
    assert project.handoff().error.problem.endswith(f"no longer hold: {tmp_path / 'bench.in'} changed")
