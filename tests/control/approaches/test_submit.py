import pytest

from mctl.control.benches.compile_only import CompileOnlyBench
from mctl.control.confirm.finalist import revoke_promotion
from mctl.control.reports.handoff import write_handoff
from mctl.control.task.run import OutOfTimeError, Run, StoppedError
from mctl.control.task.settings import Settings
from mctl.records.diagnosis import Counters
from mctl.records.errors import InfrastructureError, InputError
from mctl.records.rewrite import Submission

pytestmark = pytest.mark.slow

TWO_STEPS = """/* mctl
params = { WAIT = [300, 0] }
extra_args = [{ name = "half", dtype = "float32", shape = ["n"], role = "scratch" }, { name = "by", dtype = "float32", value = 1.5 }]
[[launch]]
kernel = "divide<WAIT>"
args = ["x", "half", "by", "n"]
grid = "ceil_div(n, 64)"
block = 64
[[launch]]
kernel = "halve"
args = ["half", "y", "n"]
grid = "ceil_div(n, 64)"
block = 64
*/
#define INDEX const int i = blockIdx.x * blockDim.x + threadIdx.x; if (i >= n) return
template <int W> __global__ void divide(const float* x, float* y, float by, int n) {
  INDEX;
  if (i == 0) for (long long t = clock64(); clock64() - t < W * 1000ll;);
  y[i] = x[i] / by;
}
__global__ void halve(const float* x, float* y, int n) { INDEX; y[i] = x[i] / 2; }
"""  # noqa: E501


def test_rewrites_climb_from_champion_to_champion_and_a_failure_takes_nothing_back(tune, backend):
    tuned = tune(backend)
    first = tuned.submit(tuned.kernel(f"SPIN(600); {tuned.right}"), name="less waiting")
    assert (first.standing, first.parent, first.pass_id) == ("promoted", None, 2)
    assert "-  SPIN(2000); y[i] = x[i] / 3;" in first.diff
    assert [tuned.evidence(key).status for key in ("unseen", "precision", "ceiling")] == ["passed"] * 3

    second = tuned.submit(TWO_STEPS, name="two steps")
    assert (second.standing, second.parent, second.best.params) == ("promoted", 1, {"rewrite": "#2", "WAIT": 0})
    assert tuned.handoff.speedup.estimate > second.speedup.estimate

    # With no block of its own it has the champion's parameters and launches.
    third = tuned.submit(TWO_STEPS.partition("*/")[2].replace("x[i] / 2", "x[j] / 2"), name="typo")
    assert (third.standing, third.parent) == ("failed", 2)
    assert 'identifier "j" is undefined' in third.reason
    assert [tuned.evidence(key).status for key in ("compile", "check", "time")] == ["failed", "not_run", "not_run"]
    handoff = tuned.handoff
    assert [each.approach for each in handoff.passes] == ["parameter sweep", "less waiting", "two steps", "typo"]
    assert (handoff.verdict, handoff.champion.params) == ("improved", second.best.params)
    assert handoff.counts == {"ok": 4, "compile_failed": 1}
    assert handoff.budget.trials.used <= handoff.budget.trials.limit
    assert handoff.headline.endswith("That is an earlier result: rewrite #3 is not promoted (failed).")
    assert handoff.reproduce[0].endswith("--trials 100 --minutes 10 --seed 0")
    assert "halve(const float* x" in handoff.brief
    assert "`y` must match the baseline's own output, with rtol 0.01" in handoff.brief
    assert "#3 typo (cuda): failed, compile failed" in handoff.brief


def test_the_question_shows_the_diff_and_a_models_code_needs_execute(compile_only):
    tuned = compile_only()
    tuned.project.settings = Settings(policy={"execute": "deny"})
    refused = tuned.submit(tuned.kernel(tuned.right), model_written=True)
    assert (refused.standing, tuned.handoff.budget.trials.used) == ("not approved", 1)
    assert tuned.submit(tuned.kernel(tuned.right), approved=["compile"]).best.trial == 2
    questions = [each.question for each in tuned.project._ledger.approvals(tuned.handoff.task_id)]
    assert [each.classes for each in questions] == [("compile",), ("execute", "compile"), ("compile",)]
    assert all("+  if (i < n) y[i] = x[i] / 3;" in each.actions[0].diff for each in questions[1:])
    assert not tuned.handoff.checked


