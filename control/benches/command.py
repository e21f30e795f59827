"""Scores from the user's own build and benchmark: every core builds, and one run at a time has the machine."""

import math
import re
import shutil
import statistics
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from ...kernels.command.builds import Builds, BuiltCopy, TrialFailedError, disk_errors
from ...kernels.command.check_proof import CheckProof
from ...kernels.command.metric import MetricReading
from ...kernels.command.reader import read_command_target
from ...kernels.command.runs import NoMetricError, Runs
from ...kernels.command.scheduler import Scheduler
from ...kernels.command.snapshot import Snapshot, hashes_of
from ...kernels.command.target import places
from ...kernels.expr import ExpressionError
from ...records.base import Configuration
from ...records.device import Conditions, DeviceInfo
from ...records.errors import InfrastructureError, InputError
from ...records.objectives import cost_of
from ...records.plan import Plan
from ...records.protocols import Backend
from ...records.task import Environment, Obstacle, Task
from ...records.trial import Outcome, Trial
from ...search import ParamSpace
from ...system.scratch import Scratch
from ...system.threads import in_background
from ..confirm.command import CHECKED_RUNS, CommandComparison
from ..confirm.finalist import WITHIN_REACH
from ..planning.command import SAMPLES, plan_command
from ..planning.machine import host_environment
from ..task.run import Mark, OpenPass, Run
from ..task.trial_summaries import inert_parameters
from ..task.verdict import BAND, BLOCKS
from .base import Baseline, Bench, contention_on, search_space

QUEUED_FOR_A_RUN = 1
RESERVE_MARGIN = 1.5
MOST_RESERVED = 0.75  # Of the time budget.
CONSTANT_AFTER = 16  # Distinct configurations with one and the same metric. The rest would have it too.
_MISSING = re.compile(r"No such file|No rule to make target|not a git repository|does not exist")
_NO_CARD = re.compile(
    r"driver version is insufficient|no CUDA-capable device|no NVIDIA driver|libcuda\.so[.\d]*: cannot open", re.I
)


