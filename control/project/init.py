"""A first target file for a kernel: drafted from its source, checked against its cubin, and written if it is new."""

import os
import tomllib
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Literal

from ...kernels.compile.cubin import first_error
from ...kernels.cpp.source import absolute
from ...kernels.draft.blanks import blanks, with_stand_ins
from ...kernels.draft.compose import compose, survey
from ...kernels.draft.triton import unseen
from ...kernels.draft.triton.subject import Subject as TritonSubject
from ...kernels.languages.cuda.signature import disagreement
from ...kernels.limits import DEFAULT_ARCH
from ...kernels.load.target import read_target
from ...kernels.patch.changes import Change, may_write
from ...kernels.target.model import Target
from ...records.approval import Action, Approval, ApprovalClass, Question
from ...records.base import Record
from ...records.build import Build
from ...records.errors import InfrastructureError, InputError, NotApprovedError
from ...system.scratch import Scratch
from .file_writes import JointWrite, PendingAction, can_be_target
from .project import Project

Check = Literal["passed", "failed", "not_run"]
FROM_A_RUN = "`mctl init -- COMMAND` reads the sizes, the launch and the data from a run of your program."


class Draft(Record):
    """A draft is the text of a first target file, and what checking it showed."""

    path: Path
    kernel: str
    text: str
    blanks: tuple[str, ...]
    """What the user must fill in."""
    check: Check
    """Whether the baseline compiles, and the arguments agree with its cubin."""
    detail: str = ""
    """Why the check failed or did not run."""
    fix: str = ""
    """What is likely to mend a baseline that does not compile."""


class TargetDrafter:
    """A drafter makes one kernel's target file: by default KERNEL.toml. A bad source raises InputError."""

    def __init__(self, project: Project, source: Path, kernel: str | None, output: Path | None) -> None:
        self._project = project
        if source.suffix == ".py":
            self._subject = unseen.choose(absolute(source), kernel, project.folder)
            name = self._subject.function.name
        else:
            self._subject = survey(source, kernel, project.folder)
            name = self._subject.kernel.short_name
        named = absolute(output or project.folder / f"{name}.toml")
        self.path = Path(os.path.realpath(named.parent), named.name)

    def _require_new_file(self) -> None:
        if not can_be_target(self.path):
            raise InputError(f"{self.path.name} cannot be a target file", "give --output another name, ending in .toml")
        if os.path.lexists(self.path):
            raise InputError(f"{self.path} exists, and was left alone", "name a new file with --output, or use --print")
        if not self.path.parent.is_dir():
            raise InputError(f"{self.path.parent} is not a folder", "create it, or name another --output")
        if not may_write(self._project.folder, self.path):
            fix = f"name a file under {self._project.folder}, or another --project"
            raise InputError(f"{self.path} is outside the project, or hidden", fix)

    def create(self, by: str, asked: Callable[[Approval], None], approved: Iterable[ApprovalClass] = ()) -> Draft:
        """Drafts a new file and writes it. `by` asked for it, which is their approval. A policy can still deny it."""
        self._require_new_file()
        draft = self.draft(asked, approved)
        change = Change(self.path, None, draft.text.encode(errors="replace"))
        write = JointWrite(self._project.folder, [change], f"a first target file for {draft.kernel}")
        answer = self._project.ask(write, approved=("write",), by=by)
        if not answer.approved:
            raise NotApprovedError(f"write not approved ({answer.note})", "use --print, or change [policy]")
        return draft

    def draft(self, asked: Callable[[Approval], None], approved: Iterable[ApprovalClass] = ()) -> Draft:
        """Compiles the baseline if that is approved. Whatever becomes of it, there is a draft."""
        subject = self._subject
        if isinstance(subject, TritonSubject):
            return self._of_triton(subject)
        text = compose(subject, self.path)
        try:
            target = self._read(text)
            answer = self._project.ask(PendingAction(self._question(target)), asked, approved=approved)
            if not answer.approved:
                return self._result(text, "not_run", f"compile not approved ({answer.note or answer.by})")
            build = self._compile(target)
            if build.binary is None:
                return self._uncompiled(text, target, build.log)
            text = compose(subject, self.path, build.binary.signature)
            if unknown := [key for key in blanks(tomllib.loads(text)) if key.endswith(".dtype")]:
                return self._result(text, "not_run", f"the baseline compiles, but {unknown[0]} is not known")
            if subject.built.unread:
                return self._result(text, "not_run", "the baseline compiles, but the build's flags are not all known")
            wrong = disagreement(self._read(text).program.steps[0], build.binary.signature)
        except InfrastructureError as error:
            return self._result(text, "not_run", f"{error.problem}; {error.fix}")
        except InputError as error:
            return self._result(text, "failed", error.within(self.path))
        return self._result(text, "failed", ": ".join(wrong)) if wrong else self._result(text, "passed")

    def _uncompiled(self, text: str, target: Target, log: str) -> Draft:
        """What the draft left blank or guessed in `kernel` is likelier to be the cause than the build is."""
        error = first_error(log)
        fix = target.compile_fix(log, target.arch_on(DEFAULT_ARCH))
        if not (fix or target.hint(log)):
            if unknown := [key for key in blanks(tomllib.loads(text)) if key.startswith("params.")]:
                return self._result(text, "not_run", f"it does not compile without {unknown[0]} ({error})")
            if "<" in target.file.kernel:
                fix = f"give `kernel` the template arguments that you launch it with, in place of {target.file.kernel}"
        return self._result(text, "failed", f"the baseline does not compile: {error}").replace(fix=fix or "")

    def _of_triton(self, subject: TritonSubject) -> Draft:
        """Compiling Triton runs the user's Python, and needs the types and sizes that are still blank."""
        detail = "none of its Python was run"
        return self._result(unseen.compose(subject, self.path), "not_run", detail)

    def _read(self, text: str) -> Target:
        return read_target(self.path, tables=with_stand_ins(tomllib.loads(text)))

    def _question(self, target: Target) -> Question:
        action = Action(
            kind="compile",
            command=target.command(target.arch_on(DEFAULT_ARCH)),
            why="build the baseline, to check the draft's arguments against its cubin",
            risk="writes only to the cubin cache; after a no, the draft is unchecked",
            bound=f"one compile, {self._project.settings.budget.compile_seconds:g} s",
        )
        sources = {str(path): digest for path, digest in target.tree.hashes.items()}
        return Question(title=f"Check a draft for {target.file.kernel}", actions=(action,), sources=sources)

    def _compile(self, target: Target) -> Build:
        scratch = Scratch()
        try:
            with closing(self._project.backend.compiler()) as compiler:
                compiler.probe(target.compiler, target.python)
                job = target.job(target.baseline, target.snapshot(scratch.path), target.arch_on(DEFAULT_ARCH))
                return compiler.compile(job, self._project.settings.budget.compile_seconds)
        finally:
            scratch.remove()

    def _result(self, text: str, check: Check, detail: str = "") -> Draft:
        tables = tomllib.loads(text)
        left = tuple(blanks(tables))
        state = "checked against the cubin" if check == "passed" else "NOT checked against the cubin"
        head = f"# Drafted by `mctl init`; the arguments were {state}."
        head += ' Fill in each "?".\n' if left else "\n"
        head += f"# {FROM_A_RUN}\n" if left or "a guess" in text else ""
        return Draft(path=self.path, kernel=tables["kernel"], text=head + text, blanks=left, check=check, detail=detail)
