import pytest

from mctl.kernels.target.argument_schema import Argument
from mctl.kernels.target.steps import passed

COUNT = {"name": "n", "dtype": "int32", "value": 1}
PAIR = {"name": "size", "dtype": "int32", "value": [2, 3]}
DATA = {"name": "x", "dtype": "float32", "shape": [1]}


def offsets(*fields):
    return [each.offset for each in passed(Argument.model_validate({"name": "s", "fields": list(fields)})).members]


@pytest.mark.parametrize("field", [PAIR, {"name": "inner", "fields": [PAIR]}])
def test_a_list_that_may_be_a_vector_or_an_array_states_its_offset_where_that_matters(field):
    with pytest.raises(ValueError, match="offset 8 if it is a vector, and at 4 if it is an array"):
        offsets(COUNT, field, DATA)  # It takes 24 bytes either way.
    assert offsets(COUNT, field | {"offset": 8}, DATA) == [0, 8, 16]
    assert offsets(COUNT, field | {"offset": 4}, DATA) == [0, 4, 16]
    assert offsets(DATA, field, COUNT) == [0, 8, 16]
