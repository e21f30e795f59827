"""Telling the results that a baseline means from those that it gives by accident, by running it on related data.

A right candidate may differ where a result follows from the order of the elements, from a race, or from padding.
"""

from collections.abc import Callable, Mapping

import numpy as np

from ...records.device import Tolerance
from ...records.probe import NANS
from .device_kernels import DeviceKernels
from .probe_data import ProbeWorkspace
from .resampling import MARKER, finite_range, is_sorted
from .workspace import Slot

Arrays = dict[str, np.ndarray]
"""By the buffer's name."""
_SHIFTS = 6  # With few outputs, one placing of the NaNs can look well defined by chance.
_JUDGED = 2**18  # Of an output's elements. The host keeps them for every run.
_JOINS = (np.maximum, np.minimum, np.bitwise_or, np.bitwise_and, np.bitwise_xor)


class Experiments:
    """Experiments run the baseline on variants of one probe's data. They are made only after a candidate disagrees."""

    def __init__(
        self,
        kernels: DeviceKernels,
        workspace: ProbeWorkspace,
        tolerances: Mapping[str, Tolerance],
        launch: Callable[[], bool],
    ) -> None:
        """`launch` runs the baseline with other guard bands, and says whether it wrote only its outputs."""
        self._driver, self._workspace, self._tolerances, self._launch = kernels.driver, workspace, tolerances, launch
        self._slots = {name: slot for name, slot in (workspace.slots | workspace.symbols).items() if slot.original}
        self._data = {name: self._download(slot, slot.original) for name, slot in self._slots.items()}
        self._has_strayed = False

    def limit(self, listed_start: bytes) -> bool:
        """Whether any output is well defined. `listed_start` is the target's own value for a `filled` buffer."""
        workspace = self._workspace
        with np.errstate(all="ignore"):
            if slots := workspace.varied(*NANS):
                return self._judge_only(self._defined_with_nans(slots[0].buffer.name))
            if slots := workspace.varied("repeated"):
                return self._combines_repeats(slots[0].buffer.name)
            if slots := workspace.varied("markers"):
                return self._checks_for_markers(slots[0].buffer.name)
            return self._accumulates(workspace.varied("filled")[0], listed_start)

    def _defined_with_nans(self, marked: str) -> Arrays:
        """Of the outputs that the NaNs' places affect, those whose treatment of NaN does not depend on the place.

        The reversed data has its NaNs in the other half of the places. So the result of `a > b ? a : b`, which hangs
        on what stands first or last, is NaN in one direction and a number in the other.
        """
        own = self._data[marked]
        floats = (name for name, slot in self._slots.items() if slot.dtype.kind == "float")
        backwards = {name: np.flip(self._data[name]) for name in floats if not is_sorted(self._data[name])}
        large = 4 * max(1.0, *map(abs, finite_range(own)))
        stand_ins = (1.0, 0.0, -large, large, -np.inf, np.inf)
        runs: list[list[Arrays]] = []
        for shift in range(_SHIFTS if own.size <= _JUDGED else 1):
            shifted = np.roll(own, shift)
            for others, data in (({}, shifted), (backwards, np.flip(shifted))):
                is_nan = np.isnan(data)
                versions = (np.where(is_nan, np.array(each).astype(own.dtype), data) for each in (np.nan, *stand_ins))
                runs.append([self._run(others | {marked: version}) for version in versions])
        defined: Arrays = {}
        for name in self._tolerances:
            got, *instead = np.array([[outputs[name] for outputs in run] for run in runs]).swapaxes(0, 1)
            # `0 * NaN` makes NaN of outputs on which no number in that place has any effect.
            affected = np.any([self._differ(name, each, instead[0]) for each in (got, *instead[1:4])], axis=0)
            is_one_value = self._close(name, got[affected], got[affected][:1]).all()  # NaN, or what replaces it.
            is_symmetric = any(self._close(name, got[::2], other).all() for other in (got[1::2], got[1::2, ::-1]))
            alike = (self._close(name, got, each) | (np.isnan(got) & np.isinf(each)) for each in instead)
            if is_one_value or is_symmetric:
                defined[name] = affected[0]
            elif any(each[affected].all() for each in alike):  # NaN counts as one number, as 0 does in a nansum.
                defined[name] = affected[0] & ~np.isnan(got[0])
            else:
                defined[name] = np.zeros_like(affected[0])
        return defined

    def _combines_repeats(self, name: str) -> bool:
        """Whether items with one index give the same result in the opposite order. Plain stores would race."""
        count = self._data[name].size
        inputs = (own for own, slot in self._slots.items() if slot.buffer.role == "in" and slot.count % count == 0)
        backwards = {own: self._data[own].reshape(count, -1)[::-1] for own in inputs}
        return self._agree(self._run({}), self._run(backwards))

    def _checks_for_markers(self, name: str) -> bool:
        """A marker is not treated as 0, as a length would be. The number below it is skipped too, or is an error."""
        values = self._data[name]
        marked, zero = self._run({}), self._run({name: np.maximum(values, 0)})
        self._has_strayed = False
        below, again = (self._run({name: values - (values == MARKER).astype(values.dtype)}) for _ in range(2))
        is_no_number = self._agree(marked, below) or self._has_strayed or not self._agree(below, again)
        return is_no_number and not self._agree(marked, zero)

    def _accumulates(self, slot: Slot, listed_start: bytes) -> bool:
        """Whether each element's start is only combined with its result. A counter of work changes other outputs."""
        name = slot.buffer.name
        start = self._data[name].ravel()[_judged(slot.count)].astype(np.int64)
        listed = np.frombuffer(listed_start, slot.dtype.numpy)
        filled, plain = self._run({}), self._run({name: listed.repeat(slot.count)})
        got, result = filled.pop(name), plain.pop(name)
        ways = [result, start, result - listed.astype(np.int64) + start, *(join(result, start) for join in _JOINS)]
        is_combined = np.any([got == way.astype(slot.dtype.numpy).astype(np.int64) for way in ways], axis=0)
        return bool(is_combined.all()) and self._agree(filled, plain)

    def _judge_only(self, defined: Arrays) -> bool:
        for slot in self._workspace.outputs:
            noise = np.empty(slot.expected_count, np.float32)
            self._driver.download(noise.ctypes.data, slot.noise, noise.nbytes)
            expected = np.empty(slot.expected_count, np.float64 if slot.buffer.reduce else slot.dtype.numpy)
            self._driver.download(expected.ctypes.data, slot.reference, expected.nbytes)
            places = _judged(slot.expected_count)[defined[slot.buffer.name]]
            own = np.where(np.isnan(expected[places]), 0, noise[places])
            noise[:], noise[places] = np.inf, own
            self._driver.upload(slot.noise, noise.ctypes.data, noise.nbytes)
        return any(each.any() for each in defined.values())

    def _run(self, changed: Arrays) -> Arrays:
        """The baseline's outputs, flat and 64 bits wide. The probe's own data is then put back."""
        self._upload(changed)
        self._has_strayed |= not self._launch()
        outputs: Arrays = {}
        for slot in self._workspace.outputs:
            wide = np.float64 if slot.dtype.kind == "float" or slot.buffer.reduce else np.int64
            values = self._download(slot, slot.live).ravel()
            seen = values.astype(wide).sum(keepdims=True) if slot.buffer.reduce else values[_judged(slot.count)]
            outputs[slot.buffer.name] = seen.astype(wide)
        self._upload({name: self._data[name] for name in changed})
        return outputs

    def _upload(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            slot = self._slots[name]
            whole = np.ascontiguousarray(array, slot.dtype.numpy)
            self._driver.upload(slot.original, whole.ctypes.data, slot.size)

    def _download(self, slot: Slot, address: int) -> np.ndarray:
        array = np.empty(slot.buffer.shape, slot.dtype.numpy)
        self._driver.download(array.ctypes.data, address, slot.size)
        return array

    def _close(self, name: str, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        limit = self._tolerances[name]
        return np.isclose(one, other, rtol=limit.rtol, atol=limit.atol, equal_nan=True)

    def _differ(self, name: str, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """As two numbers do."""
        return ~(self._close(name, one, other) | np.isnan(one) | np.isnan(other))

    def _agree(self, one: Arrays, other: Arrays) -> bool:
        return all(self._close(name, one[name], other[name]).all() for name in one)


def _judged(count: int) -> np.ndarray:
    """The indices of an output that experiments look at: all, or those at both ends."""
    return np.arange(count) if count <= _JUDGED else np.r_[: _JUDGED // 2, count - _JUDGED // 2 : count]
