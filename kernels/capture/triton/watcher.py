"""Putting the hook into a run, and reading what it reported."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from ....records.capture import Memory, SeenLaunch, Tensor, TritonCall
from ....records.program import MOST_SIZES, KernelShare, ProgramProfile
from ....records.task import Obstacle
from ....system.environment import child_environment
from ...dtypes import DTYPES
from ..obstacles import did_not_recur, obstacle, too_large
from .times import Reported

_HOOK = Path(__file__).with_name("hook")
_INSTALLED = ("site-packages", "dist-packages")
_BY_HAND = "describe the kernel in a target file by hand"
_KINDS = {
    "TensorDescriptor": ("a descriptor of strided or rounded data", "pass a descriptor of a contiguous tensor"),
    "JITFunction": ("a function", "call that function by its name in the kernel"),
    "tuple": ("a tuple", "pass its items one by one"),
}
Entry = dict[str, Any]


def hook_variables(
    folder: Path, environment: Mapping[str, str], wanted: Sequence[SeenLaunch] | None, most_bytes: int
) -> dict[str, str]:
    """Copies the hook into a run's folder, and returns what the program needs on top of `environment` to load it.

    With None for `wanted`, the hook reports no calls, and only notes when the autotuner runs.
    """
    home = folder / "python"
    shutil.copytree(_HOOK, home / "_mctl_hook", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(_HOOK / "startup.py", home / "sitecustomize.py")
    if wanted is not None:
        launches = [(each.key, each.call.function, each.position) for each in wanted if each.call and not each.obstacle]
        (folder / "triton-wanted").write_text(json.dumps({"most_bytes": most_bytes, "launches": launches}))
    own = {**child_environment(), **environment}.get("PYTHONPATH")
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(home), own)))}


def surveyed_calls(folder: Path, project: Path) -> list[Reported]:
    """Each distinct call of all the run's processes, with no time yet."""
    entries: dict[str, Entry] = {}
    counts = Counter[str]()
    for entry in _entries(folder):
        counts.update(entry.get("counts") or [entry["key"]])
        if "key" in entry:
            entries.setdefault(entry["key"], entry)
    launched = (each for each in entries.values() if "grid" in each and 0 not in each["grid"])
    return [Reported(_launch(each, counts[each["key"]], folder, project), each["numbers"]) for each in launched]


def captured_call(folder: Path, project: Path, wanted: SeenLaunch, most_bytes: int, run: ProgramProfile) -> SeenLaunch:
    """With its files or an obstacle, and with the survey's key, count and time."""
    entries = [each for each in _entries(folder) if each.get("wanted") == wanted.key and "grid" in each]
    if wanted.obstacle or not entries:
        return wanted.replace(obstacle=wanted.obstacle or did_not_recur(run))
    entry = max(
        entries, key=lambda each: (bool(each["folder"]), each["key"] == wanted.key, each["position"] == wanted.position)
    )
    launch = _launch(entry, wanted.count, folder, project).replace(key=wanted.key, time_ms=wanted.time_ms)
    if entry["folder"] or launch.obstacle:
        return launch
    if (size_bytes := sum(each.size_bytes for each in launch.memory)) > most_bytes:
        return launch.replace(obstacle=too_large(size_bytes, most_bytes))
    return launch.replace(obstacle=obstacle("graph" if entry["in_graph"] else "begun"))


def _entries(folder: Path) -> Iterator[Entry]:
    for path in sorted(folder.glob("triton-*.jsonl")):
        for line in path.read_bytes().splitlines():
            with suppress(ValueError):  # A kill or a full disk may have cut it short.
                yield json.loads(line)


