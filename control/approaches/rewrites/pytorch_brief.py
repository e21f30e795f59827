"""What a brief says of a PyTorch problem: its source and what running it has shown, and none of its data."""

from collections import Counter
from collections.abc import Iterator

from ....kernels.pytorch.forms import flatten, form_text, parsed
from ....kernels.pytorch.messages import Call, TensorType
from ....ledger import Ledger
from ....records.base import describe
from ....records.task import Task
from ...task.formatting import score_text
from ...task.pytorch_results import PyTorchResults, results_of
from .brief_text import fenced, listed

MAX_WEIGHTS = 30
_WORK = {"memory": "reads and writes", "arithmetic": "products"}


def of_pytorch(ledger: Ledger, task: Task) -> dict[str, str]:
    results, champion = results_of(ledger, task.id), ledger.champion(task.id)
    assert results is not None
    original, code = results.problem.original, results.served[champion.id].code
    last = ledger.diagnoses(task.id)[-1:]
    kernels = [
        f"`{each.name}`: {score_text(each.time_ms, 'time')}, launches: {each.launches}"
        for each in results.report.kernels
    ]
    source = fenced("python", code.text) if code.text != original.text else "It is the code above."
    return {
        "contract": _contract(results),
        "original": fenced("python", original.text),
        "terms": listed([*_terms(task, results)]),
        "score": f"{score_text(champion.score, 'time')} at {describe(champion.params)}",
        "champion": source + (f"\n\nIts kernels, on {results.report.shape}:\n\n{listed(kernels)}" if kernels else ""),
        "diagnosis": listed([f"{each.root_cause} {each.recommendation}" for each in last]),
    }


def _contract(results: PyTorchResults) -> str:
    name = results.problem.original.name
    if results.facts.training is None:
        return f"Define a function `{name}` that takes the same arguments, and returns the same."
    return f"Define `class ModelNew(nn.Module)`, with the constructor, the parameters and the results of `{name}`."


def _terms(task: Task, results: PyTorchResults) -> Iterator[str]:
    facts = results.facts
    yield f"This is torch {facts.torch}, with {f'Triton {facts.triton}' if facts.triton else 'no Triton'}."
    yield f"{results.report.settings}."
    for shape, call in zip(task.plan.shapes, facts.calls, strict=True):
        result = form_text(parsed(call.returns), [*map(_type_text, call.outputs)])
        yield f"On {shape.label}, it takes {_arguments_text(call)}, and returns {result}."
    if weights := [f"`{name}` {_type_text(each)}" for name, each in facts.weights.items()]:
        more = " and others" if len(weights) > MAX_WEIGHTS else ""
        yield f"Its weights are {', '.join(weights[:MAX_WEIGHTS])}{more}."
    if facts.changed_weights:
        yield f"It updates {', '.join(f'`{name}`' for name in facts.changed_weights[:MAX_WEIGHTS])}, and so must you."
    for each in results.report.modes:
        yield (
            f"In mode {each.mode} it takes {score_text(each.time_ms, 'time')}."
            if each.time_ms
            else f"Mode {each.mode} gave no result."
        )
    if floor := results.report.floor:
        yield f"At the card's ceiling, its {_WORK[floor.bound_by]} would take {score_text(floor.time_ms, 'time')}."
    if task.request.lower_precision:
        yield "The user allows lower precision, within the tolerance."


def _arguments_text(call: Call) -> str:
    leaves = [*map(_type_text, call.arguments)]
    for place, count in Counter(flatten(parsed(call.takes or "()"), is_result=False)[1]).items():
        if count > 1:
            leaves[place] += f" (tensor {place + 1}, the same wherever it stands)"
    match parsed(call.takes or "None"):
        case (tuple(forms), dict(keywords)):
            named = (f"{name}={form_text(form, leaves)}" for name, form in keywords.items())
            return ", ".join([*(form_text(form, leaves) for form in forms), *named])
        case _:
            return ", ".join(leaves)


def _type_text(value: object) -> str:
    if isinstance(value, TensorType):
        return f"{value.dtype}{list(value.shape)} with strides {list(value.strides)}"
    return repr(value)
