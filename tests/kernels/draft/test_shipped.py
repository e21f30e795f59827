"""The baseline is what the user ships: a draft reads it or leaves a blank, and a target is compared with it."""

import subprocess
import sys

import pytest

from mctl.kernels.load.target import read_target
from mctl.records.errors import InputError

pytestmark = pytest.mark.slow

STRIDING = """
__global__ void shift(float* v, int n) { for (int i = threadIdx.x; i < n; i += blockDim.x) v[i] += 1; }
"""
TEMPLATED = """
template <int THREADS> __global__ void shift(float* v, int n) {
  for (int i = threadIdx.x; i < n; i += THREADS) v[i] += 1;
}
"""
MACRO = "__global__ void shift(float* v, int n) { for (int i = threadIdx.x; i < n; i += THREADS) v[i] += 1; }\n"
GUARDED = f"#ifndef THREADS\n#define THREADS 128\n#endif\n{MACRO}"
LAUNCHER = f"{STRIDING}void start(float* v, int n, int threads) {{ shift<<<1, threads>>>(v, n); }}\n"
GO = "void go(float* v, int n)"

SHIPPING_96 = {
    "a number": f"{STRIDING}{GO} {{ shift<<<1, 96>>>(v, n); }}",
    "a caller": f"{LAUNCHER}{GO} {{ start(v, n, 96); }}",
    "a caller's caller": f"{LAUNCHER}void middle(float* v, int w) {{ start(v, 8, 32 * w); }}\n{GO} {{ middle(v, 3); }}",
    "a parameter of any name": f"{STRIDING}void s(float* v, int n, int t) {{ shift<<<1, t>>>(v, n); }}\n"
    f"{GO} {{ const int wide = 96; s(v, n, wide); }}",
    "a prototype's default": f"void start(float*, int, int threads = 96);\n{LAUNCHER}{GO} {{ start(v, n); }}",
    "a dim3 from a caller": f"{STRIDING}void s(float* v, int n, dim3 b) {{ shift<<<1, b>>>(v, n); }}\n"
    f"{GO} {{ s(v, n, dim3(96)); }}",
    "a launcher's template": f"{TEMPLATED}template <int W> void s(float* v, int n) {{ shift<W><<<1, W>>>(v, n); }}\n"
    f"{GO} {{ s<96>(v, n); }}",
    "a switch": f"{TEMPLATED}void s(float* v, int n, int t) {{ switch (t) {{\n"
    "case 32: shift<32><<<1, 32>>>(v, n); break;\ncase 96: shift<96><<<1, 96>>>(v, n); break; } }\n"
    f"{GO} {{ s(v, n, 96); }}",
    "a branch that a caller decides": f"{STRIDING}void s(float* v, int n, bool wide) {{\n"
    f"int t = 32; if (wide) t = 96; shift<<<1, t>>>(v, n); }}\n{GO} {{ s(v, n, true); }}",
    "a pointer": f"{TEMPLATED}{GO} {{ auto chosen = &shift<96>; chosen<<<1, 96>>>(v, n); }}",
    "a typed pointer": f"{STRIDING}{GO} {{ void (*f)(float*, int) = shift; (*f)<<<1, 96>>>(v, n); }}",
    "a pointer from a caller": f"{STRIDING}template <class K> void s(K k, float* v, int n, int threads) {{\n"
    f"k<<<1, threads>>>(v, n); }}\n{GO} {{ s(shift, v, n, 96); }}",
    "the runtime's call": f"{STRIDING}{GO} {{ void* all[] = {{&v, &n}};\n"
    "cudaLaunchKernel((void*)shift, dim3(1), dim3(96), all, 0, 0); }",
    "one of two namespaces": f"namespace a {{ {LAUNCHER} }}\nnamespace b {{ void start(float*, int, int) {{}} }}\n"
    f"{GO} {{ b::start(v, n, 32); a::start(v, n, 96); }}",
    "a method": f"{STRIDING}struct Op {{ void run(float* v, int n) {{ shift<<<1, 96>>>(v, n); }} }};",
    "a macro": f"#define THREADS 96\n{MACRO}{GO} {{ shift<<<1, THREADS>>>(v, n); }}",
    "a caller in another file": {
        "k.cu": LAUNCHER,
        "main.cpp": f"void start(float*, int, int);\n{GO} {{ start(v, n, 96); }}",
    },
    "a file that includes it": {
        "k.cu": GUARDED,
        "main.cu": f'#define THREADS 96\n#include "k.cu"\n{GO} {{ shift<<<1, THREADS>>>(v, n); }}',
    },
    "the build": {"k.cu": GUARDED, "Makefile": "k.o: k.cu\n\tnvcc -DTHREADS=96 -c $<\n"},
    "the build alone": {"k.cu": MACRO, "Makefile": "k.o: k.cu\n\tnvcc -DTHREADS=96 -c $<\n"},
}
UNREADABLE = {
    "no caller": LAUNCHER,
    "the command line": f"{LAUNCHER}int main(int c, char** a) {{ start(0, 9, 96); start(0, 9, atoi(a[1])); }}",
    "an address that is taken": f"{STRIDING}{GO} {{ int t = 96; best_size(&t); shift<<<1, t>>>(v, n); }}",
    "a loop": f"{STRIDING}{GO} {{ int t = 32; while (t < n) t *= 2; shift<<<1, t>>>(v, n); }}",
    "a later round": f"{STRIDING}{GO} {{ int t = 32; while (t < n) {{ shift<<<1, t>>>(v, n); t *= 2; }} }}",
    "standard input": f"{STRIDING}{GO} {{ int t = 32; std::cin >> t; shift<<<1, t>>>(v, n); }}",
    "a lambda": f"{STRIDING}const int t = 32;\n{GO} {{ each([&](int t) {{ shift<<<1, t>>>(v, n); }}); }}",
    "a template that nothing calls": f"{TEMPLATED}template <int W> {GO} {{ shift<W><<<1, W>>>(v, n); }}",
    "a launch by a library": f"{STRIDING}{GO} {{ cudaLaunchKernelEx(&config, shift, v, n); }}",
    "a macro from nowhere": f"{MACRO}{GO} {{ shift<<<1, THREADS>>>(v, n); }}",
}


