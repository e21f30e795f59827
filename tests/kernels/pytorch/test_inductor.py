"""Inductor's code as a rewrite: its rules on hand-written wrappers, and its results on real generated code."""

import itertools
import json
import math
import os
import re
import subprocess
from pathlib import Path

import pytest

from mctl.kernels.expr import Expression
from mctl.kernels.pytorch.inductor.rewrite import kernels_of
from mctl.kernels.pytorch.messages import Code, KernelTime, Problem
from support.backends import require_gpu
from support.pytorch import torch_python

WRAPPER = """
first = async_compile.triton('first', '''
@triton_heuristics.{kind}(
    filename=__file__,
    triton_meta={{'signature': {{'pointer': '*fp32'}}, 'device': DeviceProperties(index=0), {options}}},
    inductor_meta={{'grid_type': '{grid}', 'autotune_hints': set(), {meta}}},
)
@triton.jit
def first({parameters}):
    {body}
''', device_str='cuda')

def call(args):
    arg0_1, = args
    args.clear()
    with torch.cuda._DeviceGuard(0):
        buf0 = empty_strided_cuda((8,), (1,), torch.float32)
        {statement}
        first.run(buf0, {given}, stream=stream0)
    return (buf0,)
"""


def problem(text="def f(x): return x", name="f", path="model.py"):
    return Problem(Code(path, text, name), "inputs", None)


def generated(kind="pointwise", grid="Grid1D", sizes=None, blocks=None, given=None, **parts):
    sizes = {"xnumel": 2**20} if sizes is None else sizes
    blocks = {"XBLOCK": 128} if blocks is None else blocks
    parts = {"options": "", "meta": "", "body": "pass", "statement": ""} | parts
    parameters = ", ".join(["pointer", *sizes, *(f"{block}: tl.constexpr" for block in blocks)])
    given = given or ", ".join(map(str, sizes.values()))
    return {
        "wrapper": WRAPPER.format(kind=kind, grid=grid, parameters=parameters, given=given, **parts),
        "configs": {"first": {**blocks, "num_warps": 4, "num_stages": 1}},
        "max_blocks": {"XBLOCK": 4096, "YBLOCK": 1024, "ZBLOCK": 1024, "R0_BLOCK": 65536},
        "module": None,
        "arguments": [{"dtype": "float32", "shape": [8], "strides": [1]}],
        "weights": {},
        "inputs": [0],
        "outputs": [0],
        "returns": "0",
    }


