"""Python runs this as it starts. Where it was started for mctl or a worker, fork_server.py's child does the work.

The child gets this process's descriptors, folder, environment and signals. Each of the two ends when the other does.
"""

import _signal
import _socket
import marshal
import os
import sys

MODULES = ("mctl", "mctl.kernels.compile.worker", "mctl.kernels.gpu.worker")
SCRIPTS = ("/emulated_mctl.py", "/emulated_driver.py")
FORKED = "# Forked"  # The first words of code for `python -c` that uses mctl, and may be forked as it is.


def hand_over(address, words):
    """Returns only if this process must do the work itself."""
    numbers = [int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")]  # noqa: PTH208
    if not {0, 1, 2} <= set(numbers) or any(map(os.isatty, numbers)):
        return
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(address)
    request = marshal.dumps((words, os.getcwd(), dict(os.environ), numbers))  # noqa: PTH109
    descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in numbers)
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
    if not (child := int(server.recv(16) or 0)):
        server.close()
        return
    for number in numbers:
        os.close(number)
    for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, lambda number, _: os.kill(child, number))
    status = int(server.recv(16) or -_signal.SIGKILL)
    if status < 0:
        if -status != _signal.SIGKILL:
            _signal.signal(-status, _signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status)


if address := os.environ.get("MCTL_TEST_FORK_SERVER"):
    words = sys.orig_argv[2:] if sys.orig_argv[1:2] == ["-P"] else sys.orig_argv[1:]
    first, second = [*words, "", ""][:2]
    if {"-m": second in MODULES, "-c": second.startswith(FORKED)}.get(first, first.endswith(SCRIPTS)):
        hand_over(address, words)
