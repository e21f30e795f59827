"""The block shapes of a captured kernel's host-side descriptors, as formulas."""

import ast
from collections.abc import Iterator, Sequence

from ....records.capture import TritonCall
from ....records.errors import InputError
from ...cpp.arithmetic import value_of
from ...languages.tiles.syntax import keyword_values
from ...languages.triton.descriptors import hooked_blocks
from .body import Body, last_name
from .site import Site
from .tensors import tensors_of

_BLOCK_PLACES = {"from_tensor": 1, "TensorDescriptor": 3}


def blocks_of(calls: Sequence[TritonCall], body: Body, site: Site | None) -> dict[str, list[str]]:
    """For each descriptor, a block that is right on all the calls. Raises InputError."""
    found: dict[str, list[str]] = {}
    for name, tensor in tensors_of(calls[0]).items():
        if tensor.block:
            spellings = (*_spellings(name, calls[0], body, site), list(map(str, tensor.block)))
            if (block := next((each for each in spellings if _is_right(each, name, calls)), None)) is None:
                problem = f"the block shape of `{name}` changes, and its formula cannot be read"
                raise InputError(problem, "write its target by hand, with `descriptor`")
            found[name] = block
    return found


def _constants(call: TritonCall) -> dict[str, int]:
    own = ((name, call.arguments[name]) for name in call.constants if name not in call.computed)
    return {name: value for name, value in own if isinstance(value, int)}


def _is_right(block: Sequence[str], name: str, calls: Sequence[TritonCall]) -> bool:
    return all(tuple(value_of(e, _constants(call)) for e in block) == tensors_of(call)[name].block for call in calls)


def _spellings(name: str, call: TritonCall, body: Body, site: Site | None) -> Iterator[list[str]]:
    """What an autotuner's `pre_hook` may assign, and then what the launching function made it with."""
    for function in body.module.functions.values() if call.configurations else ():
        yield from hooked_blocks(function, name)
    made = site.resolved(site.given[name]) if site and name in site.given else None
    if site and isinstance(made, ast.Call) and (place := _BLOCK_PLACES.get(last_name(made))):
        for given in map(site.resolved, (*made.args[place : place + 1], *keyword_values(made, "block_shape"))):
            known = {each: each for each in _constants(call)}
            yield [site.formula(axis, known, lambda _: None) or "" for axis in getattr(given, "elts", ())]
