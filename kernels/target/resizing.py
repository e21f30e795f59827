"""A target on a shape that its file does not name."""

from dataclasses import replace

from ...records.device import Buffer, Case, Scalar
from ..dtypes import DTYPES
from ..expr import Expression
from .argument_schema import Argument
from .data import check_lists, on_shape
from .model import Target
from .space import Shape
from .steps import leaves, pointers


def case_on(target: Target, shape: Shape) -> Case:
    """Raises ExpressionError."""
    space, listed = replace(target.space, shapes=[shape]), target.cases[0]

    def made(arguments: list[Argument], known: tuple[Buffer | Scalar, ...]) -> tuple[Buffer | Scalar, ...]:
        folder = target.path.parent
        found = (
            on_shape(each, target.file, space, shape, target.baseline, folder) for _, each in leaves("", arguments)
        )
        if shape.sizes != listed.sizes:
            return tuple(found)
        # A T1 file gives data that `args` cannot describe.
        return tuple(old if isinstance(old, Buffer) else new for old, new in zip(known, found, strict=True))

    arguments, symbols = made(target.file.args or [], listed.arguments), made(target.file.symbols, listed.symbols)
    check_lists([*arguments, *symbols])
    return Case(label=shape.label, sizes=shape.sizes, timed=True, weight=1.0, arguments=arguments, symbols=symbols)


def resized(target: Target, shape: Shape) -> Target:
    """For its launches and its compile. Its one case still has the buffers of a listed shape."""
    case = target.cases[0].replace(sizes=shape.sizes, timed=True)
    return replace(target, space=replace(target.space, shapes=[shape]), cases=(case,))


def run_time_sizes(target: Target) -> list[str]:
    """The whole, positive entries of the shapes that one build of the kernel can be run with other values of."""
    space = target.space
    arguments = [each for _, each in leaves("", [*(target.file.args or ()), *target.file.symbols])]
    every = [*(target.file.args or ()), *target.file.symbols]
    # A view that moved by itself could overlap another, and make a right kernel race.
    addressed = [size for each in pointers(every) if each.tensor_map for size in each.tensor_map.sizes]
    sampled = {each.pointee for each in pointers(every) if each.texels}
    sampled |= {each.name for each in arguments if each.descriptor}
    addressed += (size for each in arguments if each.name in sampled for size in each.shape or ())
    launched = [size for step in target.program.steps for _, size in step.sizes] + addressed
    launched += (value for each in arguments if DTYPES[each.dtype].kind != "float" for value in each.values)
    extents = space.inputs_of(*(size for each in arguments for size in each.shape or ()))
    sizes = [name for name in space.shapes[0].sizes if all(type(s.sizes[name]) is int for s in space.shapes)]
    sizes = [name for name in sizes if any(int(shape.sizes[name]) > 0 for shape in space.shapes if shape.timed)]
    reached = space.inputs_of(*launched)
    if target.recompiles:
        return [name for name in sizes if name in reached | extents]
    fixed = space.inputs_of(*map(Expression, target.compiled_in))
    passed = space.inputs_of(*(value for each in arguments for value in each.values), *addressed)
    # A size that the source defines, and that the kernel is not told, is part of the kernel.
    return [name for name in sizes if name in reached - fixed and (name in passed or not target.source_defines(name))]
