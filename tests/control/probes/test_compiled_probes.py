"""In a tile language a finalist's probes need compiles, and the card runs the sanitizer meanwhile."""

import shutil
from pathlib import Path

import pytest

from mctl.records.device import SanitizerReport
from support.simulated import Simulated
from support.tables import ByShape, NoTriton
from support.targets import run_task

PROGRAMS = Path(__file__).parents[1] / "apply" / "triton_programs"


class Sanitized(ByShape):
    """The smaller its tile, the faster a kernel is. The sanitizer faults the two with the smallest. 64 is shipped."""

    def __init__(self):
        super().__init__(lambda tile, sizes: tile, key=tile_of)
        self.events = []

    def compiler(self):
        return NoTriton(Simulated().compiler())

    def probe(self):
        return super().probe().replace(sanitizer=("compute-sanitizer",))

    def sanitize(self, candidate, timeout_s):
        self.events.append(tile_of(candidate))
        return SanitizerReport(clean=tile_of(candidate) != 16, detail="a stray read")

    def time_block(self, candidates):
        self.events += [] if self.events[-1:] == ["timed"] else ["timed"]
        return super().time_block(candidates)


def tile_of(candidate):
    return int(candidate.binary.digest.partition("value=")[2].partition(",")[0])


@pytest.mark.parametrize(
    ("minutes", "events"),
    [(10, 2 * [16, "timed", 64] + [32, "timed"]), (1, 2 * ["timed", 16, 64] + ["timed", 32])],
    ids=["with time to spare", "with little time"],
)
def test_each_finalist_meets_the_sanitizer_once_and_is_judged_by_its_own_report(tmp_path, minutes, events):
    shutil.copy(PROGRAMS / "matmul.py", tmp_path)
    text = (PROGRAMS / "matmul.toml").read_text().replace("BM = [32, 64], BN = [32, 64]", "BM = [16, 32], BN = [64]")
    (tmp_path / "matmul.toml").write_text(text)
    done = run_task(world := Sanitized(), tmp_path / "matmul.toml", minutes=minutes)
    assert (done.handoff.champion.params["BM"], done.evidence("sanitizer").status) == (32, "passed")
    assert world.events == events
