"""The judge's process. It makes the data, holds the reference and gives the verdicts, and imports no candidate."""

# pyright: reportMissingImports=false

import contextlib
import importlib.metadata
import math
import statistics
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from ....records.errors import InfrastructureError, InputError, MctlError
from ....system.quotes import quoted
from ..messages import Facts, Failure, Probed, Problem, Timed
from .card import Card, Reading, exit_if_spoiled
from .channel import LOG_CHARACTERS, Channel, RejectedError, Subject, Trying
from .check import check
from .inputs import FIRST_SEED
from .original import Case, Original
from .probes import DOMAIN_PROBES, LISTED, PROBES, Probe, sparing
from .sources import is_out_of_memory, tf32_allowed, trace
from .tensors import same_bits
from .visit import Remote, visiting

_CONTEXT_BYTES = 2**30
_MOST_SLOTS = 32
_FEW_SAMPLES = 3
_REDRAWS = 3
_SLOW_CALL_MS = 100
_BEHIND = 1.1
_SHAPE_BUDGET_MS = 250
_BYTES_HANDLED_PER_MS = 2.5e8  # A sample's data is drawn, copied three times and compared.
_HOLD_MARGIN_MS = 0.5
_LONGEST_FIRST_HOLD_MS = 20  # The call before it allocated its memory, and may have compiled.
_HOLD_ATTEMPTS = 3
_WARM_UPS = (5, 6)  # Or the host's caches are cold, which slows torch.compile's wrapper most. Their number is secret.
_HOST_SHARE, _COLD_HOST_MS = 0.1, 20  # Cold caches cannot matter for a host's time that is under or over these.
_PICK_SPREAD = 1.25  # A sample that is this much faster than all others is always the one that is checked.


def serve(channel: Channel, card_type: Callable[[], Card]) -> None:
    problem, call_seconds, widen = channel.receive()
    torch.set_grad_enabled(False)
    try:
        card = card_type()
        with _blaming_the_file(problem):
            judge = Judge(card, Original(problem, card, widen), channel, call_seconds)
            facts = judge.facts(len(problem.shapes))
    except MctlError as error:
        channel.send(error)
        return
    card.release()
    channel.send(facts)
    while True:
        verb, subject, *arguments = channel.receive()
        candidate = Channel.of(channel.descriptors[0])
        try:
            with candidate.socket, _blaming_the_file(problem):
                reply = judge.answer(verb, subject, candidate, arguments)
        except MctlError as error:
            reply = error
        exit_if_spoiled(card)
        card.release()
        channel.send(reply)


@contextlib.contextmanager
def _blaming_the_file(problem: Problem) -> Iterator[None]:
    try:
        yield
    except MctlError:
        raise
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error):
            fix = "free the GPU's memory, or use smaller shapes"
            raise InfrastructureError(f"{problem.original.path} does not fit the GPU's memory", fix) from None
        what = f"it raised {type(error).__name__}\n{quoted(trace(error)[-LOG_CHARACTERS:].strip())}"
        fix = f"make `{problem.original.name}` run on what `{problem.inputs}` returns, in {sys.executable}"
        raise InputError.at(problem.original.path, "", what, fix) from None


