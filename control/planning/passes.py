"""The passes of a plan: the evidence that each owes, and how the task's trials are divided among them."""

from collections.abc import Sequence

from ...records.device import CacheState
from ...records.plan import COMPARISON, CONTROLS, PROFILE, SWEEP, Budget, EvidenceItem, PlannedPass, TaskRequest
from ..task.verdict import BAND, BLOCKS

# A model search needs about this many trials to settle, and each pass pays for a confirmation.
PASS_TRIALS = 100

_STATIC = EvidenceItem(key="static", level="L0", description="restrictions hold, and the launch fits the device")
_COMPILE = EvidenceItem(key="compile", level="L1", description="a cubin, with its registers, spills and shared memory")
_CHECK = EvidenceItem(key="check", level="L2", description="outputs match the reference")
_TIME = EvidenceItem(key="time", level="L3", description="kernel time on a GPU")
_END_TO_END = EvidenceItem(key="end_to_end", level="L4", description="your own benchmark does not regress")
_CEILING = EvidenceItem(
    key="ceiling", level="L3", description="its time is possible on this card, and the same on new data"
)
_PROBED = (
    EvidenceItem(key="unseen", level="L2", description="on probes of other sizes and data, it does as the baseline"),
    EvidenceItem(key="precision", level="L2", description="its error is like the baseline's, or the user consented"),
)


def _not_run(why: str, *items: EvidenceItem) -> tuple[EvidenceItem, ...]:
    return tuple(item.replace(status="not_run", detail=why) for item in items)


def measured_evidence(reference: str, shapes: int, l2: CacheState, end_to_end: bool) -> tuple[EvidenceItem, ...]:
    where = "the one shape" if shapes == 1 else f"all {shapes} shapes"
    check = f"outputs match {reference} on {where}; inputs and guard bands are untouched"
    confirm = f"the finalist beats the champion by over {BAND:.0%} in {BLOCKS} fresh paired blocks"
    return (
        _STATIC,
        _COMPILE,
        EvidenceItem(key="proof", level="L2", description="the check can fail: it rejects all zeros and a no-op"),
        EvidenceItem(key="check", level="L2", description=check),
        *_PROBED,
        EvidenceItem(key="time", level="L3", description=f"the baseline and each correct candidate timed, {l2} L2"),
        EvidenceItem(key="confirm", level="L3", description=confirm),
        EvidenceItem(key="sanitizer", level="L2", description="compute-sanitizer finds no bad access in the finalist"),
        *((_END_TO_END,) if end_to_end else _not_run("the target names no benchmark", _END_TO_END)),
    )


def compile_only_evidence() -> tuple[EvidenceItem, ...]:
    return (_STATIC, _COMPILE, *_not_run("a compile-only task launches nothing", _CHECK, _TIME, _END_TO_END))


def replayed_evidence() -> tuple[EvidenceItem, ...]:
    recorded = EvidenceItem(key="time", level="L3", description="recorded times, read from the file")
    confirm = EvidenceItem(key="confirm", level="L3", description="fresh paired timings")
    return (recorded, *_not_run("a replay runs nothing", _COMPILE, _CHECK, confirm, _END_TO_END))


def _with_controls(items: tuple[EvidenceItem, ...]) -> tuple[EvidenceItem, ...]:
    effect = EvidenceItem(key="effect", level="L1", description="the controls took effect: the cubin's code changed")
    return *items[:2], effect, *items[2:]


def _of_baseline(items: tuple[EvidenceItem, ...]) -> tuple[EvidenceItem, ...]:
    """For a task with no candidate."""
    return tuple(
        item for item in items if item.key not in ("unseen", "precision", "confirm", "sanitizer", "end_to_end")
    )


def rewrite_evidence(items: tuple[EvidenceItem, ...], measured: bool) -> tuple[EvidenceItem, ...]:
    """From what the task's first pass owes."""
    owed = tuple(item for item in items if item.key != "effect")
    if not measured:
        return owed
    last = (*_PROBED, _CEILING, *_not_run("a rewrite is not in your build until it is applied", _END_TO_END))
    return *(item for item in owed if item.key not in {each.key for each in last}), *last


def seeks_table(request: TaskRequest, passes: Sequence[PlannedPass], timed_shapes: int, valid: int) -> bool:
    """Of a task that scores by time."""
    return request.table and timed_shapes > 1 and valid > 1 and passes[0].approach == SWEEP


def schedule(
    request: TaskRequest, budget: Budget, owed: tuple[EvidenceItem, ...], valid: int, measured: bool, controls: bool
) -> tuple[PlannedPass, ...]:
    """A long measured search runs in several passes, so that the trend rules can end it once the gains have."""
    if request.profile:
        return (PlannedPass(approach=PROFILE, trials=1, expected_evidence=_of_baseline(owed)),)
    if request.compare is not None:
        return (PlannedPass(approach=COMPARISON, trials=budget.trials, expected_evidence=owed),)
    budget = budget.replace(trials=max(1, budget.trials // request.shares))
    if controls:
        last = PlannedPass(approach=CONTROLS, trials=budget.trials, expected_evidence=_with_controls(owed))
        if valid <= 1 or budget.passes == 1 or budget.trials < 4:
            return (last,)
        return PlannedPass(approach=SWEEP, trials=min(budget.trials // 2, PASS_TRIALS), expected_evidence=owed), last
    exhaustive = request.strategy == "exhaustive" or (request.strategy == "auto" and valid <= budget.trials)
    count = max(1, min(budget.passes, budget.trials // PASS_TRIALS)) if measured and not exhaustive else 1
    ends = (budget.trials * number // count for number in range(1, count + 1))
    return tuple(PlannedPass(approach=SWEEP, trials=end, expected_evidence=owed) for end in ends)
