"""What Inductor generates for one call of the user's code. `kernels/pytorch/inductor/` makes a rewrite of it.

The compiled graph is watched while it runs, so nothing here depends on how Dynamo names or orders its inputs.
"""

from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch  # pyright: ignore[reportMissingImports]

from ..forms import flat_call, flatten
from ..messages import COMPILE_MODES


class _Declined(Exception):
    """Its argument says why no rewrite can be made."""


def generated(original: Callable[..., Any], arguments: Sequence[Any], /, **keywords: object) -> dict[str, Any] | str:
    """Return the fields of a `Generated`, or else a sentence on why there are none."""
    return _generated(original, arguments, keywords, COMPILE_MODES["compile"])


def generated_max_autotune(
    original: Callable[..., Any], arguments: Sequence[Any], /, **keywords: object
) -> dict[str, Any] | str:
    return _generated(original, arguments, keywords, COMPILE_MODES["max-autotune"])


def _generated(
    original: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, object], mode: str
) -> dict[str, Any] | str:
    try:
        return _watch(original, arguments, keywords, mode)
    except _Declined as declined:
        return str(declined)
    except (ImportError, AttributeError):
        return f"mctl cannot read what the Inductor of torch {torch.__version__} generates."


def _watch(
    original: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, object], mode: str
) -> dict[str, Any]:
    from torch._dynamo.exc import Unsupported, UserError  # pyright: ignore[reportMissingImports]
    from torch._inductor.output_code import CompiledFxGraph  # pyright: ignore[reportMissingImports]
    from torch._inductor.runtime.hints import TRITON_MAX_BLOCK  # pyright: ignore[reportMissingImports]
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner  # pyright: ignore[reportMissingImports]

    run_graph, run_kernel = CompiledFxGraph.__call__, CachingAutotuner.run
    calls, launched = [], []

    def graph_ran(graph: object, inputs: Sequence[Any]) -> Sequence[Any]:
        given = list(inputs)  # The graph empties the list.
        launched.clear()
        outputs = run_graph(graph, inputs)
        calls.append((graph, given, list(outputs)))
        return outputs

    def kernel_ran(kernel: object, *given: object, **keywords: object) -> object:
        launched.append(kernel)
        return run_kernel(kernel, *given, **keywords)

    torch.compiler.reset()
    try:
        with patch.object(CompiledFxGraph, "__call__", graph_ran), patch.object(CachingAutotuner, "run", kernel_ran):
            result = torch.compile(original, mode=mode, fullgraph=True, dynamic=False)(*arguments, **keywords)
    except (Unsupported, UserError) as error:
        raise _Declined("torch.compile cannot make one graph of the whole call.") from error
    if not calls:
        raise _Declined("Inductor generated no code for the call.")
    graph, inputs, outputs = calls[-1]  # Any before it are those that max-autotune tried out.

    module = isinstance(original, torch.nn.Module)
    takes, leaves = flat_call(arguments, keywords)
    sources = [*enumerate(leaves), *(_weights(original) if module else ())]
    origins = [_source(tensor, sources) for tensor in inputs]
    returns, returned, _ = flatten(result, is_result=True)
    return {
        "wrapper": graph.source_code,
        "configs": {each.inductor_meta.get("kernel_name", ""): _config(each) for each in launched if each.launchers},
        "max_blocks": {f"{axis}BLOCK": size for axis, size in TRITON_MAX_BLOCK.items()},
        "module": type(original).__name__ if module else None,
        "arguments": [_described(argument) for argument in leaves],
        "is_flat": not takes,
        "weights": {
            name: _described(each) for name, each in zip(origins, inputs, strict=True) if isinstance(name, str)
        },
        "inputs": origins,
        "outputs": [_output(tensor, outputs) for tensor in returned],
        "returns": repr(returns),
    }


def _weights(module: torch.nn.Module) -> list[tuple[str, Any]]:
    """List the parameters and buffers, and the tensors that are plain attributes."""
    plain = [
        (f"{path}.{name}".lstrip("."), value)
        for path, part in module.named_modules()
        for name, value in vars(part).items()
        if isinstance(value, torch.Tensor)
    ]
    return [*module.named_parameters(), *module.named_buffers(), *plain]


def _described(argument: object) -> dict[str, Any] | str:
    if isinstance(argument, torch.Tensor):
        tensor: Any = argument
        dtype = str(tensor.dtype).removeprefix("torch.")
        return {"dtype": dtype, "shape": list(tensor.shape), "strides": list(tensor.stride())}
    if argument is None or type(argument) in (bool, int, float, str):
        return repr(argument)
    raise _Declined("An argument is neither a tensor nor a plain value.")


def _source(tensor: object, sources: Sequence[tuple[int | str, Any]]) -> int | str:
    places = [place for place, value in sources if value is tensor]
    if len(places) != 1 or not isinstance(tensor, torch.Tensor):
        raise _Declined("Inductor's code reads a value that is not exactly one of the arguments and weights.")
    return places[0]


def _output(tensor: object, outputs: Sequence[Any]) -> int:
    places = [place for place, value in enumerate(outputs) if value is tensor]
    if not places:
        raise _Declined("The call returns a value that Inductor's code does not make, such as a view of an argument.")
    return places[0]


def _config(kernel: Any) -> dict[str, int]:  # noqa: ANN401
    """Say how a kernel was launched. After its first run, an autotuner keeps only the launcher that won."""
    config = kernel.launchers[0].config
    numbers = {field: value for field, value in config.kwargs.items() if type(value) is int}
    return {**numbers, "num_warps": config.num_warps, "num_stages": config.num_stages}
