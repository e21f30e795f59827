"""A proof in words."""

from collections.abc import Iterator

from ...records.proof import Proof
from ..task.formatting import interval_text

_MARKS = {"shown": "Shown", "not_shown": "Not shown", "failed": "FAILED"}


def proof_headline(proof: Proof) -> str:
    """Each kernel's gain inside the program, and the whole program's."""
    if failure := proof.failure:
        return f"The patch failed its proof: {failure.problem}."
    gains = [f"`{each.kernel}` {interval_text(each.speedup)}" for each in proof.kernels]
    whole = (("GPU time", proof.gpu_speedup), ("wall time", proof.wall_speedup))
    gains += [f"the whole program's {what} {interval_text(speedup)}" for what, speedup in whole if speedup]
    figures = f" The speed-ups over {proof.pairs} paired runs: {', '.join(gains)}." if gains else ""
    doubts = sum(each.outcome == "not_shown" for each in proof.findings)
    rest = f", with {doubts} {'point' if doubts == 1 else 'points'} not shown" if doubts else ""
    return f"The patch holds in your program{rest}.{figures}"


def proof_lines(proof: Proof) -> Iterator[str]:
    """One sentence for each finding, and for each size at which the patch is slower."""
    yield from (f"{_MARKS[each.outcome]}: {each.detail}." for each in proof.findings)
    yield from (f"Slower: `{each.kernel}` at {size}." for each in proof.kernels for size in each.slower_sizes)
