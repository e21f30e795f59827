"""Whether one of the user's launches is the launch that was tuned.

Each size at a site is read as a formula, and compared with the target's on probes. What cannot be shown beforehand
becomes a test at run time. A launch that is surely another one keeps the old code.
"""

import ast
import itertools
from collections.abc import Collection, Iterator, Sequence

from ....records.base import Configuration, Value, describe
from ...cpp.dataflow import is_pure, type_name
from ...cpp.formulas import Formula, FormulaReader, Leaf, constant, of_leaf
from ...cpp.literals import literal_of
from ...cpp.names import AXES, IDENTIFIER, has_closure
from ...cpp.spans import Span
from ...cpp.syntax import child, text
from ...dtypes import DTYPES
from ...expr import Expression, parse
from ..expected_launch import Call, filled
from .cpp_expressions import StaysError, decided, difference_divided_by, in_terms, term_name
from .lambdas import callers_with, tuned_lambda
from .launch_match import (
    Match,
    Part,
    ShippedProgram,
    Term,
    as_integer,
    constants_of,
    is_number,
)
from .launch_sites import WrittenLaunch

_ONE = Expression(1)
_KNOWN_TYPES = {name: dtype.name for dtype in DTYPES.values() for name in dtype.c_types} | {"half": "float16"}


def match_site(
    shipped: ShippedProgram, call: Call, site: WrittenLaunch, others: Sequence[Configuration], free: Collection[str]
) -> Match:
    """`others` are configurations that count as the baseline does. The program may choose the `free` parameters.

    Raises StaysError.
    """
    if site.is_cooperative != call.cooperative:
        own, other = ("is", "is not") if site.is_cooperative else ("is not", "is")
        raise StaysError(f"it {own} a cooperative launch, and the target's {other}")
    tries: list[Match] = []
    for symbolic in (True, False):
        tries.append(match := _Matcher(shipped, call, site, symbolic).read())
        for values in (shipped.values, *others):
            if not match.failing(values := constants_of(shipped.target, values)):
                match.values = values
                return match
    for symbolic in (True, False):
        match = _Matcher(shipped, call, site, symbolic).read(free)
        if not match.is_exact and not match.failing(match.values):
            return match
    match = _Matcher(shipped, call, site, symbolic=False).through_the_caller()
    if match.reader.passed and not match.failing(match.values):
        return match
    for match in tries:
        match.unproven, match.is_exact = match.failing(match.values), False
        for part in match.unproven:
            if _never_holds(match, part):
                what = {"template": "template argument", "shared": "shared memory"}.get(part.kind, part.kind)
                given = f"`{' '.join(part.span.text.split())}`" if part.span else "not given"
                if not match.unknowns(part.formula) and part.span and literal_of(part.span.text) is None:
                    given += f", or {match.value(part.formula, 0, {})}"
                tuned = describe({name: shipped.values[name] for name in shipped.target.file.params})
                wanted = f"`{part.wanted}` at {tuned}" if tuned else f"`{part.wanted}`"
                raise StaysError(f"its {what} is {given}, and the baseline's is {wanted}")
    return min(tries, key=lambda each: len(each.unproven))


def _never_holds(match: Match, part: Part) -> bool:
    """On any of the target's shapes."""
    space, expression = match.shipped.target.space, match.expression(part.wanted)
    if not expression.names <= {*match.values, "sm_count", *map(term_name, range(len(match.terms)))}:
        return True
    used = [(key, term) for at, (key, term) in enumerate(match.terms.items()) if term_name(at) in expression.names]
    if any(len(term.formula.leaves) > 1 and match.unknowns(term.formula) for _, term in used):
        return False
    for shape in space.shapes:
        scope = space.scope(match.shipped.values, shape)
        sizes: dict[Leaf, Value] = {
            symbol: Expression(key)(scope) for key, term in used for symbol in match.unknowns(term.formula)
        }
        if match.unknowns(part.formula) - sizes.keys():
            return False
        if match.value(part.formula, 0, sizes) == match.wanted(expression, match.values, 0, sizes):
            return False
    return True


