"""The key of a target file that is likely to mend an error of the compiler's."""

import re

_FIXES = {
    r"(torch|ATen|c10)/\S+: No such file|cannot open source file \"(torch|ATen|c10)/": (
        "no PyTorch was found: activate its environment, or add to `include` the folders that this prints: "
        'python -c "import sysconfig, torch.utils.cpp_extension as t; print(t.include_paths(), '
        "sysconfig.get_path('include'))\""
    ),
    r"Python\.h: No such file": "install your Python's headers (python3-dev), or add their folder to `include`",
    r"Undefined reference to|Unresolved extern function": (
        "the kernel calls device code of another file: list that file under `link`"
    ),
    r"requires separate compilation|__cudaCDP|cudaLaunchDevice": (
        'the source launches kernels from device code: add "-rdc=true" to `flags`'
    ),
    r"--expt-relaxed-constexpr": 'add "--expt-relaxed-constexpr" to `flags`, as your build does',
    r"--(expt-)?extended-lambda": 'add "--extended-lambda" to `flags`, as your build does',
    r"identifier \"[A-Z][A-Z0-9_]+\" is undefined": (
        "if your build defines that name, give it a value in `flags`, as in -DNAME=1, or list it under [params]"
    ),
    r"too much shared data": "give [baseline] the values that you ship, or move the array to `shared_bytes`",
}


def likely_fix(log: str, arch: str) -> str | None:
    """`arch` is what the baseline was built for."""
    if re.search(r"(not supported on|cannot be compiled for|requires) (\.target|architecture)", log):
        if arch[-1].isdigit() and int(arch.removeprefix("sm_")) >= 90:
            return f'if the instruction is one that only {arch}a has, add "-arch={arch}a" to `flags`'
        return f"{arch} lacks that instruction: use a GPU that has it, and name its architecture with -arch in `flags`"
    return next((fix for error, fix in _FIXES.items() if re.search(error, log)), None)
