"""A T1 file's arguments, their contents and their references."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ...records.device import Buffer, Init, Reference, Role, Scalar
from ...records.errors import suggest
from ..cpp.source import absolute
from ..dtypes import DTYPES, DType
from ..expr import Expression
from ..target.checks import FileReader
from ..target.data import size_bytes
from ..target.key_types import check_count
from ..target.model import Target
from ..target.schema import MAX_ENTRIES
from .python_text import translate
from .t1_schema import Argument, Filled, Kernel

KERNEL = "KernelSpecification"
_FLOATS = {"half": "float16", "float": "float32", "double": "float64"}
_INTEGERS = [name for name, dtype in DTYPES.items() if dtype.kind != "float"]


class Data(FileReader):
    """The arguments of a T1 file, which has more ways to fill a buffer than a target file has.

    So the tables give every buffer zeros, and `complete` puts its real contents in once the target is read.
    """

    def __init__(self, path: Path, kernel: Kernel, size: Callable[[str], str]) -> None:
        self.path, self._kernel, self._size = path, kernel, size
        self._inits: dict[str, tuple[str, Init]] = {}
        self.tables: dict[str, list[dict[str, object]]] = {"args": [], "symbols": []}
        self.keys: dict[str, str] = {}
        """The T1 key behind each of the tables' keys."""
        with self.at(f"{KERNEL}.Arguments"):
            check_count(kernel.Arguments, MAX_ENTRIES)
        for index, argument in enumerate(kernel.Arguments):
            key = f"{KERNEL}.Arguments[{index}]"
            self._add(key, argument.Name or f"argument_{index}", argument)

    def _add(self, key: str, name: str, argument: Argument) -> None:
        if any(name == entry["name"] for table in self.tables.values() for entry in table):
            self.fail(f"{key}.Name", f"`{name}` is used twice", "rename one of them")
        with self.at(f"{key}.Type"):
            dtype, width = _type(argument.Type)
        if argument.TypeSize not in (None, size := dtype.size * width):
            self.fail(f"{key}.TypeSize", f"a {argument.Type} takes {size} bytes", "correct it, or remove it")
        if argument.MemoryType == "Local":
            fix = "remove the argument, and give its bytes as SharedMemory"
            self.fail(f"{key}.MemoryType", "`Local` is not supported", fix)
        entry: dict[str, object] = {"name": name, "dtype": dtype.name}
        if argument.MemoryType == "Scalar" or (argument.MemoryType == "Symbol" and argument.Size is None):
            if width > 1:
                self.fail(key, f"a {argument.Type} by value is not supported", "write a target file for it")
            if argument.FillType != "Constant" or argument.FillValue is None:
                self.fail(key, "a scalar needs a constant value", "give it a FillValue and no other FillType")
            entry["value"] = argument.FillValue
        else:
            with self.at(f"{key}.Size"):
                if argument.Size is None:
                    raise ValueError("missing", "add `Size`, the number of elements")
                entry |= {"shape": [self._size(argument.Size), *([width] if width > 1 else [])], "init": "zeros"}
            self._inits[name] = key, self._init(key, argument, dtype)
        is_symbol = argument.MemoryType == "Symbol" or argument.MemType == "Constant"
        if is_symbol:
            self._append("symbols", entry, key)
        if argument.MemoryType != "Symbol":
            # Kernel Tuner passes an array for constant memory as an argument too.
            role = {"role": _role(argument)} if "shape" in entry and not is_symbol else {}
            self._append("args", entry | role, key)

    def _append(self, table: str, entry: dict[str, object], key: str) -> None:
        own = f"{table}[{len(self.tables[table])}]"
        self.keys |= {own: key, f"{own}.shape": f"{key}.Size", f"{own}.name": f"{key}.Name"}
        self.tables[table].append(entry)

    def _init(self, key: str, filled: Filled, dtype: DType) -> Init:
        kind, value = filled.FillType, filled.FillValue
        with self.at(f"{key}.FillType"):
            if kind in ("Script", "BinaryHDF"):
                raise ValueError(f"`{kind}` is not supported", "save the data with ndarray.tofile, and use BinaryRaw")
        if kind in ("Generator", "BinaryRaw"):
            with self.at(f"{key}.DataSource"):
                if not filled.DataSource:
                    raise ValueError("missing", f"add `DataSource`, which {kind} needs")
                if kind == "BinaryRaw":
                    return Init(kind="raw", path=absolute(self.path.parent / filled.DataSource))
                return _formula(filled.DataSource)
        if kind == "Random" and dtype.kind == "float" and (self._kernel.ProblemSize or value is None):
            return Init(kind="normal")  # Kernel Tuner's meaning. KTT's is uniform, from 0 to the FillValue.
        with self.at(f"{key}.FillValue"):
            if value is None:
                raise ValueError("missing", "add the value" if kind == "Constant" else "add the range's excluded end")
            if kind == "Random" and value <= 0:
                raise ValueError(f"the range 0 to {value} is empty", "write a number above 0")
            highest = value - 1 if kind == "Random" else value
            if dtype.kind != "float" and (value != int(value) or not dtype.bounds[0] <= highest <= dtype.bounds[1]):
                raise ValueError(f"{value} does not fit {dtype.name}", "change it, or the Type")
        return Init(kind="constant", low=value) if kind == "Constant" else Init(kind="range", low=0, high=value)

    def tolerance(self) -> dict[str, float]:
        """A target has one for all outputs."""
        given: list[dict[str, float]] = []
        for index, each in enumerate(self._kernel.ReferenceArguments):
            with self.at(f"{KERNEL}.ReferenceArguments[{index}].ValidationMethod"):
                if each.ValidationMethod == "AbsoluteDifference":
                    raise ValueError("a limit on the sum of errors is not supported", "use SideBySideComparison")
                names = ("atol", "rtol") if each.ValidationMethod == "SideBySideComparison" else ("rtol", "atol")
                limit = each.ValidationThreshold
                given.append({} if limit is None else dict(zip(names, (limit, 0.0), strict=True)))
                if given[-1] != given[0]:
                    raise ValueError("differs from the first, or its threshold does", "validate every output alike")
        return given[0] if given else {}

    def complete(self, target: Target) -> Target:
        (case,) = target.cases
        arguments, symbols = (tuple(map(self._real, each)) for each in (case.arguments, case.symbols))
        outputs = {each.name: each for each in arguments if isinstance(each, Buffer) and each.role != "in"}
        case = case.replace(arguments=arguments, symbols=symbols)
        return replace(target, cases=(case,), reference=self._reference(outputs))

    def _real(self, each: Buffer | Scalar) -> Buffer | Scalar:
        if isinstance(each, Scalar):
            return each
        key, init = self._inits[each.name]
        self._check_file(key, init, each)
        return each.replace(init=init)

    def _reference(self, outputs: Mapping[str, Buffer]) -> Reference | None:
        given: dict[str, Init] = {}
        for index, each in enumerate(self._kernel.ReferenceArguments):
            key, name = f"{KERNEL}.ReferenceArguments[{index}]", each.TargetName
            if name not in outputs or name in given:
                problem = f"`{name}` has a reference already" if name in given else f"no output is called `{name}`"
                self.fail(f"{key}.TargetName", problem, suggest(name, outputs.keys() - given))
            if each.FillType == "Random":
                self.fail(f"{key}.FillType", "no output can match `Random`", "use another")
            given[name] = self._init(key, each, DTYPES[outputs[name].dtype])
            self._check_file(key, given[name], outputs[name])
        if given and (unchecked := [name for name in outputs if name not in given]):
            fix = "give it one, or make it ReadOnly; with no ReferenceArguments the baseline's output is the reference"
            problem = f"the output `{unchecked[0]}` has no reference, and every output is checked"
            self.fail(f"{KERNEL}.ReferenceArguments", problem, fix)
        return Reference(path=self.path, function="", given=given) if given else None

    def _check_file(self, key: str, init: Init, buffer: Buffer) -> None:
        with self.at(f"{key}.DataSource"):
            if init.path is not None:
                needed = size_bytes(buffer)
                if not os.path.isfile(init.path):  # noqa: PTH113 - Path.is_file raises on a name that is too long
                    raise ValueError(f"{init.path} does not exist", "give its path relative to the T1 file")
                if (found := init.path.stat().st_size) != needed:
                    raise ValueError(f"{init.path} holds {found:,} bytes, not {needed:,}", "check the Size and Type")


def _type(name: str) -> tuple[DType, int]:
    """The element, and how many of it make one: in T1, `float16` is sixteen floats."""
    if name in _INTEGERS:
        return DTYPES[name], 1
    if match := re.fullmatch(r"(half|float|double)(2|4|8|16)?", name):
        return DTYPES[_FLOATS[match[1]]], int(match[2] or 1)
    if name == "custom":
        raise ValueError("`custom` is not supported", "write a target file, which can describe a struct")
    raise ValueError(f"unknown type `{name}`", suggest(name, [*_FLOATS, *_INTEGERS]))


def _role(argument: Argument) -> Role:
    if argument.AccessType == "WriteOnly":
        return "out"
    return "inout" if argument.Output or argument.AccessType == "ReadWrite" else "in"


def _formula(text: str) -> Init:
    expression = Expression(translate(text, (), {}))
    for name in sorted(expression.names - {"i"}):
        raise ValueError(f"unknown name `{name}`", "use only `i`, the element's index")
    expression.number({"i": 0})
    return Init(kind="formula", formula=expression.text)
