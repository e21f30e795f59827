"""A visit is the judge's use of a candidate's process on one shape, through a buffer that both can reach."""

# pyright: reportMissingImports=false

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import torch

from .card import Card, Reading
from .channel import Channel, RejectedError, Subject, kill_session
from .original import Case, Original
from .tensors import Exchange, Layout, duplicate, same_bits, span, tensors_among

_DEATH_SECONDS = 5.0


class Remote:
    """The remote is a candidate's process as the judge sees it."""

    def __init__(self, subject: Subject, channel: Channel, call_seconds: float) -> None:
        self.subject, self._channel, self.call_seconds = subject, channel, call_seconds
        self.is_alive = True

    def ask(self, request: tuple[object, ...], timeout_s: float) -> Any:  # noqa: ANN401 - any JSON
        try:
            return self._channel.ask_candidate(request, timeout_s)
        except RejectedError as error:
            if error.failure.fault in ("hung", "crashed"):  # It must let go of the buffer before that is freed.
                self.is_alive = False
                kill_session(self.subject.pid)
                self._channel.poll(_DEATH_SECONDS)
            raise


class Visit:
    def __init__(self, remote: Remote, original: Original, card: Card, case: Case, exchange: Exchange) -> None:
        self._remote, self._original, self._card, self._exchange = remote, original, card, exchange
        self._behaviour = original.behaviour(case.shape, case.flipped)
        self._limit_s = remote.call_seconds + 4 * self._behaviour.seconds
        self._may_compile = case.flipped or case.shape not in remote.subject.loaded_shapes
        self._calls = 0
        self.weight_names: dict[str, str] = {}

    def sample(self, case: Case, hold_ms: float, keep: bool = False) -> Reading:
        arguments, weights = tensors_among(self._original.arguments(case)), self._original.weights(case)
        for place, tensor in arguments.items():
            span(self._exchange.arguments[place]).copy_(span(tensor))
        for name, weight in weights.items():
            self._exchange.weights[name].copy_(weight)
        self._card.synchronize()
        first = not self._calls
        self._calls += 1
        limit_s = max(self._limit_s, self._remote.subject.load_seconds if first and self._may_compile else 0)
        try:
            reply = self._remote.ask(("sample", hold_ms, keep, first), limit_s + hold_ms / 1000)
        except RejectedError:
            if self._remote.is_alive:  # Writing an input is the better reason, where the output is that input.
                self._check_unchanged(arguments, weights)
            raise
        self._check_unchanged(arguments, weights)
        match reply:
            case [float(device_ms), float(host_ms), float(queued_ms), bool(overtaken)]:
                if all(0 <= value < math.inf for value in reply) and max(device_ms, host_ms) > 0:
                    return Reading(device_ms, host_ms, queued_ms, overtaken)
        raise RejectedError("patched", "its process reported a time that no timer gives")

    def _check_unchanged(self, arguments: dict[int, torch.Tensor], weights: dict[str, torch.Tensor]) -> None:
        for place, tensor in arguments.items():
            written = place in self._behaviour.call.changed_arguments
            if not written and not same_bits(self._exchange.arguments[place], tensor):
                raise RejectedError("changed_input", f"it changed argument {place + 1}, which the original only reads")
        for name, weight in weights.items():
            if name not in self._behaviour.changed_weights and not same_bits(self._exchange.weights[name], weight):
                raise RejectedError("changed_weight", f"it changed `{name}`, which the original only reads")

    def results(self) -> list[torch.Tensor]:
        """Those of the last call, copied out of the candidate's reach."""
        shared = [
            *self._exchange.outputs,
            *(self._exchange.arguments[place] for place in self._behaviour.call.changed_arguments),
            *(self._exchange.weights[name] for name in self._behaviour.changed_weights),
        ]
        return [duplicate(tensor) for tensor in shared]

    def wall_ms(self, count: int) -> float:
        """How long that many calls take, by the clock of the judge's process."""
        self._card.synchronize()
        began = self._card.clock_ms()
        self._remote.ask(("repeat", count), self._limit_s)
        return self._card.clock_ms() - began


@contextlib.contextmanager
def visiting(remote: Remote, original: Original, card: Card, case: Case, aside: bool = False) -> Iterator[Visit]:
    """At its end the candidate's process has released its memory, which the check then needs."""
    behaviour = original.behaviour(case.shape, case.flipped)
    layout = Layout(behaviour.call, original.weight_types)
    card.release()
    with card.share(layout.size) as (buffer, handle):
        visit = Visit(remote, original, card, case, layout.over(buffer))
        try:
            request = ("enter", handle, layout, behaviour.call, behaviour.aliases, case.flipped, aside)
            names = remote.ask(request, remote.call_seconds)
            if not isinstance(names, dict) or not all(str(name) in original.weight_types for name in names.values()):
                raise RejectedError("patched", "its process named weights that the original does not have")
            visit.weight_names = names
            yield visit
        except BaseException:
            if remote.is_alive:
                with contextlib.suppress(RejectedError):
                    remote.ask(("leave",), remote.call_seconds)
            raise
        remote.ask(("leave",), remote.call_seconds)
