"""The buffers of one shape on the device."""

import hashlib
import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from ...records.device import CAPTURED_INITS, HOST_INITS, Buffer, Case, Problem, Scalar
from ..dtypes import DTYPES, DType
from .device_kernels import DeviceKernels, Magnitude
from .driver import Driver
from .textures import Textures

if TYPE_CHECKING:
    import numpy as np

    from .hostdata import HostData, Lookup
    from .lists import UnorderedList

BAND_BYTES = 64 * 1024  # Wider than a row of most matrices, so that a stray row still lands in it.
_OTHER_BAND = 0x84808480  # Turns a band's NaN into a large finite number, in every float format of 16 bits or more.
_SPARE_BYTES = 32 * 2**20  # More than this is given back before anything new is allocated.
_FLOAT_POISON = 0xFF  # NaN in every float format.
_INTEGER_POISONS = (0xA5, 0x5A)  # Any integer can be a right answer, so two take turns.

LazyHostData = Callable[[], "HostData"]


def lazy_host_data(problem: Problem) -> LazyHostData:
    @cache
    def host() -> "HostData":
        from .hostdata import HostData  # NumPy takes a while to import, and most targets never need it.

        return HostData(problem)

    return host


def pack(scalar: Scalar) -> bytes:
    dtype = DTYPES[scalar.dtype]
    if isinstance(scalar.value, tuple):
        return b"".join(pack(scalar.replace(value=each)) for each in scalar.value)
    if dtype.kind != "float":
        return int(scalar.value).to_bytes(dtype.size, "little", signed=dtype.kind == "int")
    if dtype.size >= 4 and abs(scalar.value) < 1e38:
        return struct.pack("<f" if dtype.size == 4 else "<d", scalar.value)
    return dtype.numpy.type(scalar.value).tobytes()


