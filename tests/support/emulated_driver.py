"""A stand-in for the CUDA driver, so that the real GPU worker can run where there is no GPU.

Memory is the host's, a "cubin" is a shared library (see backends.py), and the stream runs when it is waited for.
"""

import ctypes
import math
import os
import queue
import struct
import tempfile
import threading
import time
from pathlib import Path

from mctl.kernels.gpu import ceilings, device_kernels
from mctl.kernels.gpu.driver import DriverError, row_bytes
from mctl.kernels.gpu.worker import main
from mctl.records.device import DeviceInfo, Limits

libc = ctypes.CDLL(None)
libc.aligned_alloc.restype = ctypes.c_void_p
SKIPPABLE_US = 50_000  # A kernel that waits on its clock is spared this much. One that is meant to hang still does.


class Stream:
    """Work is queued until somebody waits for it. Work that may hang runs in a thread, so that a wait can give up."""

    def __init__(self):
        self.queued, self.may_hang = [], False
        self.seconds = self.origin = 0.0
        self.handed, self.idle = queue.SimpleQueue(), threading.Lock()
        threading.Thread(target=self.serve, daemon=True).start()

    def put(self, work, may_hang=False):
        self.queued.append(work)
        self.may_hang |= may_hang

    def clock(self):
        """The processor time of the work so far, with what it skipped. Other tests' load is not in it."""
        return time.thread_time() - self.origin

    def join(self, timeout=-1):
        """Whether all the work is done. Waking a thread costs more than most work does, so the rest runs here."""
        while self.idle.acquire(timeout=timeout):
            batch, may_hang, self.queued, self.may_hang = self.queued, self.may_hang, [], False
            if not may_hang:
                self.play(batch)
                return True
            self.handed.put(batch)
        return False

    def serve(self):
        while True:
            self.play(self.handed.get())

    def play(self, batch):
        self.origin = time.thread_time() - self.seconds
        for work in batch:
            work()
        self.seconds = self.clock()
        self.idle.release()


class EmulatedDriver:
    def probe(self):
        limits = Limits(arch="sm_90", sm_count=1, shared_bytes=227 * 1024)
        uuid = f"emulated-{os.environ.get('PYTEST_XDIST_WORKER', 'main')}"
        return DeviceInfo(name="Emulated", uuid=uuid, driver="none", limits=limits, memory_bytes=2**30, l2_bytes=4096)

    def open(self):
        self.stream = Stream()

    def allocate(self, size):
        return libc.aligned_alloc(256, ctypes.c_size_t(-(-size // 256) * 256))

    def free(self, address):
        self.stream.join()
        libc.free(ctypes.c_void_p(address))

    def allocate_mapped(self, size):
        return (self.allocate(size),) * 2

    def upload(self, target, source, size):
        self.copy(target, source, size)
        self.stream.join()

    download = upload

    def copy(self, target, source, size):
        self.stream.put(lambda: ctypes.memmove(target, source, size))

    def set_bytes(self, address, byte, count):
        self.stream.put(lambda: ctypes.memset(address, byte, count))

    def set_words(self, address, word, count):
        self.stream.put(lambda: ctypes.memmove(address, word.to_bytes(4, "little") * count, 4 * count))

    def load(self, cubin):
        self.loads = getattr(self, "loads", 0) + 1
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"{self.loads}.so")
            path.write_bytes(cubin)
            return ctypes.CDLL(str(path))

    def unload(self, module):
        self.stream.join()

    def function(self, module, name):
        function = module[f"launch_{name}"]
        function.may_hang = not hasattr(module, "launch_mctl_hold")  # The worker's own kernels do not.
        function.skippable_us = ctypes.c_longlong.in_dll(module, "skippable_us")
        return function

    def allow_shared(self, function, dynamic_bytes):
        pass

    def allow_large_clusters(self, function):
        pass

    def symbol(self, module, name):
        return tuple((ctypes.c_size_t * 2).in_dll(module, f"symbol_{name}"))

    def tensor_map(self, layout, address):
        return struct.pack(f"<{1 + len(layout.sizes)}Q", address, *layout.sizes).ljust(128, b"\0")

    def allocate_array(self, texture, for_surfaces):
        return self.allocate(row_bytes(texture) * math.prod(texture.sizes[1:]))

    free_array = free

    def copy_texels(self, texture, texels, address, back=False):
        self.copy(
            *((address, texels) if back else (texels, address)), row_bytes(texture) * math.prod(texture.sizes[1:])
        )

    def create_texture(self, texture, texels):
        """The address of two words: where its packed texels are, and its width."""
        handle = self.allocate(16)
        (ctypes.c_uint64 * 2).from_address(handle)[:] = texels, texture.sizes[0]
        return handle

    def destroy_texture(self, texture, handle):
        self.free(handle)

    def launch(self, function, grid, block, shared_bytes, arguments, cluster=None, cooperative=False):
        if (broken := os.environ.get("EMULATED_GPU_BROKEN_IF")) and Path(broken).exists():
            raise DriverError("CUDA_ERROR_UNKNOWN")
        sizes = (ctypes.c_uint * 6)(*grid, *block)

        def run():
            function.skippable_us.value = SKIPPABLE_US
            function(ctypes.c_void_p(arguments.address), sizes)
            self.stream.origin -= (SKIPPABLE_US - function.skippable_us.value) / 1e6

        if function.may_hang:
            self.stream.put(run, may_hang=True)
        else:
            self.stream.put(lambda: function(ctypes.c_void_p(arguments.address), sizes))

    def event(self):
        return [0.0]

    def record(self, event):
        event[0] = None
        self.stream.put(lambda: event.__setitem__(0, self.stream.clock()))

    def elapsed_ms(self, start, end):
        return (end[0] - start[0]) * 1000

    def reached(self, event=None):
        """It waits a little, since a caller that spins would keep the interpreter from the stream's thread."""

        def is_recorded():
            return event is not None and event[0] is not None

        return is_recorded() or self.stream.join(0.005) or is_recorded()


if __name__ == "__main__":
    # At a GPU's sizes, measuring the ceilings would take the host three seconds in every task.
    ceilings.COPY_BYTES, device_kernels._ARITHMETIC_ROUNDS = 2**18, 4
    main(EmulatedDriver())
