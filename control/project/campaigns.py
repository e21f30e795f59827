"""A project's campaigns, as the ledger holds them. `control/campaign/` runs them."""

import math
import secrets
import time
from collections.abc import Callable
from pathlib import Path

from ...records.approval import Approval
from ...records.base import CAMPAIGNS_FOLDER, now
from ...records.campaign import Campaign, CampaignRequest, is_campaign_id
from ...records.errors import InputError, suggest
from ...records.task import Task
from ...system.locks import release
from ..task.run import POLL_SECONDS
from .answers import Answers
from .queries import SETTLE_SECONDS

_STARTING_SECONDS = 20.0


class Campaigns(Answers):
    """This part of Project stores, reads and stops campaigns."""

    def campaign_ids(self) -> list[str]:
        """Newest first."""
        return self._ledger.campaign_ids() if self._has_ledger() else []

    def create_campaign(self, request: CampaignRequest, by: str) -> tuple[Campaign, int]:
        """A new campaign, and the descriptor of its lock, which its runner holds until it ends."""
        if not request.command:
            raise InputError("there is no command after `--`", "write `mctl tune -- ./app ARGUMENTS`")
        for name, value in (("trials", request.trials), ("minutes", request.minutes), ("data-mib", request.data_mib)):
            if not 0 < value < math.inf:
                raise InputError(f"{name} cannot be {value}", "give a number above 0")
        campaign = Campaign(id=f"p{secrets.token_hex(4)[1:]}", created_at=now(), started_by=by, request=request)
        lock = self._new_lock(campaign.id)
        try:
            self._ledger.save_campaign(campaign)
        except BaseException:
            release(lock)
            raise
        return campaign, lock

    def save_campaign(self, campaign: Campaign) -> None:
        """Only its runner may call this."""
        self._ledger.save_campaign(campaign)

    def applied_tasks(self) -> set[str]:
        """The tasks whose patches the user's files hold now."""
        if not (self._state / "applied").is_dir():
            return set()
        from .applied import applied_patches  # Most projects have none, and a status must start at once.

        patches = applied_patches(self.folder)
        return {task_id for patch in patches if patch.is_in_place(self.folder) for task_id in patch.task_ids}

    def campaign(self, campaign_id: str | None = None) -> Campaign:
        """By default the latest. One whose runner has died is closed as `interrupted`."""
        if not (campaign := self._stored_campaign(campaign_id)).live:
            applied = self.applied_tasks() if campaign.patched_tasks else ()
            return campaign.replace(kernels=tuple(x.replace(applied=x.task_id in applied) for x in campaign.kernels))
        with self._in_turn(campaign.id):
            if (lock := self._lock(campaign.id)) is None:
                return campaign
            try:
                if (campaign := self._stored_campaign(campaign.id)).live:
                    headline = "The campaign's process ended unexpectedly."
                    campaign = campaign.replace(state="interrupted", activity="", headline=headline)
                    self._ledger.save_campaign(campaign)
            finally:
                release(lock)
        return campaign

    def campaign_meant(self, given: str | None) -> Campaign | None:
        """The campaign with that id. With no id, the latest one, unless a task of another origin is newer."""
        if given:
            return self.campaign(given) if is_campaign_id(given) and self.campaign_ids() else None
        if not self.campaign_ids():
            return None
        campaign, task = self.campaign(), self._stored(self.newest(None)) if self.task_ids() else None
        is_its_own = task is None or task.id in (each.task_id for each in campaign.kernels)
        return campaign if is_its_own or (task and task.created_at < campaign.created_at) else None

    def task_meant(self, given: str | None, counts: Callable[[Task], bool] = lambda _: True) -> str | None:
        """For a question about results: with no id, the latest task that `counts` and was not denied, if any."""
        tasks = () if given else map(self._stored, self.task_ids())
        return next((task.id for task in tasks if not self._was_denied(task) and counts(task)), given)

    def result_meant(self, given: str | None, counts: Callable[[Task], bool] = lambda _: True) -> str | None:
        """As `task_meant`, but a campaign stands for its own tasks and for older ones."""
        task_id = self.task_meant(given, counts)
        campaigns = () if given else map(self._stored_campaign, self.campaign_ids())
        if (campaign := next((each for each in campaigns if each.state != "denied"), None)) is None:
            return task_id
        is_newer = (
            task_id and task_id not in campaign.task_ids and self._stored(task_id).created_at > campaign.created_at
        )
        return task_id if is_newer else campaign.id

    def campaign_log(self, campaign_id: str) -> Path:
        """Where a campaign with a runner process of its own keeps what the program printed."""
        return self.folder / CAMPAIGNS_FOLDER / f"{Path(campaign_id).name}.log"

    def campaign_tuning(self, task_id: str) -> Campaign | None:
        """The campaign that is running this task, and answers its questions."""
        known = (self._ledger.campaign(each) for each in self.campaign_ids())
        found = next((each for each in known if each and each.tuning == task_id), None)
        return found if found and self.campaign(found.id).live else None

    def questions(self) -> list[Approval]:
        """Those for the user, and so none that a campaign answers for its task."""
        return [each for each in super().questions() if not (each.task_id and self.campaign_tuning(each.task_id))]

    def campaign_question(self, campaign_id: str) -> Approval | None:
        return next((each for each in self.questions() if each.campaign_id == campaign_id), None)

    def wait_while_campaign(
        self, campaign_id: str, passing: Callable[[Campaign], bool], timeout_s: float = SETTLE_SECONDS
    ) -> Campaign:
        deadline = time.monotonic() + timeout_s
        while passing(campaign := self.campaign(campaign_id)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return campaign

    def wait_until_asked(self, campaign_id: str) -> Campaign:
        """The campaign once its question is open, or it runs or has ended."""
        self.wait_while_campaign(campaign_id, lambda now: now.state == "starting", _STARTING_SECONDS)
        return self.wait_while_campaign(
            campaign_id, lambda now: now.state == "awaiting_approval" and not self.campaign_question(now.id)
        )

    def stop_campaign(self, campaign_id: str | None, by: str) -> str:
        if not (campaign := self.campaign(campaign_id)).live:
            problem = f"campaign {campaign.id} is not running ({campaign.state})"
            raise InputError(problem, f"read its result with `mctl handoff {campaign.id}`")
        with self._ledger.together():
            self._ledger.ask_campaign_to_stop(campaign.id, by)
            self._ledger.add_decision(None, f"Stop campaign {campaign.id}", "asked for", by)
        return campaign.id

    def wait_for_stop(self, campaign_id: str) -> bool:
        """Blocks until somebody asks the campaign to stop, or it ends by itself, which gives False."""
        while not self._ledger.campaign_stopped_by(campaign_id):
            time.sleep(4 * POLL_SECONDS)
            if not self._stored_campaign(campaign_id).live:
                return False
        return True

    def _stored_campaign(self, campaign_id: str | None) -> Campaign:
        if not (known := self.campaign_ids()):
            raise InputError(f"{self.folder} has no campaign yet", "start one with `mctl tune -- COMMAND`")
        matches = [each for each in known if each.startswith(campaign_id)] if campaign_id else known[:1]
        if len(matches) != 1 or (campaign := self._ledger.campaign(matches[0])) is None:
            raise InputError(
                f"`{campaign_id}` matches {len(matches)} campaigns", suggest(campaign_id or "", known[:10])
            )
        return campaign
