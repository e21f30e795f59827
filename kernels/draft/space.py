"""What a draft proposes to search: its parameters, their values and bindings, the restrictions and the baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ...records.base import describe
from ..cpp.binding import Usage
from ..languages.cuda.reachable import Reach
from ..languages.cuda.scope import FunctionScope
from ..languages.cuda.tunable_names import Knob, values_for
from . import document as d
from .compiled import CompiledIn
from .restrictions import restrictions_for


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

    def sections(self) -> list[str]:
        """The first is a key of the file's top table, and the others are tables. Some may be empty."""
        knobs, block, compiled = self.knobs, self.block, self.compiled
        values = {name: values_for(each, block, len(knobs) - 1) for name, each in knobs.items()}
        baseline = {name: each.baseline for name, each in knobs.items()}
        rules = restrictions_for(self.reach.kernel, self.scope, block, values, baseline, self.asserted)
        about = "Chosen by name and use. A value that changes the result fails the check." if knobs else ""
        if compiled.left:
            about += f" Not tuned, since they may change the problem: {describe(compiled.left)}."
        params = [d.Line(name, values[name], each.origin) for name, each in knobs.items()]
        params += (d.Line(name, [d.BLANK], "the value that you ship; not tuned") for name in compiled.modes)
        shipped = [
            d.Line(name, each.baseline) if each.is_shipped else d.Line(name, d.BLANK, "the value that you ship")
            for name, each in knobs.items()
        ]
        options = [] if knobs else [d.Line("registers", ["", "--maxrregcount=32", "--maxrregcount=64"])]
        return [
            d.texts("restrictions", rules) if rules else "",
            d.table("params", params, about.strip()),
            d.table("options", options, "" if knobs else "Nothing in the source looks like a tuning parameter."),
            d.table("baseline", shipped),
            d.table("bind", self._bindings()),
        ]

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
