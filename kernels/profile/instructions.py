"""What a raw page says of each instruction, where it was printed with `--print-metric-instances details`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from ...records.listing import Executed
from .pages import Printed

_ENTRY = "launch__function_pcs"
_STALLED = "smsp__pcsamp_warps_issue_stalled_"
_FIELDS = {
    "inst_executed": "warps",
    "thread_inst_executed_true": "threads",
    "memory_l2_theoretical_sectors_global": "sectors",
    "memory_l2_theoretical_sectors_global_ideal": "ideal_sectors",
    "memory_l1_wavefronts_shared": "wavefronts",
    "memory_l1_wavefronts_shared_ideal": "ideal_wavefronts",
}
_USUAL_STALLS = (
    *("barrier", "branch_resolving", "lg_throttle", "long_scoreboard", "math_pipe_throttle", "mio_throttle"),
    *("not_selected", "selected", "short_scoreboard", "tex_throttle", "wait"),
)
# The group adds the reasons that only some cards have. Not every use of ncu expands it, so the usual ones are named.
BY_INSTRUCTION = (
    *_FIELDS,
    _ENTRY,
    *(_STALLED + reason for reason in _USUAL_STALLS),
    "group:smsp__pcsamp_warp_stall_reasons",
)


def read_instructions(launch: Printed) -> tuple[Executed, ...]:
    """Empty where the page has only totals."""
    found: defaultdict[int, dict[str, Any]] = defaultdict(lambda: {"stalls": {}})
    for name in launch.cells:
        if name in _FIELDS:
            for address, count in _instances(launch, name):
                found[address][_FIELDS[name]] = count
        elif name.startswith(_STALLED) and not name.endswith("_not_issued"):
            for address, count in (each for each in _instances(launch, name) if each[1]):
                found[address]["stalls"][name.removeprefix(_STALLED)] = count
    # Every launch executes its first instruction, so that is the lowest unless the kernel calls another module.
    entry = next((address for _, address in _instances(launch, _ENTRY) if address in found), min(found, default=0))
    return tuple(Executed(offset=address - entry, **found[address]) for address in sorted(found) if address >= entry)


def _instances(launch: Printed, name: str) -> Iterator[tuple[int, int]]:
    """From `12 (0x7f00: 5; 0x7f10: 7)`. An address may be decimal too, and a number may have a locale's separators."""
    for cell in launch.cells.get(name, ())[:1]:
        for instance in cell.value.partition("(")[2].split(";"):
            key, _, value = instance.partition(":")
            if (address := _whole(key)) is not None and (count := _whole(value)) is not None:
                yield address, count


def _whole(text: str) -> int | None:
    if hexadecimal := re.search(r"0x([0-9a-f]+)", text):
        return int(hexadecimal[1], 16)
    digits = re.sub(r"\D", "", re.sub(r"[.,]\d\d(?=\)?\s*$)", "", text))
    return int(digits) if 0 < len(digits) < 30 else None
