"""A Python file whose function or module is timed whole, and how a configuration reaches it. Nothing here runs it."""

import ast
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...records.base import Configuration, Value, spell
from ...records.errors import InputError, suggest
from ...records.plan import Binding
from ...system.text import read_bytes
from ..languages.tiles.modules import Module
from ..languages.tiles.syntax import Import, bound_names, parameters_of
from ..limits import NOMINAL_SM_COUNT
from ..target.checks import Checks
from ..target.space import Shape, Space
from .messages import Code, Mode
from .schema import SpaceKeys


@dataclass(frozen=True)
class TunableSource:
    """A tunable source is the user's code or a rewrite, with the values that its parameters may take."""

    path: Path
    text: str
    name: str
    space: Space
    baseline: Configuration
    constants: Mapping[str, tuple[int, int]]
    """Where `text` has the value of each parameter that is a constant. The others are keywords of the call."""

    @property
    def bindings(self) -> dict[str, Binding | None]:
        return {name: "constant" if name in self.constants else "argument" for name in self.space.values}

    def code(self, params: Configuration, mode: Mode = "eager") -> Code:
        text = self.text
        for name, (start, end) in sorted(self.constants.items(), key=lambda each: each[1], reverse=True):
            text = f"{text[:start]}{params[name]!r}{text[end:]}"
        keywords = {name: params[name] for name in self.space.values if name not in self.constants}
        return Code(str(self.path), text, self.name, keywords, mode)


def parsed(path: Path, data: bytes, fix: str = "correct it") -> Module:
    try:
        return Module(path, data)
    except (SyntaxError, ValueError, RecursionError) as error:
        line = f"line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        raise InputError.at(path, line, f"not valid Python: {getattr(error, 'msg', error)}", fix) from None


def top_level_names(module: Module) -> list[str]:
    return [name for statement in module.tree.body for name in sorted(bound_names(statement))]


def hashes_with_neighbours(module: Module) -> dict[str, str]:
    """Of the file, and of those in its folder that it imports, since they run too."""
    root, hashes, waiting = module.path.parent, {str(module.path): module.digest}, [module]
    while waiting:
        importer = waiting.pop()
        for path in (each for node in importer.imports for each in _imported(node, importer.path, root)):
            if str(path) not in hashes and path.is_file():
                hashes[str(path)] = hashlib.sha256(data := read_bytes(path)).hexdigest()
                with suppress(InputError):  # It may never be imported.
                    waiting.append(parsed(path, data))
    return hashes


def _imported(node: Import, importer: Path, root: Path) -> Iterator[Path]:
    level, prefix = (node.level, f"{node.module or ''}.") if isinstance(node, ast.ImportFrom) else (0, "")
    for alias in node.names:
        place = importer.parents[min(level, len(importer.parents)) - 1] if level else root
        for part in filter(None, f"{prefix}{alias.name}".split(".")):
            place /= part
            yield from (place.with_name(f"{part}.py"), place / "__init__.py")


class SourceReader(Checks):
    """This finds each parameter in the code. Its errors name `path`, which holds the keys."""

    def __init__(self, path: Path, keys: SpaceKeys, module: Module, name: str, shapes: Sequence[Shape]) -> None:
        self.path, self._keys, self._module, self._name = path, keys, module, name
        self.space = Space(path, keys.params, {}, keys.restrictions, shapes, NOMINAL_SM_COUNT)

    def read(self, is_rewrite: bool) -> TunableSource:
        """Nobody ships a rewrite, so its baseline is only where its search starts."""
        keys, module = self._keys, self._module
        known = self.distinct_names({"shapes": self.space.shapes[0].sizes, "params": keys.params})
        self.check_expressions(((f"restrictions[{at}]", each) for at, each in enumerate(keys.restrictions)), known)
        for name in keys.baseline.keys() - keys.params.keys():
            self.fail(f"baseline.{name}", "unknown name", suggest(name, keys.params))
        keywords = self._keywords()
        constants = {name: self._constant(name, keywords) for name in keys.params if name not in keywords}
        nodes = {name: constants.get(name) or keywords[name] for name in keys.params}
        held = {name: value for name, node in nodes.items() if (value := _literal(node)) is not None}
        for name in () if is_rewrite else keys.params:
            if name not in held and name not in keys.baseline:
                fix = f"give that value under [baseline], as `{name} = ...`"
                self.fail(f"baseline.{name}", f"{module.path.name} does not say which value you ship", fix)
            if name in constants and keys.baseline.get(name, held[name]) != held[name]:
                self.fail(f"baseline.{name}", f"{module.path.name} sets it to {spell(held[name])}", "remove this line")
        spans = {name: module.span(node) for name, node in constants.items()}
        baseline = self.first_allowed(held | keys.baseline)
        return TunableSource(module.path, module.text, self._name, self.space, baseline, spans)

    def _keywords(self) -> dict[str, ast.expr | None]:
        """Of the function, or of the class's own `forward`, each with its default."""
        own = [each for each in self._module.tree.body if self._name in bound_names(each)][-1]
        if isinstance(own, ast.ClassDef):
            own = next((each for each in own.body if "forward" in bound_names(each)), own)
        return parameters_of(own) if isinstance(own, ast.FunctionDef) else {}

    def _constant(self, name: str, keywords: Mapping[str, object]) -> ast.expr:
        module = self._module
        if not (setters := module.setters(name)):
            problem = f"is neither an argument of `{self._name}` nor a constant at the top of {module.path.name}"
            self.fail(f"params.{name}", problem, suggest(name, [*keywords, *top_level_names(module)]))
        match setters:
            case [ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(value=value)]:
                pass
            case _:
                value = None
        if value is None or _literal(value) is None or name in module.rebound:
            fix = f"set it once, as in `{name} = 64`, or make it an argument of `{self._name}`"
            self.fail(f"params.{name}", f"{module.path.name} does not give it one plain value", fix)
        return value


def _literal(node: ast.expr | None) -> Value | None:
    with suppress(ValueError, TypeError):
        if node and isinstance(value := ast.literal_eval(node), bool | int | float | str):
            return value
    return None
