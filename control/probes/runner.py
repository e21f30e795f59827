"""From a probe's description to its result: its data, the two launches, and the call to the device."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from ...kernels.builder import Builder, UnbuildableError
from ...kernels.dtypes import DTYPES
from ...kernels.expr import Expression, ExpressionError
from ...kernels.target.data import size_bytes
from ...kernels.target.resizing import case_on
from ...records.base import Configuration
from ...records.device import Buffer, Candidate, Case, Init, Measurement, Problem, Scalar, Tolerance
from ...records.probe import FOR_A_CONSTANT, TINY, Probe, ProbeResult
from ...records.protocols import Device
from .conditions import conditions_of
from .huge import growth
from .precision import constant_sum_error, repeated_sum_error, sums_of
from .spec import ProbeSpec

BATCH = 24  # Probes in one call to the device.
MAX_CRASHES = 2  # Of the baseline in one family of probes. Each costs a new worker.
MAX_BASELINES = 3
MAX_GROWTH = 2.5  # Of the largest listed shape's bytes.
SPARE_BYTES = 64 * 2**20  # A probe may take this much however small the listed shapes are.
KEPT_BYTES = 16 * 2**20
_TINY_ATOL = 1 / 128  # Of the usual one: a few units in the last place of the usual outputs.
_OF_ANOTHER_SCALE = {"tiny", "very tiny", "lowest", "markers", "down to 1", "down to 0"}
_SMALLEST = {"float16": 2.0**-23, "float8_e4m3": 2.0**-9, "float8_e5m2": 2.0**-16}
_SMALLEST_NORMAL = 2.0**-126  # A kernel may flush what is under it.


@dataclass(frozen=True)
class Built:
    """This is a configuration, with what it compiled to on the listed shapes."""

    params: Configuration
    candidate: Candidate
    on_shapes: dict[str, Candidate | Measurement] = field(default_factory=dict, init=False)
    """Its launch on each probe's sizes and scalars so far, or why it has none."""


def case_bytes(case: Case) -> int:
    return sum(map(size_bytes, case.buffers))


