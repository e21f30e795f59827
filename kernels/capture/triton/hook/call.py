"""One call of a kernel, from the program's line down to the launch that Triton makes of it."""

from __future__ import annotations

import inspect
import math
import sys
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from types import FrameType

from . import copies
from .arguments import (
    ALIGNMENT,
    Object,
    described,
    described_tensor,
    identity,
    is_pure,
    stretches_of,
    tensors_of,
    three_axes,
    variables_of,
)
from .journal import Journal

_NOT_OPTIONS = ("grid", "warmup")
_MOST_GRIDS = 64
_FLOAT32_INFINITY = 1e39  # A target file holds finite numbers, and this one rounds to infinity.


class Call:
    """A call is made with what the program passed. Triton's decorators then add values of their own."""

    def __init__(self, journal: Journal, kernel: Object, given: dict[str, Object], frame: FrameType) -> None:
        """`kernel` is the JITFunction, and `given` holds the arguments and the options by their names."""
        self.kernel, self._journal, self._frame = kernel, journal, frame
        self._grid = given.get("grid")
        self._given = {name: value for name, value in given.items() if name not in _NOT_OPTIONS}
        self._tensors = tensors_of(self._given)
        self._constants = frozenset(each.name for each in kernel.params if each.is_constexpr)
        fixed = None if callable(self._grid) else tuple(three_axes(self._grid))
        name = f"{kernel.fn.__code__.co_filename.rpartition('/')[2]}:{kernel.fn.__qualname__}"
        self._tally = journal.tally(name, (identity(self._given, self._tensors, self._constants), fixed))
        self._position = journal.position(kernel.fn.__qualname__)
        self._wanted = journal.wanted_as(self._tally, kernel.fn.__qualname__, self._position)
        self.tuners: list[Object] = []
        self.computed: list[str] = []
        """The names that `@triton.heuristics` sets."""
        self._was_benchmarked = False
        self._folder: Path | None = None
        self._failure = ""
        self._entry: dict[str, Object] | None = None

    def before_benchmark(self) -> None:
        """The autotuner's launches will leave the results in the outputs, where they would hide what is written."""
        if not self._was_benchmarked:
            self._was_benchmarked = True
            self._copy("untuned")

    def before_launch(self, given: dict[str, Object]) -> Object:
        """`given` now has the decorators' values too. Returns the grid to launch with."""
        self._copy("before")
        if self._tally.is_described and not self._folder:
            return given.get("grid")
        self._entry = entry = self._described(given)
        grid = given.get("grid")
        if not callable(grid):
            entry["grid"] = three_axes(grid)
            return grid

        def watched(meta: dict[str, Object]) -> Object:
            axes = grid(meta)
            with suppress(Exception):
                entry["grid"] = three_axes(axes)
                entry["call"]["grids"] = self._other_grids(grid, meta) if is_pure(grid) else []
            return axes

        return watched

    def after_launch(self, compiled: Object) -> None:
        if (entry := self._entry) is None:
            self._journal.count(self._tally)
            return
        self._tally.is_described = True
        self._copy("after")
        values, metadata = entry["call"]["arguments"], compiled.metadata
        passed = [values.get(name) for name, kind in compiled.src.signature.items() if kind != "constexpr"]
        # A descriptor becomes several parameters, and so moves those behind it.
        passed = list(takewhile(lambda each: not (isinstance(each, dict) and "block" in each), passed))
        memory = [
            {
                "address": each.start - each.start % ALIGNMENT,
                "size_bytes": each.end - each.start + each.start % ALIGNMENT,
            }
            for each in stretches_of(self._tensors)
        ]
        entry.update(
            symbol=compiled.name,
            block=[32 * metadata.num_warps, 1, 1],
            shared_bytes=metadata.shared,
            numbers=[each if type(each) is int else None for each in passed],
            memory=memory,
            position=self._position,
            wanted=self._wanted,
            folder=self._folder and self._folder.name,
            in_graph=copies.is_recording_graph(),
            failure=self._failure,
        )
        self._journal.write(entry)

    def _copy(self, moment: str) -> None:
        if self._wanted and not self._folder and moment != "after" and not copies.is_recording_graph():
            size_bytes = sum(each.end - each.start for each in stretches_of(self._tensors))
            self._folder = self._journal.claim(self._wanted, self._tally, self._position, size_bytes)
        if not self._folder or self._failure:
            return
        try:
            for number, stretch in enumerate(stretches_of(self._tensors)):
                path, before = (self._folder / f"{number}.{each}" for each in (moment, "before"))
                if moment == "after":
                    copies.write_if_changed(stretch, self._given, path, before)
                else:
                    copies.write(stretch, self._given, path)
        except Exception as error:
            self._failure = f"{type(error).__name__}: {error}"[:300]

    def _described(self, given: dict[str, Object]) -> dict[str, Object]:
        function = inspect.unwrap(self.kernel.fn)
        arguments: dict[str, Object] = {}
        for name, parameter in self.kernel.signature.parameters.items():
            tensor = self._tensors.get(name)
            value = given.get(name, parameter.default)
            if isinstance(value, float) and math.isinf(value) and name not in self._constants:
                value = math.copysign(_FLOAT32_INFINITY, value)
            arguments[name] = described_tensor(tensor, value) if tensor else described(value)
        options = {name: value for name, value in given.items() if name not in (*arguments, *_NOT_OPTIONS)}
        call = {
            "file": str(Path(function.__code__.co_filename).absolute()),
            "function": function.__qualname__,
            "caller": f"{Path(self._frame.f_code.co_filename).absolute()}:{self._frame.f_lineno}",
            "arguments": arguments,
            "constants": [name for name in arguments if name in self._constants],
            "options": _plain(options),
            "configurations": [_plain(each) for each in self._configurations()],
            "computed": self.computed,
            "python": sys.executable or None,
        }
        with suppress(Exception):  # They only improve a draft's formulas.
            call["variables"] = variables_of(self._frame)
        return {"key": self._tally.key, "call": call}

    def _configurations(self) -> list[dict[str, Object]]:
        return [config.all_kwargs() for tuner in self.tuners for config in tuner.configs]

    def _other_grids(self, grid: Object, meta: dict[str, Object]) -> list[tuple[dict[str, Object], list[int]]]:
        """What it gives for other values: 1 and the double of each constant, and the autotuner's configurations."""
        whole = [name for name, value in meta.items() if name in self._constants and type(value) is int]
        changes = [{name: value} for name in whole for value in (1, 2 * meta[name])]
        listed = ({name: value for name, value in each.items() if name in whole} for each in self._configurations())
        found: list[tuple[dict[str, Object], list[int]]] = []
        for change in [*changes, *listed][:_MOST_GRIDS]:
            with suppress(Exception):
                found.append((_plain(change), three_axes(grid({**meta, **change}))))
        return found


def _plain(values: dict[str, Object]) -> dict[str, Object]:
    found = {name: described(value) for name, value in values.items()}
    return {name: "None" if each is None else each for name, each in found.items() if not isinstance(each, dict)}
