"""What the author of the next rewrite needs to know: the same for the user's model, an MCP client and a person."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from string import Template
from typing import TYPE_CHECKING

import tomlkit

from .... import prompts
from ....kernels.cpp.source import is_open_code
from ....kernels.languages import DEFAULT_LANGUAGE, language_named
from ....kernels.load.rewrite import Tables, inherit
from ....kernels.target.model import Target
from ....kernels.target.steps import pointers
from ....ledger import Ledger
from ....records.base import describe
from ....records.diagnosis import Diagnosis, Profile, category_text
from ....records.task import Environment, Task
from ...benches.profiling import kept_inspection
from ...diagnosis.playbook import playbook_text
from ...planning.approval import reference_text
from ...reports.diagnosis import distances
from ...task.formatting import goal_text, score_text
from .brief_text import fenced, listed
from .history import Attempted, attempts
from .stops import loop_state

if TYPE_CHECKING:
    from ....kernels.pytorch.target import PyTorchTarget

MAX_CONSTRAINTS = 12
MAX_TRIED = 12
MAX_NOTES_CHARACTERS = 4000
MAX_HEADER_CHARACTERS = 20_000  # The user's own headers are shown while they fit.


def write_brief(ledger: Ledger, task: Task, base: "Target | PyTorchTarget") -> str:
    """Its length does not grow with the task: only the newest rewrites and notes are in it."""
    if isinstance(base, Target):
        prompt, own = "rewrite", _of_kernel(ledger, task, base)
    else:
        from .pytorch_brief import of_pytorch

        prompt, own = "rewrite_pytorch", of_pytorch(ledger, task)
    return (
        Template(prompts.load(prompt))
        .substitute(
            own,
            machine=_machine(task.environment),
            tried=listed([*_tried(attempts(ledger, task), task)]),
            notes=listed(_newest([f"{each.by}: {each.note}" for each in ledger.notes(task.plan.target)])),
        )
        .strip()
    )


def _of_kernel(ledger: Ledger, task: Task, base: Target) -> dict[str, str]:
    champion, rewrites = ledger.champion(task.id), ledger.rewrites(task.id)
    parent = next((each for each in rewrites if each.id == champion.variant.rewrite), None)
    own = inherit(parent.tables if parent else base.tables, champion.params, {})
    fixed: Tables = {
        key: base.tables[key] for key in ("args", "symbols", "shapes", "flops", "bytes") if key in base.tables
    }
    if base.path.suffix == ".json":  # A T1 file's data is not in its tables, which say zeros.
        fixed |= {key: [_without_init(each) for each in fixed[key]] for key in ("args", "symbols") if key in fixed}
    environment, diagnoses = task.environment, ledger.diagnoses(task.id)
    scopes = {environment.scope} if environment else set()
    known = [
        each for each in ledger.constraints() if not each.retired and (each.scope in scopes or each.task_id == task.id)
    ]
    fence = language_named(parent.language if parent else base.language).fence
    languages = loop_state(ledger, task).languages if task.takes_rewrites else ()
    arch = environment.arch if environment and DEFAULT_LANGUAGE in (languages or [base.language]) else None
    return {
        "language": "\n\n".join(language_named(each).rewrite_prompt() for each in languages or [base.language]),
        "goal": goal_text(task.plan.objective),
        "score": f"{score_text(champion.score, task.plan.objective)} at {describe(champion.params)}",
        "problem": fenced("toml", _toml(fixed)),
        "terms": listed([*_terms(ledger, task, base)]),
        "tables": fenced("toml", _toml(own)),
        "source": fenced(fence, parent.text if parent else base.tree.texts[base.tree.main]) + _headers(base),
        "diagnosis": _diagnosis(diagnoses, _champions_profile(ledger, task, diagnoses), arch),
        "constraints": listed(
            [f"{each.type}: {each.rule}" for each in known if each.type != "hard"][-MAX_CONSTRAINTS:]
        ),
    }


def _without_init(argument: dict[str, object]) -> dict[str, object]:
    return {key: value for key, value in argument.items() if key != "init"}


def _machine(environment: Environment | None) -> str:
    if not (device := environment and environment.device):
        return f"{environment and environment.arch}, compiled and not run"
    limits = device.limits
    room = f"{device.l2_bytes / 2**20:.3g} MiB of L2, up to {limits.shared_bytes // 1024} KiB of shared memory a block"
    return f"{device.name} ({limits.arch}, {limits.sm_count} SMs, {room})"


def _terms(ledger: Ledger, task: Task, base: Target) -> Iterator[str]:
    """What the problem's tables do not show, or show only to one who knows the format."""
    if task.environment and task.environment.compiler:
        yield from base.rewrite_terms(task.environment.compiler)
    limits = {each.output: each for done in ledger.passes(task.id) for each in done.tolerances}
    for each in limits.values():
        yield f"`{each.output}` must match {reference_text(base)}, with rtol {each.rtol:.2g} and atol {each.atol:.2g}."
    for buffer in base.cases[0].buffers:
        if buffer.reduce:
            yield f"`{buffer.name}` holds partial results, and only their sum is compared."
        if buffer.role == "out":
            unset = {"poison": "garbage", "constant": f"{buffer.init.low:g}", "captured": "what the program left in it"}
            start = unset.get(buffer.init.kind, "its `init`")
            duty = " Write all of it." if buffer.init.kind == "poison" else ""
            yield f"`{buffer.name}` starts as {start} on every launch.{duty}"
    if base.cases[0].is_captured:
        yield "Captured data is the program's own, and is not shown. Leave as it is what the champion does not write."
    yield from _pointer_terms(base)
    if symbols := [f"`{each.name}`" for each in base.file.symbols]:
        yield f"The tuner fills {', '.join(symbols)}: declare each as the champion does."
    if task.request.lower_precision:
        yield "The user allows lower precision and fast math, within the tolerance."


