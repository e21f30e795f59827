"""The target's expressions as C++ at one launch of the user's."""

import itertools
import re
from collections.abc import Mapping

from ...cpp.dataflow import is_pure
from ...cpp.literals import literal_of
from ...cpp.spans import Span
from ...expr import Expression
from .champion import Champion
from .cpp_expressions import StaysError, as_cpp, decided, term_name
from .launch_match import Match, constants_of

_SM_COUNT = (
    "int {device} = 0, {name} = 0;",
    "cudaGetDevice(&{device});",
    "cudaDeviceGetAttribute(&{name}, cudaDevAttrMultiProcessorCount, {device});",
)


class SiteText:
    """This spells values at one launch, and gathers the statements that must stand before it for that."""

    def __init__(self, match: Match, champion: Champion) -> None:
        self.match, self.site, self._code, self._champion = match, match.site, match.shipped.code, champion
        self.values = constants_of(champion.target, champion.params)
        self.before: list[str] = []
        self.once: dict[Span, str] = {}
        """The variable that holds each expression with a side effect."""
        self._sm_count: str | None = None

    def free_name(self, wanted: str) -> str:
        source, outer = self.site.span.source, self.site.span.outermost
        names, around = (wanted + "_" * count for count in itertools.count()), outer.span if outer else source.whole
        return next(each for each in names if not around.mentions(each) and each not in source.macros)

    def value_of(self, span: Span, name: str) -> str:
        """Text that may be used twice. What has an effect is evaluated once, after the launch's sizes."""
        if span not in self.once and not is_pure(self._code, span):
            if self.site.is_api and span in self.site.arguments:
                raise StaysError("one of its arguments has a side effect")
            sizes = dict(zip(self.site.sizes, ("grid", "block", "shared_bytes"), strict=False))
            for each, own in {**sizes, span: sizes.get(span, name)}.items():
                if each not in self.once and literal_of(each.text) is None:
                    self.once[each] = self.free_name(own + "_value")
                    self.before.append(f"const auto {self.once[each]} = {self.written(each)};")
        return self.once.get(span) or self.written(span)

    def written(self, span: Span) -> str:
        return re.sub(r"\s*\n\s*", " ", span.text)

    def cpp(self, written: str, constants: Mapping[str, str], level: int = 0, old: bool = False) -> str:
        expression = self.match.expression(written, None if old else self._champion.target)
        expression = decided(expression, self.match.values if old else self.values)
        names = {name: own for name, own in constants.items() if name in self.values}
        for position, (key, term) in enumerate(self.match.terms.items()):
            if term_name(position) in expression.names:
                own = key if key.isidentifier() else "size"
                names[term_name(position)] = self.value_of(term.span, own) if term.span else term.written
        if "sm_count" in expression.names:
            if self._sm_count is None:
                self._sm_count, device = self.free_name("sm_count"), self.free_name("device")
                self.before += (line.format(name=self._sm_count, device=device) for line in _SM_COUNT)
            names["sm_count"] = self._sm_count
        return as_cpp(expression, self.match.values if old else self.values, names, level)

    def expression(self, written: str) -> Expression:
        return self.match.expression(written, self._champion.target)


def operand(written: str) -> str:
    return written if written.isidentifier() or written.isdigit() else f"({written})"
