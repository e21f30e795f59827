"""L3: a kernel's own time, with no host delay in it."""

import itertools
import random
import statistics
from collections.abc import Callable, Sequence

from ...records.device import Problem
from ...records.errors import InfrastructureError
from ..scoring import typical_ms
from .device_kernels import DeviceKernels
from .workspace import Workspace

BATCH = 16  # Launches behind one holding kernel: far from filling the driver's queue, which would block the host.
ATTEMPTS = 3
_CALIBRATION_SECONDS = 30.0
_SLACK_SECONDS = 0.25  # Restoring and flushing, which are not the kernel's to answer for.
EMPTY_KERNEL_MS = 0.001  # No kernel is quicker, so the overhead is never taken to be so large as to make one seem so.
FINEST_TICK_MS = 32e-6  # Of any card. Nothing takes no time, and a ratio must not divide by zero.
COARSE_TICK_MS = 200e-6  # From here on, a tick is a few percent of a short kernel.
_TICK_READINGS = 64
_ON_A_TICK = 0.75  # Some cards put a few readings between their ticks.
_DELAY_CYCLES = 2**14  # About ten ticks of the coarsest timer, at any clock.
_COARSE_READINGS = 1024  # The overhead's error is in every sample, so it must be a small part of a tick.


def tick_of(readings_ms: Sequence[float]) -> float:
    """The largest step of which most readings are multiples. They must be of many different times."""

    def fits(step: float) -> bool:
        between = (reading for reading in readings_ms if 0.05 <= reading / step % 1 <= 0.95)
        return next(itertools.islice(between, int((1 - _ON_A_TICK) * len(readings_ms)), None), None) is None

    steps = {round(later - earlier, 6) for earlier, later in itertools.combinations(sorted(set(readings_ms)), 2)}
    return next(filter(fits, sorted((s for s in steps if s > FINEST_TICK_MS), reverse=True)), FINEST_TICK_MS)


class Timer:
    """The timer queues launches behind a holding kernel, and reads a pair of events round each."""

    def __init__(self, kernels: DeviceKernels) -> None:
        self._kernels = kernels
        self._events = [(kernels.driver.event(), kernels.driver.event()) for _ in range(BATCH)]
        self._most = BATCH
        self._random = random.Random(0)
        self.overhead_ms = 0.0
        self.tick_ms = 0.0
        """The resolution of this card's events. 0 until it is measured."""

    def calibrate(self) -> None:
        """Measure the tick, and what a pair of events reads with nothing between them, which is taken off samples.

        Left in, its two or three microseconds would shrink every speed-up of a short kernel.
        """
        kernels = self._kernels
        kernels.empty_kernel()
        kernels.wait(_CALIBRATION_SECONDS)
        if not self.tick_ms:
            self.tick_ms = tick_of(self._readings(lambda: None, self._delay, _TICK_READINGS, _CALIBRATION_SECONDS))
        count = _COARSE_READINGS if self.tick_ms >= COARSE_TICK_MS else BATCH
        pair, empty = (
            typical_ms(self._readings(kernels.flush, work, count, _CALIBRATION_SECONDS), self.tick_ms)
            for work in (lambda: None, kernels.empty_kernel)
        )
        self.overhead_ms = round(max(0.0, min(pair, empty - EMPTY_KERNEL_MS)), 7)

    def own_work_ms(self, work: Callable[[], object]) -> float:
        """The time of something that is not the user's kernel."""
        work()
        self._kernels.wait(_CALIBRATION_SECONDS)
        return statistics.median(self._batch(self._kernels.flush, work, 5, _CALIBRATION_SECONDS)) - self.overhead_ms

    def once(
        self,
        problem: Problem,
        workspace: Workspace,
        launch: Callable[[], None],
        change: Callable[[], None] = lambda: None,
    ) -> float:
        """An unheld launch, which also warms up. Its time includes the host's, so it only sizes the sampling.

        `change` gives buffers other data, once they are restored.
        """
        driver, (start, end) = self._kernels.driver, self._events[0]
        workspace.change_poison()
        workspace.restore_for_launch(change)
        driver.record(start)
        launch()
        driver.record(end)
        workspace.collect()
        self._kernels.wait(problem.launch_seconds + _SLACK_SECONDS)
        workspace.put_in_order()
        return driver.elapsed_ms(start, end)

    def sample(
        self,
        problem: Problem,
        workspace: Workspace,
        launch: Callable[[], None],
        count: int,
        after: Callable[[], None] | None = None,
    ) -> list[float]:
        """Milliseconds for each of `count` launches. `after` is queued behind each, outside its time."""

        def before() -> None:
            if problem.l2 == "warm" and after:  # What `after` read has pushed the kernel's data out of the cache.
                workspace.restore_for_launch()
                launch()
            workspace.restore_for_launch()
            if problem.l2 == "cold":
                self._kernels.flush()

        def behind() -> None:
            workspace.collect()
            if after:
                after()

        workspace.change_poison()
        samples = self._readings(before, launch, count, problem.launch_seconds + _SLACK_SECONDS, behind)
        if max(samples) > 1000 * problem.launch_seconds:
            raise TimeoutError
        workspace.put_in_order()
        return [max(FINEST_TICK_MS, round(sample - self.overhead_ms, 7)) for sample in samples]

    def _delay(self) -> None:
        self._kernels.delay(self._random.randrange(_DELAY_CYCLES))

    def _readings(
        self,
        before: Callable[[], None],
        launch: Callable[[], object],
        count: int,
        limit_s: float,
        after: Callable[[], None] | None = None,
    ) -> list[float]:
        readings: list[float] = []
        while (size := min(BATCH, count - len(readings))) > 0:
            readings += self._batch(before, launch, size, limit_s, after)
        return readings

    def _batch(
        self,
        before: Callable[[], None],
        launch: Callable[[], object],
        count: int,
        limit_s: float,
        after: Callable[[], None] | None = None,
    ) -> list[float]:
        """Up to `count` times."""
        kernels, driver = self._kernels, self._kernels.driver
        for _ in range(ATTEMPTS):
            events = self._events[: min(count, self._most)]
            with kernels.holding():
                for start, end in events:
                    before()
                    if self.tick_ms >= COARSE_TICK_MS:  # The mean is true only if launches start anywhere in a tick.
                        self._delay()
                    driver.record(start)
                    launch()
                    driver.record(end)
                    if after:
                        after()
            for event in (*(each for pair in events for each in pair), None):
                kernels.wait(limit_s, event)
            if not kernels.hold_expired:
                return [driver.elapsed_ms(start, end) for start, end in events]
            self._most = max(1, len(events) // 4)  # A long sequence fills the driver's queue with fewer.
        raise InfrastructureError(
            "launches could not be queued ahead of the GPU, so their times would include the host's",
            "run on a machine that is less loaded, and outside any debugger or profiler",
        )
