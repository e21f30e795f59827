"""Triton's own JIT, run as far as the cubin, with no GPU and no torch. It runs the user's Python.

Each call goes through `JITFunction.run` as a warm-up, so types, heuristics and specialisation are Triton's own.
"""

# pyright: reportMissingImports=false, reportAttributeAccessIssue=false, reportArgumentType=false

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

import triton
import triton.language as tl
import triton.runtime.cache
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import make_backend
from triton.runtime.jit import mangle_type
from triton.tools.tensor_descriptor import TensorDescriptor

from ...compile.messages import Compiled, Entry, Fields, Request
from ...dtypes import DTYPES
from ..tiles.failures import explain
from ..tiles.worker import import_source, is_pinned
from .options import UNLAUNCHABLE
from .ptx import merged
from .shared import Kernel, SharedBuilds

if TYPE_CHECKING:
    from ....records.build import TileArgument, TileCall

_ELEMENTS = {"bool": "int1", "float8_e4m3": "float8e4nv", "float8_e5m2": "float8e5"}
_NUMBERS = {"u1": "bool", "i1": "bool", "fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_NUMBERS |= {f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}
_ALLOCATION_ALIGNMENT = 256
_TENSOR_MEMORY_COLUMNS = 512
_MAP_TYPES = {8: 10, 9: 8, 10: 9}  # Where the card's numbers for the types are not the driver's.
_MAP_BYTES = 128
_make_cubin = CUDABackend.make_cubin


class _NoCard:
    """Stands for Triton's driver, which the JIT and `tl.target_info` ask what to build for."""

    def __init__(self, target: GPUTarget) -> None:
        self._target = target

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0


class _Tensor:
    """As much of a contiguous tensor as the JIT and the usual heuristics ask for."""

    def __init__(self, dtype: str, shape: tuple[int, ...], offset_bytes: int) -> None:
        torch = sys.modules.get("torch")  # A heuristic that compares with its types has imported it.
        self.dtype = (
            getattr(torch, dtype.replace("e4m3", "e4m3fn")) if torch else getattr(tl, _ELEMENTS.get(dtype, dtype))
        )
        self.shape, self.ndim, self._element = shape, len(shape), DTYPES[dtype].size
        self._offset_bytes = offset_bytes

    def data_ptr(self) -> int:
        return _ALLOCATION_ALIGNMENT + self._offset_bytes

    def element_size(self) -> int:
        return self._element

    def numel(self) -> int:
        return math.prod(self.shape)

    def size(self, axis: int | None = None) -> int | tuple[int, ...]:
        return self.shape if axis is None else self.shape[axis]

    def stride(self, axis: int | None = None) -> int | tuple[int, ...]:
        strides = tuple(math.prod(self.shape[each + 1 :]) for each in range(self.ndim))
        return strides if axis is None else strides[axis]

    def is_contiguous(self) -> bool:
        return True


def _warm_up() -> None:
    # Its own key is a hash of its whole library, for a cache that here lasts only as long as one compile.
    triton.runtime.cache.triton_key = lambda: triton.__version__
    # Its first look at an argument imports torch, if that is installed: seconds on every compile, and no caching.
    sys.meta_path.insert(0, hiding := SimpleNamespace(find_spec=_without_torch))
    try:
        mangle_type(0)
    finally:
        sys.meta_path.remove(hiding)


def _without_torch(name: str, *_: object) -> None:
    if name == "torch":
        raise ModuleNotFoundError(name)


def compile_calls(request: Request, output: Path) -> Compiled:
    """`output` holds what this process prints, which is where Triton's passes report."""
    target = GPUTarget("cuda", request.capability, 32)
    triton.runtime.driver.set_active(_NoCard(target))
    triton.autotune = _without_autotuning
    CUDABackend.make_cubin = lambda *_: b""  # One run of ptxas builds all of them, later.
    shared = SharedBuilds(request)
    triton.compiler.compile = shared.compile
    loaded = set(sys.modules)
    try:
        module = import_source(Path(request.path), request.include)
        kernels = [_specialise(module, call) for call in request.calls]
        # The JIT hands back the same object for calls that it specialises alike.
        distinct = list(dict.fromkeys(kernels))
        launches = tuple(_launch(*each, distinct.index(each[0])) for each in zip(kernels, request.calls, strict=True))
        ptx, names = merged([(each.name, each.ptx) for each in distinct])
        cubin, log = _assemble(ptx, distinct, target, shared)
    except BaseException as error:  # The user's Python may raise anything.
        return Compiled(explain(error, request, output.read_text(errors="replace")))
    entries = tuple(Entry(name, parameters=tuple(_declared(each))) for name, each in zip(names, distinct, strict=True))
    reusable = all(is_pinned(name, request, ("triton",)) for name in sys.modules.keys() - loaded)
    if reusable:
        shared.keep()
    return Compiled(log, cubin, entries, ptx=ptx if request.keep_ptx else "", launches=launches, reusable=reusable)


def _without_autotuning(*_: object, **__: object) -> Callable[[object], object]:
    return lambda kernel: kernel


def _descriptor(base: _Tensor, block: tuple[int, ...]) -> TensorDescriptor:
    """Without the constructor, which asks for more of a tensor. The target has checked the rows."""
    made = object.__new__(TensorDescriptor)
    vars(made).update(base=base, shape=list(base.shape), strides=list(base.stride()), block_shape=list(block))
    return made


def _value(argument: TileArgument) -> object:
    if argument.block and argument.shape:
        return _descriptor(_Tensor(argument.dtype, argument.shape, 0), argument.block)
    if argument.shape is not None:
        return _Tensor(argument.dtype, argument.shape, argument.offset_bytes)
    if isinstance(argument.value, str) and re.fullmatch(r"tl\.\w+", argument.value):
        return getattr(tl, argument.value[3:])
    return None if argument.value == "None" else argument.value


def _specialise(module: ModuleType, call: TileCall) -> Kernel:
    function = getattr(module, call.kernel)
    if not isinstance(function, triton.KernelInterface):
        raise TypeError(f"`{call.kernel}` is not a @triton.jit function")
    return function.run(grid=(1,), warmup=True, **{name: _value(each) for name, each in call.arguments.items()})


def _passed(kernel: Kernel) -> Iterator[tuple[str, str]]:
    return ((name, kind) for name, kind in kernel.signature.items() if kind != "constexpr")


def _launch(kernel: Kernel, call: TileCall, entry: int) -> Fields:
    found = SimpleNamespace(**kernel.metadata)
    for name, (usual, what) in UNLAUNCHABLE.items():
        if getattr(found, name) != usual:
            raise NotImplementedError(f"{what} cannot be launched")
    if (found.tmem_size or 0) > _TENSOR_MEMORY_COLUMNS:
        raise ValueError(f"it needs {found.tmem_size} columns of tensor memory; the limit is {_TENSOR_MEMORY_COLUMNS}")
    if found.profile_scratch_size or (found.global_scratch_align or 0) > _ALLOCATION_ALIGNMENT:
        raise NotImplementedError("a kernel that is instrumented by Triton's profiler cannot be launched")
    for name, kind in _passed(kernel):
        if name not in call.arguments:
            raise NotImplementedError(f"`{name}` is passed at each launch, so it needs an entry in `args`")
        if (kind not in _NUMBERS) != (call.arguments[name].shape is not None):
            raise TypeError(f"`{name}` is annotated as {kind}, which its entry in `args` is not")
    return {
        "entry": entry,
        "warps": found.num_warps,
        "shared_bytes": found.shared,
        "scratch_bytes": found.global_scratch_size or 0,
        "parameters": tuple((name, _NUMBERS.get(kind, "")) for name, kind in _passed(kernel)),
        "descriptors": dict(_descriptors(kernel)),
    }


def _descriptors(kernel: Kernel) -> Iterator[tuple[str, dict[str, Any]]]:
    """As `make_tensordesc_arg` of Triton's launcher takes them."""
    names = [name for name, kind in _passed(kernel) if kind.startswith("tensordesc")]
    for name, found in zip(names, kernel.metadata.get("tensordesc_meta") or [None] * len(names), strict=True):
        if found is None:
            yield name, {"flags": 1 + any(f.name == "round_f32_to_tf32" for f in dataclasses.fields(TensorDescriptor))}
        elif found["fp4_padded"]:
            raise NotImplementedError(f"`{name}` is a descriptor of padded 4-bit numbers, which cannot be passed")
        else:
            data_type = _MAP_TYPES.get(found["elem_type"], found["elem_type"])
            yield name, {"box": tuple(found["block_size"][::-1]), "data_type": data_type, "swizzle": found["swizzle"]}


def _declared(kernel: Kernel) -> Iterator[tuple[str, int]]:
    descriptors = dict(_descriptors(kernel))
    for name, kind in (*_passed(kernel), ("global_scratch", "*i8"), ("profile_scratch", "*i8")):
        if (own := descriptors.get(name)) is None:
            yield f"{name}: {kind}", 8 if kind.startswith("*") else DTYPES[_NUMBERS[kind]].size
            continue
        rank = kind.partition("[")[2].partition("]")[0].count(",") + 1
        first = [_MAP_BYTES] if "box" in own else [8] * (1 + 2 * rank) + [1] * own["flags"]
        yield from ((f"{name}.{at}: {kind}", size) for at, size in enumerate([*first, *[4] * rank, *[8] * rank]))


def _assemble(ptx: str, kernels: list[Kernel], target: GPUTarget, shared: SharedBuilds) -> tuple[bytes, str]:
    """With Triton's ptxas and its command line. The log holds the registers and the spills."""
    backend = make_backend(target)
    options, *others = {(each.metadata["enable_fp_fusion"], each.metadata["ptx_options"]) for each in kernels}
    if others:
        raise NotImplementedError("`enable_fp_fusion` and `ptx_options` must be the same on every shape")
    parsed = backend.parse_options({"enable_fp_fusion": options[0], "ptx_options": options[1]})
    triton.knobs.nvidia.dump_ptxas_log = True

    def assemble() -> bytes:
        with contextlib.redirect_stdout(io.StringIO()) as log:
            cubin = _make_cubin(backend, ptx, {}, parsed, target.arch)
        return log.getvalue().strip().encode() + b"\0" + cubin

    log, _, cubin = shared.part((ptx, options), assemble).partition(b"\0")
    return cubin, log.decode()


_warm_up()
