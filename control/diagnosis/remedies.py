"""The changes that may relieve a limit, each offered only where nothing that is known rules it out."""

from collections.abc import Callable, Mapping

from ...records.diagnosis import Finding, Remedy
from .signals import MANY_READS, READ_ONCE, Signals

_LEAST_GAIN, _MOST_GAIN = 1.05, 20  # Beyond these, the estimates are too rough to give as a number.
_SAYS: Mapping[Remedy, str] = {
    "wider accesses": "load and store 16 bytes at a time",
    "loads in flight": "issue several independent loads in each thread before it uses the first",
    "more warps": "run more warps on each SM",
    "fewer atomics": "combine the atomics of a warp or a block, so that fewer meet at one address",
    "register tile": "give a thread several results, so that it uses each loaded value many times from registers",
    "shared tile": "share larger tiles through shared memory, so that less is fetched for each result",
    "read once": "keep what is read again in registers or shared memory",
    "fewer instructions": "take index arithmetic and bounds checks out of the inner loop",
    "fusion": "fuse it with a neighbouring kernel, or use narrower types, so that fewer bytes move",
}
_WELL_OCCUPIED_PERCENT = 60  # More warps could not even double the loads in flight.


def _reads_often(signals: Signals) -> bool:
    return (signals.rereads or 0) > MANY_READS


_APPLIES: Mapping[Remedy, Callable[[Signals], bool]] = {
    "wider accesses": lambda signals: signals.has_narrow_accesses is not False,
    "more warps": lambda signals: (signals.counters.occupancy_percent or 0) < _WELL_OCCUPIED_PERCENT,
    "fewer atomics": lambda signals: signals.has_atomics is not False,
    "register tile": _reads_often,
    "shared tile": _reads_often,
    "read once": lambda signals: READ_ONCE < (signals.rereads or 0) <= MANY_READS,
}


def advising(signals: Signals, found: Finding, *remedies: Remedy) -> Finding:
    """The finding's advice is the aim, as in "Load less". Those of the remedies that can apply say how."""
    kept: list[Remedy] = [each for each in remedies if each not in _APPLIES or _APPLIES[each](signals)]
    kept = kept or ["fusion"]
    ways = [
        f"if it has atomics, {_SAYS[each]}" if each == "fewer atomics" and signals.has_atomics is None else _SAYS[each]
        for each in kept
    ]
    advised = found.replace(advice=f"{found.advice}: {'; '.join(ways)}.", remedies=tuple(kept))
    return _naming_rereads(signals, advised) if {"register tile", "shared tile", "read once"} & set(kept) else advised


def _naming_rereads(signals: Signals, found: Finding) -> Finding:
    sizes, loaded = signals.seen.input_bytes, signals.hotspots.loaded_bytes()
    again = [name for name, count in loaded.items() if sizes.get(name) and count > READ_ONCE * sizes[name]]
    most = max((loaded[name] for name in again), default=0)
    for name in sorted((each for each in again if loaded[each] >= most / 4), key=lambda each: -loaded[each])[:2]:
        places, times = signals.hotspots.loads_of(name), loaded[name] / sizes[name]
        where = f", at {', '.join(places)}" if places else ""
        found = found.replace(
            root_cause=f"{found.root_cause} `{name}` is loaded {times:,.{int(times < 10)}f} times over{where}.",
            places=(*found.places, *places),
            arrays=(*found.arrays, name),
        )
    return found


def with_gain(signals: Signals, found: Finding) -> Finding:
    """Says what a fix could gain. No estimate passes what the card's ceilings allow."""
    if found.time_percent is not None:
        found = found.replace(most_speedup=100 / max(1, 100 - found.time_percent))
    if found.most_speedup is None:
        return found
    floor_ms, time_ms = signals.floor_ms, signals.time_ms
    most = max(1.0, min(found.most_speedup, time_ms / floor_ms) if floor_ms and time_ms else found.most_speedup)
    gain = f"This fix alone could make it up to about {most:.{int(most < 10)}f} times as fast."
    if most > _MOST_GAIN:
        gain = f"A fix could make it over {_MOST_GAIN} times as fast."
    elif most < _LEAST_GAIN:
        gain = f"Within this kernel, under {_LEAST_GAIN - 1:.0%} is left to win."
    return found.replace(most_speedup=round(most, 2), advice=f"{found.advice} {gain}")
