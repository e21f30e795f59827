"""CUDA's row in the table of languages."""

import os
import re
from pathlib import Path

from ....records.errors import InputError
from ....records.rewrite import Rewrite
from ...compile.messages import Identity, Toolchain
from ...cpp.directives import code_only
from ...cpp.project_files import SOURCE_SUFFIXES
from .. import Language
from .model import CudaTarget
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

    def check_model_written(self, rewrite: Rewrite) -> None:
        """A compiler's errors quote what it reads, and they go back to the model."""
        code = code_only(rewrite.text.replace("\\\n", ""), keep_literals=True)
        for named in re.findall(r"^\s*(?:#|%:)\s*(?:include\w*|import|embed)\b\s*(.*?)\s*$", code, re.MULTILINE):
            if not re.fullmatch(r'["<][\w+-][\w./+-]*[">]', named) or ".." in named or f"{os.sep}." in named:
                fix = "include the toolkit's headers, or those in the target's folders, by a plain relative name"
                raise InputError.at(rewrite.name, "", f"a model's code cannot include {named[:80]}", fix)
