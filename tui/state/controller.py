"""What the app is looking at, kept up to date from the ledger, and the user's answers to its questions."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ...control.project.project import Project
from ...records.approval import Answer, Approval
from ...records.campaign import Campaign, is_campaign_id
from ...records.errors import InputError, MctlError
from ...records.machine import Machine
from ...records.plan import Plan
from ...records.task import Status
from ...system.error_log import explained
from ..chat import messages
from ..chat.controller import ChatController
from ..widgets.layout import View
from .campaigns import CampaignChange
from .view_models import Snapshot, SnapshotReader, TaskView

POLL_SECONDS = 0.2  # Five times a second reads as live, and leaves the cores to the compilers.
_FILES_SECONDS = 2.0  # Another process, or the user's editor, may apply a patch or take it back.


class Controller:
    """The controller polls the ledger for the task in view, and sends the answers to its questions."""

    def __init__(self, project: Project, by: str, chat: ChatController, changed: Callable[[View | None], None]) -> None:
        """`changed` is told of each new snapshot, with the view that the news is in, if any."""
        self.project, self.by = project, by
        self.subject: TaskView | Plan | None = None
        self.task_id: str | None = None
        self.campaign: Campaign | None = None
        self.questions: list[Approval] = []
        self.machine: Machine | None = None
        self.offered: set[str] = set()
        """The tasks whose patches the chat has shown."""
        self.on_win: Callable[[str], None] = lambda _: None
        self._chat = chat
        self._changed = changed
        self._reader = SnapshotReader(project)
        self._wake = asyncio.Event()
        self._last: dict[str, Status] = {}
        self._campaigns: dict[str, Campaign] = {}
        self._led_to: str | None = None
        self._attended: list[str] = []
        self._answers: dict[str, bool] = {}

    @property
    def task(self) -> TaskView | None:
        return self.subject if isinstance(self.subject, TaskView) else None

    @property
    def campaign_in_view(self) -> Campaign | None:
        """None once the user has turned to a plan, to another task, or to a rewrite of one of its kernels."""
        if self.task_id is None:
            return self.campaign if self.subject is None else None
        is_its_own = self.campaign and self.task_id in self.campaign.task_ids
        return self.campaign if is_its_own and not (self.task and self.task.lineage) else None

    def path(self, typed: str) -> Path:
        name = typed.removeprefix("@")
        return self.project.folder / (Path.home() / name[2:] if name.startswith("~/") else name)

    def follow(self, task_id: str) -> None:
        self.task_id = task_id
        self._wake.set()

    def follow_campaign(self, campaign: Campaign) -> None:
        self.campaign = campaign
        self.task_id = campaign.tuning or next(iter(campaign.patched_tasks or campaign.task_ids), None)
        self._led_to = self.task_id
        if not (self.task and self.task.status.task_id == self.task_id):
            self.subject = None
        self._wake.set()
        self._changed("kernels" if campaign.live else None)

    def attend(self, work_id: str) -> None:
        """Follow a task or a campaign that was started or resumed from here."""
        if work_id not in self._attended:
            self._attended.append(work_id)
        if not is_campaign_id(work_id):
            self.follow(work_id)
        elif (seen := self._campaigns.get(work_id)) and seen != self.campaign_in_view:
            self.follow_campaign(seen)

    async def ended(self, task_id: str) -> None:
        """Until the chat has told of a new task's end."""
        while (last := self._last.get(task_id)) is None or last.live:
            await asyncio.sleep(POLL_SECONDS)

    async def leave_denied(self) -> None:
        """Turns from a task or a campaign that was denied to the last result, if there is one."""
        shown = self.campaign_in_view or (self.task and self.task.status)
        if shown and shown.state == "denied" and not (self.task and self.task.trials):
            meant = await asyncio.to_thread(self.project.result_meant, None, lambda task: not task.rechecks)
            if meant and is_campaign_id(meant):
                self.follow_campaign(await asyncio.to_thread(self.project.campaign, meant))
            elif meant:
                self.follow(meant)

    @property
    def has_patch(self) -> bool:
        """Whether what is in view has a patch that the user's files do not hold."""
        if campaign := self.campaign_in_view:
            return campaign.has_patch and not (campaign.live or campaign.is_applied)
        task = self.task
        return bool(task and task.status.task_id in self.offered and not (task.status.live or task.is_applied))

    def preview(self, plan: Plan) -> None:
        self.task_id, self.subject = None, plan
        self._changed(None)

    async def probe(self) -> Machine:
        self.machine = await asyncio.to_thread(self.project.machine)
        self._changed(None)
        return self.machine

    async def watch(self) -> None:
        """Runs until it is cancelled."""
        last_error, read_at = "", time.monotonic()
        while True:
            self._wake.clear()
            try:
                self._take(snapshot := await asyncio.to_thread(self._reader.read, self.task_id))
                if snapshot.changes or time.monotonic() - read_at > _FILES_SECONDS:
                    read_at = time.monotonic()
                    await self.read_campaign_again()
                last_error = ""
            except Exception as error:  # Whatever it is, the next read may work, and questions must keep arriving.
                if str(error) != last_error:
                    last_error = str(error)
                    self._chat.say("error", str(explained(error)))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), POLL_SECONDS)

    async def read_campaign_again(self) -> None:
        """One that has ended is no longer watched, and changes only when its patch is applied or taken back."""
        if (shown := self.campaign) and not shown.live:
            now = await asyncio.to_thread(self.project.campaign, shown.id)
            if self.campaign is shown and now != shown:
                self.campaign = self._campaigns[now.id] = now
                self._changed(None)

    async def answer(self, approval: Approval, answer: Answer) -> None:
        self._answers[approval.id] = answer.approved
        self.questions = [each for each in self.questions if each.id != approval.id]
        self._changed(None)
        try:
            await asyncio.to_thread(self._send, approval, answer)
        except MctlError:
            del self._answers[approval.id]
            raise
        scope = {"once": "once", "task": "for this task", "always": "always in this project"}[answer.scope]
        what = f"{f'approved {scope}' if answer.approved else 'denied'}: {approval.question.title}."
        note = answer.note and f" Note: {answer.note}"
        if not answer.approved and approval.question.is_optional:
            what += " The task goes on, and is diagnosed from timings and compiler figures."
        self._chat.say("info", f"You {what}{note}")
        self._chat.observe(f"The user {what}{note}")
        self._wake.set()

    def exit_notes(self) -> list[str]:
        approved = [each for each, yes in self._answers.items() if yes]
        return messages.exit_notes(self.project, self._attended, approved)

    def _send(self, approval: Approval, answer: Answer) -> None:
        if approval not in self.project.questions():
            raise InputError("that question is no longer open, so your answer was not used", "see /decisions")
        self.project.answer(approval, answer)

    def _take(self, snapshot: Snapshot) -> None:
        if snapshot.task and snapshot.task.status.task_id == self.task_id:
            self.subject = snapshot.task
        self.questions = [each for each in snapshot.questions if each.id not in self._answers]
        news: View | None = None
        for change in snapshot.campaigns:
            news = self._note_campaign(change) or news
        for status in snapshot.changes:
            rewritten = any(each.task_id == status.task_id for each, _ in snapshot.rewrites)
            news = self._note(status, rewritten) or news
        for status, rewrite in snapshot.rewrites:
            self._chat.say("info", told := messages.rewrite(status, rewrite))
            self._chat.observe(told)
            news = news or ("rewrites" if status.task_id == self.task_id and rewrite.standing == "waiting" else None)
        for handoff in snapshot.ended:
            self._chat.say("error" if handoff.error and handoff.state != "denied" else "info", messages.ended(handoff))
            self._chat.observe(messages.ended(handoff))
            last_won = not handoff.rewrites or handoff.rewrites[-1].standing == "promoted"
            is_new = last_won or handoff.task_id not in self.offered
            if handoff.verdict == "improved" and handoff.evidence == "measured" and is_new:
                self.on_win(handoff.task_id)
        self._changed(news)

    def _note_campaign(self, change: CampaignChange) -> View | None:
        before, now = change.before, change.now
        self._campaigns[now.id] = now
        if before is None and not self._chat.rules_tell_of(now.id):
            self._chat.say("info", messages.campaign_started(now))
        for line in messages.kernel_news(before, now):
            self._chat.say("info", line)
        if not now.live:
            self._chat.show_page(messages.campaign_ended(now, self.project))
            self._chat.observe(f"Campaign {now.id} has ended ({now.state}). {now.headline}")
        shown = self.campaign_in_view or self.campaign
        is_idle = not (shown and shown.live) and not (self.task and self.task.status.live)
        if before is None and (is_idle or now.id in self._attended):
            self.follow_campaign(now)
            return None if now.live else "chat"
        if self.campaign is None or self.campaign.id != now.id:
            return None
        # The panes stay on a task that the user has chosen.
        is_led = self.campaign_in_view and self.task_id in (None, self._led_to, self.campaign.tuning)
        self.campaign = now
        if now.tuning and is_led:
            self._led_to = now.tuning
            self.follow(now.tuning)
        return "chat" if self.campaign_in_view and not (now.live or now.request.profile_only) else None

    def _note(self, status: Status, rewritten: bool) -> View | None:
        """`rewritten`: the news is of a rewrite, which is told by itself."""
        before = self._last.get(status.task_id)
        self._last[status.task_id] = status
        if before is None and not (rewritten or self._chat.rules_tell_of(status.task_id)):
            self._chat.say("info", messages.started(status))
        # A task from elsewhere, new or opened again, takes the panes unless they are busy with a live one.
        idle = self.task is None or (self.task.status.task_id == self.task_id and not self.task.status.live)
        idle = idle and not (self.campaign_in_view and self.campaign_in_view.live)
        if idle and (before is None or not before.live):
            self.follow(status.task_id)
        if status.task_id != self.task_id or status.just_denied:
            return None
        lineage = self.task.lineage if self.task and self.task.status.task_id == status.task_id else ()
        if status.live and (rewritten or lineage):
            return "rewrites" if before is None or not before.live else None
        if lineage and lineage[-1].standing != "promoted" and status.state == "finished" and not status.budget.rewrites:
            return "rewrites"  # The handoff still leads with the old champion, and the news is why this one lost.
        if not status.live:
            profiled = self.task and self.task.is_profile and status.state == "finished"
            return None if status.state == "denied" else "diagnosis" if profiled else "handoff"
        if status.state == "awaiting_approval" and status.budget.trials.used and before:
            return None  # The card is news enough, and the trials say why it is asked.
        if status.state in ("starting", "awaiting_approval") or (self.task and self.task.is_profile):
            return "task"
        return "trials" if before is None or before.state not in ("running", "paused", "confirming") else None
