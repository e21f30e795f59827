"""New device code for a task's problem, and what became of it."""

from pydantic import JsonValue

from .base import Configuration, Record

REWRITE_PARAMETER = "rewrite"  # Among a trial's parameters, it says whose code the others belong to.
SOURCE = "source"  # As a parent's name, the target's own code.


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
    start_from: str | None = None
    """The name of its parent, by default the champion. With no text, it is that rewrite's code again."""
    tables: dict[str, JsonValue] = {}
    """Its own keys of a target file. Those that it leaves out are the parent's."""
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
    """The rewrite of this task that it starts from, if it starts from one."""
    parent_trial: int
    """The champion when it was taken."""
    diff: str
    """Against the parent's source."""
    repairs: int | None = None
    """The rewrite whose failure it answers."""
    failed_before: int = 0
    """Earlier tries of the same idea."""
    from_rewriter: bool = False
    """It was taken into a loop, whose card covers it."""
    last_trial: int
    """The task's trials, in all, at which its pass ends. A loop counts from where the pass begins instead."""
    budget_before: tuple[int, float] | None = None
    """The task's trials and minutes, where its submission changed them."""

    @property
    def mark(self) -> Configuration:
        return {REWRITE_PARAMETER: f"#{self.id}"}


class Author(Record):
    """An author is the model that writes the rewrites of a loop."""

    name: str
    """The model and its server, or the MCP client."""
    is_metered: bool
    """Whether mctl makes its calls, and so can hold it to a number of tokens."""
