"""The values that are compiled into a kernel: its template's arguments, its macros and its constants."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tree_sitter import Node

from ...records.base import Value, spell
from ..cpp.arithmetic import value_of, value_of_text
from ..cpp.binding import Usage
from ..cpp.declarations import TemplateParameter, aliases_of, declared_in, template_of
from ..cpp.names import IDENTIFIER
from ..cpp.syntax import last_name, parse_expression, parts, template_arguments, text, walk
from ..cpp.types import CType, definition_of, members, spelled, type_of
from ..languages.cuda.launch_sites import LaunchSite
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import FunctionScope, key_of
from ..languages.cuda.tunable_names import Knob, is_fixed, is_schedule, usual_value, words_of


@dataclass
class CompiledIn:
    """The numbers and types that are compiled into a kernel, sorted by what a draft does with each."""

    template: list[str] = field(default_factory=list)
    """The arguments of the template-id."""
    types: dict[str, CType] = field(default_factory=dict)
    knobs: dict[str, Knob] = field(default_factory=dict)
    sizes: dict[str, Value | None] = field(default_factory=dict)
    """Those that have no value in the source, and do not look like a schedule."""
    left: dict[str, Value] = field(default_factory=dict)
    """Those that keep the source's value."""
    guesses: list[str] = field(default_factory=list)
    """The template's types that no launch gives."""
    modes: list[str] = field(default_factory=list)
    """The template's switches and structs that no launch gives. They choose the problem, so the user must."""
    in_kernel: dict[str | int, str] = field(default_factory=dict)
    in_caller: dict[str | int, str] = field(default_factory=dict)
    """What the kernel's and the caller's code mean by these, for a Scope."""


def compiled_values(reach: Reach, site: LaunchSite | None, usage: Usage, ran: Sequence[str] = ()) -> CompiledIn:
    """`ran` holds the template's arguments as a symbol of the program spells them, and overrules the source."""
    reader = _ValueReader(reach, site, usage)
    reader.macros_and_constants()
    reader.undefined()
    given = site.template_arguments if site else []
    for index, parameter in enumerate(reach.kernel.template):
        argument = given[index] if index < len(given) else None
        actual = ran[index] if index < len(ran) else None
        if actual and (parameter.type_name == "typename" or template_value(actual) is None):
            reader.found.types[parameter.name] = spelled(actual, reach.unit)
            reader.found.template.append(actual)
        elif parameter.type_name == "typename":
            reader.type_argument(parameter, argument)
        else:
            reader.value_argument(parameter, argument, template_value(actual) if actual else None)
    reader.found.template += ran[len(reach.kernel.template) :]  # The rest of a parameter pack.
    return reader.found


def template_value(spelling: str) -> Value | None:
    """Of `128`, `4u`, `true` or `(Mode)1`."""
    return value_of_text(spelling.rpartition(")")[2])


