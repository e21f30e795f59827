"""Tests start mctl and its workers a thousand times, and most of that is imports. This server imports once and forks.

The process that a test starts is then a stand-in (forking/sitecustomize.py), and the work happens outside the test's
process tree, with everything imported already. So a test of processes, or of imports, is marked `real_processes`.
"""

import fcntl
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

ADDRESS = "MCTL_TEST_FORK_SERVER"
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "TZ")  # With other values of these, a process is not forked.
_HEAP = "glibc.malloc.trim_threshold=536870912:glibc.malloc.mmap_threshold=33554432:glibc.malloc.top_pad=16777216"
_FOR_THE_GPU = ("numpy.ma", "numpy.random", "ml_dtypes", "mctl.kernels.gpu.hostdata", "mctl.kernels.gpu.worker")
_FOR_A_COMMAND = (
    "sqlite_utils",
    "mctl.control.benches.command",
    "mctl.control.benches.multi_gpu",
    "mctl.control.benches.replay",
    "mctl.control.campaign.runner",
    "mctl.control.manager.loop",
    "mctl.kernels.cluster.link",
    "mctl.kernels.compile.pool",
    "mctl.kernels.gpu.client",
    "mctl.kernels.languages.cuda.reader",
    "mctl.kernels.patch.cuda.patcher",
    "mctl.search.factory",
)


@contextmanager
def running():
    """The variables that lead to a new server, which ends with the block or with this process."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as own:
        _precede_editable_installs(Path(folder))
        path = [str(Path(__file__).with_name("forking")), folder, os.environ.get("PYTHONPATH")]
        path = os.pathsep.join(filter(None, path))
        own.bind(f"{folder}/fork")  # The path of a socket must be short.
        own.listen()
        with subprocess.Popen(
            [sys.executable, "-P", __file__, str(own.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[own.fileno()],
            env=os.environ | {"PYTHONPATH": path, "GLIBC_TUNABLES": _HEAP, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        ):
            own.close()
            yield {ADDRESS: f"{folder}/fork", "PYTHONPATH": path}


def _precede_editable_installs(folder):
    """Python loads their finders before sitecustomize, and that is two thirds of a stand-in's start."""
    for name in [name for name in sys.modules if name.startswith("__editable__")]:
        text = Path(sys.modules[name].__file__).read_text()
        (folder / f"{name}.py").write_text(f"import sitecustomize\nexec({text!r})\n")


@cache
def _preload(program, serves_mcp):
    """Loads what the program would load as it goes, and builds the validators of its records."""
    modules = ("mctl.agent.mcp.server",) if serves_mcp else ()
    if program == "mctl.kernels.compile.worker":
        modules = ("mctl.kernels.compile.nvrtc", "mctl.kernels.compile.nvcc", "mctl.system.worker")
    elif program in ("mctl.kernels.gpu.worker", "emulated_driver.py"):
        modules = _FOR_THE_GPU
    else:
        importlib.import_module("mctl.cli.app").command_line([])
        importlib.import_module("mctl.cli.wiring").target_kinds()
        modules += _FOR_A_COMMAND + (("pytest",) if program == "emulated_mctl.py" else ())
    for module in modules:
        importlib.import_module(module)
    records = [base.Record] if (base := sys.modules.get("mctl.records.base")) else []
    for record in records:
        record.model_rebuild(raise_errors=False)
        records += record.__subclasses__()
    gc.freeze()


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def _serve(listener):
    """Returns a request and its descriptors, and only in the child that is to run it."""
    children = {}  # Of each client's connection, the id of its child and a descriptor that says when that has ended.
    own = _read_at_start(os.environ)
    while True:
        ready = select.select([0, listener, *children, *(ended for _, ended in children.values())], [], [])[0]
        for client, (pid, ended) in list(children.items()):
            if client in ready or ended in ready or 0 in ready:
                for kill in (os.kill, os.killpg):
                    with suppress(ProcessLookupError):
                        kill(pid, signal.SIGKILL)
                _tell(client, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(children.pop(client)[1])
                client.close()
        if 0 in ready:
            os._exit(0)
        if listener in ready:
            client = listener.accept()[0]
            message, descriptors, *_ = socket.recv_fds(client, 2**18, 64)
            words, _, environment, _ = request = marshal.loads(message) if message else ((), "", {}, ())
            if _read_at_start(environment) == own:
                _preload(words[1] if words[0] == "-m" else Path(words[0]).name, "mcp" in words)
                if not (pid := os.fork()):
                    for each in (listener, client, *children):
                        each.close()
                    return *request, descriptors
                children[client] = pid, os.pidfd_open(pid)
                _tell(client, pid)
            else:
                client.close()
            for each in descriptors:
                os.close(each)


def _tell(client, number):
    with suppress(ConnectionError):
        client.send(b"%d" % number)


def _become(words, folder, environment, numbers, descriptors):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    moved = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in descriptors]
    for each, number in zip(moved, numbers, strict=True):
        os.dup2(each, number)
    for each in {int(path.name) for path in Path("/proc/self/fd").iterdir()} - set(numbers):
        with suppress(OSError):
            os.close(each)
    if words[0] == "-m":
        sys.argv = words[1:]
        if words[1] != "mctl":
            sys.modules.pop(words[1], None)  # Else runpy warns that it is loaded already.
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    elif words[0] == "-c":
        sys.argv = ["-c", *words[2:]]
        exec(words[1], {"__name__": "__main__"})
    else:
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    _become(*_serve(socket.socket(fileno=int(sys.argv[1]))))
