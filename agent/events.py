"""What a bridge tells the app while it replies."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Text:
    """This is the next piece of the reply, in Markdown. A model's words are never a source of figures."""

    delta: str


@dataclass(frozen=True)
class ToolStarted:
    """A tool call has begun."""

    call_id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ToolFinished:
    """A tool call has ended, with this result as JSON."""

    call_id: str
    result: str
    failed: bool = False


@dataclass(frozen=True)
class TaskChosen:
    """The bridge started or resumed this task or campaign, so the app should show it."""

    task_id: str


@dataclass(frozen=True)
class Notice:
    """A notice is one plain line from mctl itself, such as why a reply was cut short."""

    text: str
    level: Literal["info", "error"] = "error"


@dataclass(frozen=True)
class CommandMeant:
    """The user's sentence means this slash command. Only the rules say so: nothing that a model writes becomes one."""

    line: str


Event = Text | ToolStarted | ToolFinished | TaskChosen | Notice | CommandMeant


@dataclass(frozen=True)
class Usage:
    """Usage is what a chat's model has spent, beside the limits."""

    calls: int
    call_limit: int
    tokens: int
    token_limit: int
