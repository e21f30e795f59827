"""The built-in rewriter's loop: a model proposes, and the Manager meters it and decides when it has had its chance."""

import re

from ....kernels.languages import DEFAULT_LANGUAGE, is_installed, language_named, languages
from ....kernels.target.model import Target
from ....records.errors import InputError, MctlError, UnbilledError
from ....records.protocols import Rewriter
from ....records.rewrite import Rewrite, Submission
from ....records.task import TIME_SPENT, TRIALS_SPENT, Obstacle
from ...reports.lineage import lineage
from ...task.run import Run
from .brief import failure_text, write_brief
from .intake import take

MIN_REPLY_TOKENS = 2_000
CHARACTERS_PER_TOKEN = 2  # Fewer than any tokenizer gives for code, so the estimate errs high.
MIN_SECONDS = 5.0
_LOG_CHARACTERS = 4000
_CODE = re.compile(r"^(`{3,})[^\n`]*\n(.*?)^\1[ \t]*$", re.DOTALL | re.MULTILINE)
# A model's template may hold the opening tag, so that its reply has only the closing one.
_THINKING = re.compile(r"\A.*</think(?:ing)?>|\A\s*<think(?:ing)?>.*", re.DOTALL)


class NoMoreRewritesError(Exception):
    """The loop ends. The arguments are those of a `Stop`."""


def ideas_left(run: Run) -> int:
    """Still to be asked for. Repairs are not counted."""
    mine = [each for each in run.ledger.rewrites(run.task.id) if each.from_rewriter]
    return run.task.request.rewrites - sum(each.repairs is None for each in mine)


