"""The compiles of a Makefile, as plain `make` with an empty environment would run them."""

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile
from pathlib import Path

from ..cpp.source import absolute
from .shell import Shell
from .text import UNKNOWN, UNKNOWN_MARK, Invocation, ParsedBuild, TracedText, join, matching

_ASSIGNMENT = re.compile(r"\s*(?:(?:export|override|private)\s+)*([^\s:=+?!]+)\s*(:{1,3}=|[+?!]?=)\s*(.*)", re.DOTALL)
_BUILT_IN = {"CC": "cc", "CXX": "g++", "MAKE": "make"}
_OWN = ("CURDIR", "PWD", "MAKEFILE_LIST", ".DEFAULT_GOAL")
_CUDA_FLAGS = re.compile(r"(NV|CU)\w*(FLAGS|OPTS|OPTIONS|DEFS|DEFINES)")
_PATH_FUNCTIONS = {
    "dir": lambda name: (name.rpartition("/")[0] or ".") + "/",
    "notdir": lambda name: name.rpartition("/")[2],
    "basename": lambda name: name.removesuffix(Path(name).suffix),
}
Variables = Mapping[str, TracedText]
"""Each value is expanded when it is used."""


@dataclass
class _Rule:
    targets: list[str]
    needs: list[str]
    recipe: list[TracedText] = field(default_factory=list)


def read_makefile(asked: Invocation) -> ParsedBuild:
    make = _Make(asked)
    make.read(asked.file)
    done: set[str] = set()
    named = [target for rule in make.rules for target in rule.targets if not re.search(r"%|^\.[A-Z_]+$", target)]
    default = asked.goals or make.expand(TracedText.of("$(.DEFAULT_GOAL)"), make.variables).plain.split() or named[:1]
    for goal in (*default, *named, *make.pattern_goals()):
        make.build(goal, make.variables, done, goal in default)
    return make.parsed


def goal_for(path: Path, program: Path) -> str | None:
    """The one goal that makes the program: empty for the default goal, and None if there is none, or several."""
    make = _Make(Invocation(path))
    make.read(path)
    named = [target for rule in make.rules for target in rule.targets if not re.search(r"%|^\.[A-Z_]+$", target)]
    goals = list(dict.fromkeys((*named, *make.pattern_goals())))

    def makes_it(goal: str) -> bool:
        make.parsed.compiles.clear()
        make.build(goal, make.variables, set(), False)
        pairs = ((each, pair) for each in make.parsed.compiles for pair in pairwise(each.words))
        return any(flag.plain == "-o" and absolute(each.folder / name.plain) == program for each, (flag, name) in pairs)

    if own := [goal for goal in goals if absolute(path.parent / goal) == program]:
        return own[0]
    if program.name in goals and makes_it(program.name):
        return program.name
    default = make.expand(TracedText.of("$(.DEFAULT_GOAL)"), make.variables).plain.split() or named[:1]
    if any(map(makes_it, default)):
        return ""
    making = list(filter(makes_it, goals))
    return making[0] if len(making) == 1 else None


def variable_of(path: Path, name: str) -> TracedText | None:
    """Its value once the Makefile has been read, if it has one."""
    make = _Make(Invocation(path))
    make.read(path)
    if name not in make.variables:
        return None
    value = make.expand(make.variables[name], make.variables).strip()
    is_specific = any(re.search(rf"\b{name}\s*[:?+]*=", line.plain) for _, line, _ in make.specific)
    return value.doubtful() if is_specific else value


