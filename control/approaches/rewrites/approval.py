"""What a rewrite's pass asks before it runs, and the evidence that it owes."""

from collections.abc import Sequence

from ....kernels.languages import language_named
from ....kernels.target.model import Target
from ....records.approval import Action, Question
from ....records.plan import SWEEP, PlannedPass
from ....records.rewrite import Rewrite
from ....records.task import Task
from ...benches.placement_approval import located_question
from ...planning.approval import question_for, with_profiler
from ...planning.passes import rewrite_evidence


def planned_pass(task: Task, rewrite: Rewrite) -> PlannedPass:
    owed = rewrite_evidence(task.plan.expected_evidence, task.plan.evidence == "measured")
    is_counted = rewrite.from_rewriter or rewrite.model_written  # A model cannot escape a dead end by a new name.
    approach = language_named(rewrite.language).rewrite_approach if is_counted else rewrite.name
    return PlannedPass(approach=approach, trials=rewrite.last_trial, expected_evidence=owed)


def rewrite_question(task: Task, rewrite: Rewrite, target: Target, trials: int, rivals: Sequence[Target]) -> Question:
    """`rivals` are the baseline's and the champion's targets, which this runner has yet to get approved."""
    assert task.environment is not None and task.plan.question is not None
    environment, first = task.environment, task.plan.question
    request = task.request.replace(compare=None, profile=False, rewrites=0)
    minutes = max(0.1, round(task.plan.budget.minutes - task.seconds_used / 60, 1))
    budget = task.plan.budget.replace(trials=trials, minutes=minutes)
    sweep = [PlannedPass(approach=SWEEP, trials=trials, expected_evidence=())]
    arch = environment.arch or ""
    own, *others = (
        question_for(
            request, each, rewrite.name, budget, sweep, (each is target and each.arch) or arch, environment.device
        )
        for each in (target, *rivals)
    )
    actions = [own.actions[0].replace(why="build the rewrite's candidates"), *own.actions[1:]]
    if rewrite.model_written:
        why = f"try code that a model wrote ({rewrite.by})"
        is_python = language_named(rewrite.language).runs_user_python
        risk = "it is Python" if is_python else "device code can crash or stall the GPU worker"
        command = ("rewrite", str(target.tree.main))
        actions.insert(0, Action(kind="execute", command=command, why=why, risk=risk, bound="this pass"))
    actions[0] = actions[0].replace(diff=rewrite.diff)
    for action in (action for each in others for action in each.actions if action.part_of != "end_to_end"):
        if action.command not in [each.command for each in actions]:
            again = action.replace(why="the baseline or the champion, to compare with", bound="one configuration")
            actions.append(action if action.kind == "execute" else again)
    question = Question(
        title=f"Try rewrite #{rewrite.id} of {task.plan.target}: {rewrite.name}",
        actions=tuple(actions),
        space=own.space,
        check=first.check and first.check + ("; lower precision is allowed" if rewrite.lower_precision else ""),
        sources={path: digest for each in (own, *others) for path, digest in each.sources.items()},
    )
    question = with_profiler(question, task)
    return located_question(question, environment, place.ray) if (place := task.request.placement) else question
