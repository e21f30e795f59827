"""The other scalars and the other data that a target's probes use."""

import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from ...kernels.dtypes import DTYPES
from ...kernels.target.model import Target, lane_names
from ...kernels.target.steps import leaves
from ...records.base import Configuration, Value
from ...records.device import Buffer, Case, Scalar
from ...records.probe import TINY, Variation
from .spec import ProbeSpec

MAX_ALONE = 6  # Of the inputs that are also varied one at a time, and of the scalars that take every other value.
SCALES: frozenset[Variation] = frozenset(
    {"tiny", "very tiny", "large", "very large", "far below zero", "outliers", "large ends"}
)
_CORE: tuple[Variation, ...] = ("redrawn", "shifted", "large", "constant", "rows of zeros")
_ENDS: tuple[Variation, ...] = ("lowest", "highest")  # In a wide range, a marker such as -1 is hardly ever drawn.
_OF_NORMAL: tuple[Variation, ...] = (
    *_CORE,
    "negated",
    "tiny",
    "very tiny",
    "very large",
    "far below zero",
    "outliers",
    "large ends",
    "masked",
)


def variations_of(buffer: Buffer) -> Sequence[Variation]:
    """Those that keep it inside a range that the target states, or that its file or function shows."""
    dtype, init = DTYPES[buffer.dtype], buffer.init
    is_float = dtype.kind == "float"
    if buffer.role == "scratch" or buffer.reduce:
        return ()
    if init.kind == "constant":  # Integers that change in place may be locks, and have a probe of their own.
        return ("redrawn",) if is_float or (buffer.role != "inout" and init.low in (0, 1)) else ()
    if buffer.role == "out":
        return ()
    beyond_the_type = () if dtype.size > 2 or dtype.name == "bfloat16" else ("very tiny", "very large")
    tiny: list[Variation] = [each for each in TINY if is_float and each not in beyond_the_type]
    if init.kind == "normal":
        return [each for each in _OF_NORMAL if each not in beyond_the_type and (each != "masked" or dtype.size > 1)]
    if init.kind == "range":
        with_zero: tuple[Variation, ...] = (*tiny, "rows of zeros")
        ends = _ENDS if not is_float and init.high - init.low > 8 else ()
        return "redrawn", "shifted", "negated", "constant", *ends, *(with_zero if init.low <= 0 < init.high else ())
    return ("redrawn", "shifted", "negated", *tiny) if is_float else ("redrawn",)


def buffers_of(target: Target, case: Case) -> list[Buffer]:
    """A buffer whose size follows the parameters is a kernel's own workspace. One of several types stays too."""
    arguments = (each for _, each in leaves("", target.file.args or ()))
    elastic = {each.name for each in arguments if target.space.tuned_in(each.shape or ())}
    buffers = (each for each in (*case.arguments, *case.symbols) if isinstance(each, Buffer))
    return [each for each in buffers if each.name not in elastic and not each.exact]


def inputs_of(target: Target, case: Case) -> list[Buffer]:
    return [each for each in buffers_of(target, case) if variations_of(each)]


def data_specs(inputs: Sequence[Buffer], sizes: Configuration, alone: bool) -> Iterator[ProbeSpec]:
    """Each variation in every input that can take it, and with `alone` in one input at a time too."""
    for variation in (*_OF_NORMAL, *_ENDS):
        names = [each.name for each in inputs if variation in variations_of(each)]
        if names:
            yield ProbeSpec(sizes, data=dict.fromkeys(names, variation), core=variation in _CORE)
        for name in names[:MAX_ALONE] if alone and len(names) > 1 else ():
            yield ProbeSpec(sizes, data={name: variation})


def free_scalars(target: Target, case: Case) -> dict[str, Scalar]:
    """By the name of each lane. One that is a size moves with the sizes, and one that is tuned is the candidate's."""
    space, sizes = target.space, set(case.sizes)
    stated = set[str]().union(*map(space.inputs_of, target.file.domain))
    made = {each.name: each for each in (*case.arguments, *case.symbols) if isinstance(each, Scalar)}
    found: dict[str, Scalar] = {}
    for _, argument in leaves("", [*(target.file.args or ()), *target.file.symbols]):
        for lane, (name, expression) in enumerate(zip(lane_names(argument), argument.values, strict=True)):
            used, scalar = space.inputs_of(expression), made[argument.name]
            is_size = DTYPES[argument.dtype].kind != "float" and used & {*sizes, "sm_count"}
            if not (is_size or used & stated or space.tuned_in([expression]) or expression.text in sizes):
                value = scalar.value[lane] if isinstance(scalar.value, tuple) else scalar.value
                found[name] = Scalar(name=name, dtype=scalar.dtype, value=value)
    return found


