"""`nvcc -cubin`, for a source with host code. It runs under a compile worker, and is killed with it."""

import io
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

from ...records.errors import InfrastructureError
from ...system.cuda_tools import chosen_tool, find_cuda_tool, in_nvcc_wheel, in_toolkits, on_path, pip_install
from ...system.run import run
from ..cpp.names import address_of, demangle, has_closure, split_list, split_overload, type_of
from ..pathfinder import by_pathfinder
from .flags import is_relocatable
from .messages import Compiled, Entry, Identity, Request

_ASK_SECONDS = 30.0  # Printing a version takes milliseconds; this allows for a cold network disk.
_QUESTIONS = ("--version", "--list-gpu-code")
_LOG_BYTES = 2**22
WRAPPER, _CUBIN, _PROBE = "mctl.cu", "mctl.cubin", "mctl_probe"
_PRIVATE = re.compile(r"_INTERNAL_\w+::")
_RUNTIME_KERNEL = re.compile(r".*Function properties for '\w*cuda_device_runtime\w*':\n.*\n?")
_FLAGS_FROM_ENVIRONMENT = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")  # They would add to what was approved.


def identify(_python: str = "") -> Identity:
    """The user's own toolkit comes before NVIDIA's wheel: it builds what they ship, and has their libraries' headers.

    Raises InfrastructureError.
    """
    chosen = os.environ.get("MCTL_NVCC")
    order = [on_path, in_toolkits, in_nvcc_wheel, by_pathfinder]
    for path in chosen_tool(chosen) if chosen else find_cuda_tool("nvcc", order):
        (status, version), (listed, codes) = (run([str(path), flag], _ASK_SECONDS) for flag in _QUESTIONS)
        if status == listed == 0 and (match := re.search(r"release [\d.]+, V([\d.]+)", version)):
            architectures = tuple(sorted(map(int, re.findall(r"sm_(\d+)", codes))))
            release = tuple(map(int, match[1].split(".")))
            return Identity(release, str(path), path.stat().st_size, architectures, program=str(path))
    why = f"{chosen} is not a working nvcc" if chosen else "none was found"
    # The release that is installed stays, since torch pins it.
    release = next((each.version for each in metadata.distributions(name="cuda-toolkit")), "13.*")
    install = f"{pip_install(sys.executable, bool(util.find_spec('pip')))} 'cuda-toolkit[nvcc]=={release}'"
    fix = f'run `{install}`, or set MCTL_NVCC to an nvcc. If the source has no host code, set compiler = "nvrtc"'
    raise InfrastructureError(f"this target needs nvcc, and {why}", fix)


def wrapper(source: str, kernels: Sequence[str], symbols: Sequence[str] = ()) -> str:
    """A template is built only if host code takes its address. Each probe's mangled name tells what a name became."""
    lines = [f'#include "{source}"', f"template <int, class mctl_type, mctl_type*> __device__ char {_PROBE};"]
    for number, kernel in enumerate(kernels):
        if has_closure(kernel):  # The source's own launch builds it.
            continue
        probe = f"template __device__ char {_PROBE}<{number}, {type_of(kernel)}, &{split_overload(kernel)[0]}>;"
        lines += ['#line 1 "kernel"', f"void* mctl_kept_{number} = (void*){address_of(kernel)}; {probe}"]
    for number, name in enumerate(symbols, start=len(kernels)):
        lines += ['#line 1 "symbols"', f"template __device__ char {_PROBE}<{number}, decltype({name}), &{name}>;"]
    return "\n".join([*lines, ""])


def escaped(options: Sequence[str]) -> list[str]:
    """nvcc reads a comma in a macro's value as the start of another macro."""
    return [option.replace(",", r"\,") if option.startswith("-D") else option for option in options]


