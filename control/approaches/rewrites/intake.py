"""Taking a submission into a task. Nothing here compiles or runs it."""

import difflib
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import overload

from ....kernels.draft.written import require_own_variables
from ....kernels.languages import language_named
from ....kernels.limits import NOMINAL_SM_COUNT, capability, runs_on
from ....kernels.load.rewrite import (
    Tables,
    header_tables,
    inherit,
    own_tables,
    read_rewritten,
    require_source,
)
from ....kernels.load.target import read_target, rewrite_language
from ....kernels.pytorch.source import TunableSource
from ....kernels.pytorch.target import PyTorchTarget, read_pytorch_target
from ....kernels.target.model import Target
from ....ledger import Ledger
from ....records.base import Configuration
from ....records.errors import InfrastructureError, InputError
from ....records.plan import COMPARISON, CONTROLS, PROFILE, PYTORCH, SWEEP
from ....records.rewrite import REWRITE_PARAMETER, Rewrite, Submission
from ....records.task import Task
from ....system.text import decode, read_bytes
from ....system.tomlfile import read_toml
from ...task.budget import charged
from .history import parent_named
from .languages import rewrite_language_named

MAX_CHARACTERS = 500_000
DEFAULT_MINUTES = 5.0
DEFAULT_TRIALS = 60  # A rewrite's space is new and usually small. A larger one is worth a `--trials`.
_NAME = re.compile(r"\w[\w .,;:'()+-]{0,59}")
Base = Target | PyTorchTarget
Rewritten = Target | TunableSource
"""A rewrite as it is searched. Each kind of base gives its own kind."""
_LOOSE_MATH = re.compile(r"--?(use_fast_math|ftz=(true|1)|prec-(div|sqrt)=(false|0))")


def source_path(ledger: Ledger, task_id: str, rewrite: Rewrite) -> Path:
    name = re.sub(r"\W+", "-", rewrite.name, flags=re.ASCII).strip("-")
    return (
        ledger.path.parent
        / "rewrites"
        / f"{task_id}-{rewrite.id}-{name}{rewrite_language_named(rewrite.language).suffixes[0]}"
    )


@overload
def target_of(ledger: Ledger, task_id: str, base: Target, rewrite: Rewrite) -> Target: ...
@overload
def target_of(ledger: Ledger, task_id: str, base: PyTorchTarget, rewrite: Rewrite) -> TunableSource: ...
def target_of(ledger: Ledger, task_id: str, base: Base, rewrite: Rewrite) -> Rewritten:
    """Of a stored rewrite. An `-arch` that the card cannot run is dropped: the task's own is what was built."""
    target, task = _read(ledger, task_id, base, rewrite), ledger.task(task_id)
    assert task is not None
    if isinstance(target, Target) and _arch_misfit(task, target):
        return replace(target, recipe=replace(target.recipe, arch=None))
    return target


def _read(ledger: Ledger, task_id: str, base: Base, rewrite: Rewrite) -> Rewritten:
    """The ledger holds the code. The file is a copy, for the compiler's messages to name and the user to open."""
    path = source_path(ledger, task_id, rewrite)
    try:
        if path.parent.is_symlink():  # A cloned repository may bring a state folder of its own.
            path.parent.unlink()
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        with path.open("x", encoding="utf-8", errors="replace") as file:
            file.write(rewrite.text)
    except OSError as error:
        raise InfrastructureError(f"cannot write {path}: {error.strerror}", "check the free space") from None
    if isinstance(base, PyTorchTarget):
        return base.rewritten(rewrite.name, rewrite.text, rewrite.tables)
    return read_rewritten(base, path, rewrite.tables)


def with_code(ledger: Ledger, task: Task, submission: Submission) -> Submission:
    """One that names a parent and has no code of its own gets that parent's. In a PyTorch task, all is Python."""
    if task.plan.kind == "pytorch":
        submission = submission.replace(language=PYTORCH)
    elif submission.language == PYTORCH:
        raise InputError(f"task {task.id} tunes a kernel, which has no host code", "write CUDA, Triton or TileLang")
    if (
        submission.start_from
        and not submission.text
        and (parent := parent_named(ledger, task, submission.start_from)[1])
    ):
        return submission.replace(text=parent.text, language=parent.language)
    return submission


