"""A champion of a kernel that takes a lambda or a functor runs for that one alone."""

import pytest

from mctl.kernels.load.target import read_target
from mctl.kernels.patch.cuda.champion import Champion
from mctl.kernels.patch.cuda.parameters import held_patch, kernel_patch
from support.host_program import run_on_host

DEVICE = """#include <utility>
#define B 64
#define ON_GPU [=] __device__
template <class F> __global__ void each(int n, F f) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) f(i); }
struct ByB { float* x; __device__ void operator()(int) const { x[blockIdx.x * B + threadIdx.x] += 1; } };
"""
FOR_EACH = """template <class F> void for_each(int n, F&& f) {
  const int blocks = (n + B - 1) / B;
  each<<<blocks, B>>>(n, f);
}
"""
TARGET = """source = "k.cu"
kernel = "each<%s>"
args = [
  { name = "n", dtype = "int32", value = "n" },
  { name = "f", fields = [{ name = "x", dtype = "float32", shape = ["n"], role = "inout" }] },
]
shapes = [{ n = 1000 }]
params = { B = [64, 256] }
baseline = { B = 64 }
launch = { grid = ["ceil_div(n, B)"], block = ["B"] }
"""
SECOND = "go(int, float*)::{lambda(int)#2}"
ADD, DOUBLE = "[=] __device__(long i) { x[i] += i; }", "[=] __device__(int i) { x[i] *= 2; }"
EACH = "each<<<(n + B - 1) / B, B>>>(n, %s);"
MAIN = 'static float x[1000]; go(1000, x); printf("%f %f\\n", x[1], x[999]);'


def patched(folder, body, helper="", argument=SECOND, condition=()):
    (folder / "k.cu").write_text(f"{DEVICE}{helper}void go(int n, float* x) {{\n  {body}\n}}\n")
    (folder / "k.toml").write_text(TARGET % argument)
    target = read_target(folder / "k.toml")
    return kernel_patch(folder, target.baseline, Champion(target, {"B": 256}, condition))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "helper", "condition"),
    [
        (f"auto on_host = [](int) {{}}; {EACH % ADD} {EACH % DOUBLE}", "", ()),
        (f"auto add = {ADD}; const auto twice = {DOUBLE}; {EACH % 'add'} {EACH % 'twice'}", "", ("n % 8 == 0",)),
        (f"for_each(n, {ADD}); for_each(n, {DOUBLE});", FOR_EACH, ()),
        (f"{EACH % ADD} for_each(n, {DOUBLE});", FOR_EACH.replace("(n, f)", "(n, std::forward<F>(f))"), ()),
    ],
    ids=["at the launch", "in a variable, behind a guard", "through a shared function", "through its own function"],
)
def test_only_the_tuned_lambda_gets_the_champions_launch(tmp_path, body, helper, condition):
    patch = patched(tmp_path, body, helper, condition=condition)
    assert not patch.to_do
    for change in patch.changes:
        change.path.write_bytes(change.after)
    assert run_on_host(tmp_path, ["k.cu"], MAIN) == ["launch 16 64 0 0", "launch 4 256 0 0", "2.000000 1998.000000"]
    assert held_patch(tmp_path, read_target(tmp_path / "k.toml")) is not None


@pytest.mark.parametrize(
    ("body", "more", "words"),
    [
        (EACH % "ON_GPU(int) {}" + EACH % ADD + EACH % DOUBLE, {}, "does not show which"),
        (f"\n#ifdef A\n{EACH % ADD}\n#endif\n{EACH % ADD} {EACH % DOUBLE}", {}, "does not show which"),
        (EACH % ADD + EACH % DOUBLE, {"argument": "go<4>(int, float*)::{lambda(int)#2}"}, "does not show which"),
        (f"{EACH % ADD} auto unused = {DOUBLE};", {}, "not seen to get that one"),
        (EACH % ADD + EACH % DOUBLE, {"condition": ("n % 8 == 0",)}, "would repeat its lambda"),
        (EACH % ADD + EACH % DOUBLE.replace("x[i]", "if (x) x[i]"), {}, "`x` may be null"),
        (EACH % ADD + EACH % DOUBLE.replace("2", "B"), {}, "k.cu:7: the kernel's functor uses `B`"),
        (EACH % "ByB{x}", {"argument": "ByB"}, "k.cu:5: the kernel's functor uses `B`"),
    ],
)
def test_a_patch_that_might_run_other_code_than_was_checked_is_incomplete(tmp_path, body, more, words):
    assert words in "\n".join(patched(tmp_path, body, **more).to_do)
