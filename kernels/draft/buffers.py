"""The entry of a buffer: its dtype, its shape, its role and what it first holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..cpp.arithmetic import names_in, value_of
from ..cpp.declarations import Variable, qualified
from ..cpp.names import IDENTIFIER
from ..cpp.syntax import text
from ..cpp.translation_unit import TranslationUnit
from ..cpp.types import CType, spelled, type_of
from ..dtypes import DTYPES
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import key_of
from .access import Access, access_to
from .document import BLANK, Data, Entry, as_data
from .extents import Extents
from .ordering import counter_behind
from .written import written_variables

_IN_DEVICE_MEMORY = frozenset({"__constant__", "__device__", "__managed__"})
_DATA_HIGH = 100  # For integers that are only computed with: it fits every type, and long sums of them do not overflow.


@dataclass(frozen=True)
class Buffers:
    """Writes the entries of one kernel's buffers."""

    reach: Reach
    extents: Extents
    blocks: str | None
    """The grid's x."""
    shares_vary: bool = False
    """Whether a parameter changes which data each block takes, even if the grid stays."""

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
            notes.append("one result a block; that only their sum counts is a guess")
        elif role == "out" and (counter := counter_behind(access, self.reach.kernel)):
            keys |= {"init": "zeros", "any_order": counter}
            notes.append("an atomic hands out its places; that their order is free is a guess")
        elif role != "in" and access.atomic:
            keys["init"] = "zeros"
        elif role != "out":
            notes.append(_add_range(keys, dtype, access))
        return Entry(keys, "; ".join(filter(None, notes)))

    def is_partial(self, access: Access) -> bool:
        """Whether it gets one result from each block, and a parameter changes how many there are."""
        varies = bool(self.blocks and (self.shares_vary or names_in(self.blocks) & self.extents.scope.barred))
        return varies and {each and key_of(each[0]) for each in access.indices} == {"blockIdx.x"}

    @cached_property
    def written(self) -> dict[str, Variable]:
        return written_variables(self.reach.unit, [self.reach.kernel.name])

    def symbols(self, launching: Sequence[TranslationUnit]) -> list[Entry]:
        """The variables in device memory that host code must fill for the kernel, and those that hold its results.

        `launching` holds the units that launch the kernel.
        """
        unit, private = self.reach.unit, self.workspace(launching)
        found = (each for name, each in unit.globals.items() if name in self.reach.names or name in self.written)
        declared = (each for each in found if each.words & _IN_DEVICE_MEMORY and "__shared__" not in each.words)
        shared = (each for each in declared if qualified(each.name, each.node) not in private)
        return [entry for each in shared if (entry := self._symbol(each))]

    def workspace(self, launching: Sequence[TranslationUnit]) -> list[str]:
        """The variables that the kernel writes and reads again, and that no other code uses."""
        read = (each for each in self.written.values() if any(use.reads or use.unknown for use in self._uses(each)))
        return [qualified(each.name, each.node) for each in read if self._is_private(each, launching)]

    def _uses(self, variable: Variable) -> list[Access]:
        is_array = bool(type_of(variable, self.reach.unit, {}).extents)
        return [access_to(variable.name, each, self.reach.unit, is_array) for each in self.reach.functions]

    def _symbol(self, variable: Variable) -> Entry | None:
        unit = self.reach.unit
        ctype = type_of(variable, unit, {})
        uses, is_written = self._uses(variable), variable.name in self.written
        is_read = any(each.reads or each.unknown for each in uses)
        if is_written and ctype.pointers:
            return None
        if not is_written and (not is_read or variable.value is not None):
            return None
        dtype, lanes, about = elements_of(ctype)
        shape = [*(as_data(self.extents.scope.expression(each)) for each in ctype.extents), *lanes]
        keys: dict[str, Data] = {"name": qualified(variable.name, variable.node), "dtype": dtype, "shape": shape or [1]}
        ranged, start = "", value_of(self.extents.scope.expression(variable.value))
        if is_written:
            keys["role"] = "inout" if is_read else "out"
        if is_written and dtype == BLANK:  # Such as a struct, whose bytes can still be compared.
            about = f'the kernel writes it; to compare the bytes of its {ctype.spelling}, use "uint8" and their number'
        elif is_written and start and isinstance(start, int) and DTYPES[dtype].kind in ("int", "uint"):
            keys["init"] = {"low": start, "high": start + 1}
        elif is_written and (not is_read or not ctype.extents or any(each.atomic for each in uses)):
            keys["init"] = "zeros"
        else:
            ranged = _add_range(keys, dtype, Access(as_index=not ctype.extents or any(each.as_index for each in uses)))
        return Entry(keys, "; ".join(filter(None, (about, ranged))))

    def _is_private(self, variable: Variable, launching: Sequence[TranslationUnit]) -> bool:
        """Whether the kernel's own code alone uses it, as it does a workspace or a count of finished blocks."""
        own = {(each.path, each.line) for each in self.reach.functions}
        functions = (each for unit in (self.reach.unit, *launching) for each in unit.every_function)
        others = (each for each in functions if (each.path, each.line) not in own)
        return bool(launching) and not any(variable.name in IDENTIFIER.findall(text(each.body)) for each in others)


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
