from concurrent.futures import ThreadPoolExecutor

import pytest

from mctl.agent.bridge import Bridge
from mctl.cli.wiring import open_project
from mctl.control.project.allowance import Allowance
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    (tmp_path / "mctl.toml").write_text("[chat]\ntasks = 2\ntrials = 10\nminutes = 5\n")
    return open_project(tmp_path)


def request(trials=None, minutes=1):
    return TaskRequest(target="spills", objective="registers", trials=trials, minutes=minutes)


@pytest.mark.parametrize(("asked", "key"), [(request(11), "trials"), (request(), "trials"), (request(2, 6), "minutes")])
def test_no_budget_passes_the_ceiling_not_even_a_default(project, asked, key):
    with pytest.raises(InputError, match=f"{key} left"):
        Allowance(project).start(asked, "ada", attended=False)
    assert project.task_ids() == []


def test_stopping_and_resuming_does_not_get_round_it(project, until):
    allowance = Allowance(project)
    first = allowance.start(request(8), "ada", attended=False)
    with pytest.raises(InputError, match="2 of its 10 trials left, and this needs 8"):
        allowance.start(request(8), "ada", attended=False)
    project.stop(first, "ada")
    until(lambda: project.handoff(first))
    second = allowance.start(request(8), "ada", attended=False)
    with pytest.raises(InputError, match="trials left"):
        allowance.resume(first, "ada", attended=False)
    with pytest.raises(InputError, match="0 of its 2 tasks left"):
        allowance.start(request(1), "ada", attended=False)
    assert allowance.resume(second, "ada", attended=False) == second


def test_a_task_from_elsewhere_is_charged_when_it_is_resumed(project):
    large, small = (project.start(request(trials), "bob", attended=False) for trials in (50, 6))
    allowance = Allowance(project)
    with pytest.raises(InputError, match="this needs 50"):
        allowance.resume(large, "ada", attended=False)
    allowance.resume(small, "ada", attended=False)
    assert (allowance.remaining().tasks, allowance.remaining().trials) == (1, 4)


def test_calls_at_the_same_moment_share_it(project):
    allowance = Allowance(project)
    with ThreadPoolExecutor() as pool:
        starts = [pool.submit(allowance.start, request(6), "ada", False) for _ in range(3)]
    assert sum(each.exception() is None for each in starts) == len(project.task_ids()) == 1


async def test_a_continued_chat_keeps_its_charges(project, say):
    first, second = Bridge(project, "ada"), Bridge(project, "ada")
    await say(first, "minimise registers in spills, 8 trials, 1 minute")
    second.restore(first.save())
    assert "2 of its 10 trials left" in (await say(second, "minimise registers in spills, 8 trials, 1 minute")).text
