"""The question that a task asks before it runs anything."""

import hashlib
from collections.abc import Sequence

from ...kernels.compile.flags import beyond_compiling, split_flags
from ...kernels.examples import is_bundled
from ...kernels.languages import language_named
from ...kernels.target.model import Target
from ...kernels.target.steps import Step
from ...records.approval import Action, Question
from ...records.device import DeviceInfo
from ...records.errors import InputError
from ...records.objectives import OBJECTIVES
from ...records.plan import CONTROLS, Budget, PlannedPass, TaskRequest
from ...records.task import Task
from ..task.formatting import values_text, verb
from ..task.verdict import END_TO_END_PAIRS

_PROFILE = Action(
    kind="profile",
    command=("ncu",),
    why="read the hardware counters of the champion and of any rewrite, to say what limits it",
    risk="replays one launch many times; the clocks are left alone",
    bound="one or two runs a pass, within the task's minutes",
    part_of="diagnosis",
)


def with_profiler(question: Question, task: Task) -> Question:
    """A diagnosis never asks, so the profiler that it will want is in the question that comes before the work."""
    device = task.environment and task.environment.device
    is_wanted = task.plan.has_kernel and task.plan.evidence == "measured" and device and device.has_profiler
    if not is_wanted or "profile" in question.classes:
        return question
    return question.replace(actions=(*question.actions, _PROFILE))


def question_for(
    request: TaskRequest,
    target: Target,
    name: str,
    budget: Budget,
    passes: Sequence[PlannedPass],
    arch: str,
    device: DeviceInfo | None,
) -> Question:
    front = Action(
        kind="compile",
        command=target.command(arch),
        why="build the baseline and each candidate",
        risk="keeps every core busy; writes only to the cubin cache",
        bound=f"up to {budget.trials} compiles in this space, {budget.compile_seconds:g} s each",
    )
    actions = _toolchain_actions(target, front, arch, controls=passes[-1].approach == CONTROLS)
    if (language := language_named(target.language)).runs_user_python:
        actions += (
            Action(
                kind="execute",
                command=(target.python or "python", str(path)),
                why=f"{language.label} compiles a kernel by running its definition, "
                "and the statements that it depends on",
                risk="runs this Python with your user's rights",
                bound="every compile",
                part_of="compile",
            )
            for path in target.tree.texts
        )
    optional = (flag for sets in target.file.options.values() for each in sets for flag in split_flags(each))
    if unknown := beyond_compiling((*target.flags, *optional)):
        why = "pass these flags, which are not known to affect only the code"
        risk = "a compiler flag can write files or run programs"
        command, bound = (target.compiler, *unknown), "every compile"
        actions.append(Action(kind="execute", command=command, why=why, risk=risk, bound=bound, part_of="compile"))
    timed = OBJECTIVES[request.objective].needs_gpu
    if timed:
        actions += _gpu_actions(target, budget, device)
    scripts = {path: text for path, text in target.scripts.items() if timed and not is_bundled(path)}
    actions += (
        Action(
            kind="execute",
            command=("python", str(path)),
            why="its functions make the inputs or the reference",
            risk="runs this Python with your user's rights",
            bound="for each shape, on the search's seed and on each finalist's fresh ones",
        )
        for path in scripts
    )
    if timed and (table := target.file.end_to_end) and not request.profile:
        actions += (
            Action(
                kind="execute",
                command=tuple(words),
                why=f"{what} your own benchmark, for a finalist and the one that it beat",
                risk=f"runs with your user's rights in {target.path.parent}, and may change files there",
                bound=f"up to {2 * END_TO_END_PAIRS} times a pass",
                part_of="end_to_end",
            )
            for what, words in (("build", table.build), ("run", table.run))
            if words
        )
    if request.is_loop:
        actions = [_loop_action(request, target, budget), *actions, *([_PROFILE] if timed else [])]
    values = target.space.values
    if request.profile:
        space = "the baseline alone"
    elif request.compare is not None:
        changes = " ".join(map("=".join, request.compare.items()))
        space = f"the baseline, and the baseline with {changes or 'no change'}"
    else:
        space = "; ".join(f"{each} = {values_text(values[each])}" for each in values)
    tolerance = {key: getattr(target.file.check, key) for key in ("rtol", "atol")}
    limits = ", ".join(f"{key} {'by dtype and magnitude' if x is None else f'{x:g}'}" for key, x in tolerance.items())
    doing = f"{verb(request)} and rewrite" if request.is_loop else verb(request)
    return Question(
        title=f"{doing} {name} ({OBJECTIVES[request.objective].label})",
        actions=tuple(actions),
        space=space,
        check=f"{reference_text(target)}; {limits}; on {', '.join(c.label for c in target.cases)}" if timed else "",
        sources={str(path): digest for path, digest in target.tree.hashes.items()}
        | {str(path): hashlib.sha256(text).hexdigest() for path, text in scripts.items()},
    )


