"""A visit is the judge's use of a candidate's process on one shape, through a buffer that both can reach."""

# pyright: reportMissingImports=false

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .card import Card, Reading
from .channel import Channel, RejectedError, Subject, kill_session
from .original import Case, Original
from .tensors import Exchange, Layout, duplicate, same_bits, span, tensors_among
from .tolerance import is_exact

_DEATH_SECONDS = 5.0
_MEMORY_SECONDS = 30.0  # For a process to take or release its memory.
_WALL_MS = 8  # Of calls back to back, which dwarfs the cost of a request.
_WALL_FACTOR = 1.5
_WALL_SLACK_MS = 2
_WALL_ATTEMPTS = 8  # A busy host makes some of them slow. A false timer makes them all slow.
_MOST_REPEATS = 400
_RESTORE_MS, _RESTORED_BYTES_PER_MS = 0.01, 1e8  # To put back a tensor of integers that a call writes.
_CROWDING_BYTES = 2**27
_CROWDING_CALLS = 200


class Remote:
    """The remote is a candidate's process as the judge sees it."""

    def __init__(self, subject: Subject, channel: Channel, call_seconds: float) -> None:
        self.subject, self._channel, self.call_seconds = subject, channel, call_seconds
        self.is_alive = True

    def ask(self, request: tuple[object, ...], timeout_s: float) -> Any:  # noqa: ANN401 - any JSON
        try:
            return self._channel.ask_candidate(request, timeout_s)
        except RejectedError as error:
            if error.failure.fault in ("hung", "crashed") or request == ("leave",):
                self.is_alive = False  # It must let go of the buffer before that is freed.
                if not self._channel.has_hung_up():
                    kill_session(self.subject.pid)
                    self._channel.has_hung_up(_DEATH_SECONDS)
            raise


class Visit:
    """A visit gives the candidate one case after another, and sees that it leaves its inputs and weights alone."""

    def __init__(self, remote: Remote, original: Original, card: Card, case: Case, exchange: Exchange) -> None:
        self._remote, self._original, self._card, self._exchange = remote, original, card, exchange
        self._behaviour = original.behaviour(case.shape, case.flipped)
        self._limit_s = remote.call_seconds + 4 * self._behaviour.seconds
        self._may_compile = case.flipped or case.shape not in remote.subject.loaded_shapes
        self._calls = 0
        self.weight_names: dict[str, str] = {}

    def sample(self, case: Case, hold_ms: float, keep: bool = False, warm_ups: int = 0) -> Reading:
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
            reply = self._remote.ask(
                ("sample", hold_ms, keep, first, warm_ups), (1 + warm_ups) * limit_s + hold_ms / 1000
            )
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

    def bears_out(self, claimed_ms: float) -> bool:
        """Time calls back to back by this process's clock. One comes first, so that a slow one is not repeated."""
        most = 1 if self._behaviour.call.changed_arguments else _MOST_REPEATS
        call, weights = self._behaviour.call, self._exchange.weights
        written = [self._exchange.arguments[place] for place in call.changed_arguments]
        written += [weights[name] for name in self._behaviour.changed_weights]
        claimed_ms += sum(_RESTORE_MS + each.nbytes / _RESTORED_BYTES_PER_MS for each in written if is_exact(each))
        for count in sorted({1, min(math.ceil(_WALL_MS / claimed_ms), most)}):
            limit_ms = _WALL_FACTOR * count * claimed_ms + _WALL_SLACK_MS
            for attempt in range(_WALL_ATTEMPTS):
                wall_ms = _wall_ms(self._card, self._remote.ask, ("repeat", count), self._limit_s)
                if wall_ms <= limit_ms * (_crowding(self._card) if attempt else 1):
                    break
            else:
                return False
        return True


def _wall_ms(card: Card, work: Callable[..., object], *arguments: object) -> float:
    card.synchronize()
    began = card.clock_ms()
    work(*arguments)
    card.synchronize()
    return card.clock_ms() - began


def _crowding(card: Card) -> float:
    """How much other programs on the card stretch a run of calls. A single short call fits between their turns."""
    data = torch.empty(_CROWDING_BYTES if card.has_streams else 0, dtype=torch.uint8, device=card.device)

    def fill(count: int = 1) -> None:
        for _ in range(count):
            data.zero_()

    single_ms = min(card.time(lambda: None, fill, lambda: None, 1, False).device_ms for _ in range(3))
    return max(1, _wall_ms(card, fill, _CROWDING_CALLS) / (_CROWDING_CALLS * single_ms))


@contextlib.contextmanager
def visiting(remote: Remote, original: Original, card: Card, case: Case, aside: bool = False) -> Iterator[Visit]:
    """At its end the candidate's process has released its memory, which the check then needs."""
    behaviour = original.behaviour(case.shape, case.flipped)
    layout = Layout(behaviour.call, original.weight_types)
    card.release()
    with card.share(layout.size) as (buffer, handle):
        visit = Visit(remote, original, card, case, layout.over(buffer))
        try:
            request = ("enter", handle, layout, behaviour.call, behaviour.aliases, behaviour.changed_weights)
            names = remote.ask((*request, case.flipped, aside), _MEMORY_SECONDS)
            if not isinstance(names, dict) or not all(str(name) in original.weight_types for name in names.values()):
                raise RejectedError("patched", "its process named weights that the original does not have")
            visit.weight_names = names
            yield visit
        except BaseException:
            if remote.is_alive:
                with contextlib.suppress(RejectedError):
                    remote.ask(("leave",), _MEMORY_SECONDS)
            raise
        else:
            remote.ask(("leave",), _MEMORY_SECONDS)
