"""The macros and constants that a champion changes, and the device code that depends on them."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ....records.base import Configuration, Value
from ...cpp.binding import value_given
from ...cpp.codebase import Codebase, closure
from ...cpp.declarations import Declaration
from ...cpp.literals import holds_value, literal_of
from ...cpp.spans import Span


@dataclass
class Constant:
    """A tuned name that device code reads."""

    name: str
    value: Value
    """The champion's."""
    declarations: list[Declaration] = field(default_factory=list)
    """Those of a namespace that hold its value. One with an empty span stands for the build's -D."""
    spans: list[Span] = field(default_factory=list)
    """Where the source gives its value."""
    is_default: bool = False
    """Whether a -D would decide."""


class DeviceCode:
    """The declarations that some kernels use, directly or not."""

    def __init__(self, code: Codebase, kernels: Sequence[Declaration], tuned: Collection[str]) -> None:
        self._code = code
        self.users: dict[Declaration, set[Declaration]] = defaultdict(set, {each: set() for each in kernels})
        self.undeclared: dict[str, Declaration] = {}
        """The tuned names that only the build gives."""
        waiting = list(kernels)
        while waiting:
            user = waiting.pop()
            for used in self._used_by(user, tuned):
                if used not in self.users and used.span.end:
                    waiting.append(used)
                self.users[used].add(user)

    def _used_by(self, user: Declaration, tuned: Collection[str]) -> Iterator[Declaration]:
        code = self._code
        for word in (*user.span.words, *(user.type_span.words if user.type_span else ())):
            found, name = code.meanings(word), word.text
            if name not in user.names or user.kind != "kernel":
                yield from (each for each in found if not each.extent and name != "operator")
            if not found and name in tuned and not word.local:
                nowhere = user.source.between(0, 0)
                yield self.undeclared.setdefault(name, Declaration("macro", (name,), nowhere, nowhere))
        if user.kind == "type":  # An operator is used without being named.
            owners = (use.owner for use in code.uses(user))
            yield from (each for each in owners if each and each.names == ("operator",))

    def constant(self, name: str, value: Value, baseline: Value | None, is_derived: bool) -> Constant | None:
        """None for a name that only launches use, or that the source computes."""
        found = Constant(name, value)
        settings = [(each, span) for each in self.users for span in _settings(each, name, self._code.constant_words)]
        if is_derived and any(literal_of(span.text) is None for _, span in settings):
            settings = [(each, span) for each, span in settings if isinstance(value, str)]
        # Among the branches of a conditional, another value belongs to another build.
        own_values = (value if baseline is None else baseline, value)
        ours = [span for _, span in settings if any(holds_value(span.text, each) for each in own_values)]
        for each, span in settings:
            if span in ours or not ours or not span.conditionals:
                found.spans.append(span)
            found.declarations.append(each)
            found.is_default |= each.is_default
        if name in self.undeclared:
            found.declarations.append(self.undeclared[name])
            found.is_default = True
        return found if found.declarations else None

    def depending_on(self, changed: Collection[Declaration]) -> list[Declaration]:
        """These, and all that use them."""
        return sorted(_closure(changed, self.users, self.users), key=lambda each: each.span)

    def needed_by(self, kept: Collection[Declaration], among: Collection[Declaration]) -> set[Declaration]:
        """These, and all that they use."""
        used: dict[Declaration, set[Declaration]] = defaultdict(set)
        for each in among:
            for user in self.users.get(each, ()):
                used[user].add(each)
        return _closure(kept, used, among)


def _settings(declaration: Declaration, name: str, qualifiers: Collection[str]) -> Iterator[Span]:
    """The values in it that tuning overrode. A #define inside a function is a declaration of its own."""
    for found in filter(None, (value_given(use, qualifiers) for use in declaration.span.mentions(name))):
        if found.kind == "constant":
            yield found.span.unbracketed
        elif found.kind != "default" and found.span.text and declaration.kind in ("macro", "conditional"):
            yield found.span


def _closure(
    start: Collection[Declaration], edges: Mapping[Declaration, set[Declaration]], among: Collection[Declaration]
) -> set[Declaration]:
    """Overloads, prototypes and the branches of a conditional go together."""
    namesakes: dict[tuple[tuple[str, ...], str], list[Declaration]] = defaultdict(list)
    for each in among:
        for name in each.names:
            namesakes[each.scope, name].append(each)

    def following(each: Declaration) -> list[Declaration]:
        alike = (other for name in each.names if name != "operator" for other in namesakes[each.scope, name])
        return [*edges.get(each, ()), *alike]

    return set(closure(start, following))


def held_value(constant: Constant, given: Configuration) -> Value | None:
    """What the user's program has now. `given` holds the build's macros."""
    if constant.is_default and constant.name in given:
        return given[constant.name]
    texts = {span.text.strip() for span in constant.spans}
    values = {each if literal_of(each) is None else literal_of(each) for each in texts}
    return values.pop() if len(values) == 1 else None
