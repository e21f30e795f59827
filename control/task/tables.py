"""A task's table by shape in the ledger, and in words."""

from ...ledger import Ledger
from ...records.base import describe
from ...records.table import Branch, Dispatch, TableResult
from ...records.trial import Interval
from .formatting import interval_text

_ARTIFACT = "table"


def save_table(ledger: Ledger, task_id: str, result: TableResult) -> None:
    ledger.save_artifact(task_id, _ARTIFACT, result.stored_json().encode())


def table_of(ledger: Ledger, task_id: str) -> TableResult | None:
    """None unless it was concluded against today's champion, and none of its trials has failed since."""
    if (stored := ledger.artifact(task_id, _ARTIFACT)) is None:
        return None
    result = TableResult.model_validate_json(stored)
    trials = (ledger.trial(task_id, each.trial) for each in (result.dispatch.configurations if result.dispatch else ()))
    stands = result.champion == ledger.champion(task_id).id and all(each and each.status == "ok" for each in trials)
    return result if stands else None


def gain_text(dispatch: Dispatch, speedup: Interval) -> str:
    return interval_text(speedup) if dispatch.confirmed else f"{speedup.estimate:.3f}x"


def when_text(branch: Branch) -> str:
    return " and ".join(map(str, branch.when))


def rule_lines(dispatch: Dispatch) -> list[str]:
    return [f"{when_text(each)}: {describe(dispatch.configuration(each.trial).params)}" for each in dispatch.rule]
