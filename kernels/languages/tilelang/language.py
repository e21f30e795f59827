"""TileLang's row in the table of languages, and how a target in it is read."""

import ast
from collections.abc import Collection, Sequence

from ...compile.messages import Toolchain
from ...target.argument_schema import Argument
from ..tiles.environments import Package
from ..tiles.model import Wiring
from ..tiles.reader import TileLanguage, TileReader, imports
from ..tiles.syntax import parameters_of
from ..tiles.uses import KernelUses
from . import toolchain
from .model import TileLangTarget

_SIZES = ("grid", "block", "shared_bytes", "cluster")


class TileLangUses(KernelUses):
    """A TileLang function as the user's files call it."""

    def not_passed(self) -> set[str]:
        """Its tensors."""
        stated = (each for each in ast.walk(self.function) if isinstance(each, ast.AnnAssign | ast.arg))
        annotated = (each for each in stated if each.annotation and "Tensor" in ast.unparse(each.annotation))
        tensors = {each.arg if isinstance(each, ast.arg) else ast.unparse(each.target) for each in annotated}
        return {name for name, default in parameters_of(self.function).items() if default is None and name in tensors}


class TileLangReader(TileReader):
    """Reads a TileLang target."""

    label = "TileLang"
    model = TileLangTarget
    uses = TileLangUses
    where_options_go = "TileLang takes `pass_configs` and `compile_flags` in @tilelang.jit"

    def completed(self, tables: dict[str, object]) -> dict[str, object]:
        """With a launch that stands for those that the program makes."""
        tables = super().completed(tables)
        check = tables.get("check")
        given = [f"check.{each}" for each in _SIZES if isinstance(check, dict) and each in check]
        for key in ["launch"] if "launch" in tables else given:
            self.fail(key, "a TileLang program holds its own launches", "remove it")
        launch = {"grid": 1, "block": 1}
        reference = {"check": check | launch} if isinstance(check, dict) and "kernel" in check else {}
        return tables | {"launch": launch} | reference

    def is_kernel(self, function: ast.FunctionDef) -> bool:
        return True  # One with no decorator may return a program.

    def wiring(self, function: ast.FunctionDef, arguments: Sequence[Argument], known: Collection[str]) -> Wiring:
        """Only the program knows its tensors and its open sizes, so it is offered every argument and every size."""
        for name in (each.name for each in arguments if each.is_pointer):
            raise ValueError(f"`{name}` has no data of its own", "TileLang takes whole tensors: give it a `shape`")
        own = (each.arg for each in (*function.args.args, *function.args.kwonlyargs))
        names = dict.fromkeys((*(each for each in own if each in known), *self.space.shapes[0].sizes, "sm_count"))
        passed = {each.name: each for each in arguments}
        return Wiring(function.name, tuple(passed.items()), tuple(each for each in names if each not in passed))


class TileLang(TileLanguage):
    """TileLang, lowered to CUDA by its own compiler, and built by nvcc."""

    name = TileLangReader.model.language
    label = TileLangReader.label
    reader = TileLangReader
    newest_tested = toolchain.NEWEST_TESTED
    toolchains = (
        Toolchain(
            name,
            label,
            f"{toolchain.__name__}:compile_with_tilelang",
            toolchain.identify,
            "TileLang {release} with nvcc",
        ),
    )

    def recognises(self, code: str) -> bool:
        return imports(code, "tilelang")

    def package(self, python: str) -> Package:
        return toolchain.package(python)
