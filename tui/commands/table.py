"""The slash commands: their names, and how their arguments are read."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from ...control.project.typed_command import split_command
from ...control.task.formatting import parse_changes
from ...records.base import Record
from ...records.campaign import CampaignRequest
from ...records.errors import InputError, suggest
from ...records.plan import TaskRequest


@dataclass(frozen=True)
class Command:
    """A command is one row of /help."""

    name: str
    takes: Literal["", "TARGET", "[TASK]", "[FILE]", "[NAME]", "[ID]", "[retire ID]", "FILE [NAME]"]
    summary: str


COMMANDS = {
    each.name: each
    for each in (
        Command("tune", "TARGET", "search configurations; or -- COMMAND, for a program"),
        Command("plan", "TARGET", "show what would run; runs nothing"),
        Command("compare", "TARGET", "time one configuration against the baseline"),
        Command("profile", "TARGET", "what limits a kernel; or --from an ncu report"),
        Command("init", "FILE [NAME]", "draft a target file for a kernel in a .cu"),
        Command("brief", "[TASK]", "what the author of a rewrite needs to know"),
        Command("submit", "FILE [NAME]", "try new device code against the champion"),
        Command("rewrites", "[TASK]", "the tree of rewrites, with diffs and verdicts"),
        Command("apply", "[TASK]", "put the champion into your files, and check it"),
        Command("undo", "[TASK]", "take an applied patch back; your own edits stay"),
        Command("kernels", "[ID]", "a campaign's hot kernels, and its headline"),
        Command("status", "[TASK]", "the target, the budget and the evidence"),
        Command("trials", "[TASK]", "the plot and the table of trials"),
        Command("parameters", "[TASK]", "which parameters mattered"),
        Command("diagnose", "[TASK]", "why the last pass won or lost, and the roofline"),
        Command("constraints", "[retire ID]", "what the diagnoses have learned"),
        Command("handoff", "[TASK]", "the result, for a reviewer"),
        Command("copy", "", "copy the handoff to the clipboard"),
        Command("save", "[FILE]", "save the handoff as Markdown, or as .json"),
        Command("decisions", "[TASK]", "what was decided, why and by whom"),
        Command("validation", "[TASK]", "what each task had to check, and what it found"),
        Command("pause", "[TASK]", "pause once the trials in flight finish"),
        Command("resume", "[TASK]", "carry on with a paused or stopped task"),
        Command("stop", "[TASK]", "stop now, with an unconfirmed handoff"),
        Command("tasks", "", "open an earlier task"),
        Command("examples", "", "list the bundled examples"),
        Command("doctor", "", "the compiler, the GPU and any problem with them"),
        Command("model", "[NAME]", "show or switch the model; none for the rules"),
        Command("theme", "[NAME]", "switch between dark and light"),
        Command("clear", "", "start a new chat; tasks go on"),
        Command("help", "", "keys and commands"),
        Command("quit", "", "leave; an approved task goes on"),
    )
}
OPTIONS = ("trials", "minutes", "objective", "arch", "seed", "strategy", "l2", "front", "controls", "no-controls")
_OTHER_OPTIONS = {
    "compare": ("set", "minutes", "objective", "arch", "seed", "l2"),
    "profile": ("from", "minutes", "arch"),
    "submit": ("approach", "trials", "minutes", "task", "lower-precision"),
    "init": (),
    "tune --": ("build", "kernel", "trials", "minutes", "seed", "data-mib"),
    "profile --": ("build",),
}
_SWITCHES = {
    "--controls": ("controls", True),
    "--no-controls": ("controls", False),
    "--lower-precision": ("lower_precision", True),
}
_ALIASES = {"exit": "quit", "diagnosis": "diagnose", "params": "parameters", "task": "status", "lineage": "rewrites"}


def is_command(line: str) -> bool:
    """A message that starts with a path, such as /src/a.cu, is not one."""
    return line.startswith("/") and "/" not in line.split()[0][1:]


def options_of(command: str) -> Sequence[str]:
    return _OTHER_OPTIONS.get(command, OPTIONS)


def parse(line: str) -> tuple[Command, list[str]]:
    try:
        first, *words = shlex.split(line)
    except ValueError as error:
        raise InputError(f"cannot read the command: {str(error).lower()}", "close the quote, or remove it") from None
    name = first[1:].lower()
    if name in ("approve", "deny", "yes", "no"):
        raise InputError("typing never answers an approval", "press Ctrl+G, choose with the arrow keys, then Enter")
    if (command := COMMANDS.get(_ALIASES.get(name, name))) is None:
        raise InputError(f"there is no command /{name}", suggest(f"/{name}", (f"/{each}" for each in COMMANDS)))
    if command.takes == "FILE [NAME]" and not words:
        raise InputError(f"/{name} needs a file", f"write /{name} {command.takes}; @ suggests the project's files")
    plain = [word for word in words if (command.name, word) != ("apply", "--table")]
    if command.takes != "TARGET" and command.name != "submit" and len(plain) > len(command.takes.split()):
        raise InputError(f"/{name} cannot take `{plain[-1]}`", f"write /{name} {command.takes}".rstrip())
    return command, words


def report_named(words: Sequence[str]) -> str | None:
    """Of `/profile --from REPORT`. A report's name alone will do too."""
    match [part for word in words for part in (word.split("=", 1) if word.startswith("--from=") else [word])]:
        case ["--from", name]:
            return name.removeprefix("@")
        case [name] if name.lower().endswith((".csv", ".ncu-rep", ".ncu-repz")):
            return name.removeprefix("@")
        case others if "--from" in others:
            raise InputError("--from takes one report, and nothing goes with it", "write /profile --from REPORT")
    return None


