"""One kernel of Inductor's as a plain Triton kernel, with the launch that Inductor's runtime would make."""

import ast
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from .generated import Declined

MAX_GRID_YZ = 65_535
_KINDS = ("pointwise", "reduction", "persistent_reduction", "split_scan", "template")
_GRIDS: Mapping[str, Sequence[tuple[str, str]]] = {
    "Grid1D": [("xnumel", "XBLOCK")],
    "Grid2D": [("xnumel", "XBLOCK"), ("ynumel", "YBLOCK")],
    "Grid2DWithYZOverflow": [("xnumel", "XBLOCK"), ("ynumel", "YBLOCK")],
    "Grid3D": [("xnumel", "XBLOCK"), ("ynumel", "YBLOCK"), ("znumel", "ZBLOCK")],
    "SplitScanGrid": [("r0_numel", "R0_BLOCK"), ("xnumel", "XBLOCK")],
    "MixOrderReductionGrid": [("xnumel", "RSPLIT_SIZE")],
    "FixedGrid": [],
}
"""For each dimension of a grid, the argument that gives its size and the block that divides it."""
_OPTIONS = {"signature", "device", "constants", "configs", "enable_fp_fusion", "disable_ftz"}
"""Any other entry of `triton_meta` must be off."""
_TILES = ("BLOCK_M", "BLOCK_N", "BLOCK_K", "GROUP_M")
_PRODUCT = {*_TILES, "EVEN_K", "USE_FAST_ACCUM", "ACC_TYPE", "ALLOW_TF32", "INDEX_DTYPE", "OUT_DTYPE"}
"""The constants of the templates for `mm` and `bmm`. Their persistent and scaled relatives have more."""


def _literal(node: ast.expr) -> Any:  # noqa: ANN401
    """Read a dictionary entry by entry. What is no literal stays a node."""
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {key.value: _literal(value) for key, value in pairs if isinstance(key, ast.Constant)}
    with suppress(ValueError):
        return ast.literal_eval(node)
    return node


