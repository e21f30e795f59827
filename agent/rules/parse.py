"""Taking names, limits and values out of a message. What is left of it says which action is meant."""

import difflib
import os
import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ...records.base import Record
from ...records.objectives import KERNEL_OBJECTIVES, OBJECTIVES
from .classify import classifier
from .programs import QUOTED, take_command, unquoted

Setting = bool | int | float | str
REPORTS = (".csv", ".ncu-rep", ".ncu-repz")
SOURCES = (".cu", ".cuh", ".py")


class Phrase(Record):
    """A phrase is what the rules took out of one message."""

    text: str = ""
    """The message, with a mark such as $target in the place of each thing that was taken."""
    names: tuple[str, ...] = ()
    """Paths, and the names of targets and kernels."""
    task_id: str | None = None
    settings: dict[str, Setting] = {}
    """By the name of the tool's argument."""
    changes: dict[str, str] = {}
    label: str | None = None
    """The name given to an approach or a kernel: "as tiled", "called scale"."""
    unknown: tuple[str, ...] = ()

    def completed_by(self, answer: "Phrase") -> "Phrase":
        both = self.replace(settings=self.settings | answer.settings, changes=self.changes | answer.changes)
        return both.replace(names=answer.names or self.names, task_id=answer.task_id or self.task_id, unknown=())


_ONES = "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {word: n for n, word in enumerate(_ONES.split(), 1)} | {x: 10 * n for n, x in enumerate(_TENS.split(), 2)}
_NUMBERS |= {"half": 0.5, "couple": 2}
_IN_WORDS = rf"(?:(?:an?|of|hundred|{'|'.join(_NUMBERS)})[ -]){{0,3}}(?:an?|of|hundred|{'|'.join(_NUMBERS)})(?=[ -])"
_AMOUNT = rf"(?:\d+ ?(?:-|to) ?)?(-?(?:\d{{1,3}}(?:,\d{{3}})+|\d{{1,12}})(?:\.\d+)?|\.\d+|(?!of){_IN_WORDS})"
_START, _END = r"(?<![\w.+=/$-])(?<!\d,)(?<!= )", r"(?![\w/=-]|\.\w)"
_MINUTES_IN = {"h": 60.0, "m": 1.0, "s": 1 / 60}


def _amount(match: re.Match[str]) -> float:
    if (text := match[1].lower())[-1].isalpha():
        amount = (sum(_NUMBERS.get(word, 0) for word in re.split("[ -]", text)) or 1) * (100 if "hun" in text else 1)
    else:
        amount = float(text.replace(",", ""))
    return int(amount) if amount == int(amount) else amount


