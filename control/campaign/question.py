"""The one question that a campaign asks."""

import shlex
from pathlib import Path

from ...records.approval import Action, ProgramTerms, Question
from ...records.campaign import CampaignRequest
from ...records.proof import UserProgram
from ...system.environment import withheld_names
from ..proof.prove import proof_actions
from .choice import MOST_KERNELS


def question_for(request: CampaignRequest, program: UserProgram, into: Path, limit_s: float, builds: bool) -> Question:
    """With `builds`, the program does not exist yet."""
    withheld = f". It does not get {', '.join(names)}" if (names := withheld_names()) else ""
    by_hand = f"runs with your rights in {program.folder}, and writes whatever it writes by hand{withheld}"
    each = f"of at most {limit_s / 60:g} min"
    build = Action(
        kind="execute",
        command=("sh", "-c", program.build or ""),
        why="build the program, which does not exist yet",
        risk=by_hand,
        bound=f"one build, {each}",
    )
    run = Action(
        kind="execute",
        command=program.command,
        why="run it with a library of mctl's loaded into it, to time its kernels and to copy their arguments",
        risk=by_hand,
        bound=f"two runs {each} each",
    )
    if request.profile_only:
        run = run.replace(why="run it with a library of mctl's loaded into it, to time it", bound=f"one run, {each}")
        risk = "it runs with your rights, in the project"
        terms = ProgramTerms(command=run.command, build=program.build if builds else None, bound=run.bound, risk=risk)
        title = f"Profile {shlex.join(program.command)}"
        return Question(title=title, actions=(build, run) if builds else (run,), terms=terms)
    rebuild = build.replace(
        why="build and run it with another value of a constant, where the source does not show how a launch follows",
        risk="runs with your rights in a scratch copy of the project",
        bound=f"a few builds and runs for each kernel, {each} each",
    )
    kernels = ", ".join(request.kernels) or f"up to {MOST_KERNELS} of the project's kernels"
    spent = f"{request.trials} candidates and {request.minutes:g} min in all" if request.tune else "a few for each"
    compiles = Action(
        kind="compile",
        command=("compile", *(request.kernels or ["{KERNEL}"])),
        why=f"build {kernels} with the project's flags" + (", and candidates for each" if request.tune else ""),
        risk="keeps every core busy. A Triton kernel is compiled by running its definition",
        bound=spent,
    )
    launches = Action(
        kind="benchmark",
        command=("cuLaunchKernel", *compiles.command[1:]),
        why="replay each on the program's own data" + (", then check and time its candidates" if request.tune else ""),
        risk="a faulty kernel can crash or stall its worker, which is then killed; no GPU setting is changed",
        bound=spent,
    )
    actions = [*([build] if builds else []), run, *([rebuild] if program.build else [])]
    actions += proof_actions(program, limit_s) if request.tune else ()
    return Question(
        title=f"{'Tune' if request.tune else 'Draft targets for'} {shlex.join(program.command)}",
        actions=(*actions, compiles, launches),
        space=f"{kernels}. Their target files, and up to {request.data_mib:,} MiB of their data, go into {into}",
        terms=ProgramTerms(
            command=program.command,
            build=program.build,
            bound=f"{spent}, besides its own builds and runs, {each} each",
            risk="it runs many times with your rights, in the project and in scratch copies",
        ),
        check="the program's own output" + (". No source of yours is changed" if request.tune else ""),
    )
