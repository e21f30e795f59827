"""What a rewrite's pass asks before it runs, and the evidence that it owes."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from ....kernels.languages import language_named
from ....kernels.pytorch.source import TunableSource
from ....kernels.pytorch.target import PyTorchTarget
from ....kernels.target.model import Target
from ....ledger import Ledger
from ....records.approval import Action, Question
from ....records.plan import SWEEP, Budget, PlannedPass
from ....records.rewrite import Rewrite
from ....records.task import Task
from ...benches.placement_approval import located_question
from ...planning.approval import question_for, with_profiler
from ...planning.passes import rewrite_evidence
from ...planning.pytorch import benchmark_action, run_action, space_text
from .intake import Base, Rewritten, source_path
from .languages import rewrite_language_named


def planned_pass(task: Task, rewrite: Rewrite) -> PlannedPass:
    owed = rewrite_evidence(task.plan.expected_evidence, task.plan.evidence == "measured")
    is_counted = rewrite.from_rewriter or rewrite.model_written  # A model cannot escape a dead end by a new name.
    approach = rewrite_language_named(rewrite.language).rewrite_approach if is_counted else rewrite.name
    return PlannedPass(approach=approach, trials=rewrite.last_trial, expected_evidence=owed)


def rewrite_question(
    ledger: Ledger,
    task: Task,
    rewrite: Rewrite,
    trials: int,
    own: Rewritten,
    base: Base,
    champions: Sequence[Rewritten],
) -> Question:
    """This runner has yet to get the baseline and the earlier champions approved too."""
    assert task.plan.question is not None
    minutes = max(0.1, round(task.plan.budget.minutes - task.seconds_used / 60, 1))
    budget = task.plan.budget.replace(trials=trials, minutes=minutes)
    if isinstance(own, Target):
        rivals = [each for each in (base, *champions) if isinstance(each, Target)]
        question = _kernel_question(task, rewrite, own, budget, rivals)
    else:
        assert isinstance(base, PyTorchTarget)
        question = _pytorch_question(source_path(ledger, task.id, rewrite), rewrite, own, budget, base)
    check = task.plan.question.check
    question = question.replace(
        title=f"Try rewrite #{rewrite.id} of {task.plan.target}: {rewrite.name}",
        check=check and check + ("; lower precision is allowed" if rewrite.lower_precision else ""),
    )
    assert task.environment is not None
    question, place = with_profiler(question, task), task.request.placement
    return located_question(question, task.environment, place.ray) if place and task.plan.has_kernel else question


def _pytorch_question(
    path: Path, rewrite: Rewrite, own: TunableSource, budget: Budget, base: PyTorchTarget
) -> Question:
    why = f"try code that a model wrote ({rewrite.by})" if rewrite.model_written else "try the rewrite"
    actions = (
        run_action(base, path, why, "this pass").replace(diff=rewrite.diff),
        run_action(
            base, base.source.path, "make the inputs, and compare with the baseline and the champion", "this pass"
        ),
        benchmark_action(own, budget),
    )
    sources = base.hashes | {str(path): hashlib.sha256(rewrite.text.encode(errors="replace")).hexdigest()}
    return Question(title="", actions=actions, space=space_text(own), sources=sources)


def _kernel_question(
    task: Task, rewrite: Rewrite, target: Target, budget: Budget, rivals: Sequence[Target]
) -> Question:
    environment = task.environment
    assert environment is not None
    request = task.request.replace(compare=None, profile=False, rewrites=0)
    sweep = [PlannedPass(approach=SWEEP, trials=budget.trials, expected_evidence=())]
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
    sources = {path: digest for each in (own, *others) for path, digest in each.sources.items()}
    return own.replace(actions=tuple(actions), sources=sources)
