"""Where a kernel comes from, going by its name: a definition in the project, or a library."""

import ast
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from ...records.errors import InputError
from ...system.text import decode, read_bytes
from ..cpp.names import IDENTIFIER, demangle
from ..cpp.project_files import SOURCE_SUFFIXES, Neighbours
from ..cpp.source_file import SourceFile

_MOST_ENTRIES = 50_000
_MOST_FILE_BYTES = 2**21
_INNERMOST_BRACKETS = re.compile(r"<[^<>()]*>|\([^()]*\)")
# The first that matches at the start of a name. cuDNN and cuBLAS hold kernels of CUTLASS, so they come before it.
_LIBRARIES = {
    "PyTorch": r"(at|at_cuda_detail|c10|pytorch_flash)::|_ZN2at|fmha_cutlass|softmax_warp_|elementwise_kernel_with",
    "torch.compile": r"triton_(poi|red|per|tem|for|spl)_",
    "cuDNN": r"[\w:]*cudnn|implicit_convolve|(sm\d+_xmma|cutlass\w*::Kernel\d?<cutlass)\w*(fprop|dgrad|wgrad)",
    "cuBLAS": (
        r"[\w:]*cublas|.*\bcublasGem|nvjet_|sm\d+_xmma_gemm|(volta|turing|ampere|hopper)_\w*gemm|splitKreduce_kernel"
        r"|cutlass::Kernel\d?<cutlass_\d+_"
    ),
    "cuFFT": r"(regular|vector)_fft",
    "cuSPARSE": r"cusparse",
    "NCCL": r"nccl",
    "CUTLASS": r"cutlass::|_ZN7cutlass",
    "CUB or Thrust": r"(cub|thrust)::",
    "CuPy": r"cupy_",
}
# How the symbols of the largest libraries begin. A survey spends less on these, and keeps none of their large cubins.
LIBRARY_PREFIXES = (
    *("_ZN2at6native", "_ZN14at_cuda_detail", "_ZN13pytorch_flash", "_ZN5cudnn", "_ZN8cublasLt", "_ZN7cutlass7Kernel2"),
    *("nvjet_", "sm80_xmma_", "sm90_xmma_", "ampere_", "cudnn", "nccl"),
)


def readable(symbol: str) -> str:
    return demangle(symbol).replace("(anonymous namespace)::", "").removeprefix("void ")


def library_of(name: str) -> str | None:
    return next((library for library, pattern in _LIBRARIES.items() if re.match(pattern, name)), None)


def definitions(folder: Path, symbols: Collection[str]) -> dict[str, list[str]]:
    """Each symbol's `file:line`. There are several where a name alone does not tell which one ran."""
    wanted: dict[str, list[tuple[str, tuple[str, ...]]]] = defaultdict(list)
    for symbol in symbols:
        *scope, name = qualified_name(readable(symbol)).split("::")
        wanted[name].append((symbol, tuple(scope)))
    found: dict[str, list[str]] = {symbol: [] for symbol in symbols}
    for path in Neighbours([folder], _MOST_ENTRIES, (*SOURCE_SUFFIXES, ".py")).files if symbols else ():
        for name, scope, line in _kernels_in(path, wanted.keys()):
            for symbol, its_scope in wanted.get(name, ()):
                # The symbol of a Triton kernel, or of one that is extern "C", is its bare name.
                if symbol == name or scope == its_scope:
                    found[symbol].append(f"{path.relative_to(folder)}:{line}")
    return found


def qualified_name(name: str) -> str:
    """Without a return type, template arguments and parameters."""
    while (shorter := _INNERMOST_BRACKETS.sub("", name)) != name:
        name = shorter
    return name.strip().rpartition(" ")[2]


def _kernels_in(path: Path, names: Collection[str]) -> Iterator[tuple[str, tuple[str, ...] | None, int]]:
    """Each one's name, namespaces (None in Python) and line. A file is parsed only if it has one of the names."""
    try:
        data = read_bytes(path, most_bytes=_MOST_FILE_BYTES)
    except InputError:
        return
    if (b"jit" if path.suffix == ".py" else b"__global__") not in data:
        return
    if set(IDENTIFIER.findall(text := decode(data))).isdisjoint(names):
        return
    if path.suffix == ".py":
        yield from ((function.name, None, function.lineno) for function in _jit_functions(text))
        return
    for kernel in (source := SourceFile(path, text)).kernels:
        named = source.span(kernel.declarator) if kernel.declarator else kernel.span
        yield kernel.names[0], tuple(filter(None, kernel.scope)), named.line


def _jit_functions(text: str) -> Iterator[ast.FunctionDef]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
        if any(re.match(r"[\w.]*\bjit\b", ast.unparse(decorator)) for decorator in function.decorator_list):
            yield function
