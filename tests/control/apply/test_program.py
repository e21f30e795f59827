"""A patched program computes what it computed before, and runs the champion. Both are run, on the host."""

import shutil
import subprocess
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import pytest

from mctl.kernels import examples
from mctl.kernels.load.rewrite import header_tables, inherit
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.cuda.champion import Champion
from mctl.kernels.patch.cuda.parameters import held_patch, kernel_patch
from mctl.kernels.patch.cuda.rewrite import holds_rewrite, rewrite_patch, rewrite_target
from support.backends import require_gpu
from support.host_program import run_on_host

pytestmark = pytest.mark.slow

BODY = "{ const int i = blockIdx.x * %s + threadIdx.x; if (i < n) y[i] += 2 * x[i]; }\n"
HEAD = "__global__ void k(const float* x, float* y, int n) "
PLAIN = HEAD + BODY % "blockDim.x"
MACRO = "#define B 64\n" + HEAD + BODY % "B"
TEMPLATE = "template <int B> " + HEAD + BODY % "B"
TYPED = "template <class T> __global__ void k(const T* x, T* y, int n) " + BODY % "B"
OTHER = "__global__ void other(const float* x, float* y, int n) " + BODY
LAUNCH = "k<<<(n + 63) / 64, 64>>>(x, y, n);"
BY_NAME = "k<<<(n + B - 1) / B, B>>>(x, y, n);"
BY_T = "k<<<(n + 63) / 64, t>>>(x, y, n);"
RUN = "(const float* x, float* y, int n)"
ALSO = " other<<<(n + 63) / 64, 64>>>(x, y, n);"
TARGET = """source = "{source}"
kernel = "{kernel}"
{top}
args = [
  {{ name = "x", dtype = "float32", shape = ["n"] }},
  {{ name = "y", dtype = "float32", {y} }},
  {{ name = "n", dtype = "int32", value = "n" }},
]
shapes = [{{ n = 4096 }}]
[params]
{params}
[launch]
{launch}
"""
MAIN = """static float x[9000], y[9000];
const int sizes[] = {1, 63, 257, 1003, 4096};
for (int n : sizes) {
  for (int i = 0; i < 9000; i++) x[i] = i % 7 + 1, y[i] = 0;
  run(x, y, n);
  double sum = 0;
  for (int i = 0; i < 9000; i++) sum += y[i] * (i % 13 + 1);
  printf("%d gives %.1f\\n", n, sum);
}"""


@dataclass
class Case:
    device: str
    host: str
    shows: str = ""
    """Text that the patched files have."""
    kernel: str = "k"
    params: str = "B = [64, 256]"
    new: dict = field(default_factory=lambda: {"B": 256})
    launch: str = 'grid = ["ceil_div(n, B)"]\nblock = ["B"]'
    runs: str = "launch 16 256"
    """How a launch at the tuned size begins."""
    condition: tuple = ()
    top: str = ""
    y: str = 'shape = ["n"], role = "inout"'
    files: dict = field(default_factory=dict)
    links: dict = field(default_factory=dict)
    source: str = "k.cu"
    units: tuple = ("k.cu",)
    rewrite: str = ""

    def write(self, folder):
        files = {"k.cu": f"{self.device}\nvoid run(const float* x, float* y, int n) {{\n  {self.host}\n}}\n"}
        for name, text in {**files, "k.toml": TARGET.format(**vars(self)), **self.files}.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        for name, to in self.links.items():
            (folder / name).symlink_to(to)

    def patch(self, folder):
        target = read_target(folder / "k.toml")
        if not self.rewrite:
            return kernel_patch(folder, target.baseline, Champion(target, target.baseline | self.new, self.condition))
        own = rewrite_target(target, rewrite := self.as_rewrite(target))
        champion = Champion(
            own, own.baseline | {k: v for k, v in self.new.items() if k in own.baseline}, self.condition
        )
        return rewrite_patch(folder, target, target.baseline, rewrite, champion)

    def as_rewrite(self, target):
        tables = inherit(target.tables, target.baseline, header_tables(self.rewrite, "new"))
        return SimpleNamespace(id=1, name="new", text=self.rewrite, language="cuda", tables=tables, model_written=False)


def flags_of(folder):
    words = (folder / "Makefile").read_text().split() if (folder / "Makefile").exists() else []
    return [each for each in words if each.startswith("-D")]


ITEMS = """#define ITEMS 1
__global__ void k(const float* x, float* y, int n) {
  const int i = (blockIdx.x * 64 + threadIdx.x) * ITEMS;
  if (i + ITEMS <= n) for (int j = 0; j < ITEMS; j++) y[i + j] += 2 * x[i + j];
}
"""
BY_ITEMS = {
    "params": "ITEMS = [1, 8]",
    "new": {"ITEMS": 8},
    "launch": 'grid = ["ceil_div(n, 64 * ITEMS)"]\nblock = [64]',
    "runs": "launch 8 64",
    "condition": ("n % 8 == 0",),
}
PARTIAL = """__global__ void k(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (threadIdx.x == 0) y[blockIdx.x] = 0;
  if (i < n) y[blockIdx.x] += x[i];
}
"""
SUMS = 'shape = ["ceil_div(n, B)"], role = "out", reduce = "sum"'
GUARDED = "#ifndef B\n#define B 64\n#endif\n" + HEAD + BODY % "B"
WIDE = """/* mctl
params = { W = [4] }
launch = { grid = ["ceil_div(n, 128 * W)"], block = [128] }
*/
__device__ float twice(float value) { return value + value; }
__global__ void k(const float* x, float* y, int n) {
  for (int j = 0, i = (blockIdx.x * 128 + threadIdx.x) * W; j < W && i + j < n; j++) y[i + j] += twice(x[i + j]);
}
"""
TWO_STEPS = """/* mctl
extra_args = [{ name = "spare", dtype = "float32", shape = ["n"], role = "scratch" }]
params = { T = [256] }
[[launch]]
kernel = "first"
args = ["x", "spare", "n"]
grid = ["ceil_div(n, T)"]
block = ["T"]
[[launch]]
kernel = "second"
args = ["spare", "y", "n"]
grid = ["ceil_div(n, T)"]
block = ["T"]
*/
__global__ void first(const float* x, float* y, int n) { int i = blockIdx.x * T + threadIdx.x; if (i < n) y[i] = x[i]; }
__global__ void second(const float* x, float* y, int n) """ + (BODY % "T")
SEQUENCE = (
    'kernel = "k"\ngrid = ["ceil_div(n, B)"]\nblock = ["B"]\n[[launch]]\nkernel = "other"\n'
    'grid = ["ceil_div(n, B)"]\nblock = ["B"]'
)
IN_SEQUENCE = {
    "k.toml": TARGET.format(**vars(Case("", "", launch=SEQUENCE, top="baseline.B = 64"))).replace(
        "\n[launch]", "\n[[launch]]"
    )
}
NAMED = WIDE.replace("params", 'kernel = "k"\nparams')
CHOSEN = HEAD + "{ const int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] += %s; }\n"
GO = f"void go{RUN} {{ {LAUNCH} }}"
INSTANCE = "template __global__ void k<%d>(const float*, float*, int);\n"

