"""Copying the memory of a launch to files, through the program's own torch."""

from __future__ import annotations

import ctypes
import filecmp
import sys
from pathlib import Path

from .arguments import ALIGNMENT, Object, Stretch

_CHUNK_BYTES = 2**28


def is_recording_graph() -> bool:
    """Nothing may wait for the GPU while a CUDA graph is recorded."""
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def wait_for_gpu() -> None:
    torch = sys.modules["torch"]
    if torch.cuda.is_initialized() and not is_recording_graph():
        torch.cuda.synchronize()


def write(stretch: Stretch, given: dict[str, Object], path: Path) -> None:
    """From the aligned address at or before its start. What lies before the start is written as zeros."""
    torch, position = sys.modules["torch"], stretch.start
    with path.open("wb") as file:
        file.write(bytes(stretch.start % ALIGNMENT))
        for name in stretch.names:  # Tensors that overlap need not share a storage.
            tensor = given[name] if isinstance(given[name], torch.Tensor) else given[name].base
            if tensor.is_cuda:
                torch.cuda.synchronize(tensor.device)
            storage = tensor.untyped_storage()
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            base = storage.data_ptr()
            while position < (end := min(stretch.end, base + storage.nbytes(), position + _CHUNK_BYTES)):
                host = whole[position - base : end - base].cpu()
                file.write((ctypes.c_char * (end - position)).from_address(host.data_ptr()))
                position = end


def write_if_changed(stretch: Stretch, given: dict[str, Object], path: Path, earlier: Path) -> bool:
    write(stretch, given, path)
    if is_same := filecmp.cmp(path, earlier, shallow=False):
        path.unlink()
    return not is_same
