"""The three ways to watch a program: for its times, for its launches, and for the data of some launches."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ...records.capture import Observation, SeenLaunch
from ...records.errors import InfrastructureError
from ...records.program import ProgramProfile
from .launches import ask_for, captured, survey_variables, surveyed
from .library import built_library, find_toolchain
from .running import INJECTION, Program, run_watched, watching_variables
from .summary import summarize
from .trace import Trace
from .triton.times import timed
from .triton.watcher import as_called, captured_call, hook_variables, surveyed_calls, unless_hidden

__all__ = ["Observer", "Program"]


class Observer:
    """An observer runs a program once for each call. The files that it returns lie under `scratch`.

    Making one runs nothing, and raises InfrastructureError if this machine cannot watch a program. A program that
    fails or hangs raises nothing: its profile says how it ended.
    """

    def __init__(self, scratch: Path) -> None:
        if os.environ.get(INJECTION):
            problem = f"{INJECTION} is set, so another tool is watching"
            raise InfrastructureError(problem, "unset it, or leave that tool")
        self._scratch = scratch.absolute()
        self._toolchain = find_toolchain()

    def profile(self, program: Program, project: Path) -> ProgramProfile:
        """Only the times, at the least cost to the program."""
        folder = self._new_folder()
        variables = self._variables(folder) | hook_variables(folder, program.environment, None, 0)
        ended = run_watched(program, variables, folder, keeps_output=False)
        return summarize(program.command, ended, Trace(sorted(folder.glob("trace-*"))), project)

    def survey(self, program: Program, project: Path) -> Observation:
        """Every distinct launch with its arguments, the longest first. No buffer is copied."""
        return self._observe(program, project, None, 0)

    def capture(self, program: Program, project: Path, wanted: Sequence[SeenLaunch], most_bytes: int) -> Observation:
        """The wanted launches of a survey, in their order, each with its files or an obstacle.

        `most_bytes` limits the memory that one launch can reach.
        """
        return self._observe(program, project, wanted, most_bytes)

    def _observe(
        self, program: Program, project: Path, wanted: Sequence[SeenLaunch] | None, most_bytes: int
    ) -> Observation:
        folder = self._new_folder()
        variables = self._variables(folder)
        variables |= survey_variables() if wanted is None else ask_for(wanted, most_bytes, folder)
        variables |= hook_variables(folder, program.environment, wanted or (), most_bytes)
        ended = run_watched(program, variables, folder, keeps_output=True)
        trace = Trace(sorted(folder.glob("trace-*")))
        profile = summarize(program.command, ended, trace, project)
        if wanted is None:
            launches = timed(surveyed_calls(folder, project), surveyed(trace))
            launches = [unless_hidden(launch, profile) for launch in launches]
            profile = as_called(profile, launches, project)
        else:
            launches = [
                captured_call(folder, project, asked, most_bytes, profile) if asked.call else found
                for asked, found in zip(wanted, captured(trace, wanted, most_bytes, profile), strict=True)
            ]
        return Observation(profile=profile, launches=tuple(launches), output=ended.output)

    def _new_folder(self) -> Path:
        """Only its owner can read it."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="run-", dir=self._scratch))

    def _variables(self, folder: Path) -> dict[str, str]:
        return watching_variables(built_library(self._toolchain, self._scratch), self._toolchain.cupti, folder)
