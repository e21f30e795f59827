import shutil
import subprocess
from dataclasses import replace

import pytest

from mctl.control.apply.flow import ApplyFlow
from mctl.records.approval import APPROVAL_CLASSES, Answer
from mctl.records.base import spell
from mctl.records.errors import InputError
from mctl.records.rewrite import Submission
from support.backends import GpuBackend
from support.commands import contents, write_commands
from support.simulated import Simulated
from support.targets import SPIN, VECTORS, run_task, write_target

pytestmark = pytest.mark.slow

SOURCE = """{spin}
#include "sizes.h"
#ifndef GUARDED
#define GUARDED {guarded}
#endif
constexpr int KEPT = {kept};

template <int WIDTH> __global__ void k(const float* x, float* y, int n) {{
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  SPIN(2400 - 300 * (DEFINED + GUARDED + KEPT + WIDTH + PASSED + BEFORE - 6));
  y[i] = 2 * x[i];
}}

void run(const float* x, float* y, int n) {{
  const int threads = {threads};
  k<{width}><<<(n + threads - 1) / threads, threads>>>(x, y, n);
}}
"""
TARGET = f"""source = "k.cu"
kernel = "k<W>"
compiler = "nvcc"
flags = ["-DPASSED=1"]
args = [{VECTORS}  {{ name = "n", dtype = "int32", value = "n" }}]
shapes = [{{ n = 1000 }}]
[params]
{"".join(f"{name} = [1, 2]{chr(10)}" for name in ("DEFINED", "GUARDED", "KEPT", "W", "PASSED", "BEFORE"))}B = [128, 256]
[options]
registers = ["", "--maxrregcount=24"]
[baseline]
BEFORE = 1
[bind]
BEFORE = "constant"
[launch]
grid = ["ceil_div(n, B)"]
block = ["B"]
"""
CHAMPION = dict.fromkeys(("DEFINED", "GUARDED", "KEPT", "W", "PASSED", "BEFORE"), 2) | {"B": 256}


def test_after_apply_a_fresh_tasks_baseline_is_the_champion_for_every_binding(tmp_path, backend, mctl):
    (tmp_path / "k.cu").write_text(SOURCE.format(spin=SPIN, guarded=1, kept=1, width=1, threads=128))
    (tmp_path / "sizes.h").write_text("#define DEFINED 1u\n")
    (tmp_path / "k.toml").write_text(TARGET)
    (tmp_path / "Makefile").write_text("k.o: k.cu\n\tnvcc -DPASSED=1 -c k.cu\n")
    changes = {name: spell(value) for name, value in CHAMPION.items()} | {"registers": "--maxrregcount=24"}
    tuned = run_task(backend, tmp_path / "k.toml", compare=changes)
    assert tuned.handoff.verdict == "improved", tuned.handoff.headline
    bindings = {each.binding for each in tuned.project.task().plan.parameters}
    assert bindings == {"template", "macro", "constant", "override", "launch", "option"}

    result = mctl(tuned.project, "apply", "--approve", "all", "--json")
    source = SOURCE.format(spin=SPIN, guarded=2, kept=2, width=2, threads=256).replace("BEFORE", "K_BEFORE")
    assert (tmp_path / "k.cu").read_text() == source.replace("template", "#define K_BEFORE 2\ntemplate")
    assert "nvcc --maxrregcount=24 -DPASSED=2 -c" in (tmp_path / "Makefile").read_text()
    assert (tmp_path / "sizes.h").read_text() == "#define DEFINED 2u\n"
    fresh = tuned.project.trials(result["recheck"]["task_id"])[0]
    assert list(fresh.params.values()) == [*CHAMPION.values(), ""]
    assert fresh.fingerprint == tuned.trials[1].fingerprint != tuned.trials[0].fingerprint
    assert result["recheck"]["outcome"] == "same"
    assert result["recheck"]["score"] < tuned.handoff.baseline.score / 2
    assert not result["to_do"]
    assert not mctl(tuned.project, "apply", "--dry-run")

    assert result["launches"] == ["`k<2>` with grid (ceil_div(n, 256)), block (256)"]

    mctl(tuned.project, "export", "cubin", "k.cubin")  # Kept, so it needs neither the old source nor an approval.
    assert fresh.fingerprint in (tmp_path / "k.cubin.txt").read_text()
    assert mctl(tuned.project, "export", "flags", "-") == "--maxrregcount=24 -DGUARDED=2 -DPASSED=2\n"


