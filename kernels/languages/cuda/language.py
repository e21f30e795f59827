"""CUDA's row in the table of languages."""

from pathlib import Path

from ....records.rewrite import Rewrite
from ...compile.messages import Identity, Toolchain
from ...cpp.project_files import SOURCE_SUFFIXES
from ...cpp.source import SourceTree
from ...target.model import Target
from .. import Language
from .model import CudaTarget
from .named_files import require_harmless_macros, require_harmless_names
from .reader import CudaReader

# NVRTC reads its other headers, such as cuda_bf16.h, in about the time that loading a precompiled one takes.
_HEAVY = ("cooperative_groups", "cuda/", "cub/", "thrust/")


def _identify_nvcc(_python: str) -> Identity:
    from ...compile.nvcc import identify

    return identify()


class Cuda(Language):
    """CUDA C++, and PTX."""

    name = CudaTarget.language
    label = "CUDA"
    reader = CudaReader
    suffixes = (".cu", ".cuh")
    toolchains = (
        Toolchain("nvrtc", "NVRTC", "mctl.kernels.compile.nvrtc:compile_with_nvrtc", quick="nvrtc-quick", heavy=_HEAVY),
        Toolchain("nvrtc-quick", "NVRTC", "mctl.kernels.compile.quick.precompiled:compile_after_headers"),
        Toolchain("nvcc", "nvcc", "mctl.kernels.compile.nvcc:compile_with_nvcc", _identify_nvcc, quick="nvcc-quick"),
        Toolchain("nvcc-quick", "nvcc", "mctl.kernels.compile.quick.reduced:compile_reduced", _identify_nvcc),
    )
    comment = "//"
    fence = "cuda"
    rewrite_approach = "source rewrite"
    takes_controls = True
    patcher = "mctl.kernels.patch.cuda.patcher:CudaPatcher"

    def claims(self, source: Path, kernel: str) -> bool:
        return source.suffix in (*SOURCE_SUFFIXES, ".ptx")

    def check_model_written(self, rewrite: Rewrite, base: SourceTree) -> None:
        require_harmless_names(rewrite, base)

    def check_model_keys(self, rewrite: Rewrite, base: Target, target: Target) -> None:
        require_harmless_macros(rewrite, base, target)
