"""The one question that the rules have open, and whether the next message answers it."""

import re
from collections.abc import Sequence
from typing import Literal

from ...control.project.blanks import AMOUNT
from ...records.base import Record
from ...records.plan import TaskRequest
from .intent import Intent, intent_of
from .parse import Phrase
from .subjects import Subject

Lack = Literal["consent", "action", "subject", "values"]
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
_CHOICE = re.compile(rf"\W*(?:(?:the|number|option|do) )*(\d\d?|{'|'.join(_ORDINALS)})(?: one)?(?:,? please)?\W*")
_BLOCK_WORDS = "threads(?: per block)?|block ?size|blocks of|block|blockdim"


class Request(Record):
    """A request is an action, with all that has been said about it."""

    action: str
    phrase: Phrase = Phrase()
    subject: Subject | None = None
    """None until the user has chosen one."""


class Pending(Record):
    """A pending request waits until the user has supplied what it lacks."""

    request: Request
    lacks: Lack
    choices: tuple[Request, ...] = ()
    blanks: tuple[str, ...] = ()

    def answered(self, message: str, phrase: Phrase, intent: Intent) -> Request | None:
        """The request to go on with. None if the message is about something else."""
        number = match[1] if (match := _CHOICE.fullmatch(message.lower())) else "0"
        if 0 < (place := int(number) if number.isdigit() else _ORDINALS.index(number) + 1) <= len(self.choices):
            return self.choices[place - 1]
        if intent.action == "negated":
            return None
        whole = self.request.phrase.completed_by(phrase)
        subject = None if phrase.names or "command" in phrase.settings else self.request.subject
        if self.lacks in ("consent", "action"):
            chosen = next((each for each in self.choices if each.action == intent.action), None)
            chosen = self.request if intent.action == "proceed" else chosen
            return chosen and chosen.replace(phrase=whole, subject=subject)
        if self.lacks == "values" and (values := named_values(message, self.blanks, in_order=True)):
            limits = {} if re.search(r"\dm\b", message) else phrase.settings  # Here "16m" is a size, and no time.
            phrase = phrase.replace(changes=phrase.changes | values, names=(), settings=limits)
            whole, subject = self.request.phrase.completed_by(phrase), self.request.subject
        besides = intent_of(re.sub(r"\$\w+|\d+", "", phrase.text)).action
        is_answer = besides in (None, "proceed", "nothing", self.request.action)
        if is_answer and (phrase.names or phrase.changes or "command" in phrase.settings):
            return self.request.replace(phrase=whole, subject=subject)
        return None


class Memory(Record):
    """This is what the rules keep from one message to the next."""

    question: Pending | None = None
    planned: TaskRequest | None = None
    latest_then: tuple[str, ...] = ()
    """The latest task and campaign when that plan was seen."""


def named_values(message: str, names: Sequence[str], in_order: bool = False) -> dict[str, str]:
    """Of "n is 16M, 256 threads". With `in_order`, numbers that have no name go to the names that have no number."""
    found: dict[str, str] = {}
    message = re.sub(r"\b(\w+) ?= ?(?!\d)\S+|\d+ ?(?:min|sec|hour|trial)\w*", r"\1=", message)
    number = rf"(?<![\w.(*/])({AMOUNT})(?![\w*/(]|\.\d)"
    message = re.sub(r"(?<=\d) ?[x\u00d7] ?(?=\d)", " by ", message)
    for template in (r"\b(?:{0})(?: ?[=:] ?| (?:is |of |to |at )?(?:about |around )?){1}", r"{1} (?:{0})\b"):
        for name in (each for each in names if each not in found):
            spelled = f"{name}|{_BLOCK_WORDS}" if name in ("THREADS", "block") else re.escape(name)
            case = re.NOFLAG if name.swapcase() in names else re.IGNORECASE
            if match := re.search(template.format(spelled, number), message, case):
                found[name], message = match[1], message.replace(match[0], ";", 1)
    rest = re.findall(rf"(?<!=)(?<!= ){number}", message) if in_order else []
    left = [name for name in names if name not in found and not re.search(rf"\b{re.escape(name)} ?=", message)]
    return found | (dict(zip(left, rest, strict=False)) if len(rest) <= len(left) else {})
