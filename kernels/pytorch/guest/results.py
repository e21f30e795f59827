"""Reading what the original returns, and making sure that a drop-in could put it together again."""

# pyright: reportMissingImports=false

import contextlib
import dataclasses
import sys
from types import ModuleType
from typing import NamedTuple

import torch

from ..forms import Classes, Form, filled, flatten


class UnusableResultError(Exception):
    """Its arguments are the problem and the fix."""


class Returned(NamedTuple):
    """This is one call's result, taken apart. `form` and `classes` are as in a `Call`."""

    outputs: list[torch.Tensor]
    form: str
    classes: dict[str, str]


def taken_apart(result: object, device: str, own: ModuleType) -> Returned:
    """`own` is the user's file."""
    form, outputs, classes = flatten(result, is_result=True)
    for output in outputs or [result]:
        if not isinstance(output, torch.Tensor) or output.layout != torch.strided:
            what = f"it returns `{getattr(output, 'layout', type(output).__name__)}` in place of a dense tensor"
            raise UnusableResultError(what, "wrap it in a function that returns only dense tensors")
        if output.device.type != device:
            raise UnusableResultError(f"it returns a tensor on {output.device}", "leave its outputs on the GPU")
    names = {path: _name_of(kind, own) for path, kind in classes.items()}
    if classes and not (all(names.values()) and _can_be_remade(result, form, outputs, classes)):
        kinds = ", ".join(sorted({kind.__name__ for kind in classes.values()}))
        fix = "define that class at the top of a file, as a named tuple or a dataclass that only holds its fields"
        raise UnusableResultError(f"a drop-in could not make its result ({kinds}) from the tensors in it", fix)
    return Returned(outputs, repr(form), names)


def _name_of(kind: type, own: ModuleType) -> str:
    """Empty if no module has it as a global."""
    module = sys.modules.get(kind.__module__)
    found = (name for name, value in getattr(module, "__dict__", {}).items() if value is kind)
    return next((f"{'' if module is own else kind.__module__}:{name}" for name in found), "")


def _can_be_remade(result: object, form: Form, outputs: list[torch.Tensor], classes: Classes) -> bool:
    """A constructor may compute something, and an instance may have attributes beside its fields."""
    with contextlib.suppress(Exception):
        return _is_same(filled(form, outputs, classes), result)
    return False


def _is_same(one: object, other: object) -> bool:
    if one is other or type(one) is not type(other) or isinstance(one, torch.Tensor):
        return one is other
    if isinstance(one, dict) and isinstance(other, dict):
        pairs = list(zip(one.values(), other.values(), strict=True))
    elif isinstance(one, (tuple, list)) and isinstance(other, (tuple, list)):
        pairs = list(zip(one, other, strict=True))
    elif not dataclasses.is_dataclass(one):
        return False
    else:
        pairs = [(getattr(one, each.name), getattr(other, each.name)) for each in dataclasses.fields(one)]
    attributes, others = getattr(one, "__dict__", {}), getattr(other, "__dict__", {})
    pairs += [(value, others.get(name)) for name, value in attributes.items()]
    return attributes.keys() == others.keys() and all(_is_same(*pair) for pair in pairs)
