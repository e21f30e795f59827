"""The data of a call: draws from the user's function, and the probes that vary them. A seed fixes all of it."""

# pyright: reportMissingImports=false

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ....records.errors import InputError
from ..forms import filled, flat_call, parsed
from ..messages import Problem
from .card import Card
from .probes import LISTED, Probe
from .sources import Source, is_out_of_memory, look_up, seed_all
from .tensors import chunks, duplicate, same_bits, shares_memory, signature, tensors_among
from .tolerance import is_exact

FIRST_SEED = 1
_SLOW_DRAW_SECONDS = 0.25  # The data of a slower function is kept, and varied.
_SLOW_BYTES_PER_SECOND = 5e9  # Large data gets more time, since keeping it costs memory. No host draws this fast.


def is_variable(tensor: torch.Tensor) -> bool:
    """Integers may be indices, and torch has no arithmetic on floats of 8 bits."""
    return (tensor.is_floating_point() or tensor.is_complex()) and tensor.element_size() > 1 and tensor.numel() > 0


def draw_arguments(source: Source, problem: Problem, shape: int, seed: int, device: str) -> list[Any]:
    """The leaves of what the user's function returns. They are made on the card, unless it works only on the host."""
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
    fix = "return a list of the arguments, or a dict of them by name; each may hold dense tensors, numbers and strings"
    is_named = isinstance(given, Mapping) and all(isinstance(key, str) for key in given)
    if not is_named and not isinstance(given, (list, tuple)):
        raise InputError.at(problem.original.path, problem.inputs, f"it returns a {type(given).__name__}", fix)
    takes, leaves = flat_call((), dict(given)) if is_named else flat_call(tuple(given), {})
    source.takes.setdefault(shape, takes)
    arguments: list[Any] = []
    for place, value in enumerate(leaves):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_nested:
            shared = shares_memory(value, list(tensors_among(arguments).values()))
            arguments.append(duplicate(value, device) if shared or value.device.type != device else value.detach())
        elif value is None or type(value) in (bool, int, float, str):
            arguments.append(value)
        else:
            what = f"its argument {place + 1} is a {getattr(value, 'layout', type(value).__name__)}"
            raise InputError.at(problem.original.path, problem.inputs, what, fix)
    return arguments


