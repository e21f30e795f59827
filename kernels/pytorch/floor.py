"""How long a call must take on a card, from its measured ceilings."""

import math

from ...records.diagnosis import Ceilings
from ...records.pytorch import Floor
from ..dtypes import DTYPES
from .messages import Call, Facts, TensorType

_HEADROOM = 1.15  # Writing alone may be a little quicker than the copy that the ceiling comes from.
_HALVES = ("float16", "bfloat16")


def _tensor_share(facts: Facts, call: Call) -> float:
    """The part of the tensor cores' 16-bit rate that its products may reach. 0 if they must run in fp32."""
    tensors = (each for each in (*call.arguments, *facts.weights.values()) if isinstance(each, TensorType))
    if any(each.dtype in _HALVES for each in tensors):
        return 1.0
    return 0.5 if facts.tf32_matmul or facts.tf32_convolution else 0.0


def uses_tensor_cores(facts: Facts) -> bool:
    return any(call.flops and _tensor_share(facts, call) for call in facts.calls)


def floor_of(facts: Facts, shape: int, ceilings: Ceilings) -> Floor | None:
    """Where TF32 is allowed for anything, all products are taken to use it, so the floor errs low."""
    call = facts.calls[shape]
    share = _tensor_share(facts, call)
    rate = share * (ceilings.tensor_gflop_s or 0) if share else ceilings.fp32_gflop_s
    if not (ceilings.copy_gb_s and call.least_bytes) or (call.flops and not rate):
        return None
    memory_ms, arithmetic_ms = call.least_bytes / ceilings.copy_gb_s / 1e6, call.flops / (rate or 1) / 1e6
    return Floor(
        time_ms=max(memory_ms, arithmetic_ms), bound_by="memory" if memory_ms >= arithmetic_ms else "arithmetic"
    )


def output_ms(call: Call, ceilings: Ceilings, l2_bytes: int) -> float:
    """No code is quicker than this. Algebra may spare it reads and products, but it must write its outputs."""
    written = sum(math.prod(each.shape) * DTYPES[each.dtype].size for each in call.outputs if each.dtype in DTYPES)
    return max(0, written - 2 * l2_bytes) / (ceilings.copy_gb_s or math.inf) / 1e6 / _HEADROOM
