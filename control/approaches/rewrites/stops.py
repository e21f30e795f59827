"""Where a task's loop of rewrites stands: what is in flight, and whether it takes more. No author has a say in it."""

from collections.abc import Sequence
from typing import NamedTuple

from ....ledger import Ledger
from ....records.handoff import Descendant
from ....records.rewrite import Rewrite
from ....records.task import Task
from ....records.trial import TIME_SPENT, TRIALS_SPENT, Stop
from ...diagnosis.trends import REPEATS
from ...task.budget import charged
from .languages import rewrite_language_named

MAX_IN_FLIGHT = 4  # Each was written without the others' verdicts, and a stop lets them all finish.
MIN_SECONDS = 5.0  # No rewrite is compiled, checked and confirmed in less.


class LoopState(NamedTuple):
    """A loop's state is worked out from the ledger, so its runner and its author agree on it."""

    in_flight: list[Rewrite]
    """Those with no verdict yet, in the order of their passes."""
    languages: tuple[str, ...]
    """Those of the card that have not met a dead end."""
    rewrites_left: int
    trials_left: int
    """Less what is held for those in flight."""
    stop: Stop | None
    """Why it takes no more. A win by one that is in flight lifts a freeze or a dead end."""


def loop_state(ledger: Ledger, task: Task) -> LoopState:
    with ledger.snapshot():
        rewrites, messages = ledger.rewrites(task.id), ledger.messages(task.id)
        diagnoses = {each.summary.pass_id: each for each in ledger.diagnoses(task.id) if each.summary}
        used = charged(ledger.counts(task.id))
    in_flight = [each for each in rewrites if each.pass_id not in diagnoses]
    # Whatever an author calls its ideas, the trend rules see one approach for each kind of language.
    judged = [(each, found) for each in rewrites if (found := diagnoses.get(each.pass_id)) and found.summary]
    latest = {rewrite_language_named(each.language).rewrite_approach: found for each, found in judged}
    dead_ends = {approach: found.why for approach, found in latest.items() if found.state_vector_advance}
    languages = tuple(
        each for each in task.plan.languages if rewrite_language_named(each).rewrite_approach not in dead_ends
    )
    rewrites_left = task.request.rewrites - len(rewrites)
    trials_left = task.plan.budget.trials - used - sum(each.trials or 1 for each in in_flight)

    stop = None
    if judged and (last := judged[-1][1]).freeze_recommendation:
        stop = Stop(f"frozen: {last.why}", "no_more_gain")
    elif not languages:
        stop = Stop(f"a dead end: {'; '.join(dead_ends.values())}", "no_more_gain")
    elif rewrites_left < 1:
        stop = Stop("every rewrite that was allowed has been submitted")
    elif trials_left < 1:
        stop = TRIALS_SPENT
    elif is_out_of_time(task):
        stop = TIME_SPENT
    elif done := next((each.done for each in messages if each.done), None):
        stop = Stop(done.reason)
    return LoopState(in_flight, languages, rewrites_left, trials_left, stop)


def is_out_of_time(task: Task) -> bool:
    return task.plan.budget.minutes * 60 - task.seconds_used < MIN_SECONDS


def awaiting_repair(rewrites: Sequence[Rewrite], results: Sequence[Descendant], repairs: int) -> list[Rewrite]:
    """The failures since the last win that are no loss yet: the next rewrite in their language counts as the repair."""
    last_win = max((each.id for each in results if each.standing == "promoted"), default=0)
    failed = {each.id for each in results if each.standing == "failed" and each.id > last_win}
    failed -= {each.repairs for each in rewrites}
    return [each for each in rewrites if each.id in failed and may_be_repaired(each, repairs)]


def losses_left(rewrites: Sequence[Rewrite], results: Sequence[Descendant], repairs: int) -> int:
    """How many more ideas in the newest rewrite's language may lose, the last of which is its dead end."""
    standings = {each.id: each.standing for each in results}
    approaches = {each.id: rewrite_language_named(each.language).rewrite_approach for each in rewrites}
    lost = 0
    for rewrite in (each for each in rewrites if approaches[each.id] == approaches[rewrites[-1].id]):
        if (standing := standings.get(rewrite.id)) == "promoted":
            lost = 0
        elif standing in ("lost", "suspect") or (standing == "failed" and not may_be_repaired(rewrite, repairs)):
            lost += 1
    return max(0, REPEATS - lost)


def may_be_repaired(rewrite: Rewrite, repairs: int) -> bool:
    return rewrite.from_rewriter and rewrite.failed_before < repairs
