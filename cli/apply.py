"""The command that puts a champion into the user's files."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

from ..control.project.file_writes import PendingAction
from ..control.reports.proof import proof_headline, proof_lines
from ..control.task.formatting import score_text
from ..control.task.markdown import printable
from ..records.approval import Answer
from ..records.delivery import Application, Recheck
from ..records.errors import InfrastructureError, KernelError, MctlError
from ..records.proof import Proof
from . import options as o
from .output import print_json, raise_reported
from .tasks import error_of, run_here
from .watch import require_here
from .wiring import open_project

_FOUND = {
    "same": "the new baseline is the champion, and passes its check.",
    "differs": "the result is NOT the champion.",
    "failed": "the result FAILED.",
}
_TABLE_HELD = "the table's configurations are now shipped, and the baseline passes its check."


def apply(
    tasks: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TASK]...", help="Tasks' ids. Several make one patch. Default: the latest task."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the patch, for `git apply`. Write nothing.")
    ] = False,
    table: Annotated[bool, typer.Option("--table", help="Put in the table by shape, and not the champion.")] = False,
    build: Annotated[
        str | None, typer.Option(help="The shell's line that builds the target's program, such as 'make app'.")
    ] = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Put a task's champion into your source and target file, then check and time it again."""
    from ..control.apply.flow import ApplyFlow, DisprovedError, IncompleteError, notes_of

    project = open_project(folder)
    flow = ApplyFlow(project, *(tasks or ()), build=build, table=table)
    proposal = flow.outcome
    already = [f"Your files already hold the champion of task {', '.join(flow.task_ids)} ({flow.summary})."]
    already = [] if proposal.files else already

    def ask(write: PendingAction) -> Answer:
        answer, was_shown = require_here(project, write, approve)
        if not proposal.files:
            return answer
        if not was_shown:
            _tell(proposal.diff, aside=as_json)
        _tell(*_proven(flow.outcome.proof), aside=as_json)
        _tell(f"Wrote {', '.join(proposal.files)}: {flow.summary}.", aside=as_json)
        return answer

    try:
        flow.require_complete()
        if dry_run:
            _print_patch(proposal, flow.patch.exact, as_json)
            _tell(*already, *_listed(notes_of(proposal)), aside=True)
            return
        _tell(*already, aside=as_json)
        flow.run(ask, lambda task_id, lock: run_here(project, task_id, lock, approve), partial(_tell, aside=True))
        flow.conclude()
        error = next(filter(None, (error_of(project.handoff(each)) for each in flow.recheck_ids)), None)
    except DisprovedError as disproved:
        if as_json:
            print_json(disproved.application)
            disproved.reported = True
        _tell(*_proven(disproved.application.proof)[1:], aside=True)
        raise
    except IncompleteError as incomplete:
        if as_json:
            print_json(incomplete.application)
            incomplete.reported = True
        if proposal.diff:  # Not on standard output, from where `git apply` would take half a patch.
            _tell("The diff so far:", proposal.diff, aside=True)
        raise
    except MctlError as fault:
        if not flow.files_hold_champion:
            raise
        error = fault
    finally:
        if flow.files_hold_champion:  # The files have changed, so this is said however the check ends.
            notes = [] if flow.outcome.taken_back else notes_of(flow.outcome)
            rechecks = (
                line for each in (flow.outcome.recheck, *flow.outcome.other_rechecks) for line in _findings(each)
            )
            _tell(*rechecks, *_listed(notes), *_undo(flow.outcome), aside=as_json)
    if as_json:
        print_json(flow.outcome)
    raise_reported(_error(flow.outcome, error))


def undo(
    task: Annotated[
        str | None, typer.Argument(metavar="[TASK]", help="A task or a campaign. Default: the last patch applied.")
    ] = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Take an applied patch out of your files again. Your own edits since then stay."""
    from ..control.apply.undo import Undo

    project = open_project(folder)
    require_here(project, write := Undo(project, task), approve)
    if as_json:
        print_json({"task_ids": write.task_ids, "files": write.files})
    else:
        _tell(f"Took the patch of task {', '.join(write.task_ids)} out of {', '.join(write.files)}.", aside=False)


def _print_patch(proposal: Application, exact: bytes, as_json: bool) -> None:
    if as_json:
        print_json(proposal)
    elif sys.stdout.isatty():
        sys.stdout.write(printable(proposal.diff))
    else:
        sys.stdout.buffer.write(exact)


def _tell(*lines: str, aside: bool) -> None:
    for line in lines:
        print(printable(line), file=sys.stderr if aside else sys.stdout, flush=True)


def _proven(proof: Proof | None) -> list[str]:
    return [proof_headline(proof), *(f"  {line}" for line in proof_lines(proof))] if proof else []


def _findings(recheck: Recheck | None) -> Iterator[str]:
    if recheck is None or recheck.outcome == "not_run":
        again = "`mctl compare TARGET`" if recheck and recheck.is_table else "`mctl apply` once more"
        yield f"Not checked again. Run {again} to do that."
        return
    is_held = recheck.is_table and recheck.outcome == "same"
    yield f"Checked again in task {recheck.task_id}: {_TABLE_HELD if is_held else _FOUND[recheck.outcome]}"
    for name, fingerprint, score in (
        ("table" if recheck.is_table else "champion", recheck.champion_fingerprint, recheck.champion_score),
        ("new baseline", recheck.fingerprint, recheck.score),
    ):
        figure = score_text(score, recheck.objective, recheck.metric)
        yield f"  {name:<14}{figure:>12}" + (f"   fingerprint {fingerprint}" if fingerprint else "")
    yield from (f"  Note: {note}." for note in recheck.notes)


def _listed(notes: list[str]) -> list[str]:
    return ["", "Notes:", *(f"- {note}" for note in notes)] if notes else []


def _undo(result: Application) -> list[str]:
    if result.taken_back:
        return ["", "The patch was taken back, and your files are as they were."]
    return ["", f"To undo: {result.undo}"] if result.undo else []


def _error(result: Application, met: MctlError | None) -> MctlError | None:
    if result.recheck and result.recheck.outcome == "same":
        return None
    found = met or (result.recheck and result.recheck.problem)
    assert found is not None
    if result.taken_back:
        return KernelError(f"the patched files did not hold, and are as they were before: {found.problem}", found.fix)
    unrun = result.recheck is None or result.recheck.outcome == "not_run"
    kind = KernelError if not unrun else type(met) if met else InfrastructureError
    state = "is not checked again" if unrun else "does not hold"
    fixes = filter(None, [found.fix, f"or undo with `{result.undo}`" if result.undo and not unrun else ""])
    return kind(f"the champion is in your files, but {state}: {found.problem}", "; ".join(fixes))
