"""--ray, on one real cluster on loopback: the user's machine, and the nodes `a` and `b`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mctl import __version__
from mctl.cli.wiring import open_project
from mctl.kernels.cluster import link
from mctl.kernels.target.captured import store
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.errors import InfrastructureError
from mctl.records.placement import Placement
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from support.captures import buffer, captured_shape
from support.ray_nodes import LOOPBACK, LoopbackCluster
from support.replayed_cards import (
    SLOWNESS,
    EmulatedNode,
    OnCluster,
    ReplayedNode,
    recorded,
    recorded_target,
    replaying,
)
from support.targets import VECTORS, run_task, write_target
from support.waiting import children, is_gone, proc_file, until

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("ray")]
ROWS = 40


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch, tmp_path_factory):
    for name, value in LOOPBACK.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))  # Else no compile would travel.


@pytest.fixture(scope="module")
def shared():
    cluster = LoopbackCluster()
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(shared):
    shared.add("a", "b")
    return shared


@pytest.fixture
def nobody():
    """An address of our own, at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def start(cluster, node, target, **request):
    place = Placement(ray=cluster.address)
    return in_background(lambda: run_task(OnCluster(node), target, placement=place, trials=ROWS, **request))


def kill_when_it_hangs(cluster, name, sign, running):
    until(lambda: sign.exists() or running.done(), 150)
    assert sign.exists(), running.result().handoff.stop_reason
    cluster.kill(name)


def results(trials):
    return {tuple(trial["params"].items()): (trial["status"], trial["score"]) for trial in trials}


def assert_as_recorded(result):
    handoff, scores = result.handoff, {row: recorded()[row].score for row in range(ROWS)}
    assert (handoff.state, handoff.evidence) == ("finished", "replayed"), handoff.stop_reason
    assert {trial.params["V"]: trial.score for trial in result.trials} == pytest.approx(scores)
    assert (handoff.verdict, handoff.champion.params["V"]) == (
        "improved",
        min(filter(scores.get, scores), key=scores.get),
    )
    assert handoff.budget.trials.used == ROWS


@pytest.mark.real_processes
def test_real_compilers_on_two_nodes_give_this_machines_results(cluster, mctl, tmp_path, monkeypatch):
    (tmp_path / "size.h").write_text("#define SIZE (V * 4)\n")
    body = """float a[SIZE];
      _Pragma("unroll") for (int j = 0; j < SIZE; j++) a[j] = x[i + j * n];
      _Pragma("unroll") for (int j = 0; j < SIZE; j++) y[i + j * n] = a[j] * a[SIZE - 1 - j];
      static_assert(V != 3, "not three");"""
    target = write_target(tmp_path, body, "V = [8, 1, 2, 3, 4, 6]", preamble=f'#include "{tmp_path}/size.h"')
    words = ["tune", target, "--objective", "registers", "--arch", "sm_90", "--json"]
    monkeypatch.setenv("OPENAI_API_KEY", "sk-private")
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)

    # A runner of its own finds the cluster in the task, and nothing is sent before the answer.
    project = open_project(tmp_path, Placement(ray="auto"))
    project.start(TaskRequest(target=str(target), objective="registers", arch="sm_90"), "a test", attended=False)
    (approval,) = until(project.questions, 150)
    (compiling,) = approval.question.actions
    assert approval.question.title.endswith(f"on the Ray cluster at {cluster.address}")
    assert compiling.why.endswith("on a (1 core), b (1 core)")
    assert f"sends the source and its headers to {cluster.address}" in compiling.risk
    assert not list(cluster.folder.rglob("size.h"))
    started = [pid for runner in children(os.getpid()) for pid in children(runner)]
    (relay,) = (pid for pid in started if b"cluster.relay" in proc_file(pid, "cmdline"))
    assert b"sk-private" not in Path(f"/proc/{relay}/environ").read_bytes()
    mctl("approve", "--deny")
    until(project.handoff)
    until(lambda: is_gone(relay))

    handoff = mctl("resume", "--approve", "compile", "--json")
    there = results(mctl("trials", "--json"))
    assert handoff["environment"]["nodes"] == {"a": 1, "b": 1}
    assert all(list((cluster.folder / name / "mctl" / "cubins").iterdir()) for name in "ab")
    (here := tmp_path / "here").mkdir()  # A project that has not learned which configuration fails.
    mctl.folder = here
    assert mctl(*words, "--approve", "compile")["champion"]["params"] == handoff["champion"]["params"] != {"V": 8}
    assert results(mctl("trials", "--json")) == there
    assert sorted(status for status, _ in there.values()) == ["compile_failed", *["ok"] * 5]


def test_the_real_worker_gets_its_inputs_and_its_reference(cluster, tmp_path):
    np.save(tmp_path / "x.npy", np.arange(1000, dtype=np.float32))
    (tmp_path / "reference.py").write_text(
        "import numpy\ndef f(x):\n    assert (x == numpy.arange(1000)).all()\n    return {'y': 2 * x}\n"
    )
    target = write_target(
        tmp_path,
        "y[i] = (2 + V) * x[i];",
        args=VECTORS.replace('shape = ["n"] }', 'shape = ["n"], init = "x.npy" }'),
        tables='[check]\nreference = "reference.py:f"',
    )
    with replaying():
        result = start(cluster, EmulatedNode(hidden=tmp_path / "x.npy"), target).result()
    assert [(trial.status, trial.card[:5]) for trial in result.trials] == [("ok", "a GPU"), ("wrong", "a GPU")]
    *_, script = result.project.task().plan.question.actions
    assert "on each node with a card" in script.why


