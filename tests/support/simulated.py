"""A compiler and a device that only pretend, for testing the Manager's logic quickly and with known noise."""

import math
import random
import re
import threading
from contextlib import nullcontext

from mctl.records.build import Binary, Build, CompilerInfo, Parameter, Resources
from mctl.records.device import Conditions, DeviceInfo, Limits, Measurement, Preparation
from mctl.records.diagnosis import Ceilings, FailureReport
from mctl.records.errors import AbortedError, InfrastructureError
from mctl.records.probe import ProbeResult

SIGNATURE = tuple(Parameter(c_type=each, size_bytes=None) for each in ("float const*", "float*", "int"))


class Simulated:
    """Its own backend, compiler and device, for the targets of `write_target`. The kernel's time depends on `V`."""

    placement = None
    version = "1"

    def __init__(self, time_ms=lambda v: 1.0, noise=0.0, seed=0, slots=2, compile_seconds=lambda v: 0, error=None):
        self.time_ms, self.noise, self.slots = time_ms, noise, slots
        self.compile_seconds, self.error = compile_seconds, error or (lambda v: None)
        self.random, self.drift = random.Random(seed), 0.0
        self.card, self.state = "Simulated", Conditions()
        self.profiler = None
        self.compiled, self.launched = [], []

    def compiler(self):
        return _Compiler(self)

    def device(self):
        return self

    def probe(self):
        limits = Limits(arch="sm_90", sm_count=132, shared_bytes=227 * 1024)
        info = DeviceInfo(name=self.card, uuid="0", driver="none", limits=limits, memory_bytes=2**30, l2_bytes=2**20)
        return info.replace(has_profiler=self.profiler is not None)

    def conditions(self):
        return self.state

    def warm_up(self):
        pass

    def prepare(self, problem, baseline, seed):
        self.problem, self.baseline = problem, baseline
        self.labels = [case.label for case in problem.cases if case.timed]
        return Preparation(baseline=self.evaluate(baseline, None))

    def evaluate(self, candidate, rival_ms):
        """The noise is shared by all samples of one call, and drifts from call to call."""
        value = int(candidate.cubin)
        self.launched.append(value)
        self.drift = 0.8 * self.drift + 0.6 * self.random.gauss(0, self.noise)
        level = self.time_ms(value) * math.exp(self.drift)
        samples = tuple(level * math.exp(self.random.gauss(0, self.noise / 10)) for _ in range(5))
        return Measurement(status="ok", samples_ms=dict.fromkeys(self.labels, samples), conditions=self.state)

    def run_probes(self, problem, runs):
        """Every kernel is right everywhere, and its outputs follow its inputs."""
        results = []
        for probe, candidate in runs:
            pair = (probe.baseline, candidate) if probe.timed else ()
            old, new = [next(iter(self.evaluate(each, None).samples_ms.values())) for each in pair] or ((), ())
            found = Measurement(status="ok", samples_ms={probe.case.label: new})
            digest = hash(probe.case.label)
            results.append(ProbeResult(counts=True, measurement=found, digest=digest, baseline_samples_ms=old))
        return results

    def ceilings(self):
        return Ceilings(copy_gb_s=4000, fp32_gflop_s=60000)

    def investigate(self, candidate, timeout_s):
        return FailureReport(runs=(self.evaluate(candidate, None),))

    def profiler_command(self, candidate):
        if self.profiler is None:
            raise InfrastructureError("Nsight Compute (ncu) was not found", "install it")
        return "ncu", candidate.binary.entry

    def profile(self, candidate, case, timeout_s):
        return self.profiler(int(candidate.cubin))

    def waited_seconds(self):
        return 0.0

    def interrupt(self):
        pass

    def exclusive(self):
        return nullcontext()

    def time_block(self, candidates):
        return tuple(self.evaluate(candidate, None) for candidate in candidates)

    def close(self):
        pass


class _Compiler:
    def __init__(self, world):
        self.world, self.slots, self.closed = world, world.slots, threading.Event()

    def probe(self, front="nvrtc", python=""):
        return CompilerInfo(name="simulated", version=self.world.version, path="", architectures=(90,))

    def warm_up(self, slots):
        pass

    def compile(self, job, timeout_s):
        given = [option[4:] for option in job.options if option.startswith("-DV=")]
        (value,) = map(int, given or re.findall(r"#define V (\d+)", job.sources.copy_of(job.sources.main).read_text()))
        if self.closed.wait(self.world.compile_seconds(value)):
            raise AbortedError
        self.world.compiled.append(value)
        if error := self.world.error(value):
            return Build(status="compile_failed", log=error)
        resources = Resources(registers=20 + value * 37 % 101, spill_bytes=0, stack_bytes=0, shared_bytes=0)
        binary = Binary(
            entry="k", symbols={}, signature=SIGNATURE, resources=resources, max_threads=None, digest=str(value)
        )
        return Build(status="ok", cubin=str(value).encode(), binary=binary)

    def close(self):
        self.closed.set()