def product(depth, even, grid="8, 1, 1", more=""):
    constants = {"EVEN_K": even, "BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 16, "GROUP_M": 8}
    body = "".join(f"{name}: tl.constexpr = {value}; " for name, value in constants.items())
    return generated("template", "FixedGrid", {}, {}, grid, body=f"{body}{more}M = 100; N = 256; K = {depth}")


def tiled(grid, rows):
    return generated(grid=grid, sizes={"ynumel": rows, "xnumel": 64}, blocks={"YBLOCK": 32, "XBLOCK": 32})


def reduction(kind="reduction", grid="Grid1D", rows=4096, **parts):
    blocks = {"XBLOCK": 1} if kind == "persistent_reduction" else {"XBLOCK": 1, "R0_BLOCK": 256}
    return generated(kind, grid, {"xnumel": rows, "r0_numel": 1000}, blocks, **parts)


PERSISTENT = reduction("persistent_reduction", body="R0_BLOCK: tl.constexpr = 1024")


@pytest.mark.parametrize(
    ("report", "constant", "bounds"),
    [
        (generated(), "K0_XBLOCK", (32, 4096)),  # A larger block would need the mask that Inductor left out.
        (reduction(rows=1), "K0_XBLOCK", (1, 1)),  # An axis of one element has no mask either.
        (reduction(), "K0_R0_BLOCK", (1, 1024)),
        (reduction(meta="'min_rblock': 64"), "K0_R0_BLOCK", (64, 1024)),
        (reduction("split_scan", "SplitScanGrid"), "K0_R0_BLOCK", (256, 256)),
        (PERSISTENT, "K0_R0_BLOCK", None),
        (PERSISTENT, "K0_XBLOCK", (1, 16)),
        (tiled("Grid2D", 300_000), "K0_YBLOCK", (8, 1024)),
        (tiled("Grid2DWithYZOverflow", 300_000), "K0_YBLOCK", (1, 1024)),
        (product(96, even=True), "K0_BLOCK_K", (16, 32)),
        (product(100, even=False), "K0_BLOCK_K", (16, 128)),
        (product(96, even=True), "K0_BLOCK_M", (16, 128)),
        (product(96, even=True, grid="7, 1, 1"), "K0_BLOCK_M", None),
        (product(96, even=True, more="NUM_SMS: tl.constexpr = 8; "), "K0_BLOCK_M", None),
    ],
)
def test_only_values_that_inductor_allows_are_offered(report, constant, bounds):
    kernels = kernels_of(problem(), report, ())
    values = kernels.params.get(constant)
    assert (values and (min(values), max(values))) == bounds
    assert all(Expression(rule)(kernels.baseline) for rule in kernels.restrictions)
    for name, value in kernels.baseline.items():
        assert value in kernels.params[name]
        assert f"\n{name} = {value}\n" in kernels.text


@pytest.mark.parametrize(
    ("report", "expected"),
    [
        (generated(options="'enable_fp_fusion': False"), "enable_fp_fusion=False"),
        (generated(options="'disable_ftz': True"), "enable_reflect_ftz=False"),
        (generated(body="tl.device_assert(pointer)"), "debug=True"),
        (tiled("Grid2DWithYZOverflow", 300_000), "*split_over_y_and_z(triton.cdiv(300000, K0_YBLOCK))]"),
        (product(96, even=True), "[triton.cdiv(100, K0_BLOCK_M) * triton.cdiv(256, K0_BLOCK_N), 1, 1](buf0, BLOCK_M"),
        (generated(statement="extern_kernels.bias_addmm(buf0, buf0, buf0)"), "def bias_addmm("),
        (generated(statement="assert_tensor_metadata(buf0, (8,), (1,), 0)"), "assert_size_stride(buf0, (8,), (1,))"),
    ],
)
def test_a_launch_keeps_what_inductor_asked_for(report, expected):
    assert expected in kernels_of(problem(), report, ()).text


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        ("The guest's own reason.", "The guest's own reason."),
        ({"wrapper": 1}, "a form that mctl does not know"),
        (generated() | {"wrapper": "def call(args): pass"}, "no Triton kernel"),
        (generated() | {"configs": {}}, "how Inductor launches its kernel first"),
        (generated("foreach"), "kernel first is of a kind"),
        (generated(grid="CooperativeReductionGrid"), "kernel first is of a kind"),
        (generated(options="'launch_pdl': True"), "kernel first is of a kind"),
        (generated(given="s0"), "kernel first is of a kind"),
        (generated(body="tl.make_tensor_descriptor(pointer)"), "kernel first is of a kind"),
        (generated(statement="extern_kernels.novel(buf0)"), "`extern_kernels`"),
        (generated(statement="buf0.copy_(_tensor_constant0)"), "`_tensor_constant0`"),
        (reduction(meta="'deterministic': True"), "No kernel of Inductor's that can be tuned"),
    ],
)
def test_what_is_unknown_is_declined(report, reason):
    assert reason in kernels_of(problem(), report, ())


def test_a_name_of_the_users_is_never_replaced():
    assert "`K0_XBLOCK`" in kernels_of(problem("K0_XBLOCK = 3\ndef f(x): return x"), generated(), ())


def test_a_kernel_that_takes_little_time_keeps_its_values():
    report = generated()
    kernel, call = report["wrapper"].split("def call")
    launch = "first.run(buf0, 1048576, stream=stream0)"
    call = call.replace(launch, f"{launch}; {launch.replace('first', 'second')}")
    report["wrapper"] = f"{kernel}{kernel.replace('first', 'second')}def call{call}"
    report["configs"]["second"] = report["configs"]["first"]
    times = [KernelTime("first", 1, 0.01), KernelTime("second", 1, 1.0)]
    kernels = kernels_of(problem(), report, times)
    assert {name for name, values in kernels.params.items() if len(values) > 1} == {"K1_XBLOCK", "K1_WARPS"}
    assert "takes 3%" in kernels_of(problem(), report, [*times, KernelTime("gemm", 1, 99.0)])


