"""A finalist's probes with data that no sample is likely to hold: NaN, ties, and what a file or a function lacks."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...kernels.dtypes import DTYPES
from ...kernels.target.model import Target
from ...records.base import Configuration
from ...records.device import FILE_INITS, HOST_INITS, Buffer, Case, Init
from ...records.probe import NANS, Variation
from .sizes import SizeSurvey
from .spec import ProbeSpec
from .values import MAX_ALONE, buffers_of, data_specs, free_scalars, inputs_of

_OF_INTEGERS: tuple[Variation, ...] = ("down to 1", "down to 0", "repeated")
_BEYOND_16_BITS = 2**17


def unusual_specs(target: Target, case: Case, sizes: Configuration) -> Iterator[ProbeSpec]:
    """Each family is about one buffer where it can be, since the baseline may crash or hang on all its probes."""
    inputs = inputs_of(target, case)
    floats = [each for each in inputs if _is_float(each) and each.init.kind != "constant"]
    for each in [each for each in floats if each.init.kind != "range"][:MAX_ALONE]:
        yield from (ProbeSpec(sizes, data={each.name: half}, family=f"NaN in {each.name}") for half in NANS)
    if floats:
        yield from _tie_specs(target, case, sizes, [each.name for each in floats])
    for each in (each for each in inputs if not _is_float(each) and each.init.kind in HOST_INITS and each.role == "in"):
        markers: tuple[Variation, ...] = ("markers",) if DTYPES[each.dtype].kind == "int" else ()
        for variation in (*_OF_INTEGERS, *markers):
            yield ProbeSpec(sizes, data={each.name: variation}, family=f"integers in {each.name}")


def raised_specs(inputs: Sequence[Buffer], sizes: SizeSurvey) -> Iterator[ProbeSpec]:
    """A file's indices stay as small as they were when a size grows, so a candidate could keep them in 16 bits."""
    indices = [each for each in inputs if not _is_float(each) and each.init.kind in FILE_INITS and each.role == "in"]
    for axis in (each for each in sizes.axes if each.listed < _BEYOND_16_BITS):
        larger = sizes.small | axis.at(axis.listed * math.ceil(_BEYOND_16_BITS / axis.listed))
        for each in indices[:MAX_ALONE]:
            yield ProbeSpec(larger, data={each.name: "raised"}, family=f"raised {each.name}")


def filled_specs(target: Target, case: Case, sizes: Configuration) -> Iterator[ProbeSpec]:
    """Other starts for integers that change in place, so that a candidate cannot overwrite what it should add to."""
    for each in buffers_of(target, case):
        if each.role == "inout" and not (_is_float(each) or each.reduce or each.init.kind == "range"):
            yield ProbeSpec(sizes, data={each.name: "filled"}, family=f"filled {each.name}")


def beyond_specs(inputs: Sequence[Buffer], sizes: Configuration, alone: bool) -> Iterator[ProbeSpec]:
    """A file is one sample and promises no range, so its floats also get all that `normal` data gets."""
    files = [each.name for each in inputs if _is_float(each) and each.init.kind in FILE_INITS]
    as_normal = [each.replace(init=Init(kind="normal")) if each.name in files else each for each in inputs]
    for spec in data_specs(as_normal, sizes, alone):
        if beyond := tuple(name for name in spec.data if name in files):
            yield replace(spec, beyond=beyond, family=f"beyond {beyond}", core=False)


def _tie_specs(target: Target, case: Case, sizes: Configuration, names: list[str]) -> Iterator[ProbeSpec]:
    """Arithmetic on the lattice is exact only with scalars that are powers of two, so they become the nearest ones."""
    scalars = {name: each.value for name, each in free_scalars(target, case).items()}
    floats = {name: value for name, value in (sizes | scalars).items() if isinstance(value, float)}
    exact = {name: power for name, value in floats.items() if (power := _power_of_two(value)) != value}
    own: Configuration = {name: value for name, value in exact.items() if name in scalars}
    entries = {name: value for name, value in exact.items() if name not in scalars}
    yield ProbeSpec(sizes | entries, own, dict.fromkeys(names, "lattice"), varied_scalars=tuple(exact), family="ties")
    if exact:
        yield ProbeSpec(sizes, data=dict.fromkeys(names, "scalar values"), family="ties")


def _power_of_two(value: float) -> float:
    if value == 0 or not abs(value) < 2.0**126:
        return value
    return math.copysign(2.0 ** round(math.log2(abs(value))), value)


def _is_float(buffer: Buffer) -> bool:
    return DTYPES[buffer.dtype].kind == "float"
