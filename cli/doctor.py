"""What works on this machine and for this project, and the command that mends what does not."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from .. import __version__
from ..control.task.formatting import can_do_text, gpu_rows, possible_evidence
from ..control.task.markdown import printable
from ..kernels.user_config import config_file
from ..records.base import Record
from ..records.errors import MctlError
from . import options as o
from .output import print_json
from .wiring import open_project

if TYPE_CHECKING:
    from ..control.project.project import Project
    from ..kernels.languages.tiles.reader import TileLanguage


class Part(Record):
    """A part is something that only some tasks need."""

    name: str
    works: bool
    detail: str
    fix: str = ""


def doctor(gpus: o.Gpus = None, ray: o.Ray = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Report the compilers, the GPU and the settings, and how to mend what is in the way."""
    from ..search import functional, versioninfo

    project = open_project(folder, o.placement(gpus, ray))
    machine, parts = project.machine(), list(parts_of(project))
    controls = {"functional": functional(), "versioninfo": versioninfo().splitlines()}
    compiler, able = machine.compiler, possible_evidence(machine)
    if as_json:
        found = {"mctl": __version__, **machine.model_dump(mode="json"), "evidence": able}
        print_json(found | {"controls": controls, "parts": parts})
        return
    rows = [
        ("mctl", f"{__version__} ({sys.executable})"),
        *([("Cluster", machine.cluster)] if machine.cluster else []),
        *(("Node", f"{name}, {cores} core{'' if cores == 1 else 's'}") for name, cores in machine.nodes.items()),
        ("Compiler", f"{compiler} on {machine.cores} cores ({compiler.path})" if compiler else "none"),
        *gpu_rows(machine),
        *(row for each in parts for row in ((each.name, each.detail), ("  Fix", each.fix)) if row[1]),
        ("Controls", "ready" if controls["functional"] else "not set up (optional)"),
        *(("", line) for line in controls["versioninfo"]),
        ("Settings", str(config_file())),
        ("Can do", can_do_text(machine)),
        *(row for each in machine.obstacles for row in (("In the way", each.problem), ("  Fix", each.fix))),
        *(("Warning", each) for each in (*machine.absences, *project.settings.warnings)),
    ]
    print(printable("\n".join(f"{name:<12}{text}" for name, text in rows)))


def parts_of(project: "Project") -> Iterator[Part]:
    """It runs nothing of the project's, not even its Python."""
    from ..kernels.capture.library import find_toolchain
    from ..kernels.compile import nvcc
    from ..kernels.languages import languages
    from ..kernels.languages.tiles.reader import TileLanguage
    from ..kernels.profile.ncu import find_ncu

    def nvcc_text() -> str:
        found = nvcc.identify()
        return f"{'.'.join(map(str, found.version))} ({found.program})"

    def watching_text() -> str:
        found = find_toolchain()
        return f"programs can be watched, with {found.compiler} and {found.cupti}"

    tiles = (each for each in languages() if isinstance(each, TileLanguage))
    checks: dict[str, Callable[[], str]] = {
        "nvcc": nvcc_text,
        **{each.label: partial(_language_text, each, project.folder) for each in tiles},
        "PyTorch": partial(_pytorch_text, project.folder),
        "Capture": watching_text,
        "Profiler": find_ncu,
        "Ledger": project.place.describe,
    }
    for name, check in checks.items():
        try:
            yield Part(name=name, works=True, detail=check())
        except MctlError as error:
            yield Part(name=name, works=False, detail=error.problem, fix=error.fix)


def _language_text(language: "TileLanguage", folder: Path) -> str:
    from ..kernels.languages.tiles.environments import chosen_python, version_of

    found = language.package(python := chosen_python(language.name, folder))
    for toolchain in language.toolchains:
        if toolchain.identify:
            toolchain.identify(python)
    tested = version_of(language.newest_tested)
    is_newer = found.version[: len(tested)] > tested
    standing = f"newer than {language.newest_tested}, the last that was tested" if is_newer else "tested"
    return f"{found.release}, {standing} ({python or sys.executable})"


def _pytorch_text(folder: Path) -> str:
    from ..kernels.languages.tiles.environments import chosen_python
    from ..kernels.pytorch.target import require_torch

    python = chosen_python("torch", folder)
    return f"{require_torch(python).release} ({python or sys.executable})"
