"""What a project's ledger holds. Reading it changes one thing only: a task whose runner has died is closed."""

import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from ...ledger import Ledger, Place
from ...records.base import STATE_FOLDER
from ...records.diagnosis import Diagnosis, Profile, Remembered
from ...records.errors import InfrastructureError, InputError, suggest
from ...records.handoff import Descendant, Handoff, Validation
from ...records.rewrite import Rewrite
from ...records.task import LIVE_STATES, Decision, Status, Task
from ...records.trial import Pass, Trial
from ...system.locks import in_turn, release, try_lock
from ...system.scratch import remove_abandoned
from ..manager.ending import close_task
from ..reports.lineage import lineage
from ..task import grants
from ..task.run import POLL_SECONDS
from ..task.settings import ChatLimits, Settings, load_settings
from ..task.status import read_status, validation_of
from .relocation import relocated
from .trust import require_no_links, require_plain_id

SETTLE_SECONDS = 3.0  # A stop takes up to two.


class Queries:
    """This part of Project reads the ledger."""

    def __init__(self, folder: Path, settings: Settings | None) -> None:
        """With no `settings`, they come from the user's file and the project's. Raises InputError."""
        self.folder = folder
        self._follows_files = settings is None
        self._settings = settings or load_settings(folder)
        self._state = folder / STATE_FOLDER
        self.place = Place(self._state)
        self._opened: Ledger | None = None
        self._opening = threading.Lock()

    @property
    def settings(self) -> Settings:
        """The app and the MCP server outlast edits, so this reads the files again. Raises InputError for a bad one."""
        return load_settings(self.folder) if self._follows_files else self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._follows_files, self._settings = False, settings

    @property
    def chat_limits(self) -> ChatLimits:
        """As they were when the project was opened: no later edit raises the allowance of a chat that is under way."""
        return self._settings.chat

    @property
    def id(self) -> str:
        return self._ledger.project_id

    @property
    def _ledger(self) -> Ledger:
        with self._opening:
            if self._opened is None:
                require_no_links(self._state)
                self._opened = Ledger(self._state / "ledger.db", self.place)
                if not (ignore := self._state / ".gitignore").exists() or not ignore.stat().st_size:
                    with suppress(OSError):
                        self._state.mkdir(exist_ok=True)
                        ignore.write_text("*\n")
            return self._opened

    def task_ids(self) -> list[str]:
        """Newest first."""
        return self._ledger.task_ids() if self._has_ledger() else []

    def newest(self, given: str | None) -> str | None:
        """With no id, the latest task even if it was denied: that is news, and it can be resumed."""
        return given or next(iter(self.task_ids()), None)

    def task(self, task_id: str | None = None) -> Task:
        """The request, the plan and the environment. A task whose runner has died is closed as `interrupted`."""
        task = self._stored(task_id)
        if task.state not in LIVE_STATES:
            return task
        with self._in_turn(task.id):
            if (lock := self._lock(task.id)) is None:
                return task
            try:
                self._close_if_abandoned(task.id)
            except InfrastructureError:  # The disk may be full, which is no reason to hide what was found.
                reason = "the runner has ended, and the ledger cannot be written"
                return self._stored(task.id).replace(state="interrupted", stop_reason=reason, stop_cause="unrecorded")
            finally:
                release(lock)
        return self._stored(task.id)

    def _close_if_abandoned(self, task_id: str) -> None:
        """Call with the task's lock: a task that is still live then has lost its runner."""
        if (task := self._stored(task_id)).state in LIVE_STATES:
            remove_abandoned()
            reason = "the runner process ended unexpectedly"
            close_task(self._ledger, task.replace(state="interrupted", stop_reason=reason))

    def status(self, task_id: str | None = None) -> Status:
        """Cheap enough to poll."""
        task = self.task(self.newest(task_id))
        with self._ledger.snapshot():
            return read_status(self._ledger, self._stored(task.id) if task.state in LIVE_STATES else task)

    def wait_while(self, task_id: str, passing: Callable[[Status], bool], timeout_s: float = SETTLE_SECONDS) -> Status:
        """The status once it has left a state that should last only a moment."""
        deadline = time.monotonic() + timeout_s
        while passing(status := self.status(task_id)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return status

    def wait_until_started(self, task_id: str, timeout_s: float = 15.0) -> Status:
        """The status once the machine has been probed: a question is open, or the task runs or has ended."""
        return self.wait_while(task_id, lambda status: status.state == "starting", timeout_s)

    def trials(self, task_id: str | None = None, after_revision: int = 0) -> list[Trial]:
        """In order of id, those in flight too. Pass the highest `revision` seen to get only what changed."""
        return self._ledger.trials(self.task(task_id).id, after_revision)

    def passes(self, task_id: str | None = None) -> list[Pass]:
        return self._ledger.passes(self.task(task_id).id)

    def handoff(self, task_id: str | None = None) -> Handoff | None:
        """None until the task has ended."""
        task = self.task(task_id)
        if task.stop_cause == "unrecorded":
            problem = f"task {task.id} has no handoff: {task.stop_reason}"
            raise InfrastructureError(problem, "free some disk space; `mctl status` and `mctl trials` work meanwhile")
        return self._ledger.handoff(task.id)

    def diagnosis(self, task_id: str | None = None) -> Diagnosis:
        """Of the task's last finished pass. With none, or no task at all, it points to a profile."""
        from ..diagnosis.diagnose import no_candidate

        found = self._ledger.diagnoses(self.task(task_id).id) if task_id or self.task_ids() else []
        return found[-1] if found else no_candidate()

    def champion_profile(self, task_id: str) -> Profile | None:
        """Also where it was taken after the task's last diagnosis."""
        task_id = self.task(task_id).id
        kept = self._ledger.trial(task_id, 1) and self.kept_profile(task_id, self._ledger.champion(task_id))
        return kept or self.diagnosis(task_id).of_champion

    def kept_profile(self, task_id: str, trial: Trial) -> Profile | None:
        """None unless the profiler has run on the trial."""
        from ..benches.profiling import kept_inspection

        kept = kept_inspection(self._ledger, task_id, trial)
        return kept.profile if kept else None

    def constraints(self, retired: bool = False) -> list[Remembered]:
        """What the project's diagnoses have learned, oldest first; on request, the retired ones too."""
        kept = self._ledger.constraints() if self._has_ledger() else []
        return [each for each in kept if retired or not each.retired]

    def rewrites(self, task_id: str | None = None) -> list[Rewrite]:
        return self._ledger.rewrites(self.task(task_id).id)

    def lineage(self, task_id: str | None = None) -> list[Descendant]:
        """What became of each rewrite, oldest first."""
        return lineage(self._ledger, self.task(task_id).id)

    def artifact(self, task_id: str, name: str) -> bytes | None:
        return self._ledger.artifact(task_id, name)

    def decisions(self, task_id: str | None = None) -> list[Decision]:
        """Oldest first. With no task: of the whole project."""
        if task_id is None:
            return self._ledger.decisions() if self._has_ledger() else []
        return self._ledger.decisions(self.task(task_id).id)

    def validation(self, task_id: str | None = None) -> list[Validation]:
        """Newest first. With no task: of the whole project."""
        return [validation_of(self.status(each)) for each in ([task_id] if task_id else self.task_ids())]

    def _has_ledger(self) -> bool:
        return self._opened is not None or (self._state / "ledger.db").exists()

    def _stored(self, task_id: str | None) -> Task:
        task = self._find(task_id)
        require_plain_id(self._ledger, task)
        return relocated(task, self.folder)

    def _find(self, task_id: str | None) -> Task:
        if task_id and self._opened and (task := self._opened.task(task_id)):
            return task
        if not (known := self.task_ids()):
            raise InputError(f"{self.folder} has no task yet", "start one with `mctl tune`, or name a --project folder")
        if not task_id:  # One that was denied must not hide the last result.
            tasks = filter(None, map(self._ledger.task, known))
            return next((each for each in tasks if not self._was_denied(each)), None) or self._find(known[0])
        matches = [each for each in known if each.startswith(task_id)]
        if len(matches) != 1 or (task := self._ledger.task(matches[0])) is None:
            problem = f"`{task_id}` matches {len(matches)} tasks" if matches else f"there is no task `{task_id}`"
            raise InputError(problem, suggest(task_id, (matches or known)[:10]))
        return task

    def _was_denied(self, task: Task) -> bool:
        """A task whose rewrite was denied still has its results."""
        return task.state == "denied" and not self._ledger.counts(task.id)

    def _lock(self, name: str) -> int | None:
        """None if it has a holder, here or on another machine. Otherwise the ledger shows all that its last one did."""
        file = _lock_file(name)
        if self.place.is_held_elsewhere(file) or (lock := try_lock(self.place.local / file)) is None:
            return None
        try:
            self._ledger.refresh()
        except BaseException:
            release(lock)
            raise
        return lock

    def _new_lock(self, name: str) -> int:
        """For an id that has just been made."""
        lock = try_lock(self.place.local / _lock_file(name))
        assert lock is not None
        return lock

    def _in_turn(self, task_id: str) -> AbstractContextManager[None]:
        """Whoever looks for a runner holds the task's lock for a moment, and must not be taken for one."""
        return in_turn(self.place.local / _lock_file(task_id).with_suffix(".turn"))


def _lock_file(name: str) -> Path:
    return Path("locks", grants.digest_of(name)[:16])
