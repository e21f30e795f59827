"""Why a launch of a C++ kernel cannot be copied or replayed, in the user's words."""

from typing import Literal

from ...records.capture import SeenLaunch
from ...records.program import ProgramProfile
from ...records.task import Obstacle
from ..cpp.names import last_brackets, split_list

Cause = Literal[
    "graph",
    "texture",
    "other_map",
    "stored_map",
    "pointers",
    "too_large",
    "begun",
    "failed",
    "earlier_failed",
    "unread",
    "unwritten",
    "unseen",
]

_MAP_POINTERS = ("CUtensorMap_st*", "CUtensorMap_st const*")  # As they are demangled.
_BY_HAND = "describe the kernel in a target file with `mctl init FILE`"
_WORDS: dict[Cause, tuple[str, str]] = {
    "graph": (
        "it was launched only while a CUDA graph was being recorded, when no memory can be copied",
        "launch it once outside the graph, such as in a warm-up",
    ),
    "texture": ("it takes a texture or a surface, whose texels are not copied", _BY_HAND),
    "other_map": ("it takes a tensor map that is not tiled, which cannot be replayed", "tune it with a command target"),
    "stored_map": (
        "it reads a tensor map from device memory, which cannot be replayed",
        "pass the map by value, as a `const __grid_constant__ CUtensorMap`",
    ),
    "pointers": (
        "one of its buffers holds device pointers, which would point nowhere in a replay",
        "pass them as parameters, or tune it with a command target",
    ),
    "too_large": ("it can reach {}", "run the program on a smaller input, or raise the limit"),
    "begun": ("the program ended or was stopped during this launch", "check that it ends by hand, and allow more time"),
    "failed": ("the launch failed with {}", "check the program with compute-sanitizer"),
    "earlier_failed": ("the GPU's earlier work had failed with {}", "check the program with compute-sanitizer"),
    "unread": ("its memory could not be read: {}", _BY_HAND),
    "unwritten": ("its memory could not be saved: {}", "free some disk space, or point TMPDIR at a folder that has it"),
    "unseen": (
        "its arguments were not seen: it may be a node that was added to a CUDA graph, or the driver is before 12.4",
        f"launch it once directly, or {_BY_HAND}",
    ),
}


def obstacle(cause: Cause, detail: str = "") -> Obstacle:
    problem, fix = _WORDS[cause]
    return Obstacle(problem=problem.format(detail), fix=fix)


def foreseen_obstacle(name: str, launch: SeenLaunch) -> Obstacle | None:
    """What a surveyed launch and its kernel's demangled name already show, before anything is copied."""
    if launch.obstacle:
        return launch.obstacle
    types = split_list(last_brackets(name, "(", ")")[1] or "")
    if len(types) != len(launch.parameters):  # A pack of parameters, or a name that is not mangled.
        return None
    given = (spelling for spelling, value in zip(types, launch.parameters, strict=True) if any(value))
    return obstacle("stored_map") if any(spelling in _MAP_POINTERS for spelling in given) else None


def too_large(size_bytes: int, most_bytes: int) -> Obstacle:
    return obstacle("too_large", f"{size_bytes:,} bytes of memory, and the limit is {most_bytes:,}")


def did_not_recur(run: ProgramProfile) -> Obstacle:
    if run.ending != "exited":
        return Obstacle(problem="the second run was stopped before this launch", fix="allow the program more time")
    if run.exit_status:
        problem = f"the second run ended with status {run.exit_status}, and without this launch"
        return Obstacle(problem=problem, fix="check that the program can run twice in a row")
    problem = "the second run did not make this launch again"
    return Obstacle(problem=problem, fix="give the program a fixed seed and the same input each time")
