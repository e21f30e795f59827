"""TileLang brings torch, so the `test` extra leaves it out. The tests that compile it skip where it is missing."""

import os
import sys
from pathlib import Path

import pytest
import tomlkit

from mctl.cli.wiring import LocalBackend
from mctl.control.apply.flow import ApplyFlow
from mctl.control.approaches.rewrites.intake import read_submission
from mctl.kernels.languages import language_named
from mctl.kernels.languages.tilelang.toolchain import OLDEST
from mctl.kernels.load.target import read_target
from mctl.records.approval import APPROVAL_CLASSES
from mctl.records.build import Binary, Build, Parameter, Resources, TensorMap, TileArgument, TileStep
from mctl.records.errors import InfrastructureError, InputError
from support.backends import EmulatedBackend, GpuBackend, HostCompiler, host_library, require_gpu
from support.targets import run_task, write_target

VECTORS = {
    "kernel": "eager",
    "args": [
        {"name": "x", "dtype": "float32", "shape": ["n"]},
        {"name": "by", "dtype": "float32", "value": 2.5},
        {"name": "y", "dtype": "float32", "shape": ["n"], "role": "out"},
    ],
    "shapes": [{"n": 1001, "timed": False}, {"n": 4096}],
    "params": {"BLOCK": [64, 128]},
    "check": {"kernel": "plain"},
}
THIRD = '''"""mctl
kernel = "third"
params = { BY = [3, 4] }
"""
import tilelang
import tilelang.language as T

@tilelang.jit
def third(n, BY):
    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 64), threads=64) as block:
            for i in T.Parallel(64):
                y[block * 64 + i] = x[block * 64 + i] / BY
    return main
'''
# The same division in two launches, by way of a descriptor and a buffer of the program's own.
STAND_IN = """
struct Map { float* data; long size; char rest[112]; };
void first(Map x, float* between, float by) {
  if (int i = blockIdx.x * 64 + threadIdx.x; i < x.size) between[i] = x.data[i] / by;
}
void second(float* y, float* between, int n) { if (int i = blockIdx.x * 64 + threadIdx.x; i < n) y[i] = between[i]; }
extern "C" void launch_first(void** a, dim3* s) { run_grid(&first, a, s); }
extern "C" void launch_second(void** a, dim3* s) { run_grid(&second, a, s); }
"""


def require_tilelang():
    try:
        language_named("tilelang").require_installed(Path(__file__).parent)
    except InfrastructureError as error:
        pytest.skip(error.problem)


@pytest.fixture
def target(gemm):
    def write(*edits, **keys):
        tables = tomlkit.loads(gemm.read_text()).unwrap()
        tables |= {"source": "programs.py", "kernel": "factory", "params": {"BM": [64, 128], "stages": [3, 2]}}
        del tables["launch"], tables["flops"], tables["baseline"]
        (path := gemm.with_name("programs.toml")).write_text(tomlkit.dumps(tables | keys))
        for old, new in edits:
            text = gemm.with_name("programs.py").read_text()
            assert old in text
            gemm.with_name("programs.py").write_text(text.replace(old, new, 1))
        return path

    return write


@pytest.fixture
def pool(bare_pool):
    require_tilelang()
    return bare_pool


@pytest.fixture
def built(builder):
    def build(path):
        made = builder(path)
        return made.build(made.target.baseline, is_baseline=True)

    return build


def test_a_target_is_read_with_no_tilelang_and_none_of_it_runs(target):
    found = read_target(target())
    assert (found.compiler, found.baseline) == ("tilelang", {"BM": 128, "stages": 2})
    assert found.also_shipped == ({"BM": 64, "stages": 2},)
    assert found.bindings == {"BM": "argument", "stages": "argument"}
    (kept,) = found.kept.values()
    assert "def factory" in kept
    assert not any(word in kept for word in ("autotune", "eager", "print"))


def test_a_triton_kernel_beside_tilelang_stays_triton(small):
    both = "try:\n    import tilelang, triton\nexcept ImportError:\n    pass\n"
    sequence = [('kernel = "add"\n', ""), ("launch = { grid", 'launch = [{ kernel = "add", grid')]
    assert read_target(small(before=both, edits=[*sequence, ('BLOCK)"] }', 'BLOCK)"] }]')])).compiler == "triton"


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"launch": {"grid": [1]}}, "launch: a TileLang program holds its own launches"),
        ({"check": {"kernel": "plain", "grid": [1]}}, "check.grid: a TileLang program holds"),
        ({"flags": ["-O3"]}, "flags: does not apply to TileLang"),
        ({"kernel": "factroy"}, "has no kernel `factroy`"),
    ],
)
def test_keys_that_cannot_apply_are_named(target, keys, message):
    with pytest.raises(InputError, match=message):
        read_target(target(**keys))


