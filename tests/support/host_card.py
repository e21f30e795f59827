"""A card for the judge of PyTorch targets that is the CPU. Only the guest's processes import this.

Its clock stands still unless the code under test moves it, so every time and every verdict is the same in each run:

    import host_card

    def forward(self, x):
        host_card.spend(2.0)        # This call takes 2 ms on the card.
        host_card.spend(1.0 if torch.compiler.is_compiling() else 2.0)    # Its compiled modes take 1 ms.
        host_card.spend(0.5, host=True)     # The host works for 0.5 ms meanwhile.
        host_card.wait()            # It synchronises.

A call that declares nothing takes 1 ms. Triton runs under its interpreter. `HostCard` compiles with Dynamo alone,
which takes a second, and `InductorHostCard` with Inductor, which takes ten or more.
"""

import contextlib
import ctypes
import mmap
import os
import random
from pathlib import Path

os.environ["TRITON_INTERPRET"] = "1"

import torch

from mctl.kernels.pytorch.guest.card import Reading, bytes_at

_wall_ms = ctypes.c_double.from_buffer(mmap.mmap(-1, 8))  # Made before any fork, so the judge's process sees it move.
_call = {"device": 0.0, "host": 0.0, "waited": False, "warm": False}


@torch.compiler.disable
def spend(time_ms, host=False):
    before = max(_call["device"], _call["host"])
    _call["host" if host else "device"] += time_ms
    _wall_ms.value += max(_call["device"], _call["host"]) - before


def warm_up(time_ms):
    """The host takes this long for the first call since the last that was timed."""
    spend(0 if _call["warm"] else time_ms, host=True)
    _call["warm"] = True


@torch.compiler.disable
def wait():
    _call["waited"] = True


@contextlib.contextmanager
def _mapped(descriptor, size):
    with mmap.mmap(descriptor, size) as memory:
        yield bytes_at(ctypes.addressof(ctypes.c_char.from_buffer(memory)), size, torch.device("cpu"))


class HostCard:
    device = "cpu"
    name = "cpu"
    has_streams = False

    def __init__(self):
        torch.set_num_threads(1)
        self.secrets = random.Random(os.environ.get("HOST_CARD_SEED", "0"))

    @staticmethod
    def survives_fork():
        return True

    def clock_ms(self):
        return _wall_ms.value

    def synchronize(self):
        pass

    def release(self):
        pass

    def free_bytes(self):
        return 4 * 2**30

    def take_peak_bytes(self):
        return 0

    @contextlib.contextmanager
    def share(self, size):
        with os.fdopen(os.memfd_create("exchange"), "r+b") as file:
            file.truncate(size)
            with _mapped(file.fileno(), size) as buffer:
                yield buffer, f"/proc/{os.getpid()}/fd/{file.fileno()}".encode()

    @contextlib.contextmanager
    def attach(self, handle, size):
        with Path(handle.decode()).open("r+b") as file, _mapped(file.fileno(), size) as buffer:
            yield buffer

    def stream(self):
        return 0

    def on_another_stream(self):
        return contextlib.nullcontext()

    def time(self, before, call, after, hold_ms, cold):
        before()
        _call.update(device=0.0, host=0.0, waited=False)
        call()
        after()
        _call["warm"] = False
        return Reading(_call["device"] or 1.0, _call["host"], _call["host"], bool(hold_ms) and _call["waited"])

    def compile(self, function, mode):
        return torch.compile(function, backend="eager", dynamic=False)

    def profile(self, call):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            call()
        outermost = [event for event in profiler.events() if not event.cpu_parent]
        return [(event.name, event.time_range.elapsed_us() / 1000) for event in outermost]


class InductorHostCard(HostCard):
    def compile(self, function, mode):
        return torch.compile(function, mode=mode, dynamic=False)