class _ValueReader:
    def __init__(self, reach: Reach, site: LaunchSite | None, usage: Usage) -> None:
        self.reach, self.site, self.usage = reach, site, usage
        self.unit = reach.unit
        self.found = CompiledIn()
        self.caller = FunctionScope(site.unit, site.caller) if site else None
        self.is_flat = "threadIdx.y" not in reach.code
        block = self.caller.axes(site.sizes[1]) if site and self.caller else []
        self.in_block = {key_of(each) for each in block if each}

    def is_tunable(self, name: str) -> bool:
        return is_schedule(name) or (not is_fixed(name) and name in self.in_block)

    def add(self, knob: Knob, is_global: bool) -> None:
        self.found.knobs[knob.name] = knob
        self.found.in_kernel[knob.name] = knob.name
        if is_global:
            self.found.in_caller[knob.name] = knob.name

    def macros_and_constants(self) -> None:
        kernel, macros = self.reach.kernel, self.unit.macros
        if self.site and kernel.path in self.site.unit.expanded.texts:  # The file that includes it may set them.
            macros = {name: self.site.unit.macros.get(name, macro) for name, macro in macros.items()}
        local = {each.name: each for each in declared_in(kernel.node)}
        hidden = {each.name for each in (*kernel.template, *kernel.parameters)}
        for name in self.reach.names:
            variable = local.get(name) or self.unit.globals.get(name)
            if name in hidden or not (name in macros or (variable and variable.is_constant)):
                continue
            settings = [each for each in self.usage.settings(name) if each.kind != "default"]
            # One that the source computes from other names has no value here, and follows them by itself.
            value = value_of_text(macros[name].body if name in macros else text(variable and variable.value))
            if not isinstance(value, int) or not (settings or name in self.unit.defines):
                continue
            # Every constant of that name would be overridden, so they must be one and the same.
            if name not in macros and {each.literal for each in settings} != {value}:
                continue
            if self.is_tunable(name) and value >= 0:
                guarded = name in macros and all(each.kind == "guarded" for each in settings)
                origin = "a macro" if name in macros else "a constant"
                self.add(Knob(name, value, "macro" if guarded else "override", origin), is_global=True)
            elif name not in local and "".join(words_of(name)) != "warpsize":
                self.found.left[name] = value

    def undefined(self) -> None:
        in_code = set(IDENTIFIER.findall(" ".join(text(each.node) for each in self.reach.functions)))
        for name in self.reach.undefined:
            # An undefined name is 0 in an #if, but nowhere else.
            is_switch = name not in in_code and name in self.reach.steering and "unroll" not in name.lower()
            # A header may lean on what the file that includes it defines.
            given = value_of(self.caller.expression(parse_expression(name))) if self.caller else None
            if is_switch and not is_schedule(name):
                self.found.left[name] = 0
            elif self.is_tunable(name):
                value = given or (0 if is_switch else usual_value(name, self.is_flat))
                origin = "a macro that the source leaves to the build"
                self.add(Knob(name, value, "macro", origin, is_shipped=bool(is_switch or given)), True)
            elif not self.reach.kernel.node.has_error:
                self.found.sizes[name] = given
                self.found.in_kernel[name] = self.found.in_caller[name] = name

    def type_argument(self, parameter: TemplateParameter, argument: Node | None) -> None:
        if self.traits(parameter.name, argument):
            return
        choices = [spelled(self.site.spelling(argument), self.site.unit)] if argument and self.site else []
        choices += self.deduced(parameter.name)
        choices += [spelled(text(parameter.default), self.unit, self.found.types)] if parameter.default else []
        chosen = next((each for each in choices if each.dtype or each.spelling in self.unit.structs), None)
        if chosen is None and f"{parameter.name}::" in text(self.reach.kernel.node).replace(" ", ""):
            self.found.modes.append(parameter.name)  # No number's type has members.
            self.found.template.append(parameter.name)
            return
        if chosen is None:
            self.found.guesses.append(parameter.name)
            is_index = parameter.name.lower().startswith(("ind", "idx", "int", "size", "offset"))
            chosen = spelled("int" if is_index else "float", self.unit)
        spelling = text(argument) if argument and "<" in text(argument) else chosen.spelling
        self.found.types[parameter.name] = chosen
        self.found.template.append(spelling)

    def traits(self, name: str, argument: Node | None) -> bool:
        """Reads a struct whose template takes numbers, and whose constants the kernel and its launcher use."""
        if not (self.site and self.caller and argument):
            return False
        declared = walk(self.site.caller.body, "type_definition", "alias_declaration")
        local = {key: each.base for node in declared for key, each in aliases_of(node).items()}
        named = local.get(key_of(argument)) or next(iter(parts(argument)), argument)
        named, struct = definition_of(named, self.site.unit)
        statics = [each for each in members(named, self.site.unit, {})[0] if "static" in each.words and each.value]
        own, given = template_of(struct) if struct else (), template_arguments(named)
        if not statics or len(own) != len(given):
            return False
        numbers = {each.name: node for each, node in zip(own, given, strict=True) if each.type_name != "typename"}
        values = {key: value_of(self.caller.expression(parse_expression(text(n)))) for key, n in numbers.items()}
        if None in values.values():
            return False
        known: dict[str | int, str] = {key: spell(value) for key, value in values.items() if value is not None}
        for key, value in values.items():
            copies = (each.name for each in statics if text(each.value) == key)
            is_free = key not in (*self.found.knobs, *self.reach.names) and text(numbers[key]).isdigit()
            if isinstance(value, int) and is_free and any(map(is_schedule, (key, *copies))):
                self.found.knobs[key], known[key] = Knob(key, value, "template", f"of {last_name(named)}"), key
        spellings = [known.get(each.name, text(node)) for each, node in zip(own, given, strict=True)]
        for each in statics:
            if meaning := FunctionScope(self.site.unit, None, known).expression(each.value):
                self.found.in_kernel[f"{name}::{each.name}"] = known[each.name] = meaning
                self.found.in_caller[f"{key_of(argument)}::{each.name}"] = meaning
        self.found.types[name] = spelled(text(named), self.site.unit)
        self.found.template.append(text(named).partition("<")[0] + (f"<{', '.join(spellings)}>" if own else ""))
        return True

    def deduced(self, name: str) -> list[CType]:
        """From the variables that the caller passes."""
        if self.site is None:
            return []
        declared = {each.name: each for each in declared_in(self.site.caller.node)}
        pairs = zip(self.reach.kernel.parameters, self.site.arguments, strict=False)
        passed = (declared.get(text(argument)) for parameter, argument in pairs if text(parameter.base) == name)
        return [spelled(type_of(each, self.site.unit, {}).spelling, self.unit) for each in passed if each]

    def value_argument(self, parameter: TemplateParameter, argument: Node | None, ran: Value | None) -> None:
        name, found = parameter.name, self.found
        if argument and found.in_caller.get(key_of(argument)) in found.knobs:
            # The caller passes a value that the kernel's code also names, so the two must stay one.
            found.in_kernel[name] = found.in_caller[key_of(argument)]
            found.template.append(found.in_kernel[name])
            return
        value = self.site.value(argument) if self.site and argument else None
        if argument is None:
            earlier = FunctionScope(self.unit, None, found.in_kernel, found.types)
            value = value_of(earlier.expression(parameter.default), {n: k.baseline for n, k in found.knobs.items()})
        value = value if ran is None else ran
        is_bool, is_enum = parameter.type_name == "bool", parameter.type_name in self.unit.enums
        is_tunable = not is_enum and (self.is_tunable(name) or bool(argument and key_of(argument) in self.in_block))
        is_shipped = value is not None
        if value is None and is_tunable:
            value = 0 if is_bool else usual_value(name, self.is_flat)
        if value is None and (is_bool or is_enum):
            found.modes.append(name)
            found.template.append(f"{parameter.type_name}({name})" if is_enum else name)
            return
        value = bool(value) if is_bool else value
        if value is not None and not is_tunable:
            found.left[name] = value
            found.in_kernel[name] = spell(value)
            found.template.append(f"{parameter.type_name}({value})" if is_enum else spell(value))
            return
        if value is None:
            found.sizes[name] = None
            found.in_kernel[name] = name
        else:
            self.add(Knob(name, value, "template", "a template parameter", is_shipped), is_global=False)
        found.template.append(name)
        if argument and IDENTIFIER.fullmatch(key_of(argument)) and key_of(argument) not in ("true", "false"):
            found.in_caller.setdefault(key_of(argument), name)
