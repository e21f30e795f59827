import shutil
from contextlib import closing

import pytest

from mctl.kernels.builder import Builder
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.compile.quick.comparison import difference
from mctl.kernels.compile.quick.needs import Index, Needs, library_text
from mctl.kernels.compile.quick.pieces import masked, split
from mctl.kernels.languages import toolchain_named
from mctl.kernels.limits import nominal_limits
from mctl.kernels.load.target import read_target
from mctl.kernels.user_config import config_file
from support.targets import write_target

DEVICE = "__attribute__((device))"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("const char* a = \"};\"; char b = '}';", [("variable", "a"), ("variable", "b")]),
        ("typedef struct { int x; } a, *b; typedef int (*c)(int);", [("class", "a", "b"), ("alias", "c")]),
        ("enum e { a = (1 < 2), b }; enum class f { c };", [("class", "e", "a", "b"), ("class", "f")]),
        ("template <class T, bool = (1 > 2)> struct a : b<T> { void f() {} };", [("class", "a")]),
        ("template <class T> struct a<T, decltype(T::operator delete)> : b {};", [("class", "a")]),
        ("a::a() : x{1}, y(2) {} int b[] = {1, 2};", [("function", "a"), ("variable", "b")]),
        ("auto a = [](int) { return 1; }; bool operator<(a, a) {}", [("variable", "a"), ("function", "operator")]),
        ("__attribute__((aligned(8))) decltype(x) a(int) noexcept(true);", [("function", "a")]),
        ('extern "C" { using a = int; using n::b; }', [("open",), ("alias", "a"), ("using", "b"), ("close",)]),
    ],
)
def test_a_text_is_split_into_its_declarations(text, expected):
    assert [(piece.kind, *piece.names) for piece in split(masked(text))] == expected


@pytest.mark.parametrize(
    ("library", "use", "kept", "dropped"),
    [
        ("struct A {}; struct B { A a; }; struct C {};", "B b;", "struct A", "struct C"),
        ("namespace m { int a = 1; } namespace n { int a = 2; }", "n::a;", "a = 2", "a = 1"),
        ("namespace m { int a = 1; } namespace n { int a = 2; } namespace o = m;", "o::a;", "a = 1", "a = 2"),
        (f"struct A {{}}; struct B {{}}; {DEVICE} int f(A); {DEVICE} int f(B);", "f(A());", "f(A)", "f(B)"),
        (f"namespace n {{ struct A {{}}; {DEVICE} int f(A); int g; }}", "f(n::A());", "f(A)", "int g"),
        (f"struct A {{}}; struct B {{}}; {DEVICE} A operator-(A); {DEVICE} B operator-(B);", "-A();", "-(A)", "-(B)"),
        ("struct S {}; struct A { int x; void host() { S s; } };", "A().host;", "void host()", "struct S"),
        (f"class A {{ int g(); public: int h(); {DEVICE} int f() {{ g(); }} }};", "A().f();", "g(); public:", "h()"),
        ("struct S {}; constexpr int f() { return 1; } int f(int) { S s; }", "f();", "return 1", "struct S"),
        ("template <class> struct T; template <> struct T<int> {}; struct B;", "T<int> t;", "T<int>", "struct B"),
    ],
)
def test_only_what_a_kernel_needs_is_kept(library, use, kept, dropped):
    index = Index()
    index.extend(library)
    own = index.extend(f"{DEVICE} void kernel() {{ {use} }}")
    text = "".join(library_text(index, Needs(index, own, own.start).kept, own.start))
    assert kept in text and dropped not in text


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with closing(CompilerPool(CubinCache(tmp_path_factory.mktemp("cubins")), toolchain_named, slots=1)) as shared:
        yield shared


def both_ways(pool, path):
    """Quick builds of V = 1 and 2, and the real build of 2."""
    builder = Builder(target := read_target(path), nominal_limits("sm_90"), pool, 120)
    front = toolchain_named(target.compiler).quick_for(target.tree.foreign)
    builds = [pool.compile(builder.job({"V": value}).replace(front=front), 120) for value in (1, 2)]
    builds.append(builder.compile({"V": 2}))
    made = [each.name for each in builder.job({"V": 2}).sources.root.glob("mctl-*")]
    builder.remove_sources()
    assert [each.status for each in builds] == ["ok"] * 3, [each.log for each in builds]
    return *builds, made


PROGRAM = """
#include <assert.h>
#include <stdio.h>
#ifndef V
#define V 1
#endif
#include <scale.h>
__constant__ float before[3], taps[4];
__global__ void other(int n) { assert(n > 3); printf("%d", n); }
int main() { other<<<1, 1>>>(1); }
"""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="nvcc needs a host compiler")
@pytest.mark.parametrize(
    ("header", "factor", "preparations"),
    [("#define TWICE(V) (2 * V)\n", "TWICE(V)", 1), ("constexpr int scale = 2 * V;\n", "scale", 2)],
)
def test_nvcc_gives_the_same_instructions_for_the_kernel_alone(pool, tmp_path, header, factor, preparations):
    (library := tmp_path / "library").mkdir()
    (library / "scale.h").write_text(header)
    config_file().parent.mkdir(parents=True, exist_ok=True)
    config_file().write_text(f'compiler.include = ["{library}"]')
    body = f"assert(n > 0); y[i] = expf(x[i]) * taps[1] + {factor};"
    one, two, real, made = both_ways(pool, write_target(tmp_path, body, "V = [1, 2]", preamble=PROGRAM))
    assert b"other" in real.cubin and b"other" not in two.cubin
    assert (difference(one, real), difference(two, real)) == ("it has other instructions", None)
    assert len(made) == preparations


def test_nvrtc_gives_the_same_code_after_a_precompiled_header(pool, tmp_path):
    preamble = "#include <cuda/std/cstdint>\n#ifndef V\n#define V 1\n#endif"
    path = write_target(tmp_path, "y[i] = x[i] + cuda::std::int8_t(V);", "V = [1, 2]", preamble=preamble)
    one, two, real, made = both_ways(pool, path)
    assert one.binary.digest != two.binary.digest == real.binary.digest
    assert len(made) == 1 and two.log.count("\n") == real.log.count("\n")
