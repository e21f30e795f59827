"""Which edits a champion gives. Nothing here compiles."""

import codecs
import subprocess
import tomllib

import pytest

from mctl.kernels.cpp import source_file as source_module
from mctl.kernels.cpp.syntax import parse
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.cuda.champion import Champion
from mctl.kernels.patch.cuda.parameters import kernel_patch

ARGS = 'args = [{ name = "y", dtype = "float32", shape = ["n"], role = "out" }, { name = "n", dtype = "int32", value = "n" }]'  # noqa: E501
PLAIN = "__global__ void k(float* y, int n) { y[0] = 1; }\n"
READS_B = PLAIN.replace("= 1", "= B")
TEMPLATE = "template <int WIDTH> __global__ void k(float* y, int n) { y[0] = WIDTH; }\n"
BY_B = 'grid = ["ceil_div(n, B)"]\nblock = ["B"]'
FIXED = "grid = [8]\nblock = [32]"


@pytest.fixture
def patched(tmp_path):
    """Writes the patch if it is complete, and shows that a second one would change nothing."""

    def patched(source, new, params="B = [128, 256]", launch=FIXED, kernel="k", top="", tables="", files=None):
        text = f'source = "k.cu"\nkernel = "{kernel}"\n{top}{ARGS}\nshapes = [{{ n = 1000 }}]\n[params]\n{params}\n'
        for name, data in {"k.cu": source, "k.toml": f"{text}[launch]\n{launch}\n{tables}", **(files or {})}.items():
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        old = (target := read_target(tmp_path / "k.toml")).baseline
        patch = kernel_patch(tmp_path, old, Champion(target, old | new))
        for change in patch.changes if not patch.to_do else ():
            change.path.write_bytes(change.after)
        if not patch.to_do:
            target = read_target(tmp_path / "k.toml")
            assert not kernel_patch(tmp_path, target.baseline, Champion(target, target.baseline)).changes
        patched.notes = "\n".join(patch.notes)
        patched.to_do, patched.toml = "\n".join(patch.to_do), (tmp_path / "k.toml").read_bytes().decode("latin-1")
        return (tmp_path / "k.cu").read_bytes().decode("latin-1")

    return patched


@pytest.mark.parametrize(
    ("before", "value", "after"),
    [
        ("#define B 128 // 128 is safe", 256, "#define B 256 // 128 is safe"),
        ("#  define B  (128u)", 64, "#  define B  (64u)"),
        ("#define B 0x80UL", 255, "#define B 0xFFUL"),
        ("#define B \\\n  128", 64, "#define B \\\n  64"),
        ("#define B 128  // a\n#define C 1024 // b", 64, "#define B 64   // a\n#define C 1024 // b"),
        ("#define B 128      /* a */", 1024, "#define B 1024     /* a */"),
        ("#ifndef B\n#define B 128\n#endif", 256, "#ifndef B\n#define B 256\n#endif"),
        ("constexpr int A = 128, B = 128, C = 128;", 256, "constexpr int A = 128, B = 256, C = 128;"),
        ("static const float B = 128.f;", 64, "static const float B = 64.0f;"),
        ("#define B 128.0f", 0.25, "#define B 0.25f"),
        ("// #define B 128\n#define B 128", 256, "// #define B 128\n#define B 256"),
    ],
)
def test_a_value_changes_in_place(patched, before, value, after):
    kernel = "\n__global__ void k(float* y, int n) { y[0] = B; }\n"
    assert patched(before + kernel, {"B": value}, f"B = [128, {value}]", top="baseline.B = 128\n") == after + kernel
    assert not patched.to_do


@pytest.mark.parametrize(
    "device",
    [
        "__device__ int f(const int B = %d) { return B; }",
        "enum { A = 1 << 3, B = (%d) };\n__device__ int f() { return B; }",
        "constexpr int A = 1 << 3, B = %d;\n__device__ int f() { return B; }",
    ],
)
def test_a_value_that_tuning_overrides_is_the_one_that_changes(patched, device):
    source = f"{device}\n{PLAIN.replace('= 1', '= f()')}"
    assert patched(source % 128, {"B": 256}) == source % 256


