"""How close a replayed task's table comes to each shape's best. docs/figures.md has the method.

python benchmarks/table_quality.py [RECORDING ...]   those, and made-up spaces of three kinds
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import fmean, geometric_mean

from harness import report
from shape_spaces import KINDS, write_space

from mctl.cli.wiring import open_project
from mctl.kernels.formats.recording import read_recording
from mctl.records.plan import StrategyName, TaskRequest

TARGET = 1.02


def replayed(path: Path, strategy: StrategyName, trials: int, seed: int) -> tuple[float, float]:
    """The mean time of the table, and that of the champion. With no table, the champion stands for it."""
    with tempfile.TemporaryDirectory() as folder:
        project = open_project(Path(folder))
        request = TaskRequest(target=str(path.resolve()), trials=trials, seed=seed, strategy=strategy)
        project.run(*project.create(request, "a benchmark"))
        handoff = project.handoff()
    assert handoff and handoff.champion
    return (handoff.dispatch or handoff.champion).score, handoff.champion.score


def measure(path: Path, trials: int, seeds: int) -> float:
    times = read_recording(path).times_ms.values()
    best = geometric_mean(map(min, zip(*times, strict=True)))
    tables, champions = zip(*(replayed(path, "model", trials, seed) for seed in range(seeds)), strict=True)
    at_random = fmean(replayed(path, "random", trials, seed)[0] for seed in range(seeds))
    figures = (fmean(tables), max(tables), at_random, fmean(champions), min(map(geometric_mean, times)))
    print(
        f"{path.name.partition('.')[0]:<16}{len(times):>8}", *(f"{each / best:>10.3f}" for each in figures), flush=True
    )
    return fmean(tables) / best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", nargs="*", type=Path)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--made-up", type=int, default=2, help="how many spaces of each kind")
    arguments = parser.parse_args()
    print(f"{'':<16}{'working':>8}", *(f"{each:>10}" for each in ("table", "worst", "random", "champion", "best one")))
    with tempfile.TemporaryDirectory() as folder:
        made_up = [write_space(Path(folder), kind, seed) for kind in KINDS for seed in range(arguments.made_up)]
        found = {path: measure(path, arguments.trials, arguments.seeds) for path in (*arguments.recordings, *made_up)}
    figures = {path.name: found[path] for path in arguments.recordings}
    figures |= {"the made-up spaces": geometric_mean(found[path] for path in made_up)} if made_up else {}
    met = [report(name, f"{figure:.3f}", f"{TARGET}", figure <= TARGET) for name, figure in figures.items()]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