LAYER = """
class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = torch.nn.Sequential(torch.nn.Linear(96, 48))
        self.register_buffer("scale", torch.rand(48))

    def forward(self, x):
        y = self.parts(x).relu() * self.scale
        return {result}

layer = Layer()

def inputs():
    return [torch.randn(20, 96)]
"""
FUNCTION = """
def f(x, shift, y):
    return {result}

def inputs():
    return [torch.randn(3, 1500), 2.5, torch.randn(20, 30)]
"""
NESTED = """
def f(x, more):
    return {"sum": x + more["gains"][1] * more["y"] * more["z"], "none": None}

def inputs():
    y = torch.randn(1500)
    return [torch.randn(3, 1500), {"y": y, "z": y, "gains": (None, 2.5)}]
"""
CASES = [  # The last of each is the kinds of kernel on the mocked card.
    ("Layer", "generated", LAYER.format(result="y, y.sum(1)"), {"per"}),
    ("layer", "generated_max_autotune", LAYER.format(result="y"), {"tem"}),
    ("f", "generated", FUNCTION.format(result="[y.t() * y.reshape(30, 20), (x + shift).mean(1)]"), {"poi", "red"}),
    ("f", "generated", NESTED, {"poi"}),
]
DECLINED = [
    (FUNCTION.format(result="(print(end=''), x + 1)[1]"), "cannot make one graph"),
    (FUNCTION.format(result="x + 1, 3"), "a value that Inductor's code does not make"),
]


def run(step, device, jobs, folder):
    (path := folder / f"{step}.json").write_text(json.dumps(jobs))
    command = [torch_python(), Path(__file__).with_name("inductor_checks.py"), step, device, path]
    caches = {"TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"), "TRITON_CACHE_DIR": str(folder / "triton")}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | caches, cwd=folder)
    assert done.returncode == 0, done.stderr[-4000:]
    return json.loads(path.read_text())


def configurations(kernels):
    """Inductor's choice, the largest blocks that are allowed, and blocks from the middle."""
    largest, middle = {}, {}
    for _, group in itertools.groupby(kernels.params, lambda name: name.split("_")[0]):
        names = list(group)
        rules = [rule for rule in map(Expression, kernels.restrictions) if rule.names <= set(names)]
        rows = (dict(zip(names, row, strict=True)) for row in itertools.product(*map(kernels.params.get, names)))
        allowed = sorted(
            (row for row in rows if all(rule(row) for rule in rules)), key=lambda row: math.prod(row.values())
        )
        largest |= allowed[-1]
        middle |= allowed[len(allowed) // 2]
    return kernels.baseline, largest, middle


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_rewrites_of_real_generated_code_do_what_the_original_does(device, tmp_path):
    if device == "cuda":
        require_gpu()
    jobs = []
    for place, (name, function, text, *_) in enumerate([*CASES, *(("f", "generated", text) for text, _ in DECLINED)]):
        (path := tmp_path / f"original{place}.py").write_text(f"import torch\n{text}")
        jobs.append({"path": str(path), "name": name, "function": function})
    reports = run("generate", device, jobs, tmp_path)
    for (_, reason), report in zip(DECLINED, reports[len(CASES) :], strict=True):
        assert reason in report

    comparisons = []
    for (*_, kinds), job, report in zip(CASES, jobs, reports, strict=False):
        kernels = kernels_of(problem(Path(job["path"]).read_text(), job["name"]), report, ())
        assert not isinstance(kernels, str), kernels
        assert device == "cuda" or set(re.findall(r"def triton_(\w+?)_", kernels.text)) == kinds
        for configuration in configurations(kernels):
            text = kernels.text
            for name, value in configuration.items():
                text = text.replace(f"\n{name} = {kernels.baseline[name]}\n", f"\n{name} = {value}\n")
            (path := tmp_path / f"rewrite{len(comparisons)}.py").write_text(text)
            comparisons.append(job | {"rewrite": str(path), "rewrite_name": kernels.name})
    assert run("compare", device, comparisons, tmp_path) == [1] * 3 * len(CASES)
