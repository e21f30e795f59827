"""One kernel's draft: the search for the kernel and its launches, and the text made from what is read of them."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tree_sitter import Node

from ...records.build import Parameter
from ...records.errors import InputError, suggest
from ..buildfiles.compile_commands import InheritedFlags
from ..cpp.arithmetic import conversion, names_in, value_of
from ..cpp.binding import Usage
from ..cpp.declarations import Function
from ..cpp.names import AXES, IDENTIFIER
from ..cpp.project_files import Neighbours
from ..cpp.source import absolute
from ..cpp.translation_unit import TranslationUnit
from ..cpp.types import CType, spelled, type_of
from ..languages.cuda.launch_sites import LaunchSite
from ..languages.cuda.reachable import Reach
from ..languages.cuda.repository import HEADERS, Repository
from ..languages.cuda.scope import FunctionScope, key_of
from ..target.steps import MAX_ALIGNMENT, rounded_up
from . import document as d
from . import launch
from .buffers import Buffers
from .choices import Choices, Launched
from .compiled import compiled_values
from .coverage import Coverage
from .extents import Extents
from .handles import handle_entries, is_handle
from .needs import size_needs
from .restrictions import asserted_at
from .scalars import ScalarValue, Sizes, from_callers, is_size, plausible, sized, with_free_sizes
from .space import DraftSpace

_MAX_LISTED = 64  # Elements of an array that is passed by value.
_MAX_SITES = 8
MAX_ENTRIES = 20_000
_NULL = re.compile(r"nullptr|NULL|__null|0|\{\}")


@dataclass(frozen=True)
class Subject:
    """The kernel that a draft is made for, with its launches and its build."""

    unit: TranslationUnit
    kernel: Function
    sites: tuple[LaunchSite, ...]
    include: tuple[Path, ...]
    """The header folders that the draft must name."""
    built: InheritedFlags


def survey(source: Path, wanted: str | None, project: Path) -> Subject:
    """Raises InputError. Reads files and runs nothing."""
    if not os.path.isfile(source):  # noqa: PTH113 - Path.is_file raises on a name that is too long
        near = [each.name for each in source.parent.glob("*.cu*")] if os.path.isdir(source.parent) else []  # noqa: PTH112
        raise InputError(f"{source} is not a file", suggest(source.name, near) if near else "name a .cu or .cuh file")
    if source.suffix not in (".cu", *HEADERS):
        raise InputError(f"{source} is not CUDA C++", "name a .cu or .cuh file")
    repository = Repository(Neighbours([project], MAX_ENTRIES))
    unit, recipe, include = repository.read(absolute(source))
    kernel = unit.choose(wanted, str(source))
    sites = repository.sites(kernel, unit)
    return Subject(unit, kernel, tuple([each for each in sites if each.is_reached] or sites), include, recipe.built)


def compose(subject: Subject, path: Path, signature: Sequence[Parameter] = ()) -> str:
    """The text of the target file at `path`. Where the compiled signature knows a type, it overrules the source.

    Of several launches, it follows the first that leaves the least to fill in and to guess.
    """
    reach, usage = Reach(subject.kernel, subject.unit), Usage(subject.unit.tree)
    sites = subject.sites[:_MAX_SITES] or [None]
    composers = [_Composer(subject, reach, usage, site, signature) for site in sites]
    launches = [((each.compiled.template, set(each.knobs)), each.launched) for each in composers]
    for at, composer in enumerate(composers):
        ordered = (*launches[at:], *launches[:at])
        composer.leave_open(Choices([each for kind, each in ordered if kind == launches[at][0]]))
    texts = (each.text(path) for each in composers)
    return min(texts, key=lambda text: (text.count(f'"{d.BLANK}"'), text.count("guess")))


class _Composer:
    def __init__(
        self, subject: Subject, reach: Reach, usage: Usage, site: LaunchSite | None, signature: Sequence[Parameter]
    ) -> None:
        self.subject, self.reach, self.usage, self.site = subject, reach, usage, site
        self.kernel, self.unit = kernel, unit = subject.kernel, subject.unit
        self.compiled = compiled = compiled_values(reach, site, usage)
        self.sizes = sizes = Sizes([*compiled.knobs, *compiled.sizes], usage)
        sizes.values |= compiled.sizes
        self.types = [type_of(each, unit, compiled.types) for each in kernel.parameters]
        if len(signature) == len(self.types):
            self.types = [self.corrected(*pair) for pair in zip(self.types, signature, strict=True)]
        self.scalars: dict[str, ScalarValue] = {}
        self.caller = site and FunctionScope(site.unit, site.caller, compiled.in_caller, compiled.types)
        if site and self.caller:
            of_block, self.caller = launch.block_knobs(site, self.caller, reach, compiled, sizes)
            if blocks := launch.grid_knob(site, self.caller, reach, sizes):
                of_block, self.caller = [*of_block, blocks], self.caller.knowing({key_of(site.sizes[0]): blocks.name})
        else:
            of_block, self.block = launch.inferred_block(reach, compiled, sizes)
        self.knobs = compiled.knobs | {each.name: each for each in of_block}
        self.baseline = {name: each.baseline for name, each in self.knobs.items()}
        passed = site.arguments if site else []
        for index, (name, ctype) in enumerate(zip(self.names, self.types, strict=True)):
            self.read_scalars(name, ctype, passed[index] if index < len(passed) else None)
        self.extents = Extents(self.data_scope(), {})
        if site and self.caller:
            of_file = [name for name, each in compiled.knobs.items() if each.binding != "template"]
            self.caller = with_free_sizes(self.caller, passed, sizes, from_callers(site, self.caller, of_file))
            self.block = launch.translated(site.sizes[1], self.caller)
            self.grid = launch.launched_grid(site, self.caller, self.block, self.knobs, reach, self.extents)
        else:
            self.grid = launch.inferred_grid(reach, self.block, self.knobs, self.extents)
        self.shared = launch.launched_shared(site, self.caller, reach)
        self.launched = Launched(dict(sizes.values), self.baseline, self.grid, self.block, self.shared)
        self.choices = Choices([self.launched])
        self.shown: list[d.Entry] = []
        """The buffers of its textures, surfaces and tensor maps."""

    def leave_open(self, choices: Choices) -> None:
        """Blanks a size that the launches differ in, and what goes with it."""
        self.choices = choices
        self.sizes.values |= dict.fromkeys(choices.sizes)
        self.knobs |= {name: replace(self.knobs[name], is_shipped=False) for name in choices.baseline if choices.sizes}
        self.grid, self.block = choices.general("grid") or self.grid, choices.general("block") or self.block
        self.shared = choices.general("shared")

    @property
    def names(self) -> list[str]:
        return [each.name or f"arg{index}" for index, each in enumerate(self.kernel.parameters)]

    def corrected(self, read: CType, compiled: Parameter) -> CType:
        if is_handle(read):  # To the compiler, a texture is a number.
            return read
        real = spelled(compiled.c_type, self.unit)
        agrees = real.is_like(read) and real.spelling in self.unit.structs
        return real if (real.dtype or not (read.dtype or read.fields)) and not agrees else read

    def read_scalars(self, path: str, ctype: CType, passed: Node | None) -> None:
        name = path.rpartition(".")[2]
        if ctype.pointers or (ctype.extents and "." not in path) or is_handle(ctype):
            return
        if pieces := self.pieces(path, ctype):
            for inner, each in pieces:
                self.read_scalars(inner, each, None)
        elif ctype.extents:
            return
        elif is_size(name, ctype):
            wanted = "_".join(path.split(".")[-2:]) if name in "xyzw" else name.replace("[", "_").replace("]", "")
            self.scalars[path], self.caller = sized(wanted, passed, self.caller, self.sizes, self.baseline)
        else:
            given = value_of(self.caller.expression(passed)) if self.caller else None
            self.scalars[path] = plausible(name, ctype, given)

    def pieces(self, path: str, ctype: CType) -> list[tuple[str, CType]]:
        """The elements, fields or lanes of a value, as the kernel's code names them."""
        if ctype.extents:
            count = value_of(FunctionScope(self.unit, None).expression(ctype.extents[0]))
            listed = range(count) if isinstance(count, int) and count <= _MAX_LISTED else ()
            return [(f"{path}[{index}]", replace(ctype, extents=ctype.extents[1:])) for index in listed]
        if ctype.lanes > 1:
            return [(f"{path}.{lane}", replace(ctype, lanes=1)) for lane in "xyzw"[: ctype.lanes]]
        return [(f"{path}.{name}", each) for name, each in ctype.fields]

    def data_scope(self) -> FunctionScope:
        """The kernel's names, of which those that depend on a parameter have no meaning."""
        known = {path: str(each.value) for path, each in self.scalars.items() if isinstance(each.value, str)}
        known = {**self.compiled.in_kernel, **known}
        return FunctionScope(self.unit, self.kernel, known, self.compiled.types, barred=frozenset(self.knobs))

    def kernel_scope(self) -> FunctionScope:
        threads = {f"blockDim.{axis}": each for axis, each in zip(AXES, self.block.axes, strict=False) if each}
        return FunctionScope(self.unit, self.kernel, {**self.compiled.in_kernel, **threads}, self.compiled.types)

    def entry(self, path: str, ctype: CType, buffers: Buffers, taken: set[str]) -> d.Entry:
        name = path.rpartition(".")[2].replace("[", "_").replace("]", "")
        name = path.replace(".", "_") if name in taken or ("." in path and name in self.names) else name
        taken.add(name)
        if is_handle(ctype):
            entry, shown = handle_entries(path, name, ctype, self.reach)
            self.shown.append(shown)
            return entry
        if ctype.pointers and self.is_null(path):
            return d.Entry({"name": name, "null": True}, "as launched")
        if ctype.pointers or (ctype.extents and "." not in path):
            return buffers.argument(path, name, ctype)
        pieces = self.pieces(path, ctype)
        if ctype.dtype and not ctype.extents:
            scalars = [self.scalars[inner] for inner, _ in pieces or [(path, ctype)]]
            value = [each.value for each in scalars] if pieces else scalars[0].value
            return d.Entry({"name": name, "dtype": ctype.dtype, "value": value}, scalars[0].comment)
        if ctype.irregular:
            about = f"{ctype.spelling} has {ctype.irregular}: give its `fields` here, each with its `offset`"
            return d.Entry({"name": name, "dtype": d.BLANK, "value": d.BLANK}, about)
        if pieces:
            return d.Entry({"name": name}, ctype.spelling, tuple(self.fields(pieces, buffers, taken)))
        return d.Entry({"name": name, "dtype": d.BLANK, "value": d.BLANK}, f"unknown layout: {ctype.spelling}")

    def is_null(self, path: str) -> bool:
        """Whether every launch passes a null pointer for that parameter, or leaves it a default that is null."""
        if path not in self.names or not self.site:
            return False
        at, default = self.names.index(path), self.kernel.parameters[self.names.index(path)].value
        given = ((each.arguments[at:] or [default])[0] if each.arguments else None for each in self.subject.sites)
        return all(each and _NULL.fullmatch(key_of(c[1] if (c := conversion(each)) else each)) for each in given)

    def fields(self, pieces: list[tuple[str, CType]], buffers: Buffers, taken: set[str]) -> Iterator[d.Entry]:
        """A target cannot tell a vector from an array, so where that matters, the field states its offset."""
        end = 0
        for path, ctype in pieces:
            entry, start = self.entry(path, ctype, buffers, taken), rounded_up(end, ctype.alignment)
            is_compound = (ctype.fields or ctype.extents or ctype.lanes > 1) and not ctype.pointers
            yield replace(entry, keys={**entry.keys, "offset": start}) if is_compound and end % MAX_ALIGNMENT else entry
            end = start + self.size_bytes(ctype)

    def size_bytes(self, ctype: CType) -> int:
        end = ctype.size_bytes or 0
        for _, each in () if end else self.pieces("", ctype):
            end = rounded_up(end, each.alignment) + self.size_bytes(each)
        return rounded_up(end, ctype.alignment)

    def text(self, path: Path) -> str:
        steady = {
            f"{index}.{axis}": each
            for index, size in (("blockIdx", self.grid), ("threadIdx", self.block))
            for axis, each in zip(AXES, size.axes, strict=False)
            if each and names_in(each) <= set(self.sizes.values)
        }
        shares_vary = bool(Coverage("x", self.reach, self.extents, self.block.axes, self.knobs).steps)
        buffers = Buffers(self.reach, replace(self.extents, limits=steady), self.grid.axes[0], shares_vary)
        taken: set[str] = set()
        args = [self.entry(*each, buffers, taken) for each in zip(self.names, self.types, strict=True)]
        args += self.shown
        launching = [each.unit for each in self.subject.sites]
        symbols, private = buffers.symbols(launching), buffers.workspace(launching)
        workspace = [d.Line("workspace", [*private], "only the kernel uses them, so they are not compared")]
        sections = (
            d.lines(self.head(path.parent) + (workspace if private else [])),
            d.entries("args", args) + (d.entries("symbols", symbols) if symbols else "") + self.shapes(),
            *self.space().sections(),
            d.table("launch", self.launch(), f"From {self.site.place}." if self.site else "No launch was found."),
        )
        return "\n".join(filter(None, sections))

    def head(self, folder: Path) -> list[d.Line]:
        kernel, compiled = self.kernel, self.compiled
        name = kernel.name + (f"<{', '.join(compiled.template)}>" if kernel.template else "")
        if self.unit.is_overloaded(kernel):
            name += f"({', '.join(self.spelled_types())})"
        guessed = compiled.guesses
        rows = [
            d.Line("source", os.path.relpath(self.unit.tree.main, folder)),
            d.Line("kernel", name, f"a guess at {', '.join(guessed)}" if guessed else ""),
        ]
        if self.subject.include:
            rows.append(d.Line("include", [os.path.relpath(each, folder) for each in self.subject.include]))
        return rows + self.flags(folder)

    def flags(self, folder: Path) -> list[d.Line]:
        built = self.subject.built
        # The value of a parameter stands under [baseline].
        flags = [shlex.quote(each) for each in built.flags if each.partition("=")[0][2:] not in self.knobs]
        if built.unread:
            return [d.Line("flags", [*flags, d.BLANK], built.unread)]
        return [d.Line("flags", flags, f"from {os.path.relpath(built.file, folder)}")] if built.file and flags else []

    def spelled_types(self) -> list[str]:
        given = dict(zip((each.name for each in self.kernel.template), self.compiled.template, strict=True))
        return [IDENTIFIER.sub(lambda match: given.get(match[0], match[0]), each) for each in self.kernel.types]

    def shapes(self) -> str:
        if not (values := self.sizes.values):
            return ""
        shape = {name: d.BLANK if value is None else value for name, value in values.items()}
        about = "the sizes that you run" if None in values.values() else "as launched; use the sizes that you run"
        about += "".join(f"; your launches have {name} = {each}" for name, each in self.choices.sizes.items())
        return d.lines([d.Line("shapes", [shape], about)])

    def space(self) -> DraftSpace:
        asserted = asserted_at(self.site, self.caller) if self.site and self.caller else []
        known = self.reach, self.usage, self.compiled, self.knobs, self.block.axes, self.kernel_scope()
        scope = self.kernel_scope().knowing(self.extents.scope.known)
        shipped = {name: each.baseline for name, each in self.knobs.items() if each.is_shipped}
        grid = self.grid.axes if self.site else ()
        needs = size_needs(self.reach, scope, grid, shipped, [self.sizes.values], False) | self.choices.needs(grid)
        taken = frozenset(self.sizes.values)
        return DraftSpace(*known, asserted, grid, taken, needs=needs, choices=self.choices.baseline)

    def launch(self) -> list[d.Line]:
        sizes = {"grid": replace(self.grid, axes=self.space().tuned_grid() or self.grid.axes), "block": self.block}
        rows = [d.Line(key, [*map(d.as_data, size.axes)], size.comment) for key, size in sizes.items()]
        if cluster := launch.cluster_of(self.reach, self.kernel_scope()):
            rows.append(d.Line("cluster", [*map(d.as_data, cluster)]))
        if self.shared:
            rows.append(d.Line("shared_bytes", d.as_data(self.shared.axes[0]), self.shared.comment))
        return rows
