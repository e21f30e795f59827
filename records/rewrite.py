"""New device code for a task's problem, and what became of it."""

from pydantic import JsonValue

from .base import Configuration, Record

REWRITE_PARAMETER = "rewrite"  # Among a trial's parameters, it says whose code the others belong to.


def rewrite_of(params: Configuration) -> int | None:
    """None for the target's own source."""
    mark = params.get(REWRITE_PARAMETER)
    return int(mark[1:]) if isinstance(mark, str) and mark.startswith("#") else None


def without_mark(params: Configuration) -> Configuration:
    if rewrite_of(params) is None:
        return params
    return {name: value for name, value in params.items() if name != REWRITE_PARAMETER}


class Submission(Record):
    """A submission is new device code that a person or a model offers to a task."""

    name: str
    """Of the approach."""
    language: str = "cuda"
    text: str
    tables: dict[str, JsonValue] = {}
    """Its own keys of a target file. Those that it leaves out are the champion's."""
    by: str
    model_written: bool = False
    lower_precision: bool = False
    """The user's consent to fast math, and to more error than the baseline has."""
    trials: int | None = None
    minutes: float | None = None


class Rewrite(Submission):
    """A rewrite is a submission that a task has taken. Its `tables` are complete."""

    id: int
    pass_id: int
    parent: int | None
    """The rewrite that was the champion, if one was."""
    parent_trial: int
    diff: str
    """Against the parent's source."""
    repairs: int | None = None
    """The rewrite whose failure it answers."""
    failed_before: int = 0
    """Answers for the same idea, those that never reached a pass too."""
    from_rewriter: bool = False
    last_trial: int
    """The task's trials, in all, at which its pass ends."""
    budget_before: tuple[int, float] | None = None
    """The task's trials and minutes, where its submission changed them."""

    @property
    def mark(self) -> Configuration:
        return {REWRITE_PARAMETER: f"#{self.id}"}


class ModelReply(Record):
    """This is a Rewriter's answer to one brief."""

    text: str
    tokens: int | None
    """For the brief and the reply together. None where the server does not say."""
    problem: str = ""
    """Why the text is no answer to the brief, such as that it was cut off."""
    fix: str = ""
