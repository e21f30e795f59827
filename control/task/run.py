"""A runner's hold on its task: it writes the facts, reads the requests of other processes, and watches the clock."""

import time
from collections.abc import Callable, Container, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Protocol, TypeVar

from ...ledger import Ledger
from ...records.approval import SignedAnswer
from ...records.base import P, Replaceable
from ...records.placement import Absence
from ...records.plan import EvidenceStatus, PlannedPass
from ...records.task import Obstacle, Task
from ...records.trial import Pass, Trial
from ...system.threads import in_background
from .budget import Meter, charged

POLL_SECONDS = 0.05
HEARTBEAT_SECONDS = 0.5  # The most used time that a killed runner can leave unrecorded.
TRIALS_BETWEEN_POLLS = 2000  # Reading fewer takes no time worth saving, so it is never cut short.

T = TypeVar("T")
Mark = tuple[str, EvidenceStatus, str]
"""What became of one piece of evidence: its key, its status and the detail."""


class _TaskHolder(Protocol[P]):
    @property
    def task(self) -> Replaceable[P, Task]: ...
    def save(self, task: Task) -> None: ...


class _PassHolder(Protocol[P]):
    @property
    def record(self) -> Replaceable[P, Pass]: ...
    def save(self, record: Pass) -> None: ...


class StoppedError(Exception):
    """Somebody has asked the task to stop. The argument says who."""


class OutOfTimeError(Exception):
    """The task's time budget is spent."""


class Run:
    """A run is one runner's work on a task, from its start or resumption to its end. One thread uses it."""

    def __init__(self, ledger: Ledger, task: Task) -> None:
        self.ledger = ledger
        self.task = task
        self.meter = Meter(task.plan.budget, charged(ledger.counts(task.id)), task.seconds_used)
        self.paused = False
        self.replies: list[SignedAnswer] = []
        self._stopped_by: str | None = None
        self.messages_read = 0
        self._polled_at = self._saved_at = 0.0

    def update(self: _TaskHolder[P], *args: P.args, **changes: P.kwargs) -> None:
        """Change these fields of the task. pyright checks their names and types."""
        task = self.task.__replace__(*args, **changes)
        self.save(task.replace(just_denied=False, awaits_rewrite=False) if "activity" in changes else task)

    def save(self, task: Task) -> None:
        self.task = task.replace(seconds_used=self.meter.seconds_used)
        self.ledger.save_task(self.task)
        self._saved_at = time.monotonic()

    def decide(self, what: str, why: str) -> None:
        self.ledger.add_decision(self.task.id, what, why, "manager")

    def meet(self, obstacle: Obstacle | None) -> None:
        if obstacle and obstacle not in self.task.obstacles:
            self.update(obstacles=(*self.task.obstacles, obstacle))

    def go_on_without(self, absences: Sequence[Absence]) -> None:
        """They are warnings and no obstacles: the results are as good as without them. Each is told once."""
        for absence in absences:
            if str(absence) not in (plan := self.task.plan).warnings:
                self.decide(f"Go on without {absence.name}", absence.why)
                self.update(plan=plan.replace(warnings=(*plan.warnings, str(absence))))

    def record(self, trial: Trial) -> Trial:
        return self.ledger.save_trial(self.task.id, trial.replace(at_seconds=self.meter.seconds_used))

    def candidates(self, *passes: int) -> Iterator[Trial]:
        """These passes' trials but for the baseline."""
        return (trial for trial in self.trials_of(passes) if trial.id != 1)

    def trials_of(self, passes: Container[int]) -> Iterator[Trial]:
        """Read as they are needed. A stop or the clock can end a long reading."""
        for trial in self.ledger.each_trial(self.task.id):
            if trial.id % TRIALS_BETWEEN_POLLS == 0:
                self.poll()
            if trial.pass_id in passes:
                yield trial

    def poll(self) -> None:
        """Raises StoppedError or OutOfTimeError when the task must end."""
        if (moment := time.monotonic()) - self._polled_at >= POLL_SECONDS / 2:
            self._polled_at = moment
            for message in self.ledger.messages(self.task.id, skip=self.messages_read):
                self.messages_read += 1
                if message.reply:
                    self.replies.append(message.reply)
                if message.spent:
                    self.update(model_calls=message.spent[0], tokens_used=message.spent[1])
                if message.done and message.done.fix:
                    self.meet(Obstacle(problem=message.done.reason, fix=message.done.fix))
                if message.signal:
                    self.paused = message.signal == "pause"
                if message.signal in ("stop", "resume"):
                    self._stopped_by = message.by if message.signal == "stop" else None
            if moment - self._saved_at >= HEARTBEAT_SECONDS and self.meter.seconds_used != self.task.seconds_used:
                self.save(self.task)
        if self._stopped_by:
            raise StoppedError(self._stopped_by)
        if self.meter.seconds_left <= 0:
            raise OutOfTimeError

    def wait_for(self, future: Future[T]) -> T:
        self.poll()
        while not wait([future], POLL_SECONDS).done:
            self.poll()
        return future.result()

    def call(self, work: Callable[P, T], *args: P.args, **keywords: P.kwargs) -> T:
        self.poll()
        return self.wait_for(in_background(work, *args, **keywords))

    def sit_out_pause(self) -> None:
        """Call with nothing in flight. A pause costs no budget."""
        if self.paused:
            state, activity = self.task.state, self.task.activity
            with self.meter.paused():
                self.update(state="paused", activity="paused")
                while self.paused:
                    time.sleep(POLL_SECONDS)
                    self.poll()
            self.update(state=state, activity=activity)


class OpenPass:
    """An open pass is one that is under way. Each change goes to the ledger at once."""

    def __init__(self, run: Run, number: int, planned: PlannedPass) -> None:
        self._run = run
        self.save(open_pass(number, planned))

    def update(self: _PassHolder[P], *args: P.args, **changes: P.kwargs) -> None:
        """Change these fields of the pass. pyright checks their names and types."""
        self.save(self.record.__replace__(*args, **changes))

    def save(self, record: Pass) -> None:
        self.record = record
        self._run.ledger.save_pass(self._run.task.id, record)

    def close(self, why: str) -> None:
        self.save(self.record.settled(why).replace(concluded=True))

    def mark(self, key: str, status: EvidenceStatus, detail: str) -> None:
        self.save(self.record.marked(key, status, detail))


def open_pass(number: int, planned: PlannedPass) -> Pass:
    return Pass(id=number, approach=planned.approach, expected_evidence=planned.expected_evidence)