def test_types_truth_values_and_derived_values(patched):
    source = "#define T {}\nconstexpr bool F = {};\n#define TWICE {}\n#define HALF (B / 2)\n#define B {}\n" + "{}"
    kernel = "__global__ void k(float* y, int n) { y[0] = T(F + TWICE + HALF); }"
    params = 'B = [128, 256]\nT = ["float", "double"]\nF = [false, true]\n[derived]\nTWICE = "2 * B"\nHALF = "B / 2"'
    new = patched(source.format("float", "false", 256, 128, kernel), {"B": 256, "T": "double", "F": True}, params)
    assert new == source.format("double", "true", 512, 256, kernel)


def test_only_our_kernels_constant_changes(patched):
    source = (
        "constexpr int C = 1;{2}\n__global__ void k(float* y, int n) {{\n const int B = {0}; y[0] = B + {1}; }}\n"
        "__global__ void other(float* y) {{\n const int B = 128; y[0] = B + C; }}\n"
    )
    new = patched(source.format(128, "C", ""), {"B": 256, "C": 2}, "B = [128, 256]\nC = [1, 2]")
    assert new == source.format(256, "K_C", "\nconstexpr int K_C = 2;")
    assert tomllib.loads(patched.toml)["baseline"] == {"B": 256, "K_C": 2}


def test_another_builds_branch_stays(patched):
    source = "#if __CUDA_ARCH__ < 800\n#define B 64\n#else\n#define B %d\n#endif\n" + READS_B
    assert patched(source % 128, {"B": 256}, tables="[baseline]\nB = 128\n") == source % 256


def test_old_values_come_from_the_source_and_not_from_the_target_file(patched):
    source = "#define B %d\n" + READS_B + "void run(float* y, int n) { k<<<(n + %d) / %d, %d>>>(y, n); }"
    for held in (64, 256):
        new = patched(source % (held, held - 1, held, held), {"B": 256}, launch=BY_B, tables="[baseline]\nB = 128\n")
        assert new == source % (256, 255, 256, 256)
        assert ("source already holds the champion" in patched.notes) == (held == 256)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("k<<<(n + 127) / 128, 128>>>(y, n);", "k<<<(n + 255) / 256, 256>>>(y, n);"),
        ("int t = 128; int g = (n + t - 1) / t; k<<<g, t, 0, s>>>(y, n);", None),
        ("dim3 b(128), g((n + b.x - 1) / b.x); k<<<g, b>>>(y, n);", None),
        ("const dim3 b{128u, 1}; k<<<dim3(CDIV(n, 128)), b>>>(y, n);", None),
        ("int size = 1 << 20; k<<<cdiv(size, 128), 128>>>(y, size);", None),
        ('const int b = 128, w = b / 32; static_assert(w >= 2 && b % 64 == 0, ""); k<<<cdiv(n, b), b>>>(y, n);', None),
        ("if (n > 0) { auto b = dim3(128); k<<<(n - 1) / (int)b.x + 1, b>>>(y, n); }", None),
    ],
)
def test_a_launch_follows_where_that_is_certain(patched, before, after):
    lead = "#define CDIV(a, b) (((a) + (b) - 1) / (b))\nint cdiv(int a, int b) { return (a + b - 1) / b; }\n" + PLAIN
    lead += "#define CDIV(x, y) (((x) + (y)-1) / (y))\n"
    host = "void f() { int t = 128; }\nvoid run(float* y, int n) { int spare = 128;\n%s\n}\n"
    new = patched(lead + host % before, {"B": 256}, launch=BY_B)
    assert (new, patched.to_do) == (lead + host % (after or before.replace("128", "256")), "")


CHAMPIONS = "k<<<(n + 255) / 256, 256>>>(y, n);"
BY_LOCAL = "k<<<(n + b - 1) / b, b>>>(y, n);"


@pytest.mark.parametrize(
    "host",
    [
        "int b = 128; %s other<<<1, b>>>();",
        "const int b = 128; static_assert(b < 200); %s",
        "const int b = 128; static_assert(fits<b>); %s",
        "const int b = 128, w = b / 32; static_assert(w); %s f(w);",
    ],
)
def test_a_value_with_another_use_stays_and_the_launch_is_written_anew(patched, host):
    source = f"{PLAIN}void run(float* y, int n) {{\n{host}\n}}\n"
    assert patched(source % BY_LOCAL, {"B": 256}, launch=BY_B, top="baseline.B = 128\n") == source % CHAMPIONS


