"""Scores read from a recording."""

from collections.abc import Iterator
from pathlib import Path

from ...kernels.formats.recording import read_recording
from ...records.base import Configuration
from ...records.plan import Plan
from ...records.task import Environment
from ...records.trial import Outcome
from ...search import ParamSpace
from ..planning.machine import host_environment
from ..task.run import Mark
from .base import Baseline, Bench


class ReplayBench(Bench):
    """This bench looks each score up in a recording."""

    repeatable_width = 1

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def preflight(self) -> tuple[Plan, Environment]:
        self._recording = recording = read_recording(Path(self._plan.file))
        sources = {self._plan.file: recording.digest}
        return self._plan, host_environment().replace(origin=recording.origin, sources=sources)

    def space(self) -> ParamSpace:
        return ParamSpace.from_rows(self._recording.configurations())

    def prune(self, params: Configuration) -> Outcome | None:
        return None if self._recording.outcome(params) else self.score(params)

    def score_baseline(self) -> Baseline:
        return Baseline(self._plan.baseline, self.score(self._plan.baseline))

    def baseline_evidence(self, outcome: Outcome) -> Iterator[Mark]:
        yield "time", "passed", f"replayed: {self._plan.kernel}"

    def score(self, params: Configuration) -> Outcome:
        return self._recording.outcome(params) or Outcome(status="pruned", detail="not in the recording")

    def reserve_seconds(self, params: Configuration) -> float:
        return 0.05
