"""The timer against CUPTI, and the verdict against no gain and a planted one. Needs a GPU, and PyTorch for CUPTI."""

import statistics
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from harness import report

from mctl.cli.wiring import LocalBackend, target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.kernels.cpp.source import SourceTree
from mctl.kernels.gpu.client import KERNELS_SOURCE, WorkerDevice
from mctl.kernels.gpu.driver import Driver
from mctl.kernels.gpu.harness import Harness
from mctl.kernels.load.target import read_target
from mctl.records.build import CompileJob
from mctl.records.device import Candidate, DeviceInfo, Problem
from mctl.records.plan import TaskRequest

REPEATS = 20
COPIES = [2**10, 2**17, 2**19, 2**21, 2**23, 2**25, 100 * 2**20, 2**27]  # Elements of 16 bytes.
SPIN_ELEMENTS = 2**19
SLOW_ROUNDS, FAST_ROUNDS = 7000, 6790  # 3% less work; the benchmark prints the gain that CUPTI sees.
TARGET = """
source = "{source}"
kernel = "probe"
shapes = [{{ n = {n} }}]
args = [
  {{ name = "x", dtype = "float32", shape = ["n", 4] }},
  {{ name = "y", dtype = "float32", shape = ["n", 4], role = "out" }},
  {{ name = "n", dtype = "int32", value = "n" }},
  {{ name = "rounds", dtype = "int32", value = "ROUNDS" }},
]
params.ROUNDS = [{rounds}]
bind.ROUNDS = "launch"
launch = {{ grid = ["ceil_div(n, 256)"], block = [256] }}
"""


def write_target(folder: Path, n: int, rounds: int = 0) -> Path:
    path = folder / f"probe-{n}-{rounds}.toml"
    path.write_text(TARGET.format(source=Path(__file__).with_name("probe.cu").resolve(), n=n, rounds=rounds))
    return path


class KeptDevice(WorkerDevice):
    """One worker for all the tasks, and no sanitizer: starting either takes longer than a comparison."""

    found: DeviceInfo | None = None

    def probe(self) -> DeviceInfo:
        self.found = self.found or super().probe().model_copy(update={"sanitizer": None})
        return self.found

    def close(self) -> None:
        """See `end`."""

    def end(self) -> None:
        super().close()


class KeptBackend(LocalBackend):
    def __init__(self) -> None:
        self.kept = KeptDevice(self.compiler(slots=1))

    def device(self) -> KeptDevice:
        return self.kept


def verdicts(folder: Path) -> bool:
    backend = KeptBackend()
    project = Project(folder, Settings(), backend, target_kinds)

    def improved(target: Path, changes: dict[str, str]) -> tuple[int, str]:
        handoffs = []
        for seed in range(REPEATS):
            task_id, lock = project.create(TaskRequest(target=str(target), seed=seed, compare=changes), "a benchmark")
            project.run(task_id, lock, ("compile", "benchmark"))
            handoffs.append(handoff := project.handoff(task_id))
            if not (handoff and handoff.speedup):
                sys.exit(f"a comparison failed: {handoff and handoff.headline}")
        ratios = sorted(handoff.speedup.estimate for handoff in handoffs)
        count = sum(handoff.verdict == "improved" for handoff in handoffs)
        at = f"{handoffs[0].baseline.score * 1000:.0f} us"
        return count, f"improved {count} times in {REPEATS}; estimates {ratios[0]:.4f} to {ratios[-1]:.4f} at {at}"

    false, false_text = improved(write_target(folder, 2**19), {})
    true, true_text = improved(write_target(folder, SPIN_ELEMENTS, SLOW_ROUNDS), {"ROUNDS": str(FAST_ROUNDS)})
    backend.kept.end()
    return all(
        [
            report("a kernel against itself", false_text, "0", false == 0),
            report("a planted 3% gain", true_text, "19 or more", true >= 19),
        ]
    )


def accuracy(folder: Path) -> bool:
    from torch.profiler import ProfilerActivity, profile

    harness = Harness(Driver())  # In this process, where CUPTI can see its launches.
    device = harness.probe()
    arch = device.limits.arch
    kernels = [*((n, 0) for n in COPIES), (SPIN_ELEMENTS, SLOW_ROUNDS), (SPIN_ELEMENTS, FAST_ROUNDS)]
    targets = [read_target(write_target(folder, n, rounds)) for n, rounds in kernels]
    with closing(LocalBackend().compiler(slots=1)) as compiler:
        sources = SourceTree.read(KERNELS_SOURCE, ()).write(folder / "support", {})
        support = compiler.compile(CompileJob(sources=sources, kernel="mctl_hold", arch=arch), 60)
        build = compiler.compile(targets[0].job(targets[0].baseline, targets[0].snapshot(folder / "probe"), arch), 60)
    harness.open()
    harness.load_kernels(support.cubin)
    unchecked = {"reference": None, "scripts": {}, "rtol": None, "atol": None}

    def prepared(index: int) -> Candidate:
        target = targets[index]
        candidate = Candidate(cubin=build.cubin, binary=build.binary, launches=target.launches(target.baseline))
        problem = Problem(file=target.path, cases=target.cases, l2="cold", launch_seconds=10, **unchecked)
        harness.prepare(problem, candidate, 0, folder)
        return candidate

    # Ours first and all together: once CUPTI has attached, it slows every launch of the process.
    ours_us = [
        1000 * statistics.median(*harness.evaluate(prepared(i), None).samples_ms.values()) for i in range(len(targets))
    ]
    cupti_us: list[float] = []
    for index in range(len(targets)):
        candidate = prepared(index)
        with profile(activities=[ProfilerActivity.CUDA]) as trace:
            harness.evaluate(candidate, None)
        launches = [event.device_time for event in trace.events() if "probe" in event.name]
        cupti_us.append(statistics.median(launches[1:]))  # The first is the check's, on a warm cache.

    print(
        f"{device.name}\n{'bytes moved':>14} {'rounds':>7} {'mctl us':>10} {'CUPTI us':>10} {'above':>7} {'allowed':>8}"
    )
    margins: list[float] = []
    for (n, rounds), ours, cupti in zip(kernels, ours_us, cupti_us, strict=True):
        allowed = 2.5 + 0.01 * cupti
        margins.append(allowed - abs(ours - cupti))
        print(f"{32 * n:>14,} {rounds:>7} {ours:>10.2f} {cupti:>10.2f} {ours - cupti:>7.2f} {allowed:>8.2f}")
    print(f"The planted gain, by CUPTI: {cupti_us[-2] / cupti_us[-1]:.4f}")
    return report("times against CUPTI", f"least margin {min(margins):.2f} us", "within 2.5 us + 1%", min(margins) >= 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        parts = [part for part in (verdicts, accuracy) if part.__name__ in sys.argv or len(sys.argv) == 1]
        sys.exit(not all([part(Path(name)) for part in parts]))  # noqa: C419 - every part must run
