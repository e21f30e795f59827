"""The numbers of a tensor map that the program encoded, as expressions of the sizes."""

from functools import partial

from ....records.capture import SeenLaunch
from ...cpp.arithmetic import names_in
from .asking import Quantity
from .facts import Facts
from .host import HostCode
from .slots import Slot

_CODES = ("data_type", "interleave", "swizzle", "l2_promotion", "fill")
_ELEMENT_BYTES = (1, 2, 4, 8)
_ROW_LENGTHS = (16, 32, 64, 128)  # A long axis may be split into rows that fit a swizzle.


def read_tensor_map(slot: Slot, facts: Facts, host: HostCode | None) -> tuple[dict[str, str], list[Quantity]]:
    """By keys such as `map.sizes.0`. The box is left open, since only a rebuild shows which parameters it follows."""
    descriptor = slot.descriptor(facts.launches[0])
    assert descriptor
    layout, near = descriptor.layout, host.mentioned(slot) if host else set[str]()
    found: dict[str, str] = {}

    def column(part: str, index: int | None = None) -> list[int]:
        return [_number(slot, part, index, each) for each in facts.launches]

    def sizes_before(last: set[str]) -> list[str]:
        """Where sizes are equal, the likeliest are those that the host names beside the map."""
        return sorted(facts.sized(facts.countable), key=lambda name: (name not in near, name in last))

    def state(part: str, index: int, formula: str | None) -> None:
        found[f"{slot.name}.{part}.{index}"] = formula or facts.stated(
            f"{slot.name}_{part}_{index}", column(part, index)
        )

    for index, size in enumerate(layout.sizes):
        seen, sizes = column("sizes", index), sizes_before({name for each in found.values() for name in names_in(each)})
        split = (f"{name} // {row}" for name in sizes for row in _ROW_LENGTHS if size > layout.box[index])
        formula = facts.multiple(seen, sizes) or next((each for each in split if facts.holds(each, seen)), None)
        state("sizes", index, formula if size > 1 else None)
        state("steps", index, None)
    for index in range(len(layout.strides)):  # A stride is the length of other axes than its own.
        sizes = sizes_before(names_in(found[f"{slot.name}.sizes.{index + 1}"]))
        state("strides", index, facts.multiple(column("strides", index), sizes, _ELEMENT_BYTES))
    found |= {f"{slot.name}.{part}": facts.stated(f"{slot.name}_{part}", column(part)) for part in _CODES}
    knobs = frozenset(name for name in facts.baseline if host is None or host.uses(name))
    return found, [
        Quantity(f"{slot.name}.box.{index}", partial(_number, slot, "box", index), knobs & near or knobs)
        for index in range(len(layout.box))
    ]


def _number(slot: Slot, part: str, index: int | None, launch: SeenLaunch) -> int:
    """0 where that launch has no such number."""
    if (descriptor := slot.descriptor(launch)) is None:
        return 0
    value = getattr(descriptor.layout, part)
    return value if index is None else value[index] if index < len(value) else 0
