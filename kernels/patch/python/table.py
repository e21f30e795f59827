"""The edits that put a table by shape into a Triton or TileLang program: a chain of guards at each launch."""

import ast
import itertools
from dataclasses import replace
from pathlib import Path

from ....records.base import Configuration
from ...languages.tiles.model import TileTarget
from ...languages.tiles.modules import Module
from ..changes import Patch
from ..table import GuardedTable
from .edits import Alternative, PythonEdits, UnfinishedError, chained
from .launch import Launch, kernels_of, launches_of
from .parameters import guarded_launch


def python_table_patch(folder: Path, target: TileTarget, table: GuardedTable, old: Configuration) -> Patch:
    """Reads, and writes nothing. `old` is what the table was compared with."""
    edits, old, kernels = PythonEdits(folder), target.baseline | old, kernels_of(folder, target)
    chains: dict[Launch, list[Alternative | None]] = {}
    for step, kernel in enumerate(kernels):
        place, name = edits.place(kernel.module, kernel.function), kernel.function.name
        try:
            if sum(each.function is kernel.function for each in kernels) > 1:
                raise UnfinishedError("the target launches it twice, and your launches cannot be told apart")
            for launch in (each for each in launches_of(edits, target, kernel, step, old) if each.settings):
                place = launch.place
                found = [guarded_launch(launch, old | each.params, each.condition) for each in table.choices]
                chains[launch] = found
                if alternatives := [each for each in found if each]:
                    _write(edits, launch, table, alternatives)
        except UnfinishedError as error:
            edits.to_do.append(f"{place}: run `{name}` with the table. It was not edited, since {error}.")
    if not edits.to_do and not any(map(any, chains.values())):
        place = edits.place(kernels[0].module, kernels[0].function)
        edits.to_do.append(f"{place}: no launch of it was found that runs the problem that was tuned.")
    guards = {tuple(each and tuple(each.guards) for each in found) for found in chains.values()}
    is_whole = len(guards) == 1 and len({each.kernel for each in chains}) == len(kernels)
    if len(kernels) > 1 and not is_whole and not edits.to_do:
        places = ", ".join(each.place for each in chains)
        edits.to_do.append(f"{places}: put these launches under the same guards, since they work together.")
    patch = edits.sources()
    return replace(patch, changes=(*patch.changes, *filter(None, [table.stated_in(target)])))


def _write(edits: PythonEdits, launch: Launch, table: GuardedTable, alternatives: list[Alternative]) -> None:
    module, torch = launch.module, edits.library(launch.module, "torch")
    card = [f"{torch}.cuda.is_available()", f"{torch}.cuda.get_device_name() == {_quoted(table.card)}"]
    shared = [each for each in alternatives[0].guards if all(each in other.guards for other in alternatives)]
    shared = shared if len(alternatives) > 1 else []
    own = [each._replace(guards=[test for test in each.guards if test not in shared]) for each in alternatives]
    edits.replace(module, chained(module, launch.site.call, own, _free_name(module), [*card, *shared], table.remark))


def _quoted(text: str) -> str:
    written = ast.unparse(ast.Constant(text))
    return f'"{text}"' if written == f"'{text}'" and '"' not in text else written


def _free_name(module: Module) -> str:
    return next(name for count in itertools.count() if (name := "has_table" + "_" * count) not in module.text)
