"""A target in a tile language: the calls that a configuration makes, and the launches that a build makes of them."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ....records.base import Configuration
from ....records.build import (
    Binary,
    Build,
    CompileJob,
    Resources,
    Sources,
    TileArgument,
    TileCall,
    TileLaunch,
    TileStep,
)
from ....records.device import Candidate, Launch, Member, Passed
from ...cpp.arithmetic import value_of
from ...expr import Names
from ...target.argument_schema import Argument
from ...target.model import Target, Threshold, scalar, together, whole_if_exact
from ...target.steps import POINTER_BYTES

T = TypeVar("T")


@dataclass(frozen=True)
class Wiring:
    """Where each parameter of a kernel gets its value."""

    kernel: str
    passed: tuple[tuple[str, Argument], ...]
    """Parameters of the kernel, each with its entry of `args`."""
    named: tuple[str, ...]
    """Parameters of the kernel and options of Triton that take the target's value of the same name."""


@dataclass(frozen=True)
class TileTarget(Target, ABC):
    """A target in a tile language. Until `as_built`, a launch lacks what only the compile knows, and cannot be run."""

    recompiles = True

    wirings: tuple[Wiring, ...] = ()
    """One for each step, and then the reference kernel's."""
    kept: Mapping[Path, str] = field(default_factory=dict)
    """Of each file, the statements that the kernels need."""
    callers: Mapping[Path, str] = field(default_factory=dict)
    """The SHA-256 of each file that launches the kernels, since the baseline is read from it."""

    @property
    def hashes(self) -> dict[str, str]:
        return {str(path): digest for path, digest in self.callers.items()} | super().hashes

    def branches(self) -> list[Threshold]:
        return [each for text in self.kept.values() for each in _branches(ast.parse(text))]

    def snapshot(self, root: Path) -> Sources:
        return self.tree.write(root, self.kept)

    def job(self, params: Configuration, sources: Sources, arch: str) -> CompileJob:
        steps = self.wirings[: max(1, len(self.program.steps))]
        # Only the baseline's reference kernel runs.
        wirings = self.wirings if all(params[name] == value for name, value in self.baseline.items()) else steps
        scopes = [self.space.scope(params, self.space.shapes[index]) for index in self._order]
        calls = tuple(self._call(wiring, scope) for wiring in wirings for scope in scopes)
        return CompileJob(
            sources=sources, kernel=self.file.kernel, front=self.compiler, python=self.python, calls=calls, arch=arch
        )

    def command(self, arch: str) -> tuple[str, ...]:
        named = dict.fromkeys(f"{name}={{{name}}}" for each in self.wirings for name in each.named)
        kernels = (word for kernel in self.program.kernels for word in ("--kernel", kernel))
        return f"{self.compiler}.compile", f"--gpu-architecture={arch}", *named, str(self.tree.main), *kernels

    def candidate(self, params: Configuration, build: Build, with_reference: bool) -> Candidate:
        bare = super().candidate(params, build, with_reference)
        launches, reference = self.as_built(bare.launches, build), self.as_built(bare.reference, build, reference=True)
        return bare.replace(launches=launches, reference=reference)

    def footprint(self, build: Build, binaries: Sequence[Binary]) -> tuple[list[Binary], Resources]:
        """Only the timed shapes' resources count. The language chooses their shared memory, so that counts too."""
        timed = list(self.entries(build, timed_only=True))
        resources = together([binaries[entry] for entry in {each.entry for each in timed}])
        shared = resources.shared_bytes + max(each.shared_bytes for each in timed)
        used = [binaries[entry] for entry in sorted({each.entry for each in self.entries(build)})]
        return used, resources.replace(shared_bytes=shared)

    def keywords(self, kernel: str) -> list[str]:
        return list(dict.fromkeys(name for each in self.wirings if each.kernel == kernel for name in each.named))

    @property
    def _order(self) -> list[int]:
        """The shapes, the profiled one first: the profiler looks for a cubin's first entry."""
        return sorted(range(len(self.cases)), key=lambda index: index != self.profiled_case)

    def _call(self, wiring: Wiring, scope: Names) -> TileCall:
        def given(argument: Argument) -> TileArgument:
            if argument.null:
                return TileArgument(value="None")
            if argument.view:
                return TileArgument(
                    dtype=argument.dtype, shape=(), offset_bytes=self.pointer(argument, scope).offset_bytes
                )
            if argument.value is None:
                shape = tuple(size.whole(scope) for size in argument.shape or ())
                block = argument.descriptor.block if argument.descriptor and self.takes_descriptors else ()
                return TileArgument(dtype=argument.dtype, shape=shape, block=tuple(n.whole(scope) for n in block))
            value = scalar(argument, scope).value
            assert not isinstance(value, tuple)
            return TileArgument(value=bool(value) if argument.dtype == "bool" else value)

        arguments = {name: given(argument) for name, argument in wiring.passed}
        for name in wiring.named:
            arguments[name] = TileArgument(value=whole_if_exact(scope[name], name in self.file.derived))
        return TileCall(kernel=wiring.kernel, arguments=arguments)

    def by_shape(self, built: Sequence[T], wiring: int) -> list[T]:
        """Of what was built for each call, in the file's order. Empty for a reference kernel that was not built."""
        own = built[wiring * len(self.cases) : (wiring + 1) * len(self.cases)]
        return [each for _, each in sorted(zip(self._order, own, strict=False), key=lambda pair: pair[0])]

    @abstractmethod
    def entries(self, build: Build, timed_only: bool = False) -> Iterator[TileLaunch | TileStep]: ...

    @abstractmethod
    def as_built(self, launches: Sequence[Launch], build: Build, reference: bool = False) -> tuple[Launch, ...]: ...


def passed_by_name(name: str, size: int = POINTER_BYTES) -> Passed:
    return Passed(members=(Member(name=name, offset=0),), size_bytes=size, alignment=size)


def _branches(module: ast.Module) -> Iterator[Threshold]:
    for node in ast.walk(module):
        match node:
            case ast.Compare(left=left, ops=[how], comparators=[right]):
                is_order = not isinstance(how, ast.Eq | ast.NotEq)
            case ast.BinOp(left=left, op=ast.BitAnd(), right=right):
                is_order = False
            case _:
                continue
        for operand, other in ((left, right), (right, left)):
            if isinstance(constant := value_of(ast.unparse(other)), int | float):
                names = (each.id for each in ast.walk(operand) if isinstance(each, ast.Name))
                yield from (Threshold(name, constant, is_order) for name in names)