class Kernel:
    """This is a kernel with its one set of sizes. Its constants in the rewrite all begin with `prefix`."""

    def __init__(self, name: str, prefix: str, source: str, config: Mapping[str, int], given: Sequence[object]) -> None:
        """`given` has the arguments of a launch, with None for those that are no literals."""
        self.name, self.prefix, self.config = name, prefix, dict(config)
        self._unknown = Declined(f"Inductor's kernel {name} is of a kind that mctl does not know.")
        *self._helpers, self._function = (each for each in ast.parse(source).body if isinstance(each, ast.FunctionDef))
        match self._function.decorator_list:
            case [ast.Call(func=ast.Attribute(attr=kind), keywords=keywords), _] if kind in _KINDS:
                self.kind = kind
                self.settings = {keyword.arg: _literal(keyword.value) for keyword in keywords}
            case _:
                raise self._unknown
        self.meta: dict[str, Any] = self.settings.get("inductor_meta", {})
        self._options: dict[str, Any] = self.settings.get("triton_meta", {})
        self.types: dict[str, str] = self._options.get("signature", {})
        self.grid_type = self.meta.get("grid_type", "")
        self._attributes = {node.attr for node in ast.walk(self._function) if isinstance(node, ast.Attribute)}
        self._arguments = [each.arg for each in self._function.args.args if each.arg not in self.config]
        self.sizes = self._sizes(given)
        self._check(given)
        self._fixed_grid = [size for size in given[len(self._arguments) :] if isinstance(size, int)]
        self.tiled: Sequence[Sequence[tuple[int, str]]] = self._tiled() if self.kind == "template" else []
        """Of a known template: for the grid's first dimensions, the sizes and blocks whose quotients multiply to it."""
        if self.tiled:
            self.config = {tile: self.sizes[tile] for tile in _TILES if tile in self.sizes} | self.config

    def _sizes(self, given: Sequence[object]) -> dict[str, int]:
        """Collect the whole numbers that the kernel is given, or sets at the top of its body."""
        values = dict(zip(self._arguments, given, strict=False))
        for statement in self._function.body:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                    values.setdefault(name, statement.value and _literal(statement.value))
                case _:
                    pass
        return {name: value for name, value in values.items() if isinstance(value, int)}

    def _check(self, given: Sequence[object]) -> None:
        parameters = {each.arg for each in self._function.args.args}
        scalars = [name for name in self._arguments if not self.types.get(name, "").startswith("*")]
        extra = given[len(self._arguments) :]
        if (
            self.grid_type not in _GRIDS
            or any(value for option, value in self._options.items() if option not in _OPTIONS)
            or self.settings.get("num_consumer_groups")
            or any("descriptor" in attribute for attribute in self._attributes)
            or self.config.keys() - parameters != {"num_warps", "num_stages"}
            or not {*scalars, *(size for size, _ in _GRIDS[self.grid_type])} <= self.sizes.keys()
            or len(given) != len(self._arguments) + (3 if self.grid_type == "FixedGrid" else 0)
            or not all(isinstance(size, int) for size in extra)
        ):
            raise self._unknown

    def _tiled(self) -> list[list[tuple[int, str]]]:
        """Recognise a matrix product or a convolution, and only if the formula gives the grid that Inductor gave."""
        sizes = self.sizes
        constants = {ast.unparse(each.target) for each in self._function.body if isinstance(each, ast.AnnAssign)}
        if not constants >= {"BLOCK_M", "BLOCK_N", "BLOCK_K"}:
            return []
        if sizes.keys() >= {"M", "N", "K", "GROUP_M", "EVEN_K"} and constants <= _PRODUCT:
            tiled = [[(sizes["M"], "BLOCK_M"), (sizes["N"], "BLOCK_N")]]
        elif sizes.keys() >= {"BATCH", "IN_C", "OUT_C", "OUT_H", "OUT_W", "GROUPS", "UNROLL"}:
            pixels = sizes["BATCH"] * sizes.get("OUT_D", 1) * sizes["OUT_H"] * sizes["OUT_W"]
            tiled = [[(pixels, "BLOCK_M")], [(sizes["OUT_C"], "BLOCK_N")]]
        else:
            return []
        grid = [math.prod(-(-size // sizes[block]) for size, block in factors) for factors in tiled]
        return tiled if grid == self._fixed_grid[: len(grid)] else []

    def constant(self, field: str) -> str:
        return f"{self.prefix}_{field.removeprefix('num_').upper() if field.startswith('num_') else field}"

    def definitions(self) -> list[ast.FunctionDef]:
        """Take the tiles out of the body, and rename the helpers, since two kernels may have different namesakes."""
        function, names = self._function, {helper.name: f"{helper.name}_{self.prefix}" for helper in self._helpers}
        function.name, function.decorator_list = self.name, function.decorator_list[-1:]
        for statement in [*function.body]:
            if isinstance(statement, ast.AnnAssign) and (tile := ast.unparse(statement.target)) in self.config:
                function.body.remove(statement)
                function.args.args.append(ast.arg(tile, statement.annotation))
        for node in (node for each in (*self._helpers, function) for node in ast.walk(each)):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
            elif isinstance(node, ast.FunctionDef):
                node.name = names.get(node.name, node.name)
        return [*self._helpers, function]

    def launch(self, arguments: Sequence[str]) -> str:
        """Write the statement that replaces `KERNEL.run(*arguments)`."""
        keywords = [f"{field}={self.constant(field)}" for field in self.config]
        if not self._options.get("enable_fp_fusion", True):
            keywords.append("enable_fp_fusion=False")
        if self._options.get("disable_ftz"):
            keywords.append("enable_reflect_ftz=False")
        if "device_assert" in self._attributes:  # Triton drops the check of an index unless it is told to debug.
            keywords += ["debug=True", "sanitize_overflow=False"]
        return f"{self.name}[{self._grid()}]({', '.join([*arguments[: len(self._arguments)], *keywords])})"

    def _grid(self) -> str:
        def blocks(size: int, block: str) -> str:
            return f"triton.cdiv({size}, {self.constant(block)})" if block in self.config else str(size)

        dimensions = [blocks(self.sizes[size], block) for size, block in _GRIDS[self.grid_type]]
        dimensions += [" * ".join(blocks(*factor) for factor in factors) for factors in self.tiled]
        dimensions += map(str, self._fixed_grid[len(self.tiled) :])
        if self.grid_type == "Grid2DWithYZOverflow":
            dimensions[1] = f"*split_over_y_and_z({dimensions[1]})"
        return f"({', '.join(dimensions)},)"
