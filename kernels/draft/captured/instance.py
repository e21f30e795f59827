"""The kernel that a symbol names: its definition, its template's arguments and its parameters' types."""

from dataclasses import dataclass

from ....records.errors import InputError
from ...cpp.declarations import Function
from ...cpp.names import IDENTIFIER, has_closure, last_brackets, plain_name, split_list
from ...cpp.translation_unit import TranslationUnit
from ...cpp.types import Bound, CType, spelled, type_of


@dataclass(frozen=True)
class Instance:
    """An instance is one compiled kernel, as its symbol describes it."""

    name: str
    template: tuple[str, ...]
    types: tuple[str, ...] | None
    """None for a kernel that is `extern "C"`."""

    @property
    def has_lambda(self) -> bool:
        return any(map(has_closure, self.template))

    @property
    def enclosing_names(self) -> list[str]:
        """Of the functions that hold its lambdas, and of their classes."""
        closures = (each.partition("(")[0] for each in self.template if has_closure(each))
        return [name for each in closures for name in IDENTIFIER.findall(each)]

    def definition(self, unit: TranslationUnit) -> Function:
        """Raises InputError."""
        named = [each for each in unit.kernels if each.name == self.name]
        named = named or [each for each in unit.kernels if each.short_name == self.name.rpartition("::")[2]]
        named = [each for each in named if bool(each.template) == bool(self.template)]
        if not named:
            problem = f"{unit.tree.main} does not define `{self.name}` as the program has it"
            raise InputError(problem, "build the program again, or write its target with `mctl init FILE`")
        return max(named, key=lambda each: self._likeness(each, unit))

    def _likeness(self, kernel: Function, unit: TranslationUnit) -> tuple[bool, int]:
        given = [spelled(each, unit) for each in self.types or ()]
        bound = {each.name: spelled(kind, unit) for each, kind in zip(kernel.template, self.template, strict=False)}
        declared = [type_of(each, unit, bound) for each in kernel.parameters]
        return len(given) == len(declared), sum(
            _outline(a) == _outline(b) for a, b in zip(given, declared, strict=False)
        )

    def parameter_types(self, kernel: Function, unit: TranslationUnit, bound: Bound) -> list[CType]:
        """The symbol knows what every alias stands for, and the source knows a struct's fields."""
        declared = [type_of(each, unit, bound) for each in kernel.parameters]
        if self.types is None:
            return declared
        given = [spelled(each, unit) for each in self.types]
        if len(given) != len(declared):  # A parameter pack.
            return given
        pairs = zip(given, declared, strict=True)
        return [own if own.fields and not real.dtype and own.pointers == real.pointers else real for real, own in pairs]


def _outline(ctype: CType) -> tuple[object, ...]:
    return ctype.dtype or ctype.spelling, ctype.lanes, bool(ctype.pointers or ctype.extents), ctype.is_const


def instance_of(symbol: str) -> Instance:
    head, types = last_brackets(plain_name(symbol), "(", ")")
    name, template = last_brackets(head, "<", ">")
    return Instance(name, tuple(split_list(template or "")), None if types is None else tuple(split_list(types)))
