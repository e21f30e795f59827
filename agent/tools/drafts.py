"""The tools for a target file that a model drafts. It is checked first, and written only if the user approves."""

import os
import re
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from ... import prompts
from ...control.project.answers import BackgroundWork
from ...control.project.file_writes import FileWrite, can_be_target
from ...control.project.project import Project
from ...kernels.command.reader import is_command_target
from ...records.base import Record
from ...records.errors import InputError, NotApprovedError
from ...records.plan import Plan, TaskRequest
from .base import Arguments, Result, tool
from .context import AWAITING_ANSWER, Call, OpenQuestion, ToolContext, denial_text
from .tasks import PlanBrief
from .workspace import Workspace

# Expressions, flags, patterns, and commands, which run only after the user has read them.
_NO_FILE = re.compile(
    r"\.(kernel|flags|restrictions|flops|bytes|shapes|params|derived|baseline|options|bind)"
    r"|\.(args|symbols)(\.fields)*\.(shape|value|init\.low|init\.high|view|start|any_order)"
    r"|\.(args|symbols)(\.fields)*\.(tensor_map|texture|surface|descriptor)"
    r"|\.(launch|check)\.(kernel|grid|block|cluster|shared_bytes)"
    r"|\.(command|end_to_end|program)\.(build|run|check|metric|unit|exclude)"
)


class _FormatQuery(Arguments):
    source: Annotated[str | None, Field(description="A .cu or .cuh file.")] = None
    kernel: Annotated[str | None, Field(description="Which one, if it has several.")] = None


class _Sketch(Record):
    """What `mctl init` would begin with. It is not checked against a cubin."""

    path: str
    text: str
    blanks: list[str]


class _Guide(Result):
    first_draft: _Sketch | None = None
    markdown: str


@tool("reads")
def get_target_format(context: ToolContext, arguments: _FormatQuery, _call: Call) -> _Guide:
    """Read before drafting a target file: its keys and, for a source, a first draft with a ? for each unknown."""
    sketch = _sketch(context.workspace, arguments.source, arguments.kernel) if arguments.source else None
    return _Guide(first_draft=sketch, markdown=prompts.load("target_format"))


def _sketch(workspace: Workspace, source: str, kernel: str | None) -> _Sketch:
    from ...kernels.draft.blanks import blanks
    from ...kernels.draft.compose import compose, survey

    subject = survey(workspace.resolve(source), kernel, workspace.folder)
    text = compose(subject, path := workspace.folder / f"{subject.kernel.short_name}.toml")
    return _Sketch(path=path.name, text=text, blanks=list(blanks(tomllib.loads(text))))


class _Draft(Arguments):
    path: Annotated[str, Field(description="Where to write it, ending in .toml.")]
    text: Annotated[str, Field(max_length=20_000, description="The whole file.")]


class _DraftResult(Result):
    path: str
    state: Literal["written", "awaiting_approval", "denied"]
    approval: OpenQuestion | None = None
    next: str
    plan: PlanBrief


@tool("writes")
def draft_target(context: ToolContext, arguments: _Draft, call: Call) -> _DraftResult:
    """Check a target file. If it is right the user is shown it, and it is written if they approve."""
    project, workspace = context.project, context.workspace
    path, text = workspace.resolve(arguments.path), arguments.text.rstrip("\n") + "\n"
    name, plan = workspace.name(path), PlanBrief.of(check_draft(project, workspace, path, text))
    offered, work = context.drafts.pop(path, (None, None))
    if work and offered != text:
        work.withdraw()
        work = None
    if work is None:
        if path.is_file() and workspace.read(name) == text:
            return _DraftResult(path=name, state="written", next="The file already holds this text.", plan=plan)
        write = FileWrite(project.folder, path, text, f"a target file drafted by {call.by}")
        work = BackgroundWork(project, lambda ask: ask(write), context.approved)
    if question := context.wait_for(work, call):
        context.drafts[path] = text, work
        return _DraftResult(path=name, state="awaiting_approval", approval=question, next=AWAITING_ANSWER, plan=plan)
    if (answer := work.future.result()).approved:
        return _DraftResult(path=name, state="written", next="Propose a bounded task for it.", plan=plan)
    return _DraftResult(path=name, state="denied", next=denial_text(answer), plan=plan)