def processor_seconds() -> float:
    """Of this process and the programs that it has run."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + used.ru_utime + used.ru_stime


class Nvcc(NamedTuple):
    """This is nvcc with one request's options, in a folder that holds the wrapper and links to the header folders."""

    request: Request
    folder: Path
    links: dict[str, str]

    def run(self, *arguments: str) -> tuple[int, str]:
        """Returns its exit status and its log."""
        options = [*(f"-I{link}" for link in self.links), *escaped(self.request.options)]
        environment = {key: value for key, value in os.environ.items() if key not in _FLAGS_FROM_ENVIRONMENT}
        with (self.folder / "log").open("w+b") as output:
            status = subprocess.call(
                [self.request.program, *options, *arguments],
                cwd=self.folder,
                stdout=output,
                stderr=output,
                env={**environment, "TMPDIR": "."},
            )
            output.seek(0)
            log = output.read(_LOG_BYTES).decode(errors="replace").strip()
        if status in (-signal.SIGKILL, -signal.SIGTERM) or "died due to signal 9" in log:
            os.killpg(0, signal.SIGKILL)  # No fault of the source: the pool sees a worker killed, and tries again.
        return status, re.sub(r"mctl-include-\d+", lambda link: self.links.get(link[0], link[0]), log)

    def compile(self, source: str, *options: str) -> Compiled:
        request, started = self.request, processor_seconds()
        keep = ["--keep"] if request.keep_ptx else []
        status, log = self.run("-cubin", "-Xptxas=-v", *keep, *options, source, "-o", _CUBIN)
        ptx = "".join(path.read_text(errors="replace") for path in self.folder.glob("*.ptx"))
        if status == 0 and is_relocatable(request.options):
            status, linker_log = self._link()
            log = f"{log}\n{linker_log}"
        if status != 0 or not (self.folder / _CUBIN).is_file():
            return Compiled(log or f"error: nvcc ended with status {status}", fault=_fault(log))
        cubin = (self.folder / _CUBIN).read_bytes()
        entries, symbols = _lowered(cubin, len(request.kernels), len(request.symbols))
        return Compiled(log, cubin, entries, symbols, ptx=ptx, processor_seconds=processor_seconds() - started)

    def _link(self) -> tuple[int, str]:
        """Replaces the cubin with one that is linked with the further sources and the device runtime."""
        parts = [(self.folder / _CUBIN).rename(self.folder / "mctl-0.cubin").name]
        for number, path in enumerate(self.request.linked, start=1):
            (self.folder / f"mctl-{number}.cu").write_bytes(os.fsencode(f'#include "{path}"\n'))
            parts.append(f"mctl-{number}.cubin")
            status, log = self.run("-cubin", f"mctl-{number}.cu", "-o", parts[-1])
            if status != 0:
                return status, log
        architecture = (each for each in self.request.options if each.startswith(("--gpu-arch", "--gpu-code")))
        linker = self._replace(request=self.request._replace(options=tuple(architecture)))
        status, log = linker.run("-dlink", "-cubin", "-Xnvlink=-v", *parts, "-o", _CUBIN)
        return status, _RUNTIME_KERNEL.sub("", log)


@contextmanager
def nvcc_for(request: Request) -> Iterator[Nvcc]:
    with tempfile.TemporaryDirectory(prefix="nvcc-", dir=request.scratch) as name:
        folder = Path(name)
        # nvcc hands its arguments to a shell, in double quotes. So no path of the user's is among them.
        links = {f"mctl-include-{number}": each for number, each in enumerate(request.include)}
        for link, target in links.items():
            (folder / link).symlink_to(target)
        (folder / WRAPPER).write_bytes(os.fsencode(wrapper(request.path, request.kernels, request.symbols)))
        yield Nvcc(request, folder, links)


def compile_with_nvcc(request: Request) -> Compiled:
    with nvcc_for(request) as nvcc:
        return nvcc.compile(WRAPPER)


def _fault(log: str) -> str | None:
    if re.search(r"^nvcc fatal\s*: (Unknown option|Value '.*' is not defined)", log, re.MULTILINE):
        return "flags"
    places = re.findall(r"^(.*)\(\d+\): error", log, re.MULTILINE)
    return places[0] if places and set(places) <= {"kernel", "symbols"} else None


def _lowered(cubin: bytes, kernels: int, symbols: int) -> tuple[tuple[Entry, ...], tuple[str, ...]]:
    from elftools.elf.elffile import ELFFile
    from elftools.elf.sections import SymbolTableSection

    tables = (each for each in ELFFile(io.BytesIO(cubin)).iter_sections() if isinstance(each, SymbolTableSection))
    names = {_PRIVATE.sub("", demangle(each.name)): each.name for table in tables for each in table.iter_symbols()}
    found: dict[int, Entry] = {}
    for text in names:
        if text.startswith(f"{_PROBE}<") and len(parts := split_list(text[len(_PROBE) + 1 : -1])) == 3:
            number, kind, address = parts
            # The demangler writes `&(f(int*))`, but `&a::f` in a namespace. An extern "C" entry is a bare name.
            named = address[2:-1] if address.startswith("&(") and address.endswith(")") else address[1:]
            forms = (named, named + kind.removeprefix("void "), named.partition("(")[0], named.rpartition("::")[2])
            found[int(number)] = Entry(next((names[form] for form in forms if form in names), ""), kind)
    entries = tuple(found.get(number, Entry("")) for number in range(kernels + symbols))
    return entries[:kernels], tuple(entry.name for entry in entries[kernels:])
