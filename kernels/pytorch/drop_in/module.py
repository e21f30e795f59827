"""The text of a drop-in and of its test. Nothing here runs the user's code."""

import hashlib
import keyword
import math
import symtable
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from ....records.errors import InputError
from ..forms import parsed
from ..messages import COMPILE_MODES, Call, Code, Facts, Probed, Problem, TensorType
from .sources import Source, as_function, neighbours

_RUNTIME = ("loading", "forms", "guard", "running", "wrappers")
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
_TF32_TOLERANCE = 1e-2  # It has the ten bits of float16.
_TUNE_AGAIN = "Tune the target again, and export that task."


@dataclass(frozen=True)
class Served:
    """This is one winner, and where it was checked."""

    code: Code
    shapes: tuple[int, ...]
    """Places in `Problem.shapes`."""
    probed: Probed
    synchronises: bool = False
    """It waits for the GPU, so a CUDA graph records the original in its place."""


def drop_in(problem: Problem, facts: Facts, served: Sequence[Served], about: Sequence[str]) -> str:
    """`about` holds sentences for the docstring."""
    _check(problem, facts, served)
    original = Source.of(problem.original)
    sources = {problem.original.text: ("_original_source", original)}
    for winner in served:
        if winner.code.text not in sources:
            sources[winner.code.text] = (f"_winner_source_{len(sources)}", Source.of(winner.code))
    postponed = all(source.postpones_annotations for _, source in sources.values())
    functions = [
        as_function(source, name, None if source is original else original.path, postponed)
        for name, source in sources.values()
    ]
    table = _table(problem, facts, served, {text: name for text, (name, _) in sources.items()})
    digest = hashlib.sha256("".join([*functions, table]).encode()).hexdigest()[:10]
    body = "\n\n".join(
        [
            _template("head"),
            _heading("The sources. Each runs as a module of its own, so their names cannot clash."),
            *functions,
            _heading("What was checked."),
            f'{table}_OP_NAME = "drop_in_{digest}"\n',
            *map(_template, _RUNTIME),
        ]
    )
    docstring = _docstring(problem, facts, about, _imported(original, [source for _, source in sources.values()]))
    future = "from __future__ import annotations\n\n" if postponed else ""
    text = f"{docstring}\n{future}{body}\n\n{_exports(problem)}"
    try:
        compile(text, "drop-in", "exec", dont_inherit=True)
    except SyntaxError as error:
        problem_text = f"this line cannot be put in a drop-in ({error.msg}): {(error.text or '').strip()}"
        raise InputError.at(problem.original.path, "", problem_text, f"Change that line. {_TUNE_AGAIN}") from error
    return text


def drop_in_test(problem: Problem, facts: Facts, module_name: str) -> str:
    """This is a pytest file that also runs as a script. `module_name` is what it imports the drop-in by."""
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in module_name.split(".")):
        raise InputError(
            f"Python cannot import a module named {module_name!r}",
            "Give the file a name of letters, digits and underscores that starts with a letter.",
        )
    tf32 = (facts.tf32_matmul or facts.tf32_convolution) and facts.device == "cuda"
    tolerances = _TOLERANCES | ({"float32": _TF32_TOLERANCE} if tf32 and any(c.flops for c in facts.calls) else {})
    constants = {
        "MODULE": module_name,
        "NAME": problem.original.name,
        "INPUTS": problem.inputs,
        "INIT_INPUTS": problem.init_inputs,
        "SHAPES": problem.shapes,
        "KEYWORDS": problem.original.keywords,
        "DEVICE": facts.device,
        "TRAINING": problem.training,
        "TF32_MATMUL": facts.tf32_matmul,
        "TF32_CONVOLUTION": facts.tf32_convolution,
        "TOLERANCES": tolerances,
        "RTOL": problem.rtol,
        "ATOL": problem.atol,
    }
    lines = "".join(f"{name} = {_literal(value)}\n" for name, value in constants.items())
    return _template("test").replace("# CONSTANTS\n", lines)


def _check(problem: Problem, facts: Facts, served: Sequence[Served]) -> None:
    shapes = [shape for winner in served for shape in winner.shapes]
    if not shapes:
        raise InputError.at(problem.original.path, "", "no winner was checked on any shape", _TUNE_AGAIN)
    if len(set(shapes)) < len(shapes) or not set(shapes) <= set(range(len(facts.calls))):
        raise InputError.at(problem.original.path, "", "the winners' shapes are not the target's", _TUNE_AGAIN)
    for winner in served:
        if unknown := sorted(set(winner.probed.weights.values()) - set(facts.weights)):
            reason = f"it follows the weight {unknown[0]!r}, which the original does not have"
            raise InputError.at(winner.code.path, "", reason, _TUNE_AGAIN)


def _imported(original: Source, sources: Sequence[Source]) -> list[str]:
    """These are the files that the drop-in needs beside it."""
    names: dict[str, None] = {}
    for source in sources:
        for path in neighbours(source, original.path):
            if source.path.parent.resolve() != original.path.parent.resolve():
                reason = f"it imports {path.name}, which a drop-in beside {original.path.name} would not find"
                raise InputError.at(source.path, "", reason, "Put that code into the rewrite, and submit it again.")
            names[path.name] = None
    return list(names)


