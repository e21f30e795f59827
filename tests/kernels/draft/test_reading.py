"""Finding kernels, and reading their arguments."""

import json

import pytest

from mctl.kernels.draft.compose import compose, survey
from mctl.records.errors import InputError

SEVERAL = """
namespace a { __global__ void f(float* x) {} namespace { __global__ void hidden() {} } }
namespace b::c { template <int TILE = 8> __global__ void f(float* x) {} template <> __global__ void f<4>(float* x) {} }
extern "C" { __launch_bounds__(max(64, (2 * 32))) __global__ void __maxnreg__(32) bounded(void) {} }
#define MAKE(name, type) __global__ void name##_kernel(type* x) { x[0] = 1; }
MAKE(pasted, double)
[[deprecated]] static __attribute__((used)) __global__ void marked(const __grid_constant__ int n) {}
template <class T, class = void, enable_if_t<true, int> = 0> __global__ void picky(T* x) { x[*x * +1 + *x] = 0; }
__global__ void only_declared(int);
// __global__ void commented() {}
#if 0
__global__ void disabled() {
#endif
"""


@pytest.mark.parametrize(
    ("wanted", "kernel"),
    [
        ("a::f", "a::f"),
        ("c::f", "b::c::f<TILE>"),
        ("b::c::f<TILE>(float*)", "b::c::f<TILE>"),
        ("hidden", "a::hidden"),
        ("bounded", "bounded"),
        ("pasted_kernel", "pasted_kernel"),
        ("marked", "marked"),
        ("picky", "picky<float>"),
    ],
)
def test_a_kernel_is_chosen_by_as_much_of_its_name_as_tells_it_apart(draft, wanted, kernel):
    assert draft(SEVERAL, wanted)["kernel"] == kernel


@pytest.mark.parametrize(
    ("code", "wanted", "message"),
    [
        (SEVERAL, None, r"has 7 kernels:\n  a::f\(float\*\)  at k.cu:2\n(.*\n){6}Fix: choose one, as in --kernel a::f"),
        (SEVERAL, "f", "2 kernels called `f`"),
        (SEVERAL, "bonded", "did you mean `bounded`"),
        (SEVERAL, "disabled", "no kernel `disabled`"),
        ('#include "gone.cuh"\nint main() {}', None, '"gone.cuh", which was not found'),
        ("\0\1{{{ ) #endif\n#else\n#if (\n#define\n#include", None, "no __global__ function"),
    ],
)
def test_a_choice_that_cannot_be_made_is_explained(draft, code, wanted, message):
    with pytest.raises(InputError, match=message):
        draft(code, wanted)


def test_headers_are_found_in_the_project_and_the_files_own_kernel_comes_first(draft, tmp_path):
    (tmp_path / "common/lib").mkdir(parents=True)
    (tmp_path / "common/lib/types.h").write_text("typedef short item;\n__global__ void helper(item* x) { *x = 1; }")
    code = "#include <lib/types.h>\n__global__ void own(item* y) { *y = 2; }"
    tables = draft(code)
    assert (tables["kernel"], tables["include"], tables["args"][0]["dtype"]) == ("own", ["common"], "int16")
    assert draft(code, "helper")["kernel"] == "helper"


def test_the_builds_own_definitions_choose_the_branch(draft, tmp_path):
    entry = {"directory": str(tmp_path), "file": "k.cu", "command": "nvcc -DBITS=64 -c k.cu"}
    code = "#if BITS > 32\nusing T = double;\n#elif BITS\nusing T = half;\n#else\nusing T = float;\n#endif\n"
    code += "__global__ void k(T* x) { *x = 1; }"
    assert draft(code)["args"][0]["dtype"] == "float32"
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))
    assert draft(code)["args"][0]["dtype"] == "float64"


