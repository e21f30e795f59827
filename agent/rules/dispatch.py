"""The bridge without a model: a plain request becomes one tool call, one slash command or one question."""

import asyncio
import json
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...control.project.blanks import blanks_in, filled
from ...control.proof.build_line import line_for_source
from ...control.task import markdown as md
from ...control.task.formatting import with_fix
from ...records.base import describe
from ...records.errors import InputError, MctlError
from ...records.plan import TaskRequest
from ..events import CommandMeant, Event, Text, ToolStarted
from ..tools import table
from ..tools.context import Call, ToolContext
from ..tools.drafts import unfinished_target, write_answered
from ..tools.tasks import PlanBrief, Tuning
from . import replies as say
from .classify import classifier
from .intent import intent_of
from .parse import REPORTS, SOURCES, Phrase, read_phrase
from .questions import Lack, Memory, Pending, Request, named_values
from .subjects import Subject, Subjects

LABEL = "rules (no model)"
_MAX_MESSAGE, _LISTED = 2000, 9
_LASTING = {"objective", "arch", "l2"}  # A task's limits were for that task. What it measured, and how, still holds.


class _Call(NamedTuple):
    tool: str
    arguments: Mapping[str, object]
    before: str = ""
    after: str = ""
    instead: str = ""
    """The reply, where the result will not be about what was asked."""


_Step = _Call | CommandMeant | str