class ProbeRunner:
    """A probe runner runs probes, and remembers on which of them the baseline does not work."""

    def __init__(
        self,
        builder: Builder,
        problem: Problem,
        shipped: Sequence[Built],
        tolerances: Sequence[Tolerance],
        baseline_seconds: float,
        memory_bytes: int,
        seed: int,
    ) -> None:
        """A probe counts where any of the `shipped` configurations works. `tolerances` are the listed shapes'."""
        self.builder, self.target, self.problem, self.seed = builder, builder.target, problem, seed
        self.shipped = shipped[: 1 if builder.recompiles(shipped[0].params) else MAX_BASELINES]
        self.listed = max((case for case in problem.cases if case.timed), key=case_bytes)
        self.baseline_seconds = baseline_seconds
        reference = problem.reference
        self.has_reference = bool((reference and not reference.given) or shipped[0].candidate.reference)
        self.trusts_reference = True
        self._tolerances = tolerances
        space, sizes = self.target.space, [case_bytes(case) for case in problem.cases]
        self._domain = conditions_of(space, {}, self.target.file.domain)
        self._restrictions = [conditions_of(space, each.params, space.restrictions) for each in self.shipped]
        self.room_bytes = 0.8 * memory_bytes - 3 * sum(sizes)
        room = self.room_bytes / 4  # The check keeps copies of each buffer.
        self._most_bytes = min(room, max(MAX_GROWTH * max(sizes), min(SPARE_BYTES, memory_bytes / 256)))
        self._cases: dict[str, Case | None] = {}
        self._probes: dict[str, list[Probe]] = {}
        self._vouched: set[str] = set()
        self._crashes: Counter[str] = Counter()

    def allows(self, sizes: Configuration) -> bool:
        """Whether the target's `domain` and the baseline's restrictions leave room for these sizes."""
        return self.meets(self._domain, sizes) and any(self.meets(each, sizes) for each in self._restrictions)

    def can_build(self, sizes: Configuration) -> bool:
        return self.allows(sizes) and self.case(ProbeSpec(sizes)) is not None

    def can_launch(self, sizes: Configuration) -> bool:
        """Whether the GPU would take the baseline's launch."""
        return any(isinstance(self._launch(ProbeSpec(sizes), each), Candidate) for each in self.shipped)

    def works(self, device: Device, sizes: Configuration, consult: bool = False) -> bool:
        """Whether the baseline does. With `consult`, the target's own reference must agree."""
        return sizes == self.listed.sizes or bool(list(self.run(device, [ProbeSpec(sizes)], None, consult=consult)))

    def case(self, spec: ProbeSpec) -> Case | None:
        """None if the buffers cannot be made, or would be too large."""
        if (case := self.case_of_any_size(spec)) is None:
            return None
        arguments, symbols = (tuple(_varied(each, spec) for each in part) for part in (case.arguments, case.symbols))
        arguments = tuple(map(_padded, arguments)) if spec.padded else arguments
        case = case.replace(arguments=arguments, symbols=symbols, label=spec.label)
        return case if spec.reach or case_bytes(case) <= self._most_bytes else None

    def case_of_any_size(self, spec: ProbeSpec) -> Case | None:
        """With the target's own data."""
        if (key := spec.shape_key) not in self._cases:
            try:
                self._cases[key] = case_on(self.target, spec.shape)
            except ExpressionError:
                self._cases[key] = None
        return self._cases[key]

    def run(
        self,
        device: Device,
        specs: Iterable[ProbeSpec],
        built: Built | None,
        kept: bool = False,
        consult: bool = False,
        seed: int | None = None,
    ) -> Iterator[tuple[ProbeSpec, ProbeResult]]:
        """The probes that count, with the candidate's result, or with no candidate the baseline's."""
        seed = self.seed if seed is None else seed
        waiting = list({spec.label: spec for spec in specs}.values())
        while waiting := [spec for spec in waiting if self._crashes[spec.family] < MAX_CRASHES or not spec.family]:
            batch, waiting = waiting[:BATCH], waiting[BATCH:]
            runs = [run for run in self.made(batch, built) if run]
            asked = []
            for spec, probe, candidate in runs:
                judged = probe.consult and (consult or built is not None) and self.trusts_reference
                probe = probe.replace(kept=kept, seed=seed, consult=judged, timed=spec.timed)
                asked.append((probe, candidate if isinstance(candidate, Candidate) else None))
            with self._making(waiting[:BATCH], built):
                results = device.run_probes(self.problem, asked) if asked else []
            waiting[:0] = (spec for spec, _, _ in runs[len(results) :])
            for (spec, probe, candidate), result in zip(runs, results, strict=False):
                if result.failed and result.may_be_rounding:
                    result = self._on_smooth_data(device, spec, built, seed) or result
                if result.counts:
                    yield spec, result.replace(measurement=candidate) if isinstance(candidate, Measurement) else result
                    continue
                if built and result.consulted and spec.data and self._loses_trust(device, spec):
                    waiting.insert(0, spec)
                    continue
                if result.measurement.status != "wrong":
                    self._crashes[spec.family] += 1
                if not consult:  # A verdict of the reference is not kept, since it may be the reference that fails.
                    self._probes[spec.label] = [each for each in self._probes[spec.label] if each is not probe]
                    waiting.insert(0, spec)

    def _on_smooth_data(self, device: Device, spec: ProbeSpec, built: Built | None, seed: int) -> ProbeResult | None:
        """The same probe with the same tolerance, if it counts and the candidate passes it.

        A long sum rounds each value in the same way every time. So on repeated data the baseline itself is inexact.
        """
        results = self.run(device, [replace(spec, smoothed=True, family="smoothed")], built, seed=seed)
        return next((result for _, result in results if not result.failed), None)

    @contextmanager
    def _making(self, specs: Sequence[ProbeSpec], built: Built | None) -> Iterator[None]:
        """Works out the next probes while the device runs these, unless that takes compiles which a failure wastes."""
        with ThreadPoolExecutor(1) as aside:
            if specs and not self._recompiles(built):
                aside.submit(self.made, specs, built)
            yield

    def _recompiles(self, built: Built | None) -> bool:
        return any(self.builder.recompiles(each.params) for each in (self.shipped[0], built) if each)

    def _loses_trust(self, device: Device, spec: ProbeSpec) -> bool:
        """A reference that rejects the baseline on data that is merely drawn again is a stored answer, and no judge."""
        if not self.trusts_reference or (sizes := repr(spec.sizes)) in self._vouched:
            return False
        self._vouched.add(sizes)
        redrawn = ProbeSpec(spec.sizes, data=dict.fromkeys(spec.data, "redrawn"))
        self.trusts_reference = bool(list(self.run(device, [redrawn], None, consult=True)))
        return not self.trusts_reference

    def made(
        self, specs: Sequence[ProbeSpec], built: Built | None
    ) -> list[tuple[ProbeSpec, Probe, Candidate | Measurement | None] | None]:
        """What `run` sends to the device. It is remembered. A Measurement says why the candidate has no launch."""

        def one(spec: ProbeSpec) -> tuple[ProbeSpec, Probe, Candidate | Measurement | None] | None:
            if spec.label not in self._probes:
                self._probes[spec.label] = list(self._baselines(spec))
            if not (probes := self._probes[spec.label]):
                return None
            return spec, probes[0], built and self._launch(spec, built)

        if not self._recompiles(built):
            return list(map(one, specs))
        # Probes that differ only in their data share a compile, which the first of them makes.
        firsts = {spec.shape_key: spec for spec in reversed(specs)}
        with ThreadPoolExecutor(2 * BATCH) as pool:
            for spec in firsts.values():
                if built and spec.label not in self._probes and self.allows(spec.sizes) and self.case(spec):
                    pool.submit(self._launch, spec, built)  # Beside the baseline's compile, which is likely to work.
                pool.submit(one, spec)
        return list(map(one, specs))

    def _launch(self, spec: ProbeSpec, built: Built) -> Candidate | Measurement:
        if spec.shape_key not in built.on_shapes:
            try:
                built.on_shapes[spec.shape_key] = self.builder.on(spec.shape, built.params, built.candidate)
            except UnbuildableError as error:
                built.on_shapes[spec.shape_key] = Measurement(status="wrong", detail=str(error))
        return built.on_shapes[spec.shape_key]

    def _baselines(self, spec: ProbeSpec) -> Iterator[Probe]:
        if not self.meets(self._domain, spec.sizes) or (case := self.case(spec)) is None:
            return
        # A reference may have the listed scalars written into it, or leave out a weight that is all ones.
        inputs = {buffer.name: buffer for buffer in self.listed.buffers}
        as_listed = not spec.varied_scalars and all(
            name not in inputs or inputs[name].init.kind != "constant" for name in spec.data
        )
        seconds = self.baseline_seconds * (growth(self.listed.sizes, spec.sizes) if spec.reach else 1)
        least = tuple(self._least(spec, case))
        dtypes = {each.name: each.dtype for each in case.buffers}
        finest = tuple(each.replace(atol=_smallest(dtypes[each.output])) for each in least)
        is_tiny = spec.data and set(spec.data.values()) <= set(TINY)
        for own, restrictions in zip(self.shipped, self._restrictions, strict=True):
            if self.meets(restrictions, spec.sizes) and isinstance(baseline := self._launch(spec, own), Candidate):
                yield Probe(
                    case=case,
                    baseline=baseline,
                    seed=self.seed,
                    launch_seconds=min(self.problem.launch_seconds, max(1.0, 10 * seconds)),
                    variations=dict(spec.data),
                    beyond=spec.beyond,
                    padded=spec.padded,
                    reach=spec.reach,
                    listed=self.listed.sizes,
                    least=least,
                    finest=finest if is_tiny else (),
                    sum_errors={each.name: repeated_sum_error(case, each) for each in sums_of(case)},
                    smoothed=spec.smoothed,
                    consult=self.has_reference and as_listed and not spec.reach,
                )

    def _least(self, spec: ProbeSpec, case: Case) -> Iterator[Tolerance]:
        """Other data may leave outputs near zero. An error that passes on the listed data passes there too."""
        kinds = set(spec.data.values())
        for output in case.buffers:
            usual = [each.atol for each in self._tolerances if each.output == output.name]
            if usual and DTYPES[output.dtype].kind == "float":
                is_usual = kinds and not (kinds & _OF_ANOTHER_SCALE or spec.beyond)
                atol = min(usual) if is_usual else min(usual) * _TINY_ATOL
                if kinds and kinds <= {"lowest", "markers"}:  # However wide the range is, a marker's effect shows.
                    atol = min(atol, DTYPES[output.dtype].tolerance)
                atol = max(atol, _smallest(output.dtype))
                rtol = constant_sum_error(case, output) if "constant" in kinds else 0.0
                yield Tolerance(case=case.label, output=output.name, rtol=rtol, atol=atol)

    def meets(self, conditions: Iterable[Expression], sizes: Configuration) -> bool:
        scope = {**sizes, "sm_count": self.target.space.sm_count}
        try:
            return all(condition(scope) for condition in conditions)
        except ExpressionError:
            return False


