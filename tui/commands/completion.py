"""What the word at the cursor could become: a command, an option, a target or a file."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from ...kernels.languages import rewrite_suffixes
from ...records.device import CacheState
from ...records.machine import Example
from ...records.objectives import Objective
from ...records.plan import StrategyName
from .table import COMMANDS, options_of

MOST_FILES = 20_000  # The walk stops here, so that opening the app in a home folder costs little.
MOST_SUGGESTIONS = 50
_SKIPPED = frozenset({"node_modules", "__pycache__", "site-packages"})
_TARGETS = (".toml", ".csv", ".csv.gz", ".json", ".json.gz")
_NO_TARGETS = ("pyproject.toml", "mctl.toml", "compile_commands.json", "package.json", "CMakePresets.json")
_VALUES = {"--objective": Objective, "--front": Objective, "--strategy": StrategyName, "--l2": CacheState}


@dataclass(frozen=True)
class Suggestion:
    """A suggestion is a word that could replace the one at the cursor."""

    word: str
    summary: str = ""


def project_files(folder: Path) -> list[str]:
    """The shallowest first, and nothing hidden."""
    found: list[str] = []
    for visited, (parent, folders, files) in enumerate(os.walk(folder)):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
        inside = Path(parent).relative_to(folder)
        found += (str(inside / name) for name in files if not name.startswith(".") and name.isprintable())
        if len(found) + visited >= MOST_FILES:
            break
    return sorted(found, key=lambda path: (path.count("/"), path))


@dataclass
class Completer:
    """A completer makes suggestions from the commands, the examples and the project's files."""

    examples: Sequence[Example] = ()
    files: Sequence[str] = field(default_factory=list)

    def suggest(self, before: str) -> tuple[str, list[Suggestion]]:
        """The word that ends the text `before` the cursor, and what could replace it."""
        *earlier, word = before.replace("\n", " ").split(" ")
        command = COMMANDS.get(earlier[0][1:]) if earlier and earlier[0].startswith("/") else None
        found: list[Suggestion] = []
        if word.startswith("@"):
            found = [Suggestion(f"@{shlex.quote(path)}") for path in self._files_with(word[1:])]
        elif not earlier and word.startswith("/"):
            found = [Suggestion(f"/{name}", c.summary) for name, c in COMMANDS.items() if name.startswith(word[1:])]
        elif command and command.takes in ("TARGET", "FILE [NAME]") and word.startswith("-"):
            found = [Suggestion(f"--{name}") for name in options_of(command.name) if f"--{name}".startswith(word)]
        elif command and command.takes == "TARGET":
            if earlier[-1] in _VALUES:
                found = [Suggestion(value) for value in get_args(_VALUES[earlier[-1]]) if value.startswith(word)]
            elif earlier[-1] == "--from":
                reports = (path for path in self._files_with(word) if path.endswith((".csv", ".ncu-rep", ".ncu-repz")))
                found = [Suggestion(shlex.quote(path)) for path in reports]
            elif len(earlier) == 1:
                found = self._targets(word)
        elif command and command.takes == "FILE [NAME]" and len(earlier) == 1:
            suffixes = (".cu", ".cuh") if command.name == "init" else rewrite_suffixes()
            sources = (path for path in self.files if path.endswith(suffixes) and word in path)
            found = [Suggestion(shlex.quote(path)) for path in sources]
        return word, found[:MOST_SUGGESTIONS]

    def _files_with(self, part: str) -> list[str]:
        part = part.lower()
        matches = [path for path in self.files if part in path.lower()]
        return sorted(matches, key=lambda path: not path.rpartition("/")[2].lower().startswith(part))[:MOST_SUGGESTIONS]

    def _targets(self, word: str) -> list[Suggestion]:
        own = (path for path in self.files if path.endswith(_TARGETS) and not path.endswith(_NO_TARGETS))
        bundled = (Suggestion(each.name, each.summary) for each in self.examples if each.name.startswith(word))
        return [*bundled, *(Suggestion(shlex.quote(path)) for path in own if word in path)]
