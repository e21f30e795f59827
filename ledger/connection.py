"""Opening the file safely beside other threads and processes, and never writing to one that is damaged."""

import fcntl
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ..records.errors import InfrastructureError, InputError, MctlError
from . import machines, migrations
from .damage import DamageError, check_files, check_inert, check_whole
from .working_copy import WorkingCopy

BUSY_SECONDS = 30.0  # A write takes milliseconds, so a longer wait means that another process is stuck.


class Connection:
    """This is one SQLite connection, which threads take turns to use.

    It is read-only until the first write, and the file is checked in between. Merely closing a connection that may
    write folds the write-ahead log into the file.
    """

    def __init__(self, path: Path, copy: WorkingCopy | None = None) -> None:
        """With a working copy, that is opened in place of the file at `path`."""
        self._path, self._copy = path, copy
        self._file = file = copy.path if copy else path
        self._turn = threading.RLock()
        self._damage: MctlError | None = None
        with self._explained():
            file.parent.mkdir(parents=True, exist_ok=True)
            with self._first_in_line():
                if copy:
                    copy.refresh()
                    self._release = weakref.finalize(self, copy.close)
                else:
                    self._release = weakref.finalize(self, os.close, machines.claim(path))
                self._set_up()

    @contextmanager
    def _first_in_line(self) -> Iterator[None]:
        """Switching to WAL ignores the busy timeout, so openers queue on a lock of their own."""
        with self._file.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _set_up(self) -> None:
        is_new = check_files(self._file)
        # A journal is left by a kill while the file was being made, and only a writer can roll it back.
        self._open(writable=is_new or Path(f"{self._file}-journal").exists())
        applied = migrations.applied(self._db)
        if unknown := [name for name in applied if name not in migrations.NAMES]:
            raise InputError(
                f"{self._path} was written by a newer mctl (schema {unknown[-1]}); it was left untouched",
                "upgrade mctl, or use another --project folder",
            )
        if (
            not applied
            and self._db.execute("select 1 from sqlite_master where name not like '%migrations%'").fetchone()
        ):
            raise DamageError("it is a database, but no ledger")
        check_inert(self._db, migrations.TRIGGERS)
        if len(applied) < len(migrations.NAMES):
            with self._copy.upgrading() if self._copy else nullcontext(), self._writing() as db:
                migrations.migrate(db)

    def _open(self, writable: bool) -> None:
        address = f"{self._file.absolute().as_uri()}?mode={'rwc' if writable else 'ro'}"
        db = sqlite3.connect(address, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)
        if writable:
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA foreign_keys = ON")
            db.execute("PRAGMA synchronous = NORMAL")  # In WAL mode a killed process loses no commit.
        self._db, self._writable = db, writable

    def _open_again(self) -> None:
        self._db.close()
        with self._first_in_line():
            self._set_up()

    def refresh(self) -> None:
        with self._turn, self._explained():
            if self._copy and not self._db.in_transaction and self._copy.refresh():
                self._open_again()

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Reads inside one block see one state of the ledger."""
        with self._turn, self._explained(), self._transaction("BEGIN") as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._explained():
            if self._copy and self._copy.begin_writing():
                self._open_again()
            with self._writing() as db:
                yield db
            if self._copy and not db.in_transaction:
                self._copy.written()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self._turn, self._explained():
            if self._damage:
                raise self._damage
            if not self._writable:
                check_whole(reader := self._db)
                self._open(writable=True)
                reader.close()
            # A deferred transaction that reads and then writes fails at once beside another writer.
            with self._transaction("BEGIN IMMEDIATE") as db:
                yield db

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        db = self._db
        if db.in_transaction:
            yield db
            return
        db.execute(begin)
        try:
            yield db
            db.commit()
        finally:
            db.rollback()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError, DamageError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> MctlError:
        name = getattr(error, "sqlite_errorname", None) or ""
        unreadable = str(error).startswith(("Could not decode", "malformed JSON", "no such table", "no such column"))
        if isinstance(error, DamageError) or unreadable or name.startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            self._damage = InputError(
                f"{self._path} is damaged ({str(error)[:200]}); it was left untouched",
                "restore it from a backup, or move it away to start a new ledger",
            )
            return self._damage
        fix = "check the folder's permissions and the free disk space, or use another --project folder"
        if name == "SQLITE_FULL":
            fix = "free some disk space; the finished trials are kept, and `mctl resume` carries on"
        elif name.startswith("SQLITE_BUSY"):
            fix = f"another process has held it for {BUSY_SECONDS:g} s: look for an mctl that is suspended"
        return InfrastructureError(f"cannot use the ledger {self._path}: {error}", fix)

    def close(self) -> None:
        with self._turn:
            self._db.close()
            self._release()
