import csv
import io
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from mctl.control.export.base import without_paths
from mctl.control.export.trials import cell
from support.backends import GpuBackend
from support.simulated import Simulated
from support.targets import run_task, write_target


@pytest.fixture
def measured(tmp_path):
    (folder := tmp_path / "a privé folder").mkdir()
    tables = '[options]\nstatus = ["--maxrregcount=32"]\n[baseline]\nstatus = "--maxrregcount=32"'
    target = write_target(folder, "y[i] = V;", "V = [0, -1, 1, 2]", tables=tables)

    def error(v):
        return f"=cmd {folder}/k.cu(3): error: see /opt/someone/include/x.h" if v == 2 else None

    return run_task(Simulated(lambda v: 1 + v / 4, error=error), target)


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "-O3", "@SUM(A1)", "\tx", "\rx", "  =1"])
def test_text_cannot_be_a_formula(text):
    assert cell(text) == f"'{text}"


@pytest.mark.versions
def test_csv_has_every_trial_and_keeps_numbers(measured, mctl):
    rows = {row["V"]: row for row in csv.DictReader(io.StringIO(mctl(measured.project, "export", "csv", "-")))}
    assert {v: row["status"] for v, row in rows.items()} == {"0": "ok", "-1": "ok", "1": "ok", "2": "compile_failed"}
    assert (float(rows["-1"]["time_ms"]), rows["-1"]["evidence"]) == (0.75, "measured")
    assert rows["-1"]["param_status"] == "'--maxrregcount=32"
    assert rows["2"]["detail"] == "'=cmd k.cu(3): error: see x.h"


def test_a_recordings_header_cannot_be_a_formula(tmp_path, mctl):
    (tmp_path / "r.csv").write_text("=A1,time_ms\n@x,2\n1,1\n")
    lines = mctl(run_task(Simulated(), tmp_path / "r.csv").project, "export", "csv", "-").splitlines()
    assert lines[0].startswith("trial,pass,status,'=A1,time_ms,evidence")
    assert lines[1].startswith("1,1,ok,'@x,2.0,replayed")


def replayed(folder, name, baseline, champion):
    with (folder / "r.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([(name, "N", "time_ms"), (baseline, 1, 9), (champion, 2, 1)])
    return run_task(Simulated(), folder / "r.csv").project


@pytest.mark.parametrize(
    ("name", "value"),
    [*(("K", each) for each in ("a\\", "a/*", "http://a", "it's", 'a"b', "a\nb", "a\x1b")), ("2d", "a")],
)
def test_a_header_refuses_what_it_cannot_hold(tmp_path, mctl, name, value):
    project = replayed(tmp_path, name, "base", value)
    assert not mctl(project, "export", "header", "-", status=2) and f"`{name}`" in mctl.errors
    assert {name: value, "N": 2} in [
        each["configuration"] for each in json.loads(mctl(project, "export", "t4", "-"))["results"]
    ]


@pytest.mark.parametrize("value", ['"a  // b\\\\"', "'\\''", "1'000", "Pair<int, 2>", "Zoë"])
def test_a_header_keeps_a_value_as_it_is(tmp_path, mctl, value):
    assert f"#define K {value}\n#define N 2\n" in mctl(replayed(tmp_path, "K", "base", value), "export", "header", "-")


def test_a_value_that_is_a_path_keeps_its_text(tmp_path, mctl):
    project = replayed(tmp_path, "DIR", "/dev/shm/x", "/mnt/my disk/x")
    page = mctl(project, "export", "markdown", "-")
    assert "DIR=/dev/shm/x N=1" in page and "--set 'DIR=/mnt/my disk/x'" in page
    assert without_paths(tmp_path, project.task())("/dev/shm/x. /dev/shm/x/own/k.cu") == "/dev/shm/x. k.cu"


def test_t4_has_the_required_keys_and_words(measured, mctl):
    document = json.loads(mctl(measured.project, "export", "t4", "-"))
    assert re.fullmatch(r"\d+\.\d+\.\d+", document["schema_version"])
    results = {each["configuration"]["V"]: each for each in document["results"]}
    assert all({"configuration", "times", "invalidity", "correctness"} <= each.keys() for each in results.values())
    assert [(results[v]["invalidity"], results[v]["correctness"]) for v in (-1, 2)] == [("correct", 1), ("compile", 0)]
    assert results[-1]["times"]["runtimes"] == [0.75] * 5
    assert results[-1]["measurements"][0] == {"name": "time", "value": pytest.approx(0.75), "unit": "ms"}


def test_markdown_has_its_plot_and_no_private_path(measured, mctl):
    folder = measured.project.folder
    mctl(measured.project, "export", "markdown", "my pr.md")
    text = (folder / "my pr.md").read_text()
    assert all(each in text for each in (measured.handoff.headline, "(my%20pr.svg)", "k.cu(3): error: see x.h"))
    assert not any(each in text for each in ("privé", "someone", "## Next"))
    picture = ElementTree.parse(folder / "my pr.svg").getroot()
    assert {"baseline, 1 ms", "best so far, 750 us"} <= set(picture.itertext())
    start, end = map(float, re.findall(r"[ V]([\d.]+)", picture.find(".//*[@id='best']").get("d")))
    assert end > start  # Lower on the page.


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("-I/srv/me/include -I{folder}/inc '{folder}/k.toml'", "-Iinclude -Iinc 'k.toml'"),
        ("30 GB/s, n/2/3, a // b, src/k.cu", "30 GB/s, n/2/3, a // b, src/k.cu"),
    ],
)
def test_only_absolute_paths_are_shortened(measured, text, public):
    project = measured.project
    assert without_paths(project.folder, project.task())(text.format(folder=project.folder)) == public