def test_a_rewrite_keeps_its_parents_register_cap_only_if_it_gains_from_it(compile_only):
    def holding(count):
        loop = f"\n#pragma unroll\nfor (int j = 0; j < {count}; ++j)"
        return (
            f"float a[{count}], s = 0; {loop} a[j] = x[i + j * n]; {loop} {loop.replace('j', 'm')} s = s * a[m] + a[j];"
        )

    hinted = {"params": "CAP = [0, 64, 24]", "tables": '[bind]\nCAP = "max_registers"'}
    tuned = compile_only(body=f"{holding(24)} y[i] = s;", **hinted)
    assert tuned.project.handoff().champion.params == {"CAP": 24}
    assert tuned.submit(tuned.kernel(f"{holding(32)} y[i] = s;"), trials=2).best.params["CAP"] == 24
    assert tuned.submit(tuned.kernel(tuned.right)).standing == "promoted"
    assert tuned.handoff.champion.params == {"rewrite": "#2", "CAP": 0}


def test_an_approach_may_be_named_by_a_phrase_with_punctuation(compile_only):
    tuned, name = compile_only(), "wide loads, and a block's rows (split)"
    rewrite = tuned.project.submit(None, Submission(name=name, text=tuned.kernel(tuned.right), by="a test"))
    assert rewrite and [path.suffix for path in tuned.project.folder.glob(".mctl/rewrites/*wide-loads-and-a*")] == [
        ".cu"
    ]


def test_what_fails_in_a_rewrite_rules_nothing_out_for_the_source(compile_only):
    tuned = compile_only()
    tuned.submit(tuned.kernel("static_assert(V != 1); y[i] = V;", "params = { V = [0, 1] }"))
    (hard,) = [each for each in tuned.project.constraints() if each.type == "hard"]
    assert hard.scope != tuned.handoff.environment.scope


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"name": "parameter sweep"}, "cannot name an approach"),
        ({"name": "../up"}, "cannot name an approach"),
        ({"text": " "}, "the code has 0 characters"),
        ({"trials": 0}, "trials cannot be 0"),
        ({"text": "/* mctl\nkernel = \n*/"}, "its mctl block is not valid TOML"),
        ({"text": "/* mctl\nkernal = 'k'\n*/"}, "kernal: unknown key"),
        ({"text": "/* mctl\nparams = 3\n*/"}, "has the wrong type"),
        ({"text": "__global__ void other() {}"}, "has no kernel `k`"),
        ({"text": '#include "../../notes.txt"', "model_written": True}, "a model's code cannot include"),
        ({"tables": {"flags": ["-I/tmp"]}, "model_written": True}, "cannot add the folder /tmp"),
        ({"tables": {"flags": ["-Dh=env"]}, "model_written": True}, "cannot set the macro `-Dh=env`"),
        ({"text": "#define F </tmp/a>\n#include F", "model_written": True}, "a model's code cannot include"),
    ],
)
def test_bad_input_leaves_the_task_as_it_was(compile_only, fields, problem):
    tuned = compile_only()
    before = tuned.project.task(), tuned.project.handoff()
    with pytest.raises(InputError, match=problem):
        tuned.project.submit(None, Submission(**{"name": "new", "text": tuned.kernel(""), "by": "a test"} | fields))
    assert (tuned.project.task(), tuned.project.handoff()) == before
    assert not list(tuned.project.folder.glob(".mctl/rewrites/*"))


def test_a_task_whose_source_has_changed_takes_no_rewrite(compile_only):
    tuned = compile_only()
    tuned.path.with_suffix(".cu").write_text(tuned.kernel(""))
    with pytest.raises(InputError, match=r"k\.cu has changed since task"):
        tuned.submit(tuned.kernel(tuned.right))


