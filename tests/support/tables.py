"""A simulated card on which the best configuration depends on the shape."""

import math

from mctl.records.build import Binary, Build, Resources, TileLaunch
from mctl.records.device import Measurement
from mctl.records.probe import ProbeResult
from support.simulated import Simulated

SHAPES = "[{ n = 256 }, { n = 1024 }, { n = 4096 }, { n = 16384 }]"


def value_of(candidate):
    return int(candidate.cubin)


class ByShape(Simulated):
    """`time_ms(key, sizes)` and `is_wrong(key, sizes)` take the `key` of a candidate's configuration."""

    def __init__(self, time_ms, is_wrong=lambda key, sizes: False, key=value_of, **options):
        super().__init__(time_ms, **options)
        self.is_wrong, self.key, self.tables_timed = is_wrong, key, 0

    def samples(self, candidate, sizes):
        level = self.time_ms(self.key(candidate), sizes) * math.exp(self.random.gauss(0, self.noise))
        return (level,) * 3

    def evaluate(self, candidate, rival_ms):
        cases = self.problem.cases
        own = [candidate.parts[at] for at in candidate.served_by] or [candidate] * len(cases)
        self.tables_timed += bool(candidate.parts)
        timed = ((case, each) for case, each in zip(cases, own, strict=True) if case.timed)
        return Measurement(status="ok", samples_ms={case.label: self.samples(each, case.sizes) for case, each in timed})

    def run_probes(self, problem, runs):
        results = []
        for probe, candidate in runs:
            label, sizes = probe.case.label, probe.case.sizes
            if candidate and self.is_wrong(self.key(candidate), sizes):
                return [*results, ProbeResult(counts=True, measurement=Measurement(status="wrong", detail="a tail"))]
            old, new = [self.samples(each, sizes) for each in (probe.baseline, candidate)] if probe.timed else [(), ()]
            found = Measurement(status="ok", samples_ms={label: new})
            results.append(ProbeResult(counts=True, measurement=found, digest=hash(label), baseline_samples_ms=old))
        return results


class NoTriton:
    """Stands in for Triton's compiler, whose code no test here looks at."""

    def __init__(self, simulated):
        self.slots, self.probe, self.warm_up, self.close = 1, simulated.probe, simulated.warm_up, simulated.close

    def compile(self, job, timeout_s):
        digest = repr([job.calls[0].arguments[name] for name in ("BM", "num_warps")])
        used = Resources(registers=32, spill_bytes=0, stack_bytes=0, shared_bytes=0)
        binary = Binary(entry="product", symbols={}, signature=(), resources=used, max_threads=None, digest=digest)
        launch = TileLaunch(entry=0, warps=4, shared_bytes=0, scratch_bytes=0, parameters=())
        return Build(status="ok", cubin=b"0", binary=binary, launches=(launch,) * len(job.calls))
