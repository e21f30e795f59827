"""The step that follows a search on several shapes: a table by shape, or the reason that there is none."""

from ...records.errors import InfrastructureError
from ...records.table import TableResult
from ..benches.base import Bench
from ..benches.tuned_kernel import keep_cubin
from ..confirm.kernel import KernelComparison
from ..confirm.table import EntryPass, TableConfirmation, exact_table
from ..task.run import Run
from ..task.tables import gain_text, save_table


def settle_table(run: Run, bench: Bench) -> None:
    """The baseline must have been scored."""
    result = _conclude(run, bench)
    for each in result.dispatch.configurations if result.dispatch else ():
        if bench.kernel and (trial := run.ledger.trial(run.task.id, each.trial)):
            keep_cubin(run, bench.kernel, trial)
    with run.ledger.together():
        save_table(run.ledger, run.task.id, result)
        if table := result.dispatch:
            trials = ", ".join(str(each.trial) for each in table.configurations)
            run.decide(f"A table by shape: trials {trials}", f"{gain_text(table, table.speedup)} against the champion")
        else:
            run.decide("No table by shape", result.why_not)


def _conclude(run: Run, bench: Bench) -> TableResult:
    """A confirmation that loses its card begins again on the next."""
    if bench.function:
        from ..confirm.pytorch import PyTorchComparison
        from ..confirm.pytorch_table import PyTorchTableConfirmation

        whole = bench.comparison(run, EntryPass(run))
        assert isinstance(whole, PyTorchComparison)
        return PyTorchTableConfirmation(run, whole).conclude()
    while isinstance(comparison := bench.comparison(run, EntryPass(run)), KernelComparison):
        try:
            return TableConfirmation(run, comparison).conclude()
        except InfrastructureError:
            if not comparison.lost_card():
                raise
        run.go_on_without(bench.absences())
    return exact_table(run)
