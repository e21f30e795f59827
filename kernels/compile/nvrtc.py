"""NVRTC through cuda-python. Only a compile worker imports this."""

import os
import re
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cuda.bindings.nvrtc as nvrtc  # pyright: ignore[reportMissingImports] - a compiled module without stubs
from cuda import pathfinder

from ..cpp.names import address_of, demangle, type_of
from .messages import Compiled, Entry, Identity, Request

_OK = nvrtc.nvrtcResult.NVRTC_SUCCESS
# Its mangled name spells out the kernel's argument types. The kernel's own does not if it is extern "C".
_SIGNATURE = "mctl_signature"
_SIGNATURE_PROBE = f"\ntemplate <class> __device__ char {_SIGNATURE};\n".encode()
_NAME_MAP = "__nv_name_map"  # The file in which NVRTC reports a kernel or a symbol that it cannot find.


def identify() -> Identity | str:
    """Text in reply says why NVRTC cannot be loaded."""
    try:
        return _identity()
    except (RuntimeError, OSError, pathfinder.DynamicLibNotFoundError) as error:
        return str(error).strip().splitlines()[0]


@cache
def _identity() -> Identity:
    _, major, minor = nvrtc.nvrtcVersion()
    _, architectures = nvrtc.nvrtcGetSupportedArchs()
    library = Path(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path or "").resolve()
    # A wheel and a toolkit both keep their headers beside the library. Those of another version may not compile.
    include = library.parent.parent / "include"
    if not (include / "cuda_fp16.h").is_file():
        include = Path(pathfinder.find_nvidia_header_directory("cudart") or include)
    cccl = include / "cccl"
    if not cccl.is_dir():
        cccl = Path(pathfinder.find_nvidia_header_directory("cccl") or cccl)
    folders = tuple(str(folder) for folder in (include, cccl) if folder.is_dir())
    return Identity((major, minor), str(library), library.stat().st_size, tuple(architectures), folders)


def toolkit_folders() -> tuple[str, ...]:
    return _identity().include


def compile_with_nvrtc(request: Request, source: bytes | None = None) -> Compiled:
    """`source` stands in for the text of the request's file."""
    started = time.process_time()
    source = (source or Path(request.path).read_bytes()) + _SIGNATURE_PROBE
    _, program = nvrtc.nvrtcCreateProgram(source, os.fsencode(request.path), 0, [], [])
    try:
        kernels = request.kernels
        names = [*map(address_of, kernels), *(f"&{_SIGNATURE}<{type_of(kernel)}>" for kernel in kernels)]
        names += (f"&{name}" for name in request.symbols)
        for name in dict.fromkeys(names):
            nvrtc.nvrtcAddNameExpression(program, name.encode())
        # NVRTC's own cache starts the driver in every worker, and a hit in it prints no register counts.
        options = [*request.options, "--ptxas-options=-v", "--no-cache"]
        options += (f"-I{each}" for each in (*request.include, *toolkit_folders()))
        (result,) = nvrtc.nvrtcCompileProgram(program, len(options), [os.fsencode(option) for option in options])
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).replace(b"\0", b"")
        text = log.decode(errors="replace").strip()
        if result != _OK:
            bad_option = result == nvrtc.nvrtcResult.NVRTC_ERROR_INVALID_OPTION
            return Compiled(text or result.name, fault="flags" if bad_option else _fault(text, request))
        lowered = [nvrtc.nvrtcGetLoweredName(program, name.encode())[1].decode() for name in names]
        types = (demangle(probe).partition("<")[2][:-1].strip() for probe in lowered[len(kernels) : 2 * len(kernels)])
        cubin = _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        ptx = _fetch(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0") if request.keep_ptx else b""
        entries, symbols = tuple(map(Entry, lowered, types)), tuple(lowered[2 * len(kernels) :])
        seconds = time.process_time() - started
        return Compiled(text, cubin, entries, symbols, ptx=ptx.decode(errors="replace"), processor_seconds=seconds)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: object, size: Callable[..., tuple[object, int]], get: Callable[..., object]) -> bytes:
    data = bytearray(size(program)[1])
    if data:
        get(program, data)
    return bytes(data)


def _fault(log: str, request: Request) -> str | None:
    errors = re.findall(r"^(?!.*detected in)(.* error.*)\n?(.*)", log, re.MULTILINE)
    if not errors or not all(line.startswith(_NAME_MAP) for line, _ in errors):
        return None
    quoted = {code.strip().rpartition(" ")[2] for _, code in errors}
    return "symbols" if quoted & {f"&{name}" for name in request.symbols} else "kernel"
