"""The entries of `args` for a call's tensors: their roles, their first data, and the views into them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ....records.capture import Memory, SeenLaunch
from ...dtypes import DTYPES
from .. import document as d
from .body import Body
from .sizes import Sizes, product
from .tensors import Layouts, groups_of, memory_of, span, tensors_of

_CHUNK_ELEMENTS = 2**24


@dataclass(frozen=True)
class Buffers:
    """These are the buffers of one kernel. `launches` are those of `sizes`, and some of them were captured."""

    launches: Sequence[SeenLaunch]
    sizes: Sizes
    layouts: Layouts
    body: Body

    def entries(self) -> dict[str, d.Entry]:
        """By name: one for each tensor, and one for each buffer that is reached only through views."""
        tensors = tensors_of(self.sizes.calls[0])
        loaded, stored = self.body.accesses(tensors)
        found = {
            name: d.Entry({"name": name, "dtype": each.dtype, "shape": [1], "role": "scratch"}, "an empty tensor")
            for name, each in tensors.items()
        }
        for group in groups_of(self.launches[0]):
            found |= {str(entry.keys["name"]): entry for entry in self._of_group(group, loaded, stored)}
        return found

    def _of_group(self, group: Sequence[str], loaded: Collection[str], stored: Collection[str]) -> Iterator[d.Entry]:
        sizes, tensors = self.sizes, [tensors_of(call) for call in self.sizes.calls]
        found = (memory_of(launch, own[group[0]].address) for launch, own in zip(self.launches, tensors, strict=True))
        memories = [each for each in found if each]
        pairs = list(zip(tensors, memories, strict=True))
        width = {name: DTYPES[tensors[0][name].dtype].size for name in group}
        starts = {name: tuple((own[name].address - m.address) // width[name] for own, m in pairs) for name in group}
        formulas = {
            name: str(column[0]) if column[0] < 16 and len(set(column)) == 1 else sizes.fitted(column)
            for name, column in starts.items()
        }
        begins = {name: each or sizes.add(f"{name}_start", starts[name]) for name, each in formulas.items()}
        written = next((name for name in group if name in stored), group[0])
        whole = (name for name in (written, *group) if tensors[0][name].dtype == tensors[0][written].dtype)
        owner = next((n for n in whole if all(span(own[n]) * width[n] == m.size_bytes for own, m in pairs)), None)
        dtype, name = tensors[0][written].dtype, owner or f"{group[0]}_storage"
        if owner:
            shape = self.layouts.of[owner].shape
        else:
            lengths = tuple(memory.size_bytes // width[written] for memory in memories)
            ends = (f"{begins[each]} + {product(self.layouts.of[each].shape)}" for each in group)
            shape = [next((end for end in ends if sizes.gives(end, lengths)), None) or sizes.add(name, lengths)]
        copied = [each for each in memories if each.before]
        role = role_of(group, loaded, stored, any(each.after for each in copied))
        keys: dict[str, d.Data] = {"name": name, "dtype": dtype, "shape": list(map(d.as_data, shape))}
        keys |= {"role": role} if role != "in" else {}
        if role != "out" or not all(_is_overwritten(each, width[written]) for each in copied):
            keys["init"] = "captured"
        yield d.Entry(keys if owner else keys | {"passed": False})
        for each in (each for each in group if each != owner):
            yield d.Entry(
                {"name": each, "dtype": tensors[0][each].dtype, "view": name, "start": d.as_data(begins[each])}
            )


def role_of(names: Collection[str], loaded: Collection[str], stored: Collection[str], is_changed: bool) -> str:
    """Of a buffer that those parameters point into."""
    if not any(name in stored for name in names):
        return "inout" if is_changed else "in"
    return "inout" if any(name in loaded or name not in stored for name in names) else "out"


def _is_overwritten(memory: Memory, element_bytes: int) -> bool:
    """Whether every element changed. Only then is the kernel known to write them all."""
    first, last = memory.untuned or memory.before, memory.after or memory.before
    if not first or not last or first == last or memory.size_bytes % element_bytes:
        return False
    old, new = (np.memmap(path, f"u{element_bytes}", "r") for path in (first, last))
    parts = (slice(start, start + _CHUNK_ELEMENTS) for start in range(0, len(old), _CHUNK_ELEMENTS))
    return all((old[part] != new[part]).all() for part in parts)