PARTIALS = "int g = (n + 63) / 64; float* p; cudaMalloc(&p, g * 4); k<<<g, 64>>>(x, p, n); "
TAKES = "void %s(const float* p, float* y, int g) { %s }\n"
OPTIONAL = "{ const int i = blockIdx.x * blockDim.x + threadIdx.x; %s if (i < n) y[i] += %s; }\n"
IN_TWO_BUILDS = (
    f"#define B 64\n{HEAD}{{\n#ifdef OTHER\n  const int i = blockIdx.x * 64 + threadIdx.x;\n#else\n"
    "  const int i = blockIdx.x * B + threadIdx.x;\n#endif\n  if (i < n) y[i] += 2 * x[i];\n}\n"
)
LONG = HEAD.replace("int n", "long n")
BUILDS = {
    "a branch in the body": Case(IN_TWO_BUILDS, BY_NAME, "#if !defined(OTHER)"),
    "a branch for another architecture": Case(
        IN_TWO_BUILDS.replace("#ifdef OTHER", "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800"),
        BY_NAME,
        "if (compiled.ptxVersion * 10 >= 800)",
    ),
    "a branch that a rewrite lacks": Case(
        IN_TWO_BUILDS.replace("* 64", "* 32"), BY_NAME, rewrite=WIDE, runs="launch 8 128"
    ),
    "a branch round a helper's macro": Case(
        "#ifndef OTHER\n#define OTHER 0\n#endif\n#if OTHER\n#define W 64\n#else\n#define W blockDim.x\n#endif\n"
        + HEAD
        + BODY % "W",
        f"if (n) {LAUNCH}",
        "#if OTHER == 0",
    ),
    "a branch with its own value": Case(
        MACRO.replace("#define B 64", "#ifdef OTHER\n#define B 32\n#else\n#define B 64\n#endif"), LAUNCH
    ),
    "two signatures": Case(f"#define B 64\n#ifdef OTHER\n{LONG}\n#else\n{HEAD}\n#endif\n{BODY % 'B'}", BY_NAME),
    "two signatures that open the body": Case(
        f"#define B 64\n#ifndef OTHER\n{HEAD}{{\n#else\n{LONG}{{\n#endif\n{BODY[1:] % 'B'}", BY_NAME
    ),
}

