"""A PyTorch task's result as a module that takes the place of the user's, with its test."""

from pathlib import Path

from ...kernels.pytorch.drop_in.module import drop_in, drop_in_test
from ...records.errors import InputError
from ..task.pytorch_results import entries_of
from ..task.tables import gain_text
from .base import Export, TaskResult


def pytorch_module(result: TaskResult, path: Path) -> Export:
    task, handoff = result.task, result.handoff
    if task.plan.kind != "pytorch":
        raise InputError(f"task {task.id} tuned no PyTorch code", "name a task that did, or export another kind")
    if path.suffix != ".py" or not path.stem.isidentifier():
        raise InputError(f"Python could not import `{path.name}`", "name a file such as fast_model.py")
    champion, results = result.champion, result.project.pytorch_results(task.id)
    assert results is not None
    if table := handoff.dispatch:
        served = entries_of(table.rule, results)
        standing = f"the table of task {task.id}, {gain_text(table, table.over_baseline)} over its baseline"
        standing += f"; {result.evidence} ({results.facts.card})"
    elif (served := [results.served[champion.id]])[0].code == results.problem.original:
        problem = f"task {task.id} found nothing faster than your code as it is. {handoff.headline}"
        raise InputError(problem, "keep your code, or try a rewrite with `mctl submit`")
    elif champion.id == 1:
        standing = f"the fastest of torch's modes in task {task.id}; {result.evidence} ({results.facts.card})"
    else:
        standing = result.standing
    about = [f"{result.name}: {standing}."]
    if (rewrite := result.rewrite) and rewrite.model_written and not table:
        about.append(f"Written by a language model ({rewrite.name}), and tuned with mctl.")
    if any(each.probed.lower_precision for each in served):
        about.append("It has lower precision than the original, by the user's consent.")
    module = drop_in(results.problem, results.facts, served, about)
    test = drop_in_test(results.problem, results.facts, path.stem)
    name = results.problem.original.name
    use = f"Write `from {path.stem} import {name}`. Any call that was not checked runs your original code."
    return Export(module.encode(), (*about, use), {f"test_{path.name}": test.encode()})