def spread(takes: str, leaves: Sequence[Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    """The positional arguments and the keywords of a call. Their containers are new, so the call may change them."""
    return filled(parsed(takes), leaves) if takes else (leaves, {})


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
        self._rolled: set[int] = set()
        if tensors and self._constant == set(tensors) and not self._scaled:  # A kept result would always be right.
            largest = max(tensors, key=lambda at: tensors[at].numel())
            (self._scaled if is_variable(tensors[largest]) else self._rolled).add(largest)
        self.floats = tuple(at for at, tensor in tensors.items() if is_variable(tensor))
        self._zeros = [at for at in self.floats if not tensors[at].any()]
        self._masks = [at for at in self.floats if at not in self._zeros and _is_whole(tensors[at])]
        self._exact = [at for at, tensor in tensors.items() if is_exact(tensor) and tensor.numel()]
        self.special_values: dict[int, dict[str, set[int]]] = {}
        """By an argument's place and then by their kind, the integers that the original treats specially."""
        self.may_be_logits = False

    def own_probes(self) -> Iterator[Probe]:
        """Each of these varies one argument, since another may have to stay as it is, or may cover for this one."""
        for place in self._zeros:
            yield Probe(f"where argument {place + 1} is not all zeros", places=(place,), change="filled")
        for place in self._masks:
            yield Probe(f"where argument {place + 1} is shuffled", places=(place,), change="shuffled", integers=True)
        for place in self.floats if self.may_be_logits else ():
            yield Probe(f"where argument {place + 1} holds minus infinity", places=(place,), change="masked")
        for place in self.floats:  # A maximum of nothing but NaN may be NaN in any code, so it needs both.
            yield Probe(f"where argument {place + 1} is NaN", places=(place,), nan=True)
            yield Probe(f"where argument {place + 1} holds some NaN", places=(place,), nan=True, scattered=True)
        for place in self._exact:
            where, probe = f"where argument {place + 1}", functools.partial(Probe, places=(place,), integers=True)
            for kind, values in self.special_values.get(place, {}).items():
                yield probe(f"{where} holds {kind}", values=tuple(sorted(values)))
            yield probe(f"{where} has other values", change="lowered")
            yield probe(f"{where} is in another order", change="shuffled")
            yield probe(f"{where} repeats values", change="repeated")
            yield probe(f"{where} has zeros in every second row", zero_rows=True)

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
            if place in self._rolled:
                _roll(tensor, seed)
            if place in (self.floats if probe.places is None else probe.places):
                _vary(tensor, probe, generator)
        return arguments


def _is_whole(tensor: torch.Tensor) -> bool:
    return not tensor.is_complex() and all(torch.equal(chunk, chunk.round()) for chunk in chunks(tensor))


def _uniform(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.rand(like.shape, generator=generator, device=like.device, dtype=torch.float32)


def _signs(like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return torch.where(_uniform(like, generator) < 0.5, -1.0, 1.0)


def _roll(tensor: torch.Tensor, steps: int) -> None:
    for chunk in chunks(tensor):
        chunk.copy_(chunk.roll(steps % max(len(chunk), 1)))


def _lower(tensor: torch.Tensor, generator: torch.Generator) -> None:
    """Move about half of the integers towards zero, so that an index stays in range. Truth values and zeros flip.

    The first column stays, so that a mask keeps something in each row.
    """
    first = tensor[..., :1].clone() if tensor.dim() and tensor.shape[-1] > 1 else None
    flips = tensor.dtype == torch.bool or not tensor.any()
    for chunk in chunks(tensor):
        picked = _uniform(chunk, generator) < 0.5
        picked[-1] = True
        other = chunk == 0 if flips else chunk * _uniform(chunk, generator).double()
        chunk.copy_(torch.where(picked, other.to(chunk.dtype), chunk))
    if first is not None:
        once = tuple(slice(None) if stride else slice(1) for stride in tensor.stride())
        tensor[once][..., :1].copy_(first[once])


def _change(tensor: torch.Tensor, change: str, generator: torch.Generator) -> None:
    if change == "lowered":
        _lower(tensor, generator)
        return
    if change == "masked":  # At the start of each row, where a running maximum is still minus infinity too.
        if tensor.dim():
            tensor[..., : tensor.shape[-1] // 2].fill_(-torch.inf)
        return
    for chunk in chunks(tensor):
        if change == "filled":
            chunk.copy_(_uniform(chunk, generator))
        elif change == "shuffled":
            other = chunk[torch.randperm(len(chunk), generator=generator, device=chunk.device)]
            chunk.copy_(chunk.flip(0) if torch.equal(other, chunk) else other)
        else:
            chunk[1::3] = chunk[:-1:3].clone()


def _vary(tensor: torch.Tensor, probe: Probe, generator: torch.Generator) -> None:
    if probe.range_only and tensor.dtype == torch.float16:
        return
    if probe.scattered:
        for chunk in chunks(tensor):
            picked = _uniform(chunk, generator) < 0.25
            picked[-1] = True
            chunk.copy_(torch.where(picked, chunk * (torch.nan if probe.nan else probe.scale), chunk))
        return
    if probe.change:
        _change(tensor, probe.change, generator)
    if probe.values:
        elements = next(chunks(tensor))
        picked = elements[min(1, len(elements) - 1) :: 3]
        turns = torch.arange(len(picked), device=tensor.device) % len(probe.values)
        picked.copy_(torch.tensor(probe.values, device=tensor.device)[turns])
    offset = probe.offset and probe.offset * next(chunks(tensor)).abs().float().nan_to_num(0, 0, 0).mean().item()
    for chunk in chunks(tensor):
        if probe.scale != 1:
            chunk.mul_(probe.scale)
        if probe.signs:
            chunk.mul_(_signs(chunk, generator))
        if offset:
            chunk.add_(offset)
        if probe.nan:
            chunk.fill_(torch.nan)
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


def other_table(table: torch.Tensor, seed: int) -> torch.Tensor:
    """Other contents for a weight that `other_weights` leaves alone, such as a mask. A permutation stays one."""
    other, generator = duplicate(table), torch.Generator(table.device).manual_seed(seed)
    _roll(other, 1)
    if same_bits(other, table):
        _change(other, "lowered" if is_exact(table) else "filled", generator)
    return other
