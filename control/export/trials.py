"""Every trial: as CSV that a spreadsheet cannot take for formulas, or in T4, which Kernel Tuner and KTT share."""

import csv
import io
import json
from collections.abc import Iterator

from ... import __version__
from ...records.base import Value, spell
from ...records.objectives import OBJECTIVES
from ...records.plan import Plan
from ...records.trial import Trial, TrialStatus
from .base import Export, TaskResult, without_paths

SCHEMA_VERSION = "1.0.0"
# An interrupted trial has no result, and T4 has no word for that.
_INVALIDITY: dict[TrialStatus, str] = {
    "ok": "correct",
    "pruned": "constraints",
    "compile_failed": "compile",
    "launch_failed": "runtime",
    "crashed": "runtime",
    "wrong": "correctness",
    "timeout": "timeout",
}
_COMPILER_COLUMNS = ("registers_used", "spill_bytes")
_FORMULA_MARKS = ("=", "+", "-", "@", "\t", "\r")


def table(result: TaskResult) -> Export:
    plan, public = result.task.plan, without_paths(result.project.folder, result.task)
    names = list(dict.fromkeys(name for trial in result.trials for name in trial.params)) or list(plan.baseline)
    heading = OBJECTIVES[plan.objective].column or plan.objective
    score = [] if heading in _COMPILER_COLUMNS else [heading]
    first = ["trial", "pass", "status"]
    last = [*score, "evidence", *_COMPILER_COLUMNS, "compile_seconds", "fingerprint", "detail"]
    columns = [*first, *(f"param_{name}" if name in (*first, *last) else name for name in names), *last]
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell, columns))
    for trial in result.trials:
        used = trial.resources
        row = [trial.id, trial.pass_id, trial.status, *map(trial.params.get, names), *[trial.score] * len(score)]
        row += [plan.evidence, used and used.registers, used and used.spill_bytes, trial.compile_seconds]
        writer.writerow(map(cell, [*row, trial.fingerprint, " ".join(public(trial.detail).split())]))
    return Export(text.getvalue().encode(), (f"{len(result.trials)} trials, {result.evidence}.",))


def cell(value: Value | None) -> str:
    """Text that a spreadsheet would run gets an apostrophe before it. A number stays a number, whatever its sign."""
    if not isinstance(value, str):
        return "" if value is None else spell(value)
    return f"'{value}" if value.startswith(_FORMULA_MARKS) or value.lstrip().startswith(_FORMULA_MARKS) else value


def t4(result: TaskResult) -> Export:
    plan, environment = result.task.plan, result.task.environment
    trials = [trial for trial in result.trials if trial.status in _INVALIDITY]
    metadata = {
        "timeunit": "milliseconds",
        "tuner": f"mctl {__version__}",
        "target": result.name,
        "evidence": plan.evidence,
        "note": result.evidence,
        "device": environment and environment.device and environment.device.name,
        "compiler": environment and environment.compiler and str(environment.compiler),
        "goal": plan.metric.goal if plan.metric else "min",
    }
    document = {
        "schema_version": SCHEMA_VERSION,
        "metadata": {key: value for key, value in metadata.items() if value},
        "results": [_entry(plan, trial) for trial in trials],
    }
    return Export(f"{json.dumps(document, indent=2)}\n".encode(), (f"{len(trials)} trials, {result.evidence}.",))


def _entry(plan: Plan, trial: Trial) -> dict[str, object]:
    times: dict[str, object] = {}
    if trial.compile_seconds is not None:
        times["compilation_time"] = 1000 * trial.compile_seconds
    if len(trial.samples_ms) == 1:  # The samples of several shapes are no one series, and go among the measurements.
        (times["runtimes"],) = trial.samples_ms.values()
    return {
        "configuration": trial.params,
        "times": times,
        "invalidity": _INVALIDITY[trial.status],
        "correctness": int(trial.status == "ok" and plan.evidence != "compile_only"),
        "evidence": plan.evidence,
        "objectives": [plan.objective],
        "measurements": [{"name": name, "value": value, "unit": unit} for name, value, unit in _figures(plan, trial)],
    }


def _figures(plan: Plan, trial: Trial) -> Iterator[tuple[str, object, str]]:
    objective = OBJECTIVES[plan.objective]
    if trial.score is not None and not objective.count:
        yield objective.name, trial.score, plan.metric.unit if plan.metric else objective.unit
    for spec in sorted(OBJECTIVES.values(), key=lambda spec: spec.name):
        if trial.resources and spec.count:
            yield spec.name, spec.count(trial.resources), spec.unit
    if len(trial.samples_ms) > 1:
        yield from ((f"runtimes at {label}", samples, "ms") for label, samples in trial.samples_ms.items())
