"""What must hold at run time for one launch of the user's to run the champion."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from ...cpp.syntax import child, text
from ..expected_launch import Call, filled
from .buffers import NULL, is_offset, null_tests
from .champion import Champion
from .cpp_expressions import StaysError
from .launch_match import Match, Part
from .launch_matching import axis_of
from .other_builds import CheckedBuild
from .site_text import SiteText, operand


class LaunchGuard:
    """A guard is the tests round one launch. Where one fails, the old code runs."""

    def __init__(self, text: SiteText, champion: Champion, steps: Sequence[Call]) -> None:
        self.match, self.site, self._code = text.match, text.site, text.match.shipped.code
        self._text, self._values, self._champion, self._steps = text, text.values, champion, steps

    def tests(self, tested: Collection[bool | None], earlier: Sequence[Match], build: CheckedBuild) -> list[str]:
        """Raises StaysError."""
        match, champion = self.match, self._champion
        tests = [f"{self.site.function.text} == {self.site.held.text}"] if self.site.held else []
        tests += (*map(self._was_measured, match.chosen.items()), *map(self._compared, match.unproven))
        match.terms = {key: term for key, term in match.terms.items() if key not in match.shipped.target.file.params}
        tests += [self._text.cpp(each, {}, 2) for each in champion.condition]
        tests += (test for each in (*earlier, match) for test in self._null_pointers(each))
        tests += (*self._alignment(tested), *self._shared_fits(), *self._architecture(build))
        tests += [champion.in_table.card_test] if champion.in_table else []
        enclosing = {each.strip() for each in self._enclosing_condition().split("&&")}
        return [each for each in dict.fromkeys(tests) if each not in enclosing and each != "true"]

    def _enclosing_condition(self) -> str:
        inner = self.site.node.parent
        inner = inner.parent if inner and inner.parent and inner.parent.named_child_count == 1 else inner
        outer = inner and inner.parent
        return text(child(outer, "condition"))[1:-1] if outer and child(outer, "consequence") == inner else ""

    def _was_measured(self, chosen: tuple[str, Part]) -> str:
        """The program's own choice of a tuned value gives way only where it is one that the champion beat."""
        target, (name, part) = self.match.shipped.target, chosen
        measured = {each[name] for each in (self.match.shipped.values, target.baseline, *target.also_shipped)}
        return " || ".join(self._compared(replace(part, wanted=repr(each))) for each in sorted(measured, key=float))

    def _compared(self, part: Part) -> str:
        wanted = self._text.cpp(part.wanted, {}, 5, old=True)
        if part.span is None:
            return f"{wanted} == {self.match.value(part.formula, 0, {})}"
        given = self._text.value_of(part.span, part.kind)
        if part.kind in ("grid", "block") and not self.match.reader.is_number(part.span):
            return f"{axis_of(given, part.position, self.match.reader.is_dim3(part.span))} == {wanted}"
        if part.kind in ("grid", "block") and part.position:
            return f"{wanted} == 1"
        return f"{operand(given)} == {wanted}"

    def _null_pointers(self, match: Match) -> Iterator[str]:
        """A champion was checked only with the target's buffers present, and with its null pointers null."""
        for pointer in null_tests(match, self._champion.is_rewrite):
            if pointer.span.text not in NULL:
                given = operand(self._text.value_of(pointer.span, pointer.name))
                yield f"{given}{pointer.field} {'==' if pointer.is_null else '!='} nullptr"
            elif not pointer.is_null:
                raise StaysError(f"it passes no `{pointer.name}`, and the champion was checked only with one")

    def _alignment(self, tested: Collection[bool | None]) -> Iterator[str]:
        buffers = self.match.buffers.items() if tested else ()
        given = (self._text.value_of(span, name) for name, span in buffers if is_offset(self._code, span) in tested)
        if casts := [f"(size_t){operand(each)}" for each in given]:
            yield f"{casts[0] if len(casts) == 1 else '(' + ' | '.join(casts) + ')'} % 16 == 0"

    def _architecture(self, build: CheckedBuild) -> Iterator[str]:
        """The old kernel tells for which architecture the code that this card runs was compiled."""
        enclosing = self._enclosing_condition()
        if not (tests := [each for each in build.architectures if f".ptxVersion * 10 {each}" not in enclosing]):
            return
        call, shipped, name = self.match.call, self.match.shipped, self._text.free_name("compiled")
        template = f"<{filled(shipped.target, ', '.join(call.template), shipped.values)}>" if call.template else ""
        kernel = f"{f'(void (*)({call.types}))' if call.types else ''}{call.qualifier}{call.name}{template}"
        self._text.before += (f"cudaFuncAttributes {name} = {{}};", f"cudaFuncGetAttributes(&{name}, {kernel});")
        yield from (f"{name}.ptxVersion * 10 {each}" for each in tests)

    def _shared_fits(self) -> Iterator[str]:
        """More shared memory for each element would lower the largest size that can be launched."""
        match, room = self.match, self._champion.most_shared_bytes - self._champion.static_shared_bytes
        old = next(each.formula for each in match.parts if each.kind == "shared")
        for call in self._steps:
            new = self._text.expression(call.shared_bytes.text)
            pairs = [(match.value(old, at, {}), match.wanted(new, self._values, at, {})) for at in match.probes]
            if any(isinstance(a, int) and isinstance(b, int) and b > max(a, room) for a, b in pairs):
                yield f"{self._text.cpp(call.shared_bytes.text, {}, 5)} <= {room}"
