"""The value that a repository ships is the baseline, and the place that `apply` edits."""

import shutil
from contextlib import closing

import pytest

from mctl.control.apply.command_patch import command_patch
from mctl.control.benches.command import CommandBench
from mctl.kernels.command.reader import read_command_target
from mctl.records.base import now
from mctl.records.plan import TaskRequest
from mctl.records.task import Task
from support.commands import write_commands
from support.simulated import Simulated
from support.targets import run_task

GUARDED = "#ifndef V\n#define V {}\n#endif\n"
RULE = "bench: k.cu\n\tnvcc $(FLAGS) -o bench k.cu\n"
NO_BUILD = {"build": None}


def target_with(folder, files, **keys):
    path = write_commands(folder, params="V = [1, 2, 4, 16]", **keys)
    (folder / "Makefile").unlink()
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text.encode("latin-1"))
    return read_command_target(path)


@pytest.mark.parametrize(
    ("files", "keys"),
    [
        ({"Makefile": "\xef\xbb\xbf# caf\xe9\r\nV\t?= <> # tuned\r\nVV = 4\r\n"}, {}),
        ({"Makefile": "-include site.mk\nV ?= 1\n", "site.mk": "V := <>\n"}, {}),
        ({"Makefile": "ifdef DEBUG\nV = 1\nelse\nV = <>\nendif\n"}, {}),
        ({"src/Makefile": "TILE = <>\n"}, {"build": ["sh", "-c", "cd . && make -C src TILE={V}"]}),
        ({"Makefile": f"FLAGS = -DV=<>\n{RULE}", "k.cu": GUARDED.format(1)}, {"build": ["make", "FLAGS=-DV={V}"]}),
        ({"Makefile": f"FLAGS = -O3 -DV=<>\n{RULE}", "k.cu": GUARDED.format(1)}, {"build": ["make"]}),
        ({"k.cu": GUARDED.format("<>u").replace("V", "TILE")}, {"build": ["nvcc", "-DTILE={V}", "k.cu"]}),
        ({"CMakeLists.txt": 'set(V "<>" CACHE STRING "")\n'}, {"build": ["sh", "-c", "cmake -B b -DV={V} && make"]}),
        ({"go.sh": "# ${1:-9}\nv=${1:-<>}\n"}, NO_BUILD | {"run": ["sh", "go.sh", "{V}"]}),
        ({"go.sh": ". ./my.conf\nv=${1:-$T}\n", "my.conf": "T=<>\n"}, NO_BUILD | {"run": ["sh", "go.sh", "{V}"]}),
        ({"go.sh": ': "${T:=<>}"\n'}, NO_BUILD | {"run": ["env", "T={V}", "./go.sh"]}),
        ({"b.py": "add_argument('--t', type=int, default=<>)"}, NO_BUILD | {"run": ["python3", "b.py", "--t={V}"]}),
        ({"m.c": "int t = argc > 1 ? atoi(argv[1]) : <>;"}, {"build": ["make"], "run": ["./m", "{V}"]}),
        ({"m.c": "int t = <>;\nif (argc > 1) t = atoi(argv[1]);"}, {"build": ["make"], "run": ["./m", "{V}"]}),
        ({"Makefile": "run:\n\t./m -n 4 -t <>\n"}, {"build": ["make"], "run": ["./m", "-t", "{V}"]}),
        ({"Makefile": "T = <>\nrun:\n\t./m $(T)\n"}, {"build": ["make"], "run": ["./m", "{V}"]}),
    ],
)
def test_the_shipped_value_is_found_and_only_it_is_edited(tmp_path, files, keys):
    target = target_with(tmp_path, {name: text.replace("<>", "4") for name, text in files.items()}, **keys)
    assert (target.baseline, target.also_shipped) == ({"V": 4}, ())
    patch = command_patch(tmp_path, target, {"V": 4}, {"V": 16})
    expected = {
        tmp_path / name: text.replace("<>", "16").encode("latin-1") for name, text in files.items() if "<>" in text
    }
    assert ({change.path: change.after for change in patch.changes}, patch.to_do) == (expected, ())


@pytest.mark.parametrize(
    ("files", "keys", "missing"),
    [
        ({"go.sh": "echo $1"}, NO_BUILD | {"run": ["sh", "go.sh", "{V}"]}, "Pass V=16 wherever"),
        ({"Makefile": "V = $(shell nproc)\n"}, {}, "Set V=16 in Makefile"),
        ({"Makefile": "WARPS = 4\nV = $(WARPS)\n"}, {}, "Set V=16 in Makefile"),
        ({"Makefile": "V = 4\n"}, {"run": ["./bench", "{V}"]}, "Pass V=16 wherever"),
        ({"all.sh": "./m 1\n./m 4\n"}, {"build": ["make"], "run": ["./m", "{V}"]}, "Set V=16 in all.sh"),
    ],
)
def test_a_value_with_no_single_place_is_left_to_do(tmp_path, files, keys, missing):
    target = target_with(tmp_path, files, tables="[baseline]\nV = 4", **keys)
    (to_do,) = command_patch(tmp_path, target, {"V": 4}, {"V": 16}).to_do
    assert to_do.startswith(missing)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(("values", "verdict"), [("[1, 2, 3]", "same"), ("[1, 4]", "improved")])
def test_a_gain_is_claimed_only_over_what_the_makefile_holds(tmp_path, values, verdict):
    target = write_commands(tmp_path, params=f"V = {values}", tables="[baseline]\nV = 1")
    makefile = tmp_path / "Makefile"
    makefile.write_text(makefile.read_text().replace("V ?= 1", "V ?= 3"))
    handoff = run_task(Simulated(), target).handoff
    assert (handoff.verdict, handoff.baseline.score) == (verdict, 700)


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(("stated", "fastest", "score"), [(0, 1, 900), (2, 2, 800)])
def test_the_faster_of_the_stated_and_the_held_value_is_shipped(tmp_path, project, stated, fastest, score):
    request = TaskRequest(target=str(write_commands(tmp_path, tables=f"[baseline]\nV = {stated}")))
    task = Task(id="1", created_at=now(), started_by="a test", request=request, plan=project.plan(request))
    with closing(CommandBench(task, Simulated())) as bench:
        bench.preflight()
        baseline = bench.score_baseline()
        assert (baseline.outcome.score, baseline.params) == (score, {"V": fastest})
