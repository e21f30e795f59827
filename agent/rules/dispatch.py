"""The bridge without a model: fixed rules turn a plain request into one tool call."""

import asyncio
import difflib
import json
import os
import secrets
import shlex
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ...control.reports.campaign import campaign_markdown
from ...control.reports.pages import handoff_markdown
from ...control.task import markdown as md
from ...kernels.formats.recording import is_recording
from ...kernels.languages import rewrite_suffixes
from ...records.errors import InputError, MctlError
from ...records.task import TaskRequest
from ..events import CommandMeant, Event, Text, ToolStarted
from ..tools import table
from ..tools.base import Failure, Tool
from ..tools.campaigns import CampaignBrief, start_campaign
from ..tools.context import Call, ToolContext
from ..tools.diagnosis import DiagnosisBrief, get_diagnosis, list_constraints, read_profile_report
from ..tools.status import HandoffBrief, StatusBrief, get_handoff_summary, get_overview, get_status
from ..tools.tasks import (
    Profiling,
    Tuning,
    pause_task,
    plan_task,
    request_of,
    resume_task,
    start_comparison,
    start_profile,
    start_task,
    stop_task,
)
from . import replies as say
from .parse import Intent, Phrase, Setting, read_phrase
from .programs import ProgramPhrase, read_program

_Arguments = dict[str, Setting | list[str]]
LABEL = "rules (no model)"
_MAX_MESSAGE = 2000
_RECENT_TASKS = 50
_WRITE_ONE = "name the command that runs it, as in `make ./app faster`, or draft a target file with `/init FILE.cu`"
_STEERING = {"stop": stop_task, "pause": pause_task, "resume": resume_task}
_COURTESIES: frozenset[Intent] = frozenset({"help", "assent"})  # "Hi, tune gemm" and "yes, stop" are plain requests.
_WORK: frozenset[Intent] = frozenset({"tune", "compare", "replay", "plan", "profile"})
_REPORTS = (".csv", ".ncu-rep", ".ncu-repz")
# A task's limits were for that task. What it measured, and how, holds for the next one too.
_LASTING = {"target", "objective", "arch", "l2"}
_SLASH_INTENTS: frozenset[Intent] = frozenset({"submit", "brief", "apply", "init", "lineage"})
_LOOKS = {"brief": "/brief", "lineage": "/rewrites"}
_NO_FILE = {
    "submit": "The rules cannot write code. `/brief` tells an author what they need, and `submit FILE` tries it.",
    "init": "Which source? Say `draft a target for FILE.cu`.",
}


@dataclass(frozen=True)
class _Step:
    """A tool to call, and how to word its result."""

    tool: Tool
    arguments: _Arguments
    words: Callable[[Any], str]


