"""The buffers of a captured launch: which pointers share one, how long each is, and what the kernel does with it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ....records.capture import Memory, Region, SeenLaunch
from ....records.errors import InputError
from ...cpp.arithmetic import names_in, tidy
from ...cpp.types import CType, spelled
from ...dtypes import DTYPES
from ...languages.cuda.reachable import Reach
from ...languages.cuda.scope import key_of
from ..access import Access, access_to
from ..buffers import elements_of
from ..document import BLANK, Data, as_data
from ..extents import Extents
from ..ordering import counter_behind
from .facts import Facts
from .influence import influences
from .lengths import Room, Shape, counts, fits, fitted
from .slots import Slot, memory_at

if TYPE_CHECKING:
    import numpy as np

BY_HAND = "write its target by hand, starting from `mctl init FILE`"
_VECTOR_BYTES = 16  # A buffer of its own is aligned, so a pointer that is not must stay a view.
_ALLOCATION_ALIGNMENT = 256
# By CUtensorMapDataType.
_MAP_DTYPES = ("uint8", "uint16", "uint32", "int32", "uint64", "int64", "float16", "float32", "float64", "bfloat16")


@dataclass
class _Pointer:
    slot: Slot
    dtype: str
    access: Access
    addresses: list[int | None]
    """In each launch. None where it points into no allocation."""
    shape: Shape | None = None
    is_read_from_source: bool = False
    """Whether `shape` is, so that it holds wherever the other pointers lie."""

    @property
    def size(self) -> int:
        return DTYPES[self.dtype].size

    @property
    def may_write(self) -> bool:
        return not self.slot.ctype.is_const and (self.access.writes or bool(self.access.unknown))


@dataclass
class Layout:
    """A layout holds the keys of a draft's pointers and buffers, and where their data lies in each captured launch."""

    keys: dict[str, dict[str, Data]] = field(default_factory=dict)
    """By the slots' names. Those of a tensor map are its `buffer` and its `start`."""
    stores: dict[str, dict[str, Data]] = field(default_factory=dict)
    """The buffers that are reached only through views and tensor maps."""
    regions: dict[str, list[Region]] = field(default_factory=dict)


def changed_bytes(memory: Memory, start: int, size: int) -> "np.ndarray | None":
    """Whether each of these bytes changed. None if the allocation stayed as it was."""
    import numpy as np

    if memory.before is None or memory.after is None or size <= 0:
        return None
    before, after = (np.memmap(each, np.uint8, "r", start, (size,)) for each in (memory.before, memory.after))
    return before != after


def sharing(slots: Sequence[Slot], launch: SeenLaunch) -> tuple[int | None, ...]:
    """For each pointer, the first one that points into the same allocation. None for one that points into none."""
    held = [memory_at(launch, each.address(launch)) for each in slots if each.kind != "number"]
    return tuple(each and held.index(each) for each in held)


