"""What is to be put into the user's program."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ....records.base import Configuration
from ...limits import nominal_limits
from ...target.model import Target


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
