"""Finding CUPTI, and building the injected library against it."""

import hashlib
import os
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import platformdirs

from ...records.errors import InfrastructureError
from ...system.cuda_tools import find_cuda_tool, in_toolkits, on_path
from ...system.run import run
from ...system.scratch import write_atomically

SOURCE = Path(__file__).with_name("injected") / "injection.cpp"
_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC", "-fno-exceptions", "-pthread", "-Wl,--as-needed,-z,nodelete")
_WHEELS = ("nvidia-cuda-cupti", "nvidia-cuda-runtime", "nvidia-cuda-crt")
_BUILD_SECONDS = 120.0


@dataclass(frozen=True)
class Toolchain:
    """A toolchain is what the injected library is built with, and the CUPTI for a program that loads none itself."""

    compiler: Path
    cupti: Path
    include: tuple[Path, ...]
    """CUPTI's own folder comes first. Its headers need CUDA's, which may lie in another."""


def find_toolchain() -> Toolchain:
    if not (compiler := next(find_cuda_tool("g++", [on_path]), None)):
        raise InfrastructureError("watching a program needs g++, which is not on the PATH", "install g++")
    homes = _cuda_homes()
    for home in homes:
        libraries = [path for folder in ("lib", "lib64", "lib/*-gnu") for path in home.glob(f"{folder}/libcupti.so.13")]
        if libraries and (home / "include/cupti_version.h").is_file():
            include = (each / "include" for each in dict.fromkeys([home, *homes]))
            return Toolchain(compiler, libraries[0], tuple(folder for folder in include if folder.is_dir()))
    fix = "pip install 'cuda-toolkit[cupti]', or point CUDA_HOME at a CUDA 13 toolkit"
    raise InfrastructureError("watching a program needs NVIDIA's CUPTI, which was not found", fix)


def _cuda_homes() -> list[Path]:
    wheels = (wheel for name in _WHEELS for wheel in metadata.distributions(name=name))
    homes = [Path(str(wheel.locate_file("nvidia/cu13"))).absolute() for wheel in wheels]
    for nvcc in [*in_toolkits("nvcc"), *find_cuda_tool("nvcc", [on_path])]:
        toolkit = Path(os.path.realpath(nvcc)).parent.parent
        homes += [toolkit / "extras/CUPTI", toolkit]
    return homes


def built_library(toolchain: Toolchain, scratch: Path) -> Path:
    """From the cache, or else built in `scratch` and kept."""
    version = (toolchain.include[0] / "cupti_version.h").read_bytes()
    sources = [path.read_bytes() for path in (SOURCE, *sorted(SOURCE.parent.glob("*.h")))]
    digest = hashlib.sha256(repr((sources, version, _FLAGS, platform.machine(), platform.libc_ver())).encode())
    kept = platformdirs.user_cache_path("mctl").absolute() / "capture" / f"injection-{digest.hexdigest()[:16]}.so"
    if kept.is_file():
        return kept
    built = scratch / kept.name
    include = (f"-I{folder}" for folder in toolchain.include)
    command = [str(toolchain.compiler), *_FLAGS, *include, str(SOURCE), "-o", str(built), "-ldl"]
    status, output = run(command, _BUILD_SECONDS, folder=scratch, scratch=scratch)
    if status != 0:
        reason = next((line for line in output.splitlines() if "error" in line), output[-300:])
        fix = "check that g++ works, and pip install 'cuda-toolkit[cupti,cudart,crt]'"
        raise InfrastructureError(f"g++ cannot build the library that watches a program: {reason}", fix)
    try:
        write_atomically(kept, built.read_bytes())
    except OSError:  # A cache that cannot be written only costs the next run a build.
        return built
    return kept