def raising(error):
    def method(*_):
        raise error

    return method


@pytest.mark.parametrize(
    ("error", "state"),
    [(OutOfTimeError(), "finished"), (StoppedError("a test"), "stopped"), (InfrastructureError("no card"), "blocked")],
)
def test_a_pass_that_is_cut_short_hides_no_win_and_bars_no_later_rewrite(compile_only, monkeypatch, error, state):
    tuned = compile_only()
    won = tuned.submit(tuned.kernel("*y = *x;"))
    with monkeypatch.context() as patch:
        patch.setattr(CompileOnlyBench, "comparison", raising(error))
        cut = tuned.submit(tuned.kernel(tuned.right), name="cut", ends=state)
    assert (cut.standing, tuned.handoff.champion) == ("lost" if state == "finished" else "waiting", won.best)
    assert tuned.handoff.headline.startswith("Improved")
    assert ("Then the task was blocked: no card." in tuned.handoff.headline) == (state == "blocked")
    assert any("The champion is rewrite #1" in step for step in tuned.handoff.next_steps)
    assert "#2 cut" in tuned.handoff.brief
    tuned.submit(tuned.kernel("*y = z;"))
    assert [each.standing for each in tuned.handoff.rewrites] == ["promoted", "lost", "failed"]


def test_a_stopped_rewrite_is_resumed(compile_only, monkeypatch):
    tuned = compile_only()
    with monkeypatch.context() as patch:
        patch.setattr(CompileOnlyBench, "comparison", raising(StoppedError("a test")))
        tuned.submit(tuned.kernel("*y = *x;"), ends="stopped")
    tuned.project.run(*tuned.project.reopen(None, "a test"), ["compile"])
    handoff = tuned.project.handoff()
    assert (handoff.rewrites[0].standing, handoff.budget.trials.used) == ("promoted", 2)


def test_a_submission_does_not_bury_the_best_of_a_stopped_search(compile_only, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(CompileOnlyBench, "comparison", raising(StoppedError("a test")))
        tuned = compile_only(body="y[i] = V ? x[i] : powf(x[i], x[n]) / x[2 * i];", params="V = [0, 1]")
    tuned.submit(tuned.kernel("*y = z;"))
    (note,) = [each for each in tuned.handoff.notes if "never confirmed" in each]
    assert note.endswith("--set V=1`")


def test_a_deposed_champion_does_not_come_back_as_the_rival_of_a_rewrite_that_lost(tune, emulated):
    tuned = tune(emulated)
    tuned.submit(tuned.kernel(f"SPIN(500); {tuned.right}"))
    ledger, task = tuned.project._ledger, tuned.project.task()
    won = ledger.passes(task.id)[-1]
    lost = won.model_copy(update={"id": 3, "baseline": won.finalist, "verdict": "same"})
    ledger.save_pass(task.id, lost)
    revoke_promotion(Run(ledger, task), ledger.trial(task.id, won.finalist.trial))
    assert write_handoff(ledger, task).champion.trial == 1


def test_a_champion_is_not_profiled_again_for_each_rewrite(tune, emulated, monkeypatch):
    tuned, profiled = tune(emulated), []

    def profile(candidate, case, timeout_s):
        profiled.append(candidate.binary.digest)
        return Counters(kernel="k", issue_percent=len(profiled), memory_percent=1)

    monkeypatch.setattr(emulated.device(), "profiler_command", lambda candidate: ("ncu",))
    monkeypatch.setattr(emulated.device(), "profile", profile)
    for wait in (600, 1500):
        tuned.submit(tuned.kernel(f"SPIN({wait}); {tuned.right}"))
    assert len(profiled) == len(set(profiled)) == 2
    last = tuned.handoff.diagnosis
    assert (last.champion_profile.evidence["issue_percent"], last.profile.evidence["issue_percent"]) == (1, 2)
