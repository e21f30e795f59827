"""What the question of an apply says about its rechecks, and which of their own questions a yes to it answers."""

from collections.abc import Iterator, Sequence

from ...records.approval import Action
from ...records.plan import Plan


def recheck_actions(plans: Sequence[Plan]) -> list[Action]:
    """The plans are of the files before the patch, which may change a kernel's flags and its launch."""
    kernels = [plan for plan in plans if plan.has_kernel]
    classes = {kind for plan in kernels if plan.question for kind in plan.question.classes}
    names = [plan.kernel for plan in kernels]
    bound = f"one task for each kernel, {sum(plan.budget.minutes for plan in kernels):g} min in all"
    compiles = Action(
        kind="compile",
        command=("compile", *names),
        why="build each kernel from the patched files, to check them again",
        risk="writes only to the cubin cache",
        bound=bound,
    )
    launches = Action(
        kind="benchmark",
        command=("cuLaunchKernel", *names),
        why="check and time each kernel again, and take the patch back if one fails",
        risk="a faulty kernel can crash or stall its worker, which is then killed; no GPU setting is changed",
        bound=bound,
    )
    spelled = (each.replace(why=f"to check the files again, {each.why}") for plan in plans for each in _spelled(plan))
    return [*(each for each in (compiles, launches) if each.kind in classes), *dict.fromkeys(spelled)]


def is_covered(plan: Plan, shown: Sequence[Action]) -> bool:
    """Whether the recheck of the patched files runs only what was shown. A rewrite may bring a command of its own."""
    commands = {(each.kind, each.command) for each in shown}
    classes = plan.question.classes if plan.question else ()
    return {kind for kind, _ in commands}.issuperset(classes) and all(
        (each.kind, each.command) in commands for each in _spelled(plan)
    )


def _spelled(plan: Plan) -> Iterator[Action]:
    """The actions that are shown word for word: all but a kernel's own compiles and launches."""
    for action in plan.question.actions if plan.question else ():
        if not (plan.has_kernel and action.kind in ("compile", "benchmark")):
            yield action