def lay_out(folder, files):
    files = files if isinstance(files, dict) else {"k.cu": files}
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return files["k.cu"]


def target(folder, files, more="", n=5000, params="THREADS = [32, 64, 256]", kernel="shift"):
    kernel = "shift<THREADS>" if TEMPLATED in lay_out(folder, files) else kernel
    (folder / "k.toml").write_text(
        f'source = "k.cu"\nkernel = "{kernel}"\nshapes = [{{ n = {n} }}]\n'
        'args = [{ name = "v", dtype = "float32", shape = ["n"], role = "inout" },\n'
        '{ name = "n", dtype = "int32", value = "n" }]\n'
        f'launch = {{ grid = [1], block = ["THREADS"] }}\n{more}\n[params]\n{params}\n'
    )
    return read_target(folder / "k.toml")


def threads(found):
    return [each["THREADS"] for each in (found.baseline, *found.also_shipped)]


@pytest.mark.parametrize("way", SHIPPING_96)
def test_a_draft_and_a_target_take_the_shipped_value(tmp_path, draft, way):
    assert list(draft(lay_out(tmp_path, SHIPPING_96[way]))["baseline"].values()) == [96]
    assert threads(target(tmp_path, SHIPPING_96[way])) == [96]
    stale = target(tmp_path, SHIPPING_96[way], "baseline = { THREADS = 32 }")
    assert threads(stale) == [32, 96]
    assert any("holds THREADS=96" in note for note in stale.notes)


@pytest.mark.parametrize("way", UNREADABLE)
def test_a_value_that_cannot_be_read_is_asked_for(tmp_path, draft, way):
    assert list(draft(UNREADABLE[way])["baseline"].values()) == ["?"]
    with pytest.raises(InputError, match=r"baseline\.THREADS: "):
        target(tmp_path, UNREADABLE[way])
    assert threads(target(tmp_path, UNREADABLE[way], "baseline = { THREADS = 64 }"))[0] == 64


def test_a_namesake_in_a_namespace_is_not_taken_for_the_kernel(tmp_path):
    code = f"namespace a {{ {STRIDING} }}{STRIDING}{GO} {{ a::shift<<<1, 32>>>(v, n); ::shift<<<1, 96>>>(v, n); }}"
    assert threads(target(tmp_path, code)) == [96]


