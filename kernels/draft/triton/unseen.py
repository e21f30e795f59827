"""A Triton target drafted from its source alone, with blanks for what only a run would show."""

import ast
import re
from pathlib import Path

from ....records.base import Configuration, Value
from ....records.errors import InputError, suggest
from ...dtypes import DTYPES
from ...expr import RESERVED
from ...languages.tiles.evaluation import Evaluation
from ...languages.tiles.model import Wiring
from ...languages.tiles.syntax import parameters_of
from ...languages.tiles.values import as_value
from ...languages.triton.language import TritonUses
from ...languages.triton.options import OPTIONS
from ...target.space import Shape, Space
from .. import document as d
from . import space
from .body import divisors
from .buffers import role_of
from .site import Site, spelled
from .sizes import names_in, product
from .subject import Source, Subject

_FLOATS = re.compile(r"(^|_)(eps|epsilon|scale|alpha|beta|lr)($|_)", re.IGNORECASE)


def choose(path: Path, wanted: str | None, project: Path) -> Subject:
    """Raises InputError. Without a name, it is the only kernel that no other kernel calls."""
    source = Source(path, project)
    kernels = source.kernels
    if not kernels:
        raise InputError(f"{path} has no @triton.jit function at its top level", "name a file that has one")
    if wanted and wanted not in kernels:
        raise InputError(f"{path} has no kernel `{wanted}`", suggest(wanted, kernels))
    called = {node.id for each in kernels.values() for node in ast.walk(each) if isinstance(node, ast.Name)}
    names = [wanted] if wanted else [name for name in kernels if name not in called] or list(kernels)
    if len(names) > 1:
        raise InputError(f"{path} has {len(names)} kernels: {', '.join(names)}", "choose one with --kernel")
    return Subject(source, kernels[names[0]])


def compose(subject: Subject, path: Path) -> str:
    """The text of the target file at `path`. It follows the kernel's first launch."""
    return _Composer(subject, path).text()


