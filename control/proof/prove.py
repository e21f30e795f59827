"""Proving a patch: the original and the patched program are built alike, and run in turn."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

from ...kernels.capture.observer import Observer
from ...kernels.capture.running import TAIL_BYTES
from ...kernels.gpu.lock import gpu_lock
from ...records.approval import Action
from ...records.capture import SeenLaunch
from ...records.proof import Finding, Proof, UserProgram
from ...system.environment import withheld_names
from ...system.quotes import quoted
from ...system.threads import in_background
from ..project.project import Project
from ..reports.program import ending_text
from .build_line import compiled_program
from .kernel_outputs import late_twins, later_outputs, replayed, tolerance_of
from .launches import KernelLaunches, PatchedKernel
from .results import Run, other_ending, same_results, stamps_of, written_since
from .scratch import BuildError, BuiltProgram, ScratchProgram
from .speed import Speed, speed_of

PAIR_SECONDS = 15.0
LEAST_PAIRS, MOST_PAIRS = 3, 12
PAIRS_FOR_A_LOSS = 6  # Three pairs can agree by chance, and a loss refuses the patch.
MOST_CAPTURED_BYTES = 4 * 2**30
CLOCK_SECONDS = 1.0  # Two runs within one second can agree only because both seed from the clock, or print it.
_LEAST_TOLERANCE = 1e-6
_OTHER_RUNS = 6  # The first of each program, up to three captures, and one more of the original.
Say = Callable[[str], object]


def proof_actions(program: UserProgram, limit_s: float) -> list[Action]:
    """What `prove` needs approved."""
    withheld = f". It does not get {', '.join(names)}" if (names := withheld_names()) else ""
    where = f"in scratch copies of {program.folder}"
    risk = f"runs with your rights {where}, and writes outside the project as it does by hand{withheld}"
    limit, least, most = f"of at most {limit_s / 60:g} min each", 2 * LEAST_PAIRS + 4, 2 * MOST_PAIRS + _OTHER_RUNS
    run = Action(
        kind="execute",
        command=program.command,
        why="run the original and the patched program in turn, and keep the patch only if they do the same",
        risk=risk,
        bound=f"about {least} runs {limit}. A short program, or a doubtful result, takes up to {most}",
    )
    build = Action(
        kind="execute",
        command=("sh", "-c", program.build or ""),
        why="build the program with the patch and without it, after CMake has renewed any build folder that it uses",
        risk=risk,
        bound=f"2 to 4 builds, {limit}",
    )
    return [build, run] if program.build else [run]


def prove(
    project: Project,
    scratch: ScratchProgram,
    texts: Mapping[Path, bytes],
    kernels: Sequence[PatchedKernel],
    pair_seconds: float = PAIR_SECONDS,
    say: Say = lambda _: None,
) -> Proof:
    """The caller holds the approval. A patch that fails raises nothing: the proof says why.

    Runs are paired for about `pair_seconds`. Raises InfrastructureError with no GPU, and whatever the original's
    build raises.
    """
    with closing(project.backend.device()) as device:
        card = device.probe().uuid
    prover, findings = _Prover(project, scratch, kernels, card, say), list[Finding]()
    for step in prover.steps(texts, pair_seconds):
        findings += step
        if any(each.outcome == "failed" for each in step):
            break
    speed = prover.speed
    return Proof(
        program=scratch.program,
        findings=tuple(findings),
        kernels=speed.kernels if speed else (),
        gpu_speedup=speed and speed.gpu,
        wall_speedup=speed and speed.wall,
        pairs=len(prover.pairs),
        runs=prover.runs,
        seconds=prover.seconds,
    )


class _Prover:
    def __init__(
        self, project: Project, scratch: ScratchProgram, kernels: Sequence[PatchedKernel], card: str, say: Say
    ) -> None:
        self._project, self._scratch, self._kernels, self._card, self._say = project, scratch, kernels, card, say
        self._observer = Observer(scratch.folder / "runs")
        self.pairs: list[tuple[Run, Run]] = []
        self.speed: Speed | None = None
        self.runs, self.seconds = 0, 0.0

    def steps(self, texts: Mapping[Path, bytes], pair_seconds: float) -> Iterator[Sequence[Finding]]:
        """The cheapest first. The caller goes no further than a step that fails."""
        scratch, started = self._scratch, time.monotonic()
        self._say("Building the original and the patched program in scratch copies.")
        building = in_background(scratch.built, texts)
        original = scratch.built({})
        try:
            patched = building.result()
        except BuildError as error:
            yield [Finding(claim="builds", outcome="failed", detail=f"with the patch, {error.problem}")]
            return
        finally:
            self.seconds += time.monotonic() - started
        self._say("Running both, to see what they launch.")
        before = self._survey(original)
        if before.seen.profile.ending != "exited":
            detail = f"without the patch, {ending_text(before.seen.profile)}"
            yield [Finding(claim="exit_status", outcome="failed", detail=detail, fix="raise `minutes` in mctl.toml")]
            return
        after = self._survey(patched)
        if after.seen.profile.exit_status != before.seen.profile.exit_status:
            yield list(filter(None, [other_ending([before], after)]))
        found = [KernelLaunches(each, before.seen.launches, after.seen.launches) for each in self._kernels]
        yield [_with_ending(finding, before) for each in found for finding in each.findings]
        self._say("Comparing the kernels' outputs.")
        yield from self._kernel_outputs(original, patched, before, after, found)
        self._say("Timing them in turn.")
        # A first run may compile, and fill a cache. That matters little to a long run of a compiled program.
        is_long = 2 * LEAST_PAIRS * before.seen.profile.seconds > pair_seconds
        if is_long and compiled_program(scratch.project, scratch.program):
            self.pairs.append((before, after))
        yield from self._in_pairs(original, patched, found, pair_seconds)

    def _kernel_outputs(
        self, original: BuiltProgram, patched: BuiltProgram, before: Run, after: Run, found: Sequence[KernelLaunches]
    ) -> Iterator[Sequence[Finding]]:
        twins = late_twins(before.seen, after.seen, found)
        wanted = [*(launch for each in found for launch in each.chosen.values()), *(new for _, new in twins)]
        captured = self._capture(patched, wanted)
        for each in found:
            own = {shape: captured[wanted.index(launch)] for shape, launch in each.chosen.items()}
            yield list(replayed(self._project, each.kernel, own))

        @cache
        def again() -> list[SeenLaunch]:
            time.sleep(CLOCK_SECONDS)
            return self._capture(original, [old for old, _ in twins])

        # One launch is copied once, so the last of its kind may have gone to the request for a timed size.
        copied = {each.symbol: each for each in sorted(captured, key=lambda each: each.position) if not each.obstacle}
        late = [
            copied.get(each.symbol, each) if each.obstacle else each for each in captured[len(wanted) - len(twins) :]
        ]
        yield list(later_outputs(self._capture(original, [old for old, _ in twins]), late, again, self._kernels))

    def _in_pairs(
        self, original: BuiltProgram, patched: BuiltProgram, found: Sequence[KernelLaunches], seconds: float
    ) -> Iterator[Sequence[Finding]]:
        spent = 0.0
        while len(self.pairs) < MOST_PAIRS:
            order = (original, patched) if len(self.pairs) % 2 == 0 else (patched, original)
            first, second = map(self._survey, order)
            self.pairs.append((first, second) if order[0] is original else (second, first))
            spent += (last := first.seen.profile.seconds + second.seen.profile.seconds)
            if first.seen.profile.exit_status != second.seen.profile.exit_status:
                break
            if len(self.pairs) >= LEAST_PAIRS:
                self.speed = speed_of([(old.seen, new.seen) for old, new in self.pairs], found)
                is_unsettled = self.speed.is_slower and len(self.pairs) < PAIRS_FOR_A_LOSS
                if spent + last > seconds and not is_unsettled:
                    break
        olds, news = zip(*self.pairs, strict=True)
        tolerance = max(tolerance_of(self._kernels), _LEAST_TOLERANCE)
        findings = list(same_results(olds, news, self._kernels, tolerance))
        if any(each.outcome == "failed" for each in findings):
            time.sleep(CLOCK_SECONDS)
            findings = list(same_results([*olds, self._survey(original)], news, self._kernels, tolerance))
        yield findings
        detail = "the original's exit status differs between runs, so too few pairs were timed"
        yield self.speed.findings if self.speed else [Finding(claim="speed", outcome="not_shown", detail=detail)]

    def _survey(self, built: BuiltProgram) -> Run:
        root = built.copy.root
        stamps = stamps_of(root)
        with gpu_lock(self._card):
            seen = self._observer.survey(built.program, root)
        self._count(seen.profile.ending, seen.profile.seconds)
        files = written_since(root, stamps).items()
        tidy = {name: built.tidy(each) if isinstance(each, str) else each for name, each in files}
        return Run(seen.replace(output=built.tidy(seen.output)), tidy, is_cut=len(seen.output.encode()) >= TAIL_BYTES)

    def _capture(self, built: BuiltProgram, wanted: Sequence[SeenLaunch]) -> list[SeenLaunch]:
        if not wanted:
            return []
        distinct = [each for index, each in enumerate(wanted) if each not in wanted[:index]]
        with gpu_lock(self._card):
            seen = self._observer.capture(built.program, built.copy.root, distinct, MOST_CAPTURED_BYTES)
        self._count(seen.profile.ending, seen.profile.seconds)
        return [seen.launches[distinct.index(each)] for each in wanted]

    def _count(self, ending: str, seconds: float) -> None:
        if ending == "interrupted":
            raise KeyboardInterrupt
        self.runs, self.seconds = self.runs + 1, self.seconds + seconds


def _with_ending(finding: Finding, original: Run) -> Finding:
    """A program that launches nothing in a scratch copy has mostly missed a file there."""
    if finding.outcome != "failed" or not original.seen.profile.exit_status:
        return finding
    last = quoted(" ".join(original.seen.output[-300:].split()))
    return finding.replace(detail=f"{finding.detail}. In a scratch copy, {ending_text(original.seen.profile)}: {last}")
