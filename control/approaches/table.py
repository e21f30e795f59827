"""Which approaches a task takes, and in what order."""

from collections.abc import Iterator

from ...records.plan import CONTROLS, INDUCTOR
from ..benches.base import Bench
from ..task.approvals import Gate
from ..task.run import Run
from .base import Approach
from .parameters import Parameters


def approaches_for(run: Run, gate: Gate, bench: Bench) -> Iterator[Approach]:
    """The less usual ones are imported only by a task that needs them."""
    passes = run.task.plan.passes
    searching = not run.ledger.rewrites(run.task.id)  # The first rewrite ends the search for good.
    if searching and passes[0].approach != CONTROLS:
        yield Parameters(run, gate, bench, passes[0].approach)
    if searching and passes[-1].approach == CONTROLS and bench.kernel:
        from .compiler_controls import CompilerControls

        yield CompilerControls(run, gate, bench, bench.kernel.builder.target)
    if searching and passes[-1].approach == INDUCTOR and bench.function:
        from .inductor import InductorKernels

        yield InductorKernels(run, gate, bench, bench.function)
    if (run.task.request.rewrites or not searching) and (tuned := bench.kernel or bench.function):
        from .rewrites.approach import Rewrites

        yield Rewrites(run, gate, bench, tuned, approved=searching)
