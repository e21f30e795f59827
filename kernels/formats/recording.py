"""Recorded spaces: a CSV file with a column for each parameter, `time_ms` and `status`; or another tuner's results."""

import csv
import gzip
import hashlib
import io
import math
import re
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...records.base import Configuration, Value, describe, parse_value, spell
from ...records.errors import InputError, suggest
from ...records.plan import PlannedShape
from ...records.trial import Outcome, Trial, TrialStatus
from ...system.scratch import creating
from ...system.text import read_text
from ..scoring import shape_times_ms
from ..target.checks import at
from .results import Result, holds_results, read_results

SUFFIXES = (".csv", ".csv.gz")
_STATUSES: dict[str, TrialStatus] = {
    "ok": "ok",
    "compile_failed": "compile_failed",
    "run_failed": "launch_failed",
    "launch_failed": "launch_failed",
    "wrong": "wrong",
    "crashed": "crashed",
    "timeout": "timeout",
}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\1\d{3})*")
_SHAPES = re.compile(r"#\s*shapes\s*:\s*([^\W\d]\w*(?:[,;\s]+[^\W\d]\w*)*)[,;\s]*", re.IGNORECASE)
_SUMMARY = re.compile(r"\b(total|subtotal|sum|average|avg|mean|median|count)\b", re.IGNORECASE)
_EXTREME = re.compile(r"\b(min|minimum|max|maximum|best|worst)\b", re.IGNORECASE)  # A parameter may have such a value.
_Key = tuple[Value, ...]
_Rows = dict[_Key, tuple[TrialStatus, float | None]]


@dataclass(frozen=True)
class Recording:
    """A space whose configurations were all measured before, so that a task can replay it."""

    path: Path
    origin: str
    """The `#` lines above the header, or what another tuner noted of the kernel and the card."""
    digest: str
    names: tuple[str, ...]
    rows: _Rows
    """With several shapes, each time is the geometric mean over them."""
    shapes: tuple[Configuration, ...] = ()
    """The values of the columns that a `# shapes:` line names."""
    times_ms: dict[_Key, tuple[float, ...]] = field(default_factory=dict)
    """Of each configuration that works, on each of `shapes`."""
    incomplete: int = 0
    """How many configurations are left out, since they lack a row for some shape."""

    def configurations(self) -> list[Configuration]:
        return [dict(zip(self.names, key, strict=True)) for key in self.rows]

    def values(self, name: str) -> tuple[Value, ...]:
        column = self.names.index(name)
        return tuple(sorted({key[column] for key in self.rows}, key=lambda value: (isinstance(value, str), value)))

    @property
    def baseline(self) -> Configuration:
        """The first row that has a time."""
        key = next(key for key, (status, _) in self.rows.items() if status == "ok")
        return dict(zip(self.names, key, strict=True))

    def outcome(self, params: Configuration) -> Outcome | None:
        if (row := self.rows.get(key := tuple(params[name] for name in self.names))) is None:
            return None
        status, time_ms = row
        times = zip(self.shapes, self.times_ms.get(key, ()), strict=False)
        samples = {describe(shape): (each,) for shape, each in times}
        detail = "" if status == "ok" else f"recorded as {status}"
        return Outcome(status=status, score=time_ms, detail=detail, samples_ms=samples)


def is_recording(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) or holds_results(path)


def read_recording(path: Path) -> Recording:
    origin, names, rows, sizes = (*_from_results(path), ()) if holds_results(path) else _from_csv(path)
    if not any(status == "ok" for status, _ in rows.values()):
        raise InputError.at(path, "", "no row has a time", "record a task in which a configuration ran")
    recording = Recording(path, origin, hashlib.sha256(repr(rows).encode()).hexdigest(), names, rows)
    return _by_shape(recording, sizes) if sizes else recording


def _by_shape(flat: Recording, sizes: Sequence[str]) -> Recording:
    """As in a measured task, a configuration that fails on one shape has failed."""
    names = tuple(name for name in flat.names if name not in sizes)
    shapes: dict[_Key, None] = {}
    results: dict[_Key, _Rows] = {}
    for key, result in flat.rows.items():
        row = dict(zip(flat.names, key, strict=True))
        shapes[shape := tuple(row[name] for name in sizes)] = None
        results.setdefault(tuple(row[name] for name in names), {})[shape] = result
    rows: _Rows = {}
    times: dict[_Key, tuple[float, ...]] = {}
    for key, own in results.items():
        if failed := next((result for result in own.values() if result[0] != "ok"), None):
            rows[key] = failed
        elif len(own) == len(shapes):
            times[key] = tuple(own[shape][1] or 0.0 for shape in shapes)
            rows[key] = "ok", statistics.geometric_mean(times[key])
    if not times:
        problem = f"no configuration has a time on all {len(shapes)} shapes"
        raise InputError.at(flat.path, "", problem, "record the baseline on every shape, or split the file")
    listed = tuple(dict(zip(sizes, shape, strict=True)) for shape in shapes)
    return Recording(flat.path, flat.origin, flat.digest, names, rows, listed, times, len(results) - len(rows))


