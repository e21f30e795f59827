"""The file that holds the user's code, Inductor's kernels, and a module or function that launches them."""

import ast
import builtins
import keyword
import symtable
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ValidationError

from ..forms import form_text, parsed
from ..messages import KernelTime, Problem, TensorType
from .generated import Declined, Generated
from .kernel import MAX_GRID_YZ
from .values import values_of
from .wrapper import UNKNOWN, Wrapper

_LEAVES = (  # A tensor that is given twice is one leaf, as in a form.
    "leaves = tree_leaves((arguments, keywords))",
    "leaves = [*{id(each) if torch.is_tensor(each) else object(): each for each in leaves}.values()]",
)
NOTICEABLE = 0.03
"""Below this share of a call's time, even a large gain in one kernel is lost in the noise of the whole."""
_IMPORTS = {
    "shallow_copy": "from copy import copy as shallow_copy",
    "math": "import math",
    "inf": "from math import inf",
    "nan": "from math import nan",
    "torch": "import torch",
    "triton": "import triton",
    "tl": "import triton.language as tl",
    "assert_size_stride": "from torch._C._dynamo.guards import assert_size_stride",
    "tree_leaves": "from torch.utils._pytree import tree_leaves",
    "triton_helpers": "from torch._inductor.runtime import triton_helpers",
    "libdevice": "from torch._inductor.runtime.triton_helpers import libdevice",
    "tl_math": "from torch._inductor.runtime.triton_helpers import math as tl_math",
}
_HELPERS = {
    "aten": "aten = torch.ops.aten",
    "reinterpret_tensor": """\
def reinterpret_tensor(tensor, shape, strides, offset=0):
    return tensor.as_strided(shape, strides, tensor.storage_offset() + offset)""",
    "bias_addmm": """\
def bias_addmm(bias, left, right, **keywords):
    # Given one row, cuBLASLt adds it in the product's own kernel.
    return torch.addmm(bias[0] if bias.stride(0) == 0 or len(bias) == 1 else bias, left, right, **keywords)""",
    "split_over_y_and_z": f"""\
def split_over_y_and_z(blocks):
    z = triton.cdiv(blocks, {MAX_GRID_YZ})
    return triton.cdiv(blocks, z), z""",
    "layouts_of": """\
def layouts_of(*values):
    return [(v.dtype, v.shape, v.stride()) if isinstance(v, torch.Tensor) else repr(v) for v in values]""",
}


@dataclass(frozen=True)
class InductorKernels:
    """This is a rewrite with its space. Each parameter is a constant of `text`, which holds the baseline."""

    text: str
    name: str
    params: dict[str, tuple[int, ...]]
    baseline: dict[str, int]
    restrictions: tuple[str, ...]


def kernels_of(problem: Problem, generated: object, times: Sequence[KernelTime]) -> InductorKernels | str:
    """Make a rewrite of what `guest/inductor.py` returned, or else say why there is nothing to search."""
    if isinstance(generated, str):
        return generated
    if problem.original.keywords:
        return "The call has parameters of its own, which Inductor's code would fix."
    try:
        return _rewrite(problem, Generated.model_validate(generated), times)
    except Declined as declined:
        return str(declined)
    except (ValidationError, SyntaxError):
        return UNKNOWN


def _rewrite(problem: Problem, generated: Generated, times: Sequence[KernelTime]) -> InductorKernels:
    wrapper = Wrapper(generated)
    total_ms = sum(kernel.time_ms for kernel in times)
    params: dict[str, tuple[int, ...]] = {}
    baseline: dict[str, int] = {}
    restrictions: list[str] = []
    constants, definitions = [], []
    for kernel in wrapper.kernels.values():
        chosen = {kernel.constant(field): value for field, value in kernel.config.items()}
        baseline |= chosen
        params |= {name: (value,) for name, value in chosen.items()}
        if sum(each.time_ms for each in times if each.name == kernel.name) >= NOTICEABLE * total_ms:
            values, rules = values_of(kernel, generated.max_blocks)
            params |= values
            restrictions += rules
        constants.append("\n".join([f"# {kernel.name}", *(f"{name} = {value}" for name, value in chosen.items())]))
        definitions += map(ast.unparse, kernel.definitions())
    if all(len(values) == 1 for values in params.values()):
        raise Declined(f"No kernel of Inductor's that can be tuned takes {NOTICEABLE:.0%} of the call's time.")
    name, entry = _entry(problem, generated, wrapper.parameters)
    code = "\n\n\n".join([*definitions, _launcher(generated, wrapper), entry])
    return InductorKernels(_file(problem, "\n\n".join(constants), code), name, params, baseline, tuple(restrictions))


