"""A closer look at one candidate of a task, from outside its runner: its compile, its machine code and its profile."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Literal

from ...kernels.compile.flags import beyond_compiling
from ...kernels.listing.lines import ptx_listing, sass_listing
from ...kernels.target.model import Target
from ...ledger import Ledger
from ...records.approval import Action, Answer, ApprovalClass, Question
from ...records.base import Configuration, describe
from ...records.diagnosis import Ceilings, Inspection
from ...records.errors import InputError, KernelError, NotApprovedError
from ...records.listing import Executed, Listing
from ...records.plan import SWEEP, PlannedPass
from ...records.rewrite import Author, Rewrite, Submission, without_mark
from ...records.task import LIVE_STATES, Task
from ...records.trial import Outcome, Trial
from ..approaches.rewrites.intake import base_of, source_path, take, target_of
from ..benches.base import Bench
from ..benches.profiling import PROFILER_RISK, TOOL_SECONDS, keep_inspection, kept_inspection
from ..benches.tuned_kernel import TunedKernel
from ..planning.approval import question_for
from ..planning.machine import differences
from ..task.approvals import require_yes
from ..task.grants import digest_of
from .file_writes import Ask, PendingAction

Form = Literal["sass", "ptx"]
_CEILINGS = "ceilings"


@dataclass(frozen=True)
class Subject:
    """The subject is a trial of the task, or the first configuration of code that has not been submitted."""

    params: Configuration
    target: Target
    rewrite: Rewrite | None = None
    trial: Trial | None = None

    @property
    def label(self) -> str:
        of_rewrite = f" of rewrite #{self.rewrite.id}" if self.rewrite else ""
        name = f"trial {self.trial.id}{of_rewrite}" if self.trial else "the new code"
        return f"{name} ({describe(without_mark(self.params))})"


@dataclass(frozen=True)
class Inspector:
    """An inspector builds and profiles a task's candidates as the task itself would, and changes none of its results.

    What the user approved for the task covers its own trials, and a running loop's card covers its author's new code.
    For anything else, `ask` puts a question. Every method blocks, and raises MctlError.
    """

    ledger: Ledger
    task: Task
    open_bench: Callable[[Task], Bench]
    caution: Sequence[Action]
    settle: Callable[[PendingAction, frozenset[ApprovalClass]], Answer]
    """Takes a question whose classes are all covered. Only a policy can still deny it."""
    ask: Ask
    author: Author | None
    """The model that looks, if one does."""

    def trial(self, name: str) -> Subject:
        """`champion`, `baseline`, a trial's number, or a rewrite's as in `#3`, which stands for its best trial."""
        base, trial = self._base(), self._find(name.strip().lower())
        rewrite = next((each for each in self.ledger.rewrites(self.task.id) if each.id == trial.variant.rewrite), None)
        target = target_of(self.ledger, self.task.id, base, rewrite) if rewrite else base
        return Subject(trial.params, target, rewrite, trial)

    def draft(self, submission: Submission) -> Subject:
        """It meets the checks of a submission, and is not stored."""
        base, task_id = self._base(), self.task.id
        name = f"draft-{digest_of(submission.text)[:8]}"  # Its file is then no other draft's.
        rewrite = take(self.ledger, self.task, base, submission.replace(name=name))
        try:
            target = target_of(self.ledger, task_id, base, rewrite)
        finally:
            source_path(self.ledger, task_id, rewrite).unlink(missing_ok=True)
        return Subject(target.baseline | rewrite.mark, target, rewrite)

    def compile(self, subject: Subject) -> Outcome:
        """Launches nothing. The outcome has the compiler's whole log."""
        self._require("Compile", subject, launches=False)
        with self._kernel(subject) as (_, kernel):
            return kernel.builder.build(subject.params)[0]

    def listing(self, subject: Subject, form: Form, index: int | None = None) -> tuple[Listing, Sequence[Executed]]:
        """With what each instruction did, if it was profiled. `index` is a launch's place in a sequence."""
        kept = subject.trial and kept_inspection(self.ledger, self.task.id, subject.trial)
        if kept and kept.listing.instructions and form == "sass" and index is None:
            return kept.listing, kept.counters.instructions
        self._require("Compile", subject, launches=False)
        with self._kernel(subject) as (_, kernel):
            lined = kernel.quick.with_lines(subject.params)
            outcome, candidate = kernel.builder.assess(subject.params, lined)
            if candidate is None:
                raise KernelError(f"{subject.label} cannot be built: {outcome.detail}", "compile it, to see its log")
            steps = candidate.launches[subject.target.profiled_case].steps if candidate.launches else ()
            if (index or 0) >= max(1, len(steps)):
                raise InputError(f"{subject.label} has {max(1, len(steps))} launches", "count them from 1")
            binary = steps[index or 0].kernel if steps else 0
            if form == "ptx":
                return ptx_listing(subject.target, binary, lined), ()
            ran = kernel.as_tried(subject.trial) if subject.trial and subject.trial.variant.acf else candidate
            return sass_listing(subject.target, ran, binary, lined), ()

    def profile(self, subject: Subject) -> Inspection:
        """No trial is profiled twice."""
        trial = subject.trial
        assert trial is not None
        if kept := kept_inspection(self.ledger, self.task.id, trial):
            return kept
        self._require_a_card()
        if trial.status != "ok":
            problem = f"{subject.label} did not work ({trial.status.replace('_', ' ')}), so it has no time to explain"
            raise InputError(problem, "read its diagnosis, or compile it for its log")
        why = f"read the hardware counters of {subject.label}, by source line"
        action = Action(kind="profile", command=("ncu",), why=why, risk=PROFILER_RISK, bound=f"{TOOL_SECONDS:g} s")
        self._require("Profile", subject, launches=True, more=[action])
        with self._kernel(subject) as (bench, kernel):
            if (baseline := bench.score_baseline().outcome).status != "ok":  # It makes the data.
                raise KernelError(f"the baseline now fails: {baseline.detail}", "start a new task")
            profiler = kernel.profiler
            found = profiler.inspect(trial, profiler.ceilings(), self.task.request.l2 == "warm", TOOL_SECONDS)
        keep_inspection(self.ledger, self.task.id, trial, found)
        return found

    def ceilings(self) -> Ceilings:
        """With the tensor cores' rate. They are measured once for a task."""
        if stored := self.ledger.artifact(self.task.id, _CEILINGS):
            return Ceilings.model_validate_json(stored)
        self._require_a_card()
        why = "time a copy, fp32 arithmetic and the tensor cores, with mctl's own kernels"
        action = Action(kind="benchmark", command=("ceilings",), why=why, risk="no setting is changed", bound="1 s")
        self._approve(Question(title="Measure the card's ceilings", actions=(action,)), self._approved())
        with self._kernel(None) as (_, kernel):
            found = kernel.profiler.with_tensor_rate(kernel.profiler.ceilings())
        self.ledger.save_artifact(self.task.id, _CEILINGS, found.model_dump_json().encode())
        return found

    def _base(self) -> Target:
        if not self.task.plan.has_kernel or self.task.environment is None:
            fix = "name a task that has tuned or profiled a kernel's target file"
            raise InputError(f"task {self.task.id} has built no kernel to look at", fix)
        base = base_of(self.task)
        assert isinstance(base, Target)
        return base

    def _require_a_card(self) -> None:
        self._base()
        if self.task.plan.evidence != "measured":
            raise InputError(f"task {self.task.id} only compiled", "on a GPU, run `mctl profile TARGET` first")

    def _find(self, name: str) -> Trial:
        ledger, task_id, found = self.ledger, self.task.id, None
        if name in ("champion", "baseline", "source"):
            found = ledger.trial(task_id, 1)
            found = ledger.champion(task_id) if found and name == "champion" else found
        elif (number := name.removeprefix("trial").lstrip("# ")).isdecimal() and len(number) < 10:
            if name.startswith("#"):
                finalists = {each.finalist.trial for each in ledger.passes(task_id) if each.finalist}
                own = (each for each in ledger.each_trial(task_id) if each.variant.rewrite == int(number))
                built = (each for each in own if each.status not in ("pruned", "running"))
                found = min(built, key=lambda t: (t.status != "ok", t.id not in finalists, t.cost), default=None)
            else:
                found = ledger.trial(task_id, int(number))
        if found is None or found.status == "pruned":
            fix = "name `champion`, `baseline`, a trial's number, or a rewrite such as #3"
            raise InputError(f"task {task_id} has built no candidate `{name[:40]}`", fix)
        return found

    def _require(self, verb: str, subject: Subject, launches: bool, more: Sequence[Action] = ()) -> None:
        task, environment = self.task, self.task.environment
        assert environment is not None
        request = task.request.replace(objective="time" if launches else "registers", rewrites=0, profile=True)
        budget = task.plan.budget.replace(trials=1, minutes=TOOL_SECONDS / 60)
        passes = [PlannedPass(approach=SWEEP, trials=1, expected_evidence=())]
        targets = [subject.target, *([self._base()] if launches and subject.rewrite else [])]
        asked = [question_for(request, each, "", budget, passes, environment.arch or "", None) for each in targets]
        actions = {action.command: action for each in asked for action in each.actions}
        question = Question(
            title=f"{verb} {subject.label} of task {task.id}",
            actions=(*actions.values(), *more),
            sources={path: digest for each in asked for path, digest in each.sources.items()},
        )
        if subject.trial:
            self._approve(question, self._approved())
            return
        assert subject.rewrite is not None
        first, *rest = question.actions
        question = question.replace(actions=(first.replace(why="build new code", diff=subject.rewrite.diff), *rest))
        unusual = set(beyond_compiling(subject.target.math_flags())) - set(beyond_compiling(self._base().math_flags()))
        is_on_the_card = self._is_looping and subject.rewrite.language in task.plan.languages and not unusual
        self._approve(question, self._approved() if is_on_the_card else frozenset())

    @property
    def _is_looping(self) -> bool:
        """Whether it is the author of the task's running loop that looks."""
        return self.task.state in LIVE_STATES and self.task.takes_rewrites and self.author == self.task.request.author

    def _approved(self) -> frozenset[ApprovalClass]:
        """A ledger that is not the user's own approves nothing."""
        asked = () if self.caution else self.ledger.approvals(self.task.id)
        given = (each.answer.classes_of(each.question) for each in asked if each.answer and each.answer.approved)
        return frozenset(kind for classes in given for kind in classes)

    def _approve(self, question: Question, covered: frozenset[ApprovalClass]) -> None:
        question = question.replace(actions=(*self.caution, *question.actions))
        if covered.issuperset(question.classes):
            require_yes(question, self.settle(PendingAction(question), covered))
        elif self._is_looping:
            problem = f"{question.title}: that is not on the task's card, and a loop asks only once"
            raise NotApprovedError(problem, "go on without it")
        else:
            require_yes(question, self.ask(PendingAction(question)))

    @contextmanager
    def _kernel(self, subject: Subject | None) -> Iterator[tuple[Bench, TunedKernel]]:
        """On this machine, whichever ran the task: its compiler and its card must be the same."""
        task = self.task
        assert task.environment is not None
        plan = task.plan.replace(budget=task.plan.budget.replace(trials=1), seeks_table=False)
        plan = plan.replace(baseline=plan.stated_baseline or plan.baseline)
        request = task.request.replace(placement=None, arch=task.environment.arch)
        with closing(self.open_bench(task.replace(plan=plan, request=request))) as bench:
            now = bench.preflight()[1]
            if now.device and task.environment.device and now.device.name == task.environment.device.name:
                now = now.replace(device=task.environment.device)  # Any card of that model shows the same.
            if changes := differences(task.environment, now):
                raise InputError(f"since task {task.id}, {'; '.join(changes)}", "start a new task, and look at that")
            assert bench.kernel is not None
            if subject and subject.rewrite:
                bench.kernel.add(subject.rewrite, subject.target)
            yield bench, bench.kernel
