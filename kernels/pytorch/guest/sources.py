"""Importing and building the user's code or a rewrite, alike in the judge's process and in a candidate's."""

# pyright: reportMissingImports=false

import fcntl
import functools
import hashlib
import linecache
import os
import random
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ....records.errors import InputError, suggest
from ..messages import Code, Problem
from .tensors import same_bits

BUILD_SEED = 42


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed % 2**32)


def tf32_allowed() -> tuple[bool, bool]:
    """In matrix products, and in convolutions."""
    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    try:
        return matmul.allow_tf32, cudnn.allow_tf32
    except RuntimeError:  # The older switches refuse to be read once the newer ones were set.
        return matmul.fp32_precision == "tf32", cudnn.conv.fp32_precision == "tf32"


def allow_tf32(matmul: bool, convolution: bool) -> None:
    now = tf32_allowed()
    if matmul != now[0]:
        torch.backends.cuda.matmul.allow_tf32 = matmul
    if convolution != now[1]:
        torch.backends.cudnn.allow_tf32 = convolution


def is_out_of_memory(error: BaseException | None) -> bool:
    """A compiler wraps the error of a kernel that it tries."""
    while error and not isinstance(error, (torch.cuda.OutOfMemoryError, MemoryError)):
        error = error.__cause__ or error.__context__
    return error is not None


def trace(error: BaseException) -> str:
    """Its traceback, from the first frame that is not ours."""
    frames, ours = error.__traceback__, str(Path(__file__).parent)
    while frames and frames.tb_next and frames.tb_frame.f_code.co_filename.startswith(ours):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def import_code(code: Code) -> ModuleType:
    """Run its text as the module that its path would be, so that plain and relative imports find its neighbours."""
    path = Path(code.path).absolute()
    root, packages = path.parent, []
    while (root / "__init__.py").exists() and root.name.isidentifier():
        packages.insert(0, root.name)
        root = root.parent
    sys.path[:0] = [folder for folder in dict.fromkeys([str(path.parent), str(root)]) if folder not in sys.path]
    name = ".".join([*packages, path.stem if path.stem.isidentifier() else "mctl_source"])
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    sys.modules[name] = module = ModuleType(name)
    module.__file__, module.__package__ = str(path), ".".join(packages)
    # Triton and tracebacks read the source from here. With no time of change, the entry is never read again from disk.
    linecache.cache[str(path)] = (len(code.text), None, code.text.splitlines(keepends=True), str(path))
    seed_all(BUILD_SEED)
    exec(compile(code.text, str(path), "exec", dont_inherit=True), vars(module))
    return module


def look_up(module: ModuleType, name: str) -> Any:  # noqa: ANN401 - a function, a class or a module
    if not callable(found := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError.at(module.__file__ or "", name, "the file defines no such callable", suggest(name, known))
    return found


class Source:
    """The source is the user's file, imported, with the problem's precision settings in force."""

    def __init__(self, problem: Problem, device: str) -> None:
        self._problem, self._device = problem, device
        self.takes: dict[int, str] = {}
        """For each shape whose arguments have been drawn, their form as in a `Call`."""
        _separate_extension_builds()
        self.module = import_code(problem.original)
        self.apply_settings()

    def apply_settings(self) -> None:
        if self._problem.tf32 is not None:
            allow_tf32(self._problem.tf32, self._problem.tf32)

    def build(self, module: ModuleType, name: str) -> Any:  # noqa: ANN401 - a function or a module
        """A class is made on the host and then moved, so that the same seed gives a rewrite the same weights."""
        built = look_up(module, name)
        if isinstance(built, type):
            seed_all(BUILD_SEED)
            given = look_up(self.module, self._problem.init_inputs)() if self._problem.init_inputs else ()
            arguments = [value.to(self._device) if isinstance(value, torch.Tensor) else value for value in given]
            seed_all(BUILD_SEED)
            built = built(*arguments)
        if isinstance(built, torch.nn.Module):
            built.to(self._device)
            if self._problem.training is not None:
                built.train(self._problem.training)
        return built


def weights_of(built: Any) -> dict[str, torch.Tensor]:  # noqa: ANN401 - a function or a module
    if not isinstance(built, torch.nn.Module):
        return {}
    return {**dict(built.named_parameters()), **dict(built.named_buffers())}


def match_weights(ours: dict[str, torch.Tensor], originals: dict[str, torch.Tensor]) -> dict[str, str]:
    """For each of a rewrite's weights that stands for one of the original's, the name of that one."""
    matched: dict[str, str] = {}
    for by_name, by_value in ((True, True), (False, True), (True, False)):
        for name, weight in ours.items():
            for other in [name] if by_name else originals:
                if name in matched or other not in originals or other in matched.values():
                    continue
                alike = (weight.shape, weight.dtype) == (originals[other].shape, originals[other].dtype)
                if alike and (not by_value or same_bits(weight, originals[other])):
                    matched[name] = other
    return matched


class Training:
    """This switches a module between its own values of `training`, which may differ inside it, and the other one."""

    def __init__(self, built: object) -> None:
        self._module: Any = built if isinstance(built, torch.nn.Module) else None
        self._own = [(part, part.training) for part in self._module.modules()] if self._module is not None else []
        self.value: bool | None = self._own[0][1] if self._own else None
        self._flipped = False

    def flip(self, flipped: bool) -> None:
        if self._own and flipped != self._flipped:
            self._flipped = flipped
            self._module.train(self.value != flipped)
            for part, value in () if flipped else self._own:
                part.training = value


def _separate_extension_builds() -> None:
    """torch builds all extensions of one name in one folder, under a lock that a killed process leaves behind."""
    try:
        from torch.utils import cpp_extension
    except ImportError:  # It needs setuptools.
        return
    cpp_extension.load = _in_own_folder(cpp_extension.load)
    cpp_extension.load_inline = _in_own_folder(cpp_extension.load_inline)


def _in_own_folder(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_there(*arguments: object, **keywords: object) -> object:
        keywords.pop("build_directory", None)
        key = repr((arguments, sorted(keywords.items()), sys.executable, torch.__version__))
        folder = Path(os.environ["TORCH_EXTENSIONS_DIR"], hashlib.sha256(key.encode()).hexdigest()[:24])
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "mctl.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (folder / "lock").unlink(missing_ok=True)
            return load(*arguments, **keywords, build_directory=str(folder))

    return load_there
