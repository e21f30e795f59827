"""A task's paths after its project folder was copied or moved. The ledger holds them as they were."""

import ast
import hashlib
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ...kernels.examples import examples
from ...records.errors import InputError
from ...records.task import Task

_ABSOLUTE_LITERAL = re.compile(r"""'/(?:[^'\\]|\\.)*'|"/(?:[^"\\]|\\.)*\"""")


def relocated(task: Task, folder: Path) -> Task:
    """The task as it stands in `folder`. Reads no file of the project."""
    plan = task.plan
    if (roots := _roots(plan.file, plan.target, folder)) is None:
        return task
    old, new = roots
    in_text = re.compile(rf"(?:(?<=-I)|(?<![\w./-])){re.escape(str(old))}(?![^/\s])")

    def moved(text: str) -> str:
        return in_text.sub(lambda _: str(new), text)

    def keys_moved(sources: dict[str, str]) -> dict[str, str]:
        return {_rebased(path, old, new): digest for path, digest in sources.items()}

    if question := plan.question:
        actions = tuple(action.replace(command=tuple(map(moved, action.command))) for action in question.actions)
        question = question.replace(actions=actions, sources=keys_moved(question.sources))
    if environment := task.environment:
        moved_from = environment.moved_from or plan.file
        environment = environment.replace(sources=keys_moved(environment.sources), moved_from=moved_from)
    plan = plan.replace(file=_rebased(plan.file, old, new), question=question)
    request = task.request.replace(target=_rebased(task.request.target, old, new))
    return task.replace(plan=plan, request=request, environment=environment)


def rehashed(task: Task) -> Task:
    """With the sources' hashes as they would be here, wherever only their place has changed.

    The hash of a kernel's target file covers the full paths of its inputs and scripts, so a move alone changes it.
    """
    environment, file = task.environment, Path(task.plan.file)
    if not environment or not environment.moved_from or not task.plan.has_kernel:
        return task
    from .reread import read_kernel_again  # The target readers, which a status never needs.

    try:
        target = read_kernel_again(task)
    except InputError:
        return task
    now = target.hashes
    for old, new in _moved_folders(Path(environment.moved_from), file):
        # A file outside the project has come along if the target now reads it from the new place.
        sources = {
            path if path in now else _rebased(path, old, new): each for path, each in environment.sources.items()
        }
        if sources.keys() == now.keys() and _digest_at(target.description, new, old) == sources[str(file)]:
            sources[str(file)] = now[str(file)]
            return task.replace(environment=environment.replace(sources=sources, moved_from=None))
    return task


def _roots(file: str, name: str, folder: Path) -> tuple[Path, Path] | None:
    """The folder that the target was in and the one that it is in now, if they differ.

    A plan names a target by its path from the project, by its full path if it lies outside, or as an example.
    """
    path, parts = Path(file), Path(name).parts
    if not path.is_absolute() or not 0 < len(parts) < len(path.parts):
        return None
    if path.parts[-len(parts) :] == parts:
        old, new = path.parents[len(parts) - 1], folder
    elif path.stem == name and (example := _example_folders().get(name)):
        old, new = path.parent, example  # mctl itself may be installed in the project.
    else:
        return None
    return None if old == new else (old, new)


@cache
def _example_folders() -> dict[str, Path]:
    """A running task is read many times a second."""
    return {each.name: each.path.parent for each in examples()}


def _moved_folders(was: Path, now: Path) -> Iterator[tuple[Path, Path]]:
    """Each pair of folders whose move would take a file from `was` to `now`, the innermost first."""
    for old, new in zip(was.parents, now.parents, strict=False):
        yield old, new
        if old.name != new.name:
            return


def _rebased(path: str, old: Path, new: Path) -> str:
    prefix = f"{old}/"
    return f"{new}/{path.removeprefix(prefix)}" if path.startswith(prefix) else path


def _digest_at(description: str, here: Path, there: Path) -> str:
    def rebased(literal: re.Match[str]) -> str:
        try:
            return repr(_rebased(ast.literal_eval(literal[0]), here, there))
        except (SyntaxError, ValueError):
            return literal[0]

    return hashlib.sha256(_ABSOLUTE_LITERAL.sub(rebased, description).encode()).hexdigest()
