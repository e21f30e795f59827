"""A fused mixture of experts. The host pads each expert's tokens to BLOCK_M, so one launch alone cannot be tuned."""

import torch
import triton
import triton.language as tl

EXPERTS, TOP, HIDDEN, INNER = 32, 4, 2048, 1024


@triton.jit
def expert_product(
    rows,
    weights,
    out,
    slots,
    block_experts,
    gates,
    pairs,
    ROW_OF: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    IS_DOWN: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    """A block of slots, all of one expert, times a block of that expert's columns. A slot is a (token, choice) pair."""
    block, columns = tl.program_id(1), tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N)
    expert = tl.load(block_experts + block)
    if expert >= 0:
        pair = tl.load(slots + block * BLOCK_M + tl.arange(0, BLOCK_M))
        is_real, depth = pair < pairs, tl.arange(0, BLOCK_K)
        left = rows + (pair // ROW_OF)[:, None] * K + depth[None, :]
        right = weights + expert * N * K + columns[None, :] * K + depth[:, None]
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for start in range(0, K, BLOCK_K):
            tile = tl.load(left + start, mask=is_real[:, None], other=0.0)
            total = tl.dot(tile, tl.load(right + start), total, input_precision="ieee")
        if IS_DOWN:
            total *= tl.load(gates + pair, mask=is_real, other=0.0).to(tl.float32)[:, None]
        else:
            total *= tl.sigmoid(total)
        tl.store(out + pair[:, None] * N + columns[None, :], total.to(out.dtype.element_ty), mask=is_real[:, None])


def padded_by_expert(choices, experts, block):
    """The pairs in the order of their experts, and each block's expert or -1. Nothing is read back to the host."""
    flat, device = choices.flatten(), choices.device
    pairs = flat.numel()
    counts = torch.zeros(experts, dtype=torch.long, device=device).scatter_add_(0, flat, torch.ones_like(flat))
    padded = (counts + block - 1) // block * block
    ends = padded.cumsum(0)
    in_order, order = flat.sort(stable=True)
    shift = (ends - padded) - (counts.cumsum(0) - counts)
    blocks = min(pairs, triton.cdiv(pairs, block) + experts)
    slots = torch.full((blocks * block,), pairs, dtype=torch.long, device=device)
    slots.scatter_(0, torch.arange(pairs, device=device) + shift[in_order], order)
    owners = torch.searchsorted(ends, torch.arange(0, blocks * block, block, device=device), right=True)
    return slots, torch.where(owners < experts, owners, -1)


def fused_moe(x, up, down, choices, gates, BLOCK_M=64, BLOCK_N=64, BLOCK_K=64, num_warps=4, num_stages=3):
    (tokens, top), (experts, inner, hidden) = choices.shape, up.shape
    slots, owners = padded_by_expert(choices, experts, BLOCK_M)
    middle, out = x.new_empty(tokens * top, inner), x.new_empty(tokens, top, hidden)
    tiles = {"BLOCK_M": BLOCK_M, "BLOCK_N": BLOCK_N, "BLOCK_K": BLOCK_K}
    options = {**tiles, "num_warps": num_warps, "num_stages": num_stages}
    routing = slots, owners, gates, tokens * top
    expert_product[inner // BLOCK_N, len(owners)](x, up, middle, *routing, top, inner, hidden, False, **options)
    expert_product[hidden // BLOCK_N, len(owners)](middle, down, out, *routing, 1, hidden, inner, True, **options)
    return out.sum(1)


def get_inputs(M):
    def drawn(*shape):
        return torch.randn(*shape, dtype=torch.float16) / shape[-1] ** 0.5

    scores, choices = torch.randn(M, EXPERTS).topk(TOP)
    x = torch.randn(M, HIDDEN, dtype=torch.float16)
    return [x, drawn(EXPERTS, INNER, HIDDEN), drawn(EXPERTS, HIDDEN, INNER), choices, scores.softmax(1).half()]
