"""The `mctl` command: which words reach which function, and how errors leave."""

import gc
import io
import os
import sys
import warnings
from importlib import import_module
from typing import Annotated

import typer

from .. import __version__
from ..control.task.markdown import printable
from ..kernels.examples import examples
from ..records.errors import InputError
from ..system.error_log import explained
from .output import print_json

# Our libraries import these wherever they are installed, for features that we never use. sqlite-utils spends half a
# second on pandas, and Beautiful Soup four fifths of its own import on its CSS selectors.
_UNUSED = ("pandas", "soupsieve")
# The module that holds each, as a function of the same name.
_COMMANDS = {
    "app": "interactive",
    "chat": "chat",
    "init": "init",
    "tune": "tasks",
    "guide": "diagnose",
    "plan": "reports",
    "compare": "tasks",
    "profile": "diagnose",
    "status": "reports",
    "handoff": "reports",
    "trials": "reports",
    "diagnose": "diagnose",
    "inspect": "inspect",
    "constraints": "diagnose",
    "brief": "rewrites",
    "submit": "rewrites",
    "rewrites": "rewrites",
    "note": "rewrites",
    "apply": "apply",
    "undo": "apply",
    "export": "export",
    "decisions": "reports",
    "validation": "reports",
    "record": "reports",
    "approve": "tasks",
    "pause": "tasks",
    "resume": "tasks",
    "stop": "tasks",
    "schema": "reports",
    "examples": "machine",
    "doctor": "doctor",
    "mcp": "interactive",
    "runner": "tasks",
}


def _top(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Mission Control tunes CUDA kernels. With no command, `mctl [TARGET_OR_FOLDER]` opens the terminal app."""
    if version:
        print(f"mctl {__version__}")
        raise typer.Exit


def command_line(words: list[str]) -> typer.Typer:
    """Only the command that is called is loaded, so that it starts sooner."""
    app = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_top)
    called = [name for name in words[:1] if name in _COMMANDS]
    for name in called or _COMMANDS:
        app.command(name, hidden=name == "runner")(getattr(import_module(f".{_COMMANDS[name]}", __package__), name))
    if not called:
        from .machine import pack

        app.add_typer(pack)
    return app


def _with_command(words: list[str]) -> list[str]:
    """With no command, the words are the app's."""
    if len(words) > 2 and words[0] == "--project" and words[2] in _COMMANDS:
        return [words[2], *words[:2], *words[3:]]
    if words and words[0] in (*_COMMANDS, "pack", "-h", "--help", "--version"):
        return words
    first = words[0] if words else "-"
    if first.startswith("-") or os.path.exists(first) or first in (each.name for each in examples()):  # noqa: PTH110
        return ["app", *words]
    return words  # Neither a command nor a target: the parser says so, and suggests a command.


def _split_program(words: list[str]) -> tuple[list[str], list[str] | None]:
    """Our own words, and the user's command after `--`. The parser would not tell the two apart."""
    if words[:1] not in (["profile"], ["tune"], ["init"]) or "--" not in words:
        return words, None
    return words[: words.index("--")], words[words.index("--") + 1 :]


def run() -> None:
    for name in _UNUSED:
        sys.modules.setdefault(name, None)  # pyright: ignore[reportArgumentType]
    warnings.filterwarnings("ignore", category=UserWarning, module="bs4.css")  # It misses soupsieve.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A user's text may hold more than the locale can show.
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:]
    try:
        words, program = _split_program(_with_command(words))
        app = command_line(words)
        gc.freeze()  # What is imported lives until the end.
        gc.enable()
        app(words, prog_name="mctl", obj=program)
    except SystemExit as ending:
        # The parser has said why, on standard error.
        if ending.code == InputError.exit_status and "--json" in words:
            print_json({"error": {"problem": "the command line cannot be read", "fix": "see `mctl --help`"}})
        raise
    except Exception as raised:
        error = explained(raised)
        if "--json" in words and not error.reported:
            print_json({"error": {"problem": error.problem, "fix": error.fix}})
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(error.exit_status)
