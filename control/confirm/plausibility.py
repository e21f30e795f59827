"""Whether a rewrite that passed its checks did so fairly."""

import statistics
from collections.abc import Sequence

from ...kernels.builder import Builder
from ...kernels.dtypes import DTYPES, DType
from ...kernels.limits import capability
from ...kernels.target.data import size_bytes
from ...records.device import CacheState, Case
from ...records.diagnosis import Ceilings
from ...records.trial import Block

HEADROOM = 1.15  # Reading alone is a little quicker than the copy that the ceiling comes from.
# The dense 16-bit rate of the tensor cores over the fp32 rate, at most, by the major version of the architecture.
# An A100 and an H100 reach 16. A B200 does 2,250 TFLOP/s against 75, and the consumer cards of version 12 less than 16.
_TENSOR_CORES = {7: 16, 8: 16, 9: 16, 10: 32, 11: 32, 12: 16}
_LATER_TENSOR_CORES = 64
_FIRST_WITH_FP4 = 10
_FP4_OVER_16_BITS = 6.25  # A B300 does 14 PFLOP/s against 2.25.
# How much slower a block's first launch may be than the rest. Only the rest find their data in a warm cache.
FIRST_LAUNCH: dict[CacheState, float] = {"cold": 1.5, "warm": 4.0}
FIRST_LAUNCH_SLACK_MS = 0.02


def suspicion(
    builder: Builder, blocks: Sequence[Block], ceilings: Ceilings, l2: CacheState, l2_bytes: int
) -> str | None:
    """Why a rewrite's time cannot be believed. `blocks` compare the finalist with the task's own baseline."""
    target = builder.target
    for case, shape in zip(target.cases, target.space.shapes, strict=True):
        if not case.timed:
            continue
        scope = target.space.scope(target.baseline, shape)
        flops, moved = (each and each.number(scope) for each in (target.file.flops, target.file.bytes))
        least = fastest_ms(case, flops, moved, ceilings, l2_bytes, builder.limits.arch)
        olds = [block.baseline_samples_ms[case.label] for block in blocks]
        news = [block.finalist_samples_ms[case.label] for block in blocks]
        old, new = (statistics.median(ms for samples in each for ms in samples) for each in (olds, news))
        why = remembers(olds, news, l2)
        # If the baseline is above the ceiling too, it is the target's `flops` or `bytes` that is wrong.
        if new < least <= old:
            why = f"{new:.3g} ms is above the card's ceiling, which allows no less than {least:.3g}"
        if why:
            return f"{why}, on {case.label}"
    return None


def remembers(baseline: Sequence[Sequence[float]], rewrite: Sequence[Sequence[float]], l2: CacheState) -> str | None:
    """From each block's samples. Only the first is of data that the kernel, freshly loaded, has not yet met."""
    (old_first, old_rest), (first, rest) = (
        (statistics.median(ms[0] for ms in blocks), statistics.median(each for ms in blocks for each in ms[1:]))
        for blocks in (baseline, rewrite)
    )
    if first <= FIRST_LAUNCH[l2] * max(1.0, old_first / old_rest) * rest + FIRST_LAUNCH_SLACK_MS:
        return None
    return f"it seems to keep results: it takes {first:.3g} ms on new data, and {rest:.3g} ms on the same data again"


def _over_fp32(dtype: DType, arch: str) -> float:
    """How many times the fp32 rate the tensor cores can reach on data of this type."""
    major = capability(arch) // 10
    at_16_bits = _TENSOR_CORES.get(major, _LATER_TENSOR_CORES)
    if dtype.size == 1 and dtype.kind != "float" and major >= _FIRST_WITH_FP4:  # Each byte may hold two 4-bit floats.
        return at_16_bits * _FP4_OVER_16_BITS
    return at_16_bits * 2 / min(dtype.size, 4)


def fastest_ms(
    case: Case, flops: float | None, moved: float | None, ceilings: Ceilings, l2_bytes: int, arch: str
) -> float:
    """A time that no kernel can beat on this card. Whatever else it does, it must write its outputs."""
    written = sum(size_bytes(each) for each in case.buffers if each.init.kind == "poison" and each.role == "out")
    bounds = [0.0]
    if ceilings.copy_gb_s:  # Up to a cache's worth may be there already, and as much may stay there.
        bounds.append(((moved or written) - 2 * l2_bytes) / ceilings.copy_gb_s / 1e6)
    if ceilings.fp32_gflop_s and flops:
        dtypes = [DTYPES[buffer.dtype] for buffer in case.buffers] or [DTYPES["float32"]]
        bounds.append(flops / ceilings.fp32_gflop_s / max(_over_fp32(dtype, arch) for dtype in dtypes) / 1e6)
    return max(bounds) / HEADROOM
