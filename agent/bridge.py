"""One chat: its conversation, what it has spent, and whether a model or the rules answer."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import aclosing
from functools import partial

from pydantic import ValidationError

from ..control.project.allowance import Charge
from ..control.project.project import Project
from ..control.task.markdown import printable
from ..records.approval import ApprovalClass
from ..records.base import Record
from ..records.campaign import is_campaign_id
from ..records.errors import MctlError
from ..records.plan import TaskRequest
from ..records.rewrite import Author
from ..records.task import LIVE_STATES
from ..system.environment import without_keys
from ..system.error_log import explained
from ..system.quotes import without_output
from .events import Event, Notice, Text, Usage
from .llm.author import RewriteAuthor
from .llm.conversation import Conversation, Message
from .llm.endpoint import NO_MODEL, configured_model, endpoint_for
from .llm.loop import ModelLoop, Spent
from .rules.dispatch import LABEL, Rules
from .rules.questions import Memory
from .tools.apply import conclude_applies
from .tools.context import OpenQuestion, ToolContext

_FOLLOW_SECONDS = 0.2


class _Saved(Record):
    conversation: Conversation
    spent: Spent
    charges: tuple[Charge, ...]
    rules: Memory = Memory()


class Bridge:
    """A bridge answers one chat: with a model if one is configured, else with rules."""

    def __init__(
        self, project: Project, by: str, attended: bool = True, approved: frozenset[ApprovalClass] = frozenset()
    ) -> None:
        """`by` names the person in the decision ledger. `attended` and `approved` are as for a ToolContext."""
        self._settings = project.settings
        self._by = by
        self._context = ToolContext(project, attended, approved)
        self._rules = Rules(self._context, by)
        self._model: ModelLoop | None = None
        self._conversation = Conversation()
        self._spent = Spent()
        self._unsaid: list[Notice] = []
        self._authors: dict[str, RewriteAuthor] = {}
        try:
            self.use_model(configured_model(self._settings.model))
        except MctlError as error:
            self._unsaid.append(Notice(f"The rules answer, because {error.problem}. Fix: {error.fix}."))

    @property
    def label(self) -> str:
        return self._model.endpoint.model if self._model else LABEL

    @property
    def usage(self) -> Usage | None:
        """None where no model is in use."""
        limits = self._context.project.chat_limits
        return self._model and Usage(self._spent.calls, limits.model_calls, self._spent.tokens, limits.tokens)

    @property
    def author(self) -> Author | None:
        return self._model.endpoint.author if self._model else None

    async def reply(self, message: str) -> AsyncGenerator[Event, None]:
        """Never blocks the event loop, and reports failures as notices. Cancelling it leaves any task running.

        A model that is writing rewrites hears the message too. An empty message wakes the chat's model.
        """
        for author in self._authors.values() if message else ():
            author.steer(message)
        while self._unsaid:
            yield self._unsaid.pop(0)
        model = self._model
        replying = model.reply(message, self._conversation, self._spent) if model else self._by_rules(message)
        try:
            async with aclosing(replying) as events:
                async for event in events:
                    yield event
        except Exception as error:  # Whatever it is, the app and its tasks must outlive a reply.
            failure = explained(error)
            problem, fix = printable(without_keys(failure.problem))[:300], failure.fix or "ask again"
            yield Notice(f"The reply failed ({problem}). Tasks go on. Fix: {fix}.")

    async def _by_rules(self, message: str) -> AsyncGenerator[Event, None]:
        """The exchange is kept, so that a model chosen later knows what was started."""
        conversation, words = self._conversation, ""
        conversation.begin_turn(conversation.draft(message))
        async for event in self._rules.reply(without_keys(message)):
            words += event.delta if isinstance(event, Text) else ""
            yield event
        conversation.entries.append(Message(role="assistant", text=without_output(without_keys(words))))
        conversation.fit(self._settings.model.context_tokens)

    def open_loops(self) -> list[str]:
        """This chat's live tasks whose cards name its model as their author. Blocks."""
        project = self._context.project
        ours = {each.task_id for each in self._context.allowance.charges}.intersection(project.task_ids())
        return [task_id for task_id in sorted(ours) if self._is_author_of(task_id)]

    def _is_author_of(self, task_id: str) -> bool:
        task = self._context.project.task(task_id)
        return task.state in LIVE_STATES and task.request.is_loop and task.request.author == self.author

    async def follow(self, work_id: str, on_event: Callable[[Event], object]) -> bool:
        """Until a task or a campaign has ended, writing its rewrites if it takes them. Replies may be given meanwhile.

        Returns whether the model should be woken, by an empty message. What the user denied or stopped wakes nobody.
        """
        project, is_campaign = self._context.project, is_campaign_id(work_id)
        if (model := self._model) and not is_campaign and await asyncio.to_thread(self._is_author_of, work_id):
            author = RewriteAuthor(model.endpoint, self._context, self._by, work_id, self._spent)
            self._authors[work_id] = author
            try:
                await author.write(on_event)
            finally:
                del self._authors[work_id]
        read = partial(project.campaign, work_id) if is_campaign else partial(project.status, work_id)
        while (work := await asyncio.to_thread(read)).live:
            await asyncio.sleep(_FOLLOW_SECONDS)
        if self._model is None or work.state in ("denied", "stopped"):
            return False
        self.observe(f"{'Campaign' if is_campaign else 'Task'} {work_id} has ended ({work.state}), and has a handoff.")
        return True

    def observe(self, fact: str) -> None:
        """Tells the next reply of something that happened outside the chat, such as a denial and its note."""
        self._conversation.observe(without_output(fact))

    def look_at(self, planned: TaskRequest) -> None:
        """The user has this plan in view, so it is what "tune it" means."""
        self._rules.look_at(planned)
        terms = planned.model_dump_json(exclude_defaults=True)
        self.observe(f"The user is looking at the plan for {terms}. Nothing has run.")

    def forget(self) -> None:
        """Drops the conversation, but not what it has spent."""
        self._conversation = Conversation()
        self._rules = Rules(self._context, self._by)

    def use_model(self, name: str) -> None:
        """`none` goes back to the rules. Raises MctlError where the model cannot work."""
        if (name := name.strip()).lower() == NO_MODEL:
            self._model = None
        else:
            self._model = ModelLoop(endpoint_for(name, self._settings.model), self._context, self._by)

    def questions(self, task_ids: Collection[str]) -> list[OpenQuestion]:
        """Those that these tasks or campaigns have open."""
        asked = (each for each in self._context.project.questions() if (each.task_id or each.campaign_id) in task_ids)
        return list(filter(None, map(self._context.question, asked)))

    def finish(self) -> list[Notice]:
        """Settles the writes, which cannot outlive this process, and says what became of them. Blocks. Tasks go on."""
        notices = []
        for question in (approval.question for approval in self._context.waiting_writes()):
            diffs = "".join(f"\n{action.diff}" for action in question.actions if action.diff)
            again = f"To allow it, ask again with --continue --approve {','.join(question.classes)}."
            notices.append(Notice(f"Not written, since it was not approved: {question.title}. {again}{diffs}", "info"))
        self._context.close()
        for outcome in conclude_applies(self._context):
            files, found = ", ".join(outcome.files), outcome.recheck.outcome if outcome.recheck else "not_run"
            if outcome.taken_back:
                notices.append(Notice(f"The patch failed its check, and was taken back from {files}."))
            elif found == "same":
                notices.append(Notice(f"The patch to {files} passed its check.", "info"))
            else:
                state = "has not been checked" if found == "not_run" else "failed its check"
                notices.append(
                    Notice(f"The patch to {files} {state}. Check it with `mctl apply`, or undo it: {outcome.undo}")
                )
        return notices

    def save(self) -> str:
        """The conversation, for `restore`. It holds no key."""
        charges, rules = self._context.allowance.charges, self._rules.memory
        saved = _Saved(conversation=self._conversation, spent=self._spent, charges=charges, rules=rules)
        return without_keys(saved.model_dump_json())

    def restore(self, saved: str) -> None:
        try:
            earlier = _Saved.model_validate_json(saved)
        except ValidationError:
            self._unsaid.append(Notice("The earlier conversation cannot be read, so this one starts afresh.", "info"))
            return
        self._conversation, self._spent = earlier.conversation, earlier.spent
        self._rules.memory = earlier.rules
        self._context.allowance.carry_over(earlier.charges)
