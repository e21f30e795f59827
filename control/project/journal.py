"""Replacing several files as one step. A journal lets the next command settle a write that a kill cut short."""

import hmac
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pydantic import ConfigDict, ValidationError

from ...ledger import Place
from ...records.base import STATE_FOLDER, Record
from ...records.errors import InfrastructureError, InputError
from ...system.locks import in_turn
from ...system.signals import uninterrupted
from ..task import grants
from .trust import require_no_links


class Entry(Record):
    """An entry is one file of a write. None stands for no file."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: bytes
    """Its path from the project folder."""
    before: bytes | None
    after: bytes | None

    def inverse(self) -> "Entry":
        return Entry(name=self.name, before=self.after, after=self.before)


class _Intent(Record):
    model_config = Entry.model_config

    id: str
    entries: tuple[Entry, ...]


class Journal:
    """A journal holds a write in progress, on the disk from before the first file changes until after the last.

    The file is a line of signatures and then the write as JSON. Only this user's key, in this folder, gives those
    signatures, so a journal that came with a clone or a copy is never acted on.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._state = folder / STATE_FOLDER
        self._path = self._state / "write.journal"

    @contextmanager
    def turn(self) -> Iterator[str | None]:
        """One writer at a time. First settles what a killed one left, and yields what became of that."""
        require_no_links(self._state)
        place = Place(self._state)
        with in_turn(place.local / "locks" / "write"):
            yield self._settle() if self._path.is_file() else None

    def recover(self) -> str | None:
        """What became of an interrupted write, if there was one."""
        if not os.path.lexists(self._path):
            return None
        with self.turn() as outcome:
            return outcome

    def write(self, entries: Sequence[Entry]) -> None:
        """All of them, or none and InputError. Call it within `turn`."""
        intent = _Intent(id=secrets.token_hex(4), entries=tuple(entries))
        body = intent.model_dump_json().encode()
        with uninterrupted():
            try:
                with _naming(self._path):
                    self._path.touch(mode=0o600)  # It holds the files' texts, whoever may read those.
                    _write_through(self._path, b" ".join(self._signatures(body)) + b"\n" + body)
            except InputError:
                with suppress(OSError):
                    self._path.unlink()
                raise
            try:
                self._replace(intent, intent.entries)
            except InputError:  # After any other error the files may be mixed, and the journal is needed.
                self._close(intent)
                raise
            self._close(intent)

    def _signatures(self, body: bytes) -> list[bytes]:
        """By the folder's path and by its inode: a folder that is renamed keeps the second, and a copy has neither."""
        try:
            return [grants.sign_journal(place, body) for place in (str(self._folder), self._folder.stat().st_ino)]
        except InfrastructureError:
            return []  # With no config folder to keep the key in, nothing vouches for it.

    def _file(self, entry: Entry) -> Path:
        return self._folder / os.fsdecode(entry.name)

    def _drafts(self, intent: _Intent, entry: Entry) -> Path:
        """A folder beside the file, since a rename cannot leave its file system."""
        return self._file(entry).parent / f".mctl-{intent.id}-{grants.digest_of(repr(entry.name))[:12]}"

    def _replace(self, intent: _Intent, entries: Sequence[Entry]) -> None:
        """Every new text is on the disk before the first file changes, and undoing takes no free space."""
        for entry in entries:
            with _naming(path := self._file(entry)):
                _draft(entry, path, self._drafts(intent, entry))
        with ExitStack() as undo:
            for entry in entries:
                drafts = self._drafts(intent, entry)
                with _naming(path := self._file(entry)):
                    _put(None if entry.after is None else drafts / "new", path)
                undo.callback(_put, None if entry.before is None else drafts / "old", path)
            undo.pop_all()

    def _remove_drafts(self, intent: _Intent) -> None:
        for entry in intent.entries:
            shutil.rmtree(self._drafts(intent, entry), ignore_errors=True)

    def _close(self, intent: _Intent) -> None:
        self._remove_drafts(intent)
        self._path.unlink()

    def _settle(self) -> str | None:
        try:
            return self._settle_or_fail()
        except (OSError, InputError) as error:
            why = error.problem if isinstance(error, InputError) else f"{error.filename}: {error.strerror}"
            fix = f"remove the cause and run the command again, or delete {self._path} to keep the files as they are"
            raise InfrastructureError(f"a write that was interrupted cannot be settled ({why})", fix) from None

    def _settle_or_fail(self) -> str | None:
        signatures, _, body = self._path.read_bytes().partition(b"\n")
        try:
            intent = _Intent.model_validate_json(body)
        except ValidationError:  # The kill came while the journal itself was being written, so no file has changed.
            self._path.unlink()
            return None
        if not any(map(hmac.compare_digest, signatures.split(), self._signatures(body))):
            self._path.replace(kept := self._path.with_suffix(".ignored"))
            return (
                f"{kept} tells of an interrupted write that you did not approve in this folder, so no file was "
                "touched. If this is a copy, run any mctl command in the original and copy it again."
            )
        found = {entry: _contents(self._file(entry)) for entry in intent.entries}
        steps, outcome = self._decide(intent, found)
        with uninterrupted():
            self._remove_drafts(intent)
            try:
                self._replace(intent, steps)
            finally:
                self._remove_drafts(intent)
            self._path.unlink()
        return f"An interrupted write of {_names(intent.entries)} {outcome}."

    def _decide(self, intent: _Intent, found: Mapping[Entry, bytes | Path | None]) -> tuple[list[Entry], str]:
        """Undo it if that overwrites no edit, else finish it if that overwrites none, else leave it."""
        written = [entry for entry, now in found.items() if now == entry.after]
        pending = [entry for entry, now in found.items() if now == entry.before and now != entry.after]
        edited = {
            entry: self._holds_change(intent, entry, now)
            for entry, now in found.items()
            if now not in (entry.before, entry.after)
        }
        if not pending and all(edited.values()):
            return [], "was complete"
        if all(holds is False for holds in edited.values()):
            return [entry.inverse() for entry in written], "was undone"
        if all(edited.values()):
            return pending, f"was finished, since {_names(list(edited))} has been edited on top of it"
        missing = [*pending, *(entry for entry, holds in edited.items() if not holds)]
        return [], f"was left as it is, to keep your edits since. The change may be missing from {_names(missing)}"

    def _holds_change(self, intent: _Intent, entry: Entry, now: bytes | Path | None) -> bool | None:
        """Of a file that was edited since. An editor may have saved the old text over the new, so its lines decide."""
        drafts = self._drafts(intent, entry)
        if isinstance(now, bytes):
            old, new, lines = (set((text or b"").splitlines()) for text in (entry.before, entry.after, now))
            if old != new and (changed := lines & (old ^ new)) in (new - old, old - new):
                return changed == new - old
        return not (drafts / "new").exists() if drafts.is_dir() else None


