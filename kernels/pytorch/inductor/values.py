"""The values that a kernel's constants may take. They are valid by Inductor's own rules, and include its choice."""

import itertools
import math
from collections.abc import Iterable, Mapping

from ...expr import Expression
from .kernel import MAX_GRID_YZ, Kernel

_WARP = 32
_MOST_ELEMENTS = 64  # For one thread. Beyond it a kernel spills, and takes many seconds to build.
_LARGEST_TILE = 16_384  # Triton may pass a whole tile through shared memory.
_FEWEST_PROGRAMS = 64  # With fewer, much of a card is idle.
_MOST_ACCUMULATORS = 256  # For one thread of a product on the tensor cores.
_SHARED_BYTES = 227 * 1024  # No card gives a block more.
_SMALLEST_DOT = 16
_Choices = tuple[dict[str, Iterable[int]], list[str]]


def values_of(kernel: Kernel, max_blocks: Mapping[str, int]) -> tuple[dict[str, tuple[int, ...]], list[str]]:
    """Return the values of each constant, without those that no configuration can have, and the restrictions."""
    choices, restrictions = _of_template(kernel) if kernel.kind == "template" else _of_loops(kernel, max_blocks)
    names = [kernel.constant(field) for field in kernel.config]
    values = [{chosen, *choices.get(field, ())} for field, chosen in kernel.config.items()]
    rules = [Expression(restriction) for restriction in restrictions]
    configurations = (dict(zip(names, row, strict=True)) for row in itertools.product(*values))
    allowed = [each for each in configurations if all(rule(each) for rule in rules)]
    return {name: tuple(sorted({each[name] for each in allowed})) for name in names}, restrictions


def _powers(least: int, most: int, size: int | None = None) -> list[int]:
    """List powers of two, up to the first that covers `size`."""
    powers = (2**exponent for exponent in range(most.bit_length()))
    return [power for power in powers if power >= least and (size is None or power < 2 * size)]


def _bounds(kernel: Kernel, tile: Iterable[str], per_thread: tuple[int, int], largest: int) -> list[str]:
    """Bound the elements of a tile, and those that fall to one thread, loosely enough for Inductor's choice."""
    sizes = {block: (kernel.sizes | kernel.config)[block] for block in tile}
    chosen, warps = math.prod(sizes.values()), kernel.config["num_warps"]
    factors = [kernel.constant(block) if block in kernel.config else str(size) for block, size in sizes.items()]
    product = " * ".join(factors) or "1"
    least, most = min(per_thread[0] * _WARP, chosen // warps), max(per_thread[1] * _WARP, -(-chosen // warps))
    return [f"{least} <= {product} / {kernel.constant('num_warps')} <= {most}", f"{product} <= {max(largest, chosen)}"]


def _of_loops(kernel: Kernel, max_blocks: Mapping[str, int]) -> _Choices:
    """A persistent reduction sets R0_BLOCK in its body, so that block is no part of the configuration."""
    meta = kernel.meta
    if kernel.kind != "pointwise" and (meta.get("deterministic") or "strict_sum_rblock" in meta):
        return {}, []  # The user has asked for one order of summation.
    choices: dict[str, Iterable[int]] = {"num_warps": _powers(1, 32)}
    least = {"XBLOCK": meta.get("min_xblock"), "R0_BLOCK": meta.get("min_rblock")}
    # The workspaces of the other grids are sized for the blocks, and descriptors have limits of their own.
    if kernel.grid_type.startswith("Grid") and not meta.get("tma_min_block_sizes"):
        for block in kernel.config.keys() & max_blocks.keys():
            size = kernel.sizes.get(f"{block.removesuffix('BLOCK').lower()}numel", 1)
            smallest = least.get(block) or 1
            if block in ("YBLOCK", "ZBLOCK") and kernel.grid_type != "Grid2DWithYZOverflow":
                smallest = -(-size // MAX_GRID_YZ)
            largest = max_blocks[block]
            if block == "XBLOCK" and kernel.grid_type == "Grid1D":
                largest = min(largest, max(size // _FEWEST_PROGRAMS, 4 * kernel.config[block]))
            choices[block] = _powers(smallest, largest, size)
    tile = [block for block in max_blocks if block in kernel.config or block in kernel.sizes]
    per_thread = kernel.settings.get("min_elem_per_thread") or 1, _MOST_ELEMENTS
    return choices, _bounds(kernel, tile, per_thread, _LARGEST_TILE)


def _of_template(kernel: Kernel) -> _Choices:
    choices: dict[str, Iterable[int]] = {"num_warps": (2, 4, 8), "num_stages": range(1, 6)}
    if not kernel.tiled:
        return choices, []
    sizes = kernel.sizes
    for size, block in itertools.chain(*kernel.tiled):
        choices[block] = _powers(_SMALLEST_DOT, 256, size)
    depth = sizes["K"] if "EVEN_K" in sizes else sizes["IN_C"] // sizes["GROUPS"]
    # With EVEN_K, the loads were written without masks.
    choices["BLOCK_K"] = [k for k in _powers(_SMALLEST_DOT, 128, depth) if not (sizes.get("EVEN_K") and depth % k)]
    choices["GROUP_M"] = (4, 8, 16)
    element_bytes = {"*fp64": 8, "*fp32": 4, "*fp16": 2, "*bf16": 2}.get(next(iter(kernel.types.values())), 1)
    m, n, k, stages = map(kernel.constant, ("BLOCK_M", "BLOCK_N", "BLOCK_K", "num_stages"))
    chosen = (sizes["BLOCK_M"] + sizes["BLOCK_N"]) * sizes["BLOCK_K"] * kernel.config["num_stages"]
    fits = f"({m} + {n}) * {k} * {stages} <= {max(chosen, _SHARED_BYTES // element_bytes)}"
    on_tensor_cores = element_bytes <= 2 or sizes.get("ALLOW_TF32")
    per_thread = 4, _MOST_ACCUMULATORS if on_tensor_cores else _MOST_ELEMENTS
    return choices, [*_bounds(kernel, ("BLOCK_M", "BLOCK_N"), per_thread, 2 * _LARGEST_TILE), fits]