class CommandBench(Bench):
    """This bench scores a configuration by the metric that the user's benchmark prints."""

    def __init__(self, task: Task, backend: Backend) -> None:
        self._request, self._plan = task.request, task.plan
        self._device = backend.device()
        self._info: DeviceInfo | None = None
        self._scheduler = Scheduler()
        self._scratch = Scratch()
        self._begun: set[str] = set()
        self._scored: dict[str, Outcome] = {}
        self._outputs: dict[str, str | None] = {}
        self._values: set[float] = set()
        self._spreads: list[float] = []
        self._best_cost = math.inf
        self._proof: CheckProof | None = None
        self._baseline: BuiltCopy | None = None
        self._reading: MetricReading | None = None
        # A later runner keeps an earlier one's choice, with which its trials were compared.
        self._shipped = task.plan.baseline

    @property
    def width(self) -> int:
        return self._builds.slots + QUEUED_FOR_A_RUN

    def preflight(self) -> tuple[Plan, Environment]:
        """The snapshot is taken before the question, so that what runs is what was approved."""
        probing = in_background(self._device.probe)
        self._target = target = read_command_target(Path(self._plan.file))
        commands = (target.build(target.baseline), target.run(target.baseline), target.check(target.baseline))
        for program in (words[0] for words in commands if words and "/" not in words[0]):
            if not shutil.which(program):
                fix = f"install it, or write ./{program} for a file of the repository"
                raise InfrastructureError(f"`{program}` is not on the PATH", fix)
        with self._scheduler.file_work(self._scheduler.generation), disk_errors():
            snapshot = Snapshot(target, self._scratch.path / "snapshot")
            hashes = hashes_of(target, snapshot.path)
        try:
            self._info = probing.result()
        except InfrastructureError:
            self._info = None  # The commands may need no GPU, and will say so if they do.
        budget = self._plan.budget
        self._runs = Runs(target, self._scheduler, budget.launch_seconds, self._exclusive)
        self._builds = Builds(target, snapshot, self._scheduler, budget.compile_seconds, self._runs.rehearse)
        self._plan = plan_command(self._request, target, self._plan.target, budget, hashes)
        return self._plan, host_environment().replace(device=self._info, conditions=self._conditions(), sources=hashes)

    def _exclusive(self) -> AbstractContextManager[None]:
        return self._device.exclusive() if self._info else nullcontext()

    def _conditions(self) -> Conditions | None:
        return self._device.conditions() if self._info else None

    def space(self) -> ParamSpace:
        return search_space(self._target.space)

    def prune(self, params: Configuration) -> Outcome | None:
        target = self._target
        if violation := target.space.violation(params):
            return Outcome(status="pruned", detail=violation, cause="restriction")
        try:
            target.derive(params)
        except ExpressionError as error:
            return Outcome(status="pruned", detail=error.args[0])
        return None

    def head_start(self, params: Configuration) -> None:
        self._begun.add(repr(params))
        self._builds.begin(params, self._scheduler.generation)

    def score_baseline(self) -> Baseline:
        target, generation = self._target, self._scheduler.generation
        proof = CheckProof(target, self._builds, self._runs, generation)
        try:
            # Never given up: it is run again after a candidate's crash.
            self._builds.begin(target.baseline, generation)
            with self._builds.shared(target.baseline, generation) as built:
                proof.on_nothing()
                self._baseline = built
                outcome = self._measured(built, target.baseline, generation, is_baseline=True)
                proof.on_built(built.copy)
        except NoMetricError as error:
            fix = "put the pattern's one group round the number that `run` prints"
            raise InputError.at(target.path, "command.metric", str(error), fix) from None
        except TrialFailedError as error:
            if self._info is None and _NO_CARD.search(error.outcome.log):
                fix = "run on a machine with an NVIDIA GPU and its driver"
                raise InfrastructureError(f"the benchmark needs a GPU, and none was found: {error}", fix) from None
            if not _MISSING.search(error.outcome.log):
                return Baseline(self._shipped, error.outcome)
            hint = f"the copy holds {target.repository.root}, less untracked programs: see `root` and `include`"
            return Baseline(self._shipped, error.outcome.replace(detail=f"{error} ({hint})"))
        proof.on_wrong()
        self._proof = proof
        if (needed := self._confirmation_seconds()) > (limit := self._plan.budget.minutes * 60):
            problem = f"a run takes {self._runs.run_seconds:.1f} s, so confirming a finalist would take {needed:.0f} s"
            fix = f"pass --minutes {math.ceil(3 * needed / 60)} or more, or shorten the benchmark"
            raise InputError(f"{problem}, and the whole budget is {limit:g} s", fix)
        return self._fastest_shipped(outcome)

    def _fastest_shipped(self, outcome: Outcome) -> Baseline:
        """`outcome` is that of the target's own baseline. A shipped configuration that fails is not one to beat."""
        target = self._target
        others = [self._shipped] if self._shipped in target.also_shipped else target.also_shipped
        working = [(params, found) for params in others if (found := self.score(params)).status == "ok"]
        if not (working and self._shipped in target.also_shipped):
            working.insert(0, (target.baseline, outcome))
        self._shipped, fastest = min(working, key=lambda pair: pair[1].cost)
        return Baseline(self._shipped, fastest)

    def score(self, params: Configuration) -> Outcome:
        generation = self._scheduler.generation
        try:
            with self._builds.shared(params, generation, begun=repr(params) in self._begun) as built:
                outcome = self._measured(built, params, generation)
        except TrialFailedError as error:
            return error.outcome
        self._require_a_metric(CONSTANT_AFTER)
        return outcome

    def _measured(self, built: BuiltCopy, params: Configuration, generation: int, is_baseline: bool = False) -> Outcome:
        fingerprint = self._builds.fingerprint(built, params)
        self._outputs[repr(params)] = built.outputs
        with self._runs.turn(generation):
            if twin := self._scored.get(fingerprint):
                detail = twin.detail or "the same built files and arguments as an earlier trial, so run once"
                return twin.replace(compile_seconds=built.seconds, detail=detail)
            try:
                outcome = Outcome(status="ok", score=self._sample(built, params, is_baseline), log=built.log)
            except TrialFailedError as error:
                if is_baseline:
                    raise
                outcome = error.outcome
                if outcome.status != "wrong":
                    self._require_a_sound_machine()
            outcome = outcome.replace(fingerprint=fingerprint, compile_seconds=built.seconds)
            outcome = outcome.replace(goal=self._target.metric.goal, conditions=self._conditions())
            self._scored[fingerprint] = outcome
            self._best_cost = min(self._best_cost, outcome.cost)
        return outcome

    def _sample(self, built: BuiltCopy, params: Configuration, is_baseline: bool) -> float:
        """A clear loser is run once."""
        readings = [self._runs.measure(built.copy, params, checked=True)]
        if is_baseline:
            self._reading = readings[0]
        if cost_of(readings[0].value, self._target.metric.goal) < self._best_cost * self._reach:
            readings += (self._runs.measure(built.copy, params, checked=False) for _ in range(SAMPLES - 1))
        values = [each.value for each in readings]
        self._values.update(values)
        if len(values) > 1:
            self._spreads.append(max(values) / min(values))
        return statistics.median(values)

    @property
    def _reach(self) -> float:
        """A whole program is noisier than a kernel, so what counts as close follows the spread of repeated runs."""
        return WITHIN_REACH * statistics.median(self._spreads or [1.0])

    def _require_a_sound_machine(self) -> None:
        """A failure counts against a candidate only if the baseline still works."""
        assert self._baseline is not None
        try:
            self._runs.measure(self._baseline.copy, self._target.baseline, checked=False)
        except TrialFailedError as error:
            problem = f"the baseline worked before and now fails too ({error.outcome.status}: {error})"
            raise InfrastructureError(problem, "check the machine; if it is well, look for a race") from None

    def _require_a_metric(self, configurations: int) -> None:
        working = sum(each.status == "ok" for each in list(self._scored.values()))
        if working >= configurations and len(self._values) == 1:
            problem = f"it is {min(self._values):g} in every run of {working} configurations, so it tells nothing apart"
            fix = "match the measured figure, print it with more digits, or check that the parameters reach it"
            raise InputError.at(self._target.path, "command.metric", problem, fix)

    def baseline_evidence(self, outcome: Outcome) -> Iterator[Mark]:
        yield "static", "passed", ""
        if self._target.file.command.build:
            built = self._baseline is not None
            yield "compile", "passed" if built else "failed", "" if built else f"the baseline: {outcome.detail}"
        if self._proof is None or self._reading is None:
            if self._baseline:
                yield "check" if outcome.status == "wrong" else "time", "failed", f"the baseline: {outcome.detail}"
            return
        yield self._proof_evidence(0)
        yield "check", "passed", "each trial"
        info, reading = self._info, self._reading
        facts = [f"holding the lock of {info.name}" if info else "no GPU was found on this machine"]
        if (matches := len(reading.every)) > 1:
            facts.append(f"the output holds the metric {matches} times: the last counts, and none may get worse")
        if reading.step > BAND:
            facts.append(
                f"it is printed as {reading.text}, in steps of {reading.step:.0%}, which the interval cannot see"
            )
        yield "time", "passed", "; ".join(facts)

    def _proof_evidence(self, rejected: int) -> Mark:
        assert self._proof is not None
        text = self._proof.text(rejected)
        if own := self._runs.compiled_by_check:
            text += f"; it builds {own[0]} by itself, without the parameters of `build`"
        return "proof", "passed" if self._proof.shown or rejected else "not_run", text

    def trial_evidence(self, champion: Trial, trials: Iterable[Trial]) -> Iterator[Mark]:
        trials = list(trials)
        target, statuses = self._target, [trial.status for trial in trials]
        yield "static", "passed", f"{statuses.count('pruned')} pruned"
        yield self._proof_evidence(statuses.count("wrong"))
        if target.file.command.build:
            yield "compile", "passed", f"{statuses.count('compile_failed')} failed to build"
        built = [trial for trial in trials if trial.fingerprint]
        # Here the built files alone count: an edited source that changes none of them has reached nothing.
        by_output = [
            trial.replace(fingerprint=self._outputs[repr(trial.params)])
            for trial in (champion, *built)
            if repr(trial.params) in self._outputs
        ]
        inert = [
            name
            for name in inert_parameters(by_output, [*target.baseline])
            if name not in target.inputs(places(target.file.command.run))
        ]
        names = ", ".join(f"`{name}`" for name in inert)
        if target.varies_build and len(by_output) > 1:
            distinct = f"{len({trial.fingerprint for trial in by_output})} distinct of {len(by_output)} builds"
            yield "effect", "failed" if inert else "passed", f"{names} changed no built file" if inert else distinct
        varied = [trial for trial in built if trial.params != champion.params]
        if varied and self._request.compare is None and all(t.fingerprint == champion.fingerprint for t in varied):
            problem = (
                f"every candidate built the same files as the baseline, so {names or 'what varies'} reaches nothing"
            )
            fix = 'check the spelling; for a value that a source hard-codes, drop its place or bind it as "override"'
            raise InputError.at(target.path, "command.build", problem, fix)
        self._values.update(trial.score for trial in (champion, *trials) if trial.score)  # An earlier runner's too.
        self._require_a_metric(2)

    def _confirmation_seconds(self) -> float:
        assert self._baseline is not None
        runs = (2 * BLOCKS + CHECKED_RUNS) * self._runs.run_seconds + CHECKED_RUNS * self._runs.check_seconds
        return 2 * (self._baseline.seconds or 0) + runs

    def reserve_seconds(self, params: Configuration) -> float:
        needed = self._confirmation_seconds()
        return min(1 + RESERVE_MARGIN * needed, max(needed, MOST_RESERVED * self._plan.budget.minutes * 60))

    def cancel(self) -> None:
        self._scheduler.cancel()

    def comparison(self, run: Run, current: OpenPass) -> CommandComparison:
        run.call(self._scheduler.cancel)  # A head start that the search never used may still be building.
        return CommandComparison(
            run,
            current,
            self._builds,
            self._runs,
            self._scheduler.generation,
            self._target.metric.goal,
            self._conditions,
            shipped=(self._target.baseline, *self._target.also_shipped),
            baseline_outputs=self._outputs.get(repr(self._shipped)),
            reach=self._reach,
        )

    def contention(self) -> Obstacle | None:
        return contention_on(self._device) if self._info else None

    def close(self) -> None:
        self._scheduler.cancel(for_good=True)
        self._device.close()
        self._scratch.remove()
