"""A command target, and what follows from it for one configuration: its commands and its edited sources."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...records.base import Configuration, Value, spell
from ...records.objectives import Metric
from ...records.plan import Binding
from ..cpp.overrides import Override, ValueLocation, apply_overrides
from ..target.space import Space
from .defaults import Default
from .relocation import Relocation
from .schema import CommandFile
from .source_files import RepositoryFiles

# `{{x}}` stands for `{x}` itself, and `${x}` is a shell's or make's own.
_PLACE = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|(?<!\$)\{([A-Za-z_]\w*)\}")
_UNIT = re.compile(r"\)(?: [*+?]?|\\s[*+?]?)*([mun]?s|[KMGT]i?B/s|[MGT]FLOP/?S)\b", re.IGNORECASE)


def places(words: Iterable[str] | None) -> set[str]:
    return {name for word in words or () for _, name in _PLACE.findall(word) if name}


@dataclass(frozen=True)
class CommandTarget:
    """A command target is a repository with its own build, benchmark and check, and the values to try in them."""

    path: Path
    file: CommandFile
    repository: RepositoryFiles
    workdir: Path
    """Where the commands run, relative to the repository's root."""
    space: Space
    bindings: Mapping[str, Binding | None]
    sites: Mapping[str, Sequence[ValueLocation]]
    """Of the names that are overridden."""
    sources: Mapping[Path, bytes]
    """The files that hold them, as they were read."""
    baseline: Configuration
    also_shipped: tuple[Configuration, ...]
    """What the user's files hold, where that is not the baseline."""
    defaults: Mapping[str, Sequence[Sequence[Default]]]
    """For each place of a name in `build` and `run`, where its value comes from when nobody passes one."""
    relocation: Relocation

    @property
    def digest(self) -> str:
        """Of the target file's keys, less its budget."""
        keys = repr([each for each in self.file if each[0] != "budget"]) + (self.file.command.decimal or "")
        return hashlib.sha256(keys.encode()).hexdigest()

    @property
    def metric(self) -> Metric:
        table = self.file.command
        written = _UNIT.search(table.metric)
        return Metric(goal=table.goal, unit=table.unit if table.unit is not None else written[1] if written else "")

    @property
    def varies_build(self) -> bool:
        return bool(self.file.command.build and (self.sites or places(self.file.command.build)))

    def inputs(self, names: Iterable[str]) -> set[str]:
        """The parameters behind these names, through derived values too."""
        found = set(names)
        found = found.union(*(self.space.inputs_of(self.file.derived[n]) for n in found if n in self.file.derived))
        return found & self.file.params.keys()

    @property
    def unreached(self) -> list[str]:
        reached = self.inputs(name for name, binding in self.bindings.items() if binding)
        return [name for name in self.file.params if name not in reached]

    def derive(self, params: Configuration) -> None:
        """Raises ExpressionError unless each command and each override has its values."""
        for part in (self.build, self.run, self.check, self.overrides):
            part(params)

    def build(self, params: Configuration) -> tuple[str, ...]:
        return self._fill(self.file.command.build, params)

    def run(self, params: Configuration) -> tuple[str, ...]:
        return self._fill(self.file.command.run, params)

    def check(self, params: Configuration) -> tuple[str, ...]:
        return self._fill(self.file.command.check.command, params)

    def overrides(self, params: Configuration) -> list[Override]:
        """Those that differ from the source's own value."""
        every = (
            Override(name, site.path, site.span, site.text, site.spelling(self.value(name, params)))
            for name, sites in self.sites.items()
            for site in sites
        )
        return [each for each in every if each.new != each.old]

    def edited(self, params: Configuration) -> dict[Path, bytes]:
        return apply_overrides(self.sources, self.overrides(params))

    def value(self, name: str, params: Configuration) -> Value:
        """Raises ExpressionError."""
        value = self.space.scope(params, self.space.shapes[0])[name]
        return int(value) if name in self.file.derived and isinstance(value, float) and value.is_integer() else value

    def _fill(self, words: Sequence[str] | None, params: Configuration) -> tuple[str, ...]:
        """A value stays inside its argument, whatever it holds. An argument that was only an empty value goes."""
        filled = ((word, _PLACE.sub(lambda m: m[1] or spell(self.value(m[2], params)), word)) for word in words or ())
        return tuple(new for old, new in filled if new or not old)
