"""One task for each captured kernel, in turn, under the campaign's one budget and one approval."""

from collections.abc import Callable
from concurrent.futures import wait
from typing import Protocol

from ...records.approval import Answer, Approval, ApprovalClass
from ...records.base import changes
from ...records.campaign import Campaign, HotKernel
from ...records.errors import InputError
from ...records.handoff import Handoff
from ...records.plan import TaskRequest
from ...records.task import Obstacle, Status
from ...records.trial import StopCause
from ...system.threads import in_background
from ..project.project import Project
from ..task.run import POLL_SECONDS
from .choice import LEAST_TASK_SECONDS, allotment, seconds_for_tasks, stake_ms

_APPROVED: frozenset[ApprovalClass] = frozenset({"execute", "compile", "benchmark"})
_SPENT = Obstacle(problem="the budget was spent on other kernels", fix="raise --minutes or --trials")
_UNFINISHED = Obstacle(problem="its time ran out before a verdict", fix="raise --minutes, or name it with --kernel")


class TaskFollower(Protocol):
    """A follower is given each task's status many times a second, and last of all when it has ended."""

    def follow(self, status: Status) -> None: ...


def tuned_in_turn(
    project: Project, campaign: Campaign, by: str, follower: TaskFollower, update: Callable[[HotKernel], None]
) -> None:
    """`by` has approved the campaign. Raises KeyboardInterrupt if the campaign or one of its tasks is stopped."""
    request = campaign.request
    waiting = sorted((each for each in campaign.kernels if each.target), key=lambda each: -stake_ms(each))
    trials, seconds = request.trials, seconds_for_tasks(campaign)
    for place, hot in enumerate(waiting):
        allowed = allotment(waiting[place:], trials, seconds)
        if allowed is None or (place and seconds < LEAST_TASK_SECONDS / 2):
            update(hot.replace(obstacle=_SPENT))
            continue
        target = str(project.folder / (hot.target or ""))
        own_trials, own_seconds = allowed
        # A search is wasted without its confirmation.
        spare_seconds = max(0.0, min(own_seconds, seconds - own_seconds))
        asked = TaskRequest(
            target=target,
            trials=own_trials,
            minutes=round((own_seconds + spare_seconds) / 60, 3),
            spare_minutes=spare_seconds / 60,
            seed=request.seed,
            l2=hot.l2,
            table=False,  # The patch holds one champion for each kernel.
        )
        try:
            task_id, lock = project.create(asked, f"campaign {campaign.id}")
        except InputError as error:
            update(hot.replace(obstacle=Obstacle(problem=error.problem, fix=error.fix)))
            continue
        update(hot := hot.replace(state="tuning", task_id=task_id))
        handoff = _run(project, task_id, lock, by, follower)
        update(_with_result(hot, handoff, project.task(task_id).stop_cause))
        if handoff.state == "stopped":
            raise KeyboardInterrupt
        spent = project.status(task_id).budget
        trials, seconds = trials - int(spent.trials.used), seconds - spent.seconds.used


def _run(project: Project, task_id: str, lock: int, by: str, follower: TaskFollower) -> Handoff:
    running = in_background(lambda: project.run(task_id, lock))
    answered: set[str] = set()
    is_interrupted = False
    while not running.done():
        try:
            status = project.status(task_id)
            if is_interrupted and status.live:
                project.stop(task_id, by)
                wait([running])
            elif status.approval and status.approval.id not in answered:
                answered.add(status.approval.id)
                project.answer(status.approval, _answer(status.approval, by))
            follower.follow(status)
            wait([running], POLL_SECONDS)
        except KeyboardInterrupt:
            is_interrupted = True
        except InputError:  # It ended by itself as it was being stopped.
            wait([running])
    running.result()
    follower.follow(project.status(task_id))
    handoff = project.handoff(task_id)
    assert handoff is not None
    return handoff.replace(state="stopped") if is_interrupted else handoff


def _answer(approval: Approval, by: str) -> Answer:
    refusal = Answer(approved=False, by=by, note="a campaign asks only once")
    return approval.question.answer_within(_APPROVED, by) or refusal


def _with_result(hot: HotKernel, handoff: Handoff, cause: StopCause | None) -> HotKernel:
    if handoff.state != "finished" or handoff.baseline is None or handoff.champion is None:
        return hot.replace(state="captured", obstacle=handoff.error or Obstacle(problem=handoff.stop_reason))
    if handoff.verdict == "inconclusive" and not handoff.confirmed and cause == "time_spent":
        return hot.replace(state="captured", headline=handoff.headline, obstacle=_UNFINISHED)
    has_won = handoff.verdict == "improved" and handoff.confirmed
    return hot.replace(
        state="tuned",
        verdict=handoff.verdict,
        headline=handoff.headline,
        speedup=handoff.speedup if has_won else None,
        champion=changes(handoff.champion.params, handoff.baseline.params),
    )
