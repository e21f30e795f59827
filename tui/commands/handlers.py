"""What each slash command does. Whatever blocks is done off the event loop."""

from asyncio import to_thread
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from textual.app import App
from textual.widget import Widget

from ...control.reports.campaign import campaign_markdown
from ...control.reports.diagnosis import profile_markdown
from ...control.reports.pages import decisions_markdown, handoff_markdown, plan_markdown, validation_markdown
from ...records.campaign import Campaign
from ...records.errors import InputError, suggest
from ...records.handoff import Handoff
from ...records.plan import TaskRequest
from ...system.scratch import creating
from ..chat import messages
from ..chat.controller import ChatController
from ..state.controller import Controller
from ..state.themes import DARK, LIGHT, remember_theme
from ..widgets.layout import View, ViewArea
from ..widgets.markdown import Prose
from ..widgets.pages import TextPage, constraint_list, task_list
from ..widgets.rows import Row, RowList
from ..widgets.text import ACCENT, clean
from .table import COMMANDS, OPTIONS, parse, read_campaign, read_request, report_named

if TYPE_CHECKING:
    from .files import FileCommands

_LISTED = 200
_LISTED_KERNELS = 10
_VIEWS: dict[str, View] = {"status": "task", "diagnose": "diagnosis"}
_VIEWS |= {view: view for view in ("rewrites", "trials", "parameters", "handoff")}
_OF_A_RESULT = ("apply", "handoff", "brief", "diagnose", "trials", "parameters", "rewrites", "copy", "save")
_KEYS = (
    ("Enter", "send; Ctrl+J, or \\ and Enter, starts a new line"),
    ("↑ ↓", "earlier messages"),
    ("/  @", "commands and files; Tab completes"),
    ("Ctrl+G, F2", "review the open approval: ← → choose, Enter answers"),
    ("Esc", "interrupt a reply, or go back to typing"),
    ("F3 to F10, F12", "a view; Ctrl+T is the next one"),
    ("Tab", "move between the prompt, the panes and the tool calls"),
    ("PgUp PgDn", "scroll"),
    ("← → Ctrl+R", "in the trials: sort by a column, and reverse; Enter opens one"),
    ("Ctrl+P", "the command palette"),
    ("Ctrl+Q", "leave; so does Ctrl+C twice"),
)
_SUBMIT = "/submit takes --trials, --minutes, --task and --lower-precision."
_PROGRAM = "/tune -- COMMAND tunes a whole program. --build, --kernel, --trials and --minutes go before the --."


def _help_page() -> list[Widget]:
    style = f"bold {ACCENT}"
    options = ", ".join(f"--{name}" for name in OPTIONS)
    commands = [Row(f"/{each.name} {each.takes}", each.summary, label_style=style) for each in COMMANDS.values()]
    return [
        RowList([*(Row(keys, what, label_style=style) for keys, what in _KEYS), Row()]),
        RowList(commands),
        RowList([Row(), Row(text=f"/tune and /plan take {options}. /compare takes --set NAME=VALUE. {_SUBMIT}")]),
        RowList([Row(), Row(text=_PROGRAM)]),
    ]


def _markdown(handoff: Handoff | Campaign) -> str:
    return campaign_markdown(handoff) if isinstance(handoff, Campaign) else handoff_markdown(handoff)


def _save(handoff: Handoff | Campaign, path: Path) -> None:
    text = handoff.model_dump_json(indent=2) + "\n" if path.suffix == ".json" else _markdown(handoff)
    with creating(path, "name a new file: /save FILE"), path.open("x", encoding="utf-8") as file:
        file.write(text)


def _report_page(path: Path) -> str:
    from ...control.project.profiler_reports import read_profiles  # The first frame should not wait for it.

    found = read_profiles(path)
    rest = f"\nThose take the most time. `mctl profile --from` shows all {len(found)}."
    return profile_markdown(found[:_LISTED_KERNELS]) + (rest if len(found) > _LISTED_KERNELS else "")


