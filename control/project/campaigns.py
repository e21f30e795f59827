"""A project's campaigns, as the ledger holds them. `control/campaign/` runs them."""

import math
import secrets
import time

from ...records.base import now
from ...records.campaign import Campaign, CampaignRequest
from ...records.errors import InputError, suggest
from ...system.locks import release
from ..task.run import POLL_SECONDS
from .answers import Answers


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
        lock = self._lock(campaign.id)
        assert lock is not None
        try:
            self._ledger.save_campaign(campaign)
        except BaseException:
            release(lock)
            raise
        return campaign, lock

    def save_campaign(self, campaign: Campaign) -> None:
        """Only its runner may call this."""
        self._ledger.save_campaign(campaign)

    def campaign(self, campaign_id: str | None = None) -> Campaign:
        """By default the latest. One whose runner has died is closed as `interrupted`."""
        if not (campaign := self._stored_campaign(campaign_id)).live:
            return campaign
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
            return self.campaign(given) if given.startswith("p") and self.campaign_ids() else None
        if not self.campaign_ids():
            return None
        campaign, task = self.campaign(), self._stored(None) if self.task_ids() else None
        is_its_own = task is None or task.id in (each.task_id for each in campaign.kernels)
        return campaign if is_its_own or (task and task.created_at < campaign.created_at) else None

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
