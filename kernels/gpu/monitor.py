"""This machine's cards, and their clocks, throttling and other processes, through NVML. No setting is ever changed."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal

import pynvml

from ...records.device import Conditions
from ...records.errors import InfrastructureError

_RECENT_SECONDS = 1.0  # NVML's own figure covers up to this long.
_REASONS = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "temperature", 0x40: "overheating", 0x80: "power brake"}


def _ask(query: Callable[..., Any], *arguments: object) -> Any:  # noqa: ANN401 - pynvml has no types
    """None where the driver does not say, as in some containers."""
    try:
        return query(*arguments)
    except pynvml.NVMLError:
        return None


def start() -> None:
    """Slow enough to be worth doing while the worker starts."""
    _ask(pynvml.nvmlInit)


def uuids() -> dict[int, str]:
    """Of the cards that answer, by nvidia-smi's numbers."""
    start()
    handles = {n: _ask(pynvml.nvmlDeviceGetHandleByIndex, n) for n in range(_ask(pynvml.nvmlDeviceGetCount) or 0)}
    return {
        n: uuid for n, card in handles.items() if card is not None and (uuid := _ask(pynvml.nvmlDeviceGetUUID, card))
    }


def chosen_cards(wanted: Sequence[int] | Literal["all"]) -> dict[int, str]:
    """The CUDA_VISIBLE_DEVICES that shows a worker just its card, by the card's number.

    A scheduler sets that variable to the cards that a job may use, so numbers count within it. Otherwise they are
    nvidia-smi's, and the card is named by its UUID, since CUDA has an order of its own.
    """
    if (given := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        visible = uuids()
    else:
        visible = {number: word.strip() for number, word in enumerate(given.split(",")) if word.strip()}
    if not visible:
        raise InfrastructureError("no GPU is visible", "check nvidia-smi and CUDA_VISIBLE_DEVICES")
    if wanted == "all":
        return visible
    if missing := [number for number in wanted if number not in visible]:
        among = "nvidia-smi" if given is None else f"CUDA_VISIBLE_DEVICES={given}"
        fix = f"use numbers among {', '.join(map(str, visible))}, which count the cards of {among}"
        raise InfrastructureError(f"--gpus: there is no GPU {missing[0]}", fix)
    return {number: visible[number] for number in wanted}


class Monitor:
    """A monitor reads the conditions of one card, or of a MIG instance and the card that holds it."""

    def __init__(self, uuid: str) -> None:
        self._card = self._instance = _ask(pynvml.nvmlDeviceGetHandleByUUID, uuid)
        if self._instance is not None and uuid.startswith("MIG-"):
            self._card = _ask(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle, self._instance) or self._instance
        self.driver: str | None = _ask(pynvml.nvmlSystemGetDriverVersion)

    def conditions(self, own_processes: int) -> Conditions:
        if (card := self._card) is None:
            return Conditions()
        reasons = _ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, card) or 0
        processes = _ask(pynvml.nvmlDeviceGetComputeRunningProcesses, self._instance)
        utilization = _ask(pynvml.nvmlDeviceGetUtilizationRates, self._instance)
        return Conditions(
            sm_clock_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, card, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=_ask(pynvml.nvmlDeviceGetClockInfo, card, pynvml.NVML_CLOCK_MEM),
            temperature_c=_ask(pynvml.nvmlDeviceGetTemperature, card, pynvml.NVML_TEMPERATURE_GPU),
            throttling=tuple(name for bit, name in _REASONS.items() if reasons & bit),
            other_processes=None if processes is None else max(0, len(processes) - own_processes),
            utilization_percent=None if utilization is None else utilization.gpu,
            graphics_percent=_graphics_percent(card, utilization.gpu) if utilization and utilization.gpu else 0,
        )


def _graphics_percent(card: object, busy_percent: int) -> int:
    """An idle desktop is always there, and the card's own figure may still show our last launch."""
    if not (drawing := {each.pid for each in _ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses, card) or ()}):
        return 0
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(card, int(1e6 * (time.time() - _RECENT_SECONDS)))
    except pynvml.NVMLError as error:  # Not found: no process has used the card in that time.
        return 0 if getattr(error, "value", None) == pynvml.NVML_ERROR_NOT_FOUND else busy_percent
    latest = {each.pid: each.smUtil for each in sorted(samples, key=lambda each: each.timeStamp)}
    return min(100, sum(percent for pid, percent in latest.items() if pid in drawing))
