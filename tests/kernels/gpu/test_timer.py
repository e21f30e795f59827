import math
import random
import statistics
import time
from contextlib import closing, contextmanager
from unittest.mock import Mock

import pytest

from mctl.cli.wiring import LocalBackend
from mctl.control.task.verdict import BLOCKS, paired_interval
from mctl.kernels.cpp.source import SourceTree
from mctl.kernels.gpu.client import KERNELS_SOURCE
from mctl.kernels.gpu.driver import Driver
from mctl.kernels.gpu.harness import Harness
from mctl.kernels.gpu.lock import gpu_lock
from mctl.kernels.gpu.timer import Timer, tick_of
from mctl.kernels.load.target import read_target
from mctl.kernels.scoring import typical_ms
from mctl.records.build import CompileJob
from mctl.records.device import Candidate, Problem
from support.backends import require_gpu
from support.targets import write_target


class Hesitant(Driver):
    pause_s = 0.0

    def launch(self, *arguments):
        time.sleep(self.pause_s)
        super().launch(*arguments)


@pytest.mark.gpu
def test_a_host_that_pauses_before_each_launch_does_not_change_the_time(tmp_path):
    require_gpu()
    target = read_target(write_target(tmp_path, "y[i] = x[i];"))
    harness = Harness(driver := Hesitant())
    device = harness.probe()
    with closing(LocalBackend().compiler(1)) as compiler:
        sources = SourceTree.read(KERNELS_SOURCE, ()).write(tmp_path / "support", {})
        support = compiler.compile(CompileJob(sources=sources, kernel="mctl_hold", arch=device.limits.arch), 60)
        build = compiler.compile(target.job(target.baseline, target.snapshot(tmp_path / "own"), device.limits.arch), 60)
    candidate = Candidate(cubin=build.cubin, binary=build.binary, launches=target.launches(target.baseline))
    unchecked = {"reference": None, "scripts": {}, "rtol": None, "atol": None}
    problem = Problem(file=target.path, cases=target.cases, l2="cold", launch_seconds=5, **unchecked)
    with gpu_lock(device.uuid):
        harness.open()
        harness.load_kernels(support.cubin)
        harness.prepare(problem, candidate, 0, tmp_path)
        medians = []
        for driver.pause_s in (0.0, 0.001):
            medians.append(statistics.median(harness.evaluate(candidate, None).samples_ms["n=1000"]))
    assert medians[1] == pytest.approx(medians[0], abs=0.0005)


def test_a_sequence_that_fills_the_drivers_queue_is_timed_in_smaller_batches():
    support, queued = Mock(), []
    support.driver.elapsed_ms.return_value = 1.0

    @contextmanager
    def holding():
        queued.clear()
        yield
        support.hold_expired = len(queued) > 1000

    support.holding = holding
    problem = Mock(l2="cold", launch_seconds=1)
    assert Timer(support).sample(problem, Mock(), lambda: queued.extend(range(300)), 20) == [1.0] * 20


class TickingCard:
    """Support, driver and workspace in one, on a clock that events read in whole ticks. Times are in microseconds.

    A flush takes a whole number of ticks, so that launches would all start at one place in a tick if left to.
    """

    hold_expired = False

    def __init__(self, tick, seed):
        self.tick, self.random, self.driver = tick, random.Random(seed), self
        self.now = 0.0
        self.wait = self.restore_for_launch = self.collect = self.put_in_order = self.change_poison = lambda *_: None

    def run(self, microseconds):
        self.now += microseconds * math.exp(self.random.gauss(0, 0.005))

    def flush(self):
        self.now = (self.now // self.tick + 30.1) * self.tick

    def empty_kernel(self):
        self.run(1.6)

    def delay(self, cycles):
        self.run(1.6 + cycles / 1755)

    def event(self):
        return [0.0]

    def record(self, event):
        self.run(1.15)
        event[0] = self.now // self.tick * self.tick
        self.run(1.15)

    def elapsed_ms(self, start, end):
        return (end[0] - start[0]) / 1000

    @contextmanager
    def holding(self):
        yield


@pytest.mark.parametrize("tick", [0.032, 0.512, 1.0, 1.024])
def test_the_cards_tick_is_measured(tick):
    timer = Timer(TickingCard(tick, seed=1))
    timer.calibrate()
    assert timer.tick_ms == pytest.approx(tick / 1000)


def test_a_few_readings_between_the_ticks_do_not_hide_them():
    assert tick_of([0.001024 * (3 + i % 9) + 0.000032 * (i % 7 == 0) * i for i in range(64)]) == 0.001024


@pytest.mark.parametrize("gain", [1.03, 2])
@pytest.mark.slow
def test_on_a_coarse_tick_the_interval_holds_the_truth(gain):
    problem, held, tasks = Mock(l2="cold", launch_seconds=1), 0, 200
    for seed in range(tasks):
        timer = Timer(card := TickingCard(1.024, seed))
        timer.calibrate()
        new = card.random.uniform(4, 15 / gain)

        def block(microseconds, card=card, timer=timer):
            return typical_ms(timer.sample(problem, card, lambda: card.run(microseconds), 25), timer.tick_ms)

        speedup = paired_interval([(block(new * gain), block(new)) for _ in range(BLOCKS)], timer.tick_ms)
        held += speedup.low <= gain <= speedup.high
    print(f"a speed-up of {gain}: {held} of {tasks} intervals hold it")
    assert held >= 0.93 * tasks
