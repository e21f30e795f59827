"""The hook in a program's own Python, and the targets that are drafted from what it reports."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from mctl.cli.wiring import open_project
from mctl.control.project.init import TargetDrafter
from mctl.control.project.replay import Replayer
from mctl.kernels.capture.observer import Observer, Program
from mctl.kernels.capture.triton.times import Reported, timed
from mctl.kernels.capture.triton.watcher import (
    as_called,
    captured_call,
    hook_variables,
    library_of,
    surveyed_calls,
    unless_hidden,
)
from mctl.kernels.compile.cache import CubinCache
from mctl.kernels.compile.pool import CompilerPool
from mctl.kernels.draft.blanks import with_stand_ins
from mctl.kernels.draft.triton.captured import draft_captured
from mctl.kernels.draft.triton.regions import regions_of
from mctl.kernels.languages import toolchain_named
from mctl.kernels.load.target import read_target
from mctl.kernels.patch.python.parameters import python_patch
from mctl.records.capture import SeenLaunch, TritonCall
from mctl.records.errors import InputError
from mctl.records.program import KernelShare, ProgramProfile
from support.backends import require_gpu
from support.host_descriptors import HOOKED, write_product

pytest.importorskip("triton")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("g++"), reason="an Observer needs g++")]
PROGRAMS = Path(__file__).parent / "programs"
LIMIT = 10**6
WHOLE_RUN = ProgramProfile.model_construct(ending="exited", exit_status=0)


def run(project, words, wanted=(), most_bytes=LIMIT, environment=None, spoil=lambda folder: None):
    folder = Path(tempfile.mkdtemp(dir=project.parent))
    variables = hook_variables(folder, environment or {}, wanted, most_bytes)
    spoil(folder)
    done = subprocess.run([sys.executable, *words], cwd=project, env=os.environ | variables, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return folder, done.stdout.decode()


class Watched:
    def __init__(self, project):
        self.project = project
        observer = Observer(project.parent / "runs")
        program = Program([sys.executable, "triton_kernels.py", "odd"], project, 120, quiet=True)
        survey = observer.survey(program, project)
        self.surveyed = [each.replace(time_ms=each.count) for each in survey.launches]
        capture = observer.capture(program, project, self.surveyed, LIMIT)
        self.output, self.second_output, self.captured = survey.output, capture.output, capture.launches

    def of(self, symbol):
        return [each for each in self.captured if each.symbol == symbol]

    def draft(self, symbol, count=2):
        path, source = self.project / f"{symbol}.toml", self.project / "triton_kernels.py"
        launches = self.of(symbol)[:count]
        draft = draft_captured(launches, launches, source, self.project, path, None)
        path.write_text(draft.text)
        tables = tomllib.loads(draft.text)
        return draft, tables | {"args": {each.pop("name"): each for each in tables["args"]}}, read_target(path)


@pytest.fixture(scope="module")
def watched(tmp_path_factory, cache_home):
    project = tmp_path_factory.mktemp("watched") / "project"
    project.mkdir()
    for name in ("cpu_triton.py", "triton_kernels.py"):
        shutil.copy(PROGRAMS / name, project)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache_home))
        return Watched(project)


def test_the_program_does_the_same_with_a_hook_that_cannot_write(watched):
    def spoil(folder):
        hook = folder / "python/_mctl_hook/journal.py"
        hook.write_text(hook.read_text().replace('f"triton-{os.getpid()}.jsonl"', '"absent/file"'))

    folder, output = run(watched.project, ["triton_kernels.py", "odd"], spoil=spoil)
    assert output == watched.output == watched.second_output
    assert "calls of the grid: 1" in output
    assert not surveyed_calls(folder, watched.project)


def test_the_hook_runs_the_sitecustomize_that_it_hides_and_imports_nothing(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "sitecustomize.py").write_text("mine = 1")
    code = "import sys, sitecustomize as s; print(s.mine, [m for m in sys.modules if 'triton' in m or '_hook' in m])"
    assert run(project, ["-c", code], environment={"PYTHONPATH": str(project)})[1] == "1 []\n"


@pytest.mark.versions
def test_the_autotuners_own_launches_are_not_the_programs(watched):
    square, wide = watched.of("doubled")
    assert (square.count, wide.count, square.grid) == (2, 1, (2, 2, 1))
    assert (square.call.arguments["BM"], square.call.options["num_warps"], square.call.computed) == (32, 4, ("EVEN",))
    assert [each["BM"] for each in square.call.configurations] == [16, 32]


@pytest.mark.versions
def test_an_autotuned_kernel_becomes_a_target_with_its_data(watched):
    draft, tables, target = watched.draft("doubled")
    args = tables["args"]
    assert tables["shapes"] == [{"M": 64, "N": 64, "weight": 0.667}, {"M": 40, "N": 96, "weight": 0.333}]
    assert args["y"] == {"dtype": "float32", "shape": ["M", "N"], "role": "out"}
    assert (args["total"]["role"], args["bias"], args["pitch"]["value"]) == ("inout", {"null": True}, "N")
    assert tables["launch"]["grid"] == ["ceil_div(M, BM)", "ceil_div(N, BN)"]
    assert target.baseline == {"MODE": "", "BM": 32, "BN": 32, "num_warps": 4, "num_stages": 3}
    assert target.also_shipped == (target.baseline | {"BM": 16, "num_warps": 2},)
    x, y, total = (draft.shapes[1].regions[name].memory for name in ("x", "y", "total"))
    assert x.after is None
    assert set(np.fromfile(y.before, "float32")) == {99}
    assert np.array_equal(np.fromfile(y.after, "float32"), 2 * np.fromfile(x.before, "float32"))
    assert np.fromfile(total.before, "float32") == 0
    assert regions_of(target, watched.of("doubled")[1]) == draft.shapes[1]
    with pytest.raises(InputError, match="none of the sizes"):
        regions_of(target, watched.of("gated")[0])


def test_halves_of_one_tensor_are_views_and_a_rounded_size_is_derived(watched):
    _, tables, target = watched.draft("gated")
    args = tables["args"]
    assert args["value"] == {"dtype": "float32", "view": "gate_storage", "start": "width"}
    assert args["row_stride"]["value"] == "2 * width"
    assert [case.buffers[-1].shape for case in target.cases] == [(1600,), (2400,)]
    assert (tables["derived"], tables["launch"]["grid"]) == ({"BLOCK": "next_power_of_2(width)"}, ["rows"])
    assert "BLOCK" not in tables["params"]


def test_a_tile_stays_if_the_grid_or_a_buffer_would_not_follow_it(watched):
    assert watched.draft("shifted", 1)[1]["params"]["BLOCK"] == [128]
    assert len(watched.draft("block_sums", 1)[2].space.values.get("BLOCK", [256])) == 1


def test_a_grid_that_cannot_be_read_is_fitted(watched):
    _, tables, _ = watched.draft("filled", 1)
    assert tables["launch"]["grid"] == ["ceil_div(n, BLOCK)"]
    assert {256, 512, 1024} <= set(tables["params"]["BLOCK"])


def test_a_target_names_the_programs_python_unless_that_is_mctls_own(watched, monkeypatch):
    monkeypatch.delenv("MCTL_PYTHON", raising=False)
    launch, path = watched.captured[0], watched.project / "k.toml"
    assert launch.call.python == Path(sys.executable)
    inside = watched.project / "gpu/bin/python"
    for python, stated in ((sys.executable, None), (inside, "gpu/bin/python"), ("/opt/bin/python",) * 2):
        own = [launch.replace(call=launch.call.replace(python=Path(python)))]
        text = draft_captured(own, own, launch.call.file, watched.project, path, None).text
        assert tomllib.loads(text).get("python") == stated
        assert read_target(path, tables=tomllib.loads(text)).python == (str(python) if stated else "")


def test_an_unaligned_tensor_is_compiled_as_the_program_got_it(watched, tmp_path):
    _, tables, _ = watched.draft("shifted", 1)
    assert tables["args"]["x"] == tables["args"]["y"] == {"dtype": "float32", "view": "x_storage", "start": 1}
    assert tables["args"]["x_storage"]["role"] == "inout"
    with closing(CompilerPool(CubinCache(tmp_path / "cubins"), toolchain_named, slots=1)) as pool:
        for target in (watched.draft("shifted", 1)[2], watched.draft("doubled")[2]):
            build = pool.compile(target.job(target.baseline, target.snapshot(tmp_path), "sm_90"), 120)
            assert build.binary, build.log
            launch = target.candidate(target.baseline, build, with_reference=False).launches[0]
            assert launch.grid == watched.of(target.file.kernel)[0].grid
            assert [each.offset_bytes for each in launch.pointers if each.buffer] in ([4, 4], [])


def test_a_launch_of_a_warmed_up_kernel_is_seen(watched):
    (launch,) = (each for each in watched.of("filled") if each.call.arguments["n"] == 77)
    assert (launch.call.options["num_warps"], launch.memory[0].before.stat().st_size) == (8, 308)


def test_a_launch_with_random_sizes_is_found_by_its_position(watched):
    launch = watched.of("shifted")[1]
    assert [each.before.stat().st_size for each in launch.memory] == [4 * launch.call.arguments["n"]] * 2


def test_a_later_launch_with_the_same_sizes_can_be_asked_for(watched):
    wanted = watched.surveyed[0].replace(position=1)
    folder, _ = run(watched.project, ["triton_kernels.py"], [wanted])
    launch = captured_call(folder, watched.project, wanted, LIMIT, WHOLE_RUN)
    assert (launch.symbol, launch.position, launch.obstacle) == ("doubled", 1, None)
    assert [bool(each.before and not each.untuned) for each in launch.memory] == [True] * 3


def test_what_cannot_be_copied_says_why(watched):
    assert "`sizes` is a tuple" in watched.of("paired")[0].obstacle.problem
    assert "CUDA graph" in watched.of("block_sums")[1].obstacle.problem
    with pytest.raises(InputError, match="is a tuple"):
        watched.draft("paired")


def test_nothing_is_copied_beyond_the_limit(watched):
    wanted = watched.surveyed[0]
    folder, _ = run(watched.project, ["triton_kernels.py"], [wanted], most_bytes=1000)
    assert "the limit is 1,000" in captured_call(folder, watched.project, wanted, 1000, WHOLE_RUN).obstacle.problem
    assert not list(folder.glob("*/*.before"))


def test_installed_kernels_are_a_librarys(tmp_path):
    assert library_of(tmp_path / ".venv/lib/python3.12/site-packages/fast/ops.py", tmp_path) == "fast"
    assert library_of(tmp_path / "elsewhere.py", tmp_path / "project") == "elsewhere"
    assert library_of(tmp_path / "src/fast/ops.py", tmp_path) is None


def test_a_call_takes_the_mean_time_of_the_launches_that_look_like_it():
    def seen(key, count, time_ms, n, grid=(4, 1, 1), symbol="k"):
        parameters = (bytes(8), n.to_bytes(4, "little"))
        sizes = {"grid": grid, "block": (128, 1, 1), "shared_bytes": 0}
        return SeenLaunch(symbol=symbol, key=key, count=count, time_ms=time_ms, parameters=parameters, **sizes)

    call = TritonCall.model_construct(configurations=({"B": 1}, {"B": 2}))
    calls = [Reported(seen(f"call {n}", 3, 0, n).replace(call=call), [None, n]) for n in (7, 9)]
    tried = seen("tried", 500, 900, 7, grid=(8, 1, 1))
    launches = timed(calls, [tried, seen("a", 100, 100, 7), seen("b", 100, 200, 9), seen("c", 1, 4, 1, symbol="other")])
    assert [(each.key, each.time_ms) for each in launches] == [("call 9", 6), ("c", 4), ("call 7", 3)]


def test_the_profile_leaves_out_what_the_autotuner_tried_and_names_what_the_hook_missed(watched):
    def share(symbol):
        numbers = {"share": 0.5, "time_ms": 97.0, "launches": 500, "graph_launches": 0, "sizes": 4}
        return KernelShare(name=symbol, symbol=symbol, sources=("triton_kernels.py:1",), library=None, **numbers)

    profile = WHOLE_RUN.replace(kernels=(share("doubled"), share("missed")))
    kernels = as_called(profile, watched.surveyed, watched.project).kernels
    assert [(each.symbol, each.share, each.launches) for each in kernels] == [
        ("missed", 0.97, 500),
        ("doubled", 0.03, 3),
    ]
    missed = watched.surveyed[0].replace(symbol="missed", call=None)
    assert "was not seen" in unless_hidden(missed, profile).obstacle.problem
    assert not unless_hidden(watched.of("doubled")[0], profile).obstacle


def test_a_source_alone_gives_a_draft_whose_blanks_are_the_types_and_the_sizes(watched):
    source = watched.project / "triton_kernels.py"
    with pytest.raises(InputError, match="has 6 kernels"):
        TargetDrafter(open_project(watched.project), source, None, None)
    draft = TargetDrafter(open_project(watched.project), source, "shifted", None).draft(pytest.fail)
    assert (draft.check, draft.blanks[:2]) == ("not_run", ("args.x.dtype", "args.y.dtype"))
    tables = tomllib.loads(draft.text)
    assert (tables["args"][0]["shape"], tables["args"][1]["role"]) == (["n"], "out")
    target = read_target(draft.path, tables=with_stand_ins(tables))
    assert target.baseline == {"BLOCK": 128, "num_warps": 4, "num_stages": 3}
    assert target.launches(target.baseline)[0].grid == (1, 1, 1)


def test_a_drafted_target_can_be_applied(watched):
    target = watched.draft("gated")[2]
    patch = python_patch(watched.project, target, target.baseline | {"num_warps": 8}, (), target.baseline)
    assert not patch.to_do
    assert b"BLOCK=triton.next_power_of_2(width), num_warps=8)" in patch.changes[0].after


@pytest.mark.gpu
def test_on_a_gpu_each_kernel_is_timed_captured_and_replayed(tmp_path):
    require_gpu()
    if not importlib.util.find_spec("torch"):
        pytest.skip("the program needs torch")
    (project := tmp_path / "project").mkdir()
    source = Path(shutil.copy(PROGRAMS / "triton_kernels.py", project))
    (project / "cpu_triton.py").write_text(
        "import torch\ntorch.set_default_device('cuda')\n"
        "torch.Tensor.array = property(lambda self: self)\nEFFECTS, GRIDS = {}, []\n"
    )
    observer, program = Observer(tmp_path / "runs"), Program([sys.executable, source.name], project, 120, quiet=True)
    survey = observer.survey(program, project)
    assert survey.profile.exit_status == 0, survey.output
    wanted = [each for each in survey.launches if each.call]
    assert len(wanted) == 7
    assert all(each.time_ms > 0 for each in wanted)
    assert [each.launches for each in survey.profile.kernels if each.symbol == "doubled"] == [3]
    captured = observer.capture(program, project, wanted, LIMIT).launches
    with closing(Replayer(open_project(project))) as replayer:
        for symbol in {each.symbol for each in wanted}:
            own, path = [each for each in captured if each.symbol == symbol], project / f"{symbol}.toml"
            draft = draft_captured(own, own, source, project, path, None)
            path.write_text(draft.text)
            found = replayer.replay(read_target(path), draft.shapes).measurement
            assert found.status == "ok", (symbol, found.detail)


DESCRIBED = """
import cpu_triton, torch
from triton.tools.tensor_descriptor import TensorDescriptor
TensorDescriptor.__post_init__ = lambda _: None  # It asks for more of torch than the stand-in has.
from k import run
run(torch.rand(256, 192), torch.rand(192, 96), torch.empty((256, 96)), 256, 96, 192)
"""


@pytest.mark.parametrize("is_autotuned", [False, True])
def test_a_descriptor_is_captured_with_the_formula_of_its_block(tmp_path, is_autotuned):
    (project := tmp_path / "project").mkdir()
    shutil.copy(PROGRAMS / "cpu_triton.py", project)
    write_product(project, *([HOOKED % 'nargs["BN"]', ""] if is_autotuned else ["", ", BM=rows, BN=columns"]))
    text = (project / "k.py").read_text().replace("    a, b = T", "    rows, columns = 64, 32\n    a, b = T")
    named = text.replace("x, [64,", "x, [rows,").replace("y, [64, 32", "y, [64, columns")
    (project / "k.py").write_text(text if is_autotuned else named.replace("z, [64, 32", "z, [rows, columns"))
    (project / "main.py").write_text(DESCRIBED)
    (seen,) = (each.launch for each in surveyed_calls(run(project, ["main.py"])[0], project))
    launch = captured_call(run(project, ["main.py"], [seen])[0], project, seen, LIMIT, WHOLE_RUN)
    draft = draft_captured([launch], [launch], project / "k.py", project, project / "new.toml", None)
    tables = tomllib.loads(draft.text)
    a, b, c, _ = tables["args"]
    assert [each["descriptor"]["block"] for each in (a, b, c)] == [["BM", 64], [64, "BN"], ["BM", "BN"]]
    assert (c["role"], len(tables["params"]["BN"]) > 1) == ("out", True), draft.text
    assert np.fromfile(draft.shapes[0].regions["b"].memory.before, "float32").size == 192 * 96
