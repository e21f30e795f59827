"""The page that says where a program's time went."""

import shlex
import signal
from collections.abc import Iterator

from ...records.program import MOST_SIZES, KernelShare, ProgramProfile
from ..task import markdown as md

_LISTED_KERNELS = 20
_NAME_CHARACTERS = 60
_MOSTLY = {
    "kernels": "Kernels take the largest part of the run.",
    "copies": "The program mostly waits on copies. Move less data, or overlap it with kernels, before you tune.",
    "host": "The program mostly waits on its host or its disk, with the GPU idle. Look there before you tune.",
    "autotuning": "That is the largest part of the run.",
}


def ending_text(profile: ProgramProfile) -> str:
    if profile.exit_status is None:
        how = "was stopped at its time limit" if profile.ending == "timeout" else "was stopped by Ctrl-C"
    elif profile.exit_status - 128 in set(signal.Signals):
        how = f"was ended by {signal.Signals(profile.exit_status - 128).name}"
    else:
        how = f"ended with status {profile.exit_status}"
    return f"the command {how} after {profile.seconds:.2f} s"


def program_markdown(profile: ProgramProfile) -> str:
    rows = [_row(kernel) for kernel in profile.kernels[:_LISTED_KERNELS]]
    rest = profile.kernels[_LISTED_KERNELS:]
    share = sum(kernel.share for kernel in rest)
    return md.document(
        f"# Profile of {md.text(md.code(shlex.join(profile.command)))}",
        " ".join(findings(profile)),
        md.table(("Share", "Time", "Launches", "Sizes", "Kernel", "From"), rows),
        f"The other {len(rest)} kernels take {share:.1%}, and `--json` lists them." if rest else "",
        md.section("Missing from these figures", md.bullets(profile.gaps)),
    )


def findings(profile: ProgramProfile) -> Iterator[str]:
    yield f"T{ending_text(profile)[1:]}."
    if not profile.kernels:
        yield "No kernel was seen to run."
        return
    kernels, copies = (min(1.0, part / profile.seconds) for part in (profile.kernel_seconds, profile.copy_seconds))
    yield f"Kernels kept the GPU busy for {'at least ' if profile.gaps else ''}{kernels:.1%} of that time"
    yield f"({_time_text(profile.kernel_seconds)}), and copies alone for {copies:.1%}."
    yield f"From the GPU's first work to its last, {_time_text(profile.active_seconds)} passed."
    if profile.autotuning_seconds:
        yield f"Triton's autotuner took {_time_text(profile.autotuning_seconds)}, and its launches are not counted."
    if profile.mostly:
        yield _MOSTLY[profile.mostly]
    if profile.most_speedup:
        what = "its kernels and their autotuning" if profile.autotuning_seconds else "its kernels"
        yield f"If {what} took no time at all, this run would be at most **{profile.most_speedup:.2f}x** as fast."


def short_name(kernel: KernelShare) -> str:
    """Without its parameters."""
    name = kernel.name.rpartition(">(")[0] + ">" if ">(" in kernel.name else kernel.name.partition("(")[0]
    return name if len(name) <= _NAME_CHARACTERS else name[: _NAME_CHARACTERS - 1] + "…"


def _row(kernel: KernelShare) -> tuple[str, ...]:
    launches = f"{kernel.launches:,}" + (f" ({kernel.graph_launches:,} in graphs)" if kernel.graph_launches else "")
    sizes = f"{kernel.sizes:,}" + (" or more" if kernel.sizes == MOST_SIZES else "")
    places = [*kernel.sources[:2], f"{len(kernel.sources) - 2} more"] if len(kernel.sources) > 3 else kernel.sources
    origin = " or ".join(places) or kernel.library or "not found"
    return f"{kernel.share:.1%}", _time_text(kernel.time_ms / 1e3), launches, sizes, md.code(short_name(kernel)), origin


def _time_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.3f} ms"
