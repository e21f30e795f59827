"""Chats and input history, kept in the user's state folder so that they never reach the project's repository.

Each file is JSON Lines, and each line carries its version. A line that cannot be read is skipped, and a folder that
cannot be written costs only `--continue`.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, get_args

from ...system.environment import without_keys
from ...system.error_log import state_folder

VERSION = 1
KEPT_CHATS = 20
KEPT_INPUTS = 500

Kind = Literal["user", "reply", "tool", "tool_failed", "note", "info", "error"]


@dataclass(frozen=True)
class TranscriptEntry:
    """An entry is one thing that the chat shows."""

    kind: Kind
    text: str
    title: str = ""
    """Who wrote a reply, or a tool's name."""
    arguments: str = ""


def _read(path: Path) -> Iterator[dict[str, str]]:
    try:
        lines = path.read_bytes().splitlines()
    except OSError:
        return
    for line in lines:
        with suppress(ValueError, RecursionError):
            fields = json.loads(line)
            if isinstance(fields, dict) and fields.pop("v", None) == VERSION:
                yield {name: value for name, value in fields.items() if isinstance(value, str)}


def _write(path: Path, *lines: dict[str, str], replace: bool = False) -> None:
    # Each line also starts with a newline, so that one cut short by a crash cannot spoil the next.
    text = "".join("\n" + json.dumps({"v": VERSION} | {k: without_keys(v) for k, v in line.items()}) for line in lines)
    into = path.with_suffix(f".{os.getpid()}") if replace else path
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with into.open("w" if replace else "a", encoding="ascii") as file:
            file.write(text)
        into.replace(path)


class Transcript:
    """A transcript saves a project's current chat and its input history."""

    def __init__(self, project_folder: Path) -> None:
        digest = hashlib.sha256(os.fsencode(project_folder)).hexdigest()[:12]
        self._folder = state_folder() / "chats" / f"{project_folder.name[:40]}-{digest}"
        self.begin_another()

    def begin_another(self) -> None:
        self._chat = self._folder / f"chat-{time.time_ns()}.jsonl"
        self._begun = False

    def resume(self) -> tuple[list[TranscriptEntry], str]:
        """Carry on with the latest chat. Returns what was said, and the bridge's own record of it."""
        if not (chats := self._chats()):
            return [], ""
        self._chat, self._begun = chats[-1], True
        entries = [
            TranscriptEntry(kind, line["text"], line.get("title", ""), line.get("arguments", ""))
            for line in _read(self._chat)
            for kind in get_args(Kind)
            if line.get("kind") == kind and "text" in line
        ]
        return entries, next(_read(self._chat.with_suffix(".bridge")), {}).get("saved", "")

    def add(self, entry: TranscriptEntry) -> None:
        """A chat begins with the user's first message: just opening the app leaves the latest chat the latest."""
        if not self._begun and entry.kind == "user":
            self._begun = True
            self._forget_the_oldest()
        if self._begun:
            _write(self._chat, asdict(entry))

    def keep_bridge(self, saved: str) -> None:
        if self._begun:
            _write(self._chat.with_suffix(".bridge"), {"saved": saved}, replace=True)

    def inputs(self) -> list[str]:
        """Oldest first."""
        return [line["text"] for line in _read(self._folder / "inputs.jsonl") if "text" in line][-KEPT_INPUTS:]

    def add_input(self, text: str) -> None:
        _write(self._folder / "inputs.jsonl", {"text": text})

    def _chats(self) -> list[Path]:
        try:
            return sorted(self._folder.glob("chat-*.jsonl"), key=lambda path: (path.stat().st_mtime_ns, path.name))
        except OSError:
            return []

    def _forget_the_oldest(self) -> None:
        with suppress(OSError):
            for path in self._chats()[: 1 - KEPT_CHATS]:
                path.unlink()
                path.with_suffix(".bridge").unlink(missing_ok=True)
        if len(inputs := self.inputs()) == KEPT_INPUTS:
            _write(self._folder / "inputs.jsonl", *({"text": text} for text in inputs), replace=True)
