"""The card on which PyTorch code is checked and timed. All that only a GPU can run is here."""

# pyright: reportMissingImports=false

import contextlib
import ctypes
import functools
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import torch

from ....records.errors import InfrastructureError

_NOT_INITIALIZED = 3
_OUT_OF_MEMORY = 2
_LAZY_ENABLE_PEER_ACCESS = 1
_CALIBRATION_CYCLES = 2_000_000


class Reading(NamedTuple):
    """A reading is what the timer saw of one call."""

    device_ms: float
    host_ms: float
    queued_ms: float
    """The host's time from the start of the hold to the end of the call, which the hold must outlast."""
    overtaken: bool
    """The card reached the call before the host had queued all of it."""


class Card(Protocol):
    """Each forked process makes its own, before it imports any of the user's code."""

    device: str
    name: str
    has_streams: bool
    secrets: random.Random

    @staticmethod
    def survives_fork() -> bool:
        """Whether a fork of this process could still use the card."""
        ...

    def clock_ms(self) -> float: ...

    def synchronize(self) -> None: ...

    def release(self) -> None:
        """Give back the memory that no tensor uses."""

    def free_bytes(self) -> int: ...

    def take_peak_bytes(self) -> int:
        """The most that tensors took since the last time that this was asked."""
        ...

    def share(self, size: int) -> AbstractContextManager[tuple[torch.Tensor, bytes]]:
        """New bytes, and the handle by which another process attaches them."""
        ...

    def attach(self, handle: bytes, size: int) -> AbstractContextManager[torch.Tensor]: ...

    def stream(self) -> int:
        """The current stream."""
        ...

    def on_another_stream(self) -> AbstractContextManager[object]: ...

    def time(
        self,
        before: Callable[[], None],
        call: Callable[[], None],
        after: Callable[[], None],
        hold_ms: float,
        cold: bool,
    ) -> Reading:
        """Queue the three behind a hold, time `call`, and wait for every stream. With no hold, `before` ends first."""
        ...

    def compile(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]: ...

    def profile(self, call: Callable[[], object]) -> list[tuple[str, float]]:
        """The name and the milliseconds of each launch."""
        ...


class _CardSpoiled(BaseException):
    """Nothing catches this."""


def exit_if_spoiled(card: Card) -> None:
    """After an illegal address or a device-side assertion, only a new process can use the card. mctl starts one."""
    try:
        card.synchronize()
    except RuntimeError as error:
        raise _CardSpoiled from error


def bytes_at(address: int, size: int, device: torch.device) -> torch.Tensor:
    """A tensor over memory that torch does not own."""
    storage = torch._C._construct_storage_from_data_pointer(address, device, size)
    return torch.empty(0, dtype=torch.uint8, device=device).set_(storage, 0, (size,), (1,))


class _IpcHandle(ctypes.Structure):
    _fields_ = [("reserved", ctypes.c_ubyte * 64)]


