"""One launch of the user's, made to run the champion: its guard, its new text, and what must stand before it."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ....records.base import Value
from ...cpp.codebase import closure
from ...cpp.dataflow import is_pure
from ...cpp.declarations import Declaration
from ...cpp.formulas import Leaf
from ...cpp.literals import literal_of
from ...cpp.names import IDENTIFIER
from ...cpp.spans import Span
from ...cpp.syntax import COOPERATIVE_LAUNCH, ancestors, child, template_arguments, text
from ...dtypes import DTYPES
from ...expr import Expression
from ...limits import OPT_IN_BYTES
from ..expected_launch import Call, filled
from .buffers import NULL, Length, is_offset, null_tests
from .champion import Champion, place_of
from .cpp_expressions import StaysError, as_cpp, conjunction, decided, term_name
from .launch_matching import Changes, Match, Part, as_integer, axis_of, constants_of, is_number
from .launch_sites import WrittenLaunch
from .other_builds import CheckedBuild

_MAX_LITERALS = 4  # That may change in one size.
_MAX_TRIED = 2000
_LONGEST_SIZE = 48  # Characters. A guarded launch has a longer grid or block in a variable.
_SM_COUNT = (
    "int {device} = 0, {name} = 0;",
    "cudaGetDevice(&{device});",
    "cudaDeviceGetAttribute(&{name}, cudaDevAttrMultiProcessorCount, {device});",
)


@dataclass(frozen=True)
class Naming:
    """What the champion's kernels and tuned constants are called at a launch."""

    kernels: Mapping[str, str]
    constants: Mapping[str, str]


