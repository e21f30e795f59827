"""What the GPU worker checks and times, and the first such thing: a cubin's kernels."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Protocol

from ...records.device import Candidate, Launch, Measurement, Mismatch, PassedMap, Pointer, Problem, Scalar
from ...records.errors import InputError
from .check import wrong
from .device_kernels import DeviceKernels
from .driver import PORTABLE_CLUSTER, STATIC_SHARED_LIMIT, Arguments, Handle
from .workspace import Workspace, pack


class Runnable(Protocol):
    """A runnable is a loaded candidate, as the harness and the probes see it.

    For each shape they call `on`, then its result once a launch, then `changed_symbol` when the stream is idle.
    """

    def on(self, workspace: Workspace) -> Callable[[], None]:
        """Binds it to this shape's buffers. The result queues one launch on the worker's stream, and never waits."""
        ...

    def changed_symbol(self, workspace: Workspace) -> Measurement | None:
        """Fails if it changed a scalar symbol. It copies the other symbols to where the check compares them."""
        ...


class Kernel:
    """A kernel is the Runnable of a cubin: one launch, or a whole sequence, of its functions."""

    def __init__(self, kernels: DeviceKernels, problem: Problem, candidate: Candidate, module: Handle) -> None:
        self._kernels = kernels
        self._problem = problem
        self._candidate = candidate
        self._module = module
        self.lenders: set[Workspace] = set()
        self._pointers: list[Pointer] = []
        self._pointed: dict[str, bytes] = {}
        self._functions: dict[int, Handle] = {}
        steps = [step for launch in candidate.launches for step in launch.steps]
        for number in dict.fromkeys(step.kernel for step in steps):
            binary, own = candidate.binaries[number], [step for step in steps if step.kernel == number]
            function = self._functions[number] = kernels.driver.function(module, binary.entry)
            dynamic = max(step.shared_bytes for step in own)
            if dynamic + binary.resources.shared_bytes > STATIC_SHARED_LIMIT:
                kernels.driver.allow_shared(function, dynamic)
            if any(math.prod(step.cluster or ()) > PORTABLE_CLUSTER for step in own):
                kernels.driver.allow_large_clusters(function)

    def on(self, workspace: Workspace) -> Callable[[], None]:
        launch: Launch = self._candidate.launches[self._problem.cases.index(workspace.case)]
        if scratch := [buffer for step in launch.steps for buffer in step.scratch]:
            workspace.borrow(scratch)
            self.lenders.add(workspace)
        self._pointers = [each for step in launch.steps for each in step.pointers]
        self._pointed = {each.name: self._address(each, workspace) for each in launch.pointers if each.is_symbol}
        self._fill_symbols(workspace)
        steps = [(step, self._arguments(step, workspace)) for step in launch.steps]
        driver = self._kernels.driver

        def queue() -> None:
            for step, arguments in steps:
                function, sizes = self._functions[step.kernel], (step.grid, step.block, step.shared_bytes)
                driver.launch(function, *sizes, arguments, step.cluster, step.cooperative)

        return queue

    def _arguments(self, step: Launch, workspace: Workspace) -> Arguments:
        values = {scalar.name: pack(scalar) for scalar in step.scalars}
        values |= {name: struct.pack("<Q", slot.live) for name, slot in workspace.slots.items()}
        values |= {each.name: self._address(each, workspace) for each in step.pointers if not each.is_symbol}
        packed: list[bytes] = []
        for passed, parameter in zip(step.arguments, self._candidate.binaries[step.kernel].signature, strict=True):
            if isinstance(passed, PassedMap):
                address = workspace.slots[passed.layout.buffer].live
                packed.append(self._kernels.driver.tensor_map(passed.layout, address))
                continue
            data = bytearray(max(passed.size_bytes, parameter.size_bytes or 0))
            for member in passed.members:
                data[member.offset : member.offset + len(values[member.name])] = values[member.name]
            packed.append(bytes(data))
        return Arguments.of(packed)

    def _address(self, pointer: Pointer, workspace: Workspace) -> bytes:
        if pointer.texture:
            return struct.pack("<Q", workspace.textures.handle(pointer, self._pointers))
        address = workspace.slots[pointer.buffer].live + pointer.offset_bytes if pointer.buffer else 0
        if pointer.layout:
            return self._kernels.driver.tensor_map(pointer.layout, address)
        return struct.pack("<Q", address)

    def _small_symbols(self, workspace: Workspace) -> dict[str, bytes]:
        return {each.name: pack(each) for each in workspace.case.symbols if isinstance(each, Scalar)} | self._pointed

    def _symbol(self, name: str) -> tuple[int, int]:
        return self._kernels.driver.symbol(self._module, self._candidate.binary.symbols[name])

    def changed_symbol(self, workspace: Workspace) -> Measurement | None:
        for name, slot in workspace.symbols.items():
            self._kernels.driver.copy(slot.live, self._symbol(name)[0], slot.size)
        for name, data in self._small_symbols(workspace).items():
            if self._kernels.read(self._symbol(name)[0], len(data)) != data:
                changed = Mismatch(what=f"it changed its input `{name}`", shape=workspace.case.label)
                return wrong(changed, "stray_access", f'if it is meant to, give `{name}` a `shape` and role = "inout"')
        return None

    def _fill_symbols(self, workspace: Workspace) -> None:
        small, slots = self._small_symbols(workspace), workspace.slots | workspace.symbols
        for index, name in enumerate(self._candidate.binary.symbols):
            address, room = self._symbol(name)
            size = len(small[name]) if name in small else slots[name].size
            if size > room:
                problem = f"`{name}` needs {size} bytes for {workspace.case.label}, and the source gives it {room}"
                raise InputError.at(self._problem.file, f"symbols[{index}]", problem, "correct its shape or dtype")
            if name in small:
                self._kernels.write(address, small[name])
            elif name in workspace.symbols:
                self._kernels.driver.copy(address, slots[name].original, size)
            else:
                workspace.written_symbols[name] = address


class ByShape:
    """This is the Runnable of a table, which gives each shape to one of several others."""

    def __init__(self, problem: Problem, by_case: Sequence[Runnable]) -> None:
        self._by_label = {case.label: each for case, each in zip(problem.cases, by_case, strict=True)}

    def on(self, workspace: Workspace) -> Callable[[], None]:
        return self._by_label[workspace.case.label].on(workspace)

    def changed_symbol(self, workspace: Workspace) -> Measurement | None:
        return self._by_label[workspace.case.label].changed_symbol(workspace)


@contextmanager
def loaded(kernels: DeviceKernels, problem: Problem, candidate: Candidate) -> Iterator[Runnable]:
    if candidate.parts:
        with ExitStack() as stack:
            parts = [stack.enter_context(loaded(kernels, problem, each)) for each in candidate.parts]
            yield ByShape(problem, [parts[place] for place in candidate.served_by])
        return
    module = kernels.driver.load(candidate.cubin)
    yield (kernel := Kernel(kernels, problem, candidate, module))
    # Not reached after an error: unloading would wait for a hung kernel, and the worker is replaced anyway.
    kernels.driver.unload(module)
    for workspace in kernel.lenders:
        workspace.give_back()
