"""The kernels that the project's sources define, as a quick look finds them. Nothing is preprocessed or run."""

import ast
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from ...records.errors import InputError
from .workspace import Workspace

# A greeting and each message wait for this, so a large repository is read only near its top.
_MOST_FILES = 60
_MOST_BYTES = 2**18


@dataclass(frozen=True)
class KernelEntry:
    """A kernel entry is a kernel, and the source that defines it."""

    name: str
    source: str
    has_main: bool = False
    """The source is a whole C++ program."""


def kernels_in(workspace: Workspace) -> list[KernelEntry]:
    """Those nearest the top first, and CUDA's before Triton's."""
    paths = (
        path for pattern in ("*.cu", "*.cuh", "*.py") for path in islice(workspace.files(".", pattern), _MOST_FILES)
    )
    return [kernel for path in paths for kernel in kernels_of(workspace, path)]


def kernels_of(workspace: Workspace, path: Path) -> tuple[KernelEntry, ...]:
    with suppress(OSError, InputError):
        if path.stat().st_size <= _MOST_BYTES:
            return _defined(name := workspace.name(path), workspace.read(name))
    return ()


@lru_cache(maxsize=4 * _MOST_FILES)
def _defined(source: str, text: str) -> tuple[KernelEntry, ...]:
    if source.endswith(".py"):
        return tuple(KernelEntry(name, source) for name in _jitted(text))
    from ...kernels.cpp.source_file import SourceFile  # Slow to import, and a project may have no C++.

    file = SourceFile(Path(source), text)
    names = dict.fromkeys(name for kernel in file.kernels for name in kernel.names[:1])
    has_main = bool(names) and any(each.body for each in file.declared.get("main", ()))
    return tuple(KernelEntry(name, source, has_main) for name in names)


def _jitted(text: str) -> list[str]:
    try:
        body = ast.parse(text).body if "triton" in text else []
    except (SyntaxError, ValueError, RecursionError):
        return []
    functions = (node for node in body if isinstance(node, ast.FunctionDef))
    return [
        node.name for node in functions if any(ast.unparse(x).startswith("triton.jit") for x in node.decorator_list)
    ]