def _launch(entry: Entry, count: int, folder: Path, project: Path) -> SeenLaunch:
    arguments: Entry = entry["call"]["arguments"]
    others = {name: each["other"] for name, each in arguments.items() if isinstance(each, dict) and "other" in each}
    call = TritonCall.model_validate(entry["call"] | {"arguments": arguments | others})

    def copied(number: int, moment: str) -> Path | None:
        path = folder / str(entry["folder"]) / f"{number}.{moment}"
        return path if entry["folder"] and not entry["failure"] and path.is_file() else None

    memory = (
        Memory(
            **each, before=copied(number, "before"), after=copied(number, "after"), untuned=copied(number, "untuned")
        )
        for number, each in enumerate(entry["memory"])
    )
    return SeenLaunch(
        symbol=entry["symbol"],
        key=entry["key"],
        count=count,
        time_ms=0.0,
        grid=entry["grid"],
        block=entry["block"],
        shared_bytes=entry["shared_bytes"],
        memory=tuple(memory),
        call=call,
        position=entry["position"],
        obstacle=next(_obstacles(call, others, entry["failure"], project), None),
    )


def _obstacles(call: TritonCall, others: Mapping[str, str], failure: str, project: Path) -> Iterator[Obstacle]:
    if library := library_of(call.file, project):
        problem = f"it is a kernel of {library}, outside the project ({call.file})"
        yield Obstacle(problem=problem, fix="to tune it, run the program on a checkout, and name that as --project")
    for name, kind in others.items():
        what, fix = _KINDS.get(kind, (f"a {kind}", _BY_HAND))
        yield Obstacle(problem=f"its argument `{name}` is {what}, which cannot be replayed", fix=fix)
    for name, each in call.arguments.items():
        if isinstance(each, Tensor) and each.dtype not in DTYPES:
            yield Obstacle(problem=f"its argument `{name}` holds {each.dtype}, which cannot be compared", fix=_BY_HAND)
    if failure:
        yield Obstacle(problem=f"its tensors could not be copied: {failure}", fix="check the free disk and memory")


def library_of(file: Path, project: Path) -> str | None:
    """The name of the package that holds a kernel's file. None if the file is the project's own."""
    real, root = Path(os.path.realpath(file)), Path(os.path.realpath(project))
    parts = real.relative_to(root).parts if real.is_relative_to(root) else real.parts
    if installed := [name for above, name in pairwise(parts) if above in _INSTALLED]:
        return installed[-1].removesuffix(".py")
    if real.is_relative_to(root):
        return None
    packages = [each.name for each in real.parents if (each / "__init__.py").is_file()]
    return packages[-1] if packages else real.stem


def unless_hidden(launch: SeenLaunch, profile: ProgramProfile) -> SeenLaunch:
    """With an obstacle if its kernel is in the project's Python, and the hook did not see the call."""
    sources = [source for each in profile.kernels if each.symbol == launch.symbol for source in each.sources]
    if launch.call or not sources or not all(each.rpartition(":")[0].endswith(".py") for each in sources):
        return launch
    fix = "launch it as `kernel[grid](...)` outside torch.compile, in a Python that keeps PYTHONPATH (no -I or -E)"
    return launch.replace(obstacle=Obstacle(problem="its call was not seen in the program's Python", fix=fix))


def as_called(profile: ProgramProfile, launches: Sequence[SeenLaunch], project: Path) -> ProgramProfile:
    """With the place that each Triton kernel came from, and without the launches that its autotuner tried."""

    def corrected(kernel: KernelShare) -> KernelShare:
        own = [each for each in launches if each.symbol == kernel.symbol]
        calls = [each.call for each in own if each.call]
        libraries = {library_of(call.file, project) for call in calls}
        if calls and None not in libraries:
            kernel = kernel.replace(sources=(), library=min(filter(None, libraries)))
        files = {os.path.realpath(call.file) for call in calls}
        if ran := [each for each in kernel.sources if os.path.realpath(project / each.rpartition(":")[0]) in files]:
            kernel = kernel.replace(sources=tuple(ran))
        if not any(len(call.configurations) > 1 for call in calls):
            return kernel
        time_ms, count = sum(each.time_ms for each in own), sum(each.count for each in own)
        return kernel.replace(time_ms=time_ms, launches=count, sizes=min(len(own), MOST_SIZES))

    kernels = sorted(map(corrected, profile.kernels), key=lambda each: -each.time_ms)
    total_ms = sum(each.time_ms for each in kernels)
    if not total_ms or not any(each.call for each in launches):
        return profile
    return profile.replace(kernels=tuple(each.replace(share=each.time_ms / total_ms) for each in kernels))
