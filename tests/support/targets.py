"""Small targets for tests, and running one task to its end."""

from dataclasses import dataclass
from functools import partial

from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.handoff import Handoff
from mctl.records.plan import TaskRequest
from mctl.records.trial import Trial

# A delay that no compiler removes: microseconds on the emulated driver, and about half of that on a GPU.
SPIN = "#define SPIN(us) if (i == 0) for (long long t = clock64(); clock64() - t < (us) * 1000ll;)"
VECTORS = """
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
"""


def write_target(folder, body, params="V = [0, 1]", *, args=VECTORS, signature="const float* x, float* y", **parts):
    """A kernel with one thread for each `i` below `n`. `parts`: preamble, shapes, top (keys) and tables."""
    (folder / "k.cu").write_text(
        f"{SPIN}\n{parts.get('preamble', '')}\n"
        f"__global__ void k({signature}, int n) {{\n"
        "  const int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
        f"  if (i >= n) return;\n  {body}\n}}\n"
    )
    path = folder / "k.toml"
    path.write_text(
        f'source = "k.cu"\nkernel = "k"\n{parts.get("top", "")}\n'
        f'args = [{args}  {{ name = "n", dtype = "int32", value = "n" }},\n]\n'
        f"shapes = {parts.get('shapes', '[{ n = 1000 }]')}\n"
        f"[params]\n{params}\n"
        '[launch]\ngrid = ["ceil_div(n, 128)"]\nblock = [128]\n'
        f"{parts.get('tables', '')}\n"
    )
    return path


@dataclass
class Result:
    project: Project
    handoff: Handoff
    trials: list[Trial]

    def trial(self, **params):
        (found,) = [trial for trial in self.trials if params.items() <= trial.params.items()]
        return found

    def evidence(self, key):
        (found,) = [item for item in self.handoff.passes[-1].expected_evidence if item.key == key]
        return found


def run_task(backend, target, folder=None, settings=None, **request):
    project = Project(folder or target.parent, settings or Settings(), backend, target_kinds)
    task_id, lock = project.create(TaskRequest(target=str(target), **request), "a test")
    project.run(task_id, lock, APPROVAL_CLASSES)
    return Result(project, project.handoff(task_id), project.trials(task_id))


def recheck_applied(project, flow):
    """Writes the patch, and runs the check that follows it."""
    flow.run(partial(project.ask, approved=APPROVAL_CLASSES), partial(project.run, approved=APPROVAL_CLASSES))
    return flow.conclude().recheck
