"""`mctl chat`: one turn of the chat, with no app."""

import asyncio
import io
import shlex
import sys
from contextlib import aclosing, chdir, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..agent.events import CommandMeant, Event, Notice, TaskChosen, Text, ToolFinished, ToolStarted
from ..control.project.project import Project
from ..control.task import markdown as md
from ..control.task.markdown import printable
from ..records.campaign import is_campaign_id
from ..records.errors import InfrastructureError, InputError, MctlError
from ..system.signals import wait_for_threads
from ..tui.chat.transcript import Transcript, TranscriptEntry
from . import options as o
from .app import command_line
from .output import print_json, print_markdown, raise_reported
from .wiring import open_project

if TYPE_CHECKING:
    from ..agent.bridge import Bridge

_NAME_OPTIONS = {"init": "--kernel", "submit": "--approach"}  # What the NAME of a slash command's `FILE [NAME]` is.
_ASKING = ("init", "submit", "apply", "undo")


class _Turn:
    """A turn gathers one reply, and saves it as the app would."""

    def __init__(self, transcript: Transcript, label: str) -> None:
        self.paragraphs: list[str] = []
        self.tools: list[str] = []
        self.task_ids: list[str] = []
        self.notices: list[Notice] = []
        self.commands: list[str] = []
        self._transcript, self._label = transcript, label
        self._words = ""
        self._calls: dict[str, ToolStarted] = {}

    async def listen(self, bridge: "Bridge", text: str) -> None:
        try:
            async with aclosing(bridge.reply(text)) as events:
                async for event in events:
                    self.take(event)
        finally:
            self.end_paragraph()

    def take(self, event: Event) -> None:
        if not isinstance(event, Text):
            self.end_paragraph()
        match event:
            case Text(delta):
                self._words += delta
            case ToolStarted(call_id, name):
                self._calls[call_id] = event
                self.tools.append(name)
            case ToolFinished(call_id, result, failed):
                call, kind = self._calls.pop(call_id), "tool_failed" if failed else "tool"
                self._transcript.add(TranscriptEntry(kind, result, call.name, call.arguments))
            case TaskChosen(task_id) if task_id not in self.task_ids:
                self.task_ids.append(task_id)
            case CommandMeant(line):
                self.commands.append(line)
            case Notice(text, level):
                self.notices.append(event)
                self._transcript.add(TranscriptEntry(level, text))
                print(printable(text), file=sys.stderr)

    def end_paragraph(self) -> None:
        if words := self._words.strip():
            self.paragraphs.append(words)
            self._transcript.add(TranscriptEntry("reply", words, self._label))
        self._words = ""


def chat(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What you would type in the app's chat.")],
    resume: o.Continue = False,
    gpus: o.Gpus = None,
    ray: o.Ray = None,
    approve: o.Approve = None,
    as_json: o.Json = False,
    folder: o.Folder = None,
) -> None:
    """Send one message to the agent, and print its reply. A task that it starts goes on by itself."""
    if not (text := text.strip()):
        raise InputError("the message is empty", 'write one, as in `mctl chat "what can I tune here?"`')
    if text.startswith("/") and "/" not in text.split()[0][1:]:
        raise InputError("slash commands belong to the app", "say it in words, or use a command of `mctl --help`")
    from ..agent.bridge import Bridge  # `mctl --help` should not wait for the tools.

    approved = o.approved_classes(approve)
    project = open_project(folder, o.placement(gpus, ray), approved)
    bridge = Bridge(project, o.person("in the chat"), attended=False, approved=approved)
    transcript = Transcript(project.folder)
    if resume and (saved := transcript.resume()[1]):
        bridge.restore(saved)
    transcript.add(TranscriptEntry("user", text))
    turn = _Turn(transcript, bridge.label)
    wait_for_threads()
    try:
        asyncio.run(turn.listen(bridge, text))
        for task_id in (each for each in bridge.open_loops() if not project.wait_until_started(each).approval):
            _follow(bridge, project, task_id, turn)
    finally:
        transcript.keep_bridge(bridge.save())
        for notice in bridge.finish():
            turn.take(notice)
            bridge.observe(notice.text)
            transcript.keep_bridge(bridge.save())
    for line in turn.commands:
        _run_command(line, approve or [], project.folder, turn)
    for campaign in map(project.campaign, filter(is_campaign_id, turn.task_ids)):
        if campaign.error:
            turn.take(Notice(f"{campaign.error.problem}\nFix: {campaign.error.fix}"))
    questions = bridge.questions(turn.task_ids)
    for question in questions:
        turn.take(Notice(f"Waiting for approval: {question.title}. To see it and answer: {question.command}", "info"))
    for task_id in bridge.open_loops():
        turn.take(Notice(f"The model writes rewrites only while mctl runs: `mctl resume {task_id}` goes on.", "info"))
    reply = printable("\n\n".join(turn.paragraphs))
    if as_json:
        notices = [{"level": each.level, "text": each.text} for each in turn.notices]
        print_json(
            {"reply": reply, "tools": turn.tools, "tasks": turn.task_ids, "questions": questions, "notices": notices}
        )
    elif reply:
        print_markdown(reply + "\n")
    if not reply and any(each.level == "error" for each in turn.notices):
        raise_reported(InfrastructureError("the model gave no reply"))


def _follow(bridge: "Bridge", project: Project, task_id: str, turn: _Turn) -> None:
    """An approved loop needs this process to call its model. Its result joins the reply."""
    from .author import patch_offer

    asyncio.run(bridge.follow(task_id, turn.take))
    turn.end_paragraph()
    if handoff := project.handoff(task_id):
        turn.take(Text(md.document(md.text(f"Task {task_id}: {handoff.headline}"), patch_offer(project, handoff))))
        turn.end_paragraph()


def command_words(line: str) -> list[str]:
    """The command line that does what this slash command of the rules does."""
    name, *words = shlex.split(line.removeprefix("/"))
    if name in _NAME_OPTIONS and words[1:] and not words[1].startswith("--"):
        words.insert(1, _NAME_OPTIONS[name])
    return [name, *(word for word in words if word != "--task")]


def _run_command(line: str, approve: list[str], folder: Path, turn: _Turn) -> None:
    """A sentence about the user's files runs as their own command, here as in the app. Its output joins the reply."""
    words, printed = command_words(line), io.StringIO()
    if words[0] in _ASKING:
        words += [f"--approve={classes}" for classes in approve]
    failures: list[Notice] = []
    try:
        with chdir(folder), redirect_stdout(printed):
            command_line(words)(words, prog_name="mctl", standalone_mode=False)
    except MctlError as error:
        failures.append(Notice(str(error)))
    turn.take(Text(printed.getvalue()))
    turn.end_paragraph()
    for failure in failures:
        turn.take(failure)
