import re
import shutil
import subprocess
from pathlib import Path

import pytest

from mctl.kernels.command import snapshot
from mctl.kernels.command import source_files as folder_module
from mctl.kernels.command.reader import read_command_target
from mctl.records.errors import InputError
from mctl.records.plan import TaskRequest
from support.commands import write_commands

ELF = b"\x7fELF and so on"


def read(folder, **parts):
    return read_command_target(write_commands(folder, **parts))


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def test_the_target_in_the_manual_is_read_as_the_manual_says(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/commands.md").read_bytes()
    (example,) = re.findall(rb"```toml\n(.*?)```", manual, re.DOTALL)
    write(tmp_path, {"tune.toml": example, "bench.cu": b"#define TILE 32\n", "Makefile": b"UNROLL ?= 2\n"})
    target = read_command_target(tmp_path / "tune.toml")
    assert (target.baseline, target.metric.unit) == ({"TILE": 32, "UNROLL": 2}, "GFLOP/s")
    assert target.bindings == {"TILE": "override", "UNROLL": "argument"}


def test_an_override_changes_the_value_and_no_other_byte(tmp_path):
    source = b"\xef\xbb\xbf#define TILE 32u // caf\xe9\r\nconstexpr float EPS = 0.5f;\r\nconst int HALF = TILE / 2;\r\n"
    write(tmp_path, {"src/k.cu": source})
    tables = '[derived]\nHALF = "TILE / 2"'
    target = read(tmp_path, params="TILE = [64, 32]\nEPS = [0.25, 0.5]", tables=tables, build=["make"])
    assert target.baseline == {"TILE": 32, "EPS": 0.5}
    assert target.edited(target.baseline) == {}
    expected = source.replace(b"32u", b"64u").replace(b"0.5f", b"0.25f")
    assert target.edited({"TILE": 64, "EPS": 0.25}) == {tmp_path / "src/k.cu": expected}


def test_places_are_filled_inside_their_arguments(tmp_path):
    run = ["./bench", "{FLAG}", "-n={HALF}", "${HOME}", "{{print}}"]
    tables = '[derived]\nHALF = "V / 2"\n[baseline]\nFLAG = ""'
    target = read(tmp_path, params='V = [4, 1]\nFLAG = ["", "-a -b"]', tables=tables, run=run)
    assert target.run({"V": 4, "FLAG": "-a -b"}) == ("./bench", "-a -b", "-n=2", "${HOME}", "{print}")
    assert target.run({"V": 4, "FLAG": ""})[1] == "-n=2"
    assert target.baseline == {"V": 1, "FLAG": ""}


@pytest.mark.parametrize(
    ("metric", "unit"), [(r"t=([\d.]+) us", "us"), (r"(\S+)\s*GFLOP/s", "GFLOP/s"), (r"(\d+) steps", "")]
)
def test_a_unit_is_named_only_if_the_pattern_has_one(tmp_path, metric, unit):
    assert read(tmp_path, metric=metric).metric.unit == unit


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"metric": None}, "command.metric: missing, so there is nothing to measure"),
        ({"check": None}, "command.check: missing"),
        ({"check": "(PASS)?"}, "could not fail"),
        ({"check": {"rejects": {"V": 0}}}, "neither `command` nor `pattern`"),
        ({"check": {"pattern": "OK", "rejects": {"V": 1}}}, "this is the baseline"),
        ({"check": {"failure": "WRONG"}}, "must be seen to match"),
        ({"check": {"failure": "WRONG", "pattern": "OK"}}, "must be seen to match"),
        ({"check": {"failure": "WRONG", "command": ["./bench"]}}, "must be seen to match"),
        ({"check": {"failure": "(WRONG)?", "rejects": {"V": 0}}}, "could not pass"),
        ({"check": {"patern": "OK"}}, "did you mean `pattern`"),
        ({"check": 3}, "command.check: cannot be 3"),
        ({"build": ["make", "V={v}"]}, "did you mean `V`"),
        ({"build": ["make"]}, "no parameter reaches a command or a source: `V`"),
        ({"params": 'V = ["1; touch x"]'}, "cannot be a parameter's value"),
        ({"tables": '[bind]\nV = "override"'}, "no source has a #define"),
        ({"tables": "[launch]\ngrid = 1"}, "belongs to a kernel target"),
        ({"sources": ["gone.cu"]}, "not among the files"),
        ({"root": "sub"}, "does not hold the target file"),
    ],
)
def test_bad_files_are_explained(tmp_path, parts, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, **parts)


