"""A node of the cluster, as the user's machine sees it. Nodes share no file system, so files are sent, once each."""

import pickle
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from ... import __version__
from ...records.build import Sources
from ...records.errors import InfrastructureError, InputError
from ...system.proxy import Proxy
from ...system.threads import in_background
from .link import Link, NodeInfo
from .node_service import Local, NodeService

CHUNK_BYTES = 8 * 2**20  # An input of any size then passes through a small object store.

A = TypeVar("A")
T = TypeVar("T")


@dataclass(frozen=True)
class Actor:
    """An actor is a NodeService in a process of Ray's."""

    link: Link
    number: int
    gpu: str

    @classmethod
    def start(cls, link: Link, node: NodeInfo, local: Callable[[], Local], with_gpu: bool) -> "Actor":
        greeting = link.relay().start(node, with_gpu)
        if greeting.version != __version__:
            has = f"it has mctl {greeting.version}" if greeting.version else "mctl is not installed there"
            fix = f"install mctl {__version__} in the environment that Ray was started from, on every node"
            raise InfrastructureError(f"{has}, and this is {__version__}", fix)
        cores = node.cores // node.gpus if with_gpu else node.cores
        link.relay().settle(greeting.actor, pickle.dumps(partial(NodeService, local, cores)))
        return cls(link, greeting.actor, greeting.gpu)

    def service(self, given_up: Callable[[], bool] = lambda: False) -> NodeService:
        """A call raises what the service raised, or InfrastructureError if it cannot be reached."""

        def send(call: Callable[[NodeService], object]) -> object:
            reply = pickle.loads(self.link.relay(given_up).call(self.number, pickle.dumps(call)))
            if isinstance(reply, Exception):
                raise reply
            return reply

        return cast(NodeService, Proxy(send))


class Node:
    """A node is one machine of the cluster, with the files that it has been sent so far."""

    def __init__(self, info: NodeInfo, actor: Actor) -> None:
        self.info = info
        self.name = info.name
        self.actor = actor
        self._sources: dict[tuple[Path, str], Path] = {}
        self._files: dict[Path, Path] = {}
        self._sending_sources = threading.Lock()
        self._sending_files = threading.Lock()

    def with_sources(self, sources: Sources) -> Sources:
        """The same snapshot, on the node."""
        key = (sources.root, sources.digest)
        with self._sending_sources:
            if key not in self._sources:
                self._sources[key] = self.actor.service().unpack(sources.root, _packed(sources.root))
        return sources.replace(root=self._sources[key])

    def with_file(self, path: Path) -> Path:
        """Where the node has its copy of a file, or of a folder of captured data."""
        with self._sending_files:
            if path not in self._files:
                folder = self.actor.service().new_folder()
                copy = folder if path.is_dir() else folder / path.name
                try:
                    for each in path.iterdir() if path.is_dir() else [path]:
                        with each.open("rb") as file:
                            while data := file.read(CHUNK_BYTES):
                                self.actor.service().append(folder / each.name, data)
                except OSError as error:
                    raise InputError(f"cannot read {path}: {error.strerror}", "put it back") from None
                self._files[path] = copy
        return self._files[path]


def each_of(items: Iterable[A], work: Callable[[A], T]) -> list[tuple[A, T | InfrastructureError]]:
    """Side by side. One that fails has its error for a result."""
    started = [(item, in_background(partial(work, item))) for item in items]
    wait([future for _, future in started])
    return [
        (item, error if isinstance(error := future.exception(), InfrastructureError) else future.result())
        for item, future in started
    ]


def tell_each(items: Iterable[A], work: Callable[[A], object], wait_s: float = 0.0) -> None:
    """For what needs no answer. A node that has gone must not hold up the end of a task."""
    wait([in_background(partial(work, item)) for item in items], wait_s)


def _packed(root: Path) -> dict[Path, bytes | None]:
    files: dict[Path, bytes | None] = {}
    for path in root.rglob("*"):
        with suppress(FileNotFoundError):  # A compiler on this machine may keep a draft there for a moment.
            files[path.relative_to(root)] = None if path.is_dir() else path.read_bytes()
    return files
