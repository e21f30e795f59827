"""Compiler controls on the tuned GEMM example. Needs a GPU, CompileIQ, and ptxas and nvcc 13.3.

After the pass it rebuilds the exported cubin with plain ptxas, and runs a pack on PTX, a mixed space and an nvcc space.
"""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness import machine, mctl, report, tune_cold

from mctl.kernels.examples import FOLDER
from mctl.search import Choice, ParamSpace, PtxasError, PtxasSearchSpace, ptxas, search, spill_bytes


def export(folder: Path, *words: object) -> str:
    command = [sys.executable, "-P", "-m", "mctl", "export", *map(str, words), "--project", str(folder)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def on_the_gemm(folder: Path) -> bool:
    tuned = tune_cold("gemm", "--controls", "--trials", 410, "--approve", "all", project=folder)
    last, trials = tuned.handoff["passes"][-1], [trial for trial in tuned.trials if "acf" in trial["params"]]
    began_s = max(trial["at_seconds"] for trial in tuned.trials if "acf" not in trial["params"])
    # This counts the sweep's confirmation and the optimizer's start too.
    seconds = max(trial["at_seconds"] for trial in trials) - began_s
    print(f"{machine(tuned.handoff)}\n{tuned.handoff['headline']} {tuned.handoff['counts']}")
    print(f"The controls' pass: {last['verdict']}, {last['speedup']}")
    print("; ".join(f"{item['key']} {item['status']}: {item['detail']}" for item in last["expected_evidence"]))
    rate = f"{len(trials)} in {seconds:.1f} s, {len(trials) / seconds:.1f} a second"
    quick = report("candidates", rate, "300, at 10 a second", len(trials) >= max(300, 10 * seconds))

    if last["finalist"] is None:
        sys.exit("no candidate came near the champion, so there is nothing to export")
    acf = last["finalist"]["params"]["acf"]
    command = export(folder, "acf", folder / "winner", "--acf", acf).splitlines()[-1]
    subprocess.run(shlex.split(command), cwd=folder / "winner", capture_output=True, check=True)
    same = (folder / "winner/kernel.cubin").read_bytes() == (folder / "winner/expected.cubin").read_bytes()
    export(folder, "pack", folder / "winner.zip", "--acf", acf)
    return report(f"rebuilt by{command}", "equal" if same else "different", "equal, byte for byte", same) and quick


def from_ptx_with_a_pack(folder: Path) -> bool:
    ptx = (folder / "winner/kernel.ptx").read_text()
    entry = ptx.partition(".entry ")[2].partition("(")[0]
    target = folder / "ptx.toml"
    target.write_text(f'source = "winner/kernel.ptx"\nkernel = "{entry}"\ncontrols.packs = ["winner.zip"]\n')
    handoff = mctl(folder, "tune", target, "--objective", "registers", "--trials", 17, "--approve", "compile")
    assert isinstance(handoff, dict)
    figure = f"{handoff['headline']} {handoff['counts']}"
    return report("a pack and a search on PTX", figure, "candidates compile", handoff["counts"]["ok"] > 1)


def mixed(folder: Path) -> bool:
    def spills(candidate: list) -> int | None:
        acf, params = candidate
        try:
            built = ptxas(folder / "winner/kernel.ptx", arch="sm_90", acf=acf, options=[f"-O{params.level}"])
        except PtxasError:
            return None
        return spill_bytes(built.log)

    result = search([PtxasSearchSpace("13.3"), ParamSpace(level=Choice(2, 3))], spills, generations=2, pool_size=6)
    return report("a mixed space", f"the best is {result.best}", "a valid candidate", result.best is not None)


def nvcc_space(folder: Path) -> bool:
    """nvcc takes controls only from sm_100 on, so this is compile-only."""
    text = (FOLDER / "spills/spills.toml").read_text().replace('"spills.cu"', f'"{FOLDER / "spills/spills.cu"}"')
    (folder / "nvcc.toml").write_text(f'{text}\n[controls]\nspace = "nvcc"\n[budget]\npasses = 1\n')
    flags = ("--objective", "spill_bytes", "--arch", "sm_100", "--trials", 17, "--approve", "compile")
    handoff = mctl(folder, "tune", folder / "nvcc.toml", *flags)
    assert isinstance(handoff, dict)
    (effect,) = (item for item in handoff["passes"][0]["expected_evidence"] if item["key"] == "effect")
    figure = f"{handoff['headline']} {handoff['counts']}; {effect['detail']}"
    return report("an nvcc space", figure, "the code changes", effect["status"] == "passed")


def attempt(part: Callable[[Path], bool], folder: Path) -> bool:
    try:
        return part(folder)
    except (Exception, SystemExit) as error:
        return report(part.__name__, f"failed: {error}", "runs", False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        met = [attempt(part, Path(name)) for part in (on_the_gemm, from_ptx_with_a_pack, mixed, nvcc_space)]
    sys.exit(not all(met))
