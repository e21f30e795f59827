"""mctl beside Kernel Tuner 1.5, from cold caches. Needs a GPU, kernel-tuner and SciPy.

Throughput: checked configurations a second, when both try all of one space. There are two spaces of 168: one of the
conv2d example, and one of a kernel with cooperative groups and bf16.
The race: the time from a cold start to a checked conv2d within 5% of the best, against adaptive_tabu_greywolf.

mctl's runs come first, one at a time. Kernel Tuner uses one core, and the GPU for a moment a trial, so its seven runs
go side by side. Every configuration that led a race is timed again at the end, by one timer, and judged by that.
Where Kernel Tuner is stopped early, a sweep is judged by its rate until then, and a race by the bound.
"""

import argparse
import math
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import peer
import tomlkit
from harness import Tuned, machine, report, tune_cold

from mctl.cli.wiring import LocalBackend
from mctl.kernels.builder import Builder
from mctl.kernels.compile.nvrtc import toolkit_folders
from mctl.kernels.examples import FOLDER
from mctl.kernels.load.target import read_target
from mctl.kernels.scoring import score_ms
from mctl.records.device import Problem

CONV2D = FOLDER / "conv2d" / "conv2d.toml"
GROUPS = Path(__file__).parent / "compiles" / "groups.toml"
# Half of these unroll the whole filter, and take about a second to compile; the others take a fifth of that.
THROUGHPUT_VALUES = {
    "BLOCK_X": [16, 32, 48, 64, 96, 128],
    "BLOCK_Y": [2, 4, 8, 16],
    "TILE_X": [1],
    "TILE_Y": [1, 2, 3, 4],
    "PADDING": [0],
    "READ_ONLY": [0],
    "UNROLL": [1, 17],
}
GROUPS_VALUES = {"WARPS": [1, 2, 3, 4, 6, 8, 12, 16, 20, 24, 28, 32], "WIDTH": list(range(1, 15))}
RACE_VALUES = {"UNROLL": [1]}  # Quick compiles, so that the whole space can be measured for its best.
SEEDS = (0, 1, 2, 3, 4)
RACE_TRIALS = 190
NEAR = 1.05
WORTH_TIMING_AGAIN = 1.25
TIMING_AGAIN_SECONDS = 4
LEAST_PEER_SECONDS = 60
SWEEP_TARGETS = {"conv2d": 17, "cooperative groups and bf16": 50}
RACE_TARGET = 40

Key = tuple[tuple[str, int], ...]
Step = tuple[float, Key, float]  # When, which configuration, and its time by the tuner's own timer.


def write_target(original: Path, copy: Path, values: dict[str, list[int]]) -> Path:
    """With only its timed shape, since Kernel Tuner checks one, and with other values."""
    file = tomlkit.parse(original.read_text()).unwrap()
    file["shapes"], file["params"] = file["shapes"][:1], file["params"] | values
    source = original.with_name(file["source"]).read_text()
    if "UNROLL" in values:  # mctl also measures what the source holds, so that must be in both tuners' space.
        source = source.replace("#define UNROLL 17", f"#define UNROLL {values['UNROLL'][-1]}")
    file["source"] = f"{copy.stem}.cu"
    copy.with_suffix(".cu").write_text(source)
    copy.write_text(tomlkit.dumps(file))
    return copy


def steps_of(tuned: Tuned) -> list[Step]:
    done = (trial for trial in tuned.trials if trial["status"] == "ok")
    return sorted((tuned.finished_at(trial), tuple(trial["params"].items()), trial["score"]) for trial in done)


def leaders(steps: list[Step]) -> list[Step]:
    found: list[Step] = []
    for step in steps[:]:
        if not found or step[2] < found[-1][2]:
            found.append(step)
    return found


def run_peer(swept: list[Path], raced: Path, good: set[Key], limit_s: float) -> tuple[list[list[Step]], float]:
    """Each sweep's steps, then each seed's. It ends once the sweeps have, and most seeds have met a good one."""
    jobs = [(path, "brute_force", 0) for path in swept] + [(raced, "adaptive_tabu_greywolf", seed) for seed in SEEDS]
    runs: list[list[Step]] = [[] for _ in jobs]

    def collect(process: subprocess.Popen[str], steps: list[Step]) -> None:
        for each in peer.results(process):
            steps.append((each["at_s"], tuple(each["params"].items()), each["time_ms"]))

    include, started = toolkit_folders(), time.monotonic()
    with ThreadPoolExecutor(len(jobs)) as readers, ExitStack() as stack:
        processes = [stack.enter_context(peer.started(*job, include)) for job in jobs]
        for process, steps in zip(processes, runs, strict=True):
            readers.submit(collect, process, steps)
        while (ran_s := time.monotonic() - started) < limit_s:
            time.sleep(0.5)
            racers = zip(processes[len(swept) :], runs[len(swept) :], strict=True)
            arrived = [process for process, run in racers if any(step[1] in good for step in leaders(run))]
            for process in arrived:
                process.kill()
            awaited = processes[: len(swept)] if 2 * len(arrived) > len(SEEDS) else processes
            if all(process.poll() is not None for process in awaited):
                break
    return runs, ran_s


def time_again(path: Path, keys: list[Key]) -> dict[Key, float]:
    backend, target = LocalBackend(), read_target(path)
    with closing(backend.device()) as device:
        with closing(Builder(target, device.probe().limits, backend.compiler(), 120)) as builder:
            configurations = [target.baseline, *map(dict, keys)]
            baseline, *candidates = (built for _, built in ThreadPoolExecutor(32).map(builder.build, configurations))
        unchecked = {"reference": None, "scripts": {}, "rtol": None, "atol": None}
        device.prepare(Problem(file=path, cases=target.cases, l2="cold", launch_seconds=10, **unchecked), baseline, 0)
        samples = (device.evaluate(candidate, None).samples_ms for candidate in candidates)
        return {key: score_ms(target.cases, each) for key, each in zip(keys, samples, strict=True)}