NAMESAKE = f"namespace a {{ {STRIDING} }}{STRIDING}"
WRONG, RIGHT = f"{GO} {{ shift<<<1, 32>>>(v, n); }}", "void right(float* v, int n) { shift<<<1, 96>>>(v, n); }"
DOUBLES = WRONG.replace("float", "double")
BESIDE_ANOTHER = {
    "in a namespace": ("a::shift", f"{NAMESAKE}{WRONG} namespace a {{ {RIGHT} }}"),
    "outside a namespace": ("shift", f"{NAMESAKE}namespace a {{ {WRONG} }} {RIGHT}"),
    "by its full name": ("shift", f"{NAMESAKE}namespace a {{ {WRONG} {RIGHT.replace('shift', '::shift')} }}"),
    "by a using": ("a::shift", f"{NAMESAKE}{WRONG} {RIGHT.replace('{', '{ using a::shift;')}"),
    "an overload": ("shift(float*, int)", f"{STRIDING.replace('float', 'double')}{STRIDING}{DOUBLES} {RIGHT}"),
    "a deduced type": ("shift<float>", f"template <class T>{STRIDING.replace('float', 'T')}{DOUBLES} {RIGHT}"),
}


@pytest.mark.parametrize(("kernel", "code"), BESIDE_ANOTHER.values(), ids=BESIDE_ANOTHER)
def test_a_launch_of_another_kernel_of_that_name_is_not_shipped(tmp_path, kernel, code):
    assert threads(target(tmp_path, code, kernel=kernel)) == [96]


BY_SIZE = [
    f"{TEMPLATED}{GO} {{ if (n >= 2000) {{ const int W = 256; shift<W><<<1, W>>>(v, n); }}\n"
    "else { const int W = 32; shift<W><<<1, W>>>(v, n); } }",
    f"{STRIDING}{GO} {{ if (n < 2000) {{ shift<<<1, 32>>>(v, n); return; }} shift<<<1, 256>>>(v, n); }}",
    f"{LAUNCHER}void go(float* v, int count) {{ start(v, count, count < 2000 ? 32 : 256); }}",
    f"{STRIDING}{GO} {{ int t; if (n < 2000) t = 32; else t = 256; shift<<<1, t>>>(v, n); }}",
    f"{TEMPLATED}{GO} {{ auto f = shift<32>; int t = 32;\n"
    f"if (n > 2000) {{ f = shift<256>; t = 256; }} f<<<1, t>>>(v, n); }}",
]


@pytest.mark.parametrize("code", BY_SIZE)
def test_only_the_branch_that_a_timed_shape_takes_is_shipped(tmp_path, code):
    assert [threads(target(tmp_path, code, n=n)) for n in (5000, 100)] == [[256], [32]]


def test_each_side_of_a_branch_that_cannot_be_decided_is_shipped(tmp_path):
    code = f"{LAUNCHER}{GO} {{ start(v, n, is_new_card() ? 256 : 96); }}"
    assert sorted(threads(target(tmp_path, code))) == [96, 256]


def test_branches_that_the_benchmarks_command_line_chooses_are_not_all_shipped(tmp_path):
    code = f"{STRIDING}{GO} {{ if (option() == 32) shift<<<1, 32>>>(v, n); else shift<<<1, 256>>>(v, n); }}"
    run = 'end_to_end = { run = ["./app", "{THREADS}"], metric = "(.*)" }'
    assert threads(target(tmp_path, code, f"{run}\nbaseline = {{ THREADS = 32 }}")) == [32]
    with pytest.raises(InputError, match="the command line chooses"):
        target(tmp_path, code, run)


def test_a_templates_switch_that_no_launch_gives_is_a_blank(draft):
    tables = draft("template <bool NEGATE> __global__ void k(float* v) { v[0] = NEGATE ? -v[1] : v[1]; }")
    assert (tables["kernel"], tables["params"]["NEGATE"]) == ("k<NEGATE>", ["?"])


