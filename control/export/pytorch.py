"""A PyTorch task's result as a module that takes the place of the user's, with its test."""

import ast
import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path

from ...kernels.pytorch.drop_in.module import drop_in, drop_in_test
from ...records.errors import InputError
from ..project.reread import hashes_then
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
    require_unchanged(hashes_then(task), task.id)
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
    imported = import_name(path, module, Path(results.problem.original.path))
    use = f"Write `from {imported} import {name}`. Any call that was not checked runs your original code."
    return Export(module.encode(), (*about, use), {f"test_{path.name}": test.encode()})


def require_unchanged(hashes: Mapping[str, str], task_id: str) -> None:
    """A drop-in computes what the code did then, so it would undo a later edit. A file that is gone needs no match."""
    for name, digest in hashes.items():
        path = Path(name)
        if path.suffix.lower() == ".py" and path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() != digest:
            problem = f"{path} has changed since task {task_id}, and a drop-in would not have the change"
            raise InputError(problem, "undo the change, or tune again")


def import_name(path: Path, module: str, source: Path) -> str:
    """The name of a drop-in with that text, once it is saved there. Raises InputError if it could not be imported."""
    folder, parts = path.absolute().parent, [path.stem]
    nodes = list(ast.walk(ast.parse(module)))
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    if any(node.level for node in froms) and not (folder / source.name).exists() and source.exists():
        problem = f"{source.name} has relative imports, which would fail in {path}"
        raise InputError(problem, f"save the drop-in beside it, as {source.parent / path.name}")
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in froms if not node.level]
    if len(parts) == 1 and path.stem in {name.partition(".")[0] for name in names} | sys.stdlib_module_names:
        raise InputError(f"`{path.name}` would hide Python's module of that name", "name a file such as fast_model.py")
    return ".".join(parts)
