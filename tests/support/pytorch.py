"""The Python in which tests run PyTorch. `make test` needs none, and `make torch` installs a CPU build."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from mctl.kernels.pytorch import client, processes

HOST_CARD = f"{Path(__file__).with_name('host_card.py')}:HostCard"
INDUCTOR_HOST_CARD = f"{Path(__file__).with_name('host_card.py')}:InductorHostCard"


def torch_python():
    if not (python := os.environ.get("MCTL_TEST_TORCH")):
        pytest.skip("MCTL_TEST_TORCH names no Python with PyTorch: `make torch` runs this test")
    return python


class _LastingServer(processes.Server):
    def close(self):
        """Its judge still ends every process that it has forked."""


@functools.cache
def _lasting_server(python, card):
    cache = tempfile.mkdtemp(prefix="mctl-torch-")  # A module's fixture comes before the one that hides the home.
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
    with mock.patch.dict(os.environ, XDG_CACHE_HOME=cache):
        server = _LastingServer(python, card)
    atexit.register(processes.Server.close, server)
    return server


@contextlib.contextmanager
def shared_server():
    """Judges that start inside this share one import of torch, which takes four seconds, with all other such tests."""
    with mock.patch.object(client, "Server", _lasting_server):
        yield
