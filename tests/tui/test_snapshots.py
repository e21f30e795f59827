"""Pictures of the app over a ledger of made-up records. After a change that is meant: pytest --snapshot-update."""

import asyncio
import itertools
import os
import re
import threading
from datetime import UTC, datetime

import pytest

from mctl.cli.options import person
from mctl.control.manager.ending import close_task
from mctl.control.task.run import open_pass
from mctl.ledger import Ledger
from mctl.records.approval import Action, Approval, Question
from mctl.records.build import Resources
from mctl.records.diagnosis import Ceilings, Diagnosis, PassSummary, Profile, Roofline
from mctl.records.machine import Example
from mctl.records.plan import Budget, EvidenceItem, PlannedParameter, PlannedPass, TaskRequest
from mctl.records.rewrite import Rewrite
from mctl.records.trial import Interval, Trial
from mctl.tui.app import MissionControl

SMALL, MIDDLE, LARGE = (80, 24), (120, 36), (160, 48)
THEN = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
VALUES = {"TILE": (16, 32, 64, 128), "UNROLL": (4, 2, 1), "PAD": (0, 1)}
OWED = (
    EvidenceItem(key="compile", level="L1", description="a cubin", status="passed"),
    EvidenceItem(key="check", level="L2", description="outputs match the reference on all 2 shapes"),
    EvidenceItem(key="end_to_end", level="L4", description="your benchmark", status="not_run", detail="none named"),
)
COMPILE = Action(
    kind="compile",
    command=("nvrtc", "scale.cu", *(f"-DSETTING_{number}={number}" for number in range(36))),
    why="build each candidate",
    risk="keeps every core busy",
    bound="up to 40 compiles",
)
ROOFLINE = Roofline(
    ceilings=Ceilings(copy_gb_s=4000, fp32_gflop_s=60000),
    gb_s=600,
    gflop_s=2400,
    flops_per_byte=4,
    bandwidth_percent=15,
    compute_percent=4,
)
FINDING = {"evidence": {"sectors_over_ideal": 7.8, "dram_percent": 13}, "root_cause": "Its loads are strided."}
ADVICE = "Let neighbouring threads read neighbouring words."
DIAGNOSIS = Diagnosis(
    diagnosis="uncoalesced access",
    recommendation=ADVICE,
    freeze_recommendation=True,
    why="three gains in a row were under 2%",
    profile=Profile(
        bottleneck="uncoalesced access",
        advice=ADVICE,
        kernel="scale",
        basis="counters",
        time_ms=0.11,
        roofline=ROOFLINE,
        **FINDING,
    ),
    summary=PassSummary(pass_id=1, approach="", trial=17, promoted=False, gain_percent=0, failure_class=None),
    **FINDING,
)
REWRITES = (
    ("coalesced", {"concluded": True, "verdict": "improved", "speedup": Interval(estimate=2.4, low=2.3, high=2.5)}),
    ("float4", {"concluded": True, "verdict": "same", "speedup": Interval(estimate=1, low=0.99, high=1.01)}),
    ("shared-tiles", {}),
)
DIFF = """\
--- #1 coalesced
+++ #3 shared-tiles
@@ -1,3 +1,4 @@
 __global__ void scale(const float* x, float* y) {
-  y[i] = 2 * x[i];
+  __shared__ float tile[TILE];  // A comment that goes on for longer than a small terminal's line.
+  y[i] = 2 * tile[threadIdx.x];
 }"""


def trials():
    for number, (tile, unroll, pad) in enumerate(itertools.product(*VALUES.values()), 1):
        trial = Trial(
            id=number,
            pass_id=1,
            params={"TILE": tile, "UNROLL": unroll, "PAD": pad},
            status="ok",
            score=(1 + abs(tile - 64) / 64) * (1 + unroll / 10) / 10,
            resources=Resources(registers=32 + tile, spill_bytes=0, stack_bytes=0, shared_bytes=0),
        )
        wrong = {
            "status": "wrong",
            "score": None,
            "detail": "out[7] is 0, not 1.5",
            "log": "warning: [[unused]] \x1b[1m",
        }
        yield trial.model_copy(update=wrong if number == 24 else {})


