"""One launch a shape, in a worker of its own that compute-sanitizer or Nsight Compute watches."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from ...records.device import Candidate, Measurement, Problem, SanitizerReport
from ...records.diagnosis import Counters
from ...records.errors import AbortedError, InfrastructureError, InputError
from ...system.proxy import Proxy
from ...system.worker import WorkerDiedError, WorkerGroup
from ..profile.ncu import fewer_metrics, find_ncu, ncu_arguments, refusal
from ..profile.report import longest, parse_report
from .sanitizer import TOOL, read_hazards, read_report

if TYPE_CHECKING:
    from .harness import Harness

_CHECKS = ("memcheck", "racecheck", "synccheck")
_OUTPUT_BYTES = 2**18


@dataclass(frozen=True)
class Tools:
    """The tools run a candidate on the prepared problem, each time in a new worker that one of them watches."""

    worker_command: Sequence[str]
    sanitizer: Sequence[str] | None
    device_kernels: bytes
    problem: Problem
    seed: int
    report: Path
    """Where the profiler writes."""
    workers: WorkerGroup
    metrics: list[str]
    """What the profiler is asked for. Those that it turns out to lack are taken out, for later calls too."""

    def sanitize(self, check: str, candidate: Candidate, timeout_s: float) -> SanitizerReport:
        assert self.sanitizer is not None
        command = [check if word == TOOL else word for word in self.sanitizer]
        try:
            output, completed = self._exercise(command, self.problem, candidate, timeout_s)
        except TimeoutError:
            return SanitizerReport(clean=None, detail=f"compute-sanitizer did not finish in {timeout_s:.0f} s")
        return (read_report if check == "memcheck" else read_hazards)(output, completed)

    def sanitize_all(self, candidate: Candidate, timeout_s: float) -> dict[str, SanitizerReport]:
        """Side by side: most of each run is the tool's start."""
        with ThreadPoolExecutor(len(_CHECKS)) as pool:
            return dict(zip(_CHECKS, pool.map(lambda c: self.sanitize(c, candidate, timeout_s), _CHECKS), strict=True))

    def profiler_command(self, candidate: Candidate) -> tuple[str, ...]:
        entries = [candidate.binaries[step.kernel].entry for step in candidate.launches[0].steps]
        return *ncu_arguments(find_ncu(), entries, self.report, self.metrics), *self.worker_command

    def profile(self, candidate: Candidate, case: int, timeout_s: float) -> Counters:
        problem = self.problem.replace(cases=(self.problem.cases[case],))
        candidate = candidate.replace(launches=(candidate.launches[case],))
        deadline = time.monotonic() + timeout_s
        while True:
            self.report.unlink(missing_ok=True)
            try:
                seconds = deadline - time.monotonic()
                output, _ = self._exercise(self.profiler_command(candidate), problem, candidate, seconds)
            except TimeoutError:
                fix = "profile a smaller shape, or give the task more time"
                raise InfrastructureError(f"Nsight Compute did not finish in {timeout_s:.0f} s", fix) from None
            text = self.report.read_text(errors="replace") if self.report.exists() else ""
            if (error := refusal(said := f"{text}\n{output}")) is None:
                break
            if (fewer := fewer_metrics(said, self.metrics)) is None:
                raise error
            self.metrics[:] = fewer
        try:
            return longest(parse_report(text, "the profiler's output"))
        except InputError as error:
            raise InfrastructureError(error.problem, "try `ncu` on a small program of your own") from None

    def _exercise(
        self, command: Sequence[str], problem: Problem, candidate: Candidate, timeout_s: float
    ) -> tuple[str, bool]:
        """What the tool printed, and whether every launch ran to its end."""
        deadline = time.monotonic() + timeout_s
        # Under a tool a kernel runs many times slower, so only the whole run has a limit.
        problem = problem.replace(launch_seconds=timeout_s)
        worker = self.workers.start(command)
        harness = cast("Harness", Proxy(lambda call: worker.call(call, deadline - time.monotonic())))
        try:
            reply = harness.exercise(self.device_kernels, problem, candidate, self.seed)  # Or an MctlError.
            worker.finish(deadline - time.monotonic())
        except WorkerDiedError:
            reply = None
        finally:
            worker.kill()
        if self.workers.closed:
            raise AbortedError
        return worker.output(_OUTPUT_BYTES), isinstance(reply, Measurement) and reply.status == "ok"