_CONTROLS = r"(?:the )?(?:(?:compiler|ptxas|nvcc|compileiq) )?controls|compileiq"
_COUNTED = {spec.short_name or spec.label: spec.name for spec in OBJECTIVES.values() if spec.count}
_TRIALS = r"(?:more )?(?:trials?|configurations?|configs?|candidates?|compiles|iterations?|tries|evals?|evaluations)"
_TIME = r"(?:more )?(hours?|hrs?|h|minutes?|mins?|(?-i:m)|seconds?|secs?|s)"
# A setting's name, the mark that it leaves, its pattern and its value. The first value holds, or the lowest limit.
_SETTINGS: tuple[tuple[str, str, str, Callable[[re.Match[str]], Setting]], ...] = (
    ("limit", "top 3", rf"(?:top|best|fastest) (?!an? |of |one){_AMOUNT}", _amount),
    ("trials", "$limit", rf"(?:--trials[ =]|trials ?[=:] ?){_AMOUNT}", _amount),
    ("trials", "$limit", rf"(?!(?:an?|one) {_TRIALS}){_AMOUNT}[ -]?{_TRIALS}", _amount),
    ("rewrites", "$limit", rf"{_AMOUNT} rewrites", _amount),
    ("minutes", "$limit", rf"(?:--minutes[ =]|minutes ?[=:] ?){_AMOUNT}", _amount),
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
_BUILD = rf"(?:(?:and )?buil[dt](?:ing)?(?: it)? (?:with|by|using) (?!\w+=)|build: )((?:{QUOTED}|[^,]|,(?=\S))+)"
_BOUND = r"(?:do not|don'?t|never|no|not|without) (?:\w+ ){0,2}?(?:(?:more|longer) than|exceed\w*|over)|stop\w* after"
_CHANGE = r"([a-z_]\w*) ?= ?((?:\([^()]*\)|[\w.+*/^<-])*[\w)])|((?-i:[A-Z][A-Z_\d]+)) (?:of |to |at |set to )?(\d+)"
_CODE = rf"{QUOTED}|(?<![\w$-])(?:\w*_\w+|[a-z]+[A-Z]\w+)(?:\(\))?"
_LABEL = r"(?:as|called|named|--approach|--kernel)[ =](\"[^\"]+\"|(?!an? |is\b|it\b|the |my |fast)\w[\w:+-]*)"
_PATH = re.compile(r"@.+|[^*=]*(?:../|\w\.(?:toml|csv|json|gz|cuh?|py|ptx|ncu-repz?|h|[ch]pp|txt|md|log|sh))|Makefile")
_ID = re.compile(r"(?=.*[a-fp])[0-9a-fp][0-9a-f]{7}")  # A task's, or a campaign's.
_BEFORE_A_NAME = re.compile(r"\w*tune|optimi[sz]e|profile|plan|compare|make|kernel|up|on|for|in|of", re.IGNORECASE)


def read_phrase(message: str, known: Collection[str], folder: Path = Path()) -> Phrase:
    """`known` holds the bare words that name a target or a kernel of the project in `folder`."""
    text, builds = _take(rf"{_BUILD}|--build[ =]({QUOTED}|\S+)", "", " ".join(message.replace("\u2019", "'").split()))
    text, command = take_command(text, folder, known)
    settings: dict[str, Setting] = {"build": unquoted(builds[0][1] or builds[0][2])} if builds else {}
    settings |= {"command": command} if command else {}
    text, names, task_id = _take_names(text, known, folder)
    text = _take(_BOUND, "", text)[0]
    for key, mark, pattern, value_of in _SETTINGS:
        text, matches = _take(pattern, mark, text)
        if values := [*map(value_of, matches)]:
            settings.setdefault(key, min(values, key=float) if mark == "$limit" else values[0])
    text, changes = _take(_CHANGE, "$change", text)
    text, labels = _take(_LABEL, "", text) if re.search(r"\$source|\$command", text) else (text, [])
    words = (word.strip("""?!.,;:()"'`""") for word in re.findall(rf"{QUOTED}|\S+", text))
    return Phrase(
        text=re.sub(_CODE, "$word", text),
        names=names,
        task_id=task_id,
        settings=settings,
        changes={each[1] or each[3]: each[2] or each[4] for each in changes},
        label=unquoted(labels[0][1]) if labels else None,
        unknown=tuple(x for x in words if re.match(r"-?\d", x) or not classifier().corrected(x.lower())),
    )


def _take(pattern: str, mark: str, text: str) -> tuple[str, list[re.Match[str]]]:
    compiled = re.compile(f"{_START}(?:{pattern}){_END}", re.IGNORECASE)
    return compiled.sub(mark, text), list(compiled.finditer(text))


def _take_names(text: str, known: Collection[str], folder: Path) -> tuple[str, tuple[str, ...], str | None]:
    words = re.findall(r"""@?"[^"]+"\S*|`[^`]+`\S*|\S+""", text)
    bare = [re.sub(r"""^(@?)[("'`]+|(?:'s)?[?!,;:)"'`]*(?:(?<![./])\.)?$""", r"\1", word) for word in words]
    by_lower, task_id = {name.lower(): name for name in known}, None
    names, ordinary = dict[int, str](), dict[int, str]()
    for at, (before, word, after) in enumerate(zip(["", *bare], bare, [*bare[1:], ""], strict=False)):
        may_be_a_path = "/" in word or before in ("in", "under", "ls") or after in ("folder", "directory", "dir")
        if _PATH.fullmatch(word) or (word and may_be_a_path and os.path.exists(folder / word)):  # noqa: PTH110
            names[at] = word.removeprefix("@")
        elif _ID.fullmatch(word) or re.fullmatch(r"task (?=.*\d)[0-9a-f]{3,8}|\D+ \d{8}", f"{before} {word}"):
            task_id, words[at] = word, "$id"
        elif not classifier().knows(word):
            names |= {at: name} if (name := by_lower.get(word.lower()) or _nearly(word, by_lower)) else {}
        elif word.lower() in by_lower and (_BEFORE_A_NAME.fullmatch(before) or after in ("example", "kernel")):
            ordinary[at] = by_lower[word.lower()]
    # A kernel may be called `reduce`, and an example is called `spills`. Such a word is a name only for want of one.
    names = names or {at: name for at, name in ordinary.items() if at == min(ordinary)}
    for at, name in names.items():
        words[at] = _mark(name, folder) + words[at][len(words[at].rstrip("?!,;:.")) :]
    return " ".join(words), tuple(dict.fromkeys(names.values())), task_id


def _nearly(word: str, by_lower: Mapping[str, str]) -> str | None:
    """A name with a typo, or one word of a longer name."""
    if not word.isalnum() or classifier().corrected(word.lower()):
        return None
    if any(word.lower() in name.split("_") for name in by_lower):
        return word
    return next((by_lower[name] for name in difflib.get_close_matches(word.lower(), by_lower, 1, 0.75)), None)


def _mark(name: str, folder: Path) -> str:
    marks = {"$report": REPORTS, "$source": SOURCES, "$toml": (".toml",), "$target": (".json", ".gz")}
    if mark := next((mark for mark, endings in marks.items() if name.lower().endswith(endings)), None):
        return mark
    if name.endswith("/") or os.path.isdir(folder / name):  # noqa: PTH112
        return "$folder"
    return "$file" if "." in name or name == "Makefile" else "$target"
