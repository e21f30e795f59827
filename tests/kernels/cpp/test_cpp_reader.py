"""The one reader of C++, where real code strays from what its grammar knows."""

from pathlib import Path

import pytest

from mctl.kernels.cpp.binding import Usage
from mctl.kernels.cpp.directives import DEFINITION, Expander, Macro
from mctl.kernels.cpp.host_code import c_library_macro, host_code
from mctl.kernels.cpp.literals import literal_of, respelled
from mctl.kernels.cpp.source import SourceTree

MAIN = Path("k.cu")


def tree_of(code):
    return SourceTree(MAIN, (), {MAIN: code}, {})


@pytest.mark.parametrize(
    "line",
    [
        "constexpr int A = 1 << 24, B = %s;",
        "const int A = f(1, 2), B = %s, C = 3;",
        "const int S::B = %s;",
        "static unsigned constexpr B = %s;",
        f"const int B /*{' ' * 300}*/ = %s;",
        "void load(const int B = %s);",
        "API static constexpr API int B = %s;",
        "DECLARE(a b) constexpr API int B{%s};",
        "enum API Sizes : int { FIRST(x) A, B = %s };",
        "#define SIZES constexpr int B = %s;",
        "#if X\nvoid f() {\n#else\nvoid f(int) { const int B = %s;\n#endif\n}",
    ],
)
@pytest.mark.parametrize("value", ["4", "(2 * 2)", "max(2, 4)"])
def test_a_constant_is_found_and_overridden_whole_whatever_stands_round_it(line, value):
    usage = Usage(tree_of(line % value))
    assert [(each.kind, each.text) for each in usage.settings("B")] == [("constant", value)]
    assert usage.overridden(["B"]) == {MAIN: line % "MCTL_VALUE_B"}


@pytest.mark.parametrize(
    "code",
    [
        "void f(const float* x, int B = 4);",
        "enum class E { B = 4 };",
        "const bool same = B == 4;",
        "const int B = 4\n#if X\n + 1\n#endif\n;",
        "const int B =\n#if X\n 4;\n#else\n 8;\n#endif",
    ],
)
def test_what_is_no_fixed_constant_has_no_literal(code):
    assert not any(each.literal for each in Usage(tree_of(code)).settings("B"))


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("auto twice(int x) -> int { return 2 * x; }", "twice"),
        ("inline API int twice(int x) NOTHROW { return 2 * x; }", "twice"),
        ("namespace a { struct __align__(16) S { S(int x) : y(x) {} int y; }; }", "S"),
        ("API(a b) namespace a { __device__ int f() { if (x) { g(); } } }", None),
    ],
)
def test_a_host_function_is_found_in_any_form(code, name):
    assert host_code(tree_of(code)) == (name and f"k.cu defines the host function `{name}`")


@pytest.mark.parametrize(
    ("definition", "use", "expanded"),
    [
        ("F(a, b) a ## b + b", "F(x, 1)", "x1 + 1"),
        ("F(k, rest...) k(rest)", "F(f, 1, g(2, 3))", "f(1, g(2, 3))"),
        ("F(...) f(__VA_ARGS__, #__VA_ARGS__)", "F(1, ')')", """f(1, ')', "1, ')'")"""),
        ('F(x) printf("a  x", \\\n x)', 'F("b  c")', 'printf("a  x", "b  c")'),
        ("F(x) F(x) + 1", "F(F(2)) F", "F(F(2) + 1) + 1 F"),
    ],
)
def test_a_macro_expands_as_for_a_compiler(definition, use, expanded):
    assert Expander({"F": Macro.of(DEFINITION.match(definition))}.get).expanded(use) == expanded


@pytest.mark.parametrize(
    ("old", "value", "new"),
    [("(0x0Fu)", 15, "(0x40u)"), ("1'024u", 1024, "64u"), ("010", 8, "64"), (".5f", 0.5, "64.0f"), ("1 << 3", 8, "64")],
)
def test_a_literal_is_read_and_replaced_in_its_manner(old, value, new):
    assert (literal_of(old), respelled(old, 64)) == (value, new)


@pytest.mark.parametrize(("code", "declares"), [("struct B\n#endif\n{};", True), ("f(\n#ifdef X\nB);", False)])
def test_a_directive_beside_a_name_is_no_part_of_its_declaration(code, declares):
    assert Usage(tree_of(code)).declares("B") == declares


@pytest.mark.parametrize(
    ("above", "flags", "macro"),
    [("", [], "INFINITY"), ("#define INFINITY 1e30f\n", [], None), ("", ["-DINFINITY=1e30f"], None), ("// ", [], None)],
)
def test_a_macro_of_the_c_library_needs_nvcc(above, flags, macro):
    assert c_library_macro(tree_of(above + "__global__ void k(float* y) { *y = -INFINITY; }"), flags) == macro