def test_a_node_gets_the_whole_folder_of_captured_data(cluster, tmp_path):
    x = np.arange(1000, dtype=np.float32)
    store(tmp_path / "k.data", [captured_shape(tmp_path, {"n": 1000}, {"x": x, "y": 2 * x})])
    args, top = buffer("x") + buffer("y", "inout"), 'capture = "k.data"'
    target = write_target(tmp_path, "if (V == 0 || i) y[i] = 2 * x[i];", args=args, top=top)
    with replaying():
        result = start(cluster, EmulatedNode(hidden=tmp_path / "k.data/0-0-x.npy"), target).result()
    assert [(trial.status, trial.card[:5]) for trial in result.trials] == [("ok", "a GPU"), ("wrong", "a GPU")]


def test_the_cards_that_another_job_holds_are_counted_on_their_own_node(cluster):
    code = """
import sys, ray
from mctl.kernels.cluster import relay
asking = relay.Relay()
nodes = {node.name: node for node in asking.join(sys.argv[1]).nodes}
held = relay.placement_group([{"GPU": 1}], bundle_label_selector=[{"ray.io/node-id": nodes["a"].id}])
assert held.wait(60)
while ray.available_resources().get("GPU") == ray.cluster_resources()["GPU"]:
    pass
print(*(asking.free_gpus(nodes[name]) for name in "ab"))
"""
    assert subprocess.check_output([sys.executable, "-P", "-c", code, cluster.address]).split()[-2:] == [b"1", b"2"]


def test_four_cards_and_a_node_killed_midway_give_the_recorded_results(cluster, tmp_path):
    node = ReplayedNode(delay_s=0.02, hangs={"b": tmp_path / "hangs"})
    with replaying():
        running = start(cluster, node, recorded_target(tmp_path, ROWS))
        kill_when_it_hangs(cluster, "b", tmp_path / "hangs", running)
        result = running.result()
    assert_as_recorded(result)
    task = result.project.task()
    assert list(task.environment.cards) == ["a GPU 0", "a GPU 1", "b GPU 0", "b GPU 1"]
    assert any(warning.startswith("b GPU") and "was lost" in warning for warning in task.plan.warnings)
    for trial in (trial for trial in result.trials if trial.score):
        (samples,) = trial.samples_ms.values()
        assert samples[0] == pytest.approx(trial.score * SLOWNESS[trial.card.replace(" GPU", "")])


def test_other_versions_are_left_out_losing_every_node_blocks_and_resume_works(cluster, tmp_path):
    (old := tmp_path / "old" / "mctl").mkdir(parents=True)
    (old / "__init__.py").write_text('__version__ = "0.0.1"\n')
    cluster.add("old", gpus=0, environment={"PYTHONPATH": str(old.parent)})
    node = ReplayedNode(hangs={"a": tmp_path / "hangs"}, hang_in="compile", versions={"b": "2"})
    running = start(cluster, node, recorded_target(tmp_path, ROWS), objective="registers", arch="sm_90")
    kill_when_it_hangs(cluster, "a", tmp_path / "hangs", running)
    blocked = running.result()
    cluster.kill("old")
    assert blocked.handoff.state == "blocked"
    assert blocked.handoff.error.problem.startswith("no node is left to compile; the last was a")
    assert {trial.status for trial in blocked.trials} <= {"ok", "interrupted"}
    assert blocked.project.task().plan.warnings[:2] == (
        f"old is left out: it has mctl 0.0.1, and this is {__version__}",
        "the compiler of b is left out: it is simulated 2, and the task uses simulated 1",
    )

    # This time both compile, and the one that is killed costs nothing.
    cluster.add("a")
    project = blocked.project
    project.backend = OnCluster(ReplayedNode(hangs={"b": tmp_path / "again"}, hang_in="compile"))
    running = in_background(lambda: project.run(*project.reopen(None, "a test"), APPROVAL_CLASSES))
    kill_when_it_hangs(cluster, "b", tmp_path / "again", running)
    running.result()
    assert project.handoff().state == "finished"
    assert {trial.params["V"]: trial.score for trial in project.trials()} == {v: 20 + v * 37 % 101 for v in range(ROWS)}


def test_no_cluster_at_the_address_is_infrastructure(mctl, nobody):
    handoff = mctl("tune", "spills", "--objective", "registers", "--ray", nobody, "--json", status=4)
    assert handoff["error"]["problem"] == f"no Ray cluster answers at {nobody} (Connection refused)"


def test_an_address_in_a_ledger_from_elsewhere_is_not_used(mctl, tmp_path, nobody):
    project = open_project(tmp_path)
    _, lock = project.create(TaskRequest(target="spills", objective="registers", placement=Placement(ray=nobody)), "")
    os.close(lock)
    mctl("resume", "--approve", "all", status=3)
    assert "which you have not named for this project" in mctl.errors
    mctl("resume", "--ray", nobody, status=4)


def test_a_projects_settings_cannot_name_a_cluster(mctl, tmp_path, nobody):
    (tmp_path / "mctl.toml").write_text(f'ray = "{nobody}"\n')
    mctl("tune", "spills", "--objective", "registers", status=2)


def test_without_ray_the_flag_says_what_to_install(monkeypatch, nobody):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(InfrastructureError, match="pip install 'ray"):
        link.Link(nobody).join()


def test_a_task_without_the_flag_loads_nothing_of_rays(mctl, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    mctl("tune", "conv2d-h200", "--trials", "3")
    imported = {line.rpartition("|")[2].strip() for line in mctl.errors.splitlines()}
    assert "mctl.cli.wiring" in imported
    assert not [name for name in imported if name == "ray" or name.startswith("mctl.kernels.cluster")]