class _Composer:
    def __init__(self, subject: Subject, path: Path) -> None:
        self._subject, self._path, function = subject, path, subject.function
        nothing = Space(path, {}, {}, (), [Shape({})], 1)
        self._uses = uses = TritonUses(
            subject.source.modules, subject.source.path, Wiring(function.name, (), ()), nothing
        )
        launch = next(iter(uses.sites), None)
        self._site = site = launch and Site(launch.module, launch.call, launch.grid, function)
        self._given = site.given if site else {}
        annotated = (each for each in ast.walk(function.args) if isinstance(each, ast.arg) and each.annotation)
        constants = {each.arg for each in annotated if "constexpr" in ast.unparse(each.annotation or each)}
        self._names = [name for name in parameters_of(function) if name not in uses.not_passed()]
        self._constants = [name for name in self._names if name in constants]
        self._loaded, self._stored = subject.body.accesses()
        self._tensors = [n for n in self._names if n not in constants and n in {*self._loaded, *self._stored}]
        configs = [{name: as_value(value) for name, value in each.items()} for each in uses.configs]
        self._listed = space.listed_values([{n: v for n, v in each.items() if v is not None} for each in configs])
        self._first = configs[0] if configs else {}
        scalars = (n for n in self._names if n not in (*constants, *self._tensors) and not self._is_stride(n))
        self._sizes = [name for name in scalars if not self._is_float(name) and self._constant(name) != "None"]
        self._known = {name: name for name in (*self._sizes, *self._constants)}

    def _constant(self, name: str) -> Value | None:
        """Its value, if the text gives it only one."""
        if name in self._first:
            return self._first[name]
        if name not in self._given or not self._site:
            is_open = self._site is not None and any(each.arg is None for each in self._site.call.keywords)
            return (
                None if is_open or (self._uses.autotune and not self._uses.configs) else self._uses.defaults.get(name)
            )
        evaluation, site = Evaluation(self._uses.modules), self._site
        found = evaluation.outcomes(lambda: as_value(evaluation.value_at(site.module, self._given[name])))
        return found[0] if found and len(set(found)) == 1 else None

    def _is_stride(self, name: str) -> bool:
        return "stride" in name.lower() or ".stride(" in ast.unparse(self._given.get(name, ast.Name("")))

    def _is_float(self, name: str) -> bool:
        return isinstance(self._constant(name), float) or bool(_FLOATS.search(name))

    def _formula(self, node: ast.expr, without: str = "") -> str | None:
        known = {name: text for name, text in self._known.items() if name != without}
        return self._site.formula(node, known, self._leaf) if self._site else None

    def _leaf(self, node: ast.expr) -> str | None:
        """What the text does not work out becomes a size, whose value is a blank."""
        text = spelled(node)
        if text.endswith(".element_size()") or not re.fullmatch(r"[\w.]+(\[-?\d\]|\(\))?", text, re.ASCII):
            return None
        named = (name for name, value in self._site.assigned() if value == text) if self._site else iter(())
        name = next(named, None) or re.sub(r"\W+", "_", text.replace(".shape", "").replace("-1", "last")).strip("_")
        return f"{name}_size" if name in (*self._names, *RESERVED, "timed", "weight") else name

    def _axes(self, tensor: ast.expr, depth: int = 0) -> list[str | None]:
        site = self._site
        assert site
        if allocated := site.allocated(tensor):
            return [self._formula(each) for each in allocated]
        if rank := site.rank(tensor):
            spellings = (site.axis_names(tensor, axis, rank)[0] for axis in range(rank))
            return [self._formula(ast.parse(each, mode="eval").body) for each in spellings]
        count = f"{ast.unparse(tensor)}.numel()"
        if told := [n for n in self._sizes if n in self._given and count in site.spellings(self._given[n])]:
            return [told[0]]
        return self._axes(origin, depth + 1) if depth < 4 and (origin := site.shaped_like(tensor)) else [None]

    def _buffer(self, name: str) -> d.Entry:
        node = self._given.get(name)
        made = ast.unparse(self._site.resolved(node)) if self._site and node else ""
        dtype = next((each for each in DTYPES if re.search(rf"dtype=torch\.{each}\b", made)), d.BLANK)
        keys: dict[str, d.Data] = {"name": name, "dtype": dtype}
        keys["shape"] = list(map(d.as_data, self._axes(node) if node else [None]))
        role = role_of([name], self._loaded, self._stored, is_changed=False)
        keys |= {"role": role} if role != "in" else {}
        if role != "in" and "zeros" in made:
            keys["init"] = "zeros"
        elif role != "out" and dtype in DTYPES and DTYPES[dtype].kind in ("int", "uint"):
            keys["init"] = {"low": 0, "high": d.BLANK}
        return d.Entry(keys)

    def _stride(self, name: str) -> str | None:
        match self._site.resolved(self._given[name]) if self._site and name in self._given else None:
            case ast.Call(func=ast.Attribute(value=tensor, attr="stride"), args=[axis]) if (
                (at := ast.unparse(axis)).lstrip("-").isdigit()
            ):
                axes = self._axes(tensor)
                inner = axes[int(at) + 1 :] if int(at) != -1 else []
                return product(map(str, inner)) if all(inner) and (all(axes) or int(at) == -1) else None
        return None

    def _argument(self, name: str) -> d.Entry:
        if self._constant(name) == "None" and (name in self._given or name not in self._tensors):
            return d.Entry({"name": name, "null": True})
        if name in self._tensors:
            return self._buffer(name)
        if self._is_stride(name):
            value = d.as_data(self._stride(name))
            return d.Entry({"name": name, "dtype": "int32", "value": value}, "of a contiguous tensor")
        if name in self._sizes:
            return d.Entry({"name": name, "dtype": "int32", "value": name})
        constant = self._constant(name)
        return d.Entry({"name": name, "dtype": "float32", "value": d.BLANK if constant is None else constant})

    def text(self) -> str:
        body, site = self._subject.body, self._site
        arguments = [self._argument(name) for name in self._names if name not in self._constants]
        grid = (site.grid(self._known, self._leaf) if site else []) or [None]
        dividers = set[str]().union(*(divisors(ast.parse(each)) for each in grid if each))
        tiles = (name for name in self._constants if name in {*body.tiles, *body.orders})
        free = [n for n in tiles if n in {*body.steps, *body.orders, *dividers} and not (site and site.is_shared(n))]
        unread = (n for n in self._constants if n not in free and n in self._given and self._constant(n) is None)
        formulas = {name: self._stride(name) or self._formula(self._given[name], name) for name in unread}
        derived = {name: each for name, each in formulas.items() if each and not each.isidentifier()}
        shapes = (each for entry in arguments if isinstance(shape := entry.keys.get("shape"), list) for each in shape)
        values = (each for entry in arguments if isinstance(each := entry.keys.get("value"), str))
        texts = [each for each in (*shapes, *values, *grid, *derived.values()) if isinstance(each, str)]
        used = names_in(each for each in texts if each != d.BLANK) - {*derived, *free, *self._listed}
        derived |= {name: each for name, each in formulas.items() if each and each in used and name not in used}
        options = [name for name in OPTIONS if name in ("num_warps", "num_stages", *self._given)]
        options = [name for name in options if name not in self._uses.not_passed()]
        settings = (name for name in (*self._constants, *options) if name not in (*derived, *used))
        baseline: Configuration = {n: d.BLANK if (value := self._constant(n)) is None else value for n in settings}
        sizes = dict.fromkeys((*(name for name in self._sizes if name in used), *sorted(used)))
        shape = {name: value if type(value := self._constant(name)) is int else d.BLANK for name in sizes}
        sections = [
            d.lines(self._subject.head(self._path))
            + d.entries("args", arguments)
            + d.lines([d.Line("shapes", [shape])]),
            *space.tables(body, baseline, free, self._listed),
            d.table("derived", [d.Line(name, d.as_data(formula)) for name, formula in derived.items()]),
            d.table("launch", [d.Line("grid", list(map(d.as_data, grid)))]),
        ]
        return "\n".join(filter(None, sections))