def _launcher(generated: Generated, wrapper: Wrapper) -> str:
    *body, last = wrapper.body
    match last:
        case ast.Return(value=ast.Tuple(elts=outputs)) if all(place < len(outputs) for place in generated.outputs):
            returned = [ast.unparse(outputs[place]) for place in generated.outputs]
        case _:
            raise Declined(UNKNOWN)
    result = form_text(parsed(generated.returns), returned)
    parameters = wrapper.parameters
    # A tensor without dimensions may lie on the host whatever the others do.
    layouts = [
        generated.arguments[each] if isinstance(each, int) else generated.weights[each] for each in generated.inputs
    ]
    sized = (
        name for name, each in zip(parameters, layouts, strict=True) if isinstance(each, TensorType) and each.shape
    )
    first = next(sized, parameters[0])
    statements = [line for statement in body for line in ast.unparse(statement).splitlines()]
    return "\n".join(
        [
            f"def launch_kernels({', '.join(parameters)}):",
            f"    device = {first}.device",
            f"    with torch.no_grad(), torch.cuda.device_of({first}):",
            *(f"        {line}" for line in [*statements, f"return {result}"]),
        ]
    )


def _weight(path: str) -> str:
    text = "self"
    for part in path.split("."):
        text = f"{text}.{part}" if part.isidentifier() and not keyword.iskeyword(part) else f"getattr({text}, {part!r})"
    return text


def _entry(problem: Problem, generated: Generated, parameters: Sequence[str]) -> tuple[str, str]:
    """Write what stands in for the original, and return it after its name."""
    name = problem.original.name
    layouts = [
        f"    (torch.{each.dtype}, {each.shape}, {each.strides})," if isinstance(each, TensorType) else f"    {each!r},"
        for each in (*generated.arguments, *generated.weights.values())
    ]
    table = [
        "# The kernels are right for these arguments and weights alone.",
        "KERNEL_LAYOUTS = [",
        *layouts,
        "]",
        "",
        "",
    ]
    leaves = "arguments" if generated.is_flat else "leaves"
    compared = ", ".join([f"*{leaves}", *map(_weight, generated.weights)])
    inputs = [f"{leaves}[{each}]" if isinstance(each, int) else _weight(each) for each in generated.inputs]

    def body(original: str, indent: str) -> list[str]:
        lines = [
            *(() if generated.is_flat else _LEAVES),
            f"if {'keywords or ' * generated.is_flat}layouts_of({compared}) != KERNEL_LAYOUTS:",
            f"    return {original}(*arguments, **keywords)",
            "return launch_kernels(",
            *(f"    {parameter}={source}," for parameter, source in zip(parameters, inputs, strict=True)),
            ")",
        ]
        return [indent + line for line in lines]

    if generated.module is None:
        head = [f"eager_{name} = {name}", "", "", f"def {name}(*arguments, **keywords):"]
        return name, "\n".join([*table, *head, *body(f"eager_{name}", " " * 4)])
    forward = ["    def forward(self, *arguments, **keywords):", *body("super().forward", " " * 8)]
    if problem.init_inputs or generated.module == name:
        return "ModelNew", "\n".join([*table, f"class ModelNew({name}):", *forward])
    instance = ["", "", f"{name} = shallow_copy({name})", f"{name}.__class__ = ModelNew"]
    return name, "\n".join([*table, f"class ModelNew(type({name})):", *forward, *instance])


def _globals(text: str) -> tuple[set[str], set[str]]:
    """Return the global names that a file binds other than by an import, and those that it reads."""
    top = symtable.symtable(text, "rewrite", "exec")
    read, tables = set(), [top]
    while tables:
        table = tables.pop()
        tables += table.get_children()
        read |= {each.get_name() for each in table.get_symbols() if each.is_referenced() and each.is_global()}
    return {each.get_name() for each in top.get_symbols() if each.is_assigned()}, read


def _file(problem: Problem, constants: str, code: str) -> str:
    """Add what the code needs, and decline if it needs anything else of Inductor's or a name that the user has."""
    original = problem.original
    used = _globals(code)[1]
    parts = [constants, *(text for name, text in _HELPERS.items() if name in used), code]
    bound, used = _globals("\n".join(parts))
    if unknown := used - bound - _IMPORTS.keys() - vars(builtins).keys() - {original.name}:
        raise Declined(f"Inductor's code uses `{min(unknown)}`, which mctl cannot put into a rewrite.")
    if taken := (_globals(original.text)[0] & (bound | used)) - {original.name, "ModelNew"}:
        raise Declined(f"The file defines `{min(taken)}`, which Inductor's code needs for itself.")
    imports = [line for name, line in _IMPORTS.items() if name in used]
    head = "\n".join(["# What follows launches the kernels that torch.compile made of the code above.", *imports])
    return "\n\n\n".join([original.text.rstrip(), head, *parts]) + "\n"
