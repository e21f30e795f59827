"""From a configuration to a cubin that can be launched: levels L0 and L1, in measured and compile-only tasks."""

import copy
import hashlib
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

from ..records.base import Configuration
from ..records.build import Binary, Build, CompileJob, CompilerInfo, Sources
from ..records.device import Candidate, Launch, Limits
from ..records.errors import InputError
from ..records.protocols import Compiler
from ..records.rewrite import rewrite_of
from ..records.trial import Outcome, variant_of
from ..system.scratch import Scratch
from ..system.threads import in_background
from .compile.cubin import blames_the_code, first_error
from .expr import ExpressionError
from .limits import capability, misfit
from .target.model import Target
from .target.resizing import resized
from .target.space import Shape

_FAULT_FIXES = {
    "kernel": "name a __global__ function of the source, with a value for each template parameter; "
    "for an overload, add its types, as in f(float*, int)",
    "symbols": "name __constant__ or __device__ variables of the source",
    "flags": "use only options that the compiler takes",
}


class UnbuildableError(Exception):
    """A configuration cannot be compiled or launched on a probe's shape. The text says why."""


def check_arch(arch: str, compiler: CompilerInfo) -> None:
    if capability(arch) not in compiler.architectures:
        known = ", ".join(f"sm_{each}" for each in compiler.architectures)
        raise InputError(f"{compiler} cannot build for {arch}", f"use one of: {known}")