def test_a_launch_through_a_pointer_is_drafted_as_it_is_written(draft):
    tables = draft(f"#define THREADS 64\n{MACRO}{GO} {{ auto f = &shift; f<<<n / THREADS + 7, THREADS>>>(v, n); }}")
    assert tables["launch"] == {"grid": ["n // THREADS + 7"], "block": ["THREADS"]}


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("#define THREADS 96", [32, 96]),
        ("constexpr int THREADS = 32;", [32]),
        ("#define WARPS 3\n#define THREADS (32 * WARPS)", [32, 96]),
        ("#ifdef SMALL\n#define THREADS 32\n#else\n#define THREADS 96\n#endif", [32, 96]),
        ("#if __CUDA_ARCH__ < 800\n#define THREADS 32\n#else\n#define THREADS 96\n#endif", [32]),
        ("#if __CUDA_ARCH__ < 800\n#define THREADS 64\n#else\n#define THREADS 96\n#endif", [32, 64, 96]),
    ],
)
def test_a_file_with_no_launch_ships_its_own_values(tmp_path, head, expected):
    assert threads(target(tmp_path, f"{head}\n{MACRO}", "baseline = { THREADS = 32 }")) == expected


def test_a_file_with_no_launch_and_no_value_ships_nothing_and_is_not_parsed(tmp_path):
    assert threads(target(tmp_path, STRIDING)) == [32]
    check = (
        "import sys, pathlib; from mctl.kernels.load.target import read_target;"
        "from mctl.kernels.cpp import syntax; syntax._parser = lambda: sys.exit(1);"
        "read_target(pathlib.Path(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", check, tmp_path / "k.toml"], check=False).returncode == 0


def test_a_parameter_is_solved_from_a_derived_block(tmp_path):
    lay_out(tmp_path, SHIPPING_96["a number"])
    launch = {"grid": [1], "block": ["32 * WARPS"]}
    tables = {"source": "k.cu", "kernel": "shift", "params": {"WARPS": [1, 2]}, "launch": launch}
    assert read_target(tmp_path / "k.toml", tables=tables).baseline == {"WARPS": 3}


PRECISE = f"#if defined(PRECISE)\nusing number = double;\n#else\nusing number = float;\n#endif\n{STRIDING}".replace(
    "float* v", "number* v"
)
BUILDS = {
    "make": {
        "Makefile": "F := -O3 -arch=sm_$(shell card) -DREVISION=$(shell git) --use_fast_math\n"
        "ifndef ROUGH\nF += -DPRECISE\nendif\nk: k.cu\n\tnvcc $(F) $^ -o $@\ndebug:\n\tnvcc -G k.cu\n"
    },
    "both branches of an open condition": {
        "Makefile": "ifeq ($(shell card),)\nF = --use_fast_math -DPRECISE\nelse\n"
        "F = --use_fast_math -DPRECISE -arch=native\nendif\nk: k.cu\n\tnvcc $(F) $<\n"
    },
    "make in a folder above": {
        "Makefile": "export NVFLAGS = --use_fast_math -DPRECISE\nall:\n\t$(MAKE) -C lib\n",
        "lib/Makefile": "k.o: ../k.cu\n\tnvcc $(NVFLAGS) -c $<\n",
    },
    "cmake": {
        "CMakeLists.txt": 'option(EXACT "" ON)\nset(CMAKE_CUDA_FLAGS "${CMAKE_CUDA_FLAGS} --use_fast_math")\n'
        "add_library(base INTERFACE)\nif(EXACT)\ntarget_compile_definitions(base INTERFACE PRECISE)\nendif()\n"
        "add_library(k k.cu)\ntarget_link_libraries(k base)\nadd_library(o o.cu)\ntarget_compile_options(o PRIVATE -DO)"
    },
    "make that runs cmake": {
        "Makefile": "all:\n\tcd build && cmake -DEXACT=ON ..\nrough:\n\tcmake -S . -B build\n",
        "CMakeLists.txt": "add_compile_options(--use_fast_math $<$<BOOL:${EXACT}>:-DPRECISE>)\nadd_library(k k.cu)",
    },
    "setup.py": {
        "setup.py": 'nvcc = ["--use_fast_math"]\nnvcc.append("-O3")\nsetup(ext_modules=[CUDAExtension("k", ["k.cu"],\n'
        'define_macros=[("PRECISE", None)], extra_compile_args={"cxx": ["-DHOST"], "nvcc": nvcc})])'
    },
    "a script": {"build.sh": 'set -e\nflags=(--use_fast_math -D PRECISE)\nnvcc "${flags[@]}" -c k.cu\n'},
}
UNREADABLE_BUILDS = {
    "a command's output": {"Makefile": "k: k.cu\n\tnvcc $(shell ./flags) k.cu\n"},
    "flags from outside": {"Makefile": "k: k.cu\n\tnvcc $(NVCCFLAGS) k.cu\n"},
    "an open condition": {"Makefile": "ifeq ($(shell uname -m),x86_64)\nF = -DPRECISE\nendif\nk:\n\tnvcc $(F) k.cu\n"},
    "two programs": {"Makefile": "all: a b\na:\n\tnvcc -DPRECISE k.cu\nb:\n\tnvcc k.cu\n"},
    "a script that runs make": {"Makefile": "k:\n\tnvcc $(F) k.cu\n", "ci.sh": "F=-DPRECISE make -j 4"},
    "unknown sources": {"Makefile": "k:\n\tnvcc -DPRECISE $(shell find . -name '*.cu')\n"},
    "a package": {"CMakeLists.txt": "if(Quad_FOUND)\nadd_definitions(-DPRECISE)\nendif()\nadd_library(k k.cu)"},
    "a package's flags": {"CMakeLists.txt": "add_library(k k.cu)\ntarget_compile_options(k PUBLIC ${Quad_FLAGS})"},
    "a helper of another project": {"CMakeLists.txt": "project(p CUDA)\nadd_definitions(-DPRECISE)\nquad_library(k)"},
    "the environment": {"Makefile": "k: k.cu\n\tnvcc -DPRECISE=$(LEVEL) $<\n"},
    "a file of options": {"Makefile": "k: k.cu\n\tnvcc --options-file made.txt $<\n"},
    "a function": {"setup.py": 'CUDAExtension("k", ["k.cu"], extra_compile_args=arguments())'},
    "another build system": {"meson.build": "executable('k', 'k.cu', cuda_args: ['-DPRECISE'])"},
}


