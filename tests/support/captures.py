"""What a capture of a program's launch would hold, made from arrays."""

import tempfile
from pathlib import Path

from mctl.kernels.dtypes import DTYPES
from mctl.records.capture import CapturedShape, Memory, Region

LEAD_BYTES = 256  # Each buffer lies inside a larger allocation.


def captured_shape(folder, sizes, before, after=None):
    """`after` holds the arrays that the launch changed."""
    copies, regions = Path(tempfile.mkdtemp(dir=folder)), {}

    def copy(name, array):
        (copies / name).write_bytes(bytes(LEAD_BYTES) + array.tobytes())
        return copies / name

    for name, array in before.items():
        changed = (after or {}).get(name)
        memory = Memory(
            address=0,
            size_bytes=LEAD_BYTES + array.nbytes,
            before=copy(f"{name}.before", array),
            after=None if changed is None else copy(f"{name}.after", changed.astype(array.dtype)),
        )
        dtype = next(each.name for each in DTYPES.values() if each.numpy == array.dtype)
        regions[name] = Region(memory=memory, offset_bytes=LEAD_BYTES, dtype=dtype, shape=array.shape)
    return CapturedShape(sizes=sizes, regions=regions)


def buffer(name, role="in", dtype="float32", shape='["n"]', more=""):
    return f'{{ name = "{name}", dtype = "{dtype}", shape = {shape}, role = "{role}", init = "captured"{more} }},'