def test_a_block_in_a_header_follows_where_another_file_launches_the_kernel(tmp_path, backend, mctl):
    target = write_target(tmp_path, "SPIN(B == 64 ? 900 : 0); y[i] = x[i];", "B = [64, 128]", preamble='#include "k.h"')
    target.write_text(target.read_text().replace("n, 128", "n, B").replace("[128]", '["B"]'))
    (tmp_path / "k.h").write_text("#define B 64\n__global__ void k(const float* x, float* y, int n);\n")
    launch = "void run(float* x, float* y, int n) { k<<<(n + B - 1) / B, B>>>(x, y, n); }"
    (tmp_path / "run.cu").write_text(f'#include "k.h"\n{launch}\n')
    result = mctl(run_task(backend, target, compare={"B": "128"}).project, "apply", "--approve", "all", "--json")
    assert result["recheck"]["outcome"] == "same"
    assert "#define B 128" in (tmp_path / "k.h").read_text()


def faster_with_v(folder, **request):
    (folder / "Makefile").write_text("k.o: k.cu\n\tnvcc -DV=0 -c k.cu\n")
    target = write_target(folder, "y[i] = V;", "V = [0, 1, 2]", top='flags = ["-DV=0"]')
    return run_task(Simulated(lambda v: 1 - v / 4), target, **request)


def test_nothing_is_written_without_a_yes_and_twice_is_harmless(tmp_path, mctl):
    project = faster_with_v(tmp_path).project
    before = contents(tmp_path)
    patch = mctl(project, "apply", "--dry-run")
    assert '+flags = ["-DV=2"]' in patch
    assert "+\tnvcc -DV=2 -c k.cu" in patch
    mctl(project, "apply", status=3)
    assert '+flags = ["-DV=2"]' in mctl.errors
    assert contents(tmp_path) == before

    mctl(project, "apply", "--approve", "write,compile", status=3)
    assert "[benchmark] check and time each kernel again" in mctl.errors
    assert contents(tmp_path) == before

    project.settings = replace(usual := project.settings, policy={"benchmark": "deny"})
    assert "Not checked again" in mctl(project, "apply", "--approve", "write,compile", status=3)
    project.settings = usual
    after = contents(tmp_path)
    out = mctl(project, "apply", "--approve", "compile,benchmark")
    assert "already hold the champion" in out
    assert out.count("500 us") == 2
    assert project.handoff(project.task(None).id).headline.startswith("The baseline passes its check, and takes 500 us")
    assert contents(tmp_path) == after != before

    subprocess.run(out.rpartition("To undo: ")[2].split(), cwd=tmp_path, check=True)
    assert {path: data for path, (data, _) in contents(tmp_path).items()} == {p: d for p, (d, _) in before.items()}


def test_a_file_that_changed_since_the_task_or_the_question_stops_it(tmp_path, mctl):
    project, source = faster_with_v(tmp_path).project, tmp_path / "k.cu"
    flow, before = ApplyFlow(project, None), (tmp_path / "k.toml").read_bytes()

    def asked(approval):
        source.write_text(source.read_text() + "// more\n")  # The patch does not touch this file.
        project.answer(approval, Answer(approved=True, by="a person"))

    with pytest.raises(InputError, match=r"k\.cu changed after the question"):
        flow.run(lambda write: project.ask(write, asked), pytest.fail)
    mctl(project, "apply", "--approve", "all", status=2)
    assert "k.cu changed since task" in mctl.errors
    assert (tmp_path / "k.toml").read_bytes() == before


@pytest.mark.parametrize(
    ("target", "asked", "words"),
    [
        (None, {"objective": "registers"}, "neither checked nor timed"),
        (None, {"compare": {}}, "nothing to apply"),
        ("conv2d-h200", {"trials": 30}, "replayed a recording"),
    ],
)
def test_only_a_measured_gain_is_applied(tmp_path, mctl, target, asked, words):
    done = run_task(Simulated(), target, tmp_path, **asked) if target else faster_with_v(tmp_path, **asked)
    mctl(done.project, "apply", "--approve", "all", status=2)
    assert words in mctl.errors


def test_a_champion_that_was_never_probed_is_not_applied(tmp_path, mctl, monkeypatch):
    project = faster_with_v(tmp_path).project
    (won,) = project.passes()
    monkeypatch.setattr(project, "passes", lambda _=None: [won.model_copy(update={"probes": None})])
    mctl(project, "apply", "--approve", "all", status=2)
    assert "tune again" in mctl.errors


@pytest.mark.parametrize("also_values", [True, False])
def test_compiler_controls_are_left_to_export(tmp_path, mctl, monkeypatch, also_values):
    project = faster_with_v(tmp_path).project
    (plain,) = project.passes()
    finalist = plain.finalist.model_copy(
        update={"params": {"V": 2 * also_values, "acf": "acf-0123456789ab"}, "trial": 9}
    )
    passes = [plain] * also_values + [plain.model_copy(update={"finalist": finalist})]
    monkeypatch.setattr(project, "passes", lambda _=None: passes)
    assert ("-DV=2" in mctl(project, "apply", "--dry-run", status=0 if also_values else 2)) == also_values
    assert "mctl export acf FOLDER" in mctl.errors


