"""Small problems and candidates for the tests of the judge of PyTorch targets, on the host card or on a GPU."""

import contextlib
import textwrap

import pytest

from mctl.kernels.pytorch.client import CUDA_CARD, Judge
from mctl.kernels.pytorch.messages import Code, Failure, Problem
from support.backends import require_gpu
from support.pytorch import HOST_CARD, shared_server, torch_python

CARDS = [pytest.param(HOST_CARD, id="host"), pytest.param(CUDA_CARD, id="gpu", marks=pytest.mark.gpu)]
SECONDS = 150  # A limit that no test means to reach.
PRELUDE = """\
import os, sys, threading, time
import torch
import torch.nn.functional as F
from torch import nn

ON_GPU = "host_card" not in sys.modules

def spend(time_ms):
    if ON_GPU:
        torch.cuda._sleep(int(time_ms * 2e6))
    else:
        sys.modules["host_card"].spend(time_ms)
"""


def code(folder, text, name="ModelNew", file="answer.py", **more):
    return Code(str(folder / file), f"{PRELUDE}\n{textwrap.dedent(text)}", name, **more)


def problem(folder, text, name="Model", init_inputs=None, **more):
    return Problem(code(folder, text, name, "model.py"), "get_inputs", init_inputs, **more)


@contextlib.contextmanager
def judging(problem, folder, card=HOST_CARD, call_seconds=SECONDS):
    """A judge that has not started."""
    if card == CUDA_CARD:
        require_gpu()
    judge = Judge(torch_python(), problem, folder / "scratch", card, call_seconds)
    with shared_server(), contextlib.closing(judge):
        yield judge


def trial(judge, candidate, shapes=(0,), lower_precision=False):
    """Its first Failure, or else what the probes found."""
    if isinstance(loaded := judge.load(candidate, shapes, SECONDS), Failure):
        return loaded
    try:
        timed = judge.evaluate(loaded, shapes, 3, lower_precision=lower_precision)
        return timed if isinstance(timed, Failure) else judge.probe(loaded, shapes, lower_precision)
    finally:
        judge.unload(loaded)
