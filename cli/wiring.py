"""The implementations behind the Manager's protocols, and the table of the kinds of target."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import platformdirs

from ..control.project.project import Project, TargetKind
from ..control.project.trust import remember_cluster, require_named
from ..control.task.markdown import printable
from ..control.task.run import Run
from ..records.approval import ApprovalClass
from ..records.base import STATE_FOLDER
from ..records.errors import InputError
from ..records.placement import Absence, Placement
from ..records.plan import Budget, Plan, TaskRequest
from ..records.protocols import Backend, Compiler, Device, Site
from ..system.threads import in_background
from ..system.worker import python_command
from .runners import Assignment, Runners

if TYPE_CHECKING:
    from ..control.benches.base import Bench
    from ..kernels.cluster.node_service import Local
    from ..kernels.compile.cache import CubinCache

_runners_with = cache(Runners)


class LocalBackend:
    """This backend compiles on this machine's cores, and runs on its first visible GPU."""

    placement: Placement | None = None
    pytorch_card: str | None = None
    folder = Path()
    approved: frozenset[ApprovalClass] = frozenset()
    """The classes that --approve gives to each runner that this process starts."""
    mctl_command: Sequence[str] = python_command("mctl")

    def compiler(self, slots: int | None = None) -> Compiler:
        from ..kernels.compile.pool import CompilerPool
        from ..kernels.languages import toolchain_named

        return CompilerPool(_cubins(), toolchain_named, slots)

    def device(self) -> Device:
        return self.card(None)

    def card(self, visible: str | None) -> Device:
        from ..kernels.gpu.client import WorkerDevice

        return WorkerDevice(self.compiler(slots=1), card=visible)

    def site(self, placement: Placement) -> Site:
        if placement.ray:
            return RaySite(placement.ray, LocalBackend, partial(require_named, self.folder, placement.ray))
        return GpusSite(placement.gpus or "all", self)

    def spawn_runner(self, folder: Path, task_id: str, lock_fd: int, attended: bool) -> None:
        self.runners(folder).start(Assignment(task_id, attended, lock_fd), folder / STATE_FOLDER / "runner.log")

    def runners(self, folder: Path) -> Runners:
        approved = (f"--approve={kind}" for kind in sorted(self.approved))
        return _runners_with((*self.mctl_command, "runner", "--project", str(folder), *approved))


class GpusSite(LocalBackend):
    """This site is this machine's cores, and a worker on each of the chosen cards."""

    def __init__(self, wanted: Sequence[int] | Literal["all"], local: LocalBackend) -> None:
        self._wanted: Sequence[int] | Literal["all"] = wanted
        self._local = local

    def compiler(self, slots: int | None = None) -> Compiler:
        return self._local.compiler(slots)

    def device(self) -> Device:
        from ..control.benches.gpu_pool import GpuPool

        return GpuPool(self)

    def cards(self) -> Mapping[str, Device]:
        from ..kernels.gpu.monitor import chosen_cards

        return {f"GPU {number}": self._local.card(visible) for number, visible in chosen_cards(self._wanted).items()}

    def nodes(self) -> Mapping[str, int]:
        return {}

    def cluster(self) -> None:
        """Nothing leaves this machine."""

    def absences(self) -> Sequence[Absence]:
        return ()

    def close(self) -> None:
        """It holds nothing itself."""


class RaySite(LocalBackend):
    """This site is the cores and the cards of a Ray cluster. Each node uses a `local` backend of its own."""

    def __init__(self, address: str, local: Callable[[], "Local"], permit: Callable[[], None]) -> None:
        from ..kernels.cluster.cluster import Cluster

        self._cluster = Cluster(address, local, permit)

    def compiler(self, slots: int | None = None) -> Compiler:
        from ..kernels.cluster.compiler import ClusterCompiler

        return ClusterCompiler(self._cluster, _cubins())

    def device(self) -> Device:
        return self._cluster.first_card()

    def cards(self) -> Mapping[str, Device]:
        return self._cluster.cards()

    def nodes(self) -> Mapping[str, int]:
        return {node.name: cores for node, cores in self._cluster.cores().items()}

    def cluster(self) -> str:
        return self._cluster.address

    def absences(self) -> Sequence[Absence]:
        return tuple(self._cluster.absences)

    def close(self) -> None:
        self._cluster.close()


