"""Reading a plain request without a model. Each word is understood, known to be harmless, or handed back."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from ...records.objectives import KERNEL_OBJECTIVES, OBJECTIVES

Intent = Literal[
    "tune", "compare", "replay", "plan", "status", "handoff", "stop", "pause", "resume", "examples", "machine", "help",
    "proceed", "assent", "profile", "diagnose", "constraints", "submit", "brief", "apply", "init", "lineage",
]  # fmt: skip
Setting = str | int | float


@dataclass
class Phrase:
    """A phrase is what the rules understood of one message."""

    intents: set[Intent] = field(default_factory=set)
    names: list[str] = field(default_factory=list)
    """Paths and the names of targets, as typed."""
    task_ids: list[str] = field(default_factory=list)
    settings: dict[str, Setting] = field(default_factory=dict)
    """By the name of the tool's argument."""
    changes: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    """Settings that were given twice, differently."""
    labels: list[str] = field(default_factory=list)
    """Names given to an approach, or of a kernel to draft: "as tiled", "called scale"."""
    unknown: list[str] = field(default_factory=list)
    negated: bool = False
    question: bool = False
    refers_back: bool = False
    """It says "it", or the like, of the work at hand."""


_NUMBER_WORDS = {"a": 1, "an": 1, "half a": 0.5, "half an": 0.5, "one": 1, "two": 2, "three": 3, "four": 4, "five": 5}
_NUMBER_WORDS |= {"six": 6, "seven": 7, "eight": 8, "nine": 9, "ten": 10, "fifteen": 15, "twenty": 20, "thirty": 30}
_NUMBER_WORDS |= {"forty": 40, "fifty": 50, "sixty": 60, "ninety": 90}
_WHOLE = r"\d{1,3}(?:,\d{3})+|\d{1,12}"
_START, _END = r"(?<![\w.+=/-])(?<!\d,)", r"(?![\w/=-]|\.\w)"
_AMOUNT = rf"((?:{_WHOLE})(?:\.\d+)?|\.\d+|(?:{'|'.join(_NUMBER_WORDS)})(?=[ -]))"
_TRIALS = r"(?:trials?|configurations?|configs?|candidates?|compiles|iterations?|tries)"
_MINUTES_IN = {"h": 60.0, "m": 1.0, "s": 1 / 60}


def _amount(text: str) -> float:
    return _NUMBER_WORDS.get(text.lower()) or float(text.replace(",", ""))


def _count(match: re.Match[str]) -> Setting:
    return int(amount) if (amount := _amount(match[1])) == int(amount) else amount


