"""Proving a patch: the original and the patched program are built alike, and run in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...kernels.target.model import Target
from ...records.base import Configuration
from ...records.device import Candidate
from ...records.proof import Finding, Proof
from ..project.project import Project
from .scratch import BuildError, ScratchProgram

PAIR_SECONDS = 20.0


@dataclass(frozen=True)
class PatchedKernel:
    """A patched kernel is one champion that a patch should put into the program."""

    task_id: str
    target: Target
    """As it is before the patch."""
    params: Configuration
    champion: Candidate | None
    baseline: Candidate | None


def prove(
    project: Project,
    scratch: ScratchProgram,
    texts: Mapping[Path, bytes],
    kernels: Sequence[PatchedKernel],
    pair_seconds: float = PAIR_SECONDS,
    say: Callable[[str], object] = lambda _: None,
) -> Proof:
    """The caller holds the approval. A patch that fails raises nothing: the proof says why."""
    try:
        scratch.built(texts)
    except BuildError as error:
        return Proof(
            program=scratch.program, findings=(Finding(claim="builds", outcome="failed", detail=error.problem),)
        )
    finding = Finding(claim="launches", outcome="failed", detail="the patched program builds, and was not run")
    return Proof(program=scratch.program, findings=(finding,))
