"""The kernel that a symbol names: its definition, its template's arguments and its parameters' types."""

import re
from dataclasses import dataclass

from ....records.errors import InputError
from ...cpp.declarations import Function
from ...cpp.names import demangle, split_list
from ...cpp.translation_unit import TranslationUnit
from ...cpp.types import Bound, CType, spelled, type_of

_HIDDEN_SCOPES = re.compile(r"\(anonymous namespace\)::|_INTERNAL_\w+::|_GLOBAL__N_\w+::")
_STATIC_PREFIX = re.compile(r"__nv_static_\w+?_(?=_Z)")  # With relocatable device code.


@dataclass(frozen=True)
class Instance:
    """An instance is one compiled kernel, as its symbol describes it."""

    name: str
    template: tuple[str, ...]
    types: tuple[str, ...] | None
    """None for a kernel that is `extern "C"`."""

    @property
    def has_lambda(self) -> bool:
        return any(re.search(r"\{lambda|\{unnamed|__nv_h?dl_wrapper", each) for each in self.template)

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


def plain_name(symbol: str) -> str:
    """As the source would write it."""
    return _HIDDEN_SCOPES.sub("", demangle(_STATIC_PREFIX.sub("", symbol))).removeprefix("void ")


def instance_of(symbol: str) -> Instance:
    head, types = _last_brackets(plain_name(symbol), "(", ")")
    name, template = _last_brackets(head, "<", ">")
    return Instance(name, tuple(split_list(template or "")), None if types is None else tuple(split_list(types)))


def _last_brackets(text: str, opening: str, closing: str) -> tuple[str, str | None]:
    """What stands before the brackets that end the text, and what stands in them."""
    depth = 0
    for index in reversed(range(len(text)) if text.endswith(closing) else ()):
        depth += (text[index] == closing) - (text[index] == opening)
        if depth == 0:
            return text[:index].strip(), text[index + 1 : -1].strip()
    return text, None
