"""L1: from a configuration to a built copy. Every build starts clean, since make cannot see that a variable changed."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from ...records.base import Configuration
from ...records.errors import InfrastructureError, InputError
from ...records.trial import Outcome, TrialStatus
from ...system.threads import in_background
from .scheduler import CommandResult, Scheduler
from .snapshot import Snapshot, WorkingCopy, digest_of
from .stale_files import stale_files
from .target import CommandTarget, places

MAX_LOG_CHARACTERS = 4000
_PARALLEL = re.compile(r"-j\d*|--jobs(=\d+)?|--parallel|ninja")
_CORES_OF_A_PARALLEL_BUILD = 4  # Few builds keep more than this busy from start to end.


class TrialFailedError(Exception):
    """A configuration failed by its own fault."""

    def __init__(self, status: TrialStatus, detail: str, log: str = "") -> None:
        super().__init__(detail)
        self.outcome = Outcome(status=status, detail=detail, log=log[-MAX_LOG_CHARACTERS:])

    @classmethod
    def of(cls, done: CommandResult, status: TrialStatus, limit: str) -> "TrialFailedError":
        if done.status is None:
            return cls("timeout", f"{done.ending} ([budget] {limit})", done.output)
        return cls(status, f"{done.ending}: {done.gist}", done.output)


@dataclass(frozen=True)
class BuiltCopy:
    """A built copy is a working copy in which the build has succeeded."""

    copy: WorkingCopy
    outputs: str | None
    """A digest of what the build wrote."""
    seconds: float | None
    log: str


@dataclass
class _Shared:
    built: Future[BuiltCopy]
    users: int = 0


@contextmanager
def disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot work in the scratch copy: {error}"
        raise InfrastructureError(problem, "free some space, or set TMPDIR to a larger disk") from None


class Builds:
    """This builds a target's configurations side by side, for callers on any thread."""

    def __init__(
        self,
        target: CommandTarget,
        snapshot: Snapshot,
        scheduler: Scheduler,
        limit_s: float,
        rehearse_run: Callable[[WorkingCopy, Configuration, int], None],
    ) -> None:
        """`rehearse_run` runs the benchmark for its files alone."""
        self._rehearse_run = rehearse_run
        self._finding_stale = threading.Lock()
        self._stale: frozenset[str] | None = None
        self._target, self._snapshot, self._scheduler, self._limit_s = target, snapshot, scheduler, limit_s
        table, cores = target.file.command, len(os.sched_getaffinity(0))
        parallel = any(_PARALLEL.fullmatch(word) for each in table.build or () for word in each.split())
        self.slots = max(1, cores // _CORES_OF_A_PARALLEL_BUILD) if parallel else cores
        self._cores = threading.Semaphore(self.slots)
        self._guard = threading.Lock()
        self._shared: dict[str, _Shared] = {}
        # Configurations that differ only in the arguments of their run can use one build.
        reused = target.inputs(places(table.run)) - target.inputs({*places(table.build), *target.sites})
        self._idle_kept = 2 * self.slots if reused else 0

    def fresh_copy(self, params: Configuration, generation: int) -> WorkingCopy:
        with self._finding_stale, disk_errors():
            if self._stale is None:
                self._stale = stale_files(self._target, self._snapshot.path, partial(self._rehearse, generation))
        return self._copy(params, self._stale, generation)

    def _copy(self, params: Configuration, without: Collection[str], generation: int) -> WorkingCopy:
        with self._scheduler.file_work(generation), disk_errors():
            texts = {**self._target.sources, **self._target.edited(params)}
            return WorkingCopy(self._snapshot, texts, bool(self._target.file.command.build), without)

    def _rehearse(
        self, generation: int, params: Configuration, without: Collection[str], with_run: bool
    ) -> WorkingCopy:
        copy = self._copy(params, without, generation)
        command = self._target.build(params)
        if command and self._scheduler.execute(command, copy, self._limit_s, generation).status != 0:
            return copy
        copy.note_build()
        if with_run:
            self._rehearse_run(copy, params, generation)
        return copy

    def fresh(self, params: Configuration, generation: int) -> BuiltCopy:
        """The caller's own, to close. Raises TrialFailedError."""
        with self._cores:
            copy = self.fresh_copy(params, generation)
            try:
                return self._build(copy, params, generation)
            except BaseException:
                copy.close()
                raise

    def begin(self, params: Configuration, generation: int) -> None:
        """Start a build that `shared` will ask for. Until it does, that counts as a user."""
        with self._guard:
            self._entry(params, generation).users += 1

    @contextmanager
    def shared(self, params: Configuration, generation: int, begun: bool = False) -> Iterator[BuiltCopy]:
        with self._guard:
            entry = self._entry(params, generation)
            if not (begun and entry.users):
                entry.users += 1
        try:
            yield entry.built.result()
        finally:
            with self._guard:
                entry.users -= 1
                idle = [key for key, each in self._shared.items() if not each.users]
                dropped = [self._shared.pop(key).built for key in idle[: max(0, len(idle) - self._idle_kept)]]
            for built in (each for each in dropped if not each.exception()):
                with self._scheduler.file_work(None):
                    built.result().copy.close()

    def _entry(self, params: Configuration, generation: int) -> _Shared:
        key = repr((generation, self._target.build(params), self._target.overrides(params)))
        entry = self._shared.pop(key, None) or _Shared(in_background(lambda: self.fresh(params, generation)))
        self._shared[key] = entry  # Last, as the most recently used.
        return entry

    def _build(self, copy: WorkingCopy, params: Configuration, generation: int) -> BuiltCopy:
        target = self._target
        if not (command := target.build(params)):
            return BuiltCopy(copy, None, None, "")
        done = self._scheduler.execute(command, copy, self._limit_s, generation)
        if done.status != 0:
            raise TrialFailedError.of(done, "compile_failed", "compile_seconds")
        with self._scheduler.file_work(generation), disk_errors():
            outputs = copy.note_build()
        if outputs is None and target.varies_build:
            problem = f"it wrote no file in the copy, so no parameter can have taken effect ({done.gist})"
            fix = "list old outputs under `exclude`, or force a rebuild (make -B), and write inside the folder"
            raise InputError.at(target.path, "command.build", problem, fix)
        return BuiltCopy(copy, outputs, done.seconds, done.output[-MAX_LOG_CHARACTERS:])

    def fingerprint(self, built: BuiltCopy, params: Configuration) -> str:
        """Equal only if all that a run could read is equal. That includes the sources, which it may compile itself."""
        target = self._target
        return digest_of((built.outputs, target.overrides(params), target.run(params), target.check(params)))[:16]
