"""A Triton or TileLang compile, in a compile worker.

The worker imports the language once, and forks for each compile. So nothing that the user's Python does, and no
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
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from ...compile.messages import Compiled, Request

_PARENT_PACKAGES = 4  # How far up a relative import may go.

CompileCalls = Callable[[Request, Path], Compiled]
"""The path is of the file that holds what the process prints."""
_FOLDERS = ("TRITON_CACHE_DIR", "TRITON_HOME", "TILELANG_CACHE_DIR", "TMPDIR")
_OUTPUT_CHARACTERS = 4000
_PURE_MODULES = re.compile(  # Those of the standard library that tell nothing of the machine.
    "__future__|abc|collections|contextlib|copy|dataclasses|enum|fractions|functools|inspect|itertools|json|logging"
    "|math|numbers|operator|re|string|struct|types|typing|warnings"
)


def clear_settings(names: str) -> None:
    """Unsets the variables that match. They change what is built, behind the back of the cache and of the approval."""
    for name in [each for each in os.environ if re.fullmatch(names, each)]:
        del os.environ[name]


def compile_in_fork(request: Request, label: str, load: Callable[[], CompileCalls]) -> Compiled | str:
    """`load` imports the language. Text in reply says why that cannot work here."""
    try:
        compile_calls = load()
    except (ImportError, OSError, RuntimeError, AttributeError) as error:
        return str(error)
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
            return Compiled(f"error: {label} {how}\n{printed}".strip())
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
    known = (*packages, "pydantic", *sys.stdlib_module_names)  # Our own records load parts of pydantic on first use.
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