@pytest.mark.parametrize(("kind", "existing"), [("csv", "out"), ("markdown", "out.svg"), ("cubin", "out.txt")])
def test_nothing_is_overwritten(measured, mctl, kind, existing):
    folder = measured.project.folder
    (folder / existing).write_text("mine")
    mctl(measured.project, "export", kind, "out", status=2)
    assert [(path.name, path.read_text()) for path in folder.glob("out*")] == [(existing, "mine")]


@pytest.mark.parametrize("kind", ["header", "flags", "csv", "markdown", "t4"])
@pytest.mark.parametrize("label", ["replayed", "compile.only"])
def test_what_was_not_measured_is_labelled(tmp_path, mctl, kind, label):
    if label == "replayed":
        done = run_task(Simulated(), "conv2d-h200", tmp_path, trials=5, strategy="random")
    else:
        done = run_task(Simulated(), write_target(tmp_path, "y[i] = V;", "V = [2, 3]"), objective="registers")
    mctl(done.project, "export", kind, "out")
    assert all(
        re.search(label, path.read_text(), re.IGNORECASE) for path in (tmp_path / "out", *tmp_path.glob("*.svg"))
    )


@pytest.fixture
def compiled(tmp_path):
    preamble = "#define SCALE 1.5f\n#ifndef V\n#define V 16\n#endif"
    body = "float a[V]; int j; for (j = 0; j < V; j++) a[j] = x[j * n]; for (j = 0; j < V; j++) y[j] = SCALE * a[j];"
    target = write_target(tmp_path, body, "V = [16, 1]\nSCALE = [1.5]", preamble=preamble)
    return run_task(GpuBackend(), target, objective="registers", arch="sm_90")


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_header_compiles_and_gives_the_champions_values(compiled, mctl, tmp_path):
    mctl(compiled.project, "export", "header", "tuned.h")
    check = '#include "tuned.h"\nstatic_assert(V == 1 && K_SCALE == 1.5 && sizeof(K_SCALE) == 4, "");'
    subprocess.run(
        ["g++", "-fsyntax-only", "-Werror", "-x", "c++", "-"], input=check, text=True, cwd=tmp_path, check=True
    )


def test_a_cubin_that_was_not_kept_is_compiled_after_a_yes_and_must_be_the_same(compiled, mctl, tmp_path, monkeypatch):
    project = compiled.project
    monkeypatch.setattr(project, "artifact", lambda *_: None)
    mctl(project, "export", "cubin", "k.cubin", status=3)
    out = mctl(project, "export", "cubin", "k.cubin", "--approve", "compile")
    assert all(each in out for each in ("Entry: _Z1kPKfPfi", "grid (8, 1, 1), block (128, 1, 1)", "compile-only"))
    assert (tmp_path / "k.cubin").read_bytes().startswith(b"\x7fELF")

    monkeypatch.setattr(project, "backend", Simulated())  # Another compiler, and so other code.
    mctl(project, "export", "cubin", "other.cubin", "--approve", "compile", status=4)
    assert "no longer compiles to the code that won" in mctl.errors
    assert not (tmp_path / "other.cubin").exists()
