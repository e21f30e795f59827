"""Backends for tests: the real worker on a real GPU, or on the emulated driver."""

import re
import subprocess
import sys
import tempfile
from functools import cache
from hashlib import sha256
from pathlib import Path

import pytest
from platformdirs import user_cache_path

from mctl.cli.wiring import LocalBackend
from mctl.control.apply.compile_check import EMPTY_KERNEL
from mctl.kernels.cpp.names import address_of
from mctl.kernels.gpu.client import WorkerDevice
from mctl.records.errors import InfrastructureError
from mctl.system.scratch import write_atomically
from support.pytorch import HOST_CARD

HERE = Path(__file__).parent


@cache
def why_no_gpu():
    device = LocalBackend().device()
    try:
        device.probe()
    except InfrastructureError as error:
        return error.problem
    finally:
        device.close()
    return None


def require_gpu():
    if reason := why_no_gpu():
        pytest.skip(reason)


def host_library(text, *flags):
    """C++ as the emulated driver loads it, in place of a cubin."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-std=c++17", "-w", "-shared", "-fPIC", *flags, "-x", "c++", "-", "-o", "k.so"]
        subprocess.run(command, input=f'#include "{HERE / "host_cuda.h"}"\n{text}', text=True, cwd=folder, check=True)
        return Path(folder, "k.so").read_bytes()


class HostCompiler:
    """NVRTC gives the names, the signature and the errors; g++ gives the code."""

    def __init__(self, real):
        self.real = real
        self.slots, self.probe, self.warm_up = real.slots, real.probe, real.warm_up

    def close(self):
        """Its pool serves the next test too, and ends with this process."""

    def compile(self, job, timeout_s):
        build = self.real.compile(job, timeout_s)
        if build.status != "ok" or job.kernel == EMPTY_KERNEL:  # That one only shows that a file compiles.
            return build
        # On disk, since many tests start mctl in a process of its own.
        key = repr((job.sources.digest, job.kernels, job.symbols, job.options, (HERE / "host_cuda.h").read_text()))
        kept = user_cache_path("mctl-tests") / sha256(key.encode()).hexdigest()
        if not kept.exists():
            write_atomically(kept, self.library(job, build.binary, build.others))
        return build.model_copy(update={"cubin": kept.read_bytes()})

    def library(self, job, binary, others):
        main = job.sources.copy_of(job.sources.main)
        kernels = {name: f"&{name}" for name in re.findall(r"__global__ void (mctl_\w+)", main.read_text())}
        kernels |= {each.entry: address_of(name) for each, name in zip((binary, *others), job.kernels, strict=True)}
        # Host code is never run, and its launches are not C++.
        lines = [re.sub(r"<<<.*?>>>|(?ms:^int main\([^\n]*\{\n.*?^\})", "", main.read_text()), 'extern "C" {']
        lines += (f"void launch_{e}(void** a, dim3* s) {{ run_grid({k}, a, s); }}" for e, k in kernels.items())
        lines += (f"size_t symbol_{s}[] = {{(size_t)&{name}, sizeof {name}}};" for name, s in binary.symbols.items())
        defines = [option for option in job.options if option.startswith("-D")]
        defines += (f"-I{folder}" for folder in job.sources.header_folders)
        text = "\n".join([*lines, "}"])
        if re.search("__syncthreads|__shfl_xor_sync|extern __shared__", text):
            defines.append("-DCOOPERATIVE")
            text = re.sub(r"extern __shared__ (\w+) (\w+)\[\]", r"\1* \2 = (\1*)fibers::dynamic_shared", text)
        return host_library(text, "-O1", f"-I{HERE / 'host_include'}", *defines)


class NoSanitizer(WorkerDevice):
    """The sanitizer and the profiler take seconds to start, so only their own tests use them."""

    def probe(self):
        super().probe()
        self._info = self._info.model_copy(update={"sanitizer": None, "has_profiler": False})
        return self._info

    def profiler_command(self, candidate):
        raise InfrastructureError("this test has no profiler")

    def conditions(self):
        """Tests share the card with each other, which is no obstacle to what they show."""
        return super().conditions().model_copy(update={"utilization_percent": None})

    def waited_seconds(self):
        return 0.0


class GpuBackend(LocalBackend):
    def compiler(self, slots=None):
        return super().compiler(slots or 4)

    def device(self):
        return NoSanitizer(self.compiler(1))


@cache
def _pool(slots):
    return LocalBackend().compiler(slots)


class EmulatedBackend(LocalBackend):
    pytorch_card = HOST_CARD
    mctl_command = (sys.executable, "-P", str(HERE / "emulated_mctl.py"))

    def compiler(self, slots=None):
        return HostCompiler(_pool(slots or 1))

    def device(self):
        return NoSanitizer(self.compiler(1), [sys.executable, "-P", str(HERE / "emulated_driver.py")])
