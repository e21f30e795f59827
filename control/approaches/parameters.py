"""The search over the target's own parameters, and what earlier tasks suggest to it."""

from collections.abc import Sequence
from itertools import zip_longest

from ...ledger import Ledger
from ...records.base import Configuration
from ...records.plan import TORCH_MODES, PlannedShape
from ...records.rewrite import rewrite_of
from ...records.task import Task
from ...records.trial import Trial
from ...search import ParamSpace, make_strategy
from ..planning.request import changed_baseline
from .base import PlannedApproach
from .constraints import TaskConstraints
from .proposers import Listed, Proposer, SlowestFirst
from .steering import Steered

RECENT_TASKS = 20
BEST_OF_EACH = 3
HINT_SHARE = 0.2  # Of the trials. What won on another shape or card is a lead, and must not crowd out the search.


class Parameters(PlannedApproach):
    """This approach tries other values of the parameters: a search's, a comparison's one, or a profile's none."""

    def _shapes_sought(self) -> Sequence[PlannedShape]:
        plan = self._run.task.plan
        return plan.timed_shapes if plan.seeks_table else ()

    def _proposer(self, champion: Trial, constraints: TaskConstraints) -> Proposer:
        run = self._run
        request, plan = run.task.request, run.task.plan
        if request.compare is not None:
            return Listed([] if run.meter.trials_used > 1 else [changed_baseline(request.compare, plan)])
        if request.profile or not plan.parameters or self._name == TORCH_MODES:
            return Listed([])
        trials = max(planned.trials for planned in plan.passes if planned.approach == self._name)
        first = [plan.baseline]
        if plan.evidence == "measured":  # The others must repeat exactly, whatever the ledger holds.
            first += constraints.advise(_hints(run.ledger, run.task))
        target = self._bench.kernel and self._bench.kernel.builder.target

        weights = [shape.weight for shape in self._shapes_sought()]

        def search(space: ParamSpace) -> Proposer:
            name, seed = request.strategy, request.seed
            strategy = make_strategy(space, name, trials=trials, seed=seed, hints=first, shapes=weights)
            if strategy.name == "exhaustive" and plan.evidence == "measured":
                return SlowestFirst(strategy, self._bench.width)
            return strategy

        if target and plan.evidence == "measured" and request.strategy in ("auto", "model"):
            return run.call(Steered, search, target, request.seed)
        return run.call(lambda: search(self._bench.space()))


def _hints(ledger: Ledger, task: Task) -> list[Configuration]:
    """The best configurations of the same kernel, newest first. They are measured again like any other."""
    rankings: list[list[Configuration]] = []
    for task_id in ledger.task_ids(task.plan.kernel)[:RECENT_TASKS]:
        earlier = ledger.task(task_id)
        if earlier and earlier.id != task.id and earlier.plan.evidence == "measured":
            rankings.append([trial.params for trial in ledger.best_trials(task_id, BEST_OF_EACH)])
    names = task.plan.baseline
    found = (
        params for row in zip_longest(*rankings) for params in row if params is not None and not rewrite_of(params)
    )
    fitted = ({name: params.get(name, default) for name, default in names.items()} for params in found)
    distinct = {repr(params): params for params in fitted if params != names}
    return list(distinct.values())[: int(HINT_SHARE * task.plan.budget.trials)]