class Rules:
    """The rules answer a message with one tool call, one slash command, or the reason for neither."""

    def __init__(self, context: ToolContext, by: str) -> None:
        self._context = context
        self._project = context.project
        self._by = by
        self._planned: TaskRequest | None = None
        self._latest_then: list[str] = []
        self._proposed: _Step | None = None

    def look_at(self, planned: TaskRequest) -> None:
        self._remember(planned)
        self._proposed = _Step(start_task, self._current_terms(), self._started)

    def _remember(self, planned: TaskRequest) -> None:
        self._planned, self._latest_then = planned, self._latest()

    def _latest(self) -> list[str]:
        return self._project.task_ids()[:1] + self._project.campaign_ids()[:1]

    def _current_program(self, phrase: Phrase) -> ProgramPhrase | None:
        """What "make it faster" means after a campaign, unless a plan has been seen since."""
        is_planned = self._planned and self._latest() == self._latest_then
        if is_planned or phrase.names or not phrase.refers_back or phrase.intents - _COURTESIES != {"tune"}:
            return None
        campaign = self._project.campaign_meant(None)
        return campaign and ProgramPhrase.again(campaign.request, phrase)

    def _current_terms(self) -> _Arguments:
        """What "it" means: the plan last seen, until a task is started, and then the latest task. Else nothing."""
        latest = self._project.task_ids()[:1]
        if self._planned and self._latest() == self._latest_then:
            return self._planned.model_dump(include=set(Tuning.model_fields), exclude_defaults=True)
        if not latest:
            return {}
        task = self._project.task(latest[0])
        return task.request.model_dump(include=_LASTING, exclude_defaults=True) | {"target": task.plan.target}

    async def reply(self, message: str) -> AsyncIterator[Event]:
        try:
            step = await asyncio.to_thread(self._choose, message)
            if isinstance(step, str):
                yield Text(step)
                return
            if isinstance(step, CommandMeant):
                yield Text(f"That is {say.code(step.line)}.")
                yield step
                return
            call_id, name, arguments = secrets.token_hex(6), step.tool.name, json.dumps(step.arguments)
            yield ToolStarted(call_id, name, arguments)
            result = await table.call_tool_in_thread(self._context, name, arguments, Call(self._by))
            for event in table.events_after(call_id, name, result, result.as_json()):
                yield event
            if isinstance(result, Failure):
                raise InputError(result.error.problem, result.error.fix)
            yield Text(await asyncio.to_thread(step.words, result))
        except MctlError as error:
            yield Text(f"That did not work: {say.obstacle_text(error)}")

    def _choose(self, message: str) -> _Step | CommandMeant | str:
        proposed, self._proposed = self._proposed, None
        if len(message) > _MAX_MESSAGE:
            return f"That is too long for the rules to read, so nothing was done.\n\n{say.HELP}"
        known = self._known_names()
        phrase = read_phrase(message, known)
        if program := read_program(message, self._context.workspace, known) or self._current_program(phrase):
            return self._campaign(program)
        intents = (phrase.intents - _COURTESIES) or phrase.intents
        bare = not (phrase.names or phrase.settings or phrase.changes or phrase.unknown or phrase.task_ids)
        if intents == {"proceed"} and proposed and bare and not (phrase.negated or phrase.question):
            return proposed
        if intents and intents <= {"proceed", "assent"} and not phrase.names:
            return (
                "Nothing was started or approved. Typing never answers an approval; to start a task, name its target."
            )
        if intents & _SLASH_INTENTS:
            return _slash_command(phrase, intents)
        if phrase.negated and intents & {*_WORK, *_STEERING} and "plan" not in intents:
            return "I read a negation in that, so I did nothing. To start or steer a task, say only what to do."
        if steering := sorted(intents & set(_STEERING)):
            return self._steer(phrase, steering[0], intents)
        if "constraints" in intents and not intents & (_WORK - {"plan"}):
            named = {"target": self._one_target(phrase.names[0])} if phrase.names else {}
            return _Step(list_constraints, {**named}, say.constraints)
        if intents & {"diagnose", "profile"} and "status" not in intents:
            return self._examine(phrase, intents)
        if intents & {"status", "handoff"}:
            return self._report(phrase, handoff="handoff" in intents)
        if intents & {"examples", "machine"} and not phrase.names:
            return _Step(get_overview, {}, say.catalogue)
        if intents & _WORK or phrase.names:
            return self._work(phrase, intents)
        return say.HELP if "help" in intents else f"I did not understand that, and did nothing.\n\n{say.HELP}"

    def _campaign(self, program: ProgramPhrase) -> _Step | str:
        if program.problem:
            return f"{program.problem} Nothing was started."
        step = _Step(start_campaign, program.arguments, say.campaign_started)
        if not (program.rest.question or "plan" in program.rest.intents):
            return step
        self._proposed = step
        return say.campaign_offer(program.command, program.profile)

    def _known_names(self) -> set[str]:
        own = {Path(each.name).stem for each in self._context.workspace.targets()}
        # A file called tune.toml or kernel.toml must not turn that word into a target.
        return {each.name for each in self._project.examples()} | {x for x in own if read_phrase(x, ()).unknown}

    def _steer(self, phrase: Phrase, verb: str, intents: set[Intent]) -> _Step | str:
        if phrase.question:
            return f"That reads as a question, so I changed nothing. Say `{verb}` to {verb} the task."
        extras = phrase.unknown or phrase.settings or phrase.changes or intents - {verb, *_WORK - {"plan"}}
        if extras or len(phrase.task_ids) + len(phrase.names) > 1:
            return f"I did nothing: `{verb}` takes a task's id or its target, and no more. A task keeps its budget."
        words = partial(self._started, verb="Resumed") if verb == "resume" else say.status_text
        return _Step(_STEERING[verb], self._task_named(phrase), words)

    def _report(self, phrase: Phrase, handoff: bool) -> _Step | str:
        if numbers := [word for word in phrase.unknown if any(map(str.isdigit, word))]:
            return f"I did not understand {say.codes(numbers)}. Name a task by its id, or leave it out for the latest."
        if phrase.settings or phrase.changes:
            return "That asks for a report and gives a task's terms, so I did nothing. Ask for one at a time."
        if handoff:
            return _Step(get_handoff_summary, self._task_named(phrase), self._handoff)
        return _Step(get_status, self._task_named(phrase), say.status_text)

    def _examine(self, phrase: Phrase, intents: set[Intent]) -> _Step | str:
        """What is already known comes first. Only a plain `profile` starts a task."""
        if intents & {"tune", "compare", "replay"}:
            return "That asks for two things, so I did nothing. Ask for one at a time."
        if len(phrase.names) == 1 and phrase.names[0].lower().endswith(_REPORTS):
            return _Step(read_profile_report, {"path": phrase.names[0]}, say.report)
        looking = phrase.task_ids or (phrase.question and not (phrase.names or phrase.refers_back))
        if looking or intents & {"diagnose", "handoff"}:
            return self._diagnose(phrase)
        if problem := self._misread(phrase, intents, planning=False):
            return f"{problem} Nothing was started."
        if odd := sorted(phrase.settings.keys() - Profiling.model_fields.keys()):
            return f"A profile looks at the baseline alone, and takes no {say.codes(odd)}. Nothing was started."
        if len(targets := self._targets(phrase, replay=False, planning=False)) != 1:
            return self._which(targets, replay=False)
        if phrase.question or "plan" in intents:
            return f"Nothing has run. {self._offer_profile(targets[0])}"
        return _Step(start_profile, {"target": targets[0], **phrase.settings}, self._started)

    def _diagnose(self, phrase: Phrase) -> _Step | str:
        target = self._one_target(phrase.names[0]) if phrase.names else str(self._current_terms().get("target", ""))
        if phrase.task_ids or not target:
            return _Step(get_diagnosis, self._task_named(phrase), self._diagnosis)
        if task_id := self._latest_on(target):
            return _Step(get_diagnosis, {"task_id": task_id}, self._diagnosis)
        return f"No task has run on {say.code(target)}, so nothing is known. {self._offer_profile(target)}"

    def _offer_profile(self, target: str) -> str:
        if self._is_recording(target):
            return "A recording holds only times, so it cannot be profiled."
        if self._project.machine().device is None:
            return say.NO_PROFILE_HERE
        self._proposed = _Step(start_profile, {"target": target}, self._started)
        request = say.code(f"profile {say.named(target)}")
        return f"To check, time and profile its baseline, say {request}, or `go ahead`."

    def _diagnosis(self, brief: DiagnosisBrief) -> str:
        if brief.task_id is None:
            return "No task has run, so nothing is known. For a first look, say `profile` and a target or a report."
        status = self._project.status(brief.task_id)
        task = f"Task {say.code(status.task_id)}, {say.code(status.target)}"
        if brief.diagnosis == "no candidate yet" and status.live:
            return f"{task}, has no diagnosis yet. Each pass gets one as it ends."
        plan = self._project.task(status.task_id).plan
        if brief.diagnosis == "no candidate yet":
            offer = "" if plan.kind == "command" else f" {self._offer_profile(status.target)}"
            return f"{task}, ended with no diagnosis ({md.text(status.stop_reason)}).{offer}"
        page = f"{task}: {say.diagnosis(brief)}"
        if brief.basis == "counters" or status.live or not plan.has_kernel:
            return page
        return f"{page}\n\n{self._offer_profile(status.target)}"

    def _task_named(self, phrase: Phrase) -> _Arguments:
        if phrase.task_ids or not phrase.names:
            return {"task_id": phrase.task_ids[0]} if phrase.task_ids else {}
        if task_id := self._latest_on(target := self._one_target(phrase.names[0])):
            return {"task_id": task_id}
        raise InputError(f"no recent task has the target `{target}`", "name a task by its id")

    def _latest_on(self, target: str) -> str | None:
        recent = self._project.task_ids()[:_RECENT_TASKS]
        return next((each for each in recent if self._project.task(each).plan.target == target), None)

    def _work(self, phrase: Phrase, intents: set[Intent]) -> _Step | str:
        planning = "plan" in intents or phrase.question or not intents & _WORK
        if problem := self._misread(phrase, intents, planning):
            return f"{problem} Nothing was started."
        if not (targets := self._targets(phrase, "replay" in intents, planning)) or len(targets) > 1:
            return self._which(targets, "replay" in intents)
        arguments: _Arguments = {"target": targets[0], **phrase.settings}
        if not phrase.names and (terms := self._current_terms()).get("target") == targets[0]:
            unwanted = ("trials", "controls") if "compare" in intents else ()
            arguments = {key: value for key, value in terms.items() if key not in unwanted} | arguments
        if "replay" in intents and not self._is_recording(targets[0]):
            return f"{say.code(targets[0])} is not a recording. {self._which([], replay=True)}"
        if "compare" in intents and not planning:
            return _Step(start_comparison, arguments | {"changes": phrase.changes}, self._started)
        if planning:
            return _Step(plan_task, arguments, lambda _: self._proposal(Tuning.model_validate(arguments), phrase))
        return _Step(start_task, arguments, self._started)

    def _misread(self, phrase: Phrase, intents: set[Intent], planning: bool) -> str | None:
        # A plan runs nothing, so it can pass over a word, and says that it did. Nothing passes over a number.
        lenient = planning and phrase.names
        unknown = [word for word in phrase.unknown if not lenient or any(map(str.isdigit, word))] + phrase.task_ids
        if unknown:
            close = [x for word in unknown for x in difflib.get_close_matches(word.lower(), self._known_names(), n=1)]
            hint = f"Did you mean {say.code(close[0])}?" if close else "Say `help` for what the rules can read."
            return f"I did not understand {say.codes(unknown)}. {hint}"
        if phrase.conflicts:
            return f"That gives two different values for {say.code(phrase.conflicts[0])}: give one."
        if len(phrase.names) > 1:
            return f"A task has one target, and that names {say.codes(phrase.names)}."
        if {"compare", "tune"} <= intents and not planning:
            return "That asks for both a search and a comparison: ask for one at a time."
        if "compare" in intents and planning and phrase.changes:
            return "A comparison checks and times the baseline and one configuration: `compare gemm with BM=64`."
        if phrase.changes and "compare" not in intents:
            return f"A search cannot fix {say.codes(phrase.changes)}: edit the target file, or say `compare`."
        if "compare" in intents and "controls" in phrase.settings:
            return "A comparison searches nothing: say `try compiler controls` by itself."
        if "compare" in intents and "trials" in phrase.settings:
            return "A comparison always has two trials: leave the number out."
        return None

    def _targets(self, phrase: Phrase, replay: bool, planning: bool) -> list[str]:
        recordings = [each.name for each in self._project.examples() if replay and each.kind == "recording"]
        if phrase.names:
            name = phrase.names[0]  # A bundled recording is named after its example and its GPU.
            return [each for each in recordings if each.startswith(f"{name}-")] or self._candidates(name)
        if replay:
            return recordings
        current = [str(target)] if (target := self._current_terms().get("target")) else []
        if "controls" in phrase.settings or (phrase.refers_back and not planning):
            return current
        if not planning:
            return []
        # "This path" is the project, or else the work at hand. That is enough to plan on, but not to start on.
        own = [each.name for each in self._context.workspace.targets()]
        return own if own and not (phrase.refers_back and current) else current

    def _candidates(self, name: str) -> list[str]:
        workspace = self._context.workspace
        path = workspace.resolve(name)
        if os.path.isfile(path) and path.suffix not in (*rewrite_suffixes(), ".ptx"):  # noqa: PTH113
            return [workspace.name(path)]
        if name in (each.name for each in self._project.examples()):
            return [name]
        own = workspace.targets()
        if same_stem := [each.name for each in own if Path(each.name).stem == name]:
            return same_stem
        if not os.path.exists(path):  # noqa: PTH110
            return [name.removeprefix("@")]  # The tool says what is near.
        if found := [x.name for x in own if x.source == path or (workspace.folder / x.name).is_relative_to(path)]:
            return found
        raise InputError(f"`{workspace.name(path)}` has no target file to say how to launch and check it", _WRITE_ONE)

    def _one_target(self, name: str) -> str:
        if len(found := self._candidates(name)) > 1:
            raise InputError(f"`{name}` could be any of {', '.join(found)}", "name one")
        return found[0]

    def _is_recording(self, target: str) -> bool:
        bundled = any(each.name == target and each.kind == "recording" for each in self._project.examples())
        return bundled or is_recording(self._project.folder / target)

    def _which(self, targets: list[str], replay: bool) -> str:
        if targets:
            return f"Which one: {say.codes(targets)}? Nothing was started."
        bundled = [each.name for each in self._project.examples() if (each.kind == "recording") == replay]
        if replay:
            return f"Name a recording: {say.codes(bundled) + ', or ' if bundled else ''}a `.csv` or `.json` file."
        own = [each.name for each in self._context.workspace.targets()]
        here = f"This project has {say.codes(own)}" if own else "This project has no target file yet"
        how = "" if own else f" For a kernel of your own, {_WRITE_ONE}."
        return f"Which target? {here}, and the examples are {say.codes(bundled)}.{how} Nothing was started."

    def _proposal(self, tuning: Tuning, phrase: Phrase) -> str:
        plan = self._project.plan(request := request_of(self._context, tuning))
        self._remember(request)
        parts = ["A plan; nothing has run.", say.outline(plan)]
        if phrase.unknown:
            parts.append(f"The plan takes no account of {say.codes(phrase.unknown)}.")
        if (task_id := self._latest_on(plan.target)) and (last := self._project.handoff(task_id)):
            parts.append(f"Last time (task {say.code(task_id)}): {md.text(last.headline)}")
        if known := [each for each in self._project.constraints() if each.target == plan.target]:
            parts.append(f"Constraints from earlier tasks: {len(known)}. Say `constraints` to read them.")
        on_a_gpu = plan.evidence == "measured" and plan.has_kernel
        if on_a_gpu and (machine := self._project.machine()).device is None:
            return "\n\n".join([*parts, say.blocked(machine.obstacles, plan, self._project.examples())])
        if on_a_gpu and task_id is None:
            first, look = (say.code(f"{verb} {say.named(plan.target)}") for verb in ("compare", "profile"))
            parts.append(f"Nothing has measured this target yet: {first} times it, and {look} says what limits it.")
        self._proposed = _Step(start_task, tuning.model_dump(exclude_defaults=True), self._started)
        return "\n\n".join([*parts, f"To start it, say {say.sentence(tuning)}, or `go ahead`."])

    def _started(self, status: StatusBrief, verb: str = "Started") -> str:
        return say.started(self._project.task(status.task_id).plan, status, self._project.examples(), verb)

    def _handoff(self, brief: HandoffBrief | CampaignBrief) -> str:
        if isinstance(brief, CampaignBrief):
            return campaign_markdown(self._project.campaign(brief.campaign_id))
        handoff = self._project.handoff(brief.task_id)
        return handoff_markdown(handoff) if handoff else md.text(brief.headline)


