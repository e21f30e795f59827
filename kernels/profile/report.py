"""A report of Nsight Compute, in any of its forms, as one record of counters a kernel."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ...records.diagnosis import Counters
from ...records.errors import InputError
from ...system.text import decode, read_bytes
from .instructions import read_instructions
from .metrics import METRICS, scale
from .ncu import import_report, program_failure, refusal
from .numbers import decimal_mark, read_number
from .pages import EXPORT, Printed, find_pages

_MAGIC = b"NVR\0"
_COLLECT = "profile with `ncu --set full -o REPORT PROGRAM`, and give REPORT.ncu-rep"
# The details page has these counts only in the words of a rule.
_EXCESS = re.compile(r"total of ([\d.,]+) excessive (sectors|wavefronts) \(\d+% of the total ([\d.,]+) ")
_EXCESS_FIELDS = {"sectors": "global_sectors", "wavefronts": "shared_wavefronts"}
_NAMES = {field: [name.lower() for name in (each.name, *each.others)] for field, each in METRICS.items()}


def read_report(path: Path) -> list[Counters]:
    """Raises InputError, or InfrastructureError for the log of a refused run or a .ncu-rep with no ncu to open it."""
    if _is_binary_report(path):
        return parse_report(import_report(path), path)
    return parse_report(decode(read_bytes(path)), path)


def parse_report(text: str, origin: Path | str) -> list[Counters]:
    """In the order of first launch. Launches that share a name, a grid and a block count as one kernel."""
    pages = find_pages(text, origin)
    launches = [launch for page in pages for launch in page.launches()]
    if not launches:
        raise refusal(text) or _failed_run(text, origin) or _nothing_in(text, origin, has_header=bool(pages))
    known = {name for names in _NAMES.values() for name in names}
    cells = [cell for launch in launches for name in known & launch.cells.keys() for cell in launch.cells[name]]
    mark = decimal_mark(cells, origin, resaved=any(page.separator != "," for page in pages))
    groups: defaultdict[tuple[object, ...], list[tuple[dict[str, float], Printed]]] = defaultdict(list)
    for launch in launches:
        groups[launch.kernel, launch.geometry].append((_values(launch, mark, origin), launch))
    if not any(values for group in groups.values() for values, _ in group):
        lacking = InputError.at(origin, "", "it has none of the metrics that a diagnosis uses", _COLLECT)
        raise refusal(text) or _failed_run(text, origin) or lacking
    return [_typical(str(kernel), group) for (kernel, _), group in groups.items()]


def _is_binary_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.is_file() and (file.read(len(_MAGIC)) == _MAGIC or path.suffix == ".ncu-repz")
    except OSError:
        return False  # Reading it as text says why.


def _failed_run(text: str, origin: Path | str) -> InputError | None:
    if (why := program_failure(text)) is None:
        return None
    fix = "make the program run to its end without ncu, and profile it again"
    return InputError.at(origin, "", f"this is the log of a run that failed before a kernel was profiled: {why}", fix)


def _nothing_in(text: str, origin: Path | str, has_header: bool) -> InputError:
    if "No kernels were profiled" in text:
        return InputError.at(origin, "", "no kernel was profiled", "check ncu's --kernel-name filter and the program")
    if has_header:
        return InputError.at(origin, "", "no row under its header holds a kernel's name and its metrics", EXPORT)
    if re.search(r"^\s+Section: ", text, re.MULTILINE):
        return InputError.at(origin, "", "this is Nsight Compute's plain text, not its CSV", EXPORT)
    return InputError.at(origin, "", "not a report of Nsight Compute: no row has a `Kernel Name` column", EXPORT)


def _values(launch: Printed, mark: str, origin: Path | str) -> dict[str, float]:
    values: dict[str, float] = {}
    for field, names in _NAMES.items():
        for name, cell in [(each, cell) for each in names for cell in launch.cells.get(each, ())]:
            factor = scale(METRICS[field].quantity, cell.unit)
            if factor is not None and (number := read_number(name, cell, mark, origin)) is not None:
                values[field] = number * factor
                break
    for excess, unit, total in _EXCESS.findall("\n".join(launch.remarks)):
        field = _EXCESS_FIELDS[unit]
        wasted, used = (float(re.sub(r"\D", "", count) or 0) for count in (excess, total))
        values = {field: used, f"ideal_{field}": used - wasted} | values
    return values


def _typical(kernel: str, group: Sequence[tuple[dict[str, float], Printed]]) -> Counters:
    by_duration = sorted([each for each in group if each[0]] or group, key=lambda each: each[0].get("duration_ms", 0))
    values, launch = by_duration[len(by_duration) // 2]
    own = {"kernel": kernel, "launches": len(group), "instructions": read_instructions(launch)}
    return Counters.model_validate(own | values)


def longest(sequence: Sequence[Counters]) -> Counters:
    """Of the kernels that one candidate launches."""
    times: defaultdict[str, float] = defaultdict(float)
    for each in sequence:
        times[each.kernel] += (each.duration_ms or 0) * each.launches
    found = max(sequence, key=lambda each: (times[each.kernel], each.duration_ms or 0))
    return found.replace(sequence_ms=dict(times)) if len(times) > 1 else found
