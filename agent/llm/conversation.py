"""The conversation, in a form that either API can be given, and how it is kept inside a context window."""

import hashlib
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ...system.environment import without_keys

Phase = Literal["commentary", "final_answer"]  # The Responses API labels a message so, and wants the label back.

BYTES_PER_TOKEN = 3  # Code and JSON take 3 to 4, so this errs on the safe side.
_FRAMING_TOKENS = 12
_MAX_FACTS = 20
_MAX_FACT_CHARACTERS = 600
_INTERRUPTED = '{"error":{"problem":"interrupted, so its outcome is unknown","fix":"look before trying again"}}'
_DROPPED = '{"note":"Dropped to save room."}'
_CUT_SHORT = "(This reply was cut short.)"


def tokens_in(text: str) -> int:
    return len(text.encode(errors="replace")) // BYTES_PER_TOKEN + _FRAMING_TOKENS


def call_id(seed: str) -> str:
    """An id that every server takes. Mistral's must be nine letters or digits."""
    return hashlib.sha256(seed.encode(errors="replace")).hexdigest()[:9]


class _Part(BaseModel):
    model_config = ConfigDict(defer_build=True)


class ToolUse(_Part):
    """A tool use holds a call and its result, so that no interruption or trimming can part the two."""

    id: str
    name: str
    arguments: str
    result: str = _INTERRUPTED
    extras: dict[str, Any] = {}
    """The server's own fields of the call, such as Gemini's signature."""


class Message(_Part):
    """A message is what the user or the model said at one time, with the tools that it called."""

    role: Literal["user", "assistant"]
    text: str = ""
    uses: list[ToolUse] = []
    phase: Phase | None = None
    model: str = ""
    """The model that wrote it. No other is given its extras, its output or its calls' ids."""
    extras: dict[str, Any] = {}
    """The chat API's fields of reasoning, which some servers want back on every later turn."""
    output: list[dict[str, Any]] = Field(default=[], exclude=True)
    """The Responses API's items, in order, if some are reasoning. They are of use until the user's next message."""
    reasoning_tokens: int = 0
    """What the reasoning takes of the window. Its encrypted form is several times as long."""

    @property
    def text_tokens(self) -> int:
        return sum(map(tokens_in, (self.text, *(each.name + each.arguments + each.result for each in self.uses))))

    @property
    def tokens(self) -> int:
        return self.text_tokens + (self.reasoning_tokens if self.output or self.extras else 0)

    def for_model(self, model: str) -> "Message":
        """The message as that model's server will take it."""
        if self.model == model:
            return self
        uses = [
            ToolUse(id=call_id(use.id), name=use.name, arguments=use.arguments, result=use.result) for use in self.uses
        ]
        return Message(role=self.role, text=self.text, uses=uses, phase=self.phase)


class Conversation(_Part):
    """A conversation is all that the model is given of a chat, oldest first."""

    entries: list[Message] = []
    facts: list[str] = []
    """What has happened outside the chat since the last message."""

    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.entries)

    def observe(self, fact: str) -> None:
        self.facts = [*self.facts, " ".join(without_keys(fact).split())[:_MAX_FACT_CHARACTERS]][-_MAX_FACTS:]

    def draft(self, message: str) -> Message:
        """The user's next entry. The facts ride in it, because many servers want the roles to alternate."""
        events = "".join(f"<event>{fact.replace('<', '&lt;')}</event>\n" for fact in self.facts)
        return Message(role="user", text=events + without_keys(message))

    def begin_turn(self, entry: Message) -> None:
        for each in self.entries:
            each.output = []
        if self.entries and (self.entries[-1].role == "user" or self.entries[-1].uses):
            self.entries.append(Message(role="assistant", text=_CUT_SHORT))
        self.entries.append(entry)
        self.facts = []

    def fit(self, room: int) -> bool:
        """Forget what matters least until the rest takes `room` tokens. Returns whether a message was lost."""
        lost = False
        self._drop_results(self.entries[: self._turn_starts()[-1]], room)
        while self.tokens > room and len(starts := self._turn_starts()) > 1:
            del self.entries[: starts[1]]
            lost = True
        self._drop_results(self.entries[:-1], room)
        while self.tokens > room and len(self.entries) > 2:
            del self.entries[1]
        self._drop_results(self.entries, room)
        return lost

    def _turn_starts(self) -> list[int]:
        return [index for index, each in enumerate(self.entries) if each.role == "user"] or [0]

    def _drop_results(self, entries: list[Message], room: int) -> None:
        excess = self.tokens - room
        for use in (use for each in entries for use in each.uses):
            if excess > 0 and len(use.result) > len(_DROPPED):
                excess -= tokens_in(use.result) - tokens_in(_DROPPED)
                use.result = _DROPPED
