"""Which configurations of a target the user's Python ships."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from ....records.base import Configuration, Value, describe, spell
from ....records.errors import InputError
from ...expr import Expression, ExpressionError
from ...target.key_types import parameter_value
from ...target.space import Space
from .uses import SPEED_ONLY, KernelUses, Setting
from .values import as_value

MAX_COMBINATIONS = 20_000


@dataclass
class Shipped:
    """The settings of a target's kernels on its timed shapes, as configurations of the target."""

    path: Path
    kernels: Sequence[KernelUses]
    """One for each launch of the target."""
    grids: Sequence[Sequence[Expression]]
    space: Space

    @cached_property
    def _settings(self) -> dict[int, list[list[Setting]]]:
        """By timed shape, and then by kernel."""
        timed = (index for index, shape in enumerate(self.space.shapes) if shape.timed)
        return {index: [self._of(kernel, index) for kernel in self.kernels] for index in timed}

    def _of(self, kernel: KernelUses, shape: int) -> list[Setting]:
        scope = kernel.scope(shape)
        found = [each for site in kernel.sites for each in kernel.settings(site, scope)]
        if found or kernel.autotune or not (kernel.sites or kernel.other_uses):
            return found or kernel.settings(None, scope)
        return [Setting(dict.fromkeys(kernel.names), None)]

    def unlisted(self, stated: Configuration) -> dict[str, list[Value]]:
        """What the program sets and the target does not name, with the values that it takes.

        `stated` holds the entries of [baseline] that are no parameters.
        """
        found: dict[str, list[Value]] = {}
        for number, kernel in enumerate(self.kernels):
            settings = [each for own in self._settings.values() for each in own[number] if not kernel.refusal(each)]
            for name in (each for each in kernel.names if each not in {*kernel.expressions, *kernel.unlaunchable}):
                values = list(dict.fromkeys(each.values[name] for each in settings))
                known = [each for each in (*values, stated.get(name)) if each is not None and _is_valid(each)]
                is_tuned = name in SPEED_ONLY or any(name in each.autotuned for each in settings)
                default = kernel.defaults.get(name)
                if name in stated or (set(known) - {default} and (is_tuned or len(values) == 1)):
                    found[name] = list(dict.fromkeys((*found.get(name, ()), *known)))
                elif name in kernel.must_be_read and values == [None]:
                    self._fail_unread([name], settings[0], kernel)
        return found

    def configurations(self, stated: Configuration, in_table: Sequence[Configuration]) -> list[Configuration]:
        """The first is the baseline. Raises InputError unless [baseline] states whatever cannot be read.

        Those `in_table` are known to be shipped, each on some shapes only, and are left out.
        """
        by_shape = {index: list(self._on_shape(index)) for index in self._settings}
        for index, found in by_shape.items():
            rest = [each for each in found if not any(each.items() <= other.items() for other in in_table)]
            by_shape[index] = rest or found
        complete = {
            index: _distinct([stated | each for each in found if self._lacks(stated | each) == []])
            for index, found in by_shape.items()
        }
        (first, own), *others = complete.items()
        if not own:
            lacking = min((self._lacks(stated | each) for each in by_shape[first]), key=len)
            kernel = next((each for each in self.kernels if lacking[0] in each.names), self.kernels[0])
            self._fail_unread(lacking, self._settings[first][self.kernels.index(kernel)][0], kernel)
        for index, found in others:
            if odd := [each for each in (*own, *found) if each not in own or each not in found]:
                self._fail_by_shape(first, index, odd[0])
        listed = self.space.values
        own = [{name: each[name] for name in listed} for each in own]
        own.sort(key=lambda each: sum(len(listed[name]) == 1 and each[name] not in listed[name] for name in listed))
        allowed = (each | stated for each in own if self.space.violation(each | stated) is None)
        return _distinct([next(allowed, own[0] | stated), *own])

    @property
    def callers(self) -> dict[Path, str]:
        """The SHA-256 of each file that launches the kernels."""
        return {site.module.path: site.module.digest for kernel in self.kernels for site in kernel.sites}

    def autotuned_beside(self, baseline: Configuration) -> list[Configuration]:
        """The other configurations that `@triton.autotune` may choose in place of the one that it was seen to."""
        found = [baseline]
        for kernel in self.kernels:
            for config in kernel.configs:
                values = {name: as_value(value) for name, value in config.items()}
                own = {name: each for name, each in values.items() if name in baseline and each is not None}
                if not kernel.refusal(Setting(values, None)) and all(map(_is_valid, own.values())):
                    found.append(baseline | own)
        return _distinct(found)[1:]

    def left_out(self) -> list[str]:
        """A sentence for each place that ships a configuration which cannot be measured."""
        notes: list[str] = []
        for kernel, settings in zip(self.kernels, next(iter(self._settings.values())), strict=True):
            for each in settings:
                unread = [name for name in kernel.expressions if name in self.space.values and name in each.values]
                if kernel.refusal(each):
                    notes.append(f"a configuration of {self._place(each, kernel)} cannot be launched by mctl")
                elif each.site and (unread := [name for name in unread if each.values[name] is None]):
                    notes.append(f"{self._place(each, kernel)} sets {', '.join(unread)} at run time")
        return list(dict.fromkeys(notes))

    def unverified(self) -> tuple[str, ...]:
        """The parameters to which some launch gives a value that cannot be read."""
        settings = [each for own in next(iter(self._settings.values())) for each in own]
        return tuple(name for name in self.space.values if any(each.values.get(name, 0) is None for each in settings))

    def _lacks(self, found: Configuration) -> list[str]:
        return [name for name in self.space.values if name not in found]

    def _on_shape(self, shape: int) -> Iterator[Configuration]:
        """They may lack names."""
        lists = [self._as_configurations(number, shape) for number in range(len(self.kernels))]
        reached = self.space.tuned_in(
            (*(each for kernel in self.kernels for each in kernel.expressions.values()), *itertools.chain(*self.grids))
        )
        no_choice = {n: values[0] for n, values in self.space.values.items() if len(values) == 1 or n not in reached}
        clash, any_fits = "", False
        for parts in itertools.islice(itertools.product(*lists), MAX_COMBINATIONS):
            joined = {name: value for part in parts for name, value in part.items()}
            if differing := [name for part in parts for name in part if part[name] != joined[name]]:
                clash = differing[0]
            else:
                any_fits = True
                yield no_choice | joined
        if not any_fits:
            problem = f"your program gives its kernels different values of `{clash}`, and here they share one"
            raise InputError.at(self.path, "launch", problem, "tune each kernel as a target of its own")

    def _as_configurations(self, number: int, shape: int) -> list[Configuration]:
        kernel, settings = self.kernels[number], self._settings[shape][number]
        if not (runnable := [each for each in settings if not kernel.refusal(each)]):
            what = kernel.refusal(settings[0])
            problem = f"{self._place(settings[0], kernel)} ships {what}, which cannot be launched"
            raise InputError.at(self.path, "kernel", problem, "tune a copy of the kernel that does without")
        found = [(each, self._solved(number, each, shape)) for each in runnable]
        differences = [self._difference(kernel, setting, params, shape) for setting, params in found]
        if all(differences):
            name, setting = differences[0] or "", found[0][0]
            problem = f"{self._place(setting, kernel)} ships {name} = {spell(setting.values[name] or 0)}, "
            problem += f"and the target gives it another value for {self.space.shapes[shape].label}"
            raise InputError.at(self.path, f"derived.{name}", problem, "correct it, or move it to [params]")
        return _distinct([params for (_, params), differs in zip(found, differences, strict=True) if not differs])

    def _solved(self, number: int, setting: Setting, shape: int) -> Configuration:
        """A parameter that reaches the kernel only through a formula or the grid is known if one value alone fits."""
        kernel, space = self.kernels[number], self.space
        given = {name: value for name, value in setting.values.items() if value is not None}
        known = [(each, given[name]) for name, each in kernel.expressions.items() if name in given]
        params = {each.text: value for each, value in known if each.text in space.values and _is_valid(value)}
        if setting.site and set(space.tuned_in(self.grids[number])) - params.keys():
            grids = kernel.grids(setting.site, kernel.scope(shape), given)
            axes = zip(self.grids[number], grids[0], strict=False) if len(grids) == 1 else ()
            known += ((each, size) for each, size in axes if size is not None)
        fitting: list[Configuration] = []
        if rest := [name for name in space.tuned_in(each for each, _ in known) if name not in params]:
            for each in space.variations(params, rest):
                with suppress(ExpressionError):
                    scope = kernel.scope(shape, each)
                    fitting += [each] if all(formula(scope) == value for formula, value in known) else []
        return params | {name: fitting[0][name] for name in rest if len({each[name] for each in fitting}) == 1}

    def _difference(self, kernel: KernelUses, setting: Setting, params: Configuration, shape: int) -> str | None:
        """A derived value that the setting contradicts. It is then another use of the kernel."""
        for name, formula in kernel.expressions.items():
            if name in self.space.derived and params.keys() >= set(self.space.tuned_in([formula])):
                with suppress(ExpressionError):
                    if setting.values.get(name) not in (None, formula(kernel.scope(shape, params))):
                        return name
        return None

    def _place(self, setting: Setting, kernel: KernelUses) -> str:
        is_call = setting.site and not setting.autotuned
        module, node = (setting.site.module, setting.site.call) if setting.site and is_call else (kernel.module, None)
        line = (node or kernel.autotune or kernel.function).lineno
        return f"{os.path.relpath(module.path, self.path.parent)}:{line}"

    def _fail_unread(self, names: Sequence[str], setting: Setting, kernel: KernelUses) -> NoReturn:
        listed = ", ".join(f"`{name}`" for name in names)
        problem = f"cannot read from {self._place(setting, kernel)} which {listed} your program runs"
        fix = f"say under [baseline] which {listed} you ship"
        raise InputError.at(self.path, ", ".join(f"baseline.{name}" for name in names), problem, fix)

    def _fail_by_shape(self, first: int, other: int, odd: Configuration) -> NoReturn:
        labels = " and ".join(self.space.shapes[index].label for index in (first, other))
        problem = f"your program runs {describe(odd)} on only one of {labels}, so no one baseline is what it ships"
        fix = "time only shapes that share a configuration, or write the program's formula under [derived]"
        raise InputError.at(self.path, "shapes", problem, fix)


def _is_valid(value: Value) -> bool:
    try:
        parameter_value(value)
    except ValueError:
        return False
    return True


def _distinct(found: Sequence[Configuration]) -> list[Configuration]:
    return list({frozenset(each.items()): each for each in found}.values())
