"""Taking a command, names, limits and values out of a message. What is left of it says which action is meant."""

import difflib
import os
import re
import shutil
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ...records.base import Record, Value
from ...records.objectives import KERNEL_OBJECTIVES, OBJECTIVES
from .classify import classifier

REPORTS, SOURCES = (".csv", ".ncu-rep", ".ncu-repz"), (".cu", ".cuh", ".py")
_MARKS = {"$report": REPORTS, "$source": SOURCES, "$toml": (".toml",), "$target": (".json", ".gz")}
_QUOTED = r"""(?<!\w)'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`"""
WORD = rf"(?:{_QUOTED}|\S)+"


class Phrase(Record):
    """A phrase is what the rules took out of one message."""

    text: str = ""
    """The message, with a mark such as $target in the place of each thing that was taken."""
    names: tuple[str, ...] = ()
    """Paths, and the names of targets and kernels."""
    settings: dict[str, Value] = {}
    """By the name of the tool's argument. The reply names those that are of no use."""
    details: dict[str, str] = {}
    """The same, for what may have been said in passing. `label` is the name given to an approach or a kernel."""
    changes: dict[str, str] = {}
    unknown: tuple[str, ...] = ()

    def completed_by(self, answer: "Phrase") -> "Phrase":
        both = self.replace(settings=self.settings | answer.settings, changes=self.changes | answer.changes)
        return both.replace(names=answer.names or self.names, details=answer.details | self.details, unknown=())


_ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: n for n, word in enumerate(_ONES.split(), 1)} | {x: 10 * n for n, x in enumerate(_TENS.split(), 2)}
_NUMBERS |= {"half": 0.5, "couple": 2}
_IN_WORDS = rf"(?:(?:an?|of|hundred|{'|'.join(_NUMBERS)})[ -]){{0,3}}(?:an?|of|hundred|{'|'.join(_NUMBERS)})(?=[ -])"
_AMOUNT = rf"(?:\d+ ?(?:-|to) ?)?(-?(?:\d{{1,3}}(?:,\d{{3}})+|\d{{1,12}})(?:\.\d+)?|\.\d+|(?!of){_IN_WORDS})"
_MINUTES_IN = {"h": 60.0, "m": 1.0, "s": 1 / 60}


def _amount(match: re.Match[str]) -> float:
    if (text := match[1].lower())[-1].isalpha():
        return (sum(_NUMBERS.get(word, 0) for word in re.split("[ -]", text)) or 1) * (100 if "hun" in text else 1)
    return (float if "." in text else int)(text.replace(",", ""))


