"""Which TileLang a Python has, found without running either, and how a compile worker runs it and then nvcc."""

import tempfile
from pathlib import Path

from ...compile import nvcc
from ...compile.messages import Compiled, Identity, Lowered, Request
from ..tiles.environments import Package, require_package
from ..tiles.worker import Guest, compile_in_guest

OLDEST, NEWEST_TESTED = "0.1.12", "0.1.16"
_OLDEST_ARCHITECTURE = 80


def package(python: str) -> Package:
    """Raises InfrastructureError."""
    return require_package("tilelang", "TileLang", OLDEST, python, also="'torch>=2.11'")


def identify(python: str) -> Identity:
    """The version is nvcc's, and the release TileLang's. Raises InfrastructureError."""
    (folder, release), compiler = package(python), nvcc.identify()
    size = compiler.library_bytes + sum(each.stat().st_size for each in folder.glob("lib/*.so"))
    architectures = tuple(each for each in compiler.architectures if each >= _OLDEST_ARCHITECTURE)
    return compiler._replace(library=str(folder), library_bytes=size, architectures=architectures, release=release)


def compile_with_tilelang(request: Request) -> Compiled | str:
    # TileLang reads these as it is imported. With no card in sight, it builds the same code on every machine.
    variables = (("CUDA_HOME", str(Path(request.program).resolve().parents[1])), ("CUDA_VISIBLE_DEVICES", ""))
    guest = Guest("TileLang", "tilelang", f"{__package__}.lowering", r"TILELANG_.*|TL_.*|TVM_.*|LLVM_.*", variables)
    if not isinstance(lowered := compile_in_guest(request, guest), Lowered):
        return lowered
    include = tuple(flag[2:] for flag in lowered.flags if flag.startswith("-I"))
    options = tuple(flag for flag in lowered.flags if not flag.startswith("-I"))
    with tempfile.TemporaryDirectory(dir=request.scratch, prefix="tiles-") as folder:
        (path := Path(folder, "tilelang.cu")).write_text(lowered.source, encoding="utf-8")
        own = request._replace(path=str(path), kernels=lowered.kernels, options=options, include=include)
        built = nvcc.compile_with_nvcc(own)
    log = built.log.replace(str(path), "TileLang's CUDA")
    return built._replace(log=log, fault=None, programs=lowered.programs, reusable=lowered.reusable)
