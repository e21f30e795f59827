"""What a task does with its kernel beside scoring it: building a trial again, profiling, rewriting and export."""

import json
from collections.abc import Sequence

from ...kernels.builder import Builder
from ...kernels.target.model import Target
from ...records.device import Candidate, Limits
from ...records.errors import InfrastructureError
from ...records.objectives import OBJECTIVES
from ...records.protocols import Device
from ...records.rewrite import Rewrite
from ...records.trial import Pass, Trial
from ...system.quotes import quoted
from ..task.run import Run
from .profiling import Profiler
from .quick_builds import QuickBuilds


class TunedKernel:
    """A tuned kernel is a task's own source, together with the rewrites of it that have been approved."""

    def __init__(self, builder: Builder, limits: Limits, device: Device | None, quick: QuickBuilds) -> None:
        self.builder = builder
        self.quick = quick
        self.profiler = Profiler(builder, limits, device, self.as_tried, quick.with_lines)
        self.rewrites: dict[int, Rewrite] = {}
        self._rebuilt: dict[int, Candidate] = {}

    @property
    def target(self) -> Target:
        return self.builder.target

    def add(self, rewrite: Rewrite, target: Target) -> None:
        self.rewrites[rewrite.id] = rewrite
        self.builder.add(rewrite.id, target)

    def rebuild(self, trial: Trial) -> Candidate:
        """Of a finalist or a champion: always the real build. It is kept, since not every build can be cached."""
        if trial.id not in self._rebuilt:
            outcome, candidate = self.builder.build(trial.params)
            if candidate is None or (outcome.fingerprint != trial.fingerprint and not trial.quick):
                problem = f"trial {trial.id} did not compile to the same code again: {outcome.detail or 'it differs'}"
                raise InfrastructureError(problem, "run again, on a machine with memory to spare")
            self._rebuilt[trial.id] = candidate
        return self._rebuilt[trial.id]

    def as_tried(self, trial: Trial) -> Candidate:
        """A diagnosis looks at the code that ran."""
        if trial.quick and (candidate := self.builder.assess(trial.params, self.quick.compile(trial.params))[1]):
            return candidate
        return self.rebuild(trial)

    def from_whole_file(self, run: Run, trial: Trial, following: Sequence[Trial]) -> Trial | None:
        """The trial with its real build in place of a quick one, also in the ledger. None if that build fails.

        `following` are those that may be asked for next.
        """
        ledger, task_id = run.ledger, run.task.id
        trial = ledger.trial(task_id, trial.id) or trial
        if not trial.quick or trial.status != "ok":
            return trial if trial.status == "ok" else None
        run.update(activity=f"compiling trial {trial.id} from the whole file")
        build, difference = run.call(self.quick.real, trial.params, [each.params for each in following if each.quick])
        outcome, candidate = self.builder.assess(trial.params, build)
        real = trial.replace(quick=False, fingerprint=outcome.fingerprint, resources=outcome.resources, log=outcome.log)
        if candidate is None:
            with ledger.together():
                run.record(real.failing_as(outcome))
                run.decide(f"Reject trial {trial.id}", f"built from the whole file, it fails: {quoted(outcome.detail)}")
            return None
        if (count := OBJECTIVES[run.task.plan.objective].count) and outcome.resources:
            real = real.replace(score=float(count(outcome.resources)))
        self._rebuilt[trial.id] = candidate
        twins = [each for each in run.candidates(trial.pass_id) if each.fingerprint == trial.fingerprint]
        with ledger.together():
            for twin in () if difference else twins:  # What the confirmation finds of one holds for them all.
                ledger.save_trial(task_id, twin.replace(fingerprint=real.fingerprint))
            why = f"unlike its quick build, {difference}" if difference else "its quick build had the same instructions"
            run.decide(f"Take trial {trial.id} as the whole file builds it", why)
            for what, why in self.quick.decisions():
                run.decide(what, why)
            return ledger.save_trial(task_id, real)


def keep_for_export(run: Run, kernel: TunedKernel, done: Pass) -> None:
    """In the ledger, the champion's cubin outlasts the cache, and any later change to the source."""
    ledger, task_id = run.ledger, run.task.id
    if (champion := ledger.champion(task_id)).id != 1:
        keep_cubin(run, kernel, champion)
    if (finalist := done.finalist) and finalist.variant.acf:  # What it takes to build that again without mctl.
        build = run.call(kernel.builder.compile, finalist.params)
        files = {"cubin": build.cubin, "ptx": build.ptx.encode(), "command": "\0".join(build.command).encode()}
        for kind, data in files.items():
            ledger.save_artifact(task_id, f"{finalist.variant.acf}.{kind}", data)


def keep_cubin(run: Run, kernel: TunedKernel, trial: Trial) -> None:
    if run.ledger.artifact(run.task.id, kept_name(trial)) is None:
        candidate = run.call(kernel.rebuild, trial)
        record = candidate.model_dump_json(exclude={"cubin"}).encode()
        run.ledger.save_artifact(run.task.id, kept_name(trial), record + b"\n" + candidate.cubin)


def kept_name(trial: Trial) -> str:
    return f"{trial.fingerprint}.candidate"


def read_kept(artifact: bytes) -> Candidate:
    record, _, cubin = artifact.partition(b"\n")
    return Candidate.model_validate({**json.loads(record), "cubin": cubin})