def take(ledger: Ledger, task: Task, base: Base, submission: Submission) -> Rewrite:
    """The rewrite that it would become. Raises InputError, and stores nothing."""
    owner, parent, best = parent_named(ledger, task, submission.start_from)
    _check(submission, base)
    earlier = ledger.rewrites(task.id)
    if isinstance(base, PyTorchTarget):
        main, text, tables = base.source.path, base.source.text, _pytorch_tables(submission, parent)
    else:
        main, text = base.tree.main, base.tree.texts[base.tree.main]
        tables = _kernel_tables(base, submission, parent, best)
    old = parent.text if parent else text
    number, elsewhere = len(earlier) + 1, "" if owner == task.id else owner
    names = (
        f"{elsewhere}#{parent.id} {parent.name}" if parent else main.name,
        f"#{number} {submission.name}",
    )
    rewrite = Rewrite(
        **submission.model_dump(exclude={"tables"}),
        tables=tables,
        id=number,
        pass_id=max(0, *(each.id for each in ledger.passes(task.id)), *(each.pass_id for each in earlier)) + 1,
        parent=parent.id if parent and not elsewhere else None,
        parent_trial=ledger.champion(task.id).id,
        diff="\n".join(difflib.unified_diff(old.splitlines(), submission.text.splitlines(), *names, lineterm="")),
        last_trial=0,
    )
    try:
        if rewrite.model_written and isinstance(base, Target):
            language_named(rewrite.language).check_model_written(rewrite, base.tree)
        target = _read(ledger, task.id, base, rewrite)
        if isinstance(base, Target) and isinstance(target, Target):
            _require_fit(task, rewrite, base, target)
    except InputError:
        source_path(ledger, task.id, rewrite).unlink(missing_ok=True)
        raise
    trials = submission.trials or min(DEFAULT_TRIALS, target.space.count()[0] + 1)
    return rewrite.replace(last_trial=charged(ledger.counts(task.id)) + trials)


def _kernel_tables(base: Target, submission: Submission, parent: Rewrite | None, best: Configuration) -> Tables:
    given = {**header_tables(submission.text, submission.name), **submission.tables}
    inherited = parent.tables if parent else {key: value for key, value in base.tables.items() if key != "flags"}
    if submission.language != (parent.language if parent else base.language):
        inherited = {}  # A launch, a space and flags mean nothing in the other language.
    is_repeat = parent and submission.text == parent.text and not submission.tables
    return inherit(inherited, best, {} if is_repeat else own_tables(base, given, submission.name))


def _pytorch_tables(submission: Submission, parent: Rewrite | None) -> Tables:
    """Its parameters are constants of its own file, so it inherits none from other code."""
    if parent and submission.text == parent.text and not submission.tables:
        return parent.tables
    given = {**header_tables(submission.text, submission.name), **submission.tables}
    return {key: value for key, value in given.items() if key != "source"}


def _require_fit(task: Task, rewrite: Rewrite, base: Target, target: Target) -> None:
    if rewrite.model_written:
        _require_the_tasks_folders(rewrite, base, target)
        language_named(rewrite.language).check_model_keys(rewrite, base, target)
    _require_consent(rewrite, base, target)
    require_own_variables(target, base, rewrite.name)
    # A copy of the target file repeats its -arch, which the task's --arch may have overridden.
    if target.arch != base.arch and (misfit := _arch_misfit(task, target)):
        raise InputError.at(rewrite.name, "flags", *misfit)


def _check(submission: Submission, base: Base) -> None:
    if not _NAME.fullmatch(submission.name) or submission.name in (SWEEP, CONTROLS, COMPARISON, PROFILE):
        problem = f"`{submission.name[:80]}` cannot name an approach"
        raise InputError(
            problem, "use up to 60 letters, digits, spaces and plain punctuation, such as shared-memory-tiles"
        )
    if not 0 < len(submission.text.strip()) <= MAX_CHARACTERS:
        raise InputError(f"the code has {len(submission.text.strip())} characters", f"give 1 to {MAX_CHARACTERS}")
    for name, value in (("trials", submission.trials), ("minutes", submission.minutes)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} cannot be {value}", "give a number above 0")
    if REWRITE_PARAMETER in base.space.values:
        raise InputError.at(base.path, f"params.{REWRITE_PARAMETER}", "rewrites need this name", "rename it")