class _Make:
    def __init__(self, asked: Invocation) -> None:
        self.path, self.folder, self.parsed = asked.file, asked.file.parent, ParsedBuild()
        self.arguments = asked.arguments
        self.exported = {*asked.environment, *asked.arguments}
        self.written = ""
        """The text of the files that were read."""
        given = {**_BUILT_IN, "CURDIR": str(self.folder), "PWD": str(self.folder), "MAKEFILE_LIST": ""}
        self.variables = {name: TracedText.of(value) for name, value in given.items()}
        self.variables |= {**asked.environment, **asked.arguments}
        self.simple: set[str] = set()
        self.rules: list[_Rule] = []
        self.specific: list[tuple[list[str], TracedText, bool]] = []
        """Assignments for some targets only, and whether each is sure."""
        self.branches: list[tuple[bool | None, bool | None]] = []
        """For each open conditional: whether this branch is taken, and whether an earlier one was. None is unknown."""
        self.this_branch: dict[str, TracedText] = {}
        self.other_branch: dict[str, TracedText] = {}
        """What the two branches of an undecided conditional assign. A word that both give is sure."""

    def read(self, path: Path) -> None:
        self.variables["MAKEFILE_LIST"] += TracedText.of(f" {path}")
        text = self.parsed.open(path)
        self.written += text.plain
        self.run(text)

    def run(self, text: TracedText) -> None:
        lines = iter(text.replace(r"[ \t]*\\\n[ \t]*", " ").split("\n"))
        rules: list[_Rule] = []
        for written in lines:
            taken = [branch for branch, _ in self.branches]
            is_sure, line = None not in taken, written.split(r"(?<!\\)#")[0].strip()
            if written.plain.startswith("\t") and rules:
                for rule in rules if False not in taken else ():
                    rule.recipe.append(written if is_sure else written.doubtful())
            elif match := re.fullmatch(r"(else\b|endif\b)?\s*(?:(ifn?(?:eq|def))\b\s*(.*))?", line.plain):
                self.branch(match[1], match[2], line.group(match, 3))
            elif match := re.match(r"(?:override\s+)?define\s+([^\s:=]+)", line.plain):
                body = join(takewhile(lambda inner: inner.plain.strip() != "endef", lines), "\n")
                self.variables |= {} if False in taken else {match[1]: body}
            elif False in taken:
                continue
            elif match := re.fullmatch(r"export\b([\w\s]*)", line.plain):
                self.exported.update(match[1].split() or ["*"])
            elif match := _ASSIGNMENT.fullmatch(line.plain):
                rules = []
                self.exported.update([match[1]] if line.plain.startswith("export") else ())
                self.variables |= self.assigned(line, self.variables, is_sure)
            elif match := re.fullmatch(r"vpath\s+\S+(.*)", line.plain):
                self.variables["VPATH"] = self.variables.get("VPATH", TracedText()) + line.group(match, 1)
            elif match := re.fullmatch(r"(-|s)?include\s+(.*)", line.plain):
                self.include(line.group(match, 2), is_optional=bool(match[1]))
            else:
                rules = self.add_rules(line, is_sure)

    def include(self, names: TracedText, is_optional: bool) -> None:
        for name in self.expand(names, self.variables).plain.split():
            found = [] if UNKNOWN_MARK in name else matching(self.folder, name)
            for path in found:
                if path.suffix != ".d" and path.is_file():
                    self.read(path)
            if not found and not is_optional:  # It may set any variable.
                self.variables[UNKNOWN_MARK] = UNKNOWN

    def branch(self, closing: str | None, test: str | None, argument: TracedText) -> None:
        earlier: bool | None = False
        self.other_branch, self.this_branch = {}, self.this_branch if closing == "else" and not test else {}
        if closing and self.branches:
            last, before = self.branches.pop()
            if before is False and all(taken for taken, _ in self.branches):
                self.other_branch, self.this_branch = self.this_branch, {}
            earlier = True if last or before else None if None in (last, before) else False
        if test or closing == "else":
            holds = self.holds(test, argument) if test else True
            self.branches.append((False if earlier or holds is False else None if earlier is None else holds, earlier))

    def holds(self, test: str, argument: TracedText) -> bool | None:
        if test.endswith("def"):
            value = self.variables.get(self.expand(argument, self.variables).plain.strip(), TracedText())
            return bool(value) == (test == "ifdef") if value.is_known else None
        quoted = [side[1:-1] for side in argument.find_all(r""""[^"]*"|'[^']*'""")]
        written = _arguments(argument[1:-1]) if argument.plain.startswith("(") else quoted
        sides = [self.expand(side, self.variables).strip() for side in written]
        if len(sides) != 2 or not all(side.is_known for side in sides):
            return None
        return (sides[0].plain == sides[1].plain) == (test == "ifeq")

    def assigned(self, line: TracedText, variables: Variables, is_sure: bool) -> dict[str, TracedText]:
        match = _ASSIGNMENT.fullmatch(line.plain)
        assert match
        name, operator, value = self.expand(line.group(match, 1), variables).plain, match[2], line.group(match, 3)
        if (operator == "?=" and name in variables) or (name in self.arguments and "override " not in line.plain):
            return {}
        if operator.startswith(":"):
            self.simple.add(name)
        if operator == "!=":
            value = UNKNOWN
        elif operator.startswith(":") or (operator == "+=" and name in self.simple):
            value = self.expand(value, variables).replace(r"\$", "$$")
        old = variables.get(name, TracedText())
        if operator == "+=":
            return {name: join((old, value if is_sure else value.doubtful())).strip()}
        if is_sure:
            return {name: value}
        self.this_branch[name] = value
        both = {word.plain for word in self.other_branch.get(name, TracedText()).words()}
        return {name: join((old.doubtful(), *(w if w.plain in both else w.doubtful() for w in value.words()))).strip()}

    def add_rules(self, line: TracedText, is_sure: bool) -> list[_Rule]:
        head, *recipe = _arguments(line, ";")
        targets, *rest = _arguments(head, ":")
        names = self.names(targets)
        if rest and _ASSIGNMENT.fullmatch((assignment := line[len(targets) + 1 :]).plain):
            self.specific.append((names, assignment, is_sure))
            return []
        lists = [self.names(part) for part in rest if part] or [[]]
        if not rest:
            rules = []
        elif len(lists) == 2 and lists[0]:  # A static pattern rule.
            rules = [_Rule([name], _filled(lists[1], _stem(lists[0][0], name) or "")) for name in names]
        elif len(names) == 1 and (suffixes := re.fullmatch(r"(\.c\w{0,2})(\.\w+)?", names[0])):
            rules = [_Rule([f"%{suffixes[2] or ''}"], [f"%{suffixes[1]}"])]
        else:
            rules = [_Rule(names, lists[0])]
        for rule in rules:
            rule.recipe += [join(recipe, ";")] if recipe else []
        self.rules += rules
        return rules

    def names(self, text: TracedText) -> list[str]:
        return [name.removeprefix("./") for name in self.expand(text, self.variables).plain.split() if name != "|"]

    def pattern_goals(self) -> Iterator[str]:
        """What each pattern rule can make of the CUDA files that exist."""
        for rule in self.rules:
            for need in (need for need in rule.needs[:1] if "%" in need and need.endswith(".cu")):
                for path in matching(self.folder, need.replace("%", "*")):
                    if stem := _stem(need, str(path) if need[0] == "/" else os.path.relpath(path, self.folder)):
                        yield from _filled(rule.targets[:1], stem)

    def build(self, goal: str, variables: Variables, done: set[str], is_default: bool) -> None:
        if goal in done or UNKNOWN_MARK in goal:
            return
        done.add(goal)
        self.parsed.step(1 + len(self.rules) // 100)
        for patterns, line, is_sure in self.specific:
            if any(_stem(pattern, goal) is not None for pattern in patterns):
                variables = ChainMap(self.assigned(line, variables, is_sure), dict(variables))
        rules = [rule for rule in self.rules if goal in rule.targets]
        own = next((rule for rule in reversed(rules) if rule.recipe), None) or self.implicit(goal)
        needs = list(dict.fromkeys(need for rule in (*filter(None, [own]), *rules) for need in rule.needs))
        for need in needs:
            self.build(need, variables, done, is_default)
        paths = [self.located(need) for need in needs]
        automatic = {"@": goal, "<": " ".join(paths[:1]), "*": _PATH_FUNCTIONS["basename"](goal)}
        automatic |= dict.fromkeys("^+?", " ".join(paths))
        variables = ChainMap({name: TracedText.of(value) for name, value in automatic.items()}, dict(variables))
        for line in own.recipe if own else ():
            script = self.expand(line, variables).replace(r"(?m)^[\s@+-]+", "")
            shell = Shell(self.parsed, self.path, self.folder)
            if re.search(r"\bmake\b", script.plain):
                passed = (name for name in self.variables if {name, "*"} & self.exported and name not in _OWN)
                shell.variables |= {name: self.expand(variables[name], variables) for name in passed}
                shell.exported.update(shell.variables)
            asked, count = self.parsed.invocations, len(self.parsed.invocations)
            for found in shell.compiles(script):
                unread = (UNKNOWN,) if UNKNOWN_MARK in variables else ()
                self.parsed.compiles.append(replace(found, words=(*found.words, *unread), is_default=is_default))
            asked[count:] = [replace(each, is_default=is_default) for each in asked[count:]]

    def implicit(self, goal: str) -> _Rule | None:
        for rule in self.rules if not goal.endswith((".cu", ".cuh", ".h")) else ():
            for stem in (_stem(target, goal) for target in rule.targets if "%" in target and rule.recipe):
                needs = _filled(rule.needs, stem or "")
                made = (need for need in needs[:1] if not need.endswith(".o"))
                if stem and all(os.path.exists(self.folder / self.located(need)) for need in made):  # noqa: PTH110
                    return _Rule([goal], needs, rule.recipe)
        return None

    def located(self, name: str) -> str:
        folders = self.expand(TracedText.of("$(VPATH)"), self.variables).plain.replace(":", " ").split()
        places = (name, *(f"{folder}/{name}" for folder in folders))
        return next((place for place in places if os.path.exists(self.folder / place)), name)  # noqa: PTH110

    def expand(self, text: TracedText, variables: Variables) -> TracedText:
        self.parsed.step()
        pieces: list[TracedText] = []
        while (start := text.plain.find("$")) >= 0:
            end = _closing(text.plain, start + 1)
            inner = text[start + 2 : end] if end > start + 1 else text[start + 1 : start + 2]
            value = inner if inner.plain == "$" else self.reference(inner, variables)
            pieces += (text[:start], value if text.origins[start][2] else value.doubtful())
            text = text[end + 1 :]
        return join((*pieces, text), "")

    def reference(self, inner: TracedText, variables: Variables) -> TracedText:
        if match := re.fullmatch(r"([a-z-]+)\s+(.*)", inner.plain, re.DOTALL):
            return self.call(match[1], _arguments(inner.group(match, 2)), variables)
        name, _, change = self.expand(inner, variables).plain.partition(":")
        # Flags that the Makefile uses and nowhere sets are meant to come from whoever runs it.
        is_given = _CUDA_FLAGS.fullmatch(name) and not re.search(rf"\b{name}\s*[:+?!]*=", self.written)
        unset = UNKNOWN if UNKNOWN_MARK in name or is_given else TracedText.of("nvcc" if name == "NVCC" else "")
        value = self.expand(variables.get(name, unset), variables)
        if "=" not in change:
            return value
        old, _, new = change.partition("=")
        implied = "" if "%" in old else "%"  # `$(A:.cu=.o)` is short for `$(A:%.cu=%.o)`.
        return _substituted(implied + old, TracedText.of(implied + new), value)

    def call(self, function: str, written: list[TracedText], variables: Variables) -> TracedText:
        if function == "foreach" and len(written) == 3:
            name, values = written[0].plain.strip(), self.expand(written[1], variables).words()
            return join(self.expand(written[2], ChainMap({name: value}, dict(variables))) for value in values)
        arguments = [self.expand(argument, variables) for argument in written]
        words = arguments[-1].words()
        match function, arguments:
            case "call", [name, *given]:
                numbered = {str(number): value for number, value in enumerate(given, 1)}
                return self.expand(variables.get(name.plain.strip(), TracedText()), ChainMap(numbered, dict(variables)))
            case "eval", _:
                self.run(join(arguments, ","))
                return TracedText()
            case "if", [test, yes, *no]:
                return (yes if test.strip() else join(no)) if test.is_known else join((yes, *no)).doubtful()
            case "or", _:
                return next((argument for argument in arguments if argument.strip()), TracedText())
            case (("strip" | "sort"), _):
                return join(words)
            case (("firstword" | "lastword"), _):
                return join(words[:1] if function == "firstword" else words[-1:])
            case "addprefix", [prefix, _]:
                return join(prefix + word for word in words)
            case "addsuffix", [suffix, _]:
                return join(word + suffix.strip() for word in words)
            case "subst", [old, new, text] if old:
                return text.replace(re.escape(old.plain), new.plain)
            case "patsubst", [old, new, text]:
                return _substituted(old.plain.strip(), new.strip(), text)
            case (("filter" | "filter-out"), [patterns, text]) if UNKNOWN_MARK not in patterns.plain + text.plain:
                listed = patterns.plain.split()
                hits = {word.plain for word in words if any(_stem(each, word.plain) is not None for each in listed)}
                return join(word for word in words if (word.plain in hits) == (function == "filter"))
            case (("info" | "warning" | "error"), _):
                return TracedText()
        return self.path_function(function, [word.plain for word in words]) if arguments[-1].is_known else UNKNOWN

    def path_function(self, function: str, names: list[str]) -> TracedText:
        if function == "wildcard":
            found = (os.path.relpath(path, self.folder) for name in names for path in matching(self.folder, name))
        elif function in ("abspath", "realpath"):
            found = (str(absolute(self.folder / name)) for name in names)
        elif function in _PATH_FUNCTIONS:
            found = map(_PATH_FUNCTIONS[function], names)
        else:
            return TracedText.of(str(self.folder)) if (function, names) == ("shell", ["pwd"]) else UNKNOWN
        return TracedText.of(" ".join(found))


def _closing(text: str, start: int) -> int:
    """Where the reference that opens at `start` ends."""
    depth = 0
    for at in range(start, len(text)):
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(text[at], 0)
        if depth <= 0:
            return at
    return len(text)


def _arguments(text: TracedText, separator: str = ",") -> list[TracedText]:
    """Split where no bracket is open."""
    found: list[TracedText] = []
    start = at = 0
    while at < len(text):
        if text.plain[at] in "({":
            at = _closing(text.plain, at)
        elif text.plain[at] == separator:
            found.append(text[start:at])
            start = at + 1
        at += 1
    return [*found, text[start:]]


def _stem(pattern: str, name: str) -> str | None:
    before, percent, after = pattern.partition("%")
    if not percent:
        return "" if pattern == name else None
    fits = name.startswith(before) and name.endswith(after) and len(name) >= len(before + after)
    return name[len(before) : len(name) - len(after)] if fits else None


def _filled(patterns: list[str], stem: str) -> list[str]:
    return [pattern.replace("%", stem, 1) for pattern in patterns]


def _substituted(old: str, new: TracedText, text: TracedText) -> TracedText:
    def changed(word: TracedText) -> TracedText:
        if (stem := _stem(old, word.plain)) is None:
            return word
        before, *after = new.split("%")
        return before + word[old.find("%") :][: len(stem)] + join(after, "%") if after else new

    return join(map(changed, text.words()))
