"""The bundled examples: a folder each, with a target file of the same name whose first line describes it."""

from pathlib import Path

from ...records.machine import Example

FOLDER = Path(__file__).parent


def examples() -> list[Example]:
    found = [Example(name=path.stem, kind="kernel", summary=_summary(path), path=path) for path in _files("toml")]
    found += (Example(name=path.stem, kind="recording", summary=_summary(path), path=path) for path in _files("csv"))
    return found


def programs() -> list[Example]:
    """These are no targets. Each is copied, built by its Makefile, and tuned as a command."""
    found = sorted(FOLDER.glob("*/Makefile"))
    return [Example(name=path.parent.name, kind="program", summary=_summary(path), path=path) for path in found]


def is_bundled(path: Path) -> bool:
    """Whether the file came with mctl, and so is not the project's code."""
    return path.resolve().is_relative_to(FOLDER.resolve())


def _files(suffix: str) -> list[Path]:
    return sorted(FOLDER.glob(f"*/*.{suffix}"))


def _summary(path: Path) -> str:
    with path.open(encoding="utf-8") as file:
        return file.readline().lstrip("# ").strip()
