"""The judge as a task uses it: under the card's lock, with candidates loaded on demand, and with results as records."""

import hashlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TypeVar

from ...records.device import Measurement
from ...records.trial import Outcome, TrialStatus
from ...system.quotes import quoted
from ..target.space import Shape
from .client import Judge, Loaded
from .messages import Code, Facts, Failure, Fault, KernelTime, Probed

T = TypeVar("T")
_LINE_CHARACTERS = 300
_STATUSES: Mapping[Fault, TrialStatus] = {
    "raised": "compile_failed",
    "crashed": "crashed",
    "hung": "timeout",
    "out_of_memory": "launch_failed",
}


def fingerprint_of(code: Code) -> str:
    return hashlib.sha256(repr((code.text, code.name, code.keywords, code.mode)).encode()).hexdigest()[:16]


class PyTorchDevice:
    """This checks and times code on some of a problem's shapes, which go by their places. Any thread may call it."""

    def __init__(
        self,
        judge: Judge,
        shapes: Sequence[Shape],
        exclusive: Callable[[], AbstractContextManager[None]],
        load_seconds: float,
    ) -> None:
        self._judge = judge
        self._shapes = shapes
        self._exclusive = exclusive
        self._load_seconds = load_seconds
        self._loaded: dict[tuple[str, tuple[int, ...]], Loaded] = {}
        self._guard, self._users, self._lock = threading.Lock(), 0, ExitStack()
        self._synchronising: set[str] = set()
        self._kernels: dict[tuple[str, int], tuple[KernelTime, ...]] = {}

    @contextmanager
    def _on_the_card(self) -> Iterator[None]:
        """Loading launches kernels too, so other tasks keep off for as long as any of our threads is at work."""
        with self._guard:
            if not self._users:
                self._lock.enter_context(self._exclusive())
            self._users += 1
        try:
            yield
        finally:
            with self._guard:
                self._users -= 1
                if not self._users:
                    self._lock.close()

    def start(self) -> Facts:
        with self._on_the_card():
            return self._judge.start(self._load_seconds)

    def load(self, code: Code, shapes: Sequence[int], limit_s: float | None = None) -> float | Outcome:
        """The seconds that it took, or how it failed. It stays loaded until `unload` or `keep_only`."""
        with self._on_the_card():
            loaded = self._load(code, shapes, limit_s)
        return self._failed(loaded) if isinstance(loaded, Failure) else loaded.seconds

    def _load(self, code: Code, shapes: Sequence[int], limit_s: float | None = None) -> Loaded | Failure:
        key = fingerprint_of(code), tuple(shapes)
        if not ((loaded := self._loaded.get(key)) and loaded.is_alive):
            if isinstance(loaded := self._judge.load(code, shapes, limit_s or self._load_seconds), Failure):
                return loaded
            self._loaded[key] = loaded
        return loaded

    def _with(self, code: Code, shapes: Sequence[int], work: Callable[[Loaded], T | Failure]) -> T | Outcome:
        with self._on_the_card():
            loaded = self._load(code, shapes)
            found = loaded if isinstance(loaded, Failure) else work(loaded)
        return self._failed(found) if isinstance(found, Failure) else found

    def _failed(self, failure: Failure) -> Outcome:
        where = (
            f", on {self._shapes[failure.shape].label}" if failure.shape is not None and len(self._shapes) > 1 else ""
        )
        status = _STATUSES.get(failure.fault, "wrong")
        last = failure.log.strip().rpartition("\n")[2][:_LINE_CHARACTERS] if failure.fault == "raised" else ""
        said = f": {quoted(last)}" if last else ""
        return Outcome(status=status, detail=f"{failure.detail}{where}{said}", log=failure.log)

    def measure(
        self,
        code: Code,
        shapes: Sequence[int],
        samples: int,
        rival_ms: Mapping[int, float] | None = None,
        lower_precision: bool = False,
    ) -> Measurement | Outcome:
        """An outcome is a failure."""
        timed = self._with(
            code, shapes, lambda it: self._judge.evaluate(it, shapes, samples, rival_ms, lower_precision)
        )
        if isinstance(timed, Outcome):
            return timed
        if timed.synchronises:
            self._synchronising.add(fingerprint_of(code))
        own = {self._shapes[at].label: timed.samples_ms[at] for at in shapes if self._shapes[at].timed}
        return Measurement(status="ok", samples_ms=own)

    def synchronises(self, code: Code) -> bool:
        """Whether it waited for the GPU when it was measured."""
        return fingerprint_of(code) in self._synchronising

    def probe(self, code: Code, shapes: Sequence[int], lower_precision: bool) -> Probed | Outcome:
        return self._with(code, shapes, lambda it: self._judge.probe(it, shapes, lower_precision))

    def kernels(self, code: Code, shape: int) -> tuple[KernelTime, ...]:
        """Empty if they cannot be had."""
        if (key := (fingerprint_of(code), shape)) not in self._kernels:
            with self._on_the_card():
                self._kernels[key] = self._judge.kernels(code, shape, self._load_seconds)
        return self._kernels[key]

    def ask(self, code: Code, function: str, limit_s: float) -> object | Outcome:
        """What a function of the guest makes of this code, on the first shape."""
        return self._with(code, range(len(self._shapes)), lambda it: self._judge.ask(it, function, 0, limit_s))

    def unload(self, code: Code) -> None:
        self._unload(lambda fingerprint: fingerprint == fingerprint_of(code))

    def keep_only(self, codes: Collection[Code]) -> None:
        kept = set(map(fingerprint_of, codes))
        self._unload(lambda fingerprint: fingerprint not in kept)

    def _unload(self, is_meant: Callable[[str], bool]) -> None:
        for key in [*self._loaded]:
            if is_meant(key[0]) and (loaded := self._loaded.pop(key, None)):
                self._judge.unload(loaded)

    def interrupt(self) -> None:
        self._judge.interrupt()

    def close(self) -> None:
        self._judge.close()
