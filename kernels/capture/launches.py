"""The launches that the injected library describes, and what it is told of the ones to copy."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from ...records.base import Record
from ...records.capture import Descriptor, Memory, SeenLaunch
from ...records.program import ProgramProfile
from ...records.task import Obstacle
from .obstacles import Cause, did_not_recur, obstacle, too_large
from .origins import LIBRARY_PREFIXES, readable
from .trace import Totals, Trace

_TALLY = np.dtype([("eager", "u8"), ("recorded", "u8"), ("timed", "u8"), ("time_ns", "u8")])
_NO_KEY = "0-0"
_LARGEST_LIMIT = 2**60


class _Stretch(Record):
    address: int
    size_bytes: int
    is_partial: bool
    before: int
    after: int
    variable: str


class _Description(Record):
    """This is one launch as injected/description.h writes it. A file goes by its number, and 0 means none."""

    number: int
    state: Literal["seen", "copied"] | Cause
    detail: str
    symbol: str
    key: str
    position: int
    size_hash: int
    cooperative: bool
    has_texture: bool
    code: int
    sizes: tuple[int, int, int, int, int, int, int]
    cluster: tuple[int, int, int]
    parameters: tuple[str, ...]
    maps: tuple[Descriptor, ...]
    memory: tuple[_Stretch, ...]


@dataclass
class _Group:
    """This is the launches of one key, in all processes."""

    trace: Path
    described: _Description
    eager: int = 0
    recorded: int = 0
    timed: int = 0
    time_ns: float = 0
    from_graphs: int = 0


def survey_variables() -> dict[str, str]:
    return {"MCTL_CAPTURE_JOB": "survey", "MCTL_CAPTURE_LIBRARIES": " ".join(LIBRARY_PREFIXES)}


def ask_for(wanted: Sequence[SeenLaunch], most_bytes: int, folder: Path) -> dict[str, str]:
    """Tells the library what to copy, and returns the variables of that run."""
    lines = [f"{min(max(most_bytes, 0), _LARGEST_LIMIT)} {len(wanted)}"]
    for launch in wanted:
        key = launch.key if _can_copy(launch) else _NO_KEY
        words = (launch.symbol, key, launch.position, launch.count, len(launch.variables), *launch.variables)
        lines.append(" ".join(map(str, words)))
    (folder / "wanted-0").write_text("\n".join(lines) + "\n")
    variables = survey_variables() | {"MCTL_CAPTURE_JOB": "capture"}
    # Each tensor then has an exact allocation of its own. But PyTorch cannot record a graph without its cache.
    if any(map(_can_copy, wanted)) and not any(launch.beside_graphs for launch in wanted):
        variables["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    return variables


def _can_copy(launch: SeenLaunch) -> bool:
    """A Triton kernel's launch is copied by the program's Python."""
    return not launch.obstacle and not launch.call


def surveyed(trace: Trace) -> list[SeenLaunch]:
    """Every kernel that ran has at least one."""
    groups: dict[str, dict[str, _Group]] = defaultdict(dict)
    with_graphs = set[Path]()
    for path in trace.descriptions:
        tallies = np.fromfile(_file_of(path, "tallies", 0), _TALLY)
        for described in {each.number: each for each in _descriptions(trace, path)}.values():
            group = groups[described.symbol].setdefault(described.key, _Group(path, described))
            if group.described.state == "graph":
                group.trace, group.described = path, described
            eager, recorded, timed, time_ns = tallies[described.number].item()
            group.eager += eager
            group.recorded += recorded
            group.timed += timed
            group.time_ns += time_ns
        if tallies["recorded"].any():
            with_graphs.add(path)
    launches = [_unseen(symbol, totals) for symbol, totals in trace.kernels.items() if symbol not in groups]
    for symbol, by_key in groups.items():
        _share_other_time(list(by_key.values()), trace.kernels.get(symbol, Totals()))
        launches += (
            _launch(group.trace, group.described, count, group.time_ns / 1e6, group.trace in with_graphs)
            for group in by_key.values()
            if (count := group.eager + group.from_graphs)
        )
    return launches


def _share_other_time(groups: Sequence[_Group], totals: Totals) -> None:
    """A graph's kernels are known only by their sizes, so the groups of one size share them as they were recorded."""
    if not any(group.timed for group in groups) and (eager := totals.launches - totals.graph_launches):
        for group in groups:  # CUPTI gave their records other ids than their calls.
            group.time_ns = (totals.time_ns - totals.graph_ns_by_size.total()) * min(group.eager / eager, 1)
    recorded: dict[int, int] = defaultdict(int)
    for group in groups:
        recorded[group.described.size_hash] += group.recorded
    for group in (group for group in groups if group.recorded):
        size = group.described.size_hash
        share = group.recorded / recorded[size]
        group.from_graphs = round(share * totals.graph_launches_by_size[size])
        group.time_ns += share * totals.graph_ns_by_size[size]


