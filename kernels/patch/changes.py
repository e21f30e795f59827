"""A change to the user's files, whatever kind of champion it came from."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...records.base import CAMPAIGNS_FOLDER
from ...records.errors import InputError
from ...system.text import decode, read_bytes, resaved
from ..examples import is_bundled

OF_A_LAUNCH = re.compile(
    r"block|grid|tile|thread|warp|work.?group|\bwg\b|unroll|occupancy|register|shared|stages|autotun|config",
    re.IGNORECASE,
)
"""The words with which a program reports its launches. A patch may change the numbers that they label."""
_NO_NEWLINE = b"\n\\ No newline at end of file\n"


@dataclass(frozen=True)
class Change:
    """One file's bytes before and after a patch."""

    path: Path
    before: bytes | None
    """None for a new file."""
    after: bytes

    def diff(self, name: str) -> str:
        """For a person to read, whatever the file's encoding."""
        old, new = (decode(data).splitlines() for data in (self.before or b"", self.after))
        return "\n".join(difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm=""))


def may_write(folder: Path, path: Path) -> bool:
    """Whether the file, past any link, is the project's own: inside it, not hidden, and no bundled example.

    The target files that a campaign made count too.
    """
    real = Path(os.path.realpath(folder / path))
    if real.suffix == ".toml" and real.parent.parent == folder / CAMPAIGNS_FOLDER:
        return True
    inside = real.is_relative_to(folder) and not any(part.startswith(".") for part in real.relative_to(folder).parts)
    return inside and not is_bundled(real)


@dataclass(frozen=True)
class Patch:
    """The new contents of some files."""

    folder: Path
    changes: tuple[Change, ...]
    to_do: tuple[str, ...]
    """What no edit could do. A patch that has any is incomplete, and is never written."""
    in_source: frozenset[str] = frozenset()
    """The tuned names whose value the source then gives by itself."""
    launches: tuple[str, ...] = ()
    """What changed launches now are, for any that lie where they could not be seen."""
    notes: tuple[str, ...] = ()
    """What a reader of the complete patch should know, such as which launches keep the old code."""
    units: tuple[Path, ...] = ()
    """The C++ translation units that it changes, each of which must still compile."""
    headers: Mapping[Path, str] = field(default_factory=dict)
    """The user's headers that a rewrite includes."""

    @property
    def names(self) -> tuple[str, ...]:
        """Past any link, as the files are written."""
        return tuple(os.path.relpath(os.path.realpath(change.path), self.folder) for change in self.changes)

    @property
    def readable(self) -> str:
        return "".join(f"{change.diff(name)}\n" for change, name in zip(self.changes, self.names, strict=True))

    @property
    def exact(self) -> bytes:
        """In the files' own bytes. With no `diff --git` line, git takes its paths from the folder where it is run."""
        return b"".join(
            line for change, name in zip(self.changes, self.names, strict=True) for line in _unified(change, name)
        )


def text_change(path: Path, old: str, new: str) -> Change | None:
    """None if the text stays as it is."""
    if decode(data := read_bytes(path)) != old:
        raise InputError(f"{path} changed while it was being read", "try again")
    return Change(path, data, resaved(path, data, new)) if new != old else None


def _unified(change: Change, name: str) -> Iterator[bytes]:
    old, new = (re.findall(rb"[^\n]*\n|[^\n]+", data) for data in (change.before or b"", change.after))
    origin = b"/dev/null" if change.before is None else _quoted(f"a/{name}")
    for line in difflib.diff_bytes(difflib.unified_diff, old, new, origin, _quoted(f"b/{name}")):
        yield line if line.endswith(b"\n") else line + _NO_NEWLINE


def _quoted(name: str) -> bytes:
    raw = os.fsencode(name)
    if re.search(rb'[\x00-\x1f"\\]', raw):
        return b'"' + re.sub(rb'[\x00-\x1f"\\]', lambda match: b"\\%03o" % match[0][0], raw) + b'"'
    return raw + b"\t" if b" " in raw else raw