def test_a_bundled_example_is_never_written_to(tmp_path, mctl, monkeypatch):
    project = faster_with_v(tmp_path).project
    monkeypatch.setattr("mctl.kernels.examples.FOLDER", tmp_path)
    mctl(project, "apply", "--approve", "all", status=2)
    assert "is a bundled example" in mctl.errors


@pytest.mark.parametrize("fault", ["fails", "is slower"])
def test_a_recheck_that_goes_badly_says_so_and_a_failure_takes_the_patch_back(tmp_path, mctl, fault):
    project = faster_with_v(tmp_path).project
    if fault == "fails":
        errors = iter([None])  # The compile before the write goes well.
        project.backend.error = lambda v: next(errors, "error: no longer")
    project.backend.time_ms = lambda v: 1.0
    out = mctl(project, "apply", "--approve", "all", status=int(fault == "fails"))
    assert ("the result FAILED" if fault == "fails" else "100% above the earlier one") in out
    assert ("taken back" if fault == "fails" else "To undo: git apply -R") in out
    assert ("-DV=0" in (tmp_path / "Makefile").read_text()) == (fault == "fails")


class RealCompiler(Simulated):
    """NVRTC's code, with a simulated time: the first cubin that it sees is the slow one."""

    first = None

    def compiler(self):
        return GpuBackend().compiler(1)

    def evaluate(self, candidate, rival_ms):
        self.first = self.first or candidate.binary.digest
        return super().evaluate(
            candidate.model_copy(update={"cubin": b"1" if candidate.binary.digest == self.first else b"0"}), rival_ms
        )


def test_a_source_that_does_not_build_to_the_champion_by_itself_is_found_out(tmp_path, mctl):
    preamble = "#if __CUDA_ARCH__ >= 800\n#define V 7\n#else\n#define V 0\n#endif"
    target = write_target(tmp_path, "y[i] = V;", preamble=preamble, tables="[baseline]\nV = 0")
    project = run_task(RealCompiler(lambda v: 1 + v), target).project
    before = contents(tmp_path)
    mctl(project, "apply", "--approve", "all", status=2)
    assert "k.cu would compile to other code than the champion. Check each place that sets `V`." in mctl.errors
    assert contents(tmp_path) == before


def test_a_patch_that_would_break_another_files_build_is_not_written(tmp_path, mctl):
    target = write_target(tmp_path, "y[i] = V;", preamble="#define V 0")
    (tmp_path / "main.cu").write_text('#include "k.cu"\n#define NAME(a, b) a##b\nint NAME(K, _V) = V;\n')
    project = run_task(RealCompiler(lambda v: 1 + v), target).project
    before = contents(tmp_path)
    mctl(project, "apply", "--approve", "all", status=2)
    assert "main.cu would no longer compile: main.cu(3)" in mctl.errors
    assert contents(tmp_path) == before


@pytest.mark.parametrize("words", [["--dry-run"], ["--approve", "all"], ["--json", "--approve", "all"]])
def test_an_incomplete_patch_is_shown_and_never_written(tmp_path, mctl, words):
    target = write_target(tmp_path, "y[i] = V;", "V = [0, 1]", preamble="#ifndef V\n#define V 0\n#endif")
    target.write_text(target.read_text().replace("block = [128]", 'block = ["128 + 128 * V"]'))
    project = run_task(Simulated(lambda v: 1 - v / 4), target).project
    before = contents(tmp_path)
    out = mctl(project, "apply", *words, status=2)
    assert (out["to_do"] and not out["written"]) if "--json" in words else not out
    assert "+#define V 1" in mctl.errors
    assert "k.cu:5: no C++ file of the project launches this kernel" in mctl.errors
    assert contents(tmp_path) == before


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_a_command_targets_champion(tmp_path, mctl):
    body = "U=$(sed 's/.*U //' u.h); echo PASS; echo \"time: $((1000 - 100 * V - U)) ms\""
    target = write_commands(tmp_path, body, "V = [1, 2]\nU = [0, 50]")
    (tmp_path / "u.h").write_text("#define U 0\n")
    project = run_task(Simulated(), target, compare={"V": "2", "U": "50"}).project
    result = mctl(project, "apply", "--approve", "all", "--json")
    assert (tmp_path / "u.h").read_text() == "#define U 50\n"
    assert (tmp_path / "Makefile").read_text().startswith("V ?= 2\n")
    assert (result["recheck"]["outcome"], result["recheck"]["score"]) == ("same", pytest.approx(750))
    assert not mctl(project, "apply", "--dry-run")


