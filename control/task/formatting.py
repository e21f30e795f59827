"""Figures and commands in words, the same wherever they are shown."""

import shlex
from collections.abc import Mapping, Sequence

from ...records.base import Configuration, Value, changes, spell
from ...records.errors import InputError, MctlError
from ...records.machine import Machine
from ...records.objectives import OBJECTIVES, Metric, Objective
from ...records.plan import Evidence, Kind, TaskRequest
from ...records.rewrite import rewrite_of
from ...records.task import Bound, Obstacle, Task
from ...records.trial import Interval, TrialStatus, variant_of
from .budget import tried

_LISTED_VALUES = 12
EVIDENCE: Mapping[Evidence, str] = {
    "measured": "measured on a GPU",
    "replayed": "replayed from a recording, not measured here",
    "compile_only": "compile-only: not checked and not timed",
}
SUBJECTS: Mapping[Kind, str] = {"kernel": "Kernel", "recording": "Kernel", "command": "Benchmark", "pytorch": "PyTorch"}
"""What each kind of target calls its `Plan.kernel`."""
BOUND: Mapping[Bound, str] = {
    "code": "code-bound",
    "infrastructure": "blocked by infrastructure",
    "mixed": "code-bound, but disturbed by infrastructure",
    "unknown": "not known yet",
}


def verb(request: TaskRequest) -> str:
    return "Profile" if request.profile else "Tune" if request.compare is None else "Compare"


def parse_changes(texts: Sequence[str], problem: str = "--set: cannot read") -> dict[str, str]:
    """Changes to the baseline, each written NAME=VALUE."""
    if odd := [text for text in texts if "=" not in text]:
        raise InputError(f"{problem} `{odd[0]}`", "write NAME=VALUE")
    return {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}


def evidence_text(evidence: Evidence, objective: Objective) -> str:
    """What a command uses is its own affair, so no GPU is claimed for it."""
    return "measured by your own benchmark" if OBJECTIVES[objective].own_benchmark else EVIDENCE[evidence]


def possible_evidence(machine: Machine) -> dict[Evidence, bool]:
    compiles = machine.compiler is not None
    return {"measured": compiles and machine.device is not None, "compile_only": compiles, "replayed": True}


def can_do_text(machine: Machine) -> str:
    return ", ".join(kind.replace("_", "-") for kind, works in possible_evidence(machine).items() if works) + " tasks"


def gpu_rows(machine: Machine) -> list[tuple[str, str]]:
    if (device := machine.device) is None:
        return [("GPU", "none")]
    card = f"{device.name}, {device.limits.arch}, {device.memory_bytes / 2**30:.0f} GiB, driver {device.driver}"
    card += ", with a display's watchdog, which ends a launch after a few seconds" if device.has_watchdog else ""
    return [("GPU", card), ("Sanitizer", device.sanitizer[0] if device.sanitizer else "not installed (optional)")]


def goal_text(objective: Objective, metric: Metric | None = None) -> str:
    if metric is None:
        return f"lower {OBJECTIVES[objective].label}"
    return f"{'lower' if metric.goal == 'min' else 'higher'} metric" + (metric.unit and f" ({metric.unit})")


def score_text(score: float | None, objective: Objective, metric: Metric | None = None) -> str:
    if score is None:
        return "not run"
    text, spec = brief_score(score, objective, metric), OBJECTIVES[objective]
    return f"{text} {spec.label}" if spec.count else text


def brief_score(score: float, objective: Objective, metric: Metric | None = None) -> str:
    """For where a title already names the objective."""
    return f"{OBJECTIVES[objective].text(score)} {metric.unit if metric else ''}".rstrip()


def interval_text(speedup: Interval) -> str:
    return f"{speedup.estimate:.3f}x (95% interval {speedup.low:.3f} to {speedup.high:.3f})"


def tried_text(task: Task, counts: Mapping[TrialStatus, int], command: str) -> str:
    """How much of the space gave a result, and the command that tries more of it."""
    return f"{tried(counts)} of {task.plan.valid} valid configurations were tried. For more: `{command}`."


def counts_text(counts: Mapping[TrialStatus, int]) -> str:
    ordered = sorted(counts.items(), key=lambda item: (item[0] != "ok", -item[1]))
    return ", ".join(f"{count} {status.replace('_', ' ')}" for status, count in ordered) or "none"


def values_text(values: Sequence[Value]) -> str:
    texts = [spell(value) or '""' for value in values]
    if len(texts) > _LISTED_VALUES:
        return f"{', '.join(texts[:3])}, ... {texts[-1]} ({len(texts)} values)"
    return ", ".join(texts)


def _shared_flags(task: Task) -> list[str]:
    request = task.request
    arch = task.environment.arch if task.environment and task.plan.evidence == "compile_only" else request.arch
    given = {"objective": request.objective, "arch": arch, "l2": request.l2}
    defaults = TaskRequest(target="")
    words = [word for name, value in given.items() if value != getattr(defaults, name) for word in (f"--{name}", value)]
    words += ["--lower-precision"] if request.lower_precision else []
    return [*words, *(request.placement.flags if request.placement else ())]


def tune_command(task: Task, trials: int | None = None, minutes: float | None = None) -> str:
    request, budget = task.request, task.plan.budget
    words = ["mctl", "tune", task.plan.target, *_shared_flags(task)]
    words += ["--trials", str(trials or budget.trials), "--minutes", f"{minutes or budget.minutes:g}"]
    words += ["--seed", str(request.seed)]
    words += ["--strategy", request.strategy] if request.strategy != "auto" else []
    words += [] if request.controls is None else ["--controls" if request.controls else "--no-controls"]
    words += ["--rewrites", str(request.rewrites)] if request.rewrites else []
    words += [word for each in request.languages for word in ("--language", each)]
    words += ["--tokens", str(request.tokens)] if request.tokens else []
    words += ["--front", request.front] if request.front else []
    words += ["--no-table"] if not request.table and len(task.plan.timed_shapes) > 1 else []
    return shlex.join(words)


def compare_command(task: Task, params: Configuration) -> str:
    """Builds, checks and times just the baseline and this configuration."""
    if rewrite_of(params):
        return f"mctl rewrites {task.id}"
    if len(task.plan.modes) > 1:  # Inductor's kernels are made anew by each task.
        return tune_command(task)
    if acf := variant_of(params).acf:  # Only the ledger holds it.
        return shlex.join(["mctl", "export", "acf", acf, task.id, "--acf", acf])
    changed = changes(params, task.plan.stated_baseline or task.plan.baseline)
    sets = (("--set", f"{name}={spell(value)}") for name, value in changed.items())
    return shlex.join(["mctl", "compare", task.plan.target, *_shared_flags(task), *(w for pair in sets for w in pair)])


def with_fix(obstacle: Obstacle | MctlError) -> str:
    return f"{obstacle.problem.removesuffix('.')}. Fix: {obstacle.fix}" if obstacle.fix else obstacle.problem