HELPERS = """
#define AS4(element) (reinterpret_cast<float4*>(&(element))[0])
__device__ void put(float* to, float v) { to[1] = v; }
__device__ void put_twice(float* to) { put(to + 1, 2); put_twice(to); }
__device__ void bump(float& v) { v += 1; }
__device__ float get(float* from) { return *from; }
"""


@pytest.mark.parametrize(
    ("body", "role"),
    [
        ("", "in"),
        ("float v = p[i];", "in"),
        ("p += i; float v = *p + get(p) + __ldg(p + 1); if (p) v = sizeof(p[0]);", "in"),
        ("float4 v = AS4(p[i]); const float& r = p[0]; v.x = r;", "in"),
        ("p[i] = 1;", "out"),
        ("*p++ = 1;", "out"),
        ("float* row = p + i; row[2] = 1;", "out"),
        ("float* q; q = i ? p : p + 1; *q = 1;", "out"),
        ("float& r = p[i]; r = 1;", "out"),
        ("AS4(p[i]) = float4(); ((float2*)p)->x = 1;", "out"),
        ("put_twice(&p[i]); __stcs(p, 1.f);", "out"),
        ("wmma::store_matrix_sync(p, fragment, 16, wmma::mem_row_major);", "out"),
        ('asm volatile("st.global.f32 [%0], %1;" :: "l"(p), "f"(1.f));', "out"),
        ("p[i] *= 2;", "inout"),
        ("p[i] = p[i + 1];", "inout"),
        ("bump(p[i]);", "inout"),
        ("atomicAdd(p + i, 1);", "inout"),
        ("library::mystery(p);", "inout"),
    ],
)
def test_a_role_follows_what_the_body_does(draft, body, role):
    tables = draft(f"{HELPERS}__global__ void k(float* p, int i) {{ int fragment; {body} }}")
    assert tables["args"][0].get("role", "in") == role


@pytest.mark.parametrize(
    ("body", "high"),
    [
        ("y[0] = y[v[0]];", "?"),
        ("int a = v[0], b = 2 * a; const float* row = y + b;", "?"),
        ("for (int i = 0; i < v[0]; ++i) y[0] += 1;", "?"),
        ("y[0] = at(y, v[0]);", "?"),
        ("y[0] = twice(v[0]) + max(v[1], 3);", 100),
    ],
)
def test_integers_that_steer_addresses_get_no_guessed_range(draft, body, high):
    helpers = "__device__ int twice(int a) { return 2 * a; }\n__device__ float at(float* t, int a) { return t[a]; }\n"
    tables = draft(f"{helpers}__global__ void k(const int* v, float* y) {{ {body} }}")
    assert tables["args"][0]["init"] == {"low": 0, "high": high}


@pytest.mark.parametrize(
    ("parameter", "entry"),
    [
        ("long unsigned int x", {"dtype": "uint64", "value": "x"}),
        ("std::uint16_t lambda", {"name": "lambda", "dtype": "uint16", "value": "lambda_"}),
        ("unsigned seed", {"name": "seed", "dtype": "uint32", "value": 0}),
        ("Mode x", {"dtype": "uint8", "value": 0}),
        ("std::bool_constant<true>", {"name": "arg0", "dtype": "bool", "value": False}),
        ("int2 x", {"dtype": "int32", "value": ["x_x", "x_y"]}),
        ("const float x[][4]", {"dtype": "float32", "shape": ["?", 4]}),
        ("const __nv_bfloat162* x", {"dtype": "bfloat16", "shape": ["?", 2]}),
        ("const Point* x", {"dtype": "float32", "shape": ["?", 3]}),
        ("Pointer x", {"dtype": "float64", "shape": ["?"]}),
        ("float** x", {"dtype": "?", "shape": ["?"]}),
    ],
)
def test_types(draft, parameter, entry):
    types = "enum class Mode : unsigned char { A }; typedef struct { float x, y, z; } Point; typedef double* Pointer;"
    assert draft(f"{types}\n__global__ void k({parameter}) {{}}")["args"] == [{"name": "x", **entry}]


