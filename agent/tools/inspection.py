"""The tools that look closely at one candidate: its compile, its machine code, its profile, and the card's ceilings."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from ...control.project.answers import BackgroundWork
from ...kernels.languages import LANGUAGES
from ...records.build import Resources
from ...records.diagnosis import Ceilings, Figures
from ...records.listing import LineProfile
from ...records.rewrite import Submission
from .base import Data, OneTask, Result, tool, whole_lines
from .context import AWAITING_ANSWER, Call, OpenQuestion, ToolContext
from .diagnosis import ProfileBrief
from .verdicts import require_readable

if TYPE_CHECKING:
    from ...control.project.inspector import Inspector, Subject

_LISTED_LINES = 15
_LISTED_OPCODES = 12


class _Tried(OneTask):
    candidate: Annotated[
        str,
        Field(description="champion, baseline, a trial's number, or a rewrite such as #3.", coerce_numbers_to_str=True),
    ] = "champion"


class _Code(_Tried):
    code: Annotated[str | None, Field(description="Or new code, as for a rewrite.")] = None
    path: Annotated[str | None, Field(description="Or a file that holds it.")] = None
    language: Literal[*LANGUAGES] | None = None  # pyright: ignore[reportInvalidTypeForm] - the table is not static
    first_line: Annotated[int, Field(ge=1, description="Of a long answer.")] = 1


class Awaiting(Result):
    """This is the result of a look that the user has yet to approve."""

    state: Literal["awaiting_approval"] = "awaiting_approval"
    approval: OpenQuestion
    next: str = AWAITING_ANSWER


def _look(context: ToolContext, arguments: OneTask, call: Call, look: "Callable[[Inspector], Result]") -> Result:
    """A call that has to wait for the user goes on by itself after a yes, and the same call then gets its result."""
    project, task = context.project, context.project.task(arguments.task_id)
    require_readable(context, task, call)
    key = task.id, arguments
    work = context.looks.pop(key, None) or BackgroundWork(
        project, lambda ask: look(project.inspector(task.id, ask, call.author)), context.approved
    )
    if question := context.wait_for(work, call):
        context.looks[key] = work
        return Awaiting(approval=question)
    return work.future.result()


def _subject(context: ToolContext, inspector: "Inspector", arguments: _Code, call: Call) -> "Subject":
    from ...kernels.load.rewrite import require_source
    from ...kernels.load.target import rewrite_language

    if not (arguments.code or arguments.path):
        return inspector.trial(arguments.candidate)
    if path := arguments.path:
        require_source(Path(path), "; keys go in its mctl block")
    text = context.workspace.read(path) if path else arguments.code or ""
    language = arguments.language or (path and rewrite_language(Path(path), text).name)
    language = language or inspector.trial("champion").target.language
    draft = Submission(name="draft", language=language, text=text, by=call.by, model_written=True)
    return inspector.draft(draft.replace(lower_precision=inspector.task.request.lower_precision))


class _Compiled(Data):
    task_id: str
    candidate: str
    status: str
    detail: str
    resources: Resources | None
    next_line: int | None
    log: str


@tool("inspects")
def compile_candidate(context: ToolContext, arguments: _Code, call: Call) -> Result:
    """Compile new code or a task's candidate, with no launch: every error and warning, the registers and the spills.
    It costs no rewrite and no trial."""

    def look(inspector: "Inspector") -> Result:
        subject = _subject(context, inspector, arguments, call)
        outcome = inspector.compile(subject)
        log, following = whole_lines("the log", outcome.log.split("\n"), arguments.first_line, call.room)
        return _Compiled(
            task_id=inspector.task.id,
            candidate=subject.label,
            status=outcome.status,
            detail=outcome.detail,
            resources=outcome.resources,
            next_line=following,
            log=log,
        )

    return _look(context, arguments, call, look)


class _Excerpt(_Code):
    form: Literal["sass", "ptx"] = "sass"
    lines: Annotated[str | None, Field(description="Of the source, such as 12-30.", coerce_numbers_to_str=True)] = None
    hot_spots: Annotated[
        int | None, Field(ge=1, le=20, description="Only round this many of the slowest instructions of a profile.")
    ] = None
    launch: Annotated[int | None, Field(ge=1, description="Of a sequence, from 1.")] = None


class _MachineCode(Data):
    task_id: str
    candidate: str
    instructions: int
    opcodes: dict[str, int]
    remark: str
    next_line: int | None
    listing: str


@tool("inspects")
def get_machine_code(context: ToolContext, arguments: _Excerpt, call: Call) -> Result:
    """SASS or PTX beside its source lines, for a task's candidate or new code. After a profile, SASS also shows the
    time and the waste of each instruction."""
    from ...control.reports.listing import listing_rows, opcode_counts, parse_lines

    lines = parse_lines(arguments.lines) if arguments.lines else None

    def look(inspector: "Inspector") -> Result:
        subject = _subject(context, inspector, arguments, call)
        if arguments.hot_spots and subject.trial:
            inspector.profile(subject)
        listing, executed = inspector.listing(subject, arguments.form, arguments.launch and arguments.launch - 1)
        rows = listing_rows(listing, executed, lines, arguments.hot_spots)
        text, following = whole_lines("the listing", rows, arguments.first_line, call.room)
        return _MachineCode(
            task_id=inspector.task.id,
            candidate=subject.label,
            instructions=len(listing.instructions),
            opcodes=opcode_counts(listing),
            remark=listing.note,
            next_line=following,
            listing=text,
        )

    return _look(context, arguments, call, look)


class _Profiling(_Tried):
    counters: Annotated[bool | None, Field(description="Also give every hardware counter.")] = None


class _Line(LineProfile):
    source: str


class _Profiled(Data):
    task_id: str
    candidate: str
    profile: ProfileBrief
    lines: list[_Line]
    executed_percent: dict[str, float]
    counters: Figures | None
    playbook: str


@tool("inspects")
def profile_candidate(context: ToolContext, arguments: _Profiling, call: Call) -> Result:
    """What limits any candidate that worked, from Nsight Compute: by source line and array, with what a fix could
    gain, and worked examples."""
    from ...control.diagnosis.hotspots import Hotspots
    from ...control.diagnosis.playbook import playbook_text
    from ...control.diagnosis.signals import figures

    def look(inspector: "Inspector") -> Result:
        subject, environment = inspector.trial(arguments.candidate), inspector.task.environment
        found = inspector.profile(subject)
        hotspots, source = Hotspots.of(found.listing, found.counters.instructions), found.listing.source
        arch = environment.arch if environment and subject.target.language == "cuda" else None
        return _Profiled(
            task_id=inspector.task.id,
            candidate=subject.label,
            profile=ProfileBrief.model_validate(dict(found.profile)),
            lines=[_Line(**dict(each), source=source.get(each.place, "")) for each in hotspots.lines()[:_LISTED_LINES]],
            executed_percent=dict(islice(hotspots.opcodes().items(), _LISTED_OPCODES)),
            counters=figures(**found.counters.model_dump(exclude={"kernel"})) if arguments.counters else None,
            playbook=playbook_text(found.profile, arch),
        )

    return _look(context, arguments, call, look)


class _Card(Result):
    task_id: str
    card: str
    sm_count: int
    l2_bytes: int
    block_shared_bytes: int
    ceilings: Ceilings


@tool("inspects")
def get_ceilings(context: ToolContext, arguments: OneTask, call: Call) -> Result:
    """The rates that a task's card was measured to reach: a copy, fp32 arithmetic, and the tensor cores on halves."""

    def look(inspector: "Inspector") -> Result:
        ceilings, environment = inspector.ceilings(), inspector.task.environment
        assert environment is not None and environment.device is not None
        device = environment.device
        return _Card(
            task_id=inspector.task.id,
            card=f"{device.name} ({device.limits.arch})",
            sm_count=device.limits.sm_count,
            l2_bytes=device.l2_bytes,
            block_shared_bytes=device.limits.shared_bytes,
            ceilings=ceilings,
        )

    return _look(context, arguments, call, look)
