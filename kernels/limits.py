"""L0: whether a launch fits a device."""

import math
import re

from ..records.build import Binary
from ..records.device import Dim3, Launch, Limits
from ..records.errors import InputError

DEFAULT_ARCH = "sm_90"
NOMINAL_SM_COUNT = 132  # An H100's. It stands in for `sm_count` where there is no card to ask.
MAX_THREADS = 1024
OPT_IN_BYTES = 48 * 1024  # A block gets more shared memory than this only if it is dynamic, and its kernel asks.
MAX_CLUSTER = 16  # Blocks. Above 8 it depends on the card, and the launch says.
MAX_BLOCK = (1024, 1024, 64)
MAX_GRID = (2**31 - 1, 65535, 65535)
REGISTERS_PER_SM_QUARTER = 16384  # Each warp lives in one quarter of the register file.
_SHARED_KIB = {75: 64, 80: 163, 86: 99, 87: 163, 88: 99, 89: 99, 120: 99, 121: 99}
_DATA_CENTRE_SHARED_KIB = 227
# The most warps and blocks that one SM holds.
_RESIDENT = {75: (32, 16), 86: (48, 16), 87: (48, 16), 88: (48, 16)} | dict.fromkeys((89, 110, 120, 121), (48, 24))
_DATA_CENTRE_RESIDENT = (64, 32)
_RESERVED_SHARED_BYTES = 1024  # For each block, from sm_80 on.


def capability(arch: str) -> int:
    """90 for `sm_90` and `sm_90a`."""
    if not (match := re.fullmatch(r"sm_(\d{2,3})((?<=90)a|(?<=\d{3})[af])?", arch)):
        raise InputError(f"`{arch}` is not a GPU architecture", "write it like sm_90 or sm_90a")
    return int(match[1])


def runs_on(arch: str, card: str) -> bool:
    """Whether a cubin built for `arch` loads on the card. An `a` build needs that very architecture."""
    built, own = capability(arch), capability(card)
    return built == own if arch.endswith("a") else built // 10 == own // 10 and built <= own


def nominal_limits(arch: str) -> Limits:
    shared_kib = _SHARED_KIB.get(capability(arch), _DATA_CENTRE_SHARED_KIB)
    return Limits(arch=arch, sm_count=NOMINAL_SM_COUNT, shared_bytes=shared_kib * 1024)


def misfit(launch: Launch, limits: Limits, binary: Binary | None = None) -> str | None:
    """Why the launch cannot run. With the compiled kernel, its own needs count too."""
    for name, sizes, most in (("block", launch.block, MAX_BLOCK), ("grid", launch.grid, MAX_GRID)):
        for axis, size, limit in zip("xyz", sizes, most, strict=True):
            if not 1 <= size <= limit:
                return f"{name}.{axis} is {size}, outside 1 to {limit}"
    if launch.cluster and (why := _cluster_misfit(launch.grid, launch.cluster, limits)):
        return why
    threads = math.prod(launch.block)
    if threads > MAX_THREADS:
        return f"{threads} threads in a block; the limit is {MAX_THREADS}"
    shared = launch.shared_bytes + (binary.resources.shared_bytes if binary else 0)
    if launch.shared_bytes < 0 or shared > limits.shared_bytes:
        return f"{shared} bytes of shared memory in a block; {limits.arch} allows 0 to {limits.shared_bytes}"
    if binary and (why := _kernel_misfit(threads, binary)):
        return why
    if launch.cooperative and (blocks := math.prod(launch.grid)) > (room := resident_blocks(launch, limits, binary)):
        return f"a cooperative grid of {blocks} blocks cannot be resident: {limits.sm_count} SMs hold {room} of them"
    return None


def resident_blocks(launch: Launch, limits: Limits, binary: Binary | None = None) -> int:
    """How many of its blocks the card holds at once. Without the compiled kernel, this is an upper bound."""
    generation, warps = capability(limits.arch), math.ceil(math.prod(launch.block) / 32)
    most_warps, most_blocks = _RESIDENT.get(generation, _DATA_CENTRE_RESIDENT)
    counts = [most_blocks, most_warps // warps]
    reserved, step = (_RESERVED_SHARED_BYTES, 128) if generation >= 80 else (0, 256)
    if shared := launch.shared_bytes + (binary.resources.shared_bytes if binary else 0):
        counts.append((limits.shared_bytes + reserved) // (math.ceil((shared + reserved) / step) * step))
    if binary and binary.resources.registers:
        counts.append(4 * (REGISTERS_PER_SM_QUARTER // _registers_per_warp(binary)) // warps)
    return min(counts) * limits.sm_count


def _registers_per_warp(binary: Binary) -> int:
    return math.ceil(binary.resources.registers / 8) * 8 * 32


def _kernel_misfit(threads: int, binary: Binary) -> str | None:
    if binary.max_threads is not None and threads > binary.max_threads:
        return f"{threads} threads in a block; the kernel's __launch_bounds__ allows {binary.max_threads}"
    if math.ceil(threads / 128) * _registers_per_warp(binary) > REGISTERS_PER_SM_QUARTER:
        return f"{threads} threads of {binary.resources.registers} registers each do not fit the register file"
    return None


def _cluster_misfit(grid: Dim3, cluster: Dim3, limits: Limits) -> str | None:
    if capability(limits.arch) < 90:
        return f"clusters need sm_90 or later, not {limits.arch}"
    if min(cluster) < 1 or math.prod(cluster) > MAX_CLUSTER:
        return f"{math.prod(cluster)} blocks in a cluster, outside 1 to {MAX_CLUSTER}"
    for axis, size, part in zip("xyz", grid, cluster, strict=True):
        if size % part:
            return f"grid.{axis} is {size}, which {part} does not divide"
    return None