class Submit(Record):
    """These are the arguments of /submit."""

    file: str
    approach: str | None = None
    task: str | None = None
    trials: int | None = None
    minutes: float | None = None
    lower_precision: bool = False


def _split(command: str, words: Sequence[str]) -> tuple[list[str], list[tuple[str, object]]]:
    """The plain words, and each option as a field's name and its value. The options are the command line's."""
    plain, options = list[str](), list[tuple[str, object]]()
    known, left = [f"--{name}" for name in options_of(command)], list(words)
    while left:
        word = left.pop(0)
        option, equals, value = word.partition("=")
        if not word.startswith("-"):
            plain.append(word)
        elif option not in known:
            raise InputError(f"/{command} has no option {option}", suggest(option, known))
        elif option in _SWITCHES:
            if equals:
                raise InputError(f"{option} takes no value", "write it alone, or leave it out")
            options.append(_SWITCHES[option])
        elif not (equals or left):
            raise InputError(f"{option} has no value", "write one after it")
        else:
            options.append((option[2:], value if equals else left.pop(0)))
    return plain, options


def read_submit(words: Sequence[str]) -> Submit:
    """`FILE [NAME]`, and options."""
    plain, options = _split("submit", words)
    if not plain:
        raise InputError("/submit needs a file", "write /submit FILE [NAME]")
    if len(plain) > (1 if "approach" in dict(options) else 2):
        raise InputError(f"/submit cannot take `{plain[-1]}`", "write /submit FILE [NAME], and quote a long name")
    try:
        return Submit.model_validate(dict(zip(("file", "approach"), plain, strict=False)) | dict(options))
    except ValidationError as error:
        raise _unusable(error) from None


def _unusable(error: ValidationError) -> InputError:
    first = error.errors()[0]
    return InputError(f"--{first['loc'][0]}: cannot use `{first['input']}`", first["msg"].replace("Input", "it"))


def read_request(command: str, words: Sequence[str], last: TaskRequest | None) -> TaskRequest:
    """With no target, the options change the `last` request."""
    targets, options = _split(command, words)
    if len(targets) > 1:
        known = ", ".join(f"--{name}" for name in options_of(command))
        raise InputError(f"/{command} takes one target, and `{targets[1]}` is a second", f"options are {known}")
    changes = parse_changes([str(value) for name, value in options if name == "set"])
    fields = dict(options)
    if targets:
        fields["target"] = targets[0].removeprefix("@")
    else:
        if last is None:
            raise InputError(f"/{command} needs a target", "name a target file, a recording, or one of /examples")
        searched = not last.profile and last.compare is None  # Or its count of trials was nobody's choice.
        carried = last.model_dump(include={"target", *options_of(command)}, exclude=None if searched else {"trials"})
        fields = carried | fields
    fields["profile"] = command == "profile"
    try:
        request = TaskRequest.model_validate(fields | {"compare": changes if command == "compare" else None})
    except ValidationError as error:
        raise _unusable(error) from None
    if request.seed < 0:
        raise InputError(f"--seed: cannot use `{request.seed}`", "it should be 0 or more")
    return request


def read_campaign(line: str, folder: Path) -> CampaignRequest | None:
    """Of `/tune OPTIONS -- COMMAND` and `/profile -- COMMAND`. None for any other line."""
    if not (
        match := re.fullmatch(
            r"""(/(?:tune|profile)(?:\s+(?:'[^']*'|"[^"]*"|[^\s'"])+)*?)\s+--(\s.*|)""", line, re.DOTALL
        )
    ):
        return None
    command, words = parse(match[1])
    plain, options = _split(f"{command.name} --", words)
    if plain:
        raise InputError(f"/{command.name} takes a target or a command, not both", f"leave out `{plain[0]}`")
    fields = {name.replace("-", "_"): value for name, value in options if name != "kernel"}
    fields["kernels"] = [value for name, value in options if name == "kernel"]
    try:
        request = CampaignRequest.model_validate(fields | {"command": split_command(match[2]), "folder": str(folder)})
    except ValidationError as error:
        raise _unusable(error) from None
    if request.seed < 0:
        raise InputError(f"--seed: cannot use `{request.seed}`", "it should be 0 or more")
    return request.as_profile() if command.name == "profile" else request
