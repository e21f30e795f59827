"""What measured and compile-only tasks share: a target file, and a compiler that builds it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...kernels.builder import Builder
from ...kernels.load.target import read_target
from ...kernels.target.model import Target
from ...kernels.target.schema import ControlsTable
from ...records.base import Configuration
from ...records.build import CompilerInfo
from ...records.device import DeviceInfo, Limits
from ...records.errors import InputError
from ...records.plan import CONTROLS, Plan
from ...records.protocols import Backend, Compiler, Device
from ...records.task import Environment, Task
from ...records.trial import Outcome, Trial
from ...search import ParamSpace
from ..diagnosis.constraints import scope_of
from ..planning.kernel import plan_kernel
from ..planning.machine import host_environment
from ..task.run import Mark
from .base import Bench, search_space
from .quick_builds import QuickBuilds
from .tuned_kernel import TunedKernel


class CompiledBench(Bench):
    """This is the base of the benches that build a kernel target with mctl's own compilers."""

    def __init__(self, task: Task, backend: Backend, artifact: Callable[[str], bytes | None]) -> None:
        self._request = task.request
        self._plan = task.plan
        self._seconds_used = task.seconds_used
        self._backend = backend
        self._artifact = artifact
        self._compiler = backend.compiler()

    @property
    def builder(self) -> Builder:
        assert self.kernel is not None
        return self.kernel.builder

    @property
    def _quick(self) -> QuickBuilds:
        assert self.kernel is not None
        return self.kernel.quick

    @property
    def target(self) -> Target:
        return self.builder.target

    def _read(self) -> Target:
        """Also sets the compilers starting, while the caller looks at the GPU."""
        self._compiler.warm_up(self._plan.budget.trials)
        self._read_target = target = read_target(Path(self._plan.file))
        self._compiler = self._wrapped(self._compiler)
        return target

    def _wrapped(self, compiler: Compiler) -> Compiler:
        target, controls = self._read_target, self._plan.passes[-1].approach == CONTROLS
        if not controls and target.tree.main.suffix != ".ptx":
            return compiler
        from .controls_compiler import ControlsCompiler

        table = target.file.controls or ControlsTable()
        return ControlsCompiler(compiler, table.space if controls else "ptxas", table.version if controls else None)

    def _plan_again(
        self, target: Target, limits: Limits, compiler: CompilerInfo, device: Device | None, info: DeviceInfo | None
    ) -> tuple[Plan, Environment]:
        if limits.sm_count != target.space.sm_count:
            target = read_target(target.path, limits.sm_count)
        plan = self._plan
        if plan.passes[-1].approach == CONTROLS:
            wanted = ".".join((target.file.controls or ControlsTable()).version.split(".")[:2])
            if not compiler.version.startswith(f"{wanted}."):
                problem = f"the controls are for CUDA {wanted}, and the compiler is {compiler}"
                raise InputError.at(target.path, "controls.version", problem, "make the two agree")
        self._plan = plan_kernel(self._request, target, plan.target, plan.budget, limits.arch, info)
        builder = Builder(target, limits, self._compiler, plan.budget.compile_seconds, self._artifact)
        seconds_left = plan.budget.minutes * 60 - self._seconds_used
        quick = QuickBuilds(builder, self._plan, seconds_left, self._request.spare_minutes * 60)
        self.kernel = TunedKernel(builder, limits, device, quick)
        environment = host_environment().replace(arch=limits.arch, compiler=compiler, device=info)
        return self._plan, environment.replace(sources=target.hashes, scope=scope_of(target, limits, compiler))

    def space(self) -> ParamSpace:
        return search_space(self.target.space)

    def prune(self, params: Configuration) -> Outcome | None:
        return self.builder.prune(params)

    def head_start(self, params: Configuration) -> None:
        self._quick.head_start(params)

    def decisions(self) -> Iterable[tuple[str, str]]:
        return self._quick.decisions()

    def baseline_evidence(self, outcome: Outcome) -> Iterator[Mark]:
        yield "static", "passed", ""
        if outcome.resources:
            yield "compile", "passed", ""
        else:
            yield "compile", "failed", f"the baseline: {outcome.detail}"

    def trial_evidence(self, champion: Trial, trials: Iterable[Trial]) -> Iterator[Mark]:
        results = [(trial.status, trial.fingerprint) for trial in trials]  # A long pass is never held whole.
        statuses = [status for status, _ in results]
        yield "static", "passed", f"{statuses.count('pruned')} pruned"
        yield "compile", "passed", f"{statuses.count('compile_failed')} failed to compile"
        if built := [fingerprint for _, fingerprint in results if fingerprint]:
            changed = sum(fingerprint != champion.fingerprint for fingerprint in built)
            yield "effect", "passed" if changed else "failed", f"the code changed in {changed} of {len(built)}"

    def cancel(self) -> None:
        self.builder.use(self._wrapped(self._backend.compiler()))

    def close(self) -> None:
        (self.builder if self.kernel else self._compiler).close()
