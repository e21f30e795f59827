"""Cubins on disk, shared by all of a user's projects. A cache that cannot be read or written is only slower."""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TYPE_CHECKING

from ...system.scratch import write_atomically
from .messages import Identity

if TYPE_CHECKING:  # The project's Python keeps the parts of a build here, and may not have pydantic.
    from ...records.build import Build, CompileJob

MAX_BYTES = 2 * 2**30
_FORMAT = 3
_CHECKSUM_BYTES = 32


def cache_key(job: CompileJob, compiler: Identity) -> str:
    parts = (_FORMAT, job.sources.digest, job.kernels, job.symbols, job.options, job.arch, job.keep_ptx, job.front)
    parts += tuple(call.model_dump_json() for call in job.calls)
    parts += (compiler.version, compiler.release, compiler.variables, compiler.library_bytes)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class CubinCache:
    """A folder of builds and their parts. A build's file holds a checksum, one line of JSON and the cubin."""

    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self.folder = folder
        self._max_bytes = max_bytes
        self._in_flight: dict[str, Future[Build]] = {}
        self._wrote = False

    def get_or_build(self, key: str, build: Callable[[], Build]) -> Build:
        """One that is under way is waited for, so that configurations which differ only in their launch share it."""
        mine: Future[Build] = Future()
        if (shared := self._in_flight.setdefault(key, mine)) is mine:
            try:
                if (found := self.get(key)) is None:
                    found = build()
                    self.put(key, found)
                mine.set_result(found)
            except Exception as error:
                mine.set_exception(error)
            finally:
                del self._in_flight[key]
        return shared.result()

    def get(self, key: str) -> Build | None:
        from ...records.build import Build

        if (body := self.read(key)) is None:
            return None
        record, _, cubin = body.partition(b"\n")
        return Build.model_validate_json(record).replace(cubin=cubin, cached=True)

    def put(self, key: str, build: Build) -> None:
        if build.status == "ok" and build.reusable:
            self.write(key, build.model_dump_json(exclude={"cubin"}).encode() + b"\n" + build.cubin)

    def read(self, key: str) -> bytes | None:
        try:
            data = (self.folder / key).read_bytes()
            os.utime(self.folder / key)
        except OSError:
            return None
        checksum, body = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        return body if hashlib.sha256(body).digest() == checksum else None

    def write(self, key: str, body: bytes) -> None:
        self._wrote = True
        with contextlib.suppress(OSError):
            write_atomically(self.folder / key, hashlib.sha256(body).digest() + body, mode=0o600)

    def trim(self) -> None:
        """Drop the files unused for longest, down to the limit."""
        if not self._wrote:
            return
        with contextlib.suppress(OSError):
            files = sorted(((path.stat(), path) for path in self.folder.iterdir()), key=lambda each: -each[0].st_mtime)
            total = 0
            for stat, path in files:
                total += stat.st_size
                if total > self._max_bytes:
                    path.unlink()
