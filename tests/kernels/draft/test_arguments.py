"""The arguments of real kernels: helpers, null pointers, handles, traits, lists and partial sums."""

import pytest

from mctl.control.project.init import TargetDrafter
from mctl.kernels.compile.fixes import likely_fix
from mctl.kernels.draft.compose import compose, survey
from mctl.kernels.load.target import read_target
from mctl.records.build import Parameter
from mctl.records.errors import InputError

INDEX = "int i = blockIdx.x * blockDim.x + threadIdx.x;"


def entries(tables):
    return {each.pop("name"): each for each in tables["args"]}


@pytest.mark.parametrize(
    ("helper", "use", "shape"),
    [
        ("return (*reinterpret_cast<const float4*>(p)).w;", "get(x + i)", "n"),
        ("return __ldg(p);", "get(&x[i])", "n"),
        ("return 0;", "*(x + i)", "n"),
        ("return p[0] + p[1];", "get(x + i)", "?"),
    ],
)
def test_a_helper_that_takes_one_element_keeps_the_shape(draft, helper, use, shape):
    index = "int i = (blockIdx.x * blockDim.x + threadIdx.x) * 4;"
    kernel = f"__global__ void k(const float* x, float* y, int n) {{ {index} if (i < n) y[i] = {use}; }}"
    assert entries(draft(f"__device__ float get(const float* p) {{ {helper} }}\n{kernel}"))["x"]["shape"] == [shape]


@pytest.mark.parametrize(
    ("given", "is_null"),
    [([", nullptr"], True), ([", (float*)NULL", ", 0"], True), ([""], True), ([", nullptr", ", y"], False)],
)
def test_a_pointer_is_null_if_every_launch_says_so(draft, given, is_null):
    launches = " ".join(f"k<<<1, 1>>>(y{each});" for each in given)
    kernel = "__global__ void k(float* y, float* bias = nullptr) { *y = bias ? *bias : 1; }"
    assert entries(draft(f"{kernel}\nvoid go(float* y) {{ {launches} }}"))["bias"].get("null", False) == is_null


@pytest.mark.parametrize("keys", [{"value": "nullptr"}, {"value": "None"}, {"shape": [0]}])
def test_other_spellings_of_a_null_pointer_name_the_key(tmp_path, keys):
    (tmp_path / "k.cu").write_text("__global__ void k(float* y) {}")
    tables = {"source": "k.cu", "kernel": "k", "args": [{"name": "y", "dtype": "float32", **keys}]}
    with pytest.raises(InputError, match="null = true"):
        read_target(tmp_path / "k.toml", tables=tables | {"launch": {"grid": [1], "block": [1]}})


@pytest.mark.parametrize(
    ("parameter", "use", "key", "data"),
    [
        ("cudaTextureObject_t", "tex1Dfetch<int>(t, 0)", "texture", {"dtype": "int32", "shape": ["?"]}),
        ("cudaTextureObject_t", "tex2D<float4>(t, 0, 0)", "texture", {"dtype": "float32", "shape": ["?", "?", 4]}),
        ("cudaSurfaceObject_t", "surf2Dwrite(1.f, t, 0, 0)", "surface", {"shape": ["?", "?"], "role": "out"}),
        ("const __grid_constant__ CUtensorMap", "", "tensor_map", {"dtype": "?"}),
    ],
)
def test_a_handle_gets_an_entry_and_a_buffer(draft, parameter, use, key, data):
    found = entries(draft(f"__global__ void k({parameter} t) {{ {use}; }}"))
    assert found["t"][key]["buffer"] == "t_data"
    assert found["t_data"].items() >= (data | {"passed": False}).items()


def test_the_cubin_does_not_make_a_texture_a_size(tmp_path):
    (source := tmp_path / "k.cu").write_text("__global__ void k(cudaTextureObject_t t) { tex1Dfetch<int>(t, 0); }")
    signature = [Parameter(c_type="unsigned long long", size_bytes=8)]
    text = compose(survey(source, None, tmp_path), tmp_path / "k.toml", signature)
    assert "texture = " in text and "shapes" not in text


