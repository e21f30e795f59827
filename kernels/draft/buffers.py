"""The entry of a buffer: its dtype, its shape, its role and what it first holds."""

from dataclasses import dataclass

from ..cpp.arithmetic import names_in
from ..cpp.declarations import Variable, qualified
from ..cpp.types import CType, spelled, type_of
from ..dtypes import DTYPES
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import key_of
from .access import Access, access_to
from .document import BLANK, Data, Entry, as_data
from .extents import Extents

_DATA_HIGH = 100  # For integers that are only computed with: it fits every type, and long sums of them do not overflow.


@dataclass(frozen=True)
class Buffers:
    """Writes the entries of one kernel's buffers."""

    reach: Reach
    extents: Extents
    blocks: str | None
    """The grid's x."""

    def argument(self, path: str, name: str, ctype: CType) -> Entry:
        """`path` is how the kernel's code names it."""
        access = access_to(path, self.reach.kernel, self.reach.unit)
        if ctype.spelling == "void" and access.cast_to:
            ctype = spelled(access.cast_to, self.reach.unit, self.extents.scope.bound)
        inner = ctype.extents if ctype.pointers else ctype.extents[1:]
        known = self.extents.shape(access.indices)
        shape = [as_data(each) for each in (*(known or [None]), *map(self.extents.scope.expression, inner))]
        dtype, lanes, about = elements_of(ctype)
        keys: dict[str, Data] = {"name": name, "dtype": dtype, "shape": [*shape, *lanes]}
        notes = [about]
        writes = access.writes or bool(access.unknown)
        role = "in" if ctype.is_const or not writes else "inout" if access.reads or access.unknown else "out"
        if role != "in":
            keys["role"] = role
        if role != "in" and access.unknown:
            notes.append(f"passed to {access.unknown}, so the role is a guess")
        if role == "out" and self.is_partial(access):
            keys |= {"shape": [as_data(self.blocks), *shape[1:], *lanes], "init": "zeros", "reduce": "sum"}
            notes.append("one result a block, taken for partial sums")
        elif role != "in" and access.atomic:
            keys["init"] = "zeros"
        elif role != "out":
            notes.append(_add_range(keys, dtype, access))
        return Entry(keys, "; ".join(filter(None, notes)))

    def is_partial(self, access: Access) -> bool:
        """Whether it gets one result from each block, and a parameter changes how many there are."""
        varies = bool(self.blocks and names_in(self.blocks) & self.extents.scope.barred)
        return varies and {each and key_of(each[0]) for each in access.indices} == {"blockIdx.x"}

    def symbols(self) -> list[Entry]:
        """The variables in device memory that the kernel reads and that host code must fill."""
        found = (each for name, each in self.reach.unit.globals.items() if name in self.reach.names)
        declared = (each for each in found if each.words & {"__constant__", "__device__"} and each.value is None)
        return [entry for each in declared if "__shared__" not in each.words and (entry := self._symbol(each))]

    def _symbol(self, variable: Variable) -> Entry | None:
        unit = self.reach.unit
        ctype = type_of(variable, unit, {})
        uses = [access_to(variable.name, each, unit, bool(ctype.extents)) for each in self.reach.functions]
        if any(each.writes for each in uses) or not any(each.reads or each.unknown for each in uses):
            return None
        dtype, lanes, about = elements_of(ctype)
        shape = [*(as_data(self.extents.scope.expression(each)) for each in ctype.extents), *lanes]
        keys: dict[str, Data] = {"name": qualified(variable.name, variable.node), "dtype": dtype, "shape": shape or [1]}
        ranged = _add_range(keys, dtype, Access(as_index=not ctype.extents or any(each.as_index for each in uses)))
        return Entry(keys, "; ".join(filter(None, (about, ranged))))


def elements_of(ctype: CType) -> tuple[str, list[int], str]:
    """The dtype, the last size that a vector or a struct adds to the shape, and a comment."""
    if ctype.pointers > 1:
        return BLANK, [], "a pointer to pointers, which a target cannot fill"
    if ctype.dtype:
        return ctype.dtype, [ctype.lanes] if ctype.lanes > 1 else [], ""
    members = [each for _, each in ctype.fields]
    if len({each.dtype for each in members}) == 1 and all(each.size_bytes and not each.pointers for each in members):
        return members[0].dtype or BLANK, [sum(each.lanes for each in members)], f"each row is a {ctype.spelling}"
    return BLANK, [], f'points to {ctype.spelling}; for raw bytes use "uint8", with init = "inputs.py:function"'


def _add_range(keys: dict[str, Data], dtype: str, access: Access) -> str:
    """Gives the comment."""
    if dtype == BLANK or DTYPES[dtype].kind not in ("int", "uint"):
        return ""
    if DTYPES[dtype].size == 1 and not (access.as_index and dtype == "int8"):
        low, high = DTYPES[dtype].bounds
        keys["init"] = {"low": low, "high": high + 1}
        return ""
    keys["init"] = {"low": 0, "high": BLANK if access.as_index else _DATA_HIGH}
    return "may hold indices: give their range, with high excluded" if access.as_index else "the range is a guess"
