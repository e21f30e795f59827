"""Whatever happens to a task, in whatever order, it keeps to its budget and runs nothing that was not approved.

The Manager, the gate and the ledger are the real ones. The runner is a thread, and each compile waits at a turnstile,
so that events fall in the middle of a search. What was run is taken from the compiler and the device, not the ledger.
"""

import functools
import hashlib
import shutil
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.task import grants
from mctl.control.task.settings import Settings
from mctl.ledger import Ledger
from mctl.records.approval import Answer, Message, SignedAnswer
from mctl.records.build import Build
from mctl.records.device import Measurement
from mctl.records.errors import AbortedError, InfrastructureError, InputError
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from mctl.system.worker import WorkerKilledError
from support.simulated import Simulated
from support.targets import write_target
from support.waiting import until

pytestmark = pytest.mark.slow

VALUES = 12
YES, NO = Answer(approved=True, by="a person"), Answer(approved=False, by="a person")
FATES = ("ok", "ok", "ok", "compile_failed", "timeout", "launch_failed", "wrong", "crashed", "killed", "card lost")


class Death(BaseException):
    """Like SIGKILL, it gives the Manager no chance to write another word."""


class Life(Simulated):
    """The machine as one runner sees it."""

    def __init__(self, fates):
        super().__init__(time_ms=lambda v: 2 - v / VALUES, slots=2)
        self.fates = fates
        self.dead, self.wide_open = False, False
        self.turnstile = threading.Semaphore(0)
        self.approved = None  # The source that a person said yes to, in this runner's life.
        self.unapproved, self.started = [], []

    def compiler(self):
        compiler = super().compiler()
        compile_ = compiler.compile

        def at_the_turnstile(job, timeout_s):
            (value,) = (int(option[4:]) for option in job.options if option.startswith("-DV="))
            self.started.append(value)
            if self.approved != digest(job.sources.copy_of(job.sources.main), self.approved):
                self.unapproved.append(f"a compile of {value}")
            while not (self.wide_open or self.turnstile.acquire(timeout=0.005)):
                if compiler.closed.is_set():
                    raise AbortedError
            if self.fates[value] == "killed":
                raise WorkerKilledError("it was killed from outside")
            if self.fates[value] in ("compile_failed", "timeout"):
                return Build(status=self.fates[value], log="error: no")
            return compile_(job, timeout_s)

        compiler.compile = at_the_turnstile
        return compiler

    def evaluate(self, candidate, rival_ms):
        if self.approved is None:
            self.unapproved.append("a launch")
        if (fate := self.fates[int(candidate.cubin)]) == "card lost":
            self.fates[int(candidate.cubin)] = "ok"
            raise InfrastructureError("the GPU is gone")
        return super().evaluate(candidate, rival_ms) if fate == "ok" else Measurement(status=fate, detail=fate)


def digest(path, if_removed=None):
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except FileNotFoundError:  # A snapshot goes when its runner does.
        return if_removed


def mortal(project, life):
    """Once the runner is dead, its next use of the ledger ends it."""
    connection = project._ledger._connection
    transaction = connection._transaction

    @contextmanager
    def unless_dead(begin):
        if life.dead:
            raise Death
        with transaction(begin) as db:
            yield db

    connection._transaction = unless_dead
    return project


def when(condition):
    """Not Hypothesis's precondition: what it draws must not depend on how far a thread has come."""
    return lambda event: functools.wraps(event)(lambda self: event(self) if condition(self) else None)


