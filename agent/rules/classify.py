"""Which action a sentence asks for: ridge regression on its words, fitted to `actions.toml` when first needed."""

import difflib
import itertools
import math
import re
import tomllib
from collections import Counter
from functools import cache
from importlib.resources import files

_RIDGE = 0.3
_MEAN_WEIGHT = 0.7
_DETAIL_WEIGHT = 0.6
_STRANGE = 2.0  # The rarity of a word that no example has.
_MAY_BE_A_TYPO = re.compile("[a-z]{4,}")  # A shorter word is one letter from too many others.
_WORD = re.compile(r"\$?[a-z][\w/]*|\d+")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|(?<!s)s)$")
_SPELLED_OUT = {
    r"\b(?:can'?t|cannot)\b": "can not",
    r"\bwon'?t\b": "will not",
    r"\b(do|does|did|is|was|are|has|have|should|would|could|must|need)n'?t\b": r"\1 not",
    r"\b(what|how|that|where|there|here|who)'?s\b|\b(it)'s\b": r"\1\2 is",
    r"\b(what|how)'d\b(?= (?:a|an|you|tun\w+) )": r"\1 would",
    r"\b(what|how)'d\b": r"\1 did",
    r"\bi'?m\b": "i am",
    r"\bu\b": "you",
    r"\b(un|re)-": r"\1",
    r"'(?:d|ll|ve|re|s)\b": "",
}
_COURTESY = re.compile(
    r"\b(?:(?<!what )(?<!how )(?:can|could|would|will) (?:you|we)(?: mind)?|i (?:would )?(?:like|want) (?:you )?to"
    r"|(?:would it be|is it) possible to|it (?:would )?be (?:nice|great|good) (?:if|to)|if you (?:can|could))\b"
    r"|^\W*(?:(?:ok|okay|yes|yeah|yep|sure|alright|hi|hey|cool|nice|great|oops|sorry|thanks)\W+)+(?=\$?\w)(?!there)"
    r"|\bgo ahead and\b|(?<=\w)\W+thank(?:s| you)\W*$"
)


def spelled_out(text: str) -> str:
    """In lower case, and with no contractions."""
    text = text.lower()
    for pattern, whole in _SPELLED_OUT.items():
        text = re.sub(pattern, whole, text)
    return text


def _stem(word: str) -> str:
    stem = _ENDING.sub("", re.sub(r"ie[sd]$", "y", word))
    return re.sub(r"(?<=\w\w)(\w)\1$", r"\1", stem).removesuffix("e")


class Classifier:
    """A classifier scores each action for a sentence: near 1 for one like its examples, and near 0 for the others."""

    def __init__(self) -> None:
        import numpy as np  # A chat with a model never needs it.

        actions = tomllib.loads((files(__package__) / "actions.toml").read_text(encoding="utf-8"))
        ignored, plain, synonyms = (actions.pop(key) for key in ("ignored", "plain", "synonyms"))
        self._ignored = frozenset(ignored.split())
        groups = [line.split() for line in synonyms.strip().splitlines()]
        self._meanings = {_stem(word): _stem(group[0]) for group in groups for word in group}
        self.offers: dict[str, str] = {name: table["offer"] for name, table in actions.items() if "offer" in table}
        texts = {name: re.split(r"[|\n]", f"{x['words']}|{x['examples']}".strip()) for name, x in actions.items()}
        examples = [(name, text) for name, own in texts.items() for text in own if text]
        words = {*self._ignored, *_WORD.findall(" ".join([plain, synonyms, *(text for _, text in examples)]))}
        self._stems = set(map(_stem, words))
        self._spellings = sorted(words | {f"{word}s" for word in words if word[-1] != "s"})
        found = [self._features(text) for _, text in examples]
        counts = Counter(feature for features in found for feature in features)
        self._rarity = {feature: math.sqrt(math.log(1 + len(found) / count)) for feature, count in counts.items()}
        columns, vectors = {x: at for at, x in enumerate(counts)}, np.zeros((len(found), len(counts)), np.float32)
        for row, vector in enumerate(map(self._vector, found)):
            vectors[row, [columns[feature] for feature in vector]] = [*vector.values()]
        likeness = vectors @ vectors.T
        wanted = np.array([[name == action for action in actions] for name, _ in examples], np.float32)
        fitted = np.linalg.solve(likeness + _RIDGE * np.eye(len(found), dtype=np.float32), wanted)
        # The likeness to an action's mean example steadies the fit, where a sentence is like none of them.
        means = wanted / np.sqrt(np.diag(wanted.T @ likeness @ wanted))
        self._actions = list(actions)
        self._weights = dict(zip(counts, vectors.T @ (fitted + _MEAN_WEIGHT * means), strict=True))

    def knows(self, word: str) -> bool:
        return all(_stem(part) in self._stems for part in _WORD.findall(spelled_out(word)))

    def corrected(self, word: str) -> str | None:
        """The known word that this is, or that it misses by a slip of the fingers."""
        if word.isdigit() or self.knows(word):
            return word
        alike = [each for each in self._spellings if each[0] == word[0]] if _MAY_BE_A_TYPO.fullmatch(word) else []
        swapped = [each for each in alike if sorted(each) == sorted(word)]
        return next(iter(swapped or difflib.get_close_matches(word, alike, 1, 0.8)), None)

    def ranked(self, text: str) -> list[tuple[str, float]]:
        """Every action with its score, the best first."""
        known = [(x, value) for x, value in self._vector(self._features(text)).items() if x in self._weights]
        scores = (sum(value * float(self._weights[x][at]) for x, value in known) for at in range(len(self._actions)))
        return sorted(zip(self._actions, scores, strict=True), key=lambda each: -each[1])

    def _features(self, text: str) -> dict[str, float]:
        """Each word as typed, its meaning, and each pair of meanings in a row."""
        typed = _WORD.findall(_COURTESY.sub(" ", spelled_out(text)))
        words = [word for word in map(self.corrected, typed) if word and word not in self._ignored]
        meanings = ["0" if word.isdigit() else self._meanings.get(_stem(word), _stem(word)) for word in words]
        # To most actions it is all one how the kernel is named.
        general = ["$target" if each in ("$sourc", "$command", "$toml") else each for each in meanings]
        details = [*map(" ".join, itertools.pairwise(["^", *general])), *(f"={word}" for word in words)]
        strange = (word for word in typed if not self.corrected(word))
        return dict.fromkeys(details, _DETAIL_WEIGHT) | dict.fromkeys([*meanings, *general, *strange], 1.0)

    def _vector(self, features: dict[str, float]) -> dict[str, float]:
        """Of length 1. What no example has counts towards that, so a sentence about other things scores low."""
        values = {x: weight * self._rarity.get(x, _STRANGE if weight == 1 else 0) for x, weight in features.items()}
        length = math.hypot(*values.values()) or 1.0
        return {name: value / length for name, value in values.items()}


classifier = cache(Classifier)
