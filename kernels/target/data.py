"""From `args` and `symbols` to the buffers and scalars of one shape, and the user's scripts that fill them."""

import ast
import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ...records.base import Configuration
from ...records.device import Buffer, Init, Scalar
from ...system.text import read_bytes
from ..cpp.source import absolute
from ..dtypes import DTYPES
from ..expr import ExpressionError, Names
from .argument_schema import Argument
from .model import scalar
from .schema import TargetFile
from .space import Shape, Space
from .steps import pointers

_NAMED = {
    "normal": Init(kind="normal"),
    "uniform": Init(kind="range", low=0, high=1),
    "zeros": Init(kind="constant", low=0),
    "ones": Init(kind="constant", low=1),
}


def on_shape(
    argument: Argument, file: TargetFile, space: Space, shape: Shape, baseline: Configuration, folder: Path
) -> Buffer | Scalar:
    """A buffer that follows the parameters gets the largest size that their values need. Raises ExpressionError."""
    names = space.scope(baseline, shape)
    if argument.value is not None:
        if argument.shape is not None or argument.init is not None or argument.role != "in":
            fix = "keep `value` for a scalar, or `shape`, `role` and `init` for a buffer"
            raise ExpressionError(f"`{argument.name}` mixes the keys of a scalar and of a buffer", fix)
        return scalar(argument, names)
    if argument.shape is None:
        fix = "a buffer needs a shape, a scalar a value"
        raise ExpressionError(f"`{argument.name}` has no `shape` or `value`", fix)
    sizes = tuple(size.whole(names) for size in argument.shape)
    for params in space.variations(baseline, space.tuned_in(argument.shape)):
        with suppress(ExpressionError):  # That configuration is pruned when it is proposed.
            scope = space.scope(params, shape)
            sizes = max(sizes, tuple(size.whole(scope) for size in argument.shape), key=math.prod)
    if any(size < 1 for size in sizes):
        fix = "make every size 1 or more, or for a null pointer write null = true"
        raise ExpressionError(f"`{argument.name}` has the shape {list(sizes)}", fix)
    views = (each for each in pointers([*(file.args or ()), *file.symbols]) if each.view == argument.name)
    return Buffer(
        name=argument.name,
        dtype=argument.dtype,
        shape=sizes,
        role=argument.role,
        init=_captured(file, folder) if argument.init == "captured" else _init(argument, names, folder),
        reduce=argument.reduce,
        exact=any(view.dtype != argument.dtype for view in views),
        equal_nan=argument.equal_nan,
        any_order=str(argument.any_order or ""),
        axis=argument.axis - len(sizes) if argument.any_order else 0,
    )


def check_lists(made: Iterable[Buffer | Scalar]) -> None:
    """The outputs with one value of `any_order` hold the parts of the same items. Raises ExpressionError."""
    firsts: dict[str, Buffer] = {}
    for buffer in (each for each in made if isinstance(each, Buffer) and each.any_order):
        first = firsts.setdefault(buffer.any_order, buffer)
        if len({each.shape[: len(each.shape) + each.axis + 1] for each in (first, buffer)}) > 1:
            problem = f"`{buffer.name}` and `{first.name}` are parts of one list, and differ in their sizes"
            raise ExpressionError(problem, f'if they are two lists, give one any_order = "{buffer.name}"')


def _captured(file: TargetFile, folder: Path) -> Init:
    """The folder is first read when something is to run, so that a clone can still be compiled and patched."""
    if file.capture is None:
        raise ExpressionError("its data is captured, and no folder is named", 'add capture = "NAME.data" at the top')
    return Init(kind="captured", path=absolute(folder / file.capture))


def size_bytes(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * DTYPES[buffer.dtype].size


def script(text: str, folder: Path) -> tuple[Path, str]:
    """The file and the function of `file.py:function`."""
    name, _, function = text.rpartition(":")
    if not name.endswith(".py") or not function.isidentifier():
        raise ExpressionError(f"cannot read `{text}`", 'write "file.py:function"')
    return _existing(folder / name), function


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ExpressionError(f"{path} does not exist", "give its path relative to the target file")
    return absolute(path)


def _init(argument: Argument, names: Names, folder: Path) -> Init:
    dtype, init = DTYPES[argument.dtype], argument.init
    if init is None and argument.role == "out" and argument.reduce:
        return _NAMED["zeros"]  # A launch need not write every partial result.
    if init is None and argument.role in ("out", "scratch"):
        return Init(kind="poison")
    if init is None and dtype.kind == "bool":
        return Init(kind="range", low=0, high=2)
    if dtype.kind != "float" and init in (None, "normal", "uniform"):
        raise ExpressionError(
            f"`{argument.name}` holds integers, and its range is not stated. As indices, they could point anywhere",
            'which values may it hold? Add init = { low = 0, high = "N" } (high is excluded)',
        )
    if isinstance(init, tuple):
        low, high = (end.number(names) if dtype.kind == "float" else end.whole(names) for end in init)
        if not low < high:
            raise ExpressionError(f"the range {low} to {high} is empty", "make `high`, which is excluded, the larger")
        if dtype.kind != "float" and not dtype.bounds[0] <= low < high <= dtype.bounds[1] + 1:
            raise ExpressionError(f"the range {low} to {high} does not fit {dtype.name}", "narrow the range")
        return Init(kind="range", low=low, high=high)
    if init is None or init in _NAMED:
        return _NAMED[init or "normal"]
    if init.endswith(".npy"):
        return Init(kind="file", path=_existing(folder / init))
    path, function = script(init, folder)
    return Init(kind="function", path=path, function=function)


def read_scripts(paths: Iterable[Path]) -> dict[Path, bytes]:
    """They are parsed and not run. Only these bytes can later be imported from the user's folders."""
    scripts: dict[Path, bytes] = {}
    waiting = [(path, path.parent) for path in paths]
    while waiting:
        path, folder = waiting.pop(0)
        if path not in scripts:
            scripts[path] = read_bytes(path)
            waiting += ((found, folder) for name in _imported(scripts[path]) for found in _files_of(name, folder))
    return scripts


def _imported(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return  # Running it will say where.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _files_of(name: str, folder: Path) -> list[Path]:
    if (folder / name / "__init__.py").is_file():
        return sorted((folder / name).rglob("*.py"))
    return [module] if (module := folder / f"{name}.py").is_file() else []
