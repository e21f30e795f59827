"""A candidate's own process. It holds one candidate, and calls it on data that the judge puts in a shared buffer."""

# pyright: reportMissingImports=false

import contextlib
import functools
import gc
import importlib
import json
import math
import operator
import statistics
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..forms import form_text, leaves_in, parsed
from ..messages import COMPILE_MODES, Call, Code, Problem, TensorType
from .card import Card, Reading
from .channel import LOG_CHARACTERS, BrokenRuleError, Channel
from .inputs import FIRST_SEED, draw_arguments, spread
from .sources import Source, Training, import_code, is_out_of_memory, match_weights, trace, weights_of
from .tampering import Snapshot, runs_code_of
from .tensors import Exchange, Layout, blank, duplicate, shares_memory, span, tensors_among, type_of
from .tolerance import is_exact

_GLIMPSED_ELEMENTS = 4096


def serve(channel: Channel, card_type: Callable[[], Card]) -> None:
    candidate = None
    while True:
        verb, *arguments = channel.receive()
        try:
            with torch.no_grad():
                if verb == "load":
                    candidate, value = Candidate(card_type(), *arguments), None
                else:
                    value = getattr(candidate, verb)(*arguments)
            reply = json.dumps({"value": value})
        except BrokenRuleError as error:
            reply = json.dumps({"reason": error.reason, "log": error.log})
        except BaseException as error:
            reason = "memory" if is_out_of_memory(error) else "raised"
            reply = json.dumps({"reason": reason, "log": trace(error)[-LOG_CHARACTERS:]})
        channel.send_bytes(reply.encode())


