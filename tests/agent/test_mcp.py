import asyncio
import json
import os
import shlex
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from mctl.agent.mcp.elicitation import form_for
from mctl.agent.tools.table import TOOLS
from mctl.cli.wiring import LocalBackend, target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.records.approval import Action, Question
from mctl.records.diagnosis import Counters
from mctl.records.plan import TaskRequest
from mctl.system.threads import in_background
from support.simulated import Simulated
from support.targets import write_target
from support.threaded import tuned

pytestmark = pytest.mark.slow

TASK = {"target": "kernels/scale.toml", "objective": "registers", "trials": 3}


@pytest.fixture
def connect(tmp_path, scale):
    def client(**options):
        words = ["-m", "mctl", "mcp", "--project", str(tmp_path)]
        return Client(StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ)), **options)

    return client


async def use(client, tool, **arguments):
    result = await client.call_tool(f"mission_control_{tool}", arguments)
    assert json.loads(result.content[0].text) == result.structured_content
    assert result.is_error == (list(result.structured_content) == ["error"])
    return result.structured_content


async def approve_in_a_shell(result):
    """Returns the question as the terminal showed it."""
    command = [sys.executable, "-m", *shlex.split(result["approval"]["command"]), "--approve", "all"]
    return (await asyncio.to_thread(subprocess.run, command, check=True, capture_output=True, cwd="/")).stderr.decode()


async def read(client, project_id, name):
    return (await client.read_resource(f"mission-control://projects/{project_id}/{name}")).contents[0].text


@pytest.mark.real_processes
async def test_a_task_waits_outlives_its_client_and_is_approved_from_a_shell(connect):
    async with connect() as client:
        assert [each.name for each in (await client.list_tools()).tools] == list(TOOLS)
        assert "No task has run yet" in await read(client, "current", "handoff")
        started = await use(client, "start_task", **TASK)
        assert started["state"] == "awaiting_approval"
        assert "no handoff yet" in (await use(client, "get_handoff_summary"))["error"]["problem"]
        assert "no argument" in (await use(client, "start_task", **TASK, approve="all"))["error"]["problem"]

    async with connect() as client:
        status = await use(client, "get_status", task_id=started["task_id"])
        assert (status["state"], status["budget"]["trials"]["used"]) == ("awaiting_approval", 0)
        await approve_in_a_shell(status)
        assert (await use(client, "get_status", wait_seconds=50))["state"] == "finished"
        handoff = await use(client, "get_handoff_summary")
        assert (handoff["evidence"], handoff["speedup"], handoff["counts"]) == ("compile_only", None, {"ok": 3})

        listed = [each.name for each in (await client.list_resources()).resources]
        assert listed == ["validation-summary", "decision-ledger", "handoff"]
        assert len((await client.list_resource_templates()).resource_templates) == 3
        for name in listed:
            text = await read(client, started["project_id"], name)
            assert started["task_id"] in text
            assert text == await read(client, "current", name)
        assert "Approved: compile" in await read(client, "current", "decision-ledger")
        with pytest.raises(MCPError, match="no project `other`"):
            await read(client, "other", "handoff")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_only_a_persons_yes_in_the_form_approves(connect, project, scale, mode):
    shown, answers = [], []

    async def person(_context, params):
        [approval] = [each for each in project.questions() if each.id not in [seen.id for seen, _ in shown]]
        shown.append((approval, params.message))
        return answers.pop()

    async def answering(action, content, tool="start_task", arguments=TASK):
        answers.append(types.ElicitResult(action=action, content=content))
        return await use(client, tool, **arguments)

    async with connect(mode=mode, elicitation_callback=person) as client:
        assert (await answering("accept", {}))["state"] == "awaiting_approval"
        assert (await use(client, "get_status"))["state"] == "awaiting_approval"
        denied = await answering("accept", {"approve": False, "note": "too many trials"})
        assert denied["state"] == "denied"
        assert "too many trials" in denied["stop_reason"]
        await answering("accept", {"approve": True})
        assert (await use(client, "get_status", wait_seconds=50))["state"] == "finished"

        declined = await answering("decline", None)
        assert declined["state"] == "awaiting_approval"
        assert not [each for each in project.decisions(declined["task_id"]) if "form" in each.by]
        await approve_in_a_shell(declined)
        assert (await use(client, "get_status", wait_seconds=50))["state"] == "finished"

        draft = {"path": "kernels/new.toml", "text": scale}
        waiting = await use(client, "draft_target", **draft)
        assert (waiting["state"], len(shown)) == ("awaiting_approval", 4)
        assert "+" + scale.splitlines()[-1] in await approve_in_a_shell(waiting)
        assert (await use(client, "draft_target", **draft))["state"] == "written"

    assert len(project.task_ids()) == 4
    assert all(each.task_id for each in project.questions())
    approvals = [each for each in project.decisions() if each.what.startswith("Approved")]
    assert ["in a form shown by" in each.by for each in approvals] == [True, False, False]
    for approval, message in shown:
        question = approval.question
        what, _, spends = message.splitlines()[:3]
        assert (what, spends) == (f"mctl asks to compile: {question.title}", f"Spends: {question.actions[0].bound}")
        parts = [x for a in question.actions for x in (shlex.join(a.command), a.why, a.risk, a.bound)]
        assert [part for part in (*parts, question.space, *question.sources) if part not in message] == []


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_question_in_the_middle_of_a_task_gets_a_form_too(connect, tmp_path, mode):
    world, shown = Simulated(time_ms=lambda v: 1 + v), []
    project = Project(tmp_path, Settings(), world, target_kinds)
    task_id, lock = project.create(TaskRequest(target=write_target(tmp_path, "y[i] = V;").name, profile=True), "a test")
    runner = in_background(lambda: project.run(task_id, lock))

    async def person(_context, params):
        world.profiler = lambda v: Counters(kernel="k")  # It comes too late for the first question.
        shown.append(params.message.splitlines()[0].partition(": ")[2])
        return types.ElicitResult(action="accept", content={"approve": len(shown) == 1})

    async with connect(mode=mode, elicitation_callback=person) as client:
        assert (await use(client, "get_status", wait_seconds=50))["approval"] and shown == []
        status = await use(client, "resume_task")  # The server has no GPU to start it on, so it takes this one up.
        while status["state"] != "finished":
            assert status["state"] in ("running", "confirming", "awaiting_approval")
            status = await use(client, "get_status", wait_seconds=50)
    runner.result()
    assert shown == ["Profile k.toml (time)", "Profile with Nsight Compute"]


