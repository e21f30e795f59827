"""What a sentence asks for, once its negations and its form are taken into account."""

import re
from typing import NamedTuple

from .classify import classifier, spelled_out

STARTING = ("start_task", "start_comparison", "start_profile", "submit", "profile_candidate")
STEERING = ("stop_task", "pause_task", "resume_task")
ACTING = (*STARTING, *STEERING, "apply", "undo", "draft", "compile_candidate", "proceed")
_SURE, _LEAD = 0.4, 0.02  # An action's least score, and its least lead over the next.
_SURE_TO_STEER = 0.5  # No approval stands before these.
_NEAR = 0.2

_CLAUSE = re.compile(r"[,;:.!?](?:\s|$)|\s(?:but|--?|[\u2013\u2014]|so|because|instead|just(?! yet| now))\s")
# "It is not fast" forbids nothing. "Do not run it" does, from that word to the end of its clause.
_DESCRIBING = re.compile(
    r"\b(?:is|are|am|was|does|did|has|have|can|could|will|it) (?:still )?not\b(?! (?:ask|need|necess|want|ready))"
    r"|\bdo not (?:like|know|understand|see|care|think|get|have|remember|mind)\b|\b(?:is|was|has|have|got|why) no\b"
)
_FORBIDDING = re.compile(r"\b(?:do not|not?|never|nothing|neither|without|avoid|skip|refrain|hold off|rather than)\b.*")
_RUNNING = re.compile(r"\b(?:run|running|start|starting|launch|execute|do anything|yet|now|actually)\b")
_OPENING = r"\W*(?:(?:so|and|ok|but)\W+)*"
_WONDERING = re.compile(
    rf"{_OPENING}(?:should|shall|did|has|have you|was|when|why|what (?:does|would) .* do|is it safe)\b"
)
_ASKING = re.compile(rf"{_OPENING}(?:what|how|is|are|does|will it|can i)\b|.*\b(?:if|when|once|after|unless) (?:it|th)")
_AFTERWARDS = re.compile(r",? (?:and )?then\b|,? and (?=(?:show|tell|give|let|report|apply|send)\b)")


class Intent(NamedTuple):
    """An intent is an action, which may be `negated`, or else the nearest ones to offer."""

    action: str | None
    nearest: tuple[str, ...] = ()


def intent_of(text: str) -> Intent:
    """`text` is a phrase's. Of "tune it, then apply it", the start counts."""
    text = spelled_out(text)
    if re.fullmatch(r"\W*\$(?:target|toml|source|command)\W*", text):
        return Intent(None, ("start_task", "guidance", "start_profile"))
    first = _plainly(_AFTERWARDS.split(text)[0])
    intent = _despite_negations(text, first if first.action in STARTING else _plainly(text))
    if intent.action in ACTING and (_WONDERING.match(text) or (intent.action in STEERING and _ASKING.match(text))):
        return Intent(None, tuple({intent.action} & classifier().offers.keys()))
    return intent


def _despite_negations(text: str, whole: Intent) -> Intent:
    """An action that does something must follow from the words that are not negated, and none may forbid it."""
    clauses = [each for each in _CLAUSE.split(text) if each.strip()]
    commanding = {place: each for place, each in enumerate(clauses) if not _DESCRIBING.search(each)}
    forbidden = {place: found[0] for place, each in commanding.items() if (found := _FORBIDDING.search(each))}
    if not forbidden and len(commanding) == len(clauses):
        return whole
    rest = _plainly(", ".join(_FORBIDDING.sub("", each) for each in commanding.values()))
    if rest.action in (None, "nothing", "help"):
        if forbidden and whole.action not in ("plan_task", "guidance"):
            return Intent("negated")
        return Intent(None, whole.nearest) if whole.action in ACTING else whole
    if rest.action in ACTING and any(_forbids(words, rest.action, place == 0) for place, words in forbidden.items()):
        is_plan = rest.action == "start_task" and any(map(_RUNNING.search, forbidden.values()))
        return Intent("plan_task" if is_plan else "negated")
    return rest


def _forbids(words: str, action: str | None, is_first: bool) -> bool:
    """A bare "no" takes back what came before it."""
    rest = re.sub(r"^(?:do not|hold off|\w+)", "", words)
    if not re.search(r"\w", rest) or words.startswith("never mind"):
        return not is_first
    if action in STARTING and _RUNNING.search(rest):
        return True
    return _plainly(rest).action == action or bool(re.fullmatch(r"\W*do (?:it|that|this)\b.*", rest))


def _plainly(text: str) -> Intent:
    """With the nearest two or three to offer, unless none is near."""
    ranked, barred = classifier().ranked(text), STEERING if re.search(r"\$objective|\$change", text) else ()
    (best, score), (_, second), *_ = (each for each in ranked if each[0] not in barred)  # As in "stop it spilling".
    is_sure = score >= (_SURE_TO_STEER if best in STEERING else _SURE) and score - second >= _LEAD
    offered = [(name, score) for name, score in ranked if name in classifier().offers][:3]
    count = sum(score >= _NEAR for _, score in offered)
    return Intent(best if is_sure else None, tuple(name for name, _ in offered[: count and max(2, count)]))
