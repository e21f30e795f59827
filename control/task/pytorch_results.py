"""What a PyTorch task keeps in the ledger beside its trials. Its drop-in is made from this, and from no other file."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import JsonValue

from ...kernels.pytorch.drop_in.module import Served
from ...kernels.pytorch.messages import Facts, Problem
from ...ledger import Ledger
from ...records.base import Record
from ...records.pytorch import PyTorchReport
from ...records.table import Branch, trial_for

_ARTIFACT = "pytorch"


class InductorSource(Record):
    """This is what Inductor made of the user's code, as a rewrite that the task can search."""

    text: str = ""
    tables: dict[str, JsonValue] = {}
    why_not: str = ""
    """Given if there is nothing to search."""


class PyTorchResults(Record):
    """These results grow as the task goes on."""

    problem: Problem
    facts: Facts
    report: PyTorchReport
    inductor: InductorSource | None = None
    served: dict[int, Served] = {}
    """By trial: the baseline, and each that has passed its probes."""


def save_results(ledger: Ledger, task_id: str, results: PyTorchResults) -> None:
    ledger.save_artifact(task_id, _ARTIFACT, results.stored_json().encode())


def results_of(ledger: Ledger, task_id: str) -> PyTorchResults | None:
    """None until the baseline has been measured."""
    stored = ledger.artifact(task_id, _ARTIFACT)
    return None if stored is None else PyTorchResults.model_validate_json(stored)


def entries_of(rule: Sequence[Branch], results: PyTorchResults) -> list[Served]:
    """A table's configurations, each with the listed shapes for which the rule picks it."""
    shapes: dict[int, list[int]] = {}
    for at, sizes in enumerate(results.problem.shapes):
        shapes.setdefault(trial_for(rule, sizes), []).append(at)
    return [replace(results.served[trial], shapes=tuple(own)) for trial, own in shapes.items()]