_CONTROLS = r"(?:the )?(?:(?:compiler|ptxas|nvcc|compileiq) )?controls|compileiq"
_COUNTED = {spec.short_name or spec.label: spec.name for spec in OBJECTIVES.values() if spec.count}
_SETTINGS: tuple[tuple[str, str, Callable[[re.Match[str]], Setting]], ...] = (
    ("trials", rf"(?:--trials[ =]|trials ?[=:] ?){_AMOUNT}", _count),
    ("minutes", rf"(?:--minutes[ =]|minutes ?[=:] ?){_AMOUNT}", lambda match: _amount(match[1])),
    ("seed", rf"(?:--)?seed(?: of | ?[=:] ?| )({_WHOLE})", lambda match: int(match[1].replace(",", ""))),
    ("trials", rf"{_AMOUNT}[ -]?{_TRIALS}", _count),
    (
        "minutes",
        rf"{_AMOUNT}[ -]?(hours?|hrs?|h|minutes?|mins?|(?-i:m)|seconds?|secs?|s)",
        lambda match: _amount(match[1]) * _MINUTES_IN[match[2][0].lower()],
    ),
    ("controls", rf"--no-controls|(?:without|no) (?:{_CONTROLS})", lambda _: False),
    ("controls", rf"--controls|{_CONTROLS}", lambda _: True),
    ("arch", r"(?:--arch[ =]|arch=)?sm_?(\d+[af]?)", lambda match: f"sm_{match[1].lower()}"),
    ("l2", r"(warm|cold)(?: l2(?: cache)?| caches?)", lambda match: match[1].lower()),
    ("l2", r"(?:--)?l2[ =](warm|cold)", lambda match: match[1].lower()),
    ("objective", rf"(?:--objective[ =]|objective=)({'|'.join(KERNEL_OBJECTIVES)})", lambda match: match[1].lower()),
    ("objective", r"(?:register )?(?:spill[ _]bytes|spills|spilling|spill)", lambda _: "spill_bytes"),
    ("objective", r"registers?(?: use| usage| count| pressure)?", lambda _: "registers"),
    ("objective", r"(?:for|minimi[sz]e|lower|reduce) (?:the |its )?(?:speed|latency|run ?time|time)", lambda _: "time"),
    # An objective with no words of its own above goes by its label.
    ("objective", "|".join(_COUNTED), lambda match: _COUNTED[match[0].lower()]),
)
_LOWERING = r"minimi[sz](?:e|ing)|reduc(?:e|ing)|lower(?:ing)?|cut(?:ting)?|eliminate|remove|fewer|fewest"
_BOUNDS = (
    r"(?:no|not) (?:more|longer) than|(?:(?:do not|don't|never) exceed|not exceeding)|less than|stop(?:ping)? after"
)
_WHY = r"why\b.{0,60}?\b(?:slow(?:er)?|wrong|fail(?:ing|ed)?|lose|lost|gain|faster)"
_INTENTS: tuple[tuple[Intent, str], ...] = (
    ("help", r"help(?! me\b)|what can you do|hello|hi|hey"),
    ("brief", r"(?:rewrite )?brief(?: for (?:a|the next) rewrite)?"),
    ("apply", r"apply(?: (?:the |its )?(?:results?|patch|best|rewrite))?"),
    ("lineage", r"lineage|rewrites"),
    ("submit", r"submit(?:ting)?|(?:as )?(?:an? )?rewrite"),
    ("init", r"init(?:iali[sz]e)?|(?:draft|write|create|make|generate)(?: me)? (?:a|the)(?: new)? target|draft"),
    ("plan", r"plan|propose|proposal|suggest|recommend|guidance|advice|advise|preview|dry[ -]run"),
    ("diagnose", rf"diagnos(?:e|is)|bottlenecks?|roofline|what limits|{_WHY}"),
    ("constraints", r"constraints?|what (?:have|did) (?:you|we) learn(?:ed|t)?"),
    ("profile", r"profil(?:e|ing)(?: report)?"),
    ("proceed", r"go ahead|(?:start|run|do) (?:it|that|the plan)"),
    ("handoff", r"hand-?off|hand off|results?|summary|verdict|report|how did (?:it|that) go"),
    ("status", r"status|progress|how(?:'s| is) it going|(?:is it|are we) (?:done|finished|running)|what's happening"),
    ("stop", r"stop|cancel|abort|halt"),
    ("pause", r"pause"),
    ("resume", r"resume|continue|carry on|unpause"),
    ("examples", r"examples|targets|recordings|what can i tune"),
    ("machine", r"doctor|(?:is there|do i have|do we have|which|what) (?:a |an |any )?gpu"),
    ("replay", r"replay(?:ing)?"),
    ("compare", r"compar(?:e|ing|ison)|benchmark|measure"),
    ("tune", rf"(?:auto-?)?tun(?:e|ing)|optimi[sz](?:e|ing)|speed(?: it)? up|faster|sweep|{_LOWERING}"),
    ("assent", r"y|yes|yeah|yep|approved?|allow|deny|denied"),
)
# Every task ends with its handoff, so asking for one afterwards adds nothing.
_AFTERWARDS = r"(?:and then|and|then) (?:(?:show|give|tell)(?: me)?(?: the| a)? (?:results?|hand-?off|summary)|report)"
_WHERE = r"(?<=apply )(?:(?:it|the \w+) )?to my (?:source|code|files)"
_REFERS_BACK = r"it|again|the (?:champion|winner)|(?:this|that)(?! (?:cuda|path|project|folder)\b)"
_LOOKING = r"show|list|see|what|how"
_NEGATION = r"no|not|never|nothing|cannot|dont|\w+n't|without|avoid|skip"
_ASKING = re.compile(
    r"\W*(?:(?:so|and|but|ok|okay|hi|hey|hello|please)\W+)*"
    r"(?:what|how|why|which|when|where|who|should|shall|would|could|can|will|is|are|does|did|do (?:i|we|you))\b",
    re.IGNORECASE,
)
_HARMLESS = frozenset(
    """
    a about against all an and arch architecture at baseline budget bundled but by can cap capped could cuda current do
    does example file folder for get give go happen help here how i i'd i'll in is it its itself just kernel last latest
    let let's lets like limit limited list make max maximum mctl me most my need now of ok okay on only or our over path
    please project recorded recording run see set --set should show spend start take target task than thank thanks that
    the then this time to total try under up us use using versus vs want we what what's whichever will with within would
    you comes first again champion winner too also search campaign
    """.split()  # noqa: SIM905
)
_FILE_NAME = re.compile(r"@.+|.*/.*|.+\.(?:toml|csv|json|gz|cu|cuh|py|ptx|ncu-repz?)", re.IGNORECASE)
_ID = re.compile("[0-9a-fp][0-9a-f]{7}")  # A task's, or a campaign's.
_LABEL = re.compile(r"(?<!\S)(?:as|called|named|--approach|--kernel)[ =](\"[^\"]+\"|(?!an? )\w[\w:+-]*)(?![\w/]|\.\w)")
_LABELLED = re.compile(r"(?<![\w/.])(?:submit|rewrite|init|draft)(?![\w/]|\.\w)", re.IGNORECASE)
_WORD = re.compile(r"""@?"[^"]+"|`[^`]+`|\S+""")


