"""The Device on a node: every call goes to that machine's own, which keeps all of its limits."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import TypeVar, cast

from ...records.base import Record
from ...records.device import Buffer, Candidate, DeviceInfo, Init, Preparation, Problem, Replay
from ...records.errors import AbortedError, InfrastructureError
from ...records.probe import Probe, ProbeResult
from ...records.protocols import Device
from ...system.proxy import Proxy
from .node import Actor, Node, tell_each

T = TypeVar("T")


class RemoteDevice(Proxy):
    """This device stands for one on a node. Each method of Device that is not written here is passed on as it is."""

    def __init__(self, find: Callable[[], tuple[Node, Actor]], reserved: bool = False) -> None:
        """`find` may join the cluster, so it waits for `probe`. A `reserved` card goes back to Ray when closed."""
        super().__init__(self._call)
        self._remote = cast(Device, Proxy(self._call))
        self._find = find
        self._node, self._actor = find() if reserved else (None, None)
        self._reserved = reserved
        self._key = secrets.token_hex(8)
        self._waited = 0.0
        self._closed = False

    def probe(self) -> DeviceInfo:
        self._node, self._actor = self._find()
        try:
            return self._remote.probe()
        except InfrastructureError as error:
            raise InfrastructureError(f"on {self._node.name}: {error.problem}", error.fix) from None

    def prepare(self, problem: Problem, baseline: Candidate, seed: int) -> Preparation:
        """The problem holds the text of its scripts, and only the names of its data files."""
        assert self._node is not None
        return self._remote.prepare(_with_files(problem, self._node), baseline, seed)

    def run_probes(self, problem: Problem, runs: Sequence[tuple[Probe, Candidate | None]]) -> list[ProbeResult]:
        assert self._node is not None
        moved = [(probe.replace(case=_with_files(probe.case, self._node)), candidate) for probe, candidate in runs]
        return self._remote.run_probes(_with_files(problem, self._node), moved)

    def replay(self, problem: Problem, baseline: Candidate, after: Sequence[Buffer]) -> Replay:
        assert self._node is not None
        return self._remote.replay(_with_files(problem, self._node), baseline, _with_files(tuple(after), self._node))

    def waited_seconds(self) -> float:
        return self._waited

    def interrupt(self) -> None:
        tell_each([self._remote], lambda device: device.interrupt(), wait_s=1.0)

    def exclusive(self) -> AbstractContextManager[None]:
        """The user's own programs run on the user's machine, and not on this card."""
        return nullcontext()

    def close(self) -> None:
        was_closed, self._closed = self._closed, True
        if self._actor and not was_closed:
            tell_each([self._actor], self._release, wait_s=0.25)

    def _release(self, actor: Actor) -> None:
        cast(Device, Proxy(partial(actor.service().device, self._key))).close()
        if self._reserved:
            actor.link.relay().end(actor.number)

    def _call(self, call: Callable[[Device], object]) -> object:
        if self._closed or self._actor is None:
            raise AbortedError
        reply, self._waited = self._actor.service(given_up=lambda: self._closed).device(self._key, call)
        return reply


def _with_files(part: T, node: Node) -> T:
    """The same record, with every data file in it, however deep, replaced by the node's copy."""
    if isinstance(part, Init) and part.path and part.kind != "function":
        return cast(T, part.replace(path=node.with_file(part.path)))
    if isinstance(part, Record):
        return cast(T, part.model_copy(update={name: _with_files(value, node) for name, value in part}))
    if type(part) is tuple:
        return cast(T, tuple(_with_files(each, node) for each in part))
    if isinstance(part, dict):
        return cast(T, {key: _with_files(each, node) for key, each in part.items()})
    return part
