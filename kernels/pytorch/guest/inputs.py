"""The data of a call: draws from the user's function, and the probes that vary them. A seed fixes all of it."""

# pyright: reportMissingImports=false

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ....records.errors import InputError
from ..messages import Problem
from .card import Card
from .sources import Source, is_out_of_memory, look_up, seed_all
from .tensors import chunks, duplicate, same_bits, shares_memory, signature, tensors_among

FIRST_SEED = 1
_SLOW_DRAW_SECONDS = 0.25  # The data of a slower function is kept, and varied.
_SLOW_BYTES_PER_SECOND = 5e9  # Large data gets more time, since keeping it costs memory. No host draws this fast.


@dataclass(frozen=True)
class Probe:
    """A probe is a way to vary the data or the weights. Its name ends the sentence "it is wrong ..."."""

    name: str
    scale: float = 1.0
    signs: bool = False
    offset: float = 0.0
    """In units of the data's mean magnitude."""
    zero_rows: bool = False
    ignored_labels: bool = False
    weights: Literal["same", "other", "signs"] = "same"
    floor: float = 1.0
    """The part of the listed data's `atol` below which this probe's does not go."""
    rough: bool = False
    """Outputs saturate on it and single elements fall either way, so only a gross error counts."""
    range_only: bool = False
    """A failure shows a narrower type, and so is one of precision."""

    @property
    def tests_precision(self) -> bool:
        """Whether rounding may show on it that does not on the listed data. If not, a small error is a small bug."""
        return abs(self.scale) != 1 or bool(self.offset)


LISTED = Probe("on the listed data", floor=0.0)
PROBES = (
    Probe("on negated data", scale=-1),
    Probe("on data with random signs", signs=True),
    Probe("on data times 3", scale=3),
    Probe("on data times 0.01", scale=0.01, floor=1 / 16),
    Probe("on data times 10, with random signs", scale=10, signs=True),
    Probe("on data times 200", scale=200, rough=True),
    Probe("on data times -200", scale=-200, rough=True),
    Probe("on data whose mean is far from zero", offset=50),
    Probe("on data with rows of zeros", zero_rows=True),
    Probe("where some labels are the loss's ignore_index", ignored_labels=True),
    Probe("with other weights", weights="other"),
    Probe("with other weights of random signs", weights="signs", signs=True),
    Probe("on data beyond the range of float16", scale=2**18, rough=True, range_only=True),
)


def is_variable(tensor: torch.Tensor) -> bool:
    """Integers may be indices, and torch has no arithmetic on floats of 8 bits."""
    return (tensor.is_floating_point() or tensor.is_complex()) and tensor.element_size() > 1 and tensor.numel() > 0


def draw_arguments(source: Source, problem: Problem, shape: int, seed: int, device: str) -> list[Any]:
    """Call the user's function. Its tensors are made on the card, unless it works only on the host."""
    function, sizes = look_up(source.module, problem.inputs), problem.shapes[shape]
    try:
        seed_all(seed)
        with torch.device(device):
            given = function(**sizes)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        seed_all(seed)
        given = function(**sizes)
    given = [given] if isinstance(given, torch.Tensor) else given
    fix = "return a list of dense tensors, numbers, strings and None: one for each argument"
    if not isinstance(given, (list, tuple)):
        raise InputError.at(problem.original.path, problem.inputs, f"it returns a {type(given).__name__}", fix)
    arguments: list[Any] = []
    for place, value in enumerate(given):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
            shared = shares_memory(value, list(tensors_among(arguments).values()))
            arguments.append(duplicate(value, device) if shared or value.device.type != device else value.detach())
        elif value is None or type(value) in (bool, int, float, str):
            arguments.append(value)
        else:
            what = f"its argument {place + 1} is a {getattr(value, 'layout', type(value).__name__)}"
            raise InputError.at(problem.original.path, problem.inputs, what, fix)
    return arguments


