"""The only process that loads Ray. It passes calls on to the nodes, and never looks inside them.

Ray prints, takes over signals, and ends the whole process when its node dies. Here that harms nobody, the environment
holds no API key, and killing this process releases all that the task held on the cluster.
"""

import contextlib
import importlib
import logging
import os
import pickle
import secrets
import threading
from collections import Counter
from collections.abc import Callable
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayActorError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ...system.worker import serve
from .link import Greeting, Joined, Lost, NodeInfo

START_SECONDS = 30.0
RELEASE_SECONDS = 2.0  # Ray takes a moment to notice that the last task has let go of its cards.
SPARE_THREADS = 8  # So that a call which ends others never waits behind them.


class Host:
    """This is the actor. Ray sends the class itself, which names nothing of mctl's, so any node can say what it has."""

    def greet(self) -> tuple[str | None, str]:
        try:
            version = importlib.import_module("mctl").__version__
        except (ImportError, AttributeError):
            version = None
        return version, ",".join(map(str, ray.get_gpu_ids()))

    def settle(self, recipe: bytes) -> None:
        self._service = pickle.loads(recipe)()

    def call(self, request: bytes) -> bytes:
        return self._service.handle(request)


class Relay:
    """The relay starts and ends actors on the nodes, and passes calls on to them."""

    def __init__(self) -> None:
        self._actors: dict[int, Any] = {}
        self._host: Any = ray.remote(Host)

    def join(self, address: str) -> Joined | Lost:
        try:
            context: Any = ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
            nodes = _named([node for node in ray.nodes() if node["Alive"]])
        except Exception as error:
            return Lost(_last_line(error))
        socket, key = f"\0mctl-{secrets.token_hex(16)}", secrets.token_bytes(32)
        listener = Listener(socket, "AF_UNIX", backlog=1024, authkey=key)
        threading.Thread(target=self._accept, args=[listener], daemon=True).start()
        return Joined(context.address_info["gcs_address"], nodes, socket, key)

    def free_gpus(self, node: NodeInfo) -> int:
        """Ray publishes only the cluster's total, so where some are taken, each card is reserved for a moment."""
        if ray.available_resources().get("GPU", 0) >= ray.cluster_resources().get("GPU", 0):
            return node.gpus
        groups: list[PlacementGroup] = []
        try:
            for free in range(node.gpus):
                groups.append(placement_group([{"GPU": 1}], bundle_label_selector=[{"ray.io/node-id": node.id}]))
                if not groups[-1].wait(RELEASE_SECONDS):
                    return free
            return node.gpus
        finally:
            for each in reversed(groups):
                remove_placement_group(each)

    def start(self, node: NodeInfo, with_gpu: bool) -> Greeting:
        actor = self._host.options(
            num_cpus=0,  # Cores are shared, as on one machine. A card is not.
            num_gpus=int(with_gpu),
            max_concurrency=SPARE_THREADS + (0 if with_gpu else 2 * node.cores),
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        ).remote()
        self._actors[id(actor)] = actor
        try:
            version, gpu = ray.get(actor.greet.remote(), timeout=START_SECONDS)
        except GetTimeoutError:
            self.end(id(actor))
            raise
        return Greeting(id(actor), version, gpu)

    def settle(self, actor: int, recipe: bytes) -> None:
        ray.get(self._actors[actor].settle.remote(recipe))

    def call(self, actor: int, request: bytes) -> bytes:
        return ray.get(self._actors[actor].call.remote(request))

    def end(self, actor: int) -> None:
        ray.kill(self._actors[actor])

    def _accept(self, listener: Listener) -> None:
        while True:
            with contextlib.suppress(OSError, EOFError, AuthenticationError):
                threading.Thread(target=self._answer, args=[listener.accept()], daemon=True).start()

    def _answer(self, connection: Connection) -> None:
        with contextlib.suppress(OSError, EOFError), connection:
            while True:
                connection.send(self._reply(connection.recv()))

    def _reply(self, call: Callable[["Relay"], object]) -> object:
        try:
            return call(self)
        except GetTimeoutError:
            return Lost(f"Ray started no worker there in {START_SECONDS:g} s")
        except RayTaskError as error:
            return Lost(f"{type(error.cause).__name__}: {_last_line(error.cause)}")
        except RayActorError:
            return Lost("its node or its Ray worker has gone")
        except Exception as error:
            return Lost(_last_line(error))


def _named(nodes: list[dict[str, Any]]) -> tuple[NodeInfo, ...]:
    def name_of(node: dict[str, Any]) -> str:
        """Unless it was started with --node-name, a node is named after its address."""
        return node["NodeManagerHostname"] if node["NodeName"] == node["NodeManagerAddress"] else node["NodeName"]

    uses = Counter(map(name_of, nodes))
    found = (
        NodeInfo(
            node["NodeID"],
            f"{name_of(node)}-{node['NodeID'][:4]}" if uses[name_of(node)] > 1 else name_of(node),
            int(node["Resources"].get("CPU", 0)),
            int(node["Resources"].get("GPU", 0)),
        )
        for node in nodes
    )
    return tuple(sorted(found, key=lambda node: node.name))


def _last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]


if __name__ == "__main__":
    os.chdir("/")  # Ray puts this folder on every worker's import path, and a project's may hold anything.
    serve(Relay().join)