COMPLETE = {
    **BUILDS,
    "a branch that only prints": Case(
        MACRO.replace("{", '{\n#ifdef DEBUG\n  printf("%d", n);\n#endif\n'), BY_NAME, "#define B 256"
    ),
    **{
        f"a constant that is declared by `{words}`": Case(
            f"{macros}\n{words} B = 64;\n{HEAD}{BODY % 'B'}{more}", BY_NAME + (more and ALSO), f"{words} {name} = 256;"
        )
        for macros, words, more, name in [
            ("#define CONSTEXPR constexpr", "CONSTEXPR int", "", "B"),
            ("#define CE constexpr\n#define FIXED static CE", "FIXED int", OTHER % "B", "K_B"),
            ("#define NUMBER constexpr int", "NUMBER", "", "B"),
        ]
    },
    **{
        f"a null pointer that is tested {how}": Case(
            macro + HEAD + OPTIONAL % (line, term) + GO, "go(nullptr, y, n); go(x, y, n);", "if (x != nullptr)"
        )
        for how, macro, line, term in [
            ("in the kernel", "", "", "x ? x[i] : blockDim.x"),
            ("in a macro's argument", "#define AT(p) ((p) ? (p)[i] : blockDim.x)\n", "", "AT(x)"),
            ("in a macro", "#define GIVEN (x != nullptr)\n#define HAS GIVEN\n", "", "HAS ? x[i] : blockDim.x"),
            ("through a copy", "", "const float* q = x; const bool has = q;", "has ? x[i] : blockDim.x"),
        ]
    },
    "a null pointer in a struct": Case(
        "struct In { const float* p; };\n"
        + (HEAD + OPTIONAL % ("", "x.p ? x.p[i] : blockDim.x") + GO).replace("const float* x", "In x"),
        "go({nullptr}, y, n); go({x}, y, n);",
        "if (x.p != nullptr)",
        files={
            "k.toml": TARGET.format(**vars(Case("", ""))).replace(
                'dtype = "float32", shape = ["n"] }', 'fields = [{ name = "p", dtype = "float32", shape = ["n"] }] }'
            )
        },
    ),
    "a block size that cannot be read": Case(
        HEAD + OPTIONAL % ("", "blockDim.x == 32 ? 1 : x[i]") + "void go(const float* x, float* y, int n, int t) {\n"
        "  k<<<(n + t - 1) / t, t>>>(x, y, n);\n}",
        "volatile int t[2]; t[0] = 32, t[1] = 64; go(x, y, n, t[0]); go(x, y, n, t[1]);",
        "if (t == 64)",
        top="baseline.B = 64",
    ),
    "a type that a macro chooses, with no rewrite": Case(
        f"#define B 64\n{TYPED}#ifdef WIDE\nusing S = double;\n#else\nusing S = float;\n#endif",
        "S *a = (S*)x, *b = (S*)y; k<S><<<(n + 63) / 64, 64>>>(a, b, n);",
        "if (std::is_same<S, float>::value)",
        top="baseline.B = 64",
        kernel="k<float>",
    ),
    **{
        f"partial sums that {who} adds up": Case(PARTIAL + device, PARTIALS + call, "(n + 255) / 256", y=SUMS)
        for who, device, call in [
            ("a function", TAKES % ("finish", "for (int i = 0; i < g; ++i) *y += p[i];"), "finish(p, y, g);"),
            (
                "a kernel",
                "__global__ "
                + TAKES % ("last", "float s = 0; for (int i = threadIdx.x; i < g; i += 8) s += p[i]; atomicAdd(y, s);"),
                "last<<<1, 8>>>(p, y, g);",
            ),
        ]
    },
    "an enumerator for a template": Case(
        "enum class Act { one, two };\ntemplate <Act A> "
        + CHOSEN % "A == Act::two ? 2 * x[i] : 1"
        + f"template <Act A> {GO.replace('k<', 'k<A><')}",
        f"k<Act::one>{LAUNCH[1:]} go<Act::one>(x, y, n); go<Act::two>(x, y, n);",
        f"k<Act::one>{LAUNCH[1:]} go",
        kernel="k<Act::two>",
        top="baseline.B = 64",
        rewrite=NAMED,
        runs="launch 8 128",
    ),
    "a function for a template": Case(
        "__device__ float neg(float v) { return -v; }\n__device__ float sqr(float v) { return v * v; }\n"
        f"template <float (*op)(float)> {CHOSEN % 'op(x[i])'}"
        f"template <float (*op)(float)> {GO.replace('k<', 'k<op><')}",
        "go<neg>(x, y, n); go<sqr>(x, y, n);",
        kernel="k<sqr>",
    ),
    "a template argument that the target leaves to its default": Case(
        "template <int A, bool NEG = false> " + CHOSEN % "NEG ? -1 : A * x[i]",
        f"k<2, true>{LAUNCH[1:]} k<2, false>{LAUNCH[1:]}",
        f"k<2, true>{LAUNCH[1:]} k_tuned<<<",
        kernel="k<2>",
        rewrite=NAMED,
        runs="launch 8 128",
    ),
    "a rewrite in a macro that dispatches on the type": Case(
        f"#define B 64\n{TYPED}#define DISPATCH(is_float, ...) "
        "if (is_float) { using S = float; __VA_ARGS__(); } else { using S = double; __VA_ARGS__(); }",
        "k<float><<<1, 32>>>(x, y, n);\n"
        "  DISPATCH(n > 0, ([&] {\n    S *a = (S*)x, *b = (S*)y;\n    k<S><<<(n + 63) / 64, 64>>>(a, b, n);\n  }));",
        "((const float*)a, (float*)b, n)",
        top="baseline.B = 64",
        kernel="k<float>",
        rewrite=NAMED,
        runs="launch 8 128",
    ),
    "a rewrite of a kernel with a default argument": Case(
        PLAIN.replace("int n)", "int n = 100)"), f"k<<<2, 64>>>(x, y); {LAUNCH}", rewrite=WIDE, runs="launch 8 128"
    ),
    "a rewrite of a kernel that takes a null pointer": Case(
        "__device__ float at(const float* p, int i) { return p ? p[i] : 1; }\n" + CHOSEN % "2 * at(x, i)" + GO,
        f"{LAUNCH.replace('(x,', '(nullptr,')} go(nullptr, y, n); go(x, y, n);",
        "if (x != nullptr)",
        rewrite=WIDE,
        runs="launch 8 128",
    ),
    "a rewrite that was checked with a null pointer": Case(
        CHOSEN % "x ? x[i] : 2" + GO,
        "go(x, y, n); go(nullptr, y, n);",
        "if (x == nullptr)",
        files={
            "k.toml": TARGET.format(**vars(Case("", ""))).replace('"float32", shape = ["n"] }', '"uint64", value = 0 }')
        },
        rewrite=WIDE.replace("x[i + j]", "1"),
        runs="launch 8 128",
    ),
    "a rewrite of a kernel that a header declares in a namespace": Case(
        '#include "d.h"',
        "a::" + LAUNCH,
        kernel="a::k",
        source="d.cu",
        files={"d.h": f"#pragma once\nnamespace a {{\n{HEAD};\n}}\n", "d.cu": f"namespace a {{\n{PLAIN}}}\n"},
        units=("k.cu", "d.cu"),
        rewrite=NAMED,
        runs="launch 8 128",
    ),
    **{
        f"an explicit instantiation in another file, {which}": Case(
            f"template <int B> {HEAD};",
            "k<64>" + LAUNCH[1:],
            INSTANCE % 64 + INSTANCE % 256,
            kernel="k<B>",
            source="d.cu",
            files={"d.cu": TEMPLATE + INSTANCE % 64 + more},
            units=("k.cu", "d.cu"),
        )
        for which, more in [("alone", ""), ("beside the champion's", INSTANCE % 256)]
    },
    "partial sums whose number is written again": Case(
        PARTIAL,
        "float* p;\n  cudaMalloc(&p, (n + 63) / 64 * sizeof(float));\n  k<<<(n + 63) / 64, 64>>>(x, p, n);\n"
        "  for (int i = 0; i < (n + 63) / 64; i++) y[0] += p[i];\n  for (int i = 0; i < (n + 63) / 64; i++) y[i] += 1;",
        "cudaMalloc(&p, (n + 255) / 256 * sizeof(float))",
        y=SUMS,
    ),
    "an attribute that is set through a pointer": Case(
        TEMPLATE,
        "auto f = &k<64>;\n  cudaFuncSetAttribute(f, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 * 800);\n"
        "  f<<<(n + 63) / 64, 64, 64 * 800>>>(x, y, n);",
        kernel="k<B>",
        launch='grid = ["ceil_div(n, B)"]\nblock = ["B"]\nshared_bytes = "B * 800"',
        runs="launch 16 256 204800",
    ),
    "literals": Case(PLAIN, LAUNCH, "k<<<(n + 255) / 256, 256>>>"),
    "a launch by the macro": Case(MACRO, BY_NAME, "#define B 256"),
    "a size that is also logged": Case(
        MACRO,
        'const int t = 64; k<<<(n + t - 1) / t, t>>>(x, y, n); printf("t gives %d\\n", t);',
        "k<<<(n + B - 1) / B, B>>>",
    ),
    "dim3 and helpers": Case(
        "#define CDIV(a, b) (((a) + (b)-1) / (b))\n" + PLAIN,
        "dim3 b(64), g; g.x = CDIV(n, b.x); k<<<g, b, 0, (cudaStream_t)7>>>(x, y, n);",
        "dim3 b(256)",
        runs="launch 16 256 0 7",
    ),
    "another kernel has the macro": Case(MACRO + OTHER % "B", BY_NAME + ALSO, "#define K_B 256"),
    "a shared helper": Case(
        "constexpr int A = 1, B = 64;\n#define WIDE (B * A)\nnamespace u {\n"
        f"__device__ int width() {{ return WIDE; }}\n}}\n{HEAD}{BODY % 'u::width()'}{OTHER % 'u::width()'}",
        LAUNCH + ALSO,
        "int width_tuned() { return K_WIDE; }",
    ),
    "a shared struct": Case(
        f"struct P {{ static constexpr int B = 64; }};\n{HEAD}{BODY % 'P::B'}{OTHER % 'P::B'}",
        "k<<<(n + P::B - 1) / P::B, P::B>>>(x, y, n);" + ALSO,
        "B = 256",
    ),
    "a type that a conditional chooses": Case(
        f"#define B 64\n#if B > 64\n#define W 256\n#else\n#define W 64\n#endif\n{HEAD}{BODY % 'W'}{OTHER % 'W'}",
        LAUNCH + ALSO,
        "#if K_B > 64",
    ),
    "host code has the macro": Case(MACRO, BY_NAME + " y[8000] = B;", "#define B 64"),
    "another file has the macro": Case(
        '#include "b.h"\n' + HEAD + BODY % "B" + "void more(const float* x, float* y, int n);",
        BY_NAME + " more(x, y, n);",
        "#define K_B 256",
        files={
            "b.h": "#pragma once\n#define B 64\n",
            "src/o.cu": f'#include "b.h"\n{OTHER % "B"}void more(const float* x, float* y, int n) {{{ALSO} }}',
        },
        units=("k.cu", "src/o.cu"),
    ),
    "a launch that sees a prototype": Case(
        HEAD + ";",
        LAUNCH,
        "k_tuned",
        **BY_ITEMS,
        source="d.cu",
        files={"d.cu": ITEMS},
        units=("k.cu", "d.cu"),
    ),
    "the build's flag": Case(GUARDED, LAUNCH, "-DB=256", files={"Makefile": "k.o: k.cu\n\tnvcc -DB=64 -c k.cu\n"}),
    "a flag that another file needs": Case(
        GUARDED + "void more(const float* x, float* y, int n);",
        LAUNCH + " more(x, y, n);",
        "-DB=64",
        files={
            "Makefile": "p: k.cu o.cu\n\tnvcc -DB=64 k.cu o.cu\n",
            "o.cu": f"{OTHER % 'B'}void more(const float* x, float* y, int n) {{{ALSO} }}",
        },
        units=("k.cu", "o.cu"),
    ),
    "an assertion that holds": Case(
        PLAIN, 'const int t = 64; static_assert(t % 32 == 0, ""); k<<<(n + t - 1) / t, t>>>(x, y, n);', "t = 256"
    ),
    "an assertion on the build's limit": Case(
        "#ifndef MOST\n#define MOST 1024\n#endif\n" + PLAIN,
        'const int t = 64; static_assert(t <= MOST, ""); k<<<(n + t - 1) / t, t>>>(x, y, n);',
        "t = 64",
        files={"Makefile": "k.o: k.cu\n\tnvcc -DMOST=128 -c k.cu\n"},
    ),
    "a pointer": Case(MACRO, "auto chosen = &k; chosen<<<(n + B - 1) / B, B>>>(x, y, n);", "chosen<<<"),
    "a pointer to a template": Case(TEMPLATE, "auto f = k<64>; f<<<(n + 63) / 64, 64>>>(x, y, n);", kernel="k<B>"),
    "a pointer that changes": Case(
        MACRO + OTHER % "B", "auto f = k; if (n < 300) f = other; f<<<(n + B - 1) / B, B>>>(x, y, n);", "if (f == k) {"
    ),
    "a pointer that a branch sets": Case(
        MACRO + OTHER % "B",
        f"void (*f){RUN}; if (n < 300) f = &other; else f = &k; f<<<(n + B - 1) / B, B>>>(x, y, n);",
        "if (f == &k) {",
    ),
    "a table of pointers": Case(
        MACRO, f"decltype(&k) all[] = {{k}}; auto f = all[0]; f<<<(n + 63) / 64, 64>>>(x, y, n); {LAUNCH}", "k_tuned<<<"
    ),
    "two branches": Case(
        TEMPLATE,
        "if (n >= 999) { const int T = 64; k<T><<<(n + T - 1) / T, T>>>(x, y, n); }\n"
        "  else { const int T = 32; k<T><<<(n + T - 1) / T, T>>>(x, y, n); }",
        "T = 256; k<T><<<(n + T - 1) / T, T>>>(x, y, n); }\n  else { const int T = 32;",
        kernel="k<B>",
    ),
    "a macro that the includer defines": Case(
        '#define B 32\n#include "d.cuh"',
        "k<<<(n + 31) / 32, 32>>>(x, y, n); " + BY_NAME,
        "#define K_B 256",
        source="d.cuh",
        top="baseline.B = 64",
        files={"d.cuh": GUARDED},
    ),
    "a launch in an included file of any name": Case(
        MACRO + '#include "go.tpp"',
        "go(x, y, n);",
        files={"go.tpp": f"void go(const float* x, float* y, int n) {{ {LAUNCH} }}"},
    ),
    "a block size from a range-for": Case(
        PLAIN,
        "int sizes[] = {64}; for (int b : sizes) { k<<<(n + b - 1) / b, b>>>(x, y, n); }",
        "for (int b",
        top="baseline.B = 64",
    ),
    "a spare block": Case(PLAIN, "k<<<n / 64 + 1, 64>>>(x, y, n);", "(n + 255) / 256", top="baseline.B = 64"),
    "a macro that is defined again": Case(
        MACRO + "#undef B\n#define B 64\n" + OTHER % "B", LAUNCH + ALSO, "#undef B\n#define B 64", top="baseline.B = 64"
    ),
    "a switch of macros": Case(
        TEMPLATE + "#define CASE(b) \\\n  case b: k<b><<<(n + b - 1) / b, b>>>(x, y, n); break;",
        "switch (n > 99 ? 64 : 32) {\n    CASE(32)\n    CASE(64)\n  }",
        "CASE(32)\n    case 64: k<256>",
        kernel="k<B>",
    ),
    "a macro that launches any kernel": Case(
        MACRO + OTHER % "B" + "#define GO(f, ...) f<<<(n + B - 1) / B, B>>>(__VA_ARGS__)",
        "GO(k, x, y, n);\n  GO(other, x, y, n);",
        "GO(other",
    ),
    "a macro that is right as it is": Case(MACRO + f"#define GO() {BY_NAME}", "GO()", "  GO()"),
    "cudaLaunchKernel": Case(
        PLAIN, "void* all[] = {&x, &y, &n}; cudaLaunchKernel(k, dim3((n + 63) / 64), dim3(64), all, 0, 0);", "dim3(256)"
    ),
    "a block size that the caller chooses": Case(
        PLAIN + "void go(const float* x, float* y, int m, int t) {\n  const int g = (m + t - 1) / t;\n"
        "  k<<<g, t>>>(x, y, m);\n}",
        "go(x, y, n, 64);",
        "if (t == 64) {\n    k<<<(m + 255) / 256, 256>>>",
    ),
    "a grid that cannot be read": Case(
        MACRO + "int blocks(int n) { int b = 0; while (b * 64 < n) b++; return n == 257 ? 1 : b; }",
        "k<<<blocks(n), B>>>(x, y, n);",
        "const auto grid_value = blocks(n);",
    ),
    "a size that changes on the way": Case(PLAIN, "int g = (n + 63) / 64; n += n % 2 * 64; k<<<g, 64>>>(x, y, n);"),
    "another type": Case(
        "#define B 64\n" + TYPED,
        f"static double a[9000], b[9000]; k<<<(n + 63) / 64, 64>>>(a, b, n); {LAUNCH}",
        "k<<<(n + 63) / 64, 64>>>(a, b, n)",
        kernel="k<float>",
    ),
    "an overload for another size type": Case(
        MACRO + HEAD.replace("int n", "long n") + "{ y[blockIdx.x] += 1; }",
        f"long m = n; k<<<(m + 63) / 64, 64>>>(x, y, m); {LAUNCH}",
        "k<<<(m + 63) / 64, 64>>>",
        kernel="k(const float*, float*, int)",
    ),
    "an overload that takes a value for a pointer": Case(
        MACRO + HEAD.replace("const float* x", "float x") + "{ y[blockIdx.x] += x; }",
        f"float a = 3; k<<<(n + 63) / 64, 64>>>(a, y, n); k<<<(n + 63) / 64, 64>>>(x[1], y, n); {LAUNCH}",
        "k<<<(n + 63) / 64, 64>>>(x[1], y, n); k_tuned<<<",
        kernel="k(const float*, float*, int)",
    ),
    "a plain overload of the tuned instance": Case(
        f"#define B 64\n{TYPED}{HEAD}{BODY % 64}", f"{LAUNCH} k<float>{LAUNCH[1:]}", "k_tuned<float>", kernel="k<float>"
    ),
    "a plain overload for another type": Case(
        f"#define B 64\n{TYPED}{HEAD.replace('float', 'double')}{{}}", LAUNCH, "#define B 256", kernel="k<float>"
    ),
    "a grid that is kept from the first call": Case(
        PLAIN
        + "void go(const float* x, float* y, int n) { static const int g = (n + 63) / 64; k<<<g, 64>>>(x, y, n); }",
        f"go(x, y, n); {LAUNCH}",
        "if (g == (n + 63) / 64)",
    ),
    "a definition that is switched off": Case(f"#if 0\n{PLAIN}#else\n{MACRO}#endif", BY_NAME, "#define B 256"),
    "a namesake in another namespace": Case(
        f"namespace a {{\n{MACRO}}}\nnamespace b {{\n{HEAD}{BODY % 64}}}",
        f"{{ using namespace b; {LAUNCH} }}\n  {{ using namespace a; {LAUNCH} }}",
        "using namespace a; k_tuned<<<",
        kernel="a::k",
    ),
    "a namesake that a block brings in": Case(
        f"{MACRO}namespace b {{\n{HEAD}{BODY % 64}}}", f"{{ using b::k; {LAUNCH} }}\n  {LAUNCH}", "#define B 256"
    ),
    "a constant whose name is pasted together": Case(
        "#define B_F32 64\n#define WIDTH(type) B_##type\n" + HEAD + BODY % "B_F32",
        LAUNCH + " y[8000] = WIDTH(F32);",
        "#define K_B_F32 256",
        params="B_F32 = [64, 256]",
        new={"B_F32": 256},
        launch='grid = ["ceil_div(n, B_F32)"]\nblock = ["B_F32"]',
    ),
    "a kernel whose name is pasted together": Case(
        MACRO.replace(" k(", " k_f32(") + "#define JOIN(a, b) a##b\n#define OF(type) JOIN(k_, type)",
        f"auto f = OF(f32); f{LAUNCH[1:]} k_f32{LAUNCH[1:]}",
        "k_f32_tuned<<<",
        kernel="k_f32",
    ),
    "other names that are pasted together": Case(
        MACRO.replace(" k(", " k_f32(") + "#define JOIN(a, b) a##b",
        f"int JOIN(k_, i32) = 0; y[0] = k_i32; k_f32{LAUNCH[1:]}",
        "#define B 256",
        kernel="k_f32",
    ),
    **{
        f"a size that changes {how}": Case(
            PLAIN + device,
            f"{before} int g = ({size} + 63) / 64; {between} k<<<g, 64>>>(x, y, {size}); {LAUNCH}",
            top="baseline.B = 64",
        )
        for how, device, before, size, between in [
            ("through a pointer", "", "int m = n; int* p = &m;", "m", "*p *= 2;"),
            ("through a reference", "", "int m = n; int& r = m;", "m", "r *= 2;"),
            ("in a lambda", "", "int m = n; auto grow = [&] { m *= 2; };", "m", "grow();"),
            ("in a callee", "int N; void grow() { N *= 2; }", "N = n;", "N", "grow();"),
            ("in a method", "struct V { int m; void grow() { m *= 2; } };", "V v{n};", "v.m", "v.grow();"),
        ]
    },
    **{
        f"a block size {which}": Case(PLAIN + device, f"{host} {LAUNCH}", top="baseline.B = 64")
        for which, device, host in [
            (
                "from a structured binding",
                "int t = 64; struct P { int a, b; };",
                f"auto [t, u] = P{{16, 1}}; {BY_T}",
            ),
            (
                "from an inherited member",
                f"int t = 64; struct O {{ int t = 16; }}; struct P : O {{ void go{RUN}; }};\n"
                f"void P::go{RUN} {{ {BY_T} }}",
                "P().go(x, y, n);",
            ),
            (
                "that a constructor sets",
                f"struct P {{ const int t = 64; P() : t(16) {{}} void go{RUN} {{ {BY_T} }} }};",
                "P().go(x, y, n);",
            ),
            ("that changes after a lambda is made", "", f"int t = 64; auto go = [&] {{ {BY_T} }}; t = 16; go();"),
        ]
    },
    "a block size that another unit sets": Case(
        PLAIN + "int t = 64; void small();",
        f"small(); {BY_T} {LAUNCH}",
        top="baseline.B = 64",
        files={"o.cu": "extern int t; void small() { t = 16; }"},
        units=("k.cu", "o.cu"),
    ),
    **{
        f"a header included through {who}": Case(
            '#include "c.h"\n' + HEAD + BODY % "B",
            BY_NAME,
            "#define K_B 256",
            files={"c.h": "#define B 64\n", name: text},
            links={"link.h": "c.h"},
        )
        for who, name, text in [
            ("a link", "o.cu", '#include "link.h"\nint pad() { return B; }'),
            ("a macro", "o.cu", '#define CONFIG "c.h"\n#include CONFIG\nint pad() { return B; }'),
            ("Fortran", "m.F90", '#include "c.h"\nmodule m\n  integer :: pad = B\nend module\n'),
        ]
    },
    "any type": Case(
        f"#define B 64\n{TYPED}template <class T> void go(const T* x, T* y, int n) {{ k<T>{LAUNCH[1:]} }}",
        "go(x, y, n);",
        "if constexpr (std::is_same<T, float>::value)",
        kernel="k<float>",
    ),
    "a condition": Case(
        ITEMS, "k<<<(n + 64 * ITEMS - 1) / (64 * ITEMS), 64>>>(x, y, n);", "if (n % 8 == 0)", **BY_ITEMS
    ),
    "a condition under an unbraced if": Case(ITEMS, f"if (n > 1) {LAUNCH} else y[0] = 5;", **BY_ITEMS),
    "a condition on a side effect": Case(
        ITEMS, "int m = n; k<<<(n + 63) / 64, 64>>>(x, y, m++); y[8000] = m;", "const auto n_value = m++;", **BY_ITEMS
    ),
    "partial sums": Case(
        PARTIAL,
        "const int t = 64, g = (n + t - 1) / t;\n  float* p;\n  cudaMalloc(&p, g * sizeof(float));\n"
        "  k<<<g, t>>>(x, p, n);\n  for (int i = 0; i < g; i++) y[0] += p[i];\n  cudaFree(p);",
        "t = 256",
        y=SUMS,
    ),
    "partial sums that are copied and added up": Case(
        PARTIAL,
        "const int t = 64, g = (n + t - 1) / t;\n  float* p;\n  cudaMalloc(&p, g * sizeof(float));\n"
        "  k<<<g, t>>>(x, p, n);\n  float* h = new float[g];\n"
        "  cudaMemcpy(h, p, g * sizeof(float), cudaMemcpyDeviceToHost);\n"
        "  for (int i = 0; i < g; i++) y[0] += (double)h[i];\n  cudaFree(p);\n  delete[] h;",
        "t = 256",
        y=SUMS,
    ),
    "much shared memory": Case(
        PLAIN,
        "k<<<(n + 63) / 64, 64, 64 * 256>>>(x, y, n);",
        launch='grid = ["ceil_div(n, B)"]\nblock = ["B"]\nshared_bytes = "B * 256"',
        runs="launch 16 256 65536",
    ),
    "a sequence": Case(PLAIN + OTHER % "blockDim.x", LAUNCH + ALSO, "other<<<(n + 255)", files=IN_SEQUENCE),
    "a rewrite": Case(MACRO, BY_NAME, "#define W 4", rewrite=WIDE, runs="launch 8 128"),
    "a rewrite whose macro would reach a later header": Case(
        f"{MACRO}#include <limits.h>\n", BY_NAME, "#define K_W 4", rewrite=WIDE, runs="launch 8 128"
    ),
    "a rewrite whose names clash": Case(
        "#define W 64\n#define j 3\n__device__ int twice(int a) { return a; }\n" + PLAIN + OTHER % "twice(W)",
        LAUNCH + ALSO,
        "twice_tuned(x[i + j_tuned])",
        rewrite=WIDE + OTHER % "W" + "void run(const float* x, float* y, int n) {}",
        runs="launch 8 128",
    ),
    "a rewrite beside a namesake": Case(
        f"namespace a {{\n{MACRO}}}\nnamespace b {{\n{HEAD}{{}}\n"
        f"void go(const float* x, float* y, int n) {{ a::{LAUNCH} }}\n}}",
        "b::go(x, y, n);",
        "k_tuned<<<",
        kernel="a::k",
        rewrite=WIDE.replace("params", 'kernel = "k"\nparams'),
        runs="launch 8 128",
    ),
    "a conditional rewrite": Case(
        PLAIN,
        LAUNCH,
        "k_tuned",
        rewrite=WIDE.replace("&& i + j < n", "&& i + W <= n"),
        condition=("n % 4 == 0",),
        runs="launch 8 128",
    ),
    "a rewrite with two launches": Case(PLAIN, "k<<<(n + 63) / 64, 64, 0, 0>>>(x, y, n);", rewrite=TWO_STEPS),
    "a rewrite of a sequence": Case(
        PLAIN + OTHER % "blockDim.x",
        LAUNCH + ALSO,
        files=IN_SEQUENCE,
        rewrite=WIDE.replace("value + value", "4 * value"),
        runs="launch 8 128",
    ),
    "a rewrite that tunes a shared header": Case(
        '#include "b.h"\n' + HEAD + BODY % "B" + OTHER % "B",
        BY_NAME + ALSO,
        "#define K_B 256",
        files={"b.h": "#pragma once\n#define B 64\n"},
        rewrite='#include "b.h"\n' + HEAD + (BODY % "B").replace("2 * x[i]", "x[i] + x[i]"),
    ),
}