def _slash_command(phrase: Phrase, intents: set[Intent]) -> CommandMeant | str:
    """The command, or why there is none. A sentence about the user's files acts as theirs, and not as a model's."""
    intent = min(intents & _SLASH_INTENTS)
    if problem := _misread_command(phrase, intent, intents):
        return f"{problem} Nothing was done."
    if intent in _LOOKS:
        return CommandMeant(shlex.join([_LOOKS[intent], *phrase.task_ids]))
    words = [f"/{intent}", *(each.removeprefix("@") for each in phrase.names), *phrase.labels]
    words += [word for each in phrase.task_ids for word in ("--task", each)] if intent == "submit" else phrase.task_ids
    words += [word for name, value in phrase.settings.items() for word in (f"--{name}", str(value))]
    if phrase.question:
        return f"That reads as a question, so nothing was done. {say.code(shlex.join(words))} does it."
    return CommandMeant(shlex.join(words))


def _misread_command(phrase: Phrase, intent: Intent, intents: set[Intent]) -> str | None:
    takes_file = intent in _NO_FILE
    if phrase.negated:
        return "I read a negation in that."
    if takes_file and not any("." in each for each in phrase.names):
        return _NO_FILE[intent]
    if len(intents) > 1:
        return "That asks for two things: ask for one at a time."
    if phrase.unknown:
        return f"I did not understand {say.codes(phrase.unknown)}. Say `help` for what the rules can read."
    if phrase.conflicts:
        return f"That gives two different values for {say.code(phrase.conflicts[0])}: give one."
    files, tasks = 1 if takes_file else 0, 0 if intent == "init" else 1
    spare = [*phrase.names[files:], *phrase.labels[files:], *phrase.task_ids[tasks:]]
    limits = {"trials", "minutes"} if intent == "submit" else set()
    spare += [*phrase.changes, *sorted(phrase.settings.keys() - limits)]
    hint = "" if intent == "init" else " Name a task by its id, or leave it out for the one in view."
    return f"That has no place for {say.codes(spare)}.{hint}" if spare else None
