"""What this machine can do, and what there is to try on it."""

from pathlib import Path
from typing import Literal

from .base import Record
from .build import CompilerInfo
from .device import Conditions, DeviceInfo
from .task import Obstacle


class Machine(Record):
    """This says what the machine or the cluster can do, and what is in the way."""

    cores: int
    compiler: CompilerInfo | None
    device: DeviceInfo | None
    conditions: Conditions | None
    obstacles: tuple[Obstacle, ...]
    cluster: str | None = None
    """With --ray: its address. The rest is then about the cluster, and `device` is its first card."""
    nodes: dict[str, int] = {}
    """The cores of each node that compiles."""
    absences: tuple[str, ...] = ()
    """The nodes that a task would go without, and why."""


class Example(Record):
    """An example is a target, or a whole program, that comes with mctl."""

    name: str
    kind: Literal["kernel", "recording", "program"]
    summary: str
    path: Path
