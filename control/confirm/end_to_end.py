"""L4: the user's own benchmark, on the one to beat and on the finalist, in pairs."""

import shlex
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

from ...kernels.command.metric import MetricReader, NoFigureError
from ...kernels.command.output_check import OutputCheck
from ...kernels.command.quantities import AmbiguousError
from ...kernels.command.target import places
from ...kernels.target.model import Target
from ...records.base import Configuration, describe
from ...records.errors import InputError
from ...records.trial import Interval
from ...system.run import Cancellation
from ...system.run import run as run_command
from ..task.run import Run
from ..task.verdict import END_TO_END_PAIRS, paired_interval

_QUOTED_CHARACTERS = 400


class BenchmarkError(Exception):
    """The user's build or benchmark has failed at `params`."""

    def __init__(self, params: Configuration, problem: str) -> None:
        super().__init__(problem)
        self.params = params


class EndToEnd:
    """This runs the user's commands in the target file's folder. Its last build is that of the one to beat."""

    def __init__(self, target: Target, exclusive: Callable[[], AbstractContextManager[None]]) -> None:
        assert target.file.end_to_end is not None
        self._target = target
        self._table = target.file.end_to_end
        self._exclusive = exclusive
        self._cancel = Cancellation()
        self._built: Configuration | None = None

    def tells_apart(self, old: Configuration, new: Configuration) -> bool:
        """A difference that reaches no command cannot be measured here."""
        words = [*(self._table.build or ()), *self._table.run]
        return self._target.fill_places(words, old) != self._target.fill_places(words, new)

    def compare(self, run: Run, old: Configuration, new: Configuration) -> tuple[Interval, list[tuple[float, float]]]:
        """Above 1 means that `new` is better. Raises BenchmarkError, or InputError for a fault with `old`."""
        pairs: list[tuple[float, float]] = []
        metric = MetricReader(self._table.metric, self._table.decimal, goal=self._table.stated_goal)
        measure = partial(self._measure, metric, OutputCheck(None), old)
        try:
            for number in range(END_TO_END_PAIRS):
                run.update(activity=f"running your benchmark, pair {number + 1} of {END_TO_END_PAIRS}")
                # AB BA AB ...: a steady drift cancels, and half of the builds are saved.
                step = -1 if number % 2 else 1
                found = [run.call(measure, each, run.meter.seconds_left) for each in (old, new)[::step]]
                first, second = found[::step]
                pairs.append((first, second))
        except BenchmarkError as error:
            if error.params is old:
                fix = "make the commands work by themselves, from the target file's folder"
                raise InputError.at(self._target.path, "end_to_end", f"at {describe(old)}, {error}", fix) from None
            if self._table.build:
                run.call(self._rebuild, old, run.meter.seconds_left)
            raise
        return paired_interval([pair[:: 1 if self._table.goal == "min" else -1] for pair in pairs]), pairs

    def close(self) -> None:
        self._cancel.cancel()

    def _rebuild(self, params: Configuration, limit_s: float) -> None:
        if self._table.build and self._built != params:
            self._built = None
            words = self._table.build
            # Make cannot see that a variable changed, and would leave the other side's program in place.
            forced = ["-B"] if Path(words[0]).name in ("make", "gmake") and places(words) else []
            self._execute([*words, *forced], params, limit_s)
            self._built = params

    def _measure(
        self, metric: MetricReader, reports: OutputCheck, old: Configuration, params: Configuration, limit_s: float
    ) -> float:
        self._rebuild(params, limit_s)
        with self._exclusive():
            output = self._execute(self._table.run, params, limit_s)
        if objection := reports.objection(output, cut=False, is_baseline=params is old):
            raise BenchmarkError(params, objection)
        try:
            return metric.read(output, is_baseline=params is old).value
        except NoFigureError as error:
            problem = f"`metric` finds no number above 0 in: {output[-_QUOTED_CHARACTERS:].strip()} ({error})"
            raise BenchmarkError(params, problem) from None
        except AmbiguousError as error:
            raise InputError.at(self._target.path, "end_to_end.metric", *error.args) from None

    def _execute(self, words: list[str], params: Configuration, limit_s: float) -> str:
        command = self._target.fill_places(words, params)
        # The Manager's clock ends it first; this limit is only a second line.
        status, output = run_command(command, limit_s + 5, cancel=self._cancel, folder=self._target.path.parent)
        if status != 0:
            problem = f"`{shlex.join(command)}` ended with status {status}: {output[-_QUOTED_CHARACTERS:].strip()}"
            raise BenchmarkError(params, problem)
        return output
