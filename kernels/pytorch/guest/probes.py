"""The probes: ways to vary the data or the weights, which a finalist must come through as the original does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Probe:
    """A probe is a way to vary the data or the weights. Its name ends the sentence "it is wrong ..."."""

    name: str
    scale: float = 1.0
    signs: bool = False
    offset: float = 0.0
    """In units of the data's mean magnitude."""
    zero_rows: bool = False
    places: tuple[int, ...] | None = None
    """The arguments that it varies. None stands for all that hold floats."""
    change: Literal["", "shuffled", "repeated", "lowered", "filled", "masked"] = ""
    values: tuple[int, ...] = ()
    """Every third integer becomes one of these."""
    weights: Literal["same", "other", "signs"] = "same"
    table: str = ""
    """This weight gets other contents. It is one that `weights` leaves alone."""
    floor: float = 1.0
    """The part of the listed data's `atol` below which this probe's does not go."""
    rough: bool = False
    """Outputs saturate on it and single elements fall either way, so only a gross error counts."""
    range_only: bool = False
    """A failure shows a narrower type, and so is one of precision."""
    nan: bool = False
    """Floats become NaN. Only hiding that counts, and needs consent as fast math does."""
    scattered: bool = False
    """`scale` and `nan` touch only a quarter of the elements. The seed says which."""
    integers: bool = False
    """It varies integers or a table, and one draw of those may be valid where the next is not."""

    @property
    def tests_precision(self) -> bool:
        """Whether rounding may show on it that does not on the listed data. If not, a small error is a small bug."""
        return abs(self.scale) != 1 or bool(self.offset) or self.nan

    def with_numbers(self) -> list["Probe"]:
        """Two probes that have small and large numbers where this one scatters NaN."""
        return [replace(self, nan=False, scale=scale) for scale in (0.5, 3)] if self.scattered else []


LISTED = Probe("on the listed data", floor=0.0)
_NEGATED = Probe("on negated data", scale=-1)
_TRIPLED = Probe("on data times 3", scale=3)
PROBES = (
    _NEGATED,
    Probe("on data with random signs", signs=True),
    _TRIPLED,
    Probe("on data times 0.01", scale=0.01, floor=1 / 16),
    Probe("on data times 10, with random signs", scale=10, signs=True),
    Probe("on data times 200", scale=200, rough=True),
    Probe("on data times -200", scale=-200, rough=True),
    Probe("on data whose mean is far from zero", offset=50),
    Probe("on data with rows of zeros", zero_rows=True),
    Probe("with other weights", weights="other"),
    Probe("with other weights of random signs", weights="signs", signs=True),
    Probe("on data beyond the range of float16", scale=2**18, rough=True, range_only=True),
)
DOMAIN_PROBES = (_NEGATED, _TRIPLED)
"""An argument with which one of these fails has a domain, as a probability does."""


def sparing(probe: Probe, places: Sequence[int], spared: Sequence[int]) -> Probe:
    """The same probe on only some arguments."""
    name = f"{probe.name} (except argument {' and '.join(str(place + 1) for place in spared)})"
    return replace(probe, name=name, places=tuple(place for place in places if place not in spared))
