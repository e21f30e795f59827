"""The commands that run or steer a task."""

import math
import sys
from typing import Annotated

import typer

from ..control.project.project import Project
from ..control.reports.pages import handoff_markdown
from ..control.task.formatting import parse_changes
from ..control.task.markdown import printable
from ..records.approval import Answer
from ..records.campaign import is_campaign_id
from ..records.errors import InfrastructureError, InputError, KernelError, MctlError, NotApprovedError
from ..records.handoff import Handoff
from ..records.plan import TaskRequest
from ..records.rewrite import Author
from ..records.task import LIVE_STATES
from ..system.locks import release
from ..system.threads import in_background
from . import options as o
from .output import print_json, print_markdown, raise_reported, show
from .runners import await_assignment
from .spare import get_ready
from .watch import Watcher, decline_when_abandoned, question_text
from .wiring import open_project

_ERRORS = {"failed": KernelError, "refused": InputError, "denied": NotApprovedError, "blocked": InfrastructureError}
_ONLY_FOR_TARGETS = (
    "target", "objective", "arch", "strategy", "l2", "front", "controls", "rewrites", "lower_precision", "gpus", "ray",
    "table", "language", "tokens",
)  # fmt: skip


def tune(
    context: typer.Context,
    target: Annotated[
        str | None,
        typer.Argument(
            metavar="[TARGET]", help="A target file (.toml, or T1 .json), an example's name, or a recording."
        ),
    ] = None,
    trials: o.Trials = None,
    minutes: o.Minutes = None,
    objective: o.ObjectiveOption = "time",
    arch: o.Arch = None,
    seed: o.Seed = 0,
    strategy: o.Strategy = "auto",
    l2: o.L2 = "cold",
    front: o.Front = None,
    controls: o.Controls = None,
    rewrites: Annotated[int, typer.Option(help="Then let your model try up to this many rewrites, unattended.")] = 0,
    language: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A language that the rewrites may be in. Repeatable. Default: the target's."),
    ] = None,
    tokens: Annotated[int | None, typer.Option(help="The most tokens for writing the rewrites.")] = None,
    lower_precision: o.LowerPrecision = False,
    table: Annotated[
        bool, typer.Option("--table/--no-table", help="With several timed shapes, also seek each shape's own best.")
    ] = True,
    build: o.Build = None,
    kernel: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="With a command: tune this kernel. Repeatable.")
    ] = None,
    data_mib: o.DataMib = None,
    gpus: o.Gpus = None,
    ray: o.Ray = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Search a target's configurations, confirm the best, and print the handoff.

    `mctl tune -- COMMAND` tunes the hot kernels of your own program instead, and proves the patch on that command.
    """
    if (command := context.obj) is not None:
        from .programs import request_for, run_campaign

        o.refuse_given(context, _ONLY_FOR_TARGETS, "does not go with a command")
        limits = {"trials": trials, "minutes": minutes, "data_mib": data_mib}
        run_campaign(request_for(command, build, kernel or (), limits).replace(seed=seed), approve, as_json, folder)
        return
    if target is None:
        raise InputError("tune takes a TARGET, or a command after `--`", "write `mctl tune -- ./app ARGUMENTS`")
    o.refuse_given(context, ("build", "kernel", "data_mib"), "goes only with a command, as in `mctl tune -- ./app`")
    request = TaskRequest(
        target=target,
        trials=trials,
        minutes=minutes,
        objective=objective,
        arch=arch,
        seed=seed,
        strategy=strategy,
        l2=l2,
        front=front,
        controls=controls,
        rewrites=rewrites,
        languages=tuple(dict.fromkeys(language or ())),
        tokens=tokens,
        table=table,
        lower_precision=lower_precision,
    )
    project = open_project(folder, o.placement(gpus, ray))
    request = request.replace(author=_author(project) if rewrites else None)  # Its faults belong before the task.
    if rewrites and not request.author:
        left = "their share of the budget stays unspent, and `mctl brief` gives what a model would be told"
        print(f"No model is configured, so no rewrites will be asked for: {left}.", file=sys.stderr)
    _run(project, *project.create(request, o.person()), approve, as_json)


def compare(
    target: o.Target,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A change to the baseline. Repeatable.")
    ] = None,
    minutes: o.Minutes = None,
    objective: o.ObjectiveOption = "time",
    arch: o.Arch = None,
    seed: o.Seed = 0,
    l2: o.L2 = "cold",
    lower_precision: o.LowerPrecision = False,
    gpus: o.Gpus = None,
    ray: o.Ray = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Check and time one configuration against the baseline, in pairs. With no --set, the baseline against itself."""
    request = TaskRequest(
        target=target,
        minutes=minutes,
        objective=objective,
        arch=arch,
        seed=seed,
        l2=l2,
        compare=parse_changes(changes or ()),
        lower_precision=lower_precision,
    )
    project = open_project(folder, o.placement(gpus, ray))
    _run(project, *project.create(request, o.person()), approve, as_json)


