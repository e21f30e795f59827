"""From a C++ type, as the source or the demangler spells it, to a dtype."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from tree_sitter import Node

from ..dtypes import DTYPES
from .declarations import Variable, aliases_of, declared_in, template_of, variables
from .syntax import child, last_name, parse, parts, template_arguments, text
from .translation_unit import TranslationUnit

_SCALARS = {c_type: dtype.name for dtype in DTYPES.values() for c_type in dtype.c_types}
_SCALARS |= {f"{name}_t": name for name in DTYPES if "int" in name}
_SCALARS |= dict.fromkeys(("size_t", "uintptr_t", "ulong"), "uint64") | {"ptrdiff_t": "int64", "ssize_t": "int64"}
_SCALARS |= {"unsigned": "uint32", "uint": "uint32", "ushort": "uint16", "uchar": "uint8", "signed": "int32"}
_SCALARS |= {"half": "float16", "nv_half": "float16", "nv_bfloat16": "bfloat16"}
_SCALARS |= dict.fromkeys(("bool_constant", "integral_constant", "true_type", "false_type"), "bool")  # One idle byte.
_SCALARS |= {"clock_t": "int64"}
_STEMS = _SCALARS | {"longlong": "int64", "ulonglong": "uint64"}
_VECTORS = {f"{stem}{lanes}": (dtype, lanes) for stem, dtype in _STEMS.items() for lanes in (1, 2, 3, 4)}
_VECTORS |= {f"__nv_fp8x{n}_{kind}": (f"float8_{kind}", n) for n in (2, 4) for kind in ("e4m3", "e5m2")}
_VECTORS |= {"dim3": ("uint32", 3), "cuDoubleComplex": ("float64", 2)}
_VECTORS |= dict.fromkeys(("cuComplex", "cuFloatComplex", "cufftComplex"), ("float32", 2))
_ALIGNED = re.compile(r"\b(alignas|__align__|aligned|packed)\b\s*[()]")
_ALIASES = ("type_definition", "alias_declaration")
_MAX_ALIASES = 20
_FIELD_STEPS = 6  # A field counts as several aliases, since a struct may point to itself many times over.


@dataclass(frozen=True)
class CType:
    """A C++ type, as far as a target needs to know it."""

    spelling: str
    dtype: str | None = None
    lanes: int = 1
    pointers: int = 0
    is_const: bool = False
    extents: tuple[Node | None, ...] = ()
    fields: tuple[tuple[str, "CType"], ...] = ()
    is_enum: bool = False
    irregular: str = ""
    """Why a struct's fields do not simply follow each other."""
    is_aligned: bool = False
    """By an attribute, which moves it inside another struct."""

    def is_like(self, other: "CType") -> bool:
        return (self.dtype, self.lanes) == (other.dtype, other.lanes)

    @property
    def size_bytes(self) -> int | None:
        if self.pointers:
            return 8
        return DTYPES[self.dtype].size * self.lanes if self.dtype and not self.extents else None

    @property
    def alignment(self) -> int:
        if self.pointers:
            return 8
        if self.dtype:
            return min(16, DTYPES[self.dtype].size * (1 if self.lanes == 3 else self.lanes))
        return max((each.alignment for _, each in self.fields), default=1)


Bound = Mapping[str, CType]
"""What the type parameters of a template stand for."""


def type_of(variable: Variable, unit: TranslationUnit, bound: Bound, depth: int = 0) -> CType:
    base = _named(variable.base, unit, bound, depth)
    return replace(
        base,
        pointers=base.pointers + variable.pointers,
        # `const P p`, where P is a pointer, leaves what it points to free to change.
        is_const=base.is_const or (variable.is_constant and not base.pointers),
        extents=variable.extents + base.extents,
    )


def spelled(spelling: str, unit: TranslationUnit, bound: Bound | None = None, depth: int = 0) -> CType:
    root = parse(f"void f({spelling.replace('(anonymous namespace)::', '')});")
    found = list(declared_in(root))[1:2]
    return type_of(found[0], unit, bound or {}, depth) if found and not root.has_error else CType(spelling)


