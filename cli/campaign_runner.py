"""The process behind a campaign that the app or an agent started."""

import os
import select
import sys

from ..control.campaign.runner import CampaignRunner
from ..control.project.file_writes import PendingAction
from ..control.project.project import Project
from ..records.approval import Approval, ApprovalClass
from ..records.errors import NotApprovedError
from ..records.task import Status
from ..system.threads import in_background
from .programs import stop_on_request
from .watch import CLOSED


class _ThroughLedger:
    """This front end leaves its question in the ledger, where the app, an MCP client and `mctl approve` find it."""

    def __init__(self, project: Project, attended: bool, approved: frozenset[ApprovalClass]) -> None:
        self._project, self._attended, self._approved = project, attended, approved

    def require(self, action: PendingAction) -> str:
        """Only --approve allows it beforehand, and no policy: a model may have chosen the command."""
        is_approved = self._approved.issuperset(action.approval.question.classes)
        answer = self._project.ask(action, self._asked, approved=self._approved, always=not is_approved)
        if not answer.approved:
            problem = f"it was not approved ({answer.by}{answer.note and ': '}{answer.note})"
            fix = "change [policy] in the settings" if answer.by == "policy" else ""
            raise NotApprovedError(problem, fix)
        return answer.by

    def _asked(self, approval: Approval) -> None:
        if self._attended:
            in_background(self._decline_when_abandoned, approval)

    def _decline_when_abandoned(self, approval: Approval) -> None:
        """Standard input closes when the app ends. An answer that it gave before then comes first, and holds."""
        select.select([sys.stdin], [], [])
        if approval in self._project.questions():
            self._project.answer(approval, CLOSED)

    def say(self, text: str) -> None:
        print(f"mctl: {text}", file=sys.stderr, flush=True)

    def follow(self, status: Status) -> None:
        """Whoever watches reads the ledger."""


def run_spawned(
    project: Project, campaign_id: str, lock: int, attended: bool, approved: frozenset[ApprovalClass] = frozenset()
) -> None:
    stop_on_request(project, campaign_id)
    log = project.campaign_log(campaign_id)
    log.parent.mkdir(exist_ok=True)
    with log.open("ab") as file:
        os.dup2(file.fileno(), sys.stderr.fileno())
    CampaignRunner(project, project.campaign(campaign_id), _ThroughLedger(project, attended, approved)).run(lock)