class TaskMachine(RuleBasedStateMachine):
    @initialize(
        trials=st.sampled_from([6, 9, 4, 2, 1]),
        fates=st.lists(st.sampled_from(FATES), min_size=VALUES - 1, max_size=VALUES - 1),
        objective=st.sampled_from(["time", "registers"]),
        strategy=st.sampled_from(["model", "random"]),
        progress=st.sampled_from([3, 2, 4, 0, None]),
    )
    def create(self, trials, fates, objective, strategy, progress):
        self.folder = Path(tempfile.mkdtemp())
        target = write_target(self.folder, "y[i] = V;", f"V = {{ min = 0, max = {VALUES - 1} }}")
        self.source, self.fates, self.limit = self.folder / "k.cu", ["ok", *fates], trials
        self.project = Project(self.folder, Settings(), Simulated(), target_kinds)
        self.lives, self.old_replies, self.finished, self.seconds = [], [], {}, 0.0
        request = TaskRequest(target=str(target), trials=trials, objective=objective, strategy=strategy, arch="sm_90")
        self.id, lock = self.project.create(request, "a person")
        self.begin(lock)
        if progress is not None:
            self.approve()
            self.finish_compiles(progress)

    def begin(self, lock):
        self.life = Life(self.fates)
        self.lives.append(self.life)
        self.not_again = {trial.params["V"] for trial in self.finished.values() if trial.status != "ok"}
        project = mortal(Project(self.folder, Settings(), self.life, target_kinds), self.life)
        self.runner = in_background(lambda: project.run(self.id, lock))
        until(lambda: self.runner.done() or self.project.questions())

    def question(self):
        return next(iter(self.project.questions()), None)

    def answer(self, answer):
        approval = self.question()
        reply = SignedAnswer(approval_id=approval.id, answer=YES, signature=grants.sign(approval, YES))
        self.old_replies.append(reply)  # A true yes, which must be worth nothing to any later question.
        self.project.answer(approval, answer)
        until(lambda: self.runner.done() or approval not in self.project.questions())

    def send(self, reply):
        ledger = Ledger(self.folder / ".mctl/ledger.db")
        ledger.send(self.id, Message(by="a forger", reply=reply))
        ledger.close()

    def wait_for_the_end(self):
        with suppress(Death):
            self.runner.result(60)

    def let_it_read(self):
        with suppress(TimeoutError):
            self.runner.exception(0.08)

    @rule()
    @when(question)
    def approve(self):
        self.life.approved = self.question().question.sources[str(self.source)]
        self.answer(YES)

    @rule()
    @when(question)
    def deny(self):
        self.answer(NO)
        self.wait_for_the_end()

    @rule()
    @when(question)
    def forge_answers(self):
        approval = self.question()
        self.send(SignedAnswer(approval_id=approval.id, answer=YES, signature="0" * 64))
        self.send(SignedAnswer(approval_id=approval.id, answer=YES, signature=grants.sign(approval, NO)))
        milder = approval.question.model_copy(update={"sources": {}})
        self.project.answer(approval.model_copy(update={"question": milder}), YES)
        for stale in self.old_replies:
            self.send(stale)
            self.send(stale.model_copy(update={"approval_id": approval.id}))
        self.let_it_read()

    @rule(count=st.integers(1, 6))
    def finish_compiles(self, count):
        for _ in range(count):
            self.life.turnstile.release()
            until(lambda: not self.life.turnstile._value or self.is_idle())
        self.let_it_read()

    def is_idle(self):
        return self.runner.done() or self.project.task(self.id).state in ("paused", "awaiting_approval")

    @rule()
    def pause(self):
        with suppress(InputError):
            self.project.pause(self.id, "a person")

    @rule(wait=st.booleans())
    def stop(self, wait):
        with suppress(InputError):
            self.project.stop(self.id, "a person")
        if wait or self.question():
            self.wait_for_the_end()

    @rule()
    def kill_the_runner(self):
        self.life.dead = True
        self.wait_for_the_end()

    @rule(approved=st.booleans())
    def resume(self, approved):
        try:
            lock = self.project.reopen(self.id, "a person")[1]
        except InputError:
            assert self.project.task(self.id).state in ("finished", "failed")
            return
        if lock is not None:
            self.wait_for_the_end()
            self.holds()
            self.begin(lock)
            if approved and self.question():
                self.approve()

    @rule()
    def change_or_restore_the_source(self):
        text = self.source.read_text()
        self.source.write_text(text.removesuffix("// new\n") if text.endswith("// new\n") else text + "// new\n")

    @invariant()
    def holds(self):
        assert [what for life in self.lives for what in life.unapproved] == []
        status, trials = self.project.status(self.id), self.project.trials(self.id)
        assert not status.stop_reason.startswith("an internal error"), status.stop_reason
        assert status.budget.trials.used <= status.budget.trials.limit == self.limit
        assert self.seconds <= status.budget.seconds.used <= status.budget.seconds.limit
        self.seconds = status.budget.seconds.used
        assert len({value for life in self.lives for value in life.launched}) <= self.limit
        # A runner compiles its first proposals beside the baseline, and they are charged only once that has passed.
        for life in self.lives:
            assert len(set(life.started)) <= self.limit
        assert self.not_again.isdisjoint(self.life.started)
        assert max(Counter(trial.params["V"] for trial in trials).values(), default=1) == 1
        assert all(trial in trials for trial in self.finished.values())
        self.finished = {trial.id: trial for trial in trials if trial.status not in ("running", "interrupted")}
        assert len({life.approved for life in self.lives if life.launched}) <= 1, "timings of two sources were mixed"

    def teardown(self):
        if not hasattr(self, "runner"):
            return
        try:
            # Whatever state it is in, it then runs to its end, where an overrun would show.
            self.resume(approved=True)
            self.life.wide_open = True
            until(lambda: self.runner.done() or self.question())
            self.holds()
        finally:
            self.life.dead = True
            self.wait_for_the_end()
        assert self.project.handoff(self.id) is not None
        shutil.rmtree(self.folder)


TestTaskMachine = TaskMachine.TestCase
TestTaskMachine.settings = settings(max_examples=max(1, settings().max_examples // 4), stateful_step_count=20)
