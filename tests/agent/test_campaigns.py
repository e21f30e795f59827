import json
import os
import shlex
import subprocess
import sys
from contextlib import aclosing

import pytest
from mcp import Client, StdioServerParameters, types

from mctl.agent.bridge import Bridge
from mctl.agent.events import ToolStarted
from mctl.agent.mcp.resources import read_resource, uri_of
from mctl.cli.wiring import open_project
from mctl.control.project.allowance import Allowance
from mctl.control.project.typed_command import split_command
from mctl.control.proof.results import Run, other_ending
from mctl.control.reports.campaign import headline_of
from mctl.records.campaign import CampaignRequest
from mctl.records.capture import Observation
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from mctl.records.proof import Proof, UserProgram
from mctl.system.locks import release
from mctl.system.threads import in_background
from support.backends import EmulatedBackend
from support.campaigns import build_app, made_up


@pytest.fixture
def bridge(project, scale, tmp_path):
    for name in ("app", "my app"):
        (tmp_path / name).touch(0o755)
    return Bridge(project, "ada")


async def intended(bridge, message):
    """The call that the rules would make. Closing the reply at that point keeps it from being made."""
    async with aclosing(bridge.reply(message)) as events:
        event = await anext(events)
    if isinstance(event, ToolStarted):
        return event.name.removeprefix("mission_control_"), json.loads(event.arguments)
    return None, event.delta


STARTS = {
    "make ./app 4096 faster": {"command": "./app 4096"},
    "Please make app 4096 run faster.": {"command": "./app 4096"},
    "speed up python train.py": {"command": "python train.py"},
    "speed up python train.py --sizes 1,2 for 30 seconds": {"command": "python train.py --sizes 1,2", "minutes": 0.5},
    "speed `./app 8` up": {"command": "./app 8"},
    "tune -- ./app": {"command": "./app"},
    "tune --build 'make -j' --trials 9 -- ./app no --trials 3": {
        "command": "./app no --trials 3",
        "build": "make -j",
        "trials": 9,
    },
    'make "./app -n 4" faster, build with make app, 2 minutes': {
        "command": "./app -n 4",
        "build": "make app",
        "minutes": 2,
    },
    "optimise './my app' 4, kernel scale, at most 50 trials": {
        "command": "'./my app' 4",
        "kernels": ["scale"],
        "trials": 50,
    },
    "make ./app faster, kernel my_advect": {"command": "./app", "kernels": ["my_advect"]},
    "make out/new faster and build it with 'cd out && make'": {"command": "out/new", "build": "cd out && make"},
    "can you make ./app 4096 faster, for sm_80, then apply it?": {"command": "./app 4096"},
    "./app --mode fast 8 feels slow, fix it": {"command": "./app --mode fast 8"},
    "profile ./app": {"command": "./app", "profile_only": True},
}


async def test_the_rules_read_a_command(bridge):
    for message, arguments in STARTS.items():
        assert await intended(bridge, message) == ("start_campaign", arguments), message


async def test_the_rules_start_no_program_that_is_negated_or_only_asked_about(bridge):
    for message, why in {
        "don't make ./app 4096 faster": "negation",
        "never tune -- ./app": "negation",
        "make ./app faster but do not run it": "Nothing has run",
        "what would tuning ./app 4096 do?": "Nothing has run",
    }.items():
        tool, reply = await intended(bridge, message)
        assert tool is None, message
        assert why in reply, message
    assert await intended(bridge, "go ahead") == ("start_campaign", {"command": "./app 4096"})


async def test_a_target_is_no_command(bridge, tmp_path):
    (tmp_path / "kernels/scale.toml").chmod(0o755)
    for name in ("./kernels/scale.toml", "kernels/scale.cu", "./kernels", "scale"):
        assert await intended(bridge, f"make {name} faster") == ("start_task", {"target": "kernels/scale.toml"})
    assert await intended(bridge, "make rmsnorm faster") == ("start_task", {"target": "rmsnorm"})


def test_a_typed_command_is_split_and_a_shells_syntax_refused():
    assert split_command(r"""./app "a b" '$X > *' c\;d n=1""") == ("./app", "a b", "$X > *", "c;d", "n=1")
    for line in (
        "./app > out",
        "./app; rm x",
        './app "$HOME"',
        "./app *.bin",
        "N=1 ./app",
        "./app ~/x",
        "./app 'a",
        " ",
    ):
        with pytest.raises(InputError):
            split_command(line)


