"""A command that was typed as one line. It is split as a shell would split it, and no shell ever runs it."""

import re
import shlex

from ...records.errors import InputError

# What is quoted is passed over. Only the group is a shell's own syntax.
_SYNTAX = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\$`])*"|([|&;<>()$`*?\n]|(?<!\S)[~#]|^\w+=)""", re.DOTALL)


def split_command(line: str) -> tuple[str, ...]:
    """Raises InputError for what only a shell could carry out, since the program would get it as an argument."""
    try:
        words = tuple(shlex.split(line := line.strip()))
    except ValueError as error:
        raise InputError(f"cannot read the command: {str(error).lower()}", "close the quote, or remove it") from None
    if not words or not words[0] or "\0" in line:
        raise InputError("that names no program", "write a command as you would run it, such as ./app 4096")
    if syntax := next((match[1] for match in _SYNTAX.finditer(line) if match[1]), None):
        through = f"env {line}" if syntax.endswith("=") else shlex.join(["sh", "-c", line])
        problem = f"the command has {syntax!r}, which needs a shell, and no shell runs it"
        raise InputError(problem, f"put that word in single quotes, or make the command `{through}`")
    return words
