"""What is to be put into the user's program."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ....records.base import Configuration
from ...cpp.spans import Span
from ...limits import nominal_limits
from ...target.model import Target

Place = tuple[Path, int, int]
"""A span, in terms that hold from one reading of the project to the next."""


def place_of(span: Span) -> Place:
    return span.path, span.start, span.end


@dataclass(frozen=True)
class InTable:
    """This is what one configuration of a table must know of the table, and of those that follow it there."""

    card_test: str
    names: tuple[str, ...] = ()
    """Of their copies of the kernel and its constants."""
    launches: Mapping[Place, str] = field(default_factory=dict)
    """What stands in the place of each launch where this configuration's guard fails."""


@dataclass(frozen=True)
class Champion:
    """A configuration of a target, or of a rewrite of it."""

    target: Target
    params: Configuration
    condition: tuple[str, ...] = ()
    """It is right only at sizes where all of these hold."""
    static_shared_bytes: int = 0
    most_shared_bytes: int = field(default_factory=lambda: nominal_limits("sm_90").shared_bytes)
    """What the card gives one block."""
    arch: str | None = None
    """What it was built for, where that is not what the baseline was."""
    card_arch: str = "sm_90"
    """That of the card on which it was checked."""
    is_rewrite: bool = False
    names: Mapping[str, str] = field(default_factory=dict)
    """What a rewrite's own names are called in the user's file."""
    in_table: InTable | None = None
