"""Where in the source a kernel's time and waste lie: the profiler's counts by instruction, joined with its listing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from ...records.diagnosis import Finding
from ...records.listing import Executed, Instruction, LineProfile, Listing

WARP = 32
SECTOR_BYTES = 32
LEAST_SAMPLES = 100  # With fewer, a line's share is off by ten points or more.
_NAMED_SHARE = 0.15  # Of the waste or the time. A smaller place is not worth a sentence.
_MOST_NAMED = 3
# What a warp waits for, by Nsight Compute's name for the stall.
_WAITS = {
    "long_scoreboard": "a load from global or local memory",
    "short_scoreboard": "shared memory or a special function",
    "lg_throttle": "room in the queue of global and local accesses",
    "mio_throttle": "room in the queue of shared accesses and special functions",
    "tex_throttle": "room in the queue of texture or fp64 work",
    "math_pipe_throttle": "a busy arithmetic pipeline",
    "barrier": "a barrier",
    "membar": "a memory fence",
    "wait": "the previous instruction's result",
    "branch_resolving": "a branch",
    "no_instructions": "the instruction cache",
    "drain": "its stores to finish",
    "gmma": "the tensor cores",
    "warpgroup_arrive": "its warpgroup",
    "selected": "nothing: it issues",
    "not_selected": "its turn to issue",
}

Key = TypeVar("Key")


class Row(NamedTuple):
    """A row is one instruction, with what it did."""

    instruction: Instruction
    did: Executed


def _total(rows: Iterable[Row], count: Callable[[Executed], float]) -> float:
    return sum(count(row.did) for row in rows)


def _grouped(rows: Iterable[Row], key: Callable[[Instruction], Key]) -> dict[Key, list[Row]]:
    groups: defaultdict[Key, list[Row]] = defaultdict(list)
    for row in rows:
        groups[key(row.instruction)].append(row)
    return groups


def _ratio(rows: Sequence[Row], count: Callable[[Executed], float], ideal: Callable[[Executed], float]) -> float | None:
    return _total(rows, count) / whole if (whole := _total(rows, ideal)) else None


def _sector_ratio(rows: Sequence[Row]) -> float | None:
    return _ratio(rows, lambda did: did.sectors, lambda did: did.ideal_sectors)


def _wavefront_ratio(rows: Sequence[Row]) -> float | None:
    return _ratio(rows, lambda did: did.wavefronts, lambda did: did.ideal_wavefronts)


def _threads(rows: Sequence[Row]) -> float:
    return _ratio(rows, lambda did: did.threads, lambda did: did.warps) or 0.0


def _wait(rows: Sequence[Row]) -> str:
    stalls = sum((Counter(row.did.stalls) for row in rows), Counter[str]())
    if not stalls:
        return ""
    stall = max(stalls, key=stalls.__getitem__)
    if stall == "long_scoreboard" and (arrays := _awaited(rows)):
        return " and ".join(f"`{each}`" for each in arrays) + " from global memory"
    return _WAITS.get(stall, stall.replace("_", " "))


def _awaited(rows: Sequence[Row]) -> list[str]:
    waits = Counter[str]()
    for row in rows:
        waits[row.instruction.awaits] += row.did.stalls.get("long_scoreboard", 0)
    return [name for name, count in waits.most_common(2) if name and count >= _NAMED_SHARE * waits.total()]


def _access(instruction: Instruction) -> str:
    """As in "the loads of `x`"."""
    own = f"`{instruction.array}`" if instruction.array else f"{instruction.space} memory"
    return {"load": f"the loads of {own}", "store": f"the stores to {own}"}.get(
        instruction.operation or "", f"the atomics on {own}"
    )


@dataclass(frozen=True)
class Hotspots:
    """These are the executed instructions of one launch. Without a listing or its counts, there are none."""

    rows: Sequence[Row] = ()

    @classmethod
    def of(cls, listing: Listing | None, executed: Iterable[Executed]) -> "Hotspots":
        listed = {each.offset: each for each in listing.instructions} if listing else {}
        return cls([Row(listed[did.offset], did) for did in executed if did.offset in listed and did.warps])

    @property
    def is_sampled(self) -> bool:
        return _total(self.rows, lambda did: did.samples) >= LEAST_SAMPLES

    def lines(self) -> list[LineProfile]:
        """Those that take the most time first. Instructions with no line count together, as `other`."""
        samples, warps = _total(self.rows, lambda did: did.samples), _total(self.rows, lambda did: did.warps)
        found = [
            LineProfile(
                place=place,
                time_percent=round(100 * _total(rows, lambda did: did.samples) / (samples or 1), 1),
                waits_for=_wait(rows),
                instructions_percent=round(100 * _total(rows, lambda did: did.warps) / warps, 1),
                threads_per_instruction=round(_threads(rows), 1),
                arrays=tuple(dict.fromkeys(row.instruction.array for row in rows if row.instruction.array)),
                sector_ratio=(sectors := _sector_ratio(rows)) and round(sectors, 2),
                wavefront_ratio=(wavefronts := _wavefront_ratio(rows)) and round(wavefronts, 2),
            )
            for place, rows in _grouped(self.rows, lambda each: each.place if each.line else "other").items()
        ]
        return sorted(found, key=lambda line: (-line.time_percent, -line.instructions_percent))

    def opcodes(self) -> dict[str, float]:
        """Each kind's percentage of the executed instructions, the most frequent first."""
        counts = Counter[str]()
        for row in self.rows:
            counts[row.instruction.opcode if row.instruction.space else row.instruction.opcode.split(".")[0]] += (
                row.did.warps
            )
        return {name: round(100 * count / counts.total(), 1) for name, count in counts.most_common()}

    def loaded_bytes(self) -> dict[str, float]:
        """By array, what perfect accesses would load, however often that is the same data."""
        loads = (row for row in self.rows if row.instruction.operation == "load" and row.instruction.space == "global")
        groups = _grouped(loads, lambda each: each.array)
        return {
            name: SECTOR_BYTES * _total(rows, lambda did: did.ideal_sectors) for name, rows in groups.items() if name
        }

    def loads_of(self, array: str) -> list[str]:
        """The places that matter, in the source's order."""
        loads = [row for row in self.rows if (row.instruction.array, row.instruction.operation) == (array, "load")]
        leading = (rows[0].instruction for rows in _leading(loads, lambda did: did.ideal_sectors))
        return [each.place for each in sorted(leading, key=lambda each: each.line) if each.line]

    def first_of(self, *opcodes: str) -> str:
        """The place that executes the most of these."""
        rows = [row for row in self.rows if row.instruction.opcode.startswith(opcodes) and row.instruction.line]
        return next((each[0].instruction.place for each in _leading(rows, lambda did: did.warps)), "")

    def locate(self, found: Finding) -> Finding:
        """The finding, with the lines and the arrays that cause it."""
        sentences = list(self._sentences(found))
        named = [row.instruction for _, rows in sentences for row in rows]
        return found.replace(
            root_cause=" ".join((found.root_cause, *(sentence for sentence, _ in sentences))),
            places=tuple(dict.fromkeys((*found.places, *(each.place for each in named if each.line)))),
            arrays=tuple(dict.fromkeys(filter(None, (*found.arrays, *(each.array or each.awaits for each in named))))),
        )

    def _sentences(self, found: Finding) -> Iterator[tuple[str, list[Row]]]:
        accesses = [row for row in self.rows if row.instruction.space]
        match found.bottleneck:
            case "uncoalesced access":
                for rows in _leading(accesses, lambda did: did.sectors - did.ideal_sectors, _access):
                    ratio, is_indirect = _sector_ratio(rows) or 0, rows[0].instruction.is_indirect
                    how = ", at addresses that depend on loaded data" if is_indirect else ""
                    yield f"{_subject(rows)} touch {ratio:.1f} times the sectors that they need{how}.", rows
            case "bank conflicts":
                for rows in _leading(accesses, lambda did: did.wavefronts - did.ideal_wavefronts, _access):
                    yield f"{_subject(rows)} conflict {_wavefront_ratio(rows) or 0:.0f} ways.", rows
            case "register spills":
                local = [row for row in accesses if row.instruction.space == "local"]
                for rows in _leading(local, lambda did: did.warps):
                    share = _total(rows, lambda did: did.warps) / _total(local, lambda did: did.warps)
                    array = next((f", to `{row.instruction.array}`" for row in rows if row.instruction.array), "")
                    yield f"{_at(rows)} are {share:.0%} of the local accesses{array}.", rows
            case "warp divergence":
                for rows in _leading(self.rows, lambda did: WARP * did.warps - did.threads, least_share=0.05):
                    yield f"{_at(rows)}, {_threads(rows):.1f} of a warp's {WARP} threads are at work.", rows
            case "shared memory pressure":
                shared = [row for row in accesses if row.instruction.space == "shared" and row.instruction.array]
                if names := dict.fromkeys(f"`{row.instruction.array}`" for row in shared):
                    yield f"That memory holds {', '.join(names)}.", shared
            case "latency-bound" | "undetermined" | "compute-bound plateau" if self.is_sampled:
                for rows in _leading(self.rows, lambda did: did.samples):
                    share = _total(rows, lambda did: did.samples) / _total(self.rows, lambda did: did.samples)
                    wait = _wait(rows)
                    doing = "mostly issuing instructions" if wait == _WAITS["selected"] else f"waiting most for {wait}"
                    yield f"{_at(rows)}, warps spend {share:.0%} of their time, {doing}.", rows
            case _:
                pass


def _leading(
    rows: Sequence[Row],
    count: Callable[[Executed], float],
    kind: Callable[[Instruction], str] = lambda _: "",
    least_share: float = _NAMED_SHARE,
) -> list[list[Row]]:
    """The rows of each line, and of each `kind` on it, that hold much of that count. The most come first."""
    groups = _grouped(rows, lambda each: (each.place, kind(each))).values()
    whole = _total(rows, count)
    ranked = sorted(groups, key=lambda each: -_total(each, count))
    return [each for each in ranked[:_MOST_NAMED] if whole > 0 and _total(each, count) >= least_share * whole]


def _at(rows: Sequence[Row]) -> str:
    return f"At {rows[0].instruction.place}"


def _subject(rows: Sequence[Row]) -> str:
    return f"{_at(rows)}, {_access(rows[0].instruction)}"
