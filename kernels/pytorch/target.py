"""Reading a PyTorch target: a Python file, or a target file that has [pytorch]. Nothing here runs the user's code."""

import ast
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ...records.base import Configuration
from ...records.device import CacheState
from ...records.errors import InputError, suggest
from ...records.rewrite import REWRITE_PARAMETER
from ...system.text import read_bytes
from ...system.tomlfile import read_toml, validate
from ..cpp.source import absolute
from ..languages.tiles.environments import Package, chosen_python, require_package
from ..languages.tiles.modules import Module
from ..languages.tiles.syntax import names_read, parameters_of
from ..target.checks import FileReader
from ..target.space import Shape, Space
from .messages import MODES, Code, Mode, Problem
from .schema import PyTorchFile, SpaceKeys
from .source import SourceReader, TunableSource, hashes_with_neighbours, parsed, top_level_names

MODE_PARAMETER = "mode"  # A target with no parameters of its own has this one, which says how torch runs its code.
_OLDEST_TORCH = "2.11"
_CLASS, _NEW_CLASS, _INIT_INPUTS = "Model", "ModelNew", "get_init_inputs"  # As KernelBench names them.


@dataclass(frozen=True)
class PyTorchTarget:
    """A PyTorch target is a function or a module, with the functions that make its data."""

    path: Path
    file: PyTorchFile
    source: TunableSource
    init_inputs: str | None
    python: str
    """Empty for mctl's own."""
    hashes: dict[str, str]

    @property
    def space(self) -> Space:
        return self.source.space

    @property
    def modes(self) -> tuple[Mode, ...]:
        """Code with parameters launches its own kernels, and is tuned as it is written."""
        return ("eager",) if self.space.values else MODES

    def in_mode(self, mode: Mode) -> Configuration:
        """What the user ships, run in that mode."""
        return self.source.baseline or {MODE_PARAMETER: mode}

    def code(self, params: Configuration) -> Code:
        compiled = (self.source.code(params, mode) for mode in self.modes if params == self.in_mode(mode))
        return next(compiled, self.source.code(params))

    def problem(self, l2: CacheState) -> Problem:
        table, shapes = self.file.pytorch, tuple(shape.sizes for shape in self.space.shapes)
        original = self.source.code(self.source.baseline)
        return Problem(
            original, table.inputs, self.init_inputs, shapes, table.rtol, table.atol, table.tf32, table.training, l2
        )

    def rewritten(self, label: str, text: str, tables: Mapping[str, object]) -> TunableSource:
        """It runs as if it stood beside the user's source, and so finds the same neighbours. Raises InputError."""
        place, own = Path(label), self.source
        module = parsed(place, text.encode(errors="replace"), "correct it; CUDA goes in a string for `load_inline`")
        keys = validate(SpaceKeys, tables, place)
        if REWRITE_PARAMETER in keys.params:
            raise InputError.at(place, f"params.{REWRITE_PARAMETER}", "this name is taken", "choose another")
        if not (name := next((each for each in (_NEW_CLASS, own.name) if each in top_level_names(module)), None)):
            problem = f"it defines neither `{_NEW_CLASS}` nor `{own.name}`"
            raise InputError.at(place, "", problem, f"write a Python file whose `{own.name}` takes the same arguments")
        module.path = own.path.with_name(f"{own.path.stem}_rewrite.py")
        return SourceReader(place, keys, module, name, self.space.shapes).read(is_rewrite=True)


def require_torch(python: str) -> Package:
    """Raises InfrastructureError."""
    return require_package("torch", "PyTorch", _OLDEST_TORCH, python)


def read_pytorch_target(path: Path) -> PyTorchTarget:
    """Raises InputError."""
    return _Reader(absolute(path)).read()


class _Reader(FileReader):
    def __init__(self, path: Path) -> None:
        self.path, self._is_bare = path, path.suffix.lower() == ".py"
        self._file = validate(
            PyTorchFile, {"pytorch": {"source": path.name}} if self._is_bare else read_toml(path), path
        )
        self._table = self._file.pytorch

    def read(self) -> PyTorchTarget:
        file, source = self._file, absolute(self.path.parent / self._table.source)
        module, shapes = parsed(source, read_bytes(source)), self.shapes_of(file.shapes)
        self._check_inputs(module, shapes[0])
        init_inputs = self._table.init_inputs or (_INIT_INPUTS if _INIT_INPUTS in top_level_names(module) else None)
        if init_inputs:
            self._require_defined(module, init_inputs, "init_inputs")
        tunable = SourceReader(self.path, file, module, self._name(module), shapes).read(is_rewrite=False)
        if REWRITE_PARAMETER in file.params:
            self.fail(f"params.{REWRITE_PARAMETER}", "this name is taken", "choose another")
        # A change to the budget is no change to the problem.
        keys = hashlib.sha256(repr([each for each in file if each[0] != "budget"]).encode()).hexdigest()
        hashes = {str(self.path): keys} | hashes_with_neighbours(module)
        return PyTorchTarget(
            self.path, file, tunable, init_inputs, chosen_python("torch", self.path.parent, file.python), hashes
        )

    def _require_defined(self, module: Module, name: str, key: str) -> None:
        if name not in (names := top_level_names(module)):
            self.fail(f"pytorch.{key}", f"{module.path.name} defines no `{name}`", suggest(name, names))

    def _check_inputs(self, module: Module, shape: Shape) -> None:
        name = self._table.inputs
        if self._is_bare and name not in top_level_names(module):
            fix = f"add one that returns the arguments of a call; for a Triton kernel, run `mctl init {self.path.name}`"
            self.fail("", f"there is no function `{name}`, so it is no PyTorch target", fix)
        self._require_defined(module, name, "inputs")
        if (function := module.functions.get(name)) is None or function.decorator_list:
            return
        takes = parameters_of(function)
        for size in (each for each in shape.sizes if each not in takes and not function.args.kwarg):
            self.fail(f"shapes[0].{size}", f"`{name}` takes no such argument", suggest(size, takes))
        for size in (each for each, default in takes.items() if default is None and each not in shape.sizes):
            fix = f"give it a default, or write a target file with [pytorch] and `shapes = [{{ {size} = ... }}]`"
            self.fail("" if self._is_bare else "shapes", f"`{name}` needs a value for `{size}`", fix)

    def _name(self, module: Module) -> str:
        """Unless it is stated: `Model`, or else the one class or function that nothing else in the file uses."""
        if name := self._table.name:
            self._require_defined(module, name, "name")
            return name
        if _CLASS in top_level_names(module):
            return _CLASS
        defined = [each for each in module.tree.body if isinstance(each, ast.ClassDef | ast.FunctionDef)]
        used = {name for each in defined for name in names_read(each) if name != each.name}
        used |= {self._table.inputs, self._table.init_inputs or _INIT_INPUTS}
        if len(outermost := [each.name for each in defined if each.name not in used]) != 1:
            could_be = f": it could be {' or '.join(f'`{each}`' for each in outermost)}" if outermost else ""
            problem = f"cannot tell which function or module to tune{could_be}"
            if not self._is_bare:
                self.fail("pytorch.name", problem, "name it")
            self.fail("", problem, f'write a target file with [pytorch], source = "{self.path.name}" and name = "..."')
        return outermost[0]
