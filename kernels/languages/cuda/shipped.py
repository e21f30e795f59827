"""The configurations that the user's files hold today: by their macros, their constants, their build and launches."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from ....records.base import Configuration, Value, parse_value, spell
from ...compile.flags import macros_of
from ...cpp.binding import Usage
from ...cpp.names import kernel_parts
from ...cpp.project_files import Neighbours
from ...cpp.syntax import LAUNCH_MARKS
from ...target.key_types import parameter_value
from ...target.recipe import Recipe
from ...target.space import Space
from ...target.steps import Program

MAX_SHIPPED = 16
_MAX_BUILDS = 4
MAX_ENTRIES = 3000  # Of each folder that is searched for launches, whenever a target is read.


@dataclass(frozen=True)
class Held:
    """What the user's files hold at one place. A parameter of which they say nothing is in neither table."""

    place: str = ""
    values: Configuration = field(default_factory=dict)
    unread: Mapping[str, str] = field(default_factory=dict)
    """For each parameter that has a value there which cannot be read, why not."""
    misfit: str | None = None
    """How the launch there differs from the target's in a way that no parameter explains."""
    other_block: bool = False
    """Whether that is its block, so that the target cannot measure what is launched there."""

    def __or__(self, later: "Held") -> "Held":
        values = self.values | later.values
        unread = {name: why for name, why in {**self.unread, **later.unread}.items() if name not in later.values}
        known = {name: value for name, value in values.items() if name not in unread}
        misfit, other_block = later.misfit or self.misfit, later.other_block or self.other_block
        return Held(later.place or self.place, known, unread, misfit, other_block)


@dataclass(frozen=True)
class ShippedQuery:
    """The target whose shipped configurations are asked for."""

    recipe: Recipe
    program: Program
    space: Space
    parameters: tuple[str, ...]
    stated: Configuration
    """The values that the target file gives."""
    chosen_at_run: frozenset[str]
    """The parameters that the user's program takes on its command line, and so has a branch for each value of."""

    def value(self, name: str, text: str) -> Value | None:
        """Of a macro's text, or a type's name."""
        spelled = {spell(value): value for value in self.space.values[name]}
        with suppress(ValueError):
            return spelled[text] if text in spelled else parameter_value(parse_value(text))
        return None


def shipped(query: ShippedQuery, usage: Usage) -> list[Held]:
    """At least one. The source is parsed whole only where there is a launch, or a value that takes more than a look."""
    tree = query.recipe.tree
    if tree.main.suffix == ".ptx":
        return [Held()]
    neighbours = Neighbours([tree.main.parent, query.space.file.parent], MAX_ENTRIES)
    names = [kernel_parts(kernel)[1] for kernel in query.program.kernels]
    has_launch = any(mark in text for text in tree.texts.values() for mark in LAUNCH_MARKS)
    has_launch = has_launch or any(neighbours.launching(name) for name in names)
    found: list[Held] = []
    for macros in _builds(query):
        held = written(query, usage, macros)
        if has_launch or held.unread:
            from .launch_values import launched

            found += launched(query, macros, held, neighbours)
        else:
            found.append(held)
    return [each for held in found for each in _with_alternatives(held, query, usage)]


def _with_alternatives(held: Held, query: ShippedQuery, usage: Usage) -> list[Held]:
    """Where the source chooses among values, as by the card, and [baseline] has none of them, any may be shipped."""
    found = [held]
    for name in held.unread.keys() & query.stated.keys():
        values = [each.literal for each in usage.settings(name) if each.kind != "default"]
        if len(values) > 1 and None not in values and query.stated[name] not in values:
            found = [each | Held(values={name: value}) for each in found for value in values if value is not None]
    return found[:MAX_SHIPPED]


def _builds(query: ShippedQuery) -> Iterator[dict[str, str]]:
    """The macros of each way in which the source is compiled."""
    recipe, seen = query.recipe, list[dict[str, str]]()
    for flags in (recipe.built.flags, *recipe.built.variants):
        given = {name: text for name, text in macros_of(flags).items() if name in query.parameters}
        stated = {name: text for name, text in recipe.defined.items() if name not in macros_of(recipe.built.flags)}
        if (macros := {**macros_of(recipe.flags), **stated, **given}) not in seen and len(seen) < _MAX_BUILDS:
            seen.append(macros)
            yield macros


def written(query: ShippedQuery, usage: Usage, macros: Mapping[str, str]) -> Held:
    """By a look at the source's text, when it is compiled with these macros."""
    values: Configuration = {}
    unread: dict[str, str] = {}
    built = query.recipe.built
    for name in query.parameters:
        spelled = {spell(value): value for value in query.space.values[name]}
        settings = [setting for setting in usage.settings(name) if setting.text]
        own = {spelled.get(each.text, each.literal) for each in settings}
        is_computed = None in own and any(each.kind in ("define", "guarded") for each in settings)
        if name in macros and not any(each.kind == "define" for each in settings):
            own, is_computed = {query.value(name, macros[name])}, False
        if name in built.open_values:
            unread[name] = f"{built.file} computes it"
        elif is_computed or len(own - {None}) > 1:
            texts = " and ".join(f"`{text}`" for text in dict.fromkeys(each.text for each in settings))
            unread[name] = f"the source sets it to {texts}"
        elif (value := next(iter(own - {None}), None)) is not None:
            values[name] = value
    is_built = built.file and macros_of(built.flags).keys() & values.keys()
    return Held(built.file.name if built.file and is_built else query.recipe.tree.main.name, values, unread)