@pytest.mark.parametrize(
    ("host", "guard"),
    [
        ("int b = 128; if (n < 9) b = 32; %s", "if (b == 128) {"),
        ("for (int b = 128; b < 999; b *= 4) { %s }", "if (b == 128 || b == 512) {"),
    ],
)
def test_a_block_size_that_varies_is_replaced_only_where_it_was_measured(patched, host, guard):
    source = f"{PLAIN}void run(float* y, int n) {{\n{host % BY_LOCAL}\n}}\n"
    new = patched(source, {"B": 256}, launch=BY_B, top="baseline.B = 128\n")
    assert f"{guard} {CHAMPIONS} }} else {{ {BY_LOCAL} }}" in " ".join(new.split())


def test_a_block_size_that_the_champion_leaves_may_decide_the_result(patched):
    source = "#define U 1\n" + PLAIN.replace("= 1", "= U") + f"void run(float* y, int n, int b) {{ {BY_LOCAL} }}"
    new = patched(source, {"U": 2}, "B = [128, 256]\nU = [1, 2]", launch=BY_B, top="baseline.B = 128\n")
    assert "if (b == 128" in new
    assert f"else {{\n  {BY_LOCAL}" in new


B = "constexpr int b = 128;\n"
MEMBER = B + "struct Cfg { static constexpr int w = b / 32; static_assert(w > 0); void go(); };\n"


@pytest.mark.parametrize(
    ("lead", "host", "follows"),
    [
        (MEMBER, "int w = 1; use(w);", False),
        (MEMBER, "Cfg c; use(c.w);", False),
        (MEMBER, "int w = 1; use(cfg()->w);", False),
        (MEMBER + "void Cfg::go() { use(w); }", "", False),
        (MEMBER + "struct D : Cfg { static_assert(w == 4); };", "", False),
        ("", "const uint b = 128; constexpr uint w = b / 32; static_assert(b / 64 * 2 == w);", True),
        (B + "constexpr int half(const int x) { return x / 2; }", "static_assert((b && 2) + half(b) == 129);", True),
        ("", "constexpr unsigned b = 128; static_assert(128 - b < 32);", False),
        (B, "static_assert(49152 - b * 64 * sizeof(float) <= 49152);", False),
        (B, "static_assert(b * 10000000 > 0);", False),
        (B, "static_assert(b % 32 == 0 == (b < 200));", False),
        (B, "constexpr int x = b > 64 && b; static_assert(x * b != 256);", False),
        (B, "constexpr unsigned char t = b; static_assert(t > 0);", False),
        (B + "constexpr int fits(unsigned char x) { return x > 0; }", "static_assert(fits(b));", False),
        (B + "constexpr uint8_t low(int x) { return x; }", "static_assert(low(b));", False),
        (B + "const int most = 999;\n#define LIMIT(most) static_assert(b < most)", "LIMIT(200);", False),
        (B + "const int most = 999;\n#define FITS (b < most)", "const int most = 200; static_assert(FITS);", False),
        ("#define CHECK static_assert(b < 200)", B + "CHECK;", False),
    ],
)
def test_an_asserted_constant_changes_only_if_the_compiler_is_sure_to_agree(patched, lead, host, follows):
    source = f"{PLAIN}{lead}\nvoid run(float* y, int n) {{ {host} k<<<(n + b - 1) / b, b>>>(y, n); }}"
    expected = source.replace("128", "256") if follows else source.replace(BY_LOCAL, CHAMPIONS)
    assert patched(source, {"B": 256}, launch=BY_B) == expected


@pytest.mark.parametrize(
    ("kind", "follows"), [("unsigned char", False), ("const std::uint8_t", False), ("short", True)]
)
def test_a_size_is_not_put_into_a_byte(patched, kind, follows):
    source = f"{PLAIN}\nvoid run(float* y, int n) {{ {kind} b = 128; k<<<(n + b - 1) / b, b>>>(y, n); }}"
    assert (f"{kind} b = 256" if follows else f"{{ {CHAMPIONS}") in patched(source, {"B": 256}, launch=BY_B)


