"""What is worth trying on a kernel, worked out from its source and its earlier tasks before anything runs."""

from .base import Record, Value


class Suggestion(Record):
    """A suggestion is one parameter, or one set of compiler flags, with the values to try."""

    name: str
    values: tuple[Value, ...]
    why: str
    caution: str = ""
    """What the user must know or allow before they try it."""
    is_new: bool = False
    """The target does not search these values yet."""


class Omission(Record):
    """An omission is something that one might expect to try, and why it is left out."""

    name: str
    why: str


class GuidedPass(Record):
    """This is one bounded step, with what it must show before the next begins."""

    what: str
    command: str
    trials: int
    minutes: float
    expected_evidence: tuple[str, ...]
    then: str
    """What its result decides."""


class Guidance(Record):
    """Guidance is a bounded proposal. It claims no gain, since nothing was run for it."""

    path: str
    """The target or the source, as the user would type it."""
    kernel: str
    summary: str
    evidence: tuple[str, ...]
    """What was read."""
    missing: tuple[str, ...]
    """What is not known yet. The first passes supply it."""
    parameters: tuple[Suggestion, ...]
    flags: tuple[Suggestion, ...]
    left_out: tuple[Omission, ...]
    additions: str
    """TOML to merge into the target file, for the new suggestions that need no caution."""
    passes: tuple[GuidedPass, ...]
    trials: int
    minutes: float
    """Like `trials`, of all the passes together."""
    other_kernels: tuple[str, ...] = ()
    """Those that could have been meant instead."""
