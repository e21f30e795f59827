"""When a search may use quick builds, and when the user's own compile has the last word."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future

from ...kernels.builder import Builder
from ...kernels.compile.cubin import first_error
from ...kernels.compile.quick.comparison import difference
from ...kernels.languages import toolchain_named
from ...records.base import Configuration, describe
from ...records.build import Build
from ...records.device import Candidate
from ...records.plan import CONTROLS, SWEEP, Plan
from ...records.protocols import Compiler
from ...records.trial import Outcome, variant_of
from ...system.quotes import quoted
from ...system.threads import in_background

MIN_ROUNDS = 2  # Of compiles on every core. Preparing the headers and building the finalist take about one each.
REBUILD_MARGIN = 1.25  # On the time that the baseline took.
MIN_SEARCH_SHARE = 0.15  # Of the time that is left after the baseline.
FIRST_REBUILDS = 3  # The finalist is built beside those that would stand in for it.
_WHOLE = "Compile each trial from the whole file"

Judge = Callable[[Outcome, Candidate | None], Outcome]
"""Gives a configuration its score, from what it was built as."""


class QuickBuilds:
    """These are the builds of a search, which are quick ones only while those give the real build's machine code.

    `begin` comes before the baseline's build, and `head_start` may come before it too. Any thread may call.
    """

    def __init__(self, builder: Builder, plan: Plan, seconds_left: float, spare_seconds: float) -> None:
        """`spare_seconds` are those that the search leaves to a late confirmation in any case."""
        self._builder = builder
        self._baseline = plan.baseline
        self._deadline = time.monotonic() + seconds_left
        self._spare_seconds = spare_seconds
        self._confirmations = 2 if plan.seeks_table else 1  # A table's entries follow the champion.
        self._rounds = _builds_needed(builder, plan) / builder.compiler.slots
        self._front = toolchain_named(builder.target.compiler).quick_for(builder.target.tree.foreign)
        searches = plan.passes[0].approach == SWEEP and plan.passes[-1].approach != CONTROLS
        self._in_use = bool(self._front) and searches and self._rounds > MIN_ROUNDS
        self._lock = threading.Lock()
        self._choice: Future[None] | None = None
        self._decisions: list[tuple[str, str]] = []
        self._real_twins: dict[tuple[str, ...], Build] = {}
        """By the digests of a quick build with the same instructions, so that the two get one fingerprint."""
        self._seen_for_real: set[str] = set()
        """The ways of failing on the GPU whose code a real build has been seen to share."""
        self._rebuilds = FIRST_REBUILDS
        self._real_baseline: Future[Build] | None = None

    def begin(self) -> None:
        """Builds the baseline both ways. Nothing waits for the quick one but the first trials."""
        with self._lock:
            if self._in_use and not self._choice:
                self._real_baseline = self._builder.head_start(self._baseline)
                self._choice = in_background(self._choose, self._real_baseline)

    def head_start(self, params: Configuration) -> None:
        self.begin()
        if self._serves(params):
            in_background(self.compile, params)  # The trial finds it under way, or in the cache.
        else:
            self._builder.head_start(params)

    def _choose(self, building: Future[Build]) -> None:
        try:
            quick, real = self.compile(self._baseline), building.result()
        except BaseException:  # A real build meets the same obstacle, and reports it.
            self._in_use = False
            return
        if real.status != "ok":
            self._in_use = False
            return
        times = f"{_seconds(quick):.2f} s in place of {_seconds(real):.2f} s"
        if quick.status != "ok":
            why = f"a quick build of the baseline fails: {quoted(first_error(quick.log))}"
        elif differs := self._compare(quick, real):
            why = f"in a quick build of the baseline, {differs}"
        elif self._rounds * (_seconds(real) - _seconds(quick)) < _seconds(real):
            why = f"quick builds would save less than a finalist's own compile takes: {times}"
        elif (1 - MIN_SEARCH_SHARE) * (self._deadline - time.monotonic()) < self.rebuild_seconds:
            why = "after a search with quick builds, no time would be left to compile its finalist"
        else:
            why = f"the baseline has the same instructions either way, and compiles in {times}"
            self._decisions.append(("Search with quick builds", f"{why}; a finalist is compiled from the whole file"))
            return
        self._in_use = False
        self._decisions.append((_WHOLE, why))

    def decisions(self) -> Iterator[tuple[str, str]]:
        """Each is told once."""
        while self._decisions:
            yield self._decisions.pop(0)

    @property
    def rebuild_seconds(self) -> float:
        """What a real build may take, once the baseline has been built."""
        return REBUILD_MARGIN * self._real_baseline.result().seconds if self._real_baseline else 0.0

    def with_rebuild(self, params: Configuration, reserve_seconds: float) -> float:
        """The time to keep back for a finalist with the same source as `params`."""
        if not self._serves(params):
            return reserve_seconds
        most = (1 - MIN_SEARCH_SHARE) * (self._deadline - self._spare_seconds - time.monotonic())
        return max(reserve_seconds, min(reserve_seconds + self._confirmations * self.rebuild_seconds, most))

    def compile(self, params: Configuration, compiler: Compiler | None = None) -> Build:
        job = self._builder.job(params).replace(front=self._front)
        return (compiler or self._builder.compiler).compile(job, self._builder.compile_seconds)

    def with_lines(self, params: Configuration) -> Build:
        """For a listing, which matches the instructions itself wherever they differ from those that ran."""
        from ...kernels.listing.lines import with_lines

        builder = self._builder
        job = with_lines(builder.job(params))
        if self._serves(params):
            quick = builder.compiler.compile(job.replace(front=self._front), builder.compile_seconds)
            if quick.status == "ok":
                return quick
        return builder.compiler.compile(job, builder.compile_seconds)

    def score(self, params: Configuration, judge: Judge) -> Outcome:
        """Only the real compiler can say that a candidate does not compile."""
        builder = self._builder
        compiler = builder.compiler  # The end of a search closes it, which must end this trial too.

        def really_built() -> Build:
            return compiler.compile(builder.job(params), builder.compile_seconds)

        if not self._serves(params):
            return judge(*builder.build(params))
        quick = self.compile(params, compiler)
        if self._choice:
            self._choice.result()
        if quick.status != "ok" or not self._in_use:
            return judge(*builder.assess(params, really_built()))
        outcome = judge(*builder.assess(params, self._real_twins.get(_digests(quick), quick))).replace(quick=True)
        if outcome.status == "ok" or outcome.status in self._seen_for_real:
            return outcome
        if (real := really_built()).status != "ok" or self._stop_if_different(params, quick, real):
            return judge(*builder.assess(params, real))
        self._seen_for_real.add(outcome.status)
        return outcome

    def real(self, params: Configuration, next_best: Sequence[Configuration]) -> tuple[Build, str | None]:
        """Of a finalist: its real build, and how the quick one differs. Idle cores start on those that may follow."""
        builder = self._builder
        building = builder.head_start(params)
        for other in next_best[: min(self._rebuilds, builder.compiler.slots) - 1]:
            builder.head_start(other)
        self._rebuilds = builder.compiler.slots  # Where one finalist has fallen, more may.
        if (real := building.result()).status != "ok" or (quick := self.compile(params)).status != "ok":
            return real, "only one of them compiles"
        return real, self._stop_if_different(params, quick, real)

    def _stop_if_different(self, params: Configuration, quick: Build, real: Build) -> str | None:
        if (why := self._compare(quick, real)) and self._in_use:
            self._in_use = False
            self._decisions.append((f"{_WHOLE} from now on", f"in a quick build of {describe(params)}, {why}"))
        return why

    def _compare(self, quick: Build, real: Build) -> str | None:
        if (why := difference(quick, real)) is None:
            self._real_twins.setdefault(_digests(quick), real)
        return why

    def _serves(self, params: Configuration) -> bool:
        return self._in_use and not any(variant_of(params))


def _builds_needed(builder: Builder, plan: Plan) -> int:
    """At most. Configurations that differ only in their launch share a build."""
    target = builder.target
    values, compiled = target.space.values, (name for name, how in target.bindings.items() if how != "launch")
    distinct = math.prod(len(values[name]) if name in values else plan.valid for name in compiled)
    return min(distinct, plan.valid, plan.budget.trials)


def _seconds(build: Build) -> float:
    return build.processor_seconds or build.seconds


def _digests(build: Build) -> tuple[str, ...]:
    return tuple(each.digest for each in (build.binary, *build.others) if each)
