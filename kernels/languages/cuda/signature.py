"""Whether the target's `args` agree with the compiled kernel."""

import re
from collections.abc import Sequence

from ....records.build import Parameter
from ....records.device import Passed
from ...dtypes import DTYPES, DType
from ...target.argument_schema import Argument
from ...target.steps import MAP_ALIGNMENT, MAP_BYTES, Step, rounded_up

_BY_C_TYPE = {c_type: dtype for dtype in DTYPES.values() for c_type in dtype.c_types}
_VECTOR = re.compile(r"(u?(?:char|short|int|long)|float|double|__half|__nv_bfloat16)[1-4](?:_\d+a)?")


def disagreement(step: Step, signature: Sequence[Parameter]) -> tuple[str, str, str] | None:
    """The key, the problem and the fix."""
    args, key = step.arguments, "args" if step.table.args is None else f"{step.key}.args"
    kernel = f"`{step.table.kernel}`" if step.table.kernel else "the kernel"
    if len(args) != len(signature):
        types = ", ".join(map(_text, signature))
        problem = f"lists {len(args)} arguments, and {kernel} takes {len(signature)}: ({types})"
        where = f"name its own under `{step.key}.args`" if step.table.kernel else "give one entry for each argument"
        return key, problem, f"{where}, in the order of the signature"
    for index, (argument, layout, parameter) in enumerate(zip(args, step.passed, signature, strict=True)):
        if fix := _fix(argument, layout, parameter):
            problem = f"`{argument.name}` is {_kind(argument)}, and {kernel} takes `{_text(parameter)}`"
            return f"{key}[{index}]", problem, fix
    return None


def _kind(argument: Argument) -> str:
    if argument.fields:
        return "a struct"
    if argument.is_pointer:
        names = {"null": "null pointer", "view": f"{argument.dtype} view", "tensor_map": "tensor map"}
        return f"a {names.get(argument.pointer_key, argument.pointer_key)}"
    if isinstance(argument.value, tuple):
        return f"a vector of {len(argument.value)} {argument.dtype}"
    return f"a {argument.dtype} {'buffer' if argument.value is None else 'scalar'}"


def _text(parameter: Parameter) -> str:
    return parameter.c_type or f"{parameter.size_bytes} bytes"


def _fix(argument: Argument, layout: Passed, parameter: Parameter) -> str | None:
    size = layout.size_bytes
    # A struct may be aligned more widely than its fields, and is then padded at its end.
    widths = (8, 16, MAP_BYTES) if layout.alignment == MAP_ALIGNMENT else (8, 16)
    sizes = {None, size, *(rounded_up(size, each) for each in widths if argument.fields)}
    expected = parameter.size_bytes
    misfit = None if expected in sizes else f"the kernel expects {expected} bytes there, not {size}"
    if not parameter.c_type:
        return misfit
    pointer = parameter.c_type.endswith("*") or "(*)" in parameter.c_type
    name = " ".join(word for word in parameter.c_type.removesuffix("*").split() if word not in ("const", "volatile"))
    wanted = _BY_C_TYPE.get(name)
    if argument.fields or argument.tensor_map:
        is_bits = wanted and wanted.kind == "float" and len(argument.fields or ()) == 1 and size == wanted.size
        return "check the order of `args`" if pointer or (wanted and not is_bits) else misfit
    if argument.texels:
        return "check the order of `args`" if pointer or (wanted and wanted.name != "uint64") else misfit
    if argument.null:
        return misfit if pointer else "give it a `value` in place of `null`, or check the order of `args`"
    given = DTYPES[argument.dtype]
    if pointer and argument.values:
        is_null = argument.values[0].text == "0" and size == parameter.size_bytes
        return None if is_null else "give it a `shape` or null = true in place of `value`, or check the order of `args`"
    if not pointer and not argument.values:
        return "give it a `value` in place of `shape`, or check the order of `args`"
    # A pointer to vectors is the usual way to move data of any type, so only a value must agree with them.
    if vector := _VECTOR.fullmatch(name):
        element = _BY_C_TYPE.get(vector[1] if not vector[1].startswith("u") else f"unsigned {vector[1][1:]}")
        wanted = None if pointer else element
    if wanted and not _compatible(given, wanted, pointer):
        return f'use dtype = "{wanted.name}", or check the order of `args`'
    return misfit


def _compatible(given: DType, wanted: DType, pointer: bool) -> bool:
    if pointer and wanted.kind != "float" and (wanted.size == 1 or (wanted.size == given.size == 2)):
        return True  # Raw bytes, or half-precision values held as 16-bit integers.
    return given == wanted or (given.size == wanted.size and "float" not in (given.kind, wanted.kind))