class CommandHandlers:
    """The handlers carry out slash commands: /NAME is the method `_NAME`, unless `run` says otherwise."""

    def __init__(
        self,
        app: App[None],
        controller: Controller,
        chat: ChatController,
        views: ViewArea,
        put_in_prompt: Callable[[str], None],
    ) -> None:
        self._app, self._controller, self._chat, self._open = app, controller, chat, views.open
        self._shows = views.shows
        self._put_in_prompt = put_in_prompt
        self._project = controller.project
        self._planned: TaskRequest | None = None

    async def run(self, line: str) -> None:
        """Raises MctlError."""
        if request := read_campaign(line, self._project.folder):
            campaign_id = await to_thread(self._project.start_campaign, request, self._controller.by)
            self._controller.attend(campaign_id)
            self._chat.observe(f"The user started campaign {campaign_id} with {line}")
            return
        command, words = parse(line)
        if command.name in _OF_A_RESULT and not words:
            await self._controller.leave_denied()
        if command.name == "handoff" and (campaign := await self._campaign_meant(*words)):
            page = campaign_markdown(campaign)
            self._app.push_screen(TextPage(f"The handoff of campaign {campaign.id}", Prose(clean(page)), copies=page))
        elif command.name in _VIEWS:
            await self._look(_VIEWS[command.name], *words)
        elif command.name in ("tune", "compare"):
            await self._start(command.name, *words)
        elif command.name in ("init", "submit", "apply", "undo"):
            await getattr(await self.files(), command.name)(*words)
        else:
            await getattr(self, f"_{command.name}")(*words)

    async def files(self) -> "FileCommands":
        files = await to_thread(import_module, ".files", __package__)  # The patchers are slow to import.
        return files.FileCommands(self._controller, self._chat, self._open)

    async def _request(self, command: str, words: tuple[str, ...]) -> TaskRequest:
        task_id = self._controller.task_id
        last = (await to_thread(self._project.task, task_id)).request if task_id else self._planned
        return read_request(command, words, last)

    async def _campaign_meant(self, given: str | None = None) -> Campaign | None:
        return await to_thread(self._project.campaign_meant, given) if given else self._controller.campaign_in_view

    async def _task_id(self, given: str | None) -> str:
        if not (given or await to_thread(self._project.task_ids)):
            raise InputError("this project has no task yet", "ask for one, or start one with /tune TARGET")
        return (await to_thread(self._project.task, given or self._controller.task_id)).id

    async def _ended_handoff(self) -> Handoff | Campaign:
        """A campaign's, unless the user is reading that of one of its tasks."""
        if (campaign := self._controller.campaign_in_view) and not self._shows("handoff"):
            if campaign.live:
                raise InputError(f"campaign {campaign.id} has not ended", "wait for it, or /stop it")
            return campaign
        task_id = await self._task_id(None)
        if (handoff := await to_thread(self._project.handoff, task_id)) is None:
            raise InputError(f"task {task_id} has not ended, so it has no handoff yet", "wait for it, or /stop it")
        return handoff

    def _tell(self, text: str) -> None:
        self._chat.say("info", text)
        if not self._chat.in_view:
            self._app.notify(clean(text), markup=False)

    async def _start(self, command: str, *words: str) -> None:
        task_id = await to_thread(self._project.start, await self._request(command, words), self._controller.by)
        self._controller.attend(task_id)
        self._chat.observe(f"The user started task {task_id} with /{command} {' '.join(words)}")

    async def _plan(self, *words: str) -> None:
        request = await self._request("plan", words)
        plan = await to_thread(self._project.plan, request)
        self._planned = request
        self._controller.preview(plan)
        self._chat.show_page(f"Nothing has run. `/tune` starts this plan.\n\n{plan_markdown(plan)}")
        self._open("task")
        self._open("chat")
        await self._chat.look_at(request.replace(target=plan.target))

    async def _profile(self, *words: str) -> None:
        if (report := report_named(words)) is None:
            await self._start("profile", *words)
            return
        path = self._controller.path(report)
        self._app.push_screen(TextPage(path.name, Prose(await to_thread(_report_page, path))))
        self._chat.observe(f"The user is reading the profile report {report}")

    async def _brief(self, task: str | None = None) -> None:
        task_id = await self._task_id(task)
        brief = await to_thread(self._project.brief, task_id)
        self._app.push_screen(TextPage(f"The brief of task {task_id}", Prose(brief), copies=brief))

    async def _constraints(self, *words: str) -> None:
        match words:
            case ["retire", constraint_id]:
                retired = await to_thread(self._project.retire, constraint_id, self._controller.by)
                self._tell(f"Retired constraint {retired.id}: {retired.rule}. A diagnosis may find it again.")
                self._chat.observe(f"The user retired constraint {retired.id}: {retired.rule}")
            case [] | ["all"] | ["retire"]:
                if not (kept := await to_thread(self._project.constraints, words == ("all",))):
                    self._tell("No constraint is in force. Each diagnosis adds what it learned.")
                    return

                def picked(constraint_id: str | None) -> None:
                    if constraint_id:  # Not retired yet: there is no undoing it, and Enter is easily pressed.
                        self._put_in_prompt(f"/constraints retire {constraint_id}")

                self._app.push_screen(constraint_list(kept[::-1][:_LISTED]), picked)
            case _:
                fix = "write /constraints, /constraints all or /constraints retire ID"
                raise InputError(f"/constraints cannot take `{' '.join(words)}`", fix)

    async def _look(self, view: View, task: str | None = None) -> None:
        # With no task, these two still have something to show: the plan, and where to begin.
        taskless = (view == "task" and self._controller.subject) or (
            view == "diagnosis" and not self._controller.task_id
        )
        if task or not taskless:
            self._controller.follow(await self._task_id(task))
        self._open(view)

    async def _kernels(self, campaign_id: str | None = None) -> None:
        if campaign_id or not self._controller.campaign_in_view:
            self._controller.follow_campaign(await to_thread(self._project.campaign, campaign_id))
        self._open("kernels")

    async def _copy(self) -> None:
        self._app.copy_to_clipboard(_markdown(await self._ended_handoff()))
        self._tell("Sent the handoff to the terminal's clipboard. If it is not there, use /save.")

    async def _save(self, name: str | None = None) -> None:
        handoff = await self._ended_handoff()
        name = name or f"handoff-{handoff.id if isinstance(handoff, Campaign) else handoff.task_id}.md"
        await to_thread(_save, handoff, self._controller.path(name))
        self._tell(f"Saved the handoff as {name}.")

    async def _decisions(self, task: str | None = None) -> None:
        if task == "all":
            page = decisions_markdown((await to_thread(self._project.decisions))[-_LISTED:])
            self._app.push_screen(TextPage("The whole project", Prose(page)))
        else:
            await self._look("decisions", task)

    async def _validation(self, task: str | None = None) -> None:
        summary = await to_thread(self._project.validation, task)
        self._app.push_screen(TextPage("Validation", Prose(validation_markdown(summary))))

    async def _pause(self, task: str | None = None) -> None:
        task_id = await to_thread(self._project.pause, await self._task_id(task), self._controller.by)
        self._tell(f"Task {task_id} pauses once its trials in flight finish. /resume carries on.")

    async def _resume(self, task: str | None = None) -> None:
        author = (await self._chat.connect()).author
        task_id = await to_thread(self._project.resume, await self._task_id(task), self._controller.by, author=author)
        self._chat.follow(task_id)
        self._controller.attend(task_id)
        self._tell(f"Task {task_id} carries on.")

    async def _stop(self, task: str | None = None) -> None:
        if (campaign := await self._campaign_meant(task)) and (task or campaign.live):
            await to_thread(self._project.stop_campaign, campaign.id, self._controller.by)
            self._chat.say("info", f"Campaign {campaign.id} is stopping.")
            return
        task_id = await to_thread(self._project.stop, await self._task_id(task), self._controller.by)
        self._chat.say("info", f"Task {task_id} is stopping.")

    async def _tasks(self) -> None:
        await self._task_id(None)
        project = self._project
        tasks = await to_thread(lambda: [project.status(each) for each in project.task_ids()[:_LISTED]])

        def picked(task_id: str | None) -> None:
            if task_id:
                self._controller.follow(task_id)
                self._open("trials" if any(each.live for each in tasks if each.task_id == task_id) else "handoff")

        self._app.push_screen(task_list(tasks), picked)

    async def _examples(self) -> None:
        self._chat.say("note", messages.examples_text(await to_thread(self._project.examples)))
        self._open("chat")

    async def _doctor(self) -> None:
        rows = messages.machine_rows(await self._controller.probe(), self._project.settings.warnings)
        self._app.push_screen(TextPage("This machine", RowList(rows)))

    async def _model(self, name: str | None = None) -> None:
        bridge = await self._chat.connect()
        if name:
            await to_thread(bridge.use_model, name)
        self._tell(f"Replies come from: {bridge.label}." + ("" if name else " /model NAME switches."))

    async def _theme(self, name: str | None = None) -> None:
        name = name or (LIGHT if self._app.current_theme.dark else DARK).name
        if name not in self._app.available_themes:
            raise InputError(f"there is no theme `{name}`", suggest(name, self._app.available_themes))
        self._app.theme = name
        remember_theme(name)

    async def _clear(self) -> None:
        self._app.workers.cancel_group(self._app, "reply")
        await self._chat.clear()
        self._chat.say("info", "This is a new chat. Tasks and their results are kept.", keep=False)
        self._open("chat")

    async def _quit(self) -> None:
        await self._app.action_quit()

    async def _help(self) -> None:
        self._app.push_screen(TextPage("Help", *_help_page()))