def test_equal_tile_sizes_are_told_apart(patched):
    source = """template <class T, int BM, int BN, bool SAFE> __global__ void k(float* y, int n) {{}}
void run(float* y, int n) {{
  const unsigned BM = {0};
  dim3 grid((n + {3}) / {1}, (n + BM - 1) / BM);
  k<float, BM, {1}, {2}><<<grid, (BM * {1}) / 16, BM * {1} * sizeof(float)>>>(y, n);
}}"""
    launch = 'grid = ["ceil_div(n, BN)", "ceil_div(n, BM)"]\nblock = ["BM * BN // 16"]\nshared_bytes = "4 * BM * BN"'
    params = "BM = [64, 128]\nBN = [64, 32]\nS = [false, true]"
    new = {"BM": 128, "BN": 32, "S": True}
    assert patched(source.format(64, 64, "false", 63), new, params, launch, "k<float, BM, BN, S>") == source.format(
        128, 32, "true", 31
    )
    assert not patched.to_do


def test_a_launch_that_relied_on_a_templates_default_names_the_value(patched):
    source = TEMPLATE.replace("WIDTH>", "WIDTH = 128>") + "void f(float* y, int n) { k%s<<<8, 32>>>(y, n); }"
    assert patched(source % "", {"B": 256}, kernel="k<B>") == source % "<256>"


def test_launches_in_the_projects_other_files(patched, tmp_path):
    run = "void run(float* y, int n) { k<128><<<8, 32>>>(y, n); }\n"
    files = {"main.cu": f'#include "k.cu"\n{run}', "own.cu": TEMPLATE + run}
    patched(TEMPLATE, {"B": 256}, kernel="k<B>", files=files)
    assert ["k<256>" in (tmp_path / name).read_text() for name in files] == [True, False]
    assert not patched.to_do

    patched(TEMPLATE, {"B": 256}, kernel="k<B>", files=files | {"far.cu": TEMPLATE.partition(" {")[0] + f";\n{run}"})
    assert ["k<256>" in (tmp_path / name).read_text() for name in ("main.cu", "far.cu")] == [True, False]
    assert "far.cu:2 keeps the old code" in patched.notes


def test_every_launch_of_a_large_project_follows_and_each_header_is_parsed_once(patched, tmp_path, monkeypatch):
    parsed = []
    monkeypatch.setattr(source_module, "parse", lambda text: parsed.append(text) or parse(text))
    run = "void run%d(float* y, int n) { const int b = 128; " + BY_LOCAL + " }\n"
    files = {f"{number}.h": "" for number in range(5000)}
    files |= {f"z{file}.cu": '#include "k.cu"\n' + "".join(run % at for at in range(10)) for file in range(10)}
    patched(PLAIN, {"B": 256}, launch=BY_B, files=files)
    assert [(tmp_path / f"z{file}.cu").read_text().count("b = 256") for file in range(10)] == [10] * 10
    assert parsed.count(PLAIN) == 2  # The fixture makes two patches.


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("""["-DB=128", '-DBB=128']  # ours""", """["-DB=256", '-DBB=128', "--maxrregcount=96"]  # ours"""),
        ("['-O3 -D B=128 -maxrregcount 32']", "['-O3 -D B=256 --maxrregcount=96']"),
        ('[\n  "-D", "B=128", # size\n]', '[\n  "-D", "B=256", # size\n  "--maxrregcount=96",\n]'),
    ],
)
def test_defines_and_option_sets_go_into_flags_and_the_build(patched, tmp_path, before, after):
    options, files = '[options]\nr = ["", "--maxrregcount=96"]\n', {"Makefile": "k.o:\n\tnvcc -DB=128 -c k.cu\n"}
    new = {"B": 256, "r": "--maxrregcount=96"}
    assert patched(READS_B, new, top=f"flags = {before}\n", tables=options, files=files) == READS_B
    assert f"\nflags = {after}\nargs" in patched.toml
    assert (tmp_path / "Makefile").read_text() == "k.o:\n\tnvcc --maxrregcount=96 -DB=256 -c k.cu\n"


@pytest.mark.parametrize(
    ("other", "recipe", "missing"),
    [
        ("", "true", "no build file was found"),
        ("__global__ void other() {}", "nvcc -c k.cu", "Makefile:2: k.cu has to be compiled with `--use_fast_math`"),
        ("__global__ void other() {}", "nvcc --use_fast_math -c k.cu", ""),
    ],
)
def test_a_flag_is_missing_unless_the_build_has_it_or_it_reaches_only_this_kernel(patched, other, recipe, missing):
    tables, files = '[options]\nr = ["", "--use_fast_math"]\n', {"Makefile": f"k.o:\n\t{recipe}\n"}
    patched(PLAIN + other, {"r": "--use_fast_math"}, tables=tables, files=files)
    assert missing in patched.to_do if missing else not patched.to_do