class RewriterLoop:
    """This asks a model for one rewrite after another. Its state is in the ledger, so a resumed task goes on."""

    def __init__(self, run: Run, base: Target, rewriter: Rewriter) -> None:
        self._run = run
        self._base = base
        self._rewriter = rewriter

    def next_rewrite(self) -> Rewrite:
        """The last must have had its pass."""
        run = self._run
        broken, failure = self._last_failure()
        language, failed = (broken.language, broken.failed_before + 1) if broken else (self._language(), 0)
        while True:
            if failed > run.meter.budget.repairs:
                raise NoMoreRewritesError(f"the repair limit was reached: {failed} answers in a row did not work")
            if not broken and ideas_left(run) < 1:
                raise NoMoreRewritesError("every rewrite that was asked for has been tried")
            if run.meter.trials_left < 1 or run.meter.seconds_left < MIN_SECONDS:
                raise NoMoreRewritesError(*(TRIALS_SPENT if run.meter.trials_left < 1 else TIME_SPENT))
            run.poll()
            run.sit_out_pause()
            answer = self._ask(write_brief(run.ledger, run.task, self._base, language, failure))
            try:
                return self._store(answer, language, broken, failed)
            except InputError as error:
                run.decide("Turn down the model's answer", error.problem)
                failed, failure = failed + 1, failure_text(answer, str(error))

    def _last_failure(self) -> tuple[Rewrite | None, str]:
        """The last rewrite, if it is the model's and did not work, and how it failed."""
        ledger, task_id = self._run.ledger, self._run.task.id
        rewrites = {each.id: each for each in ledger.rewrites(task_id)}
        last = next(reversed(lineage(ledger, task_id)), None)
        if last and last.standing == "not approved":
            raise NoMoreRewritesError(f"rewrite #{last.id} was {last.reason}")
        if last is None or last.standing != "failed" or not rewrites[last.id].from_rewriter:
            return None, ""
        logs = (trial.log for trial in ledger.each_trial(task_id, "compile_failed") if trial.pass_id == last.pass_id)
        why = "\n".join([last.reason, next(logs, "")[:_LOG_CHARACTERS] or f"{last.diagnosis} {last.recommendation}"])
        return rewrites[last.id], failure_text(rewrites[last.id].text, why)

    def _language(self) -> str:
        """The rung of the ladder that the trend rules have left the task on."""
        run = self._run
        # The ladder of the state vector. Whatever a model calls its ideas, the trend rules see only these approaches.
        approaches = {language.rewrite_approach for language in languages()}
        others = [each for each in languages() if each.name != DEFAULT_LANGUAGE and is_installed(each, self._base)]
        others.sort(key=lambda language: language.name != self._base.language)
        ladder = [language_named(DEFAULT_LANGUAGE), *others[:1]]
        for diagnosis in run.ledger.diagnoses(run.task.id):
            if not (diagnosis.summary and diagnosis.summary.approach in approaches):
                continue
            if diagnosis.freeze_recommendation:
                raise NoMoreRewritesError(f"frozen: {diagnosis.why}", "no_more_gain")
            if diagnosis.state_vector_advance and ladder[0].rewrite_approach == diagnosis.summary.approach:
                ladder.pop(0)
                if not ladder:
                    raise NoMoreRewritesError(f"a dead end: {diagnosis.why}", "no_more_gain")
                if diagnosis.summary.pass_id == run.ledger.passes(run.task.id)[-1].id:
                    run.decide("Advance to a tile language", diagnosis.why)
        return ladder[0].name

    def _ask(self, brief: str) -> str:
        run, budget = self._run, self._run.meter.budget
        before, asked = run.task.tokens_used, len(brief) // CHARACTERS_PER_TOKEN
        left = budget.tokens - before - asked
        room = min(self._rewriter.reply_tokens, left)
        if run.task.model_calls >= budget.model_calls or left < MIN_REPLY_TOKENS:
            spent = "token" if left < MIN_REPLY_TOKENS else "model call"
            raise NoMoreRewritesError(f"the {spent} budget was spent", "model_budget_spent")
        # Charged in full beforehand, so that a runner that dies in the call has not spent it unseen.
        calls = run.task.model_calls + 1
        run.update(activity=f"asking {self._rewriter.name}", model_calls=calls, tokens_used=before + asked + room)
        try:
            reply = run.call(self._rewriter.write, brief, room)
        except MctlError as error:
            if isinstance(error, UnbilledError):
                run.update(tokens_used=before)
            run.meet(Obstacle(problem=f"the rewriter: {error.problem}", fix=error.fix))
            raise NoMoreRewritesError(f"the model did not answer: {error.problem}") from None
        run.update(tokens_used=before + (reply.tokens or asked + min(room, len(reply.text) // CHARACTERS_PER_TOKEN)))
        if reply.problem:  # The same call would end in the same way, so it is no case for a repair.
            run.meet(Obstacle(problem=f"the rewriter: {reply.problem}", fix=reply.fix))
            raise NoMoreRewritesError(f"the model did not answer: {reply.problem}")
        return _THINKING.sub("", reply.text)

    def _store(self, answer: str, language: str, repaired: Rewrite | None, failed: int) -> Rewrite:
        run = self._run
        if not (blocks := [match[2] for match in _CODE.finditer(answer)]):
            raise InputError("the answer has no complete fenced block of code", "give the whole source in one")
        named = re.search(r"^\W*Approach\W*(\w[\w +-]{0,59})", answer, re.MULTILINE | re.ASCII)
        submission = Submission(
            name=named[1].strip() if named else "unnamed",
            language=language,
            text=max(blocks, key=len),
            by=self._rewriter.name,
            model_written=True,
            lower_precision=run.task.request.lower_precision,
            trials=max(1, run.meter.trials_left // (ideas_left(run) + bool(repaired))),
        )
        rewrite = take(run.ledger, run.task, self._base, run.ledger.champion(run.task.id), submission)
        rewrite = rewrite.replace(from_rewriter=True, repairs=repaired and repaired.id, failed_before=failed)
        with run.ledger.together():
            run.ledger.save_rewrite(run.task.id, rewrite)
            why = f"a repair of #{repaired.id}" if repaired else "a new idea"
            run.decide(f"Take rewrite #{rewrite.id}: {rewrite.name}", f"{why}, from {rewrite.by}")
        return rewrite