def judge_throughput(name: str, tuned: Tuned, theirs: list[Step]) -> bool:
    ours, row, goal = steps_of(tuned), f"checked configurations a second, {name}", SWEEP_TARGETS[name]
    if len(theirs) < 2:
        return report(row, "Kernel Tuner gave no result", f"{goal} times", False)
    if strangers := {step[1] for step in theirs} - {tuple(trial["params"].items()) for trial in tuned.trials}:
        return report(row, f"mctl did not try {len(strangers)} that Kernel Tuner did", f"{goal} times", False)
    rates = [(len(steps) - 1) / (steps[-1][0] - steps[0][0]) for steps in (ours, theirs)]
    for tuner, steps, rate in zip(("mctl", "Kernel Tuner"), (ours, theirs), rates, strict=True):
        first_s, last_s = steps[0][0], steps[-1][0]
        print(f"{tuner}: {len(steps)} checked by {last_s:.1f} s; the first at {first_s:.1f}, then {rate:.2f} a second")
    peer_s = theirs[0][0] + (len(ours) - 1) / rates[1]  # For as many as mctl checked.
    ratio = peer_s / ours[-1][0]
    figure = f"{ratio:.1f} times; {peer_s / tuned.wall_s:.1f} counting mctl's confirmation"
    figure += f"; {rates[0] / rates[1]:.1f} leaving out both start-ups"
    if len(theirs) < len(ours):
        figure += f"; by the peer's rate until it stopped, and at least {theirs[-1][0] / ours[-1][0]:.1f} in any case"
    return report(row, figure, f"{goal} times", ratio >= goal)


def judge_race(ours: list[list[Step]], theirs: list[list[Step]], times: dict[Key, float], peer_s: float) -> bool:
    if not all(theirs):
        return report("median time to within 5%", "a run of Kernel Tuner gave no result", f"{RACE_TARGET} times", False)
    best = min(times, key=times.__getitem__)
    print(f"The best: {times[best]:.4f} ms at {dict(best)}")
    medians: list[float] = []
    for tuner, runs in (("mctl", ours), ("Kernel Tuner", theirs)):
        arrivals: list[float] = []
        for seed, run in zip(SEEDS, runs, strict=True):
            ratios = [(at_s, times.get(key, math.inf) / times[best]) for at_s, key, _ in leaders(run)]
            arrivals.append(at_s := next((at_s for at_s, ratio in ratios if ratio <= NEAR), math.inf))
            when = f"after {at_s:.1f} s" if at_s < math.inf else f"not within {run[-1][0]:.0f} s"
            tried, closest = sum(step[0] <= at_s for step in run), min(ratio for _, ratio in ratios)
            print(f"{tuner}, seed {seed}: {when} and {tried} configurations; its best is {closest:.3f} of the best")
        medians.append(statistics.median(arrivals))
    ratio = min(medians[1], peer_s) / medians[0]
    figure = f"{'at least ' * (medians[1] == math.inf)}{ratio:.1f} times sooner"
    return report("median time to within 5%", figure, f"{RACE_TARGET} times", ratio >= RACE_TARGET)


def main(seconds: float) -> bool:
    deadline = time.monotonic() + seconds - TIMING_AGAIN_SECONDS
    with tempfile.TemporaryDirectory() as name:
        swept = [
            write_target(CONV2D, Path(name, "swept.toml"), THROUGHPUT_VALUES),
            write_target(GROUPS, Path(name, "groups.toml"), GROUPS_VALUES),
        ]
        raced = write_target(CONV2D, Path(name, "raced.toml"), RACE_VALUES)
        for path in swept:
            peer.write_data(path)
        sweeps = [tune_cold(path, "--trials", 1000) for path in swept]
        print(machine(sweeps[0].handoff))
        for label, sweep in zip(SWEEP_TARGETS, sweeps, strict=True):
            sweep.show(f"mctl's sweep, {label}")
        whole = steps_of(tune_cold(raced, "--trials", 10_000))
        lowest = min(step[2] for step in whole)
        near = sum(step[2] <= NEAR * lowest for step in whole)
        print(f"The race's space: {len(whole)} configurations in {whole[-1][0]:.0f} s, {near} within 5%", flush=True)
        races = [tune_cold(raced, "--trials", RACE_TRIALS, "--seed", seed) for seed in SEEDS]
        races[0].show("mctl's first race")
        ours = list(map(steps_of, races))
        good = {key for _, key, time_ms in whole if time_ms <= (NEAR - 0.005) * lowest}
        runs, peer_s = run_peer(swept, raced, good, max(LEAST_PEER_SECONDS, deadline - time.monotonic()))
        print(f"Kernel Tuner ran for {peer_s:.0f} s")
        met, theirs = list(map(judge_throughput, SWEEP_TARGETS, sweeps, runs)), runs[len(swept) :]
        led = (step for run in (whole, *ours, *theirs) for step in leaders(run))
        times = time_again(raced, list({key for _, key, time_ms in led if time_ms <= WORTH_TIMING_AGAIN * lowest}))
    return judge_race(ours, theirs, times, peer_s) and all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=600, help="when to stop Kernel Tuner, from the very start")
    sys.exit(not main(parser.parse_args().seconds))