@pytest.mark.parametrize("case", COMPLETE.values(), ids=COMPLETE)
def test_the_program_stays_right_and_runs_the_champion(tmp_path, case):
    case.write(tmp_path)
    before, old = run_on_host(tmp_path, case.units, MAIN, flags_of(tmp_path)), read_target(tmp_path / "k.toml")
    patch = case.patch(tmp_path)
    assert not patch.to_do
    for change in patch.changes:
        change.path.write_bytes(change.after)
    after = run_on_host(tmp_path, case.units, MAIN, flags_of(tmp_path))
    assert [each for each in after if "launch" not in each] == [each for each in before if "launch" not in each]
    assert any(each.startswith(case.runs) for each in after[-5:])
    assert not any(each.startswith(case.runs) for each in before[-3:])
    assert case.shows in "".join(path.read_text() for path in tmp_path.rglob("*") if path.is_file())

    target = read_target(tmp_path / "k.toml")
    assert held_patch(tmp_path, target) is not None
    if case.rewrite:
        assert holds_rewrite(target, case.as_rewrite(old))
    else:
        assert sorted(target.baseline.values()) == sorted((old.baseline | case.new).values())


@pytest.mark.gpu
@pytest.mark.parametrize(("arch", "threads"), [("native", 256), ("compute_75", 64)])
def test_the_guard_on_the_architecture_reads_what_the_kernel_was_compiled_for(tmp_path, arch, threads):
    require_gpu()
    device = BUILDS["a branch for another architecture"].device.replace("+= 2 * x[i]", "= blockDim.x")
    main = "int main() { float* y; cudaMallocManaged(&y, 4); run(y, y, 1); cudaDeviceSynchronize(); return *y / 32; }"
    (case := Case(device, BY_NAME)).write(tmp_path)
    (tmp_path / "k.cu").write_bytes(case.patch(tmp_path).changes[0].after + main.encode())
    subprocess.run(["nvcc", f"-arch={arch}", "k.cu"], cwd=tmp_path, check=True)
    assert subprocess.run(["./a.out"], cwd=tmp_path, check=False).returncode == threads // 32


