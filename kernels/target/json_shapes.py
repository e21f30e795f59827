"""For the JSON Schema: what the keys with a validator of their own may hold."""

from pydantic import WithJsonSchema

from ..dtypes import DTYPES

_VALUE = {"type": ["number", "string", "boolean"]}
_WHOLE = {"type": "integer"}


def _table(required: list[str], **properties: object) -> dict[str, object]:
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _list(**limits: int) -> dict[str, object]:
    return {"type": "array", "items": _VALUE, "minItems": 1, **limits}


VALUE = WithJsonSchema(_VALUE)
VALUES = WithJsonSchema({"anyOf": [_VALUE, _list(), _table(["min", "max"], min=_WHOLE, max=_WHOLE, step=_WHOLE)]})
SCALAR = WithJsonSchema({"anyOf": [_VALUE, _list()]})
DIMENSIONS = WithJsonSchema({"anyOf": [_VALUE, _list(maxItems=3)]})
DTYPE = WithJsonSchema({"enum": list(DTYPES)})
PATH_OR_BOOLEAN = WithJsonSchema({"type": ["string", "boolean"]})
INIT = WithJsonSchema(
    {
        "anyOf": [
            {"enum": ["normal", "uniform", "zeros", "ones", "captured"]},
            {"type": "string", "pattern": r"\.npy$|\.py:\w+$"},
            _table(["low", "high"], low=_VALUE, high=_VALUE),
        ]
    }
)
