"""The rewrites that have been tried on a target, in this task and in earlier ones."""

import re
from typing import NamedTuple

from ....ledger import Ledger
from ....records.base import Configuration
from ....records.errors import InputError
from ....records.handoff import Descendant
from ....records.rewrite import SOURCE, Rewrite
from ....records.task import Task
from ...reports.lineage import lineage
from ...task.formatting import score_text

MAX_TASKS = 20
_REASON_CHARACTERS = 160
_NAME = re.compile(r"(?:(\w+)?#)?(\d{1,9})")


class Attempted(NamedTuple):
    """This is one rewrite of a target, with the task that tried it and what became of it."""

    task: Task
    result: Descendant

    def name(self, seen_from: Task) -> str:
        return f"{'' if self.task.id == seen_from.id else self.task.id}#{self.result.id}"

    def line(self, seen_from: Task) -> str:
        result = self.result
        score = f" at {score_text(result.best.score, self.task.plan.objective)}" if result.best else ""
        reason = result.reason.partition("\n")[0][:_REASON_CHARACTERS]
        return f"{self.name(seen_from)} {result.name} ({result.language}): {result.standing}{score}, {reason}"


class Parent(NamedTuple):
    """A parent is the code that a rewrite starts from, with the best values that were found for it."""

    task_id: str
    rewrite: Rewrite | None
    """None for the target's own source."""
    params: Configuration


def _tasks_on(ledger: Ledger, task: Task) -> list[Task]:
    """Oldest first, and this one last."""
    others = [each for each in ledger.rewritten_task_ids(task.plan.target) if each != task.id][:MAX_TASKS]
    return [*filter(None, map(ledger.task, reversed(others))), task]


def attempts(ledger: Ledger, task: Task) -> list[Attempted]:
    """Oldest first."""
    return [Attempted(each, result) for each in _tasks_on(ledger, task) for result in lineage(ledger, each.id)]


def named(ledger: Ledger, task: Task, name: str) -> tuple[Task, Rewrite]:
    """`name` is `3` or `#3` for a rewrite of this task, and `TASK#3` for one of an earlier task on its target."""
    if match := _NAME.fullmatch(name.strip()):
        owner = ledger.task(match[1]) if match[1] else task
        if owner and owner.plan.target == task.plan.target:
            for rewrite in ledger.rewrites(owner.id):
                if rewrite.id == int(match[2]):
                    return owner, rewrite
    fix = "name one as the list of rewrites does, such as #3, or TASK#3 for an earlier task's"
    raise InputError(f"{task.plan.target} has no rewrite `{name[:80]}`", fix)


def parent_named(ledger: Ledger, task: Task, name: str | None) -> Parent:
    """By default the champion."""
    if name is None:
        champion = ledger.champion(task.id)
        own = (each for each in ledger.rewrites(task.id) if each.id == champion.variant.rewrite)
        return Parent(task.id, next(own, None), champion.params)
    if name == SOURCE:
        won = (each.finalist for each in reversed(ledger.passes(task.id)) if each.promoted and each.finalist)
        return Parent(
            task.id, None, next((each.params for each in won if not each.variant.rewrite), task.plan.baseline)
        )
    owner, rewrite = named(ledger, task, name)
    best = lineage(ledger, owner.id)[rewrite.id - 1].best
    stated = rewrite.tables.get("baseline")
    first = (
        {key: x for key, x in stated.items() if isinstance(x, int | float | str)} if isinstance(stated, dict) else {}
    )
    return Parent(owner.id, rewrite, best.params if best else first)
