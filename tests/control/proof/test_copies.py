"""The proof finds a patch's copy of a kernel, whatever machine code the program's own build gave it."""

from mctl.control.proof.launches import KernelLaunches, PatchedKernel
from mctl.kernels.load.target import read_target
from support.seen_launches import seen
from support.targets import write_target


def test_a_copy_behind_a_guard_is_the_champion_and_its_fallback_the_original(tmp_path):
    path = write_target(tmp_path, "y[i] = 1;", "V = [128, 256]", shapes="[{ n = 1024 }]")
    path.write_text(path.read_text().replace("n, 128", "n, V").replace("block = [128]", 'block = ["V"]'))
    kernel = PatchedKernel("task", read_target(path), {"V": 256}, None, lambda: None)
    small, large = seen("_Z1kPKfPfi", 1, 128, None, None, 7), seen("_Z1kPKfPfi", 8, 128, None, None, 1024)
    copy = seen("_Z7k_tunedPKfPfi", 4, 256, None, None, 1024)
    found = KernelLaunches(kernel, [small, large], [small, copy])
    assert (found.chosen, found.before, found.findings[0].outcome) == ({0: copy}, [small, large], "shown")
    other = copy.replace(symbol="_Z7k_otherPKfPfi")
    assert KernelLaunches(kernel, [small, large], [small, other]).findings[0].outcome == "failed"
