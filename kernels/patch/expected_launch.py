"""How the target launches its kernels: what the user's own launches must come to."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ...records.base import Configuration, spell
from ..cpp.names import IDENTIFIER, kernel_parts
from ..expr import Expression
from ..target.model import Target, whole_if_exact
from ..target.steps import leaves, pointers


@dataclass(frozen=True)
class Call:
    """One launch of the target file."""

    name: str
    qualifier: str
    """Its namespaces, such as `a::b::`."""
    types: str | None
    """Of its parameters, where they tell it from an overload."""
    arguments: tuple[str, ...]
    template: tuple[str, ...]
    grid: tuple[Expression, ...]
    block: tuple[Expression, ...]
    shared_bytes: Expression
    cluster: tuple[Expression, ...]
    scalars: Mapping[int, tuple[str, Expression]]
    """By position among the kernel's arguments."""
    packed: tuple[tuple[str, Expression], ...]
    """The values inside its vectors, structs and tensor maps."""
    cooperative: bool = False

    @property
    def values(self) -> list[tuple[str, Expression]]:
        return [*self.scalars.values(), *self.packed]


def calls(target: Target) -> Iterator[Call]:
    for step in target.program.steps:
        scalars: dict[int, tuple[str, Expression]] = {}
        packed: list[tuple[str, Expression]] = []
        for position, argument in enumerate(step.arguments):
            if isinstance(argument.value, Expression):
                scalars[position] = argument.name, argument.value
            else:
                packed += ((leaf.name, value) for _, leaf in leaves("", [argument]) for value in leaf.values)
                packed += ((each.name, term) for each in pointers([argument]) for _, term in each.address_terms)
        qualifier, name, template, types = kernel_parts(target.program.kernels[step.kernel])
        table = step.table
        sizes = table.grid, table.block, table.shared_bytes, table.cluster or ()
        names = tuple(each.name for each in step.arguments)
        yield Call(name, qualifier, types, names, template, *sizes, scalars, tuple(packed), step.cooperative)


def kernel_names(target: Target) -> list[str]:
    """The reference kernel's too."""
    return [kernel_parts(kernel)[1] for kernel in target.program.kernels]


def values_of(target: Target, params: Configuration) -> Configuration:
    """The parameters, and every derived value that is the same on all shapes."""
    space = target.space
    scope, sizes = space.scope(params, space.shapes[0]), space.shapes[0].sizes.keys()
    compiled = target.compiled_in
    fixed = [name for name, each in space.derived.items() if name in compiled or not space.inputs_of(each) & sizes]
    values = {name: params[name] for name in target.file.params}
    for name in fixed:
        try:
            values[name] = whole_if_exact(scope[name], derived=True)
        except ValueError:  # Only some configurations need it, and a restriction guards them.
            continue
    return values


def filled(target: Target, text: str, params: Configuration) -> str:
    """An expression of the target file with this configuration's values in, and the shape's sizes left as names."""
    space, values = target.space, values_of(target, params)

    def value(match: re.Match[str]) -> str:
        if (name := match[0]) in values:
            return spell(values[name])
        return f"({filled(target, space.derived[name].text, params)})" if name in space.derived else name

    return IDENTIFIER.sub(value, text)


def launch_text(target: Target, call: Call, params: Configuration) -> str:
    """Such as: `k<4>` with grid (ceil_div(n, 256)), block (256)."""
    space = target.space

    def sizes(*expressions: Expression) -> str:
        return ", ".join(
            filled(target, each.text, params)
            if space.inputs_of(each) & {*space.shapes[0].sizes, "sm_count"}
            else spell(whole_if_exact(each(space.scope(params, space.shapes[0])), derived=True))
            for each in expressions
        )

    template = f"<{filled(target, ', '.join(call.template), params)}>" if call.template else ""
    parts = [f"grid ({sizes(*call.grid)})"] if target.knows_launches else []
    if (named := target.keywords(call.name)) is not None:
        shown = (each for each in named if target.knows_launches or space.tuned_in([Expression(each)]))
        parts += (f"{name}={sizes(Expression(name))}" for name in shown)
    else:
        parts.append(f"block ({sizes(*call.block)})")
    parts += [f"cluster ({sizes(*call.cluster)})"] if call.cluster else []
    parts += ["as a cooperative launch"] if call.cooperative else []
    parts += [f"{shared} bytes of dynamic shared memory"] if (shared := sizes(call.shared_bytes)) != "0" else []
    parts += (f"{name} = {sizes(each)}" for name, each in call.values if space.tuned_in([each]))
    return f"`{call.name}{template}` with {', '.join(parts)}".removesuffix(" with ")