def unfinished_target(context: ToolContext, name: str, kernel: str | None, is_source: bool) -> tuple[Path, str] | None:
    """The path and the text of a source's first draft, or of a target file that still has blanks."""
    from ...kernels.draft.blanks import blanks

    workspace = context.workspace
    if is_source:
        sketch = _sketch(workspace, name, kernel)
        if os.path.lexists(path := workspace.folder / sketch.path):
            raise InputError(
                f"{sketch.path} exists, and is no target for {name}", "draft one with `mctl init --output`"
            )
        return path, sketch.text
    with suppress(InputError, ValueError, RecursionError):  # The task says what is wrong with it.
        if name.endswith(".toml") and any(blanks(tomllib.loads(text := workspace.read(name)))):
            return workspace.resolve(name), text
    return None


def write_answered(context: ToolContext, path: Path, text: str, by: str) -> str:
    """Writes a draft that holds the user's own answers. As with `mctl init`, asking for it is their approval.

    Returns its name. Never give a model a way to call this.
    """
    project = context.project
    if (plan := check_draft(project, context.workspace, path, text)).evidence == "compile_only":
        raise InputError(f"{path.name} was not written, since it would be {plan.warnings[-1]}", "give other values")
    answer = project.ask(FileWrite(project.folder, path, text, "a target file"), approved=("write",), by=by)
    if not answer.approved:
        raise NotApprovedError(f"write not approved ({answer.note})", "change [policy] in the settings")
    return context.workspace.name(path)


def check_draft(project: Project, workspace: Workspace, path: Path, text: str) -> Plan:
    """The plan that the file would give. Raises InputError with the key and the fix. Touches nothing of the user's."""
    name = workspace.name(path)
    if not can_be_target(path):
        raise InputError(f"{name} cannot be a target file", "name it after the kernel, with the ending .toml")
    _require_inside(workspace, path, text)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(os.path.realpath(scratch))
        try:
            (draft := _mirror(workspace.folder, root, Path(name))).write_text(text, encoding="utf-8")
            plan = _plan(project, draft)
        except InputError as error:
            problem, fix = (each.replace(f"{root}/", "") for each in (error.problem, error.fix))
            raise InputError(f"the draft was not used. {problem}", fix) from None
        except OSError as error:
            raise InputError(f"cannot check a draft of {name}: {error.strerror}", "choose another path") from None
    return plan.replace(target=name, file=str(path))


def _require_inside(workspace: Workspace, path: Path, text: str) -> None:
    """Checking a draft reads the files that it names, and an error may quote them."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError):
        return  # The target reader says where.

    for each in _texts(table):
        workspace.resolve(str(path.parent / (each.rpartition(":")[0] if ".py:" in each else each)))
    flags = re.sub(r"""['"\\]""", "", str(table.get("flags")))  # A flag is read as a shell would, so -'I' is -I.
    if any(mark in flags for mark in ("-I", "--include-path")):
        raise InputError(f"{workspace.name(path)}: flags: names a header folder", "list it under `include`")


def _texts(value: object, key: str = "") -> Iterator[str]:
    """All that may name a file. A key that the format gains is covered until it is listed as naming none."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each, key)
    elif isinstance(value, dict):
        for name, each in value.items():
            if not _NO_FILE.fullmatch(inner := f"{key}.{name}"):
                yield from _texts(each, inner)


def _mirror(real: Path, mirror: Path, relative: Path) -> Path:
    """A place for the draft from which its relative paths lead, by links, to the user's files."""
    for part in relative.parts:
        mirror.mkdir(exist_ok=True)
        for entry in real.iterdir() if real.exists() else ():
            if entry.name != part:
                (mirror / entry.name).symlink_to(entry)
        real, mirror = real / part, mirror / part
    return mirror


def _plan(project: Project, draft: Path) -> Plan:
    try:
        return project.plan(TaskRequest(target=str(draft)))
    except InputError as error:
        if is_command_target(draft):
            raise
        compile_only = project.plan(TaskRequest(target=str(draft), objective="registers"))
        warning = f"good for compile-only objectives alone: {error.within(draft)}"
        return compile_only.replace(warnings=(*compile_only.warnings, warning))
