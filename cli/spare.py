"""What a spare runner does while it waits for its task. It compiles nothing, and leaves the driver alone."""

import gc
from functools import partial
from importlib import import_module

from ..kernels.examples import FOLDER
from ..records.base import build_validators
from .runners import has_news
from .wiring import target_kinds

MOST_COMPILE_WORKERS = 16  # Each takes memory while it waits. Any more start while the baseline is measured.
_MODULES = (
    "control.benches.compile_only",
    "control.benches.multi_gpu",
    "control.manager.loop",
    "kernels.gpu.client",
)


def get_ready() -> None:
    """Returns as soon as the task has come."""
    steps = [
        _start_compile_workers,
        target_kinds,
        *(partial(import_module, f"..{module}", __package__) for module in _MODULES),
        _read_an_example,
        partial(build_validators, has_news),
        gc.freeze,
    ]
    for step in steps:
        if not has_news():
            step()


def _start_compile_workers() -> None:
    from ..kernels.compile.pool import start_workers_ahead, usable_cores

    start_workers_ahead(min(usable_cores(), MOST_COMPILE_WORKERS) + 1)  # The check's own kernels have one too.


def _read_an_example() -> None:
    """It loads all that reading a target takes."""
    from ..kernels.load.target import read_target

    read_target(FOLDER / "rmsnorm" / "rmsnorm.toml")
