"""Reading a target file that has [command]: the repository's own build and benchmark, in place of a kernel."""

import glob
import itertools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ...records.base import Configuration, Value, describe, parse_value, spell
from ...records.errors import suggest
from ...records.plan import Binding
from ...system.jsonfile import is_json
from ...system.text import read_bytes
from ...system.tomlfile import read_toml, validate
from ..cpp.literals import literal_of
from ..cpp.overrides import ValueLocation, sites_of
from ..cpp.project_files import SOURCE_SUFFIXES
from ..cpp.source import absolute
from ..expr import ExpressionError
from ..limits import NOMINAL_SM_COUNT
from ..target.checks import Checks
from ..target.space import Shape, Space
from .defaults import Default, Defaults
from .relocation import Relocation
from .schema import CommandFile, command_value
from .source_files import RepositoryFiles, TooLargeError, read_repository
from .target import CommandTarget, places

MAX_SHIPPED = 16
_NEEDED = {
    "metric": ("nothing to measure", r"add a pattern round the number that `run` prints: metric = 'time: ([\d.]+) ms'"),
    "check": (
        "nothing to keep a wrong candidate from winning",
        'add a command that fails on wrong results, check = ["make", "test"], or a pattern for the output of `run`',
    ),
}


def is_command_target(path: Path) -> bool:
    return not is_json(path) and "command" in read_toml(path)


def read_command_target(path: Path) -> CommandTarget:
    """Raises InputError. Runs none of the user's code."""
    return _Reader(absolute(path)).read()


