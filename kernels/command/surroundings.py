"""What lies around a project, for a build or a run that reaches it by `../`."""

import os
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..cpp.source import absolute

_UPWARD = re.compile(r"(?:\.\./)+[\w+./-]*")
_NOT_LINKED = frozenset({".git", ".hg", ".svn", ".mctl"})
_MOST_COPIED_BYTES = 64 * 2**20
_MOST_COPIED_FILES = 2000


def paths_above(root: Path, folder: Path, text: str) -> set[Path]:
    """What a text that is read in `folder` names outside `root`, as far as that exists."""
    named = (absolute(folder / each) for each in _UPWARD.findall(text))
    existing = (next(each for each in (path, *path.parents) if os.path.exists(each)) for path in named)  # noqa: PTH110
    return {path for path in existing if not path.is_relative_to(root) and not root.is_relative_to(path)}


def mirrored(top: Path, path: Path) -> Path:
    return top / path.relative_to(path.anchor)


def surround(top: Path, root: Path, named: Iterable[Path]) -> None:
    """Gives the copy of `root` under `top` the neighbours that `root` has. Raises OSError.

    They are links. What is `named` is copied unless it is large, since a build may write there.
    """
    for folder in root.parents:
        _link_entries(top, folder)
    for path in sorted(named):
        for folder in reversed(path.parents):
            _unfold(top, folder)
        copy = mirrored(top, path)
        if copy.is_symlink() and _is_small(path):
            copy.unlink()
            with suppress(shutil.Error, PermissionError):  # The user's own build could not read it either.
                shutil.copytree(path, copy) if path.is_dir() else shutil.copy2(path, copy)
        elif path.is_dir():
            _unfold(top, path)


def _unfold(top: Path, folder: Path) -> None:
    if (copy := mirrored(top, folder)).is_symlink():
        copy.unlink()
        copy.mkdir()
        _link_entries(top, folder)


def _link_entries(top: Path, folder: Path) -> None:
    with suppress(PermissionError):
        for path in folder.iterdir():
            if path.name not in _NOT_LINKED and not os.path.lexists(link := mirrored(top, path)):
                link.symlink_to(path)


def _is_small(path: Path) -> bool:
    if not path.is_dir():
        return path.is_file() and path.stat().st_size <= _MOST_COPIED_BYTES
    size_bytes = count = 0
    for folder, below, names in os.walk(path, followlinks=True):
        count += len(below) + len(names)
        size_bytes += sum(each.stat().st_size for name in names if (each := Path(folder, name)).is_file())
        if size_bytes > _MOST_COPIED_BYTES or count > _MOST_COPIED_FILES:
            return False
    return True
