"""Profiling the user's own program: one question, one watched run, and no task."""

import math
import shlex
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from ...kernels.capture.observer import Observer, Program
from ...kernels.capture.running import INJECTION
from ...records.approval import Action, Question
from ...records.errors import InfrastructureError, InputError, MctlError
from ...records.program import ProgramProfile
from ...system.environment import withheld_names
from ...system.scratch import Scratch
from ..reports.program import ending_text
from .file_writes import PendingAction
from .project import Project


def profile_program(
    project: Project, command: Sequence[str], minutes: float | None, require: Callable[[PendingAction], object]
) -> ProgramProfile:
    """`require` puts the question, and raises unless the answer is yes."""
    minutes = project.settings.budget.minutes if minutes is None else minutes
    if not 0 < minutes < math.inf:
        raise InputError(f"--minutes: cannot run for {minutes:g} minutes", "give a number above 0")
    if not shutil.which(command[0]):
        fix = "name a program on the PATH, or its path, such as ./app. For a shell's syntax, use sh -c '...'"
        raise InputError(f"`{command[0]}` was not found, or is not executable", fix)
    with closing(project.backend.device()) as device:
        device.probe()
    scratch = Scratch()
    try:
        observer = Observer(scratch.path)
        require(PendingAction(_question(command, minutes)))
        return observer.profile(Program(command, Path.cwd(), 60 * minutes), project.folder)
    finally:
        scratch.remove()


def _question(command: Sequence[str], minutes: float) -> Question:
    withheld = f". It does not get {', '.join(names)}" if (names := withheld_names()) else ""
    action = Action(
        kind="execute",
        command=tuple(command),
        why="run it with a library of mctl's loaded into it, which records its work on the GPU",
        risk=f"runs with your rights in {Path.cwd()}, and writes whatever it writes by hand{withheld}",
        bound=f"one run, of at most {minutes:g} min",
    )
    return Question(title=f"Profile {shlex.join(command)}", actions=(action,))


def error_of_run(profile: ProgramProfile, limit: str = "--minutes") -> MctlError | None:
    """Why this is not the profile of a whole, good run."""
    if profile.unwatched_processes and not profile.kernels:
        return InfrastructureError(
            profile.gaps[0], "run it under no other profiler, with a CUPTI that suits the driver"
        )
    if profile.ending != "exited":
        return MctlError(ending_text(profile), f"to profile a whole run, let it end, and raise {limit} if need be")
    if profile.exit_status:
        fix = "see what it printed, and check that it works by hand. It gets no standard input: use sh -c '... < FILE'"
        return MctlError(ending_text(profile), fix)
    if not profile.processes:
        fix = f"check that it uses the GPU, and keeps {INJECTION}: a profiler, a container or `env -i` does not"
        return MctlError("no process of the command was seen to start CUDA", fix)
    return None if profile.kernels else MctlError("no kernel was seen to run", "give it an input that reaches the GPU")