REWRITE = """/* mctl
kernel = "wide"
extra_args = [{ name = "spare", dtype = "int32", shape = ["W"], role = "scratch" }]
[params]
W = [%d]
[launch]
grid = ["ceil_div(n, 64 * W)"]
block = [64]
*/
#define W 2
__global__ void wide(const float* x, float* y, int n, int* spare) {
  for (int i = (blockIdx.x * 64 + threadIdx.x) * W, end = min(i + W, n); i < end; i++) y[i] = x[i];
}
"""


def rewritten(folder, text, **parts):
    target = write_target(folder, "y[i] = x[i] + V;", "V = [0] # ours", top='flags = ["-DV=0"]', **parts)
    with (folder / "k.cu").open("a") as source:
        source.write("void run(const float* x, float* y, int n) { k<<<(n + 127) / 128, 128>>>(x, y, n); }\n")
    project = run_task(RealCompiler(lambda v: 1 + v), target).project
    project.run(
        *project.submit(None, Submission(name="wide loads", text=text, by="a test", model_written="wide" in text)),
        APPROVAL_CLASSES,
    )
    assert project.handoff().verdict == "improved", project.handoff().rewrites
    return project


def test_a_rewrite_takes_the_kernels_place_and_the_launch_follows(tmp_path, mctl):
    # The simulated times tie, so the configuration that is tried first wins.
    project = rewritten(tmp_path, (REWRITE % 4).replace("[params]", "baseline = { W = 4 }\n[params]"))
    before = {path: data for path, (data, _) in contents(tmp_path).items()}
    assert "#define K_W 4" in mctl(project, "export", "header", "-")
    result = mctl(project, "apply", "--approve", "all", "--json")
    assert (result["files"], result["recheck"]["outcome"]) == (["k.cu", "k.toml"], "same")
    source = (tmp_path / "k.cu").read_text()
    assert "// Written by a language model (wide loads), and tuned with mctl.\n#define W 4\n__global__" in source
    assert "k<<<(n + 64 * W - 1) / (64 * W), 64>>>(x, y, n, spare);" in source
    assert "#define K_W 4" in mctl(project, "export", "header", "-")
    assert not mctl(project, "apply", "--dry-run")
    assert {"V", "W", "rewrite"} <= set(mctl(project, "export", "csv", "-").splitlines()[0].split(","))
    for kind in ("flags", "cubin", "t4", "markdown"):
        assert mctl(project, "export", kind, "-")

    subprocess.run(result["undo"].split(), cwd=tmp_path, check=True)
    assert {path: data for path, (data, _) in contents(tmp_path).items()} == before


def test_a_rewrite_for_an_architecture_of_its_own_waits_for_a_build_that_has_it(tmp_path, mctl):
    needs = "#ifndef __CUDA_ARCH_FEAT_SM90_ALL\n#error\n#endif\n  for ("
    text = (REWRITE % 4).replace("/* mctl\n", '/* mctl\nflags = ["-arch=sm_90a"]\n').replace("  for (", needs)
    (tmp_path / "Makefile").write_text("k.o: k.cu\n\tnvcc -arch=sm_90 -c k.cu\n")
    project = rewritten(tmp_path, text)
    mctl(project, "export", "cubin", "won")
    assert "Built for sm_90a by" in (tmp_path / "won.txt").read_text()
    mctl(project, "apply", "--approve", "all", status=2)
    assert "k.cu has to be compiled with `-arch=sm_90a`" in mctl.errors

    (tmp_path / "Makefile").write_text("k.o: k.cu\n\tnvcc -arch=sm_90a -c k.cu\n")
    assert mctl(project, "apply", "--approve", "all", "--json")["recheck"]["outcome"] == "same"
    assert '"-arch=sm_90a"' in (tmp_path / "k.toml").read_text()


def test_a_rewrite_keeps_the_targets_reference_kernel(tmp_path, mctl):
    plain = "__global__ void plain(const float* x, float* y, int n) { y[0] = x[0]; }\n"
    check = '[check]\nkernel = "plain"\ngrid = [1]\nblock = ["32 + V"]'
    project = rewritten(tmp_path, REWRITE % 4, preamble=plain, tables=check)
    mctl(project, "apply", "--approve", "all")
    assert 'block = ["32 + 0"]\nargs = ["x", "y", "n"]' in (tmp_path / "k.toml").read_text()


def test_a_value_that_only_the_launch_had_is_defined_once_a_rewrite_needs_it_as_a_macro(tmp_path, mctl):
    project = run_task(RealCompiler(lambda v: 1 + v), write_target(tmp_path, "y[i] = x[i];", "THREADS = [128]")).project
    text = "__global__ void k(const float* x, float* y, int n) { y[threadIdx.x] = x[0] * THREADS; }\n"
    project.run(*project.submit(None, Submission(name="macro", text=text, by="a test")), APPROVAL_CLASSES)
    assert "+#define THREADS 128" in mctl(project, "apply", "--dry-run")
