"""The data folder, and the keys that describe a captured launch."""

import shutil
import subprocess
import tomllib

import numpy as np
import pytest

from mctl.agent.tools.workspace import Workspace
from mctl.cli.wiring import LocalBackend, target_kinds
from mctl.control.project.project import Project
from mctl.control.task.settings import Settings
from mctl.kernels.dtypes import DTYPES
from mctl.kernels.expr import ExpressionError
from mctl.kernels.gpu.hostdata import HostData
from mctl.kernels.load.rewrite import read_rewritten
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.expected_launch import calls
from mctl.kernels.patch.target_file import TargetText
from mctl.kernels.target.captured import MANIFEST, bytes_needed, read_manifest, store, with_outputs
from mctl.records.device import Problem
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from support.captures import buffer, captured_shape
from support.targets import VECTORS, write_target

CAPTURE = 'capture = "k.data"'
MAP = 'tensor_map = { buffer = "x", data_type = 7, sizes = ["n"], box = ["4 * V"] }'


def shape_of(folder, n, dtype="float32"):
    return captured_shape(folder, {"n": n}, {"x": ((np.arange(n) + n) % 97).astype(DTYPES[dtype].numpy)})


def initial(path):
    target = read_target(path)
    unchecked = {"reference": None, "scripts": {}, "rtol": None, "atol": None, "l2": "cold", "launch_seconds": 1}
    host = HostData(Problem(file=path, cases=target.cases, **unchecked))
    return [host.initial(case.buffers[0], case, {}, 0) for case in target.cases]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e5m2", "int64"])
def test_a_shape_gets_its_own_data_uncopied_or_else_the_nearest_that_is_larger(tmp_path, dtype):
    shapes = [shape_of(tmp_path, n, dtype) for n in (10, 200, 1000)]
    store(tmp_path / "k.data", shapes)
    assert bytes_needed(shapes) == 1210 * DTYPES[dtype].size
    sizes = "[{ n = 200 }, { n = 12 }, { n = 1500 }]"
    own, cut, repeated = initial(write_target(tmp_path, "", args=buffer("x", dtype=dtype), top=CAPTURE, shapes=sizes))
    expected = {n: ((np.arange(n) + n) % 97).astype(DTYPES[dtype].numpy) for n in (200, 1000)}
    assert (own.tobytes(), own.dtype, own.flags.owndata) == (expected[200].tobytes(), DTYPES[dtype].numpy, False)
    assert cut.tobytes() == expected[200][:12].tobytes()
    assert repeated.tobytes() == np.resize(expected[1000], 1500).tobytes()


def test_a_folder_is_replaced_whole_and_git_ignores_it(tmp_path):
    project = tmp_path / "project"
    store(project / "k.data", [shape_of(tmp_path, 10), shape_of(tmp_path, 20)])
    store(project / "k.data", [shape_of(tmp_path, 30)])
    short = shape_of(tmp_path, 40)
    short.regions["x"].memory.before.write_bytes(b"cut off")
    with pytest.raises(InputError, match="the copy of `x` is missing, or shorter"):
        store(project / "k.data", [shape_of(tmp_path, 50), short])
    assert [each.sizes for each in read_manifest(project / "k.data").shapes] == [{"n": 30}]
    assert sorted(each.name for each in project.rglob("*")) == [".gitignore", "0-0-x.npy", "k.data", MANIFEST]
    if shutil.which("git"):
        subprocess.run(["git", "init", "-q"], cwd=project, check=True)
        assert subprocess.check_output(["git", "status", "--porcelain"], cwd=project) == b""


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_folder_with_a_file_of_the_users_is_left_alone(tmp_path, was_ours):
    folder, shapes = tmp_path / "k.data", [shape_of(tmp_path, 10)]
    store(folder, shapes) if was_ours else folder.mkdir()
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="mctl did not put there" if was_ours else "no data folder that mctl made"):
        store(folder, shapes)
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_clone_can_be_compiled_and_is_told_how_to_get_its_data(tmp_path):
    path = write_target(tmp_path, "", args=buffer("x") + buffer("y", "inout"), top=CAPTURE)
    project = Project(tmp_path, Settings(), LocalBackend(), target_kinds)
    assert project.plan(TaskRequest(target=str(path), objective="registers")).evidence == "compile_only"
    with pytest.raises(InputError, match=r"capture: .*k\.data holds no captured data") as refusal:
        project.plan(TaskRequest(target=str(path)))
    assert "mctl init -- COMMAND" in refusal.value.fix