_CONTROLS = r"(?:the )?(?:(?:compiler|ptxas|nvcc|compileiq) )?controls|compileiq"
_COUNTED = {spec.short_name or spec.label: spec.name for spec in OBJECTIVES.values() if spec.count}
_TRIALS = r"(?:more )?(?:trials?|configurations?|configs?|candidates?|compiles|iterations?|tries|evals?|evaluations)"
_TIME = r"(?:more )?(hours?|hrs?|h|minutes?|mins?|(?-i:m)|seconds?|secs?|s)"
# A setting's name, the mark that it leaves, its pattern and its value. The first value holds, or the lowest limit.
_SETTINGS: tuple[tuple[str, str, str, Callable[[re.Match[str]], Value]], ...] = (
    ("limit", "top 3", rf"(?:top|best|fastest) (?!an? |of |one){_AMOUNT}", _amount),
    ("trials", "$limit", rf"(?!(?:an?|one) {_TRIALS}){_AMOUNT}[ -]?{_TRIALS}", _amount),
    ("rewrites", "$limit", rf"{_AMOUNT} rewrites", _amount),
    ("minutes", "$limit", rf"(?!a sec){_AMOUNT}[ -]?{_TIME}", lambda m: _amount(m) * _MINUTES_IN[m[2][0].lower()]),
    ("seed", "", r"(?:--)?seed(?: of | ?[=:] ?| )(\d{1,12})", _amount),
    ("controls", "", rf"--no-controls|(?:without|no) (?:{_CONTROLS})", lambda _: False),
    ("controls", "$controls", rf"--controls|{_CONTROLS}", lambda _: True),
    ("arch", "$arch", r"(?:--arch[ =]|arch=)?sm_?(\d+[af]?)", lambda m: f"sm_{m[1].lower()}"),
    ("l2", "", r"(warm|cold)(?: l2(?: cache)?| caches?)|(?:--)?l2[ =](warm|cold)", lambda m: (m[1] or m[2]).lower()),
    ("objective", "$objective", rf"(?:--)?objective[ =]({'|'.join(KERNEL_OBJECTIVES)})", lambda m: m[1].lower()),
    ("objective", "", r"for (?:speed|latency|time)", lambda _: "time"),
    ("objective", "$objective", r"(?:register )?spill(?:[ _]bytes|s|ing)?", lambda _: "spill_bytes"),
    ("objective", "$objective", r"reg(?:ister)?s|reg(?:ister)? (?:use|usage|count|pressure)", lambda _: "registers"),
    ("objective", "$objective", "|".join(_COUNTED), lambda m: _COUNTED[m[0].lower()]),
    ("objective", "$objective", r"compile-only", lambda _: "spill_bytes"),
)
_DETAILS = {  # Their words stay in the text. The value is the name of the group that matched, or else the match.
    "status": "(?P<compile_failed>compil|build)|(?P<wrong>wrong|incorrect|mismatch)|(?P<crashed>crash)"
    "|(?P<timeout>timed? ?out|hung)|(?P<pruned>prune)",
    "candidate": r"baseline|#\d+|(?<=trial )\d+",
    "lines": r"(?<=line )\d+|(?<=lines )\d+-\d+",
    "form": r"\bptx\b",
    "kind": r"\b(?:cuh?|toml|py|h|cpp)\b|cuda|python",
}
_BUILD = rf"(?:(?:and )?buil[dt](?:ing)?(?: it)? (?:with|by|using) (?!\w+=)|build: )((?:{_QUOTED}|[^,]|,(?=\S))+)"
_BOUND = r"(?:do not|don'?t|never|no|not|without) (?:\w+ ){0,2}?(?:(?:more|longer) than|exceed\w*|over)|stop\w* after"
_AS_OPTION = rf"(?:--|(?=\w+ ?[=:]))(trials|minutes)(?: ?[=:] ?| ){_AMOUNT}"
_CHANGE = r"([a-z_]\w*) ?= ?((?:\([^()]*\)|[\w.+*/^<-])*[\w)])|((?-i:[A-Z][A-Z_\d]+)) (?:of |to |at |set to )?(\d+)"
_CODE = rf"{_QUOTED}|(?<![\w$-])(?:\w*_\w+|[a-z]+[A-Z]\w+)(?:\(\))?"
_LABEL = r"(?:as|called|named|--approach|--kernel)[ =](\"[^\"]+\"|(?!an? |is\b|it\b|the |my |fast)\w[\w:+-]*)"
_PATH = re.compile(r"@.+|[^*=]*(?:../|\w\.(?:toml|csv|json|gz|cuh?|py|ptx|ncu-repz?|h|[ch]pp|txt|md|log|sh))|Makefile")
_BEFORE_A_NAME = re.compile(r"\w*tune|optimi[sz]e|profile|plan|compare|make|kernel|up|on|for|in|of", re.IGNORECASE)
_SOUGHT = r"\b(?:for|grep|of|is|s|find|to|uses?|mentions?|defines?) (?!the\b|for\b)(\w+)"
_LAUNCHER = re.compile(r"python[\d.]*|pytest|torchrun|uv|env|sh|bash|mpirun|mpiexec")
_STOP = re.compile(r"[,?!;:]$|(?<=[\w'\"`])\.$")
_ID = re.compile(r"(?<= )(?=.*[a-fp])[0-9a-fp][0-9a-f]{7}$|^task (?=.*\d)[0-9a-f]{3,8}$|^\D+ \d{8}$")  # After a word.