def _loop_action(request: TaskRequest, target: Target, budget: Budget) -> Action:
    languages = [language_named(each) for each in request.languages or (target.language,)]
    labels = " or ".join(each.label for each in languages)
    others = [each.label for each in languages if each.name != target.language]
    is_python = any(each.runs_user_python for each in languages)
    return loop_action(request, budget, target.tree.main.name, labels, is_python, others)


def loop_action(
    request: TaskRequest, budget: Budget, source: str, labels: str, is_python: bool, without_patch: Sequence[str] = ()
) -> Action:
    """`labels` names the languages that the author may write in."""
    assert request.author is not None
    rewrites = f"{request.rewrites} rewrite{'' if request.rewrites == 1 else 's'}"
    tokens = f"{budget.tokens:,} tokens" if request.author.is_metered else "the client's own tokens, uncounted"
    why = f"let {request.author.name} read this project's files and try its own code, with no further question"
    if without_patch:
        why += f". A winner in {' or '.join(without_patch)} may give no patch"
    if request.lower_precision:
        why += ". Lower precision is allowed"
    risk = f"runs a model's {labels} unseen" + (", as Python with your user's rights" if is_python else "")
    return Action(
        kind="execute",
        command=("rewrite", source),
        why=why,
        risk=f"{risk}; the model reads your source",
        bound=f"{budget.minutes:g} min, {rewrites} in {labels}, {tokens}; no writes",
        part_of="rewrites",
    )


def _toolchain_actions(target: Target, front: Action, arch: str, controls: bool) -> list[Action]:
    is_ptx = target.tree.main.suffix == ".ptx"
    if controls and not (language := language_named(target.language)).takes_controls:
        problem = f"compiler controls do not apply to {language.label}, which runs its own ptxas"
        raise InputError(problem, "leave out --controls")
    if not controls and not is_ptx:
        return [front]
    options = target.options()
    if controls and target.file.controls and target.file.controls.space == "nvcc":
        command = ("nvcc", "-cubin", f"-arch={arch}", "-Xptxas=-v", *options, str(target.tree.main))
    else:
        command = ("ptxas", f"-arch={arch}", "-v", *(options if is_ptx else ()), "kernel.ptx")
    built = front.replace(command=(*command, *(("--apply-controls", "{ACF}") if controls else ())))
    if controls:
        why = "build every cubin: plain at first, then with controls that NVIDIA's CompileIQ proposes"
        risk = "controls can hang the compiler or change results, so each is limited and checked like any candidate"
        built = built.replace(why=why, risk=risk)
    return [built] if is_ptx else [front.replace(why="turn the source into PTX"), built]


def _gpu_actions(target: Target, budget: Budget, device: DeviceInfo | None) -> list[Action]:
    program = target.program
    launches = [word for step in program.steps for word in _launch_words(target, step)]
    actions = [
        Action(
            kind="benchmark",
            command=tuple(launches),
            why=f"check and time each candidate on {device.name if device else 'the GPU'}",
            risk="a faulty kernel can crash or stall its worker, which is then killed; no GPU setting is changed",
            bound=f"up to {budget.trials} candidates, and paired blocks for each pass's finalist; "
            f"{budget.launch_seconds:g} s a launch, {budget.minutes:g} min in all",
        )
    ]
    if program.reference:
        command, bound = _launch_words(target, program.reference), "for each shape and seed"
        actions.append(
            Action(kind="benchmark", command=command, why="make the reference", risk="as above", bound=bound)
        )
    if device and device.sanitizer:
        why = "check a finalist's memory accesses (memcheck), and look into a wrong kernel (racecheck, synccheck too)"
        actions.append(
            Action(kind="benchmark", command=device.sanitizer, why=why, risk="as above", bound="a few runs a pass")
        )
    return actions


def _launch_words(target: Target, step: Step) -> tuple[str, ...]:
    return "cuLaunchKernel", target.program.kernels[step.kernel], *target.launch_words(step)


def reference_text(target: Target) -> str:
    if target.reference and target.reference.given:
        return "the file's ReferenceArguments"
    check = target.file.check
    return check.reference or (check.kernel and f"the kernel {check.kernel}") or "the baseline's own output"