class Judge:
    """`evaluate` and `probe` are the requests that mctl may make about a candidate."""

    def __init__(self, card: Card, original: Original, client: Channel, call_seconds: float) -> None:
        self._card, self._original, self._client, self._call_seconds = card, original, client, call_seconds
        self._meaningful: dict[tuple[int, str], bool] = {}
        self._synchronising: set[tuple[int, int]] = set()
        """By the subject's number and the shape."""
        self._shape: int | None = None

    def facts(self, shapes: int) -> Facts:
        behaviours = [self._original.behaviour(shape) for shape in range(shapes)]
        self._card.release()
        # A load makes a second copy of the inputs, and so does a compiler that tries kernels.
        load_bytes = 2 * max(behaviour.peak_bytes for behaviour in behaviours) + _CONTEXT_BYTES
        try:
            triton = importlib.metadata.version("triton")
        except importlib.metadata.PackageNotFoundError:
            triton = getattr(sys.modules.get("triton"), "__version__", "")
        return Facts(
            str(torch.__version__),
            triton,
            self._card.device,
            self._card.name,
            *tf32_allowed(),
            training=self._original.training.value,
            weights=self._original.weight_types,
            changed_weights=tuple(dict.fromkeys(name for each in behaviours for name in each.changed_weights)),
            calls=tuple(behaviour.call for behaviour in behaviours),
            slots=max(1, min(_MOST_SLOTS, self._card.free_bytes() // load_bytes)),
        )

    def answer(self, verb: str, subject: Subject, channel: Channel, arguments: Sequence[object]) -> object:
        try:
            return getattr(self, verb)(Remote(subject, channel, self._call_seconds), *arguments)
        except RejectedError as error:
            return replace(error.failure, shape=self._shape)
        except torch.cuda.OutOfMemoryError:
            return Failure("out_of_memory", "the GPU's memory did not hold both it and its check", shape=self._shape)

    def _case(self, shape: int, probe: Probe = LISTED, flipped: bool = False) -> Case:
        self._shape = shape
        return Case(shape, FIRST_SEED if probe.integers else self._card.secrets.getrandbits(62), probe, flipped)

    def evaluate(
        self, remote: Remote, shapes: Sequence[int], samples: int, rival_ms: Mapping[int, float], lower_precision: bool
    ) -> Timed:
        readings = {shape: self._time(remote, shape, samples, rival_ms.get(shape), lower_precision) for shape in shapes}
        return Timed(
            {shape: tuple(map(_sample_ms, taken)) for shape, taken in readings.items()},
            any((remote.subject.number, shape) in self._synchronising for shape in shapes),
        )

    def _time(self, remote: Remote, shape: int, samples: int, rival_ms: float | None, consent: bool) -> list[Reading]:
        """Every sample has new data. Only once the visit is over is one of them checked, so none shows which."""
        key, call = (remote.subject.number, shape), self._original.behaviour(shape).call
        readings: list[Reading] = []
        picked, results, least, overtaken = self._case(shape), [], math.inf, 0
        with visiting(remote, self._original, self._card, picked) as visit:
            reading, may_be_cold = visit.sample(picked, 0), False
            hold_ms = min(_hold_for(reading), _LONGEST_FIRST_HOLD_MS)
            while not _are_enough(readings, samples, rival_ms, call.least_bytes):
                case = self._case(shape)
                device_ms = min(each.device_ms for each in (reading, *readings))
                may_be_cold |= _HOST_SHARE * device_ms < reading.host_ms < _COLD_HOST_MS
                warm_ups = self._card.secrets.choice(_WARM_UPS) if may_be_cold else 0
                reading = visit.sample(case, 0 if key in self._synchronising else hold_ms, warm_ups=warm_ups)
                overtaken = overtaken + 1 if reading.overtaken else 0
                hold_ms = _hold_for(reading) + 4 * _HOLD_MARGIN_MS * overtaken
                if overtaken == _HOLD_ATTEMPTS:
                    self._synchronising.add(key)
                if not overtaken:
                    readings.append(reading)
                    if (rank := _sample_ms(reading) * self._card.secrets.uniform(1, _PICK_SPREAD)) < least:
                        results.clear()
                        picked, results, least = case, visit.results(), rank
                elif overtaken > _HOLD_ATTEMPTS:
                    raise RejectedError("patched", "its process reported a hold where there was none")
            claimed_ms = statistics.median(map(_sample_ms, readings))
            believed = (rival_ms is not None and claimed_ms >= rival_ms) or visit.bears_out(claimed_ms)
        self._judge(remote, picked, results, consent)
        if not believed:
            detail = f"its process reported {claimed_ms:.3g} ms a call, and the judge's own clock showed far more"
            raise RejectedError("patched", detail)
        return readings

    def _call(
        self, remote: Remote, case: Case, calls: int = 1, hold_ms: float = _LONGEST_FIRST_HOLD_MS, aside: bool = False
    ) -> tuple[list[torch.Tensor], dict[str, str]]:
        """The results of the last of some calls, which is on that case, and how its weights were matched."""
        with visiting(remote, self._original, self._card, case, aside) as visit:
            for _ in range(calls - 1):
                visit.sample(self._case(case.shape, case.probe, case.flipped), hold_ms, keep=True)
            visit.sample(case, hold_ms)
            return visit.results(), visit.weight_names

    def _judge(
        self, remote: Remote, case: Case, results: list[torch.Tensor], consent: bool, lossy: bool = False
    ) -> bool | None:
        """Whether it needed the consent to lower precision, or None if the case decides nothing. Empties `results`.

        `lossy` says that it has needed the consent before.
        """
        verdict, what = check(self._original, case, results)
        results.clear()
        for _ in range(_REDRAWS if case.probe == LISTED else 0):
            if verdict == "undecided":  # On this draw the original's own result is mostly rounding error.
                case = self._case(case.shape, LISTED, case.flipped)
                verdict, what = check(self._original, case, self._call(remote, case)[0])
        if verdict == "right":
            return False
        if verdict == "undecided" and case.probe != LISTED:
            return None
        detail = f"{case.probe.name}, {what}"
        may_be_rounding = lossy or case.probe == LISTED or case.probe.tests_precision
        if (verdict == "lower_precision" and may_be_rounding) or case.probe.range_only:
            if consent:
                return True
            raise RejectedError("lower_precision", detail)
        if case.probe == LISTED and not case.flipped:
            self._find_cause(remote, case.shape)
        raise RejectedError("wrong" if case.probe.weights == "same" else "ignores_weights", detail)

    def _passes(self, remote: Remote, case: Case, hold_ms: float, aside: bool = False) -> bool:
        results, _ = self._call(remote, case, 2, hold_ms, aside)
        return check(self._original, case, results)[0] in ("right", "lower_precision")

    def _find_cause(self, remote: Remote, shape: int) -> None:
        """Raise a better reason than `wrong`, if further calls show one."""
        if (
            self._card.has_streams
            and self._passes(remote, self._case(shape), 0)
            and not self._passes(remote, self._case(shape), _LONGEST_FIRST_HOLD_MS)
        ):
            raise RejectedError("other_stream", "it reads its inputs without waiting for the current stream")
        count = len(self._original.behaviour(shape).call.outputs)
        with visiting(remote, self._original, self._card, self._case(shape)) as visit:
            earlier: list[torch.Tensor] = []
            for _ in range(3):
                visit.sample(self._case(shape), 0)
                outputs = visit.results()[:count]
                if earlier and all(map(same_bits, outputs, earlier)) and any(map(_holds_a_result, outputs)):
                    raise RejectedError("kept_result", "it returns the same values for other data")
                earlier = outputs

    def probe(self, remote: Remote, shapes: Sequence[int], consent: bool, fatal: Collection[str]) -> Probed:
        """`fatal` names the probes that ended an earlier judge. The original meets all before the candidate does."""
        usable = {shape: self._usable_probes(shape, fatal) for shape in shapes}
        tables = [Probe(f"with another `{name}`", table=name, integers=True) for name in self._original.tables()]
        tables = [probe for probe in tables if self._has_meaning(shapes[0], probe, fatal)]
        value = self._original.training.value
        can_flip = value is not None and all(self._has_meaning(shape, None, fatal) for shape in shapes)
        outcomes, names = [], {}
        for shape in shapes:
            for probe in (LISTED, *usable[shape]):
                case = self._case(shape, probe)
                results, names = self._call(remote, case, 3 if probe == LISTED else 1, _HOLD_MARGIN_MS)
                outcomes.append(self._judge(remote, case, results, consent, any(outcomes)))
        training = () if value is None else (value,)
        follows_stream = not self._card.has_streams
        with contextlib.suppress(RejectedError):
            follows_stream = follows_stream or all(
                self._passes(remote, self._case(shape), _LONGEST_FIRST_HOLD_MS, aside=True) for shape in shapes
            )
        with contextlib.suppress(RejectedError):
            if can_flip and remote.is_alive:
                for shape in shapes:  # Other weights too, or running statistics of 0 and 1 would hide a step.
                    for probe in (LISTED, *(probe for probe in usable[shape] if probe.weights == "other")):
                        case = self._case(shape, probe, flipped=True)
                        self._judge(remote, case, self._call(remote, case)[0], any(outcomes), any(outcomes))
                training = (False, True)
        # It may have a table built in. It then does not follow that weight, and its drop-in demands the checked one.
        built_in = {probe.table for probe in tables if not self._follows(remote, shapes[0], probe)}
        names = {own: name for own, name in names.items() if name not in built_in}
        return Probed(len(outcomes) - outcomes.count(None), training, names, any(outcomes), follows_stream)

    def _usable_probes(self, shape: int, fatal: Collection[str]) -> list[Probe]:
        """An argument with a domain is spared, so that it does not cost the other arguments their probes."""
        inputs = self._original.inputs(shape)

        def works(probe: Probe) -> bool:
            return self._has_meaning(shape, probe, fatal)

        floats, failed = inputs.floats, [probe for probe in DOMAIN_PROBES if not works(probe)]
        bounded = [
            place
            for place in (floats if len(floats) > 1 else ())
            if not all(works(sparing(probe, floats, [at for at in floats if at != place])) for probe in failed)
        ]
        probes = list(PROBES)
        if 0 < len(bounded) < len(floats):
            probes = [probe if works(probe) else sparing(probe, floats, bounded) for probe in probes]
        return list(filter(works, [*probes, *inputs.own_probes()]))

    def _follows(self, remote: Remote, shape: int, probe: Probe) -> bool:
        with contextlib.suppress(RejectedError):
            return remote.is_alive and self._passes(remote, self._case(shape, probe), _HOLD_MARGIN_MS)
        return False

    def _has_meaning(self, shape: int, probe: Probe | None, fatal: Collection[str]) -> bool:
        """Whether the original works on a probe, or for None with the other value of `training`."""
        name = probe.name if probe else "training"
        if name not in fatal and (shape, name) not in self._meaningful:
            self._client.send(Trying(name))
            try:
                if probe:
                    works = self._original.has_meaning(Case(shape, FIRST_SEED, probe))
                else:
                    works = bool(self._original.behaviour(shape, flipped=True))
            except Exception:
                works = False
            exit_if_spoiled(self._card)
            self._client.send(Trying(None))
            self._meaningful[shape, name] = works
        return self._meaningful.get((shape, name), False)


def _sample_ms(reading: Reading) -> float:
    return max(reading.device_ms, reading.host_ms)


def _hold_for(reading: Reading) -> float:
    return 2 * reading.queued_ms + _HOLD_MARGIN_MS


def _are_enough(readings: Sequence[Reading], samples: int, rival_ms: float | None, moved_bytes: int) -> bool:
    if not readings:
        return False
    least_ms = min(map(_sample_ms, readings))
    if len(readings) >= samples or least_ms > _SLOW_CALL_MS:
        return True
    behind = rival_ms is not None and least_ms > _BEHIND * rival_ms
    spent_ms = len(readings) * (least_ms + moved_bytes / _BYTES_HANDLED_PER_MS)
    return len(readings) >= _FEW_SAMPLES and (behind or spent_ms > _SHAPE_BUDGET_MS)


def _holds_a_result(output: torch.Tensor) -> bool:
    """A constant is no earlier call's result."""
    values = output.reshape(-1)
    return (
        not same_bits(values[1:], values[:-1]) if len(values) > 1 else not same_bits(values, torch.zeros_like(values))
    )
