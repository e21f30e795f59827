"""Making a program's Python import the scratch copy, where its environment would lead it to the user's own folder."""

import ast
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...kernels.command.surroundings import mirrored
from ...kernels.cpp.source import absolute
from ...system.text import decode


def site_folders(command: Sequence[str], folder: Path) -> list[Path]:
    """Of each Python that the command may start. None of them is run to find out."""
    words = [part for word in command for part in word.split()]
    named = (shutil.which(folder / word if "/" in word else word) for word in (*words, "python", "python3"))
    programs = [absolute(Path(each)) for each in named if each]
    prefixes = [each.parent.parent for program in programs for each in (program, *_interpreter_of(program))]
    prefixes += [Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)]
    prefixes += [Path(os.environ.get("PYTHONUSERBASE") or Path.home() / ".local"), folder / ".venv"]
    patterns = ("lib/python*/*-packages", "local/lib/python*/*-packages")
    return [site for prefix in dict.fromkeys(prefixes) for each in patterns for site in sorted(prefix.glob(each))]


def _interpreter_of(script: Path) -> list[Path]:
    with suppress(OSError), script.open("rb") as file:
        if (line := file.readline(512)).startswith(b"#!"):
            return [Path(os.fsdecode(word)) for word in line[2:].split()[:1]]
    return []


def import_paths(sites: Sequence[Path], root: Path, top: Path, links: Path) -> list[Path]:
    """Folders for PYTHONPATH, which comes before an editable install. The copy of `root` lies under `top`.

    A package that an install maps by its name gets a link in the folder `links`.
    """
    found = []
    for name, path in (each for site in sites for each in _editable(site)):
        real = Path(os.path.realpath(path))
        is_own = real.is_relative_to(root) and not any(real.is_relative_to(os.path.realpath(each)) for each in sites)
        if not (is_own or root.is_relative_to(real) or real.is_relative_to(top)):
            continue
        copy = real if real.is_relative_to(top) else mirrored(top, real)
        if not name:
            found.append(copy)
            continue
        suffix = "" if copy.is_dir() else ".py"
        link = links / f"{name.replace('.', '/')}{suffix}"
        if not any(each.is_symlink() for each in (link, *link.parents) if each.is_relative_to(links)):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(f"{copy}{suffix}")
        found.append(links)
    return list(dict.fromkeys(found))


def _editable(site: Path) -> Iterator[tuple[str, Path]]:
    """Each package's name and place. A folder that is searched for any package has no name."""
    for file in sorted(site.glob("*.pth")):
        with suppress(OSError):
            lines = decode(file.read_bytes()).splitlines()
            yield from (("", site / line) for line in lines if line.startswith(("/", "../")))
    for file in sorted(site.glob("__editable__*finder.py")):
        with suppress(OSError, SyntaxError, ValueError):
            for statement in ast.parse(file.read_bytes()).body:
                match statement:
                    case (
                        ast.Assign(targets=[ast.Name("MAPPING")], value=ast.Dict() as value)
                        | ast.AnnAssign(target=ast.Name("MAPPING"), value=ast.Dict() as value)
                    ):
                        yield from ((name, Path(path)) for name, path in sorted(ast.literal_eval(value).items()))