class StartedBackend(LocalBackend):
    """This backend has set a measured task's workers going, so that they start while its bench is imported.

    They do what the preflight would have them do next, and no more: nothing is compiled, and no context is opened.
    """

    def __init__(self, backend: Backend, trials: int) -> None:
        self._backend = backend
        self._started = [backend.compiler()]
        self._started[0].warm_up(trials)
        self._device = backend.device()
        in_background(self._device.probe)  # The preflight asks again, and reports what is wrong.

    def compiler(self, slots: int | None = None) -> Compiler:
        return self._started.pop() if self._started else self._backend.compiler()

    def device(self) -> Device:
        return self._device


def _cubins() -> "CubinCache":
    from ..kernels.compile.cache import CubinCache

    return CubinCache(platformdirs.user_cache_path("mctl") / "cubins")


def target_kinds() -> Sequence[TargetKind]:
    """The readers are imported only for a plan, and a bench only for a run, so that a status starts quickly."""
    from ..control.planning.command import plan_command_file
    from ..control.planning.kernel import plan_kernel_file
    from ..control.planning.recording import plan_recording
    from ..kernels.command.reader import is_command_target
    from ..kernels.formats.recording import is_recording
    from ..kernels.pytorch.schema import is_pytorch_target

    return (
        TargetKind("recording", is_recording, plan_recording, recording_bench),
        TargetKind("pytorch", is_pytorch_target, plan_pytorch, pytorch_bench),
        TargetKind("command", is_command_target, plan_command_file, command_bench),
        TargetKind("kernel", lambda _: True, plan_kernel_file, kernel_bench),
    )


def kernel_bench(run: Run, backend: Backend) -> "Bench":
    task, compile_only = run.task, run.task.plan.evidence == "compile_only"
    if not compile_only and not task.request.placement:
        backend = StartedBackend(backend, task.plan.budget.trials)
    from ..control.benches.compile_only import CompileOnlyBench
    from ..control.benches.measured import MeasuredBench
    from ..control.benches.multi_gpu import MultiGpuBench, PlacedCompileOnlyBench

    if placement := task.request.placement:
        return (PlacedCompileOnlyBench if compile_only else MultiGpuBench)(run, backend.site(placement))
    bench = CompileOnlyBench if compile_only else MeasuredBench
    return bench(task, backend, lambda name: run.ledger.artifact(task.id, name))


def command_bench(run: Run, backend: Backend) -> "Bench":
    from ..control.benches.command import CommandBench

    return CommandBench(run.task, backend)


def plan_pytorch(request: TaskRequest, path: Path, name: str, defaults: Budget) -> Plan:
    from ..control.planning.pytorch import plan_pytorch_file  # With the reader of Python, which CUDA never needs.

    return plan_pytorch_file(request, path, name, defaults)


def pytorch_bench(run: Run, backend: Backend) -> "Bench":
    from ..control.benches.pytorch import PyTorchBench

    return PyTorchBench(run, backend)


def recording_bench(run: Run, _: Backend) -> "Bench":
    from ..control.benches.replay import ReplayBench

    return ReplayBench(run.task.plan)


def open_project(
    folder: Path | None = None,
    placement: Placement | None = None,
    approved: frozenset[ApprovalClass] = frozenset(),
    keeps_spare: bool = False,
) -> Project:
    """`placement` and `approved` must be what the user has just typed. `keeps_spare` suits a process that lasts."""
    folder = Path(os.path.realpath(folder or "."))
    if not folder.is_dir():
        raise InputError(f"the project folder {folder} does not exist", "create it, or correct --project")
    backend = LocalBackend()
    backend.folder, backend.placement, backend.approved = folder, placement, approved
    if placement and placement.ray:
        remember_cluster(folder, placement.ray)
    project = Project(folder, None, backend, target_kinds)
    if outcome := project.recover():
        print(printable(outcome), file=sys.stderr)
    if keeps_spare:
        backend.runners(folder).keep_spare()
    return project
