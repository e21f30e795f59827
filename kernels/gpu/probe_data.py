"""The buffers of a probe: the target's own kinds of data, varied."""

import math
import random
from functools import partial
from typing import TYPE_CHECKING

from ...records.device import FILE_INITS, HOST_INITS, Buffer, Init, Scalar
from ...records.probe import FOR_A_CONSTANT, NANS, TIES, Probe, Variation
from ..dtypes import DTYPES
from .device_kernels import Change, DeviceKernels
from .workspace import BAND_BYTES, LazyHostData, ReusedMemory, Slot, Workspace

if TYPE_CHECKING:
    import numpy as np

_CONSTANT = 0.7310586  # No narrower type holds it, so an input that is rounded on the way shows.
_JITTER_TOLERANCES = 1 / 16  # Of a wide type's default tolerance. A narrow one moves by one unit in the last place.
_LARGEST_PLANTED = 2**15  # A larger scalar stands for "no limit", and as data it would only overflow.
_RUN = 32  # What stands for a row in a vector.
_OF_NORMAL: dict[Variation, Change] = {
    "shifted": Change(shift=3),
    "negated": Change(scale=-1, absolute=True),
    "tiny": Change(scale=2**-10),  # Its square is the usual epsilon.
    "very tiny": Change(scale=2**-20),
    "large": Change(scale=40),  # A float's exp overflows at 89.
    "very large": Change(scale=2**17),  # And a half at 65,504.
    "far below zero": Change(scale=32, shift=-1024),  # Under any small start of a maximum.
    "constant": Change(scale=0, shift=_CONSTANT),
    "outliers": Change(outliers=64),
    "masked": Change(masked=4),  # As attention scores are. It counts where the baseline's outputs stay finite.
}


def _within(variation: Variation, low: float, high: float) -> Change:
    """The nearest change that keeps data inside its range."""
    width = high - low
    if variation == "shifted":
        return Change(scale=0.25, shift=0.75 * high)
    if variation == "negated":
        return Change(scale=0.25, shift=0.75 * low)
    if variation == "constant":
        return Change(scale=0, shift=low + _CONSTANT * width)
    if variation == "very tiny" and low <= 0 <= high:
        return Change(scale=_OF_NORMAL[variation].scale / max(1, -low, high))
    return _OF_NORMAL["tiny"] if variation == "tiny" and low <= 0 <= high else Change()


