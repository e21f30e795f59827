import asyncio
from contextlib import suppress
from unittest.mock import AsyncMock, Mock

import pytest

from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.tui.commands.handlers import CommandHandlers
from mctl.tui.commands.table import COMMANDS, is_command, parse, read_request, report_named

LAST = TaskRequest(target="gemm", trials=9, objective="registers")


def request(line, last=None):
    command, words = parse(line)
    return read_request(command.name, words, last)


@pytest.mark.parametrize(
    ("line", "fields"),
    [
        ("/tune a.toml --trials 5 --minutes=0.5", {"target": "a.toml", "trials": 5, "minutes": 0.5}),
        ("/tune @'my dir/a.toml'", {"target": "my dir/a.toml"}),
        ("/tune --trials 3", {"target": "gemm", "trials": 3, "objective": "registers"}),
        ("/compare gemm --set BM=64 --set=R=--x=1", {"target": "gemm", "compare": {"BM": "64", "R": "--x=1"}}),
        ("/tune --controls a.toml", {"target": "a.toml", "controls": True}),
        ("/plan a.toml --no-controls", {"target": "a.toml", "controls": False}),
        ("/profile --minutes 1", {"target": "gemm", "minutes": 1, "profile": True}),
        ("/compare", {"target": "gemm", "objective": "registers", "compare": {}}),
    ],
)
def test_requests(line, fields):
    assert request(line, LAST) == TaskRequest(**fields)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("/tune", "needs a target"),
        ("/tune a b", "one target"),
        ("/tune a --trails 3", "did you mean `--trials`"),
        ("/tune a --trials", "has no value"),
        ("/tune a --trials many", "cannot use `many`"),
        ("/tune a --seed -1", "0 or more"),
        ("/tune a --objective speed", "spill_bytes"),
        ("/tune 'a", "close the quote"),
        ("/compare a --set BM", "NAME=VALUE"),
        ("/tune a --controls=no", "takes no value"),
        ("/profile a --trials 3", "has no option --trials"),
        ("/stop a b", r"write /stop \[TASK\]"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(InputError, match=message):
        request(line)


def test_a_tuning_does_not_inherit_a_profiles_one_trial():
    assert request("/tune", TaskRequest(target="gemm", trials=1, profile=True)) == TaskRequest(target="gemm")


def test_a_report_is_named_with_from_or_by_its_ending():
    named = [report_named(words) for words in (["--from", "@a"], ["--from=a"], ["a.ncu-rep"], ["gemm"])]
    assert named == ["a", "a", "a.ncu-rep", None]
    with pytest.raises(InputError, match="one report"):
        report_named(["gemm", "--from", "a"])


def test_a_message_may_start_with_a_path():
    assert is_command("/tune src/a.toml") and not is_command("/src/a.cu is slow")


@pytest.mark.parametrize("name", COMMANDS)
async def test_every_command_reaches_a_handler(project, name):
    app, chat, controller = (
        Mock(action_quit=AsyncMock()),
        Mock(connect=AsyncMock(), clear=AsyncMock()),
        Mock(project=project, task_id=None, campaign_in_view=None, leave_denied=AsyncMock()),
    )
    controller.path, controller.probe = project.folder.joinpath, AsyncMock(side_effect=InputError("not probed"))
    line = f"/{name} absent.cu" if COMMANDS[name].takes == "FILE [NAME]" else f"/{name}"
    app.available_themes = ()
    with suppress(InputError):  # The project is empty.
        await CommandHandlers(app, controller, chat, Mock(), Mock()).run(line)


async def test_leaving_cancels_every_worker_before_the_widgets_go(opened):
    async def ends_late(views):
        while views.query("ViewTabs"):
            await asyncio.sleep(0)
        views.open("trials")

    async with opened() as user:
        workers = [node.run_worker(ends_late(user.app.views)) for node in (user.app, user.app.query_one("#chat"))]
        await asyncio.sleep(0)  # They start.
    assert [each.state.name for each in workers] == ["CANCELLED"] * 2
