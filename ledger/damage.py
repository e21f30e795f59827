"""Finding damage before a write can bury it."""

import sqlite3
from collections.abc import Collection
from pathlib import Path

_SMALLEST_PAGE_BYTES = 512


class DamageError(Exception):
    """This says what is wrong with a ledger. The connection adds the file and the fix."""


def check_files(path: Path) -> bool:
    """Returns whether the ledger is new. SQLite takes a file of one byte for a new database, and overwrites it."""
    size = path.stat().st_size if path.exists() else None
    if size and size < _SMALLEST_PAGE_BYTES:
        raise DamageError("it is shorter than one page")
    if size == 0 and (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
        raise DamageError("it is empty, and its write-ahead log is not")  # SQLite would delete the log.
    return not size


def check_inert(db: sqlite3.Connection, triggers: Collection[str]) -> None:
    """A ledger may come with a clone. A trigger or a view of its own could change a task that the user starts."""
    for name, sql in db.execute("select name, lower(sql) from sqlite_master where sql is not null").fetchall():
        if not sql.startswith(("create table ", "create index ", "create unique index ")) and sql not in triggers:
            raise DamageError(f"`{name}` is a trigger or a view that mctl did not make")


def check_whole(db: sqlite3.Connection) -> None:
    """Reads every page and every record, without building any."""
    (found,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if found != "ok":
        raise DamageError(found.splitlines()[-1])
    columns = "select m.name, c.name from sqlite_master m, pragma_table_info(m.name) c where m.type = 'table'"
    for table, column in db.execute(f"{columns} and c.name in ('record', 'handoff')").fetchall():
        broken = f'select rowid from "{table}" where {column} is not null and not json_valid({column}) limit 1'
        if row := db.execute(broken).fetchone():
            raise DamageError(f"row {row[0]} of `{table}` is not JSON")
