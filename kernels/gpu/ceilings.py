"""Measuring the rates of the card itself, in the GPU worker."""

from ...records.device import DeviceInfo, Init
from ...records.diagnosis import Ceilings
from ..dtypes import DTYPES
from .device_kernels import DeviceKernels
from .timer import Timer

COPY_BYTES = 2**30  # Many times any L2 cache.


def measure_ceilings(kernels: DeviceKernels, timer: Timer, device: DeviceInfo) -> Ceilings:
    driver = kernels.driver
    timer.calibrate()
    size = min(COPY_BYTES, device.memory_bytes // 32)
    source, target = driver.allocate(size), driver.allocate(size)
    kernels.fill(source, size // 4, DTYPES["float32"], Init(kind="range", low=0, high=1), seed=0)
    copy_ms = timer.own_work_ms(lambda: driver.copy(target, source, size))
    driver.free(source)
    driver.free(target)
    fp32_gflop_s = kernels.arithmetic() / timer.own_work_ms(kernels.arithmetic) / 1e6
    return Ceilings(copy_gb_s=2 * size / copy_ms / 1e6, fp32_gflop_s=fp32_gflop_s)


def measure_tensor_gflop_s(kernels: DeviceKernels, timer: Timer, device: DeviceInfo, cubin: bytes) -> float:
    timer.calibrate()
    module = kernels.driver.load(cubin)

    def work() -> int:
        return kernels.tensor_rate(module, device.limits.arch)

    rate = work() / timer.own_work_ms(work) / 1e6
    kernels.driver.unload(module)
    return rate