def read_phrase(message: str, known: Collection[str]) -> Phrase:
    """`known` holds the bare words that name a target."""
    message = " ".join(message.replace("\u2019", "'").split())
    phrase = Phrase()
    if _LABELLED.search(message):
        phrase.labels = [each.strip('"') for each in _LABEL.findall(message)]
        message = _LABEL.sub(";", message)
    text = _take(f"{_BOUNDS}|{_AFTERWARDS}|{_WHERE}", _take_names(message, known, phrase))[0]
    phrase.question = "?" in message or bool(_ASKING.match(message) or _take(_LOOKING, text)[1])
    phrase.refers_back = bool(_take(_REFERS_BACK, text)[1])
    for key, pattern, value_of in _SETTINGS:
        text, matches = _take(pattern, text)
        for match in matches:
            if phrase.settings.setdefault(key, value := value_of(match)) != value:
                phrase.conflicts.append(key)
            if re.match(_LOWERING, match[0], re.IGNORECASE):
                phrase.intents.add("tune")
    text, changes = _take(r"([a-z_]\w*) ?= ?([\w.+-]*\w)", text)
    phrase.changes = [f"{match[1]}={match[2]}" for match in changes]
    text, compile_only = _take(r"compile[ -]only", text)
    if compile_only and phrase.settings.setdefault("objective", "spill_bytes") not in _COUNTED.values():
        phrase.conflicts.append("objective")
    text, negations = _take(_NEGATION, text)
    phrase.negated = bool(negations)
    for intent, pattern in _INTENTS:
        text, matches = _take(pattern, text)
        if matches:
            phrase.intents.add(intent)
    if phrase.settings.get("controls") and not phrase.intents & {"compare", "profile", "replay"}:
        phrase.intents.add("tune")
    words = (word.strip("""?!.,;:()"'`""") for word in text.split())
    phrase.unknown = [word for word in words if word.strip("-\u2013\u2014") and word.lower() not in _HARMLESS]
    return phrase


def _take(pattern: str, text: str) -> tuple[str, list[re.Match[str]]]:
    compiled = re.compile(f"{_START}(?:{pattern}){_END}", re.IGNORECASE)
    return compiled.sub(";", text), list(compiled.finditer(text))


def _take_names(message: str, known: Collection[str], phrase: Phrase) -> str:
    by_lower = {name.lower(): name for name in known}
    rest: list[str] = []
    for word in _WORD.findall(message):
        bare = re.sub(r"""^(@?)[("'`]+""", r"\1", word).rstrip("""?!,;:)"'`""").removesuffix("'s")
        bare = bare if bare.lstrip("@") in (".", "..") else bare.rstrip(".")
        if _FILE_NAME.fullmatch(bare):
            phrase.names.append(bare)
        elif bare.lower() in by_lower and not _is_objective(bare, rest, bool(phrase.names)):
            phrase.names.append(by_lower[bare.lower()])
        elif _ID.fullmatch(bare) or (rest[-1:] == ["task"] and re.fullmatch("[0-9a-f]{3,8}", bare)):
            phrase.task_ids.append(bare)
        else:
            rest.append(word)
            continue
        rest.append(";")
    phrase.names = list(dict.fromkeys(phrase.names))
    return " ".join(rest)


def _is_objective(word: str, before: list[str], target_named: bool) -> bool:
    """`spills` is an example's name too: "minimise spills in gemm", but "tune spills"."""
    if word.lower() not in ("spills", "registers"):
        return False
    lead = " ".join(before[-2:])
    lowered = re.search(rf"\b(?:(?:{_LOWERING})(?: the| its)?|register|objective)$", lead, re.IGNORECASE)
    return bool(lowered) or target_named
