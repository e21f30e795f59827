"""What the loop must know of a rewrite's language. PyTorch is one here, though mctl compiles none of it."""

from typing import NamedTuple

from ....kernels.languages import Language, language_named
from ....records.plan import PYTORCH


class _PyTorch(NamedTuple):
    suffixes: tuple[str, ...] = (".py",)
    rewrite_approach: str = "PyTorch rewrite"


def rewrite_language_named(name: str) -> Language | _PyTorch:
    return _PyTorch() if name == PYTORCH else language_named(name)