def read_phrase(message: str, known: Collection[str], folder: Path = Path()) -> Phrase:
    """`known` holds the bare words that name a target or a kernel of the project in `folder`."""
    text, builds = _take(rf"{_BUILD}|--build[ =]({WORD})", "", " ".join(message.replace("\u2019", "'").split()))
    text, command = _take_command(text, known, folder)
    settings: dict[str, Value] = {"build": unquoted(builds[0][1] or builds[0][2])} if builds else {}
    settings |= {"command": command} if command else {}
    text, names, task_id = _take_names(text, known, folder)
    text = _take(_AS_OPTION, r"\2 \1", _take(_BOUND, "", text)[0])[0]
    for key, mark, pattern, value_of in _SETTINGS:
        text, matches = _take(pattern, mark, text)
        if values := [*map(value_of, matches)]:
            settings.setdefault(key, min(values, key=float) if mark == "$limit" else values[0])
    text, changes = _take(_CHANGE, "$change", text)
    text, labels = _take(_LABEL, "", text) if re.search(r"\$source|\$command", text) else (text, [])
    words = (word.strip("""?!.,;:()"'`""") for word in re.findall(rf"{_QUOTED}|\S+", text))
    unknown = [word for word in words if re.match(r"-?\d", word) or not classifier().corrected(word.lower())]
    label = unquoted(labels[0][1]) if labels else next((x for x in unknown if command and f"kernel {x}" in text), "")
    sought = [*unknown, *re.findall(r"\w*(?:_|[a-z][A-Z]|[A-Z]{2})\w*", message), *names]
    sought += [*re.findall(_SOUGHT, message)[::-1], ""]
    details = {key: m.lastgroup or m[0] for key, x in _DETAILS.items() if (m := re.search(x, message.lower()))}
    return Phrase(
        text=re.sub(_CODE, "$word", text),
        names=names,
        settings=settings,
        details=details | {key: x for key, x in (("task_id", task_id), ("label", label), ("text", sought[0])) if x},
        changes={each[1] or each[3]: each[2] or each[4] for each in changes},
        unknown=tuple(word for word in unknown if word != label),
    )


def unquoted(text: str) -> str:
    return text.strip()[1:-1] if re.fullmatch(_QUOTED, text.strip()) else text.strip()


def _take(pattern: str, mark: str, text: str) -> tuple[str, list[re.Match[str]]]:
    compiled = re.compile(rf"(?<![\w.+=/$-])(?<!\d,)(?<!= )(?:{pattern})(?![\w/=-]|\.\w)", re.IGNORECASE)
    return compiled.sub(mark, text), list(compiled.finditer(text))


def _take_command(text: str, known: Collection[str], folder: Path) -> tuple[str, str | None]:
    """The text with $command in the place of the first command, and that command."""
    if marked := re.search(r"\b(?:tune|profile) +(?:--\S+[ =]\S+ +)*(-- +(.+?))(?=, |$)", text):
        return text.replace(marked[1], "$command", 1), marked[2]
    words = [*re.findall(WORD, text), "", ""]
    for start, word in enumerate(words[:-2]):
        end = next(at for at in range(start + 1, len(words)) if not _is_argument(*words[at - 1 : at + 2]))
        line = _STOP.sub("", said := " ".join(words[start:end]).removeprefix("@"))
        stop = said[len(line) :]
        if word[0] in "'\"`" and end == start + 1 and not os.path.exists(folder / unquoted(line)):  # noqa: PTH110
            line = unquoted(line)
        first, *arguments = [*map(unquoted, re.findall(WORD, line))] or [""]
        if first and first not in known and _starts_a_command(first, arguments, folder):
            is_here = "/" not in first and os.path.isfile(folder / first)  # noqa: PTH113
            return " ".join([*words[:start], f"$command{stop}", *words[end:-2]]), f"./{line}" if is_here else line
    return text, None


