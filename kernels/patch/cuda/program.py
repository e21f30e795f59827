"""The user's C++ program as it bears on one champion: its kernels, their device code and their constants."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ....records.base import Configuration
from ...cpp.declarations import Declaration
from ...cpp.literals import holds_value
from ...cpp.project_files import ProjectFiles
from ...languages.cuda.hints import fits_any_block, hint_edits
from ...target.model import Target
from ..expected_launch import Call, calls, kernel_names, launch_text, values_of
from .build import BuildFiles
from .champion import Champion
from .constants import Constant, DeviceCode, held_value
from .cpp_expressions import StaysError
from .launch_match import ShippedProgram, constants_of
from .launch_matching import match_site
from .launch_sites import WrittenLaunch, find_kernel
from .pending import PendingPatch


class UserProgram:
    """What the project holds of a target, and what a champion wants in its place. It edits nothing."""

    def __init__(
        self, folder: Path, files: ProjectFiles, base: Target, compared: Configuration, champion: Champion
    ) -> None:
        """`compared` is the configuration that the champion was measured against."""
        self.files, self.base, self.champion, self._compared = files, base, champion, compared
        self.written = {champion.names.get(name, name): name for name in champion.target.bindings}
        """The target file's name for each tuned name of the source."""
        self.patch = PendingPatch(folder, files.texts, base, {*base.bindings, *self.written})
        self.code = code = self.patch.code
        self.build = BuildFiles(folder, base, files.folders, code)
        self.old_calls, self.new_calls = list(calls(base)), list(calls(champion.target))
        self.kernels = {call.name: find_kernel(code, call, base.tree.main) for call in self.old_calls}
        visible = code.visible(base.tree.main)
        old = [each for kernel in self.kernels.values() for each in kernel.declarations]
        if not self.old_calls:
            old = code.kernels(kernel_names(base)[0], visible)
        self.old_code = self.new_code = DeviceCode(code, old, base.bindings.keys())
        self.roots = old
        if champion.is_rewrite:
            own = dict.fromkeys(champion.names.get(call.name, call.name) for call in self.new_calls)
            self.roots = [kernel for name in own for kernel in code.kernels(name, visible)]
            self.new_code = DeviceCode(code, self.roots, self.written)
        else:
            for declaration in list(self._hidden_constants()):
                self.old_code.users[declaration].update(old)
        self.shipped = self._read_shipped()
        self.constants = list(self._constants(self.new_code, champion.target, champion.params, champion.names))
        self.changed = list(filter(self._is_changed, self.constants))
        first = kernel_names(champion.target)[0]
        tuned = [each for each in self.roots if each.names[0] == champion.names.get(first, first)]
        self.hints = hint_edits(champion.target, tuned, champion.params)
        self.hinted = [each for each in tuned if any(map(each.span.holds, self.hints))]
        """The definitions that get the champion's hints."""

    def _hidden_constants(self) -> Iterator[Declaration]:
        """Of the parameters that no kernel or launch is seen to use, as when a macro pastes the name."""
        base, code = self.base, self.code
        sizes = [size for step in base.program.steps for _, size in step.sizes]
        launched = base.space.tuned_in([*sizes, *(value for call in self.old_calls for _, value in call.values)])
        for name in set(base.bound("macro", "override", "constant")).intersection(base.file.params) - {*launched}:
            if not self.old_code.constant(name, 0, None, is_derived=False):
                yield from (*code.macros(name, base.tree.texts), *code.declared(name, base.tree.texts))

    def _constants(
        self, device: DeviceCode, target: Target, params: Configuration, names: Mapping[str, str]
    ) -> Iterator[Constant]:
        values, before = values_of(target, params) | constants_of(target, params), values_of(target, target.baseline)
        for name in target.bound("macro", "override", "constant"):
            if name in values:
                own, is_derived = names.get(name, name), name in target.file.derived
                if found := device.constant(own, values[name], before.get(name), is_derived):
                    yield found

    def _read_shipped(self) -> ShippedProgram:
        """The source and the build say what they hold. The target file speaks only for what they do not."""
        base, defined = self.base, dict(self.build.defined)
        values = base.baseline | {name: value for name, value in self._compared.items() if name in base.baseline}
        self.held: set[str] = set()
        for each in self._constants(self.old_code, base, base.baseline, {}):
            held = held_value(each, {name: value for name, value in defined.items() if value is not None})
            defined[each.name] = each.value if held is None else held
            if each.name in values:
                values[each.name] = base.baseline[each.name] if held is None else held
                self.held.add(each.name)
            if not each.is_default and len(each.spans) == 1 == len(each.declarations):
                del defined[each.name]
        launched = (name for name in base.bound("macro") if name in values and name not in self.held)
        given = {name: values[name] for name in launched if not self.code.macros(name, base.tree.texts)}
        return ShippedProgram(self.code, base, values, given | defined)

    def is_given(self, constant: Constant) -> bool:
        """By the build, and not by the source."""
        return constant.is_default and (not constant.spans or constant.name in self.build.defined)

    def _is_changed(self, constant: Constant) -> bool:
        if constant.is_default and self.champion.is_rewrite and constant.name not in self.shipped.defined:
            return not constant.spans or not holds_value(constant.spans[0].text, constant.value)
        if constant.is_default and constant.name in self.shipped.defined:
            return self.shipped.defined[constant.name] != constant.value
        return not all(holds_value(each.text, constant.value) for each in constant.spans)

    def runs_the_baseline(self) -> bool:
        """The source holds the target's baseline, and so does a launch of each kernel that has any."""

        def is_exact(call: Call, site: WrittenLaunch) -> bool:
            try:
                return match_site(self.shipped, call, site, (), ()).is_exact
            except StaysError:
                return False

        launched = ((self.kernels[call.name], call) for call in self.old_calls if self.kernels[call.name].sites)
        is_launched = all(any(is_exact(call, site) for site in kernel.sites) for kernel, call in launched)
        return is_launched and not self.changed

    @cached_property
    def moves(self) -> bool:
        """Whether a launch that is not edited would be wrong for the champion."""

        def described(target: Target, found: Sequence[Call], params: Configuration) -> list[object]:
            texts = (launch_text(target, call, params).partition("`")[2].removeprefix(call.name) for call in found)
            return [*texts, *((call.arguments, call.qualifier) for call in found)]

        old = described(self.base, self.old_calls, self.shipped.values)
        new = described(self.champion.target, self.new_calls, self.champion.params)
        return bool(self.champion.condition) or old != new

    @property
    def hints_limit_the_block(self) -> bool:
        """Whether the hints may leave too few registers for a launch with a larger block."""
        return not all(fits_any_block(self.champion.target, each, self.champion.params) for each in self.hinted)

    def is_the_reference(self) -> bool:
        step = self.base.program.reference
        return step is not None and kernel_names(self.base)[step.kernel] in self.kernels
