"""Reading a request about a whole program, such as `make ./app 4096 faster, build with make app, 2 minutes`."""

import os
import re
import shlex
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ...records.campaign import CampaignRequest
from ...records.errors import InputError
from ..tools.workspace import Workspace
from . import replies as say
from .parse import Phrase, Setting, read_phrase

_VERB = re.compile(r"(?<!\S)(make|speed(?: up)?|(?:auto-?)?tune|optimi[sz]e|profile)\s+", re.IGNORECASE)
_QUOTED = r"""\\.|(?<!\w)'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_VALUE = rf"(?:{_QUOTED}|\S+)"
_BUILD = r"(?:and )?(?:buil[dt]|building)(?: it)? (?:with|by|using)"
_BUILD_LINE = rf"(?:{_BUILD}|build:) ((?:{_QUOTED}|[^,]|,(?=\S))+)|--build[ =]({_VALUE})"
# Where a command that is not in quotes ends.
_END = (
    r",(?!\S)|[?!]+$|(?<=\w)\.$|\s(?:"
    rf"{_BUILD}|(?:run |go )?faster|up|for|in|within|with|without|at most|and|but|please|no|not|never"
    r"|[\d.]+ (?:trials?|minutes?|mins?|seconds?)"
    r")(?![^\s,.?!]|\.\w)"
)
_LAUNCHERS = re.compile(r"python[\d.]*|pytest|torchrun|uv|env|sh|bash|mpirun|mpiexec")
_NO_PROGRAMS = (".toml", ".csv", ".json", ".gz", ".cu", ".cuh", ".ptx", ".ncu-rep", ".ncu-repz")
_ABOUT_A_PROGRAM = frozenset({"tune", "plan", "help", "assent"})


@dataclass(frozen=True)
class ProgramPhrase:
    """A program phrase is a command, with what the rest of its message says."""

    command: str
    profile: bool
    builds: list[str]
    kernels: list[str]
    rest: Phrase

    @classmethod
    def again(cls, request: CampaignRequest, rest: Phrase) -> "ProgramPhrase":
        return cls(shlex.join(request.command), False, [request.build] if request.build else [], [], rest)

    @property
    def arguments(self) -> dict[str, Setting | list[str]]:
        """Of the tool."""
        own = {"build": self.builds and self.builds[0], "kernels": self.kernels, "profile_only": self.profile}
        return {"command": self.command, **{name: value for name, value in own.items() if value}, **self.rest.settings}

    @property
    def problem(self) -> str | None:
        rest = self.rest
        if rest.negated:
            return "I read a negation in that."
        if spare := [*rest.unknown, *rest.names, *rest.task_ids, *rest.changes]:
            command = say.code(self.command)
            return f"I took {command} for the command, and did not understand {say.codes(spare)}. Put it in quotes."
        if rest.intents - _ABOUT_A_PROGRAM:
            return "That asks for two things: ask for one at a time."
        if twice := rest.conflicts or (["build"] if len(set(self.builds)) > 1 else []):
            return f"That gives two different values for {say.code(twice[0])}: give one."
        if odd := sorted(rest.settings.keys() - (set() if self.profile else {"trials", "minutes"})):
            return f"{'A profile of a' if self.profile else 'A whole'} program takes no {say.codes(odd)}."
        return None


def read_program(message: str, workspace: Workspace, known: Collection[str]) -> ProgramPhrase | None:
    """None unless the message names a command. `known` holds the bare words that name a target."""
    message = message.strip()
    if (verb := _VERB.search(message)) is None:
        return None
    lead, text = message[: verb.start()], message[verb.end() :]
    if read_phrase(lead, known).intents - _ABOUT_A_PROGRAM:
        return None
    if marked := re.match(rf"((?:--\w+[ =]{_VALUE}\s+)*)--(?:\s+|$)", text):
        lead, text = f"{lead} {marked[1]}", text[marked.end() :]
    elif marked := re.match(r"(?:(?:the|my) )?(?:program|command):? ", text):
        text, marked = text[marked.end() :], None
    command, tail = _cut(text, r",(?!\S)" if marked and verb[1].lower() == "tune" else _END)
    if re.fullmatch(_QUOTED, command):
        command = command[1:-1]
    if not marked and (command := _as_command(command, tail, workspace, known)) is None:
        return None
    if verb[1].lower() == "make" and not re.search(r"\bfaster\b", tail, re.IGNORECASE):
        return None
    rest, builds = _take(_BUILD_LINE, f"{lead} ; {tail}")
    rest, kernels = _take(rf"(?:--kernel[ =]|kernel )({_QUOTED}|[\w:<>]+)", rest)
    return ProgramPhrase(command, verb[1].lower() == "profile", builds, kernels, read_phrase(rest, known))


def _cut(text: str, end: str) -> tuple[str, str]:
    """At the first `end` that is not in quotes."""
    ends = (match for match in re.finditer(f"{_QUOTED}|({end})", text, re.IGNORECASE) if match[1])
    place = next((match.start() for match in ends), len(text))
    return text[:place].strip(), text[place:]


def _take(pattern: str, text: str) -> tuple[str, list[str]]:
    compiled = re.compile(rf"(?<!\S)(?:{pattern})", re.IGNORECASE)
    values = (match[match.lastindex or 0].strip() for match in compiled.finditer(text))
    return compiled.sub(";", text), [each[1:-1] if re.fullmatch(_QUOTED, each) else each for each in values]


def _as_command(line: str, tail: str, workspace: Workspace, known: Collection[str]) -> str | None:
    """None for what is a target, a source, a folder or plain English."""
    try:
        first, *arguments = shlex.split(line.removeprefix("@"))
    except ValueError:
        first, *arguments = line.removeprefix("@").split() or [""]
    path = workspace.folder / first
    if first.lower().endswith(_NO_PROGRAMS) or first.lower() in map(str.lower, known) or os.path.isdir(path):  # noqa: PTH112
        return None
    if line.lower().endswith(_NO_PROGRAMS) and os.path.isfile(workspace.folder / line):  # noqa: PTH113
        return None  # A target whose name has a space.
    if os.path.isfile(path):  # noqa: PTH113
        if not os.access(path, os.X_OK) or _has_target(first, workspace):
            return None
        return ("" if "/" in first else "./") + line.removeprefix("@")
    if "/" in first:  # It may not have been built yet.
        is_meant = first.startswith(("./", "~/")) or re.search(_BUILD, tail, re.IGNORECASE)
        return line if is_meant and not Path(first).suffix else None
    if _LAUNCHERS.fullmatch(first) or re.match(r"\w+=\S* +(?:\./|python)", line):
        return line
    # Many a plain word is also a program on the PATH.
    names_a_file = any(each.startswith("-") or os.path.exists(workspace.folder / each) for each in arguments)  # noqa: PTH110
    return line if names_a_file and read_phrase(first, ()).unknown and shutil.which(first) else None


def _has_target(name: str, workspace: Workspace) -> bool:
    try:
        path = workspace.resolve(name)
    except InputError:
        return False
    return any(each.source == path for each in workspace.targets())
