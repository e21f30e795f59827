"""The kernel that measures the tensor cores. Few kernels need that ceiling, so it is built only when one does."""

from pathlib import Path
from typing import NamedTuple

from ...records.build import CompileJob
from ...records.errors import InfrastructureError
from ...records.protocols import Compiler
from ...system.scratch import Scratch
from ..compile.cubin import first_error
from ..cpp.source import SourceTree
from ..limits import capability

ENTRY = "mctl_tensor_rate"
ROUNDS = 256  # About half a millisecond on an H100: long beside a launch, too short to heat the card.
HALVES = 0x2C002C00  # Twice 1/16.
_COMPILE_SECONDS = 60.0


class TensorInstruction(NamedTuple):
    """This is the instruction that the kernel uses on some cards."""

    name: str
    warp_flops: int
    """Of one warp in one round."""


_OWN = {75: TensorInstruction("mma.sync", 16 * 2 * 16 * 8 * 8), 90: TensorInstruction("wgmma", 4 * 2 * 16 * 128 * 16)}
_USUAL = TensorInstruction("mma.sync", 16 * 2 * 16 * 8 * 16)


def tensor_instruction(arch: str) -> TensorInstruction:
    return _OWN.get(capability(arch), _USUAL)


def build_tensor_rate(compiler: Compiler, arch: str) -> bytes:
    """Raises InfrastructureError."""
    scratch = Scratch()
    try:
        sources = SourceTree.read(Path(__file__).with_suffix(".cu"), ()).write(scratch.path, {})
        job = CompileJob(sources=sources, kernel=ENTRY, arch="sm_90a" if capability(arch) == 90 else arch)
        build = compiler.compile(job, _COMPILE_SECONDS)
    finally:
        scratch.remove()
    if build.status != "ok":
        problem = f"the kernel that measures the tensor cores does not compile for {arch}: {first_error(build.log)}"
        raise InfrastructureError(problem, "see `mctl doctor` for the compiler in use")
    return build.cubin
