"""Giving a launch the champion's numbers by changing only literals."""

import itertools
from collections.abc import Callable, Sequence

from ....records.base import Value
from ...cpp.formulas import Leaf
from ...cpp.literals import literal_of
from ...cpp.spans import Span
from .launch_match import Part
from .site_text import SiteText

_MAX_LITERALS = 4  # That may change in one size.
_MAX_TRIED = 2000


def add_literal_edits(
    text: SiteText,
    parts: Sequence[Part],
    changes: dict[Leaf, Value],
    may_change: Callable[[Span], bool],
    by_name: set[str],
) -> None:
    """Each of the `parts` says what the champion wants. A literal that an earlier one reads is left as it then is."""
    match, fixed = text.match, set[Leaf]()
    for part in parts:
        wanted = text.expression(part.wanted)
        free = sorted(each for each in part.formula.leaves.difference(fixed, changes) if isinstance(each, Span))
        fixed |= part.formula.leaves
        if wanted.names & by_name or match.gives(part.formula, wanted, text.values, changes):
            continue
        if not match.unknowns(part.formula) and not wanted.names <= text.values.keys():
            continue
        pairs = _pairs(text, part, parts)
        options = {each: sorted(new for old, new in pairs if old == literal_of(each.text)) for each in free}
        free = [each for each in free if options[each] and may_change(each)]
        tries = (
            dict(zip(spans, values, strict=True))
            for count in range(1, _MAX_LITERALS + 1)
            for spans in itertools.combinations(free, count)
            for values in itertools.product(*(options[each] for each in spans))
        )
        known = {leaf: changes[leaf] for leaf in part.formula.leaves if leaf in changes}
        for tried in itertools.islice(tries, _MAX_TRIED):
            if match.gives(part.formula, wanted, text.values, {**known, **tried}):
                changes.update(tried.items())
                break


def _pairs(text: SiteText, part: Part, parts: Sequence[Part]) -> set[tuple[Value, Value]]:
    """A literal may be a tuned value, a block's size, a product of two such, or one less: (n + 127) / 128."""
    match = text.match
    found = [(match.values.get(name), value) for name, value in text.values.items()]
    for each in (part, *(each for each in parts if each.kind == "block")):
        wanted = match.wanted(text.expression(each.wanted), text.values, 0, {})
        found += [] if wanted is None else [(match.value(each.formula, 0, {}), wanted)]
    pairs = {(old, new) for old, new in found if isinstance(old, int) and isinstance(new, int)}
    pairs |= {(a * c, b * d) for (a, b), (c, d) in itertools.combinations(pairs, 2)}
    pairs |= {(old - 1, new - 1) for old, new in pairs if old > 1}
    return {(old, new) for old, new in pairs if old != new}
