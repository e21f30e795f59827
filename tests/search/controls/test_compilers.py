import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mctl.records.errors import AbortedError, InfrastructureError, InputError
from mctl.search.controls import toolchain
from mctl.search.controls.acf import ACF
from mctl.search.controls.compilers import PtxasError, nvcc, ptxas, spill_bytes
from mctl.search.controls.toolchain import find_tool
from mctl.system.run import Cancellation
from support.waiting import is_gone, until

CONTROLS = ACF(b"not real controls", "13.3")
LOADS = "".join(f"ld.volatile.global.f32 %f{n}, [%a+{4 * n}];" for n in range(64))
STORES = "".join(f"st.volatile.global.f32 [%a+{4 * n}], %f{63 - n};" for n in range(64))
PTX = f""".version 8.0
.target sm_90
.address_size 64
.visible .entry reverse(.param .u64 p) {{ .reg .f32 %f<64>; .reg .u64 %a; ld.param.u64 %a, [p]; {LOADS} {STORES} ret; }}
"""


def real(name):
    try:
        return find_tool(name)
    except InfrastructureError as error:
        pytest.skip(error.problem)


def script(folder, version="13.3.73", body="exit 1"):
    """A ptxas of that version, which runs `body` when asked to compile."""
    folder.mkdir(parents=True, exist_ok=True)
    banner = f"ptxas: a stand-in, release {version.rsplit('.', 1)[0]}, V{version}"
    (folder / "ptxas").write_text(f'#!/bin/sh\n[ "$1" = --version ] && echo "{banner}" && exit\n{body}\n')
    (folder / "ptxas").chmod(0o755)
    return folder / "ptxas"


class Hanging:
    """A ptxas that waits for a child of its own."""

    def __init__(self, folder):
        self._pids = folder / "pids"
        self._pids.touch()
        self.tool = script(folder, body=f"sleep 60 & echo $! >>{self._pids}; echo started; wait")

    def children(self):
        return [pid for pid in self._pids.read_text().split() if not is_gone(pid)]


@pytest.fixture
def hanging(tmp_path):
    return Hanging(tmp_path)


@pytest.fixture
def bare_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(toolchain, "in_nvcc_wheel", lambda name: ())
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "home"))
    for name in ("MCTL_PTXAS", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)


def test_ptxas_gives_a_cubin_and_a_log_of_its_spills():
    tool = real("ptxas")
    roomy = ptxas(PTX + "\0", arch="sm_90", tool=tool)
    tight = ptxas(PTX.encode(), arch="sm_90", options=["--maxrregcount=32"], tool=tool)
    assert roomy.cubin.startswith(b"\x7fELF")
    assert spill_bytes(tight.log) > spill_bytes(roomy.log) == 0
    assert tight.code_digest != roomy.code_digest


def test_the_code_digest_ignores_the_command_line_that_a_cubin_quotes():
    verbose, quiet = (ptxas(PTX, arch="sm_90", verbose=each, tool=real("ptxas")) for each in (True, False))
    assert verbose.cubin != quiet.cubin
    assert verbose.code_digest == quiet.code_digest


def test_the_command_rebuilds_the_cubin_byte_for_byte(tmp_path):
    (tmp_path / "kernel.ptx").write_text(PTX)
    built = ptxas(tmp_path / "kernel.ptx", arch="sm_90", tool=real("ptxas"))
    subprocess.run(built.command, cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "kernel.cubin").read_bytes() == built.cubin


def test_ptxas_refuses_bad_code_and_bad_controls():
    tool = real("ptxas")
    with pytest.raises(PtxasError, match="syntax error") as caught:
        ptxas(PTX + "nonsense", arch="sm_90", tool=tool)
    assert ("nonsense" in caught.value.log, caught.value.timed_out) == (True, False)
    with pytest.raises(PtxasError, match="controls"):
        ptxas(PTX, arch="sm_90", acf=ACF(CONTROLS.data, tool.version), tool=tool)


def test_ptx_from_a_later_toolkit_is_infrastructure():
    with pytest.raises(InfrastructureError, match="too old for this PTX"):
        ptxas(PTX.replace(".version 8.0", ".version 99.0"), arch="sm_90", tool=real("ptxas"))


