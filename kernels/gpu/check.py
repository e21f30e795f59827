"""L2: outputs match the reference, and nothing else was touched. It all runs on the device."""

import math
from collections.abc import Iterator, Sequence

from ...records.device import Cause, Measurement, Mismatch, Problem, Tolerance
from ...records.errors import InputError
from ..dtypes import DTYPES, DType
from .device_kernels import NO_NOISE, DeviceKernels, Finding, Magnitude, NanMatch, Noise, Search
from .likeness import likeness
from .workspace import Slot, Workspace

NARROW = 10  # Errors within this many tolerances come from rounding, not from indexing.
# Times the noise that jitter shows. A narrow input's one unit is far more than a kernel's own float sums lose.
_WIDE_NOISE, _NARROW_NOISE = 4.0, 1.0


def tolerance_for(dtype: DType, magnitude: Magnitude, rtol: float | None, atol: float | None) -> tuple[float, float]:
    """A sum that nearly cancels keeps the error of its terms, so the default `atol` follows the typical output."""
    if dtype.kind != "float":
        return 0.0, atol or 0.0  # A relative tolerance would let a large index be off by a few.
    relative = dtype.tolerance if rtol is None else rtol
    return relative, relative * magnitude.typical if atol is None else atol


def wrong(mismatch: Mismatch, cause: Cause | None = None, fix: str | None = None) -> Measurement:
    return Measurement(status="wrong", detail=str(mismatch), cause=cause, mismatch=mismatch, fix=fix)


def _relative(got: float, expected: float) -> tuple[float, float] | None:
    """Enough for a diagnosis, and neither value."""
    return (float(f"{got / expected:.3g}"), 1.0) if expected and math.isfinite(expected) else None


