"""The bridge without a model: a plain request becomes one tool call, one slash command or one question."""

import asyncio
import json
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ...control.project.blanks import blanks_in, filled
from ...records.base import Record
from ...records.errors import InputError, MctlError
from ...records.plan import TaskRequest
from ..events import CommandMeant, Event, Text, ToolStarted
from ..tools import table
from ..tools.base import Failure, Result
from ..tools.context import Call, ToolContext
from ..tools.diagnosis import DiagnosisBrief
from ..tools.drafts import unfinished_target, write_answered
from ..tools.tasks import Tuning
from . import replies as say
from .inspections import INSPECTIONS, inspection_text
from .intent import intent_of
from .parse import REPORTS, SOURCES, Phrase, read_phrase
from .questions import Lack, Pending, Request, named_values
from .subjects import Subject, Subjects

LABEL = "rules (no model)"
_MAX_MESSAGE = 2000
_RECENT_TASKS = 50
_LISTED = 9
# A task's limits were for that task. What it measured, and how, holds for the next one too.
_LASTING = {"objective", "arch", "l2"}
_ON_A_SUBJECT = {"tune": "start_task", "plan": "plan_task", "compare": "start_comparison", "profile": "start_profile"}
_ON_A_TASK = {"status": "get_status", "handoff": "get_handoff_summary", "trials": "get_trials"}
_ON_A_TASK |= {"diagnose": "get_diagnosis", "stop": "stop_task", "pause": "pause_task", "resume": "resume_task"}
_COMMANDS = ("brief", "rewrites", "apply", "undo")
_TRIAL_STATUSES = {
    "compile_failed": "compil|build",
    "wrong": "wrong|incorrect|mismatch",
    "crashed": "crash",
    "timeout": "timed? ?out|hung",
    "pruned": "prune",
}


class Memory(Record):
    """This is what the rules keep from one message to the next."""

    question: Pending | None = None
    planned: TaskRequest | None = None
    latest_then: tuple[str, ...] = ()
    """The latest task and campaign when that plan was seen."""


@dataclass(frozen=True)
class _Call:
    tool: str
    arguments: Mapping[str, object]
    before: str = ""
    after: str = ""
    unmeasured: Subject | None = None
    """What a diagnosis was asked for, if no task has run on it."""


_Step = _Call | CommandMeant | str


