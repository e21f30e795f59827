"""One kernel's scalars and launch, as expressions that reproduce every launch that was seen."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ....records.base import Value, spell
from ....records.capture import SeenLaunch
from ...cpp.arithmetic import names_in, value_of
from ...cpp.binding import Usage
from ...cpp.names import AXES
from ...languages.cuda.call_paths import Route
from ...languages.cuda.launch_sites import LaunchSite
from ...languages.cuda.reachable import Reach
from ...languages.cuda.scope import FunctionScope
from ...languages.cuda.tunable_names import Knob, is_schedule
from ...limits import MAX_THREADS
from .. import launch
from ..compiled import compiled_values
from ..extents import Extents
from ..scalars import Sizes, is_size
from .asking import Inquiry, Quantity, Rebuild
from .facts import Facts
from .host import HostCode, substituted
from .instance import Instance
from .slots import Slot, slots_of
from .tensor_maps import read_tensor_map

SHARED = "shared_bytes"
Read = Callable[[SeenLaunch], Value]


class Reading:
    """A reading joins the facts of a run to one launch site, or to none. `settle` completes it."""

    def __init__(
        self,
        reach: Reach,
        usage: Usage,
        instance: Instance,
        at: tuple[LaunchSite, Route] | None,
        launches: Sequence[SeenLaunch],
        captured: int,
    ) -> None:
        self.reach, self.usage, self.site = reach, usage, at and at[0]
        self.compiled = compiled = compiled_values(reach, self.site, usage, instance.template)
        self.facts = Facts(launches, captured, Sizes([*compiled.knobs, *compiled.sizes], usage))
        self.knobs = dict(compiled.knobs)
        self.notes: list[str] = []
        types = instance.parameter_types(reach.kernel, reach.unit, compiled.types)
        declared = [each.name for each in reach.kernel.parameters] if len(types) == len(reach.kernel.parameters) else []
        self.names = [name or f"arg{index}" for index, name in enumerate(declared or [""] * len(types))]
        self.slots = slots_of(self.names, types, instance.types or (), reach.unit, launches)
        self.host = at and HostCode(*at, compiled, types, self.facts)
        self.numbers: dict[str, str] = {}
        """Of the launch and its tensor maps, by keys such as `grid.x` and `a_map.box.0`."""
        self.scalars: dict[str, str] = {}
        """By the slots' names."""
        self.sizes: dict[str, Slot] = {}
        self.open: list[Quantity] = []
        """What the source does not explain."""
        self.overruled = 0
        """How many parameters have another value in the launches than in the source."""
        self._read_knobs()
        self._read_scalars()
        self._read_launch()
        for slot in (each for each in self.slots if each.descriptor(launches[0])):
            numbers, boxes = read_tensor_map(slot, self.facts, self.host)
            self.numbers |= numbers
            self.open += boxes

    def axes(self, kind: str) -> list[str]:
        found = [self.numbers[key] for axis in AXES if (key := f"{kind}.{axis}") in self.numbers]
        while len(found) > 1 and found[-1] == "1":
            found.pop()
        return found

    def kernel_scope(self, known: Mapping[str, str], is_for_data: bool = False) -> FunctionScope:
        """In one for data, a name that depends on a parameter has no meaning."""
        reach, barred = self.reach, frozenset(self.knobs if is_for_data else ())
        return FunctionScope(
            reach.unit, reach.kernel, {**self.compiled.in_kernel, **known}, self.compiled.types, barred=barred
        )

    def data_scope(self) -> FunctionScope:
        numbers = (each for each in self.slots if each.name in self.scalars and each.is_declared)
        return self.kernel_scope({each.path: self.scalars[each.name] for each in numbers}, is_for_data=True)

    def _column(self, read: Read) -> list[Value]:
        return [read(each) for each in self.facts.launches]

    def _read_knobs(self) -> None:
        """One that only the launch gives a value has the value that the launches show."""
        facts, host, block = self.facts, self.host, list[str | None]()
        if host:
            plain = FunctionScope(host.site.unit, host.site.caller, host.known, self.compiled.types)
            of_block, scope = launch.block_knobs(host.site, plain, self.reach, self.compiled, facts.names)
            self.knobs |= {each.name: each for each in of_block}
            host.known, block = dict(scope.known), list(launch.translated(host.site.sizes[1], scope).axes)
        facts.baseline = {name: each.baseline for name, each in self.knobs.items()}
        for name, knob in list(self.knobs.items()):
            column = self._shown(knob, block)
            is_one = len(set(column)) == 1 and column[0] is not None
            if knob.is_shipped and knob.binding != "launch":
                # A flag that could not be read may give a macro another value, which a block of that size shows.
                if knob.binding == "template" or not is_one or name not in block or column[0] == knob.baseline:
                    continue
                self.overruled += 1
                self.notes.append(f"the program ran with {name} = {column[0]}, and its source has {knob.baseline}")
            if is_one and column[0] is not None:
                self.knobs[name] = replace(knob, baseline=column[0], is_shipped=True)
                facts.baseline[name] = column[0]
                continue
            del self.knobs[name], facts.baseline[name]
            if None not in column:
                facts.columns[name] = column
                self.notes.append(f"`{name}` is not tuned, since the program launches with several values of it")

    def _shown(self, knob: Knob, block: Sequence[str | None]) -> list[Value | None]:
        """In each launch, the value that gives its block."""
        facts, sizes = self.facts, {each.block for each in self.facts.launches}
        axes = {index: each for index, each in enumerate(block) if each and knob.name in names_in(each)}
        found: dict[tuple[int, ...], Value] = {}
        for value in (knob.baseline, *range(1, MAX_THREADS + 1)) if axes else ():
            own = {index: value_of(each, facts.baseline | {knob.name: value}) for index, each in axes.items()}
            found = {size: value for size in sizes if all(size[at] == own[at] for at in axes)} | found
            if len(found) == len(sizes):
                break
        return [found.get(each.block) for each in facts.launches]

    def _read_scalars(self) -> None:
        facts, host = self.facts, self.host
        for slot in (each for each in self.slots if each.kind == "number"):
            column = self._column(slot.value)
            is_count = not slot.is_declared and slot.dtype == "int32" and all(1 < int(each) < 2**30 for each in column)
            if is_count and (product := facts.multiple(column, facts.countable)):
                self.scalars[slot.name] = product  # Such as a stride, which must follow the sizes on a probe.
            elif is_count or (slot.is_declared and is_size(slot.name, slot.ctype)):
                self.scalars[slot.name] = name = facts.add(slot.name, column, is_countable=True)
                self.sizes[name] = slot
            else:
                self.scalars[slot.name] = facts.stated(slot.name, column)
        if host is None:
            return
        host.sizes = {name: slot for name, slot in self.sizes.items() if slot.is_declared}
        host.identify_unknowns(lambda scope: [*self._launched(scope).values()])
        for name in reversed(list(host.sizes)):
            if expression := host.dependent(name) or self._completed(name):
                self._define(name, expression)
        for name, slot in host.sizes.items():
            self.scalars[slot.name] = host.bounded(name)

    def _completed(self, size: str) -> str | None:
        """A scalar that the host computes from a parameter, and from a variable that is another scalar's value."""
        assert self.host
        expression = self.host.scope([size], is_open=True).expression(self.host.passed(self.sizes[size]))
        tried = self.host.completions(expression) if names_in(expression or "") & self.knobs.keys() else ()
        column = self.facts.columns[size]
        return next((each for each in tried if size not in names_in(each) and self.facts.holds(each, column)), None)

    def _define(self, size: str, expression: str) -> None:
        """It is no size of its own after all."""
        self.facts.remove(size)
        del self.sizes[size]
        self.substitute({size: expression})
        if self.host:
            self.host.define(size, expression)

    def substitute(self, meanings: Mapping[str, object]) -> None:
        self.scalars = {key: substituted(each, meanings) for key, each in self.scalars.items()}
        self.numbers = {key: substituted(each, meanings) for key, each in self.numbers.items()}

    def _launched(self, scope: Route) -> dict[str, str | None]:
        assert self.site
        sizes = list(self.site.sizes)
        found = {SHARED: scope.expression(sizes[2]) if len(sizes) > 2 else "0"}
        for kind, node in (("block", sizes[1]), ("grid", sizes[0])):
            found |= {f"{kind}.{axis}": each for axis, each in zip(AXES, scope.launch_size(node), strict=True)}
        return found

    def _read_launch(self) -> None:
        host, facts = self.host, self.facts
        unclear = self._launched(host.scope(is_open=True)) if host else {}
        reads: dict[str, Read] = {SHARED: lambda seen: seen.shared_bytes}
        for kind in ("block", "grid", *(["cluster"] if facts.launches[0].cluster else [])):
            reads |= {f"{kind}.{axis}": partial(_axis, kind, index) for index, axis in enumerate(AXES)}
        stated: dict[str, str | None] = {}
        for key, read in reads.items():
            if key in ("grid.x", "cluster.x"):
                stated |= self._stated(key.partition(".")[0])
            column, expression = self._column(read), unclear.get(key)
            tried = [stated.get(key), expression, *(host.completions(expression) if host else ())]
            if found := next((each for each in tried if each and facts.holds(each, column)), None):
                self.numbers[key] = found
            elif set(column) == {0 if key == SHARED else 1} and not names_in(expression or "") & self.knobs.keys():
                self.numbers[key] = spell(column[0])
            else:
                self.open.append(Quantity(key, read, frozenset(self._suspects(key, expression, column))))
        for name, slot in self.sizes.items():
            if suspects := frozenset(self._suspects_of_scalar(name, slot)):
                self.open.append(Quantity(name, slot.value, suspects))

    def _stated(self, kind: str) -> dict[str, str | None]:
        """As a draft without a run would have it, which knows of more ways in which a grid follows the kernel."""
        if kind == "cluster":
            axes = launch.cluster_of(self.reach, self.kernel_scope({}))
        elif self.host and all(f"block.{axis}" in self.numbers for axis in AXES):
            block, extents = launch.Size(tuple(self.axes("block"))), Extents(self.data_scope(), {})
            axes = launch.launched_grid(self.host.site, self.host.scope(), block, self.knobs, self.reach, extents).axes
            is_filled_in = "sm_count" in (axes[0] or "")
            axes = () if is_filled_in else axes
        else:
            axes = ()
        return {f"{kind}.{axis}": each for axis, each in zip(AXES, axes, strict=False)}

    def _suspects(self, key: str, expression: str | None, column: Sequence[Value]) -> Iterator[str]:
        code, named = self.reach.code, names_in(expression or "")
        takes_any_grid = key.startswith("grid") and f"gridDim.{key[-1]}" in code and "for(" in code
        index = rf"blockIdx\.{key[-1]}"
        numbers_threads = re.search(rf"{index}[^;,]*blockDim|blockDim[^;,]*{index}|this_grid|meta_group_size", code)
        for name, knob in self.knobs.items():
            if name in named:
                yield name
            elif takes_any_grid:
                continue
            elif knob.binding == "launch":
                if not key.startswith("grid") or numbers_threads:
                    yield name
            elif self.host is None or self.host.uses(name) or knob.baseline in column:
                yield name

    def _suspects_of_scalar(self, size: str, slot: Slot) -> Iterator[str]:
        """The source, the scalar's name or its value suggests that it counts tiles."""
        host, facts = self.host, self.facts
        node = host and slot.is_declared and host.passed(slot)
        expression = host.scope([size], is_open=True).expression(node) if host and node else None
        named, column = names_in(expression or ""), facts.columns[size]
        if expression and not (named - self.knobs.keys()):
            return
        others = [each for each in facts.sized(facts.countable) if each != size]
        for name in self.knobs:
            counts = set(column) != {1} and any(facts.holds(f"ceil_div({each}, {name})", column) for each in others)
            is_hinted = is_schedule(size) or counts or (not slot.is_declared and facts.holds(name, column))
            if name in named or (is_hinted and (host is None or host.uses(name))):
                yield name

    def settle(self, ask: Rebuild | None) -> None:
        """Asks the program what the source left open. A parameter whose effect stays unknown keeps its value."""
        facts, host, tree = self.facts, self.host, self.reach.unit.tree
        near = [self.reach.kernel.path, *([host.site.caller.path] if host else [])]
        files = [list(dict.fromkeys(near)), list({**tree.texts, **(host.site.unit.tree.texts if host else {})})]
        problem = {name: slot.value for name, slot in self.sizes.items() if slot.is_declared or _is_steady(name, facts)}

        def names(knob: str) -> list[str]:
            """No edit of the source changes a macro that the build passes."""
            return [] if knob in self.reach.unit.defines else host.definitions(knob) if host else [knob]

        inquiry = Inquiry(facts, ask, problem, files, names)
        found = inquiry.findings(self.open)
        for quantity in (each for each in self.open if each.key not in self.sizes):
            self.numbers[quantity.key] = found.formulas.get(quantity.key) or self._as_seen(quantity)
        for size in found.formulas.keys() & self.sizes.keys():
            self._define(size, found.formulas[size])
        for name, why in found.untuned.items():
            self._fix(name)
            self.notes.append(f"`{name}` is not tuned: {why}")

    def _as_seen(self, quantity: Quantity) -> str:
        facts, column, key = self.facts, self._column(quantity.read), quantity.key
        if not key.startswith("grid"):
            return facts.stated(key.replace(".", "_"), column)
        sizes, threads = facts.sized(facts.countable), facts.launches[0].block[AXES.index(key[-1])]
        covering = (f"ceil_div({' * '.join(each)}, {threads})" for each in sorted(facts.products(sizes, 2), key=len))
        found = facts.multiple(column, sizes) or next((each for each in covering if facts.holds(each, column)), None)
        return found or facts.add(f"blocks_{key[-1]}", column, is_countable=True)

    def _fix(self, name: str) -> None:
        compiled, value = self.compiled, spell(self.knobs.pop(name).baseline)
        del self.facts.baseline[name]
        self.substitute({name: value})
        compiled.template = [value if each == name else each for each in compiled.template]
        compiled.in_kernel = {key: value if each == name else each for key, each in compiled.in_kernel.items()}


def _axis(kind: str, index: int, seen: SeenLaunch) -> int:
    return (getattr(seen, kind) or (1, 1, 1))[index]


def _is_steady(size: str, facts: Facts) -> bool:
    """A word that differs between launches of one grid may be padding, which another run fills otherwise."""
    pairs = {(launch.grid, value) for launch, value in zip(facts.launches, facts.columns[size], strict=True)}
    return len(pairs) == len({launch.grid for launch in facts.launches})