@pytest.mark.parametrize("case", BUILDS.values(), ids=BUILDS)
def test_another_build_runs_what_it_ran(tmp_path, case):
    case.write(tmp_path)
    flags = ["-DOTHER", "-D__CUDA_ARCH__=750"]
    before = run_on_host(tmp_path, case.units, MAIN, flags)
    for change in case.patch(tmp_path).changes:
        change.path.write_bytes(change.after)
    assert run_on_host(tmp_path, case.units, MAIN, flags) == before


@pytest.mark.parametrize(
    ("host", "shipped"),
    [
        ("for (int t : {32, 128, 512})", {32, 128, 512}),
        ("const int all[] = {32, 128}; for (const int& t : all)", {32, 128}),
        ("for (int t = 128; t <= 1024; t *= 2)", {128, 256, 512, 1024}),
        ("int all[] = {32, 96}; for (int j = 0; j < sizeof(all) / sizeof(int); j++) if (int t = all[j])", {32, 96}),
        ("int all[] = {32, 96, 128}; for (int j = 1; j < 3; j++) if (int t = all[j])", {96, 128}),
        ("int all[] = {32}; all[0] = rand(); for (int t : all)", set()),
        ("for (int t = 32; t <= rand(); t += 32)", set()),
    ],
)
def test_the_values_of_a_loop_are_measured_beside_the_stated_one(tmp_path, host, shipped):
    host, _, first = host.partition(" if (")
    body = f"{first[:-1]}; k<<<(n + t - 1) / t, t>>>(x, y, n);"
    Case(PLAIN, f"{host} {{ {body} }}", top="baseline.B = 64").write(tmp_path)
    target = read_target(tmp_path / "k.toml")
    assert {each["B"] for each in target.also_shipped} == shipped
    assert target.unverified == (() if shipped else ("B",))


