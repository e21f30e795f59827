"""The user's own code in the judge's process: what it does on each shape, and its results on any case."""

# pyright: reportMissingImports=false

import contextlib
import copy
import functools
import operator
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch

from ....records.errors import InputError
from ..forms import flat_call
from ..messages import Call, Problem
from .card import Card, exit_if_spoiled
from .inputs import FIRST_SEED, Inputs, draw_arguments, is_variable, nudge, other_table, other_weights, spread
from .operations import Defined, Operations, Tf32
from .probes import LISTED, Probe
from .results import Returned, UnusableResultError, taken_apart
from .sources import Source, Training, allow_tf32, seed_all, tf32_allowed, weights_of
from .tensors import duplicate, same_bits, shares_memory, size_bytes, tensors_among, type_of
from .tolerance import Tolerance, is_exact, is_finite, meaningful_places, nan_count, typical_magnitude

_UNREPEATABLE = 8  # Times the default tolerance. Atomic sums differ by less from run to run, and dropout by more.
_ANOTHER_FUNCTION = 0.1  # A wider run that is this far off has read its data as another type.


class Case(NamedTuple):
    """A case fixes all that one call depends on."""

    shape: int
    seed: int
    probe: Probe = LISTED
    flipped: bool = False
    """`training` has its other value."""


@dataclass
class Behaviour:
    """This is what the original does on one shape. Its *results* are its outputs, then all else that it writes."""

    call: Call
    changed_weights: tuple[str, ...]
    aliases: tuple[bool, ...]
    """For each output, whether it is memory that outlives the call: an input, a weight or a buffer of its own."""
    seconds: float
    peak_bytes: int
    typicals: tuple[float, ...]
    finite: bool
    uses_tf32: bool = False
    has_wider_reference: bool = False

    def result_names(self) -> list[str]:
        count = len(self.call.outputs)
        return [
            *(["the output"] if count == 1 else [f"output {place + 1}" for place in range(count)]),
            *(f"argument {place + 1}, which the original writes," for place in self.call.changed_arguments),
            *(f"`{name}`, which the original writes," for name in self.changed_weights),
        ]