@dataclass(eq=False)
class Builder:
    """Compiles the configurations of a target and of its rewrites, and checks that each can be launched."""

    target: Target
    limits: Limits
    compiler: Compiler
    compile_seconds: float
    artifact: Callable[[str], bytes | None] = lambda _: None

    def __post_init__(self) -> None:
        self._folder = Scratch()
        sources = self.target.snapshot(self._folder.path)
        self._variants: dict[int | None, tuple[Target, Sources]] = {None: (self.target, sources)}
        self._early: dict[str, Future[Build]] = {}
        self._resized: dict[str, tuple[Outcome, Candidate | None]] = {}

    def add(self, rewrite: int, target: Target) -> None:
        """From now on, parameters that name this rewrite are built from its code."""
        self._variants[rewrite] = target, target.snapshot(self._folder.path / f"rewrite-{rewrite}")

    def rebase(self, baseline: Configuration, also_shipped: tuple[Configuration, ...]) -> None:
        self.target = replace(self.target, baseline=baseline, also_shipped=also_shipped)
        self._variants[None] = self.target, self._variants[None][1]

    def target_of(self, params: Configuration) -> Target:
        return self._variants[rewrite_of(params)][0]

    def recompiles(self, params: Configuration) -> bool:
        """Whether another size or scalar needs another compile."""
        return self.target_of(params).recompiles

    def on(self, shape: Shape, params: Configuration, built: Candidate) -> Candidate:
        """`built` is for the listed shapes, and the result for this one. Its restrictions are the caller's to check."""
        target, sources = self._variants[key := rewrite_of(params)]
        listed = [each.sizes for each in target.space.shapes]
        if shape.sizes in listed and not shape.scalars:
            own = slice(index := listed.index(shape.sizes), index + 1)
            return built.replace(launches=built.launches[own], reference=built.reference[own])
        target = resized(target, shape)
        try:
            if not target.recompiles:
                launches, reference = target.launches(params), target.reference_launches() if built.reference else ()
                if why := self._misfit(launches, built.binaries):
                    raise UnbuildableError(why)
                fitting = () if self._misfit(reference, built.binaries) else reference
                return built.replace(launches=launches, reference=fitting)
            if (name := repr((shape, params, bool(built.reference)))) not in self._resized:
                other = copy.copy(self)
                other._variants, other._early = {key: (target, sources)}, {}
                self._resized[name] = other.build(params, is_baseline=bool(built.reference))
        except (InputError, ExpressionError) as error:
            raise UnbuildableError(error.args[0]) from None
        outcome, candidate = self._resized[name]
        if candidate is None:
            raise UnbuildableError(outcome.detail)
        return candidate.replace(measure_error=built.measure_error)

    def prune(self, params: Configuration) -> Outcome | None:
        target, sources = self._variants[rewrite_of(params)]
        if violation := target.space.violation(params):
            return Outcome(status="pruned", detail=violation, cause="restriction")
        try:
            target.job(params, sources, self.limits.arch)
            why = self._misfit(target.launches(params)) or target.outgrown(params)
        except ExpressionError as error:
            why = error.args[0]
        return Outcome(status="pruned", detail=why) if why else None

    def _misfit(self, launches: Sequence[Launch], binaries: Sequence[Binary] = ()) -> str | None:
        steps = (step for launch in launches for step in launch.steps)
        found = (misfit(step, self.limits, binaries[step.kernel] if binaries else None) for step in steps)
        return next(filter(None, found), None)

    def head_start(self, params: Configuration) -> Future[Build]:
        """Starts the compile that `build` will take, unless it has been started."""
        if (early := self._early.get(repr(params))) is None:
            early = self._early[repr(params)] = in_background(self.compile, params)
        return early

    def job(self, params: Configuration) -> CompileJob:
        target, sources = self._variants[rewrite_of(params)]
        own_arch = target.arch if rewrite_of(params) else None
        job = target.job(params, sources, own_arch or self.limits.arch)
        if acf := variant_of(params).acf:
            job = job.replace(controls=self.artifact(acf))
        return job

    def compile(self, params: Configuration) -> Build:
        return self.compiler.compile(self.job(params), self.compile_seconds)

    def build(self, params: Configuration, is_baseline: bool = False) -> tuple[Outcome, Candidate | None]:
        """The outcome has no score yet. A baseline that disagrees with the target file raises InputError."""
        target = self.target_of(params)
        if is_baseline and (pruned := self.prune(params)):
            problem = f"the baseline cannot run: {pruned.detail}"
            raise InputError.at(target.path, "launch", problem, "correct it, or [baseline]")
        build = early.result() if (early := self._early.pop(repr(params), None)) else self.compile(params)
        return self.assess(params, build, is_baseline)

    def assess(
        self, params: Configuration, build: Build, is_baseline: bool = False
    ) -> tuple[Outcome, Candidate | None]:
        """As `build`, for a configuration that has been compiled."""
        target = self.target_of(params)
        outcome = Outcome(status=build.status, compile_seconds=build.seconds, log=build.log)
        if build.binary is None:
            error = first_error(build.log)
            if is_baseline and build.fault:
                problem = re.split("(?:error|fatal) *: ", error)[-1]
                raise InputError.at(target.path, build.fault, problem, _FAULT_FIXES[build.fault])
            cause = "invalid_code" if blames_the_code(error) and not build.crashed else None
            hint = target.hint(build.log) if is_baseline else ""
            fix = target.compile_fix(build.log, self.limits.arch) if is_baseline else None
            if is_baseline and build.status == "timeout":
                fix = "raise `compile_seconds` under [budget]"
            return outcome.replace(detail=error + hint, cause=cause, fix=fix), None
        candidate = target.candidate(params, build, with_reference=is_baseline)
        launches, binaries = candidate.launches, candidate.binaries
        used, resources = target.footprint(build, binaries)
        fingerprint = hashlib.sha256(repr(([each.digest for each in used], launches)).encode()).hexdigest()[:16]
        outcome = outcome.replace(resources=resources, fingerprint=fingerprint)
        why = self._misfit(launches, binaries)
        for key, problem, fix in target.disagreements(binaries):
            if is_baseline:
                raise InputError.at(target.path, key, problem, fix)
            why = problem
        if too_large := self._misfit(candidate.reference, binaries):
            raise InputError.at(target.path, "check", f"the reference cannot run: {too_large}", "correct its launch")
        if why:
            fix = "give [launch] and [baseline] the sizes with which your program launches it" if is_baseline else None
            return outcome.replace(status="launch_failed", detail=why, fix=fix), None
        return outcome, candidate

    def use(self, compiler: Compiler) -> None:
        """End every compile in flight, and go on with this compiler."""
        previous, self.compiler = self.compiler, compiler
        previous.close()
        self._early.clear()

    def remove_sources(self) -> None:
        """In place of `close`, where the compiler goes on to serve another target."""
        self._folder.remove()

    def close(self) -> None:
        self.compiler.close()
        self.remove_sources()
