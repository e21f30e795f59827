"""Finding and installing the optimizer, NVIDIA's `compileiq` package. Nothing here imports it."""

import importlib.util
import re
import shlex
import sys
import sysconfig
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from ...records.errors import InfrastructureError
from ...system.locks import in_turn
from ...system.run import Cancellation, run
from .releases import Download, cache_folder
from .toolchain import CompilerName, find_tool

PACKAGE = "compileiq"
VERSION = "1.1.0"
# Its Linux wheels: x86-64 and AArch64 for each of Python 3.11 to 3.14.
WHEEL_SHA256 = (
    "86724b74f57943fd09c211ebd6837c3291ed891b1d5bb1110ba0ab1f2ed97b15",
    "51cae36207a1e801989b3d2f8919614bf28392afe897000cc1c36599774271d5",
    "668e4f265fee3fbb04c10a592d8a1025561e5c181f2c182a6db9e52ab0758d0d",
    "c5639875b479192c39e987522d11d1d3e15495ccfc90a9afba125a81afe28423",
    "882e6a720516be8202127a2093c65369aae160feaa84c30473425eee62a93f00",
    "0a107b4341a01b8c460dabd205a71b5f0a2863835e54793489d40d6de5b3bb30",
    "176cced3c75fae2031a184b2c80bf5f37946f12b3767f5c6a7318cab3bb57dbe",
    "ffb588f3d8fc1f0e9dda31ea95d9466371671b52cb194b261aa57cf23deabc80",
)
# Ask and tell arrived in this release.
OLDEST_RELEASE = (1, 1)
# For each run of pip. The dependencies are some hundreds of megabytes.
INSTALL_TIMEOUT_S = 1800.0
INSTALL_FIX = (
    f"run `{shlex.quote(sys.executable)} -c 'import mctl.search; mctl.search.install_core()'`, "
    f"or pip install {PACKAGE}=={VERSION}; NVIDIA's licence applies"
)
# pip says what went wrong in its last lines.
_QUOTED_CHARACTERS = 1500


@dataclass(frozen=True)
class Core:
    """A core is an installed optimizer. `folder` is the entry of the import path that holds it."""

    version: str
    folder: Path


def private_folder() -> Path:
    # Its native modules fit one Python on one kind of processor, and a home folder may be shared by several.
    return cache_folder() / f"{PACKAGE}-{VERSION}-{sysconfig.get_config_var('SOABI')}"


def find_core() -> Core | None:
    """The optimizer that this Python could import, if it is new enough, or else our private copy."""
    # The current folder is left out: it may be a repository that the user has not read.
    for folder in [*(Path(entry) for entry in sys.path if Path(entry).is_absolute()), private_folder()]:
        for found in metadata.distributions(name=PACKAGE, path=[str(folder)]):
            if tuple(map(int, re.findall(r"\d+", found.version)[:2])) >= OLDEST_RELEASE:
                return Core(found.version, folder)
    return None


def core_download() -> Download | None:
    """What `install_core` would download, or None if the optimizer is installed. This uses no network."""
    if find_core():
        return None
    what = f"NVIDIA CompileIQ {VERSION} (SHA-256 pinned), and the open-source packages that it needs, Ray among them"
    return Download(what, "the package index that pip is set to use", private_folder())


def install_core(*, cancel: Cancellation | None = None) -> Path:
    """Install the optimizer into a private folder, unless it is installed, and say where it is.

    Calling this accepts NVIDIA's licence. Nothing else in the library downloads the optimizer.
    """
    if core := find_core():
        return core.folder
    folder = private_folder()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with in_turn(folder.parent / "install.lock"):
            if not find_core():
                with tempfile.TemporaryDirectory(prefix="install-", dir=folder.parent) as scratch:
                    _install(Path(scratch), folder, cancel)
    except OSError as error:
        problem = f"cannot install into {folder}: {error.strerror}"
        raise InfrastructureError(problem, "make room, or set XDG_CACHE_HOME to another folder") from None
    return folder


def _install(scratch: Path, folder: Path, cancel: Cancellation | None) -> None:
    def step(*command: str) -> None:
        status, log = run(command, INSTALL_TIMEOUT_S, cancel=cancel, folder=scratch, scratch=scratch)
        if status != 0:
            how = f"it took over {INSTALL_TIMEOUT_S:g} s" if status is None else log.strip()[-_QUOTED_CHARACTERS:]
            raise InfrastructureError(
                f"cannot install {PACKAGE} {VERSION}: {how}",
                "check the network and pip's index, and that this is Python 3.11 to 3.14 with glibc 2.34 or later",
            )

    python = sys.executable
    if importlib.util.find_spec("pip") is None:  # As in an environment that uv made.
        step(python, "-m", "venv", "venv")
        python = str(scratch / "venv/bin/python")
    pip = (python, "-m", "pip", "--disable-pip-version-check", "--no-input", "--quiet")
    hashes = " ".join(f"--hash=sha256:{each}" for each in WHEEL_SHA256)
    (scratch / "pin.txt").write_text(f"{PACKAGE}=={VERSION} {hashes}\n")
    # Two steps, because pip checks the hashes of every package or of none. Wheels alone, so that no setup.py runs.
    step(*pip, "download", "--only-binary=:all:", "--no-deps", "--require-hashes", "-r", "pin.txt", "--dest", "wheel")
    step(*pip, "install", "--only-binary=:all:", "--target", "site", *map(str, scratch.glob("wheel/*.whl")))
    if folder.exists():
        folder.rename(scratch / "damaged")
    (scratch / "site").rename(folder)


def functional() -> bool:
    """Whether the optimizer and a ptxas that takes controls are both installed. Starts and downloads neither."""
    return find_core() is not None and _describe("ptxas")[0]


def versioninfo() -> str:
    """A line each on the optimizer, ptxas, nvcc and the cache: what was found, or what to do about it."""
    core = find_core()
    optimizer = f"{core.version} ({core.folder})" if core else f"not installed. Fix: {INSTALL_FIX}"
    lines = [f"{PACKAGE} {optimizer}", _describe("ptxas")[1], _describe("nvcc")[1], f"downloads go to {cache_folder()}"]
    return "\n".join(lines)


def _describe(name: CompilerName) -> tuple[bool, str]:
    try:
        return True, str(find_tool(name))
    except InfrastructureError as error:
        return False, f"{error.problem}. Fix: {error.fix}"