def test_a_struct_that_points_to_itself_is_read_to_an_end(draft):
    (entry,) = draft("struct Tree { Tree *a, *b, *c, *d, *e; };\n__global__ void k(Tree* t) {}")["args"]
    assert entry["dtype"] == "?"


def test_a_void_pointer_takes_the_type_that_it_is_cast_to(draft):
    (entry,) = draft("__global__ void k(void* x) { static_cast<double*>(x)[0] = 1; }")["args"]
    assert (entry["dtype"], entry["role"]) == ("float64", "out")


def test_a_structs_buffers_are_followed_into_the_functions_that_get_it(draft):
    tables = draft("""
        template <class T> struct Job { T *from, *to; int sizes[2]; __device__ int f() const { return 1; } };
        __device__ void work(const Job<double>& j) { j.to[0] = j.from[0]; }
        __global__ void k(Job<double> job) { work(job); }""")
    *buffers, sizes = tables["args"][0]["fields"]
    found = [(each["name"], each["dtype"], each.get("role")) for each in buffers]
    assert found == [("from", "float64", None), ("to", "float64", "out")]
    assert [each["value"] for each in sizes["fields"]] == ["sizes_0", "sizes_1"]


def test_only_symbols_that_host_code_must_fill_or_may_read_are_listed(draft):
    tables = draft("""
        namespace n { __constant__ float2 table[3][4]; }
        __constant__ float given[] = {1, 2}, unused[4], gain;
        __device__ int counter;
        __global__ void k(float* y) { counter++; *y = n::table[0][1].x * given[1] * gain; }""")
    *inputs, output = tables["symbols"]
    assert [(each["name"], each["shape"]) for each in inputs] == [("n::table", [3, 4, 2]), ("gain", [1])]
    assert (output["name"], output["role"]) == ("counter", "inout")


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("if (i < m) for (int j = 0; j < n; ++j) x[j + i * n] = 0;", ["m", "n"]),
        ("if (i >= m) return; float* row = x + i * n; for (int j = 0; j < n; ++j) row[j] = 0;", ["m", "n"]),
        ("if (i < m * n) x[i] = 0;", ["m * n"]),
        ("if (i < m) x[i] = x[i + 1];", ["?"]),
        ("if (i < m) {} else x[i] = 0;", ["?"]),
        ("if (i < m || n) x[i] = 0;", ["?"]),
        ("if (i < m - 1) x[i] = 0;", ["?"]),
        ("x += n; if (i < m) x[i] = 0;", ["?"]),
        ("if (i < m) *(float4*)&x[i] = float4();", ["?"]),
        ("if (i < TILE) x[i] = 0;", ["?"]),
    ],
)
def test_a_shape_is_given_only_where_the_bounds_checks_settle_it(draft, body, shape):
    code = f"#define TILE 8\n__global__ void k(float* x, int m, int n) {{ int i = threadIdx.x; {body} }}"
    assert draft(code)["args"][0]["shape"] == shape


def test_files_as_people_save_them_give_the_same_draft(tmp_path):
    code = "// café ±\n#define TILE \\\n  16\n#define F(a) \\\n a\n"
    code += "__global__ void k(float* y, int n) { /* é */ y[F(TILE)] = n; }\nvoid f() { k<<<2, TILE>>>(0, 5); }\n"
    saved = {
        "plain": code.encode(),
        "with space": b"\xef\xbb\xbf" + code.encode(),
        'accentué "x"': code.replace("\n", "\r\n").encode("latin-1"),
        "wide": code.encode("utf-16"),
    }
    texts = set()
    for name, data in saved.items():
        (folder := tmp_path / name).mkdir()
        (folder / "k.cu").write_bytes(data)
        texts.add(compose(survey(folder / "k.cu", None, folder), folder / "k.toml"))
    (text,) = texts
    assert "TILE = 16" in text
    assert "From k.cu:7" in text