def test_a_second_champion_leaves_the_first_ones_fallback(tmp_path):
    device = "template <int ITEMS> " + ITEMS.partition("\n")[2]
    case = Case(device, "k<1>" + LAUNCH[1:], kernel="k<ITEMS>", **BY_ITEMS)
    case.write(tmp_path)
    before = run_on_host(tmp_path, case.units, MAIN)
    # The second is probed only where the first works, so it has no condition.
    for each in (case, replace(case, new={"ITEMS": 4}, condition=())):
        for change in each.patch(tmp_path).changes:
            change.path.write_bytes(change.after)
    after = run_on_host(tmp_path, case.units, MAIN)
    assert (after[1::2], after[-2]) == (before[1::2], "launch 16 64 0 0")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_nvcc_takes_every_patched_program_without_a_warning(tmp_path):
    lines = ["#include <cstdio>", "#include <type_traits>"]
    for number, case in enumerate(each for each in COMPLETE.values() if not each.files):
        (folder := tmp_path / str(number)).mkdir()
        case.write(folder)
        text = next(each.after for each in case.patch(folder).changes if each.path.name == "k.cu").decode()
        macros = {line.split()[1].partition("(")[0] for line in text.splitlines() if line.startswith("#define")}
        lines += [f"namespace case{number} {{", text, "}", *(f"#undef {each}" for each in macros)]
    (tmp_path / "all.cu").write_text("\n".join(lines))
    subprocess.run(["nvcc", "-c", "-Werror=all-warnings", "all.cu"], cwd=tmp_path, check=True)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_program_with_a_rewrite_still_links(tmp_path):
    programs = {
        "internal": ("static " + PLAIN, '#include "d.cuh"'),
        "unnamed": (f"namespace {{\n{PLAIN}}}", '#include "d.cuh"'),
        "helper_named_alike": (PLAIN, "__device__ float twice(float value) { return 0; }"),
    }
    for name, (header, other) in programs.items():
        (folder := tmp_path / name).mkdir()
        case = Case('#include "d.cuh"', LAUNCH, source="d.cuh", files={"d.cuh": header, "o.cu": other}, rewrite=WIDE)
        case.write(folder)
        patch = case.patch(folder)
        assert not patch.to_do
        for change in patch.changes:
            change.path.write_bytes(change.after)
    for unit in ("k.cu", "o.cu"):  # All in one build, since CUDA's headers are most of it.
        (tmp_path / unit).write_text(
            "".join(f'namespace {name} {{\n#include "{name}/{unit}"\n}}\n' for name in programs)
        )
    subprocess.run(["nvcc", "-dc", "k.cu", "o.cu"], cwd=tmp_path, check=True)
    subprocess.run(["ld", "-r", "k.o", "o.o"], cwd=tmp_path, check=True)


