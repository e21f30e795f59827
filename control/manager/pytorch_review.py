"""What the end of a PyTorch pass adds: the kernels of a new champion, or of a rewrite that lost."""

from contextlib import suppress

from ...records.diagnosis import Attempt, Diagnosis
from ..benches.tuned_function import TunedFunction
from ..diagnosis.pytorch import diagnose_pytorch
from ..task.pytorch_results import results_of, save_results
from ..task.run import OutOfTimeError, Run


def with_kernels(run: Run, function: TunedFunction | None, attempt: Attempt, found: Diagnosis) -> Diagnosis:
    """With no `function`, or no time, nothing runs."""
    candidate, kernels = attempt.candidate, ()
    if function and candidate and candidate.status == "ok" and (attempt.promoted or attempt.rewrite):
        with suppress(OutOfTimeError):
            kernels = function.kernels_of(run, candidate)
    results = results_of(run.ledger, run.task.id)
    assert results is not None
    if attempt.promoted:
        results = results.replace(report=results.report.replace(kernels=kernels))
        save_results(run.ledger, run.task.id, results)
    is_one_shape = len(run.task.plan.timed_shapes) == 1
    return diagnose_pytorch(found, attempt, results.report, () if attempt.promoted else kernels, is_one_shape)
