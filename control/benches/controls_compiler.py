"""The Compiler of a task with controls or a PTX source: ptxas or nvcc builds every cubin.

The baseline goes the same way as its candidates, so that a newer ptxas is never taken for a gain.
"""

import hashlib
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ...kernels.compile.flags import VIRTUAL_ARCH, for_arch
from ...kernels.compile.messages import Compiled as Report
from ...kernels.compile.messages import Entry
from ...kernels.compile.nvcc import escaped, wrapper
from ...kernels.compile.pool import MAX_LOG_CHARACTERS, interpret, usable_cores
from ...kernels.languages import language_built_by
from ...records.build import Build, CompileJob, CompilerInfo
from ...records.protocols import Compiler
from ...search.controls.acf import ACF
from ...search.controls.compilers import Compiled, PtxasError, nvcc, ptxas
from ...search.controls.toolchain import CompilerName, Tool, find_tool
from ...system.run import Cancellation
from ...system.scratch import write_atomically


class ControlsCompiler:
    """This compiler has its `front` turn a source into PTX, and builds the cubin with a tool that takes an ACF."""

    def __init__(self, front: Compiler, name: CompilerName, version: str | None) -> None:
        self.slots = front.slots
        self._front = front
        self._name: CompilerName = name
        self._version = version
        self._cores = threading.Semaphore(min(front.slots, usable_cores()))  # The front end may be a cluster.
        self._cancel = Cancellation()

    @property
    def tool(self) -> Tool:
        return find_tool(self._name, version=self._version)

    def probe(self, front: str = "nvrtc", python: str = "") -> CompilerInfo:
        tool, first = self.tool, self._front.probe(front, python)
        return first.replace(name=f"{first} with {tool.name}", version=tool.version, path=str(tool.path))

    def warm_up(self, slots: int) -> None:
        self._front.warm_up(slots)

    def compile(self, job: CompileJob, timeout_s: float) -> Build:
        if not language_built_by(job.front).takes_controls:  # A rewrite in a language that runs its own ptxas.
            return self._front.compile(job, timeout_s)
        source = job.sources.copy_of(job.sources.main)
        with self._cores:
            started = time.monotonic()
            if source.suffix == ".ptx":
                front = Build(status="ok", ptx=source.read_text(encoding="utf-8"))
            else:
                front = self._front.compile(job.replace(keep_ptx=True, controls=None), timeout_s)
            if front.status != "ok":
                return front
            try:
                built = self._build(job, front.ptx, max(0.001, timeout_s - (time.monotonic() - started)))
            except PtxasError as error:
                log = f"the compile ran past its limit of {timeout_s:g} s" if error.timed_out else error.log
                log = log.replace(str(job.sources.root), "")[:MAX_LOG_CHARACTERS] or f"error: {error.problem}"
                return Build(status="timeout" if error.timed_out else "compile_failed", log=log)
            seconds = time.monotonic() - started
        known = [each for each in (front.binary, *front.others) if each]
        entries = tuple(map(Entry, [each.entry for each in known] or job.kernels))
        symbols = tuple(known[0].symbols.values()) if known else job.symbols
        ptx = front.ptx if self._name == "ptxas" else ""
        build = interpret(Report(built.log, built.cubin, entries, symbols, ptx=ptx), job, seconds)
        if build.binary and known:  # Only the front end knew the arguments' types.
            pairs = zip((build.binary, *build.others), known, strict=True)
            binary, *others = (new.replace(signature=old.signature) for new, old in pairs)
            build = build.replace(binary=binary, others=tuple(others))
        return build.replace(command=built.command)

    def _build(self, job: CompileJob, ptx: str, timeout_s: float) -> Compiled:
        tool = self.tool
        acf = ACF(job.controls, tool.release) if job.controls else None
        shared = {"arch": job.arch, "acf": acf, "timeout": timeout_s, "tool": tool, "cancel": self._cancel}
        if self._name == "ptxas":
            is_ptx = job.sources.main.suffix == ".ptx"
            return ptxas(ptx, options=list(_for_ptxas(job.options, is_ptx)), **shared)
        text = wrapper(str(job.sources.copy_of(job.sources.main)), job.kernels)
        path = job.sources.root / f"mctl-{hashlib.sha256(text.encode()).hexdigest()[:12]}.cu"
        write_atomically(path, text.encode())
        include = (f"-I{_plainly_named(folder, job.sources.root)}" for folder in job.sources.header_folders[1:])
        options = for_arch(job.options, job.arch) if any(map(VIRTUAL_ARCH.fullmatch, job.options)) else job.options
        return nvcc(path, options=[*include, *escaped(options)], **shared)

    def close(self) -> None:
        self._cancel.cancel()
        self._front.close()


def _plainly_named(folder: Path, root: Path) -> Path:
    """nvcc hands its arguments to a shell, and splits them at commas. Any other name goes through a link."""
    if re.fullmatch(r"[\w/.+-]+", str(folder)):
        return folder
    link = root / f"mctl-include-{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
    with suppress(FileExistsError):
        link.symlink_to(folder)
    return link


def _for_ptxas(options: Sequence[str], all_of_them: bool) -> Iterator[str]:
    """The options that NVRTC would have passed on to its own ptxas."""
    for option in options:
        name, _, value = option.partition("=")
        if name in ("-Xptxas", "--ptxas-options"):
            yield from value.replace(",", " ").split()
        elif all_of_them or name.lstrip("-") in ("maxrregcount", "fmad", "lineinfo", "generate-line-info"):
            yield option
