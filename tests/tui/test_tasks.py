"""Starting, following and steering tasks by keys, with no model."""

import json
import re

import pytest

from mctl.control.reports.pages import handoff_markdown
from mctl.ledger import Ledger
from mctl.records.plan import TaskRequest

pytestmark = pytest.mark.slow


async def test_a_plain_request_ends_in_a_handoff(opened, project):
    async with opened((160, 48)) as user:
        await user.send("tune the spills example for spill bytes, at most 4 trials and 2 minutes")
        await user.sees("Approval needed")
        await user.sees("0 of 4", "BudgetPane")
        assert " of 2:00" in user.pane("BudgetPane") and "to check L1" in user.pane("EvidencePane")
        assert project.trials() == []
        await user.approve()
        await user.sees("Handoff: spills")
        assert "Checks ✓ 2 passed, " in user.pane("BudgetPane") and "Expected evidence" not in user.screen
        assert "compile-only code-bound" in user.pane("StatusBar")
    assert project.handoff().budget.trials.used == 4


async def test_with_no_gpu_it_says_so_and_calls_nothing_measured(opened):
    async with opened(probe=True) as user:
        await user.sees("blocked by infrastructure: no GPU", "StatusBar")
        await user.sees("/tune spills --objective spill_bytes", "#chat")
        await user.send("/tune rmsnorm")
        await user.sees("Handoff: rmsnorm")
        assert "nothing measured blocked by infrastructure" in user.pane("StatusBar")
        await user.press("f1")
        await user.sees("the command palette")
        assert "blocked by infrastructure" in user.screen


async def test_a_target_opens_on_its_plan_which_tune_starts(opened, project, recording):
    async with opened(target=recording) as user:
        await user.sees("Plan: space.csv")
        assert project.task_ids() == []
        await user.send("/tune --trials 5")
        await user.sees("Handoff: space.csv")
        assert "5/5 trials" in user.pane("StatusBar") and "replayed" in user.pane("StatusBar")


async def test_a_task_from_another_process_can_be_paused_resumed_and_stopped(opened, project, endless):
    async with opened((120, 36)) as user:
        await user.sees("Blocked by")
        project.start(endless, "elsewhere")
        await user.approve()
        await user.sees("running", "StatusBar")
        for command, state in (("/pause", "paused"), ("/resume", "running"), ("/stop", "stopped")):
            await user.send(command)
            await user.sees(state, "StatusBar")
        await user.sees("Handoff: fill.toml")
    assert not project.handoff().confirmed


@pytest.mark.versions
async def test_the_trials_sort_and_open(opened, replayed):
    async with opened() as user:
        await user.send("/trials")
        await user.sees("24 trials, replayed")
        await user.sees("unconfirmed", "Plot")
        await user.press("f5", "right", "right")
        await user.sees("time▲")
        await user.press("enter")
        await user.sees("tile=64 unroll=1")
        await user.press("escape")
        await user.sees("enter details")
        await user.press("ctrl+r", "end", "enter")
        await user.sees("tile=64 unroll=1")
        await user.press("escape")
        await user.send("/parameters")
        await user.sees("Which parameters mattered: replayed")
        await user.sees("tile ━", "#parameters")


async def test_the_handoff_is_copied_and_saved_but_nothing_is_overwritten(opened, project, replayed):
    async with opened() as user:
        await user.send("/copy")
        await user.until(lambda: user.app.clipboard == handoff_markdown(project.handoff()))
        await user.send("/save out.json")
        await user.sees("Saved the handoff")
        await user.send("/save space.csv")
        await user.sees("File exists", "#chat")
    assert json.loads((project.folder / "out.json").read_text())["task_id"] == replayed
    assert (project.folder / "space.csv").read_text().startswith("tile,")


async def test_an_earlier_task_is_picked_from_the_list(opened, project, recording, replayed):
    project.run(*project.create(TaskRequest(target=recording, trials=2), "the test"))
    async with opened() as user:
        await user.sees("2/2 trials")
        await user.send("/tasks")
        await user.sees(replayed)
        await user.press("down", "enter")
        await user.sees("24/100 trials")
        for command, text in (("/decisions", "by the test"), ("/validation", "Validation summary")):
            await user.send(command)
            await user.sees(text)


async def test_a_task_whose_plan_lists_no_passes_opens_in_every_view(opened, project, replayed):
    task = project.task()
    older = task.model_copy(update={"plan": task.plan.model_copy(update={"passes": ()})})
    Ledger(project.folder / ".mctl" / "ledger.db").save_task(older)
    async with opened() as user:
        for key, text in (
            ("f4", "24 of 100 trials"),
            ("f5", "24 trials"),
            ("f7", "Handoff: space.csv"),
            ("f9", "Category"),
        ):
            await user.press(key)
            await user.sees(text)


async def test_a_table_keeps_a_time_beside_its_unit(opened, project):
    project.run(*project.create(TaskRequest(target="conv2d-h200", trials=20), "the test"))
    async with opened() as user:
        await user.press("f7")
        await user.until(lambda: re.search(r"baseline +1 +[\d.]+ [mu]s", user.screen))


async def test_bad_commands_say_what_to_do(opened):
    async with opened() as user:
        for command, fix in (
            ("/handof x", "did you mean `/handoff`?"),
            ("/handoff", "this project has no task yet"),
            ("/tune gem", "did you mean `gemm`?"),
            ("/theme drak", "did you mean `dark`?"),
        ):
            await user.send(command)
            await user.sees(fix, "#chat")


async def test_the_cursor_keeps_its_trial_while_more_arrive(opened, project, endless):
    async with opened() as user:
        await user.sees("Blocked by")
        project.start(endless, "elsewhere")
        await user.approve()
        table = user.app.query_one("TrialTable")
        await user.until(lambda: table.show_vertical_scrollbar)
        await user.press("f5", "end")
        await user.sees("baseline", "TrialTable")
        rows = table.virtual_size.height
        await user.until(lambda: table.virtual_size.height > rows + 5)
        await user.sees("baseline", "TrialTable")
        await user.press("enter")
        await user.sees("Trial 1 ")


async def test_the_handoff_shows_a_table_by_shape(opened, tmp_path):
    rows = "".join(f"{tile},{m},{1 if tile == m else 3}\n" for tile in (16, 64) for m in (16, 64))
    (tmp_path / "sizes.csv").write_text(f"# shapes: M\ntile,M,time_ms\n{rows}")
    async with opened((160, 70)) as user:
        await user.send("/tune sizes.csv")
        await user.sees("Table by shape")
        await user.until(lambda: re.search(r"M > 40\W+2\W+tile=64", user.screen))
        await user.sees("Against the champion")
        assert "Condition" not in user.screen
        await user.send("/apply --table")
        await user.sees("replayed a recording")
