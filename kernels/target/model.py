"""A target, and what follows from it for one configuration: the compile and the launches."""

import hashlib
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from ...records.base import Configuration, Value, spell
from ...records.build import Binary, Build, CompileJob, CompilerInfo, Resources, Sources
from ...records.device import Buffer, Candidate, Case, Dim3, Init, Launch, Pointer, Reference, Scalar
from ...records.plan import Binding
from ..compile.flags import split_flags
from ..cpp.source import SourceTree
from ..dtypes import DTYPES
from ..expr import Expression, ExpressionError, Names
from .argument_schema import Argument
from .pointers import pointer
from .recipe import Recipe
from .schema import TargetFile
from .space import Scope, Space
from .steps import Program, Step, leaves, pointers

PLACE = re.compile(r"\{([A-Za-z_]\w*)\}")


class Threshold(NamedTuple):
    """A threshold is a constant with which a kernel's source compares some name, in order to branch."""

    name: str
    constant: float
    is_order: bool
    """Whether it asks which is the greater, and not whether they match."""


@dataclass(frozen=True)
class Target(ABC):
    """A target file as it was read: a kernel, its space, its data and its check. Each language has its subclass.

    A Builder calls `snapshot` once. For each configuration it compiles `job`, and hands the build to `candidate`.
    """

    language: ClassVar[str]
    """Its name in the table of languages."""
    takes_descriptors: ClassVar[bool] = False
    """Otherwise a rewrite is given the buffer of a descriptor as a plain pointer."""
    recompiles: ClassVar[bool] = False
    """Whether another size or scalar needs another compile."""
    knows_launches: ClassVar[bool] = True
    """False where `launches` gives stand-ins, whose sizes mean nothing."""

    path: Path
    tables: Mapping[str, object]
    """As they were written."""
    file: TargetFile
    recipe: Recipe
    program: Program
    space: Space
    bindings: Mapping[str, Binding]
    baseline: Configuration
    cases: tuple[Case, ...]
    reference: Reference | None
    scripts: Mapping[Path, bytes]
    notes: tuple[str, ...] = ()
    """What was decided for the user, or left out."""
    borrowed: frozenset[str] = frozenset()
    """A rewrite's own scratch buffers, which are not among those of `cases`."""
    also_shipped: tuple[Configuration, ...] = ()
    """What the user's files hold besides `baseline`: the source's own values where [baseline] differs from them, or
    the other configurations of `@triton.autotune`. A task measures each, and claims a gain only over the fastest."""
    unverified: tuple[str, ...] = ()
    """The parameters that the program sets in a way that cannot be read, so that only [baseline] speaks for them."""
    python: str = ""
    """As `CompileJob.python`."""

    @property
    def tree(self) -> SourceTree:
        return self.recipe.tree

    @property
    def flags(self) -> tuple[str, ...]:
        return self.recipe.flags

    @property
    def arch(self) -> str | None:
        """From an `-arch` among the flags."""
        return self.recipe.arch

    def arch_on(self, card: str) -> str:
        """What it is built for on a card of that architecture."""
        return self.arch or (f"{card}a" if card in self.recipe.specific_to else card)

    @property
    def compiler(self) -> str:
        return self.recipe.compiler

    @property
    def description(self) -> str:
        """What the target file says, less its budget and its program. Ledgers hold its hash: keep its wording."""
        tables = {key: value for key, value in self.tables.items() if key not in ("budget", "program")}
        return repr((tables, self.flags, self.recipe.defined, self.cases, self.reference))

    @property
    def hashes(self) -> dict[str, str]:
        """The SHA-256 of every file that a result depends on."""
        files = {self.path: self.description.encode(), **self.scripts}
        hashes = {**self.tree.hashes, **{path: hashlib.sha256(data).hexdigest() for path, data in files.items()}}
        return {str(path): digest for path, digest in hashes.items()}

    @property
    def profiled_case(self) -> int:
        timed = [number for number, case in enumerate(self.cases) if case.timed]
        return max(timed, key=lambda number: self.cases[number].weight)

    def bound(self, *kinds: Binding) -> list[str]:
        return [name for name, binding in self.bindings.items() if binding in kinds]

    @property
    def compiled_in(self) -> list[str]:
        """The names whose values are written into the source, or into the kernel's name."""
        return self.bound("template", "macro", "constant", "override")

    def snapshot(self, root: Path) -> Sources:
        """Copies under `root` what every compile reads."""
        return self.tree.write(root, {})

    @abstractmethod
    def job(self, params: Configuration, sources: Sources, arch: str) -> CompileJob:
        """Raises ExpressionError."""

    @abstractmethod
    def command(self, arch: str) -> tuple[str, ...]:
        """Every compile of a sweep as one argument list, with `{NAME}` where values differ."""

    def options(self) -> tuple[str, ...]:
        """The compiler's options among those of `command`."""
        return self.flags

    def kernel_name(self, params: Configuration) -> str:
        return self.program.kernels[0]

    def candidate(self, params: Configuration, build: Build, with_reference: bool) -> Candidate:
        """What the device runs, from a build that succeeded."""
        assert build.binary is not None
        launches, reference = self.launches(params), self.reference_launches() if with_reference else ()
        return Candidate(
            cubin=build.cubin, binary=build.binary, others=build.others, launches=launches, reference=reference
        )

    def footprint(self, build: Build, binaries: Sequence[Binary]) -> tuple[list[Binary], Resources]:
        """Those of the build's kernels that a candidate runs, and what they take."""
        used = [binaries[index] for index in sorted({0, *(step.kernel for step in self.program.steps)})]
        return used, together(used)

    def disagreements(self, binaries: Sequence[Binary]) -> list[tuple[str, str, str]]:
        """Where `args` is not what a compiled kernel takes: the key, the problem and the fix."""
        return []

    def hint(self, log: str) -> str:
        """A sentence to add to the error of a baseline that does not compile."""
        return ""

    def compile_fix(self, log: str, arch: str) -> str | None:
        """The key that is likely to mend a baseline that does not compile."""
        return None

    def launch_words(self, step: Step) -> tuple[str, ...]:
        """A launch's sizes, as an approval shows them."""
        table = step.table
        named = {"grid": table.grid, "block": table.block, "cluster": table.cluster}
        sizes = (f"{name}=({', '.join(size.text for size in each)})" for name, each in named.items() if each)
        return *sizes, *(["cooperative"] if step.cooperative else []), f"shared_bytes={table.shared_bytes.text}"

    def keywords(self, kernel: str) -> list[str] | None:
        """The names that a launch of that kernel is given. None in a language whose launches are given a block."""
        return None

    def literals(self, values: Configuration) -> Configuration:
        """The values as the source would write them."""
        return values

    def source_defines(self, name: str) -> bool:
        return False

    def branches(self) -> list[Threshold]:
        return []

    def math_flags(self) -> Iterable[str]:
        """The flags that any configuration may be compiled with, or at least those that can cost precision."""
        optional = (flag for sets in self.file.options.values() for each in sets for flag in split_flags(each))
        return *self.flags, *optional

    def rewrite_terms(self, compiler: CompilerInfo) -> list[str]:
        """What a rewrite's brief says of how the target is built."""
        return []

    def keys_for_rewrite(self, source: Path) -> dict[str, object]:
        """What a rewrite in that file is read with, so that it is built as this target is."""
        return {}

    def adopt(self, rewrite: "Target") -> "Target":
        """A rewrite of this target, with what its tables could not hold of this one's build."""
        return rewrite

    def fill_places(self, words: Sequence[str], params: Configuration) -> list[str]:
        """An argument list with each `{NAME}` filled in. A value stays inside its argument, whatever it holds."""
        scope = self.space.scope(params, self.space.shapes[0])

        def value(match: re.Match[str]) -> str:
            return spell(whole_if_exact(scope[match[1]], match[1] in self.file.derived))

        return [PLACE.sub(value, word) for word in words]

    def launches(self, params: Configuration) -> tuple[Launch, ...]:
        """One for each shape; none if the file has no [launch]. Raises ExpressionError."""
        return self._launches(self.program.steps, params)

    def reference_launches(self) -> tuple[Launch, ...]:
        return self._launches([self.program.reference] if self.program.reference else [], self.baseline)

    def _launches(self, steps: Sequence[Step], params: Configuration) -> tuple[Launch, ...]:
        scopes = [self.space.scope(params, shape) for shape in self.space.shapes] if steps else []
        return tuple(in_sequence(self._launch(step, scope) for step in steps) for scope in scopes)

    def _launch(self, step: Step, names: Names) -> Launch:
        table, arguments = step.table, [each for _, each in leaves("", step.arguments)]
        return Launch(
            grid=_dim3(table.grid, names),
            block=_dim3(table.block, names),
            cluster=_dim3(table.cluster, names) if table.cluster else None,
            shared_bytes=table.shared_bytes.whole(names),
            scalars=tuple(scalar(each, names) for each in arguments if each.values),
            scratch=tuple(_scratch(each, names) for each in arguments if each.name in self.borrowed),
            arguments=step.passed,
            kernel=step.kernel,
            cooperative=step.cooperative,
            lengths=tuple(
                (each.name, math.prod(size.whole(names) for size in each.shape))
                for each in arguments
                if (each.reduce or each.role == "scratch") and each.shape and self.space.tuned_in(each.shape)
            ),
            pointers=(
                *(self.pointer(each, names) for each in pointers(step.arguments)),
                *(self.pointer(each, names).replace(is_symbol=True) for each in pointers(self.file.symbols)),
            ),
        )

    def pointer(self, argument: Argument, names: Names) -> Pointer:
        """Raises ExpressionError."""
        return pointer(argument, {each.name: each for _, each in leaves("", self.file.args or ())}, names)

    def outgrown(self, params: Configuration) -> str | None:
        """Buffers are sized for the values in [params]. One given by hand may need more."""
        for case, shape in zip(self.cases, self.space.shapes, strict=True):
            scope = self.space.scope(params, shape)
            for (_, argument), made in zip(leaves("", self.file.args or ()), case.arguments, strict=False):
                if isinstance(made, Buffer) and made.role != "in":
                    needed = math.prod(size.whole(scope) for size in argument.shape or ())
                    if needed > math.prod(made.shape):
                        return f"`{made.name}` would need {needed} elements: add the value to [params]"
        return None

    def unused(self) -> list[str]:
        """The parameters that reach neither the compiler nor a launch."""
        reached = self.space.tuned_in(self._effective())
        return [name for name in self.file.params if self.bindings[name] == "launch" and name not in reached]

    def uses_sm_count(self) -> bool:
        return "sm_count" in self.space.inputs_of(*self._effective(), *self.file.restrictions)

    def _effective(self) -> Iterator[Expression]:
        for step in self.program.steps:
            yield from (size for _, size in step.sizes)
        yield from (value for _, argument in leaves("", self.file.args or ()) for value in argument.values)
        for argument in pointers([*(self.file.args or ()), *self.file.symbols]):
            yield from (term for _, term in argument.address_terms)
        yield from (each for name, each in self.file.derived.items() if self.bindings[name] != "launch")

    def work(self, expression: Expression | None) -> float | None:
        """`flops` or `bytes`, averaged over the timed shapes as the score is."""
        if expression is None:
            return None
        timed = self.space.timed_shapes
        amounts = [expression.number(self.space.scope(self.baseline, shape)) for shape in timed]
        if min(amounts) <= 0:
            return None
        logs = sum(shape.weight * math.log(amount) for shape, amount in zip(timed, amounts, strict=True))
        return math.exp(logs / sum(shape.weight for shape in timed))