def _is_argument(before: str, word: str, after: str) -> bool:
    """A stop, a limit or plain English ends a command, unless it is an option's value."""
    is_limit = re.fullmatch(r"(?:trials?|min(?:ute)?s?|sec(?:ond)?s?|hours?|rewrites)\W*", after)
    if is_limit or _STOP.search(before) or re.fullmatch(r"|--?|[\u2013\u2014]|\(.*", word):
        return False
    is_value = before.startswith("-") and not re.fullmatch(r"(?:faster|for|in|and|with|is|to|please|run|up)\W*", word)
    is_english = re.fullmatch(r"[A-Za-z']+\W*", word) and classifier().corrected(word.lower().rstrip(",.?!;:"))
    return is_value or not is_english or before == "uv"


def _starts_a_command(first: str, arguments: Sequence[str], folder: Path) -> bool:
    if os.path.exists(path := folder / first):  # noqa: PTH110
        is_data = first.lower().endswith((*REPORTS, ".toml", ".json", ".gz", ".cu", ".cuh", ".ptx")) or path.is_dir()
        return not is_data and os.access(path, os.X_OK) and (first.startswith("./") or not first.endswith(".py"))
    if "/" in first:  # It may not have been built yet.
        return not Path(first).suffix and bool(re.match(r"\./|~/|(?:build|bin|out)/\w", first))
    if re.fullmatch(r"\w+=\S*", first):
        return bool(arguments) and arguments[0].startswith(("./", "python"))
    # Many a plain word is also a program on the PATH.
    has_file = any(each.startswith("-") or "." in each or os.path.exists(folder / each) for each in arguments)  # noqa: PTH110
    return has_file and bool(_LAUNCHER.fullmatch(first) or (not classifier().knows(first) and shutil.which(first)))


def _take_names(text: str, known: Collection[str], folder: Path) -> tuple[str, tuple[str, ...], str | None]:
    words = re.findall(r"""@?"[^"]+"\S*|`[^`]+`\S*|\S+""", text)
    bare = [re.sub(r"""^(@?)[("'`]+|(?:'s)?[?!,;:)"'`]*(?:(?<![./])\.)?$""", r"\1", word) for word in words]
    by_lower, task_id = {name.lower(): name for name in known}, None
    names, ordinary = dict[int, str](), dict[int, str]()
    for at, (before, word, after) in enumerate(zip(["", *bare], bare, [*bare[1:], ""], strict=False)):
        may_be_a_path = "/" in word or before in ("in", "under", "ls") or after in ("folder", "directory", "dir")
        if _PATH.fullmatch(word) or (word and may_be_a_path and os.path.exists(folder / word)):  # noqa: PTH110
            names[at] = word.removeprefix("@")
        elif _ID.search(f"{before} {word}"):
            task_id, words[at] = word, "$id"
        elif (lower := word.lower()) in by_lower and not classifier().knows(word):
            names[at] = by_lower[lower]
        elif lower in by_lower and (_BEFORE_A_NAME.fullmatch(before) or after in ("example", "kernel")):
            ordinary[at] = by_lower[lower]
        elif word.isalnum() and not classifier().corrected(lower):  # One word of a longer name, or a name with a typo.
            near = [word] if any(lower in name.split("_") for name in by_lower) else []
            for name in near or difflib.get_close_matches(lower, by_lower, 1, 0.75):
                names[at] = by_lower.get(name, name)
    # A kernel may be called `reduce`, and an example is called `spills`. Such a word is a name only for want of one.
    names = names or {at: name for at, name in ordinary.items() if at == min(ordinary)}
    for at, name in names.items():
        is_folder = name.endswith("/") or os.path.isdir(folder / name)  # noqa: PTH112
        mark = "$folder" if is_folder else "$file" if "." in name or name == "Makefile" else "$target"
        mark = next((mark for mark, endings in _MARKS.items() if name.lower().endswith(endings)), mark)
        words[at] = mark + words[at][len(words[at].rstrip("?!,;:.")) :]
    return " ".join(words), tuple(dict.fromkeys(names.values())), task_id
