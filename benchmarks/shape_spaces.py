"""Made-up recordings with several shapes: three kinds of kernel, each on a made-up card that its seed decides.

They share no numbers with any measured recording, so they show whether a search has been fitted to one.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

BATCHES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
NOISE = 0.007  # Of a median of a few samples.
Row = tuple[dict[str, object], dict[str, int], float | None]
"""A configuration, a shape, and the time in microseconds, if it runs."""


def _configurations(**axes: list) -> Iterator[dict]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _quirks(rng: np.random.Generator, spread: float) -> Callable[..., float]:
    """A lasting factor for each combination of values, which no trend explains."""
    known: dict[tuple, float] = {}
    return lambda *key: known.setdefault(key, rng.lognormal(0, spread))


def matmul(rng: np.random.Generator) -> Iterator[Row]:
    """Tiles in waves: small ones fill the card at a small M, and large ones reuse more at a large M."""
    n, k = rng.choice([1024, 2048, 5120, 14336]), rng.choice([1024, 4096, 7168])
    sms, shared_kb = rng.choice([58, 108, 132]), rng.choice([100, 164, 227])
    flops_us, bytes_us, latency = rng.uniform(2e6, 6e6), rng.uniform(1e6, 4e6), rng.uniform(0.3, 0.8)
    quirk, tiles = _quirks(rng, 0.04), [16, 32, 64, 128, 256]
    for c in _configurations(BM=tiles, BN=tiles[1:], BK=tiles[1:], warps=[4, 8], stages=[2, 3, 4, 5]):
        bm, bn, bk, warps, stages = c.values()
        blocks = min(shared_kb * 1024 // (2 * bk * (bm + bn) * stages), 4)
        registers = bm * bn / (32 * warps)
        rate = flops_us * min(1, bm / 64) * registers / (registers + 12) / (3 if registers > 128 else 1)
        for m in BATCHES:
            if not blocks:
                yield c, {"M": m}, None
                continue
            each = math.ceil(math.ceil(m / bm) * math.ceil(n / bn) / sms)
            step = max(2 * bm * bn * bk / rate, 2 * bk * (min(m, bm) + bn) / (2.5 * bytes_us / sms))
            waiting = latency / (stages - 1) / min(blocks, each)
            busy = each * (k / bk + stages) * math.hypot(step, waiting)
            time = 3 + math.hypot(busy, 2 * k * (n + m) / bytes_us)
            yield c, {"M": m}, time * quirk(bm, bn, warps) * quirk(bk, stages, 0, 0)


def rows(rng: np.random.Generator) -> Iterator[Row]:
    """A reduction along rows of 18 lengths: short rows share a block, and long ones want threads and wide loads."""
    elements, sync, hunger = 2 ** rng.integers(22, 26), rng.uniform(1, 4), rng.uniform(2, 8)
    quirk = _quirks(rng, 0.04)
    for c in _configurations(
        threads=[8, 16, 32, 64, 128, 256, 512, 1024], rows=[1, 2, 4, 8, 16], width=[1, 2, 4, 8],
        unroll=[1, 2, 4], keep=["registers", "shared", "reload"],
    ):  # fmt: skip
        threads, together, width, unroll, keep = c.values()
        for n in (base << power for power in range(9) for base in (64, 96)) if threads * together <= 1024 else ():
            steps = math.ceil(n / (threads * width * unroll))
            held = steps * width * unroll
            registers = 24 + 2 * width * unroll + (held if keep == "registers" else 0)
            resident = min(2048, 65536 / registers, 32 * threads * together, elements / n * threads / 100)
            resident = min(resident, 50_000 * threads / n) if keep == "shared" else resident
            reads = 1.5 if keep == "reload" else 2.5 if registers > 255 else 1
            work = (held * (0.3 + 0.7 / width) + sync * math.log2(threads) * (2 if threads > 32 else 1)) * threads / n
            time = elements / 5e5 * math.hypot(reads, 0.5 * work, hunger * 512 / (resident * width * unroll))
            yield c, {"n": n}, (3 + time) * quirk(threads, together) * quirk(width, keep, 0)


def attention(rng: np.random.Generator) -> Iterator[Row]:
    """Two sizes: few queries on a long context want splits, and many queries want tall tiles."""
    sms, heads, merge = rng.choice([84, 108, 132]), rng.choice([8, 16, 32]), rng.uniform(0.1, 0.5)
    quirk = _quirks(rng, 0.05)
    for c in _configurations(
        BQ=[16, 32, 64, 128], BKV=[32, 64, 128, 256], splits=[1, 2, 4, 8, 16, 32], warps=[2, 4, 8], stages=[1, 2, 3]
    ):
        bq, bkv, splits, warps, stages = c.values()
        fits = 256 * (bq + 2 * bkv * stages) <= 227 * 1024
        spill = 1 + max(0, bq * (bkv + 128) / (32 * warps) - 200) / 100
        step = (0.1 + bkv * (bq + 40) / 2.5e4 * (1 + 1.5 / warps + 2 * warps / bq)) * spill * (1 + 0.5 / stages**2)
        for queries, keys in itertools.product((1, 32, 512), (128, 512, 1024, 4096, 8192, 32768)):
            waves = math.ceil(math.ceil(queries / bq) * heads * splits / sms)
            time = 3 + waves * (math.ceil(keys / splits / bkv) + 0.5 * stages) * step
            time += 0 if splits == 1 else 1.5 + merge * splits * (0.2 + queries * heads / 1000)
            yield c, {"queries": queries, "keys": keys}, time * quirk(bq, bkv, warps) if fits else None


KINDS = (matmul, rows, attention)


def write_space(folder: Path, kind: Callable[[np.random.Generator], Iterator[Row]], seed: int) -> Path:
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    found = list(kind(rng))
    lines = [f"# shapes: {', '.join(found[0][1])}", ",".join([*found[0][0], *found[0][1], "time_ms", "status"])]
    for params, sizes, time_us in found:
        result = f"{time_us / 1000 * rng.lognormal(0, NOISE):.6g},ok" if time_us else ",launch_failed"
        lines.append(",".join([*map(str, params.values()), *map(str, sizes.values()), result]))
    path = folder / f"{kind.__name__}_{seed}.csv"
    path.write_text("\n".join(lines) + "\n")
    return path