def test_with_no_tilelang_a_task_is_blocked_and_says_what_to_install(target, monkeypatch):
    monkeypatch.delenv("MCTL_PYTHON", raising=False)
    monkeypatch.setitem(sys.modules, "tilelang", None)
    handoff = run_task(GpuBackend(), target(), objective="registers").handoff
    assert handoff.state == "blocked"
    assert "'tilelang>=0.1.12'" in handoff.obstacles[0].fix


def test_a_tilelang_that_cannot_be_imported_is_reported_from_its_worker(target, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "tilelang").mkdir()
    seen = "os.path.exists(os.environ['CUDA_HOME'] + '/bin/nvcc'), os.getenv('TL_X')"
    (site / "tilelang/__init__.py").write_text(f"import os\nraise ImportError({seen})")
    (site / f"tilelang-{OLDEST}.dist-info").mkdir()
    (site / f"tilelang-{OLDEST}.dist-info/METADATA").write_text(f"Name: tilelang\nVersion: {OLDEST}\n")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("TL_X", "1")
    result = run_task(LocalBackend(), target(), objective="registers", arch="sm_90")
    if "needs nvcc" in (problem := result.handoff.obstacles[0].problem):
        pytest.skip(problem)
    assert problem == "TileLang cannot be used: ImportError: (True, None)"
    assert result.project.task(result.handoff.task_id).environment.compiler.name == "TileLang 0.1.12 with nvcc"


def test_a_product_gets_descriptors_and_an_entry_for_each_shape(target, built):
    outcome, candidate = built(target())
    assert outcome.status == "ok", outcome.log
    ragged, square = candidate.launches
    assert (square.kernel, ragged.kernel) == (0, 1)  # The profiler looks for the first.
    assert (square.grid, ragged.grid) == ((8, 8, 1), (1, 1, 1))
    left = ragged.arguments[0].layout
    assert (left.buffer, left.sizes, left.strides, left.box) == ("A", (40, 100), (80,), (32, 128))
    assert [each.size_bytes for each in candidate.binary.signature] == [each.size_bytes for each in square.arguments]
    assert outcome.resources.shared_bytes >= square.shared_bytes == 2 * 2 * 128 * 32 * 2


def test_open_sizes_share_code_and_a_sequence_keeps_its_buffer(target, built):
    outcome, candidate = built(target(**VECTORS))
    assert outcome.status == "ok", outcome.log
    (first, second), (other, _) = (launch.steps for launch in candidate.launches)
    assert (first.kernel, second.kernel, other.kernel) == (0, 1, 0)
    assert (first.grid, other.grid, second.cluster) == ((8, 1, 1), (32, 1, 1), (2, 1, 1))
    assert [(each.dtype, each.value) for each in first.scalars] == [("float32", 2.5), ("int32", 1001)]
    assert ([(each.dtype, each.shape) for each in first.scratch], second.scratch) == ([("float32", (1001,))], ())
    assert [(each.kernel, each.grid[0]) for each in candidate.reference] == [(2, 1001), (2, 4096)]
    assert [each.members[0].name for each in candidate.reference[0].arguments] == ["x", "y"]  # As X and Y.


def test_a_flat_buffer_and_the_number_of_sms_need_no_edit_and_the_cubin_is_cached(target, built, pool):
    edits = [
        ('n = T.dynamic("n")', 'rows, n = T.const("rows, n")'),
        ('x: T.Tensor((n,), "float32")\n', 'x: T.Tensor((rows, n), "float32")\n'),
        ("= x[block", "= x[0, block"),
        ("threads=BLOCK", "threads=driver.get_num_sms() - 4"),
        ("import tilelang\n", "import tilelang\nfrom tilelang.carver.arch import driver\n"),
    ]
    outcome, candidate = built(path := target(*edits, **VECTORS | {"shapes": [{"n": 1024, "rows": 1}]}))
    assert outcome.status == "ok", outcome.log
    assert (candidate.launches[0].grid[0], candidate.launches[0].block[0]) == (8, 128)
    found = read_target(path)
    assert pool.compile(found.job(found.baseline, found.snapshot(path.parent / "copy"), "sm_90"), 60).cached


