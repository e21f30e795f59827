"""The ceiling over all the tasks that one chat, or one MCP connection, may start, resume or submit a rewrite to."""

import threading
from collections.abc import Iterable

from pydantic import NonNegativeFloat, NonNegativeInt

from ...kernels.user_config import config_folder
from ...records.base import Record
from ...records.campaign import CampaignRequest, is_campaign_id
from ...records.errors import InputError
from ...records.plan import Budget, TaskRequest
from ...records.rewrite import Author, Submission
from ...records.task import LIVE_STATES
from .project import Project


class Charge(Record):
    """A charge is a task or a campaign that counts against the allowance, with what it had spent before this chat."""

    task_id: str
    trials_before: NonNegativeInt = 0
    seconds_before: NonNegativeFloat = 0.0


class Remaining(Record):
    """This is what a chat may still spend."""

    tasks: int
    trials: int
    minutes: float


class Allowance:
    """An allowance limits the tasks of one chat.

    A live task holds its whole budget. One that has ended holds what it spent, and needs the rest to resume.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._charges: dict[str, Charge] = {}
        self._lock = threading.RLock()  # Two calls at once must not both get the last of it.

    @property
    def charges(self) -> tuple[Charge, ...]:
        return tuple(self._charges.values())

    def carry_over(self, charges: Iterable[Charge]) -> None:
        """From an earlier sitting of the same chat."""
        self._charges = {each.task_id: each for each in charges} | self._charges

    def remaining(self) -> Remaining:
        with self._lock:
            limits, known = self._project.chat_limits, {*self._project.task_ids(), *self._project.campaign_ids()}
            held = [self._held(each) for each in self.charges if each.task_id in known]
            return Remaining(
                tasks=max(0, limits.tasks - len(self._charges)),
                trials=max(0, limits.trials - sum(trials for trials, _ in held)),
                minutes=max(0.0, round(limits.minutes - sum(seconds for _, seconds in held) / 60, 6)),
            )

    def start(self, request: TaskRequest, by: str, attended: bool) -> str:
        with self._lock:
            [budget] = self.require_room(request)
            # Spelt out, so that an edit to the target file cannot raise the budget between the check and the start.
            pinned = request.replace(trials=budget.trials, minutes=budget.minutes)
            task_id = self._project.start(pinned, by, attended)
            self.charge(task_id)
            return task_id

    def start_campaign(self, request: CampaignRequest, by: str, attended: bool) -> str:
        """It counts as one task, with the budget that its kernels share."""
        with self._lock:
            self._require(1, *_budget_of(request))
            self.charge(campaign_id := self._project.start_campaign(request, by, attended))
            return campaign_id

    def require_room(self, *requests: TaskRequest) -> list[Budget]:
        """Returns the tasks' budgets. A task that is made elsewhere is then given to `charge`."""
        budgets = [self._project.plan(request).budget for request in requests]
        self._require(len(budgets), sum(each.trials for each in budgets), sum(each.minutes for each in budgets))
        return budgets

    def charge(self, task_id: str) -> None:
        with self._lock:
            self._charges[task_id] = Charge(task_id=task_id)

    def submit(self, task_id: str | None, submission: Submission, attended: bool) -> str:
        with self._lock:
            status = self._project.status(task_id)
            task_id, trials, seconds = status.task_id, status.budget.trials.used, status.budget.seconds.used
            budget = self._project.check_submission(task_id, submission)
            # The task's minutes are rounded, and a default of five must not come out as 5.0004.
            minutes = submission.minutes or round(budget.minutes - seconds / 60, 2)
            pinned = submission.replace(trials=budget.trials - trials, minutes=minutes)
            self._require(int(task_id not in self._charges), budget.trials - trials, minutes)
            _, lock = self._project.submit(task_id, pinned)
            self._charges.setdefault(task_id, Charge(task_id=task_id, trials_before=trials, seconds_before=seconds))
            self._project.spawn(task_id, lock, attended)
            return task_id

    def resume(self, task_id: str | None, by: str, attended: bool, author: Author | None = None) -> str:
        with self._lock:
            status = self._project.status(task_id)
            trials, seconds = status.budget.trials, status.budget.seconds
            ours = status.task_id in self._charges
            already_held = ours and status.state in LIVE_STATES
            if not already_held and status.state not in ("finished", "failed"):
                self._require(int(not ours), trials.limit - trials.used, (seconds.limit - seconds.used) / 60)
            self._project.resume(status.task_id, by, attended, author)
            charge = Charge(task_id=status.task_id, trials_before=trials.used, seconds_before=seconds.used)
            self._charges.setdefault(status.task_id, charge)
            return status.task_id

    def _held(self, charge: Charge) -> tuple[int, float]:
        if is_campaign_id(charge.task_id):
            if (campaign := self._project.campaign(charge.task_id)).live:
                most_trials, minutes = _budget_of(campaign.request)
                return most_trials, 60 * minutes
            spent = [self._project.status(each).budget for each in campaign.task_ids]
            return sum(each.trials.used for each in spent), sum(each.seconds.used for each in spent)
        status = self._project.status(charge.task_id)
        trials, seconds = status.budget.trials, status.budget.seconds
        return (
            max(0, (trials.limit if status.live else trials.used) - charge.trials_before),
            max(0.0, (seconds.limit if status.live else seconds.used) - charge.seconds_before),
        )

    def _require(self, tasks: int, trials: int, minutes: float) -> None:
        left, limits = self.remaining(), self._project.chat_limits
        for key, asked in (("tasks", tasks), ("trials", trials), ("minutes", round(minutes, 6))):
            if asked > (has := getattr(left, key)):
                smaller = "ask for less, " if has else ""
                raise InputError(
                    f"this chat has {has:g} of its {getattr(limits, key):g} {key} left, and this needs {asked:g}",
                    f"{smaller}open a new chat, or have the user raise `{key}` under [chat] "
                    f"in {config_folder() / 'config.toml'} or the project's settings",
                )


def _budget_of(request: CampaignRequest) -> tuple[int, float]:
    return (0, 0.0) if request.profile_only else (request.trials, request.minutes)