def _table(problem: Problem, facts: Facts, served: Sequence[Served], sources: dict[str, str]) -> str:
    constants = {
        "_NAME": problem.original.name,
        "_INIT_INPUTS": problem.init_inputs,
        "_KEYWORDS": problem.original.keywords,
        "_DEVICE": facts.device,
        "_CARD": facts.card,
        "_TF32_MATMUL": facts.tf32_matmul,
        "_TF32_CONVOLUTION": facts.tf32_convolution,
        "_TRAINING_AS_MADE": problem.training is None,
        "_CHANGED_WEIGHTS": facts.changed_weights,
    }
    lines = [f"{name} = {_literal(value)}" for name, value in constants.items()]
    lines += ["_WEIGHTS = {", *(f"    {name!r}: {_literal(kind)}," for name, kind in facts.weights.items()), "}"]
    for number, winner in enumerate(served, 1):
        code, probed = winner.code, winner.probed
        fields = {
            "name": code.name,
            "keywords": code.keywords,
            "compile_mode": COMPILE_MODES.get(code.mode),
            "training": probed.training if facts.training is not None else (),
            "weights": probed.weights,
            "synchronises": winner.synchronises,
            "follows_stream": probed.follows_stream,
        }
        lines += [f"_WINNER_{number} = _Winner(", f"    source={sources[code.text]},"]
        lines += [*(f"    {name}={_literal(value)}," for name, value in fields.items()), ")"]
    winners = {shape: number for number, winner in enumerate(served, 1) for shape in winner.shapes}
    cases = (line for shape in sorted(winners) for line in _case(shape, facts.calls[shape], winners[shape]))
    return "\n".join([*lines, "_CASES = (", *cases, ")", ""])


def _case(shape: int, call: Call, winner: int) -> list[str]:
    fields = {
        "shape": shape,
        "arguments": call.arguments,
        "changed": call.changed_arguments,
        "outputs": call.outputs,
        "takes": parsed(call.takes or "None"),
        "returns": parsed(call.returns),
        "classes": call.classes,
        "has_views": bool(call.views),
    }
    lines = (f"        {name}={_literal(value)}," for name, value in fields.items())
    return ["    _Case(", *lines, f"        winner=_WINNER_{winner},", "    ),"]


def _exports(problem: Problem) -> str:
    name = problem.original.name
    others = [other for other in (problem.inputs, problem.init_inputs) if other]
    runtime = symtable.symtable("".join(map(_template, ("head", *_RUNTIME))), "drop-in", "exec")
    if clashes := sorted(_global_names(runtime) & {name, *others}):
        reason = f"a drop-in needs the name {clashes[0]} for itself"
        raise InputError.at(problem.original.path, clashes[0], reason, f"Give it another name. {_TUNE_AGAIN}")
    lines = [f"{name} = _drop_in", *(["ModelNew = Model"] if name == "Model" else [])]
    return "\n".join([*lines, *(f"{other} = _original.{other}" for other in others), ""])


def _global_names(scope: symtable.SymbolTable) -> set[str]:
    own = {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
    return own.union(*map(_global_names, scope.get_children()))


def _docstring(problem: Problem, facts: Facts, about: Sequence[str], imported: Sequence[str]) -> str:
    name, file = problem.original.name, Path(problem.original.path).name
    settings = {
        "torch.backends.cuda.matmul.allow_tf32": facts.tf32_matmul,
        "torch.backends.cudnn.allow_tf32": facts.tf32_convolution,
    }
    needed = " and ".join(setting for setting, allowed in settings.items() if allowed)
    versions = f"torch {facts.torch}" + (f" and Triton {facts.triton}" if facts.triton else "")
    paragraphs = [
        f"A faster `{name}`, to import in place of the one in {file}. mctl wrote this file, which does not need mctl.",
        " ".join(about),
        f"It was checked on {facts.card} with {versions}. A call takes the fast path if it needs no gradients, as "
        "under `torch.no_grad()`, and is like one that was checked. Every other call runs the original."
        + (f" The fast path needs {needed} to be true." if needed else ""),
        "`fallback_reason(target, *arguments)` says why a call would run the original, and is None if it would not. "
        "`original_module` is the original file. The winner is built at the first call that can use it.",
        f"Keep this file beside {file}, since it imports {', '.join(imported)}." if imported else "",
    ]
    wrapped = (textwrap.fill(text, 116, break_long_words=False, break_on_hyphens=False) for text in paragraphs if text)
    printable = "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n\n".join(wrapped))
    return '"""' + printable.replace("\\", "\\\\").replace('"""', '\\"\\"\\"') + '\n"""\n'


def _literal(value: object) -> str:
    match value:
        case TensorType(dtype, shape, strides):
            if not dtype.isidentifier():
                raise InputError(f"{dtype!r} is no type of torch", _TUNE_AGAIN)
            return f"_Tensor(torch.{dtype}, {tuple(shape)}, {tuple(strides)})"
        case list():
            return f"[{', '.join(map(_literal, value))}]"
        case tuple():
            return f"({', '.join(map(_literal, value))}{',' if len(value) == 1 else ''})"
        case dict():
            return f"{{{', '.join(f'{key!r}: {_literal(item)}' for key, item in value.items())}}}"
        case float() if not math.isfinite(value):
            return f"float('{value}')"
    return repr(value)


def _heading(text: str) -> str:
    return f"# ---- {text}\n"


def _template(name: str) -> str:
    return (files(__package__ or "") / f"{name}.py.in").read_text(encoding="utf-8")
