"""Compiler flags: as NVRTC takes them, and which of them can only change the code."""

import re
import shlex
from collections.abc import Iterable, Sequence

# Flags whose value may be written as the next word, and what joins the two.
_JOINED = {"-D": "", "-U": "", "-I": ""} | dict.fromkeys(
    (
        "-Xptxas",
        "--ptxas-options",
        "-arch",
        "--gpu-architecture",
        "-maxrregcount",
        "--maxrregcount",
        "-std",
        "--std",
        "-Xcompiler",
        "-ccbin",
        "-rdc",
        "--relocatable-device-code",
    ),
    "=",
)
VIRTUAL_ARCH = re.compile(r"-arch=compute_(\d{2,3})")
NVCC_ONLY = re.compile(r"--?(expt-relaxed-constexpr|(expt-)?extended-lambda|Xcompiler|ccbin|arch)(=.*)?")
RELOCATABLE = re.compile(r"(?:-rdc|--relocatable-device-code)=(true|false)")
_FOR_PTXAS = ("-Xptxas", "--ptxas-options")
AFTER_THE_HEADERS = ("--maxrregcount", "-maxrregcount", *_FOR_PTXAS)
"""How those flags begin that cannot change what a header means."""
# nvcc hands its arguments to a shell: a macro in double quotes, and ptxas's options with no quotes at all.
_MACRO = re.compile(r'-[DU](?:[^$`\\\n"]|"[\w ./+:=%,@-]*")+')
_CODE_ONLY = re.compile(
    r"\d+|-O\d|-[wGv]|-arch=compute_\d+|"
    r"--?(expt-relaxed-constexpr|expt-extended-lambda|extended-lambda|"
    r"define-macro|undefine-macro|std|maxrregcount|use_fast_math|ftz|prec-div|prec-sqrt|fmad|restrict|lineinfo|"
    r"generate-line-info|device-debug|dopt|extra-device-vectorization|default-device|device-as-default-execution-space|"
    r"device-int128|device-float128|builtin-move-forward|builtin-initializer-list|disable-warnings|diag-suppress|"
    r"diag-warn|diag-error|minimal|split-compile|Ofast-compile|Ofc|jump-table-density|opt-level|verbose|dlcm|dscm|"
    r"def-load-cache|def-store-cache|warn-spills|warn-on-spills|warn-lmem-usage|allow-expensive-optimizations|"
    r"register-usage-level|minnctapersm|maxntid|rdc|relocatable-device-code"
    r")(=[\w.,=+-]+)?"
)


def split_flags(text: str) -> list[str]:
    """NVRTC rejects nvcc's -O levels, which only ever applied to host code, so they are dropped."""
    flags: list[str] = []
    for word in shlex.split(text):
        if flags and flags[-1] in _JOINED:
            flags[-1] += _JOINED[flags[-1]] + word
        elif word not in ("-O0", "-O1", "-O2", "-O3"):
            flags.append(word)
    # The probes that find a kernel's name and signature are variable templates, which came with C++14.
    return [re.sub(r"^(--?std=c\+\+)(03|11)$", r"\g<1>14", flag) for flag in flags]


def virtual_arch(flags: Iterable[str], arch: str) -> str | None:
    """The older architecture whose PTX these flags make the code for `arch` from, such as `compute_80`."""
    named = [int(match[1]) for flag in flags if (match := VIRTUAL_ARCH.fullmatch(flag))]
    own = arch.removeprefix("sm_")
    return f"compute_{named[-1]}" if named and own.isdecimal() and named[-1] < int(own) else None


def for_arch(flags: Sequence[str], arch: str) -> tuple[str, ...]:
    """All the options of a compile for `arch`."""
    virtual, others = virtual_arch(flags, arch), (flag for flag in flags if not VIRTUAL_ARCH.fullmatch(flag))
    return f"--gpu-architecture={virtual or arch}", *([f"--gpu-code={arch}"] if virtual else []), *others


def is_relocatable(flags: Iterable[str]) -> bool:
    """Whether they ask for separable compilation, whose code has to be linked."""
    return [match[1] for flag in flags if (match := RELOCATABLE.fullmatch(flag))][-1:] == ["true"]


def macros_of(flags: Iterable[str]) -> dict[str, str]:
    """The macros that these flags leave defined."""
    macros: dict[str, str] = {}
    for flag in flags:
        name, has_value, value = flag[2:].partition("=")
        if flag.startswith("-D"):
            macros[name] = value if has_value else "1"
        elif flag.startswith("-U"):
            macros.pop(name, None)
    return macros


def beyond_compiling(flags: Iterable[str]) -> list[str]:
    """Those not known to be harmless. Some flags write files or run programs, and each release adds more."""

    def harmless(flag: str) -> bool:
        name, _, value = flag.partition("=")
        if name in _FOR_PTXAS:  # With no value of its own, it would take the next argument.
            return all(map(_CODE_ONLY.fullmatch, re.split("[, ]+", value.strip(", "))))
        return bool(_MACRO.fullmatch(flag) or _CODE_ONLY.fullmatch(flag))

    return [flag for flag in dict.fromkeys(flags) if not harmless(flag)]
