"""Which of a run's launches are a patched kernel's, and whether they are its champion's."""

import io
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ...kernels.capture.origins import qualified_name, readable
from ...kernels.dtypes import DTYPES
from ...kernels.patch.cuda.copies import is_copy_of
from ...kernels.target.model import Target, lane_names
from ...kernels.target.steps import leaves
from ...records.base import Configuration, describe
from ...records.capture import SeenLaunch, Tensor
from ...records.device import Candidate, Launch
from ...records.proof import Finding
from .build_line import GIVE_BUILD

Size = tuple[tuple[str, object], ...]
"""The values of a kernel's whole-number arguments, less those that follow a tuned parameter."""
_NOT_TAKEN = (
    f"check that the build compiles the patched files, and that the command runs what it made. If not, {GIVE_BUILD}"
)


@dataclass(frozen=True)
class PatchedKernel:
    """A patched kernel is one champion that a patch should put into the program."""

    task_id: str
    target: Target
    """As it is before the patch."""
    params: Configuration
    champion: Candidate | None
    """None if its code was not kept."""
    baseline: Callable[[], Candidate | None]
    """Builds the code that the champion was measured against."""
    is_rewrite: bool = False
    by_shape: tuple[Configuration, ...] = ()
    """Of a table: what it runs on each shape, in place of `params`."""

    def params_on(self, shape: int) -> Configuration:
        return self.by_shape[shape] if self.by_shape else self.params

    @property
    def name(self) -> str:
        return qualified_name(self.target.program.kernels[0]).rpartition("::")[2]

    @property
    def timed(self) -> list[int]:
        return [number for number, case in enumerate(self.target.cases) if case.timed]

    @cached_property
    def expected(self) -> tuple[Launch, ...]:
        """The champion's launch on each shape."""
        if self.by_shape:
            return tuple(self.target.launches(params)[shape] for shape, params in enumerate(self.by_shape))
        return self.champion.launches if self.champion else self.target.launches(self.params)

    def scalars(self, launch: SeenLaunch) -> Configuration:
        """What it was given for each of the target's scalars that no tuned parameter changes."""
        target, found = self.target, Configuration()
        step = target.program.steps[0]
        places = {each.name: (index, each.offset) for index, one in enumerate(step.passed) for each in one.members}
        for _, each in leaves("", step.arguments):
            if not each.values or target.space.tuned_in(each.values):
                continue
            if launch.call:
                value = launch.call.arguments.get(each.name)
                found |= {} if value is None or isinstance(value, Tensor) else {each.name: value}
                continue
            (index, offset), dtype = places[each.name], DTYPES[each.dtype]
            data = b"".join(launch.parameters[index : index + 1])[offset : offset + dtype.size * len(each.values)]
            if len(data) == dtype.size * len(each.values):
                found |= dict(zip(lane_names(each), np.frombuffer(data, dtype.numpy).tolist(), strict=True))
        return found

    def size_of(self, launch: SeenLaunch) -> Size:
        return tuple((name, value) for name, value in self.scalars(launch).items() if not isinstance(value, float))

    def _distance(self, launch: SeenLaunch, shape: int) -> tuple[int, int]:
        """How many of its whole numbers, and of its others, are not the shape's."""
        seen, wrong = self.scalars(launch), list[object]()
        for each in self._shipped[shape].scalars:
            lanes = each.value if isinstance(each.value, tuple) else None
            named = (
                [(f"{each.name}[{lane}]", one) for lane, one in enumerate(lanes)]
                if lanes
                else [(each.name, each.value)]
            )
            wrong += (one for name, one in named if name in seen and not _is_near(seen[name], one))
        whole = sum(not isinstance(each, float) for each in wrong)
        return whole, len(wrong) - whole

    @cached_property
    def _shipped(self) -> tuple[Launch, ...]:
        return self.target.launches(self.target.baseline)

    def nearest(self, launches: Sequence[SeenLaunch], shape: int) -> list[SeenLaunch]:
        """Those whose whole numbers are most like the shape's, the likest first. A seed or a counter may differ."""
        ranked = sorted(launches, key=lambda launch: self._distance(launch, shape))
        return [each for each in ranked if self._distance(each, shape)[0] == self._distance(ranked[0], shape)[0]]

    def is_of_shape(self, launch: SeenLaunch, shape: int) -> bool:
        return self._distance(launch, shape)[0] == 0

    def is_baseline(self, launch: SeenLaunch, shape: int) -> bool:
        """Behind a guard, the baseline's code still runs at other sizes."""
        shipped = self._shipped[shape]
        return self.is_of_shape(launch, shape) and (launch.grid, launch.block) == (shipped.grid, shipped.block)

    def difference(self, launch: SeenLaunch, shape: int) -> str | None:
        """How its geometry, or a Triton call's constants, differ from the champion's."""
        wanted = self.expected[shape]
        pairs: dict[str, tuple[object, object]] = {"grid": (launch.grid, wanted.grid)}
        if call := launch.call:
            given = {**call.arguments, **call.options}
            pairs |= {name: (given[name], value) for name, value in self.params_on(shape).items() if name in given}
        else:
            pairs |= {"block": (launch.block, wanted.block), "shared bytes": (launch.shared_bytes, wanted.shared_bytes)}
            if wanted.cluster:
                pairs["cluster"] = (launch.cluster or (1, 1, 1), wanted.cluster)
        unlike = [f"{name} {seen} in place of {own}" for name, (seen, own) in pairs.items() if str(seen) != str(own)]
        return ", ".join(unlike) or None


