"""The kernels that a target names, the launches in which they run, and how arguments are passed to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...records.device import Member, Passed
from ...records.errors import InputError, suggest
from ..dtypes import DTYPES
from ..expr import Expression
from .argument_schema import Argument
from .checks import at
from .schema import LaunchTable, TargetFile

POINTER_BYTES = 8
MAX_ALIGNMENT = 16
MAP_BYTES, MAP_ALIGNMENT = 128, 64


@dataclass(frozen=True)
class Step:
    """One launch that the target file describes."""

    key: str
    """Of its table in the target file."""
    table: LaunchTable
    kernel: int
    """Its place among the target's kernels."""
    arguments: tuple[Argument, ...]
    passed: tuple[Passed, ...]
    cooperative: bool = False

    @property
    def sizes(self) -> list[tuple[str, Expression]]:
        table = self.table
        named = {
            "grid": table.grid,
            "block": table.block,
            "cluster": table.cluster or (),
            "shared_bytes": [table.shared_bytes],
        }
        return [(f"{self.key}.{name}", each) for name, sizes in named.items() for each in sizes]


@dataclass(frozen=True)
class Program:
    """The kernels of a target, the launches that are timed as one, and the reference kernel's launch."""

    kernels: tuple[str, ...]
    """As the source names them. The first is the target's own, which is the one profiled."""
    keys: tuple[str, ...]
    """Where the target file first names each."""
    steps: tuple[Step, ...]
    reference: Step | None

    @property
    def every_step(self) -> tuple[Step, ...]:
        return (*self.steps, self.reference) if self.reference else self.steps


def read_program(path: Path, file: TargetFile, kernel_name: Callable[[str], str]) -> Program:
    """`kernel_name` gives one spelling to the ways in which the file may name a kernel."""
    tables = {f"launch[{index}]" if len(file.launch) > 1 else "launch": each for index, each in enumerate(file.launch)}
    if reference := file.check.launch:
        tables["check"] = reference
    kernels: dict[str, str] = {}

    def place(key: str, written: str) -> int:
        name = kernel_name(written.strip())
        kernels.setdefault(name, key)
        return list(kernels).index(name)

    place("kernel", file.kernel)
    steps: dict[str, Step] = {}
    known = {argument.name: argument for argument in file.passed_args}
    for key, table in tables.items():
        for name in set(table.args or ()) - known.keys():
            raise InputError.at(
                path, f"{key}.args", f"`{name}` is not in `args`, or is not passed", suggest(name, known)
            )
        arguments = tuple(known.values()) if table.args is None else tuple(known[name] for name in table.args)
        with at(path, "args"):
            layout = tuple(map(passed, arguments))
        kernel = place(f"{key}.kernel", table.kernel or file.kernel)
        steps[key] = Step(key, table, kernel, arguments, layout, bool(table.cooperative))
    reference = steps.pop("check", None)
    if steps and all(step.kernel for step in steps.values()):
        raise InputError.at(path, "kernel", f"no launch runs `{file.kernel}`", "remove it, or name one that does")
    return Program(tuple(kernels), tuple(kernels.values()), tuple(steps.values()), reference)


def members(key: str, arguments: Sequence[Argument]) -> Iterator[tuple[str, Argument]]:
    """The buffers, scalars and pointers, those inside structs too, each with its key in the target file."""
    for index, argument in enumerate(arguments):
        if argument.fields is None:
            yield f"{key}[{index}]", argument
        else:
            yield from members(f"{key}[{index}].fields", argument.fields)


def leaves(key: str, arguments: Sequence[Argument]) -> Iterator[tuple[str, Argument]]:
    """The members that hold data, which are the buffers and the scalars."""
    return ((place, each) for place, each in members(key, arguments) if not each.is_pointer)


def pointers(arguments: Sequence[Argument]) -> list[Argument]:
    """The other members: null pointers, views, tensor maps, textures and surfaces."""
    return [each for _, each in members("", arguments) if each.is_pointer]


def passed(argument: Argument) -> Passed:
    """As C lays it out. Raises ValueError, with the problem and the fix."""
    if argument.tensor_map:
        return Passed(members=(Member(name=argument.name, offset=0),), size_bytes=MAP_BYTES, alignment=MAP_ALIGNMENT)
    if argument.fields is None:
        element = POINTER_BYTES if argument.value is None else DTYPES[argument.dtype].size
        size = element * max(1, len(argument.values))
        return Passed(members=(Member(name=argument.name, offset=0),), size_bytes=size, alignment=element)
    placed: list[Member] = []
    end, alignment = 0, 1
    for field in argument.fields:
        inner = passed(field)
        start = rounded_up(end, inner.alignment) if field.offset is None else field.offset
        if start < end or start % inner.alignment:
            problem = f"`{field.name}` cannot lie at offset {start}"
            raise ValueError(problem, f"give a multiple of {inner.alignment}, from {end} on")
        if field.offset is None and (aligned := rounded_up(end, _vector_alignment(field))) > start:
            # The struct's size is often the same either way, so the cubin would not show the mistake.
            problem = f"`{field.name}` lies at offset {aligned} if it is a vector, and at {start} if it is an array"
            raise ValueError(problem, f"say which, with `offset = {aligned}` or `offset = {start}`")
        placed += (Member(name=each.name, offset=start + each.offset) for each in inner.members)
        end, alignment = start + inner.size_bytes, max(alignment, inner.alignment)
    return Passed(members=tuple(placed), size_bytes=rounded_up(end, alignment), alignment=alignment)


def _vector_alignment(argument: Argument) -> int:
    """If every list in it that could be a CUDA vector, such as an `int2`, is one."""
    if argument.fields:
        return max(map(_vector_alignment, argument.fields))
    lanes = len(argument.values)
    return min(MAX_ALIGNMENT, lanes * DTYPES[argument.dtype].size) if lanes in (2, 4) else 1


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
