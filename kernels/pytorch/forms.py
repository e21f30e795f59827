"""The form of a call's arguments or of its result: tuples, lists and dicts, with each leaf's place where it stood.

`(0, {"hidden": 1, "weights": None})` is the form of a tensor and a dict that holds another. A form travels as its
`repr`. The judge runs in the user's Python, so this module may use only the standard library of Python 3.10.
"""

import ast
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

Form = int | tuple["Form", ...] | list["Form"] | dict[Any, "Form"] | None
Classes = Mapping[str, type]
"""The named tuples, dataclasses and other subclasses in a result, by paths such as `[1]['state']`."""


@functools.cache
def parsed(text: str) -> Form:
    return ast.literal_eval(text)


def _parts(value: Any) -> dict[Any, Any] | Sequence[Any] | None:  # noqa: ANN401
    """None for a leaf."""
    if isinstance(value, (tuple, list, dict)):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def flatten(value: object, is_result: bool) -> tuple[Form, list[Any], Classes]:
    """In arguments, None is a leaf like any other scalar, and so is all that is not a plain container.

    A tensor that is given twice is one leaf, since code may ask whether `query is key`.
    """
    leaves: list[Any] = []
    places: dict[int, int] = {}
    classes: dict[str, type] = {}

    def form_of(part: object, path: str) -> Form:
        is_plain, parts = type(part) in (tuple, list, dict), _parts(part)
        if part is None and is_result:
            return None
        has_odd_keys = isinstance(parts, dict) and any(type(key) not in (str, int) for key in parts)
        if parts is None or has_odd_keys or not (is_plain or is_result):
            place = len(leaves)
            if not is_result and hasattr(part, "shape"):
                place = places.setdefault(id(part), place)
            if place == len(leaves):
                leaves.append(part)
            return place
        if not is_plain:
            classes[path] = type(part)
        if isinstance(parts, dict):
            return {key: form_of(each, f"{path}[{key!r}]") for key, each in parts.items()}
        forms = [form_of(each, f"{path}[{key}]") for key, each in enumerate(parts)]
        return forms if isinstance(parts, list) else tuple(forms)

    return form_of(value, ""), leaves, classes


def flat_call(arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[str, list[Any]]:
    """A call's form, as a `Call` has it in `takes`, and its leaves."""
    form, leaves, _ = flatten((tuple(arguments), keywords), is_result=False)
    return "" if form == (tuple(range(len(leaves))), {}) else repr(form), leaves


def filled(form: Form, leaves: Sequence[Any], classes: Classes | None = None, path: str = "") -> Any:  # noqa: ANN401
    """New containers, with those leaves."""
    if form is None or isinstance(form, int):
        return None if form is None else leaves[form]
    kind: Callable[..., Any] = (classes or {}).get(path, type(form))
    if isinstance(form, dict):
        parts = {key: filled(each, leaves, classes, f"{path}[{key!r}]") for key, each in form.items()}
        return kind(**parts) if dataclasses.is_dataclass(kind) else kind(parts)
    values = [filled(each, leaves, classes, f"{path}[{key}]") for key, each in enumerate(form)]
    return kind(*values) if hasattr(kind, "_make") else kind(values)


def leaves_in(value: object, form: Form) -> list[Any] | None:
    """None if it has another form. Any sequence stands for a tuple or a list, and a dict's order does not count."""
    parts = _parts(value)
    if form is None:
        return [] if value is None else None
    if isinstance(form, int):
        return [value] if parts is None and value is not None else None
    if isinstance(form, dict):
        if not isinstance(parts, dict) or set(parts) != set(form):
            return None
        pairs = [(parts[key], each) for key, each in form.items()]
    elif parts is None or isinstance(parts, dict) or len(parts) != len(form):
        return None
    else:
        pairs = list(zip(parts, form, strict=True))
    found = [leaves_in(*pair) for pair in pairs]
    return None if any(each is None for each in found) else [leaf for each in found for leaf in each or ()]


def form_text(form: Form, leaves: Sequence[str]) -> str:
    """As Python would write it, with those texts in place of the leaves."""
    return repr(filled(form, [*map(_Text, leaves)]))


class _Text(str):
    __slots__ = ()
    __repr__ = str.__str__
