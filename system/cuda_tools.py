"""Finding the programs of the CUDA toolkit. Each caller lists the places to look in, in its own order."""

import os
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import metadata
from pathlib import Path

Place = Callable[[str], Iterable[Path]]
"""A place gives the paths at which it may hold the program of a name."""


def find_cuda_tool(name: str, order: Iterable[Place]) -> Iterator[Path]:
    """Each installed program of that name. A later place is searched only if the caller asks for more."""
    return (path.absolute() for place in order for path in place(name) if shutil.which(path))


def chosen_tool(program: str | os.PathLike[str]) -> list[Path]:
    """The one that the user names, by its path or as a command on the PATH, if it is installed."""
    found = shutil.which(Path(program).expanduser())
    return [Path(found).absolute()] if found else []


def pip_install(python: str, has_pip: bool) -> str:
    """The start of a command that installs for that Python. An environment that uv made has no pip."""
    return f"{shlex.quote(python)} -m pip install" if has_pip else f"uv pip install --python {shlex.quote(python)}"


def on_path(name: str) -> list[Path]:
    # Relative entries are skipped: the current folder may be a repository that the user has not read.
    return [Path(folder, name) for folder in os.get_exec_path() if Path(folder).is_absolute()]


def in_named_toolkits(name: str) -> list[Path]:
    return [Path(home, "bin", name) for home in map(os.environ.get, ("CUDA_HOME", "CUDA_PATH")) if home]


def in_toolkits(name: str) -> list[Path]:
    return [*in_named_toolkits(name), Path("/usr/local/cuda/bin", name)]


def in_first_toolkit(name: str) -> list[Path]:
    return in_toolkits(name)[:1]


def in_nvcc_wheel(name: str) -> tuple[Path, ...]:
    return _in_wheel("nvidia-cuda-nvcc", name)


def in_nvdisasm_wheel(name: str) -> tuple[Path, ...]:
    return _in_wheel("nvidia-cuda-nvdisasm", name)


@cache
def _in_wheel(package: str, name: str) -> tuple[Path, ...]:
    files = (file for wheel in metadata.distributions(name=package) for file in wheel.files or ())
    return tuple(Path(file.locate()) for file in files if file.parts[-2:] == ("bin", name))
