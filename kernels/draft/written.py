"""The variables in global memory that a kernel can write, none of which a target may leave out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ...records.base import Configuration, spell
from ...records.errors import InputError
from ..compile.flags import macros_of
from ..cpp.binding import Usage, stand_in
from ..cpp.declarations import Function, Variable, declared_in, qualified
from ..cpp.names import IDENTIFIER, kernel_parts
from ..cpp.syntax import ancestors, last_name, text, walk
from ..cpp.translation_unit import TranslationUnit
from ..cpp.types import type_of
from ..languages.cuda.model import CudaTarget
from ..target.model import Target
from .access import access_to

_MOST_VARIANTS = 16
_STATEMENTS = ("declaration", "expression_statement", "condition_clause", "return_statement")


def require_listed(target: Target) -> None:
    """Raises InputError, since a candidate could leave anything in a variable that the check does not know."""
    for variable, unit, launched in _unlisted(target, target):
        name = qualified(variable.name, variable.node)
        problem = f"the kernel can write the variable `{name}`, which is not listed, so it would go unchecked"
        fix = (
            f"add {_entry(name, variable, unit, launched)} to `symbols`. If nothing but the kernel uses it, "
            f'write workspace = ["{name}"]'
        )
        raise InputError.at(target.path, "symbols", problem, fix)


def require_own_variables(rewrite: Target, base: Target, name: str) -> None:
    """A rewrite may keep variables of its own. Raises InputError if it writes an unlisted one of the user's program."""
    for variable, _, _ in _unlisted(rewrite, base):
        if isinstance(base, CudaTarget) and any(variable.name in unit.globals for _, unit in _variants(base)):
            problem = f"it can write your program's variable `{variable.name}`, which the baseline leaves alone"
            raise InputError.at(name, "", problem, "keep that value in a variable of another name")


def _unlisted(target: Target, base: Target) -> Iterator[tuple[Variable, TranslationUnit, list[str]]]:
    """Each variable that it can write and `base` does not list, with its source and the kernels that are launched."""
    if not isinstance(target, CudaTarget) or target.tree.main.suffix == ".ptx":
        return
    listed = {name.rpartition("::")[2] for name in (*(each.name for each in base.file.symbols), *base.file.workspace)}
    for params, unit in _variants(target):
        kernels = target.kernel_names(params)
        launched = [kernels[step.kernel] for step in target.program.steps]
        written = written_variables(unit, launched)
        yield from ((each, unit, launched) for name, each in written.items() if name not in listed)


def written_variables(unit: TranslationUnit, kernels: Sequence[str]) -> dict[str, Variable]:
    """A use that cannot be followed counts as a write."""
    in_memory = (each for each in unit.globals.values() if each.words & {"__device__", "__managed__"})
    writable = [each for each in in_memory if not each.words & {"__shared__", "__constant__"}]
    writable = [each for each in writable if each.pointers or not each.is_constant]
    functions = _reached(unit, kernels) if writable else []
    return {each.name: each for each in writable if any(_may_write(each, function, unit) for function in functions)}


def _variants(target: CudaTarget) -> Iterator[tuple[Configuration, TranslationUnit]]:
    """The source as the baseline compiles it, and with each other value of a parameter that an `#if` may test."""
    tree = target.tree
    tree = replace(tree, texts={**tree.texts, **Usage(tree).overridden(target.bound("override"))})

    def unit_of(params: Configuration) -> TranslationUnit:
        scope = target.space.scope(params, target.space.shapes[0])
        values = {name: spell(scope[name]) for name in target.bound("macro")}
        values |= {stand_in(name): spell(scope[name]) for name in target.bound("override")}
        return TranslationUnit(tree, macros_of(target.flags) | values)

    yield target.baseline, (unit := unit_of(target.baseline))
    tested, values = {name for _, _, name in unit.expanded.steering}, target.space.values
    others = (target.baseline | {name: value} for name in values if name in tested for value in values[name])
    allowed = (each for each in others if each != target.baseline and not target.space.violation(each))
    yield from ((each, unit_of(each)) for each in islice(allowed, _MOST_VARIANTS))


def _reached(unit: TranslationUnit, kernels: Sequence[str]) -> list[Function]:
    """By any mention of a name, so that methods, functors and functions that are passed on count too."""
    own = {kernel_parts(each)[1] for each in kernels}
    by_name: dict[str, list[Function]] = {}
    for function in (each for each in unit.every_function if "__device__" in each.head or each.short_name in own):
        holders = (last_name(each) for each in ancestors(function.node, "struct_specifier", "class_specifier"))
        for name in (*IDENTIFIER.findall(function.name)[-2:], *holders):
            by_name.setdefault(name, []).append(function)
    waiting = [*own, *(name for each in kernels for name in IDENTIFIER.findall(" ".join(kernel_parts(each)[2])))]
    seen, found = set(waiting), dict[int, Function]()
    for name in waiting:
        named = (each.node for each in (unit.aliases.get(name), unit.globals.get(name)) if each)
        mentioned = {word for node in (*named, unit.structs.get(name)) for word in IDENTIFIER.findall(text(node))}
        for function in by_name.get(name, ()):
            found[id(function)] = function
            mentioned |= set(IDENTIFIER.findall(text(function.node))) - _locals(function)
        waiting += mentioned - seen
        seen |= mentioned
    return list(found.values())


def _locals(function: Function) -> set[str]:
    return {each.name for each in declared_in(function.node)}


def _may_write(variable: Variable, function: Function, unit: TranslationUnit) -> bool:
    # In `atomic_ref<int> own(v);`, the grammar takes `v` for a type.
    uses = [each for each in walk(function.body, "identifier", "type_identifier") if text(each) == variable.name]
    is_qualified = any(each.parent and each.parent.type == "qualified_identifier" for each in uses)
    if not uses or (variable.name in _locals(function) and not is_qualified):
        return False
    ctype = type_of(variable, unit, {})
    access = access_to(variable.name, function, unit, bool(ctype.extents))
    # A class may change itself in a method or an operator, as `cuda::atomic` does.
    is_a_class = not ctype.dtype and not ctype.pointers and variable.value is None
    is_referred_to = any("atomic_ref" in text(each) for use in uses for each in islice(ancestors(use, *_STATEMENTS), 1))
    return access.writes or bool(access.unknown) or is_a_class or is_referred_to


def _entry(name: str, variable: Variable, unit: TranslationUnit, kernels: Sequence[str]) -> str:
    ctype = type_of(variable, unit, {})
    uses = (access_to(variable.name, each, unit, bool(ctype.extents)) for each in _reached(unit, kernels))
    role = "inout" if any(each.reads or each.unknown for each in uses) else "out"
    shape = [*(text(each) for each in ctype.extents), *([str(ctype.lanes)] if ctype.lanes > 1 else [])] or ["1"]
    dtype, shape = (ctype.dtype, shape) if ctype.dtype and not ctype.pointers else ("uint8", ["its bytes"])
    sizes = ", ".join(each if each.isdigit() else f'"{each}"' for each in shape)
    return f'{{ name = "{name}", dtype = "{dtype}", shape = [{sizes}], role = "{role}", init = "zeros" }}'
