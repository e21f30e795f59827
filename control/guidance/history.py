"""What a project's earlier tasks have shown of one target, as its files stand today."""

from dataclasses import dataclass, field

from ...records.base import changes, describe
from ...records.diagnosis import Profile, Remembered
from ...records.task import Task
from ...records.trial import Trial
from ..project.project import Project
from ..task.formatting import counts_text, interval_text, score_text
from .subject import Subject

_MAX_TASKS = 20


@dataclass
class History:
    """A history holds only what still applies: a task whose sources have changed since is named and not used."""

    trials: list[Trial] = field(default_factory=list)
    """Those of the target's own source that were timed, or failed on their way to it."""
    champion: Trial | None = None
    """Of the latest task that has a working baseline, timed or not."""
    is_timed: bool = False
    profile: Profile | None = None
    constraints: list[Remembered] = field(default_factory=list)
    arch: str | None = None
    task_id: str | None = None
    """The latest that timed it."""
    seconds_a_trial: float | None = None
    lines: list[str] = field(default_factory=list)

    @property
    def has_counters(self) -> bool:
        return self.profile is not None and self.profile.basis == "counters"


def read_history(project: Project, subject: Subject) -> History:
    history = History()
    tasks = (task for task in map(project.task, project.task_ids()) if task.plan.file == subject.plan.file)
    used: set[str] = set()
    for _, task in zip(range(_MAX_TASKS), tasks, strict=False):
        if task.environment is None:
            continue
        if _is_stale(task, subject):
            history.lines.append(f"Task {task.id} is left out, since the source has changed.")
        elif _add(project, history, task):
            used.add(task.id)
    history.constraints = [each for each in project.constraints() if each.task_id in used]
    return history


def _is_stale(task: Task, subject: Subject) -> bool:
    then = task.environment.sources if task.environment else {}
    now = subject.target.tree.hashes if subject.target else {}
    return any(then.get(str(path)) != digest for path, digest in now.items())


def _add(project: Project, history: History, task: Task) -> bool:
    """Tasks come newest first."""
    trials = {each.id: each for each in project.trials(task.id)}
    if 1 not in trials or trials[1].status != "ok":
        return False
    plan, won = task.plan, [each for each in project.passes(task.id) if each.promoted and each.finalist]
    champion = trials[won[-1].finalist.trial] if won and won[-1].finalist else trials[1]
    is_timed = plan.evidence != "compile_only"
    scores = [score_text(each.score, plan.objective, plan.metric) for each in (trials[1], champion)]
    line = f"Task {task.id} ({plan.evidence.replace('_', '-')}; trials: {counts_text(project.status(task.id).counts)})"
    line += f": the baseline scored {scores[0]}"
    if won:
        line += f", and the champion ({describe(changes(champion.params, trials[1].params))}) {scores[1]}"
        handoff = project.handoff(task.id)  # The last pass's speed-up is only over the champion before it.
        line += f", {interval_text(handoff.speedup)}" if handoff and handoff.speedup else ""
    if is_rewritten := bool(champion.variant.rewrite):
        line += f". This guidance is about the source, which lacks that rewrite until `mctl apply {task.id}`"
        own = (trials[each.finalist.trial] for each in reversed(won) if each.finalist)
        champion = next((each for each in own if not each.variant.rewrite), trials[1])
    history.lines.append(line + ".")
    if history.champion is None or (is_timed and not history.is_timed):
        history.champion, history.arch = champion if is_timed else trials[1], task.environment and task.environment.arch
    if not is_timed:
        return True
    history.trials += (each for each in trials.values() if not any(each.variant))
    history.is_timed, history.task_id = True, history.task_id or task.id
    if history.seconds_a_trial is None and len(trials) > 2:
        history.seconds_a_trial = task.seconds_used / len(trials)
    found = project.kept_profile(task.id, champion) if is_rewritten else project.champion_profile(task.id)
    if found and (history.profile is None or (found.basis == "counters" and not history.has_counters)):
        history.profile = found
    return True
