"""Finding a ptxas or an nvcc that takes controls."""

import os
import re
import shlex
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from ...records.errors import InfrastructureError
from ...system.cuda_tools import chosen_tool, find_cuda_tool, in_named_toolkits, in_nvcc_wheel, on_path, pip_install
from ...system.run import run
from .acf import AnyPath, toolkit_release
from .releases import cache_folder

CompilerName = Literal["ptxas", "nvcc"]

# The first release with --apply-controls.
FIRST_RELEASE = "13.3"
# Printing a version takes milliseconds; this allows for a cold network disk.
VERSION_TIMEOUT_S = 30.0


@dataclass(frozen=True)
class Tool:
    """A tool is a compiler on this machine. `version` is whole (`13.3.73`), and `release` its first two numbers."""

    name: CompilerName
    path: Path
    version: str

    @property
    def release(self) -> str:
        return toolkit_release(self.version)

    @property
    def takes_controls(self) -> bool:
        return _numbers(self.release) >= _numbers(FIRST_RELEASE)

    def __str__(self) -> str:
        return f"{self.name} {self.version} ({self.path})"


def find_tool(name: CompilerName, path: AnyPath | None = None, *, version: str | None = None) -> Tool:
    """The compiler at `path`, or else at `MCTL_PTXAS` or `MCTL_NVCC`, or else the best one installed.

    The best is the first of release `version`, or failing that the first that takes controls, among NVIDIA's wheel,
    PATH, CUDA_HOME and our cache. Raises InfrastructureError unless the one chosen takes controls.
    """
    variable = f"MCTL_{name.upper()}"
    wanted = toolkit_release(version or FIRST_RELEASE)
    release = max(wanted, FIRST_RELEASE, key=_numbers)
    # In a folder of its own, since torch pins another release of the same package.
    folder = shlex.quote(str(cache_folder() / f"cuda-{release}"))
    install = (
        f"{pip_install(sys.executable, bool(find_spec('pip')))} --target {folder} 'cuda-toolkit[nvcc]=={release}.*'"
    )
    fix = f"run `{install}`, or set {variable} to the {name} of CUDA {release}"
    order = [in_nvcc_wheel, on_path, in_named_toolkits, _installed_apart]
    chosen = path or os.environ.get(variable)
    found: list[Tool] = []
    for place in chosen_tool(chosen) if chosen else find_cuda_tool(name, order):
        if tool := _identify(name, place, place.stat().st_mtime_ns):
            found.append(tool)
            if tool.takes_controls and (version is None or tool.release == wanted):
                return tool
    if chosen and not found:
        raise InfrastructureError(f"{chosen} is not a working {name}", f"correct the path, or {fix}")
    if usable := [tool for tool in found if tool.takes_controls]:
        return usable[0]
    problem = f"{found[0]} is too old" if found else f"no {name} was found"
    raise InfrastructureError(f"{problem}: compiler controls need CUDA {FIRST_RELEASE} or later", fix)


def _installed_apart(name: str) -> list[Path]:
    return sorted(cache_folder().glob(f"cuda-*/nvidia/cu*/bin/{name}"))


@cache
def _identify(name: CompilerName, path: Path, _modified_ns: int) -> Tool | None:
    status, output = run([str(path), "--version"], VERSION_TIMEOUT_S)
    match = re.search(r"release \d+\.\d+, V(\d+(?:\.\d+)+)", output)
    return Tool(name, path, match[1]) if status == 0 and match and f"{name}: " in output else None


def _numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))
