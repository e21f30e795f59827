"""A candidate costs only its own trial, an interrupt only the calls in flight, and no process outlives mctl."""

import os
import select
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from mctl.kernels.pytorch.client import CUDA_CARD, Judge
from mctl.kernels.pytorch.messages import Timed
from mctl.kernels.pytorch.processes import Turns
from mctl.records.errors import AbortedError, InfrastructureError
from support.judging import CARDS, SECONDS, code, judging, problem, trial
from support.pytorch import HOST_CARD, torch_python

MODEL = """
def f(x):
    return x.exp()

def get_inputs():
    return [torch.rand(99)]
"""
# It says on a named pipe that it has begun to hang, and the pipe is open for as long as it or its child lives.
HANGS = """
import itertools, subprocess
calls = itertools.count()

def f(x):
    if next(calls) == {call}:
        pipe = open({pipe!r}, "wb", 0)
        subprocess.Popen(["sleep", "600"], stdout=pipe, preexec_fn=os.setpgrp)
        pipe.write(b"!")
        threading.Event().wait()
    return x.exp()
"""


def needs_torch(test):
    return pytest.mark.torch(pytest.mark.slow(test))


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    return path


def has_no_writer(reader):
    return bool(select.select([reader], [], [], SECONDS)[0]) and reader.read(1) == b""


@needs_torch
@pytest.mark.parametrize("card", CARDS)
def test_a_hang_and_a_crash_cost_only_their_own_trials(tmp_path, card):
    target = problem(tmp_path, MODEL, "f")
    hangs = "calls = []\ndef f(x):\n    calls.append(1)\n    while len(calls) > 1: pass\n    return x.exp()"
    crashes = (
        "def f(x):\n    print('last words')\n    x[torch.tensor([999], device=x.device)] if ON_GPU else os.abort()"
    )
    with judging(target, tmp_path, card) as judge:
        judge.start(SECONDS)
        idle = judge.load(target.original, [0], SECONDS)
        crashed = trial(judge, code(tmp_path, crashes, "f"))
        assert judge.load(code(tmp_path, "while True: pass"), [0], 0.2).fault == "hung"
        assert isinstance(judge.evaluate(idle, [0], 1), Timed)
    with judging(target, tmp_path, card, call_seconds=0.5) as judge:
        judge.start(SECONDS)
        hanging = judge.load(code(tmp_path, hangs, "f"), [0], SECONDS)
        assert judge.evaluate(hanging, [0], 1).fault == "hung"
        assert not hanging.is_alive
    assert crashed.fault == ("raised" if card == CUDA_CARD else "crashed")
    assert "last words" in crashed.log


@needs_torch
@pytest.mark.parametrize("call", [0, 2], ids=["loading", "timing"])
def test_an_interrupt_ends_the_call_in_flight_and_spares_idle_candidates(tmp_path, pipe, call):
    target = problem(tmp_path, MODEL, "f")
    with judging(target, tmp_path) as judge, ThreadPoolExecutor() as pool:
        judge.start(SECONDS)
        idle = judge.load(target.original, [0], SECONDS)
        flying = pool.submit(trial, judge, code(tmp_path, HANGS.format(call=call, pipe=str(pipe)), "f"))
        with pipe.open("rb", 0) as reader:
            assert reader.read(1) == b"!"
            judge.interrupt()
            assert isinstance(flying.exception(), AbortedError)
            assert has_no_writer(reader)
        assert idle.is_alive
        assert isinstance(judge.evaluate(idle, [0], 1), Timed)
    with pytest.raises(AbortedError):
        judge.evaluate(idle, [0], 1)


