"""A kernel target's plan."""

import math
from collections.abc import Sequence
from pathlib import Path

from ...kernels.languages import LANGUAGES, language_named
from ...kernels.limits import NOMINAL_SM_COUNT
from ...kernels.load.target import read_target
from ...kernels.target.captured import require_stored
from ...kernels.target.checks import at
from ...kernels.target.model import Target
from ...records.device import DeviceInfo, Launch
from ...records.errors import InputError, suggest
from ...records.objectives import KERNEL_OBJECTIVES, OBJECTIVES
from ...records.plan import CONTROLS, Budget, Plan, PlannedShape, TaskRequest
from ..task.budget import budget_for
from .approval import question_for, reference_text
from .passes import compile_only_evidence, measured_evidence, schedule, seeks_table
from .request import planned_parameters, require_allowed


def plan_kernel_file(request: TaskRequest, path: Path, name: str, defaults: Budget) -> Plan:
    target = read_target(path)
    return plan_kernel(request, target, name, budget_for(request, target.file.budget, defaults))


def plan_kernel(
    request: TaskRequest,
    target: Target,
    name: str,
    budget: Budget,
    arch: str | None = None,
    device: DeviceInfo | None = None,
) -> Plan:
    """The runner plans again, with the architecture and the device that it found."""
    if any(OBJECTIVES[each].own_benchmark for each in (request.objective, request.front) if each):
        *others, last = KERNEL_OBJECTIVES
        raise InputError(f"{name} has no [command], so it has no metric", f"use {', '.join(others)} or {last}")
    timed = OBJECTIVES[request.objective].needs_gpu
    if timed:
        _require_runnable(target)
    elif request.front and OBJECTIVES[request.front].needs_gpu:
        raise InputError("a compile-only task has no times", "tune for time, with the other objective as the front")
    for language in request.languages:
        if language not in LANGUAGES:
            raise InputError(f"there is no language `{language}`", suggest(language, LANGUAGES))
        language_named(language).require_installed(target.path.parent, target.file.python)
    arch = arch or request.arch or target.arch or "{ARCH}"
    valid, estimated = target.space.count()
    known = target.launches(target.baseline) if target.knows_launches else ()
    launches = [_launch_text(launch, target.program.kernels) for launch in known]
    unknown = "" if target.knows_launches else "the program's own"
    owed = measured_evidence(reference_text(target), len(target.cases), request.l2, bool(target.file.end_to_end))
    controls = bool(target.file.controls) if request.controls is None else request.controls
    passes = schedule(request, budget, owed if timed else compile_only_evidence(), valid, timed, controls)
    if passes[-1].approach == CONTROLS:
        from .controls import ControlsFiles

        ControlsFiles(target)  # Its faults are the target file's, and belong before any question.
    plan = Plan(
        target=name,
        file=str(target.path),
        kernel=target.file.kernel,
        objective=request.objective,
        evidence="measured" if timed else "compile_only",
        budget=budget,
        parameters=planned_parameters(target.space, target.bindings),
        configurations=target.space.size,
        valid=valid,
        valid_is_estimate=estimated,
        baseline=target.baseline,
        shapes=tuple(
            PlannedShape(label=case.label, timed=case.timed, launch=launch, sizes=case.sizes, weight=case.weight)
            for case, launch in zip(target.cases, launches or [unknown] * len(target.cases), strict=True)
        ),
        expected_evidence=passes[0].expected_evidence,
        passes=passes,
        question=question_for(request, target, name, budget, passes, arch, device),
        flops=target.work(target.file.flops),
        bytes=target.work(target.file.bytes),
        notes=target.notes,
        languages=request.languages or (target.language,),
        unverified=target.unverified,
        compiler="ptxas" if target.tree.main.suffix == ".ptx" else target.compiler,
        # The user's benchmark must agree with a champion, and it has no way to run a table.
        seeks_table=timed
        and not target.file.end_to_end
        and seeks_table(request, passes, len(target.space.timed_shapes), valid),
    )
    require_allowed(request, plan, target.space)
    return _with_warnings(plan, target, device)


def _require_runnable(target: Target) -> None:
    for key, missing in (("args", target.file.args is None), ("launch", not target.program.steps)):
        if missing:
            fix = f"add `{key}`, or use a compile-only objective (--objective registers)"
            raise InputError.at(target.path, key, "missing, and timing needs it", fix)
    if target.cases[0].is_captured:
        with at(target.path, "capture"):
            require_stored(target.cases[0])
    if not any(buffer.role in ("out", "inout") for buffer in target.cases[0].buffers):
        problem = "none is an output, so there is nothing to check"
        raise InputError.at(target.path, "args", problem, 'mark what the kernel writes: role = "out" or "inout"')


def _launch_text(launch: Launch, kernels: Sequence[str]) -> str:
    if not launch.then:
        return _step_text(launch)
    return "; then ".join(f"{kernels[step.kernel]}: {_step_text(step)}" for step in launch.steps)


def _step_text(step: Launch) -> str:
    def sizes(dim: Sequence[int]) -> str:
        return "x".join(map(str, dim)).removesuffix("x1").removesuffix("x1")

    text = f"grid {sizes(step.grid)}, block {sizes(step.block)} ({math.prod(step.block)} threads)"
    text += f", cluster {sizes(step.cluster)}" if step.cluster else ""
    text += ", cooperative" if step.cooperative else ""
    return text + (f", {step.shared_bytes} B dynamic shared" if step.shared_bytes else "")


def _with_warnings(plan: Plan, target: Target, device: DeviceInfo | None) -> Plan:
    unused = tuple(target.unused())
    warnings = [
        f"`{name}` changes neither the cubin nor the launch: check its spelling, or set it under [bind]"
        for name in unused
    ]
    nominal = f"sm_count is taken as {NOMINAL_SM_COUNT} until a GPU is asked"
    provisional = (nominal,) if device is None and target.uses_sm_count() else ()
    return plan.replace(warnings=(*warnings, *provisional), provisional_warnings=provisional, unused_parameters=unused)
