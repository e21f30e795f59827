"""Patches to Triton and TileLang programs. A patched program is run with stand-ins that record its launches."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from mctl.kernels.load.rewrite import header_tables
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.python.parameters import python_patch
from mctl.kernels.patch.python.rewrite import python_rewrite_patch
from mctl.records.errors import InputError
from mctl.records.rewrite import Rewrite
from support.backends import require_gpu

PROGRAMS = Path(__file__).parent / "triton_programs"
KERNEL = """import triton
import triton.language as tl
{above}
@triton.jit
def inc(x, y, n, BLOCK: tl.constexpr{more}):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)

"""
TARGET = """source = "k.py"
kernel = "inc"
args = [
  { name = "x", dtype = "float32", shape = ["n"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
  { name = "n", dtype = "int32", value = "n" },
]
shapes = [{ n = 4096 }]
params = { BLOCK = [64, 256, 1024] }
launch = { grid = ["ceil_div(n, BLOCK)"] }
"""
RUN = "def run(x, y, n):\n"
BY_META = "lambda meta: (triton.cdiv(n, meta['BLOCK']),)"
TWO_PASSES = '''"""mctl
params = { TILE = [128, 512] }
extra_args = [{ name = "between", dtype = "float32", shape = ["n"], role = "scratch" }]
launch = [
  { kernel = "inc", args = ["x", "between", "n"], grid = ["ceil_div(n, TILE)"] },
  { kernel = "move", args = ["between", "y", "n"], grid = ["ceil_div(n, TILE)"] },
]
"""
import triton
import triton.language as tl

ONE = tl.constexpr(1)

@triton.jit
def inc(x, y, n, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(y + i, tl.load(x + i, mask=i < n) + ONE, mask=i < n)

@triton.jit
def move(x, y, n, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(y + i, tl.load(x + i, mask=i < n), mask=i < n)

print("host code of the rewrite")
'''
NO_STRIDE = '''"""mctl
kernel = "normalise"
params = { WIDTH = [1024] }
launch = { grid = ["M"] }
"""
import triton
import triton.language as tl

@triton.jit
def normalise(x, y, stride, N, eps, WIDTH: tl.constexpr):
    i = tl.arange(0, WIDTH)
    v = tl.load(x + tl.program_id(0) * N + i, mask=i < N, other=0)
    v = tl.where(i < N, v - tl.sum(v) / N, 0)
    tl.store(y + tl.program_id(0) * N + i, v * tl.rsqrt(tl.sum(v * v) / N + eps), mask=i < N)
'''


class Kernel:
    """Stands for a @triton.jit function. With `configs`, it is an autotuner that picks the last."""

    def __init__(self, function, launched, configs=({},)):
        self.function, self.launched, self.configs = function, launched, configs

    def __getitem__(self, grid):
        def launch(*given, **named):
            names = self.function.__code__.co_varnames
            meta = dict(**dict(zip(names, given, strict=False)), **named, **self.configs[-1])
            chosen = {name: value for name, value in meta.items() if name.isupper() or name.startswith("num_")}
            self.launched.append((self.function.__name__, grid(meta) if callable(grid) else grid, chosen))

        return launch


def tensor(size, dtype="float32"):
    return SimpleNamespace(numel=lambda: size, dtype=dtype, device="cuda")


@pytest.fixture
def launches(tmp_path, monkeypatch):
    """What `run` of a file launches for a size: each kernel's name, grid and values."""

    def run(n, file="k.py", dtype="float32", **more):
        launched = []

        def autotune(configs, key):
            def tuned(kernel):
                outer = Kernel(kernel.function, launched, configs)
                outer.fn = kernel
                return outer

            return tuned

        triton = MagicMock(jit=lambda function: Kernel(function, launched), autotune=autotune)
        triton.cdiv, triton.Config = lambda a, b: -(-a // b), lambda values, **options: values | options
        triton.next_power_of_2 = lambda size: 1 << (size - 1).bit_length()
        torch = SimpleNamespace(float32="float32", empty=lambda size, **_: tensor(size))
        with monkeypatch.context() as patched:
            for name, module in {"triton": triton, "triton.language": triton.language, "torch": torch}.items():
                patched.setitem(sys.modules, name, module)
            patched.setitem(sys.modules, "k", SimpleNamespace(**runpy.run_path(str(tmp_path / "k.py"))))
            runpy.run_path(str(tmp_path / file))["run"](tensor(n, dtype), tensor(n, dtype), n, **more)
        return launched

    return run


@pytest.fixture
def program(tmp_path):
    def write(host, above="", more="", target=TARGET):
        (tmp_path / "k.py").write_text(KERNEL.format(above=above, more=more) + host)
        (tmp_path / "k.toml").write_text(target)
        return tmp_path / "k.toml"

    return write


def written(patch):
    assert patch.to_do == ()
    assert any(change.path.suffix == ".py" for change in patch.changes)
    for change in patch.changes:
        change.path.write_bytes(change.after)


def apply(path, condition=(), **values):
    """The files then ship the champion, and a second patch is empty."""
    target = read_target(path)
    new = target.baseline | values
    written(python_patch(path.parent, target, new, condition, {}))
    again = read_target(path)
    assert again.baseline == new
    second = python_patch(path.parent, again, new, condition, target.baseline)
    assert (second.changes, second.to_do) == ((), ())


def rewritten(path, text, condition=(), **params):
    places = {"id": 1, "pass_id": 1, "parent": None, "parent_trial": 1, "diff": "", "last_trial": 1}
    language = "tilelang" if "tilelang" in text else "triton"
    rewrite = Rewrite(name="r", language=language, text=text, by="a test", tables=header_tables(text, "r"), **places)
    return python_rewrite_patch(path.parent, read_target(path), rewrite, params, condition, {})


def autotune(*sizes):
    configs = ", ".join(f"triton.Config({{'BLOCK': {size}}})" for size in sizes)
    return f"@triton.autotune(configs=[{configs}], key=['n'])"


@pytest.mark.parametrize(
    ("host", "above"),
    [
        (f"    inc[{BY_META}](x, y, n, BLOCK=1024)\n", ""),
        ("    inc[((n + 1023) // 1024,)](x, y, n, (1024))\n", ""),
        ("    grid = (triton.cdiv(y.numel(), 1024),)\n    inc[grid](x, y, n, 1024)\n", ""),
        ("    b = 1024\n    blocks = triton.cdiv(n, b)\n    inc[blocks,](x, y, n, BLOCK=b)\n", ""),
        ("    inc[(triton.cdiv(n, B),)](x, y, n, B)\n", "B = 1024"),
        (f"    values = dict(BLOCK=1024)\n    inc[{BY_META}](x, y, n, **values)\n", ""),
        (f"    more = {{'maxnreg': 80}} if id(x) else {{}}\n    inc[{BY_META}](x, y, n, 1024, **more)\n", ""),
        (f"    inc[{BY_META}](x, y, n)\n", autotune(1024)),
        (f"    inc[{BY_META}](x, y, n)\n", autotune(1024, 64)),
        ("    inc[(triton.cdiv(n, 1024),)](x, y, n)\n", autotune(1024)),
    ],
)
def test_the_call_and_its_grid_follow(program, launches, host, above):
    apply(program(RUN + host, above), BLOCK=256)
    assert launches(10_000) == [("inc", (40,), {"BLOCK": 256})]


def test_a_shared_constant_keeps_its_value_for_its_other_uses(program, launches, tmp_path):
    other = "@triton.jit\ndef other(y, BLOCK: tl.constexpr): ...\n"
    host = "    grid = (triton.cdiv(n, B),)\n    inc[grid](x, y, n, B)\n    other[grid](y, B)\n"
    apply(program(other + RUN + host, "B = 1024"), BLOCK=256)
    assert launches(4096) == [("inc", (16,), {"BLOCK": 256}), ("other", (4,), {"BLOCK": 1024})]


def test_a_constant_that_another_file_reads_stays_and_that_files_launch_follows(program, launches, tmp_path):
    path = program(RUN + "    inc[(triton.cdiv(n, B),)](x, y, n, B)\n", "B = 1024")
    (tmp_path / "app.py").write_text(
        f"import k\n{RUN}    assert k.B == 1024\n    k.inc[(-(-n // k.B),)](x, y, n, k.B)\n"
    )
    apply(path, BLOCK=256)
    assert launches(4096) == launches(4096, "app.py") == [("inc", (16,), {"BLOCK": 256})]


@pytest.mark.parametrize(
    ("host", "above"),
    [
        ("    inc[(triton.cdiv(n, 1024),)](x, y, n, 1024)  # hot\n", ""),
        (f"    return (lambda: inc[{BY_META}](x, y, n, 1024))()\n", ""),
        (f"    inc[{BY_META}](x, y, n)\n", autotune(1024)),
    ],
)
def test_a_condition_keeps_the_old_code_for_other_sizes(program, launches, host, above):
    apply(program(RUN + host, above), ["n % 256 == 0"], BLOCK=256)
    assert launches(512) == [("inc", (2,), {"BLOCK": 256})]
    assert launches(513) == [("inc", (1,), {"BLOCK": 1024})]


def test_a_value_worked_out_from_the_size_is_replaced_only_where_it_was_the_baselines(program, launches):
    apply(program(RUN + "    b = triton.next_power_of_2(n)\n    inc[(1,)](x, y, n, b)\n"), BLOCK=256)
    assert launches(4000) == [("inc", (16,), {"BLOCK": 256})]
    assert launches(5000) == [("inc", (1,), {"BLOCK": 8192})]


def test_a_launch_with_other_values_changes_only_on_the_timed_size(program, launches):
    apply(program(f"{RUN}    inc[{BY_META}](x, y, n, 1024)\n    inc[{BY_META}](x, y, n, 64)\n"), BLOCK=256)
    assert [[values["BLOCK"] for *_, values in launches(n)] for n in (4096, 192)] == [[256, 256], [256, 64]]


def test_another_variant_of_the_kernel_is_left_alone(program, launches):
    host = f"{RUN}    inc[{BY_META}](x, y, n, 1024)\n    inc[{BY_META}](x, y, n, 1024, NEGATE=True)\n"
    apply(program(host, more=", NEGATE: tl.constexpr = False"), BLOCK=256)
    assert [values for *_, values in launches(4096)] == [{"BLOCK": 256}, {"BLOCK": 1024, "NEGATE": True}]


PARTIAL = TARGET.replace('["n"], role = "out"', '["ceil_div(n, BLOCK)"], role = "out", reduce = "sum"')
SUMS = "    b = 1024\n    parts = torch.empty(triton.cdiv(n, b))\n    inc[(triton.cdiv(n, b),)](x, parts, n, b)\n"


def test_a_buffer_of_partial_results_follows(program, launches):
    apply(program(f"{RUN}{SUMS}    assert parts.numel() == 16\n", "import torch", target=PARTIAL), BLOCK=256)
    assert launches(4096) == [("inc", (16,), {"BLOCK": 256})]


@pytest.mark.parametrize(
    ("host", "target", "said"),
    [
        (f"{RUN}{SUMS}    finish(parts, n // b)\n", PARTIAL, "k.py:12: .* the size of `y` must follow BLOCK"),
        (f"{RUN}{SUMS}    finish[(1,)](parts, 4)\n", PARTIAL, "k.py:12: .* the size of `y` must follow BLOCK"),
        (f"{RUN}    inc[(triton.cdiv(n, 1024), batch())](x, y, n, 1024)\n", TARGET, "k.py:10: .* its grid is not"),
        (f"{RUN}    g = (triton.cdiv(n, 64),)\n    n *= 2\n    inc[g](x, y, n, 64)\n", TARGET, "k.py:12: .* changes"),
        (
            f"{RUN}    b = 64\n    g = (triton.cdiv(n, b),)\n"
            "    while n < 99:\n        inc[g](x, y, n, b)\n        n += 64\n",
            TARGET,
            "k.py:13: .* a size changes",
        ),
        (
            f"{RUN}    g = (triton.cdiv(n, 64), 2 if paired() else 1)\n    inc[g](x, y, n, 64)\n",
            TARGET,
            "k.py:11: .* its grid is not",
        ),
        (
            f"{RUN}    inc[lambda m: (min(triton.cdiv(n, m['BLOCK']), cap()),)](x, y, n, 1024)\n",
            TARGET,
            "k.py:10: .* its grid is not",
        ),
        (f"{RUN}    inc[(4,)](*tensors(), BLOCK=1024)\n", TARGET, r"k.py:10: .* with `\*`"),
        (f"{RUN}    inc[(batch() * triton.cdiv(n, 1024),)](x, y, n, 1024)\n", TARGET, "k.py:10: .* its grid is not"),
        (f"{RUN}    inc[{BY_META}](x, y, n)\n", TARGET + "baseline = { BLOCK = 64 }\n", "k.py:10: .* not pass `BLOCK`"),
        ("", TARGET + "baseline = { BLOCK = 64 }\n", "k.py:5: .* no launch of it was found"),
    ],
)
def test_what_cannot_be_edited_is_named_with_its_place(program, tmp_path, host, target, said):
    patch = python_patch(tmp_path, read_target(program(host, "import torch", target=target)), {"BLOCK": 256}, (), {})
    assert re.match(said, patch.to_do[0]), patch.to_do


@pytest.mark.parametrize("grid", ["(n // b,)", "lambda meta: (n // meta['BLOCK'],)"])
@pytest.mark.parametrize("block", [64, 1024])
def test_a_grid_that_rounds_down_covers_what_it_covered(program, launches, grid, block):
    apply(program(f"{RUN}    b = 256\n    inc[{grid}](x, y, n, b)\n"), BLOCK=block)
    assert launches(4096) == [("inc", (4096 // block,), {"BLOCK": block})]
    assert launches(4200) == [("inc", (16,), {"BLOCK": 256})]
    ((_, (blocks,), values),) = launches(768)
    assert blocks * values["BLOCK"] >= 768


def replace_body(path, body):
    source = path.with_name("k.py")
    source.write_text(re.sub(r"    i = tl.*\n.*\n", body, source.read_text()))
    return path


TILES = "tl.cdiv(n, BLOCK)"


@pytest.mark.parametrize(
    ("body", "adapts"),
    [
        (f"for t in tl.range(tl.program_id(0), {TILES}, tl.num_programs(0)): tl.store(y + t, 1)", True),
        ("p = tl.program_id(axis=0)\n    for i in range(p * BLOCK, n, BLOCK * tl.num_programs(0)): ...", True),
        (
            f"t = tl.program_id(0)\n    while t < {TILES}:\n        f(t)\n        t += tl.num_programs(0)",
            True,
        ),
        ("tl.store(y + tl.program_id(0) * tl.cdiv(n, tl.num_programs(0)) + tl.arange(0, BLOCK), 1)", False),
        (f"p = tl.program_id(0)\n    for t in range(p, {TILES}, tl.num_programs(0)): tl.store(y + p, t)", False),
        (f"for t in range(tl.program_id(0), {TILES}, 2 * tl.num_programs(0)): tl.store(y + t, 1)", False),
    ],
)
def test_only_a_grid_stride_loop_may_be_given_another_grid(program, tmp_path, body, adapts):
    path = replace_body(program(f"{RUN}    inc[(programs(),)](x, y, n, 1024)\n"), f"    {body}\n")
    assert bool(python_patch(tmp_path, read_target(path), {"BLOCK": 256}, (), {}).to_do) != adapts


def test_a_kernel_that_divides_the_work_by_its_grid_keeps_its_tile_on_another_grid(program, launches):
    host = "def run(x, y, n, programs=16):\n    inc[(min(programs, id(x)),)](x, y, n, 1024)\n"
    body = "    tl.store(y + tl.program_id(0) * tl.cdiv(n, tl.num_programs(0)) + tl.arange(0, BLOCK), 1)\n"
    path = replace_body(program(host, target=TARGET.replace('"ceil_div(n, BLOCK)"', "16")), body)
    apply(path, BLOCK=256)
    assert launches(4096) == [("inc", (16,), {"BLOCK": 256})]
    assert launches(4096, programs=4) == [("inc", (4,), {"BLOCK": 1024})]


ROOMY = TARGET.replace('["n"], role = "out"', '[512], role = "out", reduce = "sum", init = "zeros"')


def test_a_buffer_that_the_program_sizes_by_the_grid_follows_though_the_targets_is_fixed(program, launches):
    apply(program(f"{RUN}{SUMS}    assert parts.numel() == 16\n", "import torch", target=ROOMY), BLOCK=256)
    assert launches(4096) == [("inc", (16,), {"BLOCK": 256})]


@pytest.mark.parametrize(
    ("size", "target"),
    [("b // 256", PARTIAL), ("min(triton.cdiv(n, b), 8)", PARTIAL), ("room(n, b)", PARTIAL), ("4", ROOMY)],
)
def test_a_buffer_with_another_formula_than_the_targets_is_refused(program, tmp_path, size, target):
    host = RUN + SUMS.replace("empty(triton.cdiv(n, b))", f"empty({size})")
    patch = python_patch(tmp_path, read_target(program(host, "import torch", target=target)), {"BLOCK": 256}, (), {})
    assert re.match("k.py:12: .* the size .*`y`", patch.to_do[0])


@pytest.mark.parametrize(
    ("host", "above"),
    [
        (f"    b = 64\n    inc[{BY_META}](x, y, n, b, EVEN=n % b == 0)\n", ""),
        (f"    b = 64\n    rest = n % b\n    even = not rest\n    inc[{BY_META}](x, y, n, b, even)\n", ""),
        (f"    inc[{BY_META}](x, y, n, 64, EVEN=n % 64 == 0)\n", ""),
        (f"    inc[{BY_META}](x, y, n, EVEN=n % 64 == 0)\n", autotune(64)),
        (f"    if n % B == 0:\n        inc[{BY_META}](x, y, n, B, EVEN=True)\n", "B = 64"),
        (f"    if n % B:\n        pass\n    else:\n        inc[{BY_META}](x, y, n, B, EVEN=True)\n", "B = 64"),
    ],
)
def test_a_flag_from_the_old_size_does_not_reach_the_champion(program, launches, host, above):
    apply(program(RUN + host, above, more=", EVEN: tl.constexpr"), BLOCK=256)
    assert launches(4096) == [("inc", (16,), {"BLOCK": 256, "EVEN": True})]
    assert launches(192) == [("inc", (3,), {"BLOCK": 64, "EVEN": True})]


def test_a_flag_for_which_the_target_has_a_formula_follows(program, launches):
    host = f"{RUN}    b = 64\n    inc[{BY_META}](x, y, n, b, EVEN=n % b == 0)\n"
    apply(program(host, more=", EVEN: tl.constexpr", target=TARGET + 'derived.EVEN = "n % BLOCK == 0"\n'), BLOCK=256)
    assert launches(192) == [("inc", (1,), {"BLOCK": 256, "EVEN": False})]


def test_a_size_that_is_padded_to_the_old_tile_is_a_size_like_any_other(program, launches):
    apply(program(f"{RUN}    n = triton.cdiv(n, B) * B\n    inc[{BY_META}](x, y, n, B)\n", "B = 1024"), BLOCK=256)
    assert launches(4000) == [("inc", (16,), {"BLOCK": 256})]


def test_a_count_from_the_old_size_is_refused(program, tmp_path):
    path = program(f"{RUN}    b = 64\n    inc[{BY_META}](x, y, n, b, n // b)\n", more=", TILES: tl.constexpr")
    assert "its `TILES` depends on" in python_patch(tmp_path, read_target(path), {"BLOCK": 256}, (), {}).to_do[0]


@pytest.mark.parametrize(
    "access",
    ["getattr(k, 'b'.upper())", "vars(k)['B']", "k.__dict__[name]", "sys.modules['k'].B", "k.get(name)"],
)
def test_a_constant_that_is_reached_by_a_computed_name_stays(program, launches, tmp_path, access):
    getter = "def get(name):\n    return globals()[name]\n" if "get(" in access else ""
    path = program(f"{getter}{RUN}    inc[(triton.cdiv(n, B),)](x, y, n, B)\n", "B = 1024")
    (tmp_path / "app.py").write_text(
        f"import k, sys\nname = 'B'\n{RUN}    assert {access} == 1024\n    k.run(x, y, n)\n"
    )
    apply(path, BLOCK=256)
    assert launches(4096, "app.py") == [("inc", (16,), {"BLOCK": 256})]


def test_a_grid_with_a_cap_covers_what_it_covered(program, launches):
    apply(program(f"{RUN}    b = 1024\n    inc[(min(triton.cdiv(n, b), 65535),)](x, y, n, b)\n"), BLOCK=256)
    assert launches(1 << 25) == [("inc", (1 << 17,), {"BLOCK": 256})]


@pytest.mark.parametrize(
    "unseen", ["[inc][0][(4,)](x, y, n)", "globals()['i' + 'nc'][(4,)](x, y, n)", "bound = inc[(4,)]; bound(x, y, n)"]
)
def test_a_launch_that_cannot_be_seen_keeps_the_autotuners_value(program, launches, unseen):
    path = program(f"{RUN}    inc[{BY_META}](x, y, n)\n    {unseen}\n", autotune(1024))
    apply(path, BLOCK=256)
    assert launches(4096) == [("inc", (16,), {"BLOCK": 256}), ("inc", (4,), {"BLOCK": 1024})]


def test_configurations_that_the_program_reads_stay(program, launches, tmp_path):
    apply(program(f"{RUN}    inc[{BY_META}](x, y, n)\n    return lambda: inc.configs\n", autotune(1024)), BLOCK=256)
    assert launches(4096) == [("inc", (16,), {"BLOCK": 256})]
    assert autotune(1024) in (tmp_path / "k.py").read_text()


def test_getattr_is_a_use_like_any_other(program, launches, tmp_path):
    path = program(RUN + "    inc[(triton.cdiv(n, B),)](x, y, n, B)\n", "B = 1024")
    host = "    assert getattr(k, 'B') == 1024\n    getattr(k, 'inc')[(-(-n // 1024),)](x, y, n, 1024)\n"
    (tmp_path / "app.py").write_text(f"import k\n{RUN}{host}")
    apply(path, BLOCK=256)
    assert launches(4096, "app.py") == [("inc", (16,), {"BLOCK": 256})]


def test_an_autotuner_whose_choice_is_read_is_never_skipped(program, tmp_path):
    path = program(f"{RUN}    inc[{BY_META}](x, y, n)\n    return inc.best_config\n", autotune(1024, 64))
    assert "reads what" in python_patch(tmp_path, read_target(path), {"BLOCK": 256}, ["n > 1"], {}).to_do[0]


@pytest.mark.parametrize(
    ("value", "app"),
    [
        ("B", "import k\nk.B = 64\n"),
        ("B", "import k\nsetattr(k, input(), 64)\n"),
        ("TABLE['B']", "from k import TABLE\nTABLE['B'] //= 2\n"),
    ],
)
def test_a_global_that_other_code_assigns_gives_no_baseline(program, tmp_path, value, app):
    path = program(f"{RUN}    inc[{BY_META}](x, y, n, {value})\n", "B = 1024\nTABLE = {'B': 1024}")
    (tmp_path / "app.py").write_text(app)
    with pytest.raises(InputError, match="which `BLOCK` your program runs"):
        read_target(path)


def test_a_launch_with_a_further_axis_is_not_given_to_a_rewrite(program):
    path = program(f"{RUN}    inc[(triton.cdiv(n, 1024), batch())](x, y, n, 1024)\n")
    (said,) = rewritten(path, TWO_PASSES, TILE=512).to_do
    assert re.match("k.py:10: call `launch_inc_tuned` here.* its grid is not", said)


def test_a_pre_hook_goes_with_the_champion_and_is_never_skipped(program, tmp_path):
    above = "from hooks import clear\n" + autotune(1024).replace("})", "}, pre_hook=clear)")
    path = program(f"{RUN}    inc[{BY_META}](x, y, n)\n", above)
    assert "lose its `pre_hook`" in python_patch(tmp_path, read_target(path), {"BLOCK": 256}, ["n > 1"], {}).to_do[0]
    apply(path, BLOCK=256)
    assert '[triton.Config({"BLOCK": 256}, pre_hook=clear)]' in (tmp_path / "k.py").read_text()


def test_a_triton_launch_follows_a_tilelang_rewrite(program, tmp_path):
    text = '"""mctl\nkernel = "scale"\nparams = { BLOCK = [32] }\n"""\n' + SCALE.format(above="", options="")
    written(rewritten(program(f"{RUN}    inc[{BY_META}](x, y, n, 1024)\n"), text, BLOCK=32))
    assert "return scale(n=n, BLOCK=32)(x.view(-1), y.view(-1))" in (tmp_path / "k.py").read_text()
    assert read_target(tmp_path / "k.toml").compiler == "tilelang"


def test_two_kernels_that_work_together_change_together(program, launches):
    steps = ", ".join(f'{{ kernel = "{name}", grid = ["ceil_div(n, BLOCK)"] }}' for name in ("inc", "again"))
    target = TARGET.partition("launch")[0] + f"launch = [{steps}]\n"
    again = "@triton.jit\ndef again(x, y, n, BLOCK: tl.constexpr): ...\n"
    host = "    b = 1024\n    grid = (triton.cdiv(n, b),)\n    inc[grid](x, y, n, b)\n    again[grid](x, y, n, b)\n"
    apply(path := program(again + RUN + host, target=target), BLOCK=256)
    assert launches(4096) == [(name, (16,), {"BLOCK": 256}) for name in ("inc", "again")]
    written(rewritten(path, TWO_PASSES, TILE=512))
    assert [name for name, *_ in launches(4096)] == ["inc_tuned", "move"]
    assert [name for name, *_ in launches(4096, dtype="float16")] == ["inc", "again"]


def test_every_other_byte_of_the_file_stays(program, tmp_path):
    path = program("")
    head = (tmp_path / "k.py").read_bytes().replace(b"\n", b"\r\n").replace(b"    ", b"\t")
    call = b"inc[lambda m: (-(-n // m['BLOCK']),)](x, y, n, %d)"
    text = b"# coding: latin-1\r\n" + head + b"def run(x, y, n):\r\n\tprint('caf\xe9'); %b  # \xb5s\r\n"
    (tmp_path / "k.py").write_bytes(text.replace(b"%b", call % 1024))
    apply(path, BLOCK=256)
    assert (tmp_path / "k.py").read_bytes() == text.replace(b"%b", call % 256)


def test_a_rewrite_is_spliced_in_and_runs_on_the_problem_that_was_checked(program, launches, tmp_path):
    path = program(f"{RUN}    assert ONE == 'mine'\n    inc[{BY_META}](x, y, n, 1024)\n", "ONE = 'mine'")
    (tmp_path / "app.py").write_text(f"from k import inc\n{RUN}    inc[(4,)](x, y, n, 1024)\n")
    written(rewritten(path, TWO_PASSES, ["n % 2 == 0"], TILE=512))
    both = [("inc_tuned", (8,), {"TILE": 512}), ("move", (8,), {"TILE": 512})]
    assert launches(4096) == launches(4096, "app.py") == both
    assert launches(4095) == launches(4096, dtype="float16") == [("inc", (4,), {"BLOCK": 1024})]
    assert "host code" not in (tmp_path / "k.py").read_text()
    assert (read_target(path).program.kernels, read_target(path).baseline) == (("inc_tuned", "move"), {"TILE": 512})


SCALE = """import tilelang
import tilelang.language as T

{above}
@tilelang.jit{options}
def scale(n, BLOCK=128):
    @T.prim_func
    def main(x: T.Tensor((n,), "float32"), y: T.Tensor((n,), "float32")): ...
    return main
"""


@pytest.fixture
def tilelang(tmp_path):
    def write(host="", above=""):
        (tmp_path / "k.py").write_text(SCALE.format(above=above, options="(out_idx=[-1])") + host)
        target = TARGET.replace('"inc"', '"scale"').replace('  { name = "n", dtype = "int32", value = "n" },\n', "")
        (tmp_path / "k.toml").write_text(target.partition("launch")[0])
        return tmp_path / "k.toml"

    return write


@pytest.mark.parametrize(
    ("host", "above", "condition", "expected"),
    [
        ("", "", (), "def scale(n, BLOCK=256)"),
        ("kernel = scale(4096)\n", "", (), "kernel = scale(4096, BLOCK=256)"),
        ("kernel = scale(4096)\n", "@tilelang.autotune(configs=[{'BLOCK': 64}])", (), '[{"BLOCK": 256}]'),
        ("def f(m):\n    return scale(m, 64)\n", "", ["n > 9"], "if m > 9:\n        return scale(m, 256)\n    else:"),
    ],
)
def test_a_tilelang_program_is_edited(tilelang, tmp_path, host, above, condition, expected):
    apply(tilelang(host, above), condition, BLOCK=256)
    assert expected in (tmp_path / "k.py").read_text()


def test_a_tilelang_rewrite_keeps_the_outputs_that_the_callers_expect(tilelang, tmp_path):
    text = '"""mctl\nkernel = "scale"\nparams = { BLOCK = [32] }\n"""\n' + SCALE.format(above="", options="")
    written(rewritten(tilelang("def f(x):\n    return scale(len(x))(x)\n"), text, BLOCK=32))
    found = (tmp_path / "k.py").read_text()
    assert "@tilelang.jit(out_idx=[-1])\ndef scale_tuned(" in found
    assert "return scale_tuned(n=n, BLOCK=32)" in found
    assert "return build_scale_tuned(len(x))(x)" in found


ORDINARY = {
    "add": (lambda path: apply(path, BLOCK=256, num_warps=2), "count, BLOCK=256, num_warps=2)"),
    "add, guarded": (lambda path: apply(path, ["n % 2 == 0"], BLOCK=256), "if count % 2 == 0:"),
    "softmax": (lambda path: apply(path, WIDTH=2048, num_warps=4, num_stages=1), "if width == 1024:"),
    "matmul": (lambda path: apply(path, BM=32, BN=32), '[*configurations(), triton.Config({"BM": 32, "BN": 32'),
    "matmul, guarded": (lambda path: apply(path, ["K % 32 == 0"], BM=32), "(product.fn.fn)[grid]("),
    "layer_norm": (lambda path: apply(path, num_warps=2), "if block == 1024:"),
    "layer_norm, rewritten": (
        lambda path: written(rewritten(path, NO_STRIDE, ["N <= 1024"], WIDTH=1024)),
        "rows.stride(0) == N",
    ),
}


@pytest.fixture(params=ORDINARY)
def ordinary(request, tmp_path):
    """A program's file, what patches it, and a piece of the result."""
    stem = request.param.partition(",")[0]
    for suffix in (".py", ".toml"):
        shutil.copy(PROGRAMS / f"{stem}{suffix}", tmp_path)
    patch, piece = ORDINARY[request.param]
    return tmp_path / f"{stem}.py", lambda: patch(tmp_path / f"{stem}.toml"), piece


def test_the_patch_of_an_ordinary_program_is_finished(ordinary):
    source, patch, piece = ordinary
    patch()
    assert piece in source.read_text()


@pytest.mark.gpu
def test_an_ordinary_program_is_right_before_and_after(ordinary):
    require_gpu(), pytest.importorskip("torch")
    source, patch, _ = ordinary
    check = [sys.executable, "-c", f"import {source.stem}; {source.stem}.check('cuda')"]
    subprocess.run(check, cwd=source.parent, check=True)
    patch()
    subprocess.run(check, cwd=source.parent, check=True)


@pytest.mark.parametrize(
    ("more", "bypasses"),
    [("", False), ("    hand_over(inc)\n", True)],
)
def test_a_programs_patch_leaves_nothing_to_tune_at_run_time(program, tmp_path, more, bypasses):
    target = TARGET + 'program = { run = ["python", "k.py"] }\n'
    apply(program(f"{RUN}    inc[{BY_META}](x, y, n)\n{more}", autotune(1024, 64), target=target), BLOCK=256)
    text = (tmp_path / "k.py").read_text()
    assert ("inc.fn[" in text, text.count("Config(")) == (bypasses, 2 if bypasses else 1)
    assert ("BLOCK=256" if bypasses else '{"BLOCK": 256}') in text


def test_a_programs_champion_joins_the_list_where_it_can_neither_replace_nor_bypass_it(program, tmp_path):
    target = TARGET + 'program = { run = ["python", "k.py"] }\n'
    host = f"{RUN}    inc[{BY_META}](x, y, n)\n    hand_over(inc)\n    return inc.best_config\n"
    apply(program(host, autotune(1024, 64), target=target), BLOCK=256)
    assert (tmp_path / "k.py").read_text().count("Config(") == 3
