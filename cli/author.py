"""The user's model as the author of a loop that a command runs. It is in this process: the key goes to no child."""

import asyncio
import sys
from contextlib import suppress

from ..agent.events import Event, Notice, Text, ToolStarted
from ..agent.llm.author import RewriteAuthor
from ..agent.llm.endpoint import configured_endpoint
from ..agent.tools.context import ToolContext
from ..control.project.project import Project
from ..control.task import markdown as md
from ..records.errors import MctlError
from ..records.handoff import Handoff
from . import options as o


def write_rewrites(project: Project, task_id: str) -> None:
    """Until the task has ended."""
    endpoint, told = configured_endpoint(project.settings.model), set[int]()
    assert endpoint is not None

    def tell(event: Event | None) -> None:
        ended = (each for each in project.lineage(task_id) if each.standing not in ("waiting", "running"))
        for each in (each for each in ended if each.id not in told):
            told.add(each.id)
            _say(f"  rewrite #{each.id}, {each.name}: {each.standing} ({each.reason.partition(chr(10))[0]})")
        match event:
            case Text(words) | Notice(words):
                _say(words)
            case ToolStarted(_, name):
                _say(f"  {endpoint.model}: {name.removeprefix('mission_control_')}")

    asyncio.run(RewriteAuthor(endpoint, ToolContext(project, attended=False), o.person(), task_id).write(tell))
    tell(None)


def _say(line: str) -> None:
    with suppress(OSError):  # An approved task goes on without its terminal.
        print(md.printable(line), file=sys.stderr, flush=True)


def patch_offer(project: Project, handoff: Handoff) -> str:
    """Markdown. A loop's card promises no writes, so its patch is only shown, whatever --approve allows."""
    from ..control.apply.flow import ApplyFlow

    if handoff.verdict != "improved" or handoff.evidence != "measured":
        return ""
    try:
        (flow := ApplyFlow(project, handoff.task_id)).require_complete()
    except MctlError as error:
        return md.section("The patch", md.text(str(error)))
    step = f"Nothing has been written. `mctl apply {handoff.task_id}` asks once, builds it, writes it and checks it."
    return md.section("The patch", md.fenced([flow.outcome.diff]), step)
