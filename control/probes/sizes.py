"""The sizes of probes: what each run-time size must be a multiple of, and the values that are drawn from that."""

import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...records.base import Configuration
from .spec import ProbeSpec

Test = Callable[[Configuration], bool]

FLAG = 8  # A size up to this may be a stride or a switch, so it is varied by itself and not under every other probe.
ALIGNMENT = 256  # Code rarely asks more of a size before it takes its fast path.
_SMALL = {1: 1003, 2: 67, 3: 35}  # About what each size is in a small problem, by the number of sizes.
_SMALLEST = 11
_BEYOND_A_GRID = (69_632, 2**20)  # A grid's y and z end at 65,535, and a million outgrows any resident grid.
_MIXES = 12
_DRAWS = 4
_MOST_AROUND = 32  # Each is timed, and in a tile language may be compiled.


@dataclass(frozen=True)
class Axis:
    """An axis is one size, or several that work only while they are equal. Each value is a multiple of `need`."""

    names: tuple[str, ...]
    listed: int
    need: int

    def at(self, value: float) -> dict[str, int]:
        return dict.fromkeys(self.names, max(1, round(value / self.need)) * self.need)


@dataclass(frozen=True)
class SizeSurvey:
    """A survey says how one listed shape's sizes can move, and holds a small problem as ragged as they allow."""

    listed: Configuration
    axes: tuple[Axis, ...]
    small: Configuration

    @property
    def aligned(self) -> Configuration:
        """Small too, but each size divides as the listed one does, so that the code takes the same path."""
        return self.listed | {name: _aligned(axis.listed, axis.need) for axis in self.axes for name in axis.names}

    def long(self) -> Iterator[Configuration]:
        """One size at a time is just over the listed one, for code that runs only on a long row."""
        for axis in self.axes:
            yield self.small | axis.at(axis.listed + axis.need)

    def short(self) -> Iterator[Configuration]:
        """One size at a time is tiny, so that each element of a row counts for much."""
        for axis in self.axes if len(self.axes) > 1 else ():
            yield self.small | axis.at(3 * axis.need)

    def mixes(self, rng: random.Random, count: int) -> Iterator[Configuration]:
        values = {axis: [value for family, value in _values(axis, rng) if family != "larger"] for axis in self.axes}
        for _ in range(count):
            yield self._each(lambda axis: rng.choice(values[axis]))

    def specs(self, rng: random.Random) -> Iterator[ProbeSpec]:
        yield ProbeSpec(self.small, core=True)
        yield ProbeSpec(self._each(lambda axis: axis.need), core=True)
        yield ProbeSpec(self.aligned, core=True)
        yield from (ProbeSpec(sizes, core=True) for sizes in self.long())
        for axis in self.axes:
            need, aligned = axis.need, int(self.aligned[axis.names[0]])
            yield ProbeSpec(self.small | axis.at(need), family=f"{axis.names} tiny", core=True)
            for family, value in _values(axis, rng):
                yield ProbeSpec(self.small | axis.at(value), family=f"{axis.names} {family}")
            # A fast path needs the other sizes aligned, and this one of several tiles, before its guard matters.
            for value in (need, 6 * need, *(aligned + need * 2**power for power in range(5)), 2 * axis.listed):
                yield ProbeSpec(self.aligned | axis.at(value), family=f"{axis.names} aligned")
        yield from (ProbeSpec(sizes, family="mixed") for sizes in self.mixes(rng, _MIXES if len(self.axes) > 1 else 0))
        yield ProbeSpec(self._each(lambda axis: axis.listed + axis.need), family="full size")
        yield ProbeSpec(self.scaled(2), family="full size", core=True)

    def scaled(self, factor: float) -> Configuration:
        """The listed shape with `factor` times its volume, by halving or doubling its largest sizes."""
        sizes = dict(self.listed)
        for _ in range(round(abs(math.log2(factor)))):
            axes = [axis for axis in self.axes if factor > 1 or int(sizes[axis.names[0]]) > axis.need]
            if axis := max(axes, key=lambda each: sizes[each.names[0]], default=None):
                sizes |= axis.at(int(sizes[axis.names[0]]) * (2 if factor > 1 else 0.5))
        return sizes

    def around(self, shapes: Sequence[Configuration], choices: Sequence[int]) -> list[Configuration]:
        """Where a choice by the nearest shape is least sure: halfway to a shape with another choice, from each side,
        and beyond the smallest and the largest. Each size moves by whole steps of what the baseline needs."""
        found: list[Configuration] = []
        for axis in self.axes:
            name = axis.names[0]
            ordered = sorted(zip(shapes, choices, strict=True), key=lambda each: each[0][name])
            if len({sizes[name] for sizes in shapes}) < 2:
                continue
            for at, (sizes, choice) in enumerate(ordered):
                larger = [each for each in ordered[at:] if each[0][name] != sizes[name]]
                in_line = (each for each in larger if each[0] | axis.at(1) == sizes | axis.at(1))
                if (other := next(in_line, larger[0] if larger else None)) and other[1] != choice:
                    halfway = (int(sizes[name]) + int(other[0][name])) // 2 // axis.need * axis.need
                    found += (sizes | axis.at(halfway), other[0] | axis.at(halfway + axis.need))
            (first, _), (last, _) = ordered[0], ordered[-1]
            found += (first | axis.at(int(first[name]) // 2), last | axis.at(int(last[name]) * 1.5))
        untuned = [each for at, each in enumerate(found) if each not in shapes and each not in found[:at]]
        return untuned[:: -(-len(untuned) // _MOST_AROUND) or 1]

    def extremes(self) -> Iterator[Configuration]:
        """Too large to run, but a restriction can be tried on them."""
        for axis in self.axes:
            for value in (2**24, 2**24 + axis.need, 2**31 - axis.need):
                yield from (base | axis.at(value) for base in (self.small, self.listed))

    def _each(self, value: Callable[[Axis], float]) -> Configuration:
        return self.listed | {name: size for axis in self.axes for name, size in axis.at(value(axis)).items()}


def _values(axis: Axis, rng: random.Random) -> Iterator[tuple[str, float]]:
    need, listed = axis.need, axis.listed
    yield from (("tiny", need * multiple) for multiple in (1, 2, 3, 4, 5, 7))
    # An odd multiple of each power of two takes the path for that width, and no wider.
    yield from (("odd", 3 * need * 2**power) for power in range(1, 11) if need * 2**power <= max(1024, 4 * need))
    for tile in (32, 128, 1024):
        yield from (("odd", tile + step) for step in (-need, 0, need))
    yield from (
        ("odd", need * (int(2 ** rng.uniform(3, math.log2(max(16, listed / need)))) | 1)) for _ in range(_DRAWS)
    )
    yield from (("near", value) for value in (listed - need, listed, listed + need * (rng.randrange(64) | 1)))
    larger = (2 * listed + need, 4 * listed, *(size + need for size in _BEYOND_A_GRID), _BEYOND_A_GRID[0] * 2)
    yield from (("larger", value) for value in sorted(larger))


def _aligned(listed: int, need: int) -> int:
    step = math.lcm(need, math.gcd(listed, ALIGNMENT))
    return min(listed, step * (3 if step >= 16 else 33))


def survey(
    listed: Configuration, units: Mapping[str, int], allowed: Test, works: Test, finest_first: bool = False
) -> SizeSurvey:
    """`units` has the run-time sizes, each with the greatest divisor of its listed values. `works` runs the baseline.

    Steps go from coarse to fine, since a size that is too fine may cost a crash. Where every try costs a compile
    instead, `finest_first` begins with the likeliest answer.
    """
    about = _SMALL.get(sum(int(listed[name]) > FLAG for name in units), _SMALLEST)
    current = listed | {name: _aligned(int(listed[name]), 1) for name in units}
    if finest_first:
        odd = listed | {name: _multiple(1, 2, about) for name in units if int(listed[name]) > FLAG}
        if allowed(odd) and works(odd):
            return SizeSurvey(listed, tuple(Axis((name,), int(listed[name]), 1) for name in units), odd)
    if not (allowed(current) and works(current)):
        current = dict(listed)
    axes: list[Axis] = []
    equal = ([name for name in units if listed[name] == size] for size in dict.fromkeys(map(listed.get, units)))
    for names in (*([name] for name in units), *(group for group in equal if len(group) > 1)):
        size = int(listed[names[0]])
        # Sizes that must be equal cannot move alone, or at best in one direction by whole tiles.
        if len(names) > 1 and all(any(name in axis.names for axis in axes) for name in names):
            continue
        if found := _descend(names, size, math.gcd(*(units[name] for name in names)), about, current, allowed, works):
            need, value = found
            axes.append(Axis(tuple(names), size, need))
            if size > FLAG and value < size:
                current |= dict.fromkeys(names, value)
    return SizeSurvey(listed, tuple(axes), current)


def _descend(
    names: Sequence[str], size: int, unit: int, about: int, others: Configuration, allowed: Test, works: Test
) -> tuple[int, int] | None:
    """The finest step at whose multiples the baseline works, and such a multiple. None if only `size` does."""

    def tried(step: int) -> int | None:
        coprime = 2 * unit // step  # So that the value divides by no more than the step.
        near = [m for m in range(max(1, size // step - 6), size // step + 7) if math.gcd(m, coprime) == 1]
        small = [m for m in (_multiple(step, coprime, about) // step, 3, 1) if m * step < size]
        for value in (m * step for m in (*small, *near) if m * step != size and math.gcd(m, coprime) == 1):
            if allowed(sizes := others | dict.fromkeys(names, value)):
                return value if works(sizes) else None
        return None

    need, value = unit, None
    if (coarse := math.gcd(unit, ALIGNMENT)) == ALIGNMENT or coarse == unit:
        need, value = (coarse, found) if (found := tried(coarse)) else (unit, None)
    for prime in _prime_factors(need):
        while need % prime == 0 and (found := tried(need // prime)):
            need, value = need // prime, found
    if value is None and allowed(doubled := others | dict.fromkeys(names, 2 * size)) and works(doubled):
        value = 2 * size
    return None if value is None else (need, value)


def _multiple(step: int, coprime: int, about: int) -> int:
    first = max(3, -(-about // step))
    return step * next(m for m in range(first, first + coprime + 1) if math.gcd(m, coprime) == 1)


def _prime_factors(number: int) -> list[int]:
    """The largest first."""
    found, prime = list[int](), 2
    while prime * prime <= number:
        if number % prime == 0:
            found.append(prime)
        while number % prime == 0:
            number //= prime
        prime += 1
    return sorted([*found, number] if number > 1 else found, reverse=True)
