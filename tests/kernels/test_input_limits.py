"""Each limit of docs/limits.md, at its edge and one past it."""

import gzip
import json
import os
import sys
import zipfile

import pytest

from mctl.kernels import expr
from mctl.kernels.cpp import source
from mctl.kernels.formats import results
from mctl.kernels.formats.recording import read_recording
from mctl.kernels.load.target import read_target
from mctl.kernels.target import key_types, reader, schema, space
from mctl.records.errors import InputError
from mctl.search.controls import pack_files
from mctl.search.controls.acf import ACF, MAX_ACF_BYTES
from mctl.search.controls.packs import read_booster_pack, write_booster_pack
from mctl.system import run, text, tomlfile
from support.backends import EmulatedBackend
from support.targets import run_task, write_target

pytestmark = pytest.mark.slow

HUGE = """
  { name = "x", dtype = "float32", shape = ["2**40"] },
  { name = "y", dtype = "float32", shape = ["n"], role = "out" },
"""


@pytest.fixture
def read(tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    return lambda **tables: read_target(tmp_path / "k.toml", tables={"source": "k.cu", "kernel": "k", **tables})


def assert_edge(attempt, edge, message, error=InputError):
    attempt(edge)
    with pytest.raises(error, match=message):
        attempt(edge + 1)


def test_a_file(tmp_path):
    def attempt(size):
        (path := tmp_path / "k.cu").touch()
        os.truncate(path, size)
        assert len(text.read_bytes(path)) == size

    assert_edge(attempt, text.MAX_FILE_BYTES, "is larger than 64 MiB")


def test_a_packed_file_counts_as_what_it_unpacks_to(tmp_path):
    mebibyte = gzip.compress(bytes(2**20))

    def attempt(size):
        (tmp_path / "r.csv.gz").write_bytes(mebibyte * (size // 2**20) + gzip.compress(bytes(size % 2**20)))
        assert len(text.read_text(tmp_path / "r.csv.gz")) == size

    assert_edge(attempt, text.MAX_FILE_BYTES, "unpacks to over 64 MiB")
    (tmp_path / "bomb.csv.gz").write_bytes(mebibyte * 10_000)
    with pytest.raises(InputError, match="unpacks to over 64 MiB"):
        read_recording(tmp_path / "bomb.csv.gz")


def test_another_tuners_results_may_be_larger_than_other_files(tmp_path):
    path = tmp_path / "cache.json"
    path.write_bytes(b'{"tune_params_keys": ["t"], "cache": {"1": {"t": 1, "time": 2}}}'.ljust(text.MAX_FILE_BYTES + 1))
    assert read_recording(path).baseline == {"t": 1}
    os.truncate(path, results.MAX_RESULTS_BYTES + 1)
    with pytest.raises(InputError, match="is larger than 1,024 MiB"):
        read_recording(path)


def test_a_target_file_and_its_nesting(tmp_path):
    def attempt(content):
        (tmp_path / "k.toml").write_text(content)
        assert "a" in tomlfile.read_toml(tmp_path / "k.toml")

    assert_edge(lambda size: attempt("a = 1 #".ljust(size)), tomlfile.MAX_TABLES_BYTES, "is larger than 8 MiB")
    assert_edge(lambda depth: attempt(".".join("a" * depth) + " = 1"), tomlfile.MAX_NESTING, "nest deeper than 50")


@pytest.mark.parametrize(
    ("make", "edge", "message"),
    [
        (lambda length: "1".ljust(length), expr.MAX_LENGTH, "longer than 4,000"),
        (lambda depth: "-" * depth + "1", expr.MAX_DEPTH, "nested deeper than 100"),
        (lambda bits: f"2 ** {bits}", expr.MAX_BITS, "too large"),
        (lambda bits: f"2 * {2 ** (bits - 1)}", expr.MAX_BITS, "too large"),
        (str, 2**expr.MAX_BITS, "too large"),
        (lambda power: f"1 / 1e-{power}", 308, "too large"),
    ],
    ids=["length", "depth", "power", "product", "literal", "quotient"],
)
def test_an_expression(make, edge, message):
    assert_edge(lambda size: expr.Expression(make(size)).number({}), edge, message, expr.ExpressionError)


@pytest.mark.parametrize(
    ("key", "entry", "edge"),
    [
        ("params", lambda n: (f"P{n}", [1, 2]), schema.MAX_NAMES),
        ("options", lambda n: (f"O{n}", [""]), schema.MAX_NAMES),
        ("derived", lambda n: (f"D{n}", "1"), schema.MAX_NAMES),
        ("restrictions", lambda n: f"{n} >= 0", schema.MAX_ENTRIES),
        ("shapes", lambda n: {"n": n}, schema.MAX_ENTRIES),
        ("args", lambda n: {"name": f"a{n}", "dtype": "int32", "value": n}, schema.MAX_ENTRIES),
        ("symbols", lambda n: {"name": f"s{n}", "dtype": "int32", "value": n}, schema.MAX_ENTRIES),
        ("launch", lambda n: {"grid": 1, "block": 1}, schema.MAX_ENTRIES),
    ],
)
def test_the_entries_of_a_target(read, key, entry, edge):
    kind = dict if key in ("params", "options", "derived") else list
    assert_edge(lambda count: read(**{key: kind(map(entry, range(count)))}), edge, f"{key}: has {edge + 1:,} entries")


def test_a_parameters_values(read):
    assert_edge(lambda count: read(params={"P": list(range(count))}), key_types.MAX_VALUES, "has 100,001 values")
    assert_edge(
        lambda top: read(params={"P": {"min": 1, "max": top}}), key_types.MAX_VALUES, "more than 100,000 values"
    )
    assert_edge(lambda value: read(params={"P": [value]}), 2**expr.MAX_BITS, "params.P: the number is too large")


def test_derived_values_may_build_on_each_other_as_far_as_the_stack_allows(read):
    def chain(length, step):
        return {"D0": "0", **{f"D{n}": step.format(f"D{n - 1}") for n in range(1, length)}}

    assert read(derived=chain(100, "{} + 1"), restrictions=["D99 == 99"]).baseline == {}
    with pytest.raises(InputError, match="too long a chain"):
        read(derived=chain(200, "-" * 90 + "{}"), restrictions=["D199 == 0"])


def test_a_vast_space_whose_first_values_are_ruled_out_still_has_a_baseline(read, monkeypatch):
    monkeypatch.setattr(space, "MAX_COUNTED", 100)
    params = {f"P{n}": list(range(10)) for n in range(9)}
    assert read(params=params, restrictions=["P0 > 0"]).baseline["P0"] > 0
    with pytest.raises(InputError, match="too many to try all"):
        read(params=params, restrictions=["P0 > 10"])


@pytest.mark.parametrize(("limit", "edge"), [("MAX_FILES", 5), ("MAX_TREE_BYTES", 500)])
def test_the_files_that_includes_reach(tmp_path, monkeypatch, limit, edge):
    monkeypatch.setattr(source, limit, edge)

    def attempt(count):
        for number in range(count):
            (tmp_path / f"{number}.h").write_text(f'#include "{number + 1}.h"'.ljust(100))
        assert len(source.SourceTree.read(tmp_path / "0.h", []).texts) == count

    assert_edge(attempt, 5, r"0\.h: its includes reach over .*, at .*5\.h")


def test_includes_that_loop_through_links_end(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_FILES", 200)
    for name in "ab":
        (tmp_path / name).symlink_to(".")
    (tmp_path / "k.h").write_text('#include "a/k.h"\n#include "b/k.h"\n')
    with pytest.raises(InputError, match="its includes reach over"):
        source.SourceTree.read(tmp_path / "k.h", [])


def test_only_the_cuda_entries_of_a_compile_database_are_split(read, tmp_path):
    entries = [("host.cpp", "g++ 'unbalanced"), ("k.cu", "nvcc -DA=1 k.cu")]
    database = [{"directory": ".", "file": file, "command": command} for file, command in entries]
    (tmp_path / "compile_commands.json").write_text(json.dumps(database))
    assert "-DA=1" in read().flags
    (tmp_path / "compile_commands.json").write_text(json.dumps([{**database[1], "directory": "\0"}]))
    with pytest.raises(InputError, match="not a list of compile commands"):
        read()


@pytest.mark.parametrize("tables", [{"source": "k" * 5000}, {"include": ["k" * 5000]}], ids=["source", "include"])
def test_a_name_too_long_for_the_system(read, tables):
    with pytest.raises(InputError, match="File name too long"):
        read(**tables)


@pytest.mark.parametrize("pattern", ["(a){99999999999999999999}", "(" * 3000], ids=["count", "depth"])
def test_a_pattern_past_what_python_compiles(read, pattern):
    with pytest.raises(InputError, match="metric: not a regular expression"):
        read(end_to_end={"run": ["bench"], "metric": pattern})


def test_a_buffer_that_no_card_holds_is_refused_without_one(read):
    def attempt(size):
        read(args=[{"name": "x", "dtype": "uint8", "shape": [size], "init": "zeros"}])

    assert_edge(attempt, reader.MAX_BUFFER_BYTES, r"args\[0\]: `x` takes over 16 TiB")


def test_buffers_that_this_card_does_not_hold_are_refused_before_any_is_made(tmp_path):
    target = write_target(tmp_path, "y[i] = x[i];", args=HUGE)
    assert "the buffers need 8192.0 GiB with their copies" in run_task(EmulatedBackend(), target).handoff.stop_reason


@pytest.mark.parametrize("extra", [0, 1])
def test_of_a_commands_output_the_last_whole_lines_are_kept(extra):
    size = run.MAX_OUTPUT_BYTES + extra
    script = f"print('time: 123456'); print('x' * {size - 22}); print('time: 7')"
    status, output = run.run([sys.executable, "-c", script], 60)
    first, filler, last = output.splitlines()
    assert (status, len(filler), last) == (0, size - 22, "time: 7")
    assert first == ("[earlier output was dropped]" if extra else "time: 123456")


def test_an_acf():
    assert_edge(lambda size: ACF(bytes(size), "13.3"), MAX_ACF_BYTES, "an ACF holds 1 to")


def test_a_packs_files_and_size(tmp_path):
    def attempt(files=3, size=None):
        path = write_booster_pack(tmp_path / "p.zip", {"a": ACF(b"a", "13.3")})
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            held = sum(member.file_size for member in archive.infolist())
            for number in range(files - 2):
                archive.writestr(f"p/{number}", bytes(size - held) if size else b"")
        assert list(read_booster_pack(path).acfs) == ["a.acf"]

    assert_edge(attempt, pack_files.MAX_PACK_FILES, "more than a booster pack may hold")
    assert_edge(lambda size: attempt(size=size), pack_files.MAX_PACK_BYTES, "more than a booster pack may hold")