@needs_torch
@pytest.mark.real_processes
def test_no_process_outlives_mctl(tmp_path, pipe):
    target, hangs = problem(tmp_path, MODEL, "f"), code(tmp_path, HANGS.format(call=0, pipe=str(pipe)), "f")
    script = f"""
from pathlib import Path
from mctl.kernels.pytorch.client import Judge
from mctl.kernels.pytorch.messages import Code, Problem
judge = Judge({torch_python()!r}, {target!r}, Path({str(tmp_path)!r}), {HOST_CARD!r})
judge.start({SECONDS})
judge.load({hangs!r}, [0], {SECONDS})
"""
    with subprocess.Popen([sys.executable, "-c", script]) as mctl, pipe.open("rb", 0) as reader:
        assert reader.read(1) == b"!"
        mctl.kill()
        assert has_no_writer(reader)


@needs_torch
def test_a_hook_and_the_profiler_run_in_a_candidates_process(tmp_path):
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks/own.py").write_text("def size(function, arguments):\n    return [len(function(*arguments))]\n")
    target = problem(tmp_path, MODEL, "f")
    with judging(target, tmp_path) as judge:
        judge.start(SECONDS)
        loaded = judge.load(target.original, [0], SECONDS)
        assert judge.ask(loaded, "hooks.own:size", 0, SECONDS) == [99]
        kernels = judge.kernels(loaded.code, 0, SECONDS)
        assert [(kernel.name, kernel.launches) for kernel in kernels] == [("aten::exp", 1)]
        assert isinstance(judge.evaluate(loaded, [0], 1), Timed)


@needs_torch
@pytest.mark.skipif(not shutil.which("g++"), reason="it builds an extension")
def test_extensions_of_one_name_do_not_clash(tmp_path):
    text = """
        import ctypes
        from torch.utils.cpp_extension import load_inline
        source = 'extern "C" int factor() {{ return {}; }}'
        library = ctypes.CDLL(load_inline("same", source, is_python_module=False, no_implicit_headers=True))

        def f(x):
            return x.exp() * library.factor()
        """
    with judging(problem(tmp_path, MODEL, "f"), tmp_path) as judge, ThreadPoolExecutor() as pool:
        judge.start(SECONDS)
        right, wrong = pool.map(lambda factor: trial(judge, code(tmp_path, text.format(factor), "f")), (1, 2))
    assert right.probes
    assert wrong.fault == "wrong"


@needs_torch
def test_a_torch_that_can_use_no_gpu_is_the_machines_fault(tmp_path, no_gpu):
    judge = Judge(torch_python(), problem(tmp_path, MODEL, "f"), tmp_path)
    with pytest.raises(InfrastructureError, match=r"not built for CUDA|can use no GPU"):
        judge.start(SECONDS)
    judge.close()


@pytest.mark.parametrize("words", ["could not import torch", "cannot run"])
def test_a_python_without_torch_is_the_machines_fault(tmp_path, monkeypatch, words):
    (tmp_path / "torch.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    judge = Judge("" if "torch" in words else str(tmp_path / "python"), problem(tmp_path, MODEL, "f"), tmp_path)
    with pytest.raises(InfrastructureError, match=words):
        judge.start(SECONDS)
    judge.close()


def test_a_timing_waits_for_the_loads_before_it_and_is_not_passed_by_later_ones():
    turns, order = Turns(), []
    turns.slots = 3

    def take(name, alone, waiting):
        with turns.take(alone, waiting.set):
            order.append(name)

    with ThreadPoolExecutor() as pool, turns.take(False, lambda: None):
        pool.submit(take, "beside", False, threading.Event()).result()
        for name, alone in (("timing", True), ("later", False)):
            pool.submit(take, name, alone, waiting := threading.Event())
            waiting.wait()
        order.append("first")
    assert order == ["beside", "first", "timing", "later"]


@pytest.mark.parametrize(("is_writable", "is_kept"), [(False, True), (True, False)])
def test_bytecode_of_a_read_only_torch_is_kept_in_the_cache(tmp_path, is_writable, is_kept):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").touch()
    script = (
        f"import os; os.access = lambda *_: {is_writable}\n"
        "from mctl.kernels.pytorch.guest import server\n"
        f"server._keep_bytecode({str(tmp_path / 'cache')!r}); import torch"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert any((tmp_path / "cache").rglob("torch/__init__.*.pyc")) == is_kept
