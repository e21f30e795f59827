"""A PyTorch target's plan: the evidence that it owes, and its one question."""

from collections.abc import Iterator
from pathlib import Path

from ...kernels.pytorch.source import TunableSource
from ...kernels.pytorch.target import MODE_PARAMETER, PyTorchTarget, read_pytorch_target
from ...records.approval import Action, Question
from ...records.errors import InputError
from ...records.plan import (
    INDUCTOR,
    PYTORCH,
    SWEEP,
    TORCH_MODES,
    Budget,
    EvidenceItem,
    Plan,
    PlannedParameter,
    PlannedPass,
    PlannedShape,
    TaskRequest,
)
from ..task.budget import budget_for
from ..task.formatting import values_text, verb
from ..task.verdict import BAND, BLOCKS
from .approval import loop_action
from .passes import schedule, seeks_table
from .request import planned_parameters, require_allowed

MINUTES = 3.0  # With no parameters: torch's two compiles take most of it, and Inductor's kernels have few values.
LOAD_SECONDS = 300.0  # An extension with torch's headers takes a minute or two to build.
_CHECK = "outputs match eager PyTorch, in higher precision where it can be; inputs and weights are untouched"
_OWED = (
    EvidenceItem(key="static", level="L0", description="restrictions hold"),
    EvidenceItem(key="compile", level="L1", description="it imports, builds and runs, in a process of its own"),
    EvidenceItem(key="proof", level="L2", description="the check can fail: it rejects all zeros"),
    EvidenceItem(key="check", level="L2", description=_CHECK),
    EvidenceItem(key="unseen", level="L2", description="on other data and other weights, it does as the original"),
    EvidenceItem(key="precision", level="L2", description="its error is like the original's, or the user consented"),
    EvidenceItem(key="time", level="L3", description="whole calls timed, each on new data"),
    EvidenceItem(
        key="confirm",
        level="L3",
        description=f"the finalist's drop-in beats the champion by over {BAND:.0%} in {BLOCKS} fresh paired blocks",
    ),
)


def plan_pytorch_file(request: TaskRequest, path: Path, name: str, defaults: Budget) -> Plan:
    target, usual = read_pytorch_target(path), Budget()
    if defaults.compile_seconds == usual.compile_seconds:
        defaults = defaults.replace(compile_seconds=LOAD_SECONDS)
    if defaults.minutes == usual.minutes and not target.space.values:
        defaults = defaults.replace(minutes=MINUTES)
    plan = plan_pytorch(request, target, name, budget_for(request, target.file.budget, defaults))
    require_allowed(request, plan, target.space)
    return plan


def plan_pytorch(request: TaskRequest, target: PyTorchTarget, name: str, budget: Budget) -> Plan:
    _require_a_plain_request(request, target, name)
    source, (valid, estimated) = target.source, target.space.count()
    passes = schedule(request, budget, _OWED, valid, measured=False, controls=False)
    if passes[0].approach == SWEEP and not source.space.values:
        passes = (passes[0].replace(approach=TORCH_MODES, trials=1), passes[0].replace(approach=INDUCTOR))
    # A constant has one value in a process, so only the arguments of a call can follow its shape.
    wants_table = seeks_table(request, passes, len(source.space.timed_shapes), valid)
    modes = (PlannedParameter(name=MODE_PARAMETER, values=target.modes, binding=None),)
    return Plan(
        target=name,
        file=str(target.path),
        kernel=source.name,
        objective="time",
        evidence="measured",
        budget=budget,
        parameters=planned_parameters(source.space, source.bindings) or modes,
        configurations=source.space.size,
        valid=valid,
        valid_is_estimate=estimated,
        baseline=target.in_mode("eager"),
        shapes=tuple(
            PlannedShape(label=each.label, timed=each.timed, launch="its own", sizes=each.sizes, weight=each.weight)
            for each in source.space.shapes
        ),
        expected_evidence=passes[0].expected_evidence,
        passes=passes,
        question=_question(request, target, name, budget, passes),
        modes=target.modes,
        notes=tuple(_notes(target, wants_table)),
        seeks_table=wants_table and not source.constants,
        languages=(PYTORCH,),
    )


def _require_a_plain_request(request: TaskRequest, target: PyTorchTarget, name: str) -> None:
    given = {
        "--objective": request.objective != "time",
        "--front": request.front,
        "--controls": request.controls,
        "--arch": request.arch,
    }
    for option in (option for option, value in given.items() if value):
        raise InputError(f"{option} is for a kernel, and {name} is PyTorch code that is timed whole", "leave it out")
    if set(request.languages) - {PYTORCH}:
        problem = f"a rewrite of {name} is a Python file, which may hold CUDA, Triton and TileLang alike"
        raise InputError(problem, "leave out --language")
    if request.compare is not None and not target.space.values:
        raise InputError(f"{name} has no parameters to compare", f"`mctl profile {name}` times each of torch's modes")


def _notes(target: PyTorchTarget, wants_table: bool) -> Iterator[str]:
    if len(target.modes) > 1:
        yield "the baseline is the fastest of eager, `torch.compile` and its max-autotune mode"
    if wants_table and (constants := target.source.constants):
        yield f"for a table by shape, make `{next(iter(constants))}` an argument of `{target.source.name}`"


def run_action(target: PyTorchTarget, path: Path, why: str, bound: str) -> Action:
    risk = "runs this Python with your user's rights, and fills torch's and Triton's caches"
    return Action(kind="execute", command=(target.python or "python", str(path)), why=why, risk=risk, bound=bound)


def benchmark_action(source: TunableSource, budget: Budget) -> Action:
    return Action(
        kind="benchmark",
        command=(f"{source.name}(...)",),
        why="check and time each candidate on the GPU",
        risk="faulty code can crash or stall its process, which is then killed; no GPU setting is changed",
        bound=f"up to {budget.trials} candidates, and paired blocks for each pass's finalist; "
        f"{budget.launch_seconds:g} s a call, {budget.minutes:g} min in all",
    )


def space_text(source: TunableSource) -> str:
    return "; ".join(f"{name} = {values_text(values)}" for name, values in source.space.values.items())


def _question(
    request: TaskRequest, target: PyTorchTarget, name: str, budget: Budget, passes: tuple[PlannedPass, ...]
) -> Question:
    source = target.source
    why = f"import it, make its inputs, and call `{source.name}`"
    actions = [
        run_action(target, source.path, why, f"once for each candidate, {budget.compile_seconds:g} s to load one"),
        benchmark_action(source, budget),
    ]
    if request.is_loop:
        actions.insert(0, loop_action(request, budget, source.path.name, "PyTorch", is_python=True))
    if request.compare is not None:
        space = f"the baseline, and the baseline with {' '.join(map('='.join, request.compare.items())) or 'no change'}"
    elif source.space.values:
        space = "the baseline alone" if request.profile else space_text(source)
    else:
        space = ", ".join(target.modes) + (f"; then {INDUCTOR}" if passes[-1].approach == INDUCTOR else "")
    return Question(
        title=f"{verb(request)}{' and rewrite' if request.is_loop else ''} {name} (PyTorch)",
        actions=tuple(actions),
        space=space,
        check=f"eager PyTorch; on {', '.join(shape.label for shape in source.space.shapes)}",
        sources=target.hashes,
    )
