"""Reading a target file: the checks that need more than one key, whatever the language."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from ...records.base import Configuration
from ...records.device import Buffer, Case, Reference, Scalar
from ...records.errors import InputError, suggest
from ...records.plan import Binding
from ...system.tomlfile import validate
from ..expr import Expression
from .argument_schema import Argument
from .checks import Checks
from .data import check_lists, on_shape, read_scripts, script, size_bytes
from .key_types import parameter_value
from .model import PLACE, Target
from .pointers import check_descriptor
from .recipe import Recipe
from .schema import TargetFile
from .space import Shape, Space
from .steps import leaves, members, read_program
from .textures import memory_of

T = TypeVar("T", bound=Target)
MAX_BUFFER_BYTES = 16 * 2**40  # Far above any card, so a mistaken shape is refused with no GPU to ask.
BLANK = "?"  # What a draft leaves for the user.


class Reader(Checks, ABC, Generic[T]):
    """Makes a target of a file's tables. Each language has its subclass, which reads the source.

    Making one calls `completed` and checks each key alone. `read` then checks them together, and calls `read_source`.
    """

    model: type[T]

    def __init__(self, path: Path, tables: dict[str, object], sm_count: int, is_rewrite: bool = False) -> None:
        self.path, self.is_rewrite = path, is_rewrite
        self.load(tables, sm_count)

    def load(self, tables: dict[str, object], sm_count: int) -> None:
        path = self.path
        if blanks := list(_blanks("", tables)):
            self.fail(", ".join(blanks), f'still "{BLANK}"', "fill in what the draft could not know")
        self.tables = tables
        tables = self.completed(tables)
        try:
            self.file = file = validate(TargetFile, tables, path)
        except InputError as error:  # A lone [launch] is read as a sequence of one.
            key = error.key.replace("launch[0]", "launch") if isinstance(tables.get("launch"), dict) else error.key
            raise InputError.at(path, key, error.reason, error.fix) from None
        self.program = read_program(path, file, self.kernel_name)
        values = {**file.params, **{name: tuple(dict.fromkeys(sets)) for name, sets in file.options.items()}}
        self.space = Space(path, values, file.derived, file.restrictions, self.shapes_of(self.file.shapes), sm_count)

    def completed(self, tables: dict[str, object]) -> dict[str, object]:
        """With the keys that the source's language does not ask of the user."""
        return tables

    def kernel_name(self, written: str) -> str:
        """As the source names that kernel."""
        return written

    @abstractmethod
    def read_source(self) -> tuple[Recipe, dict[str, Binding], Configuration]:
        """How it is built, how each name reaches it, and the baseline."""

    def read(self) -> T:
        """Raises InputError, and runs none of the user's code."""
        self.check_names()
        self.check_pointers()
        self.check_textures()
        self.check_domain()
        recipe, bindings, baseline = self.read_source()
        cases = tuple(self.case(shape, baseline) for shape in self.space.shapes)
        reference = self.reference()
        inits = [each.init for each in (*cases[0].arguments, *cases[0].symbols) if isinstance(each, Buffer)]
        paths = [init.path for init in inits if init.kind == "function"] + [reference and reference.path]
        target = self.model(
            path=self.path,
            tables=self.tables,
            file=self.file,
            recipe=recipe,
            program=self.program,
            space=self.space,
            bindings=bindings,
            baseline=baseline,
            cases=cases,
            reference=reference,
            scripts=read_scripts(path for path in paths if path),
            notes=recipe.notes,
        )
        for key, expression in self.expressions():
            with self.at(key):
                if not key.startswith(("restrictions", "derived", "domain")):
                    evaluate = expression.whole if key.startswith(("launch", "check")) else expression.number
                    for shape in self.space.shapes:
                        evaluate(self.space.scope(baseline, shape))
        for key, argument in self.arguments():
            for shape in self.space.shapes if argument.is_pointer else ():
                with self.at(key):
                    target.pointer(argument, self.space.scope(baseline, shape))
            for shape in self.space.shapes if argument.descriptor and target.takes_descriptors else ():
                with self.at(key):
                    check_descriptor(argument, self.space.scope(baseline, shape))
        return target

    def with_stated(self, baseline: Configuration, found: Sequence[Configuration]) -> tuple[Configuration, ...]:
        """What the user ships besides the baseline: `found` in the source, and stated under `also_shipped`."""
        shipped = [baseline, *found]
        for index, table in enumerate(() if self.is_rewrite else self.file.also_shipped):
            key = f"also_shipped[{index}]"
            for name in sorted(table.keys() - baseline.keys()):
                self.fail(f"{key}.{name}", "unknown name", suggest(name, baseline))
            if (params := baseline | self.stated_values(table, key)) not in shipped:
                shipped.append(params)
        return tuple(shipped[1:])

    def expressions(self) -> Iterator[tuple[str, Expression]]:
        file = self.file
        yield from ((f"derived.{name}", each) for name, each in file.derived.items())
        yield from ((f"restrictions[{index}]", each) for index, each in enumerate(file.restrictions))
        yield from ((f"domain[{index}]", each) for index, each in enumerate(file.domain))
        yield from ((key, each) for key, each in (("flops", file.flops), ("bytes", file.bytes)) if each)
        yield from (each for step in self.program.every_step for each in step.sizes)
        for key, argument in self.arguments():
            yield from ((f"{key}.shape", each) for each in argument.shape or ())
            yield from ((f"{key}.init", each) for each in (argument.init if isinstance(argument.init, tuple) else ()))
            yield from ((f"{key}.value", each) for each in argument.values)
            yield from ((f"{key}.{name}", each) for name, each in argument.address_terms)

    def arguments(self) -> Iterator[tuple[str, Argument]]:
        yield from members("args", self.file.args or ())
        yield from ((f"symbols[{index}]", each) for index, each in enumerate(self.file.symbols))

    def check_names(self) -> None:
        file = self.file
        tables = {"shapes": self.space.shapes[0].sizes, "params": file.params, "options": file.options}
        known = self.distinct_names({**tables, "derived": file.derived})
        self.check_expressions(self.expressions(), [*known, "sm_count"])
        elastic = {f"{key}.shape" for key, each in self.arguments() if _is_elastic(each)}
        for key, expression in self.expressions():
            is_data = key.startswith("symbols") or (key.startswith("args") and not key.endswith(".value"))
            is_layout = key.endswith(".block") or (".tensor_map." in key and not key.endswith(".start"))
            if is_data and not is_layout and key not in elastic and (tuned := self.space.tuned_in([expression])):
                fix = "every candidate gets the same data: write it with shape sizes, large enough for all"
                self.fail(key, f"depends on the parameter `{tuned[0]}`", fix)
        if table := file.end_to_end:
            for key, words in (("build", table.build or ()), ("run", table.run)):
                placed = {name for word in words for name in PLACE.findall(word)}
                for name in placed - {*self.space.values, *file.derived}:
                    self.fail(f"end_to_end.{key}", f"unknown name in `{{{name}}}`", suggest(name, self.space.values))
        seen = {each.name for each in file.args or () if each.fields}
        passed = {repr(each): each for each in file.args or ()}
        for key, argument in self.arguments():
            is_an_input_symbol = key.startswith("symbols") and argument.role == "in"
            # One table may be both an argument and a symbol. Random data is seeded by name, so the two hold the same.
            if argument.name in seen and not (is_an_input_symbol and passed.pop(repr(argument), None)):
                self.fail(f"{key}.name", f"`{argument.name}` is used twice", "rename one of them")
            if key.startswith("symbols") and (argument.role == "scratch" or argument.reduce):
                fix = 'give it role = "in", "out" or "inout" and no `reduce`, or name it under `workspace`'
                self.fail(f"{key}.role", "a symbol is compared element by element", fix)
            if key.startswith("symbols") and argument.fields:
                self.fail(
                    f"{key}.fields", "a symbol cannot be a struct", "fill it as a buffer of bytes, from a .npy file"
                )
            if argument.offset is not None and ".fields" not in key:
                self.fail(f"{key}.offset", "only a struct's field has one", "remove it")
            seen.add(argument.name)
        for table, keys, valid in (("baseline", file.baseline, self.space.values), ("bind", file.bind, known)):
            for name in keys:
                if name not in valid:
                    self.fail(f"{table}.{name}", "unknown name", suggest(name, valid))

    def check_pointers(self) -> None:
        buffers = [each.name for _, each in leaves("", self.file.args or ()) if each.shape is not None]
        for key, argument in self.arguments():
            if argument.pointee and argument.pointee not in buffers:
                problem = f"`{argument.pointee}` is no buffer in `args`"
                self.fail(f"{key}.{argument.pointer_key}", problem, suggest(argument.pointee, buffers))
            if not argument.passed and (key.startswith("symbols") or ".fields" in key):
                self.fail(f"{key}.passed", "only an entry of `args` itself can be left out", "move the buffer there")
            if argument.descriptor and not (self.model.takes_descriptors or self.is_rewrite):
                self.fail(f"{key}.descriptor", "only a Triton kernel takes one", "remove it, or use a `tensor_map`")

    def check_textures(self) -> None:
        """A texture's or a surface's texels are a copy of its buffer, so only one of the two may change."""
        every = dict(self.arguments())
        buffers = {each.name: each for each in every.values()}
        for key, argument in every.items():
            if not (table := argument.texels):
                continue
            buffer, users = buffers[table.buffer], [each for each in every.values() if each.pointee == table.buffer]
            if any(each.surface for each in users):
                kinds = {e.texels and (e.texels.channels, e.texels.layered, memory_of(e, buffer)) for e in users}
                if buffer.passed or len(kinds) > 1:
                    fix = "give it passed = false, and describe one and the same array in all that name it"
                    self.fail(key, f"`{buffer.name}` lies in a surface's array, which no pointer can reach", fix)
            elif buffer.role != "in" and memory_of(argument, buffer) != "linear":
                fix = 'give it role = "in", or write it through a `surface`'
                self.fail(key, f"`{argument.name}` would not see what the kernel writes to `{buffer.name}`", fix)

    def check_domain(self) -> None:
        for index, condition in enumerate(self.file.domain):
            key = f"domain[{index}]"
            if tuned := self.space.tuned_in([condition]):
                fix = "write it with shape sizes alone, or move it to `restrictions`"
                self.fail(key, f"depends on the parameter `{tuned[0]}`", fix)
            for shape in self.space.shapes:
                with self.at(key):
                    holds = condition(self.space.scope({}, shape))
                if not holds:
                    self.fail(key, f"`{condition.text}` is false for {shape.label}", "correct it, or that shape")

    def stated_values(self, table: Mapping[str, object], key: str = "baseline") -> Configuration:
        """Those of [baseline], or of a part of it."""
        stated: Configuration = {}
        for name, raw in table.items():
            with self.at(f"{key}.{name}"):
                if name not in self.file.options:
                    stated[name] = parameter_value(raw)
                elif isinstance(raw, str) and raw in ("", *self.file.options[name]):
                    stated[name] = raw
                else:
                    raise ValueError(f"{raw!r} is not one of its option sets", f"add it to `options.{name}`")
        return stated

    def case(self, shape: Shape, baseline: Configuration) -> Case:
        data: dict[str, list[Buffer | Scalar]] = {"args": [], "symbols": []}
        for key, argument in self.arguments():
            if argument.is_pointer:
                continue
            with self.at(key):
                made = on_shape(argument, self.file, self.space, shape, baseline, self.path.parent)
                if isinstance(made, Buffer) and size_bytes(made) > MAX_BUFFER_BYTES:
                    problem = f"`{made.name}` takes over {MAX_BUFFER_BYTES // 2**40} TiB for {shape.label}"
                    raise ValueError(problem, "correct its shape")
                data[key.partition("[")[0]].append(made)
        with self.at("args"):
            check_lists([*data["args"], *data["symbols"]])
        return Case(
            label=shape.label,
            sizes=shape.sizes,
            timed=shape.timed,
            weight=shape.weight,
            arguments=tuple(data["args"]),
            symbols=tuple(data["symbols"]),
        )

    def reference(self) -> Reference | None:
        if self.file.check.reference is None:
            return None
        with self.at("check.reference"):
            path, function = script(self.file.check.reference, self.path.parent)
        return Reference(path=path, function=function)


def _is_elastic(argument: Argument) -> bool:
    """Whether its size may follow the parameters: nothing reads it element by element but the kernel."""
    is_unread = argument.role == "scratch" or (argument.role == "out" and bool(argument.reduce))
    return is_unread and not argument.descriptor


def _blanks(key: str, value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for name, each in value.items():
            yield from _blanks(f"{key}.{name}".lstrip("."), each)
    elif value == BLANK or (isinstance(value, list) and BLANK in value):
        yield key
    elif isinstance(value, list):
        for index, each in enumerate(value):
            yield from _blanks(f"{key}[{index}]", each)
