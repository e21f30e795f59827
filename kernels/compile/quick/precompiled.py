"""NVRTC's quick build: the toolkit's headers are compiled once in each worker, and the whole source follows them."""

import os
from pathlib import Path

from ..flags import AFTER_THE_HEADERS
from ..messages import Compiled, Request
from ..nvrtc import compile_with_nvrtc, toolkit_folders

MAX_KEPT = 3  # One for each set of options. That of cooperative groups takes 145 MB.

_made: dict[str, dict[tuple[str, ...], Path | None]] = {}
"""For the latest source, by the options. A precompiled header serves only the process that made it."""


def compile_after_headers(request: Request) -> Compiled:
    """Its processor seconds leave out what is done once."""
    names = (name for name in request.headers if any(Path(folder, name).is_file() for folder in toolkit_folders()))
    headers = "".join(f"#include <{name}>\n" for name in names) + "#pragma nv_hdrstop\n"
    # A precompiled header holds only for the same options, so the tuned macros become lines that follow it.
    tuned = [each for each in request.options if each.startswith("-D") and _name(each) in request.tuned_macros]
    macros = "".join(f"#define {_name(each)} {each.partition('=')[2]}\n" for each in tuned)
    plain = request._replace(options=tuple(each for each in request.options if each not in tuned))
    if (stored := _precompiled(plain, headers)) is None:
        return compile_with_nvrtc(request)
    source = f"{headers}{macros}#line 1\n".encode() + Path(request.path).read_bytes()
    compiled = compile_with_nvrtc(plain._replace(options=(*plain.options, f"--use-pch={stored}")), source)
    log = "\n".join(line for line in compiled.log.splitlines() if "using precompiled header" not in line)
    return compiled._replace(log=log)


def _name(option: str) -> str:
    return option[2:].partition("=")[0]


def _precompiled(request: Request, headers: str) -> Path | None:
    """None where NVRTC cannot make one."""
    if request.scratch not in _made:
        _made.clear()
    made = _made.setdefault(request.scratch, {})
    key = tuple(each for each in request.options if not each.startswith(AFTER_THE_HEADERS))
    if key not in made and len(made) < MAX_KEPT:
        path = Path(request.scratch, f"mctl-{os.urandom(8).hex()}.pch")
        alone = request._replace(kernels=(), symbols=(), options=(*key, f"--create-pch={path}"))
        made[key] = path if compile_with_nvrtc(alone, headers.encode()).cubin is not None and path.exists() else None
    return made.get(key)
