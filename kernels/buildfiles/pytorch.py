"""The header folders and flags with which PyTorch builds an extension: by its build.ninja or its installation."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..cpp.source import absolute
from . import search
from .compile_commands import InheritedFlags, is_same_file, read_command

_HEADERS = ("torch/", "ATen/", "c10/")
# What torch.utils.cpp_extension passes to nvcc for every extension.
_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "-DTORCH_API_INCLUDE_EXTENSION_H",
    "-DTORCH_EXTENSION_NAME=extension",
    "--expt-relaxed-constexpr",
)
_MOST_PARENTS = 6


def lacks_headers(names: Sequence[str], folders: Sequence[Path]) -> bool:
    """Whether one of these includes is PyTorch's, and in none of the folders."""
    wanted = (name for name in names if name.startswith(_HEADERS))
    return any(not any((folder / name).is_file() for folder in folders) for name in wanted)


def completed(built: InheritedFlags, source: Path) -> InheritedFlags:
    """PyTorch's and Python's folders are the machine's: they are read where they lie."""
    for ninja in _ninja_files(source):
        if found := _from_ninja(ninja, source):
            theirs = [each for each in found.include if _is_installed(each)]
            own = [each for each in found.include if each not in theirs]
            return replace(found, include=own, system=[*theirs, *found.system])
    for prefix in _environments(source):
        for headers in sorted(prefix.glob("lib/python3*/*-packages/torch/include")):
            system = [headers, headers / "torch/csrc/api/include", *_python_headers(prefix, headers.parents[2].name)]
            standard = [] if any(re.match("--?std", each) for each in built.flags) else [_standard(headers.parent)]
            own = [each for each in built.flags if each not in _FLAGS]
            return replace(
                built, flags=[*_FLAGS, *standard, *own], system=[*built.system, *filter(Path.is_dir, system)]
            )
    return built


def _ninja_files(source: Path) -> Iterator[Path]:
    """Those of setup.py, and then those of `load`, the newest first."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "torch_extensions")
    loaded = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or cache)
    places = [
        (folder, "build/**/build.ninja") for folder in source.parents[:_MOST_PARENTS] if (folder / "setup.py").is_file()
    ]
    for folder, pattern in (*places, (loaded, "*/build.ninja"), (loaded, "*/*/build.ninja")):
        with suppress(OSError):
            yield from sorted(folder.glob(pattern), key=lambda each: -each.stat().st_mtime)


def _from_ninja(ninja: Path, source: Path) -> InheritedFlags | None:
    text = os.fsdecode(search.content(ninja))
    compiled = (Path(each.replace("$ ", " ")) for each in re.findall(r"(?m)^build .*: cuda_compile (.+)$", text))
    if not any(is_same_file(each, source) or each.parent == source.parent for each in compiled):
        return None
    try:
        words = shlex.split(" ".join(re.findall(r"(?m)^cuda_(?:post_)?cflags = (.*)$", text)))
    except ValueError:
        return None
    found = read_command(ninja, ninja.parent, ["nvcc", *words])
    # pip builds in an environment of its own, which is gone afterwards.
    return found if any((each / "ATen").is_dir() for each in (*found.include, *found.system)) else None


def _is_installed(folder: Path) -> bool:
    return any(part.endswith("-packages") for part in folder.parts) or (folder / "Python.h").is_file()


def _environments(source: Path) -> Iterator[Path]:
    """The Python installations that the user's program is likely to run in."""
    yield from (Path(value) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (value := os.environ.get(name)))
    yield from (folder / name for folder in source.parents[:_MOST_PARENTS] for name in (".venv", "venv"))
    programs = filter(None, map(shutil.which, ("python", "python3")))
    yield from (absolute(Path(each)).parents[1] for each in programs)
    yield from (Path(sys.prefix), Path.home() / ".local", Path("/usr/local"))


def _python_headers(prefix: Path, version: str) -> list[Path]:
    """A virtual environment has those of the interpreter that it links to."""
    bases = (prefix, Path(os.path.realpath(prefix / "bin" / "python")).parents[1], Path("/usr"))
    return [folder for base in bases if ((folder := base / "include" / version) / "Python.h").is_file()][:1]


def _standard(torch: Path) -> str:
    named = re.findall(rb"-std=c\+\+(\d\d)", search.content(torch / "utils" / "cpp_extension.py"))
    return f"-std=c++{max(named, default=b'17').decode()}"
