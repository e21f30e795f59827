"""A call's tensors as a target's buffers and views, with their shapes and strides as formulas."""

import ast
import math
from collections.abc import Callable
from dataclasses import dataclass

from ....records.capture import Memory, SeenLaunch, Tensor, TritonCall
from .site import Site
from .sizes import Column, Sizes, product


def tensors_of(call: TritonCall) -> dict[str, Tensor]:
    return {name: each for name, each in call.arguments.items() if isinstance(each, Tensor)}


def span(tensor: Tensor) -> int:
    """In elements, from its first to its last."""
    steps = zip(tensor.shape, tensor.strides, strict=True)
    return 0 if 0 in tensor.shape else 1 + sum((size - 1) * stride for size, stride in steps)


def memory_of(launch: SeenLaunch, address: int) -> Memory | None:
    """A stretch starts at an aligned address, which may lie inside the stretch before it."""
    holding = (each for each in launch.memory if each.address <= address < each.address + each.size_bytes)
    return min(holding, key=lambda each: (each.address, each.size_bytes), default=None)


def groups_of(launch: SeenLaunch) -> list[tuple[str, ...]]:
    """The tensors that overlap, in the order of the signature. An empty tensor is in no group."""
    assert launch.call
    groups: dict[Memory | None, list[str]] = {}
    for name, tensor in tensors_of(launch.call).items():
        if span(tensor):
            groups.setdefault(memory_of(launch, tensor.address), []).append(name)
    return [tuple(names) for names in groups.values()]


@dataclass(frozen=True)
class Layout:
    """A layout holds one tensor's formulas."""

    axes: list[str]
    strides: list[str]
    shape: list[str]
    """That of a buffer which holds it: its own if it is contiguous, and otherwise flat."""