class Rules:
    """The rules answer a message with one tool call, one slash command, one question, or the reason for none."""

    def __init__(self, context: ToolContext, by: str) -> None:
        self._context, self._project, self._by = context, context.project, by
        self.memory = Memory()

    def look_at(self, planned: TaskRequest) -> None:
        self.memory = Memory(planned=planned, latest_then=self._latest())
        self._ask(Request(action="start_task"), "consent")

    def _latest(self) -> tuple[str, ...]:
        return (*self._project.task_ids()[:1], *self._project.campaign_ids()[:1])

    async def reply(self, message: str) -> AsyncIterator[Event]:
        try:
            step = await asyncio.to_thread(self._choose, message)
            if isinstance(step, _Call):
                call_id, name, given = secrets.token_hex(6), f"mission_control_{step.tool}", json.dumps(step.arguments)
                yield ToolStarted(call_id, name, given)
                result = await table.call_tool_in_thread(self._context, name, given, Call(self._by))
                for event in table.events_after(call_id, name, result, result.as_json()):
                    yield event
                words = step.instead or await asyncio.to_thread(say.result, self._project, *step[:2], result)
                if isinstance(result, PlanBrief):
                    await asyncio.to_thread(self.look_at, TaskRequest.model_validate(step.arguments))
                step = md.document(step.before, words.strip(), step.after).strip()
        except MctlError as error:
            step = f"That did not work: {md.text(with_fix(error))}"
        yield Text(step if isinstance(step, str) else f"That is {md.code(step.line)}.")
        if isinstance(step, CommandMeant):
            yield step

    def _choose(self, message: str) -> _Step:
        planned = self.memory.planned if self.memory.latest_then == self._latest() else None
        question, self.memory = self.memory.question, self.memory.replace(question=None, planned=planned)
        if len(message) > _MAX_MESSAGE:
            return f"That is too long for the rules to read, so nothing was done.\n\n{say.HELP}"
        self._subjects, self._message = Subjects(self._context), message
        phrase = read_phrase(message, self._subjects.names(), self._project.folder)
        intent = intent_of(phrase.text)
        if request := question and question.answered(message, phrase, intent):
            return self._act(request)
        if question and question.lacks == "values" and intent.action not in ("negated", "nothing"):
            self.memory = self.memory.replace(question=question)  # A look at the source may come before the answer.
            if intent.action in (None, "proceed"):
                return self._act(question.request)
        if intent.action or not intent.nearest:
            return self._act(Request(action=intent.action or "unclear", phrase=phrase))
        choices = {classifier().offers[action]: Request(action=action, phrase=phrase) for action in intent.nearest}
        head = "I am not sure what you mean" if len(choices) > 1 else "That reads as a question, so I did nothing"
        return self._offer(f"{head}. Shall I:", next(iter(choices.values())), "action", choices)

    def _ask(self, request: Request, lacks: Lack, choices: Iterable[Request] = (), blanks: Iterable[str] = ()) -> None:
        question = Pending(request=request, lacks=lacks, choices=tuple(choices), blanks=tuple(blanks))
        self.memory = self.memory.replace(question=question)

    def _offer(self, question: str, request: Request, lacks: Lack, choices: Mapping[str, Request]) -> str:
        self._ask(request, lacks, choices.values())
        listed = "\n".join(f"{number}. {md.text(each)}" for number, each in enumerate(choices, 1))
        return md.document(question, listed, "Answer with a number, or in other words.")

    def _act(self, request: Request) -> _Step:
        action, phrase = request.action, request.phrase
        report = next((name for name in phrase.names if name.lower().endswith(REPORTS)), None)
        match action:
            case "report" | "start_profile" | "get_diagnosis" | "read" | "counters" if report:
                return _Call("read_profile_report", {"path": report})
            case "start_task" | "plan_task" | "start_comparison" | "start_profile":
                return self._work(request)
            case "submit" | "draft" | "read" | "report":
                return self._on_a_file(request)
            case "brief" | "rewrites" | "apply" | "undo":
                return CommandMeant(shlex.join([f"/{action}", *filter(None, [self._task_named(phrase)])]))
            case "stop_task" | "resume_task" if phrase.settings.keys() & {"minutes", "trials"}:
                return "A task keeps its budget, so I did nothing. To do it now, say the same with no limit."
            case "search_files" if "text" not in phrase.details:
                return "Put what to look for in quotes."
            case "proceed" if not self._project.questions():
                return CommandMeant("/apply") if self._has_patch() else "Nothing waits for a yes. Say what to tune."
            case _ if action in say.FIXED:
                return say.FIXED[action]
            case "guidance":  # A report is evidence, and not the subject.
                phrase = phrase.replace(names=tuple(name for name in phrase.names if name != report))
        return self._look(action, phrase, report)

    def _look(self, action: str, phrase: Phrase, report: str | None) -> _Call:
        """The call of a tool that starts no task, with whatever the phrase has for its arguments."""
        own: dict[str, object] = {**phrase.details, **phrase.settings, "report": report}
        if action == "list_files":
            kind = phrase.details.get("kind", "").replace("cuda", "cu*").replace("python", "py")
            own |= {"path": next(iter(phrase.names), "."), "pattern": kind and f"*.{kind}"}
        elif action not in ("search_files", "get_overview", "get_target_format"):
            subject = next(iter(self._candidates(phrase)), None)
            asked = subject.name if subject else self.memory.planned and self.memory.planned.target
            if action == "get_diagnosis" and asked and not ("task_id" in own or self._latest_on(asked)):
                return _Call(action, {}, instead=f"No task has run on {md.code(asked)}. {say.FIRST_LOOK}")
            # A source that has no target is compiled as a rewrite of the latest task's kernel.
            if subject and (action == "guidance" or subject.kind != "target"):
                own |= {"path": self._subjects.file_of(subject), "kernel": subject.kernel}
            own["task_id"] = action not in ("guidance", "list_constraints") and self._task_named(phrase)
            own |= {"target": subject and subject.name, "counters": action == "counters"}
        return _fitted("profile_candidate" if action == "counters" else action, own, Phrase(changes=phrase.changes))

    def _has_patch(self) -> bool:
        """Whether the latest result is a win, whose patch the app has then offered."""
        if campaign := self._project.campaign_meant(None):
            return campaign.has_patch and not (campaign.live or campaign.is_applied)
        ended = self._project.handoff(newest) if (newest := self._project.newest(None)) else None
        is_win = ended is not None and (ended.verdict, ended.evidence) == ("improved", "measured")
        return is_win and newest not in self._project.applied_tasks()

    def _task_named(self, phrase: Phrase) -> str | None:
        named = [each.name for each in self._candidates(phrase)[:1] if phrase.names and each.kind == "target"]
        if (task_id := phrase.details.get("task_id")) or not named or (task_id := self._latest_on(named[0])):
            return task_id
        raise InputError(f"no task has the target `{named[0]}`", "tune or profile it first, or name a task by its id")

    def _latest_on(self, target: str) -> str | None:
        return self._project.task_meant(None, lambda task: task.plan.target == target and not task.rechecks)

    def _on_a_file(self, request: Request) -> _Step:
        action, phrase = request.action, request.phrase
        files = [self._subjects.source_of(name) for name in phrase.names[:1] if action != "report"]
        if action == "submit":  # The kernel that it replaces may be named too.
            files = [(name, None) for name in phrase.names if name.endswith(SOURCES)]
        elif action == "draft" and not files:
            files = [(each.name, each.kernel) for each in self._subjects.own() if each.kind == "kernel"]
        if len(files) != 1:
            self._ask(request, "subject")
            hint = " The rules write no code: `/brief` tells an author what they need." if action == "submit" else ""
            return f"To {classifier().offers[action]}, I need the name of one file. Which?{hint}"
        (path, kernel), command = files[0], "/init" if action == "draft" else "/submit"
        if action == "read":
            return _Call("read_file", {"path": path})
        words = [command, path, *filter(None, [phrase.details.get("label", kernel)])]
        given = phrase.settings | phrase.details if action == "submit" else {}
        for key in filter(given.__contains__, ("trials", "minutes", "task_id")):
            words += [f"--{key.removesuffix('_id')}", str(given[key])]
        return CommandMeant(shlex.join(words))

    def _in_hand(self) -> tuple[list[Subject], dict[str, Any]]:
        """What "it" means, with its terms: the plan last seen, until something is started, and then that."""
        if planned := self.memory.planned:
            terms = planned.model_dump(include=set(Tuning.model_fields) - {"target"}, exclude_defaults=True)
            return [Subject(kind="target", name=planned.target)], terms
        if last := self._project.campaign_meant(self._project.result_meant(None, lambda task: not task.rechecks)):
            return [Subject(kind="program", name=shlex.join(last.request.command))], {"build": last.request.build}
        if newest := self._project.newest(None):
            terms = (task := self._project.task(newest)).request.model_dump(include=_LASTING, exclude_defaults=True)
            return [Subject(kind="target", name=task.plan.target)], terms
        return [], {}

    def _candidates(self, phrase: Phrase) -> Sequence[Subject]:
        if command := phrase.settings.get("command"):
            kernel = next((self._subjects.source_of(name)[1] for name in phrase.names), None)
            return [Subject(kind="program", name=str(command), kernel=phrase.details.get("label", kernel))]
        text = phrase.text.lower()
        recordings = self._subjects.examples("recording") if re.search(r"\b(?:replay|record)", text) else []
        if phrase.names:  # A bundled recording is named after its example and its GPU.
            found = (x for name in phrase.names for x in self._subjects.named(name, "example" in text))
            return [x for x in recordings if x.name.startswith(f"{phrase.names[0]}-")] or list(dict.fromkeys(found))
        return recordings

    def _work(self, request: Request) -> _Step:
        action, phrase, terms = request.action, request.phrase, {}
        found = [request.subject] if request.subject else self._candidates(phrase)
        if not found and (not phrase.unknown or re.search(r"\b(it|this)\b", phrase.text)):
            found, terms = self._in_hand()  # But an unknown word may be the name of something else.
        is_strange = not found and "$word" in phrase.text
        if len(found := found or self._subjects.own()) != 1 or is_strange:
            found = (found or self._subjects.examples("kernel"))[:_LISTED]
            named = {f"`{x.name}`" + (f", {x.kernel}" if x.kernel else ""): request.replace(subject=x) for x in found}
            return self._offer("Which one? You may also name your program's command.", request, "subject", named)
        request = request.replace(subject=(subject := found[0]))
        if subject.kind == "program":
            return self._campaign(request, subject, terms.get("build"))
        if unfinished := unfinished_target(self._context, subject.name, subject.kernel, subject.kind == "kernel"):
            return self._finish_target(request, subject, *unfinished)
        changes = [f"{name}={value}" for name, value in phrase.changes.items()]
        return _fitted(action, terms | {"target": subject.name, "changes": changes}, phrase)

    def _finish_target(self, request: Request, subject: Subject, path: Path, text: str) -> _Step:
        """Asks for a draft's blanks. With all of them answered, it writes the file, and goes on with the request."""
        phrase, names = request.phrase, [blank.name for blank in blanks_in(text)]
        spelled, given = {name.lower(): name for name in names}, phrase.changes | named_values(self._message, names)
        answers = {key if key in names else spelled.get(key.lower(), key): value for key, value in given.items()}
        if names:  # If an answer cannot work, another may mend it.
            self._ask(request.replace(phrase=phrase.replace(changes={})), "values", blanks=names)
        text, used = filled(text, answers)
        if left := blanks_in(text):
            self._ask(request.replace(phrase=phrase.replace(changes=answers)), "values", blanks=[x.name for x in left])
            example = md.code(", ".join(f"{each.name}={each.example}" for each in left))
            return md.document(
                f"What do you run {md.code(subject.kernel or subject.name)} with? Its source does not say.",
                md.bullets(f"`{each.name}`: {each.meaning}" for each in left),
                f"Answer as in {example}, and I will write {md.code(path.name)}. Or name the command that runs it.",
            )
        if request.action == "plan_task" and not names:  # Nobody has asked for a file, or been told of one.
            return _fitted("guidance", {"path": subject.name, "kernel": subject.kernel}, phrase)
        target = write_answered(self._context, path, text, self._by)
        self.memory = self.memory.replace(question=None)
        phrase = phrase.replace(changes={key: value for key, value in answers.items() if key not in used}, unknown=())
        step = self._work(request.replace(phrase=phrase, subject=Subject(kind="target", name=target)))
        wrote = md.text(f"Wrote `{target}`{f', with {describe(used)}' if used else ''}.")
        return step._replace(before=wrote) if isinstance(step, _Call) else step

    def _campaign(self, request: Request, program: Subject, build: str | None) -> _Step:
        if request.action in ("plan_task", "start_comparison"):
            self._ask(request.replace(action="start_task"), "consent")
            would = "time its kernels, tune the hottest, and prove the patch on that command"
            return f"Nothing has run. A campaign would run {md.code(program.name)}, {would}. Say `go ahead`."
        if not build and (source := self._subjects.file_of(program)):
            build = line_for_source(self._context.workspace.folder, Path(source))
        own = {"command": program.name, "kernels": program.kernel and [program.kernel], "build": build}
        return _fitted("start_campaign", own | {"profile_only": request.action == "start_profile"}, request.phrase)


def _fitted(tool: str, own: Mapping[str, object], phrase: Phrase) -> _Call:
    """A call with the phrase's settings that the tool takes. The reply names whatever else was said."""
    takes = table.TOOLS[f"mission_control_{tool}"].arguments.model_fields.keys() - {"rewrites"}  # They need a model.
    arguments = {key: value for key, value in own.items() if value and key in takes}
    arguments |= {key: value for key, value in phrase.settings.items() if key in takes}
    unused = [*phrase.unknown, *(f"{key}={value}" for key, value in phrase.settings.items() if key not in takes)]
    unused += [] if "changes" in takes else [f"{name}={value}" for name, value in phrase.changes.items()]
    return _Call(tool, arguments, after=f"I made no use of {md.codes(unused)}." if unused else "")