def _names(entries: Sequence[Entry]) -> str:
    return ", ".join(entry.name.decode(errors="replace") for entry in entries)


def _contents(path: Path) -> bytes | Path | None:
    """A path that has become a link or a folder counts as edited, so nothing is written through it."""
    if (real := Path(os.path.realpath(path))) != path or path.is_dir():
        return real
    return path.read_bytes() if path.exists() else None


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot write {path}: {error.strerror}, so nothing was written"
        raise InputError(problem, "check its folder and the free space") from None


def _write_through(path: Path, data: bytes) -> None:
    """To the disk itself, or a power cut could leave an empty file in the place of the user's."""
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _draft(entry: Entry, path: Path, drafts: Path) -> None:
    """The new file and the old one, with the owner and the mode of what they stand for."""
    drafts.mkdir(mode=0o700, parents=True)
    for name, data in (("old", entry.before), ("new", entry.after)):
        if data is not None:
            _write_through(drafts / name, data)
    if entry.before is not None:
        stat = path.stat()
        for draft in drafts.iterdir():
            with suppress(PermissionError):
                os.chown(draft, stat.st_uid, stat.st_gid)
            draft.chmod(stat.st_mode)
        os.utime(drafts / "old", ns=(stat.st_atime_ns, stat.st_mtime_ns))


def _put(draft: Path | None, path: Path) -> None:
    if draft is None:
        path.unlink()
    else:
        draft.replace(path)
