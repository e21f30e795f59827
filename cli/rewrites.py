"""The commands for new device code: what its author needs, submitting it, and what became of each."""

from pathlib import Path
from typing import Annotated

import typer

from ..control.reports.pages import handoff_markdown, lineage_table
from ..control.task import markdown as md
from ..records.errors import KernelError, NotApprovedError
from . import options as o
from .output import print_json, print_markdown, raise_reported
from .tasks import error_of, run_here
from .wiring import open_project

_ERRORS = {"not approved": NotApprovedError, "failed": KernelError}


def submit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The new source, or a TOML file that names it.")],
    task: o.TaskId = None,
    approach: Annotated[str | None, typer.Option(help="A name for the idea. Default: the file's.")] = None,
    trials: Annotated[int | None, typer.Option(help="The most trials for this rewrite. Default: 60.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The most wall time for it. Default: 5.")] = None,
    lower_precision: o.LowerPrecision = False,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Try new device code on a task's problem: check it, tune it, and confirm it against the champion."""
    from ..control.approaches.rewrites.intake import read_submission

    submission = read_submission(file, file.stem if approach is None else approach, o.person())
    submission = submission.replace(trials=trials, minutes=minutes, lower_precision=lower_precision)
    project = open_project(folder)
    handoff = run_here(project, *project.submit(task, submission), approve)
    last = handoff.rewrites[-1]
    if as_json:
        print_json(handoff)
    else:  # The handoff is the whole task's, and may open with an earlier win.
        outcome = md.text(f"Rewrite #{last.id}, {last.name}: {last.standing} ({last.reason}).")
        print_markdown(md.document(outcome, handoff_markdown(handoff)))
    own = _ERRORS[last.standing](f"rewrite #{last.id}: {last.reason}") if last.standing in _ERRORS else None
    raise_reported(error_of(handoff) or own)


def note(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="A lesson, a plan or an instruction.")],
    task: o.TaskId = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Leave a note for whoever rewrites a task's target. A model that is doing so reads it before its next call."""
    noted = open_project(folder).add_note(task, text, o.person())
    if as_json:
        print_json({"task_id": noted.id, "target": noted.plan.target})
    else:
        print(md.printable(f"Every later brief on {noted.plan.target} holds this note."))


def brief(task: o.TaskId = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Print what the author of a rewrite needs: the problem, the champion, its diagnosis and what was tried."""
    project = open_project(folder)
    task_id = project.task(task).id
    if as_json:
        print_json({"task_id": task_id, "brief": project.brief(task_id)})
    else:
        print(md.printable(project.brief(task_id)))


def rewrites(
    task: o.TaskId = None,
    diffs: Annotated[bool, typer.Option("--diff", help="Also show each one's change to its parent.")] = False,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """List a task's rewrites, each with its parent, verdict and diagnosis."""
    found = open_project(folder).lineage(task)
    if as_json:
        print_json(found)
        return
    details = (
        md.section(
            f"#{each.id} {md.text(each.name)}",
            md.bullets(filter(None, (f"By {each.by}", each.diagnosis, each.recommendation))),
            md.fenced([each.diff], "diff") if diffs else "",
        )
        for each in found
    )
    print_markdown(md.document(lineage_table(found) or "No rewrite yet. `mctl submit` tries one.", *details))
