"""`tune --rewrites`, through the real command and a scripted model. The objective needs no GPU."""

import json
import re
import sys

import pytest

from mctl.cli import wiring
from mctl.cli.app import run
from support.model_server import KEY, ModelServer, Refusal, Reply, call
from support.targets import write_target

pytestmark = pytest.mark.slow

HUNGRY = (
    "float v[24]; for (int j = 0; j < 24; j++) v[j] = x[i + j * n]; for (int j = 0; j < 24; j++) y[i * j] = v[23 - j];"
)
TUNE = ("tune", "k.toml", "--objective", "registers", "--arch", "sm_90", "--approve", "all", "--json")


def answer(body, name="idea"):
    code = f"__global__ void k(const float* x, float* y, int n) {{ const int i = threadIdx.x; {body} }}"
    return Reply(f"Approach: {name}\n\n```cuda\n{code}\n```", tokens=None)


@pytest.fixture(scope="module")
def compiler():
    """One for all the tests: starting it takes longer than their compiles."""
    compiler = wiring.LocalBackend().compiler(1)
    close, compiler.close = compiler.close, lambda: None
    yield compiler
    close()


@pytest.fixture
def mctl(compiler, monkeypatch, tmp_path, capsys):
    """The command in this process, which has already imported the model's client."""
    monkeypatch.setattr(wiring.LocalBackend, "compiler", lambda *_: compiler)
    monkeypatch.chdir(tmp_path)

    def command(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["mctl", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            run()
        out, command.errors = capsys.readouterr()
        assert (ending.value.code or 0) == status, command.errors
        return json.loads(out) if "--json" in words else out

    return command


@pytest.fixture
def model(monkeypatch, tmp_path):
    write_target(tmp_path, HUNGRY, "")
    with ModelServer() as server:
        server.configure(monkeypatch, settings="context_tokens = 200000")
        yield server


def standings(handoff):
    return [each["standing"] for each in handoff["rewrites"]]


def test_a_dead_end_in_cuda_moves_on_to_triton_where_the_card_allows_it(mctl, model):
    pytest.importorskip("triton")
    model.add(*(answer(HUNGRY.replace("24", "40").replace("23", "39"), f"idea-{number}") for number in range(3)))
    # The example in the brief is itself a lean kernel for these arguments.
    model.add(lambda request: Reply(re.search(r"```python.*?```", request.user_messages[0], re.DOTALL)[0]))
    handoff = mctl(*TUNE, "--rewrites", 4, "--language", "cuda", "--language", "triton")
    assert (standings(handoff), handoff["rewrites"][-1]["language"]) == (["lost"] * 3 + ["promoted"], "triton")
    assert "Write CUDA" not in model.requests[-1].user_messages[0]
    assert "Advance to triton" in mctl("decisions")


def test_a_model_reads_with_tools_sees_every_error_and_repairs(mctl, model, tmp_path):
    model.add(Reply(calls=[call("read_file", path="k.cu")]), answer("y[i] = one; y[1] = two; y[2] = three;"))
    model.add(answer("y[i] = x[i];", "lean"), *[Reply("I would rather not.")] * 3)
    handoff = mctl(*TUNE, "--rewrites", 5)
    assert HUNGRY in json.dumps(model.requests[1].tool_results)
    log = json.loads(model.requests[2].user_messages[-1].partition(": ")[2])["rewrite"]["log"]
    assert re.findall(r'identifier "(\w+)" is undefined', log) == ["one", "two", "three"]
    assert (standings(handoff), handoff["stop_reason"]) == (
        ["failed", "promoted"],
        "the model submitted nothing in 3 replies",
    )
    assert "y[i] = x[i]; }" in model.requests[3].user_messages[0]
    assert KEY.encode() not in b"".join(path.read_bytes() for path in tmp_path.glob(".mctl/**/*") if path.is_file())
    assert "| #2 | lean | the source, repairing #1 | 3 | promoted |" in mctl("rewrites")


def test_a_server_that_refuses_costs_the_task_nothing_else(mctl, model):
    model.add(Refusal(429))
    handoff = mctl(*TUNE, "--rewrites", 2)
    assert (handoff["state"], handoff["bound"], handoff["champion"]["trial"]) == ("finished", "mixed", 1)
    assert "is limiting requests (429)" in handoff["stop_reason"]
    assert handoff["budget"]["tokens"]["used"] == 0


def test_a_draft_in_thought_is_no_answer_and_a_cut_off_reply_names_its_limit(mctl, model):
    thought = f"<think>\n{answer(HUNGRY, 'draft').text}\n</think>\n"
    model.add(Reply(thought + answer("y[i] = x[i];", "lean").text), Reply("```cuda\n__global__", ending="length"))
    handoff = mctl(*TUNE, "--rewrites", 3)
    assert (standings(handoff), len(model.requests)) == (["promoted"], 2)
    assert "cut off by its limit on length, 32,000 tokens" in handoff["stop_reason"]
    assert "`reply_tokens`" in json.dumps(handoff)


def test_with_no_model_a_person_gets_the_brief_and_the_door(mctl, tmp_path):
    write_target(tmp_path, HUNGRY, "")
    assert HUNGRY in mctl(*TUNE, "--rewrites", 2)["brief"]
    assert "No model is configured" in mctl.errors
    assert HUNGRY in mctl("brief")
    for name, body in (("lean", "*y = *x;"), ("broken", "*y = z;")):
        (tmp_path / f"{name}.cu").write_text(f"__global__ void k(const float* x, float* y, int n) {{ {body} }}")
    (tmp_path / "lean.toml").write_text((tmp_path / "k.toml").read_text().replace("k.cu", "lean.cu"))
    assert standings(mctl("submit", "lean.cu", "--json", status=3)) == ["not approved"]
    assert mctl("submit", "broken.cu", "--approve", "compile", status=1).startswith("Rewrite #2, broken: failed")
    handoff = mctl("submit", "lean.toml", "--approach", "fewer loads", "--approve", "compile", "--json")
    assert (handoff["passes"][-1]["approach"], handoff["verdict"]) == ("fewer loads", "improved")
    mctl("submit", "absent.cu", status=2)
