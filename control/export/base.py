"""What every export starts from, and what it gives."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ...kernels.load.rewrite import placed
from ...kernels.target.model import Target
from ...records.errors import InputError
from ...records.handoff import Handoff
from ...records.rewrite import Rewrite
from ...records.task import Task
from ...records.trial import Trial
from ...system.scratch import creating
from ..apply.champion import delivered_task, handoff_of, recheck_mark, rewrite_behind
from ..project.project import Project
from ..project.reread import hashes_then, read_kernel_again
from ..task.formatting import evidence_text, interval_text

_ABSOLUTE = re.compile(r"(?:(?<=-I)|(?<![\w.~/:)\]}>*-]))(?:/[^\s/'\"`:;,()]+)+/(?=[^\s/])")


@dataclass(frozen=True)
class Export:
    """An export is the contents of a file that is yet to be saved."""

    data: bytes
    notes: tuple[str, ...] = ()
    """For the user, beside the file."""
    beside: Mapping[str, bytes] | None = None
    """More files, by their names."""

    def save(self, path: Path) -> list[Path]:
        """All the files or none, and never over one that exists."""
        files = {path: self.data, **{path.parent / name: data for name, data in (self.beside or {}).items()}}
        with ExitStack() as undo:
            for each, data in files.items():
                if os.path.lexists(each):
                    raise InputError(f"{each} exists", "name a new one, or remove it")
                with creating(each, "name a new file in a folder that exists"), each.open("xb") as file:
                    file.write(data)
                undo.callback(each.unlink)
            undo.pop_all()
        return list(files)


class TaskResult:
    """A task result is a task's trials, champion and target, as the exports read them."""

    def __init__(self, project: Project, task_id: str | None) -> None:
        self.project = project
        self.task: Task = delivered_task(project, task_id)
        self.trials = [each for each in project.trials(self.task.id) if each.status != "running"]
        self.name = os.path.basename(self.task.plan.target)  # noqa: PTH119 - it may be an example's name

    @property
    def handoff(self) -> Handoff:
        return handoff_of(self.project, self.task)

    @property
    def champion(self) -> Trial:
        if (champion := self.handoff.champion) is None:
            raise InputError(f"task {self.task.id} has no champion. {self.handoff.headline}", "name another task")
        return next(each for each in self.trials if each.id == champion.trial)

    @property
    def rewrite(self) -> Rewrite | None:
        return rewrite_behind(self.project, self.task, self.champion.params)

    @property
    def evidence(self) -> str:
        return evidence_text(self.task.plan.evidence, self.task.plan.objective)

    @property
    def standing(self) -> str:
        """What the champion is, and on what evidence."""
        handoff, device = self.handoff, self.task.environment and self.task.environment.device
        if handoff.verdict != "improved":
            return f"the baseline, since task {self.task.id} showed no gain; {self.evidence}"
        gain = f", {interval_text(handoff.speedup)} over its baseline" if handoff.speedup else ""
        return f"the champion of task {self.task.id}{gain}; {self.evidence}" + (f" ({device.name})" if device else "")

    def refuse_pytorch(self, kind: str) -> None:
        """For an export that is made for a kernel's own source."""
        if self.task.plan.kind == "pytorch":
            fix = f"save its result with `mctl export torch FILE.py {self.task.id}`"
            raise InputError(f"task {self.task.id} tuned PyTorch code, so it has no {kind}", fix)

    def target(self) -> Target | None:
        """The kernel's target, if its file is as it was tuned, or as `apply` left it."""
        task, project = self.task, self.project
        if not task.plan.has_kernel:
            return None
        try:
            target = read_kernel_again(task)
        except InputError:
            return None
        rechecks = (each for each in map(project.task, project.task_ids()) if each.started_by == recheck_mark(task))
        known = {hashes_then(each).get(task.plan.file) for each in (task, *rechecks)}
        if (digest := target.hashes[task.plan.file]) not in known:
            return None
        if (rewrite := self.rewrite) and digest == hashes_then(task)[task.plan.file]:
            return placed(target, rewrite, target.tree.main)
        return target


def without_paths(folder: Path, task: Task) -> Callable[[str], str]:
    """For text that leaves the machine: a path in the project becomes relative, and any other only a file's name.

    A parameter's value is kept as it is, even if it is a path.
    """
    sources = (*(task.environment.sources if task.environment else ()), task.plan.file)
    # Known folders go by their exact names, which may hold spaces.
    outside = {Path(each).parent for each in sources if not Path(each).is_relative_to(folder)}
    known = sorted({str(each) for each in (folder, *outside, Path.home()) if each.name}, key=len, reverse=True)
    inside = re.compile(rf"(?:(?<=-I)|(?<![\w.]))({'|'.join(map(re.escape, known))})(/|(?![\w.-]))")

    def relative(match: re.Match[str]) -> str:
        if match[1] == str(Path.home()) and match[1] != str(folder):
            return f"{os.sep}home{match[2]}"  # The pattern below then takes the rest of it.
        return "" if match[2] else "."

    listed = (*(value for each in task.plan.parameters for value in each.values), *task.plan.baseline.values())
    values = sorted({each for each in listed if isinstance(each, str) and "/" in each}, key=len, reverse=True)
    kept = re.compile(rf"(?<![\w./])({'|'.join(map(re.escape, values)) or '(?!)'})(?![\w/-]|\.\w)")

    def public(text: str) -> str:
        parts = kept.split(text)
        parts[::2] = (_ABSOLUTE.sub("", inside.sub(relative, each) if known else each) for each in parts[::2])
        return "".join(parts)

    return public