@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs a host C++ compiler")
def test_nvcc_takes_options_and_takes_controls_only_from_sm_100(tmp_path):
    tool, source = real("nvcc"), tmp_path / "fill.cu"
    source.write_text('extern "C" __global__ void fill(float* out) { *out = VALUE; }')
    built = nvcc(source, arch="sm_90", options=["-DVALUE=2"], tool=tool)
    assert (b".text.fill" in built.cubin, spill_bytes(built.log)) == (True, 0)
    with pytest.raises(InfrastructureError, match="sm_100 or later"):
        nvcc(source, arch="sm_90", options=["-DVALUE=2"], acf=ACF(CONTROLS.data, tool.version), tool=tool)


def test_spills_are_summed_over_functions_and_never_invented():
    line = "    16 bytes stack frame, {} bytes spill stores, {} bytes spill loads\n"
    assert spill_bytes(line.format(4, 8) + line.format(100, 0)) == 112
    assert spill_bytes("ptxas info    : 0 bytes gmem") is None


def test_the_compiler_gets_the_controls_and_no_key(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    tool = script(tmp_path, body='cp controls.acf kernel.cubin; echo "$*$OPENAI_API_KEY"')
    built = ptxas(PTX, arch="sm_90a", acf=CONTROLS, options=["$HOME; x"], tool=tool)
    assert built.cubin == CONTROLS.data
    assert built.log == "-arch=sm_90a -v $HOME; x kernel.ptx --apply-controls controls.acf -o kernel.cubin\n"


def test_controls_for_another_toolkit_are_refused_naming_both(tmp_path):
    with pytest.raises(InputError, match=r"CUDA 13\.3, but .* CUDA 13\.4"):
        ptxas(PTX, arch="sm_90", acf=CONTROLS, tool=script(tmp_path, "13.4.1"))


def test_a_hang_ends_at_the_timeout_with_all_that_it_started(hanging):
    with pytest.raises(PtxasError, match=r"ran past its 0\.3 s") as caught:
        ptxas(PTX, arch="sm_90", timeout=0.3, tool=hanging.tool)
    assert caught.value.timed_out
    assert until(lambda: not hanging.children(), seconds=30)


def test_another_thread_cancels_runs_in_flight_and_to_come(hanging):
    cancel = Cancellation()
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(ptxas, PTX, arch="sm_90", tool=hanging.tool, cancel=cancel) for _ in range(3)]
        until(lambda: len(hanging.children()) == 2)
        cancel.cancel()
    assert [type(run.exception()) for run in runs] == [AbortedError] * 3
    assert until(lambda: not hanging.children(), seconds=30)


def test_a_compiler_dies_with_its_caller(hanging):
    code = "import sys; from mctl.system.run import run; run(sys.argv[1:], 60)"
    with subprocess.Popen([sys.executable, "-c", code, hanging.tool]) as caller:
        until(hanging.children)
        caller.kill()
    assert until(lambda: not hanging.children(), seconds=30)


def test_one_that_is_new_enough_is_preferred_and_then_the_release_asked_for(bare_machine, tmp_path):
    script(tmp_path / "path", "13.0.88")
    at_home = script(tmp_path / "home/bin", "13.3.73")
    assert (find_tool("ptxas").path, find_tool("ptxas").version) == (at_home, "13.3.73")
    on_path = script(tmp_path / "path", "13.10.1")
    assert (find_tool("ptxas").path, find_tool("ptxas", version="13.3").path) == (on_path, at_home)


def test_one_is_found_where_the_fix_installs_it_apart_from_torchs(bare_machine, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    script(tmp_path / "path", "13.0.88")
    with pytest.raises(InfrastructureError) as raised:
        find_tool("ptxas")
    words = shlex.split(raised.value.fix.split("`")[1])
    installed = script(Path(words[words.index("--target") + 1], "nvidia/cu13/bin"), "13.3.73")
    assert (words[-1], find_tool("ptxas").path) == ("cuda-toolkit[nvcc]==13.3.*", installed)


def test_a_chosen_compiler_is_never_swapped_for_another(bare_machine, tmp_path, monkeypatch):
    on_path = script(tmp_path / "path")
    monkeypatch.setenv("MCTL_PTXAS", str(script(tmp_path / "old", "13.0.88")))
    with pytest.raises(InfrastructureError, match=r"(?s)13\.0\.88 .* is too old.*13\.3.*pip install"):
        find_tool("ptxas")
    with pytest.raises(InfrastructureError, match="not a working ptxas"):
        find_tool("ptxas", tmp_path / "missing")
    assert find_tool("ptxas", on_path).path == on_path


def test_no_compiler_is_infrastructure(bare_machine):
    with pytest.raises(InfrastructureError, match="no ptxas was found"):
        ptxas(PTX, arch="sm_90")