class Check:
    """A check judges the launches on one workspace, whose outputs have their references."""

    def __init__(
        self,
        kernels: DeviceKernels,
        problem: Problem,
        workspace: Workspace,
        least: Sequence[Tolerance] = (),
        nan_matches: NanMatch | None = None,
        is_probe: bool = False,
        is_own: bool = False,
    ) -> None:
        """`is_own` says that the references are the baseline's own outputs."""
        self._is_probe, self._is_own = is_probe, is_own
        self._kernels = kernels
        self._is_captured = workspace.case.is_captured
        by_default = NanMatch.BUT_POISON if self._is_captured else NanMatch.NONE
        self._nan_matches = by_default if nan_matches is None else nan_matches
        self._problem = problem
        self._workspace = workspace
        self._magnitudes: dict[str, Magnitude] = {}
        self._noise: dict[str, Noise] = {}
        self._least = {each.output: each for each in least}
        self.tolerances: dict[str, Tolerance] = {}
        for slot in workspace.outputs:
            name = slot.buffer.name
            found = workspace.magnitude(slot)
            typical = max(found.typical, slot.partial_size)
            if self._is_captured and 0 < typical < math.inf:  # It is shown, and may be the one value of an output.
                typical = math.ldexp(1, min(round(math.log2(typical)), 1023))
            self._magnitudes[name] = magnitude = Magnitude(typical, found.largest)
            rtol, atol = tolerance_for(slot.dtype, magnitude, problem.rtol, problem.atol)
            if floor := self._least.get(name):
                rtol, atol = max(rtol, floor.rtol), max(atol, floor.atol)
            if slot.buffer.exact:
                rtol = atol = 0.0
            self.tolerances[name] = Tolerance(case=workspace.case.label, output=name, rtol=rtol, atol=atol)

    def fault(self) -> Measurement | None:
        """What is wrong after a launch. The cause comes before its effects: stray writes, then the outputs."""
        return self._first_fault(self._workspace.outputs)

    def damage(self) -> Measurement | None:
        """What a launch changed besides its outputs."""
        return self._first_fault([])

    def outputs_pass(self) -> bool:
        return len(self._passing()) == len(self._workspace.outputs)

    def _first_fault(self, outputs: Sequence[Slot]) -> Measurement | None:
        kernels, slots = self._kernels, list(self._workspace.slots.values())
        inputs = [slot for slot in (*slots, *self._workspace.symbols.values()) if slot.buffer.role == "in"]
        tests = [
            *((self._changed_input, s, kernels.changed_bytes(s.live, s.original, s.size)) for s in inputs),
            *((self._stray_write, s, kernels.broken_bands(s.allocation, s.band, s.size, s.band_word)) for s in slots),
            *((self._wrong_output, s, self._mismatches(s)) for s in outputs),
        ]
        for (explain, slot, _), finding in zip(tests, kernels.find([search for *_, search in tests]), strict=True):
            if finding.count:
                return explain(slot, finding)
        for name in (each.slots[0].buffer.name for each in self._workspace.lists if each.is_misplaced):
            what = f"`{name}` has another number of items than the reference, or has them at other places"
            return wrong(self._mismatch(what), fix=self._differing_fix(name))
        return None

    def errors(self, sums: bool = False) -> Iterator[tuple[str, float]]:
        """Of the outputs as the last launch left them. On random data a sum's errors cancel, and say nothing."""
        for slot in self._workspace.outputs:
            name, limit = slot.buffer.name, self.tolerances[slot.buffer.name]
            if slot.dtype.kind == "float" and (sums or not slot.buffer.reduce):
                typical = self._magnitudes[name].typical
                if name in self._least and limit.rtol:
                    typical = max(typical, self._least[name].atol / limit.rtol)
                error = self._kernels.error(*self._compared(slot), typical)
                yield f"{name}, {self._workspace.case.label}", error

    def gather_noise(self, excuse_overflow: bool) -> None:
        """After a launch on jittered inputs."""
        for slot in self._workspace.outputs:
            self._kernels.spread(*self._compared(slot), excuse_overflow, slot.buffer.equal_nan, slot.noise)

    def allow_noise(self, least_weight: float = 1.0) -> None:
        """A few launches can miss one element's noise, so each float may also be off by the typical noise."""
        narrow = any(slot.dtype.size < 4 for slot in self._workspace.float_inputs)
        for slot in self._workspace.outputs:
            noise = slot.noise, slot.expected_count, DTYPES["float32"]
            typical = min(self._kernels.magnitude(*noise).typical, self._kernels.total(*noise) / slot.expected_count)
            if slot.dtype.kind != "float":
                self._noise[slot.buffer.name] = Noise(slot.noise, least_weight, 0.0)
            else:
                weight = max(least_weight, _NARROW_NOISE if narrow or slot.dtype.size < 4 else _WIDE_NOISE)
                self._noise[slot.buffer.name] = Noise(slot.noise, weight, weight * typical)

    def tally_outputs(self) -> None:
        for slot in self._workspace.outputs:
            self._kernels.tally(self._mismatches(slot))

    def prove_it_can_fail(self) -> None:
        """Raises InputError unless both all zeros and a kernel that does nothing are rejected."""
        workspace, outputs = self._workspace, self._workspace.outputs
        where = f"on {workspace.case.label}"
        for name in (slot.buffer.name for slot in outputs if slot.buffer.equal_nan):
            if not any(self._magnitudes[slot.buffer.name].largest for slot in outputs):
                problem = f"`{name}` holds no number but zero {where}, so its NaN would be all that is checked"
                raise InputError.at(
                    self._problem.file, "args", problem, "give the inputs an `init` that does real work"
                )
        for slot in outputs:
            self._kernels.driver.set_bytes(slot.live, 0, slot.size)
        passing = self._passing()
        for slot in passing:
            largest, limit = self._magnitudes[slot.buffer.name].largest, self.tolerances[slot.buffer.name]
            if largest:
                size = "its values are too small" if self._is_captured else f"its largest value is {largest:.3g}"
                problem = (
                    f"zeros would pass for `{slot.buffer.name}` {where}: {size}, "
                    f"with atol = {limit.atol:.3g} and rtol = {limit.rtol:.3g}"
                )
                raise InputError.at(self._problem.file, "check", problem, "remove `atol` and `rtol`, or lower them")
        if len(passing) == len(outputs):
            problem = f"zeros would pass {where}: every output of the reference is zero"
            raise InputError.at(self._problem.file, "check", problem, "give the inputs an `init` that does real work")
        workspace.restore()
        if self.outputs_pass():
            problem = f"a kernel that does nothing would pass {where}: the outputs start within tolerance"
            raise InputError.at(self._problem.file, "check", problem, "tighten the tolerance, or change the `init`")

    def _passing(self) -> list[Slot]:
        outputs = self._workspace.outputs
        findings = self._kernels.find([self._mismatches(slot) for slot in outputs])
        return [slot for slot, finding in zip(outputs, findings, strict=True) if not finding.count]

    def _compared(self, slot: Slot) -> tuple[int, int, int, DType]:
        """The output and its reference, their count and their type. Queues the sum of an output that is one."""
        if slot.buffer.reduce:
            self._kernels.add_up(slot.live, slot.count, slot.dtype, slot.total)
        dtype = slot.bits if slot.buffer.exact and not slot.buffer.reduce else DTYPES[slot.expected.dtype]
        return slot.total or slot.live, slot.reference, slot.expected_count, dtype

    def _mismatches(self, slot: Slot) -> Search:
        limit, noise = self.tolerances[slot.buffer.name], self._noise.get(slot.buffer.name, NO_NOISE)
        allowed = limit.rtol, limit.atol, None if slot.buffer.reduce else slot.poison, noise, self._nans_of(slot)
        return lambda result: self._kernels.mismatches(*self._compared(slot), *allowed)(result)

    def _nans_of(self, slot: Slot) -> NanMatch:
        return self._nan_matches or (NanMatch.BUT_POISON if slot.buffer.equal_nan else NanMatch.NONE)

    def _mismatch(self, what: str) -> Mismatch:
        return Mismatch(what=what, shape=self._workspace.case.label)

    def _changed_input(self, slot: Slot, finding: Finding) -> Measurement:
        what = f"it changed its input `{slot.buffer.name}`, first at {slot.index(finding.first // slot.dtype.size)}"
        fix = f'if it is meant to, give `{slot.buffer.name}` role = "inout", or "scratch" if nothing reads it later'
        return wrong(self._mismatch(what), "stray_access", fix)

    def _stray_write(self, slot: Slot, finding: Finding) -> Measurement:
        element = (finding.first - slot.band) // slot.dtype.size
        what = f"it wrote outside `{slot.buffer.name}`, first at index {element} of {slot.count}"
        fix = f"the `shape` of `{slot.buffer.name}` is likely to be too small, or else the `grid` of [launch] too large"
        return wrong(self._mismatch(what), "stray_access", fix)

    def _wrong_output(self, slot: Slot, finding: Finding) -> Measurement:
        name, dtype = slot.buffer.name, DTYPES[slot.expected.dtype]
        if finding.unwritten:
            first = slot.index(finding.first_unwritten)
            what = f"{finding.unwritten} of {slot.count} elements of `{name}` were never written, first at {first}"
            unwritten = self._mismatch(what).replace(wrong_elements=finding.unwritten, elements=slot.count)
            fix = (
                f'if the kernel fills only a part of `{name}`, give that init = "zeros". Otherwise its `shape` is too '
                "large, or the `grid` of [launch] does not cover it"
            )
            return wrong(unwritten, "unwritten", fix)
        compared = (slot.total or slot.live, slot.reference)
        got, expected = (self._element(dtype, address, finding.first) for address in compared)
        where, cause = slot.index(finding.first), "narrow_miss" if finding.worst <= NARROW else None
        if not (self._problem.reference or slot.original) and self._is_poison(slot, finding.first):
            what = f"the reference kernel never wrote `{name}` at {where}, and it must write every output in whole"
            return wrong(self._mismatch(what), fix=f'if it fills only a part of `{name}`, give that init = "zeros"')
        if expected == "nan" and not self._nans_of(slot):
            fix = (
                f"if that NaN is meant, give `{name}` equal_nan = true. If the kernel adds to `{name}`, give it "
                'init = "zeros". Otherwise narrow the inputs\' `init`, or correct their `shape`'
            )
            return wrong(
                self._mismatch(f"the reference for `{name}` is NaN at {where}, which nothing can match"), fix=fix
            )
        if slot.buffer.reduce:
            what = f"the sum of `{name}` " + ("differs" if self._is_captured else f"is {got} for {expected}")
            what = f"a tolerance problem, or a few lost terms: {what}" if cause else what
            return wrong(self._mismatch(what), cause, self._differing_fix(name, cause))
        what = f"{finding.count} of {slot.count} elements of `{name}` differ"
        if cause:
            what = f"a tolerance problem: {what}, all narrowly (at most {finding.worst:.2g} times the tolerance)"
        values = None if dtype.kind == "bool" or self._nan_matches is NanMatch.ANY else (float(got), float(expected))
        quoted = f": {got} for {expected}"
        if self._is_captured:
            values, quoted = _relative(*values) if values and dtype.kind == "float" else None, ""
        fix = self._differing_fix(name, cause)
        is_plain = not (cause or self._is_probe or slot.buffer.any_order or slot.buffer.exact)
        if alike := is_plain and likeness(self._kernels, self._workspace, slot, self.tolerances[name]):
            quoted, other = f"{quoted}; {alike.words}", "itself" if self._is_own else "its reference"
            how = "order. If your program takes any order" if alike.is_order else "how it splits a sum. If that is so"
            fix = f"the baseline differs from {other} only in {how}, give `{name}` {alike.keys}"
        differing = self._mismatch(f"{what}, first at {where}{quoted}").replace(
            wrong_elements=finding.count,
            elements=slot.count,
            first_values=values,
            is_integer=dtype.kind != "float",
        )
        return wrong(differing, cause, fix)

    def _differing_fix(self, name: str, cause: Cause | None = None) -> str:
        if cause == "narrow_miss":
            return "if that is rounding, as of a sum in another order, raise `rtol` or `atol` under [check]"
        if not self._is_own:
            return "check the order of `args`, the sizes of [launch], and the reference under [check]"
        return (
            f"two launches gave two results. If the kernel adds to `{name}` or to a scratch buffer, give that init = "
            '"zeros". If indices in its inputs must be distinct, make them with a function as `init`. Otherwise it '
            "has a race"
        )

    def _is_poison(self, slot: Slot, index: int) -> bool:
        """Of the reference. A narrower integer is too often that pattern by right."""
        size = slot.dtype.size
        if slot.buffer.reduce or (size < 4 and slot.dtype.kind != "float"):
            return False
        return self._kernels.read(slot.reference + index * size, size) in {
            bytes([each]) * size for each in slot.poisons
        }

    def _element(self, dtype: DType, address: int, index: int) -> str:
        import numpy as np

        data = self._kernels.read(address + index * dtype.size, dtype.size)
        return str(np.frombuffer(data, dtype.numpy)[0])