@dataclass
class MemoryReader:
    """This reads the pointers of launches that all have the same null pointers."""

    facts: Facts
    reach: Reach
    extents: Extents
    meanings: Mapping[str, set[str]]
    """The sizes that the kernel's names stand for."""
    spans: Mapping[str, str]
    """The bytes that each tensor map reaches, by its name."""
    partials: str | None
    """The grid's x, if a parameter changes which part of the problem each block gets."""
    layout: Layout = field(default_factory=Layout)

    def read(self, slots: Sequence[Slot]) -> Layout:
        """Raises InputError."""
        pointers = [self._pointer(each) for each in slots if each.kind != "number"]
        groups: list[list[_Pointer]] = []
        for pointer in pointers:
            if pointer.addresses[0] is None:
                self.layout.keys[pointer.slot.name] = {"null": True}
                continue
            joined = [group for group in groups if any(self._share(pointer, other) for other in group)]
            groups = [group for group in groups if group not in joined]
            groups.append([*(each for group in joined for each in group), pointer])
        for group in groups:
            for pointer in group:
                self._measure(pointer, group)
            for part in self._apart(group):
                self._describe(part)
        return self.layout

    def _pointer(self, slot: Slot) -> _Pointer:
        reach, first = self.reach, self.facts.launches[0]
        is_followed = slot.is_declared and slot.kind == "pointer" and "[" not in slot.path
        access = access_to(slot.path, reach.kernel, reach.unit) if is_followed else Access()
        addresses = [slot.address(each) for each in self.facts.launches]
        held = [
            at if memory_at(launch, at) else None for at, launch in zip(addresses, self.facts.launches, strict=True)
        ]
        is_used = access.reads or access.writes or access.unknown or not is_followed
        if slot.kind == "tensor_map" and not (slot.descriptor(first) and held[0]):
            raise InputError(f"the program was not seen to encode the tensor map `{slot.path}`", BY_HAND)
        if addresses[0] and held[0] is None and is_used and not slot.is_field:
            raise InputError(f"`{slot.path}` points to memory that could not be copied", BY_HAND)
        if held[0] and is_used and _holds_addresses(slot.ctype):
            raise InputError(f"the data behind `{slot.path}` holds addresses, which a replay cannot keep", BY_HAND)
        if descriptor := slot.descriptor(first):
            kind = descriptor.layout.data_type
            return _Pointer(slot, _MAP_DTYPES[kind] if kind < len(_MAP_DTYPES) else "uint8", access, held)
        return _Pointer(slot, self._elements(slot, access)[0], access, held)

    def _elements(self, slot: Slot, access: Access) -> tuple[str, list[int] | None]:
        """The dtype, and the sizes that one index of the kernel spans, if they are known."""
        is_cast = slot.ctype.spelling == "void" and access.cast_to
        ctype = spelled(access.cast_to, self.reach.unit, self.extents.scope.bound) if is_cast else slot.ctype
        dtype, lanes, _ = elements_of(ctype)
        return ("uint8", None) if dtype == BLANK else (dtype, None if ctype.extents else lanes)

    def _memory(self, pointer: _Pointer, index: int) -> Memory | None:
        return memory_at(self.facts.launches[index], pointer.addresses[index] or 0)

    def _share(self, one: _Pointer, other: _Pointer) -> bool:
        return any(self._memory(one, index) == self._memory(other, index) for index in range(self.facts.captured))

    def _room(self, pointer: _Pointer, others: Sequence[_Pointer]) -> Room:
        """As far as the next of the others."""
        most: list[int | None] = []
        least: list[int] = []
        for index, address in enumerate(pointer.addresses):
            memory, last = self._memory(pointer, index), 0
            if address is None or memory is None:
                most.append(None)
            else:
                later = (at for each in others if (at := each.addresses[index]) and at > address)
                size = min([memory.address + memory.size_bytes, *later]) - address
                most.append(size // pointer.size)
                changed = changed_bytes(memory, address - memory.address, size)
                last = size - int(changed[::-1].argmax()) if changed is not None and changed.any() else 0
            least.append(math.ceil(last / pointer.size))
        return Room(most, least)

    def _measure(self, pointer: _Pointer, group: Sequence[_Pointer]) -> None:
        slot, facts = pointer.slot, self.facts
        near = self._room(pointer, group)
        whole = near if len(group) == 1 else Room(self._room(pointer, ()).most, near.least)
        lanes, indexed = self._elements(slot, pointer.access)[1], self.extents.shape(pointer.access.indices)
        read = (*indexed, *map(str, lanes)) if indexed and lanes is not None else None
        if span := self.spans.get(slot.name):
            count = tidy(f"ceil_div({span}, {pointer.size})")
            read = (facts.multiple(facts.values(count), sorted(names_in(count))) or count,)
        if read and fits(read, whole, facts):
            pointer.shape, pointer.is_read_from_source = read, True
        elif any(near.most):
            pointer.shape = fitted(near, influences(slot.path, self.reach.kernel, self.meanings), facts)

    def _apart(self, group: list[_Pointer]) -> list[list[_Pointer]]:
        """Pointers into one allocation get buffers of their own where what they reach cannot overlap."""
        if any(each.shape is None for each in group):
            return [group]
        ends = {id(each): counts(each.shape or (), self.facts) for each in group}

        def overlap(one: _Pointer, other: _Pointer) -> bool:
            starts = zip(one.addresses, other.addresses, ends[id(one)], strict=True)
            return any(
                a and b and a <= b < a + (count or 0) * one.size for a, b, count in list(starts)[: self.facts.captured]
            )

        parts: list[list[_Pointer]] = []
        for pointer in group:
            joined = [part for part in parts if any(overlap(pointer, each) or overlap(each, pointer) for each in part)]
            parts = [part for part in parts if part not in joined]
            parts.append([*(each for part in joined for each in part), pointer])
        return parts

    def _describe(self, part: list[_Pointer]) -> None:
        """One buffer, and a view of it for each other pointer."""
        facts, rows = self.facts, range(self.facts.captured)
        memories = [self._memory(part[0], index) for index in rows]
        if any(
            memory is None or self._memory(each, at) != memory for each in part for at, memory in enumerate(memories)
        ):
            raise InputError(f"`{part[0].slot.path}` overlaps another buffer in only some launches", BY_HAND)
        held = [each for each in memories if each]
        starts = [min(each.addresses[index] or 0 for each in part) for index in rows]
        is_measured = all(each.shape for each in part)
        if not is_measured:  # The kernel may reach back from a pointer.
            starts = [each.address for each in held]
        elif any(each % _VECTOR_BYTES for each in starts):
            starts = [
                max(memory.address, at - at % _ALLOCATION_ALIGNMENT) for memory, at in zip(held, starts, strict=True)
            ]
        first = next((each for each in part if each.addresses[: len(starts)] == starts), None)
        dtypes = {each.dtype for each in part}
        owner = first if first and first.slot.kind == "pointer" and len(dtypes) == 1 else None
        dtype = dtypes.pop() if len(dtypes) == 1 else "uint8"
        name, size = owner.slot.name if owner else f"{part[0].slot.name}_store", DTYPES[dtype].size
        ends = []
        for pointer in part:
            is_map = pointer.slot.kind == "tensor_map"
            start = self._start(pointer, starts, size if is_map else pointer.size)
            if pointer is not owner:
                keys: dict[str, Data] = {"buffer": name} if is_map else {"dtype": pointer.dtype, "view": name}
                self.layout.keys[pointer.slot.name] = keys if start == "0" else keys | {"start": as_data(start)}
            count = " * ".join(f"({each})" for each in pointer.shape or ("1",))
            ratio = pointer.size // size
            skipped = "" if start == "0" else f"({start}) * {1 if is_map else ratio} + "
            ends.append(tidy(f"{skipped}({count}) * {ratio}"))
        if not is_measured:
            lengths = [each.size_bytes // size for each in held]
            shape = (facts.add(f"{name}_length", self._column(lengths)),)
        elif len(set(ends)) > 1:
            shape = (f"max({', '.join(dict.fromkeys(ends))})",)
        else:
            shape = first.shape if first and first.shape and first.size == size else (ends[0],)
        sizes = [facts.values(each) for each in shape]
        regions = [
            Region(
                memory=memory,
                offset_bytes=at - memory.address,
                dtype=dtype,
                shape=tuple(int(e[index] or 0) for e in sizes),
            )
            for index, (memory, at) in enumerate(zip(held, starts, strict=True))
        ]
        self.layout.regions[name] = regions
        keys = {"dtype": dtype, "shape": [*map(as_data, shape)], **self._role(part, shape, regions)}
        if owner:
            self.layout.keys[name] = keys
        else:
            self.layout.stores[name] = keys | {"passed": False}

    def _column(self, captured: Sequence[int]) -> list[int | None]:
        return [*captured, *[None] * (len(self.facts.launches) - len(captured))]

    def _start(self, pointer: _Pointer, starts: Sequence[int], size: int) -> str:
        """In elements of that size."""
        offsets = [(address or 0) - start for address, start in zip(pointer.addresses, starts, strict=False)]
        if any(each % size for each in offsets):
            raise InputError(f"`{pointer.slot.path}` is not aligned to its elements", BY_HAND)
        column = self._column([each // size for each in offsets])
        found = self.facts.multiple(column, self.facts.sized(self.facts.countable)) if any(offsets) else None
        return found or self.facts.stated(f"{pointer.slot.name}_start", column)

    def _role(self, part: Sequence[_Pointer], shape: Shape, regions: Sequence[Region]) -> dict[str, Data]:
        size, access = DTYPES[regions[0].dtype].size, part[0].access
        changes = [changed_bytes(each.memory, each.offset_bytes, math.prod(each.shape) * size) for each in regions]
        is_idle = not any(each.after for launch in self.facts.launches for each in launch.memory)
        is_changed = any(each is not None and each.any() for each in changes)
        # Where the source cannot be followed and nothing changed, any buffer may be the one that was written again.
        may_hide = is_idle and any(not each.slot.is_declared or each.slot.kind == "tensor_map" for each in part)
        if not (is_changed or may_hide or any(each.may_write for each in part)):
            return {"init": "captured"}
        is_plain = len(part) == 1 and access.writes and not (access.reads or access.unknown)
        if is_plain and self.partials and {each and key_of(each[0]) for each in access.indices} == {"blockIdx.x"}:
            return self._partial_sums(part[0], regions)
        if is_plain and (counter := counter_behind(access, self.reach.kernel)):
            return {"role": "out", "init": "captured", "any_order": counter}
        is_whole = is_changed and all(each is None or not each.any() or each.view(f"u{size}").all() for each in changes)
        # A launch that wrote what was already there would make a kernel that writes nothing look right.
        is_rewritten = is_idle and part[0].shape == shape and any(map(names_in, shape))
        return {"role": "out"} if is_plain and (is_whole or is_rewritten) else {"role": "inout", "init": "captured"}

    def _partial_sums(self, pointer: _Pointer, regions: Sequence[Region]) -> dict[str, Data]:
        blocks = [int(each or 0) for each in self.facts.values(self.partials)]
        sized = [region.replace(shape=(count,)) for region, count in zip(regions, blocks, strict=False)]
        self.layout.regions[pointer.slot.name] = sized
        return {"shape": [as_data(self.partials)], "role": "out", "reduce": "sum"}


def _holds_addresses(ctype: CType) -> bool:
    def holds(each: CType) -> bool:
        return bool(each.pointers) or each.spelling.startswith("CUtensorMap") or any(holds(e) for _, e in each.fields)

    return bool(ctype.pointers) and holds(replace(ctype, pointers=ctype.pointers - 1))
