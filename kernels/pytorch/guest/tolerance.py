"""How far one output is from another, and how far it may be."""

# pyright: reportMissingImports=false

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch

from .tensors import CHUNK, same_bits

Verdict = Literal["right", "undecided", "lower_precision", "wrong"]

_RTOL = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 2**-8, torch.bfloat16: 2**-6}
_RTOL_OF_8_BITS = 2**-3
_SAMPLED_ELEMENTS = 2**16
_MEANINGLESS = 0.2  # Zeros have a relative error of about 0.45, so a limit near that could reject nothing.
_GROSS = 0.05
_ISOLATED = 100  # Rounding touches every element. A largest error of this many times the mean is a bug.


class Error(NamedTuple):
    """Errors are in units of `atol + rtol * |reference|`."""

    largest: float
    rms: float


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).reshape(-1)


def is_exact(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() and not tensor.is_complex()


def is_finite(tensor: torch.Tensor) -> bool:
    return is_exact(tensor) or all(_widened(chunk).isfinite().all() for chunk in _real(tensor).split(CHUNK))


def _widened(chunk: torch.Tensor) -> torch.Tensor:
    return chunk if chunk.dtype == torch.float64 else chunk.float()


def typical_magnitude(tensor: torch.Tensor) -> float:
    """Zeros and the largest magnitude are left out, so that a mask of -1e9 does not set the tolerance."""
    if is_exact(tensor) or not tensor.numel():
        return 0.0
    values = _real(tensor)
    if len(values) > _SAMPLED_ELEMENTS:
        generator = torch.Generator(values.device).manual_seed(0)
        places = torch.randint(len(values), (_SAMPLED_ELEMENTS,), generator=generator, device=values.device)
        values = values[places]
    values = values.cpu().double().abs()
    values = values[values.isfinite() & (values > 0)]
    if not len(values):
        return 0.0
    lesser = values[values < values.max()]
    values = lesser if len(lesser) else values
    return min(values.mean().item(), 4 * values.quantile(0.25).item())


@dataclass
class Tolerance:
    """A tolerance holds for one output on one set of data. It starts tight, and `allow` widens it."""

    rtol: float
    atol: float
    limit: Error
    narrow: bool
    """The output's type has under 32 bits."""
    double: bool
    stated: bool
    rough: bool

    @classmethod
    def of(cls, like: torch.Tensor, typical: float, rtol: float | None, atol: float | None, rough: bool) -> "Tolerance":
        dtype = like.dtype.to_real() if like.is_complex() else like.dtype
        stated = not rough and (rtol is not None or atol is not None)
        if rough or rtol is None:
            rtol = _RTOL.get(dtype, _RTOL_OF_8_BITS)
        if rough or atol is None:
            atol = rtol * typical
        narrow = dtype.itemsize < 4
        if rough:
            limit = Error(math.inf, _GROSS / rtol)
        elif stated:
            limit = Error(1, 1)
        else:  # The floor of the mean error is one rounding for narrow types, and room for long sums for the others.
            limit = Error(1, 1 / 4 if narrow else 1 / 8)
        return cls(rtol, atol, limit, narrow, dtype == torch.float64, stated, rough)

    def measure(self, actual: torch.Tensor, reference: torch.Tensor, finite_only: bool = False) -> Error:
        """NaN and infinity must stand where the reference has them."""
        if not actual.numel() or same_bits(actual, reference):
            return Error(0, 0)
        if is_exact(actual):
            return Error(0 if finite_only else math.inf, math.inf)
        dtype = torch.float64 if self.double else torch.float32
        largest, squares, values = [], [], _real(actual)
        for ours, theirs in zip(values.split(CHUNK), _real(reference).split(CHUNK), strict=True):
            ours, theirs = ours.to(dtype), theirs.to(dtype)
            errors = (ours - theirs).abs_().div_(theirs.abs().mul_(self.rtol).add_(self.atol))
            errors.masked_fill_((ours == theirs) | (ours.isnan() & theirs.isnan()), 0)
            errors.nan_to_num_(*[0 if finite_only else math.inf] * 2)
            largest.append(errors.max())
            squares.append(errors.square_().sum())
        mean_square = torch.stack(squares).sum().item() / len(values)
        return Error(torch.stack(largest).max().item(), math.sqrt(mean_square))

    def allow(self, sample: torch.Tensor, reference: torch.Tensor, times: float) -> None:
        """Allow a multiple of the error of `sample`, which is right. Few elements tell little of an error's size."""
        if not self.stated and sample.numel():
            error = self.measure(sample, reference, finite_only=True)
            times *= 1 + 4 / math.sqrt(sample.numel())
            self.limit = Error(
                max(self.limit.largest, 1 + times * error.largest), max(self.limit.rms, times * error.rms)
            )

    def accepts(self, error: Error) -> bool:
        return error.largest <= self.limit.largest and error.rms <= min(self.limit.rms, self._most_rms)

    @property
    def _most_rms(self) -> float:
        return math.inf if self.stated else _MEANINGLESS / self.rtol

    def judge(self, error: Error) -> Verdict:
        if self.accepts(error):
            return "right"
        if self.limit.rms > self._most_rms:
            return "undecided"
        if self.stated or self.rough or error.largest > _ISOLATED * error.rms:
            return "wrong"
        coarse = (2**-4 if self.narrow else 2**-6) / self.rtol  # What 8 bits give, and what bfloat16 gives.
        return (
            "lower_precision" if error.rms <= coarse and error.largest <= self.limit.largest + 8 * coarse else "wrong"
        )

    def describe(self, error: Error) -> str:
        if math.isinf(error.largest):
            return "has another integer, NaN or infinity than the original's"
        if self.stated:
            return f"is off by {error.largest:.3g} times the stated tolerance"
        if error.rms > self.limit.rms:
            found, allowed = error.rms * self.rtol, self.limit.rms * self.rtol
            return f"has a mean relative error of {found:.2g}, where {allowed:.2g} is allowed"
        found, allowed = error.largest * self.rtol, self.limit.largest * self.rtol
        return f"has an element with a relative error of {found:.2g}, where {allowed:.2g} is allowed"


def meaningful_places(results: Sequence[torch.Tensor]) -> list[int]:
    """Those that are finite. Beside one that is not, an integer may be the index of a NaN, and so means nothing."""
    finite = [place for place, result in enumerate(results) if is_finite(result)]
    return finite if len(finite) == len(results) else [place for place in finite if not is_exact(results[place])]


def nan_flags(tensor: torch.Tensor) -> torch.Tensor:
    return torch.cat([_widened(chunk).isnan() for chunk in _real(tensor).split(CHUNK)])


def moved_flags(one: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """For each element, whether the two are finite and differ by far more than rounding."""
    typical, flags = typical_magnitude(one), []
    for ours, theirs in zip(_real(one).split(CHUNK), _real(other).split(CHUNK), strict=True):
        ours, theirs = _widened(ours), _widened(theirs)
        flags.append(theirs.isfinite() & ((ours - theirs).abs_() > _GROSS * (ours.abs() + typical)))
    return torch.cat(flags)


def nan_count(tensor: torch.Tensor) -> int:
    return 0 if is_exact(tensor) else sum(int(_widened(chunk).isnan().sum()) for chunk in _real(tensor).split(CHUNK))
