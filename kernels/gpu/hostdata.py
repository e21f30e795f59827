"""Data that is made on the host: files, a T1 file's fills, the user's input functions, and the user's reference.

A ValueError raised here holds the problem and the fix.
"""

import inspect
import math
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import cast

import numpy as np

from ...records.base import Configuration
from ...records.device import CAPTURED_INITS, Buffer, Case, Init, Problem
from ...records.errors import suggest
from ..dtypes import DTYPES
from ..expr import Expression
from ..target.checks import at
from .captured_data import captured
from .resampling import resampled

Lookup = Mapping[str, Callable[[], object]]
"""What a function may ask for by name. Only what it names is fetched from the device."""


def _execute(module: types.ModuleType, path: Path, scripts: Mapping[Path, bytes]) -> None:
    """The text that was approved runs, whatever the file holds by now."""
    module.__file__ = str(path)
    exec(compile(scripts[path], str(path), "exec"), vars(module))


class _Approved(MetaPathFinder, Loader):
    """Imports a script's neighbours from their approved text. Their folder is never on the import path."""

    def __init__(self, folder: Path, scripts: Mapping[Path, bytes]) -> None:
        self.folder = folder
        self._scripts = scripts

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        base = self.folder.joinpath(*fullname.split("."))
        for file, is_package in ((base / "__init__.py", True), (base.with_suffix(".py"), False)):
            if file in self._scripts:
                return ModuleSpec(fullname, self, loader_state=file, is_package=is_package)
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        assert module.__spec__ is not None
        _execute(module, module.__spec__.loader_state, self._scripts)


class HostData:
    """This runs the user's functions and reads the user's files, for one problem."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._modules: dict[Path, types.ModuleType] = {}

    def initial(
        self,
        buffer: Buffer,
        case: Case,
        earlier: Lookup,
        seed: int,
        listed: Configuration | None = None,
        spread: bool = False,
    ) -> np.ndarray:
        """For a probe, data that was made for the `listed` sizes is made to fit, as `resampled` does it."""
        init = buffer.init
        with at(self._problem.file, f"the init of `{buffer.name}`"):
            if init.kind in ("raw", "formula"):
                return _filled(buffer, init)
            if init.kind in CAPTURED_INITS:
                return _fitted(captured(buffer, case, self._problem, seed, spread), buffer, case)
            assert init.path is not None
            if init.kind == "function":
                offered = {"rng": lambda: np.random.default_rng(seed), **_sizes(case), **earlier}
                data = self._call(init.path, init.function, offered)
            else:
                data = _load(init.path, buffer)
            if listed and listed != case.sizes:
                try:
                    if init.kind == "file" or np.size(cast(np.ndarray, data)) != math.prod(buffer.shape):
                        data = resampled(np.asarray(data), buffer.shape, listed, case.sizes, spread=spread)
                except (TypeError, ValueError, ZeroDivisionError) as error:
                    raise ValueError(f"its data does not fit {case.label}: {error}", "use a function") from None
            return _fitted(data, buffer, case)

    def reference(self, case: Case, arguments: Lookup, outputs: list[Buffer]) -> dict[str, np.ndarray]:
        reference = self._problem.reference
        assert reference is not None
        with at(self._problem.file, "ReferenceArguments" if reference.given else "check.reference"):
            if reference.given:
                return {output.name: _filled(output, reference.given[output.name]) for output in outputs}
            result = self._call(reference.path, reference.function, {**_sizes(case), **arguments})
            names = [output.name for output in outputs]
            if not isinstance(result, Mapping) or set(result) != set(names):
                given = f"the keys {list(result)}" if isinstance(result, Mapping) else f"a {type(result).__name__}"
                wanted = ", ".join(f'"{name}": array' for name in names)
                raise ValueError(f"it returned {given}", f"return every output by name: {{{wanted}}}")
            return {output.name: _fitted(result[output.name], output, case) for output in outputs}

    def _call(self, path: Path, name: str, offered: Lookup) -> object:
        with _user_code(path):
            module = self._module(path)
        if not callable(function := getattr(module, name, None)):
            known = [each for each, value in vars(module).items() if inspect.isfunction(value)]
            raise ValueError(f"{path.name} has no function `{name}`", suggest(name, known))
        wanted: list[str] = []
        for parameter in inspect.signature(function).parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                wanted = list(offered)
            elif parameter.name in offered:
                wanted.append(parameter.name)
            elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
                problem = f"`{name}` takes `{parameter.name}`, which the target does not have"
                raise ValueError(problem, suggest(parameter.name, offered))
        values = {each: offered[each]() for each in wanted}
        with _user_code(path):
            return function(**values)

    def _module(self, path: Path) -> types.ModuleType:
        if path not in self._modules:
            if not any(isinstance(each, _Approved) and each.folder == path.parent for each in sys.meta_path):
                sys.meta_path.append(_Approved(path.parent, self._problem.scripts))
            name = f"mctl_script_{len(self._modules)}"
            module = sys.modules[name] = types.ModuleType(name)
            _execute(module, path, self._problem.scripts)
            self._modules[path] = module
        return self._modules[path]


@contextmanager
def _user_code(path: Path) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise ValueError(f"{type(error).__name__} in {where}: {error}", "correct the function") from None


def _fitted(value: object, buffer: Buffer, case: Case) -> np.ndarray:
    try:
        array = np.ascontiguousarray(value, dtype=DTYPES[buffer.dtype].numpy)
        if buffer.reduce and not buffer.shape:  # The reference may give the sum, or partial results of its own.
            return np.array([array.sum()])
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"`{buffer.name}` is no {buffer.dtype} array: {error}", "give an array") from None
    # Flat on either side is fine. Two different layouts are more likely a transpose that was forgotten.
    layouts = {tuple(size for size in shape if size != 1) for shape in (array.shape, buffer.shape)}
    if array.size != np.prod(buffer.shape) or (len(layouts) > 1 and min(map(len, layouts)) > 1):
        problem = f"`{buffer.name}` has the shape {list(array.shape)}, and {case.label} needs {list(buffer.shape)}"
        raise ValueError(problem, "make the two agree")
    return array


def _load(path: Path, buffer: Buffer) -> np.ndarray:
    try:
        array = np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise ValueError(f"cannot read {path}: {error}", "save it with numpy.save") from None
    if array.dtype.kind == "V" and array.dtype.itemsize == DTYPES[buffer.dtype].size:
        return array.view(DTYPES[buffer.dtype].numpy)  # The format has no name for bfloat16 or fp8.
    return array


def _filled(buffer: Buffer, init: Init) -> np.ndarray:
    """A flat array, as a T1 file describes it."""
    dtype, count = DTYPES[buffer.dtype].numpy, math.prod(buffer.shape)
    if init.kind == "constant":
        return np.full(count, init.low, dtype)
    if init.kind == "formula":
        element = Expression(init.formula).number
        try:
            return np.fromiter((element({"i": index}) for index in range(count)), dtype, count)
        except OverflowError:
            raise ValueError(f"`{init.formula}` does not fit {buffer.dtype}", "use a wider type") from None
    assert init.path is not None
    try:
        return np.fromfile(init.path, dtype, count)
    except OSError as error:
        raise ValueError(f"cannot read {init.path}: {error.strerror}", "check the path and its permissions") from None


def _sizes(case: Case) -> Lookup:
    return {name: (lambda size=size: size) for name, size in case.sizes.items()}