async def test_a_patch_and_a_rewrite_are_answered_where_they_can_be_read(connect, tmp_path):
    shown = []
    await asyncio.to_thread(tuned, tmp_path)

    async def says_yes_to_anything(_context, params):
        shown.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": True})

    async with connect(elicitation_callback=says_yes_to_anything) as client:
        assert client.instructions.startswith("Never run `mctl approve`")
        waiting = await use(client, "apply_champion")
        assert waiting["state"] == "awaiting_approval"
        assert "#define V 2" not in (tmp_path / "k.cu").read_text()
        assert "+#define V 2" in await approve_in_a_shell(waiting)
        # The server's compiler is a real one, which does not give the simulated champion.
        refused = await use(client, "apply_champion")
        assert (refused["state"], "+#define V 2" in refused["diff_so_far"]) == ("incomplete", True)
        assert "other code than the champion" in refused["to_do"][0]
        assert "#define V 2" not in (tmp_path / "k.cu").read_text()

        project = Project(tmp_path, Settings(), LocalBackend(), target_kinds)
        await asyncio.to_thread(lambda: project.run(*project.create(TaskRequest(**TASK), "a test"), ["compile"]))
        code = "// Another try.\n" + (tmp_path / "kernels/scale.cu").read_text()
        status = await use(client, "submit_rewrite", approach="again", code=code)
        if not status["approval"]:  # A question that has been reported once would not end the wait.
            status = await use(client, "get_status", wait_seconds=50)
        question = await approve_in_a_shell(status)
        assert "+// Another try." in question and "code that a model wrote" in question
        assert (await use(client, "get_status", wait_seconds=50))["state"] == "finished"
    assert shown == []


async def test_a_call_that_waits_sends_progress(connect, project):
    _, lock = project.create(TaskRequest(**TASK), "a test")  # With no runner, it never leaves its first state.
    heard = []

    async def listen(seconds, _total, message):
        heard.append((seconds, message))

    async with connect() as client:
        await client.call_tool("mission_control_get_status", {"wait_seconds": 2.5}, progress_callback=listen)
    os.close(lock)
    assert heard[-1][1] == "starting; 0 of 3 trials" and heard[0][0] < heard[-1][0]


@pytest.mark.parametrize(
    ("command", "second_line"),
    [
        (("python", "{project}/ref.py"), "Risk: python ref.py: runs with your rights."),
        (("sh", "-c", "make\nmake install"), None),
        (("make", *(f"OPTION_{number}=1" for number in range(20))), None),
    ],
)
@pytest.mark.versions
def test_a_form_shows_a_command_in_its_first_lines_or_is_not_offered(tmp_path, command, second_line):
    words = tuple(word.format(project=tmp_path) for word in command)
    actions = (
        Action(kind="compile", command=("nvrtc",), why="build", risk="none", bound="3 compiles"),
        Action(kind="execute", command=words, why="check", risk="runs with your rights", bound="once"),
    )
    form = form_for(Question(title="Tune k.toml", actions=actions), tmp_path)
    assert (form and form.message.splitlines()[1]) == second_line