@pytest.mark.parametrize(
    ("edit", "keys", "message"),
    [
        (("(K, N), ", "(N, K), "), {}, "the tensor `b` is bfloat16 [72, 40], and `B` of `args` is bfloat16 [40, 72]"),
        (('N), "bfloat16")):', 'N), "float16")):'), {}, "the tensor `c` is float16"),
        (("T.clear(total)", "T.clear(totl)"), {}, "programs.py(15): error: NameError"),
        (("M, N, K, BM", "M, N, K, depth, BM"), {}, "depth"),
        (("    return main\n\n\nprint", "\nprint"), VECTORS, "`plain` is no @tilelang.jit function"),
        (("threads=128)", 'threads=128, prelude=f"#define ROWS {M}\\n")'), {}, "must be the same on every shape"),
        (("by: T.float32", "by: T.int32"), VECTORS, "`by` is int32, which cannot hold 2.5"),
        (("* by\n", "* by\n        T.sync_grid()\n"), VECTORS, "a cooperative grid cannot be launched"),
    ],
)
def test_a_failure_says_what_is_wrong(target, built, edit, keys, message):
    assert message in built(target(edit, **keys))[0].detail


class StandIn(HostCompiler):
    def __init__(self, real):
        super().__init__(real)
        self.probe = lambda *_: real.probe()

    def compile(self, job, timeout_s):
        if job.front != "tilelang":
            return super().compile(job, timeout_s)
        cubin = host_library(STAND_IN)
        resources = Resources(registers=8, spill_bytes=0, stack_bytes=0, shared_bytes=0)
        three = (Parameter(c_type="", size_bytes=None),) * 3
        first, second = (
            Binary(entry=name, symbols={}, signature=three, resources=resources, max_threads=64, digest=name)
            for name in ("first", "second")
        )
        return Build(status="ok", cubin=cubin, binary=first, others=[second], programs=map(self.program, job.calls))

    def program(self, call):
        n, by = (call.arguments[name].value for name in ("n", "BY"))
        sizes = {"grid": (-(-n // 64), 1, 1), "block": (64, 1, 1), "cluster": None, "shared_bytes": 0}
        plain = dict.fromkeys(("data_type", "interleave", "swizzle", "l2_promotion", "fill"), 0)
        x = TensorMap(buffer="x", sizes=(n,), strides=(), box=(64,), steps=(1,), **plain)
        by, n = TileArgument(dtype="float32", value=by), TileArgument(dtype="int32", value=n)
        between = TileArgument(dtype="float32", shape=(n.value,))
        return (
            TileStep(entry=0, arguments=(x, "between", by), scratch={"between": between}, **sizes),
            TileStep(entry=1, arguments=("y", "between", n), scratch={}, **sizes),
        )


class Emulated(EmulatedBackend):
    def compiler(self, slots=None):
        return StandIn(super().compiler(slots).real)


@pytest.fixture
def backend(backend):
    if isinstance(backend, EmulatedBackend):
        return Emulated()
    require_tilelang()
    return backend


def test_a_rewrite_is_checked_promoted_and_applied_and_fast_math_needs_consent(backend, tmp_path):
    shapes = "[{ n = 1000, timed = false }, { n = 1024 }]"
    project = run_task(backend, write_target(tmp_path, "SPIN(2000); y[i] = x[i] / 3;", "", shapes=shapes)).project
    fast = THIRD.replace("@tilelang.jit", '@tilelang.jit(pass_configs={"tl.enable_fast_math": True})')
    for text in (fast, THIRD.replace("@tilelang.jit", '@tilelang.jit(compile_flags=["--ftz=true"])')):
        (path := tmp_path / "third.py").write_text(text)
        with pytest.raises(InputError, match=r"(use_fast_math|ftz=true) gives up precision"):
            project.submit(None, read_submission(path, "tiles", "a test"))
    path.write_text(fast.replace("True", "False") + "# No --use_fast_math.\n")
    project.run(*project.submit(None, read_submission(path, "tiles", "a test")), APPROVAL_CLASSES)
    handoff = project.handoff()
    assert [(each.language, each.standing) for each in handoff.rewrites] == [("tilelang", "promoted")], handoff
    assert {each.params["BY"]: each.status for each in project.trials(handoff.task_id)[1:]} == {3: "ok", 4: "wrong"}
    evidence = {item.key: item.status for item in handoff.passes[-1].expected_evidence}
    assert [evidence[key] for key in ("unseen", "precision", "ceiling")] == ["passed"] * 3

    flow = ApplyFlow(project, None)
    assert "C++ cannot call it" in flow.outcome.to_do[0]


@pytest.mark.gpu
@pytest.mark.parametrize("keys", [{}, VECTORS], ids=["product", "sequence"])
def test_a_target_is_checked_and_timed(target, keys):
    require_gpu(), require_tilelang()
    result = run_task(GpuBackend(), target(**keys), trials=4)
    assert result.handoff.state == "finished", result.handoff.stop_reason
    assert [each.detail for each in result.trials if each.status != "ok"] == []
    assert 0 < result.handoff.champion.score <= result.handoff.baseline.score