class Layouts:
    """This finds the formulas of all tensors. The text of the launch decides between sizes whose values are equal."""

    def __init__(self, sizes: Sizes, site: Site | None) -> None:
        self._sizes, self._site = sizes, site
        self._tensors = tensors_of(sizes.calls[0])
        self._axes: dict[str, list[str | None]] = {name: [None] * len(t.shape) for name, t in self._tensors.items()}
        for by_value in (False, True):
            for name in self._tensors:
                self._name_axes(name, by_value)
        self.of = {name: self._layout(name) for name in self._tensors}

    def _column(self, name: str, value: Callable[[Tensor], int]) -> Column:
        return self._sizes.column(lambda call: value(tensors_of(call)[name]))

    def _spellings(self, name: str, axis: int) -> list[str]:
        node = self._site and self._site.given.get(name)
        if not self._site or not node:
            return []
        names = self._site.axis_names(node, axis, len(self._axes[name]))
        return [
            *names,
            *(text for each in names if each.isidentifier() for text in self._site.spellings(ast.Name(each))),
        ]

    def _name_axes(self, name: str, by_value: bool) -> None:
        sizes, axes, twin = self._sizes, self._axes[name], self._twin(name)
        for axis in (at for at, found in enumerate(axes) if found is None):
            column, spellings = self._column(name, lambda t, at=axis: t.shape[at]), self._spellings(name, axis)
            found = sizes.spelled(spellings, column)
            held = (each for each in spellings if sizes.column(lambda call, n=each: call.variables.get(n)) == column)
            variable = next((each for each in held if each.isidentifier()), None)
            if not found and not variable and by_value and not twin and not sizes.fitted(column, axes):
                variable = self._same_axis_of_another(column, axis, len(axes))
            if not found and variable:
                found = sizes.proven(column) or sizes.add(variable, column)
                spellings += self._site.spellings(ast.Name(variable)) if self._site else []
            if not found and by_value:
                found = twin[axis] if twin else sizes.fitted(column, axes, self._uses)
            if not found and by_value:
                sizes.unnamed.append(found := sizes.add(f"{name}_{axis}", column))
            if found:
                axes[axis] = found
                sizes.by_spelling = {each: found for each in spellings if not each.isdigit()} | sizes.by_spelling

    def _same_axis_of_another(self, column: Column, axis: int, rank: int) -> str | None:
        """A variable that holds these lengths, and that was read from that axis of a tensor which is not passed."""
        sizes, ends = self._sizes, (f".shape[{axis}]", f".shape[{axis - rank}]")
        names = (name for name, value in self._site.assigned() if value.endswith(ends)) if self._site else ()
        unused = (name for name in names if name not in sizes.by_spelling)
        return next((n for n in unused if sizes.column(lambda call, n=n: call.variables.get(n)) == column), None)

    def _twin(self, name: str) -> list[str | None] | None:
        """For a tensor of which the text says nothing, the axes of another that always has its shape."""
        calls = [tensors_of(call) for call in self._sizes.calls]
        alike = (each for each in self._axes if all(call[each].shape == call[name].shape for call in calls))
        return None if any(self._axes[name]) else next((self._axes[e] for e in alike if all(self._axes[e])), None)

    def _uses(self, size: str) -> int:
        """Of two equal sizes, an axis is likelier the one that fewer tensors have yet, as in a matrix product."""
        return sum(size in axes for axes in self._axes.values())

    def _layout(self, name: str) -> Layout:
        sizes, first = self._sizes, self._tensors[name]
        axes = [each or "1" for each in self._axes[name]]
        usual = [product(axes[axis + 1 :]) for axis in range(len(axes))]
        strides, inner = list(usual), "1"
        columns = [self._column(name, lambda t, at=axis: t.strides[at]) for axis in range(len(axes))]
        is_contiguous = all(_is_contiguous(tensors_of(call)[name]) for call in sizes.calls)
        for axis in sorted(range(len(axes)), key=lambda at: (first.strides[at], -at)):
            column = columns[axis]
            if not (is_contiguous and sizes.gives(usual[axis], column)):
                multiples = (product([str(times), inner]) for times in range(1, 9))
                found = "0" if set(column) == {0} else next((e for e in multiples if sizes.gives(e, column)), None)
                strides[axis] = found or sizes.add(f"{name}_stride_{axis}", column)
            inner = product([strides[axis], axes[axis]]) if strides[axis] != "0" else inner
        count, spans = product(axes), self._column(name, span)
        if is_contiguous:
            return Layout(axes, strides, self._counted(axes, spans) or axes or ["1"])
        steps = (product([f"{size} - 1", stride]) for size, stride in zip(axes, strides, strict=True) if stride != "0")
        return Layout(axes, strides, [count if sizes.gives(count, spans) else " + ".join([*steps, "1"])])

    def _counted(self, axes: list[str], spans: Column) -> list[str] | None:
        """A flat shape, if the kernel is told the number of elements and nothing about some axis."""
        sizes = self._sizes
        told = [each for each in sizes.calls[0].arguments if sizes.columns.get(each) == spans]
        if len(axes) < 2 or not told or all(each in sizes.calls[0].arguments or each == "1" for each in axes):
            return None
        strided = (each for each in sizes.calls[0].arguments if "stride" in each.lower())
        return None if any(strided) or set(spans) == {1} else told[:1]

    def stride(self, parameter: str) -> str | None:
        """The formula of a scalar that is the stride of one of the tensors."""
        column = self._sizes.argument(parameter)
        node = self._site and self._site.given.get(parameter)
        texts = self._site.spellings(node) if self._site and node else []
        ranked: list[tuple[int, str]] = []
        for name, layout in self.of.items():
            tensor = ast.unparse(self._site.given[name]) if self._site and name in self._site.given else name
            for axis, formula in enumerate(layout.strides):
                places = (axis, axis - len(layout.strides))
                named = any(f"{tensor}.stride{way}" in texts for at in places for way in (f"({at})", f"()[{at}]"))
                is_alike = name.lower().removesuffix("_ptr") in parameter.lower().replace("stride", "")
                ranked.append((0 if named else 1 if is_alike else 2, formula))
        return next((each for _, each in sorted(ranked, key=lambda p: p[0]) if self._sizes.gives(each, column)), None)


def _is_contiguous(tensor: Tensor) -> bool:
    steps = enumerate(zip(tensor.shape, tensor.strides, strict=True))
    return all(size == 1 or stride == math.prod(tensor.shape[axis + 1 :]) for axis, (size, stride) in steps)


def is_stride(parameter: str, site: Site | None) -> bool:
    node = site and site.given.get(parameter)
    texts = site.spellings(node) if site and node else []
    return any(".stride(" in each for each in texts) or "stride" in parameter.lower()
