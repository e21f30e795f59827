"""The diagnosis, the constraints and tasks of several passes, over the real Manager and a simulated device."""

import shutil
from pathlib import Path

import pytest

from mctl.cli.wiring import target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.kernels.profile.report import read_report
from mctl.records.diagnosis import Ceilings, Roofline
from mctl.records.plan import TaskRequest
from mctl.records.trial import Trial
from mctl.system.threads import in_background
from mctl.tui.panes.roofline import HEIGHT, chart_of, draw_roofline
from mctl.tui.panes.trial_rows import columns_for
from support.simulated import Simulated
from support.targets import run_task, write_target

pytestmark = pytest.mark.slow

REPORT = Path(__file__).parents[1] / "kernels/profile/reports/raw.csv"
CARD = Ceilings(copy_gb_s=4000, fp32_gflop_s=60000)


@pytest.fixture
def target(tmp_path):
    values = "V = { min = 0, max = 999 }"
    return write_target(tmp_path, "y[i] = V;", values, top='flops = "1000000 * n"\nbytes = "8000 * n"')


@pytest.fixture
def world():
    """No candidate gains, and the profiler sees real counters of a kernel with bank conflicts."""
    simulated = Simulated(time_ms=lambda v: 0.278 * (1 + (v > 0) * 0.001))
    simulated.profiler = lambda v: read_report(REPORT)[0]
    return simulated


def start(world, target, approved=(), **request):
    project = Project(target.parent, Settings(), world, target_kinds)
    task_id, lock = project.create(TaskRequest(target=target.name, **request), "the test")
    return in_background(lambda: project.run(task_id, lock, approved))


async def test_a_profile_ends_on_its_finding_and_the_roofline(opened, world, target):
    async with opened((160, 48)) as user:
        await user.sees("Blocked by")
        runner = start(world, target, profile=True)
        await user.approve()
        await user.sees("Diagnosis of the baseline: measured")
        await user.sees("Category bank conflicts", "#finding")
        assert "Nsight Compute's counters" in user.pane("#finding")
        await user.sees("● baseline", "RooflinePlot")
        await user.sees("6% of 60,000", "#distances")
        assert "Verdict" not in user.pane("BudgetPane")
    runner.result()


async def test_a_no_to_the_profiler_leaves_the_task_running_and_the_diagnosis_labelled(opened, project, world, target):
    async with opened((160, 48)) as user:
        await user.sees("Blocked by")
        runner = start(world, target, ("compile", "benchmark"), profile=True)
        await user.sees("The task goes on after a yes or a no")
        await user.press("ctrl+g", "left", "enter", "enter")
        await user.sees("You denied: Profile with Nsight Compute. The task goes on", "#chat")
        await user.sees("timings and compiler figures", "#finding")
        assert "Nothing ran" not in user.screen
    runner.result()
    assert project.handoff().state == "finished"


async def test_a_search_of_two_passes_asks_once(opened, project, world, target):
    async with opened((160, 48)) as user:
        await user.sees("Blocked by")
        runner = start(world, target, trials=200, strategy="random")
        await user.approve()
        await user.sees("Handoff: k.toml")
        assert "2 parameter sweep" in user.pane("BudgetPane")
        await user.press("f5")
        await user.sees("new pass", "Plot")
        await user.sees("200 2 ok", "TrialTable")
    runner.result()
    assert project.handoff().state == "finished"


async def test_a_freeze_is_shown_with_its_reason(opened, world, target):
    why = run_task(world, target, trials=400, strategy="random").project.diagnosis().why
    async with opened((200, 60)) as user:
        await user.press("f9")
        await user.sees(f"freeze: {why}", "#finding")


async def test_a_constraint_is_retired_only_after_a_second_enter(opened, project, target):
    run_task(Simulated(error=lambda v: v % 2 and "k.cu(3): error: [bold]odd"), target, trials=8)
    newest = project.constraints()[-1]
    async with opened((200, 60)) as user:
        await user.press("f9")
        await user.sees(newest.id, "#constraints")
        await user.send("/constraints")
        await user.sees("enter retire")
        await user.press("enter")
        await user.until(lambda: user.prompt == f"/constraints retire {newest.id}")
        assert newest in project.constraints()
        await user.press("enter")
        await user.sees(f"Retired constraint {newest.id}", "#chat")
        await user.until(lambda: newest.id not in user.pane("#diagnosis"))
        for command, fix in (("/constraints retire 0", "no constraint in force"), ("/constraints x", "cannot take")):
            await user.send(command)
            await user.sees(fix, "#chat")
    assert newest.id not in [each.id for each in project.constraints()]


async def test_a_report_is_read_with_no_gpu_and_no_task(opened, project):
    shutil.copy(REPORT, project.folder / "run.csv")
    async with opened() as user:
        await user.send("/profile --from run.csv")
        await user.sees("Next:")
        await user.press("escape")
        await user.send("/profile --from gone.csv")
        await user.sees("cannot read", "#chat")
    assert project.task_ids() == []


async def test_tune_it_starts_the_plan_that_the_app_opened_on(opened, project, recording):
    async with opened(target=recording) as user:
        await user.sees("Plan: space.csv")
        await user.send("tune it, 5 trials")
        await user.sees("Handoff: space.csv")
    assert project.handoff().budget.trials.used == 5


def test_only_a_task_with_controls_has_a_column_for_them(project, target):
    trial = Trial(id=9, pass_id=2, params={"V": 3, "acf": "acf-0123456789ab"}, status="running")

    def cells(controls):
        plan = project.plan(TaskRequest(target=target.name, controls=controls))
        return {each.title: each.pad(each.text(trial)).strip() for each in columns_for(plan, None)}

    assert cells(True).items() >= {"pass": "2", "acf": "acf-0123456789ab", "V": "3"}.items()
    assert not cells(False).keys() & {"pass", "acf"}


@pytest.mark.parametrize(
    ("flops_per_byte", "gflop_s", "gap"),
    [(0.25, 990, False), (0.25, 10, True), (300, 59000, False), (300, 400000, False), (1e9, 1, True), (1e-6, 9, False)],
)
@pytest.mark.parametrize("width", [30, 76])
def test_the_roofline_holds_any_kernel_and_marks_its_distance(flops_per_byte, gflop_s, gap, width):
    chart = chart_of([("k", Roofline(ceilings=CARD, flops_per_byte=flops_per_byte, gflop_s=gflop_s))])
    lines = [line.plain for line in draw_roofline(chart, width)]
    assert (len(lines), max(map(len, lines))) == (HEIGHT, width)
    picture = "".join(lines[:-1])
    assert (picture.count("●"), "┊" in picture) == (1, gap)


def test_no_roofline_is_drawn_from_what_was_not_measured():
    whole = Roofline(ceilings=CARD, flops_per_byte=1, gflop_s=1)
    assert chart_of([("k", whole.model_copy(update={"ceilings": Ceilings(peak_gb_s=4800)}))]) is None
    assert chart_of([("k", Roofline(ceilings=CARD)), ("champion", whole)]) is None
