"""A user at the app: presses keys, reads the screen, and waits for what should appear."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from textual import events

from mctl.cli.options import person
from mctl.cli.wiring import open_project
from mctl.control.project.file_writes import FileWrite
from mctl.records.build import CompilerInfo
from mctl.records.errors import InputError
from mctl.records.machine import Machine
from mctl.records.plan import TaskRequest
from mctl.records.task import Obstacle
from mctl.system.error_log import state_folder
from mctl.tui.app import MissionControl

PATIENCE_SECONDS = 60
NO_GPU = Machine(
    cores=4,
    compiler=CompilerInfo(name="NVRTC", version="13.0", path="", architectures=(90,)),
    device=None,
    conditions=None,
    obstacles=(Obstacle(problem="no GPU: this machine has no NVIDIA driver", fix="run on a machine with one"),),
)
_KEY_NAMES = {" ": "space", "/": "slash"}


class User:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app
        self._frame, display = None, self.app._display

        def draw(*frame):
            self._frame = None
            display(*frame)

        self.app._display = draw

    @property
    def screen(self):
        """Reading it costs as much as drawing it, so it is read once for each frame."""
        self._frame = self._frame or "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())
        return self._frame

    @property
    def prompt(self):
        return self.app.screen_stack[0].query_one("#prompt").text

    def pane(self, selector):
        """Its text, with the wrapping undone."""
        region = self.app.screen.query_one(selector).region
        lines = self.screen.split("\n")[region.y : region.bottom]
        return " ".join(word for line in lines for word in line[region.x : region.right].strip("│┃ ").split())

    def burst(self, text="", *keys):
        """All at once, as a fast typist's keys arrive over a slow link."""
        for character in text:
            self.app.post_message(events.Key(_KEY_NAMES.get(character, character), character))
        for key in keys:
            self.app.post_message(events.Key(key, None))

    async def settle(self):
        """Until every message is taken, and what it changed is drawn. `pilot.pause` would wake every widget."""
        while self.app.is_running and any(each.message_queue_size for each in (self.app, *self.app._registry)):
            await asyncio.sleep(0.002)
        if self.app.is_running:
            self.app.screen._on_timer_update()

    async def press(self, *keys):
        for key in keys:
            self.burst("", key)
            await self.settle()

    async def type(self, text):
        self.burst(text)
        await self.settle()

    async def send(self, text):
        self.burst(text, "enter")
        await self.settle()

    async def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            assert self.app.is_running, "the app has ended"
            assert time.monotonic() < deadline, f"still waiting, with this on the screen:\n{self.screen}"
            await asyncio.sleep(0.03)
        await self.settle()  # Whatever changed together with it is then drawn too.
        return found

    async def sees(self, text, where=None):
        await self.until(lambda: text in (self.pane(where) if where else self.screen))

    async def pages(self, body):
        """Yields at each page of something that scrolls, from where it stands to its end."""
        yield
        while (at := body.scroll_y) < body.max_scroll_y:
            await self.press("pagedown")
            await self.until(lambda at=at: body.scroll_y > at)
            yield

    async def approve(self):
        await self.sees("Approval needed")
        await self.press("ctrl+g", "enter")


@pytest.fixture(autouse=True)
def plain_terminal(monkeypatch):
    monkeypatch.setattr("textual.screen.UPDATE_PERIOD", 0.1)  # Nobody reads the frames between.
    for name in ("NO_COLOR", "COLORFGBG"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def user_of():
    return User


@pytest.fixture
def opened(project, no_gpu):
    """`async with opened() as user`. Afterwards no task is left running."""

    @asynccontextmanager
    async def open_app(size=(80, 24), probe=False, backend=None, **options):
        own = open_project(project.folder)  # Afresh, so that it reads the settings that the test has written.
        own.backend = backend or own.backend
        if not probe:  # A real probe starts two processes, which most tests have no use for.
            own.machine = lambda: NO_GPU
        async with MissionControl(own, person("in the app"), **options).run_test(
            size=size, notifications=True
        ) as pilot:
            user = User(pilot)
            await user.until(lambda: user.app.chat.bridge)
            yield user
            # As a user leaves: workers are cancelled first. `run_test` would take the widgets from under them.
            user.app.exit()
            await user.app._task
        fault = state_folder() / "last-error.log"
        assert not fault.exists(), fault.read_text()

    yield open_app
    for task_id in project.task_ids():
        with suppress(InputError):
            project.stop(task_id, "the test")


@pytest.fixture
def no_gpu_machine():
    return NO_GPU


@pytest.fixture
def asked_to_write(project):
    """Opens a question as another process would. Returns the future of its answer."""
    cancel = threading.Event()
    with ThreadPoolExecutor() as pool:
        yield lambda name, text: pool.submit(
            project.ask, FileWrite(project.folder, Path(name), text, "a draft"), cancel=cancel
        )
        cancel.set()


@pytest.fixture
def recording(tmp_path):
    """Made-up times for a replay: `tile` decides nearly everything, and `pad` nothing."""
    rows = [
        f"{tile},{unroll},{pad},{(1 + abs(tile - 64) / 32) * (1 + unroll / 50):.4f},ok"
        for tile in (16, 32, 64, 128)
        for unroll in (4, 2, 1)
        for pad in (0, 1)
    ]
    (tmp_path / "space.csv").write_text("\n".join(["tile,unroll,pad,time_ms,status", *rows]) + "\n")
    return "space.csv"


@pytest.fixture
def endless(tmp_path):
    """A compile-only request that no machine finishes before the test has acted."""
    (tmp_path / "fill.cu").write_text('extern "C" __global__ void fill(int* out) { out[0] = X; }\n')
    (tmp_path / "fill.toml").write_text('source = "fill.cu"\nkernel = "fill"\n[params]\nX = { min = 1, max = 9000 }\n')
    return TaskRequest(target="fill.toml", objective="registers", trials=9000, strategy="random")


@pytest.fixture
def replayed(project, recording):
    """The id of a replay that has finished."""
    task_id, lock = project.create(TaskRequest(target=recording, strategy="exhaustive"), "the test")
    project.run(task_id, lock)
    return task_id
