"""A buffer's shape as a formula of the sizes, which must agree with its allocation and with the bytes that changed."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from .facts import Facts

Shape = tuple[str, ...]
_FACTORS = (2, 3, 4, 8)  # Such as the two parts of a complex number, or the bytes of an element of unknown type.
_MOST_LANES = 64


@dataclass(frozen=True)
class Room:
    """This is what the launches show of one buffer's length, in elements. Each list has an entry for each launch."""

    most: Sequence[int | None]
    """From its start to the next buffer, or to the end of its allocation."""
    least: Sequence[int]
    """As far as the last element that changed."""


def counts(shape: Shape, facts: Facts) -> list[int | None]:
    return [each if type(each) is int else None for each in facts.values(" * ".join(f"({size})" for size in shape))]


def fits(shape: Shape, room: Room, facts: Facts) -> bool:
    rows = zip(counts(shape, facts), room.least, room.most, strict=True)
    is_inside = all(most is None or (count is not None and least <= count <= most) for count, least, most in rows)
    return is_inside and all(int(each or 0) > 0 for size in shape for each in facts.values(size)[: facts.captured])


def fitted(room: Room, influences: Collection[str], facts: Facts) -> Shape | None:
    """A formula counts if it fills the room in every captured launch. A survey may see only a pool's blocks.

    Programs often allocate for their largest problem. So one launch of any kind is enough for a formula of the sizes
    that the kernel computes the buffer's addresses from.
    """
    own, every = [name for name in facts.countable if name in influences], facts.sized(facts.countable)

    def all_captured(filled: Sequence[bool]) -> bool:
        return all(filled[: facts.captured])

    tiers = (
        (facts.products(own), all),
        (facts.products(own), any),
        (sorted(facts.products(every, 3), key=len), all_captured),
        (_adjusted(facts, every), all_captured),
        (_with_lanes(facts, facts.sized(own), room.most[0] or 0), all_captured),
    )
    for shapes, enough in tiers:
        for shape in shapes:
            filled = [count == most for count, most in zip(counts(shape, facts), room.most, strict=True) if most]
            if enough(filled) and fits(shape, room, facts):
                return shape
    return None


def _adjusted(facts: Facts, names: Sequence[str]) -> Iterator[Shape]:
    for first, *rest in sorted(facts.products(names, 2), key=len):
        for one, others in ((first, rest), *((each, [first]) for each in rest)):
            yield from ((f"{one} {sign} 1", *others) for sign in "+-")
        yield from ((first, *rest, str(factor)) for factor in _FACTORS)


def _with_lanes(facts: Facts, names: Sequence[str], most: int) -> Iterator[Shape]:
    """A row whose length is compiled in, or a struct that is counted in bytes."""
    row = facts.row(0)
    for product in facts.products(names, 3):
        count = math.prod(int(row.get(name, 0)) for name in product)
        if count > 0 and most % count == 0 and (most // count <= _MOST_LANES or len(product) == len(names)):
            yield *product, str(most // count)
