"""Cards that the tests never have: a MIG instance, and one that drives a display. NVML is a stand-in."""

from types import SimpleNamespace

import pynvml
import pytest

from mctl.control.task.verdict import busy
from mctl.kernels.gpu.driver import DriverError, nvml_uuid
from mctl.kernels.gpu.failures import attempt
from mctl.kernels.gpu.monitor import Monitor

UUID = "00010203-0405-0607-0809-0a0b0c0d0e0f"


@pytest.fixture
def nvml(monkeypatch):
    """Each keyword holds a query's answers by its first argument. All else is not supported."""

    def answering(**answers):
        for name in (each for each in vars(pynvml) if each.startswith(("nvmlDevice", "nvmlSystem"))):

            def query(first=None, *_, known=answers.get(name.removeprefix("nvmlDeviceGet"), {})):  # noqa: B008
                found = known.get(first, pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED))
                if isinstance(found, Exception):
                    raise found
                return found

            monkeypatch.setattr(pynvml, name, query)

    return answering


@pytest.mark.versions
def test_a_mig_instance_has_its_own_processes_and_its_cards_clocks(nvml):
    assert nvml_uuid("NVIDIA H200", bytes(range(16))) == f"GPU-{UUID}"
    nvml(
        HandleByUUID={f"MIG-{UUID}": "instance"},
        DeviceHandleFromMigDeviceHandle={"instance": "card"},
        ClockInfo={"card": 1410},
        ComputeRunningProcesses={"instance": [1, 2], "card": [1, 2, 3, 4]},
    )
    found = Monitor(nvml_uuid("NVIDIA A100-SXM4-40GB MIG 1g.5gb", bytes(range(16)))).conditions(own_processes=1)
    assert (found.sm_clock_mhz, found.other_processes, found.utilization_percent) == (1410, 1, None)


def used(pid, percent, at=0):
    return SimpleNamespace(pid=pid, smUtil=percent, timeStamp=at)


@pytest.mark.parametrize(
    ("samples", "named"),
    [
        ([used(7, 35, at=2), used(7, 0, at=1), used(9, 25)], "kept the GPU 35% busy"),
        ([used(7, 1), used(9, 59)], None),  # The rest was our own last launch.
        (pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND), None),
        (pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED), "kept the GPU 60% busy"),
    ],
)
def test_a_display_is_named_only_while_it_is_busy(nvml, samples, named):
    nvml(
        HandleByUUID={"GPU-1": "card"},
        UtilizationRates={"card": SimpleNamespace(gpu=60)},
        ComputeRunningProcesses={"card": []},
        GraphicsRunningProcesses={"card": [SimpleNamespace(pid=7)]},
        ProcessUtilization={"card": samples},
    )
    obstacle = busy(Monitor("GPU-1").conditions(own_processes=0))
    assert named in obstacle.problem and "display" in obstacle.problem if named else obstacle is None


def test_a_launch_that_the_watchdog_ends_is_too_slow_and_no_crash():
    def launch():
        raise DriverError("CUDA_ERROR_LAUNCH_TIMEOUT")

    found = attempt(launch, 10)
    assert found.status == "timeout" and "watchdog" in found.detail
