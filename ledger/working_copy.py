"""A ledger's working copy on a local disk, for a project on a disk that SQLite cannot be trusted with.

The project's own file is only ever read whole, or replaced whole by a rename. That needs no lock and no shared memory.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..records.errors import InfrastructureError, MctlError
from ..system.locks import in_turn
from ..system.scratch import write_atomically
from . import machines
from .damage import check_files

SAVE_SECONDS = 5.0
LEASE_SECONDS = 120.0  # An NFS client may show a file's time as it was a minute ago.
_SAVING_SHARE = 0.1  # Of the time, at most, so that a large ledger is saved less often.
_HEADER_BYTES = 100  # They hold counters that differ between two copies of the same pages.


class Leases:
    """Each process that writes keeps a file fresh beside the project's ledger. So other machines know to only read."""

    def __init__(self, state: Path, local: Path) -> None:
        kernel, self._name = machines.this_machine()
        self._folder = state / "leases"
        self._copy = hashlib.sha256(repr((kernel, str(local))).encode()).hexdigest()[:16]
        self._own = self._folder / f"{self._copy}-{os.urandom(4).hex()}"

    def other_machine(self, now: float | None = None) -> str | None:
        """The name of one that is writing."""
        for lease in self._folder.glob("*-*"):
            with suppress(OSError):  # It has just been given up.
                if not lease.name.startswith(self._copy) and (now or time.time()) - _time(lease) < LEASE_SECONDS:
                    return lease.read_bytes()[:64].decode(errors="replace") or "another machine"
        return None

    def take(self, ledger: Path) -> None:
        """Raises InfrastructureError. Two machines that ask at once may both be refused, but never both let in."""
        self.renew()
        now = _time(self._own)  # The file server's clock, which stamps the others too.
        if other := self.other_machine(now):
            self.give_up()
            fix = f"run this command on {other}, or wait until mctl has ended there ({LEASE_SECONDS:g} s after a kill)"
            problem = f"{ledger} is in use on {other}, and one machine at a time may write it"
            if other == self._name:
                problem = f"{ledger} was in use through another working copy, as before a move, a copy or a restart"
                fix = f"wait until that mctl has ended ({LEASE_SECONDS:g} s after a kill, or after the copy)"
            raise InfrastructureError(problem, fix)
        for lease in self._folder.glob("*-*"):
            with suppress(OSError):
                if now - _time(lease) > LEASE_SECONDS:
                    lease.unlink()

    def renew(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._own.touch()
        with self._own.open("r+b") as file:  # It is not emptied first, since another machine may be reading the name.
            file.write(self._name.encode())

    def give_up(self) -> None:
        self._own.unlink(missing_ok=True)


class WorkingCopy:
    """The processes of one machine share a working copy. Call `refresh`, and then `begin_writing` and `written`.

    A file beside it holds the digests of the project's ledger and of the copy, as of when the two last agreed.
    """

    def __init__(self, kept: Path, path: Path) -> None:
        self.path, self._kept = path, kept
        self._agreed = path.with_suffix(".agreed")
        self._leases = Leases(kept.parent, path.parent)
        self._saver: threading.Thread | None = None
        self._changed, self._closed = threading.Event(), threading.Event()

    def refresh(self) -> bool:
        """Takes over what another machine has saved. Returns whether there was any."""
        with self._turn() as folder:
            kept_then, own_then = self._digests()
            if (kept := _digest(theirs := _whole(self._kept, folder))) == kept_then and self.path.exists():
                return False
            own = _digest(ours := _backed_up(self.path, folder / "ours"))
            if own not in (own_then, kept, ""):
                self._set_aside(ours)
            _copy_database(theirs, self.path)
            self._agree(kept, _digest(_backed_up(self.path, folder / "taken")))
            return True

    @contextmanager
    def upgrading(self) -> Iterator[None]:
        """A change of schema is nothing to save: whoever next reads the project's ledger can make it again."""
        with self._turn() as folder:
            kept, own = self._digests()
            was_saved = _digest(_backed_up(self.path, folder / "before")) == own
            yield
            if was_saved:
                self._agree(kept, _digest(_backed_up(self.path, folder / "after")))

    def begin_writing(self) -> bool:
        """Raises InfrastructureError while another machine writes. Returns whether the copy was refreshed."""
        if self._saver:
            return False
        self._leases.take(self._kept)
        try:
            refreshed = self.refresh()
        except BaseException:
            self._leases.give_up()
            raise
        self._saver = threading.Thread(target=self._keep_saving, daemon=True)
        self._saver.start()
        return refreshed

    def written(self) -> None:
        self._changed.set()
        if not self._kept.exists():  # Whether a project has a ledger is asked of its own folder.
            self.save()

    def save(self) -> None:
        self._changed.clear()
        with self._turn() as folder:
            kept_then, own_then = self._digests()
            own = _digest(ours := _backed_up(self.path, folder / "ours"))
            if own == own_then and self._kept.exists():
                return
            if _digest(theirs := _whole(self._kept, folder)) not in (kept_then, own, ""):
                self._set_aside(theirs)  # Our lease ran out, as when this process was suspended.
            if (log := Path(f"{self._kept}-wal")).exists():
                _replace(self._kept, theirs)  # The only contents that a log which outlives a kill cannot damage.
                log.unlink()
            for name in ("shm", "journal"):
                Path(f"{self._kept}-{name}").unlink(missing_ok=True)
            _replace(self._kept, ours)
            self._agree(own, own)

    def close(self) -> None:
        self._closed.set()
        if self._saver:
            self._saver.join()
            try:
                self.save()
            except (OSError, sqlite3.Error, MctlError) as error:
                print(f"{self._kept} was not saved ({error}). The tasks are kept in {self.path}.", file=sys.stderr)
            with suppress(OSError):
                self._leases.give_up()

    def _keep_saving(self) -> None:
        due = 0.0
        while not self._closed.wait(SAVE_SECONDS):
            try:
                self._leases.renew()
                if self._changed.is_set() and (started := time.monotonic()) > due:
                    self.save()
                    due = started + (time.monotonic() - started) / _SAVING_SHARE
            except Exception:  # The server may come back, and `close` reports a failure that lasts.
                self._changed.set()

    @contextmanager
    def _turn(self) -> Iterator[Path]:
        with in_turn(self.path.with_suffix(".turn")), tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            yield Path(folder)

    def _digests(self) -> list[str]:
        return json.loads(self._agreed.read_bytes()) if self._agreed.exists() else ["", ""]

    def _agree(self, kept: str, own: str) -> None:
        write_atomically(self._agreed, json.dumps([kept, own]).encode())

    def _set_aside(self, database: Path) -> None:
        """As a project of its own, which every command can read."""
        project = self._kept.parent / "set-aside" / _digest(database)[:8]
        _replace(project / self._kept.parent.name / self._kept.name, database)
        print(f"Two machines changed {self._kept}. For the other tasks, use --project {project}", file=sys.stderr)


def _time(path: Path) -> float:
    with path.open("rb") as file:  # Opening a file makes NFS ask its server.
        return os.fstat(file.fileno()).st_mtime


def _whole(kept: Path, folder: Path) -> Path:
    """A private copy, together with what its logs hold. It does not exist if the ledger does not."""
    raw = folder / "raw"
    for suffix in ("", "-wal", "-journal"):
        with suppress(FileNotFoundError):
            shutil.copyfile(f"{kept}{suffix}", f"{raw}{suffix}")
    check_files(raw)
    return _backed_up(raw, folder / "theirs")


def _backed_up(source: Path, copy: Path) -> Path:
    """One consistent state, in one file that needs no log. There is no file where the source has no table."""
    if source.exists():
        _copy_database(source, copy)
        with closing(sqlite3.connect(copy)) as db:
            db.execute("PRAGMA journal_mode = DELETE")
            is_empty = not db.execute("select 1 from sqlite_master").fetchone()
        if is_empty:
            copy.unlink()
    return copy


def _copy_database(source: Path, target: Path) -> None:
    """In one transaction, so other processes may have either open."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target, timeout=30)) as new:
        old.backup(new)


def _digest(database: Path) -> str:
    if not database.exists():
        return ""
    with database.open("rb") as file:
        file.seek(_HEADER_BYTES)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _replace(kept: Path, database: Path) -> None:
    kept.parent.mkdir(parents=True, exist_ok=True)
    draft = kept.with_name(f"draft-{os.urandom(8).hex()}")
    try:
        with database.open("rb") as source, draft.open("xb") as file:
            shutil.copyfileobj(source, file)
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(kept, draft)
        draft.replace(kept)
    finally:
        draft.unlink(missing_ok=True)