class Original:
    """The original is the only code that the judge's process imports."""

    def __init__(self, problem: Problem, card: Card, widen: bool) -> None:
        self._problem, self._card, self._widen = problem, card, widen
        self._source = Source(problem, card.device)
        self._built = self._source.build(self._source.module, problem.original.name)
        self.training = Training(self._built)
        self.weight_types = {name: type_of(weight) for name, weight in weights_of(self._built).items()}
        self._weights = {name: _packed(weight) for name, weight in weights_of(self._built).items()}
        self._inputs: dict[int, Inputs] = {}
        self._behaviours: dict[tuple[int, bool], Behaviour] = {}

    def inputs(self, shape: int) -> Inputs:
        if shape not in self._inputs:
            draw = functools.partial(draw_arguments, self._source, self._problem, shape, device=self._card.device)
            self._inputs[shape] = Inputs(draw, self._card)
        return self._inputs[shape]

    def arguments(self, case: Case) -> list[Any]:
        return self.inputs(case.shape).draw(case.seed, case.probe)

    def weights(self, case: Case) -> dict[str, torch.Tensor]:
        if name := case.probe.table:
            return self._weights | {name: other_table(self._weights[name], case.seed)}
        if case.probe.weights == "same" or not self._weights:
            return self._weights
        return other_weights(self._built, self._weights, case.seed, case.probe.weights == "signs")

    def tables(self) -> tuple[str, ...]:
        """The weights that `other_weights` leaves alone, and that the original only reads."""
        saved = self._built.state_dict() if self._weights else {}
        written = {name for behaviour in self._behaviours.values() for name in behaviour.changed_weights}
        alone = (name for name, weight in self._weights.items() if not (name in saved and is_variable(weight)))
        return tuple(name for name in alone if name not in written and self._weights[name].numel())

    def behaviour(self, shape: int, flipped: bool = False) -> Behaviour:
        """Raises InputError if results on this shape cannot be checked, and whatever the user's code raises."""
        if (shape, flipped) not in self._behaviours:
            case = Case(shape, FIRST_SEED, flipped=flipped)
            self._behaviours[shape, flipped] = behaviour = self._observe(case)
            try:
                self._examine(case, behaviour)
            except BaseException:
                del self._behaviours[shape, flipped]
                raise
        return self._behaviours[shape, flipped]

    def has_meaning(self, case: Case) -> bool:
        """Whether a probe varies anything, and the original has a result on it as finite as on the listed data."""
        if case.probe.integers:
            return self._is_defined(case)
        if case.probe.nan:
            for probe in case.probe.with_numbers():  # The check needs these too, and they may be outside a domain.
                self.results(case._replace(probe=probe))
            return any(map(nan_count, self.results(case)))
        if case.probe.weights != "same" and not self._weights:
            return False
        return bool(meaningful_places(self.results(case))) or not self.behaviour(case.shape).finite

    def _is_defined(self, case: Case) -> bool:
        """Other integers may break what a kernel of the user's own assumes, so that it races or skips elements."""
        self._prepare(case)
        arguments = self.arguments(case)
        with Defined():
            first = self._collect(case, self._built, arguments)
        if self.behaviour(case.shape).finite and not all(map(is_finite, first)):
            return False
        return self._repeats(case, first, self.tolerances(case, first))

    def _repeats(self, case: Case, first: Sequence[torch.Tensor], tolerances: Sequence[Tolerance]) -> bool:
        runs = zip(tolerances, self.results(case, run_seed=1), first, strict=True)
        return not any(tolerance.measure(again, one).largest > _UNREPEATABLE for tolerance, again, one in runs)

    def _refuse(self, problem: str, fix: str) -> InputError:
        return InputError.at(self._problem.original.path, self._problem.original.name, problem, fix)

    def _prepare(self, case: Case) -> None:
        self.training.flip(case.flipped)
        own = weights_of(self._built)
        for name, weight in self.weights(case).items():
            own[name].copy_(weight)

    def _call(self, built: Callable[..., Any], shape: int, leaves: Sequence[Any]) -> Returned:
        takes = self._source.takes[shape]
        arguments, keywords = spread(takes, leaves)
        result = built(*arguments, **keywords, **self._problem.original.keywords)
        self._card.synchronize()
        form, left = flat_call(arguments, keywords)
        if takes and (form != takes or any(map(operator.is_not, left, leaves))):
            raise self._refuse("it changes a list or a dict that it is given", "make it return the new one instead")
        try:
            return taken_apart(result, self._card.device, self._source.module)
        except UnusableResultError as error:
            raise self._refuse(*error.args) from None

    def _observe(self, case: Case) -> Behaviour:
        inputs = self.inputs(case.shape)
        self._prepare(case)
        self._card.take_peak_bytes()
        arguments = self.arguments(case)
        tensors = tensors_among(arguments)
        versions = {place: tensor._version for place, tensor in tensors.items()}
        outputs, returns, classes = self._call(self._built, case.shape, arguments)
        peak_bytes, weights, fresh = self._card.take_peak_bytes(), weights_of(self._built), self.arguments(case)
        changed = tuple(
            at for at, ours in tensors.items() if ours._version != versions[at] or not same_bits(ours, fresh[at])
        )
        changed_weights = tuple(name for name, weight in self._weights.items() if not same_bits(weights[name], weight))
        aliases = [shares_memory(output, [*tensors.values(), *weights.values()]) for output in outputs]
        views = tuple(place for place, alias in enumerate(aliases) if alias)
        results = [*outputs, *(arguments[place] for place in changed), *(weights[name] for name in changed_weights)]
        typicals, finite = tuple(map(typical_magnitude, results)), all(map(is_finite, results))
        del arguments, tensors, results
        began = time.monotonic()
        again = self._call(self._built, case.shape, fresh).outputs
        seconds = time.monotonic() - began
        aliases = tuple(alias or shares_memory(output, again) for alias, output in zip(aliases, outputs, strict=True))
        kinds = tuple(map(type_of, outputs))
        moved = [*map(type_of, tensors_among(fresh).values()), *self.weight_types.values(), *kinds]
        takes, least_bytes = self._source.takes[case.shape], sum(map(size_bytes, moved))
        call = Call(inputs.signature, kinds, returns, changed, least_bytes, 0, "", takes, classes, views)
        return Behaviour(call, changed_weights, aliases, seconds, peak_bytes, typicals, finite)

    def _examine(self, case: Case, behaviour: Behaviour) -> None:
        flops = self._watch(case, behaviour)
        other = self.results(case._replace(seed=case.seed + 1))[: len(behaviour.call.outputs)]
        if [tuple(output.shape) for output in other] != [kind.shape for kind in behaviour.call.outputs]:
            raise self._refuse("the shapes of its outputs depend on the data", "tune the part before that step")
        del other
        eager = [_packed(result) for result in self.results(case)]
        defaults = [Tolerance.of(*pair, None, None, False) for pair in zip(eager, behaviour.typicals, strict=True)]
        pairs = list(zip(defaults, eager, strict=True))
        if not self._repeats(case, eager, defaults):
            fix = "give it its random numbers as inputs, and keep its state in buffers"
            if self.training.value:
                fix = f"if it has dropout, call `self.eval()` in it, or set `pytorch.training = false`; otherwise {fix}"
            raise self._refuse("two calls on the same data give different results", fix)
        tolerances = self.tolerances(case, eager)
        if all(
            ours.accepts(ours.measure(torch.zeros_like(at), at)) for ours, at in zip(tolerances, eager, strict=True)
        ):
            fix = f"make `{self._problem.inputs}` give data with other results, or lower `atol`"
            raise self._refuse("the check could not fail, since it would accept outputs of all zeros", fix)
        floats = [result.dtype for result in eager if not is_exact(result)] or [eager[0].dtype]
        reference = floats[0]
        if wide := self.wide_results(case):
            errors = [
                tolerance.measure(first, exact, finite_only=True).rms * tolerance.rtol
                for (tolerance, first), exact in zip(pairs, wide, strict=True)
            ]
            behaviour.has_wider_reference = max(errors) < _ANOTHER_FUNCTION
            reference = self._wider_type(case) if behaviour.has_wider_reference else reference
        behaviour.call = replace(behaviour.call, flops=flops, reference=str(reference).removeprefix("torch."))

    def _watch(self, case: Case, behaviour: Behaviour) -> int:
        """Note what its operations tell, and return its flops. Some code cannot run under a mode, and tells nothing."""
        from torch.utils.flop_counter import FlopCounterMode

        self._prepare(case)
        arguments = self.arguments(case)
        with contextlib.suppress(Exception):
            with FlopCounterMode(display=False) as counter, Operations("cut") as operations:
                self._call(self._built, case.shape, arguments)
            behaviour.uses_tf32 = operations.used_tf32
            self.inputs(case.shape).may_be_logits |= operations.used_softmax
            for place, tensor in tensors_among(arguments).items():
                if is_exact(tensor) and (kinds := operations.special_values.get(tensor.untyped_storage().data_ptr())):
                    self.inputs(case.shape).special_values[place] = kinds
            return counter.get_total_flops()
        return 0

    def _collect(self, case: Case, built: Callable[..., Any], arguments: Sequence[Any]) -> list[torch.Tensor]:
        behaviour = self._behaviours[case.shape, case.flipped]
        (outputs, *form), weights = self._call(built, case.shape, arguments), weights_of(built)
        if form != [behaviour.call.returns, behaviour.call.classes]:
            raise self._refuse("the form of its result depends on the data", "tune the part before that step")
        return [
            *(_packed(output) if alias else output for output, alias in zip(outputs, behaviour.aliases, strict=True)),
            *(arguments[place] for place in behaviour.call.changed_arguments),
            *(_packed(weights[name]) for name in behaviour.changed_weights),
        ]

    def results(
        self, case: Case, run_seed: int = 0, nudged: bool = False, tf32: Tf32 | None = None
    ) -> list[torch.Tensor]:
        self._prepare(case)
        arguments = self.arguments(case)
        if nudged:
            nudge(arguments, case.seed + 2 + run_seed, self._card.device)
        seed_all(run_seed)
        with Operations(tf32) if tf32 else contextlib.nullcontext():
            return self._collect(case, self._built, arguments)

    def _wider_type(self, case: Case) -> Any:  # noqa: ANN401 - a torch.dtype or None
        kinds = [*self.inputs(case.shape).signature, *self.weight_types.values()]
        dtypes = {getattr(kind, "dtype", None) for kind in kinds}
        if self._widen and dtypes & {"float16", "bfloat16"}:
            return torch.float32
        return torch.float64 if self._widen and "float32" in dtypes else None

    def wide_results(self, case: Case) -> list[torch.Tensor] | None:
        """None if the original does not work in a wider type, or does not fit."""
        if not (dtype := self._wider_type(case)):
            return None
        with contextlib.suppress(Exception):
            self._prepare(case)
            built = copy.deepcopy(self._built).to(dtype) if self._weights else self._built
            arguments = self.arguments(case)
            for place in list(tensors_among(arguments)):
                if is_variable(arguments[place]) and arguments[place].element_size() < dtype.itemsize:
                    arguments[place] = duplicate(arguments[place], dtype=dtype)
            with _computing_in(dtype):
                return self._collect(case, built, arguments)
        exit_if_spoiled(self._card)
        return None

    def tolerances(self, case: Case, eager: Sequence[torch.Tensor]) -> list[Tolerance]:
        tolerances = []
        for result, listed in zip(eager, self._behaviours[case.shape, case.flipped].typicals, strict=True):
            typical, atol = max(typical_magnitude(result), case.probe.floor * listed), self._problem.atol
            if atol and listed and case.probe != LISTED:
                atol *= max(1, typical / listed)
            tolerances.append(Tolerance.of(result, typical, self._problem.rtol, atol, case.probe.rough))
        return tolerances


def _packed(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone(memory_format=torch.contiguous_format)


@contextlib.contextmanager
def _computing_in(dtype: Any) -> Iterator[None]:  # noqa: ANN401 - a torch.dtype
    default, tf32 = torch.get_default_dtype(), tf32_allowed()
    try:
        torch.set_default_dtype(dtype)
        if dtype == torch.float32:
            allow_tf32(False, False)
        yield
    finally:
        torch.set_default_dtype(default)
        allow_tf32(*tf32)