async def test_what_the_program_printed_reaches_the_user_and_no_model(project, bridge, use, say):
    campaign, lock = made_up(project)
    before, after = (
        Run(Observation(profile=campaign.profile, launches=(), output=x), {}) for x in ("", "FAILED: 31337")
    )
    program = UserProgram(command=("./app",), folder=project.folder)
    proof = Proof(program=program, findings=(other_ending([before], after),))
    kernels = (campaign.kernels[0].replace(in_patch=True), *campaign.kernels[1:])
    campaign = campaign.replace(state="finished", proof=proof, kernels=kernels)
    project.save_campaign(campaign := campaign.replace(headline=headline_of(campaign)))
    release(lock)

    assert "31337" in (await say(bridge, "handoff")).text
    bridge.observe(campaign.headline)
    brief = use("get_handoff_summary", task_id=campaign.id)
    assert "failed its proof" in brief["headline"]
    assert [each["source"] for each in brief["kernels"]][1:] == ["cuBLAS", "app.cu:9", "app.cu:31"]
    resource = read_resource(project, uri_of("current", "handoff"))
    assert "31337" not in repr((brief, use("get_status"), resource, bridge.save()))
    assert await intended(bridge, "make it faster, 2 minutes") == (
        "start_campaign",
        {"command": "./app 4096", "minutes": 2},
    )


@pytest.mark.slow
def test_the_question_of_a_campaigns_task_is_put_to_nobody(project, scale, use, until):
    campaign, campaign_lock = made_up(project)
    task_id, lock = project.create(TaskRequest(target="kernels/scale.toml", objective="registers"), "a campaign")
    project.save_campaign(campaign.replace(kernels=(campaign.kernels[2].replace(state="tuning", task_id=task_id),)))
    running = in_background(project.run, task_id, lock)
    approval = until(lambda: project.status(task_id).approval)
    assert project.questions() == []
    assert use("get_status", task_id=task_id)["approval"] is None
    release(campaign_lock)
    assert project.questions() == [approval]
    project.stop(task_id, "the test")
    running.result()


@pytest.mark.slow
def test_a_campaign_holds_its_budget_and_is_asked_about_whatever_the_policy_allows(tmp_path):
    (config := tmp_path.parent / os.environ["XDG_CONFIG_HOME"] / "mctl").mkdir()
    policy = "".join(f'{kind} = "allow"\n' for kind in ("execute", "compile", "benchmark"))
    (config / "config.toml").write_text(f"[chat]\ntrials = 500\n[policy]\n{policy}")
    project = open_project(tmp_path)
    project.backend, allowance = EmulatedBackend(), Allowance(project)
    request = CampaignRequest(command=("touch", "ran"), folder=str(tmp_path))
    campaign_id = allowance.start_campaign(request, "a model", attended=False)
    assert project.wait_until_asked(campaign_id).state == "awaiting_approval"
    with pytest.raises(InputError, match="100 of its 500 trials left, and this needs 400"):
        allowance.start_campaign(request, "a model", attended=False)
    project.stop_campaign(campaign_id, "ada")
    assert project.wait_while_campaign(campaign_id, lambda now: now.live, 60).state == "stopped"
    assert (allowance.remaining().trials, project.questions()) == (500, [])
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_campaign_whose_app_has_gone_is_not_approved(project, tmp_path):
    start = "open_project().start_campaign(CampaignRequest(command=('touch', 'ran'), folder='.'), 'ada')"
    lines = [
        "from mctl.cli.wiring import LocalBackend, open_project",
        "from mctl.records.campaign import CampaignRequest",
        f"LocalBackend.mctl_command = {EmulatedBackend.mctl_command}",
    ]
    subprocess.run([sys.executable, "-P", "-c", "\n".join([*lines, start])], cwd=tmp_path, check=True)
    assert project.wait_while_campaign(project.campaign().id, lambda now: now.live, 60).state == "denied"
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
async def test_a_client_starts_a_campaign_that_only_a_person_approves(tmp_path):
    build_app(tmp_path)
    forms, answers = (
        [],
        [
            types.ElicitResult(action="decline"),
            types.ElicitResult(action="accept", content={"approve": False, "note": "later"}),
        ],
    )

    async def person(_context, params):
        forms.append(params.message.splitlines()[:3])
        return answers.pop()

    async def use(tool, **arguments):
        return (await client.call_tool(f"mission_control_{tool}", arguments)).structured_content

    command, *words = (*EmulatedBackend.mctl_command, "mcp", "--project", str(tmp_path))
    server = StdioServerParameters(command=command, args=words, env=dict(os.environ))
    async with Client(server, elicitation_callback=person) as client:
        denied = await use("start_campaign", command="./app 4", minutes=2)
        assert (denied["state"], "later" in denied["headline"]) == ("denied", True)
        for line, essential in zip(forms[0], ("Tune ./app 4", "its build: make app", "2 min in all"), strict=True):
            assert essential in line

        waiting = await use("start_campaign", command="./app", profile_only=True)
        assert waiting["state"] == "awaiting_approval"
        approve = [sys.executable, "-m", *shlex.split(waiting["approval"]["command"]), "--approve", "all"]
        subprocess.run(approve, check=True, capture_output=True)
        ended = await use("get_status", task_id=waiting["campaign_id"], wait_seconds=50)
    assert [(each["kernel"], each["share"]) for each in ended["kernels"]] == [("scale", 1)]
    assert "private" not in json.dumps(ended)
    assert "private" in (tmp_path / f".mctl/campaigns/{ended['campaign_id']}.log").read_text()
