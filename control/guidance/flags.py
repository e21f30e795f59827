"""The compiler flags that could change a kernel's time, each for a reason that its source or its profile gives."""

from collections.abc import Iterator

from ...kernels.languages.cuda.traits import Traits
from ...kernels.target.model import Target
from ...records.guidance import Omission, Suggestion
from .history import History
from .subject import Subject

MANY_REGISTERS = 64  # With more, a block of 1,024 threads no longer fits, and an SM holds under half of its warps.
_BEYOND_THE_COMPILER = {
    "memory-bound plateau": "It already moves memory at the card's rate, and no flag changes the bytes that it moves.",
    "launch overhead": "The launch takes longer than the kernel, and no flag shortens a launch.",
}


def beyond_the_compiler(history: History) -> str:
    """Why no flag, hint or control can gain, if the profile shows that."""
    return _BEYOND_THE_COMPILER.get(history.profile.bottleneck, "") if history.profile else ""


def suggest_flags(subject: Subject, history: History) -> tuple[list[Suggestion], list[Omission]]:
    target, traits = subject.target, subject.traits
    if target is None:
        return [], [Omission(name="compiler flags", why="mctl does not compile this target itself.")]
    if target.language != "cuda":
        return [], [Omission(name="compiler flags", why="Its language runs ptxas itself, and takes only parameters.")]
    listed = [
        Suggestion(name=name, values=tuple(sets), why="The target lists them.")
        for name, sets in target.file.options.items()
    ]
    if why := beyond_the_compiler(history):
        return [], [Omission(name="compiler flags", why=why)]
    used = " ".join((*target.flags, *(each for sets in target.file.options.values() for each in sets)))
    found = [*_for_ptxas(history), *(_for_source(traits) if traits else ())]
    new = [
        each.replace(is_new=True)
        for each in found
        if each.name not in target.bindings and not any(_is_among(str(flag), used) for flag in each.values if flag)
    ]
    return [*_without_debugging(target), *listed, *new], list(_omissions(traits))


def _is_among(flag: str, used: str) -> bool:
    return flag.removeprefix("-Xptxas=").lstrip("-").partition("=")[0] in used


def _without_debugging(target: Target) -> Iterator[Suggestion]:
    for flag in (each for each in target.flags if each in ("-G", "--device-debug")):
        why = f"`{flag}` turns the optimizer off, which outweighs every other choice."
        caution = "Change it in your build and under `flags` before any search."
        yield Suggestion(name="debugging", values=("-lineinfo",), why=why, caution=caution, is_new=True)


def _for_ptxas(history: History) -> Iterator[Suggestion]:
    used = history.champion and history.champion.resources
    levels, why = (2, 8), "It moves ptxas's trade between registers and scheduling from its default of 5, either way."
    if used and used.spill_bytes:
        levels, why = (0, 2), f"The kernel spills {used.spill_bytes} bytes, and a lower level keeps fewer values live."
    elif used and used.registers > MANY_REGISTERS:
        why = f"The kernel takes {used.registers} registers: a lower level may fit more warps, a higher one hide more."
    elif used:
        levels, why = (8, 10), f"With only {used.registers} registers in use, ptxas can spend more on scheduling."
    values = ("", *(f"-Xptxas=--register-usage-level={level}" for level in levels))
    yield Suggestion(name="register_usage", values=values, why=why)


def _for_source(traits: Traits) -> Iterator[Suggestion]:
    if traits.access_in_loop:
        why = f"A loop indexes {traits.access_in_loop}, and this lets the compiler merge neighbouring accesses."
        yield Suggestion(name="vectorization", values=("", "--extra-device-vectorization"), why=why)
    if traits.indirect_access:
        why = (
            f"Data decides the address of {traits.indirect_access}. Loads that seldom hit L1 may gain by passing it by."
        )
        yield Suggestion(name="load_cache", values=("", "-Xptxas=-dlcm=cg"), why=why)
    if traits.store_in_loop:
        why = f"A loop stores to {traits.store_in_loop}, which may alias what it reads, so no load can move past it."
        caution = "It is right only if no kernel of the file ever gets buffers that overlap, which no check can show."
        yield Suggestion(name="aliasing", values=("", "--restrict"), why=why, caution=caution)
    if traits.slow_math:
        why = f"It computes {traits.slow_math}, which takes several times fewer instructions as an approximation."
        caution = "It changes the results, so such a candidate can win only with --lower-precision."
        values = ("", "--prec-div=false --prec-sqrt=false", "--use_fast_math")
        yield Suggestion(name="fast_math", values=values, why=why, caution=caution)


def _omissions(traits: Traits | None) -> Iterator[Omission]:
    yield Omission(name="-O3", why="Device code is always built at the highest level.")
    why = "It caps every kernel of the file, and `__launch_bounds__` overrules it. A hint caps this kernel alone."
    yield Omission(name="--maxrregcount", why=why)
    if traits and not traits.slow_math:
        yield Omission(name="--use_fast_math", why="No call was found that it would replace with an approximation.")
