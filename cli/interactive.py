"""The commands that hold a chat: the terminal app, and the MCP server."""

import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from ..control.task.markdown import printable
from ..records.errors import InputError
from ..system.signals import wait_for_threads
from . import options as o
from .wiring import open_project

Place = Annotated[
    str | None,
    typer.Argument(metavar="[TARGET_OR_FOLDER]", help="A folder is the project. A target opens on its plan."),
]


def _favour_keys() -> None:
    """With Python's defaults, a full collection or a busy reader thread holds up a key for 50 ms and more."""
    gc.freeze()
    gc.set_threshold(1_000, 2, 2_000)  # Many short collections, and hardly ever a full one.
    gc.enable()
    sys.setswitchinterval(0.001)


def app(
    place: Place = None, resume: o.Continue = False, gpus: o.Gpus = None, ray: o.Ray = None, folder: o.Folder = None
) -> None:
    """Open the terminal app. This is the default command."""
    if place and os.path.isdir(place) and folder is None:  # noqa: PTH112 - Path.is_dir raises on a name that is too long
        folder, place = Path(place), None
    project = open_project(folder, o.placement(gpus, ray), keeps_spare=True)
    if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InputError("the app needs a terminal", "run it in one, or use a command such as `mctl tune TARGET`")
    os.environ.setdefault("TEXTUAL_FPS", "240")  # At 60, an echo that follows a frame waits 17 ms for its turn.
    gc.disable()  # Imports make no garbage, and looking for some is a tenth of the time to the first frame.
    from ..tui.app import MissionControl  # No other command should pay for importing Textual.

    window = MissionControl(project, o.person("in the app"), place, resume)
    _favour_keys()
    wait_for_threads()
    window.run()
    for line in window.controller.exit_notes():
        print(printable(line))
    if window.return_code:
        raise typer.Exit(window.return_code)


def mcp(gpus: o.Gpus = None, ray: o.Ray = None, approve: o.Approve = None, folder: o.Folder = None) -> None:
    """Serve the agent's tools and resources over MCP, on standard input and output."""
    approved = o.approved_classes(approve)
    project = open_project(folder, o.placement(gpus, ray), approved, keeps_spare=True)
    from ..agent.mcp.server import serve  # The SDK takes most of a second to import, and no other command needs it.

    wait_for_threads()
    serve(project, o.person("over MCP"), approved)