def test_a_macro_from_a_build_that_cannot_be_found_gives_way_to_the_kernels_own(patched):
    new = patched(READS_B, {"B": 256}, top='flags = [\n  "-D", "B=128",\n]\n')
    assert new == "#define K_B 256\n" + READS_B.replace("= B", "= K_B")
    assert 'flags = [\n  "-D", "B=128",\n]' in patched.toml


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "\n[baseline]\nB = 256\nC = 2\n"),
        (
            "[baseline] # ours\nB = 128 # why\n\n# next\n[check]\n",
            "[baseline] # ours\nB = 256 # why\nC = 2\n\n# next\n[check]\n",
        ),
        ("[baseline]\nC=1", "[baseline]\nC=2\nB = 256"),
    ],
)
def test_the_baseline_table_keeps_its_comments_and_layout(patched, before, after):
    patched(PLAIN, {"B": 256, "C": 2}, "B = [128, 256]\nC = [1, 2]", tables=before)
    assert patched.toml.partition(f"{FIXED}\n")[2] == after


@pytest.mark.parametrize("top", ["baseline = { B = 128 }\n", "baseline.B = 128\n"])
def test_a_baseline_in_another_form_and_a_value_that_would_drift(patched, top):
    top += 'restrictions = ["B == 256 or D == 2"]\n'
    patched(PLAIN, {"B": 256, "C": 2}, "B = [128, 256]\nC = [1, 2]\nD = [1, 2]", top=top)
    assert tomllib.loads(patched.toml)["baseline"] == {"B": 256, "C": 2, "D": 2}


