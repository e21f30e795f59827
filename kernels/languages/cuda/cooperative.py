"""Which of a target's launches are cooperative, where its file does not say.

That is settled once, for the baseline. A candidate must work with the kind of launch that the program makes.
"""

from dataclasses import replace

from ...cpp.names import kernel_parts
from ...cpp.project_files import Neighbours
from ...cpp.translation_unit import TranslationUnit
from ...target.steps import Step
from .features import waits_for_its_grid
from .model import CudaTarget
from .reachable import Reach
from .shipped import MAX_ENTRIES

_MARKS = ("this_grid", "grid_group", "LaunchCooperativeKernel")


def with_cooperative_launches(target: CudaTarget, is_rewrite: bool) -> CudaTarget:
    program, tree = target.program, target.tree
    is_open = any(step.table.cooperative is None for step in program.every_step)
    if not is_open or not any(mark in each for each in tree.texts.values() for mark in _MARKS):
        return target
    unit, notes = target.unit(), list[str]()

    def settled(step: Step) -> Step:
        name = kernel_parts(program.kernels[step.kernel])[1]
        if step.table.cooperative is not None or not (why := _reason(target, unit, name, is_rewrite)):
            return step
        notes.append(f"`{name}` is launched cooperatively, since {why}")
        return replace(step, cooperative=True)

    steps, reference = tuple(map(settled, program.steps)), program.reference and settled(program.reference)
    program = replace(program, steps=steps, reference=reference)
    return replace(target, program=program, notes=tuple(dict.fromkeys((*target.notes, *notes))))


def _reason(target: CudaTarget, unit: TranslationUnit, name: str, is_rewrite: bool) -> str | None:
    """The program's own launches decide, and the kernel's code only where none is found."""
    from .repository import Repository

    kernels = [each for each in unit.kernels if each.short_name == name]
    repository = Repository(Neighbours([unit.tree.main.parent, target.path.parent], MAX_ENTRIES))
    if sites := [] if is_rewrite else [site for each in kernels for site in repository.sites(each, unit)]:
        return next((f"{site.place} does so" for site in sites if site.is_cooperative), None)
    functions = (function for each in kernels for function in Reach(each, unit).functions)
    return "it waits for its whole grid" if any(map(waits_for_its_grid, functions)) else None