INCOMPLETE = {
    "no launch": (Case(MACRO, ""), "k.cu:2: no C++ file of the project launches"),
    "a launch from Python": (Case(MACRO, "", files={"go.py": "\nmodule.get_function('k')"}), "go.py:2: the kernel is"),
    "another launch": (
        Case(PLAIN, "k<<<n / 128, 64>>>(x, y, n);", top="baseline.B = 64"),
        "k.cu:4: this launch cannot",
    ),
    "a pointer in a struct": (
        Case(MACRO + OTHER % "B", "struct { decltype(&k) f; } s; s.f = k; s.f<<<(n + B - 1) / B, B>>>(x, y, n);"),
        "k.cu:6: the kernel is used here",
    ),
    "the caller's partial sums": (Case(PARTIAL, LAUNCH, y=SUMS), "allocated outside this function"),
    "partial sums of a fixed number": (
        Case(PARTIAL, f"float* p; cudaMalloc(&p, 256); {LAUNCH.replace('y', 'p')}", y=SUMS),
        "a length that would not follow",
    ),
    "a second stage with one thread for each sum": (
        Case(
            PARTIAL + "__global__ " + TAKES % ("sum", "atomicAdd(y, p[threadIdx.x]);"),
            "int g = (n + 63) / 64; float* p; cudaMalloc(&p, g * 4); k<<<g, 64>>>(x, p, n); sum<<<1, g>>>(p, y, g);",
            y=SUMS,
        ),
        "is the length of a buffer",
    ),
    "a mean of partial sums": (
        Case(
            PARTIAL,
            "int g = (n + 63) / 64; float* p; cudaMalloc(&p, g * 4); k<<<g, 64>>>(x, p, n);"
            " for (int i = 0; i < g; i++) y[0] += p[i]; y[0] /= g;",
            y=SUMS,
        ),
        "is the length of a buffer",
    ),
    **{
        f"partial sums that are {how}": (
            Case(
                PARTIAL, f"int g = (n + 63) / 64; float* p; cudaMalloc(&p, g * 4); k<<<g, 64>>>(x, p, n); {use}", y=SUMS
            ),
            "only the sum stays the same",
        )
        for how, use in {
            "read one by one": "for (int i = 0; i < g; i++) y[i] += p[i];",
            "weighted": "for (int i = 0; i < g; i++) y[0] += p[i] * p[i];",
            "scanned": "float s = 0; for (int i = 0; i < g; i++) { s += p[i]; y[i] = s; }",
            "compared in a range-for": "std::vector<float> h(g); memcpy(h.data(), p, g * 4);"
            " for (float v : h) y[0] = fmaxf(y[0], v);",
            "added in part": "for (int i = 0; i < g; i += 2) y[0] += p[i];",
            "reduced by another operation": "y[0] = std::accumulate(p, p + g, 0.f, larger);",
            "given to a function that cannot be read": "reduce_sum(p, y, g);",
            "given to the caller": "cudaMemcpy(y, p, g * 4, cudaMemcpyDeviceToHost);",
            "copied and then read": "float* h = new float[g]; cudaMemcpy(h, p, g * 4, cudaMemcpyDeviceToHost);"
            " for (int i = 0; i < g; i++) y[i] = h[i];",
        }.items()
    },
    **{
        f"partial sums of which `sum` takes {what}": (
            Case(PARTIAL + kind + TAKES % ("sum", body), f"{PARTIALS}sum{sizes}(p, y, g);", y=SUMS),
            "only the sum stays the same",
        )
        for what, kind, sizes, body in [
            ("the largest", "", "", "for (int i = 0; i < g; i++) *y = fmaxf(*y, p[i]);"),
            ("the last", "__global__ ", "<<<1, 1>>>", "*y = p[g - 1];"),
            ("the mean", "", "", "for (int i = 0; i < g; i++) *y += p[i]; *y /= g;"),
            (
                "a share for each thread",
                "__global__ ",
                "<<<1, 8>>>",
                "float s = 0; for (int i = threadIdx.x; i < g; i += 8) s += p[i]; y[threadIdx.x] = s;",
            ),
        ]
    },
    "a branch on a macro that is gone at the launch": (
        Case(IN_TWO_BUILDS + "#undef OTHER", BY_NAME),
        "k.cu:3: `OTHER` chooses device code",
    ),
    "a shared variable": (
        Case("#define B 64\n__constant__ int t[B];\n" + HEAD + BODY % "t[0]" + OTHER % "t[0]", LAUNCH),
        "k.cu:2: `t` would change its size",
    ),
    "half a sequence": (
        Case(PLAIN + OTHER % "32", LAUNCH + ALSO.replace("64", "32"), files=IN_SEQUENCE),
        "has to change as a whole",
    ),
    "a kernel that launches itself": (
        Case(HEAD + f"{{ if (n > 9999) {LAUNCH} }}", LAUNCH, top="baseline.B = 64"),
        "k.cu:1: the kernel launches itself",
    ),
    "a definition for another build": (
        Case(f"#ifndef OLD\n{PLAIN}#else\n{HEAD}{BODY % 64}#endif", LAUNCH),
        "k.cu:2: another build defines `k` at k.cu:4",
    ),
    "a rewrite in place": (Case(PLAIN, LAUNCH.replace("(x,", "(y,"), rewrite=WIDE), "it passes `y` twice"),
}