def _pointer_terms(base: Target) -> Iterator[str]:
    for each in pointers([*(base.file.args or ()), *base.file.symbols]):
        if each.view:
            yield f"`{each.name}` points `start` elements into `{each.view}`: it may overlap others, and be misaligned."
        elif each.tensor_map:
            yield f"`{each.name}` is a `CUtensorMap` of `{each.pointee}`, with its strides in bytes."
        elif each.texels:
            yield f"`{each.name}` is a {each.pointer_key} object of `{each.pointee}`."
        else:
            yield f"`{each.name}` is a null pointer."
    for each in (each for each in base.file.args or () if each.descriptor):
        yield f"`{each.name}` is a `TensorDescriptor` with its `block` in Triton, and a pointer in any other language."
    for each in (each for each in base.file.args or () if not each.passed):
        yield f"`{each.name}` is no argument of the kernel."


def _toml(tables: dict[str, object]) -> str:
    return tomlkit.dumps({key: value for key, value in tables.items() if value not in ({}, [])})


def _headers(base: Target) -> str:
    """A source can #include any file, even under `#if 0` or through a link, and a brief goes to a model."""
    others = ((path, text) for path, text in base.tree.texts.items() if path != base.tree.main)
    texts = {path: text for path, text in others if is_open_code(path)}
    if sum(map(len, texts.values())) > MAX_HEADER_CHARACTERS:
        return f"\n\nIts headers are too long to show: {', '.join(path.name for path in texts)}."
    return "".join(f"\n\n{path.name}:\n\n{fenced('cuda', text)}" for path, text in texts.items())


def _champions_profile(ledger: Ledger, task: Task, diagnoses: Sequence[Diagnosis]) -> Profile | None:
    if kept := kept_inspection(ledger, task.id, champion := ledger.champion(task.id)):
        return kept.profile
    for each in reversed(diagnoses):
        won = each.summary and each.summary.promoted and each.summary.trial == champion.id
        if profile := each.profile if won else each.champion_profile:
            return profile
    return None


def _diagnosis(diagnoses: Sequence[Diagnosis], profile: Profile | None, arch: str | None) -> str:
    """With an `arch`, the playbook's examples in CUDA C++ follow."""
    if not diagnoses:
        return "None yet."
    last = diagnoses[-1]
    about = f"The last pass: {category_text(last.diagnosis)}. {last.root_cause} {last.recommendation}"
    lines = [] if last.diagnosis == "no candidate yet" else [about]
    if profile:
        said = "" if last.leading_profile == profile and lines else f" {profile.root_cause} {profile.advice}"
        lines.append(f"The champion: {profile.bottleneck}, from {profile.basis}.{said}")
        lines += filter(None, [", ".join(f"{name} = {value}" for name, value in profile.evidence.items())])
        lines += (f"Also {each.bottleneck}. {each.root_cause} {each.advice}" for each in profile.secondary)
        lines += (*distances(profile.roofline), *(f"{note.rstrip('.')}." for note in profile.notes))
    return "\n\n".join(filter(None, [listed(lines), playbook_text(profile, arch)]))


def _tried(tried: Sequence[Attempted], task: Task) -> Iterator[str]:
    """The newest, and each task's last winner."""
    winners = {each.task.id: each for each in tried if each.result.standing == "promoted"}
    shown = [each for each in tried[:-MAX_TRIED] if each in [*winners.values()][-3:]] + [*tried[-MAX_TRIED:]]
    if len(shown) < len(tried):
        yield f"{len(tried) - len(shown)} older ones are left out."
    for each in shown:
        yield f"{each.line(task)}. {each.result.diagnosis.partition(':')[0]}".strip()


def _newest(notes: Sequence[str]) -> list[str]:
    sizes = accumulate(len(each) for each in reversed(notes))
    left_out = sum(size > MAX_NOTES_CHARACTERS for size in sizes)
    return [*([f"{left_out} older ones are left out."] if left_out else []), *notes[left_out:]]