def test_no_file_tool_shows_the_data_even_where_it_looks_like_text(tmp_path):
    project = tmp_path / "project"
    store(project / "k.data", [captured_shape(tmp_path, {}, {"x": np.frombuffer(b"a private letter", np.uint8)})])
    (project / "link.txt").symlink_to(project / "k.data/0-0-x.npy")
    (project / "k.cu").write_text("// a private kernel")
    workspace = Workspace(project)
    assert [workspace.name(each) for each in workspace.files(".", "*")] == ["k.cu"]
    assert [workspace.name(path) for path, *_ in workspace.search("private", ".", "*")] == ["k.cu"]
    for name in ("k.data", "k.data/0-0-x.npy", f"k.data/{MANIFEST}", "link.txt"):
        with pytest.raises(InputError, match="copied from a program"):
            workspace.read(name)


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ('dtype = "float32", shape = [1], init = "captured"', "no folder is named"),
        ('dtype = "float32", view = "z"', r"args\[2\].view: `z` is no buffer"),
        ('dtype = "float32", view = "n"', "`n` is no buffer"),
        ('dtype = "float64", view = "x", start = 501', "starts 4008 bytes into `x`, which has 4000"),
        ('dtype = "float32", view = "x", start = "V"', "start: depends on the parameter `V`"),
        ('dtype = "float32", view = "x", role = "out"', "has both `view` and `role`"),
        ('dtype = "float32", shape = [1], start = 1', "has `start`, and no `view`"),
        ("null = true, shape = [1]", "has both `null` and `shape`"),
        ('dtype = "int32", value = 1, passed = false', "is not passed, and is no buffer"),
        (f"fields = [{buffer('f', more=', passed = false')}]", "only an entry of `args` itself"),
        (MAP.replace('["4 * V"]', "[4, 4]"), "do not agree with its 1 `sizes`"),
        (MAP.replace("4 * V", "3"), "12 bytes, which is no multiple of 16"),
        (MAP.replace("4 * V", "W"), "tensor_map.box: unknown name `W`"),
    ],
)
def test_a_mistake_is_named_at_its_key(tmp_path, entry, problem):
    with pytest.raises(InputError, match=problem):
        read_target(write_target(tmp_path, "", "V = [1, 2]", args=f'{VECTORS} {{ name = "p", {entry} }},'))


def test_a_tensor_map_follows_a_parameter_and_lies_at_64_bytes_in_a_struct(tmp_path):
    fields = f'{{ name = "k", dtype = "int32", value = 1 }}, {{ name = "m", {MAP} }}, {{ name = "z", null = true }}'
    args = VECTORS.replace('["n"] }', '["n"], passed = false }') + f'{{ name = "p", fields = [{fields}] }},'
    target = read_target(write_target(tmp_path, "", "V = [1, 2, 65]", args=args))
    (launch,) = target.launches({"V": 2})
    y, struct, n = launch.arguments
    assert ([each.offset for each in struct.members], struct.size_bytes) == ([0, 64, 192], 256)
    assert (y.members[0].name, n.members[0].name, launch.pointers[0].layout.box) == ("y", "n", (8,))
    assert target.unused() == []
    assert ("m", "4 * V") in [(name, each.text) for name, each in next(calls(target)).packed]
    with pytest.raises(ExpressionError, match="from 1 to 256"):
        target.launches({"V": 65})
    # A rewrite with parameters of its own is given the baseline's descriptor.
    rewrite = read_rewritten(
        target, tmp_path / "k.cu", {"params": {"U": [1]}, **{k: target.tables[k] for k in ("kernel", "launch")}}
    )
    assert rewrite.launches(rewrite.baseline)[0].pointers[0].layout.box == (4,)


def test_what_ledgers_hash_of_an_ordinary_target_has_none_of_the_new_fields(tmp_path):
    target = read_target(write_target(tmp_path, ""))
    hashed = target.description + repr(target.launches(target.baseline)) + repr(target.file.args)
    assert [word for word in ("offset_bytes", "exact=", "pointers=", "view=", "passed=") if word in hashed] == []


def test_a_renamed_kernel_keeps_its_folder_and_its_buffers(tmp_path):
    fields = f'{{ name = "v", dtype = "float32", view = "x" }}, {{ name = "m", {MAP} }}'
    path = write_target(tmp_path, "", args=f'{buffer("x")} {{ name = "p", fields = [{fields}] }},', top=CAPTURE)
    file = TargetText(path.read_text())
    file.rename({"k": "k_tuned", "V": "K_V", "x": "x_tuned"})
    tables = tomllib.loads(file.text)
    view, descriptor = tables["args"][1]["fields"]
    assert (tables["kernel"], tables["capture"], view["view"]) == ("k_tuned", "k.data", "x")
    assert (descriptor["tensor_map"]["buffer"], descriptor["tensor_map"]["box"]) == ("x", ["4 * K_V"])


def test_buffers_are_made_outputs_at_any_depth():
    text = f'args = [\n  {buffer("x")}  # kept\n  {{ name = "p", fields = [{{ name = "y", shape = [1] }}] }},\n]\n'
    changed = with_outputs(text, ["y"])
    x, struct = tomllib.loads(changed)["args"]
    assert (x["role"], struct["fields"][0]["role"], "# kept" in changed) == ("in", "inout", True)


@pytest.mark.parametrize(("top", "rivals"), [(CAPTURE, ()), ("", ({"T": 32},))])
def test_a_launch_elsewhere_is_no_rival_for_the_one_that_was_captured(tmp_path, top, rivals):
    store(tmp_path / "k.data", [shape_of(tmp_path, 1000)])
    args = buffer("x") + VECTORS.splitlines()[2] if top else VECTORS
    path = write_target(tmp_path, "y[i] = x[i];", "T = [32, 64]", args=args, top=top, tables="[baseline]\nT = 64")
    path.write_text(path.read_text().replace("n, 128", "n, T").replace("[128]", '["T"]'))
    launches = (f"void with{t}(float* x, int n) {{ k<<<(n + {t - 1}) / {t}, {t}>>>(x, x, n); }}\n" for t in (64, 32))
    (tmp_path / "k.cu").write_text((tmp_path / "k.cu").read_text() + "".join(launches))
    assert read_target(path).also_shipped == rivals
