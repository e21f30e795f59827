"""Machine code beside its source lines, as text: all of it, that of some lines, or that round the hot spots."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ...records.errors import InputError
from ...records.listing import Executed, Instruction, Listing

_BEFORE, _AFTER = 6, 2  # A warp waits at the instruction that needs a result, so the cause lies just before it.
_LEAST_PERCENT = 0.5
_WASTE = 1.05
_LISTED_OPCODES = 14


def parse_lines(text: str) -> range:
    """From `12` or `12-30`."""
    found = re.fullmatch(r"\s*(\d{1,9})(?:\s*-\s*(\d{1,9}))?\s*", text)
    if not found or not (lines := range(int(found[1]), int(found[2] or found[1]) + 1)):
        raise InputError(f"`{text[:40]}` is no range of source lines", "write it like 12 or 12-30")
    return lines


def opcode_counts(listing: Listing) -> dict[str, int]:
    """The most frequent, as they stand in the code. An access keeps its width."""
    names = (each.opcode if each.space else each.opcode.split(".")[0] for each in listing.instructions)
    return dict(Counter(names).most_common(_LISTED_OPCODES))


def listing_rows(
    listing: Listing, executed: Sequence[Executed] = (), lines: range | None = None, hot_spots: int | None = None
) -> list[str]:
    """Raises InputError where nothing is left to show."""
    if not listing.instructions:
        raise InputError(listing.note or "the build has no machine code", "see `mctl doctor`")
    instructions, did = listing.instructions, {each.offset: each for each in executed}
    chosen = [index for index, each in enumerate(instructions) if lines is None or _is_from(each, lines)]
    if not chosen:
        known = [each.line for each in instructions if each.line]
        fix = f"its code comes from lines {min(known)} to {max(known)}" if known else "ask for no lines"
        raise InputError(f"no instruction comes from those lines. {listing.note}".strip(), fix)
    if hot_spots:
        sampled = {index: found.samples for index in chosen if (found := did.get(instructions[index].offset))}
        if not any(sampled.values()):
            raise InputError("hot spots need a profile with samples, of SASS", "profile it first, or ask for lines")
        hottest = sorted(sampled, key=lambda index: -sampled[index])[:hot_spots]
        chosen = sorted({near for at in hottest for near in range(max(0, at - _BEFORE), at + _AFTER + 1)})
    return list(_rows(listing, [index for index in chosen if index < len(instructions)], did))


def _is_from(instruction: Instruction, lines: range) -> bool:
    return any(line in lines for line in (instruction.line, *instruction.called_at))


def _rows(listing: Listing, chosen: Sequence[int], did: Mapping[int, Executed]) -> Iterator[str]:
    samples, previous, place = sum(each.samples for each in did.values()), -1, ""
    has_offsets, quoted = any(each.offset for each in listing.instructions), set[str]()
    for index in chosen:
        instruction = listing.instructions[index]
        if index > previous + 1:
            yield f"... {index - previous - 1} left out"
            place = ""
        if instruction.label:
            yield f"{instruction.label}:"
        if instruction.line and instruction.place != place:
            place = instruction.place
            yield f"// {place}" + ("" if place in quoted else f"  {listing.source.get(place, '')}")
            quoted.add(place)
        remarks = ", ".join(_remarks(instruction, did.get(instruction.offset), samples))
        offset = f"{instruction.offset:04x} " if has_offsets else ""
        yield f"  {offset}{instruction.text}" + (remarks and f"  ; {remarks}")
        previous = index


def _remarks(instruction: Instruction, did: Executed | None, samples: int) -> Iterator[str]:
    if instruction.array:
        yield instruction.array
    if did is None:
        return
    if samples and (share := 100 * did.samples / samples) >= _LEAST_PERCENT:
        yield f"{share:.1f}% of the time ({max(did.stalls, key=did.stalls.__getitem__)})"
    if did.sectors > _WASTE * did.ideal_sectors > 0:
        yield f"{did.sectors / did.ideal_sectors:.1f}x sectors"
    if did.wavefronts > _WASTE * did.ideal_wavefronts > 0:
        yield f"{did.wavefronts / did.ideal_wavefronts:.1f}x wavefronts"
