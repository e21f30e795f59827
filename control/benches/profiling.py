"""After a pass: gathering what its diagnosis rests on. Whatever is missing, the task goes on."""

import math
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...kernels.builder import Builder
from ...kernels.dtypes import DTYPES
from ...kernels.gpu.tensor_rate import build_tensor_rate, tensor_instruction
from ...ledger import Ledger
from ...records.approval import Action, Question
from ...records.base import Configuration
from ...records.build import Build
from ...records.device import Buffer, Candidate, Limits
from ...records.diagnosis import Ceilings, FailureReport, Inspection, Observation, Profile
from ...records.errors import InfrastructureError, NotApprovedError
from ...records.listing import Listing
from ...records.protocols import Device
from ...records.task import Task
from ...records.trial import Trial
from ...system.threads import in_background
from ..diagnosis.classify import classify
from ..diagnosis.signals import Signals
from ..task.approvals import Gate
from ..task.run import Run

TOOL_SECONDS = 60.0
MIN_TOOL_SECONDS = 8.0  # With less, a tool would only be killed on its way up.
PROFILER_RISK = "replays one launch many times; the clocks are left alone"


class Profiler:
    """A profiler finds what limits a trial, or how it fails. With no device, only the compiler's figures speak."""

    def __init__(
        self,
        builder: Builder,
        limits: Limits,
        device: Device | None,
        rebuild: Callable[[Trial], Candidate],
        with_lines: Callable[[Configuration], Build],
    ) -> None:
        self._builder = builder
        self._limits = limits
        self._device = device
        self._rebuild = rebuild
        self._with_lines = with_lines
        self._case = builder.target.profiled_case
        self._refusal = "" if device else "a compile-only task launches nothing"
        self._tensor_gflop_s: float | None = None

    def investigate(self, run: Run, trial: Trial) -> FailureReport | None:
        if self._device is None or _tool_seconds(run) < MIN_TOOL_SECONDS:
            return None
        run.update(activity=f"running trial {trial.id} again, to see how it fails")
        candidate = run.call(self._rebuild, trial)
        report = run.call(self._device.investigate, candidate, _tool_seconds(run))
        if any(rerun.status != "ok" for rerun in report.runs):
            return report
        # A finalist may have failed on other data than the device now holds.
        return report.replace(runs=(trial, *report.runs))

    def profiles(self, run: Run, gate: Gate, trials: Sequence[Trial], counted: Sequence[Trial]) -> list[Profile]:
        """Only those that are `counted` go under the profiler, and none twice."""
        ledger, task, is_warm = run.ledger, run.task, run.task.request.l2 == "warm"
        known = {each.id: found.profile for each in trials if (found := kept_inspection(ledger, task.id, each))}
        ceilings, barred = Ceilings(), _why_barred(task, gate) if self._device else ""
        why_not = barred or f"`mctl inspect {task.id}` runs the profiler"
        if self._device and _tool_seconds(run) >= 1:
            try:
                ceilings = run.call(self._device.ceilings)
            except InfrastructureError as error:
                run.decide("Diagnose without the card's ceilings", error.problem)
        wanted = [] if self._refusal else [each for each in counted if each.id not in known]
        if wanted and _tool_seconds(run) < MIN_TOOL_SECONDS * len(wanted):
            wanted, why_not = [], "too little of the time budget was left to profile"
        try:  # A refusal holds for the rest of the task, and is told once.
            if wanted:
                gate.require(self._question(run, wanted, [run.call(self.command, each) for each in wanted]))
            for trial in wanted:
                run.update(activity=f"profiling trial {trial.id}")
                found = run.call(self.inspect, trial, ceilings, is_warm, _tool_seconds(run))
                keep_inspection(ledger, task.id, trial, found)
                known[trial.id] = found.profile
        except NotApprovedError as error:
            run.poll()  # A stop closes an open question with a no.
            self._refusal = error.problem
        except InfrastructureError as error:
            self._refusal = f"infrastructure, not your code: {error.problem}. Fix: {error.fix}"
            run.decide("Diagnose from timings and compiler figures", self._refusal)
        can_profile = not barred and not (self._device and self._refusal)
        for trial in (each for each in trials if each.id not in known):
            seen = self._observe(trial).replace(ceilings=ceilings, is_warm=is_warm, can_profile=can_profile)
            known[trial.id] = classify(seen.replace(no_counters=self._refusal or why_not))
        return [known[each.id] for each in trials]

    def command(self, trial: Trial) -> tuple[str, ...]:
        """Raises InfrastructureError when there is no profiler."""
        assert self._device is not None
        return self._device.profiler_command(self._rebuild(trial))

    def inspect(self, trial: Trial, ceilings: Ceilings, is_warm: bool, seconds: float) -> Inspection:
        """Runs the profiler, while the trial is built again with its lines. Raises InfrastructureError."""
        from ...kernels.listing.lines import sass_listing

        assert self._device is not None
        candidate, lined = self._rebuild(trial), in_background(self._with_lines, trial.params)
        counters = self._device.profile(candidate, self._case, seconds)
        seen = self._observe(trial).replace(counters=counters, ceilings=ceilings, is_warm=is_warm)
        steps = candidate.launches[self._case].steps
        step = next((each for each in steps if candidate.binaries[each.kernel].entry == counters.kernel), steps[0])
        if len(steps) > 1:  # Our time, and the target's work, are those of the whole sequence.
            own = candidate.binaries[step.kernel]
            seen = seen.replace(kernel=own.entry if counters.sequence_ms else seen.kernel, resources=own.resources)
            seen = seen.replace(launch=None, time_ms=None, flops=None, bytes=None, output_bytes={})
        listing = Listing()
        if counters.instructions:
            listing = sass_listing(self._builder.target_of(trial.params), candidate, step.kernel, lined.result())
        signals = Signals.of(seen)
        if signals.uses_tensor_cores or signals.suits_idle_tensor_cores:
            with suppress(InfrastructureError):
                ceilings = self.with_tensor_rate(ceilings)
        profile = classify(seen.replace(listing=listing, ceilings=ceilings))
        return Inspection(profile=profile, counters=counters, listing=listing)

    def ceilings(self) -> Ceilings:
        assert self._device is not None
        return self._device.ceilings()

    def with_tensor_rate(self, ceilings: Ceilings) -> Ceilings:
        assert self._device is not None
        arch = self._limits.arch
        if self._tensor_gflop_s is None:
            self._tensor_gflop_s = self._device.tensor_gflop_s(build_tensor_rate(self._builder.compiler, arch))
        return ceilings.replace(tensor_gflop_s=self._tensor_gflop_s, tensor_instruction=tensor_instruction(arch).name)

    def _question(self, run: Run, trials: Sequence[Trial], commands: Sequence[tuple[str, ...]]) -> Question:
        label = self._builder.target.cases[self._case].label
        users: dict[tuple[str, ...], list[str]] = {}
        for trial, command in zip(trials, commands, strict=True):
            users.setdefault(command, []).append(str(trial.id))
        actions = tuple(
            Action(
                kind="profile",
                command=command,
                why=f"read the hardware counters of trial {' and '.join(ids)} on {label}, to say what limits it",
                risk=f"{PROFILER_RISK}. A no only makes the diagnosis coarser",
                bound=f"{len(ids)} run{'s' if len(ids) > 1 else ''}, up to {TOOL_SECONDS:g} s each",
            )
            for command, ids in users.items()
        )
        where = f" on the Ray cluster at {place.ray}" if (place := run.task.request.placement) and place.ray else ""
        return Question(title=f"Profile with Nsight Compute{where}", actions=actions)

    def _observe(self, trial: Trial) -> Observation:
        target = self._builder.target
        case, scope = target.cases[self._case], target.space.scope(target.baseline, target.space.shapes[self._case])
        samples = sorted(trial.samples_ms.get(case.label, ()))
        own = self._builder.target_of(trial.params)
        launches = own.launches(trial.params) if own.knows_launches else ()
        inputs = (DTYPES[buffer.dtype] for buffer in case.buffers if buffer.role == "in")
        narrow = [dtype for dtype in inputs if dtype.kind == "float" and dtype.size <= 2]
        return Observation(
            kernel=own.kernel_name(trial.params),
            resources=trial.resources,
            launch=next(step for step in launches[self._case].steps if step.kernel == 0) if launches else None,
            limits=self._limits,
            time_ms=samples[len(samples) // 2] if samples else None,
            flops=target.file.flops.number(scope) if target.file.flops else None,
            bytes=target.file.bytes.number(scope) if target.file.bytes else None,
            narrow_inputs=len(narrow) >= 2,
            has_doubles=any(buffer.dtype == "float64" for buffer in case.buffers),
            input_bytes={each.name: _bytes(each) for each in case.buffers if each.role != "out"},
            output_bytes={each.name: _bytes(each) for each in case.buffers if each.role != "in"},
        )


def _why_barred(task: Task, gate: Gate) -> str:
    """Why no later request for a profile would succeed either, if that is known."""
    if task.environment and task.environment.device and not task.environment.device.has_profiler:
        return "Nsight Compute (ncu) was not found"
    return "the loop's card leaves the profiler out" if task.request.is_loop and not gate.allows(("profile",)) else ""


def _bytes(buffer: Buffer) -> int:
    return math.prod(buffer.shape) * DTYPES[buffer.dtype].size


def keep_inspection(ledger: Ledger, task_id: str, trial: Trial, found: Inspection) -> None:
    ledger.save_artifact(task_id, f"{trial.id}.inspection", zlib.compress(found.stored_json().encode()))


def kept_inspection(ledger: Ledger, task_id: str, trial: Trial) -> Inspection | None:
    stored = ledger.artifact(task_id, f"{trial.id}.inspection")
    return Inspection.model_validate_json(zlib.decompress(stored)) if stored else None


def _tool_seconds(run: Run) -> float:
    return min(TOOL_SECONDS, run.meter.seconds_left - 1)
