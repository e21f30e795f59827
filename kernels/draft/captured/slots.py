"""A launch's parameter bytes, taken apart into pointers, numbers and tensor maps."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ....records.base import Value
from ....records.capture import Descriptor, Memory, SeenLaunch
from ...cpp.arithmetic import value_of
from ...cpp.names import split_list
from ...cpp.translation_unit import TranslationUnit
from ...cpp.types import CType, spelled
from ...dtypes import DTYPES
from ...languages.cuda.scope import FunctionScope
from ...target.steps import MAX_ALIGNMENT, POINTER_BYTES, rounded_up

TENSOR_MAP_BYTES = 128
_TENSOR_MAP_ALIGNMENT = 64
_TENSOR_MAPS = ("CUtensorMap", "CUtensorMap_st")


@dataclass(frozen=True)
class Slot:
    """A slot is one pointer, number or tensor map among a kernel's parameters, also inside a struct."""

    path: str
    """As the kernel's code names it."""
    parameter: int
    offset: int
    kind: Literal["pointer", "number", "tensor_map"]
    ctype: CType
    is_declared: bool = True
    """False for a word of a struct whose layout is not known."""
    name: str = ""
    """In the target file."""

    @property
    def dtype(self) -> str:
        return self.ctype.dtype or "uint8"

    @property
    def is_field(self) -> bool:
        return "." in self.path

    @property
    def size_bytes(self) -> int:
        return {"pointer": POINTER_BYTES, "tensor_map": TENSOR_MAP_BYTES}.get(self.kind) or DTYPES[self.dtype].size

    def value(self, launch: SeenLaunch) -> Value:
        """Of a number. A float has the fewest digits that give the same bytes."""
        import numpy as np

        dtype = DTYPES[self.dtype]
        number = np.frombuffer(launch.parameters[self.parameter], dtype.numpy, 1, self.offset)[0]
        if dtype.kind != "float":
            return int(number)
        return float(str(number)) if dtype.size >= 4 else float(number)

    def descriptor(self, launch: SeenLaunch) -> Descriptor | None:
        place = self.parameter, self.offset
        return next((each for each in launch.descriptors if (each.parameter, each.offset) == place), None)

    def address(self, launch: SeenLaunch) -> int:
        return address_at(launch, self.parameter, self.offset)


def address_at(launch: SeenLaunch, parameter: int, offset: int) -> int:
    """Where the pointer or the tensor map at this place points."""
    for each in launch.descriptors:
        if (each.parameter, each.offset) == (parameter, offset):
            return each.address
    return int.from_bytes(launch.parameters[parameter][offset : offset + POINTER_BYTES], "little")


def memory_at(launch: SeenLaunch, address: int) -> Memory | None:
    """A pointer may stand just past the end."""
    holding = (each for each in launch.memory if each.address <= address <= each.address + each.size_bytes)
    return max(holding, key=lambda each: each.address, default=None)


def slots_of(
    names: Sequence[str],
    types: Sequence[CType],
    spellings: Sequence[str],
    unit: TranslationUnit,
    launches: Sequence[SeenLaunch],
) -> list[Slot]:
    """The source's layout of a parameter counts only if the launches bear it out."""
    slots: list[Slot] = []
    for index, (name, ctype) in enumerate(zip(names, types, strict=True)):
        if ctype.extents:
            ctype = replace(ctype, pointers=ctype.pointers + 1, extents=ctype.extents[1:])
        declared = _declared(name, index, ctype, unit)
        if declared is None or not _is_borne_out(*declared, launches):
            slots += _words(name, index, _element_of(spellings[index], unit) if spellings else None, launches)
        else:
            slots += (_representable(each, launches) for each in declared[0])
    return list(_named(slots, names))


