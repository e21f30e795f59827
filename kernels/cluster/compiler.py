"""The Compiler of a cluster: each job goes to a free core of some node, and to another if that node is lost."""

import hashlib
import secrets
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import cast

from ... import __version__
from ...records.build import Build, CompileJob, CompilerInfo
from ...records.errors import AbortedError, InfrastructureError
from ...records.protocols import Compiler
from ...system.proxy import Proxy
from ...system.threads import in_background
from ...system.worker import WorkerKilledError
from ..compile.cache import CubinCache
from .cluster import Cluster
from .node import Node, tell_each
from .node_service import NodeService


class ClusterCompiler:
    """This compiler shares jobs among the nodes, one job a core."""

    def __init__(self, cluster: Cluster, cache: CubinCache) -> None:
        self._cluster = cluster
        self._cache = cache
        self._key = secrets.token_hex(8)
        self._changed = threading.Condition()
        self._running: Counter[Node] = Counter()
        self._used: set[Node] = set()
        self._closed = False

    @property
    def slots(self) -> int:
        return max(1, sum(self._cluster.cores().values()))

    def probe(self, front: str = "nvrtc", python: str = "") -> CompilerInfo:
        return self._compilers(front, python)[0]

    def warm_up(self, slots: int) -> None:
        in_background(lambda: tell_each(self._cluster.cores(), lambda node: self._on(node).warm_up(slots)))

    def compile(self, job: CompileJob, timeout_s: float) -> Build:
        """Builds are kept on this machine too: a finalist must be the very cubin that was timed, whoever built it."""
        info, nodes = self._compilers(job.front, job.python)
        sources = job.sources.model_dump(exclude={"root", "hashes"})
        parts = ("cluster", __version__, str(info), sources, job.model_dump(exclude={"sources"}))
        key = hashlib.sha256(repr(parts).encode()).hexdigest()
        return self._cache.get_or_build(key, lambda: self._build(job, timeout_s, nodes))

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        tell_each(list(self._used), lambda node: self._compiler_of(node.actor.service()).close())
        self._cache.trim()

    def _compilers(self, front: str, python: str) -> tuple[CompilerInfo, list[Node]]:
        return self._cluster.compilers(f"{front} {python}", lambda node: self._on(node).probe(front, python))

    def _build(self, job: CompileJob, timeout_s: float, nodes: list[Node]) -> Build:
        while True:
            with self._free_core(nodes) as node:
                try:
                    there = job.replace(sources=node.with_sources(job.sources))
                    return self._on(node).compile(there, timeout_s)
                except WorkerKilledError:
                    raise  # The node answers. If this job runs it out of memory, it would do so on every other.
                except InfrastructureError as error:
                    self._cluster.lose(node, error)

    @contextmanager
    def _free_core(self, nodes: list[Node]) -> Iterator[Node]:
        """No job waits on a node, where it would be lost with it, and could not move to one that is idle."""
        with self._changed:
            while True:
                if self._closed:
                    raise AbortedError
                node = min(self._cluster.still_there(nodes), key=lambda each: self._running[each] / each.info.cores)
                if self._running[node] < node.info.cores:
                    break
                self._changed.wait()
            self._running[node] += 1
        try:
            yield node
        finally:
            with self._changed:
                self._running[node] -= 1
                self._changed.notify_all()

    def _on(self, node: Node) -> Compiler:
        """The node's own compiler, for one call."""
        with self._changed:
            if self._closed:
                raise AbortedError
            self._used.add(node)
        return self._compiler_of(node.actor.service(given_up=lambda: self._closed))

    def _compiler_of(self, service: NodeService) -> Compiler:
        return cast(Compiler, Proxy(partial(service.compiler, self._key)))
