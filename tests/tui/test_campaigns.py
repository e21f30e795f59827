import pytest

from mctl.records.errors import InputError
from mctl.system.locks import release
from mctl.tui.commands.table import read_campaign
from support.campaigns import made_up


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
