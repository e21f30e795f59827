"""Finding a program's command in a message, such as `make ./app 4096 faster`."""

import os
import re
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from .classify import classifier

QUOTED = r"""(?<!\w)'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
_LAUNCHER = re.compile(r"python[\d.]*|pytest|torchrun|uv|env|sh|bash|mpirun|mpiexec")
_NO_PROGRAMS = (".toml", ".csv", ".json", ".gz", ".cu", ".cuh", ".ptx", ".ncu-rep", ".ncu-repz")
_UNIT = re.compile(r"(?:trials?|min(?:ute)?s?|sec(?:ond)?s?|hours?|rewrites)\W*")


def unquoted(text: str) -> str:
    return text.strip()[1:-1] if re.fullmatch(QUOTED, text.strip()) else text.strip()


def take_command(text: str, folder: Path, known: Collection[str]) -> tuple[str, str | None]:
    """The text with $command in the place of the first command, and that command."""
    if marked := re.search(r"\b(?:tune|profile) +(?:--\S+[ =]\S+ +)*(-- +(.+?))(?=, |$)", text):
        return text.replace(marked[1], "$command", 1), marked[2]
    words = re.findall(rf"(?:{QUOTED}|\S)+", text)
    for start, word in enumerate(words):
        end = start + 1
        while end < len(words) and not _ends(words[end - 1]) and _is_argument(words[end - 1 : end + 2]):
            end += 1
        line = " ".join(words[start:end]).removeprefix("@")
        line, stop = (line[:-1], line[-1]) if _ends(line) else (line, "")
        first, *arguments = [unquoted(each) for each in re.findall(rf"(?:{QUOTED}|\S)+", line)] or [""]
        if word[0] in "'\"`" and not arguments and not os.path.exists(folder / first):  # noqa: PTH110
            line = first
            first, *arguments = line.split() or [""]
        if first not in known and _is_program(first, arguments, folder):
            is_here = "/" not in first and os.path.isfile(folder / first)  # noqa: PTH113
            return " ".join([*words[:start], f"$command{stop}", *words[end:]]), f"./{line}" if is_here else line
    return text, None


def _ends(word: str) -> bool:
    return bool(re.search(r"[,?!;:]$|[\w'\"`]\.$", word))


def _is_argument(words: Sequence[str]) -> bool:
    """Of the second of these words. Plain English ends a command, unless it is an option's value."""
    before, word, after = [*words, ""][:3]
    if _UNIT.fullmatch(after) or word in ("-", "--", "\u2013", "\u2014") or word.startswith("("):
        return False
    is_value = before.startswith("-") and not re.fullmatch(r"(?:faster|for|in|and|with|is|to|please|run|up)\W*", word)
    is_english = re.fullmatch(r"[A-Za-z']+\W*", word) and classifier().corrected(word.lower().rstrip(",.?!;:"))
    return is_value or not is_english or bool(_LAUNCHER.fullmatch(before) and before == "uv")


def _is_program(first: str, arguments: Sequence[str], folder: Path) -> bool:
    path = folder / first
    if not first or first.lower().endswith(_NO_PROGRAMS) or os.path.isdir(path):  # noqa: PTH112
        return False
    if os.path.isfile(path):  # noqa: PTH113
        return os.access(path, os.X_OK) and (first.startswith("./") or not first.endswith(".py"))
    if "/" in first:  # It may not have been built yet.
        return not Path(first).suffix and bool(re.match(r"\./|~/|(?:build|bin|out)/\w", first))
    if re.fullmatch(r"\w+=\S*", first):
        return bool(arguments) and arguments[0].startswith(("./", "python"))
    # Many a plain word is also a program on the PATH.
    has_file = any(each.startswith("-") or "." in each or os.path.exists(folder / each) for each in arguments)  # noqa: PTH110
    return has_file and bool(_LAUNCHER.fullmatch(first) or (not classifier().knows(first) and shutil.which(first)))
