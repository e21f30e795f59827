"""Nsight Compute's command: finding it, what to ask of it, and why it refuses."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ...records.errors import InfrastructureError, InputError
from ...system.cuda_tools import find_cuda_tool, in_first_toolkit, on_path
from ...system.run import capture
from ..pathfinder import by_pathfinder
from .instructions import BY_INSTRUCTION
from .metrics import METRICS

IMPORT_SECONDS = 120.0  # A report of thousands of launches takes about a minute.
_INSTALLS = Path("/opt/nvidia/nsight-compute")
_RAW_CSV = ("--csv", "--page", "raw", "--print-units", "base")
_TOTALS = tuple(metric.name for metric in METRICS.values() if metric.collected)
ALL_METRICS = tuple(dict.fromkeys((*_TOTALS, *BY_INSTRUCTION)))
_LACKING = r"Failed to find metric|unrecognised option"
_PROGRAM_FAILED = r"application returned an error|Target application terminated|does not exist or is not an executable"

# What ncu prints, what that means, and what to do.
_REFUSALS = (
    (
        r"ERR_NVGPUCTRPERM",
        "the driver does not let this user read the GPU's performance counters (ERR_NVGPUCTRPERM)",
        "profile as root (in a container, with --cap-add SYS_ADMIN), or have an administrator put `options nvidia "
        "NVreg_RestrictProfilingToAdminUsers=0` in a file under /etc/modprobe.d and reboot",
    ),
    (
        r"driver resource was unavailable|ResourceUnavailable",
        "another tool holds the GPU's performance counters",
        "pause it while profiling; for DCGM, run `dcgmi profile --pause`",
    ),
    (
        r"InterprocessLock|lock file",
        "Nsight Compute cannot take its lock file",
        "let the other profile end, or set TMPDIR to a folder of your own",
    ),
    (
        r"ERR_NVCMPGPU|Profiling is not supported|not supported on the underlying platform",
        "Nsight Compute cannot profile this GPU",
        "use a version that lists it under `ncu --list-chips`, on a machine with direct access to the card",
    ),
    (
        r"LibraryNotLoaded|failed to connect to the CUDA driver|[Ii]ncompatible|not compatible with Nsight",
        "Nsight Compute cannot use this machine's driver",
        "use the version that came with the driver's CUDA toolkit; a sandbox or a container may also hide the counters",
    ),
    (
        _LACKING,
        "this version of Nsight Compute lacks a metric or an option",
        "install a newer one, or profile with `ncu --set full -o REPORT` and read that with `mctl profile --from`",
    ),
)


def find_ncu() -> str:
    """Raises InfrastructureError."""
    for path in find_cuda_tool("ncu", [on_path, in_first_toolkit, _installed_alone, by_pathfinder]):
        if "node_modules" not in path.resolve().parts:  # npm-check-updates installs a command of the same name.
            return str(path)
    fix = "install it with the CUDA toolkit, and put `ncu` on the PATH or set CUDA_HOME"
    raise InfrastructureError("Nsight Compute (ncu) was not found", fix)


def _installed_alone(name: str) -> list[Path]:
    return [folder / name for folder in sorted(_INSTALLS.glob("*"), reverse=True)]


def ncu_arguments(
    ncu: str, entries: Sequence[str], csv_file: Path | str, metrics: Sequence[str] = ALL_METRICS
) -> tuple[str, ...]:
    """Profiles one launch for each of `entries`, which are kernels' names in the cubin. Append the program.

    The profiler's own messages go to `csv_file` too.
    """
    names = list(dict.fromkeys(entries))
    wanted = names[0] if len(names) == 1 else f"regex:^({'|'.join(map(re.escape, names))})$"
    return (
        ncu,
        *("--config-file", "off"),  # A config.ncu-cfg in the project could add to what was approved.
        *("--clock-control", "none"),
        *("--kernel-name-base", "mangled", "--kernel-name", wanted),
        *("--launch-count", str(len(entries))),
        *("--metrics", ",".join(metrics)),
        *_RAW_CSV,
        *(("--print-kernel-base", "mangled") if len(names) > 1 else ()),
        *(("--print-metric-instances", "details") if set(metrics) - set(_TOTALS) else ()),
        *("--log-file", str(csv_file)),
    )


def _errors(output: str) -> list[str]:
    return [line.partition("==ERROR==")[2].strip() for line in output.splitlines() if "==ERROR==" in line]


def refusal(output: str) -> InfrastructureError | None:
    """Why the profiler gave no counters, if its output says. A failure of the program itself is not a refusal."""
    errors = _errors(output)
    for pattern, problem, fix in _REFUSALS:
        if any(re.search(pattern, line) for line in errors):
            return InfrastructureError(problem, fix)
    if other := next((line for line in errors if line and not re.search(_PROGRAM_FAILED, line)), None):
        return InfrastructureError(f"Nsight Compute failed: {other[:300]}", "try `ncu` on a small program of your own")
    return None


def program_failure(output: str) -> str | None:
    """What the log says of a program that failed under the profiler."""
    found = (line for line in _errors(output) if re.search(_PROGRAM_FAILED, line))
    return next((line[0].lower() + line[1:200].rstrip(".") for line in found), None)


def fewer_metrics(output: str, asked: Sequence[str]) -> tuple[str, ...] | None:
    """What to ask for after a refusal, if asking for less may help. A Jetson or a DGX Spark has no DRAM counters."""
    errors = "\n".join(_errors(output))
    if any(re.search(pattern, errors) for pattern, _, _ in _REFUSALS if pattern != _LACKING):
        return None
    words = set(re.findall(r"\w+", errors)) if re.search(_LACKING, errors) else set()
    unknown = {name for name in asked if name.removeprefix("group:").partition(".")[0] in words}
    if any("dram" in name for name in unknown):
        unknown |= {name for name in asked if "dram" in name}
    fewer = tuple(name for name in asked if (name not in unknown if unknown else name in _TOTALS))
    return fewer if 0 < len(fewer) < len(asked) else None


def import_report(path: Path) -> str:
    """The raw page of a .ncu-rep. Nothing runs on a GPU."""
    try:
        ncu = find_ncu()
    except InfrastructureError as error:
        fix = f"{error.fix}; or export it where it was made, with `ncu --import {path.name} --csv --page raw`"
        raise InfrastructureError(f"only Nsight Compute can open {path}, and it was not found", fix) from None
    command = (ncu, "--import", str(path.absolute()), *_RAW_CSV)
    try:
        # From the root, where there is no config.ncu-cfg: older versions have no option to ignore one.
        done = capture(command, IMPORT_SECONDS, folder=Path("/"))
    except subprocess.TimeoutExpired:
        problem = f"Nsight Compute did not read it in {IMPORT_SECONDS:.0f} s"
        raise InputError.at(path, "", problem, "export fewer launches, with --kernel-name or --launch-count") from None
    except OSError as error:
        raise InfrastructureError(f"cannot run {ncu}: {error.strerror}", "install Nsight Compute again") from None
    if done.returncode:
        said = (done.stdout + done.stderr).decode(errors="replace").replace("==ERROR==", "").strip()
        problem = f"Nsight Compute cannot read it: {said.splitlines()[-1].strip()[:300] if said else 'no reason given'}"
        raise InputError.at(path, "", problem, "copy it again, or use an ncu at least as new as the one that wrote it")
    return done.stdout.decode(errors="replace")