def _from_results(path: Path) -> tuple[str, tuple[str, ...], _Rows]:
    origin, results = read_results(path)
    names = tuple(results[0].params) if results else ()
    repeats: dict[_Key, list[Result]] = {}
    for result in results:
        if not names or result.params.keys() != set(names):
            problem = f"its parameters are not those of {results[0].where}" if names else "no parameters"
            raise InputError.at(path, result.where, problem, "keep the results of one kernel in a file")
        # KTT writes numbers as text.
        values = (result.params[name] for name in names)
        key = tuple(parse_value(value) if isinstance(value, str) else value for value in values)
        repeats.setdefault(key, []).append(result)
    return origin, names, {key: _merged(each) for key, each in repeats.items()}


def _merged(repeats: Sequence[Result]) -> tuple[TrialStatus, float | None]:
    """A tuner may run one configuration again. Neither its luckiest time nor its one success should speak for it."""
    if failed := next((result for result in repeats if result.status != "ok"), None):
        return failed.status, None
    return "ok", statistics.median(result.time_ms for result in repeats if result.time_ms is not None)


def _from_csv(path: Path) -> tuple[str, tuple[str, ...], _Rows, tuple[str, ...]]:
    """The origin, the columns that tell rows apart, the rows, and those of the columns that are sizes."""
    lines = read_text(path).split("\n")
    header_at = next((index for index, line in enumerate(lines) if _is_header(line)), None)
    if header_at is None:
        raise InputError.at(path, "", "no `time_ms` column", "give it a header: the parameters, time_ms and status")
    delimiter = max(",;\t|", key=lines[header_at].count)
    (_, header), *records = _records(path, lines, header_at, delimiter)
    header = [_column(name) for name in header]
    if {"trial", "evidence", "fingerprint"} <= set(header):  # Its bookkeeping columns would pass for parameters.
        problem = "this is a table of trials from `mctl export csv`, not a recording"
        raise InputError.at(path, "", problem, "save one with `mctl record FILE.csv`")
    names = tuple(name for name in header if name not in ("time_ms", "status", ""))
    if not names or len(set(header) - {""}) < len(header) - header.count(""):
        problem = "a column's name is repeated" if names else "no parameter columns"
        raise InputError.at(path, f"line {header_at + 1}", problem, "give each parameter one named column")
    remarks: list[str] = []
    sizes: tuple[str, ...] = ()
    for number, line in enumerate((_remark(each, delimiter) for each in lines), start=1):
        with at(path, f"line {number}"):
            if named := _shape_columns(line, names):
                sizes = tuple(dict.fromkeys((*sizes, *named)))
                if len(sizes) == len(names):
                    raise ValueError("every column is a shape's, and none a parameter", "name only the sizes there")
            elif line and number <= header_at:
                remarks.append(line.lstrip("# ").rstrip(",;\t "))
    rows: _Rows = {}
    first_cells = records[0][1] if records else []
    first = dict(zip(header, first_cells, strict=False))
    for number, cells in records:
        row = dict(zip(header, cells, strict=False))
        if _is_summary(row, first, names):
            remarks = [*(remarks or ["a recording"]), f"line {number} sums up other rows, and is left out"]
            continue
        with at(path, f"line {number}"):
            if number == len(lines) and len(cells) == header.index("time_ms") + 1 < len(first_cells):
                raise ValueError("the file ends in the middle of a row", "remove that row, whose time may be cut off")
            if any(cells[len(header) :]) or len(cells) <= max(map(header.index, names)):
                raise ValueError(f"{len(cells)} cells under {len(header)} columns", "quote cells that hold a separator")
            if delimiter != ";" and (odd := next(filter(_THOUSANDS.fullmatch, cells), None)):
                raise ValueError(
                    f"`{odd}` may be thousands or a decimal", "write it with no separator, or with a point"
                )
            key = tuple(_size(row[name], delimiter) if name in sizes else parse_value(row[name]) for name in names)
            result = _result(row)
            if rows.setdefault(key, result) != result:
                params = describe(dict(zip(names, key, strict=True)))
                raise ValueError(f"{params} is recorded twice, with different results", "keep one of the rows")
    return "; ".join(remarks), names, rows, sizes