def together(binaries: Sequence[Binary]) -> Resources:
    """A sequence takes all of its kernels' spills, and the most of each other resource."""
    most = {name: max(getattr(each.resources, name) for each in binaries) for name in Resources.model_fields}
    return Resources(**most | {"spill_bytes": sum(each.resources.spill_bytes for each in binaries)})


def in_sequence(steps: Iterable[Launch]) -> Launch:
    first, *rest = steps
    return first.replace(then=tuple(rest))


def _scratch(argument: Argument, names: Names) -> Buffer:
    shape = tuple(max(1, size.whole(names)) for size in argument.shape or ())
    return Buffer(name=argument.name, dtype=argument.dtype, shape=shape, role="scratch", init=Init(kind="poison"))


def lane_names(argument: Argument) -> list[str]:
    """A scalar's name, or one for each number of a vector."""
    if isinstance(argument.value, tuple):
        return [f"{argument.name}[{lane}]" for lane in range(len(argument.value))]
    return [argument.name for _ in argument.values]


def scalar(argument: Argument, names: Names) -> Scalar:
    dtype = DTYPES[argument.dtype]
    values = [float(each.number(names)) if dtype.kind == "float" else each.whole(names) for each in argument.values]
    if isinstance(names, Scope) and names.scalars:
        number = float if dtype.kind == "float" else int
        values = [number(names.scalars.get(name, own)) for name, own in zip(lane_names(argument), values, strict=True)]
    for value in values if dtype.kind != "float" else ():
        if not dtype.bounds[0] <= value <= dtype.bounds[1]:
            raise ExpressionError(f"`{argument.name}` is {value}, which does not fit {dtype.name}", "use a wider type")
    value = tuple(values) if isinstance(argument.value, tuple) else values[0]
    return Scalar(name=argument.name, dtype=dtype.name, value=value)


def _dim3(sizes: Sequence[Expression], names: Names) -> Dim3:
    x, y, z = (*(size.whole(names) for size in sizes), 1, 1)[:3]
    return x, y, z


def whole_if_exact(value: Value, derived: bool) -> Value:
    """`BM / 4` is a float here and must be an integer in C++."""
    return int(value) if derived and isinstance(value, float) and value.is_integer() else value