@pytest.mark.parametrize(("case", "words"), INCOMPLETE.values(), ids=INCOMPLETE)
def test_what_is_missing_is_named_with_its_place(tmp_path, case, words):
    case.write(tmp_path)
    assert words in "\n".join(case.patch(tmp_path).to_do)


@pytest.mark.parametrize(
    ("name", "new", "rewrite", "shows"),
    [
        ("rmsnorm", {"ROWS": 2, "WIDTH": 8}, "", "#define ROWS 2"),
        ("conv2d", {"BLOCK_X": 32, "TILE_Y": 4}, "", "#define TILE_Y 4"),
        ("gemm", {"BM": 128, "BN": 128, "BK": 32, "TM": 8, "TN": 8}, "", "cudaFuncSetAttribute(gemm<bm, bn, bk"),
        ("softmax", {}, "coalesced.cu", "softmax<<<rows, threads, 0, stream>>>"),
    ],
)
def test_a_copy_of_an_example_takes_its_champion(tmp_path, name, new, rewrite, shows):
    shutil.copytree(examples.FOLDER / name, tmp_path, dirs_exist_ok=True)
    (tmp_path / f"{name}.toml").rename(tmp_path / "k.toml")
    patch = Case("", "", new=new, rewrite=rewrite and (tmp_path / rewrite).read_text()).patch(tmp_path)
    assert (patch.to_do, patch.notes) == ((), ())
    assert shows in patch.readable
