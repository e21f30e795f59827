"""The entries for a texture, a surface or a tensor map, which host code makes in ways that a draft does not read."""

import re

from ..cpp.syntax import arguments_of, callee_name, child, template_arguments, text, walk
from ..cpp.types import CType, spelled
from ..dtypes import DTYPES
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import key_of
from .document import BLANK, Data, Entry

_KEYS = {"cudaTextureObject_t": "texture", "cudaSurfaceObject_t": "surface", "CUtensorMap": "tensor_map"}
_ACCESS = re.compile(r"(?:tex|surf)([123])D(Layered)?(fetch|read|write)?")


def is_handle(ctype: CType) -> bool:
    return ctype.spelling in _KEYS and not ctype.pointers and not ctype.extents


def handle_entries(path: str, name: str, ctype: CType, reach: Reach) -> tuple[Entry, Entry]:
    """The argument, and the buffer that it shows. `path` is how the kernel's code names it."""
    key, buffer = _KEYS[ctype.spelling], f"{name}_data"
    table: dict[str, Data] = {"buffer": buffer}
    data: dict[str, Data] = {"name": buffer, "dtype": BLANK, "shape": [BLANK]}
    if key == "tensor_map":
        rank = int(found[1]) if (found := re.search(r"bulk\.tensor\.([1-5])d", reach.code)) else 2
        table |= {"data_type": BLANK, "sizes": [BLANK] * rank, "strides": [BLANK] * (rank - 1), "box": [BLANK] * rank}
        about = "as you call cuTensorMapEncodeTiled", 'if the kernel stores to it, add role = "out"'
        return Entry({"name": name, key: table | {"swizzle": BLANK}}, about[0]), _unpassed(data, about[1])
    calls = [each for each in walk(reach.kernel.body, "call_expression") if path in map(key_of, arguments_of(each))]
    accesses = [(found, each) for each in calls if (found := _ACCESS.fullmatch(callee_name(each)))]
    kinds = {found[3] for found, _ in accesses}
    if accesses:
        types = (each for _, call in accesses for each in template_arguments(child(call, "function")))
        texel, first = spelled(text(next(types, None)) or "void", reach.unit), accesses[0][0]
        lanes = [texel.lanes] if texel.lanes > 1 else []
        data |= {"dtype": texel.dtype or BLANK, "shape": [*[BLANK] * (int(first[1]) + bool(first[2])), *lanes]}
        table |= ({"channels": texel.lanes} if lanes else {}) | ({"layered": True} if first[2] else {})
    if key == "texture" and kinds != {"fetch"}:
        table |= dict.fromkeys(("memory", "filter", "address", "normalized_coordinates"), BLANK)
    if key == "surface" and kinds != {"read"}:
        data["role"] = "out" if kinds == {"write"} else "inout"
    if data["dtype"] != BLANK and DTYPES[str(data["dtype"])].kind != "float" and data.get("role") != "out":
        data["init"] = {"low": 0, "high": BLANK}
    about = "its dtype is a guess from what the kernel fetches" if data["dtype"] != BLANK else f"what `{name}` shows"
    return Entry({"name": name, key: table}, f"as you create the {key} object"), _unpassed(data, about)


def _unpassed(data: dict[str, Data], about: str) -> Entry:
    return Entry(data | {"passed": False}, about)
