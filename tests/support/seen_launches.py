"""Launches as a capture would describe them, made of numpy arrays."""

import itertools
import struct
from dataclasses import dataclass

import numpy as np

from mctl.records.capture import Descriptor, Memory, SeenLaunch

_NUMBERS = itertools.count(1)


@dataclass
class At:
    """A pointer to some bytes into an allocation, or with `layout` a tensor map of them."""

    memory: Memory
    offset: int = 0
    layout: object = None


def allocation(folder, before, after=None):
    number = next(_NUMBERS)
    files = [folder / f"{number}.{name}" for name in ("before", "after")]
    for file, data in zip(files, (before, after), strict=True):
        if data is not None:
            data.tofile(file)
    return Memory(
        address=number << 32, size_bytes=before.nbytes, before=files[0], after=None if after is None else files[1]
    )


def seen(symbol, grid, block, *arguments, **more):
    """An argument is a Memory, an At, None, an int32, a float32, bytes, or a list of them for a struct."""
    memory, descriptors = {}, []

    def packed(value, parameter):
        if isinstance(value, list):
            return b"".join(packed(each, parameter) for each in value)
        if isinstance(value, Memory | At):
            at = value if isinstance(value, At) else At(value)
            memory[at.memory.address], address = at.memory, at.memory.address + at.offset
            if at.layout:
                descriptors.append(Descriptor(parameter=parameter, offset=0, address=address, layout=at.layout))
            return bytes(128) if at.layout else struct.pack("<Q", address)
        if isinstance(value, int | float):
            return struct.pack("<i" if isinstance(value, int) else "<f", value)
        return bytes(8) if value is None else value

    parameters = tuple(packed(value, index) for index, value in enumerate(arguments))
    grid, block = ((*np.atleast_1d(each).tolist(), 1, 1)[:3] for each in (grid, block))
    fields = {"key": str(next(_NUMBERS)), "count": 1, "time_ms": 1.0, "shared_bytes": 0} | more
    return SeenLaunch(
        symbol=symbol,
        grid=grid,
        block=block,
        parameters=parameters,
        memory=tuple(memory.values()),
        descriptors=tuple(descriptors),
        **fields,
    )


def surveyed(launch):
    return launch.replace(memory=tuple(each.replace(before=None, after=None) for each in launch.memory))