def _declared(path: str, parameter: int, ctype: CType, unit: TranslationUnit) -> tuple[list[Slot], int] | None:
    """With the size that they take."""
    if ctype.pointers and not (ctype.extents and "." in path):
        return [Slot(path, parameter, 0, "pointer", ctype)], POINTER_BYTES
    if ctype.extents:
        count = value_of(FunctionScope(unit, None).expression(ctype.extents[0]))
        element = replace(ctype, extents=ctype.extents[1:])
        pieces = [(f"{path}[{index}]", element) for index in range(count if isinstance(count, int) else 0)]
    elif ctype.spelling in _TENSOR_MAPS:
        return [Slot(path, parameter, 0, "tensor_map", ctype)], TENSOR_MAP_BYTES
    elif ctype.lanes > 1:
        pieces = [(f"{path}.{lane}", replace(ctype, lanes=1)) for lane in "xyzw"[: ctype.lanes]]
    elif ctype.dtype:
        return [Slot(path, parameter, 0, "number", ctype)], DTYPES[ctype.dtype].size
    else:
        pieces = [] if ctype.irregular else [(f"{path}.{name}", each) for name, each in ctype.fields]
    slots, end = list[Slot](), 0
    for inner, each in pieces:
        if (found := _declared(inner, parameter, each, unit)) is None:
            return None
        start = rounded_up(end, _TENSOR_MAP_ALIGNMENT if each.spelling in _TENSOR_MAPS else each.alignment)
        slots += (replace(slot, offset=start + slot.offset) for slot in found[0])
        end = start + found[1]
    return (slots, rounded_up(end, ctype.alignment)) if slots else None


def _is_borne_out(slots: Sequence[Slot], size: int, launches: Sequence[SeenLaunch]) -> bool:
    parameter = slots[0].parameter
    if len(launches[0].parameters[parameter]) not in (size, rounded_up(size, 8), rounded_up(size, MAX_ALIGNMENT)):
        return False
    if slots[0].kind == "pointer" and not slots[0].is_field:
        return True
    # An address that is passed as a number must still point to its data in a replay.
    seen = {each.offset for each in _words("", parameter, None, launches) if each.kind != "number"}
    inside = {each.offset for each in slots if each.offset in seen and each.size_bytes >= POINTER_BYTES}
    return inside <= {each.offset for each in slots if each.kind != "number"}


def _words(name: str, parameter: int, element: CType | None, launches: Sequence[SeenLaunch]) -> list[Slot]:
    size, offset, slots = len(launches[0].parameters[parameter]), 0, list[Slot]()
    while offset < size:
        slot = Slot(f"{name}.at{offset}", parameter, offset, "tensor_map", CType("void"), is_declared=False)
        if not slot.descriptor(launches[0]):
            is_word = offset % POINTER_BYTES == 0 and offset + POINTER_BYTES <= size
            if is_word and memory_at(launches[0], slot.address(launches[0])):
                slot = replace(slot, kind="pointer", ctype=CType("void", pointers=1))
            else:
                dtype = "int32" if size % 4 == 0 else "uint8"
                slot = replace(slot, kind="number", ctype=CType(dtype, dtype))
        slots.append(slot)
        offset += slot.size_bytes
    if element and sum(each.kind == "pointer" for each in slots) == 1:
        return [replace(each, ctype=replace(element, pointers=1)) if each.kind == "pointer" else each for each in slots]
    return slots


def _element_of(spelling: str, unit: TranslationUnit) -> CType | None:
    """The `float` of `Accessor<float, 2>`. It is believed only where the struct holds one pointer."""
    arguments = split_list(spelling.partition("<")[2].rpartition(">")[0])
    element = spelled(arguments[0], unit) if arguments else None
    return element if element and element.dtype and not element.pointers else None


def _representable(slot: Slot, launches: Sequence[SeenLaunch]) -> Slot:
    """A target has no word for an infinity, but a struct can hold its bits, even a struct of nothing else."""
    if slot.kind != "number" or all(math.isfinite(float(slot.value(each))) for each in launches):
        return slot
    bits = f"uint{8 * slot.size_bytes}"
    path = slot.path if slot.is_field else f"{slot.path}.bits"
    return replace(slot, path=path, ctype=CType(bits, bits), is_declared=False)


def _named(slots: Sequence[Slot], parameters: Sequence[str]) -> Iterator[Slot]:
    taken = set(parameters)
    for slot in slots:
        name = slot.path
        if slot.is_field:
            whole = re.sub(r"\W+", "_", slot.path).strip("_")
            name = re.sub(r"\W+", "_", slot.path.rpartition(".")[2]).strip("_")
            name = whole if name in taken or name in ("x", "y", "z", "w") or not slot.is_declared else name
            while name in taken:
                name += "_"
            taken.add(name)
        yield replace(slot, name=name)