def resume(
    task: o.TaskId = None,
    gpus: o.Gpus = None,
    ray: o.Ray = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Carry on with a paused, stopped or interrupted task, within what is left of its budget."""
    project = open_project(folder, placement := o.placement(gpus, ray))
    task = project.newest(task)
    if placement and (found := project.task(task)).request.placement != placement:
        if found.request.placement is None:
            problem = f"task {found.id} was started without --gpus or --ray, and its times hold for its one card"
            raise InputError(problem, f"resume it without {placement.flags[0]}, or start a new task")
        if found.state in LIVE_STATES:
            raise InputError(f"task {found.id} still has its runner, which cannot move", "`mctl stop` it first")
    author = _author(project) if project.task(task).request.rewrites else None
    task_id, lock = project.reopen(task, o.person(), author)
    if lock is None and not (author and project.task(task_id).request.author == author):
        _acknowledge(project, task_id, "goes on in its own runner", as_json)
    else:
        _run(project, task_id, lock, approve, as_json)


def pause(task: o.TaskId = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Pause a task once its trials in flight have finished. A pause costs no budget."""
    project = open_project(folder)
    _acknowledge(project, project.pause(task, o.person()), "is pausing; `mctl resume` carries on", as_json)


def stop(task: o.TaskId = None, as_json: o.Json = False, folder: o.Folder = None) -> None:
    """Stop a task now. Its handoff is marked unconfirmed."""
    project = open_project(folder)
    if (campaign := project.campaign_meant(task)) and (task or campaign.live):
        project.stop_campaign(campaign.id, o.person())
        show(campaign, as_json, lambda _: f"Campaign {campaign.id} is stopping; `mctl handoff` shows what it found.\n")
        return
    _acknowledge(project, project.stop(task, o.person()), "is stopping; `mctl handoff` shows what it found", as_json)


def approve(
    task: o.TaskId = None,
    deny: Annotated[bool, typer.Option("--deny", help="Answer no.")] = False,
    note: Annotated[str, typer.Option(help="Why, for the ledger and the agent.")] = "",
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Show the question that is waiting (the newest, unless TASK is given), and answer it."""
    project = open_project(folder)
    if campaign := project.campaign_meant(task):
        asker = project.wait_until_asked(campaign.id).id
    else:
        asker = project.wait_until_started(project.task(task).id).task_id if task or project.task_ids() else None
    if not (waiting := [each for each in project.questions() if not task or asker in (each.task_id, each.campaign_id)]):
        raise InputError("no question is waiting for an answer", "see `mctl status`")
    approval, classes = waiting[-1], waiting[-1].question.classes
    sys.stderr.write(question_text(approval.question))
    given = approval.question.answer_within(o.approved_classes(approve), o.person())
    answer = Answer(approved=False, by=o.person()) if deny else given or Watcher(project).prompt(approval)
    if answer is None or answer.by == "nobody":
        fix = f"answer in a terminal, or pass --approve {','.join(classes)}"
        raise NotApprovedError("the question got no answer from here", fix)
    answer = answer.replace(note=note)
    project.answer(approval, answer)
    project.wait_until_answered(approval)
    if as_json:
        print_json(approval.replace(answer=answer))
    else:
        print("Approved." if answer.approved else "Not approved.")
    if answer.approved and approval.question.loop and (lock := project.lock_for_author(approval.task_id or "")):
        release(lock)
        if (author := project.task(approval.task_id).request.author) and author.is_metered:
            print(f"No mctl is calling its model. `mctl resume {approval.task_id}` does that.", file=sys.stderr)


def runner(approve: o.Approve = None, folder: o.Folder = None) -> None:
    """The process behind a task or a campaign that the app or an agent started. It is told which on standard input."""
    get_ready()
    if (assignment := await_assignment()) is None:
        return
    task, attended, lock = assignment
    project, approved = open_project(folder), o.approved_classes(approve)  # With the settings as they are now.
    if is_campaign_id(task):
        from .campaign_runner import run_spawned

        run_spawned(project, task, lock, attended, approved)
        return
    running = in_background(lambda: project.run(task, lock, approved))
    if attended:
        decline_when_abandoned(project, task, running)
    running.result()


def _acknowledge(project: Project, task_id: str, what: str, as_json: bool) -> None:
    if as_json:
        print_json(project.status(task_id))
    else:
        print(printable(f"Task {task_id} {what}."))


def run_here(project: Project, task_id: str, lock: int | None, approve: list[str] | None) -> Handoff:
    """Be the task's runner, or with no `lock` wait for the one that it has. Progress and questions come here."""
    if lock is None:
        running = in_background(project.wait_while, task_id, lambda status: status.live, math.inf)
    else:
        running = in_background(project.run, task_id, lock, o.approved_classes(approve))
    Watcher(project).follow(task_id, running)
    handoff = project.handoff(task_id)
    assert handoff is not None
    return handoff


def _author(project: Project) -> Author | None:
    from ..agent.llm.endpoint import configured_endpoint

    return endpoint.author if (endpoint := configured_endpoint(project.settings.model)) else None


def error_of(handoff: Handoff | None) -> MctlError | None:
    if handoff is None or handoff.error is None:
        return None
    return _ERRORS.get(handoff.state, MctlError)(handoff.error.problem, handoff.error.fix)


def _run(project: Project, task_id: str, lock: int | None, approve: list[str] | None, as_json: bool) -> None:
    writing = None
    if project.task(task_id).request.is_loop:
        from .author import write_rewrites

        writing = in_background(write_rewrites, project, task_id)
    handoff = run_here(project, task_id, lock, approve)
    if writing:
        writing.result()
    show(handoff, as_json, handoff_markdown)
    if writing and not as_json:
        from .author import patch_offer

        print_markdown(f"\n{patch_offer(project, handoff)}\n")
    raise_reported(error_of(handoff))