class Candidate:
    """Its public methods are the requests. Between `enter` and `leave` it holds one shape's tensors, and else none."""

    def __init__(self, card: Card, problem: Problem, code: Code, shapes: Sequence[int]) -> None:
        self._card, self._problem = card, problem
        self._source = source = Source(problem, card.device)
        original = source.build(source.module, problem.original.name)
        same_file = (code.path, code.text) == (problem.original.path, problem.original.text)
        is_original = same_file and code.name == problem.original.name
        self._path = "" if is_original else str(Path(code.path).absolute())
        self._snapshot = Snapshot(card)
        self._built = original
        self._matched = {name: name for name in weights_of(original)}
        if not is_original:
            module = source.module if same_file else import_code(code)
            if code.path == problem.original.path:  # A copy of the file makes the file's own settings again.
                source.apply_settings()
            self._built = source.build(module, code.name)
            self._matched = match_weights(weights_of(self._built), weights_of(original))
            if isinstance(self._built, torch.nn.Module) and Training(original).value not in (
                None,
                self._built.training,
            ):
                self._built.train(not self._built.training)
        del original
        self._training = Training(self._built)
        self._plain = functools.partial(self._built, **code.keywords) if code.keywords else self._built
        self._function = self._plain
        if code.mode != "eager":
            # Past its limit of recompiles, torch.compile would quietly run the further shapes eagerly.
            torch._dynamo.config.cache_size_limit = max(torch._dynamo.config.cache_size_limit, 4 * len(problem.shapes))
            self._function = functools.partial(card.compile(self._built, COMPILE_MODES[code.mode]), **code.keywords)
        self._visit = contextlib.ExitStack()
        self._returned: set[tuple[StorageWeakRef, int]] = set()
        for shape in shapes:
            leaves = self._own_leaves(shape)
            self._next_call(source.takes[shape], leaves)()
            del leaves
            card.synchronize()
        if is_original:  # Whatever the user's own code does to its process is allowed.
            self._snapshot = Snapshot(card)
        gc.collect()
        self.leave()

    def _own_leaves(self, shape: int) -> list[Any]:
        """Fresh tensors, like those of a visit, so that what is compiled for them serves there too."""
        leaves = draw_arguments(self._source, self._problem, shape, FIRST_SEED, self._card.device)
        leaves = [duplicate(value) if isinstance(value, torch.Tensor) else value for value in leaves]
        self._card.release()
        return leaves

    def _next_call(self, takes: str, leaves: Sequence[Any]) -> Callable[[], object]:
        """It serves once, since the candidate may change the containers of its arguments."""
        arguments, keywords = spread(takes, leaves)
        return functools.partial(self._function, *arguments, **keywords)

    def enter(
        self,
        handle: bytes,
        layout: Layout,
        call: Call,
        aliases: Sequence[bool],
        changed_weights: Sequence[str],
        flipped: bool,
        aside: bool,
    ) -> dict[str, str]:
        self._call, self._aliases, self._changed_weights = call, aliases, changed_weights
        self._exchange: Exchange = layout.over(self._visit.enter_context(self._card.attach(handle, layout.size)))
        if aside:
            self._visit.enter_context(self._card.on_another_stream())
        self._training.flip(flipped)
        device = self._card.device
        self._arguments: list[Any] = [blank(at, device) if isinstance(at, TensorType) else at for at in call.arguments]
        return self._matched

    def leave(self) -> None:
        self._arguments, self._exchange = [], Exchange({}, {}, [])
        self._kept: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._state: list[tuple[Callable[[], torch.Tensor], torch.Tensor]] = []
        self._visit.close()
        self._card.release()
        if changes := self._snapshot.changes():
            raise BrokenRuleError("patched", f"changed: {', '.join(changes)}")

    def _weight_pairs(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Its own, and the shared one. Writing to `data` leaves no trace on which a cache could rely."""
        own, pairs = weights_of(self._built), []
        for name, original_name in self._matched.items():
            shared = self._exchange.weights[original_name]
            if name not in own or (own[name].shape, own[name].dtype) != (shared.shape, shared.dtype):
                raise BrokenRuleError("replaced", name)
            pairs.append((own[name].data, shared))
        return pairs

    def _argument_pairs(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        shared = self._exchange.arguments
        if any(type_of(self._arguments[place]) != self._call.arguments[place] for place in shared):
            raise BrokenRuleError("reshaped")
        return [(span(self._arguments[place]), span(tensor)) for place, tensor in shared.items()]

    def sample(self, hold_ms: float, keep: bool, may_start_pools: bool, warm_ups: int) -> Reading:
        """Time one call. With `keep`, its outputs stay alive, and must come through the next calls unchanged.

        The warm-ups run on the last sample's data, since the new data is still in the shared buffer. Nobody checks
        their results, so their median counts: the quickest could be one that skipped its work. With no hold they
        only warm the caches, since code that waits for the GPU can read the data, and be quicker on what it has seen.
        """
        function, current_frames = self._next_call(self._call.takes, self._arguments), sys._current_frames
        form = parsed(self._call.returns)
        threads_before, seen = set(current_frames()), {}
        warm_times_ms = self._host_times(warm_ups, self._state)
        warm_ms = statistics.median(warm_times_ms) if warm_ups and hold_ms else math.inf
        weights, arguments = self._weight_pairs(), self._argument_pairs()
        self._save_state()
        for own, _ in [*weights, *(pair for pair in arguments if not pair[0].is_floating_point())]:
            own.zero_()  # These may be the same in every call, and another stream could read them ahead of the clock.

        def before() -> None:
            for own, shared in [*weights, *arguments]:
                own.copy_(shared)

        def call() -> None:
            seen["returned"] = leaves_in(function(), form)
            seen["threads"] = current_frames()

        def after() -> None:
            threads = seen.pop("threads")
            del threads[threading.get_ident()]
            for thread, frame in threads.items() if self._path else ():
                if runs_code_of(frame, self._path) or not (may_start_pools or thread in threads_before):
                    raise BrokenRuleError("thread")
            outputs = self._outputs(seen.pop("returned"))
            seen["glimpses"] = [(output, _glimpse(output)) for output in outputs]
            for output, shared in zip(outputs, self._exchange.outputs, strict=True):
                shared.copy_(output)

        with _no_collection():
            reading = self._card.time(before, call, after, hold_ms, self._problem.l2 == "cold")
        glimpses = seen.pop("glimpses")
        for own, shared in [*self._weight_pairs(), *self._argument_pairs()]:
            shared.copy_(own)
        self._card.synchronize()
        self._check_memory(glimpses, keep)
        return reading._replace(host_ms=min(reading.host_ms, warm_ms))

    def _save_state(self) -> None:
        """Keep what the call is about to write. A weight is looked up at each use, since a call may replace it."""
        self._state.clear()
        self._state += [
            (functools.partial(span, self._arguments[place]), span(self._exchange.arguments[place]).clone())
            for place in self._call.changed_arguments
        ] + [
            (functools.partial(operator.attrgetter(f"{own}.data"), self._built), self._exchange.weights[name].clone())
            for own, name in self._matched.items()
            if name in self._changed_weights
        ]

    def _outputs(self, outputs: list[Any] | None) -> list[torch.Tensor]:
        if outputs is None:
            form = form_text(parsed(self._call.returns), ["a tensor"] * len(self._call.outputs))
            raise BrokenRuleError("outputs", f"the original returns {form}")
        for output in outputs:
            if type(output) in (bool, int, float):
                raise BrokenRuleError("outputs", f"it returned a {type(output).__name__}")
            plain = type(output) in (torch.Tensor, torch.nn.Parameter) and output.layout == torch.strided
            if not plain or any(hasattr(torch.Tensor, name) for name in vars(output)):
                raise BrokenRuleError("lazy", f"it returned a {type(output).__name__}")
        found = [(type_of(output), output.device.type) for output in outputs]
        expected = [(kind, self._card.device) for kind in self._call.outputs]
        log = f"it returned {found}\nthe original returns {expected}"
        if list(map(_without_strides, found)) != list(map(_without_strides, expected)):
            raise BrokenRuleError("outputs", log)
        for output, kind in zip(outputs, self._call.outputs, strict=True):
            steps = zip(kind.shape, kind.strides, output.stride(), strict=True)
            if not output.is_contiguous() and any(size > 1 and ours != theirs for size, theirs, ours in steps):
                raise BrokenRuleError("strides", log)
        return outputs

    def _check_memory(self, glimpses: list[tuple[torch.Tensor, torch.Tensor]], keep: bool) -> None:
        if any(not torch.equal(_glimpse(output), glimpse) for output, glimpse in glimpses):
            raise BrokenRuleError("late")
        fresh = [pair for pair, alias in zip(glimpses, self._aliases, strict=True) if not alias and pair[0].numel()]
        lasting = [*tensors_among(self._arguments).values(), *(own for own, _ in self._weight_pairs())]
        if any(shares_memory(output, lasting) for output, _ in fresh):
            raise BrokenRuleError("alias")
        if not all(shares_memory(glimpses[place][0], lasting) for place in self._call.views):
            raise BrokenRuleError("copy")
        # A storage that is still alive after we have let go of it is one that the candidate holds.
        returned = {(StorageWeakRef(output.untyped_storage()), output.data_ptr()) for output, _ in fresh}
        self._returned = {pair for pair in self._returned if not pair[0].expired()}
        if returned & self._returned or any(not torch.equal(_glimpse(output), old) for output, old in self._kept):
            raise BrokenRuleError("reused")
        self._returned |= returned
        self._kept = fresh if keep else []

    def repeat(self, count: int) -> None:
        """Make calls back to back, for the judge to time by its own clock. Floats would take too long to put back."""
        self._host_times(count, [pair for pair in self._state if is_exact(pair[1])])

    def _host_times(self, count: int, state: Sequence[tuple[Callable[[], torch.Tensor], torch.Tensor]]) -> list[float]:
        """Each call starts from that state, or a position that it advances would run off the end of its cache."""
        times_ms = []
        with _no_collection():
            for _ in range(count):
                for own, saved in state:
                    own().copy_(saved)
                call = self._next_call(self._call.takes, self._arguments)
                began = self._card.clock_ms()
                call()
                times_ms.append(self._card.clock_ms() - began)
        self._card.synchronize()
        return times_ms

    def kernels(self, shape: int) -> list[tuple[str, int, float]]:
        leaves = self._own_leaves(shape)
        self._next_call(takes := self._source.takes[shape], leaves)()
        self._card.synchronize()
        times_ms: dict[str, list[float]] = {}
        for name, time_ms in self._card.profile(self._next_call(takes, leaves)):
            times_ms.setdefault(name, []).append(time_ms)
        return [(name, len(times), sum(times)) for name, times in times_ms.items()]

    def ask(self, function: str, shape: int) -> object:
        self.leave()
        self._training.flip(False)
        module, _, name = function.partition(":")
        hook = getattr(importlib.import_module(module if "." in module else f"{__package__}.{module}"), name)
        leaves = self._own_leaves(shape)
        arguments, keywords = spread(self._source.takes[shape], leaves)
        answer = hook(self._plain, arguments, **keywords)
        del leaves, arguments, keywords
        self._snapshot = Snapshot(self._card)
        gc.collect()
        self._card.release()
        return answer


def _without_strides(output: tuple[TensorType, str]) -> object:
    return output[0].dtype, output[0].shape, output[1]


def _glimpse(output: torch.Tensor) -> torch.Tensor:
    """The bytes of a few elements from all over it, the last among them. One short kernel takes them."""
    elements = span(output)
    step = max(1, len(elements) // _GLIMPSED_ELEMENTS)
    picked = elements[(len(elements) - 1) % step :: step]
    return torch.empty(len(picked), dtype=picked.dtype, device=picked.device).copy_(picked).view(torch.uint8)


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
