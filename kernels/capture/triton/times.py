"""Joining the hook's calls with CUPTI's launches, which have the times."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ....records.capture import SeenLaunch


@dataclass(frozen=True)
class Reported:
    """This is a call that the hook reported."""

    launch: SeenLaunch
    numbers: Sequence[int | None]
    """For each parameter of its cubin, the whole number that was passed, if it was one."""


def timed(calls: Sequence[Reported], seen: Sequence[SeenLaunch]) -> list[SeenLaunch]:
    """The longest first. The calls replace CUPTI's launches of their kernels, less what the autotuner tried."""
    by_symbol: dict[str, list[SeenLaunch]] = defaultdict(list)
    for launch in seen:
        by_symbol[launch.symbol].append(launch)
    matches = [_matching(call, by_symbol[call.launch.symbol]) for call in calls]
    claimed = Counter[str]()
    for call, own in zip(calls, matches, strict=True):
        claimed.update(dict.fromkeys((each.key for each in own), call.launch.count))
    found: list[SeenLaunch] = []
    for call, own in zip(calls, matches, strict=True):
        launch = call.launch
        if launch.call and len(launch.call.configurations) > 1:
            mean_ms = sum(each.time_ms for each in own) / max(1, sum(each.count for each in own))
        else:  # The replays of a CUDA graph count too, which the hook does not see.
            mean_ms = sum(each.time_ms / claimed[each.key] for each in own)
        found.append(launch.replace(time_ms=mean_ms * launch.count, beside_graphs=any(e.beside_graphs for e in own)))
    symbols = {launch.symbol for launch in found}
    found += (launch for launch in seen if launch.symbol not in symbols)
    return sorted(found, key=lambda launch: -launch.time_ms)


def _matching(call: Reported, seen: Sequence[SeenLaunch]) -> list[SeenLaunch]:
    """Those that agree best with it. Triton may add warps of its own to a block."""
    launch = call.launch

    def agreement(other: SeenLaunch) -> tuple[bool, ...]:
        pairs = zip(call.numbers, other.parameters, strict=False)
        numbers = all(own is None or own % 256 ** len(raw) == int.from_bytes(raw, "little") for own, raw in pairs)
        return (
            other.grid == launch.grid,
            numbers,
            other.block == launch.block,
            other.shared_bytes == launch.shared_bytes,
        )

    same_grid = [each for each in seen if each.grid == launch.grid]
    ranked = [(agreement(each), each) for each in same_grid or seen]
    best = max((rank for rank, _ in ranked), default=None)
    return [each for rank, each in ranked if rank == best]
