"""The commands about the bundled examples, and about booster packs."""

import shutil
from pathlib import Path
from typing import Annotated

import typer

from ..control.task.markdown import printable
from ..kernels.examples import examples as bundled
from ..kernels.examples import programs
from ..records.errors import InputError, suggest
from ..system.scratch import creating
from . import options as o
from .output import print_json

pack = typer.Typer(name="pack", help="Look into booster packs of compiler controls.", no_args_is_help=True)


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
        with creating(new, "move it away, or name a --project"):
            new.mkdir(parents=True)
            for file in filter(
                Path.is_file, source.parent.iterdir()
            ):  # With no mode: an installation may be read-only.
                shutil.copyfile(file, new / file.name)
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