@dataclass
class Slot:
    """A slot is one buffer on the device, between its guard bands, with the copies that the check needs."""

    buffer: Buffer
    band: int
    band_word: int
    """NaN as any float, so that a stray read shows. It differs between buffers, so that a copied band shows too."""
    allocation: int = 0
    original: int = 0
    """The data to start from; 0 for a buffer that starts poisoned."""
    reference: int = 0
    poison: int | None = None
    total: int = 0
    """For an output that is compared by its sum: where that is gathered, as a double."""
    noise: int = 0
    """On a probe: how far rounding moves each element of the reference, as floats."""
    partial_size: float = 0.0
    """The typical size of the reference's partial results, where it has any."""

    def __post_init__(self) -> None:
        self.dtype = DTYPES[self.buffer.dtype]
        self.count = math.prod(self.buffer.shape)
        self.size = self.count * self.dtype.size
        self.words = -(-(self.size + 2 * self.band) // 4)  # With its bands.
        # What the reference holds.
        self.expected = self.buffer.replace(dtype="float64", shape=()) if self.buffer.reduce else self.buffer
        self.expected_count = 1 if self.buffer.reduce else self.count
        self.expected_size = DTYPES["float64"].size if self.buffer.reduce else self.size

    @property
    def live(self) -> int:
        return self.allocation + self.band

    @property
    def bits(self) -> DType:
        """The type in which its elements are compared exactly."""
        return DTYPES[f"uint{8 * self.dtype.size}"]

    @property
    def poisons(self) -> tuple[int, ...]:
        return (_FLOAT_POISON,) if self.dtype.kind == "float" else _INTEGER_POISONS

    def index(self, flat: int) -> str:
        position: list[int] = []
        rest = flat
        for size in reversed(self.buffer.shape):
            rest, each = divmod(rest, size)
            position.insert(0, each)
        return f"index {flat}" + (f" {position}" if len(position) > 1 else "")


class ReusedMemory:
    """This allocator keeps what is freed for the next request of that size, since the driver's calls are slow."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._sizes: dict[int, int] = {}
        self._spare: list[int] = []

    def allocate(self, size: int) -> int:
        if address := next((each for each in self._spare if self._sizes[each] == size), None):
            self._spare.remove(address)
            return address
        if sum(map(self._sizes.__getitem__, self._spare)) > _SPARE_BYTES:
            self.release()
        address = self._driver.allocate(size)
        self._sizes[address] = size
        return address

    def free(self, address: int) -> None:
        self._spare.append(address)

    def release(self) -> None:
        while self._spare:
            del self._sizes[address := self._spare.pop()]
            self._driver.free(address)


def bytes_needed(case: Case) -> int:
    """The live data, and its original or its reference, or both."""
    buffers = (each for each in (*case.arguments, *case.symbols) if isinstance(each, Buffer))
    return sum(Slot(each, 0, 0).size * (3 if each.role == "inout" else 2) for each in buffers)


class Workspace:
    """A workspace holds the buffers of one shape. It has none until `make`."""

    def __init__(self, kernels: DeviceKernels, case: Case, seed: int, host: LazyHostData, band: int) -> None:
        self._host = host
        self._seed = seed
        self.case = case
        self.slots: dict[str, Slot] = {}
        self.symbols: dict[str, Slot] = {}
        """Those that are inputs. A symbol that the kernel writes is among `slots`, like any other output."""
        self.written_symbols: dict[str, int] = {}
        """The address of each in the module that is about to be launched."""
        self._kernels = kernels
        self._driver = kernels.driver
        self._memory: Driver | ReusedMemory = kernels.driver
        self._poison_turn = 0
        self._band = band
        self._borrowed: list[str] = []
        self.textures = Textures(self._driver, self.slots)

    def make(self) -> None:
        case = self.case
        for number, each in enumerate((*case.arguments, *case.symbols)):
            if isinstance(each, Buffer):
                slot = self._slot(each, number)
                if each.init.kind != "poison":
                    self._make_original(slot)
                is_an_input_symbol = number >= len(case.arguments) and each.role == "in"
                (self.symbols if is_an_input_symbol else self.slots)[each.name] = slot
        self.reallocate()

    @property
    def outputs(self) -> list[Slot]:
        return [slot for slot in self.slots.values() if slot.buffer.role in ("out", "inout")]

    @cached_property
    def lists(self) -> "list[UnorderedList]":
        if not (names := dict.fromkeys(slot.buffer.any_order for slot in self.outputs if slot.buffer.any_order)):
            return []
        from .lists import UnorderedList

        parts = ([slot for slot in self.outputs if slot.buffer.any_order == name] for name in names)
        return [UnorderedList(self._driver, each) for each in parts]

    def _slot(self, buffer: Buffer, number: int) -> Slot:
        return Slot(buffer, self._band, 0xFFF0FFF0 | (number % 15) * 0x10001)

    def borrow(self, buffers: Iterable[Buffer]) -> None:
        """Until `give_back`, they are poisoned and guarded like the rest."""
        for buffer in buffers:
            if buffer.name not in self.slots:
                slot = self._slot(buffer, len(self.slots))
                self._allocate(slot)
                self._lay_bands(slot)
                self.slots[buffer.name] = slot
                self._borrowed.append(buffer.name)

    def give_back(self) -> None:
        while self._borrowed:
            self._memory.free(self.slots.pop(self._borrowed.pop()).allocation)

    def _allocate(self, slot: Slot) -> None:
        slot.allocation = self._memory.allocate(slot.words * 4 if slot.band else slot.size)

    def _lay_bands(self, slot: Slot) -> None:
        if slot.band:
            self._driver.set_words(slot.allocation, slot.band_word, slot.words)

    def _every_slot(self) -> list[Slot]:
        return [*self.slots.values(), *self.symbols.values()]

    def _seed_for(self, name: str) -> int:
        return int.from_bytes(hashlib.sha256(f"{self._seed} {name}".encode()).digest()[:8], "little")

    def _make_original(self, slot: Slot) -> None:
        own_seed = self._seed_for(f"{self.case.label} {slot.buffer.name}")
        slot.original = self._memory.allocate(slot.size)
        if slot.buffer.init.kind in HOST_INITS:
            array = self._host().initial(slot.buffer, self.case, self.on_host(), own_seed)
            self._driver.upload(slot.original, array.ctypes.data, slot.size)
        else:
            self._kernels.fill(slot.original, slot.count, slot.dtype, slot.buffer.init, own_seed)

    def on_host(self) -> "Lookup":
        """The scalars, and the starting data of the buffers made so far."""
        scalars = (each for each in (*self.case.arguments, *self.case.symbols) if isinstance(each, Scalar))
        buffers = {name: partial(self._download, slot) for name, slot in (self.slots | self.symbols).items()}
        return {each.name: partial(getattr, each, "value") for each in scalars} | buffers

    def _download(self, slot: Slot) -> object:
        import numpy as np

        array = np.zeros(slot.buffer.shape, slot.dtype.numpy)
        if slot.original:
            self._driver.download(array.ctypes.data, slot.original, slot.size)
        return array

    def allocate_references(self) -> None:
        for slot in self.outputs:
            slot.reference = self._memory.allocate(slot.expected_size)
            slot.total = self._memory.allocate(slot.expected_size) if slot.buffer.reduce else 0

    def upload_references(self) -> "dict[str, np.ndarray]":
        """The target's own reference computes the outputs on the host."""
        arrays = self._host().reference(self.case, self.on_host(), [slot.expected for slot in self.outputs])
        for slot in self.outputs:
            self._driver.upload(slot.reference, arrays[slot.buffer.name].ctypes.data, slot.expected_size)
        self.await_baseline()
        return arrays

    def await_baseline(self) -> None:
        """After references have come from the host, in an order of their own."""
        for each in self.lists:
            each.await_baseline()

    def keep_outputs(self) -> None:
        """What the last launch wrote becomes the reference."""
        for each in self.lists:
            each.keep()
        for slot in self.outputs:
            if slot.buffer.reduce:
                self._kernels.add_up(slot.live, slot.count, slot.dtype, slot.reference)
                slot.partial_size = self._kernels.magnitude(slot.live, slot.count, slot.dtype).typical
            else:
                self._driver.copy(slot.reference, slot.live, slot.size)

    def expect(self, output: Buffer) -> None:
        """Its data becomes the reference of the output of that name."""
        slot, array = self.slots[output.name], self._host().initial(output, self.case, {}, self._seed)
        if slot.buffer.reduce:
            self._kernels.write(slot.reference, struct.pack("<d", array.sum(dtype="float64")))
        else:
            self._driver.upload(slot.reference, array.ctypes.data, slot.size)
        self.await_baseline()

    def has_changed(self, slot: Slot) -> bool:
        """In the last launch."""
        return self._kernels.find([self._kernels.changed_bytes(slot.live, slot.original, slot.size)])[0].count > 0

    def magnitude(self, slot: Slot) -> Magnitude:
        """Of an output's reference. What the program left in the elements that are not written may be anything."""
        kernels, dtype = self._kernels, DTYPES[slot.expected.dtype]
        if slot.buffer.reduce or slot.buffer.init.kind not in CAPTURED_INITS:
            return kernels.magnitude(slot.reference, slot.expected_count, dtype)
        written = self._memory.allocate(slot.size)
        kernels.changed_elements(written, slot.reference, slot.original, slot.count, dtype)
        found = kernels.magnitude(written, slot.count, dtype)
        self._memory.free(written)
        return found

    def reallocate(self) -> None:
        """Move every buffer. Where a buffer lies changes a kernel's time, by the same amount on every launch."""
        self.textures.release()
        for slot in self._every_slot():  # A symbol's allocation takes a copy of it, to be checked.
            previous = slot.allocation
            self._allocate(slot)
            if previous:
                self._memory.free(previous)
        self.repair()

    def repair(self) -> None:
        """Lay the bands and the inputs anew, after a kernel that may have written anywhere."""
        for slot in self.slots.values():
            self._lay_bands(slot)
            if slot.buffer.role == "in":
                self._driver.copy(slot.live, slot.original, slot.size)

    def restore(self) -> None:
        """Before every launch: outputs are poisoned, and data that is changed in place is put back."""
        for slot in self.slots.values():
            if slot.buffer.role == "in":
                continue
            if slot.original and not slot.buffer.any_order:
                self._driver.copy(slot.live, slot.original, slot.size)
            else:
                slot.poison = slot.poisons[self._poison_turn % len(slot.poisons)]
                self._driver.set_bytes(slot.live, slot.poison, slot.size)

    def restore_for_launch(self, change: Callable[[], None] = lambda: None) -> None:
        """The module's own copy of each written symbol is restored too, so the module must still be loaded.

        `change` gives buffers other data for this launch.
        """
        self.restore()
        for name, address in self.written_symbols.items():
            self._driver.copy(address, self.slots[name].live, self.slots[name].size)
        change()
        self.textures.fill()

    def collect(self) -> None:
        """Behind a launch: what it wrote to symbols and surfaces goes where the check compares it."""
        self.textures.collect()
        for name, address in self.written_symbols.items():
            self._driver.copy(self.slots[name].live, address, self.slots[name].size)

    def put_in_order(self) -> None:
        """Once that launch has ended."""
        for each in self.lists:
            each.put_in_order()

    def scramble(self) -> None:
        """Other data in the same buffers, until `repair`. A kernel that remembers its result learns a wrong one."""
        for number, slot in enumerate(self.slots.values()):
            if slot.buffer.init.kind in ("normal", "range"):
                self._kernels.fill(slot.live, slot.count, slot.dtype, slot.buffer.init, seed=number)
            elif slot.buffer.init.kind in HOST_INITS and slot in self.float_inputs and slot.count > 1:
                # The first row goes last. Integers stay, since as indices they may be valid only where they are.
                cut = slot.size // next(size for size in slot.buffer.shape if size > 1)
                self._driver.copy(slot.live, slot.original + cut, slot.size - cut)
                self._driver.copy(slot.live + slot.size - cut, slot.original, cut)

    @property
    def float_inputs(self) -> list[Slot]:
        floats = (slot for slot in self.slots.values() if slot.dtype.kind == "float" and not slot.buffer.exact)
        return [slot for slot in floats if slot.original and not slot.buffer.any_order]

    def change_bands(self) -> None:
        for slot in self.slots.values():
            slot.band_word ^= _OTHER_BAND
        self.repair()

    def change_poison(self) -> None:
        self._poison_turn += 1

    def release(self) -> None:
        self.textures.release()
        for slot in self._every_slot():
            for address in filter(None, (slot.allocation, slot.original, slot.reference, slot.total, slot.noise)):
                self._memory.free(address)