def _is_summary(row: dict[str, str], first: dict[str, str], names: Sequence[str]) -> bool:
    """Whether it is a spreadsheet's total or the like: a time with at most a label, unlike the first row."""
    filled = [name for name in names if row.get(name)]
    label = row[filled[0]] if filled else ""
    if not row.get("time_ms") or len(filled) > 1 or not isinstance(parse_value(label), str):
        return False
    if first.get("status", "").lower() == "ok" and not row.get("status") and (not filled or len(names) > 1):
        return True
    numbers = {name for name in names if not isinstance(parse_value(first.get(name, "")), str)}
    if numbers - set(filled):
        return bool(not (label or row.get("status")) or _SUMMARY.search(label) or _EXTREME.search(label))
    is_bare = bool(first.get("status")) and not row.get("status")
    return bool(((numbers or is_bare) and _SUMMARY.search(label)) or (is_bare and _EXTREME.search(label)))


def _remark(line: str, delimiter: str) -> str:
    """Empty unless it is a `#` line. A spreadsheet saves one as cells, which it may quote."""
    if (line := line.strip()).startswith('"#'):
        line = delimiter.join(next(csv.reader([line], delimiter=delimiter)))
    return line if line.startswith("#") else ""


def _size(cell: str, delimiter: str) -> Value:
    """The rule orders sizes, so 4096 must become neither text nor 4.096."""
    if (grouped := _GROUPED.fullmatch(cell)) and grouped[1] not in ".,":
        return int(cell.replace(grouped[1], ""))
    if grouped and delimiter != ",":
        raise ValueError(
            f"`{cell}` may be thousands or a decimal", "write thousands with no separator, or add a 0 to a decimal"
        )
    return parse_value(cell)


def _shape_columns(line: str, columns: Sequence[str]) -> list[str]:
    """Empty for a remark that only begins alike, such as `# shapes: 4096 x 4096` or `# shapes: all of them`."""
    if not (match := _SHAPES.fullmatch(line)):
        return []
    named = re.split(r"[,;\s]+", match[1])
    unknown = [name for name in named if name not in columns]
    if unknown and (len(unknown) < len(named) or not re.search(r"\w\s+\w", match[1])):
        raise ValueError(f"`# shapes:` names `{unknown[0]}`, which is no column", suggest(unknown[0], columns))
    return [] if unknown else named


def write_recording(
    path: Path, trials: Sequence[Trial], origin: Iterable[str], shapes: Sequence[PlannedShape] = ()
) -> int:
    """Returns the number of configurations. The first trial, which is the baseline, stays first.

    With `shapes`, each configuration has a row for each of them.
    """
    rows = [trial for trial in trials if trial.status in _STATUSES]
    text = io.StringIO()
    text.writelines(f"# {line}\n" for line in origin)
    sizes = list(shapes[0].sizes) if shapes else []
    text.write(f"# shapes: {', '.join(sizes)}\n" if sizes else "")
    writer = csv.writer(text, lineterminator="\n")
    names = list(rows[0].params)
    writer.writerow([*names, *sizes, "time_ms", "status"])
    for trial in rows:
        times = (shapes and shape_times_ms(shapes, trial)) or [trial.score] * max(1, len(shapes))
        for shape, time_ms in zip([each.sizes for each in shapes] or [{}], times, strict=True):
            values = (*(trial.params[name] for name in names), *(shape[name] for name in sizes))
            writer.writerow([*map(spell, values), f"{time_ms:.7g}" if trial.status == "ok" else "", trial.status])
    data = text.getvalue().encode()
    with creating(path, "name a new file in a folder that exists"), path.open("xb") as file:
        file.write(gzip.compress(data, mtime=0) if path.suffix.lower() == ".gz" else data)
    return len(rows)


def _is_header(line: str) -> bool:
    return not line.lstrip('" ').startswith("#") and any(
        _column(cell.strip('" ')) == "time_ms" for cell in re.split("[,;\t|]", line)
    )


def _column(name: str) -> str:
    """`Time (ms)` is `time_ms`. A parameter keeps its spelling."""
    plain = "_".join(re.findall(r"[^\W_]+", name.lower()))
    return plain if plain in ("time_ms", "status") else name


def _records(path: Path, lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader((f"{line}\n" for line in lines[start:]), delimiter=delimiter, skipinitialspace=True)
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells) and not cells[0].startswith("#"):
                yield start + reader.line_num, cells
    except csv.Error as error:
        raise InputError.at(path, f"line {start + reader.line_num}", str(error), "correct the row") from None


def _result(row: dict[str, str]) -> tuple[TrialStatus, float | None]:
    text = row.get("time_ms", "")
    word = row.get("status", "").lower() or ("ok" if text else "launch_failed")
    if word not in _STATUSES:
        raise ValueError(f"unknown status `{word}`", suggest(word, _STATUSES))
    if word != "ok":
        return _STATUSES[word], None
    time_ms = parse_value(text)
    if isinstance(time_ms, str | bool) or not 0 < time_ms < math.inf:
        raise ValueError(f"time_ms is {text!r} in a row that is ok", "write a plain number of milliseconds above 0")
    return "ok", float(time_ms)
