"""One launch of the user's, made to run the champion: its new text, behind its guard."""

import itertools
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ....records.base import Value
from ...cpp.codebase import closure
from ...cpp.declarations import Declaration
from ...cpp.formulas import Leaf
from ...cpp.names import IDENTIFIER
from ...cpp.spans import Span
from ...cpp.syntax import COOPERATIVE_LAUNCH, ancestors, child, template_arguments, text
from ...dtypes import DTYPES
from ...limits import OPT_IN_BYTES
from ..expected_launch import Call, filled
from .buffers import Length
from .champion import Champion, place_of
from .cpp_expressions import StaysError, conjunction
from .launch_guard import LaunchGuard
from .launch_match import Changes, Match, Part, as_integer, is_number
from .launch_sites import WrittenLaunch
from .literal_edits import add_literal_edits
from .other_builds import CheckedBuild
from .site_text import SiteText, operand

_LONGEST_SIZE = 48  # Characters. A guarded launch has a longer grid or block in a variable.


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
        self.match, self.site = match, match.site
        self._champion, self._steps = champion, steps
        self._text = SiteText(match, champion)
        self._values = self._text.values
        self.lengths: list[Length] = []
        self.instantiations: dict[Span, str | None] = {}
        """The baseline's explicit instantiations, each with the one to add after it."""
        self.build_test = "" if build.surrounds(self.site.span) else build.test
        """For an #if that keeps the old launch in other builds."""
        self.tests = LaunchGuard(self._text, champion, steps).tests(tested, earlier, build)
        self._check_arguments()
        self._check_lambdas(self._new_statements(Naming({}, {}), {}, {}))
        if champion.in_table and self._text.once:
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
        given = {name: self._text.written(span) for name, span in self.match.buffers.items() if name not in views}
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
        if self._champion.in_table or any("{lambda(" in each for each in (*self._text.before, *statements)):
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
            match.gives(each.formula, self._text.expression(each.wanted), self._values) for each in parts
        )

    def _is_as_before(self, written: str) -> bool:
        before = filled(self.match.shipped.target, written, self.match.values)
        return filled(self._champion.target, written, self._champion.params) == before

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
        wanted = self._text.expression(part.wanted)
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
        if self.keeps_old_launch or len(self._steps) > 1:
            return
        counted = (Part("length", 0, each.span, each.formula, each.written) for each in self.lengths)
        add_literal_edits(self._text, [*self._parts(self._steps[0]), *counted], changes, may_change, by_name)

    def _function(self, call: Call, naming: Naming, changes: Changes, edits: Mapping[Span, str]) -> str:
        site, target, params = self.site, self._champion.target, self._champion.params
        name = naming.kernels.get(call.name, call.name)
        wanted = [
            self._text.cpp(as_integer(each), naming.constants, 5)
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
                axes = [self._text.cpp(each.text, naming.constants) for each in sizes]
                own[span] = axes[0] if len(axes) == 1 else f"dim3({', '.join(axes)})"
                if self.is_guarded and len(self._steps) == 1 and len(own[span]) > _LONGEST_SIZE:
                    own[span] = self._text.free_name(f"tuned_{kind}")
                    named += _declaration(f"const dim3 {own[span]}(", axes)
        for part in (each for each in parts if each.kind in ("shared", "argument") and not self._holds(each, changes)):
            if part.span and not site.span.holds(part.span):
                raise StaysError("it leaves an argument that has to change to its default")
            new = self._text.cpp(part.wanted, naming.constants)
            own |= {part.span: new} if part.span else {replace(site.sizes[1], start=site.sizes[1].end): f", {new}"}
        # A rewrite's kernel has neither the old one's defaults nor its other types.
        is_implicit = self.match.pointers or not all(map(site.span.holds, site.arguments))
        is_listed = (self._champion.is_rewrite or self._names_its_types) and is_implicit and not site.is_api
        if is_listed or call.arguments != self.match.call.arguments or len(self._steps) > 1:
            listed = source.span(child(site.node, "arguments") or site.node)
            changed = {name: own[span] for name, span in self.match.passed.items() if span in own}
            own[listed] = f"({', '.join(changed.get(each) or self._argument(call, each) for each in call.arguments)})"
        return [
            *named,
            *self._opt_in(call, function, naming),
            site.span.edited({**edits, **self._text.once, **own}) + ";",
        ]

    def _argument(self, call: Call, name: str) -> str:
        if name in self.match.passed:
            span = self.match.passed[name]
            given = (
                self._text.value_of(span, name)
                if len(self._steps) > 1
                else self._text.once.get(span) or self._text.written(span)
            )
            # Outside a template, the branch that a guard on types never takes has to compile too.
            kind = self.match.pointers.get(span)
            return f"({kind}){operand(given)}" if kind else given
        if name in self._scratch:
            return self._scratch[name]
        if value := next((value for own, value in call.scalars.values() if own == name), None):
            return self._text.cpp(value.text, {})
        raise StaysError(f"the rewrite's kernel takes `{name}`, which it does not pass")

    @cached_property
    def _scratch(self) -> dict[str, str]:
        used = {name for call in self._steps for name in call.arguments}
        return {name: self._text.free_name(name) for name in sorted(self._champion.target.borrowed & used)}

    def _opt_in(self, call: Call, function: str, naming: Naming) -> Iterator[str]:
        wanted, room = self._text.expression(call.shared_bytes.text), OPT_IN_BYTES - self._champion.static_shared_bytes
        sizes = [self.match.wanted(wanted, self._values, at, {}) for at in self.match.probes]
        is_same = function == self.site.function.text and not self._champion.is_rewrite and not call.template
        is_same = is_same and self._is_as_before(call.shared_bytes.text) and self.match.is_exact
        if is_same or all(isinstance(each, int) and each <= room for each in sizes):
            return
        size = self._text.cpp(call.shared_bytes.text, naming.constants)
        ask = f"cudaFuncSetAttribute({function}, cudaFuncAttributeMaxDynamicSharedMemorySize, {size});"
        if not self._asks_already(ask):
            test = f"if ({self._text.cpp(call.shared_bytes.text, naming.constants, 5)} > {room}) "
            yield ask if wanted.names <= self._values.keys() else test + ask

    def _asks_already(self, statement: str) -> bool:
        earlier = self.site.node.parent and self.site.node.parent.prev_named_sibling
        return text(earlier).endswith(statement)

    def _new_statements(self, naming: Naming, changes: Changes, edits: Mapping[Span, str]) -> list[str]:
        stream = self._text.value_of(self.site.sizes[3], "stream") if self._scratch and self.site.sizes[3:] else "0"
        lines: list[str] = []
        for argument in (each for each in self._champion.target.file.args or () if each.name in self._scratch):
            kind, name = DTYPES[argument.dtype].c_types[0], self._scratch[argument.name]
            count = self._text.cpp(" * ".join(f"({each.text})" for each in argument.shape or ()), naming.constants, 7)
            lines += (f"{kind}* {name} = nullptr;", f"cudaMallocAsync(&{name}, sizeof({kind}) * {count}, {stream});")
        for call in self._steps:
            lines += self._launch(call, naming, changes, edits)
        return [*lines, *(f"cudaFreeAsync({name}, {stream});" for name in self._scratch.values())]

    def write(
        self, naming: Naming, changes: Changes, edits: Mapping[Span, str], earlier: Sequence[WrittenLaunch]
    ) -> tuple[Span, str]:
        """The edit. `edits` holds those of literals inside the call, `earlier` the launches that it replaces too."""
        site, source = self.site, self.site.span.source
        new, old = self._new_statements(naming, changes, edits), site.span.edited(self._text.once) + ";"
        before = [f"{self._text.written(each.span)};" for each in earlier]
        old, plain = " ".join([*before, old]), " ".join([*before, site.span.edited({}) + ";"])
        if len(new) == 1 and not (self.is_guarded or self._text.before or earlier):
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
            new = [f"#if {self.build_test}", *self._text.before, *new, "#else", plain, "#endif"]
        lines, indent = new if self.build_test else [*self._text.before, *new], site.span.indent
        is_in_a_block = statement and statement.parent and statement.parent.type == "compound_statement"
        span = source.span(statement) if statement and is_statement else site.span
        shares_a_line = self.build_test and (earlier or not span.with_its_line.text.endswith("\n"))
        if not is_statement or not is_in_a_block or self._text.before or self._scratch or shares_a_line:
            lines = ["{" if is_statement else "[&] {", *(f"\t{each}" for each in lines), "}" if is_statement else "}()"]
        step = "\t" if "\t" in indent else self._indent_step()
        written = f"\n{indent}".join(each.replace("\t", step) if each.startswith("\t") else each for each in lines)
        return replace(span, start=earlier[0].span.start) if earlier else span, written

    def _indent_step(self) -> str:
        source = self.site.span.source
        body = list(ancestors(self.site.node, "compound_statement"))[-1:]
        first = re.search(r"\n( +)\S", source.text[body[0].start_byte : self.site.span.end]) if body else None
        return " " * 4 if first and len(first[1]) % 4 == 0 else " " * 2


def _declaration(head: str, axes: Sequence[str]) -> list[str]:
    """Its lines: one for each axis, where they are long."""
    joint = ",\n" + " " * len(head) if max(map(len, axes)) > _LONGEST_SIZE else ", "
    return f"{head}{joint.join(axes)});".split("\n")


def _branches(test: str, new: Sequence[str], old: str) -> list[str]:
    return [f"{test} {{", *(f"\t{each}" for each in new), "} else {", f"\t{old}", "}"]
