"""The file in which one process reports its calls: a line of JSON for each, and further lines with their counts."""

from __future__ import annotations

import hashlib
import json
import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from .arguments import Object

MOST_CALLS = 1000  # Of one kernel. A launch with still other sizes counts as one of the last call's.
_FLUSH_SECONDS = 0.5


class Tally:
    """A tally counts the launches of one distinct call."""

    def __init__(self, key: str) -> None:
        self.key, self.count, self.written = key, 0, 0
        self.is_described = False


class Journal:
    """A journal is written as the process goes, since the process may be killed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        asked = json.loads((folder / "triton-wanted").read_text())
        self._most_bytes: int = asked["most_bytes"]
        self._keys: set[str] = {key for key, _, _ in asked["launches"]}
        self._positions: dict[tuple[str, int], str] = {(name, at): key for key, name, at in asked["launches"]}
        self.forget()

    def forget(self) -> None:
        """A forked process starts afresh."""
        self._tallies: dict[Object, Tally] = {}
        self._last: dict[str, Tally] = {}
        self._calls: Counter[str] = Counter()
        self._launches: Counter[str] = Counter()
        self._flushed = time.monotonic()

    def tally(self, kernel: str, identity: Object) -> Tally:
        if (found := self._tallies.get((kernel, identity))) is None:
            found = Tally("triton-" + hashlib.sha256(repr((kernel, identity)).encode()).hexdigest()[:24])
            if self._calls[kernel] >= MOST_CALLS and found.key not in self._keys:
                return self._last[kernel]
            self._tallies[kernel, identity] = self._last[kernel] = found
            self._calls[kernel] += 1
        return found

    def position(self, function: str) -> int:
        """How many calls of that function came before this one."""
        self._launches[function] += 1
        return self._launches[function] - 1

    def wanted_as(self, tally: Tally, function: str, position: int) -> str | None:
        """The key of the wanted call that this one is: the one at its position, or else the first with its sizes."""
        return self._positions.get((function, position)) or (tally.key if tally.key in self._keys else None)

    def claim(self, wanted: str, tally: Tally, position: int, size_bytes: int) -> Path | None:
        """The folder for a wanted call's files. Only the first process and thread to ask gets it."""
        if wanted == tally.key:
            self._keys.discard(wanted)
        folder = self.folder / f"{wanted}-as-{tally.key}-at-{position}"
        if size_bytes > self._most_bytes:
            return None
        try:
            folder.mkdir()
        except FileExistsError:
            return None
        return folder

    def count(self, tally: Tally) -> None:
        tally.count += 1
        if time.monotonic() - self._flushed > _FLUSH_SECONDS:
            self.flush()

    def flush(self) -> None:
        self._flushed = time.monotonic()
        changed = [each for each in list(self._tallies.values()) if each.count > each.written]
        counts = {each.key: each.count - each.written for each in changed}
        for each in changed:
            each.written += counts[each.key]
        if counts:
            with suppress(OSError):
                self.write({"counts": counts})

    def write(self, entry: dict[str, Object]) -> None:
        with (self.folder / f"triton-{os.getpid()}.jsonl").open("ab", buffering=0) as file:
            file.write(json.dumps(entry).encode() + b"\n")