class CudaCard:
    """This is the current CUDA device.

    Shared memory comes from the driver. torch's own sharing would show a candidate the whole block of the allocator,
    and would never free what a killed process had attached.
    """

    device = "cuda"
    has_streams = True

    def __init__(self) -> None:
        if not torch.version.cuda:
            problem = f"{sys.executable} has torch {torch.__version__}, which is not built for CUDA"
            raise InfrastructureError(problem, "install a CUDA build of torch there, or set MCTL_PYTHON to another")
        try:
            torch.cuda.synchronize()  # This also makes the context current for the driver's own functions.
        except RuntimeError as error:
            problem = f"torch {torch.__version__} in {sys.executable} can use no GPU: {error}"
            raise InfrastructureError(
                problem, "see that nvidia-smi lists one, and check CUDA_VISIBLE_DEVICES"
            ) from None
        self._device = torch.device("cuda", torch.cuda.current_device())
        properties = torch.cuda.get_device_properties(self._device)
        self.name: str = properties.name
        self.secrets: random.Random = random.SystemRandom()
        self._driver = ctypes.CDLL("libcuda.so.1")
        # These are taken now, and from the types that are written in C, whose methods cannot be replaced.
        self._now, self._sleep, self._wait = time.perf_counter, torch._C._cuda_sleep, torch._C._cuda_synchronize
        event = torch._C._CudaEventBase
        self._record, self._query, self._elapsed = event.record, event.query, event.elapsed_time
        self._start, self._end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._flush_elements = 2 * properties.L2_cache_size // 4

    @staticmethod
    def survives_fork() -> bool:
        if not (child := os.fork()):
            os._exit(torch.cuda._is_in_bad_fork())
        if os.waitpid(child, 0)[1]:
            return False
        try:
            return ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == _NOT_INITIALIZED
        except OSError:
            return True

    def clock_ms(self) -> float:
        return self._now() * 1000

    def synchronize(self) -> None:
        self._wait()

    def release(self) -> None:
        torch.cuda.empty_cache()

    def free_bytes(self) -> int:
        return torch.cuda.mem_get_info()[0]

    def take_peak_bytes(self) -> int:
        peak = torch.cuda.max_memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        return peak

    def _drive(self, function: str, *arguments: object) -> None:
        status = getattr(self._driver, function)(*arguments)
        if status == _OUT_OF_MEMORY:
            raise torch.cuda.OutOfMemoryError(f"{function}: out of memory")
        if status:
            problem = f"processes cannot share the GPU's memory here: {function} gave CUDA error {status}"
            raise InfrastructureError(problem, "use a machine or a container in which CUDA IPC works")

    @contextlib.contextmanager
    def share(self, size: int) -> Iterator[tuple[torch.Tensor, bytes]]:
        address, handle = ctypes.c_uint64(), _IpcHandle()
        whole_pages = -(-size // 2**21) * 2**21  # A smaller allocation would share its page with others.
        self._drive("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(whole_pages))
        try:
            self._drive("cuIpcGetMemHandle", ctypes.byref(handle), address)
            yield bytes_at(address.value, size, self._device), bytes(handle)
        finally:
            self._wait()
            self._driver.cuMemFree_v2(address)

    @contextlib.contextmanager
    def attach(self, handle: bytes, size: int) -> Iterator[torch.Tensor]:
        address, opened = ctypes.c_uint64(), _IpcHandle.from_buffer_copy(handle)
        self._drive("cuIpcOpenMemHandle_v2", ctypes.byref(address), opened, ctypes.c_uint(_LAZY_ENABLE_PEER_ACCESS))
        try:
            yield bytes_at(address.value, size, self._device)
        finally:
            self._wait()
            self._driver.cuIpcCloseMemHandle(address)

    def stream(self) -> int:
        return torch.cuda.current_stream().cuda_stream

    @functools.cached_property
    def _other_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream()

    def on_another_stream(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._other_stream)

    @functools.cached_property
    def _flushed(self) -> torch.Tensor:
        return torch.zeros(self._flush_elements, dtype=torch.float32, device=self._device)

    @functools.cached_property
    def _cycles_per_ms(self) -> float:
        stream, times_ms = torch.cuda.current_stream(), []
        for _ in range(3):
            self._record(self._start, stream)
            self._sleep(_CALIBRATION_CYCLES)
            self._record(self._end, stream)
            self._wait()
            times_ms.append(self._elapsed(self._start, self._end))
        return _CALIBRATION_CYCLES / min(times_ms)

    def time(
        self,
        before: Callable[[], None],
        call: Callable[[], None],
        after: Callable[[], None],
        hold_ms: float,
        cold: bool,
    ) -> Reading:
        stream, cycles = torch.cuda.current_stream(), int(hold_ms * self._cycles_per_ms)
        flushed = self._flushed if cold else None
        self._wait()
        held = self._now()
        if cycles:
            self._sleep(cycles)
        before()
        if flushed is not None:
            flushed.sum()  # Writing would leave dirty lines for the call to write back.
        if not cycles:
            self._wait()
        self._record(self._start, stream)
        began = self._now()
        call()
        returned = self._now()
        self._record(self._end, stream)
        overtaken = bool(cycles) and self._query(self._start)
        after()
        self._wait()
        device_ms = self._elapsed(self._start, self._end)
        return Reading(device_ms, (returned - began) * 1000, (returned - held) * 1000, overtaken)

    def compile(self, function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        return torch.compile(function, mode=mode, dynamic=False)

    def profile(self, call: Callable[[], object]) -> list[tuple[str, float]]:
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            call()
            self._wait()
        launches = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        return [(event.name, event.time_range.elapsed_us() / 1000) for event in launches]
