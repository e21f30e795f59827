"""Refusing a problem whose data hides one of its inputs from the check."""

from collections.abc import Iterator
from dataclasses import replace

from ...kernels.dtypes import DTYPES
from ...records.base import Configuration
from ...records.device import HOST_INITS, Buffer, Init
from ...records.errors import InputError
from ...records.probe import Variation
from ...records.protocols import Device
from .runner import ProbeRunner
from .spec import ProbeSpec
from .values import free_scalars, inputs_of, variations_of

_CHANGES: tuple[Variation, ...] = ("redrawn", "shifted", "negated")


def require_inputs_to_matter(runner: ProbeRunner, device: Device, small: Configuration) -> list[ProbeSpec]:
    """An input that the kernel reads under no other data or scalars is merely unused, and hides nothing.

    Captured data is not the user's choice, so it is not refused. The result holds the probes that show what it hides.
    """
    showing: list[ProbeSpec] = []
    listed = [case.sizes for case in runner.problem.cases]
    for buffer in inputs_of(runner.target, runner.listed):
        if buffer.role != "in" or buffer.init.kind == "constant":
            continue
        if all(_ignores(runner, device, buffer, ProbeSpec(sizes)) for sizes in (small, *listed)):
            for cause, fix, spec in _causes(runner, buffer, small):
                if _ignores(runner, device, buffer, spec) is not False:
                    continue
                if runner.listed.is_captured:
                    showing.append(spec)
                    break
                problem = f"the reference ignores `{buffer.name}`, because {cause}, so wrong kernels would pass"
                fix += f'. If `{buffer.name}` really plays no part, give it init = "zeros"'
                raise InputError.at(runner.problem.file, "args", problem, fix)
    return showing


def _ignores(runner: ProbeRunner, device: Device, buffer: Buffer, base: ProbeSpec) -> bool | None:
    """Whether the baseline's outputs stay the same, bit for bit, as the input changes. None if it cannot be run."""
    digests: list[int] = []
    changes: list[Variation] = [each for each in _CHANGES if each in variations_of(buffer)]
    if buffer.init.kind in HOST_INITS and DTYPES[buffer.dtype].kind != "float":
        changes.append("down to 0")  # Equal integers are the same in any order.
    for change in (None, *changes):
        data = {**base.data, buffer.name: change} if change else base.data
        digests += (result.digest for _, result in runner.run(device, [replace(base, data=data)], None))
        if len(set(digests)) > 1:
            return False
    return True if len(digests) > 1 else None


def _causes(runner: ProbeRunner, ignored: Buffer, sizes: Configuration) -> Iterator[tuple[str, str, ProbeSpec]]:
    """What may be hiding the input, what to do about it, and the problem without it. The last has all at once."""
    case = runner.listed
    zeros = [name for name, each in free_scalars(runner.target, case).items() if each.value == 0]
    scalars: Configuration = dict.fromkeys(zeros, 1)
    for name in zeros:
        yield f"`{name}` is 0", f"give `{name}` another value", ProbeSpec(sizes, {name: 1})
    entries = [name for name, size in sizes.items() if size == 0]
    for name in entries:
        fix = f"add a shape with another `{name}`, and `timed = false`"
        yield f"`{name}` is 0", fix, ProbeSpec(sizes | {name: 1})
    given = [each for each in (*case.arguments, *case.symbols) if isinstance(each, Buffer) and _is_given(each)]
    for each in given:
        yield f"`{each.name}` {_holds(each.init)}", _fix(each), ProbeSpec(sizes, unbounded=(each.name,))
    names = [*zeros, *entries, *(each.name for each in given)]
    if len(names) > 1:
        sizes, unbounded = sizes | dict.fromkeys(entries, 1), tuple(each.name for each in given)
        cause = f"of the values of {', '.join(f'`{name}`' for name in names)}"
        yield cause, "give them random data, and values other than 0", ProbeSpec(sizes, scalars, unbounded=unbounded)


def _is_given(buffer: Buffer) -> bool:
    drawn = "normal" if DTYPES[buffer.dtype].kind == "float" else "range"
    return buffer.role in ("in", "inout") and buffer.init.kind != drawn


def _holds(init: Init) -> str:
    if init.kind == "constant":
        return "is all zeros" if init.low == 0 else f"is all {init.low:g}"
    return f"only runs from {init.low:g} to {init.high:g}" if init.kind == "range" else "has the data that it has"


def _fix(buffer: Buffer) -> str:
    if DTYPES[buffer.dtype].kind == "float":
        return f'give `{buffer.name}` random data, with init = "normal"'
    return f"give `{buffer.name}` random data, such as init = {{ low = 0, high = 2 }}"
