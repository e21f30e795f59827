"""The Python in which tests run PyTorch. `make test` needs none, and `make torch` installs a CPU build."""

import os
from pathlib import Path

import pytest

HOST_CARD = f"{Path(__file__).with_name('host_card.py')}:HostCard"
INDUCTOR_HOST_CARD = f"{Path(__file__).with_name('host_card.py')}:InductorHostCard"


def torch_python():
    if not (python := os.environ.get("MCTL_TEST_TORCH")):
        pytest.skip("MCTL_TEST_TORCH names no Python with PyTorch: `make torch` runs this test")
    return python