SAVED = {
    "bom and crlf": lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
    "latin-1": lambda text: text.encode("latin-1").replace(b"\xe9", b"\xe9\x81"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16, big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "mixed endings": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "no final newline": lambda text: text.rstrip().encode(),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_every_other_byte_stays_and_git_takes_the_patch(tmp_path, saved):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (folder := tmp_path / "my projé").mkdir()
    source = "// é\n/* é */ const int B = %d; // é\n__global__ void k(float* y) { y[0] = B; }\n"
    target = "# é\nsource = 'a b.cu'\nkernel = 'k'\n[params]\nB = [128, 64]\n%s"
    texts = {"a b.cu": (source % 128, source % 64), "ké.toml": (target % "", target % "\n[baseline]\nB = 64\n")}
    for name, (old, _) in texts.items():
        (folder / name).write_bytes(saved(old))
    patch = kernel_patch(folder, {"B": 128}, Champion(read_target(folder / "ké.toml"), {"B": 64}))
    assert [change.after for change in patch.changes] == [saved(new) for _, new in texts.values()]
    for direction, words in ((1, []), (0, ["-R"])):
        subprocess.run(["git", "apply", "--whitespace=nowarn", *words], input=patch.exact, cwd=folder, check=True)
        assert [(folder / name).read_bytes() for name in texts] == [saved(each[direction]) for each in texts.values()]


def test_a_header_outside_the_project_stays(tmp_path):
    (tmp_path / "sizes.h").write_text("#define B 128\n")
    (folder := tmp_path / "project").mkdir()
    (folder / "k.cu").write_text('#include "../sizes.h"\n' + READS_B)
    (folder / "k.toml").write_text('source = "k.cu"\nkernel = "k"\n[params]\nB = [128, 256]\n')
    patch = kernel_patch(folder, {"B": 128}, Champion(read_target(folder / "k.toml"), {"B": 256}))
    assert (patch.names, patch.to_do) == (("k.cu", "k.toml"), ())
    assert b"#define K_B 256" in patch.changes[0].after


NAMESAKES = {
    "another namespace": ("a::k", f"namespace a {{ {PLAIN} }} namespace b {{ {PLAIN} }}", "a::k", "b::k", "y, n"),
    "the global one": ("a::k", f"namespace a {{ {PLAIN} }} {PLAIN}", "a::k", "k", "y, n"),
    "fewer arguments": ("k(float*, int)", PLAIN + "__global__ void k(float* y) {}", "k", "k", "y"),
}


@pytest.mark.parametrize(("kernel", "lead", "ours", "other", "arguments"), NAMESAKES.values(), ids=NAMESAKES)
def test_the_launch_of_a_namesake_stays(patched, kernel, lead, ours, other, arguments):
    launch = "<<<(n + {0} - 1) / {0}, {0}>>>"
    source = f"{lead}\nvoid f(float* y, int n) {{ {ours}%s(y, n); {other}{launch.format(128)}({arguments}); }}"
    assert patched(source % launch.format(128), {"B": 256}, launch=BY_B, kernel=kernel) == source % launch.format(256)
    assert not patched.to_do


@pytest.mark.parametrize(
    ("other", "is_certain"), [("(double* y, int n) {}", False), ("(float *, const int count);", True)]
)
def test_a_launch_that_is_an_overloads_stays(patched, other, is_certain):
    source = f"__global__ void k{other}\n{PLAIN}void f(double* y, int n) {{ k<<<(n + 127) / 128, 128>>>(y, n); }}"
    assert (
        patched(source, {"B": 256}, launch=BY_B, kernel="k(float*, int)", top="baseline.B = 128\n") != source
    ) == is_certain
    assert ("it is for `double`" in patched.to_do) != is_certain


@pytest.mark.parametrize(
    "code",
    [
        "#define W (B / 32)\n__global__ void other(float* y) { y[0] = W; }",
        "constexpr int W = B / 32;\nusing Row = float[W];\n__global__ void other(Row* y) {}",
        "__device__ float sum() { return B; }\n__global__ void other(float* y) { y[0] = sum(); }",
        "struct Tile { float at[B]; };\n__global__ void other(Tile* y) {}",
        "void run() { dim3 block{B}, grid(8); other<<<grid, block>>>(); }",
    ],
)
def test_a_kernel_that_a_constant_reaches_by_any_way_and_in_any_file_keeps_it(patched, tmp_path, code):
    unrelated = "\n__global__ void unrelated(float* y) { y[0] = 1; }\nvoid go() { unrelated<<<1, 1>>>(0); }"
    files = {"sizes.h": "#define B 128\n", "other.cu": f'#include "sizes.h"\n{code}{unrelated}'}
    patched('#include "sizes.h"\n' + PLAIN.replace("= 1", "= B"), {"B": 256}, files=files)
    assert (tmp_path / "sizes.h").read_text() == "#define B 128\n#define K_B 256\n"


@pytest.mark.parametrize(
    ("constants", "use"),
    [
        ("constexpr int B = %d;\nvoid load(const int B = 128);", "B"),
        ("struct P { static const int B = %d; };\nstruct Q { static const int B = 128; };", "P::B"),
        ("namespace p { const int B = %d; const int C = B; }\nnamespace q { const int B = 128; }", "p::C"),
    ],
)
def test_a_constant_that_only_shares_the_name_stays(patched, constants, use):
    source, tables = f"{constants}\n{PLAIN.replace('= 1', f'= {use}')}", "[baseline]\nB = 128\n"
    assert patched(source % 128, {"B": 256}, tables=tables) == source % 256
    assert not patched.to_do


def test_an_overload_that_a_constant_reaches_keeps_it(patched):
    source = "enum class E { B = 1 };\nconst int B = %d;\n__global__ void k(double* y) { y[0] = B; }\n"
    source += PLAIN.replace("= 1", "= B")
    new = patched(source % 128, {"B": 256}, kernel="k(float*, int)")
    assert "k(double* y) { y[0] = B; }\n__global__ void k(float* y, int n) { y[0] = K_B; }" in new


def test_a_launch_in_an_inline_file_follows(patched, tmp_path):
    files = {"run.inl": '#include "k.cu"\nvoid run(float* y, int n) { k<128><<<8, 32>>>(y, n); }'}
    patched(TEMPLATE, {"B": 256}, kernel="k<B>", files=files)
    assert "k<256>" in (tmp_path / "run.inl").read_text()


@pytest.mark.parametrize("stated", ["", "\ncooperative = false"])
def test_a_cooperative_launch_follows_only_a_champion_that_was_checked_as_one(patched, stated):
    launch = "void* all[] = {&y, &n}; cudaLaunchCooperativeKernel((void*)k, (n + %d) / %d, %d, all, 0, 0);"
    source = f"{PLAIN}void go(float* y, int n) {{ {launch} }}\n"
    after = patched(source % (127, 128, 128), {"B": 256}, launch=BY_B + stated)
    assert after == source % ((127, 128, 128) if stated else (255, 256, 256))
    assert ("it is a cooperative launch" in patched.to_do) == bool(stated)
