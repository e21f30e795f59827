"""`mctl profile -- COMMAND` from end to end: with a stand-in for CUPTI, and on a GPU."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest

import support
from mctl.control.reports.program import program_markdown
from mctl.kernels.capture import library
from mctl.kernels.capture.observer import Observer
from mctl.kernels.capture.running import Program, run_watched, watching_variables
from mctl.kernels.capture.summary import summarize
from mctl.kernels.capture.trace import Trace
from mctl.records.errors import InfrastructureError
from mctl.records.program import MOST_SIZES
from support.backends import require_gpu, why_no_gpu
from support.waiting import is_gone, until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="the library is built by g++")]

PROGRAMS = Path(__file__).with_name("programs")
REAL, EMULATED = ["-m", "mctl"], [Path(support.__file__).with_name("emulated_mctl.py")]
YES = ("--approve", "execute", "--json", "--")


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    path = tmp_path_factory.mktemp("cupti") / "libcupti.so.13"
    include = (f"-I{folder}" for folder in library.find_toolchain().include)
    subprocess.run(["g++", "-std=c++17", "-shared", "-fPIC", *include, PROGRAMS / "cupti.cpp", "-o", path], check=True)
    return path


@pytest.fixture
def fake(stand_in):
    return lambda statements: [sys.executable, "-S", str(PROGRAMS / "fake_cuda.py"), str(stand_in), statements]


@pytest.fixture
def watch(tmp_path, fake):
    def watch(statements, limit_s=60, cupti=None):
        toolchain = library.find_toolchain()
        built = library.built_library(toolchain, tmp_path)
        variables = watching_variables(built, cupti or toolchain.cupti, tmp_path)
        ended = run_watched(Program(fake(statements), tmp_path, limit_s), variables, tmp_path, keeps_output=False)
        return summarize(["app"], ended, Trace(tmp_path.glob("trace-*")), tmp_path)

    return watch


def start(folder, *words, mctl=EMULATED):
    command = [sys.executable, "-P", *mctl, "profile", *words]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, cwd=folder, text=True, **pipes)


def profile(folder, *words, status=0, mctl=EMULATED):
    process = start(folder, *words, mctl=mctl)
    out, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors) == (status, False), out + errors
    return json.loads(out) if "--json" in words[: words.index("--")] else out, errors


def launches(found):
    return {kernel.name: kernel.launches for kernel in found.kernels}


def test_kernels_graphs_copies_and_fills_reach_the_profile(watch):
    found = watch(
        "start(); kernel(b'a', 0, 4); kernel(b'a', 2, 6, grid=2); kernel(b'a', 6, 7); kernel(b'b', 8, 9, graph=5)\n"
        "cupti().fake_copy(ns(8), ns(11)); cupti().fake_fill(ns(20), ns(21))"
    )
    rows = [(k.name, k.share, k.time_ms, k.launches, k.graph_launches, k.sizes) for k in found.kernels]
    assert rows == [("a", 0.9, 9, 3, 0, 2), ("b", 0.1, 1, 1, 1, 1)]
    assert (found.kernel_seconds, found.copy_seconds, found.active_seconds) == (0.008, 0.003, 0.021)
    assert (found.copies, found.gaps) == (2, ())


def test_a_program_with_no_cupti_of_its_own_gets_ours(watch, stand_in):
    assert launches(watch("start(own_cupti=False); kernel(b'a', 0, 1)", cupti=stand_in)) == {"a": 1}


def test_the_real_cupti_has_every_function_and_its_refusal_does_not_end_the_program(watch):
    if not why_no_gpu():
        pytest.skip("it refuses only where there is no driver")
    found = watch("start(own_cupti=False)")
    assert found.exit_status == 0 and "cuptiSubscribe failed" in found.gaps[0]


def test_each_process_is_counted_once_whenever_it_forks(watch):
    found = watch(
        "early = os.fork(); start(); kernel(b'a', 0, 2) if early else kernel(b'b', 1, 3)\n"
        "if early and os.fork(): os.wait(); os.wait()"
    )
    assert (launches(found), found.processes, found.kernel_seconds, found.gaps) == ({"a": 1, "b": 1}, 2, 0.003, ())


@pytest.mark.parametrize(
    ("statements", "status", "gap"),
    [
        ("cupti().fake_reset()", 0, None),
        ("os.closerange(3, 100)", 0, None),
        ("time.sleep(1); os._exit(0)", 0, "last records"),
        ("time.sleep(1); os.kill(os.getpid(), 9)", 137, "last records"),
        ("kernel(b'a', 2, None)", 0, "at least 1 launches"),
        ("cupti().fake_drop(12); kernel(b'a', None, None)", 0, "at least 13 launches"),
    ],
)
def test_what_ran_is_kept_and_what_is_missing_is_said(watch, statements, status, gap):
    found = watch(f"start(); kernel(b'a', 0, 1); {statements}")
    assert (launches(found), found.exit_status) == ({"a": 1}, status)
    assert [gap in each for each in found.gaps] == ([True] if gap else [])
    assert (found.most_speedup is None) == bool(gap)


def test_a_kernel_that_hangs_does_not_hide_the_earlier_ones(watch):
    found = watch("start(); kernel(b'a', 0, 1); kernel(b'b', 1, None); hang()", limit_s=2)
    assert (found.ending, launches(found), len(found.gaps)) == ("timeout", {"a": 1}, 1)


def test_a_cupti_whose_records_are_unknown_is_not_read(watch, monkeypatch):
    monkeypatch.setenv("FAKE_VERSION", "140000")
    found = watch("start(); kernel(b'a', 0, 1)")
    assert (found.kernels, found.unwatched_processes, found.exit_status) == ((), 1, 0)


def test_millions_of_launches_take_little_memory(watch):
    peak = "assert int(open('/proc/self/status').read().split('VmRSS:')[1].split()[0]) < 50_000"
    tracemalloc.start()
    try:
        found = watch(f"start(); cupti().fake_many(b'a', ns(0), 3_000_000); {peak}")
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert (found.exit_status, launches(found), found.kernels[0].sizes) == (0, {"a": 3_000_000}, MOST_SIZES)
    assert found.kernel_seconds == 0.012


def test_the_library_is_built_once_for_each_source(tmp_path, monkeypatch):
    toolchain = library.find_toolchain()
    built = library.built_library(toolchain, tmp_path)
    broken = library.Toolchain(Path("/bin/false"), toolchain.cupti, toolchain.include)
    assert library.built_library(broken, tmp_path) == built
    monkeypatch.setattr(library, "SOURCE", PROGRAMS / "cupti.cpp")
    with pytest.raises(InfrastructureError, match="cannot build"):
        library.built_library(broken, tmp_path)


def test_a_missing_tool_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_cuda_homes", lambda: [tmp_path])
    with pytest.raises(InfrastructureError, match="needs NVIDIA's CUPTI"):
        library.find_toolchain()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InfrastructureError, match=r"needs g\+\+"):
        library.find_toolchain()


def test_the_command_runs_as_by_hand_less_secrets_and_leaves_nothing(tmp_path, tmp_path_factory, fake, monkeypatch):
    (tmp_path / "k.cu").write_text("\n__global__ void scale(float* x) {}")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-for-this-test")
    monkeypatch.setenv("BATCH", "8")
    monkeypatch.setenv("TMPDIR", str(temporary := tmp_path_factory.mktemp("tmp")))
    command = fake(
        "print(os.listdir('.').count('k.cu'), os.getenv('BATCH'), os.getenv('OPENAI_API_KEY'), sys.argv[3:])\n"
        "start(); kernel(b'_Z5scalePf', 0, 3); kernel(b'nvjet_tst', 3, 4)"
    )
    page, errors = profile(tmp_path, "--approve", "execute", "--", *command, "--json", "--", "-h")
    assert "1 8 None ['--json', '--', '-h']" in errors
    assert (
        "| 75.0% | 3.000 ms | 1 | 1 | `scale` | k.cu:2 |\n| 25.0% | 1.000 ms | 1 | 1 | `nvjet_tst` | cuBLAS |" in page
    )
    assert "waits on its host or its disk" in page
    assert sorted(path.name for path in tmp_path.iterdir()) == [".mctl", "k.cu"]
    assert not list(temporary.glob("mctl-scratch-*"))


def test_nothing_runs_without_an_execute_approval(tmp_path):
    _, errors = profile(tmp_path, "--approve", "profile,benchmark,compile", "--", "touch", "it ran", status=3)
    assert "[execute]" in errors and "touch 'it ran'" in errors and not (tmp_path / "it ran").exists()


def test_with_no_gpu_nothing_runs(tmp_path, no_gpu):
    found, _ = profile(tmp_path, *YES, "touch", "ran", status=4, mctl=REAL)
    assert "no GPU" in found["error"]["problem"] and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "words", [YES, (*YES, "./absent"), ("rmsnorm", *YES, "true"), ("--minutes", "nan", *YES, "true")], ids=" ".join
)
def test_bad_input(tmp_path, words):
    assert profile(tmp_path, *words, status=2)[0]["error"]["fix"]


@pytest.mark.parametrize(
    ("statements", "status", "words"),
    [
        ("start(); kernel(b'a', 0, 1); sys.exit(7)", 1, "ended with status 7"),
        ("pass", 1, "seen to start CUDA"),
        ("start()", 1, "no kernel was seen"),
        ("cupti().cuptiSubscribe(None, 1, None); start()", 4, "another profiler"),
    ],
)
def test_a_run_that_gives_no_good_profile_says_why(tmp_path, fake, statements, status, words):
    found, errors = profile(tmp_path, *YES, *fake(statements), status=status)
    assert words in errors and "kernels" in found


@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGKILL])
@pytest.mark.real_processes
def test_a_command_that_hangs_is_ended_with_all_that_it_started(tmp_path, fake, number):
    command = fake("start(); kernel(b'a', 0, 1); os.fork() or os.setsid(); hang()")
    process = start(tmp_path, "--minutes", "5" if number else "0.04", *YES, *command)
    pids = [int(process.stderr.readline().split()[1]) for _ in range(2)]
    if number:
        os.kill(process.pid, number)
    out, _ = process.communicate()
    until(lambda: all(map(is_gone, pids)))
    if number != signal.SIGKILL:
        found = json.loads(out)
        assert (process.returncode, found["ending"]) == (1, "interrupted" if number else "timeout")
        assert (found["kernels"][0]["launches"], found["gaps"]) == (1, [])


def place(name, words):
    lines = (PROGRAMS / name).read_text().splitlines()
    return [f"{name}:{number}" for number, line in enumerate(lines, 1) if words in line]


@pytest.mark.gpu
def test_on_a_gpu_two_processes_of_a_cuda_program(tmp_path):
    require_gpu()
    if not shutil.which("nvcc"):
        pytest.skip("the program is built by nvcc")
    shutil.copy(PROGRAMS / "app.cu", tmp_path)
    subprocess.run(["nvcc", "-arch=native", "app.cu", "-o", "app"], cwd=tmp_path, check=True)
    found, _ = profile(tmp_path, "--minutes", "0.3", *YES, "sh", "-c", "./app && ./app reset", mctl=REAL)
    print(json.dumps(found, indent=1))
    rows = [(k["name"], k["launches"], k["graph_launches"], k["sizes"], k["sources"]) for k in found["kernels"]]
    assert rows == [
        ("demo::slow<20>()", 8, 0, 2, place("app.cu", "void slow")),
        ("quick", 22, 20, 1, place("app.cu", "void quick")),
    ]
    assert (found["processes"], found["gaps"], found["mostly"]) == (2, [], "host")
    assert [kernel["time_ms"] for kernel in found["kernels"]] == pytest.approx([160, 22], rel=0.1)
    assert 0.095 < found["kernel_seconds"] < 0.16  # The two streams overlap, so it is less than the sum.
    assert found["copies"] >= 2 and found["copy_seconds"] > 0


@pytest.mark.gpu
def test_on_a_gpu_a_script_with_torch_and_triton(tmp_path):
    require_gpu()
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        pytest.skip("needs torch and Triton")
    shutil.copy(PROGRAMS / "model.py", tmp_path)
    found, _ = profile(tmp_path, "--minutes", "1", *YES, sys.executable, "model.py", mctl=REAL)
    print(json.dumps(found, indent=1))
    own = [(k["name"], k["launches"], k["sizes"], k["sources"]) for k in found["kernels"] if k["sources"]]
    assert (own, found["gaps"]) == ([("twice", 3, 2, place("model.py", "def twice"))], [])
    assert {"PyTorch", "cuBLAS"} <= {kernel["library"] for kernel in found["kernels"]}


AUTOTUNED = """
import sys, time
import cpu_triton, torch, triton, triton.language as tl
from ctypes import CDLL, c_uint64
from os import environ

