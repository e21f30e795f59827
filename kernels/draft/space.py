"""What a draft proposes to search: its parameters, their values and bindings, the restrictions and the baseline."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ...records.base import Value, describe
from ..cpp.arithmetic import names_in, tidy
from ..cpp.binding import Usage
from ..cpp.syntax import attribute, parts
from ..languages.cuda import hints
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import FunctionScope
from ..languages.cuda.tunable_names import Knob, values_for
from . import document as d
from .compiled import CompiledIn
from .proposals import BLOCKS_PER_SM, Proposal, needs_powers_of_two, proposed_hints, strides_by_its_grid
from .restrictions import restrictions_for

_THREADS_PER_SM, _REGISTERS_PER_SM = 2048, 65536
_SHARED_BYTES_PER_SM = 228 * 1024  # The most that any card has.


@dataclass(frozen=True)
class DraftSpace:
    """The search space of one kernel's draft."""

    reach: Reach
    usage: Usage
    compiled: CompiledIn
    knobs: Mapping[str, Knob]
    """Those that are compiled in, and those of the launch."""
    block: Sequence[str | None]
    scope: FunctionScope
    """The kernel's, in which `blockDim` stands for `block`."""
    asserted: Sequence[str] = ()
    """The rules that the launcher asserts."""
    grid: Sequence[str | None] = ()
    """As the source launches it. Empty if the project has no launch that a patch could edit."""
    taken: frozenset[str] = frozenset()
    """The draft's other names, such as its sizes."""
    shared_bytes: str = "0"
    """The launch's dynamic shared memory."""
    needs: Mapping[str, str] = field(default_factory=dict)
    """What the kernel needs of its sizes, each with its reason."""
    choices: Mapping[str, str] = field(default_factory=dict)
    """For a parameter that the launches give several values, a comment that lists them."""

    def sections(self) -> list[str]:
        """The first is a key of the file's top table, and the others are tables. Some may be empty."""
        knobs, block, compiled = self.knobs, self.block, self.compiled
        values = {name: self._values(each) for name, each in knobs.items()}
        added = [*self._hints, *filter(None, [self._blocks_per_sm])]
        all_values = values | {each.name: list(each.values) for each in added}
        baseline = self._baseline | {each.name: 0 for each in added}
        launched = [*((each, "asserted at the launch") for each in self.asserted), *self._rules_of_hints()]
        rules = restrictions_for(
            self.reach.kernel, self.scope, block, all_values, baseline, [*launched, *self.needs.items()]
        )
        rules |= {rule: why for rule, why in self.needs.items() if not names_in(rule) <= values.keys()}
        about = "Chosen by name and use. A value that changes the result fails the check." if knobs else ""
        if compiled.left:
            about += f" Not tuned, since they may change the problem: {describe(compiled.left)}."
        params = [d.Line(name, values[name], each.origin) for name, each in knobs.items()]
        params += (d.Line(name, [d.BLANK], "the value that you ship; not tuned") for name in compiled.modes)
        params += (d.Line(each.name, each.values, f"{each.about}; 0 changes nothing") for each in added)
        shipped = [
            d.Line(name, each.baseline, self.choices.get(name, ""))
            if each.is_shipped
            else d.Line(name, d.BLANK, self.choices.get(name, "the value that you ship"))
            for name, each in knobs.items()
        ]
        shipped += (d.Line(each.name, 0) for each in added if not each.binding)
        bindings = [*self._bindings(), *(d.Line(each.name, each.binding) for each in self._hints)]
        return [
            d.texts("restrictions", rules) if rules else "",
            d.table("params", params, about.strip() if params else "Nothing in the source can be tuned."),
            d.table("baseline", shipped),
            d.table("bind", bindings),
        ]

    def tuned_grid(self) -> tuple[str | None, ...]:
        """`grid`, with the number of blocks of a grid-stride loop as a parameter."""
        if (proposal := self._blocks_per_sm) is None:
            return tuple(self.grid)
        own, filling = str(self.grid[0]), f"{proposal.name} * sm_count"
        # A grid that follows the problem's size has no work for more blocks.
        tuned = f"min({own}, {filling})" if names_in(own) - {*self.knobs, "sm_count"} else filling
        return tidy(f"({tuned}) if {proposal.name} else ({own})"), *self.grid[1:]

    @property
    def _baseline(self) -> dict[str, Value]:
        return {name: each.baseline for name, each in self.knobs.items()}

    def _values(self, knob: Knob) -> list[Value]:
        is_in_block = any(knob.name in names_in(each or "") for each in self.block)
        return values_for(
            knob, self.block, len(self.knobs) - 1, needs_powers_of_two(self.reach, knob.name, is_in_block)
        )

    @cached_property
    def _threads(self) -> str | None:
        """None unless the parameters alone decide the size of the block that is launched."""
        is_known = self.grid and all(each and names_in(each) <= self.knobs.keys() for each in self.block)
        return " * ".join(f"({each})" for each in self.block) if is_known else None

    def _named(self, proposal: Proposal) -> Proposal:
        name = proposal.name
        while name in (*self.knobs, *self.compiled.sizes, *self.compiled.modes, *self.taken) or self.usage.uses(name):
            name += "_"
        return replace(proposal, name=name)

    @cached_property
    def _hints(self) -> list[Proposal]:
        proposed = proposed_hints(self.reach, self.scope, self._baseline, self._threads is not None)
        return list(map(self._named, proposed))

    @cached_property
    def _blocks_per_sm(self) -> Proposal | None:
        if len(self.grid) != 1 or self.grid[0] is None or not strides_by_its_grid(self.reach):
            return None
        if attribute(self.reach.kernel.head, "__cluster_dims__"):
            return None
        return self._named(Proposal("BLOCKS_PER_SM", BLOCKS_PER_SM, "the grid of a grid-stride loop"))

    def _rules_of_hints(self) -> Iterator[tuple[str, str]]:
        named = {each.binding.split()[0]: each.name for each in self._hints}
        cap, least, unroll = (named.get(kind) for kind in (hints.MAX_REGISTERS, hints.MIN_BLOCKS, hints.UNROLL))
        if cap and self._threads:
            yield tidy(f"{cap} * ({self._threads}) <= {_REGISTERS_PER_SM}"), "registers in an SM"
        elif cap and unroll:
            yield f"{cap} > 0 or {unroll} == 0", "unrolling must leave registers for a block of any size"
        if least and (most := self.scope.expression(parts(attribute(self.reach.kernel.head, "__launch_bounds__"))[0])):
            yield tidy(f"{least} * ({most}) <= {_THREADS_PER_SM}"), "threads in an SM"
        if least and self.shared_bytes != "0" and names_in(self.shared_bytes) <= self.knobs.keys():
            yield tidy(f"{least} * ({self.shared_bytes}) <= {_SHARED_BYTES_PER_SM}"), "shared memory in an SM"

    def _bindings(self) -> list[d.Line]:
        """Only where the automatic choice would be wrong."""
        template = " ".join(self.compiled.template)
        # As a macro, a name such as `length` would break the compiler's own headers.
        sizes = (name for name in self.compiled.sizes if name not in self.compiled.template)
        rows = [d.Line(name, "macro" if name in self.reach.steering else "constant") for name in sizes]
        for name, knob in self.knobs.items():
            automatic = self.usage.automatic(name, template, derived=False)
            # Overriding a caller's only constant lets `mctl apply` find it.
            harmless = knob.binding == "launch" and automatic == "override" and len(self.usage.settings(name)) == 1
            if automatic != knob.binding and not (harmless and name not in self.reach.names):
                rows.append(d.Line(name, knob.binding))
        return rows
