"""The keys of a target file that has [pytorch] in place of a kernel, and those of its rewrites."""

from pathlib import Path
from typing import Annotated

from pydantic import Field, PlainValidator

from ...records.base import Value
from ...system.jsonfile import is_json
from ...system.tomlfile import Table, read_toml
from ..target import json_shapes
from ..target.key_types import Expr, Name, parameter_value, parameter_values
from ..target.schema import BudgetTable, LimitedFile

_Given = Annotated[Value, PlainValidator(parameter_value), json_shapes.VALUE]
_Text = Annotated[str, Field(min_length=1)]
_Tolerance = Annotated[float, Field(ge=0)]


class PyTorchTable(Table):
    """The [pytorch] table names a function or a module, and the functions that make its data."""

    source: _Text
    name: _Text | None = None
    inputs: _Text = "get_inputs"
    init_inputs: _Text | None = None
    tf32: bool | None = None
    training: bool | None = None
    rtol: _Tolerance | None = None
    atol: _Tolerance | None = None


class SpaceKeys(LimitedFile):
    """These keys say what may vary. They are all that a rewrite may have."""

    restrictions: list[Expr] = Field(default_factory=list)
    params: dict[Name, Annotated[tuple[Value, ...], PlainValidator(parameter_values), json_shapes.VALUES]] = Field(
        default_factory=dict
    )
    baseline: dict[Name, _Given] = Field(default_factory=dict)


class PyTorchFile(SpaceKeys):
    """A PyTorch file holds the top-level keys of a PyTorch target."""

    pytorch: PyTorchTable
    python: _Text | None = None
    shapes: list[dict[Name, _Given]] = Field(default_factory=lambda: [{}])
    budget: BudgetTable = Field(default_factory=BudgetTable)


def is_pytorch_target(path: Path) -> bool:
    return path.suffix.lower() == ".py" or (not is_json(path) and "pytorch" in read_toml(path))
