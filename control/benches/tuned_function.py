"""What a task does with its PyTorch code beside scoring it: finding a trial's source, and the kernels that it runs."""

from ...kernels.pytorch.device import PyTorchDevice
from ...kernels.pytorch.messages import Code
from ...kernels.pytorch.source import TunableSource
from ...kernels.pytorch.target import MODE_PARAMETER, PyTorchTarget
from ...records.base import Configuration
from ...records.pytorch import KernelShare
from ...records.rewrite import Rewrite, rewrite_of
from ...records.trial import Trial
from ..task.pytorch_results import results_of
from ..task.run import Run

INDUCTOR_MARK: Configuration = {MODE_PARAMETER: "inductor"}
MAX_KERNELS = 8
_NAME_CHARACTERS = 100  # A template's name may fill a page.


class TunedFunction:
    """A tuned function is a task's own PyTorch code, together with Inductor's form of it and its rewrites."""

    def __init__(self, target: PyTorchTarget, device: PyTorchDevice) -> None:
        self.target = target
        self.device = device
        self.rewrites: dict[int, Rewrite] = {}
        self.inductor: TunableSource | None = None
        self._sources: dict[int, TunableSource] = {}

    def add(self, rewrite: Rewrite, source: TunableSource) -> None:
        self.rewrites[rewrite.id], self._sources[rewrite.id] = rewrite, source

    def source_of(self, params: Configuration) -> TunableSource:
        if number := rewrite_of(params):
            return self._sources[number]
        return self.inductor if self.inductor and INDUCTOR_MARK.items() <= params.items() else self.target.source

    def code_of(self, params: Configuration) -> Code:
        source = self.source_of(params)
        return self.target.code(params) if source is self.target.source else source.code(params)

    def kernels(self, code: Code, shape: int) -> tuple[KernelShare, ...]:
        """The longest, and then one line for all the others."""
        found = self.device.kernels(code, shape)
        named, rest = found[:MAX_KERNELS], found[MAX_KERNELS:]
        shares = [
            KernelShare(name=it.name[:_NAME_CHARACTERS], launches=it.launches, time_ms=it.time_ms) for it in named
        ]
        if rest:
            launches, time_ms = sum(each.launches for each in rest), sum(each.time_ms for each in rest)
            shares.append(KernelShare(name=f"{len(rest)} others", launches=launches, time_ms=time_ms))
        return tuple(shares)

    def kernels_of(self, run: Run, trial: Trial) -> tuple[KernelShare, ...]:
        results = results_of(run.ledger, run.task.id)
        assert results is not None
        shape = [each.label for each in run.task.plan.shapes].index(results.report.shape)
        run.update(activity=f"listing the kernels of trial {trial.id}")
        return run.call(self.kernels, self.code_of(trial.params), shape)