def captured(trace: Trace, wanted: Sequence[SeenLaunch], most_bytes: int, run: ProgramProfile) -> list[SeenLaunch]:
    """One for each wanted launch, with the survey's key, count and time."""
    found: dict[int, list[tuple[Path, _Description]]] = defaultdict(list)
    for path in trace.descriptions:
        for described in _descriptions(trace, path):
            found[described.number].append((path, described))
    launches = []
    for number, launch in enumerate(wanted):
        if launch.obstacle or not found[number]:
            launches.append(launch.replace(obstacle=launch.obstacle or did_not_recur(run)))
            continue
        path, described = max(found[number], key=lambda item: _merit(item[1], launch.key))
        copied = _launch(path, described, launch.count, launch.time_ms, launch.beside_graphs, most_bytes)
        launches.append(copied.replace(key=launch.key, code=copied.code or launch.code))
    return launches


def _merit(described: _Description, key: str) -> tuple[bool, ...]:
    return described.state == "copied", described.state != "graph", described.key == key, described.state != "begun"


def _descriptions(trace: Trace, path: Path) -> Iterator[_Description]:
    return (_Description.model_validate_json(data.decode(errors="replace")) for data in trace.descriptions[path])


def _file_of(trace: Path, kind: str, number: int) -> Path:
    return trace.with_name(f"{kind}-{number}-{trace.name.removeprefix('trace-')}")


def _launch(
    trace: Path, described: _Description, count: int, time_ms: float, beside_graphs: bool, most_bytes: int = 0
) -> SeenLaunch:
    def memory(stretch: _Stretch) -> Memory:
        before, after = (_file_of(trace, "data", each) if each else None for each in (stretch.before, stretch.after))
        return Memory(
            address=stretch.address,
            size_bytes=stretch.size_bytes,
            before=before,
            after=after,
            is_partial=stretch.is_partial,
        )

    return SeenLaunch(
        symbol=described.symbol,
        key=described.key,
        count=count,
        time_ms=time_ms,
        grid=described.sizes[:3],
        block=described.sizes[3:6],
        shared_bytes=described.sizes[6],
        cluster=described.cluster if all(described.cluster) else None,
        cooperative=described.cooperative,
        parameters=tuple(map(bytes.fromhex, described.parameters)),
        memory=tuple(memory(stretch) for stretch in described.memory if not stretch.variable),
        descriptors=described.maps,
        variables={stretch.variable: memory(stretch) for stretch in described.memory if stretch.variable},
        code=_file_of(trace, "code", described.code) if described.code else None,
        obstacle=_obstacle(described, most_bytes),
        position=described.position,
        beside_graphs=beside_graphs,
    )


def _obstacle(described: _Description, most_bytes: int) -> Obstacle | None:
    if any(not descriptor.layout.sizes for descriptor in described.maps):
        return obstacle("other_map")
    # A texture's handle is a small number, as a size may be. The two differ in their types.
    if described.has_texture and "unsigned long long" in readable(described.symbol):
        return obstacle("texture")
    if described.state == "too_large":
        return too_large(sum(stretch.size_bytes for stretch in described.memory), most_bytes)
    if described.state == "seen" or described.state == "copied":
        return None
    return obstacle(described.state, described.detail)


def _unseen(symbol: str, totals: Totals) -> SeenLaunch:
    return SeenLaunch(
        symbol=symbol,
        key=symbol,
        count=totals.launches,
        time_ms=totals.time_ns / 1e6,
        grid=(0, 0, 0),
        block=(0, 0, 0),
        shared_bytes=0,
        obstacle=obstacle("unseen"),
    )