class ProbeWorkspace(Workspace):
    """Probes that share a seed and their sizes have the same data, but for what each one varies."""

    def __init__(self, kernels: DeviceKernels, probe: Probe, host: LazyHostData, memory: ReusedMemory) -> None:
        self._probe = probe
        super().__init__(kernels, probe.case, probe.seed, host, BAND_BYTES)
        self._memory = memory
        self.is_unvaried = False
        """The probe's one variation does not apply to this data."""
        self.is_smoothed = False

    def _make_original(self, slot: Slot) -> None:
        buffer, variation = slot.buffer, self._probe.variations.get(slot.buffer.name)
        own_seed = self._seed_for(f"{buffer.name} {variation == 'redrawn'}")
        slot.original = self._memory.allocate(slot.size)
        if buffer.init.kind in HOST_INITS:
            init = self._from_host(slot, variation, own_seed)
        else:
            self._kernels.fill(slot.original, slot.count, slot.dtype, init := buffer.init, own_seed)
        if init is None or variation in (None, "redrawn", "filled"):
            return
        data = slot.original, slot.count, slot.dtype
        if variation in NANS:
            self._kernels.nans(*data, half=NANS.index(variation))
        elif variation in TIES:
            self._make_ties(slot, init, variation, own_seed)
        elif variation == "rows of zeros":
            self._kernels.change(*data, Change(zero_rows=buffer.shape[-1] if len(buffer.shape) > 1 else _RUN))
        elif variation == "large ends":  # One element that is lost from a long sum or maximum then shows.
            self._kernels.change(*data, Change(large_ends=buffer.shape[-1] if buffer.shape else 1))
        elif init.kind == "normal":
            self._kernels.change(*data, _OF_NORMAL[variation])
        else:
            self._kernels.change(*data, _within(variation, init.low, init.high))

    def _from_host(self, slot: Slot, variation: Variation | None, seed: int) -> Init | None:
        """Returns what the data is like, or None if it is to stay as it now is."""
        import numpy as np

        from .resampling import finite_range, is_sorted, other_integers, permuted

        buffer, probe = slot.buffer, self._probe
        padded = probe.padded and buffer in self.case.arguments
        own = buffer.replace(shape=buffer.shape[1:]) if padded else buffer
        array = self._raised(own, seed) if variation == "raised" else self._sample_or_whole(own, variation, seed)
        keeps_order = (buffer.name in probe.beyond or variation in (*NANS, *TIES)) and is_sorted(array)
        if buffer.name in probe.beyond and not keeps_order:
            self._kernels.fill(slot.original, slot.count, slot.dtype, normal := Init(kind="normal"), seed)
            return normal
        if variation == "redrawn" and slot.dtype.kind == "float" and np.all(array == array.flat[0]):
            self._kernels.fill(slot.original, slot.count, slot.dtype, FOR_A_CONSTANT, seed)
            return None
        if variation == "redrawn":
            array = permuted(array, seed)
        elif variation and variation not in ("filled", "raised") and slot.dtype.kind != "float":
            array, sample = other_integers(array, variation, seed), array
            self.is_unvaried = np.array_equal(array, sample)
        self._upload_repeated(slot, array, turned=array.size < math.prod(own.shape))
        if probe.smoothed and buffer.init.kind in FILE_INITS and slot.dtype.kind == "float" and not buffer.exact:
            self._smooth(slot, array, seed)
        if keeps_order:
            self.is_unvaried = len(probe.variations) == 1
        if keeps_order or variation in (None, "redrawn") or slot.dtype.kind != "float":
            return None
        low, high = finite_range(array)
        return Init(kind="range", low=low, high=high)

    def _smooth(self, slot: Slot, array: "np.ndarray", seed: int) -> None:
        """Whole numbers stay, since they may be zeros, masks or labels."""
        import numpy as np

        from .resampling import finite_range, is_sorted

        with np.errstate(invalid="ignore"):
            low, high = finite_range(array[array > np.floor(array)])
        if low < high and not is_sorted(array):
            self._kernels.smooth(slot.original, slot.count, slot.dtype, low, high, (seed + 2) % 2**64)
            self.is_smoothed = True

    def _raised(self, buffer: Buffer, seed: int) -> "np.ndarray":
        from .resampling import raised

        def sample(count: int) -> "np.ndarray":
            return self._host().initial(buffer.replace(shape=(count,)), self.case, {}, seed, listed, spread=True)

        listed = self._probe.listed
        indices = raised(sample, math.prod(buffer.shape), listed, self.case.sizes)
        self.is_unvaried = indices is None
        return self._sample_or_whole(buffer, "raised", seed) if indices is None else indices

    def _sample_or_whole(self, buffer: Buffer, variation: Variation | None, seed: int) -> "np.ndarray":
        """Resizing or varying all of a program's large buffer would take the host a second for each probe."""
        from .resampling import is_sorted, may_repeat, period_of

        host, listed = self._host(), self._probe.listed
        is_as_captured = self.case.sizes == listed and variation is None
        if buffer.init.kind == "captured" and not buffer.exact and not is_as_captured:
            period = period_of(buffer.shape, DTYPES[buffer.dtype].size)
            if period:
                sample = host.initial(buffer.replace(shape=period), self.case, {}, seed, spread=True)
                if may_repeat(sample):
                    return sample
        whole = partial(host.initial, buffer, self.case, self.on_host(), seed, listed)
        # Of sorted data, such as the offsets of a sparse matrix, only the start fits the start of the other buffers.
        if variation == "redrawn" and buffer.init.kind in FILE_INITS and not is_sorted(drawn := whole(spread=True)):
            return drawn
        return whole()

    def _upload_repeated(self, slot: Slot, array: "np.ndarray", turned: bool) -> None:
        """With `turned`, each copy starts at a random row, so that an index that wraps meets other data."""
        row = array.itemsize * (array.shape[-1] if array.ndim > 1 else 1)
        rng = random.Random(self._probe.seed)  # Buffers of one shape and type keep their rows together.
        self._driver.upload(slot.original, array.ctypes.data, done := array.nbytes)
        while done < slot.size:
            cut = row * rng.randrange(1, done // row) if turned else 0
            for to, start, size in ((done, cut, done - cut), (2 * done - cut, 0, cut)):
                if (size := min(size, slot.size - to)) > 0:
                    self._driver.copy(slot.original + to, slot.original + start, size)
            done *= 2

    def _make_ties(self, slot: Slot, init: Init, variation: Variation, seed: int) -> None:
        """Both kinds hold the values of the float scalars, in other places in each buffer."""
        data = slot.original, slot.count, slot.dtype
        low, high = (-math.inf, math.inf) if init.kind == "normal" else (init.low, init.high)
        if variation == "lattice":
            if init.kind == "normal":
                self._kernels.change(*data, Change(scale=4))  # A threshold such as 6 is then among the values.
            self._kernels.lattice(*data, low, high, (seed + 1) % 2**64)
        scalars = (each for each in (*self.case.arguments, *self.case.symbols) if isinstance(each, Scalar))
        floats = (each.value for each in scalars if DTYPES[each.dtype].kind == "float")
        lanes = {lane for value in floats for lane in (value if isinstance(value, tuple) else (value,))}
        values, names = sorted(lanes | {-lane for lane in lanes}), list(self._probe.variations)
        places = len(values) * max(len(names), 8)
        for place, value in enumerate(values, start=len(values) * names.index(slot.buffer.name)):
            if low <= value < high and abs(value) < _LARGEST_PLANTED:
                self._kernels.plant(*data, value, place, places)

    def varied(self, *variations: Variation) -> list[Slot]:
        return [slot for slot in self._every_slot() if self._probe.variations.get(slot.buffer.name) in variations]

    def jitter(self, seed: int, outward: bool) -> None:
        """Inputs that are only a rounding error away, until `repair`. With `outward`, each float grows."""
        for number, slot in enumerate(self.float_inputs):
            ulps = max(1, int(_JITTER_TOLERANCES * slot.dtype.tolerance / slot.dtype.roundoff / 2))
            least, most = (1, 2 * ulps) if outward else (-ulps, ulps)
            own_seed = (seed << 32 | number) * 0x9E3779B1 % 2**64
            self._kernels.jitter(slot.live, slot.count, slot.dtype, least, most, own_seed)
