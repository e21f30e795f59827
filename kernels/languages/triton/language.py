"""Triton's row in the table of languages, and how a target in it is read."""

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
from .model import TritonTarget
from .options import OPTIONS, UNLAUNCHABLE


class TritonUses(KernelUses):
    """A Triton kernel as the user's files launch it: with a grid, and with options."""

    options = OPTIONS
    unlaunchable = UNLAUNCHABLE
    must_be_read = ("num_warps", "num_stages")
    is_triton = True

    def not_passed(self) -> set[str]:
        return set_by_heuristics(self.function) or set()


class TritonReader(TileReader):
    """Reads a Triton target."""

    label = "Triton"
    model = TritonTarget
    uses = TritonUses
    where_options_go = f"Triton's options ({', '.join(OPTIONS)}) go under [params]"

    def completed(self, tables: dict[str, object]) -> dict[str, object]:
        """A launch gets the block that its warps make. Only the compile knows if Triton adds warps to it."""
        tables = super().completed(tables)
        named = (tables.get(key) for key in ("params", "derived"))
        tuned = any(isinstance(each, dict) and "num_warps" in each for each in named)

        def with_block(key: str, table: object) -> object:
            if isinstance(table, list):
                return [with_block(f"{key}[{index}]", each) for index, each in enumerate(table)]
            if not isinstance(table, dict) or (key == "check" and "kernel" not in table):
                return table
            for name in sorted(table.keys() & {"block", "shared_bytes", "cluster"}):
                self.fail(f"{key}.{name}", "Triton chooses this", "remove it, and put `num_warps` under [params]")
            return table | {"block": "32 * num_warps" if tuned else 128}

        return tables | {key: with_block(key, tables[key]) for key in ("launch", "check") if key in tables}

    def is_kernel(self, function: ast.FunctionDef) -> bool:
        return bool(function.decorator_list)

    def refuse_what_does_not_apply(self) -> None:
        super().refuse_what_does_not_apply()
        file = self.file
        for name, (usual, what) in UNLAUNCHABLE.items():
            if name in file.derived or any(each != usual for each in file.params.get(name, ())):
                key = f"{'derived' if name in file.derived else 'params'}.{name}"
                self.fail(key, f"{what} cannot be launched", "remove it")

    def wiring(self, function: ast.FunctionDef, arguments: Sequence[Argument], known: Collection[str]) -> Wiring:
        """From the kernel's text alone."""
        kernel, defaults, computed = function.name, parameters_of(function), set_by_heuristics(function)
        tuned = {*self.file.params, *self.file.derived}
        if overruled := sorted((computed or set()) & tuned):
            problem = f"@triton.heuristics sets `{overruled[0]}`, and its value would win"
            raise ValueError(problem, "remove one of the two")
        stated = (each for each in ast.walk(function.args) if isinstance(each, ast.arg))
        constants = {each.arg for each in stated if each.annotation and "constexpr" in ast.unparse(each.annotation)}
        constants |= {
            name for name, values in self.file.params.items() if len(values) == 1 and isinstance(values[0], str)
        }
        rest = list(arguments)
        passed: list[tuple[str, Argument]] = []
        named = [name for name in OPTIONS if name in tuned]
        positional: list[str] = []
        for name in (each for each in defaults if each not in (computed or ())):
            if name not in constants:
                positional.append(name)
            elif own := next((argument for argument in rest if argument.name == name), None):
                rest.remove(own)
                passed.append((name, own))
            elif name in known:
                named.append(name)
            elif defaults[name] is None and computed is not None:
                fix = f"add `{name}` to [params], [derived] or the shapes"
                raise ValueError(f"nothing gives `{name}`, a tl.constexpr of `{kernel}`, a value", fix)
        needed = [name for name in positional if (node := defaults[name]) is None or ast.unparse(node) != "None"]
        if not len(needed) <= len(rest) <= len(positional):
            problem = f"lists {len(rest)} arguments, and `{kernel}` takes {len(positional)}: ({', '.join(positional)})"
            raise ValueError(problem, "give one entry for each that is no tl.constexpr, in the order of the signature")
        return Wiring(kernel, (*passed, *zip(positional, rest, strict=False)), tuple(dict.fromkeys(named)))


class Triton(TileLanguage):
    """Triton, built by its own JIT and ptxas."""

    name = TritonReader.model.language
    label = TritonReader.label
    reader = TritonReader
    newest_tested = toolchain.NEWEST_TESTED
    toolchains = (Toolchain(name, label, f"{toolchain.__name__}:compile_with_triton", toolchain.identify),)

    def recognises(self, code: str) -> bool:
        """TileLang's code may use Triton's helpers, such as `triton.cdiv`."""
        return imports(code, "triton") and not imports(code, "tilelang")

    def package(self, python: str) -> Package:
        return toolchain.package(python)


def set_by_heuristics(function: ast.FunctionDef) -> set[str] | None:
    """None where the names cannot be read off the text. A heuristic that reads its own name needs it passed."""
    names: set[str] = set()
    for each in function.decorator_list:
        if isinstance(each, ast.Call) and ast.unparse(each.func).endswith("heuristics"):
            table = next(iter([*each.args, *(keyword.value for keyword in each.keywords)]), None)
            if not isinstance(table, ast.Dict) or not all(isinstance(key, ast.Constant) for key in table.keys):
                return None
            for key, rule in zip(table.keys, table.values, strict=True):
                read = {node.value for node in ast.walk(rule) if isinstance(node, ast.Constant)}
                names |= {str(key.value)} if isinstance(key, ast.Constant) and key.value not in read else set()
    return names
