"""How a probe differs from the target's own problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from ...kernels.target.space import Shape
from ...records.base import Configuration, describe
from ...records.probe import Variation


@dataclass(frozen=True)
class ProbeSpec:
    """These are the sizes, scalars and data of one probe, before anything is built for it."""

    sizes: Configuration
    scalars: Configuration = field(default_factory=dict)
    """Other values, by the scalar's name, or by `name[lane]` for a vector."""
    data: Mapping[str, Variation] = field(default_factory=dict)
    unbounded: tuple[str, ...] = ()
    """Buffers that get random data in place of what the target gives them."""
    beyond: tuple[str, ...] = ()
    """Buffers of `data` whose variation is that of `normal` data, and not of their file."""
    smoothed: bool = False
    """The fractions in its files give way to smooth random data."""
    padded: bool = False
    """Every buffer has room for strides that are twice as large."""
    reach: int = 0
    """An index that some buffer of this very large probe goes beyond."""
    varied_scalars: tuple[str, ...] = ()
    """Those of `scalars`, and the entries of `sizes` that are scalars with another value."""
    family: str = ""
    """Where the baseline crashes on some probes of a family, it is likely to on the rest."""
    core: bool = False
    """One of the few that are run even where each costs a compile, or is run on every candidate."""
    timed: bool = False
    held: Mapping[str, float] = field(default_factory=dict)
    """What some buffers or variables of one element hold."""

    @property
    def shape(self) -> Shape:
        return Shape(self.sizes, timed=True, weight=1.0, scalars=self.scalars)

    @cached_property
    def shape_key(self) -> str:
        """Equal for probes that differ only in their data, and so share their launches."""
        return repr((self.sizes, self.scalars))

    @cached_property
    def label(self) -> str:
        changes = [describe({**self.scalars, **self.held})] if self.scalars or self.held else []
        changes += (f"random data in `{name}`" for name in self.unbounded)
        changes += ["room for it in every buffer"] if self.padded else []
        changes += ["smooth data"] if self.smoothed else []
        changes += (f"normal data in `{name}`" for name in self.beyond)
        for variation in dict.fromkeys(self.data.values()):
            names = ", ".join(f"`{name}`" for name, own in self.data.items() if own == variation)
            changes.append(_PHRASES.get(variation, "{} " + variation).format(names))
        return f"{self.shape.label} with {' and '.join(changes)}" if changes else self.shape.label


_PHRASES: Mapping[Variation, str] = {
    "redrawn": "other data in {}",
    "shifted": "the mean of {} shifted up",
    "negated": "the mean of {} shifted down",
    "rows of zeros": "rows of zeros in {}",
    "outliers": "outliers in {}",
    "large ends": "large values at the ends of the rows of {}",
    "masked": "a mask of -inf in {}",
    "lowest": "the two lowest values of {}",
    "highest": "the two highest values of {}",
    "NaN": "NaN in one half of {}",
    "other NaN": "NaN in the other half of {}",
    "lattice": "exact ties in {}",
    "scalar values": "the scalars' values in {}",
    "down to 1": "values down to 1 in {}",
    "down to 0": "values down to 0 in {}",
    "repeated": "repeated values in {}",
    "markers": "markers of -1 in {}",
    "raised": "indices up to that size in {}",
    "filled": "earlier contents in {}",
}
