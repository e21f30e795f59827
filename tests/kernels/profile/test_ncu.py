import sys
from itertools import pairwise

import pytest

from mctl.kernels.profile import ncu
from mctl.kernels.profile.metrics import METRICS
from mctl.kernels.profile.report import read_report
from mctl.records.diagnosis import Counters
from mctl.records.errors import InfrastructureError, InputError

DENIED = """==PROF== Connected to process 4242 (python3)
==ERROR== ERR_NVGPUCTRPERM - The user does not have permission to access NVIDIA GPU Performance Counters on the target \
device 0. For instructions on enabling permissions and to get more information see \
https://developer.nvidia.com/ERR_NVGPUCTRPERM
==PROF== Disconnected from process 4242
==WARNING== No kernels were profiled.
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """A machine with no ncu, and a way to give it a script of that name."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.setattr(ncu, "by_pathfinder", lambda name: [])
    monkeypatch.setattr(ncu, "_INSTALLS", tmp_path / "nsight")

    def write(folder, script=""):
        path = tmp_path / folder / "ncu"
        path.parent.mkdir(parents=True)
        path.write_text(f"#!{sys.executable}\nimport sys\n{script}\n")
        path.chmod(0o755)
        return path

    return write


@pytest.fixture
def binary_report(tmp_path):
    path = tmp_path / "a report.ncu-rep"
    path.write_bytes(b"NVR\0\2\0\0\0")
    return path


def test_every_counter_has_a_metric():
    assert set(METRICS) == set(Counters.model_fields) - {"kernel", "launches", "instructions", "sequence_ms"}


def test_one_launch_of_one_kernel_with_the_clocks_left_alone():
    words = ncu.ncu_arguments("/bin/ncu", ["_Z4gemmPf"], "/tmp/a b.csv")
    value = dict(pairwise(words))
    assert (value["--kernel-name-base"], value["--kernel-name"]) == ("mangled", "_Z4gemmPf")
    assert (value["--launch-count"], value["--clock-control"]) == ("1", "none")
    assert (value["--config-file"], value["--log-file"]) == ("off", "/tmp/a b.csv")


def test_the_path_comes_first_then_the_toolkit_then_the_newest_install(install):
    with pytest.raises(InfrastructureError, match="was not found"):
        ncu.find_ncu()
    for folder in ("nsight/2024.1.0", "nsight/2025.3.1", "cuda/bin", "bin"):
        path = install(folder)
        assert ncu.find_ncu() == str(path)


def test_the_npm_command_of_the_same_name_is_passed_over(install, tmp_path):
    (tmp_path / "bin").symlink_to(install("node_modules/npm-check-updates").parent)
    real = install("cuda/bin")
    assert ncu.find_ncu() == str(real)


def test_case_16_denied_counters_are_infrastructure_with_the_fix(tmp_path):
    (tmp_path / "log.csv").write_text(DENIED)
    with pytest.raises(InfrastructureError) as caught:
        read_report(tmp_path / "log.csv")
    assert "ERR_NVGPUCTRPERM" in caught.value.problem
    assert "NVreg_RestrictProfilingToAdminUsers=0" in caught.value.fix


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("Profiling failed because a driver resource was unavailable.", "dcgmi"),
        ("Failed to initialize the profiler: LibraryNotLoaded.", "driver"),
        ("Nsight Compute failed to connect to the CUDA driver (stub libcuda.so[.1] on path?).", "driver"),
        ("Profiling is not supported on device 0. To find out supported GPUs refer --list-chips option.", "this GPU"),
        ("Failed to open lock file /tmp/nsight-compute-lock for writing", "TMPDIR"),
        ("Failed to find metric regex:^dram__bytes", "--set full"),
        ("UnknownError", "UnknownError"),
    ],
)
def test_other_refusals(line, words):
    assert words in str(ncu.refusal(f"==PROF== Connected\n==ERROR== {line}\n"))


@pytest.mark.parametrize(
    "output", ["", "==ERROR== The application returned an error code (1).", "my program: incompatible shapes"]
)
def test_the_program_failing_is_no_refusal(output):
    assert ncu.refusal(output) is None


def test_a_binary_report_is_opened_by_ncu(install, binary_report):
    page = '"ID","Kernel Name","gpu__time_duration.sum"\n"","","ns"\n"0","k","2,000"'
    install("bin", f"assert sys.argv[1:3] == ['--import', {str(binary_report)!r}]\nprint({page!r})")
    assert read_report(binary_report) == [Counters(kernel="k", duration_ms=0.002)]


def test_a_binary_report_without_ncu_says_how_to_export_it(install, binary_report):
    with pytest.raises(InfrastructureError, match="--csv --page raw"):
        read_report(binary_report)


def test_a_report_that_ncu_cannot_read_is_bad_input(install, binary_report):
    install("bin", "sys.exit('==ERROR== The report file version is not compatible with this version')")
    with pytest.raises(InputError, match="version is not compatible"):
        read_report(binary_report)
