"""Errors that a user reads. Each says what happened, where, and what to do next, and has its exit status."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class MctlError(Exception):
    """This is the base of every error that is shown as a problem and a fix, with no traceback."""

    exit_status = 1
    reported = False
    """Whether a handoff that holds it has been printed."""

    def __init__(self, problem: str, fix: str = "") -> None:
        super().__init__(problem, fix)
        self.problem = problem
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.problem}\nFix: {self.fix}" if self.fix else self.problem


class KernelError(MctlError):
    """The baseline, or every candidate, failed."""


class InputError(MctlError):
    """Something that the user gave is wrong: a file, a key in it, or an argument."""

    exit_status = 2
    # The parts of `problem`, in an error that `at` made.
    file = key = reason = ""

    @classmethod
    def at(cls, file: Path | str, key: str, problem: str, fix: str) -> "InputError":
        error = cls(f"{file}: {key}: {problem}" if key else f"{file}: {problem}", fix)
        error.file, error.key, error.reason = str(file), key, problem
        return error

    def within(self, file: Path) -> str:
        """The problem, for a reader who knows that it is about this file."""
        if self.file != str(file):
            return self.problem
        return f"{self.key}: {self.reason}" if self.key else self.reason


class NotApprovedError(MctlError):
    """The user or a policy said no, or nobody answered."""

    exit_status = 3


class InfrastructureError(MctlError):
    """The machine is in the way. Never the fault of a kernel or a flag."""

    exit_status = 4


class AbortedError(Exception):
    """Work was cut short on purpose: the task was stopped, or its time ran out."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The fix for a name that is not among the known ones."""
    names = list(known)
    by_lower = {each.lower(): each for each in names}
    if close := difflib.get_close_matches(name.lower(), by_lower, n=1):
        return f"did you mean `{by_lower[close[0]]}`?"
    return f"use one of: {', '.join(names)}" if names else "remove it"
