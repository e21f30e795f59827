"""The worked examples in prompts/playbook.md, picked by a profile's remedies and the card's architecture."""

import re
from functools import cache
from typing import NamedTuple

from ... import prompts
from ...kernels.limits import capability
from ...records.diagnosis import Profile

MOST_PLAYS = 2  # They go into every brief, where a long list is ignored.
_HEAD = re.compile(r"(.*)\n<!-- (.*); sm_(\d+) to sm_(\d+) -->\n")


class Play(NamedTuple):
    """A play is one technique in CUDA C++, with a few sentences and a snippet."""

    title: str
    remedies: tuple[str, ...]
    architectures: range
    body: str


@cache
def playbook() -> list[Play]:
    plays = []
    for section in prompts.load("playbook").split("\n## ")[1:]:
        head = _HEAD.match(section)
        assert head is not None
        cards = range(int(head[3]), int(head[4]) + 1)
        plays.append(Play(head[1], tuple(head[2].split(", ")), cards, section[head.end() :].strip()))
    return plays


def plays_for(profile: Profile | None, arch: str | None) -> list[Play]:
    """For each remedy in its order, the plays that are chiefly about it come first."""
    if profile is None or arch is None:
        return []
    fitting = [each for each in playbook() if capability(arch) in each.architectures]
    remedies = (remedy for finding in (profile, *profile.secondary) for remedy in finding.remedies)
    picked = (
        play
        for remedy in remedies
        for rank in range(2)
        for play in fitting
        if play.remedies[rank : rank + 1] == (remedy,)
    )
    return list(dict.fromkeys(picked))[:MOST_PLAYS]


def playbook_text(profile: Profile | None, arch: str | None) -> str:
    """Markdown. Empty where no play applies."""
    return "\n\n".join(f"### {play.title}\n\n{play.body}" for play in plays_for(profile, arch))
