"""The proof and `apply`, with real scratch copies and an observer that makes up what each copy's runs show."""

import random
import re
import struct
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pytest

from mctl.control.apply.flow import ApplyFlow, DisprovedError
from mctl.control.proof import kernel_outputs, launches, prove
from mctl.records.approval import APPROVAL_CLASSES, Answer
from mctl.records.capture import Memory, Observation, SeenLaunch
from mctl.records.device import Measurement
from mctl.records.errors import InputError
from mctl.records.program import KernelShare, ProgramProfile
from support.commands import contents
from support.simulated import Simulated
from support.targets import run_task, write_target

PROGRAM = '[program]\nrun = ["sh", "run.sh"]\nbuild = "cp Makefile built"\n'


@dataclass
class World:
    """Each function takes the `V` with which a copy was built: 0 in the original, and 2 with the patch."""

    folder: object
    code = staticmethod(lambda v: v)
    block = staticmethod(lambda v: 128)
    status = staticmethod(lambda v: 0)
    output = staticmethod(lambda v: f"sum 12.5, took {9 - v} ms")
    late = staticmethod(lambda v: 1.0)
    times = staticmethod(lambda v: {1000: (10, 8.0 - 2 * v), 7: (1, 0.1)})
    """The count and the summed time at each `n`."""
    wall = staticmethod(lambda v: 1.0)
    replayed = Measurement(status="ok")
    runs: list = field(default_factory=list)

    def survey(self, program, project):
        v = int(re.search(r"-DV=(\d)", (program.folder / "built").read_text())[1])
        self.runs.append(v)
        code = self.folder / f"code-{self.code(v)}"
        code.write_text(str(self.code(v)))
        memory = tuple(Memory(address=address, size_bytes=4000) for address in (2**32, 2**33))
        own = [
            SeenLaunch(
                symbol="_Z1kPKfPfi", key=str(n), count=count, time_ms=time_ms, grid=(-(-n // 128), 1, 1),
                block=(self.block(v), 1, 1), shared_bytes=0, memory=memory, code=code,
                parameters=(*(struct.pack("Q", each.address) for each in memory), struct.pack("i", n)),
            )
            for n, (count, time_ms) in self.times(v).items()
        ]  # fmt: skip
        other = own[0].replace(symbol="other", key="other", count=1, time_ms=2.0, block=(32, 1, 1))
        shares = [
            KernelShare(
                name=name, symbol=name, share=0, time_ms=0, launches=0, graph_launches=0, sizes=1, sources=("k.cu:1",),
                library=None,
            )
            for name in ("_Z1kPKfPfi", "other")
        ]  # fmt: skip
        profile = ProgramProfile(
            command=program.command, ending="exited", exit_status=self.status(v), seconds=self.wall(v),
            kernel_seconds=sum(each.time_ms for each in (*own, other)) / 1000, copy_seconds=0, most_speedup=None,
            active_seconds=0, mostly=None, processes=1, unwatched_processes=0, copies=0, kernels=shares, gaps=(),
        )  # fmt: skip
        return Observation(profile=profile, launches=(*own, other), output=self.output(v))

    def capture(self, program, project, wanted, most_bytes):
        seen, copied = self.survey(program, project), []
        for launch in wanted:
            before, after = (self.folder / f"{name}-{len(self.runs)}-{len(copied)}" for name in ("before", "after"))
            np.zeros(1000, "f4").tofile(before)
            np.full(1000, self.late(self.runs[-1]) if launch.symbol == "other" else 1, "f4").tofile(after)
            x, y = launch.memory
            copied.append(launch.replace(memory=(x.replace(before=before), y.replace(before=before, after=after))))
        return seen.replace(launches=tuple(copied))


@pytest.fixture
def world(tmp_path_factory, monkeypatch):
    made = World(tmp_path_factory.mktemp("world"))
    monkeypatch.setattr(prove, "Observer", lambda _: made)
    monkeypatch.setattr(prove, "CLOCK_SECONDS", 0)
    monkeypatch.setattr(kernel_outputs, "replay", lambda *_: made.replayed)
    monkeypatch.setattr(launches, "_text", lambda cubin, symbol: cubin)
    return made


@pytest.fixture
def project(tmp_path):
    (tmp_path / "Makefile").write_text("k.o: k.cu\n\tnvcc -DV=0 -c k.cu\n")
    (tmp_path / "run.sh").write_text("")
    target = write_target(tmp_path, "y[i] = V;", "V = [0, 2]", top='flags = ["-DV=0"]', tables=PROGRAM)
    return run_task(Simulated(lambda v: 1 - v / 4), target).project


def outcomes(proof):
    return {(each.claim, each.outcome) for each in proof.findings if each.outcome != "shown"}


def test_apply_asks_once_proves_and_writes(project, world, mctl):
    before = contents(project.folder)
    mctl(project, "apply", "--approve", "write,compile,benchmark", status=3)
    assert "cp Makefile built" in mctl.errors
    assert "sh run.sh" in mctl.errors
    assert (contents(project.folder), world.runs) == (before, [])

    out = mctl(project, "apply", "--approve", "all")
    assert "The patch holds in your program. The speed-ups over 7 paired runs: `k` 1.976x" in out
    assert "GPU time 1.656x" in out
    assert "wall time 1.000x" in out
    assert world.runs == [0, 2, 2, 0, *[0, 2, 2, 0] * 3, 0, 2]
    assert contents(project.folder).keys() == before.keys()
    assert "-DV=2" in (project.folder / "Makefile").read_text()


def test_a_failed_proof_writes_nothing(project, world, mctl):
    before, world.status = contents(project.folder), lambda v: v
    result = mctl(project, "apply", "--approve", "all", "--json", status=1)
    assert "with the patch, the command ended with status 2" in result["proof"]["findings"][-1]["detail"]
    assert (result["written"], contents(project.folder), world.runs) == (False, before, [0, 2])


@pytest.mark.slow
def test_each_way_to_go_wrong_is_found_and_each_doubt_is_told(project, world):
    noise = random.Random(0)
    cases = [
        ({"code": lambda v: 0}, {("launches", "failed")}),
        ({"code": lambda v: v * 100}, {("launches", "failed")}),
        ({"code": lambda v: 50 + v}, {("launches", "not_shown")}),
        ({"block": lambda v: 128 + 32 * v}, {("launches", "failed")}),
        ({"replayed": Measurement(status="wrong")}, {("kernel_outputs", "failed")}),
        ({"replayed": Measurement(status="timeout")}, {("kernel_outputs", "not_shown")}),
        ({"late": lambda v: 1.0 + v}, {("later_outputs", "failed")}),
        ({"late": lambda v: noise.random()}, {("later_outputs", "not_shown")}),
        ({"output": lambda v: f"sum {12.5 + v}"}, {("output", "failed")}),
        ({"output": lambda v: f"sum {noise.random()}"}, {("output", "not_shown")}),
        ({"output": lambda v: f"{noise.random()} {'FAILED' if v else 'ok'}"}, {("output", "failed")}),
        ({"output": lambda v: f"second {len(world.runs) // 10}"}, {("output", "not_shown")}),
        ({"times": lambda v: {1000: (10, 8.0 + v)}}, {("speed", "failed")}),
        ({"wall": lambda v: 4.0 + v}, {("speed", "failed")}),
        ({"wall": lambda v: noise.uniform(2, 4)}, set()),
        ({"times": lambda v: {1000: (10 + 5 * v, 8.0 + v)}}, {("speed", "not_shown")}),
    ]
    for changes, expected in cases:
        vars(world).update(changes, runs=[])
        proof = ApplyFlow(project).prove(pair_seconds=1)
        assert outcomes(proof) == expected, proof.findings
        assert proof.holds == all(outcome != "failed" for _, outcome in expected)
        assert proof.pairs >= 6 or ("speed", "failed") not in expected
        for name in changes:
            del vars(world)[name]


def test_a_size_that_became_slower_is_named(project, world):
    world.times = lambda v: {1000: (10, 8.0 - 2 * v), 7: (1, 0.1 + v / 10)}
    proof = ApplyFlow(project).prove(pair_seconds=1)
    assert proof.holds
    assert (proof.pairs, proof.runs) == (3, 10)
    assert proof.kernels[0].slower_sizes == ("n=7: 0.333x (95% interval 0.333 to 0.333)",)


def test_a_campaigns_proof_is_not_repeated_until_the_programs_code_changes(project, world):
    def asked_for():
        questions = []
        ApplyFlow(project).run(
            lambda write: questions.append(write) or Answer(approved=False, by="a test"), pytest.fail
        )
        return questions[0].approval.question.classes

    proof = ApplyFlow(project).prove(pair_seconds=1)
    (project.folder / "notes.txt").write_text("no code")
    assert "execute" not in asked_for()
    (project.folder / "main.cpp").write_text("int main() {}")
    assert "execute" in asked_for()
    (project.folder / "main.cpp").unlink()

    flow, runs = ApplyFlow(project), len(world.runs)
    flow.run(partial(project.ask, approved=["write", "compile", "benchmark"]), project.run)
    assert (flow.conclude().written, flow.outcome.proof, len(world.runs)) == (True, proof, runs)


def test_a_proof_that_fails_later_takes_the_kept_one_away(project, world):
    assert ApplyFlow(project).prove(pair_seconds=1).holds
    world.status = lambda v: v
    assert not ApplyFlow(project).prove(pair_seconds=1).holds
    with pytest.raises(DisprovedError):
        ApplyFlow(project).run(partial(project.ask, approved=APPROVAL_CLASSES), pytest.fail)


def test_an_edit_during_the_proof_stops_the_write(project, world):
    world.wall = lambda v: (project.folder / "run.sh").write_text("# edited") / 2
    with pytest.raises(InputError, match=r"run\.sh changed after the question"):
        ApplyFlow(project).run(partial(project.ask, approved=APPROVAL_CLASSES), pytest.fail)
    assert "-DV=0" in (project.folder / "Makefile").read_text()


def test_a_patch_that_breaks_the_build_fails(project, world):
    proof = ApplyFlow(project, build="grep -q V=0 Makefile").prove()
    assert (outcomes(proof), world.runs) == ({("builds", "failed")}, [])
