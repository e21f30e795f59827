"""Take the app's picture on a project's latest task, beside that project's last chat.

python docs/images/screenshot.py PROJECT [--view trials] [--size 160x48] [--output docs/images/app.svg]

With `--say TEXT` it first sends that message in a new chat, approves what that starts, and waits for its patch.
"""

import argparse
import asyncio
import re
from pathlib import Path

from mctl.cli.options import person
from mctl.cli.wiring import open_project
from mctl.control.project.project import Project
from mctl.tui.app import MissionControl
from mctl.tui.widgets.layout import KEYS, View

_MOST_SECONDS = 300


async def picture(project: Project, view: View, columns: int, lines: int, resume: bool, message: str | None) -> str:
    app = MissionControl(project, person("in the app"), resume=resume)
    async with app.run_test(size=(columns, lines)) as pilot:
        if message:
            while not (app.controller.machine and app.chat.bridge):
                await pilot.pause(0.1)
            await pilot.press(*message, "enter")
            async with asyncio.timeout(_MOST_SECONDS):
                while not app.controller.has_patch:
                    await pilot.press(*(("ctrl+g", "enter") if app.controller.questions else ()))
                    await pilot.pause(0.5)
        while not (app.controller.task and app.controller.machine and app.chat.bridge):
            await pilot.pause(0.1)
        app.views.open(view)
        await pilot.pause(1)
        # A picture in a README may not fetch fonts.
        return re.sub(r"\s*@font-face \{.*?\}", "", app.export_screenshot(), flags=re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description="Take the app's picture on a project's latest task.")
    parser.add_argument("project", type=Path)
    parser.add_argument("--view", choices=KEYS, default="trials")
    parser.add_argument("--size", default="160x48")
    parser.add_argument("--no-chat", action="store_true", help="for a task that was not started in the app")
    parser.add_argument("--say", help="a request to send and approve first")
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("app.svg"))
    options = parser.parse_args()
    project = open_project(options.project)
    if not (project.task_ids() or options.say):
        parser.error(f"{project.folder} has no task")
    columns, lines = map(int, options.size.split("x"))
    svg = asyncio.run(picture(project, options.view, columns, lines, not (options.no_chat or options.say), options.say))
    options.output.write_text(svg, encoding="utf-8")


if __name__ == "__main__":
    main()