class Inputs:
    """These are the arguments of one shape. Every seed gives other data, even if the user's function does not."""

    def __init__(self, draw: Callable[[int], list[Any]], card: Card) -> None:
        self._draw, self._card = draw, card
        first = draw(FIRST_SEED)
        self.signature = signature(first)
        tensors = tensors_among(first)
        slow_seconds = _SLOW_DRAW_SECONDS + sum(tensor.nbytes for tensor in tensors.values()) / _SLOW_BYTES_PER_SECOND
        began = time.process_time()
        other = draw(FIRST_SEED + 1)
        card.synchronize()
        steady = time.process_time() - began < slow_seconds and signature(other) == self.signature
        self._constant = {place for place, tensor in tensors.items() if steady and same_bits(tensor, other[place])}
        del other
        if steady:
            again = draw(FIRST_SEED)
            steady = signature(again) == self.signature and all(same_bits(tensors[at], again[at]) for at in tensors)
        self._kept = None if steady else first
        if not steady:
            self._constant = set(tensors)
        # Whole numbers may be a mask or a count, which must stay as it is.
        self._scaled = {at for at in self._constant if is_variable(tensors[at]) and not _is_whole(tensors[at])}
        self.ignored_labels: dict[int, int] = {}
        """For an argument that the original gives to a loss as its labels, the label that is to be ignored."""

    def draw(self, seed: int, probe: Probe = LISTED) -> list[Any]:
        arguments = list(self._draw(seed) if self._kept is None else self._kept)
        if signature(arguments) != self.signature:
            arguments = self._draw(FIRST_SEED)
        generator = torch.Generator(self._card.device).manual_seed(seed + 1)
        for place, tensor in tensors_among(arguments).items():
            if place in self._constant:
                arguments[place] = tensor = duplicate(tensor)
            if place in self._scaled:  # One factor keeps signs, order, symmetry and a range that holds zero.
                factor = 0.5 + 0.5 * _uniform(tensor.new_empty(1), generator).item()
                for chunk in chunks(tensor):
                    chunk.mul_(factor)
            if is_variable(tensor):
                _vary(tensor, probe, generator)
            elif probe.ignored_labels and place in self.ignored_labels:
                next(chunks(tensor))[1::3] = self.ignored_labels[place]
        return arguments


def _is_whole(tensor: torch.Tensor) -> bool:
    return not tensor.is_complex() and all(torch.equal(chunk, chunk.round()) for chunk in chunks(tensor))


def _uniform(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device, dtype=torch.float32)


def _signs(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.where(_uniform(like, generator) < 0.5, -1.0, 1.0)


def _vary(tensor: torch.Tensor, probe: Probe, generator: torch.Generator) -> None:
    if probe.range_only and tensor.dtype == torch.float16:
        return
    offset = probe.offset and probe.offset * next(chunks(tensor)).abs().float().nan_to_num(0, 0, 0).mean().item()
    for chunk in chunks(tensor):
        if probe.scale != 1:
            chunk.mul_(probe.scale)
        if probe.signs:
            chunk.mul_(_signs(chunk, generator))
        if offset:
            chunk.add_(offset)
    if probe.zero_rows and tensor.dim():
        tensor[1::2].zero_()


def nudge(arguments: Sequence[Any], seed: int, device: str) -> None:
    """Move floats by a rounding error, in place. Whole numbers stay, since code may test them for equality."""
    generator = torch.Generator(device).manual_seed(seed)
    for tensor in tensors_among(arguments).values():
        if is_variable(tensor) and not tensor.is_complex():
            for chunk in chunks(tensor):
                step = chunk * (_uniform(chunk, generator) * 2 - 1) * torch.finfo(chunk.dtype).eps
                whole = (chunk == chunk.round()) & (chunk.abs() < 0.125 / torch.finfo(chunk.dtype).eps)
                chunk.copy_(torch.where(whole | ~chunk.isfinite(), chunk, chunk + step))


def other_weights(
    module: Any,  # noqa: ANN401 - a torch.nn.Module
    weights: dict[str, torch.Tensor],
    seed: int,
    signs: bool,
) -> dict[str, torch.Tensor]:
    """Weights such as a checkpoint may hold. A buffer keeps its signs and zeros, as a variance and a mask must."""
    parameters, saved = dict(module.named_parameters()), module.state_dict()
    varied = dict(weights)
    for number, (name, weight) in enumerate(weights.items()):
        if name in saved and is_variable(weight):
            generator = torch.Generator(weight.device).manual_seed(seed + 2 + number)
            other = weight * (0.5 + _uniform(weight, generator))
            if not weight.any():
                other = other + 0.5 * _uniform(weight, generator)
            if signs and name in parameters:
                other = other * (_signs(weight, generator) if weight.numel() > 1 else -1)
            varied[name] = other.to(weight.dtype)
    return varied