def _arch_misfit(task: Task, target: Target) -> tuple[str, str] | None:
    """The problem and its fix, if the task's card cannot run what the rewrite's own `-arch` builds."""
    if (environment := task.environment) is None or environment.arch is None or target.arch is None:
        return None
    card = environment.device.limits.arch if environment.device else environment.arch.rstrip("af")
    fix = f"remove it, or write -arch={card}" + ("a" if capability(card) >= 90 else "")
    try:
        return (
            None if runs_on(target.arch, card) else (f"code built with -arch={target.arch} cannot run on {card}", fix)
        )
    except InputError as error:
        return error.problem, fix


def _require_the_tasks_folders(rewrite: Rewrite, base: Target, target: Target) -> None:
    """With an -I of its own, a plain name would reach any file."""
    if added := set(target.tree.include) - {base.tree.main.parent, *base.tree.include, *base.tree.system}:
        raise InputError.at(rewrite.name, "flags", f"a model's code cannot add the folder {min(added)}", "remove it")


def _require_consent(rewrite: Rewrite, base: Target, target: Target) -> None:
    if not rewrite.lower_precision and (loose := set(_loose_flags(target)) - set(_loose_flags(base))):
        fix = "remove it, or have the user consent with --lower-precision"
        raise InputError.at(rewrite.name, "flags", f"{' '.join(sorted(loose))} gives up precision", fix)


def _loose_flags(target: Target) -> Iterator[str]:
    return (match[1] for flag in target.math_flags() if (match := _LOOSE_MATH.fullmatch(flag)))


def read_submission(path: Path, name: str, by: str) -> Submission:
    """From a source, or from a TOML file that names one."""
    tables = read_toml(path) if path.suffix == ".toml" else {}
    if path.suffix == ".toml":
        if not isinstance(source := tables.get("source"), str):
            raise InputError.at(path, "source", "missing", "name the file that holds the new code")
        path = path.parent / source
    require_source(path, ", or a .toml")
    text = decode(read_bytes(path))
    language = rewrite_language(path, text).name
    try:
        fields = {"name": name, "language": language, "text": text, "tables": tables, "by": by}
        return Submission.model_validate(fields)
    except ValueError:
        raise InputError.at(path, "", "a date or a time cannot stand in its keys", "put it in quotes") from None


def base_of(task: Task) -> Base:
    """The task's own target. Raises InputError if its files have changed since."""
    environment = task.environment
    assert environment is not None
    sm_count = environment.device.limits.sm_count if environment.device else NOMINAL_SM_COUNT
    path = Path(task.plan.file)
    base = read_pytorch_target(path) if task.plan.kind == "pytorch" else read_target(path, sm_count)
    if changed := [file for file, digest in base.hashes.items() if environment.sources.get(file) != digest]:
        raise InputError(f"{changed[0]} has changed since task {task.id}", "start a new task, and submit to that")
    return base


def prepare(ledger: Ledger, task: Task, submission: Submission) -> tuple[Rewrite, Task]:
    """The rewrite, and the ended task with room for its pass. Stores nothing. Whatever was unfinished is given up."""
    if not task.plan.can_be_rewritten:
        raise InputError(f"task {task.id} has no kernel to rewrite", "tune a kernel's target file first")
    first = ledger.trial(task.id, 1)
    if first is None or first.status != "ok" or task.environment is None:
        fix = "get one first: `mctl tune TARGET --trials 1`, and with no GPU `--objective registers` too"
        raise InputError(f"task {task.id} has no working baseline", fix)
    rewrite = take(ledger, task, base_of(task), with_code(ledger, task, submission))
    budget = task.plan.budget.replace(
        trials=rewrite.last_trial,
        minutes=round(task.seconds_used / 60 + (submission.minutes or DEFAULT_MINUTES), 3),
        passes=max(task.plan.budget.passes, len(ledger.passes(task.id)) + 1),
    )
    rewrite = rewrite.replace(budget_before=(task.plan.budget.trials, task.plan.budget.minutes))
    return rewrite, task.replace(plan=task.plan.replace(budget=budget))


def store(ledger: Ledger, task: Task, rewrite: Rewrite) -> None:
    budget = task.plan.budget
    why = f"the task's budget becomes {budget.trials} trials and {budget.minutes:g} minutes in all"
    why += "; lower precision is allowed" if rewrite.lower_precision else ""
    what = f"Submit rewrite #{rewrite.id}: {rewrite.name}"
    with ledger.together():
        ledger.save_task(task)
        ledger.save_rewrite(task.id, rewrite)
        ledger.add_decision(task.id, what, why, rewrite.by)