class LaunchEdit:
    """The edit to one launch. Making it raises StaysError if the champion cannot be launched from there."""

    def __init__(
        self,
        match: Match,
        champion: Champion,
        steps: Sequence[Call],
        tested: Collection[bool | None],
        earlier: Sequence[Match],
        build: CheckedBuild,
    ) -> None:
        """A pointer is tested for alignment if what `is_offset` says of it is among `tested`.

        `earlier` holds the launches before it that the champion replaces too.
        """
        self.match, self.site, self._code = match, match.site, match.shipped.code
        self._champion, self._steps = champion, steps
        self._values = constants_of(champion.target, champion.params)
        self._before: list[str] = []
        self._once: dict[Span, str] = {}
        self._sm_count: str | None = None
        self.lengths: list[Length] = []
        self.instantiations: dict[Span, str | None] = {}
        """The baseline's explicit instantiations, each with the one to add after it."""
        self.build_test = "" if build.surrounds(self.site.span) else build.test
        """For an #if that keeps the old launch in other builds."""
        tests = [f"{self.site.function.text} == {self.site.held.text}"] if self.site.held else []
        tests += (*map(self._was_measured, match.chosen.items()), *map(self._compared, match.unproven))
        match.terms = {key: term for key, term in match.terms.items() if key not in match.shipped.target.file.params}
        tests += [self._cpp(each, {}, 2) for each in champion.condition]
        tests += (test for each in (*earlier, match) for test in self._null_pointers(each))
        tests += (*self._alignment(tested), *self._shared_fits(), *self._architecture(build))
        tests += [champion.in_table.card_test] if champion.in_table else []
        enclosing = {each.strip() for each in self._enclosing_condition().split("&&")}
        self.tests = [each for each in dict.fromkeys(tests) if each not in enclosing and each != "true"]
        self._check_arguments()
        self._check_lambdas(self._new_statements(Naming({}, {}), {}, {}))
        if champion.in_table and self._once:
            raise StaysError("it evaluates something with a side effect, which a table's guards would repeat")

    @property
    def is_guarded(self) -> bool:
        return bool(self.tests or self.match.types or self.build_test)

    @property
    def keeps_old_launch(self) -> bool:
        """Behind a guard, or in the function of which only a copy gets the edit."""
        return self.is_guarded or bool(self.match.callers)

    @cached_property
    def _is_generic(self) -> bool:
        """Whether the guarded types depend on a template. If not, nvcc warns of a launch that `if constexpr` drops."""
        site, outer = self.site, self.site.span.outermost
        names = IDENTIFIER.findall(" ".join(given for given, _ in self.match.types))

        def made_of(local: Declaration) -> Iterator[Declaration]:
            parts = (local.type_span, local.value if local.kind == "type" or "const" in local.type_text else None)
            parts += (local.value if "auto" in local.type_text else None,)
            return (each for part in parts if part for word in part.words for each in word.local)

        for local in closure((each for name in names if outer for each in outer.locals_at(name, site.span)), made_of):
            listed = local.node.parent if local.node and local.kind == "parameter" else None
            if listed and (listed.type == "template_parameter_list" or "auto" in local.type_text):
                return True
        return False

    @property
    def _names_its_types(self) -> bool:
        """Under a plain `if`, the champion must not be instantiated for the other types."""
        return bool(self.match.types) and not self._is_generic and self.site.sees_definition and not self.site.is_api

    def _enclosing_condition(self) -> str:
        inner = self.site.node.parent
        inner = inner.parent if inner and inner.parent and inner.parent.named_child_count == 1 else inner
        outer = inner and inner.parent
        return text(child(outer, "condition"))[1:-1] if outer and child(outer, "consequence") == inner else ""

    def _free_name(self, wanted: str) -> str:
        source, outer = self.site.span.source, self.site.span.outermost
        names, around = (wanted + "_" * count for count in itertools.count()), outer.span if outer else source.whole
        return next(each for each in names if not around.mentions(each) and each not in source.macros)

    def _value_of(self, span: Span, name: str) -> str:
        """Text that may be used twice. What has an effect is evaluated once, after the launch's sizes."""
        if span not in self._once and not is_pure(self._code, span):
            if self.site.is_api and span in self.site.arguments:
                raise StaysError("one of its arguments has a side effect")
            sizes = dict(zip(self.site.sizes, ("grid", "block", "shared_bytes"), strict=False))
            for each, own in {**sizes, span: sizes.get(span, name)}.items():
                if each not in self._once and literal_of(each.text) is None:
                    self._once[each] = self._free_name(own + "_value")
                    self._before.append(f"const auto {self._once[each]} = {self._written(each)};")
        return self._once.get(span) or self._written(span)

    def _written(self, span: Span) -> str:
        return re.sub(r"\s*\n\s*", " ", span.text)

    def _cpp(self, written: str, constants: Mapping[str, str], level: int = 0, old: bool = False) -> str:
        expression = self.match.expression(written, None if old else self._champion.target)
        expression = decided(expression, self.match.values if old else self._values)
        names = {name: own for name, own in constants.items() if name in self._values}
        for position, (key, term) in enumerate(self.match.terms.items()):
            if term_name(position) in expression.names:
                own = key if key.isidentifier() else "size"
                names[term_name(position)] = self._value_of(term.span, own) if term.span else term.written
        if "sm_count" in expression.names:
            if self._sm_count is None:
                self._sm_count, device = self._free_name("sm_count"), self._free_name("device")
                self._before += (line.format(name=self._sm_count, device=device) for line in _SM_COUNT)
            names["sm_count"] = self._sm_count
        return as_cpp(expression, self.match.values if old else self._values, names, level)

    def _was_measured(self, chosen: tuple[str, Part]) -> str:
        """The program's own choice of a tuned value gives way only where it is one that the champion beat."""
        target, (name, part) = self.match.shipped.target, chosen
        measured = {each[name] for each in (self.match.shipped.values, target.baseline, *target.also_shipped)}
        return " || ".join(self._compared(replace(part, wanted=repr(each))) for each in sorted(measured, key=float))

    def _compared(self, part: Part) -> str:
        wanted = self._cpp(part.wanted, {}, 5, old=True)
        if part.span is None:
            return f"{wanted} == {self.match.value(part.formula, 0, {})}"
        given = self._value_of(part.span, part.kind)
        if part.kind in ("grid", "block") and not self.match.reader.is_number(part.span):
            return f"{axis_of(given, part.position, self.match.reader.is_dim3(part.span))} == {wanted}"
        if part.kind in ("grid", "block") and part.position:
            return f"{wanted} == 1"
        return f"{_operand(given)} == {wanted}"

    def _buffers(self) -> dict[str, Span]:
        passed, arguments = self.match.passed, self.match.shipped.target.file.args or ()
        return {each.name: passed[each.name] for each in arguments if each.is_address and each.name in passed}

    def _null_pointers(self, match: Match) -> Iterator[str]:
        """A champion was checked only with the target's buffers present, and with its null pointers null."""
        for pointer in null_tests(match, self._champion.is_rewrite):
            if pointer.span.text not in NULL:
                given = _operand(self._value_of(pointer.span, pointer.name))
                yield f"{given}{pointer.field} {'==' if pointer.is_null else '!='} nullptr"
            elif not pointer.is_null:
                raise StaysError(f"it passes no `{pointer.name}`, and the champion was checked only with one")

    def _alignment(self, tested: Collection[bool | None]) -> Iterator[str]:
        buffers = self._buffers().items() if tested else ()
        given = (self._value_of(span, name) for name, span in buffers if is_offset(self._code, span) in tested)
        if casts := [f"(size_t){_operand(each)}" for each in given]:
            yield f"{casts[0] if len(casts) == 1 else '(' + ' | '.join(casts) + ')'} % 16 == 0"

    def _architecture(self, build: CheckedBuild) -> Iterator[str]:
        """The old kernel tells for which architecture the code that this card runs was compiled."""
        enclosing = self._enclosing_condition()
        if not (tests := [each for each in build.architectures if f".ptxVersion * 10 {each}" not in enclosing]):
            return
        call, shipped, name = self.match.call, self.match.shipped, self._free_name("compiled")
        template = f"<{filled(shipped.target, ', '.join(call.template), shipped.values)}>" if call.template else ""
        kernel = f"{f'(void (*)({call.types}))' if call.types else ''}{call.qualifier}{call.name}{template}"
        self._before += (f"cudaFuncAttributes {name} = {{}};", f"cudaFuncGetAttributes(&{name}, {kernel});")
        yield from (f"{name}.ptxVersion * 10 {each}" for each in tests)

    def _shared_fits(self) -> Iterator[str]:
        """More shared memory for each element would lower the largest size that can be launched."""
        match, room = self.match, self._champion.most_shared_bytes - self._champion.static_shared_bytes
        old = next(each.formula for each in match.parts if each.kind == "shared")
        for call in self._steps:
            new = self._expression(call.shared_bytes.text)
            pairs = [(match.value(old, at, {}), match.wanted(new, self._values, at, {})) for at in match.probes]
            if any(isinstance(a, int) and isinstance(b, int) and b > max(a, room) for a, b in pairs):
                yield f"{self._cpp(call.shared_bytes.text, {}, 5)} <= {room}"

    def _check_arguments(self) -> None:
        site, champion = self.site, self._champion
        if site.is_api and (len(self._steps) > 1 or self._steps[0].arguments != self.match.call.arguments):
            raise StaysError("cudaLaunchKernel gets its arguments from an array, and the champion takes others")
        if not site.is_api and any(call.cooperative for call in self._steps):
            raise StaysError("the champion needs a cooperative launch, which <<< >>> cannot ask for")
        arguments = (part for part in self._parts(self._steps[0]) if part.kind == "argument")
        if site.is_api and not all(self._holds(part, {}) for part in arguments):
            raise StaysError("cudaLaunchKernel gets its arguments from an array, and one of them has to change")
        for call in self._steps:
            for name, value in call.packed:
                if champion.target.space.tuned_in([value]) and not self._is_as_before(value.text):
                    raise StaysError(f"`{name}` has to change, and is passed inside a vector, a struct or a tensor map")
        outputs = {each.name for each in champion.target.file.args or () if each.role != "in"}
        views = {each.name for each in champion.target.file.args or () if each.view}
        given = {name: self._written(span) for name, span in self._buffers().items() if name not in views}
        for name in outputs & given.keys() if champion.is_rewrite else ():
            if list(given.values()).count(given[name]) > 1:
                raise StaysError(f"it passes `{given[name]}` twice, and the rewrite was checked on separate buffers")
        if self._changes_a_single_block():
            for name, other in itertools.product(sorted(outputs & given.keys()), given):
                if name != other and (shared := self._pointers_in(name) & self._pointers_in(other)):
                    problem = f"it works in place on `{min(shared)}` with one block, whose threads may rely on an order"
                    raise StaysError(f"{problem}, and the champion was checked on separate buffers")

    def _check_lambdas(self, statements: Sequence[str]) -> None:
        if not (lambdas := self.match.lambdas):
            return
        if self._champion.in_table or any("{lambda(" in each for each in (*self._before, *statements)):
            raise StaysError("the patch would have to name the type of its lambda")
        if self.is_guarded and any(given == own.span for given, own in lambdas.items()):
            raise StaysError("a guard would repeat its lambda. Give that a name first, as in `auto f = ...`")

    def _pointers_in(self, name: str) -> set[str]:
        """The first name in what is passed for that buffer, as `y` is in `y + 1` and in `&y[1]`."""
        written = re.sub(r"\w+_cast\s*<[^>]*>|\([\w\s:]+\*[\w\s]*\)|\s", "", self.match.passed[name].text)
        return set(re.findall(r"[A-Za-z_]\w*(?:(?:\.|->)\w+)*", written)[:1])

    def _changes_a_single_block(self) -> bool:
        """Whether the site always has one block, and the champion has another grid or another block."""
        match, parts = self.match, [each for each in self._parts(self._steps[0]) if each.kind in ("grid", "block")]
        blocks = (match.value(each.formula, at, {}) for each in parts if each.kind == "grid" for at in match.probes)
        return all(each == 1 for each in blocks) and not all(
            match.gives(each.formula, self._expression(each.wanted), self._values) for each in parts
        )

    def _is_as_before(self, written: str) -> bool:
        before = filled(self.match.shipped.target, written, self.match.values)
        return filled(self._champion.target, written, self._champion.params) == before

    def _expression(self, written: str) -> Expression:
        return self.match.expression(written, self._champion.target)

    def _parts(self, call: Call) -> list[Part]:
        """The site's numbers, each with what the champion wants there."""
        found: list[Part] = []
        for part in self.match.parts:
            sizes = {"grid": call.grid, "block": call.block, "shared": (call.shared_bytes,)}.get(part.kind)
            if sizes is not None:
                wanted = sizes[part.position].text if part.position < len(sizes) else "1"
                found.append(replace(part, wanted=wanted))
            elif part.kind == "argument" or not self._champion.is_rewrite:
                found.append(part)
        return found

    def _holds(self, part: Part, changes: Changes) -> bool:
        wanted = self._expression(part.wanted)
        if self.match.gives(part.formula, wanted, self._values, changes):
            # At a size that the program fixes, a stale rounding may come out right by chance.
            is_fixed = not self.match.unknowns(part.formula) and not wanted.names <= self._values.keys()
            return not is_fixed or self._is_as_before(part.wanted) or not part.formula.leaves.isdisjoint(changes)
        return False

    @cached_property
    def followed(self) -> list[Span]:
        """The text that will be right whatever changes round it, since it is replaced where it is not."""
        if self.keeps_old_launch:
            return []
        spans = [*(each.span for each in self.match.parts if each.span), *self.site.template]
        # A pointer's template arguments may serve other launches too.
        return [*filter(self.site.span.holds, spans), *(each.span for each in self.lengths)]

    def small_edits(self, changes: dict[Leaf, Value], may_change: Callable[[Span], bool], by_name: set[str]) -> None:
        """Adds to `changes` the fewest literals that give each of the champion's numbers, where there are any."""
        match, fixed = self.match, set[Leaf]()
        if self.keeps_old_launch or len(self._steps) > 1:
            return
        counted = (Part("length", 0, each.span, each.formula, each.written) for each in self.lengths)
        for part in (*self._parts(self._steps[0]), *counted):
            wanted = self._expression(part.wanted)
            free = sorted(each for each in part.formula.leaves.difference(fixed, changes) if isinstance(each, Span))
            fixed |= part.formula.leaves
            if wanted.names & by_name or match.gives(part.formula, wanted, self._values, changes):
                continue
            if not match.unknowns(part.formula) and not wanted.names <= self._values.keys():
                continue
            pairs = self._pairs(part)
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
                if match.gives(part.formula, wanted, self._values, {**known, **tried}):
                    changes.update(tried.items())
                    break

    def _pairs(self, part: Part) -> set[tuple[Value, Value]]:
        """A literal may be a tuned value, a block's size, a product of two such, or one less: (n + 127) / 128."""
        match = self.match
        found = [(match.values.get(name), value) for name, value in self._values.items()]
        for each in (part, *(each for each in self._parts(self._steps[0]) if each.kind == "block")):
            wanted = match.wanted(self._expression(each.wanted), self._values, 0, {})
            found += [] if wanted is None else [(match.value(each.formula, 0, {}), wanted)]
        pairs = {(old, new) for old, new in found if isinstance(old, int) and isinstance(new, int)}
        pairs |= {(a * c, b * d) for (a, b), (c, d) in itertools.combinations(pairs, 2)}
        pairs |= {(old - 1, new - 1) for old, new in pairs if old > 1}
        return {(old, new) for old, new in pairs if old != new}

    def _function(self, call: Call, naming: Naming, changes: Changes, edits: Mapping[Span, str]) -> str:
        site, target, params = self.site, self._champion.target, self._champion.params
        name = naming.kernels.get(call.name, call.name)
        wanted = [
            self._cpp(as_integer(each), naming.constants, 5)
            if is_number(target, each)
            else filled(target, each, params)
            for each in call.template
        ]
        if self._champion.is_rewrite:
            wanted = [IDENTIFIER.sub(lambda word: self._champion.names.get(word[0], word[0]), each) for each in wanted]
            return call.qualifier + name + (f"<{', '.join(wanted)}>" if wanted else "")
        if self._names_its_types:
            return call.qualifier + name + (f"<{', '.join(wanted)}>" if wanted else "")
        holds = {part.position: self._holds(part, changes) for part in self.match.parts if part.kind == "template"}
        stale = [at for at, each in enumerate(call.template) if not holds.get(at, self._is_as_before(each))]
        if stale and not site.sees_definition:
            self._instantiate(call, name)
        if site.function.holds(site.name) and all(at < len(site.template) for at in stale):
            own = {site.name: name, **{site.template[at]: wanted[at] for at in stale}}
            return site.function.edited({**edits, **own})
        if not stale and name == call.name:
            return site.function.edited({})
        return call.qualifier + name + (f"<{', '.join(wanted)}>" if wanted else "")

    def _instantiate(self, call: Call, name: str) -> None:
        """A file that does not include the kernel's needs an explicit instantiation, like that of the baseline."""
        old = [filled(self.match.shipped.target, each, self.match.values) for each in call.template]
        new = [filled(self._champion.target, each, self._champion.params) for each in call.template]
        for each in self.site.instantiations:
            listed = list(map(each.source.span, template_arguments(child(each.declarator, "declarator"))))
            if [span.text for span in listed] == old:
                copy = each.span.edited({each.span.mentions(call.name)[0]: name, **dict(zip(listed, new, strict=True))})
                alike = (one for one in self.site.instantiations if one.span.conditionals == each.span.conditionals)
                is_there = copy.split() in (one.span.text.split() for one in alike)
                self.instantiations[each.span] = None if is_there else copy
        if not self.instantiations:
            raise StaysError("its template arguments have to change, and that file does not include the kernel's")

    def _launch(self, call: Call, naming: Naming, changes: Changes, edits: Mapping[Span, str]) -> list[str]:
        """The whole call, after the statements that it needs."""
        site, source = self.site, self.site.span.source
        function = self._function(call, naming, changes, edits)
        own = {site.function: function}
        if call.cooperative != site.is_cooperative:  # The two functions take the same arguments.
            own[source.span(child(site.node, "function") or site.node)] = (
                COOPERATIVE_LAUNCH if call.cooperative else "cudaLaunchKernel"
            )
        parts, named = self._parts(call), list[str]()
        for kind, span, sizes in (("grid", site.sizes[0], call.grid), ("block", site.sizes[1], call.block)):
            if not all(self._holds(each, changes) for each in parts if each.kind == kind):
                axes = [self._cpp(each.text, naming.constants) for each in sizes]
                own[span] = axes[0] if len(axes) == 1 else f"dim3({', '.join(axes)})"
                if self.is_guarded and len(self._steps) == 1 and len(own[span]) > _LONGEST_SIZE:
                    own[span] = self._free_name(f"tuned_{kind}")
                    named += _declaration(f"const dim3 {own[span]}(", axes)
        for part in (each for each in parts if each.kind in ("shared", "argument") and not self._holds(each, changes)):
            if part.span and not site.span.holds(part.span):
                raise StaysError("it leaves an argument that has to change to its default")
            new = self._cpp(part.wanted, naming.constants)
            own |= {part.span: new} if part.span else {replace(site.sizes[1], start=site.sizes[1].end): f", {new}"}
        # A rewrite's kernel has neither the old one's defaults nor its other types.
        is_implicit = self.match.pointers or not all(map(site.span.holds, site.arguments))
        is_listed = (self._champion.is_rewrite or self._names_its_types) and is_implicit and not site.is_api
        if is_listed or call.arguments != self.match.call.arguments or len(self._steps) > 1:
            listed = source.span(child(site.node, "arguments") or site.node)
            changed = {name: own[span] for name, span in self.match.passed.items() if span in own}
            own[listed] = f"({', '.join(changed.get(each) or self._argument(call, each) for each in call.arguments)})"
        return [*named, *self._opt_in(call, function, naming), site.span.edited({**edits, **self._once, **own}) + ";"]

    def _argument(self, call: Call, name: str) -> str:
        if name in self.match.passed:
            span = self.match.passed[name]
            given = self._value_of(span, name) if len(self._steps) > 1 else self._once.get(span) or self._written(span)
            # Outside a template, the branch that a guard on types never takes has to compile too.
            kind = self.match.pointers.get(span)
            return f"({kind}){_operand(given)}" if kind else given
        if name in self._scratch:
            return self._scratch[name]
        if value := next((value for own, value in call.scalars.values() if own == name), None):
            return self._cpp(value.text, {})
        raise StaysError(f"the rewrite's kernel takes `{name}`, which it does not pass")

    @cached_property
    def _scratch(self) -> dict[str, str]:
        used = {name for call in self._steps for name in call.arguments}
        return {name: self._free_name(name) for name in sorted(self._champion.target.borrowed & used)}

    def _opt_in(self, call: Call, function: str, naming: Naming) -> Iterator[str]:
        wanted, room = self._expression(call.shared_bytes.text), OPT_IN_BYTES - self._champion.static_shared_bytes
        sizes = [self.match.wanted(wanted, self._values, at, {}) for at in self.match.probes]
        is_same = function == self.site.function.text and not self._champion.is_rewrite and not call.template
        is_same = is_same and self._is_as_before(call.shared_bytes.text) and self.match.is_exact
        if is_same or all(isinstance(each, int) and each <= room for each in sizes):
            return
        size = self._cpp(call.shared_bytes.text, naming.constants)
        ask = f"cudaFuncSetAttribute({function}, cudaFuncAttributeMaxDynamicSharedMemorySize, {size});"
        if not self._asks_already(ask):
            test = f"if ({self._cpp(call.shared_bytes.text, naming.constants, 5)} > {room}) "
            yield ask if wanted.names <= self._values.keys() else test + ask

    def _asks_already(self, statement: str) -> bool:
        earlier = self.site.node.parent and self.site.node.parent.prev_named_sibling
        return text(earlier).endswith(statement)

    def _new_statements(self, naming: Naming, changes: Changes, edits: Mapping[Span, str]) -> list[str]:
        stream = self._value_of(self.site.sizes[3], "stream") if self._scratch and self.site.sizes[3:] else "0"
        lines: list[str] = []
        for argument in (each for each in self._champion.target.file.args or () if each.name in self._scratch):
            kind, name = DTYPES[argument.dtype].c_types[0], self._scratch[argument.name]
            count = self._cpp(" * ".join(f"({each.text})" for each in argument.shape or ()), naming.constants, 7)
            lines += (f"{kind}* {name} = nullptr;", f"cudaMallocAsync(&{name}, sizeof({kind}) * {count}, {stream});")
        for call in self._steps:
            lines += self._launch(call, naming, changes, edits)
        return [*lines, *(f"cudaFreeAsync({name}, {stream});" for name in self._scratch.values())]

    def write(
        self, naming: Naming, changes: Changes, edits: Mapping[Span, str], earlier: Sequence[WrittenLaunch]
    ) -> tuple[Span, str]:
        """The edit. `edits` holds those of literals inside the call, `earlier` the launches that it replaces too."""
        site, source = self.site, self.site.span.source
        new, old = self._new_statements(naming, changes, edits), site.span.edited(self._once) + ";"
        before = [f"{self._written(each.span)};" for each in earlier]
        old, plain = " ".join([*before, old]), " ".join([*before, site.span.edited({}) + ";"])
        if len(new) == 1 and not (self.is_guarded or self._before or earlier):
            return site.span, new[0].removesuffix(";")
        statement = site.node.parent
        is_statement = statement is not None and statement.type == "expression_statement"
        if not is_statement:
            at = max(index for index, line in enumerate(new) if not line.startswith("cudaFreeAsync"))
            new[at], old = ("return " if at == len(new) - 1 else "") + new[at], f"return {old}"
            plain = f"return {plain}"
        if self.tests:
            new = _branches(f"if ({conjunction(self.tests)})", new, old)
        if later := self._champion.in_table and self._champion.in_table.launches.get(place_of(site.span)):
            first, *rest = (later if is_statement else f"return {later};").split(f"\n{site.span.indent}")
            chained = [f"}} else {first}", *rest]
            new[-3:] = (
                chained if first.startswith("if ") else ["} else {", *(f"\t{each}" for each in (first, *rest)), "}"]
            )
        if self.match.types:
            same = " && ".join(f"std::is_same<{a}, {b}>::value" for a, b in self.match.types)
            new = _branches(f"if constexpr ({same})" if self._is_generic else f"if ({same})", new, old)
        if self.build_test:
            new = [f"#if {self.build_test}", *self._before, *new, "#else", plain, "#endif"]
        lines, indent = new if self.build_test else [*self._before, *new], site.span.indent
        is_in_a_block = statement and statement.parent and statement.parent.type == "compound_statement"
        span = source.span(statement) if statement and is_statement else site.span
        shares_a_line = self.build_test and (earlier or not span.with_its_line.text.endswith("\n"))
        if not is_statement or not is_in_a_block or self._before or self._scratch or shares_a_line:
            lines = ["{" if is_statement else "[&] {", *(f"\t{each}" for each in lines), "}" if is_statement else "}()"]
        step = "\t" if "\t" in indent else self._indent_step()
        written = f"\n{indent}".join(each.replace("\t", step) if each.startswith("\t") else each for each in lines)
        return replace(span, start=earlier[0].span.start) if earlier else span, written

    def _indent_step(self) -> str:
        source = self.site.span.source
        body = list(ancestors(self.site.node, "compound_statement"))[-1:]
        first = re.search(r"\n( +)\S", source.text[body[0].start_byte : self.site.span.end]) if body else None
        return " " * 4 if first and len(first[1]) % 4 == 0 else " " * 2


def _operand(written: str) -> str:
    return written if written.isidentifier() or written.isdigit() else f"({written})"


def _declaration(head: str, axes: Sequence[str]) -> list[str]:
    """Its lines: one for each axis, where they are long."""
    joint = ",\n" + " " * len(head) if max(map(len, axes)) > _LONGEST_SIZE else ", "
    return f"{head}{joint.join(axes)});".split("\n")


def _branches(test: str, new: Sequence[str], old: str) -> list[str]:
    return [f"{test} {{", *(f"\t{each}" for each in new), "} else {", f"\t{old}", "}"]