def test_a_name_that_two_files_set_needs_sources(tmp_path):
    write(tmp_path, {"a.cu": b"#define V 1\n", "b.cu": b"#define V 2\n"})
    with pytest.raises(InputError, match="is set in 2 files"):
        read(tmp_path, build=["make"])
    assert read(tmp_path, build=["make"], sources=["b.cu"]).baseline == {"V": 2}


def copy_of(target, tmp_path):
    taken = snapshot.Snapshot(target, tmp_path / "scratch" / "snapshot")
    return snapshot.WorkingCopy(taken, target.sources, bool(target.file.command.build))


def test_absolute_paths_lead_to_the_copy_but_for_data_that_is_left_out(tmp_path, monkeypatch):
    repo = tmp_path / "repo"
    flags = "A = -I{0}/x /elsewhere{1}/x {1}2 {1}/../beside {1}/data/big.bin {0}/data"
    write(repo, {"data/big.bin": b"1", "flags.mk": flags.format(repo, repo).encode(), "env/pyvenv.cfg": b""})
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/usr/lib:{repo}/lib:{repo}/env/lib")
    copy = copy_of(read(repo, exclude=["data"]), tmp_path)
    assert (copy.root / "flags.mk").read_text() == flags.format(copy.root, repo)
    assert copy.arguments(["make", "-C", str(repo)]) == ["make", "-C", str(copy.root)]
    assert copy.environment()["LD_LIBRARY_PATH"] == f"/usr/lib:{copy.root}/lib:{repo}/env/lib"


def test_a_baseline_that_nothing_states_is_never_guessed(tmp_path):
    write(tmp_path, {"k.cu": b"#ifndef T\n#define T 8\n#endif\nconst int N = 7;\n"})
    parts = {"params": "T = [4, 8]\nN = [1, 2]", "build": ["cc", "-DT={T}"], "run": ["./a.out", "{N}"]}
    with pytest.raises(InputError, match=r"baseline\.N: none of your files says"):
        read(tmp_path, **parts)
    target = read(tmp_path, tables="[baseline]\nN = 2\nT = 4", **parts)
    assert (target.baseline, target.also_shipped) == ({"T": 4, "N": 2}, ({"T": 8, "N": 2},))


def test_a_source_value_that_is_no_number_is_measured_as_it_stands(tmp_path):
    write(tmp_path, {"k.cu": b"#define T (2 * WARP)\n"})
    target = read(tmp_path, params="T = [4, 8]", build=["make"], tables="[baseline]\nT = 4")
    assert [target.edited(params) for params in target.also_shipped] == [{}]


