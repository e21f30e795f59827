"""The macros by which another build of the same files would get device code that was never checked."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ...compile.flags import macros_of, split_flags, virtual_arch
from ...cpp.arithmetic import value_of_text
from ...cpp.declarations import Declaration
from ...cpp.preprocess import Preprocessed
from ...cpp.source_file import Conditional
from ...cpp.spans import Span
from ...cpp.syntax import callee_name, parse, parts, walk
from .program import UserProgram

# The compiler and the toolkit give these, and no flag of the user's does.
_GIVEN = re.compile(r"_(?!_HIP|_CUDA_ARCH__).*|CU\w*_VERSION|defined|true|false|and|or|not")
_ARCH = "__CUDA_ARCH__"
_COMPARED = re.compile(rf"{_ARCH}\s*\)?\s*(<=|>=|==|!=|<|>)\s*(\d+)\s*($|\)|&&|\|\|)", re.MULTILINE)
_OPPOSITES = {"<": ">=", ">=": "<", ">": "<=", "<=": ">", "==": "!=", "!=": "=="}
_ASKS_IF_DEFINED = re.compile(r"(#\s*(el)?ifn?def|\bdefined\s*\(?)$")


@dataclass(frozen=True)
class CheckedBuild:
    """What tells the build that was tuned from the others."""

    test: str = ""
    """For an #if. It is empty where every build has the same device code."""
    names: frozenset[str] = frozenset()
    untestable: tuple[Span, ...] = ()
    """Uses of the macros that choose the code, and that no #if at a launch can test."""
    architectures: tuple[str, ...] = ()
    """What must hold of `__CUDA_ARCH__`, such as `>= 800`. Only the running program can ask for that."""

    def surrounds(self, span: Span) -> bool:
        """Whether an earlier patch has put this code under the test."""
        own = (each for each in span.conditionals if each.branches[0].rest.text.strip() == self.test)
        return any(len(each.branches) == 1 or span < each.branches[1].span for each in own)


def checked_build(program: UserProgram, is_in_place: bool) -> CheckedBuild:
    uses = _choosing(program, is_in_place)
    architectures = _same_branches(program, uses.pop(_ARCH, []))
    if not uses:
        return CheckedBuild(architectures=architectures)
    base, tests, untestable = program.base, dict[str, str](), list[Span]()
    macros = Preprocessed(base.tree, macros_of(base.flags) | dict(base.recipe.defined)).macros
    for name, own in sorted(uses.items()):
        lines = (use.directive for use in program.code.mentions(name, program.code.visible(base.tree.main)))
        if any(line and line.word == "undef" for line in lines):
            untestable.append(own[0])
        elif name not in macros:
            tests[name] = f"!defined({name})"
        elif all(_ASKS_IF_DEFINED.search(use.before) for use in own):
            tests[name] = f"defined({name})"
        elif isinstance(value := value_of_text(macros[name].body), int):
            tests[name] = f"{name} == {int(value)}"
        else:
            untestable.append(own[0])
    return CheckedBuild(" && ".join(tests.values()), frozenset(tests), tuple(untestable), architectures)


def _same_branches(program: UserProgram, uses: list[Span]) -> tuple[str, ...]:
    """What holds of each architecture that gets the code that was checked, less what the build's own settle."""
    champion, base = program.champion, program.base

    def number(arch: str) -> int:
        return 10 * int(re.sub(r"\D", "", arch) or 0)

    arch = champion.arch or base.arch or champion.card_arch
    checked, tests = number(virtual_arch(champion.target.flags, arch) or arch), list[str]()
    for use in (each for each in uses if not _ASKS_IF_DEFINED.search(each.before)):
        found = _COMPARED.match(use.source.code, use.start)
        sign, limit = found.group(1, 2) if found else ("==", checked)
        tests.append(f"{sign if value_of_text(f'{checked} {sign} {limit}') else _OPPOSITES[sign]} {limit}")
    built = list(map(number, base.recipe.built.architectures))
    is_settled = bool(built) and not base.recipe.built.variants
    return tuple(dict.fromkeys(t for t in tests if not (is_settled and all(value_of_text(f"{n} {t}") for n in built))))


def _choosing(program: UserProgram, is_in_place: bool) -> dict[str, list[Span]]:
    """The macros that a build may set and that choose among the device code, each with its uses."""
    code, champion = program.code, program.champion
    device = [each for each in {**program.old_code.users, **program.new_code.users} if each.span.end]
    options = (str(value) for name, value in champion.params.items() if name in champion.target.file.options)
    tuned = {*program.base.bindings, *program.written, *macros_of(split_flags(" ".join(options)))}
    tuned |= macros_of(champion.target.flags).keys() - macros_of(program.base.flags).keys()
    if is_in_place or not any(each.sites for each in program.kernels.values()):
        # Another build keeps its own value of a tuned constant, and no launch changes.
        device = [each for each in device if not (each.names and tuned.issuperset(each.names))]
    waiting = [word for each in device for around in _conditionals(each, device) for word in _tested(around)]
    varying = {name for name, value in program.build.defined.items() if value is None}
    waiting += (word for each in device for name in varying for word in each.span.mentions(name) if not word.local)
    waiting += (word for each in device for word in each.span.mentions(_ARCH) if not word.directive)
    found: dict[str, list[Span]] = {}
    followed: set[str] = set()
    for word in waiting:  # It grows by what the source's own macros depend on.
        if (name := word.text) in tuned or _GIVEN.fullmatch(name) or word.local:
            continue
        own = code.macros(name, code.visible(program.base.tree.main))
        if not own or any(each.is_default for each in own):
            found.setdefault(name, []).append(word)
        elif name not in followed:
            followed.add(name)
            waiting += (inner for each in own if each.value for inner in each.value.words)
            waiting += (inner for each in own for around in each.span.conditionals for inner in _tested(around))
    return found


def _tested(conditional: Conditional) -> Iterator[Span]:
    return (word for line in conditional.branches for word in line.rest.words if not conditional.guarded)


def _conditionals(declaration: Declaration, device: list[Declaration]) -> Iterator[Conditional]:
    """Those in it, and those that choose between it and another of its name."""
    span = declaration.span
    for each in span.source.conditionals:
        if each.span.start < span.end and span.start < each.span.end and not each.span.holds(span):
            yield from [] if _only_reports(each) else [each]
        elif each.span == span:
            yield each
    if around := span.conditionals:
        alike = (each for each in device if each.names == declaration.names and each.kind == declaration.kind)
        has_rival = any(each is not declaration and bool(each.body) == bool(declaration.body) for each in alike)
        yield from (each for each in around if has_rival or len(each.branches) > 1)


def _only_reports(conditional: Conditional) -> bool:
    """Whether it holds nothing but pragmas and calls of `printf` and `assert`."""
    span = conditional.span
    if any(line.word in ("define", "undef", "include") for line in span.source.directives if span.holds(line.span)):
        return False
    root = parse(f"void f() {{ {span.source.plain[span.start : span.end]} }}")
    statements = parts(next(walk(root, "compound_statement"), None))
    is_changing = root.has_error or any(walk(root, "assignment_expression", "update_expression"))
    calls = (callee_name(next(iter(parts(each)), None)) for each in statements)
    return not is_changing and all(each in ("printf", "assert") for each in calls)
