"""The commands about this installation, its examples and its booster packs."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from .. import __version__
from ..control.task.formatting import can_do_text, gpu_rows, possible_evidence
from ..control.task.markdown import printable
from ..kernels.examples import examples as bundled
from ..kernels.examples import programs
from ..kernels.user_config import config_folder
from ..records.errors import InputError, suggest
from . import options as o
from .output import print_json
from .wiring import open_project

pack = typer.Typer(name="pack", help="Look into booster packs of compiler controls.", no_args_is_help=True)


def doctor(gpus: o.Gpus = None, ray: o.Ray = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Report the compiler, the GPU and the settings, and what is in the way."""
    from ..search import functional, versioninfo

    project = open_project(folder, o.placement(gpus, ray))
    machine = project.machine()
    controls = {"functional": functional(), "versioninfo": versioninfo().splitlines()}
    compiler, able = machine.compiler, possible_evidence(machine)
    if as_json:
        print_json({"mctl": __version__, **machine.model_dump(mode="json"), "evidence": able, "controls": controls})
        return
    rows = [
        ("mctl", __version__),
        *([("Cluster", machine.cluster)] if machine.cluster else []),
        *(("Node", f"{name}, {cores} core{'' if cores == 1 else 's'}") for name, cores in machine.nodes.items()),
        ("Compiler", f"{compiler} on {machine.cores} cores ({compiler.path})" if compiler else "none"),
        *gpu_rows(machine),
        ("Controls", "ready" if controls["functional"] else "not set up (optional)"),
        *(("", line) for line in controls["versioninfo"]),
        ("Settings", str(config_folder() / "config.toml")),
        ("Can do", can_do_text(machine)),
        *(row for each in machine.obstacles for row in (("In the way", each.problem), ("  Fix", each.fix))),
        *(("Warning", each) for each in (*machine.absences, *project.settings.warnings)),
    ]
    print(printable("\n".join(f"{name:<12}{text}" for name, text in rows)))


def examples(
    copy: Annotated[
        str | None, typer.Option(metavar="NAME", help="Copy this example into a new folder, to edit.")
    ] = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """List the bundled examples. Each name but that of a whole program works as a TARGET."""
    found = {example.name: example for example in (*bundled(), *programs())}
    if copy is not None:
        if copy not in found:
            raise InputError(f"there is no example `{copy}`", suggest(copy, found))
        source = found[copy].path
        new = (folder or Path()) / copy
        try:
            shutil.copytree(source.parent, new, ignore=shutil.ignore_patterns("__pycache__"))
        except OSError as error:
            raise InputError(f"cannot create {new}: {error.strerror}", "move it away, or name a --project") from None
        found = {copy: found[copy].replace(path=new / source.name, summary=str(new / source.name))}
    if as_json:
        print_json(list(found.values()))
        return
    for example in found.values():
        print(f"{example.name:<14}{example.summary}")


@pack.command()
def show(
    path: Annotated[Path, typer.Argument(metavar="PATH", help="A booster pack's zip, or its folder.")],
    as_json: o.Json = False,
) -> None:
    """Check a booster pack's sizes and checksums, and say what it holds."""
    from ..search.controls.packs import read_booster_pack

    manifest = read_booster_pack(path).manifest
    if as_json:
        print_json(manifest)
        return
    rows = [
        ("Pack", f"{manifest.display_name or manifest.pack_id} ({manifest.pack_id}, {manifest.pack_type})"),
        ("About", manifest.description),
        ("For", f"{manifest.controls_stage.replace('both', 'ptxas and nvcc')} of CUDA {manifest.cuda_version}"),
        ("GPUs", ", ".join(manifest.supported_gpus)),
        *(("Caveat", each) for each in manifest.caveats),
        ("Notice", manifest.notice),
        ("ACFs", f"{len(manifest.acfs)}, with sizes and SHA-256 checked"),
    ]
    for label, text in rows:
        if text:
            print(printable(f"{label:<8}{text}"))
    width = max(len(entry.filename) for entry in manifest.acfs)
    for entry in manifest.acfs:
        facts = f"{entry.filename:<{width}}  {entry.size_bytes:>7,} bytes  {entry.sha256[:12]}"
        print(printable(f"  {facts}  {entry.description or ''}".rstrip()))