def with_errors(built: Built) -> Built:
    return replace(built, candidate=built.candidate.replace(measure_error=True))


def _smallest(dtype: str) -> float:
    return _SMALLEST.get(dtype, _SMALLEST_NORMAL)


def _padded(argument: Buffer | Scalar) -> Buffer | Scalar:
    """An output starts as zeros, since no kernel writes between its rows."""
    if not isinstance(argument, Buffer):
        return argument
    is_poisoned = argument.role == "out" and argument.init.kind == "poison"
    return argument.replace(shape=(2, *argument.shape), init=Init(kind="constant") if is_poisoned else argument.init)


def _varied(argument: Buffer | Scalar, spec: ProbeSpec) -> Buffer | Scalar:
    if isinstance(argument, Buffer) and argument.name in spec.held:
        return argument.replace(init=Init(kind="constant", low=spec.held[argument.name]))
    if isinstance(argument, Buffer) and argument.name in spec.unbounded:
        init = Init(kind="normal") if DTYPES[argument.dtype].kind == "float" else Init(kind="range", low=0, high=2)
        return argument.replace(init=init)
    if isinstance(argument, Buffer) and argument.name in spec.data and argument.init.kind == "constant":
        if spec.data[argument.name] == "filled":
            return argument
        if argument.role == "out" and DTYPES[argument.dtype].kind != "float":  # One flag is not left to chance.
            return argument.replace(init=Init(kind="constant", low=0 if argument.init.low else 1))
        return argument.replace(init=FOR_A_CONSTANT)
    if isinstance(argument, Buffer) and (end := spec.data.get(argument.name)) in ("lowest", "highest"):
        low, high = argument.init.low, argument.init.high
        low, high = (low, min(low + 2, high)) if end == "lowest" else (max(low, high - 2), high)
        return argument.replace(init=Init(kind="range", low=low, high=high))
    return argument
