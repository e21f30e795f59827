"""The view models, read from the ledger. Nothing that a model says has a way in here."""

import math
import threading
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...control.project.project import Project
from ...records.approval import Approval
from ...records.base import Value
from ...records.diagnosis import Diagnosis, Remembered
from ...records.handoff import Descendant, Handoff
from ...records.objectives import cost_of
from ...records.plan import Plan, PlannedParameter
from ...records.rewrite import without_mark
from ...records.task import LIVE_STATES, Decision, Status
from ...records.trial import Pass, Trial
from .campaigns import CampaignChange, CampaignReader
from .effects import Effect, Effects

_STALE_SECONDS = 2.0  # A constraint can be retired from elsewhere, and the task's status does not show it.
_REOPENABLE = 20  # Of the newest tasks, so many are watched for a rewrite or a resume from another terminal.
_MOST_DOTS = 400  # More would only fill the picture in.

_Point = tuple[int, float]
"""A trial's id and its score."""


@dataclass(frozen=True)
class Curve:
    """A curve is what the plot shows, in a size that does not grow with the task."""

    steps: Sequence[_Point]
    """The baseline, then each new best."""
    dots: Sequence[_Point]
    last_scored: int
    last: int
    pass_starts: Sequence[int]
    """The first trial of each pass but the first."""
    rising: bool = False
    """Whether a higher score is better."""


def curve_of(trials: Sequence[Trial]) -> Curve | None:
    """None until the baseline has a score."""
    points = [(trial.id, trial.score) for trial in trials if trial.score is not None and trial.status == "ok"]
    if not points or points[0][0] != 1:
        return None
    steps, goal = points[:1], trials[0].goal
    for point in points:
        if cost_of(point[1], goal) < cost_of(steps[-1][1], goal):
            steps.append(point)
    later = range(2, trials[-1].pass_id + 1)
    starts = [trials[bisect_left(trials, number, key=lambda trial: trial.pass_id)].id for number in later]
    dots = points[:: math.ceil(len(points) / _MOST_DOTS)]
    return Curve(steps, dots, points[-1][0], trials[-1].id, starts, rising=goal == "max")


@dataclass(frozen=True)
class TaskView:
    """A task view is all that the panes show of one task."""

    plan: Plan
    status: Status
    decisions: tuple[Decision, ...]
    handoff: Handoff | None
    passes: tuple[Pass, ...]
    diagnosis: Diagnosis
    constraints: tuple[Remembered, ...]
    """Those in force for this task's source, architecture and compiler."""
    lineage: tuple[Descendant, ...] = ()
    trials: tuple[Trial, ...] = ()
    """In order of id. The same object until a trial changes, so `is` tells a pane that it has nothing to do."""
    curve: Curve | None = None
    effects: tuple[Effect, ...] = ()
    rewritten: tuple[PlannedParameter, ...] = ()
    """The rewrites' parameters, the newest one's first, with the values tried."""
    is_applied: bool = False
    """Whether the user's files hold its champion's patch, or the patch that it checked."""

    @property
    def is_profile(self) -> bool:
        return self.plan.is_profile and not self.lineage


@dataclass(frozen=True)
class Snapshot:
    """A snapshot is the result of one read of the ledger."""

    task: TaskView | None
    questions: tuple[Approval, ...]
    changes: tuple[Status, ...]
    """The tasks, shown or not, that are new or have changed state since the last snapshot. None is a campaign's."""
    ended: tuple[Handoff, ...]
    rewrites: tuple[tuple[Status, Descendant], ...] = ()
    """Those that have just arrived, or have just come to their result."""
    campaigns: tuple[CampaignChange, ...] = ()


