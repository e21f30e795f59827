"""A card that only pretends, under the real compiler. Its profiler prints a page as Nsight Compute does."""

from mctl.cli.wiring import LocalBackend
from mctl.kernels.listing.sass import disassemble
from mctl.kernels.profile.report import parse_report
from mctl.records.device import Measurement
from support.backends import HostCompiler
from support.simulated import Simulated

ENTRY = 0x7F14A325D200
STALLED = "smsp__pcsamp_warps_issue_stalled_"
_pool = []


def raw_page(totals, by_instruction, number=str):
    """`by_instruction` holds, for each metric, its counts by offset. `number` spells a count."""
    cells = dict(totals)
    for name, counts in by_instruction.items():
        listed = "; ".join(f"{ENTRY + offset:#x}: {number(count)}" for offset, count in counts.items())
        cells[name] = f"{number(sum(counts.values()))} ({listed})"
    cells["launch__function_pcs"] = f"{number(ENTRY)} (0: {number(ENTRY)})"
    units = ["ns" if "duration" in name else "" for name in cells]
    rows = (["ID", "Kernel Name", *cells], ["", "", *units], ["0", "k", *map(str, cells.values())])
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)


class Profiled(Simulated):
    """A kernel is the faster the more instructions it has. Its first load from global memory is strided."""

    def __init__(self):
        super().__init__()
        self.profiled = []

    def probe(self):
        return super().probe().replace(has_profiler=True)

    def compiler(self):
        if not _pool:
            _pool.append(LocalBackend().compiler(1))
        kept_open = HostCompiler(_pool[0])
        kept_open.compile = _pool[0].compile
        return kept_open

    def evaluate(self, candidate, rival_ms):
        samples = (1000 / len(candidate.cubin),) * 5
        return Measurement(status="ok", samples_ms=dict.fromkeys(self.labels, samples), conditions=self.state)

    def tensor_gflop_s(self, cubin):
        return 800_000.0

    def profiler_command(self, candidate):
        return "ncu", candidate.binary.entry

    def profile(self, candidate, case, timeout_s):
        self.profiled.append(candidate.binary.digest)
        code = disassemble(candidate.cubin, candidate.binary.entry, lambda instruction, _: instruction)
        strided, *others = [each.offset for each in code if each.space == "global"]
        counts = {
            "inst_executed": {each.offset: 1000 for each in code},
            "thread_inst_executed_true": {each.offset: 32_000 for each in code},
            "memory_l2_theoretical_sectors_global": {strided: 32_000} | dict.fromkeys(others, 4000),
            "memory_l2_theoretical_sectors_global_ideal": dict.fromkeys((strided, *others), 4000),
            f"{STALLED}lg_throttle": {strided: 900},
            f"{STALLED}wait": {each.offset: 1 for each in code},
        }
        totals = {
            "gpu__time_duration.sum": 10**6,
            "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed": 90,
        }
        return parse_report(raw_page(totals, counts), "the page")[0]