@pytest.fixture
def picture(snap_compare, project, recording, no_gpu_machine, user_of, monkeypatch):
    monkeypatch.setattr("mctl.control.project.project.now", lambda: THEN)
    monkeypatch.setattr("mctl.control.project.project.secrets.token_hex", lambda size: "0a" * size)
    probing = threading.Event()  # Held back, so that the chat's lines always come in one order.
    project.machine = lambda: probing.wait(60) and no_gpu_machine
    examples = [Example(name="recorded", kind="recording", summary="", path=project.folder)]
    project.examples = lambda: probing.wait(60) and examples
    locks = []

    def stage(state):
        task_id, lock = project.create(TaskRequest(target=recording), "ada")
        locks.append(lock)
        ledger, task = Ledger(project.folder / ".mctl" / "ledger.db"), project.task(task_id)
        plan = {
            "target": "scale.toml",
            "kernel": "scale<TILE>",
            "evidence": "measured",
            "budget": Budget(trials=40, minutes=2),
            "parameters": tuple(PlannedParameter(name=n, values=v, binding="macro") for n, v in VALUES.items()),
            "baseline": next(trials()).params,
            "expected_evidence": OWED,
            "passes": (PlannedPass(approach="parameter sweep", trials=40, expected_evidence=OWED),),
        }
        waiting = state == "awaiting_approval"
        changes = {
            "state": state,
            "activity": "waiting" if waiting else "searching",
            "seconds_used": 0 if waiting else 41,
        }
        task = task.model_copy(update=changes | {"plan": task.plan.model_copy(update=plan)})
        ledger.save_task(task)
        if waiting:
            question = Question(title="Tune scale.toml", actions=(COMPILE,))
            ledger.save_approval(Approval(id="1", task_id=task_id, question=question, digest="", asked_at=THEN))
        for trial in () if waiting else trials():
            ledger.save_trial(task_id, trial)
        if not waiting:
            ledger.save_pass(task_id, open_pass(1, task.plan.passes[0]))
        if state == "paused":
            ledger.save_diagnosis(task_id, 1, DIAGNOSIS)
        for number, (name, ending) in enumerate(REWRITES if state == "confirming" else (), 1):
            links = {"id": number, "pass_id": number + 1, "parent": 1 if number > 1 else None, "parent_trial": 17}
            ledger.save_rewrite(task_id, Rewrite(name=name, text="", by="ada", diff=DIFF, last_trial=40, **links))
            ledger.save_pass(task_id, open_pass(number + 1, task.plan.passes[0]).model_copy(update=ending))
        if state == "stopped":
            baseline, best = (each.scored() for each in trials() if each.id in (1, 17))
            ledger.save_pass(
                task_id, open_pass(1, task.plan.passes[0]).model_copy(update={"baseline": baseline, "finalist": best})
            )
            close_task(ledger, task.model_copy(update={"stop_reason": "stopped by ada"}))

    def compare(size, state, keys, text):
        if state:
            stage(state)

        async def drive(pilot):
            user = user_of(pilot)
            await user.until(lambda: pilot.app.chat.bridge and (pilot.app.controller.task or not state))
            probing.set()
            await user.until(lambda: pilot.app.controller.machine)
            for key in keys:
                await (user.type(key) if key.startswith("/") else user.press(key))
                await pilot.pause()
            await user.sees(text)
            seen = [None, None]
            while len(set(seen[-3:])) > 1 or seen[-1] is None:  # Until the layout has settled.
                await asyncio.sleep(0.05)
                await pilot.pause()
                seen.append(user.screen)

        app = MissionControl(project, person("in the app"))
        export = app.export_screenshot
        app.export_screenshot = lambda **options: re.sub(r"(?s)@font-face \{.*?\}", "", export(**options))
        return snap_compare(app, terminal_size=size, run_before=drive)

    yield compare
    for lock in locks:
        os.close(lock)


SCENES = {
    "no_gpu": (SMALL, None, ["/t"], "/theme"),
    "help": (SMALL, None, ["f1"], "esc close"),
    "approval": (SMALL, "awaiting_approval", ["ctrl+g"], "[Approve once]"),
    "task": (SMALL, "running", ["f4"], "unconfirmed"),
    "trials": (SMALL, "running", ["f5"], "24 trials"),
    "wrong_trial": (SMALL, "running", ["f5", "enter"], "Mismatch"),
    "handoff": (SMALL, "stopped", ["f7"], "Handoff: scale.toml"),
    "parameters": (MIDDLE, "running", ["f6"], "UNROLL"),
    "diagnosis": (LARGE, "paused", ["f9"], "uncoalesced access"),
    "rewrites": (SMALL, "confirming", ["f10"], "tile[threadIdx.x]"),
    "running": (LARGE, "running", [], "24 trials"),
}


@pytest.mark.parametrize("scene", SCENES)
def test_dark(picture, scene):
    assert picture(*SCENES[scene])


def test_light(picture, monkeypatch):
    monkeypatch.setenv("COLORFGBG", "0;15")
    assert picture(MIDDLE, "awaiting_approval", [], "Ctrl+G")


def test_no_color(picture, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    assert picture(*SCENES["trials"])