def test_a_structs_own_aliases_are_read(draft):
    struct = "template <class T> struct Job { using len_t = unsigned; typedef T* data_t; len_t n; data_t y; };"
    found = entries(draft(f"{struct}\n__global__ void k(Job<double> job, Job<int>::len_t m) {{ *job.y = job.n; }}"))
    assert [each["dtype"] for each in (*found["job"]["fields"], found["m"])] == ["uint32", "float64", "uint32"]


TRAITS = """template <int W, int R> struct Plan { static constexpr int kThreads = W, kRadius = R; };
template <class P> __global__ void k(float* y, int n) {
  int i = blockIdx.x * P::kThreads + threadIdx.x;
  if (i < n) y[i] = P::kRadius;
}
"""


@pytest.mark.parametrize(
    "launcher",
    [
        "void go(float* y, int n) { using P = Plan<128, 3>; k<P><<<(n + 127) / 128, P::kThreads>>>(y, n); }",
        "using Mine = Plan<128, 3>;\nvoid go(float* y, int n) { k<Mine><<<(n + 127) / 128, Mine::kThreads>>>(y, n); }",
        "void go(float* y, int n) { k<Plan<128, 3>><<<(n + 127) / 128, 128>>>(y, n); }",
    ],
)
def test_a_struct_of_constants_is_read_from_the_launch(draft, launcher):
    tables = draft(TRAITS + launcher)
    assert (tables["kernel"], tables["baseline"]) == ("k<Plan<W, 3>>", {"W": 128})
    assert tables["launch"] == {"grid": ["ceil_div(n, W)"], "block": ["W"]}


def test_without_a_launch_such_a_struct_is_a_blank_and_no_guess(tmp_path, project):
    (source := tmp_path / "k.cu").write_text(TRAITS)
    made = TargetDrafter(project, source, None, None).draft(pytest.fail, ["compile"])
    assert (made.kernel, made.check, "params.P" in made.blanks) == ("k<P>", "not_run", True)
    assert "params.P" in made.detail and "`mctl init -- COMMAND`" in made.text


def test_pytorchs_headers_are_found_or_the_fix_says_how(draft, tmp_path, monkeypatch):
    headers = tmp_path / ".env/lib/python3.12/site-packages/torch/include"
    (headers / "torch").mkdir(parents=True)
    (headers / "torch/extension.h").write_text("")
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / ".env"))
    tables = draft(
        "#include <torch/extension.h>\n__global__ void k(float* y) { *y = 1; }\nvoid go() { k<<<1, 1>>>(0); }"
    )
    target = read_target(tmp_path / "k.toml", tables=tables)
    assert headers in target.tree.system and "--expt-relaxed-constexpr" in target.flags
    assert "include_paths()" in likely_fix("fatal error: torch/extension.h: No such file or directory", "sm_90")


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        (f"{INDEX} float s = 0; for (; i < n; i += gridDim.x * blockDim.x) s += i; y[blockIdx.x] = s;", {"reduce"}),
        ("float s = 0; for (int i = threadIdx.x; i < n; i += blockDim.x) s += i; y[blockIdx.x] = s;", set()),
        (f"{INDEX} if (i < n) y[atomicAdd(count, 1)] = i;", {"any_order"}),
        (f"{INDEX} if (i < n) y[atomicAdd(&count[i % 8], 1)] = i;", set()),
    ],
)
def test_an_output_is_compared_loosely_only_where_the_schedule_decides_its_layout(draft, body, keys):
    launcher = "void go(float* y, int* count, int n, int blocks) { k<<<blocks, 128>>>(y, count, n); }"
    found = entries(draft(f"__global__ void k(float* y, int* count, int n) {{ {body} }}\n{launcher}"))
    assert found["y"].keys() & {"reduce", "any_order"} == keys
