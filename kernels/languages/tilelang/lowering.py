"""TileLang's own lowering, run as far as CUDA source. It needs no GPU, and runs the user's Python."""

# pyright: reportMissingImports=false, reportAttributeAccessIssue=false

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tilelang
import torch
from tilelang import tvm
from tilelang.carver.arch import driver
from tilelang.contrib.nvcc import default_compile_options
from tilelang.jit import JITImpl

from ...compile.messages import Compiled, Fields, Lowered, Request
from ..tiles.failures import explain
from ..tiles.worker import import_source, is_pinned
from .host import steps_of
from .signature import Node, bind, dtype_name, pair

if TYPE_CHECKING:
    from ....records.build import TileCall

Settings = dict[str, Any]
_FIRST_KERNEL = re.compile(r'^(?=extern "C" __global__)', re.MULTILINE)
_INCLUDE = re.compile(r"^#include .*\n", re.MULTILINE)
_PINNED = ("tilelang", "tvm", "tvm_ffi")


def compile_calls(request: Request, _output: Path) -> Lowered | Compiled:
    """A failure comes as a Compiled with no cubin."""
    number = request.capability
    target = tvm.target.Target({"kind": "cuda", "arch": f"sm_{number}a" if number >= 90 else f"sm_{number}"})
    loaded = set(sys.modules)
    sources: dict[str, list[str]] = {}
    programs: list[tuple[Fields, ...]] = []
    options: set[tuple[str, ...]] = set()
    driver.get_num_sms = driver.cuda_driver.get_num_sms = lambda *_, **__: request.calls[0].arguments["sm_count"].value
    try:
        module = import_source(Path(request.path), request.include)
        for call in request.calls:
            function, settings = _program(getattr(module, call.kernel), call, target)
            given = bind(function, call)
            with tvm.transform.PassContext(opt_level=3, config=settings), target:
                lowered = tilelang.lower(function, target=target)
            # Shapes that give the same source share its entries.
            own, steps = steps_of(lowered, given)
            sources.setdefault(lowered.kernel_source, own)
            first = sum(map(len, list(sources.values())[: list(sources).index(lowered.kernel_source)]))
            programs.append(tuple(step | {"entry": first + step["entry"]} for step in steps))
            options.add(_options(settings))
        text, names = _merged(sources)
        if len(options) > 1:
            raise NotImplementedError("nvcc's flags must be the same on every shape")
    except BaseException as error:  # The user's Python may raise anything.
        return Compiled(explain(error, request, ""))
    reusable = all(is_pinned(name, request, _PINNED) for name in sys.modules.keys() - loaded)
    flags = (f"-arch={target.attrs['arch']}", "-O3", "-lineinfo", "-w", *options.pop())
    return Lowered(text, names, flags, tuple(programs), reusable)


def _program(found: Any, call: TileCall, target: Node) -> tuple[Node, Settings]:  # noqa: ANN401 - the user's
    """The PrimFunc, and what the user's decorator and the program itself ask of the compiler."""
    values = {name: each.value for name, each in call.arguments.items() if each.shape is None}
    settings: Settings = {}
    flags: Sequence[str] | str = ()
    with target:
        if isinstance(found, JITImpl):
            settings, flags, found.target = dict(found.pass_configs or {}), found.compile_flags or (), target
            found = _elaborated(found, call, values)
        elif inspect.isfunction(found):
            found = found(**{name: values[name] for name in inspect.signature(found).parameters if name in values})
    if not isinstance(found, tvm.tirx.PrimFunc):
        raise TypeError(f"`{call.kernel}` is no @tilelang.jit function, and returns no @T.prim_func")
    settings = {**found.attrs.get("tilelang_pass_configs", {}), **settings}
    key = tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS
    listed = (settings.get(key, ()), found.attrs.get("tilelang_compile_flags", ()), flags)
    settings[key] = [str(flag) for each in listed for flag in ([each] if isinstance(each, str) else each)]
    return found, settings


def _elaborated(function: Node, call: TileCall, values: Mapping[str, object]) -> Node:
    """As a call with tensors would make it. Failing that, as `.compile(M=...)` would: a flat buffer gives no `M`."""
    named = {name: values[name] for name in function.signature.parameters if name in values}
    tensors = _stand_ins(function.func.tensor_args, call)
    try:
        return function.get_tir(**named | tensors)
    except (IndexError, ValueError):
        if not tensors:
            raise
    return function.get_tir(**values)


def _stand_ins(parameters: Mapping[str, Node], call: TileCall) -> dict[str, object]:
    """For a function that takes its tensors itself: each with a shape and a type, and no data."""

    tensors = [name for name, each in parameters.items() if isinstance(each, tvm.tirx.Buffer) or each.dtype == "handle"]
    found = {name: call.arguments[buffer] for name, buffer in pair(tensors, call, whole=False).items()}
    return {
        name: torch.empty(each.shape or (), dtype=getattr(torch, dtype_name(each.dtype)), device="meta")
        for name, each in found.items()
    }


def _options(settings: Settings) -> tuple[str, ...]:
    """As TileLang passes them to nvcc."""
    keys = tilelang.PassConfigKey
    options = default_compile_options(settings[keys.TL_DEVICE_COMPILE_FLAGS])
    if settings.get(keys.TL_ENABLE_FAST_MATH):
        options.append("--use_fast_math")
    if (level := settings.get(keys.TL_PTXAS_REGISTER_USAGE_LEVEL)) is not None:
        options.append(f"--ptxas-options=--register-usage-level={int(level)}")
    return tuple(options)


def _merged(sources: Mapping[str, Sequence[str]]) -> tuple[str, tuple[str, ...]]:
    """A candidate is one cubin, and nvcc spends most of its time on the headers. So all shapes share one file."""
    heads: list[str] = []
    bodies: list[str] = []
    names: list[str] = []
    for number, (source, own) in enumerate(sources.items()):
        head, body = _FIRST_KERNEL.split(source, maxsplit=1)
        suffix = f"__{number}" if number else ""
        body = re.sub(rf"\b({'|'.join(map(re.escape, own))})\b", rf"\g<1>{suffix}", body)
        heads.append(head)
        bodies.append(f"namespace shape_{number} {{\n{body}\n}}\n")
        names += (f"shape_{number}::{name}{suffix}" for name in own)
    if len({_INCLUDE.sub("", head) for head in heads}) > 1:
        raise NotImplementedError("a `prelude` or an imported source must be the same on every shape")
    more = dict.fromkeys(line for head in heads for line in _INCLUDE.findall(head) if line not in heads[0])
    return "".join((heads[0], *more, *bodies)), tuple(names)
