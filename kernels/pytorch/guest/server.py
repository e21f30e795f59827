"""The script that the user's Python runs. It imports torch once, and forks the judge and each candidate's process.

That Python need not have mctl installed, so mctl is imported from the folder that holds this script. When mctl's end
of the socket closes, the server kills all that it has forked.
"""

# pyright: reportMissingImports=false

import contextlib
import ctypes
import gc
import importlib.util
import os
import pkgutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

_PR_SET_PDEATHSIG = 1
_IMPORTED_AHEAD = ("torch._inductor.compile_fx", "torch.utils.flop_counter", "torch.utils.cpp_extension")
_HASHED_AHEAD = ("torch._inductor.codecache:torch_key", "triton.runtime.cache:triton_key")
"""Each hashes its whole package for the keys of its cache, once in a process."""
_TORCH_ALONE = "--torch-alone"


def _import_file(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _keep_bytecode(folder: str) -> None:
    """uv installs no bytecode, and in a read-only image Python can add none. Each import of torch then compiles it."""
    if not ((spec := importlib.util.find_spec("torch")) and spec.origin and spec.cached):
        return
    if not Path(spec.cached).exists() and not os.access(Path(spec.origin).parent, os.W_OK):
        os.environ["PYTHONPYCACHEPREFIX"] = sys.pycache_prefix = sys.pycache_prefix or folder
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Inductor's workers import torch too.
        sys.dont_write_bytecode = False


def _work_ahead() -> None:
    """Do once what each fork would otherwise take seconds for. If a step fails, whatever needs it will say why."""
    for name in (*_IMPORTED_AHEAD, *_HASHED_AHEAD):
        with contextlib.suppress(Exception):
            if callable(found := pkgutil.resolve_name(name)):
                found()


def _serve(descriptor: int, card_name: str) -> None:
    from mctl.kernels.pytorch.guest import candidate, card, judge
    from mctl.kernels.pytorch.guest.channel import Channel, kill_session

    path, _, name = card_name.rpartition(":")
    module = card if Path(path).samefile(card.__file__) else _import_file(Path(path).stem, Path(path))
    card_type = getattr(module, name)
    if _TORCH_ALONE not in sys.argv:
        _work_ahead()
        if not card_type.survives_fork():
            os.execv(sys.executable, [sys.executable, *sys.argv, _TORCH_ALONE])
    gc.freeze()
    sys.dont_write_bytecode |= not sys.pycache_prefix  # Nothing is written beside the user's files.
    roles = {"judge": judge.serve, "candidate": candidate.serve}
    channel, children, server = Channel.of(descriptor), set(), os.getpid()
    try:
        channel.send("ready")
        while True:
            verb, subject, scratch = channel.receive()
            if verb == "end":  # Until it is reaped here, its id can name no other process.
                kill_session(subject)
                children.remove(subject)
                channel.send(os.waitstatus_to_exitcode(os.waitpid(subject, 0)[1]))
                continue
            end, output = channel.descriptors
            if not (child := os.fork()):
                channel.socket.close()
                os.environ["TMPDIR"] = tempfile.tempdir = scratch  # A compiler that is killed leaves its files.
                _run_child(server, output, roles[subject], Channel.of(end), card_type)
            children.add(child)
            os.close(end)
            os.close(output)
            channel.send(child)
    except (EOFError, ConnectionError):
        pass
    finally:
        for child in children:
            kill_session(child)
    for child in children:
        os.waitpid(child, 0)


def _run_child(server: int, output: int, serve: Callable[[Any, Any], None], channel: object, card_type: type) -> None:
    try:
        os.setsid()
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for stream in (1, 2):
            os.dup2(output, stream)
        os.close(output)
        if os.getppid() == server:
            serve(channel, card_type)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    _keep_bytecode(sys.argv[3])
    _import_file("mctl", here.parents[2] / "__init__.py")
    _serve(int(sys.argv[1]), sys.argv[2])
    os._exit(0)  # An orderly end of torch takes a second.