def _is_near(one: object, other: object) -> bool:
    if isinstance(one, float) and isinstance(other, float | int):
        return math.isclose(one, other, rel_tol=1e-6)
    return one == other


class KernelLaunches:
    """This finds one kernel in the original and in the patched program, given a survey of each."""

    def __init__(self, kernel: PatchedKernel, before: Sequence[SeenLaunch], after: Sequence[SeenLaunch]) -> None:
        self.kernel, champion = kernel, kernel.champion
        self._code = _text(champion.cubin, champion.binary.entry) if champion else None
        self._baseline_code = cache(lambda: (built := kernel.baseline()) and _text(built.cubin, built.binary.entry))
        old, new = ({name_of(each) for each in launches} for launches in (before, after))
        names = {kernel.name, *(_last_name(each.entry) for each in (champion.binaries if champion else ()))}
        own = [each for each in (*before, *after) if _last_name(each.symbol) in names]
        own += (each for each in after if name_of(each) not in old and self._code and _code_of(each) == self._code)
        # The program's own build may give a patch's copy other machine code than mctl's gave the champion.
        own += (each for each in after if name_of(each) not in old and is_copy_of(_last_name(each.symbol), kernel.name))
        # A template's other instances, which the patch leaves alone, are other kernels.
        tuned = {name_of(each) for each in own if any(kernel.difference(each, at) is None for at in kernel.timed)}
        tuned |= {name_of(each) for each in own if tuned and any(kernel.is_baseline(each, at) for at in kernel.timed)}
        self._names = {name_of(each) for each in own} - (old & new - tuned if tuned else set())
        self.before, self.after = self.among(before), self.among(after)
        self.chosen: dict[int, SeenLaunch] = {}
        """The champion's launch in the patched program, by the number of its shape."""
        self.findings = list(self._judge())

    def among(self, launches: Sequence[SeenLaunch]) -> list[SeenLaunch]:
        return [each for each in launches if name_of(each) in self._names]

    def times(self, launches: Sequence[SeenLaunch]) -> dict[Size, tuple[int, float]]:
        """The count and the summed time at each size."""
        found: defaultdict[Size, tuple[int, float]] = defaultdict(lambda: (0, 0.0))
        for each in self.among(launches):
            count, time_ms = found[size := self.kernel.size_of(each)]
            found[size] = count + each.count, time_ms + each.time_ms
        return dict(found)

    def _judge(self) -> list[Finding]:
        kernel, name = self.kernel, f"`{self.kernel.name}`"

        def finding(outcome: str, detail: str, fix: str = "") -> Finding:
            fields = {"claim": "launches", "outcome": outcome, "detail": detail, "fix": fix, "task_id": kernel.task_id}
            return Finding.model_validate(fields)

        if not self.before:
            fix = "check `run` in [program]: it must be a command that launches the kernel"
            return [finding("failed", f"the original program does not launch {name}", fix)]
        shown, doubts = [], []
        for shape in kernel.timed:
            label, near = kernel.target.cases[shape].label, kernel.nearest(self.after, shape)
            alike = [each for each in near if kernel.difference(each, shape) is None]
            is_run = any(kernel.is_of_shape(each, shape) for each in self.before)
            if not alike and not is_run:
                doubts.append(f"the program was not seen to run {name} at {label}")
                continue
            if not alike:
                how = f"with {kernel.difference(near[0], shape)}" if near else "not at all"
                return [finding("failed", f"at {label}, the patched program launches {name} {how}", _NOT_TAKEN)]
            launch = next((each for each in alike if self._code and _code_of(each) == self._code), alike[0])
            problem, doubt = self._other_code(launch, shape)
            if problem:
                return [finding("failed", f"at {label}, the patched program runs {name} with {problem}", _NOT_TAKEN)]
            self.chosen[shape] = launch
            shown.append(label)
            doubts += [f"{name} has the champion's launch, but {doubt}"] if doubt else []
        if not shown:
            fix = "give [program] the command whose sizes the target lists"
            return [finding("failed", f"the program launches the champion of {name} at none of the timed sizes", fix)]
        if tuning := [each for each in self.after if each.call and len(each.call.configurations) > 1]:
            doubts.append(f"{name} is still autotuned at run time, at {describe_size(kernel.size_of(tuning[0]))}")
        found = finding("shown", f"it launches the champion of {name} at {'; '.join(shown)}")
        return [found, *(finding("not_shown", each) for each in dict.fromkeys(doubts))]

    def _other_code(self, launch: SeenLaunch, shape: int) -> tuple[str | None, str | None]:
        """What is wrong with its machine code, or else why that is in doubt. Triton's follows from its constants."""
        seen = _code_of(launch)
        if launch.call or (seen and seen == self._code):
            return None, None
        if not seen or not self._code:
            return None, "its machine code could not be compared"
        originals, baseline = (
            {_code_of(each) for each in self.kernel.nearest(self.before, shape)},
            self._baseline_code(),
        )
        if seen in originals and baseline and baseline != self._code:
            return "the original's machine code", None
        if baseline not in originals:
            return None, "not its machine code: the program's build differs from mctl's, before the patch too"
        if len(seen) == len(self._code):  # The line of an assert, and the place of a variable, move with a patch.
            return None, "some words of its machine code differ"
        return "other machine code than the champion's", None


def describe_size(size: Size) -> str:
    values = {name: value for name, value in size if isinstance(value, int | str)}
    return describe(values) if values else "its only size"


@lru_cache(4096)
def _readable(symbol: str) -> str:
    return readable(symbol)


def name_of(launch: SeenLaunch) -> str:
    """A symbol in a namespace with no name differs between two builds, and this does not."""
    return _readable(launch.symbol)


def _last_name(symbol: str) -> str:
    return qualified_name(_readable(symbol)).rpartition("::")[2]


def _code_of(launch: SeenLaunch) -> bytes | None:
    return _text_in(launch.code, launch.symbol) if launch.code else None


@lru_cache(256)
def _text_in(path: Path, symbol: str) -> bytes | None:
    return _text(path.read_bytes(), symbol)


def _text(cubin: bytes, symbol: str) -> bytes | None:
    try:
        section = ELFFile(io.BytesIO(cubin)).get_section_by_name(f".text.{symbol}")
    except ELFError:
        return None
    return section.data() if section else None
