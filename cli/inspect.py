"""The command that looks closely at one candidate of a task."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..control.task import markdown as md
from ..records.errors import InputError, KernelError
from . import options as o
from .output import print_json, print_markdown, raise_reported, show
from .watch import require_here
from .wiring import open_project

Shown = Literal["profile", "counters", "sass", "ptx", "log", "ceilings"]


def inspect(
    task: o.TaskId = None,
    view: Annotated[Shown, typer.Option("--show", help="`log` is the compiler's, with no launch.")] = "profile",
    candidate: Annotated[
        str, typer.Option(help="champion, baseline, a trial's number, or a rewrite such as '#3'.")
    ] = "champion",
    file: Annotated[Path | None, typer.Option(help="New code, as for `submit`, in place of a candidate.")] = None,
    lines: Annotated[str | None, typer.Option(metavar="N-M", help="Only the code of these source lines.")] = None,
    hot_spots: Annotated[
        int | None, typer.Option(min=1, help="Only round this many of the slowest instructions.")
    ] = None,
    launch: Annotated[int | None, typer.Option(min=1, help="Which launch of a sequence, from 1.")] = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Show a candidate's profile by source line, its counters, SASS, PTX or compiler log, or the card's ceilings."""
    from ..control.approaches.rewrites.intake import read_submission
    from ..control.diagnosis.signals import figures
    from ..control.reports.diagnosis import ceilings_table, figure_rows, profile_markdown
    from ..control.reports.listing import listing_rows, parse_lines

    if file and view not in ("sass", "ptx", "log"):
        raise InputError("code that has not been submitted is only compiled", "add --show log, sass or ptx")
    if (lines or hot_spots or launch) and view not in ("sass", "ptx"):
        raise InputError("--lines, --hot-spots and --launch choose machine code", "add --show sass, or --show ptx")
    project, wanted = open_project(folder), parse_lines(lines) if lines else None
    inspector = project.inspector(task, lambda action: require_here(project, action, approve)[0])
    if view == "ceilings":
        show(inspector.ceilings(), as_json, lambda found: md.document(ceilings_table(found)))
        return
    subject = inspector.draft(read_submission(file, "draft", o.person())) if file else inspector.trial(candidate)
    if view == "profile":
        show(inspector.profile(subject).profile, as_json, lambda profile: profile_markdown([profile]))
    elif view == "counters":
        counters = inspector.profile(subject).counters
        rows = figure_rows(figures(**counters.model_dump(exclude={"kernel"})))
        show(counters, as_json, lambda _: md.document(md.table(("Counter", "Value"), rows)))
    elif view == "log":
        outcome = inspector.compile(subject)
        show(outcome, as_json, lambda _: md.document(md.fenced(outcome.log.splitlines())))
        raise_reported(None if outcome.status == "ok" else KernelError(outcome.detail, "correct the code"))
    else:
        if hot_spots and subject.trial:
            inspector.profile(subject)
        listing, executed = inspector.listing(subject, view, launch and launch - 1)
        text = listing_rows(listing, executed, wanted, hot_spots)
        if as_json:
            print_json({"candidate": subject.label, "remark": listing.note, "listing": text})
        else:
            print_markdown(md.document(md.text(listing.note), md.fenced(text)))
