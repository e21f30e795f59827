"""One patch for a campaign's champions, of which each that fails its own part of the proof is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ...kernels.patch.changes import Patch
from ...records.base import CAMPAIGNS_FOLDER
from ...records.errors import InputError, KernelError
from ...records.proof import Proof, UserProgram
from ...records.task import Obstacle
from ..apply.flow import ApplyFlow, IncompleteError
from ..project.project import Project
from ..proof.prove import Say

_MOST_PROOFS = 3  # Each costs the user several runs of their program.


@dataclass
class ProvenPatch:
    """This is a campaign's patch, and what its proof showed."""

    diff: str = ""
    proof: Proof | None = None
    unproven: Obstacle | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Why, by the task's id."""
    program_seconds: float = 0.0


def proven_patch(project: Project, task_ids: Sequence[str], approved: UserProgram, say: Say) -> ProvenPatch:
    found = ProvenPatch()
    for attempt in range(1, _MOST_PROOFS + 1):
        flow = ApplyFlow(project, *(each for each in task_ids if each not in found.left_out))
        found.proof = None
        try:
            flow.require_complete()
            if flow.program and flow.program.build not in (None, approved.build):
                raise InputError(f"its build line, `{flow.program.build}`, was not approved")
            found.proof = flow.prove(say)
        except IncompleteError as error:
            missing = " ".join(error.application.to_do)
            found.left_out |= dict.fromkeys(flow.task_ids, f"its patch cannot be completed. {missing}")
        except (InputError, KernelError) as error:
            found.unproven = Obstacle(problem=error.problem, fix=error.fix)
        found.left_out |= flow.left_out
        found.diff = _source_diff(flow.patch)
        if found.proof is None:
            break
        found.program_seconds += found.proof.seconds
        failed = {each.task_id: each.detail for each in found.proof.findings if each.outcome == "failed"}
        if not failed or None in failed or failed.keys() >= set(flow.task_ids) or attempt == _MOST_PROOFS:
            break
        found.left_out |= {task_id: detail for task_id, detail in failed.items() if task_id}
        say("Proving the rest of the patch, without what failed.")
    return found


def _source_diff(patch: Patch) -> str:
    """Without the changes to the campaign's own target files."""
    own = tuple(each for each in patch.changes if not each.path.is_relative_to(patch.folder / CAMPAIGNS_FOLDER))
    return replace(patch, changes=own).readable