class _Reader(Checks):
    def __init__(self, path: Path) -> None:
        self.path = path
        tables = read_toml(path)
        self.check_keys(tables)
        self.file = file = validate(CommandFile, tables, path)
        self.table = file.command
        self.placed = places(self.table.build) | places(self.table.run)
        self.space = Space(path, file.params, file.derived, file.restrictions, [Shape({}, True, 1.0)], NOMINAL_SM_COUNT)
        self.home = Path(os.path.realpath(path.parent))
        self.root = Path(os.path.realpath(self.home / self.table.root))

    def read(self) -> CommandTarget:
        self.check_names()
        repository = self.repository()
        finder = Defaults(repository, self.home, self.table.build, self.table.run)
        names = [*self.file.params, *self.file.derived]
        texts = self.texts(repository, [*names, *map(finder.macro_of, names)])
        found = sites_of(names, texts)
        placed = [name for name in names if name in self.placed]
        defaults = {name: finder.of_places(name, self.guarded(finder.macro_of(name), texts)) for name in placed}
        for name in (name for name in names if name not in placed and all(site.guarded for site in found[name])):
            found[name] = self.flagged(finder.of_macro(name), repository) or found[name]
            texts |= {site.path: read_bytes(site.path) for site in found[name] if site.path not in texts}
        bindings: dict[str, Binding | None] = {name: self.binding(name, sites) for name, sites in found.items()}
        sites = {name: self.overridden(name, found[name]) for name in found if bindings[name] == "override"}
        held = {name: self.held(name, sites.get(name, ()), defaults.get(name, ())) for name in self.file.params}
        target = CommandTarget(
            path=self.path,
            file=self.file,
            repository=repository,
            workdir=self.home.relative_to(self.root),
            space=self.space,
            bindings=bindings,
            sites=sites,
            sources={site.path: texts[site.path] for each in sites.values() for site in each},
            baseline=self.first_allowed(self.stated(held)),
            also_shipped=(),
            defaults=defaults,
            relocation=Relocation(repository, {self.root, absolute(self.path.parent / self.table.root)}),
        )
        for params in (target.baseline, target.baseline | self.table.check.rejects):
            with self.at("derived"):
                target.derive(params)
        if self.table.check.rejects and target.baseline | self.table.check.rejects == target.baseline:
            self.fail("command.check.rejects", "this is the baseline", "give values that make the results wrong")
        if self.file.params and len(target.unreached) == len(self.file.params):
            names = ", ".join(f"`{name}`" for name in target.unreached)
            fix = f"put a place such as {{{target.unreached[0]}}} in `build` or `run`, or name a #define or a constant"
            self.fail("params", f"no parameter reaches a command or a source: {names}", fix)
        self.check_baseline(target, held)
        return replace(target, also_shipped=self.also_shipped(target, held))

    def check_keys(self, tables: Mapping[str, object]) -> None:
        for key in (key for key in ("source", "kernel", "args", "launch", "shapes", "end_to_end") if key in tables):
            self.fail(key, "belongs to a kernel target, and [command] stands in place of a kernel", "remove one")
        if isinstance(table := tables.get("command"), dict):
            for key, (lack, fix) in _NEEDED.items():
                if not table.get(key):
                    self.fail(f"command.{key}", f"missing, so there is {lack}, and nothing is tuned", fix)

    def check_names(self) -> None:
        file, check = self.file, self.table.check
        if not (check.command or check.pattern or check.failure):
            self.fail("command.check", "has neither `command` nor `pattern`, nor `failure`", _NEEDED["check"][1])
        if check.failure and not check.rejects:
            fix = "add `rejects`: values that give wrong results, as in rejects = { TILE = 7 }"
            self.fail("command.check.failure", "a misspelt one would pass everything, so it must be seen to match", fix)
        known = self.distinct_names({"params": file.params, "derived": file.derived})
        expressions = {f"derived.{name}": each for name, each in file.derived.items()}
        expressions |= {f"restrictions[{index}]": each for index, each in enumerate(file.restrictions)}
        self.check_expressions(expressions.items(), known)
        for key, words in {"build": self.table.build, "run": self.table.run, "check": check.command}.items():
            for name in sorted(places(words) - set(known)):
                fix = f"{suggest(name, known)} (for the braces themselves, write {{{{{name}}}}})"
                self.fail(f"command.{key}", f"unknown name in `{{{name}}}`", fix)
            if words and (not words[0] or any("\0" in word for word in words)):
                self.fail(f"command.{key}", "has no program, or holds a NUL", "write the program, then its arguments")
        tables = {"baseline": file.baseline, "command.check.rejects": check.rejects, "bind": file.bind}
        for table, names in tables.items():
            valid = known if table == "bind" else list(file.params)
            for name in (name for name in names if name not in valid):
                self.fail(f"{table}.{name}", "unknown name", suggest(name, valid))

    def repository(self) -> RepositoryFiles:
        if not self.home.is_relative_to(self.root):
            self.fail("command.root", f"{self.root} does not hold the target file", 'name a folder above it, as ".."')

        include, exclude = self.table.include, self.table.exclude
        words = [*self.table.run, *(self.table.check.command or ())]
        if not self.table.build:  # Nothing will make the program, so it is no earlier build's.
            include = [*include, *(word for word in words if os.path.isfile(self.home / word))]  # noqa: PTH113
        # The target file stays out, so that a change to its budget is no change to the sources.
        exclude = [*exclude, glob.escape(self.path.name)]
        read = partial(read_repository, self.root, self.from_root(include), rebuilt=bool(self.table.build))
        with self.at("command"):
            try:
                return read(self.from_root(exclude))
            except TooLargeError:  # Data that a command gets by its absolute path is then read where it is.
                named = (word.rpartition("=")[2] for word in words)
                data = [glob.escape(path) for path in named if path.startswith(f"{self.root}/")]
                return read(self.from_root([*exclude, *data]))

    def from_root(self, paths: Iterable[str]) -> list[str]:
        return [os.path.relpath(self.home / path, self.root) for path in paths]

    def texts(self, repository: RepositoryFiles, names: Sequence[str]) -> dict[Path, bytes]:
        """The sources that mention a name."""
        if self.table.sources is None:
            own = (each for each in repository.files if each not in repository.ignored)
            chosen = [each for each in own if Path(each).suffix in SOURCE_SUFFIXES]
        else:
            named = self.from_root(self.table.sources)
            links = repository.links
            chosen = [os.path.normpath(Path(name).parent / links[name]) if name in links else name for name in named]
        for relative in (each for each in chosen if each not in repository.files):
            fix = "give its path relative to the target file, and see `exclude`"
            self.fail("command.sources", f"{self.root / relative} is not among the files that are copied", fix)
        read = ((self.root / each, read_bytes(repository.files[each], "list it under `exclude`")) for each in chosen)
        return {path: data for path, data in read if any(name.encode() in data for name in names)}

    def binding(self, name: str, sites: Sequence[ValueLocation]) -> Binding | None:
        placed = name in self.placed
        wanted = self.file.bind.get(name)
        if wanted == "argument" and not placed:
            self.fail(f"bind.{name}", f"neither `build` nor `run` has a {{{name}}}", "add one, or remove this")
        if wanted == "override" and not sites:
            self.fail(f"bind.{name}", f"no source has a #define or a constant `{name}`", "check `command.sources`")
        # A value that the source computes follows its parameters by itself.
        fixed = any(site.literal is not None if name in self.file.derived else not site.computed for site in sites)
        return wanted or ("argument" if placed else "override" if fixed else None)

    def overridden(self, name: str, sites: Sequence[ValueLocation]) -> list[ValueLocation]:
        kept = [site for site in sites if not site.computed] or list(sites)
        files = sorted({os.path.relpath(site.path, self.home) for site in kept})
        if len(files) > 1 and self.table.sources is None:
            problem = f"`{name}` is set in {len(files)} files: {', '.join(files[:5])}"
            self.fail("command.sources", problem, f'name those to override, as in sources = ["{files[0]}"]')
        return kept

    def guarded(self, macro: str, texts: Mapping[Path, bytes]) -> list[ValueLocation]:
        return [site for site in sites_of([macro], texts)[macro] if site.guarded]

    def flagged(self, flags: Sequence[Default], repository: RepositoryFiles) -> list[ValueLocation]:
        """A -D in the build's own files hides a guarded #define, so it is the value to override."""
        return [
            ValueLocation(each.path, each.span, each.text, literal_of(each.text), guarded=False, computed=False)
            for each in flags
            if each.span and each.text and os.path.relpath(each.path, self.root) in repository.files
        ]

    def held(self, name: str, sites: Sequence[ValueLocation], places: Sequence[Sequence[Default]]) -> list[Value]:
        """The values that the user's files give a parameter today."""
        spelled = {spell(value): value for value in self.file.params[name]}
        values = [spelled.get(site.text, site.text if site.literal is None else site.literal) for site in sites]
        for text in (default.text for defaults in places for default in defaults if default.text is not None):
            literal = literal_of(text)
            with suppress(ValueError):  # It would reach a command, so it is held to the rule for values.
                values.append(command_value(spelled.get(text, parse_value(text) if literal is None else literal)))
        return list(dict.fromkeys(values))

    def stated(self, held: Mapping[str, Sequence[Value]]) -> Configuration:
        return {name: values[0] for name, values in held.items() if len(values) == 1} | self.file.baseline

    def check_baseline(self, target: CommandTarget, held: Mapping[str, Sequence[Value]]) -> None:
        """A gain over a guess would be no gain over what the user has."""
        known = {*self.stated(held), *target.unreached}
        for name in (name for name, values in self.file.params.items() if name not in known and len(values) > 1):
            values = " and ".join(f"`{spell(value)}`" for value in held[name])
            problem = f"your files set it to {values}" if values else "none of your files says which value you ship"
            self.fail(f"baseline.{name}", problem, f"give that value under [baseline], as `{name} = ...`")

    def also_shipped(self, target: CommandTarget, held: Mapping[str, Sequence[Value]]) -> tuple[Configuration, ...]:
        choices = {name: held[name] or [value] for name, value in target.baseline.items()}
        if (count := math.prod(map(len, choices.values()))) > MAX_SHIPPED:
            problem = f"your files hold {count} configurations, and at most {MAX_SHIPPED} are measured as the baseline"
            self.fail("command", problem, "list the files of other programs under `exclude`, or narrow `sources`")
        shipped = [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]
        for params in shipped:
            try:
                target.derive(params)
            except ExpressionError as error:
                problem = f"your files hold {describe(params)}, which cannot be measured: {error.args[0]}"
                self.fail("derived", problem, "write that value as a plain number in the source")
        # A derived value that is overridden must be the source's own for at least one of them.
        differing = [
            [each for each in target.overrides(params) if each.name in self.file.derived] for params in shipped
        ]
        first = differing[0][0] if all(differing) else None
        if first and len({site.text for site in target.sites[first.name]}) == 1:
            problem = f"it gives {first.new} at {describe(shipped[0])}, where {first.path.name} has {first.old}"
            self.fail(f"derived.{first.name}", problem, "correct the formula, or make it a parameter")
        return tuple(params for params in shipped if params != target.baseline)
