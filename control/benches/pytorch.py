"""Scores from whole calls of PyTorch code, each candidate in a process of its own."""

import math
import operator
import statistics
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from ...kernels.gpu.tensor_rate import build_tensor_rate
from ...kernels.pytorch.client import CUDA_CARD, Judge
from ...kernels.pytorch.device import PyTorchDevice, fingerprint_of
from ...kernels.pytorch.drop_in.module import Served
from ...kernels.pytorch.floor import floor_of, output_ms, uses_tensor_cores
from ...kernels.pytorch.messages import MODES, Code, Facts, Mode, Probed
from ...kernels.pytorch.target import read_pytorch_target, require_torch
from ...kernels.scoring import mean_ms, score_ms
from ...kernels.target.space import Shape
from ...records.base import Configuration
from ...records.build import CompilerInfo
from ...records.device import Measurement
from ...records.diagnosis import Ceilings
from ...records.errors import InfrastructureError
from ...records.plan import INDUCTOR, Plan
from ...records.protocols import Backend
from ...records.pytorch import Floor, ModeTime, PyTorchReport
from ...records.rewrite import rewrite_of
from ...records.task import Environment, Obstacle
from ...records.trial import Outcome, Trial
from ...search import ParamSpace
from ...system.scratch import Scratch
from ..confirm.pytorch import PyTorchComparison
from ..planning.machine import host_environment
from ..planning.pytorch import plan_pytorch
from ..task.pytorch_results import PyTorchResults, results_of, save_results
from ..task.run import Mark, OpenPass, Run
from ..task.verdict import BLOCKS
from .base import Baseline, Bench, contention_on, search_space
from .inductor import inductor_source
from .tuned_function import TunedFunction

SAMPLES = 9
MODE_SHARE = 0.4  # Of the search's time, for each of torch's compiles.
CLOSE_MODE = 1.25  # A mode that is slower than this on every shape need not be timed again.
INDUCTOR_SECONDS = 30.0  # Its code comes from the cache that the compile has just filled.