cupti = CDLL(sys.argv[1])
CDLL(environ["CUDA_INJECTION64_PATH"]).InitializeInjection()

def ran(name):
    start = time.time_ns()
    time.sleep(0.01)
    cupti.fake_kernel(name, c_uint64(start), c_uint64(start + 10**7), 1, 0)

@triton.autotune([triton.Config({"B": b}, pre_hook=lambda _: ran(b"fill")) for b in (16, 32)], key=[])
@triton.jit
def own(x, B: tl.constexpr):
    pass

cpu_triton.EFFECTS["own"] = lambda *_: ran(b"own")
ran(b"fill")
own[1,](torch.rand(8))
"""


def test_what_an_autotuner_launches_is_not_the_programs_work(tmp_path, stand_in):
    pytest.importorskip("triton")
    shutil.copy(PROGRAMS / "cpu_triton.py", tmp_path)
    (tmp_path / "app.py").write_text(AUTOTUNED)
    program = Program([sys.executable, "app.py", str(stand_in)], tmp_path, 120)
    found = Observer(tmp_path / "runs").profile(program, tmp_path)
    assert launches(found) == {"fill": 2, "own": 1}
    assert found.kernel_seconds == pytest.approx(0.03)
    assert found.autotuning_seconds >= 0.08
    assert "autotuner took" in program_markdown(found)
