"""A table by shape as a file: a Python module for Triton, a C++ header, or JSON as vLLM and SGLang read it."""

import json
import re
from pathlib import Path

from ...records.errors import InputError
from ...records.table import trial_for
from .base import Export, TaskResult
from .table_header import table_header
from .table_module import table_module
from .table_subject import TableSubject

_HEADERS = (".h", ".hpp", ".cuh")


def table_file(result: TaskResult, path: Path, card: str | None) -> Export:
    """The file's suffix chooses its form. `card` names the GPU on which a recording was made."""
    if path.suffix not in (".py", ".json", *_HEADERS):
        raise InputError(f"cannot tell a table's form from `{path.name}`", "end the name with .py, .h or .json")
    found = TableSubject(result, card)
    if path.suffix == ".json":
        return _by_batch_size(found, path.name)
    result.refuse_pytorch("table for one kernel's launch")
    return table_module(found, path.stem) if path.suffix == ".py" else table_header(found, path.stem)


def _by_batch_size(found: TableSubject, name: str) -> Export:
    """Both programs turn every key into a number and take the nearest, as the rule does. So the card and the compiler
    go into a second file, and it is the first one's name that keeps it from other cards."""
    table, device = found.table, f"device_name={found.card.replace(' ', '_')}"
    shapes = [each.shape for each in table.entries]
    varying = [size for size in shapes[0] if len({each[size] for each in shapes}) > 1]
    if len(varying) > 1 or any(type(each[varying[0]]) is not int for each in shapes):
        problem = f"this JSON is keyed by one whole number, and the timed shapes differ in {', '.join(varying)}"
        raise InputError(problem, "export a .py or .h file, or tune shapes that differ in the batch size alone")
    if (named := re.search(r"device_name=[^,]*", name.removesuffix(".json"))) and named[0] != device:
        raise InputError(f"{name} is for another card than {found.card}", f"write {device} in the name")
    size, configurations = varying[0], {}
    for shape in sorted(shapes, key=lambda each: each[size]):
        own = table.configuration(trial_for(table.rule, shape))
        configurations[str(shape[size])] = found.baseline if own.condition else own.params
    notes = [f"The keys are values of {size}."]
    if not named:
        notes.append(f"vLLM and SGLang choose the file by its name, which must hold {device}.")
    for each in (each for each in table.configurations if each.condition):
        why = f"Trial {each.trial} is right only where `{' and '.join(each.condition)}`, which this file cannot say"
        notes.append(f"{why}, so the baseline stands in its place.")
    about = {"card": found.card, "compiler": found.compiler, "about": found.standing, "baseline": found.baseline}
    beside = {f"{name.removesuffix('.json')}.about.json": _json({**about, "keys": size})}
    return Export(_json(configurations), (*notes, *found.notes), beside)


def _json(value: object) -> bytes:
    return (json.dumps(value, indent=4) + "\n").encode()
