"""A stand-in for nvcc, whose programs run on the host and can be watched by the real injected library.

    subprocess.run([*HOST_NVCC, "-DTILE=4", "app.cu", "-o", "app"], cwd=folder, check=True)
    Observer(scratch).survey(Program(["./app"], folder, 60), folder)

`shlex.join(HOST_NVCC)` is the same in a `build` line or a Makefile. Kernels really run, as on the emulated driver, and
their times are the processor's. A build takes about two seconds, half of it for the cubins, which come from the real
nvcc; `--no-cubin` leaves those out, and a launch then has no `code` and no `variables`.

All the sources are compiled as one, and a launch must spell its template's arguments. host_runtime/ has the runtime
and the driver.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).absolute().parent
HOST_NVCC = [sys.executable, "-P", str(HERE / "host_nvcc.py")]
_RUNTIME = HERE / "host_runtime"
_CUPTI = HERE.parent / "kernels/capture/programs/cupti.cpp"
_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".cpp")
_LAUNCH = re.compile(r"([\w:]+(?:<[^<>;]*>)?)\s*<<<(.*?)>>>", re.DOTALL)
_DYNAMIC_SHARED = re.compile(r"extern __shared__ (\w+) (\w+)\[\]")
_CUBIN = """
asm(".section .rodata\\n.balign 64\\ncubin{0}: .incbin \\"{1}\\"\\nend{0}:\\n.text");
extern "C" const char cubin{0}[], end{0}[];
static int added{0} = (host_add_cubin(cubin{0}, end{0}), 0);
"""


def _stand_ins():
    """The folder of the driver, CUPTI and the flags for CUDA's headers. It is built once for each text of theirs."""
    texts = b"".join(path.read_bytes() for path in (_CUPTI, _RUNTIME / "driver.cpp", _RUNTIME / "host_driver.h"))
    folder = HERE / "__pycache__" / f"host-{hashlib.sha256(texts + sys.prefix.encode()).hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    fcntl.flock(lock := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
    if not (folder / "flags").exists():
        from mctl.kernels.capture.library import find_toolchain

        include = [f"-I{each}" for each in find_toolchain().include]
        for source, name in ((_CUPTI, "libcupti.so.13"), (_RUNTIME / "driver.cpp", "libcuda.so.1")):
            flags = ["-std=c++17", "-w", "-shared", "-fPIC", f"-Wl,-soname,{name}", *include]
            subprocess.run(["g++", *flags, source, "-o", folder / name], check=True)
        (folder / "flags").write_text("\n".join(include))
    os.close(lock)
    return folder


def _rewritten(sources, folders, root):
    """Copies the files that a build may read to the same paths under `root`, as C++. Returns all their text."""
    texts = []
    for folder in {*folders, *(source.parent for source in sources), Path.cwd()}:
        for path in (each for each in folder.rglob("*") if each.suffix in _SUFFIXES and ".mctl" not in each.parts):
            text = _LAUNCH.sub(r"host::launch(\1, \2)", path.read_text())
            texts.append(_DYNAMIC_SHARED.sub(r"\1* \2 = (\1*)fibers::dynamic_shared", text))
            (copy := Path(f"{root}{path}")).parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(texts[-1])
    return "".join(texts)


def main(words):
    words = re.sub(r"\0(-[DIo])\0", r"\0\1", "\0" + "\0".join(words)).split("\0")[1:]
    sources = [Path(word).resolve() for word in words if word.endswith((".cu", ".cpp")) and word[0] != "-"]
    folders = [Path(word[2:]).resolve() for word in words if word.startswith("-I")]
    defines = [word for word in words if word.startswith("-D")]
    output = next((word[2:] for word in words if word.startswith("-o")), "a.out")
    stand_ins = _stand_ins()
    with tempfile.TemporaryDirectory() as root:
        text = _rewritten(sources, folders, root)
        unit = '#include "cuda_runtime.h"\n' + "".join(f'#include "{root}{source}"\n' for source in sources)
        for number, source in enumerate(() if "--no-cubin" in words else sources):
            if source.suffix == ".cu":
                nvcc = shutil.which("nvcc") or next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu13/bin/nvcc"))
                flags = ["-cubin", "-arch=sm_90", "-w", *defines, *(f"-I{folder}" for folder in folders)]
                if status := subprocess.call([nvcc, *flags, source, "-o", cubin := f"{root}/{number}.cubin"]):
                    return status
                unit += _CUBIN.format(number, cubin)
        if re.search("__syncthreads|__shfl_xor_sync|dynamic_shared", text):
            defines.append("-DCOOPERATIVE")
        include = [_RUNTIME, HERE / "host_include", *(f"{root}{folder}" for folder in folders)]
        flags = ["-std=c++17", "-w", "-O1", "-no-pie", "-pthread", *defines, *(f"-I{folder}" for folder in include)]
        flags += (stand_ins / "flags").read_text().splitlines()
        libraries = [f"-Wl,--no-as-needed,-rpath,{stand_ins},--disable-new-dtags", *stand_ins.glob("lib*")]
        command = ["g++", *flags, "-x", "c++", "-", "-x", "none", *libraries, "-o", output]
        return subprocess.run(command, input=unit, text=True).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
