"""Probes: problems that the target does not list, on which a candidate must do what the baseline does."""

from typing import Literal

from .base import Configuration, Record
from .device import Candidate, Case, Init, Measurement, Tolerance

Variation = Literal[
    "redrawn",
    "shifted",
    "negated",
    "tiny",
    "very tiny",
    "large",
    "very large",
    "far below zero",
    "constant",
    "rows of zeros",
    "outliers",
    "large ends",
    "masked",
    "lowest",
    "highest",
    "NaN",
    "other NaN",
    "lattice",
    "scalar values",
    "down to 1",
    "down to 0",
    "repeated",
    "markers",
    "raised",
    "filled",
]
NANS: tuple[Variation, ...] = ("NaN", "other NaN")
"""Each makes NaN of one half of the elements."""
TIES: tuple[Variation, ...] = ("lattice", "scalar values")
TINY: tuple[Variation, ...] = ("tiny", "very tiny")
FOR_A_CONSTANT = Init(kind="range", low=0.5, high=1.5)
"""In place of `ones` or `zeros`, which would hide a weight or a mask that is left out. An integer gets 0 or 1."""


class Probe(Record):
    """A probe is one problem, with the baseline that answers it. Like `baseline`, a candidate for it has one launch."""

    case: Case
    baseline: Candidate
    seed: int
    launch_seconds: float
    variations: dict[str, Variation] = {}
    """What is done to the data of these buffers."""
    beyond: tuple[str, ...] = ()
    """The files of these buffers give way to `normal` data, unless they are sorted."""
    padded: bool = False
    """Each argument has a further first dimension, as room for larger strides."""
    reach: int = 0
    """The probe is there for the elements from this index on, which a 32-bit index cannot reach."""
    listed: Configuration = {}
    """The sizes for which the target's data files were saved."""
    least: tuple[Tolerance, ...] = ()
    """These outputs' tolerances are no tighter than this."""
    finest: tuple[Tolerance, ...] = ()
    """On tiny data these stand for `least`, as far as the baseline's own outputs are free of noise."""
    sum_errors: dict[str, float] = {}
    """For each output that is a sum: the relative error that repeated data may cause in it."""
    smoothed: bool = False
    """The fractions in its files give way to smooth random data of the same range."""
    consult: bool = False
    """Whether the target's own reference may overrule the baseline here."""
    kept: bool = False
    """It is run on every candidate, so its data stays on the device."""
    timed: bool = False


class ProbeResult(Record):
    """This is what one probe showed of the baseline and of a candidate."""

    counts: bool
    """Whether the baseline works on the probe."""
    measurement: Measurement
    """The candidate's. The baseline's, where the probe does not count or there is no candidate."""
    consulted: bool = False
    """Whether the target's own reference judged the baseline."""
    digest: int = 0
    """Of the baseline's outputs."""
    baseline_samples_ms: tuple[float, ...] = ()
    may_be_rounding: bool = False
    """The candidate failed on a file's data, and only by the probe's `sum_errors`."""

    @property
    def failed(self) -> bool:
        return self.counts and self.measurement.status != "ok"