class PyTorchBench(Bench):
    """This bench scores a configuration by the time of a whole call. It keeps the task's `PyTorchResults` too."""

    def __init__(self, run: Run, backend: Backend) -> None:
        self._ledger, self._task, self._plan = run.ledger, run.task, run.task.plan
        self._backend = backend
        self._card = backend.device()
        self._scratch = Scratch()
        self._devices: list[PyTorchDevice] = []
        self._facts: Facts | None = None
        self._modes: dict[Mode, Outcome] = {}
        self._best_ms: dict[int, float] = {}
        self._measure_seconds = 0.0
        self._ceilings = Ceilings()

    @property
    def width(self) -> int:
        """The first sweep asks before the judge has started, which itself keeps the loads within the card's memory."""
        return min(self._facts.slots, self._cores) if self._facts else self._cores

    def preflight(self) -> tuple[Plan, Environment]:
        target, host = read_pytorch_target(Path(self._plan.file)), host_environment()
        self._info, self._cores = self._card.probe(), host.cores
        torch = require_torch(target.python)
        self._problem = target.problem(self._task.request.l2)
        self.function = self._function = TunedFunction(target, self._device_for(target.space.shapes, target.python))
        self._plan = plan_pytorch(self._task.request, target, self._plan.target, self._plan.budget)
        self._all = range(len(self._plan.shapes))
        compiler = CompilerInfo(name="PyTorch", version=torch.release, path=str(torch.folder), architectures=())
        machine = host.replace(arch=self._info.limits.arch, compiler=compiler, device=self._info)
        return self._plan, machine.replace(conditions=self._card.conditions(), sources=target.hashes)

    def _device_for(self, shapes: Sequence[Shape], python: str) -> PyTorchDevice:
        budget, problem = self._plan.budget, replace(self._problem, shapes=tuple(each.sizes for each in shapes))
        (folder := self._scratch.path / str(len(self._devices))).mkdir()
        judge = Judge(python, problem, folder, self._backend.pytorch_card or CUDA_CARD, budget.launch_seconds)
        self._devices.append(PyTorchDevice(judge, shapes, self._card.exclusive, budget.compile_seconds))
        return self._devices[-1]

    def space(self) -> ParamSpace:
        return search_space(self._function.target.space)

    def prune(self, params: Configuration) -> Outcome | None:
        violation = self._function.source_of(params).space.violation(params)
        return Outcome(status="pruned", detail=violation, cause="restriction") if violation else None

    def score_baseline(self) -> Baseline:
        """A later runner keeps an earlier one's choice of mode, with which its trials were compared."""
        target, device, earlier = self._function.target, self._function.device, results_of(self._ledger, self._task.id)
        seconds = self._plan.budget.minutes * 60 / self._task.request.shares
        deadline = time.monotonic() + seconds
        self._facts = facts = device.start()
        self._measure_ceilings(facts)
        failed = [each.mode for each in earlier.report.modes if not each.time_ms] if earlier else []
        for mode in target.modes:
            if mode in failed:
                continue
            # One at a time, since max-autotune chooses its kernels by timing them.
            limit_s = (
                None if mode == "eager" or earlier else min(self._plan.budget.compile_seconds, MODE_SHARE * seconds)
            )
            self._modes[mode] = outcome = self._score(self._code_in(mode), limit_s=limit_s, in_full=True)
            if outcome.status != "ok" and (mode == "eager" or earlier):
                return Baseline(target.in_mode(mode), outcome)
        fastest = earlier.served[1].code.mode if earlier else min(self._modes, key=lambda mode: self._modes[mode].cost)
        results = earlier or self._first_results(facts, fastest)
        save_results(self._ledger, self._task.id, results)
        if self._plan.passes[-1].approach == INDUCTOR and not earlier:
            limit_s = min(INDUCTOR_SECONDS, (deadline - time.monotonic()) / 2)
            found = inductor_source(device, self._problem, self._modes, results.report.floor, limit_s)
            save_results(self._ledger, self._task.id, results.replace(inductor=found))
        device.keep_only(self._rivals())
        return Baseline(target.in_mode(fastest), self._modes[fastest])

    def _code_in(self, mode: Mode) -> Code:
        return replace(self._problem.original, mode=mode)

    def _rivals(self) -> list[Code]:
        working = {mode: each.samples_ms for mode, each in self._modes.items() if each.status == "ok"}
        times = {mode: [statistics.median(ms) for ms in samples.values()] for mode, samples in working.items()}
        best = [min(column) for column in zip(*times.values(), strict=True)]
        ratios = {mode: min(map(operator.truediv, own, best)) for mode, own in times.items()}
        return [self._code_in(mode) for mode in MODES if ratios.get(mode, math.inf) < CLOSE_MODE]

    def _measure_ceilings(self, facts: Facts) -> None:
        with suppress(InfrastructureError):
            self._ceilings = self._card.ceilings()
            if uses_tensor_cores(facts):
                with closing(self._backend.compiler()) as compiler:
                    rate = self._card.tensor_gflop_s(build_tensor_rate(compiler, self._info.limits.arch))
                self._ceilings = self._ceilings.replace(tensor_gflop_s=rate)

    def _first_results(self, facts: Facts, fastest: Mode) -> PyTorchResults:
        shapes, code, samples = self._plan.shapes, self._code_in(fastest), self._modes[fastest].samples_ms
        timed = [at for at in self._all if shapes[at].timed]
        slowest = max(timed, key=lambda at: statistics.median(samples[shapes[at].label]))
        floors = [floor for at in timed if (floor := floor_of(facts, at, self._ceilings))]
        floor = None
        if len(floors) == len(timed):
            time_ms = mean_ms(self._plan.timed_shapes, [each.time_ms for each in floors])
            floor = Floor(time_ms=time_ms, bound_by=floors[timed.index(slowest)].bound_by)
        report = PyTorchReport(
            settings=_settings_text(facts),
            modes=tuple(
                ModeTime(mode=mode, time_ms=each.score, why_not=each.detail, load_seconds=each.compile_seconds)
                for mode, each in self._modes.items()
            ),
            floor=floor,
            shape=shapes[slowest].label,
            kernels=self._function.kernels(code, slowest),
        )
        # It is the user's own code, which torch.compile follows into either value of `training`.
        own = Probed(probes=0, training=(True, False), weights={name: name for name in facts.weights})
        served = {1: Served(code, tuple(self._all), own, self._function.device.synchronises(code))}
        return PyTorchResults(problem=self._problem, facts=facts, report=report, served=served)

    def score(self, params: Configuration) -> Outcome:
        code = self._function.code_of(params)
        try:
            return self._score(code, self._allows_lower_precision(params))
        finally:
            self._function.device.unload(code)

    def _score(
        self, code: Code, lower_precision: bool = False, limit_s: float | None = None, in_full: bool = False
    ) -> Outcome:
        device, fingerprint = self._function.device, fingerprint_of(code)
        if isinstance(seconds := device.load(code, self._all, limit_s), Outcome):
            return seconds.replace(fingerprint=fingerprint)
        started = time.monotonic()
        found = device.measure(code, self._all, SAMPLES, None if in_full else dict(self._best_ms), lower_precision)
        if in_full:
            self._measure_seconds = max(self._measure_seconds, time.monotonic() - started)
        if not isinstance(found, Measurement):
            return found.replace(fingerprint=fingerprint, compile_seconds=seconds)
        for at, shape in enumerate(self._plan.shapes):
            if shape.timed:
                own = statistics.median(found.samples_ms[shape.label])
                self._best_ms[at] = min(own, self._best_ms.get(at, math.inf))
        score = score_ms(self._plan.shapes, found.samples_ms)
        outcome = Outcome(status="ok", score=score, samples_ms=found.samples_ms, conditions=self._card.conditions())
        return outcome.replace(fingerprint=fingerprint, compile_seconds=seconds)

    def _allows_lower_precision(self, params: Configuration) -> bool:
        number = rewrite_of(params)
        return self._function.rewrites[number].lower_precision if number else self._task.request.lower_precision

    def baseline_evidence(self, outcome: Outcome) -> Iterator[Mark]:
        yield "static", "passed", ""
        if outcome.status != "ok":
            yield (
                "compile" if outcome.status == "compile_failed" else "check",
                "failed",
                f"the baseline: {outcome.detail}",
            )
            return
        yield "compile", "passed", ""
        yield "proof", "passed", ""
        yield "check", "passed", "each trial"
        yield "time", "passed", f"{self._task.request.l2} L2"

    def trial_evidence(self, champion: Trial, trials: Iterable[Trial]) -> Iterator[Mark]:
        statuses = [trial.status for trial in trials]
        yield "static", "passed", f"{statuses.count('pruned')} pruned"
        yield "compile", "passed", f"{statuses.count('compile_failed')} failed"

    def reserve_seconds(self, params: Configuration) -> float:
        """Both sides of each block and about as many probes, and as much again for a table."""
        loading = 2 * (self._modes["eager"].compile_seconds or 0.0) + 5
        needed = (loading + 3 * BLOCKS * self._measure_seconds) * (2 if self._plan.seeks_table else 1)
        return min(needed, self._plan.budget.minutes * 60 / 2)

    def cancel(self) -> None:
        self._function.device.interrupt()

    def comparison(self, run: Run, current: OpenPass) -> PyTorchComparison:
        assert self._facts is not None
        python = self._function.target.python
        return PyTorchComparison(
            run,
            current,
            self._function.device,
            self._function.code_of,
            self._allows_lower_precision,
            rivals=self._rivals(),
            shipped=frozenset(fingerprint_of(self._code_in(mode)) for mode in self._modes),
            least_ms=[output_ms(call, self._ceilings, self._info.l2_bytes) for call in self._facts.calls],
            conditions=self._card.conditions,
            device_for=lambda sizes: self._device_for([Shape(each) for each in sizes], python),
        )

    def contention(self) -> Obstacle | None:
        return contention_on(self._card)

    def close(self) -> None:
        for device in (*self._devices, self._card):
            device.close()
        self._scratch.remove()


def _settings_text(facts: Facts) -> str:
    kinds = {"matrix products": facts.tf32_matmul, "convolutions": facts.tf32_convolution}
    allowed = " and ".join(kind for kind, is_allowed in kinds.items() if is_allowed)
    words = [f"TF32 is allowed in {allowed}" if allowed else "TF32 is not allowed"]
    words += [] if facts.training is None else [f"the module is in {'training' if facts.training else 'eval'} mode"]
    return "; ".join(
        [*words, f"the reference is eager in {' or '.join(sorted({each.reference for each in facts.calls}))}"]
    )
