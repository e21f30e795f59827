"""The Python in which tests run PyTorch. `make test` needs none, and `make torch` installs a CPU build."""

import os

import pytest


def torch_python():
    if not (python := os.environ.get("MCTL_TEST_TORCH")):
        pytest.skip("MCTL_TEST_TORCH names no Python with PyTorch: `make torch` runs this test")
    return python
