"""The data folder of a captured target: a .npy file for each buffer of each shape, and a manifest of them."""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal, cast

from pydantic import ValidationError

from ...records.base import Configuration, Record
from ...records.capture import CapturedShape, Region
from ...records.device import Buffer, Case
from ...records.errors import InputError
from ..dtypes import DTYPES

MANIFEST = "mctl-capture.json"
CAPTURE_AGAIN = "run `mctl init -- COMMAND` again, which copies the data from your program"
_IGNORE = ".gitignore"


class StoredShape(Record):
    """This names the file of each buffer at one set of sizes."""

    sizes: Configuration
    files: dict[str, str]


class Manifest(Record):
    """A manifest lists what a data folder holds, and marks the folder as one that mctl made."""

    version: Literal[1] = 1
    shapes: tuple[StoredShape, ...]

    def nearest(self, name: str, sizes: Configuration) -> StoredShape | None:
        """Of the shapes that hold this buffer. A larger one goes first, since data is better cut than repeated."""

        def distance(shape: StoredShape) -> tuple[bool, float]:
            pairs = [(shape.sizes[key], size) for key, size in sizes.items() if key in shape.sizes]
            numbers = [(old, new) for old, new in pairs if not isinstance(old, str) and not isinstance(new, str)]
            apart = sum(abs(math.asinh(old) - math.asinh(new)) for old, new in numbers)
            return any(old < new for old, new in numbers), apart

        return min((shape for shape in self.shapes if name in shape.files), key=distance, default=None)


def read_manifest(folder: Path) -> Manifest:
    """Raises ValueError, with the problem and the fix."""
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise ValueError(f"{folder} holds no captured data, which git does not keep", CAPTURE_AGAIN) from None
    except OSError as error:
        raise ValueError(f"cannot read {folder / MANIFEST}: {error.strerror}", "check its permissions") from None
    except ValidationError:
        raise ValueError(f"{folder / MANIFEST} is damaged, or from a later mctl", CAPTURE_AGAIN) from None
    if any(Path(file).name != file for shape in manifest.shapes for file in shape.files.values()):
        raise ValueError(f"{folder / MANIFEST} names a file outside its folder", CAPTURE_AGAIN)
    return manifest


def require_stored(case: Case) -> None:
    """Raises ValueError, with the problem and the fix, unless each captured buffer has a file."""
    for each in (*case.arguments, *case.symbols):
        if isinstance(each, Buffer) and each.init.kind == "captured":
            nearest_file(each, case.sizes)


def nearest_file(buffer: Buffer, sizes: Configuration) -> tuple[Path, Configuration]:
    """And the sizes that it was captured at. Raises ValueError, with the problem and the fix."""
    folder = buffer.init.path
    assert folder is not None
    if (shape := read_manifest(folder).nearest(buffer.name, sizes)) is None:
        raise ValueError(f"{folder} holds no data for `{buffer.name}`", f"give it another `init`, or {CAPTURE_AGAIN}")
    if not (path := folder / shape.files[buffer.name]).is_file():
        raise ValueError(f"{path} is missing", CAPTURE_AGAIN)
    return path, {name: size for name, size in shape.sizes.items() if name in sizes}


def is_captured_data(path: Path) -> bool:
    """Whether this is a data folder, or lies in one. No model may be shown what it holds."""
    real = Path(os.path.realpath(path))
    return any(os.path.lexists(folder / MANIFEST) for folder in (real, *real.parents))


def with_outputs(text: str, names: Collection[str]) -> str:
    """The text of a target file, in which these buffers are checked as outputs."""
    import tomlkit

    document = tomlkit.parse(text)
    waiting = list(cast(list[Any], document.get("args", [])))
    for argument in waiting:
        waiting += argument.get("fields", ())
        if argument["name"] in names:
            argument["role"] = "inout"
    return document.as_string()


def region_bytes(region: Region) -> int:
    return math.prod(region.shape) * DTYPES[region.dtype].size


def bytes_needed(shapes: Sequence[CapturedShape]) -> int:
    """What `store` writes, less the files' headers. It reads nothing, so a survey's regions will do."""
    return sum(region_bytes(region) for shape in shapes for region in shape.regions.values())


def store(folder: Path, shapes: Sequence[CapturedShape]) -> None:
    """The folder is whole or as it was. Raises InputError, also where it would replace anything of the user's."""
    aside: Path | None = None
    try:
        _require_replaceable(folder)
        folder.parent.mkdir(parents=True, exist_ok=True)
        aside = Path(tempfile.mkdtemp(prefix=f".{folder.name}.", dir=folder.parent))
        (aside / _IGNORE).write_text("*\n")
        _write(aside / "new", shapes)
        if folder.exists():
            folder.rename(aside / "old")
        try:
            (aside / "new").rename(folder)
        finally:
            if not folder.exists() and (aside / "old").exists():
                (aside / "old").rename(folder)
    except OSError as error:
        fix = f"check its permissions, and that {bytes_needed(shapes) / 2**20:.1f} MiB are free there"
        raise InputError(f"cannot write {folder}: {error.strerror}", fix) from None
    finally:
        if aside:
            shutil.rmtree(aside, ignore_errors=True)


def _require_replaceable(folder: Path) -> None:
    if not os.path.lexists(folder):
        return
    fix = "move it away, or write the target under another name"
    if folder.is_symlink() or not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} exists, and is no data folder that mctl made", fix)
    try:
        own = {file for shape in read_manifest(folder).shapes for file in shape.files.values()}
    except ValueError as error:
        raise InputError(error.args[0], fix) from None
    if others := sorted({each.name for each in folder.iterdir()} - own - {MANIFEST, _IGNORE}):
        raise InputError(f"{folder} holds {others[0]}, which mctl did not put there", fix)


def _write(folder: Path, shapes: Sequence[CapturedShape]) -> None:
    def files(number: int, shape: CapturedShape) -> dict[str, str]:
        plain = {name: re.sub(r"\W", "_", name, flags=re.ASCII)[:64] for name in shape.regions}
        return {name: f"{number}-{place}-{plain[name]}.npy" for place, name in enumerate(shape.regions)}

    stored = tuple(StoredShape(sizes=shape.sizes, files=files(number, shape)) for number, shape in enumerate(shapes))
    folder.mkdir(mode=0o700)
    (folder / _IGNORE).write_text("# The data of your program, which mctl copied.\n*\n")
    (folder / MANIFEST).write_text(Manifest(shapes=stored).model_dump_json(indent=2) + "\n")
    for shape, entry in zip(shapes, stored, strict=True):
        for name, region in shape.regions.items():
            _save(folder / entry.files[name], name, region)


def _save(path: Path, name: str, region: Region) -> None:
    import numpy as np

    source, dtype = region.memory.before, DTYPES[region.dtype].numpy
    if source is None or not 0 <= region.offset_bytes <= source.stat().st_size - region_bytes(region):
        raise InputError(f"the copy of `{name}` is missing, or shorter than its shape", CAPTURE_AGAIN)
    named = dtype if dtype.isbuiltin == 1 else np.dtype(f"V{dtype.itemsize}")  # The format has no bfloat16 or fp8.
    np.save(path, np.memmap(source, named, "r", region.offset_bytes, region.shape or (1,)))
