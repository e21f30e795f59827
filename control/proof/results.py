"""Whether the patched program ends as the original does, and prints and writes the same."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...kernels.command.output_check import OutputCheck
from ...kernels.expr import ExpressionError
from ...records.base import spell
from ...records.capture import Observation
from ...records.proof import Finding
from ...system.quotes import quoted
from ..reports.program import ending_text
from .launches import PatchedKernel
from .printed import likeness

_MOST_TEXT_BYTES = 32 * 2**20
_MOST_FILES = 20
_KEEP = "keep your files as they are. `mctl apply --dry-run` prints the patch, to try it by hand"
Stamps = dict[Path, tuple[int, int]]


@dataclass(frozen=True)
class Run:
    """A run is what one watched run of a scratch copy showed, and left behind."""

    seen: Observation
    files: dict[str, str | bytes]
    """Each file that it wrote: its text, or else its digest."""
    is_cut: bool = False
    """Whether the start of what it printed was dropped."""


def stamps_of(root: Path) -> Stamps:
    found: Stamps = {}
    for folder, below, names in os.walk(root):
        below[:] = (each for each in below if each[0] != "." and each != "__pycache__")
        paths = (Path(folder, name) for name in names)
        found |= {
            path: ((status := path.lstat()).st_size, status.st_mtime_ns) for path in paths if not path.is_symlink()
        }
    return found


def written_since(root: Path, stamps: Stamps) -> dict[str, str | bytes]:
    found: dict[str, str | bytes] = {}
    changed = sorted(path for path, stamp in stamps_of(root).items() if stamps.get(path) != stamp and path.is_file())
    for path in changed[:_MOST_FILES]:
        with path.open("rb") as file:
            is_text = path.stat().st_size <= _MOST_TEXT_BYTES and b"\0" not in file.read(4096)
            file.seek(0)
            content = file.read().decode(errors="replace") if is_text else hashlib.file_digest(file, "sha256").digest()
        found[str(path.relative_to(root))] = content
    return found


def other_ending(before: Sequence[Run], after: Run) -> Finding | None:
    """Why one run of the patched program refuses the patch by itself."""
    profile, first = after.seen.profile, before[0].seen.profile
    if profile.exit_status not in {each.seen.profile.exit_status for each in before}:
        detail = f"with the patch, {ending_text(profile)}, and without it with status {first.exit_status}"
        return Finding(claim="exit_status", outcome="failed", detail=detail, fix=_KEEP)
    check = OutputCheck(None)
    for each in before:
        check.objection(each.seen.output, each.is_cut, is_baseline=True)
    if objection := check.objection(after.seen.output, cut=False, is_baseline=False):
        return Finding(claim="output", outcome="failed", detail=f"only with the patch, {quoted(objection)}", fix=_KEEP)
    return None


def same_results(
    before: Sequence[Run], after: Sequence[Run], kernels: Sequence[PatchedKernel], tolerance: float
) -> Iterator[Finding]:
    """Over the runs that followed the first of each, which may have compiled something."""
    if failure := next(filter(None, (other_ending(before, each) for each in after)), None):
        yield failure
        return
    detail = (
        f"it ends with status {after[0].seen.profile.exit_status}, as the original does, and reports no new failure"
    )
    yield Finding(claim="exit_status", outcome="shown", detail=detail)
    renamed, runs = _renamed(kernels), (*before, *after)
    texts: dict[str, list[str | bytes | None]] = {"what it prints": list(_printed(runs))}
    for name in before[0].files:
        if all(name in each.files for each in before):
            texts[f"its file {name}"] = [each.files.get(name) for each in runs]
    same, launch_note = [], ""
    for what, contents in texts.items():
        old, new = contents[: len(before)], contents[len(before) :]
        if None in new:
            yield Finding(claim="output", outcome="failed", detail=f"with the patch, {what} is missing", fix=_KEEP)
        elif not all(isinstance(each, str) for each in contents):
            if len(set(contents)) == 1:
                same.append(what)
            else:
                yield Finding(claim="output", outcome="not_shown", detail=f"{what} differs, and is no text to compare")
        elif (found := likeness(list(map(str, old)), list(map(str, new)), tolerance, renamed)).outcome == "same":
            same.append(what)
            launch_note = ", launch sizes" if found.shows_launch else launch_note
        elif found.outcome == "differs":
            detail = f"with the patch, {what} differs in line {found.line}, and two runs of the original agree"
            yield Finding(claim="output", outcome="failed", detail=detail, fix=_KEEP)
        else:
            yield Finding(
                claim="output", outcome="not_shown", detail=f"{what} differs between runs of the original too"
            )
    if same:
        detail = f"the same but for timings{launch_note} and rounding: {', '.join(same)}"
        yield Finding(claim="output", outcome="shown", detail=detail)
    if any(each.is_cut for each in runs):
        yield Finding(claim="output", outcome="not_shown", detail="only the end of what it prints was compared")


def _printed(runs: Sequence[Run]) -> list[str]:
    """Where only the ends were kept, as many whole lines as each has."""
    if not any(each.is_cut for each in runs):
        return [each.seen.output for each in runs]
    lines = [each.seen.output.splitlines()[1:] for each in runs]
    return ["\n".join(each[len(each) - min(map(len, lines)) :]) for each in lines]


def _renamed(kernels: Sequence[PatchedKernel]) -> frozenset[tuple[str, str]]:
    """A program may print its parameters and its launches."""
    pairs: set[tuple[object, object]] = set()
    for kernel in kernels:
        target = kernel.target
        pairs |= {
            (value, own.get(name))
            for own in kernel.by_shape or [kernel.params]
            for name, value in target.baseline.items()
        }
        try:
            shipped = target.launches(target.baseline)
        except ExpressionError:
            continue
        for old, new in zip(shipped, kernel.expected, strict=False):
            for one, other in ((old.grid, new.grid), (old.block, new.block)):
                pairs |= {*zip(one, other, strict=True), (math.prod(one), math.prod(other))}
            pairs.add((old.shared_bytes, new.shared_bytes))
    return frozenset((spell(old), spell(new)) for old, new in pairs if isinstance(old, int) and isinstance(new, int))
