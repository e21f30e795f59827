"""A Triton or TileLang compile, in a guest of a compile worker.

The guest imports the language once, and forks for each compile. So nothing that the user's Python does, and no
crash in LLVM, reaches the next one.
"""

import ast
import importlib.util
import os
import pickle
import re
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from ....system.worker import Worker, WorkerDiedError, WorkerKilledError
from ...compile.messages import Compiled, Request

_PARENT_PACKAGES = 4  # How far up a relative import may go.

CompileCalls = Callable[[Request, Path], object]
"""The path is of the file that holds what the process prints."""
_FOLDERS = ("TRITON_CACHE_DIR", "TRITON_HOME", "TILELANG_CACHE_DIR", "TMPDIR")
_OUTPUT_CHARACTERS = 4000
_PURE_MODULES = re.compile(  # Those of the standard library that tell nothing of the machine.
    "__future__|abc|collections|contextlib|copy|dataclasses|enum|fractions|functools|inspect|itertools|json|logging"
    "|math|numbers|operator|re|string|struct|types|typing|warnings"
)


class Guest(NamedTuple):
    """A guest is a process of the project's Python, which has imported one language."""

    label: str
    package: str
    module: str
    """Ours, with a function `compile_calls`. Importing it imports the language."""
    ignored: str
    """A pattern of the variables that change what is built, behind the back of the cache and of the approval."""
    variables: tuple[tuple[str, str], ...] = ()


_started: dict[tuple[str, Guest], Worker] = {}


def compile_in_guest(request: Request, guest: Guest) -> Any:  # noqa: ANN401 - what the guest's module returns
    """For the compile worker, with which the guest ends. Text in reply says why the language cannot work here."""
    python = request.python or sys.executable
    try:
        if (python, guest) not in _started:
            _started[python, guest] = Worker([python, str(Path(__file__).with_name("guest.py"))])
        return _started[python, guest].call((request, guest), None)
    except WorkerKilledError:
        os.kill(os.getpid(), signal.SIGKILL)  # So the pool sees it too, and tries again.
    except (OSError, WorkerDiedError) as error:
        _started.pop((python, guest), None)
        return f"{python}: {error}"


@cache
def _load(guest: Guest) -> CompileCalls:
    for name in [each for each in os.environ if re.fullmatch(guest.ignored, each)]:
        del os.environ[name]
    os.environ.update(guest.variables)
    warnings.simplefilter("ignore")  # A language's notices of its next release would fill each failure's log.
    return importlib.import_module(guest.module).compile_calls


def compile_in_fork(request: Request, guest: Guest) -> object:
    """For the guest."""
    spec = importlib.util.find_spec(guest.package)
    if spec and spec.origin and (folder := Path(spec.origin).parent).resolve() != Path(request.library).resolve():
        return f"{sys.executable} imports it from {folder}, and not from {request.library}"
    try:
        compile_calls = _load(guest)
    except Exception as error:  # A release that we do not know may raise anything.
        return f"{type(error).__name__}: {error}"
    try:
        # The language's own cache is this folder too, so it is never stale and never grows.
        with tempfile.TemporaryDirectory(dir=request.scratch, prefix="tiles-") as name:
            folder = Path(name)
            if not (child := os.fork()):
                _compile_and_exit(compile_calls, request, folder)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            if status == -signal.SIGKILL:
                os.kill(os.getpid(), signal.SIGKILL)  # Out of memory, which the pool knows from a fault of the code.
            if not status and (folder / "result").exists():
                return pickle.loads((folder / "result").read_bytes())
            how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            printed = (folder / "output").read_text(errors="replace")[-_OUTPUT_CHARACTERS:]
            return Compiled(f"error: {guest.label} {how}\n{printed}".strip())
    except OSError as error:
        return f"cannot use {request.scratch}: {error.strerror}"


def _compile_and_exit(compile_calls: CompileCalls, request: Request, folder: Path) -> None:
    status = 1
    try:
        output = os.open(folder / "output", os.O_WRONLY | os.O_CREAT)
        for stream in (1, 2):
            os.dup2(output, stream)
        os.chdir(folder)
        os.environ.update(dict.fromkeys(_FOLDERS, str(folder)))
        tempfile.tempdir = str(folder)
        (folder / "result").write_bytes(pickle.dumps(compile_calls(request, folder / "output")))
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def import_source(path: Path, folders: tuple[str, ...]) -> ModuleType:
    """As a member of made-up packages, so that both plain and relative imports find its neighbours."""
    sys.dont_write_bytecode = True
    sys.path[:0] = folders
    name = ""
    for folder in reversed(path.parents[:_PARENT_PACKAGES]):
        name = f"{name}.mctl_folder".lstrip(".")
        sys.modules[name] = package = ModuleType(name)
        package.__path__ = [str(folder)]
    spec = importlib.util.spec_from_file_location(f"{name}.mctl_source", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def is_pinned(module: str, request: Request, packages: tuple[str, ...]) -> bool:
    """Whether the cache's key covers it. An installed package may change under the same key."""
    file = getattr(sys.modules[module], "__file__", None) or ""
    if file.startswith(request.scratch):
        return not any(map(_reads_outside, ast.walk(ast.parse(Path(file).read_bytes()))))
    known = (*packages, *sys.stdlib_module_names)
    return not file or module.partition(".")[0] in known


def _reads_outside(node: ast.AST) -> bool:
    """Whether the user's Python may take a value from a file, a variable of the environment or the like."""
    match node:
        case ast.Import(names=names):
            modules = {each.name.partition(".")[0] for each in names}
        case ast.ImportFrom(module=str(name), level=0):
            modules = {name.partition(".")[0]}
        case _:
            return isinstance(node, ast.Name) and node.id in ("open", "__import__")
    return not all(map(_PURE_MODULES.fullmatch, modules & sys.stdlib_module_names))
