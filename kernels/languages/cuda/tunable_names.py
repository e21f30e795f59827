"""Which numbers may be tuned, and over which values. Names are the best evidence that a source gives."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ....records.base import Value
from ....records.plan import Binding

_SCHEDULE = re.compile(
    r"(block|blk|tile|cta)s?(size|dim|width)?[xyzmnk]?|n?(threads?|warps)|threadblock|tpb|[ie]pt|unroll\w*|vec(tor)?|vw|"
    r"stages|chunk|ilp|coars\w+|[bwt][mnk]|w[mn]iter|swizzle|prefetch|skew|shmem|smem"
)
# These fix the hardware's shape or the result, whatever else is in the name.
_FIXED = re.compile(r"w?mma|banks?|radius|filter|bins?|heads?|log2?|max|mask|seed|quant\w*|warp_?size")
_SWITCH = re.compile(r"k?use(shared|smem|shmem|shuffle|shfl|padding|ldg|async|vec|prefetch)\w*")
_THREADS = re.compile(r"n?threads|tpb|threadblock")
THREAD_COUNTS = (64, 128, 256, 512, 1024)
_WARP = 32
_FEW_OTHERS = 2  # With more parameters, values in between would thin out the search more than they could gain.


@dataclass(frozen=True)
class Knob:
    """A number that a draft proposes to tune."""

    name: str
    baseline: Value
    """Where it is not `is_shipped`, only a value to lay the search round and to compile the draft with."""
    binding: Binding
    origin: str
    """For the comment beside it."""
    is_shipped: bool = True


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def is_fixed(name: str) -> bool:
    return any(_FIXED.fullmatch(word) for word in (*words_of(name), name.lower()))


def is_schedule(name: str) -> bool:
    """Whether it is named like something that changes how the work is done, and not what is computed."""
    return not is_fixed(name) and (is_switch(name) or any(_SCHEDULE.fullmatch(word) for word in words_of(name)))


def is_switch(name: str) -> bool:
    return bool(_SWITCH.fullmatch("".join(words_of(name))))


def counts_threads(name: str) -> bool:
    words = words_of(name)
    if "per" in words and words[-1] not in ("block", "cta"):
        return False
    return any(map(_THREADS.fullmatch, words)) or "".join(words).removeprefix("k") in ("blocksize", "blockdim", "block")


def axis_of(name: str) -> str | None:
    """`y` for `block_size_y`."""
    match = re.fullmatch(r"(?:block(?:size|dim)?|threads)([xyz])", "".join(words_of(name)))
    return match[1] if match else None


def usual_value(name: str, is_flat: bool) -> int:
    """The middle of the search for a name with no value. `is_flat`: the kernel's blocks have one dimension."""
    words = words_of(name)
    if counts_threads(name) or (axis_of(name) == "x" and is_flat):
        return 256
    guesses = {"bm|bn": 64, "wm|wn": 32, "bk": 8, "tm|tn|warps": 4, "stages": 2}
    if found := [value for pattern, value in guesses.items() if any(re.fullmatch(pattern, each) for each in words)]:
        return found[0]
    per_thread = "per" in words or (words[0] == "tile" and words[-1] in ("x", "y", "z"))
    return 16 if not per_thread and words[0].startswith(("block", "tile")) else 1


def values_for(knob: Knob, block: Sequence[str | None], others: int, only_doublings: bool = False) -> list[Value]:
    """Between two doublings lies a value with a factor of 3, where the space is small and the code allows it."""
    values = _doublings(knob, block, others)
    if only_doublings or others > _FEW_OTHERS or words_of(knob.name)[:1] in (["vec"], ["vector"], ["vw"]):
        return values
    # A count of threads, or the length of a block's rows from a warp upwards, keeps its warps whole.
    is_a_row = list(block[:1]) == [knob.name] and list(block[1:2]) != [knob.name]
    step = _WARP if is_a_row or (knob.name not in block and counts_threads(knob.name) and 2 * _WARP in values) else 4
    between = (each * 3 // 2 for each in values if isinstance(each, int) and each * 2 in values)
    return sorted({*values, *(each for each in between if each > step and each % step == 0)})


def _doublings(knob: Knob, block: Sequence[str | None], others: int) -> list[Value]:
    """Doublings and halvings of the baseline keep whatever it divides by. The more knobs, the fewer of them."""
    base = knob.baseline
    if isinstance(base, bool) or not isinstance(base, int):
        return [False, True]
    if base == 0 or is_switch(knob.name):
        return [0, 1]
    if f"{knob.name} * {knob.name}" in block:
        return sorted({base, 8, 16, 32})
    if base >= 32 and (len(block) == 1 if knob.name in block else counts_threads(knob.name)):
        return sorted({base, *THREAD_COUNTS})
    if base == 32 and list(block[:1]) == [knob.name]:
        return [16, 32, 64, 128]
    if base <= 4:
        return sorted({base, 1, 2, 4, *(() if words_of(knob.name)[0].startswith("vec") else (8,))})
    factors = (2, 4) if others < 2 else (2,)
    return sorted({base, *(base * each for each in factors), *(base // each for each in factors if base % each == 0)})
