"""What a task does with its kernel beside scoring it: building a trial again, profiling, rewriting and export."""

import json

from ...kernels.builder import Builder
from ...kernels.target.model import Target
from ...records.device import Candidate, Limits
from ...records.errors import InfrastructureError
from ...records.protocols import Device
from ...records.rewrite import Rewrite
from ...records.task import Pass, Trial
from ..task.run import Run
from .profiling import Profiler


class TunedKernel:
    """A tuned kernel is a task's own source, together with the rewrites of it that have been approved."""

    def __init__(self, builder: Builder, limits: Limits, device: Device | None) -> None:
        self.builder = builder
        self.profiler = Profiler(builder, limits, device, self.rebuild)
        self.rewrites: dict[int, Rewrite] = {}
        self._rebuilt: dict[int, Candidate] = {}

    def add(self, rewrite: Rewrite, target: Target) -> None:
        self.rewrites[rewrite.id] = rewrite
        self.builder.add(rewrite.id, target)

    def rebuild(self, trial: Trial) -> Candidate:
        """Of a finalist or a champion. It is kept, since not every build can be cached."""
        if trial.id not in self._rebuilt:
            outcome, candidate = self.builder.build(trial.params)
            if candidate is None or outcome.fingerprint != trial.fingerprint:
                problem = f"trial {trial.id} did not compile to the same code again: {outcome.detail or 'it differs'}"
                raise InfrastructureError(problem, "run again, on a machine with memory to spare")
            self._rebuilt[trial.id] = candidate
        return self._rebuilt[trial.id]


def keep_for_export(run: Run, kernel: TunedKernel, done: Pass) -> None:
    """In the ledger, the champion's cubin outlasts the cache, and any later change to the source."""
    ledger, task_id = run.ledger, run.task.id
    keep_cubin(run, kernel, ledger.champion(task_id))
    if (finalist := done.finalist) and finalist.variant.acf:  # What it takes to build that again without mctl.
        build = run.call(kernel.builder.compile, finalist.params)
        files = {"cubin": build.cubin, "ptx": build.ptx.encode(), "command": "\0".join(build.command).encode()}
        for kind, data in files.items():
            ledger.save_artifact(task_id, f"{finalist.variant.acf}.{kind}", data)


def keep_cubin(run: Run, kernel: TunedKernel, trial: Trial) -> None:
    if trial.id != 1 and run.ledger.artifact(run.task.id, kept_name(trial)) is None:
        candidate = run.call(kernel.rebuild, trial)
        record = candidate.model_dump_json(exclude={"cubin"}).encode()
        run.ledger.save_artifact(run.task.id, kept_name(trial), record + b"\n" + candidate.cubin)


def kept_name(trial: Trial) -> str:
    return f"{trial.fingerprint}.candidate"


def read_kept(artifact: bytes) -> Candidate:
    record, _, cubin = artifact.partition(b"\n")
    return Candidate.model_validate({**json.loads(record), "cubin": cubin})