def test_a_formula_must_give_the_value_that_the_source_has(tmp_path):
    write(tmp_path, {"k.cu": b"#define T 8\n#define THREADS 256\n"})
    with pytest.raises(InputError, match=r"it gives 64 at T=8, where k\.cu has 256"):
        read(tmp_path, params="T = [4, 8]", build=["make"], tables='[derived]\nTHREADS = "T * T"')


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_the_copy_holds_ignored_files_but_no_untracked_program(tmp_path):
    files = {".gitignore": b"data/\n*.log\n", "data/in.bin": b"1", "data/other": b"2", "run.log": b"", "k.cu": b""}
    files |= {"k.o": ELF, "old": ELF, "libv.so.1": ELF, "tool": ELF, "bench": b"", "out/CMakeCache.txt": b""}
    write(tmp_path, files)
    subprocess.run("git init -q && git add tool", shell=True, cwd=tmp_path, check=True)
    target = read(tmp_path)
    folder, before = target.repository, snapshot.hashes_of(target)
    assert folder.ignored == {"data", "data/in.bin", "data/other", "run.log"}
    assert set(folder.files) - folder.ignored == {".gitignore", "Makefile", "bench.in", "k.cu", *folder.built}
    assert (folder.built, folder.programs) == ({"bench", "libv.so.1", "tool"}, ["old"])
    write(tmp_path, {"run.log": b"a run by hand", "data/other": b"3"})
    after = snapshot.hashes_of(read(tmp_path))
    assert [name for name in after if before[name] != after[name]] == [f"{tmp_path}/data/other"]


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_large_ignored_files_are_copied_once_and_never_written(tmp_path, monkeypatch):
    repo = tmp_path / "repo"
    monkeypatch.setattr(folder_module, "MAX_BYTES", 1000)
    write(repo, {".gitignore": b"*.bin\n", "weights.bin": bytes(2000), "small.bin": b"1"})
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    copy = copy_of(target := read(repo), tmp_path)
    assert (target.repository.shared, (copy.root / "weights.bin").read_bytes()) == ({"weights.bin"}, bytes(2000))
    (copy.root / "weights.bin").write_text("changed")
    assert (repo / "weights.bin").read_bytes() == bytes(2000)
    with pytest.raises(InputError, match=r"writes weights\.bin"):
        copy.reset()
    monkeypatch.setattr(folder_module, "MAX_SHARED_BYTES", 1000)
    with pytest.raises(InputError, match=r"most of it in `weights\.bin`"):
        read(repo)
    assert read(repo, run=["./bench", f"--in={repo}/weights.bin"]).repository.ignored == {"small.bin"}


def test_no_write_follows_a_link_out_of_the_copy(tmp_path):
    repo, outside = tmp_path / "repo", tmp_path / "outside"
    write(tmp_path, {"repo/own.h": b"own", "outside/shared.h": b"shared"})
    for name, destination in {"abs.h": repo / "own.h", "lib": outside, "up": tmp_path, "gone": tmp_path / "x"}.items():
        (repo / name).symlink_to(destination)
    copy = copy_of(read(repo), tmp_path)
    for name, text in (("abs.h", "own"), ("lib/shared.h", "shared")):
        assert (copy.workdir / name).read_text() == text
        (copy.workdir / name).write_text("changed")
    (copy.workdir / "gone").write_text("new")
    assert [(repo / "own.h").read_text(), (outside / "shared.h").read_text()] == ["own", "shared"]
    assert not (tmp_path / "x").exists()
    copy.reset()
    assert ((copy.workdir / "abs.h").read_text(), (copy.workdir / "gone").exists()) == ("own", False)


def test_a_large_folder_is_refused_with_its_largest_part(tmp_path, monkeypatch):
    monkeypatch.setattr(folder_module, "MAX_BYTES", 2**20)
    write(tmp_path, {"weights/a.bin": bytes(2**20 + 1)})
    with pytest.raises(InputError, match="over 1 MiB, most of it in `weights`"):
        read(tmp_path)


def test_a_long_list_of_files_goes_by_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_LISTED", 4)
    write(tmp_path, {f"vendor/{name}/{n}.txt": b"" for name in "ab" for n in range(5)})
    before = snapshot.hashes_of(read(tmp_path))
    write(tmp_path, {"vendor/b/3.txt": b"new"})
    after = snapshot.hashes_of(read(tmp_path, tables="[budget]\ntrials = 5"))
    assert [name for name in after if before[name] != after[name]] == [f"{tmp_path}/vendor/b/"]


@pytest.mark.parametrize(
    "asked", [{"objective": "registers"}, {"profile": True}, {"controls": True}, {"compare": {"V": "1 > x"}}]
)
def test_what_only_a_kernel_has_is_refused(tmp_path, project, asked):
    with pytest.raises(InputError):
        project.plan(TaskRequest(target=str(write_commands(tmp_path)), **asked))


def test_an_override_keeps_the_literals_type_and_base(tmp_path):
    write(tmp_path, {"k.cu": b"#define SCALE 0.5f\n#define MASK (0x0Fu)\n"})
    target = read(tmp_path, params="SCALE = [0.5, 2]\nMASK = [15, 255]", build=["make"])
    expected = b"#define SCALE 2.0f\n#define MASK (0xFFu)\n"  # With a plain 2, `n / SCALE` would round.
    assert target.edited({"SCALE": 2, "MASK": 255}) == {tmp_path / "k.cu": expected}