def members(node: Node | None, unit: TranslationUnit, bound: Bound, depth: int = 0) -> tuple[list[Variable], Bound]:
    """Those of the struct that this type names, and what its template's types stand for."""
    node, struct = definition_of(node, unit)
    if struct is None:
        return [], bound
    given = zip(template_of(struct), template_arguments(node), strict=False)
    inner = {each.name: spelled(text(argument), unit, bound, depth + 1) for each, argument in given}
    for declared in (each for each in parts(child(struct, "body")) if each.type in _ALIASES):
        inner |= {name: type_of(each, unit, inner, depth + _FIELD_STEPS) for name, each in aliases_of(declared).items()}
    found = (variable for field in _fields(struct) for variable in variables(field))
    return [each for each in found if each.name and (each.value is None or each.value.type != "parameter_list")], inner


def _fields(struct: Node | None) -> list[Node]:
    return [each for each in parts(child(struct, "body")) if each.type == "field_declaration"]


def definition_of(node: Node | None, unit: TranslationUnit) -> tuple[Node | None, Node | None]:
    """The type past its aliases, and its definition."""
    for _ in range(_MAX_ALIASES):
        alias = unit.aliases.get(last_name(node))
        if alias is None or last_name(alias.base) == last_name(node):
            break
        node = alias.base
    return node, node if child(node, "body") else unit.structs.get(last_name(node))


def _with_layout(ctype: CType, node: Node | None, unit: TranslationUnit) -> CType:
    """A wrong layout often has the right size, and then no check against the cubin finds it."""
    struct = definition_of(node, unit)[1]
    head, _, body = unit.as_written(struct).partition("{") if struct else ("", "", "")
    bases = (each for clause in parts(struct) if clause.type == "base_class_clause" for each in parts(clause))
    bases = [each for each in bases if each.type != "access_specifier"]
    own = _fields(struct)
    inner = [each for _, each in ctype.fields if not each.pointers]
    reasons = {
        "a base class": any(not _is_empty(each, unit) for each in bases),
        "a union": any(each and each.type == "union_specifier" for each in (struct, *(child(e, "type") for e in own))),
        "a member with no name": any(child(child(e, "type"), "body") and _is_unnamed(e) for e in own),
        "a bit-field": any(each.type == "bitfield_clause" for field in own for each in parts(field)),
        "an aligned member": bool(_ALIGNED.search(body)) or any(each.is_aligned for each in inner),
    }
    found = (*(why for why, holds in reasons.items() if holds), *(each.irregular for each in inner if each.irregular))
    return replace(ctype, irregular=next(iter(found), ""), is_aligned=bool(_ALIGNED.search(head)))


def _is_unnamed(field: Node) -> bool:
    kind = child(field, "type")
    return not (child(field, "declarator") or child(kind, "name") or (kind and kind.type == "enum_specifier"))


def _is_empty(base: Node, unit: TranslationUnit) -> bool:
    struct = definition_of(base, unit)[1]
    holds_data = any("static" not in each.words for field in _fields(struct) for each in variables(field))
    return bool(struct) and not holds_data and all(each.type != "base_class_clause" for each in parts(struct))


def _named(node: Node | None, unit: TranslationUnit, bound: Bound, depth: int) -> CType:
    name = last_name(node)
    if name in bound:
        return bound[name]
    if depth > _MAX_ALIASES:
        return CType(name)
    named = parts(node)[-1] if node and node.type == "dependent_type" else node
    if (owner := child(named, "scope")) and (member := members(owner, unit, bound, depth + 1)[1].get(name)):
        return member
    if (alias := unit.aliases.get(name)) and last_name(alias.base) != name:
        is_function = alias.value is not None
        return CType(name) if is_function else type_of(alias, unit, bound, depth + 1)
    if enum := node if node and node.type == "enum_specifier" and child(node, "body") else unit.enums.get(name):
        return CType(name, _scalar(last_name(child(enum, "base"))) or "int32", is_enum=True)
    fields, inner = members(node, unit, bound, depth)
    if fields := [each for each in fields if "static" not in each.words]:
        typed = tuple((each.name, type_of(each, unit, inner, depth + _FIELD_STEPS)) for each in fields)
        return _with_layout(CType(name, fields=typed), node, unit)
    if dtype := _scalar(name):
        return CType(name, dtype)
    return CType(name, *_VECTORS.get(re.sub(r"_(16|32)a$", "", name), (None, 1)))


def _scalar(name: str) -> str | None:
    """`unsigned long int` and `long unsigned` are one type."""
    words = sorted(name.split(), key=lambda word: "signed" not in word)
    if len(words) > 1 and "char" not in words:
        words = [word for word in words if word not in ("int", "signed")] or ["int"]
    return _SCALARS.get(" ".join(words))