class _Matcher:
    """Reads one site against one launch of the target."""

    def __init__(self, shipped: ShippedProgram, call: Call, site: WrittenLaunch, symbolic: bool) -> None:
        """With `symbolic`, a variable that holds a size stands for any size, though its value may be known."""
        self.code, self.target, self.call, self.site = shipped.code, shipped.target, call, site
        self.reader = FormulaReader(self.code, site.span, shipped.defined)
        self.match = Match(shipped, call, site, self.reader, constants_of(self.target, shipped.values))
        self.sizes = self.target.space.shapes[0].sizes.keys() - self.match.values.keys()
        if symbolic and (outer := site.span.outermost):
            self.reader.opaque.update(each for name in self.sizes for each in outer.locals[name])
            for position, (_, value) in call.scalars.items():
                for given in site.arguments[position : position + 1] if self._is_size(value.text) else ():
                    self.reader.opaque.update(self.code.meanings_of(given))

    def _is_size(self, written: str) -> bool:
        names = self.match.expression(written).names
        return bool(names & self.sizes) and not names & self.target.space.values.keys()

    def _add_term(self, written: str, formula: Formula, span: Span | None, spelled: str) -> None:
        derived = tuple((name, each.text) for name, each in self.target.file.derived.items())
        self.match.terms[in_terms(written, derived).text] = Term(formula, span, " ".join(spelled.split()))

    def through_the_caller(self) -> Match:
        self.reader.passed = {}
        return self.read()

    def read(self, free: Collection[str] = ()) -> Match:
        match, site = self.match, self.site
        if len(site.arguments) < len(self.call.arguments):
            site.arguments += self._defaults()
        if len(site.arguments) != len(self.call.arguments):
            raise StaysError(f"it passes {len(site.arguments)} arguments, and the target {len(self.call.arguments)}")
        self._template()
        for position, (_, value) in sorted(self.call.scalars.items(), key=lambda each: len(each[1][1].text)):
            span = site.arguments[position]
            if self._is_size(value.text):
                self._add_term(value.text, self.reader.formula(span), span, span.text)
            elif value.names and "." not in value.text and self._is_whole(value):
                match.parts.append(Part("argument", position, span, self.reader.formula(span), value.text))
        for name, value in self.call.packed:
            if self._is_size(value.text) and (struct := self._struct_with(name)):
                member = f"{struct.text}.{name}"
                self._add_term(value.text, self.reader.symbol(struct, member), None, member)
        self._geometry()
        self._free_parameters(free)
        self._unpassed_sizes()
        match.subtracted = frozenset(self._subtracted())
        tests = [match.expression(each.text) for each in self.target.file.domain]
        inside = [at for at in match.probes if all(match.wanted(t, match.values, at, {}) != 0 for t in tests)]
        match.probes = inside if len(inside) > 1 else match.probes
        return match

    def _subtracted(self) -> Iterator[str]:
        match = self.match
        nodes = (node for part in match.parts for node in ast.walk(parse(match.expression(part.wanted).text)))
        names = {name for each in filter(None, map(difference_divided_by, nodes)) for name in Expression(each).names}
        for position, term in enumerate(match.terms.values()):
            yield from term.formula.symbols if term_name(position) in names else ()

    def _is_whole(self, value: Expression) -> bool:
        scope = self.target.space.scope(self.match.values, self.target.space.shapes[0])
        return bool(self.target.space.tuned_in([value])) or isinstance(value(scope), int)

    def _defaults(self) -> list[Span]:
        kernel = self.site.kernel
        defaults = (child(each.node, "default_value") for each in kernel.parameters[len(self.site.arguments) :])
        return [kernel.source.span(value) for value in defaults if value]

    def _struct_with(self, name: str) -> Span | None:
        """The one that the site passes, and that has a field by this name."""
        for argument in (each for step in self.target.program.steps for each in step.arguments):
            span = self.match.passed.get(argument.name)
            if span and any(each.name == name and len(each.values) == 1 for each in argument.fields or ()):
                return span if span.text.isidentifier() and span not in self.match.lambdas else None
        return None

    def _geometry(self) -> None:
        grid, block, *rest = self.site.sizes
        found = [
            Part(kind, axis, span, self.reader.axis(span, axis), size.text)
            for kind, span, sizes in (("block", block, self.call.block), ("grid", grid, self.call.grid))
            for axis, size in enumerate((*sizes, _ONE, _ONE)[:3])
        ]
        shared = self.reader.formula(rest[0]) if rest else constant(0)
        self.match.parts += (*found, Part("shared", 0, rest[0] if rest else None, shared, self.call.shared_bytes.text))
        # A size that is not passed is what the launch makes it, as with one block for each row.
        for part in found:
            if part.span and self._is_size(part.wanted) and self.match.expression(part.wanted).names <= self.sizes:
                written = part.span.text if self.reader.is_number(part.span) else axis_of(part.span.text, part.position)
                self._add_term(part.wanted, part.formula, None, written)

    def _free_parameters(self, free: Collection[str]) -> None:
        """A size of the launch that the program chooses as it runs takes the place of that parameter."""
        for part in self.match.parts:
            name = self.match.expression(part.wanted).text
            if name in free and part.span and self.match.unknowns(part.formula) and is_pure(self.code, part.span):
                self._add_term(name, part.formula, None, "")
                self.match.chosen[name] = part
                self.match.is_exact = False

    def _unpassed_sizes(self) -> None:
        """Each is the value of the site's with which the launch comes out as the target's."""
        match = self.match
        for part in match.parts:
            names = sorted(decided(match.expression(part.wanted), match.values).names & {*self.sizes, "sm_count"})
            known = {each for term in match.terms.values() for each in term.formula.symbols}
            free = sorted((part.formula.symbols - known) & self.reader.spellings.keys())
            before = dict(match.terms)
            for chosen in itertools.islice(itertools.permutations(free, len(names)), 120) if names else ():
                for name, symbol in zip(names, chosen, strict=True):
                    match.terms[name] = Term(of_leaf(symbol), None, self.reader.spellings[symbol])
                if match.gives(part.formula, match.expression(part.wanted), match.values):
                    break
                match.terms = dict(before)

    def _template(self) -> None:
        kernel, site, deduced = self.site.kernel, self.site, dict[str, str]()
        for position, written in enumerate(self._instance()):
            parameter = kernel.template[position] if position < len(kernel.template) else None
            if has_closure(written):
                self._lambda(written, parameter.name if parameter else "")
                continue
            span = site.template[position] if position < len(site.template) else None
            given = span or (kernel.source.span(parameter.default) if parameter and parameter.default else None)
            if is_number(self.target, written):
                if not given:
                    raise StaysError(f"its template argument {position + 1} is deduced")
                formula = self.reader.formula(given)
                self.match.parts.append(Part("template", position, span, formula, as_integer(written)))
                continue
            wanted = filled(self.target, written, self.match.shipped.values)
            if not span and parameter and any(text(each.base) == parameter.name for each in kernel.parameters):
                deduced[parameter.name] = wanted
            elif given and parameter and parameter.type_name != "typename":
                self._same_value(given, wanted)
            elif given:
                self._same_type(given, given.text, wanted)
        generic = {each.name for each in kernel.template}
        for position, (variable, given) in enumerate(zip(kernel.parameters, site.arguments, strict=False)):
            kind = text(variable.base)
            if kind in deduced or (position in site.contested and kind not in generic):
                found = self.code.meanings_of(given)
                declared = found[0].type_span if len(found) == 1 else None
                spelled = f"std::decay_t<decltype({'*' if variable.pointers else ''}({given.text}))>"
                self._same_type(declared, spelled, deduced.pop(kind, kind))
        self.match.types = list(dict.fromkeys(self.match.types))
        if self.match.types:
            self._note_pointers()

    def _lambda(self, written: str, type_parameter: str) -> None:
        match, pairs = self.match, zip(self.site.kernel.parameters, self.site.arguments, strict=False)
        if not (given := next((span for each, span in pairs if text(each.base) == type_parameter), None)):
            raise StaysError("the champion was checked with one lambda, which is no argument of its own")
        match.lambdas[given] = own = tuned_lambda(self.code, written, self.target.tree.main)
        if callers := callers_with(self.code, own, given):
            match.callers = callers & (match.callers or callers)
            if not match.callers:
                raise StaysError("no call passes all the lambdas with which the champion was checked")

    def _instance(self) -> list[str]:
        """The target's template arguments, then the defaults that it relies on and the site may set otherwise."""
        template, found = self.site.kernel.template, list(self.call.template)
        for position in range(len(found), len(self.site.template)):
            default = text(template[position].default) if position < len(template) else ""
            if not default or not {each.name for each in template}.isdisjoint(IDENTIFIER.findall(default)):
                raise StaysError(f"it gives template argument {position + 1}, and the target does not")
            found.append(default)
        return found

    def _note_pointers(self) -> None:
        kernel, values = self.site.kernel, self.match.shipped.values
        written = zip(kernel.template, self._instance(), strict=False)
        bound = {each.name: filled(self.target, wanted, values) for each, wanted in written}
        for position, (variable, given) in enumerate(zip(kernel.parameters, self.site.arguments, strict=False)):
            kind = text(variable.base)
            if variable.pointers == 1 and (kind in bound or position in self.site.contested):
                self.match.pointers[given] = f"{'const ' if variable.is_constant else ''}{bound.get(kind, kind)}*"

    def _same_value(self, span: Span, wanted: str) -> None:
        """Of a template argument that is no number, such as an enumerator or a function."""
        if span.text.replace(" ", "") == wanted.replace(" ", ""):
            return
        words = list(span.words)
        meant = [each for word in words for each in self.code.meanings(word)]
        is_fixed = not any(each.kind in ("parameter", "variable", "macro") for each in meant)
        if is_fixed and words and words[-1].text != wanted.rpartition(":")[2]:
            raise StaysError(f"it is for `{span.text}`, and only `{wanted}` was checked")
        kind = f"std::integral_constant<std::decay_t<decltype({span.text})>"
        self.match.types.append((f"{kind}, {span.text}>", f"{kind}, {wanted}>"))

    def _same_type(self, span: Span | None, spelled: str, wanted: str) -> None:
        given = type_name(self.code, span) if span else ""
        if wanted.replace(" ", "") in (given.replace(" ", ""), spelled.replace(" ", "")):
            return
        are_known = given in _KNOWN_TYPES and wanted in _KNOWN_TYPES
        if are_known and _KNOWN_TYPES[given] == _KNOWN_TYPES[wanted]:
            return
        if are_known:
            raise StaysError(f"it is for `{given}`, and only `{wanted}` was checked")
        self.match.types.append((spelled, wanted))


def axis_of(written: str, axis: int, is_dim3: bool = False) -> str:
    return f"{written if is_dim3 or written.startswith('dim3') else f'dim3({written})'}.{AXES[axis]}"
