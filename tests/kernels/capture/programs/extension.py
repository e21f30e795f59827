"""A kernel of the project among those of PyTorch and cuBLAS, on tensors that share a block of the allocator."""

import ctypes

import torch

launch = ctypes.CDLL("./scale.so").launch
launch.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p]
x = torch.arange(256, device="cuda", dtype=torch.float32)
y = torch.zeros_like(x)
for _ in range(3):
    launch(x.data_ptr(), y.data_ptr(), len(x), torch.cuda.current_stream().cuda_stream)
assert torch.equal(y.view(16, 16) @ torch.eye(16, device="cuda"), 6 * x.view(16, 16))
