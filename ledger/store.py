"""Records in, records out."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from ..records.approval import Approval, Message
from ..records.base import Record, now
from ..records.campaign import Campaign
from ..records.diagnosis import Diagnosis, Remembered
from ..records.handoff import Handoff
from ..records.rewrite import Rewrite
from ..records.task import Decision, Task
from ..records.trial import Pass, Trial, TrialStatus
from .connection import Connection
from .damage import DamageError
from .place import Place

R = TypeVar("R", bound=Record)

PAGE = 500  # Trials read at a time: a few milliseconds, during which other threads wait for the connection.
_ON_TARGET = "select id from tasks where json_extract(record, '$.plan.target') = ?"


class Ledger:
    """The ledger stores and finds the records of one project."""

    def __init__(self, path: Path, place: Place | None = None) -> None:
        self.path = path
        self._connection = Connection(path, (place or Place(path.parent)).working_copy(path))
        with self._connection.reading() as db:
            if (row := db.execute("select id from project").fetchone()) is None:
                raise DamageError("it names no project")
            self.project_id: str = row[0]

    def close(self) -> None:
        self._connection.close()

    def refresh(self) -> None:
        """On a network file system, takes over what another machine has saved since the ledger was opened."""
        self._connection.refresh()

    def together(self) -> AbstractContextManager[object]:
        """Writes inside the block land together or not at all."""
        return self._connection.writing()

    def snapshot(self) -> AbstractContextManager[object]:
        """Reads inside the block see one state."""
        return self._connection.reading()

    def _select(self, kind: type[R], sql: str, *values: object) -> list[R]:
        with self._connection.reading() as db:
            try:
                return [kind.model_validate_json(text) for (text,) in db.execute(sql, values)]
            except ValidationError as error:
                first = error.errors()[0]
                why = ": ".join(map(str, (*first["loc"][:1], first["msg"])))
                raise DamageError(f"a record of a {kind.__name__.lower()} cannot be read: {why}") from None

    def _first(self, kind: type[R], sql: str, *values: object) -> R | None:
        return next(iter(self._select(kind, f"{sql} limit 1", *values)), None)

    def _put(self, table: str, keys: Sequence[str], record: Record, **columns: object) -> None:
        row = {**columns, "record": record.stored_json()}
        sql = f"insert into {table} ({', '.join(row)}) values ({', '.join('?' * len(row))})"
        if keys:
            changes = ", ".join(f"{name} = excluded.{name}" for name in row if name not in keys)
            sql += f" on conflict ({', '.join(keys)}) do update set {changes}"
        with self._connection.writing() as db:
            db.execute(sql, list(row.values()))

    def save_task(self, task: Task) -> None:
        self._put("tasks", ["id"], task, id=task.id, kernel=task.plan.kernel)

    def task(self, task_id: str) -> Task | None:
        return self._first(Task, "select record from tasks where id = ?", task_id)

    def task_ids(self, kernel: str | None = None) -> list[str]:
        """Newest first; with `kernel`, only the tasks on that one."""
        with self._connection.reading() as db:
            rows = db.execute("select id from tasks where kernel = coalesce(?, kernel) order by rowid desc", [kernel])
            return [task_id for (task_id,) in rows]

    def save_handoff(self, task_id: str, handoff: Handoff | None) -> None:
        with self._connection.writing() as db:
            db.execute("update tasks set handoff = ? where id = ?", [handoff and handoff.stored_json(), task_id])

    def handoff(self, task_id: str) -> Handoff | None:
        return self._first(Handoff, "select handoff from tasks where id = ? and handoff is not null", task_id)

    def save_pass(self, task_id: str, record: Pass) -> None:
        self._put("passes", ["task_id", "id"], record, task_id=task_id, id=record.id)

    def passes(self, task_id: str, with_blocks: bool = True) -> list[Pass]:
        """The samples of the paired blocks are most of a pass, so whoever polls leaves them out."""
        record = "record" if with_blocks else "json_remove(record, '$.blocks', '$.overall_blocks')"
        return self._select(Pass, f"select {record} from passes where task_id = ? order by id", task_id)

    def save_trial(self, task_id: str, trial: Trial) -> Trial:
        with self._connection.writing() as db:
            (last,) = db.execute("select max(revision) from trials where task_id = ?", [task_id]).fetchone()
            trial = trial.replace(revision=(last or 0) + 1)
            score = None if trial.score is None else trial.cost  # What `best_trials` sorts by, whichever the goal.
            columns = {"id": trial.id, "status": trial.status, "score": score, "revision": trial.revision}
            self._put("trials", ["task_id", "id"], trial, task_id=task_id, **columns)
        return trial

    def trials(self, task_id: str, after_revision: int = 0) -> list[Trial]:
        sql = "select record from trials where task_id = ? and revision > ?"
        return sorted(self._select(Trial, sql, task_id, after_revision), key=lambda trial: trial.id)

    def each_trial(self, task_id: str, *statuses: TrialStatus) -> Iterator[Trial]:
        """In order of id, and only a page of them in memory. With `statuses`, only those that have one."""
        # The plus keeps SQLite off the index of statuses, which it would have to sort for every page.
        wanted = f"and +status in ({', '.join('?' * len(statuses))})" if statuses else ""
        sql = f"select record from trials where task_id = ? and id > ? {wanted} order by id limit {PAGE}"
        last = 0
        while page := self._select(Trial, sql, task_id, last, *statuses):
            yield from page
            last = page[-1].id

    def trial(self, task_id: str, trial_id: int) -> Trial | None:
        return self._first(Trial, "select record from trials where task_id = ? and id = ?", task_id, trial_id)

    def champion(self, task_id: str) -> Trial:
        """The finalist of the last promoted pass, or else the baseline."""
        passes = self.passes(task_id, with_blocks=False)
        promoted = [done.finalist.trial for done in passes if done.promoted and done.finalist]
        champion = self.trial(task_id, promoted[-1] if promoted else 1)
        assert champion is not None
        return champion

    def best_trials(self, task_id: str, count: int, pass_id: int | None = None) -> list[Trial]:
        """With `pass_id`, of that pass's candidates: never the baseline."""
        of_pass = "(? is null or (id != 1 and json_extract(record, '$.pass_id') = ?))"
        sql = f"select record from trials where task_id = ? and status = 'ok' and {of_pass} order by score, id limit ?"
        return self._select(Trial, sql, task_id, pass_id, pass_id, count)

    def counts(self, task_id: str) -> dict[TrialStatus, int]:
        with self._connection.reading() as db:
            return dict(
                db.execute("select status, trials from counts where task_id = ? and trials order by status", [task_id])
            )

    def save_approval(self, approval: Approval) -> None:
        self._put("approvals", ["id"], approval, id=approval.id, task_id=approval.task_id)

    def approvals(self, task_id: str | None) -> list[Approval]:
        return self._select(Approval, "select record from approvals where task_id is ? order by rowid", task_id)

    def unanswered(self) -> list[Approval]:
        return self._select(
            Approval, "select record from approvals where json_extract(record, '$.answer') is null order by rowid"
        )

    def add_decision(self, task_id: str | None, what: str, why: str, by: str) -> None:
        self._put("decisions", [], Decision(task_id=task_id, at=now(), what=what, why=why, by=by), task_id=task_id)

    def decisions(self, task_id: str | None = None) -> list[Decision]:
        if task_id is None:
            return self._select(Decision, "select record from decisions order by id")
        return self._select(Decision, "select record from decisions where task_id = ? order by id", task_id)

    def send(self, task_id: str | None, message: Message) -> None:
        self._put("messages", [], message, task_id=task_id)

    def messages(self, task_id: str | None, skip: int = 0) -> list[Message]:
        sql = "select record from messages where task_id is ? order by id limit -1 offset ?"
        return self._select(Message, sql, task_id, skip)

    def notes(self, target: str) -> list[Message]:
        """The messages that hold a note, of all the tasks on this target."""
        sql = f"select record from messages where task_id in ({_ON_TARGET}) and json_extract(record, '$.note') != ''"
        return self._select(Message, f"{sql} order by id", target)

    def save_diagnosis(self, task_id: str, pass_id: int, diagnosis: Diagnosis) -> None:
        self._put("diagnoses", ["task_id", "id"], diagnosis, task_id=task_id, id=pass_id)

    def diagnoses(self, task_id: str) -> list[Diagnosis]:
        """One for each pass that ran to its end."""
        return self._select(Diagnosis, "select record from diagnoses where task_id = ? order by id", task_id)

    def save_constraint(self, constraint: Remembered) -> None:
        self._put("constraints", ["id"], constraint, id=constraint.id, scope=constraint.scope)

    def constraints(self, scope: str | None = None) -> list[Remembered]:
        sql = "select record from constraints where scope = coalesce(?, scope) order by rowid"
        return self._select(Remembered, sql, scope)

    def save_rewrite(self, task_id: str, rewrite: Rewrite) -> None:
        self._put("rewrites", [], rewrite, task_id=task_id, id=rewrite.id)

    def rewrites(self, task_id: str) -> list[Rewrite]:
        return self._select(Rewrite, "select record from rewrites where task_id = ? order by id", task_id)

    def rewrite_count(self, task_id: str) -> int:
        with self._connection.reading() as db:
            return db.execute("select count(*) from rewrites where task_id = ?", [task_id]).fetchone()[0]

    def rewritten_task_ids(self, target: str) -> list[str]:
        """Of the tasks on this target that have a rewrite, newest first."""
        with self._connection.reading() as db:
            rows = db.execute(f"{_ON_TARGET} and id in (select task_id from rewrites) order by rowid desc", [target])
            return [task_id for (task_id,) in rows]

    def save_artifact(self, task_id: str, name: str, data: bytes) -> None:
        with self._connection.writing() as db:
            db.execute("insert or replace into artifacts values (?, ?, ?)", [task_id, name, data])

    def artifact(self, task_id: str, name: str) -> bytes | None:
        with self._connection.reading() as db:
            row = db.execute("select data from artifacts where task_id = ? and name = ?", [task_id, name]).fetchone()
        return row and row[0]

    def save_campaign(self, campaign: Campaign) -> None:
        self._put("campaigns", ["id"], campaign, id=campaign.id)

    def campaign(self, campaign_id: str) -> Campaign | None:
        return self._first(Campaign, "select record from campaigns where id = ?", campaign_id)

    def campaign_ids(self) -> list[str]:
        """Newest first."""
        with self._connection.reading() as db:
            return [campaign_id for (campaign_id,) in db.execute("select id from campaigns order by rowid desc")]

    def ask_campaign_to_stop(self, campaign_id: str, by: str) -> None:
        with self._connection.writing() as db:
            db.execute("update campaigns set stop_by = ? where id = ?", [by, campaign_id])

    def campaign_stopped_by(self, campaign_id: str) -> str | None:
        with self._connection.reading() as db:
            return db.execute("select stop_by from campaigns where id = ?", [campaign_id]).fetchone()[0]
