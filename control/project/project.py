"""A project folder: the only way to the Manager, for the command line, the app and the agent alike."""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ...kernels.examples import examples
from ...records.approval import Action, ApprovalClass, Message, Signal
from ...records.base import now
from ...records.campaign import CampaignRequest
from ...records.diagnosis import Remembered
from ...records.errors import InputError, MctlError
from ...records.machine import Example, Machine
from ...records.plan import Budget, Kind, Plan, TaskRequest
from ...records.protocols import Backend
from ...records.rewrite import Author, Rewrite, Submission
from ...records.task import LIVE_STATES, Task
from ...system.locks import release
from ..manager.ending import close_task, ending_of, naming_shortages
from ..planning.machine import survey
from ..task.approvals import Gate
from ..task.formatting import verb
from ..task.run import POLL_SECONDS, Run
from ..task.settings import Settings
from .relocation import rehashed
from .rewriting import Rewriting
from .trust import caution_unless_sealed, leave_permit, seal, take_permit

if TYPE_CHECKING:
    from ..benches.base import Bench
    from ..planning.request import Planner
    from .file_writes import Ask
    from .inspector import Inspector

ENDING_SECONDS = 30.0  # A runner that was told to stop is gone in two, on a machine that is not overloaded.


@dataclass(frozen=True)
class TargetKind:
    """A kind of target says which files are its own, how a task on one is planned, and what scores its trials."""

    name: Kind
    claims: Callable[[Path], bool]
    """The first kind that claims a file gets it."""
    plan: "Planner"
    bench: Callable[[Run, Backend], "Bench"]