class _TaskReader:
    """One task, read a little at a time."""

    def __init__(self, project: Project, task_id: str) -> None:
        self.task_id = task_id
        self._project = project
        self._trials: dict[int, Trial] = {}
        self._revision = 0
        self._effects = Effects(project.task(task_id).plan.objective)
        self._rewritten: dict[int, dict[str, set[Value]]] = {}
        self._last: TaskView | None = None
        self._read_at = -math.inf

    def read(self) -> TaskView:
        project, last = self._project, self._last
        # The status comes first: once it says that the task has ended, the trials read after it are all there are.
        status = project.status(self.task_id)
        stale = time.monotonic() - self._read_at > _STALE_SECONDS
        if last and status == last.status and not (status.live or stale):
            return last
        fresh = project.trials(self.task_id, self._revision)
        view = last if last and not stale and _stage(status) == _stage(last.status) else self._all_but_trials(status)
        if last and not fresh:
            view = replace(view, trials=last.trials, curve=last.curve, effects=last.effects, rewritten=last.rewritten)
        else:
            self._take(fresh, view.plan)
            trials, effects = tuple(self._trials.values()), self._effects.ranked()
            view = replace(view, trials=trials, curve=curve_of(trials), effects=effects, rewritten=self._parameters())
        self._last = replace(view, status=status)
        return self._last

    def _take(self, fresh: list[Trial], plan: Plan) -> None:
        known = self._trials
        # A later check can reject a trial that had a score, and running sums cannot forget one.
        rejected = any(each.status != "ok" and each.id in known and known[each.id].status == "ok" for each in fresh)
        for trial in fresh:
            known[trial.id] = trial
            self._revision = max(self._revision, trial.revision)
            if rewrite := trial.variant.rewrite:
                for name, value in without_mark(trial.params).items():
                    self._rewritten.setdefault(rewrite, {}).setdefault(name, set()).add(value)
        if rejected:
            self._effects = Effects(plan.objective)
        for trial in known.values() if rejected else fresh:
            # A trial with an ACF repeats the champion's parameters, and would credit them with what the ACF did.
            if trial.variant.acf is None:
                self._effects.add(trial)

    def _parameters(self) -> tuple[PlannedParameter, ...]:
        tried = (item for own in reversed(self._rewritten.values()) for item in own.items())
        return tuple(PlannedParameter(name=name, values=tuple(values), binding=None) for name, values in tried)

    def _all_but_trials(self, status: Status) -> TaskView:
        project, task = self._project, self._project.task(self.task_id)
        scope = task.environment and task.environment.scope
        self._read_at = time.monotonic()
        return TaskView(
            plan=task.plan,
            status=status,
            decisions=tuple(project.decisions(task.id)),
            handoff=None if status.live else project.handoff(task.id),
            passes=tuple(project.passes(task.id)),
            diagnosis=project.diagnosis(task.id),
            constraints=tuple(each for each in project.constraints() if each.scope == scope),
            lineage=tuple(project.lineage(task.id)),
            is_applied=not status.live and (task.rechecks or task.id) in project.applied_tasks(),
        )


def _stage(status: Status) -> object:
    """While this stays the same, only trials arrive."""
    return status.state, status.activity, status.budget.passes, status.verdict


class SnapshotReader:
    """A reader finds what has changed since its last snapshot. It blocks, so it is called off the event loop."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._reading = threading.Lock()
        self._task_reader: _TaskReader | None = None
        self._campaigns = CampaignReader(project)
        self._known: set[str] | None = None
        self._live: dict[str, Status | None] = {}
        self._looked_at = -math.inf
        self._standings: dict[str, dict[int, bool]] = {}
        """Of each live task's rewrites, whether its result has been told."""
        self._news: list[tuple[Status, Descendant]] = []

    def read(self, task_id: str | None) -> Snapshot:
        with self._reading:
            if task_id is None:
                self._task_reader = None
            elif self._task_reader is None or self._task_reader.task_id != task_id:
                self._task_reader = _TaskReader(self._project, task_id)
            task = self._task_reader.read() if self._task_reader else None
            questions = tuple(self._project.questions())
            changes = self._changes(task.status if task else None, questions)
            campaigns = self._campaigns.read()
            changes = tuple(each for each in changes if self._is_news(each))
            news, self._news = tuple(self._news), []
            ended = (self._project.handoff(status.task_id) for status in changes if not status.live)
            return Snapshot(task, questions, changes, tuple(filter(None, ended)), news, campaigns)

    def _is_news(self, status: Status) -> bool:
        """A campaign tells of its own tasks. One that the user opens again afterwards is as any other."""
        if status.task_id in self._campaigns.task_ids:
            if not status.live:
                self._campaigns.ended(status.task_id)
            return False
        # A campaign names a task a moment after making it.
        return not (
            status.state == "starting" and any(each.state == "running" for each in self._campaigns.live.values())
        )

    def _changes(self, shown: Status | None, questions: tuple[Approval, ...]) -> tuple[Status, ...]:
        ids = self._project.task_ids()
        live = [shown.task_id] if shown and shown.live else []
        if self._known is not None:
            self._live |= dict.fromkeys(each for each in reversed(ids) if each not in self._known)
            live += (each.task_id for each in questions if each.task_id)
            if time.monotonic() - self._looked_at > _STALE_SECONDS:
                self._looked_at = time.monotonic()
                live += (each for each in ids[:_REOPENABLE] if self._project.task(each).state in LIVE_STATES)
        self._known = set(ids)
        self._live = dict.fromkeys(live) | self._live
        changes = []
        for task_id, before in list(self._live.items()):
            status = shown if shown and shown.task_id == task_id else self._project.status(task_id)
            if before is None or before.state != status.state:
                changes.append(status)
            if before is None or _stage(before) != _stage(status):
                self._note_rewrites(status)
            self._live[task_id] = status
            if not status.live:
                del self._live[task_id]
        return tuple(changes)

    def _note_rewrites(self, status: Status) -> None:
        lineage = self._project.lineage(status.task_id)
        settled = {each.id: each.standing not in ("waiting", "running") for each in lineage}
        told = self._standings.setdefault(status.task_id, {number: True for number in settled if settled[number]})
        self._news += ((status, each) for each in lineage if told.get(each.id) != settled[each.id])
        told |= settled
