"""Triton's own JIT, autotuner and heuristics with no GPU, and as much of torch as a launch and the hook need.

Importing it puts both in place. A kernel is not compiled: its launch calls the function in `EFFECTS` under its name.
"""

import ctypes
import os
import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import CompiledKernel
from triton.runtime.jit import JITFunction, mangle_type

os.environ.setdefault("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns where it is not set.
mangle_type(0)  # It looks for torch once, and must not find the stand-in.
EFFECTS = {}
GRIDS = []


class Tensor:
    is_cuda, device = False, "cpu"

    def __init__(self, array, whole=None):
        self.array, self.whole = array, array if whole is None else whole
        self.shape, self.dtype = array.shape, getattr(tl, array.dtype.name)

    def __getitem__(self, index):
        return Tensor(self.array[index], self.whole)

    def data_ptr(self):
        return self.array.ctypes.data

    def element_size(self):
        return self.array.itemsize

    def numel(self):
        return self.array.size

    def stride(self, axis=None):
        strides = tuple(each // self.array.itemsize for each in self.array.strides)
        return strides if axis is None else strides[axis]

    def untyped_storage(self):
        return SimpleNamespace(data_ptr=lambda: self.whole.ctypes.data, nbytes=lambda: self.whole.nbytes)

    def set_(self, storage):
        return Tensor(np.frombuffer((ctypes.c_char * storage.nbytes()).from_address(storage.data_ptr()), "uint8"))

    def cpu(self):
        return Tensor(self.array.copy())

    def zero_(self):
        self.array[...] = 0


Tensor.__module__ = "torch"
torch = sys.modules["torch"] = ModuleType("torch")
torch.Tensor, torch.uint8, torch.is_recording = Tensor, "uint8", False
torch.empty = lambda shape, dtype="float32", device=None: Tensor(np.full(shape, 99, dtype))
torch.rand = lambda *shape: Tensor(np.random.default_rng(sum(shape)).random(shape, "float32"))
torch.cuda = SimpleNamespace(is_initialized=lambda: True, is_current_stream_capturing=lambda: torch.is_recording)


class _Driver:
    def get_current_target(self):
        return GPUTarget("cuda", 90, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_benchmarker(self):
        """Of the configurations, the last is the fastest."""
        return lambda launch, quantiles: [launch() or launch() or 1 / len(GRIDS)] * 3


class _Compiled(CompiledKernel):
    module = function = packed_metadata = None

    def __init__(self, name, signature, warps):
        self.name, self.src = name, SimpleNamespace(signature=signature)
        self.metadata = SimpleNamespace(num_warps=warps, shared=0)

    def _init_handles(self):
        pass

    def launch_metadata(self, *_):
        pass

    def run(self, x, y, z, stream, function, packed, metadata, enter, leave, *arguments):
        GRIDS.append((x, y, z))
        EFFECTS.get(self.name, lambda *_: None)(*(getattr(each, "array", each) for each in arguments))


def _compile(kernel, key, signature, device, constants, options, *_):
    return _Compiled(kernel.__name__, signature, options.num_warps)


triton.runtime.driver.set_active(_Driver())
JITFunction._do_compile = _compile
