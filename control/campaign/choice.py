"""Which kernels and sizes a campaign works on, and what each gets of its budget."""

from collections.abc import Sequence
from itertools import accumulate
from math import isclose

from ...kernels.capture.obstacles import foreseen_obstacle
from ...kernels.capture.origins import qualified_name
from ...records.campaign import Campaign, HotKernel
from ...records.capture import SeenLaunch
from ...records.errors import InputError, suggest
from ...records.program import KernelShare, ProgramProfile
from ...records.task import Obstacle

MOST_KERNELS = 6  # The default budget would not serve more.
LEAST_SHARE = 0.02  # Of the time of the project's own kernels.
MOST_SHAPES = 3  # Each trial is checked and timed on every one.
LEAST_SHAPE_SHARE = 0.05  # Of its kernel's time.
LEAST_HEADROOM = 0.15  # The estimate counts whole buffers, of which a launch may touch a part.
LEAST_TASK_SECONDS = 20.0  # Half of a task may go to its confirmation, which takes up to ten.
LEAST_TASK_TRIALS = 2


def hot_kernels(profile: ProgramProfile, names: Sequence[str], surveyed: Sequence[SeenLaunch]) -> list[HotKernel]:
    """Every kernel, longest first, as chosen or left out. Raises InputError for a name that never ran.

    A kernel that is already known not to replay leaves its place to the next. One that is named is always tried.
    """
    own = [kernel for kernel in profile.kernels if kernel.sources]
    for name in names:
        if not any(_is_named(kernel, name) for kernel in profile.kernels):
            known = dict.fromkeys(qualified_name(kernel.name) for kernel in own or profile.kernels)
            raise InputError(f"--kernel: the command ran no kernel called `{name}`", suggest(name, list(known)[:20]))
    obstacles = {} if names else {kernel.symbol: _foreseen(kernel, surveyed) for kernel in own}
    if names:
        chosen = [kernel for kernel in own if any(_is_named(kernel, name) for name in names)]
    else:
        least_ms = LEAST_SHARE * sum(kernel.time_ms for kernel in own)
        hot = [kernel for kernel in own if kernel.time_ms >= least_ms] or own
        chosen = [kernel for kernel in hot if not obstacles[kernel.symbol]][:MOST_KERNELS]
    return [
        HotKernel(kernel=kernel, state="chosen")
        if kernel in chosen
        else HotKernel(
            kernel=kernel, state="left_out", obstacle=obstacles.get(kernel.symbol) or _why_not(kernel, bool(names))
        )
        for kernel in profile.kernels
    ]


def launches_of(kernel: KernelShare, seen: Sequence[SeenLaunch]) -> list[SeenLaunch]:
    """Longest first."""
    return sorted((each for each in seen if each.symbol == kernel.symbol), key=lambda each: -each.time_ms)


def _foreseen(kernel: KernelShare, surveyed: Sequence[SeenLaunch]) -> Obstacle | None:
    """The obstacle of its longest launch, if every launch has one."""
    obstacles = [foreseen_obstacle(kernel.name, each) for each in launches_of(kernel, surveyed)]
    return obstacles[0] if obstacles and all(obstacles) else None


def _is_named(kernel: KernelShare, name: str) -> bool:
    plain = qualified_name(kernel.name)
    spelled = kernel.name.partition("(")[0].replace(" ", "")
    return name in (kernel.symbol, kernel.name) or any(
        f"::{each}".endswith(f"::{name.replace(' ', '')}") for each in (plain, spelled)
    )


def _why_not(kernel: KernelShare, were_named: bool) -> Obstacle:
    if kernel.library:
        return Obstacle(problem=f"it belongs to {kernel.library}")
    if not kernel.sources:
        return Obstacle(problem="its source is not in the project", fix="name the folder that holds it with --project")
    problem = "other kernels were named" if were_named else "other kernels take more of the time"
    return Obstacle(problem=problem, fix=f"name it with --kernel {qualified_name(kernel.name)}")


def launches_to_capture(by_kernel: Sequence[Sequence[SeenLaunch]], most_bytes: int) -> list[SeenLaunch]:
    """Each kernel's longest launches. A kernel's second size comes only after every kernel's first, while they fit."""
    ranked = [_longest(launches) for launches in by_kernel]
    chosen = [launches[0] for launches in ranked if launches]
    for rank in range(1, MOST_SHAPES):
        for launch in (launches[rank] for launches in ranked if rank < len(launches)):
            if sum(memory.size_bytes for each in (*chosen, launch) for memory in each.memory) <= most_bytes:
                chosen.append(launch)
    return chosen


def _longest(launches: Sequence[SeenLaunch]) -> list[SeenLaunch]:
    """Launches that differ only in a scalar, such as a step's number, and take as long, count as one size."""
    sizes: list[SeenLaunch] = []
    for launch in sorted((each for each in launches if not each.obstacle), key=lambda each: -each.time_ms):
        if (place := next((at for at, known in enumerate(sizes) if _is_alike(known, launch)), None)) is not None:
            known = sizes[place]
            sizes[place] = known.replace(count=known.count + launch.count, time_ms=known.time_ms + launch.time_ms)
        else:
            sizes.append(launch)
    sizes.sort(key=lambda each: -each.time_ms)
    least_ms = LEAST_SHAPE_SHARE * sum(each.time_ms for each in sizes)
    return [each for rank, each in enumerate(sizes[:MOST_SHAPES]) if rank == 0 or each.time_ms >= least_ms]


def _is_alike(one: SeenLaunch, other: SeenLaunch) -> bool:
    def extent(launch: SeenLaunch) -> object:
        return launch.grid, launch.block, launch.shared_bytes, sorted(each.size_bytes for each in launch.memory)

    return extent(one) == extent(other) and isclose(one.time_ms / one.count, other.time_ms / other.count, rel_tol=0.15)


def headroom(launch_ms: float, moved_bytes: int, copy_gb_s: float | None) -> float | None:
    if not copy_gb_s or not launch_ms:
        return None
    return max(LEAST_HEADROOM, 1 - moved_bytes / (copy_gb_s * 1e6) / launch_ms)


def seconds_for_tasks(campaign: Campaign) -> float:
    """What writing the targets has left of the budget, and at least half. The program's builds and runs are free."""
    whole = 60 * campaign.request.minutes
    return max(whole / 2, whole - (campaign.seconds - campaign.program_seconds))


def allotment(waiting: Sequence[HotKernel], trials: int, seconds: float) -> tuple[int, float] | None:
    """The trials and seconds for the first of the kernels that wait. None if too little is left for it.

    Each kernel that the budget can serve gets what any task needs, and the rest goes by their stakes. What a task
    leaves unspent is shared out again for the next.
    """
    needs = [LEAST_TASK_SECONDS + 2 * each.compile_seconds for each in waiting]  # A candidate's, and a margin.
    served = min(max(1, sum(total <= seconds for total in accumulate(needs))), trials // LEAST_TASK_TRIALS)
    if served < 1:
        return None
    stakes = [stake_ms(each) for each in waiting[:served]]
    share = stakes[0] / sum(stakes) if sum(stakes) > 0 else 1 / served
    own_trials = LEAST_TASK_TRIALS + int(share * (trials - served * LEAST_TASK_TRIALS))
    return own_trials, needs[0] + share * (seconds - sum(needs[:served]))


def stake_ms(hot: HotKernel) -> float:
    """The most that tuning it could save."""
    return hot.kernel.time_ms * (hot.headroom or 1.0)
