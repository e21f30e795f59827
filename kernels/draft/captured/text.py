"""The text of a captured target, and where the program's data for each of its shapes lies."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from ....records.base import Configuration, Value
from ....records.capture import CapturedDraft, CapturedShape, Region
from ....records.errors import InputError
from ...cpp.arithmetic import names_in, value_of
from ...cpp.declarations import qualified
from ...cpp.names import AXES, IDENTIFIER
from ...cpp.types import type_of
from ...dtypes import DTYPES
from .. import document as d
from ..buffers import elements_of
from ..compose import Subject
from ..extents import Extents
from ..needs import size_needs
from ..restrictions import asserted_at
from ..space import DraftSpace
from ..written import written_variables
from .instance import Instance
from .machine_code import flags_behind
from .memory import BY_HAND, MemoryReader
from .reading import SHARED, Reading
from .regions import variable_named
from .slots import Slot

_MOST_ALTERNATIVES = 6
_LIBRARY_COMPILE_SECONDS = 300  # PyTorch's headers alone can take a minute on a busy machine.
_LIKELY_FLAGS = ("--use_fast_math", "-DNDEBUG")  # What a build that cannot be read is likeliest to pass.


class DraftText:
    """This writes a settled reading down. Making it reads the captured memory, and may raise InputError."""

    def __init__(self, reading: Reading, instance: Instance, path: Path) -> None:
        self.reading, self.instance, self.path = reading, instance, path
        self.facts = facts = reading.facts
        grid, block = reading.axes("grid"), reading.axes("block")
        limits = {f"blockIdx.{axis}": each for axis, each in zip(AXES, grid, strict=False)}
        limits |= {f"threadIdx.{axis}": each for axis, each in zip(AXES, block, strict=False)}
        meanings = {key: names_in(each) for key, each in limits.items()}
        meanings |= {each.path: names_in(reading.scalars.get(each.name, "")) for each in reading.slots}
        steady = {key: each for key, each in limits.items() if names_in(each) <= facts.columns.keys()}
        strides = "gridDim.x" in reading.reach.code
        partials = grid[0] if names_in(grid[0]) & reading.knobs.keys() or strides else None
        spans = {each.name: self._span(each) for each in reading.slots if each.descriptor(facts.launches[0])}
        extents = Extents(reading.data_scope(), steady)
        self.layout = MemoryReader(facts, reading.reach, extents, meanings, spans, partials).read(reading.slots)
        self.symbols = list(self._symbols())
        self._drop_idle_words()

    def draft(self, subject: Subject, other: Subject | None) -> CapturedDraft:
        rows = [self._sizes(index) for index in range(self.facts.captured)]
        distinct = [index for index, row in enumerate(rows) if row not in rows[:index]]
        shapes = tuple(
            CapturedShape(sizes=rows[at], regions={name: each[at] for name, each in self.layout.regions.items()})
            for at in distinct
        )
        weights = self.facts.weights()
        shares = [sum(weight for weight, row in zip(weights, rows, strict=True) if row == rows[at]) for at in distinct]
        body = self._body([each.sizes for each in shapes], shares)
        heads = [self._head(subject, ()), *([self._head(other, ())] if other else [])]
        heads += (self._head(subject, flags) for flags in _further_flags(subject))
        first, *others = (f"{head}\n{body}" for head in heads[: _MOST_ALTERNATIVES + 1])
        return CapturedDraft(text=first, shapes=shapes, notes=tuple(self.reading.notes), alternatives=tuple(others))

    def _listed(self, slot: Slot, part: str) -> list[str]:
        return [each for key, each in sorted(self.reading.numbers.items()) if key.startswith(f"{slot.name}.{part}.")]

    def _span(self, slot: Slot) -> str:
        """The bytes that a tensor map reaches, if one of its axes spans all the others."""
        descriptor = slot.descriptor(self.facts.launches[0])
        assert descriptor
        spans = [a * b for a, b in zip(descriptor.layout.sizes[1:], descriptor.layout.strides, strict=True)]
        if not spans:
            return ""
        widest = spans.index(max(spans))
        return f"({self._listed(slot, 'sizes')[widest + 1]}) * ({self._listed(slot, 'strides')[widest]})"

    def _symbols(self) -> Iterator[d.Entry]:
        """The variables in device memory that the kernel names."""
        reach, launches = self.reading.reach, self.facts.launches[: self.facts.captured]
        written = written_variables(reach.unit, [reach.kernel.name])
        for variable in (each for name, each in reach.unit.globals.items() if name in reach.names or name in written):
            name = qualified(variable.name, variable.node)
            held = [memory for each in launches if (memory := variable_named(each, name))]
            if len(held) < len(launches) or (variable.is_constant and variable.value):
                continue
            ctype = type_of(variable, reach.unit, {})
            if ctype.pointers or any(each.pointers for _, each in ctype.fields):
                raise InputError(f"the variable `{name}` holds an address, which a replay cannot keep", BY_HAND)
            # A launch may have written what the variable already held.
            is_written = any(each.after for each in held) or variable.name in written
            dtype = elements_of(ctype)[0].replace(d.BLANK, "uint8")
            shape = (held[0].size_bytes // DTYPES[dtype].size,)
            self.layout.regions[name] = [Region(memory=each, offset_bytes=0, dtype=dtype, shape=shape) for each in held]
            role = {"role": "inout"} if is_written else {}
            yield d.Entry({"name": name, "dtype": dtype, "shape": shape, **role, "init": "captured"})

    def _drop_idle_words(self) -> None:
        """A word of a struct is a size only if some formula needs it."""
        reading = self.reading
        formulas = repr((reading.numbers.values(), self.layout.keys, self.layout.stores))
        formulas += repr([reading.scalars.get(each.name) for each in reading.slots if each.is_declared])
        for name, slot in reading.sizes.items():
            values = set(self.facts.columns[name][: self.facts.captured])
            if not slot.is_declared and len(values) == 1 and name not in IDENTIFIER.findall(formulas):
                reading.substitute({name: values.pop()})
                self.facts.remove(name)

    def _sizes(self, index: int) -> Configuration:
        compiled = {name: value for name, value in self.reading.compiled.sizes.items() if value is not None}
        return compiled | self.facts.row(index)

    def _head(self, subject: Subject, further: Sequence[str]) -> str:
        reading, folder, built = self.reading, self.path.parent, subject.built
        kernel = reading.reach.kernel
        name = kernel.name + (f"<{', '.join(reading.compiled.template)}>" if kernel.template else "")
        if reading.reach.unit.is_overloaded(kernel) and self.instance.types is not None:
            name += f"({', '.join(self.instance.types)})"
        flags = [each for each in (*built.flags, *further) if each.partition("=")[0][2:] not in reading.knobs]
        code = self.facts.launches[0].code
        flags += flags_behind(code.read_bytes()) if code and code.is_file() else []
        origin = f"from {os.path.relpath(built.file, folder)}" if built.file and built.flags else ""
        rows = [d.Line("source", os.path.relpath(subject.unit.tree.main, folder)), d.Line("kernel", name)]
        rows.append(d.Line("compiler", "nvcc"))
        if subject.include:
            rows.append(d.Line("include", [os.path.relpath(each, folder) for each in subject.include]))
        if flags or built.unread:
            rows.append(d.Line("flags", [*map(shlex.quote, flags)], built.unread or origin))
        rows.append(d.Line("capture", f"{self.path.stem}.data", "your program's data, which git ignores"))
        return d.comment("Written by mctl from a run of your program.") + d.lines(rows)

    def _body(self, shapes: Sequence[Configuration], shares: Sequence[float]) -> str:
        reading, site = self.reading, self.reading.site
        arguments = [self._argument(index, name) for index, name in enumerate(reading.names)]
        arguments += (d.Entry({"name": name, **keys}) for name, keys in self.layout.stores.items())
        weighted = [
            sizes | {"weight": float(f"{max(share, 1e-6):.3g}")} for sizes, share in zip(shapes, shares, strict=True)
        ]
        listed = d.entries("shapes", [*map(d.Entry, weighted if len(shapes) > 1 else shapes)]) if shapes[0] else ""
        space, is_slow = self._space(), bool(reading.reach.unit.tree.system)
        launch = [d.Line("grid", [*map(d.as_data, space.tuned_grid() or reading.axes("grid"))])]
        launch += (
            d.Line(key, [*map(d.as_data, reading.axes(key))]) for key in ("block", "cluster") if reading.axes(key)
        )
        launch += [d.Line(SHARED, d.as_data(reading.numbers[SHARED]))] if reading.numbers[SHARED] != "0" else []
        launch += [d.Line("cooperative", True)] if self.facts.launches[0].cooperative else []
        sections = (
            d.entries("args", arguments) + (d.entries("symbols", self.symbols) if self.symbols else "") + listed,
            *space.sections(),
            d.table("launch", launch, f"From {site.place}." if site else "As the program was seen to launch it."),
            d.table("budget", [d.Line("compile_seconds", _LIBRARY_COMPILE_SECONDS)] if is_slow else []),
            "".join(d.comment(f"{note}.") for note in reading.notes),
        )
        return "\n".join(filter(None, sections))

    def _space(self) -> DraftSpace:
        reading, host, block = self.reading, self.reading.host, self.reading.axes("block")
        scope = reading.kernel_scope({f"blockDim.{axis}": each for axis, each in zip(AXES, block, strict=False)})
        asserted = asserted_at(host.site, host.scope()) if host else []
        sizes = {name: value for name, value in reading.compiled.sizes.items() if value is not None}
        known = reading.reach, reading.usage, replace(reading.compiled, sizes=sizes), reading.knobs, block, scope
        facts, grid = self.facts, reading.axes("grid")
        rows = [sizes | facts.row(index) for index in range(len(facts.launches))]
        needs = size_needs(reading.reach, scope.knowing(reading.data_scope().known), grid, facts.baseline, rows, True)
        taken, shared = frozenset(facts.columns), reading.numbers[SHARED]
        return DraftSpace(*known, asserted, grid if host else (), taken, shared, needs)

    def _argument(self, parameter: int, name: str) -> d.Entry:
        slots = [each for each in self.reading.slots if each.parameter == parameter]
        if not slots[0].is_field:
            return self._entry(slots[0])
        ends = [0, *(each.offset + each.size_bytes for each in slots)]
        fields = [self._entry(each, states_offset=end != each.offset) for each, end in zip(slots, ends, strict=False)]
        return d.Entry({"name": name}, "" if slots[0].is_declared else "word by word, as it was passed", tuple(fields))

    def _entry(self, slot: Slot, states_offset: bool = False) -> d.Entry:
        keys: dict[str, d.Data] = {"name": slot.name}
        if slot.kind == "number":
            keys |= {"dtype": slot.dtype, "value": _as_number(self.reading.scalars[slot.name])}
        elif slot.kind == "pointer":
            keys |= self.layout.keys[slot.name]
        else:
            table = dict(self.layout.keys[slot.name])
            for key, each in self.reading.numbers.items():
                if part := re.fullmatch(rf"{slot.name}\.(\w+)(\.\d)?", key):
                    table[part[1]] = [*map(d.as_data, self._listed(slot, part[1]))] if part[2] else d.as_data(each)
            keys["tensor_map"] = table
        return d.Entry(keys | {"offset": slot.offset} if states_offset else keys)


def _as_number(expression: str) -> Value:
    value = value_of(expression)
    return expression if value is None else value


def _further_flags(subject: Subject) -> Iterator[tuple[str, ...]]:
    """What the build may pass besides the flags that could be read."""
    built = subject.built
    doubtful = tuple(built.doubtful)
    yield from [doubtful] if len(doubtful) > 1 else []
    yield from ((each,) for each in dict.fromkeys((*doubtful, *_LIKELY_FLAGS)) if each not in built.flags)
