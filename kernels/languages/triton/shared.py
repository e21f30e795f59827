"""What Triton has built for a specialisation, kept in the cubin cache for every shape that specialises alike."""

# pyright: reportMissingImports=false

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, compile

from ...compile.cache import CubinCache
from ...compile.messages import Request


@dataclass(frozen=True, eq=False)
class Kernel:
    """As much of Triton's `CompiledKernel` as assembling and launching it takes."""

    name: str
    ptx: str
    signature: dict[str, str]
    metadata: dict[str, Any]


class SharedBuilds:
    """These are the parts of one request's build. New ones reach the cache only through `keep`."""

    def __init__(self, request: Request) -> None:
        self._cache = CubinCache(Path(request.cache))
        self._source_key = request.source_key
        self._new: dict[str, bytes] = {}

    def compile(self, source: ASTSource, target: GPUTarget, options: Mapping[str, object]) -> Kernel:
        """Stands for `triton.compile`, which the JIT calls once it has specialised a call."""

        def build() -> bytes:
            built = compile(source, target=target, options=dict(options))
            return json.dumps([built.name, built.asm["ptx"], built.metadata._asdict()], default=str).encode()

        name, ptx, metadata = json.loads(self.part((source.hash(), source.constants, sorted(options.items())), build))
        return Kernel(name, ptx, source.signature, metadata)

    def part(self, inputs: object, build: Callable[[], bytes]) -> bytes:
        key = hashlib.sha256(repr((self._source_key, inputs)).encode()).hexdigest()
        if (found := self._cache.read(key)) is None:
            found = self._new[key] = build()
        return found

    def keep(self) -> None:
        for key, body in self._new.items():
            self._cache.write(key, body)
