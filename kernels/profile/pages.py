"""The raw and details pages as CSV: from lines of text to each launch's cells, by metric name."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...records.errors import InputError

EXPORT = "export it with `ncu --import REPORT.ncu-rep --csv --page raw`, or give the .ncu-rep itself"
_SEPARATORS = ",;\t|"
_KERNEL_COLUMNS = ("kernel name", "demangled name", "function name")
_VALUE_COLUMNS = ("metric value", "average")  # The second is that of --print-summary.
_NAME_AND_UNIT = re.compile(r"(\S+) +[\[(](.*)[\])]")  # As the graphical program exports a raw page.
_METRIC_NAME = re.compile(r"(gpu|sm|smsp|launch|dram|lts|l1tex)__\w+(\.\w+)*( *[\[(].*)?$")
_LONGEST_CELL = 2**26  # One cell may list every instruction of a kernel.


class Cell(NamedTuple):
    """A cell is one value as the report prints it."""

    value: str
    unit: str
    line: int


@dataclass
class Printed:
    """This is one launch as the report prints it."""

    kernel: str
    geometry: tuple[str, str]
    cells: dict[str, list[Cell]] = field(default_factory=dict)
    """By lower-case name. The details page uses one label for several metrics, which their units tell apart."""
    remarks: list[str] = field(default_factory=list)
    """What the profiler's own rules said."""

    def add(self, name: str, cell: Cell) -> None:
        self.cells.setdefault(name.lower(), []).append(cell)


@dataclass
class Page:
    """A page is the lines under one CSV header."""

    separator: str
    columns: list[str]
    lines: list[tuple[int, str]] = field(default_factory=list)

    def launches(self) -> list[Printed]:
        return self._details() if "metric name" in self.columns else self._raw()

    def _rows(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Line by line, so that a quote in the program's own output cannot swallow the rows after it."""
        for number, line in self.lines:
            yield number, dict(zip(self.columns, _split(line, self.separator), strict=False))

    def _launch(self, row: dict[str, str]) -> Printed | None:
        kernel = next(filter(None, map(row.get, _KERNEL_COLUMNS)), None)
        if kernel is None or not re.fullmatch(r"\d+([.,]0+)?", row.get("id", "0")):
            return None
        return Printed(kernel, (row.get("grid size", ""), row.get("block size", "")))

    def _raw(self) -> list[Printed]:
        units: dict[str, str] = {}
        launches: list[Printed] = []
        for number, row in self._rows():
            metrics = {name: value for name, value in row.items() if "_" in name}
            if not metrics:
                continue
            if launch := self._launch(row):
                for name, value in metrics.items():
                    own = _NAME_AND_UNIT.fullmatch(name)
                    launch.add(own[1] if own else name, Cell(value, own[2] if own else units.get(name, ""), number))
                launches.append(launch)
            elif not (launches or row.get("id")):
                units |= {name: unit for name, unit in metrics.items() if unit}
        return launches

    def _details(self) -> list[Printed]:
        launches: dict[tuple[object, ...], Printed] = {}
        for number, row in self._rows():
            value = next((row[name] for name in _VALUE_COLUMNS if name in row), None)
            if value is None or (found := self._launch(row)) is None:
                continue
            launch = launches.setdefault((row.get("id"), found.kernel, found.geometry), found)
            launch.add(row.get("metric name", ""), Cell(value, row.get("metric unit", ""), number))
            launch.remarks += filter(None, [row.get("rule description")])
        return list(launches.values())


class TurnedPage(Page):
    """The graphical program exports a raw page with a metric on each row, and a launch in each column."""

    def launches(self) -> list[Printed]:
        rows = [(number, cells) for number, line in self.lines if len(cells := _split(line, self.separator)) > 1]
        launches: list[Printed] = []
        for index in range(1, max(len(cells) for _, cells in rows)):
            column = [(number, _column(cells[0]), cells[index]) for number, cells in rows if index < len(cells)]
            if launch := self._launch({name.partition(" [")[0]: value for _, name, value in column}):
                for number, name, value in (each for each in column if "_" in each[1]):
                    own = _NAME_AND_UNIT.fullmatch(name)
                    launch.add(own[1] if own else name, Cell(value, own[2] if own else "", number))
                launches.append(launch)
        return launches


def _column(cell: str) -> str:
    name = " ".join(cell.lstrip("\ufeff").strip('"').lower().split())
    is_a_label = name.count("_") == 1 and name != "inst_executed"  # A script may have written `kernel_name`.
    return name.replace("_", " ") if is_a_label else name


def _split(line: str, separator: str) -> list[str]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


def _header(line: str) -> Page | None:
    if not re.search(r"(kernel|demangled|function)[\s_]name", line, re.IGNORECASE):
        return None
    for separator in _SEPARATORS:
        columns = [_column(cell) for cell in _split(line, separator)]
        if len(columns) > 1 and set(columns) & set(_KERNEL_COLUMNS):
            return Page(separator, columns)
    return None


def _turned(lines: Sequence[tuple[int, str]]) -> list[Page]:
    """A page that has a kernel's name in one row's first cell, and a metric's name in another's."""
    for separator in _SEPARATORS:
        firsts = [_column(line.partition(separator)[0]) for _, line in lines if separator in line]
        if set(firsts) & set(_KERNEL_COLUMNS) and any(_METRIC_NAME.match(each) for each in firsts):
            return [TurnedPage(separator, [], list(lines))]
    return []


def find_pages(text: str, origin: Path | str) -> list[Page]:
    """One for each header: the output of several runs may have been joined."""
    lines = list(enumerate(text.split("\n"), 1))
    if turned := _turned(lines):
        return turned
    pages: list[Page] = []
    for number, line in lines:
        if page := _header(line):
            pages.append(page)
        elif pages and line.strip() and not line.startswith("=="):
            if re.match(r'"\d+"[,;]"', line) and line.count('"') % 2:
                raise InputError.at(origin, f"line {number}", "the file ends in the middle of a row", EXPORT)
            pages[-1].lines.append((number, line))
    return pages
