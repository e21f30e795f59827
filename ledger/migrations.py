"""The schema. Append migrations and never edit one: every released ledger must keep opening.

A row holds its record as JSON, beside the columns that queries select and sort by.
"""

import secrets
import sqlite3
from typing import TYPE_CHECKING

from .old_messages import m005_typed_failures

if TYPE_CHECKING:
    from sqlite_utils import Database

_ADD = "insert into counts values (new.task_id, new.status, 1) on conflict (task_id, status) do update set "
_ADD += "trials = trials + 1;"
_REMOVE = "update counts set trials = trials - 1 where task_id = old.task_id and status = old.status;"
TRIGGERS = (
    f"create trigger count_new_trial after insert on trials begin {_ADD} end",
    f"create trigger count_changed_trial after update of status on trials begin {_REMOVE} {_ADD} end",
)


def m001_first_schema(db: "Database") -> None:
    task = [("task_id", "tasks", "id")]
    db.table("project").insert({"id": secrets.token_hex(6)}, pk="id")
    db.table("tasks").create({"id": str, "kernel": str, "record": str, "handoff": str}, pk="id")
    db.table("passes").create({"task_id": str, "id": int, "record": str}, pk=("task_id", "id"), foreign_keys=task)
    trials = db.table("trials").create(
        {"task_id": str, "id": int, "status": str, "score": float, "revision": int, "record": str},
        pk=("task_id", "id"),
        foreign_keys=task,
    )
    trials.create_index(["task_id", "revision"])
    trials.create_index(["task_id", "status", "score", "id"])
    db.table("approvals").create({"id": str, "task_id": str, "record": str}, pk="id", foreign_keys=task)
    for name in ("decisions", "messages"):
        table = db.table(name).create({"id": int, "task_id": str, "record": str}, pk="id", foreign_keys=task)
        table.create_index(["task_id"])


def m002_diagnoses_constraints_and_artifacts(db: "Database") -> None:
    task = [("task_id", "tasks", "id")]
    db.table("diagnoses").create({"task_id": str, "id": int, "record": str}, pk=("task_id", "id"), foreign_keys=task)
    db.table("constraints").create({"id": str, "scope": str, "record": str}, pk="id").create_index(["scope"])
    db.table("artifacts").create(
        {"task_id": str, "name": str, "data": bytes}, pk=("task_id", "name"), foreign_keys=task
    )


def m003_trial_counts(db: "Database") -> None:
    """A status is polled ten times a second, and counting a task's trials takes longer with each one."""
    db.table("counts").create({"task_id": str, "status": str, "trials": int}, pk=("task_id", "status"))
    db.execute("insert into counts select task_id, status, count(*) from trials group by task_id, status")
    for trigger in TRIGGERS:
        db.execute(trigger)


def m004_rewrites(db: "Database") -> None:
    task = [("task_id", "tasks", "id")]
    db.table("rewrites").create({"task_id": str, "id": int, "record": str}, pk=("task_id", "id"), foreign_keys=task)


def m006_campaigns(db: "Database") -> None:
    db.table("campaigns").create({"id": str, "stop_by": str, "record": str}, pk="id")


MIGRATIONS = (
    m001_first_schema,
    m002_diagnoses_constraints_and_artifacts,
    m003_trial_counts,
    m004_rewrites,
    m005_typed_failures,
    m006_campaigns,
)
NAMES = tuple(each.__name__ for each in MIGRATIONS)


def applied(db: sqlite3.Connection) -> list[str]:
    if not db.execute("select 1 from sqlite_master where name = '_sqlite_migrations'").fetchone():
        return []
    return [name for (name,) in db.execute("select name from _sqlite_migrations where migration_set = 'mctl'")]


def migrate(db: sqlite3.Connection) -> None:
    # Imported late: it brings in NumPy, which takes longer than all the rest of `mctl status`.
    from sqlite_utils import Database, Migrations

    migrations = Migrations("mctl")
    for each in MIGRATIONS:
        migrations()(each)
    migrations.apply(Database(db, execute_plugins=False))
