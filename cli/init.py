"""The command that drafts a target file."""

import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..control.task.markdown import printable
from ..records.approval import Approval
from ..records.errors import InputError, KernelError
from . import options as o
from .output import print_json, raise_reported
from .watch import Watcher, question_text
from .wiring import open_project

_FIX = "correct the draft. A header's folder goes in its `include`, or in `compiler.include` in your own settings"


def init(
    context: typer.Context,
    source: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="A .cu, .cuh or Triton .py file, as it stands.")
    ] = None,
    kernel: Annotated[str | None, typer.Option(metavar="NAME", help="Which one, if there are several.")] = None,
    output: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A new file. Default: KERNEL.toml in the project folder.")
    ] = None,
    only_print: Annotated[bool, typer.Option("--print", help="Print the draft, and write no target file.")] = False,
    build: o.Build = None,
    data_mib: o.DataMib = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Draft a target file for a kernel, and check it against the cubin.

    `mctl init -- COMMAND` runs your own program instead, and writes a target with no blanks for each hot kernel.
    """
    if (command := context.obj) is not None:
        from .programs import request_for, run_campaign

        o.refuse_given(context, ("source", "output", "only_print"), "does not go with a command")
        request = request_for(command, build, [kernel] if kernel else [], {"data_mib": data_mib})
        run_campaign(request.replace(tune=False), approve, as_json, folder)
        return
    if source is None:
        raise InputError("init takes a FILE, or a command after `--`", "write `mctl init -- ./app ARGUMENTS`")
    o.refuse_given(context, ("build", "data_mib"), "goes only with a command, as in `mctl init -- ./app`")
    from ..control.project.init import FROM_A_RUN, TargetDrafter

    approved, project = o.approved_classes(approve), open_project(folder)
    drafter = TargetDrafter(project, source, kernel, output)

    def ask(approval: Approval) -> None:
        if sys.stdin and sys.stdin.isatty():
            sys.stderr.write(question_text(approval.question))
        Watcher(project).answer(approval)

    draft = drafter.draft(ask, approved) if only_print else drafter.create(o.person(), ask, approved)
    if as_json:
        print_json({**draft.model_dump(mode="json"), "written": not only_print})
    else:
        print(printable(draft.text), end="", flush=True)
    name = shlex.quote(os.path.relpath(draft.path))
    lines = [""] if only_print else ["", f"Wrote {name}."]
    if draft.check == "passed":
        lines.append("The baseline compiles, and the arguments agree with its cubin.")
    elif draft.check == "not_run":
        lines.append(f"Unchecked: {draft.detail}. A task checks the arguments before it runs anything.")
    if draft.blanks:
        lines += (f'Fill in the "?" at: {", ".join(draft.blanks)}.', FROM_A_RUN)
    if not only_print:
        lines.append(f"Read it over, then: mctl plan {name}, and mctl tune {name}")
    print(printable("\n".join(lines)), file=sys.stderr)
    if draft.check == "failed":
        raise_reported(KernelError(f"the draft fails its check: {draft.detail}", draft.fix or _FIX))