def test_macros_that_never_end_are_cut_short(draft):
    doubling = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(40))
    assert draft(f"#define M0 ;\n{doubling}#define A B\n#define B A\n__global__ void k() {{}}\nM40 A")["kernel"] == "k"


@pytest.mark.parametrize(
    ("struct", "is_plain"),
    [
        ("struct Base { int n; }; struct P : public Base { float s; float* y; };", False),
        ("struct P { union { int n; float f; }; float s; float* y; };", False),
        ("struct P { struct { int n; }; float s; float* y; };", False),
        ("struct P { int n; alignas(8) int m; float* y; };", False),
        ("struct __align__(8) V { int m; }; struct P { int n; V v; float* y; };", False),
        ("typedef struct { unsigned a : 4, b : 4; float* y; } P;", False),
        ("struct Tag {}; struct alignas(16) P : Tag { enum { A }; int n; float* y; };", True),
    ],
)
def test_a_struct_whose_fields_do_not_simply_follow_each_other_is_left_blank(draft, struct, is_plain):
    (entry,) = draft(f"{struct}\n__global__ void k(P p) {{ p.y[0] = 1; }}")["args"]
    assert ("fields" in entry, entry.get("dtype")) == (is_plain, None if is_plain else "?")


def test_what_the_launcher_asserts_on_the_way_to_the_launch_restricts_the_space(draft):
    code = """
    template <int TILE, int THREADS> __global__ void k(float* x) { x[blockIdx.x * TILE + threadIdx.x % THREADS] = 0; }
    void run(float* x, int version) {
      constexpr int MY_TILE = 256, MY_THREADS = 128, WARPS = MY_THREADS / 32;
      static_assert(MY_TILE >= 64 * WARPS, "two elements a thread");
      if (version == 1) { static_assert(MY_TILE == 256); }
      assert(MY_THREADS <= 256);
      k<MY_TILE, MY_THREADS><<<10, MY_THREADS>>>(x);
      static_assert(MY_THREADS == 128);
    }"""
    assert draft(code)["restrictions"] == ["TILE >= 64 * (THREADS // 32)", "THREADS <= 256", "2560 % TILE == 0"]


@pytest.mark.parametrize(
    ("host", "rules"),
    [
        ("if (v) assert(T == 256); else LAUNCH", None),
        ("switch (v) { case 1: static_assert(T == 256); break; case 2: assert(T >= 256); LAUNCH }", ["TILE >= 256"]),
        ("switch (v) { case 1: static_assert(T == 256); break; default: static_assert(T); LAUNCH }", None),
        ("constexpr int W = T / 32; assert(T == 256); assert(W == 8); { constexpr int T = 256; LAUNCH }", None),
        ('assert(T >= 128 && T <= 256 && "no such tile"); if (v) LAUNCH', ["TILE >= 128 and TILE <= 256"]),
    ],
)
def test_only_an_assertion_about_this_launch_is_taken(draft, host, rules):
    code = f"""
    template <int TILE> __global__ void k(float* x) {{ x[blockIdx.x * TILE] = 0; }}
    constexpr int T = 64;
    static_assert(T <= 512);
    template <int UNUSED>
    void run(float* x, int v) {{ constexpr int T = 256; {host.replace("LAUNCH", "k<T><<<10, 32>>>(x);")} }}"""
    assert draft(code)["restrictions"] == [*(rules or ()), "2560 % TILE == 0"]


def test_a_limit_that_only_the_far_end_of_a_large_space_meets_is_kept(draft):
    code = """
    template <int BM = 128, int BN = 128, int BK = 16, int WM = 64, int WN = 64, int TM = 8, int TN = 4, int UNROLL = 2,
              int STAGES = 2>
    __global__ void k(float* x) {
      __shared__ float tile[BM * BK * 2];
      x[BN + WM + WN + TM + TN + UNROLL + STAGES] = tile[threadIdx.x];
    }"""
    assert draft(code)["restrictions"] == ["4 * (BM * BK * 2) <= 49152"]
