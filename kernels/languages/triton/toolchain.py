"""Which Triton a Python has, found without running either, and how a compile worker runs it."""

import os
from pathlib import Path

from ...compile.messages import Compiled, Identity, Request
from ..tiles.environments import Package, require_package
from ..tiles.worker import Guest, compile_in_guest

OLDEST, NEWEST_TESTED = "3.5", "3.9"
TOOL_VARIABLES = ("TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH", "TRITON_LIBDEVICE_PATH")
_FUSION_VARIABLES = ("TRITON_DEFAULT_FP_FUSION", "TRITON_FORCE_DISABLE_FP_FUSION")  # They change the results.
_SETTINGS = r"TRITON_.*|MLIR_.*|LLVM_.*|NVPTX_.*|DISABLE_(PTXAS_OPT|LLVM_OPT|MMA_.*)|PTXAS_OPTIONS|USE_IR_LOC"
_ARCHITECTURES = (80, 86, 87, 89, 90, 100, 103, 120, 121)


def package(python: str) -> Package:
    """Raises InfrastructureError."""
    return require_package("triton", "Triton", OLDEST, python)


def identify(python: str) -> Identity:
    """Raises InfrastructureError."""
    found = package(python)
    named = (Path(os.environ[each]) for each in TOOL_VARIABLES if each in os.environ)
    size = sum(each.stat().st_size for each in (*found.folder.glob("_C/libtriton*"), *named) if each.is_file())
    fusion = tuple((each, os.environ[each]) for each in _FUSION_VARIABLES if each in os.environ)
    return Identity(found.version, str(found.folder), size, _ARCHITECTURES, release=found.release, variables=fusion)


def compile_with_triton(request: Request) -> Compiled | str:
    ignored = f"(?!({'|'.join(TOOL_VARIABLES + _FUSION_VARIABLES)})$)({_SETTINGS})"
    return compile_in_guest(request, Guest("Triton", "triton", f"{__package__}.jit", ignored))