def scalar_specs(
    target: Target, case: Case, sizes: Configuration, rng: random.Random, every: bool = False
) -> Iterator[ProbeSpec]:
    """An entry of the shape that is a float or a switch is a scalar too, and everything that uses it follows.

    `every` adds more integers, pairs of switches and 64-bit seeds. Only a finalist is worth those.
    """
    scalars = free_scalars(target, case)
    entries = {name: value for name, value in sizes.items() if type(value) is not int or value <= 0}
    listed = entries | {name: each.value for name, each in scalars.items()}
    is_float = {name: isinstance(value, float) for name, value in listed.items()}
    for _, argument in leaves("", target.file.args or ()):  # `alpha = 1` in a shape is written like a size.
        for expression in argument.values if DTYPES[argument.dtype].kind == "float" else ():
            if expression.text in sizes:
                listed[expression.text], is_float[expression.text] = sizes[expression.text], True

    def spec(values: Configuration, core: bool = False) -> ProbeSpec:
        own = {name: value for name, value in values.items() if name in scalars}
        others = {name: value for name, value in values.items() if name not in scalars}
        return ProbeSpec(sizes | others, own, varied_scalars=tuple(values), family=str(list(values)), core=core)

    floats = [name for name in listed if is_float[name]]
    for core in (True, False) if floats else ():
        yield spec({name: round(rng.uniform(0.2, 0.8) * (1 if core else 4), 2) for name in floats}, core)
    switches: Configuration = {}
    for number, (name, value) in enumerate(listed.items()):
        assert not isinstance(value, tuple | str)
        is_bool = isinstance(value, bool) or (name in scalars and scalars[name].dtype == "bool")
        others = _other_values(value, is_float[name], is_bool, every)
        core = not is_float[name] and number < MAX_ALONE
        others = others if number < MAX_ALONE else others[:2] if every else []
        yield from (spec({name: other}, core=core and other == others[0]) for other in others)
        if not is_float[name] and value in (0, 1):
            switches[name] = others[0]
    if not every:
        return
    for pair in combinations(list(switches.items())[-MAX_ALONE:], 2):
        yield replace(spec(dict(pair)), family="switches")
    for name, scalar in scalars.items():
        if "seed" in name.lower() and DTYPES[scalar.dtype].size == 8 and isinstance(scalar.value, int):
            yield spec({name: scalar.value ^ 2**40})


def mixed_specs(
    target: Target, case: Case, small: Configuration, shapes: Iterable[Configuration], rng: random.Random
) -> Iterator[ProbeSpec]:
    """Some faults need two things at once, such as tiny data and a smaller epsilon."""
    inputs = inputs_of(target, case)
    for scale in ("very tiny", "large"):
        data: dict[str, Variation] = {each.name: scale for each in inputs if scale in variations_of(each)}
        scalars = scalar_specs(target, case, small, rng) if data else ()
        yield from (replace(spec, data=data) for spec in scalars if len(spec.varied_scalars) == 1)
    for sizes in shapes if inputs else ():
        spec = rng.choice([ProbeSpec(sizes, family="mixed"), *scalar_specs(target, case, sizes, rng)])
        yield replace(spec, data={each.name: rng.choice(variations_of(each)) for each in inputs}, core=False)


def _other_values(value: float, is_float: bool, is_bool: bool, every: bool) -> list[Value]:
    if is_bool:
        return [not value]
    if is_float:
        others = [0.37, -1.7, 0.0, 1.0, float(f"{3 * value:.3g}")]
    else:
        others = [value - 1 if value > 0 else 1, value + 1, 1, 0, 2 * value + 1, *((2, 3, 4, 5, 33) if every else ())]
    return [other for other in dict.fromkeys(others) if other != value]