class Rules:
    """The rules answer a message with one tool call, one slash command, one question, or the reason for none."""

    def __init__(self, context: ToolContext, by: str) -> None:
        self._context, self._project, self._by = context, context.project, by
        self.memory = Memory()

    def look_at(self, planned: TaskRequest) -> None:
        question = Pending(request=Request(action="tune"), lacks="consent")
        self.memory = Memory(question=question, planned=planned, latest_then=self._latest())

    def _latest(self) -> tuple[str, ...]:
        return (*self._project.task_ids()[:1], *self._project.campaign_ids()[:1])

    async def reply(self, message: str) -> AsyncIterator[Event]:
        try:
            step = await asyncio.to_thread(self._choose, message)
            if not isinstance(step, _Call):
                yield Text(step if isinstance(step, str) else f"That is {say.code(step.line)}.")
                if isinstance(step, CommandMeant):
                    yield step
                return
            call_id, name, arguments = secrets.token_hex(6), f"mission_control_{step.tool}", json.dumps(step.arguments)
            yield ToolStarted(call_id, name, arguments)
            result = await table.call_tool_in_thread(self._context, name, arguments, Call(self._by))
            for event in table.events_after(call_id, name, result, result.as_json()):
                yield event
            if isinstance(result, Failure):
                raise InputError(result.error.problem, result.error.fix)
            words = await asyncio.to_thread(self._words, step, result)
            yield Text(f"{step.before} {words.strip()}\n\n{step.after}".strip())
        except MctlError as error:
            yield Text(f"That did not work: {say.obstacle_text(error)}")

    def _choose(self, message: str) -> _Step:
        question, self.memory = self.memory.question, self.memory.replace(question=None)
        if len(message) > _MAX_MESSAGE:
            return f"That is too long for the rules to read, so nothing was done.\n\n{say.HELP}"
        self._subjects, self._message = Subjects(self._context), message
        phrase = read_phrase(message, self._subjects.names(), self._project.folder)
        intent = intent_of(phrase.text)
        if request := question and question.answered(message, phrase, intent):
            return self._act(request)
        if question and question.lacks == "values" and not intent.is_negated and intent.action != "nothing":
            self.memory = self.memory.replace(question=question)  # A look at the source may come before the answer.
            if intent.action in (None, "proceed"):
                return self._act(question.request)
        if intent.action:
            return self._act(Request(action=intent.action, phrase=phrase))
        if intent.is_negated:
            return "I read a negation in that, so I did nothing."
        if not intent.nearest:
            return f"I did not understand that, and did nothing.\n\n{say.HELP}"
        choices = tuple(Request(action=action, phrase=phrase) for action in intent.nearest)
        self._ask(choices[0], "action", choices=choices)
        return say.nearest(intent.nearest)

    def _ask(self, request: Request, lacks: Lack, choices: Sequence[Request] = (), blanks: Sequence[str] = ()) -> None:
        question = Pending(request=request, lacks=lacks, choices=tuple(choices), blanks=tuple(blanks))
        self.memory = self.memory.replace(question=question)

    def _act(self, request: Request) -> _Step:
        action, phrase = request.action, request.phrase
        first = next(iter(phrase.names), None)
        if report := action in ("report", "profile", "diagnose", "read", "counters") and _named(phrase, REPORTS):
            return _Call("read_profile_report", {"path": report})
        if action in _ON_A_SUBJECT:
            return self._work(request)
        if action in _ON_A_TASK:
            return self._on_a_task(action, phrase)
        if action in INSPECTIONS:
            return self._inspect(action, phrase)
        if action in _COMMANDS:
            return CommandMeant(shlex.join([f"/{action}", *filter(None, [self._task_named(phrase)])]))
        match action:
            case "submit" | "draft" | "read" | "report":
                return self._on_a_file(request)
            case "guidance":
                found = self._candidates(
                    phrase.replace(names=tuple(x for x in phrase.names if not x.endswith(REPORTS)))
                )
                path, kernel = self._subjects.file_of(found[0]) if found else (None, None)
                call = _fitted("guidance", {"path": path, "kernel": kernel, "report": _named(phrase, REPORTS)}, phrase)
                return replace(call, after="")
            case "constraints":
                return _Call("list_constraints", {"target": self._subjects.named(first)[0].name} if first else {})
            case "files":
                kind = re.search(r"\b(cuh?|toml|py|h|cpp)\b|(cuda)|(python)", self._message.lower())
                pattern = f"*.{kind[1] or ('cu*' if kind[2] else 'py')}" if kind else "*"
                return _Call("list_files", {"path": first or ".", "pattern": pattern})
            case "search":
                code = re.findall(r"\b\w*(?:_|[a-z][A-Z]|[A-Z]{2})\w*", self._message)
                after = re.findall(
                    r"\b(?:for|grep|of|is|s|find|to|uses?|mentions?|defines?) (?!the\b|for\b)(\w+)", self._message
                )
                wanted = [*phrase.unknown, *code, *phrase.names, *after[::-1]]
                return _Call("search_files", {"text": wanted[0]}) if wanted else "Put what to look for in quotes."
            case "overview" | "format":
                return _Call("get_overview" if action == "overview" else "get_target_format", {})
            case "proceed":
                return self._unprompted_yes()
        return say.HELP if action == "help" else "I did nothing. Say `help` for what I can do."

    def _unprompted_yes(self) -> _Step:
        if not self._project.questions() and self._has_patch():
            return CommandMeant("/apply")
        how = "Press Ctrl+G in the app, or run `mctl approve`." if self._project.questions() else "Say what to tune."
        return f"Nothing was started or approved. Typing never answers an approval. {how}"

    def _has_patch(self) -> bool:
        """Whether the latest result is a win, whose patch the app has then offered."""
        if campaign := self._project.campaign_meant(None):
            return campaign.has_patch and not (campaign.live or campaign.is_applied)
        status = self._project.status() if self._project.task_ids() else None
        is_win = status and not status.live and (status.verdict, status.evidence) == ("improved", "measured")
        return bool(status and is_win and status.task_id not in self._project.applied_tasks())

    def _on_a_task(self, action: str, phrase: Phrase) -> _Step:
        if action in ("stop", "resume") and phrase.settings.keys() & {"minutes", "trials"}:
            return f"A task keeps its budget, so I did nothing. Say `{action}` to {action} it now."
        if action == "diagnose" and not phrase.task_id:
            named = self._candidates(phrase) or [each[0] for each in [self._in_hand()] if each and self._planned()]
            if named and not self._latest_on(named[0].name):
                return _Call("get_diagnosis", {}, unmeasured=named[0])
        arguments: dict[str, object] = {"task_id": self._task_named(phrase)}
        if action == "trials":
            status = next((x for x, words in _TRIAL_STATUSES.items() if re.search(words, self._message.lower())), None)
            arguments |= {"status": status, "limit": phrase.settings.get("limit")}
        return _fitted(_ON_A_TASK[action], arguments, Phrase())

    def _inspect(self, action: str, phrase: Phrase) -> _Step:
        """A source that has no target is compiled as a rewrite of the latest task's kernel."""
        subject, said = next(iter(self._candidates(phrase)), None), self._message.lower()
        path = self._subjects.file_of(subject)[0] if subject and subject.kind != "target" else None
        which = re.search(r"baseline|#\d+|(?<=trial )\d+", said)
        lines = re.search(r"(?<=line )\d+|(?<=lines )\d+-\d+", said)
        own = {"task_id": self._task_named(phrase) or self._project.task_meant(None), "path": path}
        own |= {"candidate": which and which[0], "lines": lines and lines[0], "counters": action == "counters"}
        call = _fitted(INSPECTIONS[action], own | {"form": "ptx" if re.search(r"\bptx\b", said) else None}, Phrase())
        return replace(call, after=_fitted(call.tool, {}, Phrase(changes=phrase.changes)).after)

    def _task_named(self, phrase: Phrase) -> str | None:
        if phrase.task_id or not phrase.names or (subject := self._subjects.named(phrase.names[0])[0]).kind != "target":
            return phrase.task_id
        if task_id := self._latest_on(subject.name):
            return task_id
        raise InputError(
            f"no recent task has the target `{subject.name}`", "tune or profile it first, or name a task by its id"
        )

    def _latest_on(self, target: str) -> str | None:
        recent = set(self._project.task_ids()[:_RECENT_TASKS])
        return self._project.task_meant(None, lambda x: x.id in recent and x.plan.target == target and not x.rechecks)

    def _on_a_file(self, request: Request) -> _Step:
        action, phrase = request.action, request.phrase
        files = [self._subjects.source_of(name) for name in phrase.names]
        if action == "submit":  # The kernel that it replaces may be named too.
            files = [(name, None) for name in phrase.names if name.endswith(SOURCES)]
            files = files[:1] if len(files) == 1 else []
        elif action == "draft" and not files:
            files = [(each.name, each.kernel) for each in self._subjects.own() if each.kind == "kernel"]
            files = files if len(files) == 1 else []
        if not files or action == "report":
            self._ask(request, "subject")
            return say.WHICH_FILE[action]
        (path, kernel), settings = files[0], phrase.settings
        if action == "read":
            return _Call("read_file", {"path": path})
        words = [f"/{'init' if action == 'draft' else action}", path, *filter(None, [phrase.label or kernel])]
        if action == "submit":
            words += [word for x in ("trials", "minutes") if x in settings for word in (f"--{x}", str(settings[x]))]
            words += ["--task", phrase.task_id] if phrase.task_id else []
        return CommandMeant(shlex.join(words))

    def _planned(self) -> TaskRequest | None:
        return self.memory.planned if self.memory.latest_then == self._latest() else None

    def _in_hand(self) -> tuple[Subject, dict[str, Any]] | None:
        """What "it" means, with its terms: the plan last seen, until something is started, and then that."""
        if planned := self._planned():
            terms = planned.model_dump(include=set(Tuning.model_fields) - {"target"}, exclude_defaults=True)
            return Subject(kind="target", name=planned.target), terms
        if campaign := self._project.campaign_meant(self._project.result_meant(None, lambda task: not task.rechecks)):
            return Subject(kind="program", name=shlex.join(campaign.request.command)), {"build": campaign.request.build}
        if not self._project.task_ids():
            return None
        task = self._project.task()
        terms = task.request.model_dump(include=_LASTING, exclude_defaults=True)
        return Subject(kind="target", name=task.plan.target), terms

    def _candidates(self, phrase: Phrase) -> Sequence[Subject]:
        says = partial(re.search, string=phrase.text, flags=re.IGNORECASE)
        if command := phrase.settings.get("command"):
            kernel = next((self._subjects.source_of(name)[1] for name in phrase.names), None)
            kernel = kernel or ((named := says(r"\bkernel (\w+)")) and named[1] in phrase.unknown and named[1])
            return [Subject(kind="program", name=str(command), kernel=phrase.label or kernel or None)]
        recordings = self._subjects.examples("recording") if says(r"\b(?:replay|record)") else []
        if phrase.names:  # A bundled recording is named after its example and its GPU.
            found = (x for name in phrase.names for x in self._subjects.named(name, bool(says(r"\bexample"))))
            return [x for x in recordings if x.name.startswith(f"{phrase.names[0]}-")] or list(dict.fromkeys(found))
        return recordings

    def _work(self, request: Request) -> _Step:
        action, phrase, terms = request.action, request.phrase, {}
        found = [request.subject] if request.subject else self._candidates(phrase)
        # An unknown word may be the name of something else.
        if (
            not found
            and (in_hand := self._in_hand())
            and (not phrase.unknown or re.search(r"\b(it|this)\b", phrase.text))
        ):
            found, terms = [in_hand[0]], in_hand[1]
        is_strange = not found and "$word" in phrase.text
        if len(found := found or self._subjects.own()) != 1 or is_strange:
            found = (found or self._subjects.examples("kernel"))[:_LISTED]
            self._ask(request, "subject", choices=tuple(request.replace(subject=each) for each in found))
            return say.which(found)
        request = request.replace(subject=(subject := found[0]))
        if subject.kind == "program":
            return self._campaign(request, subject, terms)
        if unfinished := unfinished_target(self._context, subject.name, subject.kernel, subject.kind == "kernel"):
            return self._finish_target(request, subject, *unfinished)
        changes = [f"{name}={value}" for name, value in phrase.changes.items()]
        return _fitted(_ON_A_SUBJECT[action], terms | {"target": subject.name, "changes": changes}, phrase)

    def _finish_target(self, request: Request, subject: Subject, path: Path, text: str) -> _Step:
        """Asks for a draft's blanks. With all of them answered, it writes the file, and goes on with the request."""
        phrase, names = request.phrase, tuple(blank.name for blank in blanks_in(text))
        given = phrase.changes | named_values(self._message, names)
        answers = {name if name in names else _spelled(name, names): value for name, value in given.items()}
        if names:  # If an answer cannot work, another may mend it.
            self._ask(request.replace(phrase=phrase.replace(changes={})), "values", blanks=names)
        text, used = filled(text, answers)
        if left := blanks_in(text):
            request = request.replace(phrase=phrase.replace(changes=answers))
            self._ask(request, "values", blanks=tuple(blank.name for blank in left))
            return say.which_values(subject.label, left, path.name)
        if request.action == "plan" and not names:  # Nobody has asked for a file, or been told of one.
            return _fitted("guidance", {"path": subject.name, "kernel": subject.kernel}, phrase)
        target = write_answered(self._context, path, text, self._by)
        self.memory = self.memory.replace(question=None)
        phrase = phrase.replace(changes={key: value for key, value in answers.items() if key not in used}, unknown=())
        step = self._work(request.replace(phrase=phrase, subject=Subject(kind="target", name=target)))
        return replace(step, before=say.wrote_target(target, used)) if isinstance(step, _Call) else step

    def _campaign(self, request: Request, program: Subject, terms: dict[str, Any]) -> _Step:
        if request.action in ("plan", "compare"):
            self._ask(request.replace(action="tune" if request.action == "plan" else "profile"), "consent")
            return say.campaign_offer(program.name, profile=request.action == "compare")
        own = {"command": program.name, "kernels": program.kernel and [program.kernel]}
        own |= {"build": terms.get("build") or self._subjects.build_line(program.name)}
        phrase = request.phrase.replace(
            unknown=tuple(each for each in request.phrase.unknown if each != program.kernel)
        )
        return _fitted("start_campaign", own | {"profile_only": request.action == "profile"}, phrase)

    def _words(self, call: _Call, result: Result) -> str:
        if call.tool == "plan_task":
            self.look_at(request := TaskRequest.model_validate(call.arguments))
            return say.proposal(self._project, request, self._latest_on(request.target))
        if isinstance(result, DiagnosisBrief):
            words, target = say.diagnosis(self._project, result, call.unmeasured.label if call.unmeasured else None)
            if target:
                subject = call.unmeasured or Subject(kind="target", name=target)
                self._ask(Request(action="profile", subject=subject), "consent")
            return words
        if call.tool in INSPECTIONS.values():
            return inspection_text(call.tool, result)
        return say.result(self._project, call.tool, result)


def _named(phrase: Phrase, endings: tuple[str, ...]) -> str | None:
    return next((name for name in phrase.names if name.lower().endswith(endings)), None)


def _spelled(name: str, names: Sequence[str]) -> str:
    return next((each for each in names if each.lower() == name.lower()), name)


def _fitted(tool: str, own: Mapping[str, object], phrase: Phrase) -> _Call:
    """A call with the phrase's settings that the tool takes. The reply names whatever else was said."""
    takes = table.TOOLS[f"mission_control_{tool}"].arguments.model_fields.keys() - {"rewrites"}  # They need a model.
    arguments = {key: value for key, value in own.items() if value and key in takes}
    arguments |= {key: value for key, value in phrase.settings.items() if key in takes}
    unused = [*phrase.unknown, *(f"{key}={value}" for key, value in phrase.settings.items() if key not in takes)]
    unused += [] if "changes" in takes else [f"{name}={value}" for name, value in phrase.changes.items()]
    return _Call(tool, arguments, after=f"I made no use of {say.codes(unused)}." if unused else "")