class Project(Rewriting):
    """A project plans, starts and steers the tasks of one folder.

    Every method may be called from any thread, blocks, and raises MctlError with a message fit to show.
    Where a task is optional, the default is the latest that was not denied; a status and a resume take the `newest`.
    A unique beginning of an id will do.
    """

    def __init__(
        self, folder: Path, settings: Settings | None, backend: Backend, kinds: Callable[[], Sequence[TargetKind]]
    ) -> None:
        """`kinds` is called only to plan or to run a task, so that it can import what that takes."""
        super().__init__(folder, settings)
        self._kinds = kinds
        self.backend = backend
        self._made: set[str] = set()  # This process trusts its own tasks, even those that it could not seal.

    def examples(self) -> list[Example]:
        return examples()

    def machine(self) -> Machine:
        """Takes about a second."""
        return survey(self.backend)

    def plan(self, request: TaskRequest) -> Plan:
        """Runs nothing and writes nothing."""
        from ..planning.request import locate, make_plan  # The target readers, which a status never needs.

        path = self._inside(locate(request.target, self.folder))
        kind = next(kind for kind in self._kinds() if kind.claims(path))
        return make_plan(self._placed(request), path, self.folder, self.settings, kind.plan)

    def _inside(self, path: Path) -> Path:
        """A file of the project goes by the project's own path, even if it was named through a link."""
        if path.is_relative_to(self.folder):
            return path
        alias = next((each for each in path.parents if os.path.realpath(each) == str(self.folder)), None)
        return self.folder / path.relative_to(alias) if alias else path

    def _placed(self, request: TaskRequest) -> TaskRequest:
        return request.replace(placement=request.placement or self.backend.placement)

    def create(self, request: TaskRequest, by: str) -> tuple[str, int]:
        """A new task, and the descriptor of its lock. Give both to `run` or to `spawn`."""
        self.recover()  # This process may have been open since before the kill.
        request = self._placed(request)
        plan, ledger = self.plan(request), self._ledger
        task = Task(id=secrets.token_hex(4), created_at=now(), started_by=by, request=request, plan=plan)
        lock = self._new_lock(task.id)
        what = f"{verb(request)} {plan.target} for {plan.objective}"
        why = f"within {plan.budget.trials} trials and {plan.budget.minutes:g} minutes"
        try:
            with ledger.together():
                ledger.save_task(task)
                self._made.add(task.id)
                seal(self.folder, ledger, task)
                self._ledger.add_decision(task.id, what, why, by)
        except BaseException:
            release(lock)
            raise
        return task.id, lock

    def permit(self, task_id: str, by: str, classes: Iterable[ApprovalClass]) -> None:
        """`by` has approved a question that showed what this new task runs. Never give a model a way to call this."""
        leave_permit(self.folder, self._ledger, task_id, by, classes)

    def reopen(self, task_id: str | None, by: str, author: Author | None = None) -> tuple[str, int | None]:
        """Resume. A paused task's own runner goes on, and the lock is None; otherwise it is as after `create`.

        A new runner asks again, so its card can name another `author` of the task's rewrites, or none.
        """
        task_id, deadline = self._stored(self.newest(task_id)).id, time.monotonic() + ENDING_SECONDS
        while True:
            with self._in_turn(task_id):
                lock = self._lock(task_id)
                try:
                    if self._reopen(task_id, by, author, has_runner=lock is None):
                        return task_id, lock
                except BaseException:
                    if lock is not None:
                        release(lock)
                    raise
            if time.monotonic() > deadline:
                raise InputError(f"task {task_id} is still stopping", "resume it once `mctl status` shows it stopped")
            time.sleep(POLL_SECONDS)

    def _reopen(self, task_id: str, by: str, author: Author | None, has_runner: bool) -> bool:
        """False while the runner is on its way out: it would never read the request."""
        if not has_runner:
            self._close_if_abandoned(task_id)
        with self._ledger.together():
            task = self._stored(task_id)
            if task.state in ("finished", "failed"):
                raise InputError(f"task {task.id} has {task.state}, so there is nothing to resume", "start a new task")
            if has_runner:
                signals = [each.signal for each in self._ledger.messages(task_id) if each.signal in ("stop", "resume")]
                if task.state not in LIVE_STATES or signals[-1:] == ["stop"]:
                    return False
            else:
                if task.request.placement and self.backend.placement:  # A cluster may come back at another address.
                    task = task.replace(request=task.request.replace(placement=self.backend.placement))
                self._ledger.save_task(_restarted(task.replace(request=task.request.replace(author=author))))
                self._ledger.save_handoff(task_id, None)
            self._send(task_id, "resume", by)
        return True

    def check_submission(self, task_id: str | None, submission: Submission) -> Budget:
        """Raises InputError where `submit` would. Returns the budget that the task would have."""
        return self._prepare(self._ended(task_id), submission)[1].plan.budget

    def submit(self, task_id: str | None, submission: Submission) -> tuple[str, int]:
        """Open a task again for a rewrite's pass. The result is as after `create`."""
        from ..approaches.rewrites.intake import store

        task_id = self._ended(task_id).id
        with self._in_turn(task_id):
            if (lock := self._lock(task_id)) is None:
                raise InputError(f"task {task_id} is still running", "submit once it has ended, or `mctl stop` it")
            try:
                rewrite, task = self._prepare(self._stored(task_id), submission)
                with self._ledger.together():
                    store(self._ledger, _restarted(task), rewrite)
                    self._ledger.save_handoff(task_id, None)
                    self._ledger.send(task_id, Message(by=submission.by, signal="resume"))
            except BaseException:
                release(lock)
                raise
        return task_id, lock

    def _ended(self, task_id: str | None) -> Task:
        if (task := self.task(task_id)).state in LIVE_STATES:
            raise InputError(f"task {task.id} is still running", "submit once it has ended, or `mctl stop` it")
        return task

    def _prepare(self, task: Task, submission: Submission) -> tuple[Rewrite, Task]:
        from ..approaches.rewrites.intake import prepare

        return prepare(self._ledger, rehashed(task), submission)

    def run(self, task_id: str, lock: int, approved: Iterable[ApprovalClass] = ()) -> None:
        """Be the task's runner, in this thread, until it ends. `approved` holds the classes given by --approve."""
        try:
            run = Run(self._ledger, rehashed(self._stored(task_id)))
            permits = {"--approve": frozenset(approved), **take_permit(self.folder, self._ledger, run.task.id)}
            gate = Gate(run, self.folder, self.settings.policy, permits, self.caution(run.task))
            kind = next(kind for kind in self._kinds() if kind.name == run.task.plan.kind)
            bench = kind.bench(run, self.backend)
            from ..manager.loop import Manager  # Readers never need it, and the bench's workers start meanwhile.

            Manager(run, gate, bench).manage()
        except MctlError:
            raise
        except Exception as error:  # Outside the task loop. Only the handoff can tell the user where the log is.
            ending = ending_of(error)
            task = self._stored(task_id).replace(state=ending.state, error=ending.error)
            close_task(self._ledger, task.replace(stop_reason=ending.stop.reason))
        finally:
            release(lock)

    def inspector(self, task_id: str | None, ask: "Ask", author: Author | None = None) -> "Inspector":
        """`ask` puts the questions that the task's own approvals do not cover."""
        from .inspector import Inspector

        task = rehashed(self.task(task_id))
        kind = next(kind for kind in self._kinds() if kind.name == task.plan.kind)
        return Inspector(
            self._ledger,
            task,
            open_bench=lambda own: kind.bench(Run(self._ledger, own), self.backend),
            caution=self.caution(task),
            settle=lambda action, covered: self.ask(action, approved=covered, by=f"the approval of task {task.id}"),
            ask=ask,
            author=author,
        )

    def caution(self, task: Task) -> tuple[Action, ...]:
        """Nothing for the user's own task. Before anything runs on another's word, a question must hold this."""
        return () if task.id in self._made else caution_unless_sealed(self.folder, self._ledger, task)

    def spawn(self, task_id: str, lock: int, attended: bool = True) -> None:
        """Give the task a runner process of its own, which outlives this one.

        If `attended`, a question that is open when this process ends, or that comes up later, counts as a no.
        """
        try:
            with naming_shortages():
                self.backend.spawn_runner(self.folder, task_id, lock, attended)
        finally:
            os.close(lock)  # The runner's copy now holds it.

    def start(self, request: TaskRequest, by: str, attended: bool = True) -> str:
        """`create` and `spawn`. Returns at once; nothing runs before it is approved."""
        task_id, lock = self.create(request, by)
        self.spawn(task_id, lock, attended)
        return task_id

    def start_campaign(self, request: CampaignRequest, by: str, attended: bool = True) -> str:
        """As `start` is for a task."""
        campaign, lock = self.create_campaign(request, by)
        self.spawn(campaign.id, lock, attended)
        return campaign.id

    def resume(self, task_id: str | None, by: str, attended: bool = True, author: Author | None = None) -> str:
        """`reopen`, and `spawn` if the task has no runner."""
        task_id, lock = self.reopen(task_id, by, author)
        if lock is not None:
            self.spawn(task_id, lock, attended)
        return task_id

    def pause(self, task_id: str | None, by: str) -> str:
        """The trials in flight finish first."""
        return self._send(self._live(task_id).id, "pause", by)

    def stop(self, task_id: str | None, by: str) -> str:
        """The task ends within two seconds, with a handoff marked unconfirmed."""
        return self._send(self._live(task_id).id, "stop", by)

    def retire(self, constraint_id: str, by: str) -> Remembered:
        """It no longer prunes or advises. A later diagnosis that finds the same thing brings it back."""
        known = {each.id: each for each in self.constraints()}
        if constraint_id not in known:
            raise InputError(f"no constraint in force is called `{constraint_id}`", "`mctl constraints` lists them")
        retired = known[constraint_id].replace(retired=True)
        with self._ledger.together():
            self._ledger.save_constraint(retired)
            self._ledger.add_decision(retired.task_id, f"Retire constraint {retired.id}", retired.rule, by)
        return retired

    def _live(self, task_id: str | None) -> Task:
        if (task := self.task(task_id)).state not in LIVE_STATES:
            raise InputError(f"task {task.id} is not running ({task.state})", "read its result with `mctl handoff`")
        return task

    def _send(self, task_id: str, signal: Signal, by: str) -> str:
        with self._ledger.together():
            self._ledger.send(task_id, Message(by=by, signal=signal))
            self._ledger.add_decision(task_id, f"{signal.capitalize()} the task", "asked for", by)
        return task_id


def _restarted(task: Task) -> Task:
    task = task.replace(state="starting", activity="starting", just_denied=False, takes_rewrites=False)
    return task.replace(stop_reason="", stop_cause=None, error=None, obstacles=())
