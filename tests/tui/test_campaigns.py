import pytest

from mctl.agent.tools.context import Call, ToolContext
from mctl.agent.tools.table import call_tool
from mctl.records.errors import InputError
from mctl.system.locks import release
from mctl.tui.commands.table import read_campaign
from mctl.tui.widgets.text import BAD, GOOD
from support.backends import EmulatedBackend
from support.campaigns import build_app, made_up


def test_the_slash_command_keeps_its_options_apart_from_the_programs(tmp_path):
    request = read_campaign(
        "/tune --build 'make -- app' --kernel a --kernel b --trials=9 -- ./app --trials -- 'x y'", tmp_path
    )
    assert request.command == ("./app", "--trials", "--", "x y")
    assert (request.build, request.kernels, request.trials) == ("make -- app", ("a", "b"), 9)
    assert read_campaign("/profile -- ./app", tmp_path).profile_only
    assert read_campaign("/tune gemm --trials 9", tmp_path) is None
    for line in ("/tune --", "/tune gemm -- ./app", "/tune --arch sm_90 -- ./app", "/tune -- ./app | less"):
        with pytest.raises(InputError):
            read_campaign(line, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
async def test_the_pane_lists_the_kernels_and_the_chat_tells_of_a_runner_that_died(opened, project, size):
    _, lock = made_up(project)
    async with opened(size) as user:
        await user.sees("Tuning scale…", "#kernels")
        for text in ("52.0%", "forward.cu:118 1.180x with TILE=64", "cuBLAS part of cuBLAS", "step app.cu:31 left out"):
            await user.sees(text, "#kernels")
        await user.press("f12", "up")
        await user.sees("Fix run the program without graphs", "#kernels")
        await user.press("enter")
        await user.sees("This kernel has no task")
        await user.press("escape")
        release(lock)
        await user.sees("ended unexpectedly", "#chat")


@pytest.mark.slow
async def test_a_sentence_becomes_a_proven_patch_after_one_question(opened, project, tmp_path):
    build_app(tmp_path)
    async with opened(backend=EmulatedBackend()) as user:
        controller, asked = user.app.controller, set()
        await user.send("make ./app faster, 3 trials")
        await user.sees("command ./app build make app limits 3 candidates", "ApprovalCard")
        await user.approve()

        def has_ended():
            asked.update(each.task_id for each in controller.questions if each.task_id)
            return not controller.campaign.live

        await user.until(lambda: has_ended() or controller.task)
        assert controller.task.status.task_id == project.campaign().task_ids[0]
        await user.until(has_ended)
        assert not asked
        await user.sees("/apply shows this patch", "#chat")
        lines = user.app.screen.query("ChatLog MarkdownFence").last()._highlighted_code.split()
        assert {line.plain[0]: line.spans[0].style for line in lines if line.spans}.items() >= {("+", GOOD), ("-", BAD)}
        assert "#define THREADS 64" in (tmp_path / "app.cu").read_text()
        brief = call_tool(ToolContext(project, False), "mission_control_get_rewrite_brief", "{}", Call("a model"))
        assert "__global__ void scale" in brief.markdown
        await user.press("f12", "enter")
        await user.sees("Handoff: measured")
        await user.send("apply the patch")
        await user.approve()
        await user.until(lambda: "#define THREADS 64" not in (tmp_path / "app.cu").read_text())
        # The recheck opens views of its own meanwhile.
        await user.until(lambda: user.burst("", "f12") or "The patch has been applied" in user.pane("#kernels"))
        assert "/apply" not in user.pane("#kernels") and "`" not in user.pane("#heading")
