"""The command that takes a result out of the ledger."""

import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from ..control.task.markdown import printable
from ..records.errors import InputError
from . import options as o
from .watch import require_here
from .wiring import open_project

Kind = Literal["header", "flags", "cubin", "table", "torch", "csv", "markdown", "t4", "acf", "pack"]
_KINDS = (
    "header, flags, cubin: the champion. csv, t4: every trial. markdown: the handoff, with a plot. "
    "table: the table by shape, as .py, .h or .json. "
    "torch: a module that takes the place of your PyTorch code, with its test. "
    "acf: a folder with the winning compiler controls. pack: those as a booster pack."
)


def export(
    kind: Annotated[Kind, typer.Argument(metavar="KIND", help=_KINDS)],
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A new file, or - for standard output. For acf, a new folder.")
    ],
    task: o.TaskId = None,
    name: Annotated[str | None, typer.Option("--acf", help="This trial's ACF, in place of the winner's.")] = None,
    card: Annotated[
        str | None, typer.Option(metavar="NAME", help="For a recording's table: the GPU on which it was recorded.")
    ] = None,
    approve: o.Approve = None,
    folder: o.Folder = None,
) -> None:
    """Save a task's champion, trials or handoff. Nothing is overwritten."""
    from ..control.export import acf, cubin, header, markdown, pytorch, table, trials
    from ..control.export.base import TaskResult

    project, piped = open_project(folder), str(path) == "-"
    if card and kind != "table":
        raise InputError(f"--card does not apply to `{kind}`", "remove it, or export `table`")
    if piped and (kind in ("acf", "pack", "table", "torch") or (kind == "cubin" and sys.stdout.isatty())):
        raise InputError(f"`{kind}` cannot be printed", "give a path in place of -")
    if kind in ("acf", "pack"):
        print(printable("\n".join(acf.save_controls(project, task, kind, path, name))))
        return
    if name:
        raise InputError(f"--acf does not apply to `{kind}`", "remove it, or export `acf` or `pack`")
    if not piped and os.path.lexists(path):
        raise InputError(f"{path} exists", "name a new one, or remove it")
    result = TaskResult(project, task)
    match kind:
        case "cubin":
            made = cubin.cubin(result, None if piped else path.name, lambda it: require_here(project, it, approve))
        case "table":
            made = table.table_file(result, path, card)
        case "torch":
            made = pytorch.pytorch_module(result, path)
        case "markdown":
            stem = path.name if path.suffix == ".svg" else path.stem
            made = markdown.page(result, None if piped else f"{stem}.svg")
        case _:
            made = {"header": header.header, "flags": header.flags, "csv": trials.table, "t4": trials.t4}[kind](result)
    told = [f"{result.name}: {result.standing}."] if kind in ("header", "flags") else []
    if not piped:
        told.insert(0, f"Wrote {' and '.join(map(str, made.save(path)))}.")
    elif sys.stdout.isatty():
        sys.stdout.write(printable(made.data.decode().replace("\r\n", "\n")))
    else:
        sys.stdout.buffer.write(made.data)
    sys.stdout.flush()
    for line in (*told, *made.notes):
        print(printable(line), file=sys.stderr if piped else sys.stdout)
