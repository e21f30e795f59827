"""The champion's cubin: the very code that won, with what it takes to launch it."""

from collections.abc import Callable, Iterator

from ...records.approval import Question
from ...records.base import describe
from ...records.device import Candidate, Passed, PassedMap, Pointer
from ...records.errors import InfrastructureError, InputError
from ...records.trial import Trial
from ..apply.champion import own_arch
from ..apply.compile_check import rebuild
from ..benches.tuned_kernel import kept_name, read_kept
from ..project.file_writes import PendingAction
from ..project.reread import changed_files, hashes_of, hashes_then, read_kernel_again
from .base import Export, TaskResult


def cubin(result: TaskResult, name: str | None, require: Callable[[PendingAction], object]) -> Export:
    """`name` is the file's, for the notes beside it. `require` returns only once its action is approved."""
    task = result.task
    result.refuse_pytorch("cubin")
    if not task.plan.has_kernel:
        what = "replayed a recording" if task.plan.kind == "recording" else "ran your own build"
        raise InputError(f"task {task.id} {what}, so it has no cubin", "export its `header` or `flags`")
    champion = result.champion
    kept = result.project.artifact(task.id, kept_name(champion))
    candidate = read_kept(kept) if kept else _compiled(result, champion, require)
    notes = tuple(_told(result, champion, candidate))
    return Export(candidate.cubin, notes, {f"{name}.txt": "\n".join([*notes, ""]).encode()} if name else None)


def _compiled(result: TaskResult, champion: Trial, require: Callable[[PendingAction], object]) -> Candidate:
    project, task = result.project, result.task
    if champion.variant.acf:
        fix = f"`mctl export acf FOLDER {task.id}` gives the controls and their cubin"
        raise InputError(f"the champion of task {task.id} was built with compiler controls", fix)
    if number := champion.variant.rewrite:
        raise InputError(f"the cubin of rewrite #{number} was not kept", "apply it, and export the task that checks it")
    target = read_kernel_again(task)
    if changed := changed_files(project.folder, hashes_then(task), hashes_of(target)):
        problem = f"the champion's cubin was not kept, and {changed} changed since task {task.id}"
        raise InputError(problem, "undo the change, or name a later task")
    assert task.plan.question is not None
    # The task's own words for its compiles, and for flags that can do more than compile.
    asked = task.plan.question
    own = (each for each in asked.actions if "compile" in (each.kind, each.part_of))
    once = (action.replace(bound="one compile") for action in (*project.caution(task), *own))
    question = Question(
        title=f"Compile the champion of task {task.id} again",
        actions=tuple(
            action.replace(why="export its cubin") if action.kind == "compile" else action for action in once
        ),
        space=describe(champion.params),
        sources={str(path): digest for path, digest in target.tree.hashes.items()},
    )
    require(PendingAction(question))
    outcome, candidate = rebuild(project, task, target, champion.params)
    if candidate is None or outcome.fingerprint != champion.fingerprint:
        why = outcome.detail or f"its fingerprint is {outcome.fingerprint}, not {champion.fingerprint}"
        compiler = task.environment and task.environment.compiler
        raise InfrastructureError(
            f"the champion no longer compiles to the code that won: {why}", f"use {compiler}, or tune again"
        )
    return candidate


def _told(result: TaskResult, champion: Trial, candidate: Candidate) -> Iterator[str]:
    environment, binaries = result.task.environment, candidate.binaries
    assert environment is not None
    arch = own_arch(result.task, result.rewrite) or environment.arch
    yield f"{result.name} at {describe(champion.params)}: {result.standing}."
    yield f"Built for {arch} by {environment.compiler}; fingerprint {champion.fingerprint}."
    yield from (f"Entry: {each.entry}({', '.join(p.c_type for p in each.signature)})" for each in binaries)
    yield from (f"Symbol: {name} is {lowered}" for name, lowered in candidate.binary.symbols.items())
    for shape, launch in zip(result.task.plan.shapes, candidate.launches, strict=False):
        for step in launch.steps:
            sizes = f"grid {step.grid}, block {step.block}, {step.shared_bytes} bytes of dynamic shared memory"
            sizes += f", cluster {step.cluster}" if step.cluster else ""
            sizes += ", cooperative" if step.cooperative else ""
            scalars = "".join(f", {each.name} = {each.value}" for each in step.scalars)
            scalars += "".join(f", {each.name}: {each.dtype}{list(each.shape)}" for each in step.scratch)
            which = f" {binaries[step.kernel].entry}" if len(binaries) > 1 else ""
            yield f"Launch{which} at {shape.label}: {sizes}{scalars}"
            yield f"  Arguments: {', '.join(map(_argument, step.arguments))}"
            yield from (f"  {each.name}: {_pointee(each)}" for each in step.pointers)


def _pointee(pointer: Pointer) -> str:
    address = f"{pointer.offset_bytes} bytes into {pointer.buffer}" if pointer.buffer else "null"
    if pointer.texture:
        return f"a texture or a surface ({pointer.texture}) of {pointer.buffer}"
    return f"a tensor map ({pointer.layout}), from {address}" if pointer.layout else address


def _argument(passed: Passed) -> str:
    if isinstance(passed, PassedMap):
        return f"a tensor map ({passed.layout})"
    return " and ".join(each.name for each in passed.members)
