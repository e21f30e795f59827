"""Comparing a PyTorch finalist: probes, and then paired blocks of the very module that the user would import."""

import random
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from ...kernels.pytorch.device import PyTorchDevice
from ...kernels.pytorch.drop_in.module import Served, drop_in
from ...kernels.pytorch.messages import Code
from ...records.base import Configuration
from ...records.device import Conditions, Measurement
from ...records.errors import InputError
from ...records.trial import Outcome, Trial, Verdict
from ..task.pytorch_results import PyTorchResults, results_of, save_results
from ..task.run import OpenPass, Run
from ..task.verdict import throttled
from .finalist import (
    WITHIN_REACH,
    Comparison,
    RejectedError,
    RivalRejectedError,
    SuspectError,
    Timing,
    Wording,
    baseline_failed,
)
from .rounds import Round, timing_of

BLOCK_SAMPLES = 5
_REASON_CHARACTERS = 500
_WORDING = Wording(
    difference="other code or other arguments",
    score="time",
    pair="paired block",
    pairs="paired blocks",
    recheck="as a drop-in, in every paired block",
    all_failed="every finalist proved wrong",
)


@dataclass
class PyTorchComparison(Comparison[Round]):
    """This is the `Comparison` of code that is timed whole."""

    run: Run
    current: OpenPass
    device: PyTorchDevice
    code_of: Callable[[Configuration], Code]
    allows_lower_precision: Callable[[Configuration], bool]
    rivals: Sequence[Code]
    """Of torch's modes, those that may be the fastest."""
    shipped: frozenset[str]
    """The fingerprints of them all."""
    least_ms: Sequence[float]
    """For each shape, the time that it takes just to write the outputs."""
    conditions: Callable[[], Conditions]
    device_for: Callable[[Sequence[Configuration]], PyTorchDevice]
    """A new one, for other sizes than the target's."""
    wording: Wording = _WORDING
    reach: float = WITHIN_REACH

    def __post_init__(self) -> None:
        self._shapes = self.run.task.plan.shapes
        self._all = tuple(range(len(self._shapes)))

    @property
    def results(self) -> PyTorchResults:
        results = results_of(self.run.ledger, self.run.task.id)
        assert results is not None
        return results

    def is_shipped(self, trial: Trial) -> bool:
        return trial.fingerprint in self.shipped

    @contextmanager
    def recheck(self, champion: Trial, finalist: Trial, seeds: random.Random) -> Iterator[None]:
        self.run.call(self.device.keep_only, self.rivals)
        self._finalist = self.as_drop_in([self.probe(finalist, self.current)])
        self._champion = self.as_drop_in([self.results.served[champion.id]]) if champion.id != 1 else None
        yield

    def probe(self, trial: Trial, evidence: OpenPass) -> Served:
        """Raises RejectedError."""
        run, code = self.run, self.code_of(trial.params)
        run.update(state="confirming", activity=f"checking trial {trial.id} on other data and weights")
        consent = self.allows_lower_precision(trial.params)
        if isinstance(found := run.call(self.device.measure, code, self._all, BLOCK_SAMPLES, None, consent), Outcome):
            raise RejectedError(found)
        probed = run.call(self.device.probe, code, self._all, consent)
        if isinstance(probed, Outcome):
            evidence.mark("unseen", "failed", probed.detail)
            raise RejectedError(probed)
        evidence.update(probes=probed.probes, lower_precision=probed.lower_precision)
        evidence.mark("unseen", "passed", f"{probed.probes} probes")
        evidence.mark("precision", "passed", "lower, by the user's consent" if probed.lower_precision else "")
        results, served = self.results, Served(code, self._all, probed, self.device.synchronises(code))
        save_results(run.ledger, run.task.id, results.replace(served=results.served | {trial.id: served}))
        run.call(self.device.keep_only, self.rivals)
        return served

    def as_drop_in(self, served: Sequence[Served]) -> Code:
        """Its guards and its custom op cost time too."""
        results = self.results
        try:
            text = drop_in(results.problem, results.facts, served, about=())
        except InputError as error:
            raise RejectedError(
                Outcome(status="compile_failed", detail=f"it has no drop-in: {error.problem}")
            ) from None
        return replace(results.problem.original, text=text, keywords={})

    def pair(self, rival: Trial | None, finalist: Trial, rival_first: bool) -> Round:
        return self.round(self._champion if rival else None, self._finalist, rival_first)

    def round(self, rival: Code | None, finalist: Code, rival_first: bool) -> Round:
        order = [rival] if rival else list(self.rivals)
        order.insert(place := len(order) if rival_first else 0, finalist)
        # The probes have judged the precision of each, with or without consent.
        may_be_lower, results = any(each.probed.lower_precision for each in self.results.served.values()), []
        for index, code in enumerate(order):
            found = self.run.call(self.device.measure, code, self._all, BLOCK_SAMPLES, None, may_be_lower)
            if isinstance(found, Measurement):
                results.append(found)
            elif index == place:
                raise RejectedError(found.replace(detail=f"as a drop-in, {found.detail}"))
            else:
                raise RivalRejectedError(found) if rival else baseline_failed(found, "look for a race")
        self.run.meet(throttled(conditions := self.conditions()))
        results[-1] = results[-1].replace(conditions=conditions)
        own = results.pop(place)
        return Round(rival_first, results, own)

    def timing(self, pairs: Sequence[Round]) -> Timing:
        return timing_of(self._shapes, pairs)

    def final_checks(self, finalist: Trial, verdict: Verdict, overall: Timing) -> None:
        if verdict != "improved":
            limit_s = self.run.task.plan.budget.compile_seconds
            if isinstance(
                why := self.run.call(self.device.ask, self._finalist, "drop_in:fallback_reason", limit_s), str
            ):
                detail = f"its drop-in runs the original in its place: {why[:_REASON_CHARACTERS]}"
                raise RejectedError(Outcome(status="compile_failed", detail=detail))
        elif finalist.variant.rewrite:
            self._require_plausible(overall)

    def _require_plausible(self, overall: Timing) -> None:
        for shape, least in zip(self._shapes, self.least_ms, strict=True):
            if not shape.timed:
                continue
            sides = ((block.baseline_samples_ms, block.finalist_samples_ms) for block in overall.blocks)
            old, new = (
                statistics.median(ms for each in side for ms in each[shape.label]) for side in zip(*sides, strict=True)
            )
            if new < least <= old:  # A baseline under it too returns a view, and writes nothing.
                why = f"{new:.3g} ms is above the card's ceiling, since writing the outputs takes {least:.3g}"
                self.current.mark("ceiling", "failed", why)
                raise SuspectError(why)
        self.current.mark("ceiling", "passed", "")