@pytest.mark.parametrize("build", BUILDS)
def test_a_draft_and_a_target_take_the_flags_of_the_build(tmp_path, draft, build):
    files = {"k.cu": PRECISE, **BUILDS[build]}
    tables = draft(lay_out(tmp_path, files))
    assert (tables["flags"], tables["args"][0]["dtype"]) == (["--use_fast_math", "-DPRECISE"], "float64")
    assert target(tmp_path, files).flags == ("--use_fast_math", "-DPRECISE")
    assert target(tmp_path, files, "compile_commands = false").flags == ()


@pytest.mark.parametrize("build", UNREADABLE_BUILDS)
def test_flags_that_cannot_be_read_are_asked_for(tmp_path, draft, build):
    files = {"k.cu": PRECISE, **UNREADABLE_BUILDS[build]}
    assert draft(lay_out(tmp_path, files))["flags"] == ["?"]
    with pytest.raises(InputError, match="flags: missing"):
        target(tmp_path, files)
    assert target(tmp_path, files, 'flags = ["-DPRECISE"]').flags == ("-DPRECISE",)


def test_a_header_takes_the_flags_of_the_file_that_includes_it(tmp_path, draft):
    lay_out(tmp_path, {"k.cu": '#include "k.cuh"', "Makefile": "k: k.cu\n\tnvcc -DPRECISE $<\n"})
    assert draft(PRECISE, name="k.cuh")["flags"] == ["-DPRECISE"]


def test_a_build_of_other_files_gives_nothing(tmp_path):
    files = {"k.cu": PRECISE, "o.cu": "", "Makefile": "o: o.cu\n\tnvcc -DPRECISE $(shell ./flags) o.cu\n"}
    assert target(tmp_path, files).flags == ()


def test_each_value_with_which_the_build_compiles_is_shipped(tmp_path):
    files = {"k.cu": GUARDED, "Makefile": "all: k64 k96\nk%: k.cu\n\tnvcc -DTHREADS=$(patsubst k%,%,$@) $<\n"}
    assert threads(target(tmp_path, files)) == [64, 96]
    assert threads(target(tmp_path, files, 'flags = ["-DTHREADS=32"]')) == [32, 64, 96]
