"""What `guest/inductor.py` reports of one compiled call."""

from ....records.base import Record
from ..messages import TensorType


class Declined(Exception):
    """Its argument is a sentence on why there is nothing to search."""


class Generated(Record):
    """This is the one graph that Inductor compiled for a call, and how the call reaches it."""

    wrapper: str
    """The source of Inductor's module, which holds each kernel's source as a string."""
    configs: dict[str, dict[str, int]]
    """For each kernel, the block sizes, `num_warps` and `num_stages` that Inductor chose."""
    max_blocks: dict[str, int]
    """Inductor leaves out the mask of an axis whose size is a multiple of this, so no block may be larger."""
    module: str | None
    """The name of the original's class, or None for a function."""
    arguments: tuple[TensorType | str, ...]
    """A plain value is given as its `repr`."""
    weights: dict[str, TensorType]
    """Those that the graph reads."""
    inputs: tuple[int | str, ...]
    """For each input of the graph, the place of an argument or the name of a weight."""
    outputs: tuple[int, ...]
    """For each tensor that the call returns, its place among the graph's outputs."""
    returns: str
    """The form of the result."""
    is_flat: bool = True
    """Each of `arguments` is one positional argument. Otherwise they are the leaves of those and of the keywords."""
