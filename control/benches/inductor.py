"""Taking the Triton kernels that Inductor made of the user's code, for the task to search."""

from collections.abc import Mapping
from dataclasses import replace

from ...kernels.pytorch.device import PyTorchDevice
from ...kernels.pytorch.inductor.rewrite import kernels_of
from ...kernels.pytorch.messages import Mode, Problem
from ...records.pytorch import Floor
from ...records.trial import Outcome
from ..task.pytorch_results import InductorSource

_FUNCTIONS: Mapping[Mode, str] = {"compile": "inductor:generated", "max-autotune": "inductor:generated_max_autotune"}
_LEAST_SECONDS = 5.0
_LEAST_HEADROOM = 0.02


def inductor_source(
    device: PyTorchDevice, problem: Problem, modes: Mapping[Mode, Outcome], floor: Floor | None, limit_s: float
) -> InductorSource:
    """From the faster of the compiled modes."""
    mode = min(_FUNCTIONS, key=lambda each: modes[each].cost)
    if len(problem.shapes) > 1:
        return InductorSource(why_not="they are made for one shape, and the target has several")
    if modes[mode].status != "ok":
        return InductorSource(why_not="`torch.compile` gave no result")
    if floor and min(each.cost for each in modes.values()) < (1 + _LEAST_HEADROOM) * floor.time_ms:
        return InductorSource(why_not=f"the baseline is within {_LEAST_HEADROOM:.0%} of the card's ceiling")
    if limit_s < _LEAST_SECONDS:
        return InductorSource(why_not="no time was left")
    times = device.kernels(replace(problem.original, mode=mode), 0)
    generated = device.ask(problem.original, _FUNCTIONS[mode], limit_s)
    device.unload(problem.original)  # A process that has compiled is no longer plain eager.
    if isinstance(generated, Outcome):
        return InductorSource(why_not=generated.detail)
    if isinstance(found := kernels_of(problem, generated, times), str):
        return InductorSource(why_not=f"{found[:1].lower()}{found[1:].rstrip('.')}".replace("inductor", "Inductor"))
    params = {name: [*values] for name, values in found.params.items()}
    return InductorSource.model_validate(
        {"text": found.text, "tables": {"params": params, "restrictions": [*found.restrictions]}}
    )
